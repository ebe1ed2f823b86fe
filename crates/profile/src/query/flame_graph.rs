//! The flame graph of [`Stacks`], for a picture.

use foldhash::HashMap;

use super::flame_layout::{Costs, FlameBox, Layout, Rules};
use super::stacks::Site;
use super::{Caption, ChainOrder, Stacks};

/// What a box says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlameLabel<'a> {
    /// Its function or thread.
    pub caption: &'a Caption,
    /// The source file and line that most of its cost passes through. Line 0 is code that the compiler made up.
    pub line: Option<(&'a str, u32)>,
}

/// A flame graph.
pub struct FlameGraph<'a> {
    /// The root, and then each box followed by those below it, in the order of their names. A box's label is an index
    /// in [`Self::labels`], and its own cost is what was sampled in it.
    pub boxes: Vec<FlameBox<u32>>,
    /// What they say, in the order of first use.
    pub labels: Vec<FlameLabel<'a>>,
    /// All stacks.
    pub total: Costs,
    /// The period of the base's stacks that the shown profile does not reach.
    pub vanished: u64,
    /// Whether no box was left out.
    pub is_whole: bool,
}

fn label(stacks: &Stacks, site: u32) -> FlameLabel<'_> {
    let Site { caption, line } = stacks.sites[site as usize];
    let line = line.map(|(file, line)| (stacks.source_files.get(file), line));
    FlameLabel { caption: &stacks.captions[caption as usize], line }
}

impl<'a> FlameGraph<'a> {
    /// The widest `most_boxes` boxes.
    pub fn new(stacks: &'a Stacks, most_boxes: usize) -> Self {
        let words = |site: u32| {
            let FlameLabel { caption, line } = label(stacks, site);
            (line, caption)
        };
        let (mut labels, mut indexes) = (Vec::new(), HashMap::default());
        let index = |site: u32| {
            *indexes.entry(site).or_insert_with(|| {
                labels.push(label(stacks, site));
                labels.len() as u32 - 1
            })
        };
        let rules = Rules { most_boxes: Some(most_boxes), least_period: 0, heaviest_first: false };
        let Layout { mut boxes, vanished, is_whole } =
            stacks.sorted_as_boxes().lay_out(rules, |a, b| words(a).cmp(&words(b)), index);
        if stacks.order == ChainOrder::Callee {
            boxes
                .iter_mut()
                .for_each(|found| found.own = if found.depth == 1 { found.total } else { Costs::default() });
        }
        Self { total: boxes[0].total, boxes, labels, vanished, is_whole }
    }

    /// What a box says, unless it is the root.
    pub fn label(&self, found: &FlameBox<u32>) -> Option<&FlameLabel<'a>> {
        found.label.map(|index| &self.labels[index as usize])
    }

    /// The shares of the whole that some costs are, from 0 to 1: in the base, and in the shown profile.
    pub fn shares(&self, costs: Costs) -> (f64, f64) {
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        (share(costs.base, self.total.base), share(costs.period, self.total.period))
    }

    /// How the share of some costs has changed, as a part of the larger share: 1 for what is new, -1 for what is gone.
    pub fn growth(&self, costs: Costs) -> f64 {
        let (before, after) = self.shares(costs);
        (after - before) / after.max(before).max(f64::MIN_POSITIVE)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::super::{Category, Side, Sieve};
    use super::*;

    fn stacks_of(lines: &[(String, u64)], order: ChainOrder) -> Stacks {
        let mut stacks = Stacks::new(order);
        let lines = lines.iter().map(|(line, period)| Ok((line.split(';').map(|n| (n, Category::Other)), *period)));
        stacks.add_named::<_, ()>(Side::Shown, lines, &Sieve::default()).unwrap();
        stacks
    }

    /// Each box's total by its path, after a check that it lies inside its parent and beyond its siblings.
    fn totals(graph: &FlameGraph) -> BTreeMap<Vec<String>, u64> {
        let (mut totals, mut path, mut room) = (BTreeMap::new(), Vec::new(), vec![(0, graph.total.period)]);
        for found in &graph.boxes[1..] {
            path.truncate(found.depth - 1);
            path.push(graph.label(found).unwrap().caption.name.to_string());
            room.truncate(found.depth);
            let (free, end) = (&mut room[found.depth - 1], found.start + found.total.period);
            assert!(free.0 <= found.start && end <= free.1);
            free.0 = end;
            room.push((found.start, end));
            assert_eq!(totals.insert(path.clone(), found.total.period), None);
        }
        totals
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(200))]

        #[test]
        fn a_box_is_as_wide_as_the_stacks_that_start_with_its_path(
            lines in prop::collection::vec(("[a-c](;[a-c]){0,5}", 0..9u64), 0..30),
            order in prop::sample::select(&[ChainOrder::Caller, ChainOrder::Callee]),
            most_boxes in 0..60usize,
        ) {
            let mut expected = BTreeMap::<_, u64>::new();
            for (line, period) in lines.iter().filter(|(_, period)| *period > 0) {
                let mut frames = Vec::from_iter(line.split(';').map(String::from));
                if order == ChainOrder::Callee {
                    frames.reverse();
                }
                (1..=frames.len()).for_each(|length| *expected.entry(frames[..length].to_vec()).or_default() += period);
            }
            let stacks = stacks_of(&lines, order);
            let whole = FlameGraph::new(&stacks, usize::MAX);
            prop_assert_eq!(&totals(&whole), &expected);
            prop_assert_eq!(whole.boxes.iter().map(|found| found.own.period).sum::<u64>(), whole.total.period);

            let part = FlameGraph::new(&stacks, most_boxes);
            let kept = totals(&part);
            prop_assert_eq!((kept.len(), part.is_whole), (most_boxes.min(expected.len()), most_boxes >= expected.len()));
            let narrowest = kept.values().min().copied().unwrap_or(u64::MAX);
            for (path, total) in &expected {
                prop_assert!(kept.get(path).map_or(*total <= narrowest, |kept| kept == total));
            }
        }
    }
}
