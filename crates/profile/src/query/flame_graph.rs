//! The boxes of a flame graph of [`Stacks`].
//!
//! A box is a range of the sorted stacks that agree up to its depth. The widest ranges are split first, so that a limit
//! on the number of boxes drops only the narrowest, and the work follows what is kept.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::stacks::{Side, Site, Sorted};
use super::{Caption, ChainOrder, Stacks};
use crate::Cost;

/// What some stacks cost in the shown profile, and in the one that it is compared with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Costs {
    /// The period in the shown profile.
    pub period: u64,
    /// The samples there; none in folded text.
    pub samples: u64,
    /// The period in the base.
    pub base: u64,
}

impl Costs {
    fn add(&mut self, cost: Cost, side: Side) {
        match side {
            Side::Shown => {
                (self.period, self.samples) = (self.period.saturating_add(cost.period), self.samples + cost.samples)
            }
            Side::Base => self.base = self.base.saturating_add(cost.period),
        }
    }
}

/// One frame that some stacks share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlameBox {
    /// How many boxes are between it and the whole.
    pub depth: usize,
    /// The period that lies to its left.
    pub start: u64,
    /// All its stacks.
    pub total: Costs,
    /// Those that were sampled in it.
    pub own: Costs,
    /// An index in [`FlameGraph::labels`].
    pub label: usize,
}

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
    /// The boxes, each followed by those below it. Siblings are in the order of their names.
    pub boxes: Vec<FlameBox>,
    /// What they say, in the order of first use.
    pub labels: Vec<FlameLabel<'a>>,
    /// All stacks.
    pub total: Costs,
    /// The period of the base's stacks that the shown profile does not reach.
    pub vanished: u64,
    /// Whether no box was left out.
    pub is_whole: bool,
}

/// A box that has yet to be split. The greatest is the next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    total: Costs,
    /// Its first stack and its depth, which also order the finished boxes.
    position: Reverse<(usize, usize)>,
    count: usize,
    start: u64,
    site: u32,
}

struct Builder<'a> {
    stacks: &'a Stacks,
    sorted: Sorted<'a>,
    waiting: BinaryHeap<Group>,
    vanished: u64,
    /// By site, its period in the group at hand; and the sites for which that is not 0.
    periods: Vec<u64>,
    met: Vec<u32>,
}

impl<'a> Builder<'a> {
    /// Makes groups at `depth` of `count` stacks from `first` on. Returns the cost of those that end before that depth.
    fn split(&mut self, first: usize, count: usize, depth: usize, mut start: u64) -> Costs {
        let (mut ended, mut next, end) = (Costs::default(), first, first + count);
        while next < end {
            let (steps, stack) = self.sorted.stacks[next];
            if steps.len() == depth {
                ended.add(stack.cost, stack.side);
                next += 1;
                continue;
            }
            let (count, total) = self.weigh(next, end, depth);
            match self.heaviest_site() {
                Some(site) => self.waiting.push(Group { total, position: Reverse((next, depth)), count, start, site }),
                None => self.vanished = self.vanished.saturating_add(total.base),
            }
            (next, start) = (next + count, start.saturating_add(total.period));
        }
        ended
    }

    /// How many stacks from `first` on have the same frame at `depth`, and what they cost.
    fn weigh(&mut self, first: usize, end: usize, depth: usize) -> (usize, Costs) {
        let Sorted { ranks, stacks } = &self.sorted;
        let rank = ranks[stacks[first].0[depth] as usize];
        let (mut count, mut total) = (0, Costs::default());
        for (steps, stack) in stacks[first..end].iter().take_while(|(steps, _)| ranks[steps[depth] as usize] == rank) {
            count += 1;
            total.add(stack.cost, stack.side);
            if stack.side == Side::Shown && stack.cost.period > 0 {
                let period = &mut self.periods[steps[depth] as usize];
                self.met.extend((*period == 0).then_some(steps[depth]));
                *period = period.saturating_add(stack.cost.period);
            }
        }
        (count, total)
    }

    /// Of the sites that were just weighed, if any is in the shown profile.
    fn heaviest_site(&mut self) -> Option<u32> {
        let words = |site: u32| {
            let FlameLabel { caption, line } = label(self.stacks, site);
            (line, caption)
        };
        let period = |site: u32| self.periods[site as usize];
        let heavier = |&a: &u32, &b: &u32| period(a).cmp(&period(b)).then_with(|| words(b).cmp(&words(a)));
        let heaviest = self.met.iter().copied().max_by(heavier);
        self.met.drain(..).for_each(|site| self.periods[site as usize] = 0);
        heaviest
    }
}

fn label(stacks: &Stacks, site: u32) -> FlameLabel<'_> {
    let Site { caption, line } = stacks.sites[site as usize];
    let line = line.map(|(file, line)| (stacks.source_files.get(file), line));
    FlameLabel { caption: &stacks.captions[caption as usize], line }
}

impl<'a> FlameGraph<'a> {
    /// The widest `most_boxes` boxes.
    pub fn new(stacks: &'a Stacks, most_boxes: usize) -> Self {
        let (sorted, periods) = (stacks.sorted_as_boxes(), vec![0; stacks.sites.len()]);
        let (mut total, count) = (Costs::default(), sorted.stacks.len());
        sorted.stacks.iter().for_each(|(_, stack)| total.add(stack.cost, stack.side));
        let mut builder = Builder { stacks, sorted, waiting: BinaryHeap::new(), vanished: 0, periods, met: Vec::new() };
        builder.split(0, count, 0, 0);

        let mut found = Vec::new();
        while let Some(group) = (found.len() < most_boxes).then(|| builder.waiting.pop()).flatten() {
            let Reverse((first, depth)) = group.position;
            let ended = builder.split(first, group.count, depth + 1, group.start);
            let own = match (stacks.order, depth) {
                (ChainOrder::Caller, _) => ended,
                (ChainOrder::Callee, 0) => group.total,
                (ChainOrder::Callee, _) => Costs::default(),
            };
            found
                .push((first, FlameBox { depth, start: group.start, total: group.total, own, label: group.site as _ }));
        }
        // Stacks with the same frames are in no fixed order, but a box holds all of them or none.
        found.sort_unstable_by_key(|(first, found)| (*first, found.depth));

        let (mut labels, mut indexes) = (Vec::new(), HashMap::default());
        let boxes = Vec::from_iter(found.into_iter().map(|(_, found)| {
            let label = *indexes.entry(found.label).or_insert_with_key(|&site| {
                labels.push(label(stacks, site as u32));
                labels.len() - 1
            });
            FlameBox { label, ..found }
        }));
        Self { boxes, labels, total, vanished: builder.vanished, is_whole: builder.waiting.is_empty() }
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

    use super::super::{Category, Sieve};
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
        for found in &graph.boxes {
            path.truncate(found.depth);
            path.push(graph.labels[found.label].caption.name.to_string());
            room.truncate(found.depth + 1);
            let (free, end) = (&mut room[found.depth], found.start + found.total.period);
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
