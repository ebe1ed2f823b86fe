//! The flame graph of a table's samples, in which a user walks about.

use std::cmp::Reverse;

use perfx_data::EventId;

use super::flame_layout::{Costs, FlameBox, Rules, Sorted};
use super::paths::Paths;
use super::{ChainKey, ChainOrder, Query, Scope, Table};
use crate::{Cost, FunctionId};

/// A flame graph of functions.
pub struct Flame {
    /// The root, and then each box followed by those below it, heaviest first.
    pub boxes: Vec<FlameBox<FunctionId>>,
    /// By box: the one above it, and the index after the last that is below it.
    links: Vec<(usize, usize)>,
    /// What shares are shares of.
    pub total: Cost,
}

impl Flame {
    /// The graph of the samples that a query keeps, without the boxes below a percentage of those.
    pub fn new(scope: &Scope, query: &Query, event: EventId, least_percent: f64) -> Self {
        let (table, chains) = (Table::default(), query.chains.or(Some(ChainOrder::Caller)));
        let query = Query { table, chains, children: false, chain_key: ChainKey::Function, ..query.clone() };
        let paths = Paths::new(scope, &query, &[event]);
        let (mut steps, mut stacks, mut kept) = (Vec::new(), Vec::new(), Cost::default());
        for path in paths.iter() {
            let start = steps.len();
            path.shapes.iter().for_each(|&shape| steps.extend(paths.shapes.get(shape).iter().map(|step| step.label)));
            if chains == Some(ChainOrder::Caller) {
                steps[start..].reverse();
            }
            stacks.push((start..steps.len(), Costs::from(path.cost)));
            kept += path.cost;
        }
        let ranks = (0..scope.names.functions().len() as u32).collect();
        let sorted = Sorted::new(ranks, stacks.iter().map(|(range, costs)| (&steps[range.clone()], costs)).collect());
        let least_period = (kept.period as f64 * least_percent / 100.0) as u64;
        let rules = Rules { most_boxes: None, least_period, heaviest_first: true };
        let boxes = sorted.lay_out(rules, |a, b| a.cmp(&b), FunctionId).boxes;
        Self { links: links(&boxes), boxes, total: paths.totals[0] }
    }

    /// The box that one is directly below.
    pub fn parent(&self, index: usize) -> Option<usize> {
        (index > 0).then(|| self.links[index].0)
    }

    /// The index after the last box that is below one.
    pub fn end(&self, index: usize) -> usize {
        self.links[index].1
    }

    /// The boxes directly below one, heaviest first.
    pub fn children(&self, index: usize) -> impl Iterator<Item = usize> {
        let within = move |child: usize| (child < self.end(index)).then_some(child);
        std::iter::successors(within(index + 1), move |&child| within(self.end(child)))
    }

    /// The boxes from the root down to one.
    pub fn path(&self, index: usize) -> Vec<usize> {
        let mut path = Vec::from_iter(std::iter::successors(Some(index), |&index| self.parent(index)));
        path.reverse();
        path
    }

    /// The boxes whose function passes a test and that are below no other such, heaviest first, and their sum.
    pub fn outermost(&self, test: impl Fn(FunctionId) -> bool) -> (Vec<usize>, Costs) {
        let (mut found, mut sum, mut index) = (Vec::new(), Costs::default(), 0);
        while let Some(this) = self.boxes.get(index) {
            if this.label.is_some_and(&test) {
                found.push(index);
                sum += this.total;
                index = self.end(index);
            } else {
                index += 1;
            }
        }
        found.sort_by_key(|&index| Reverse(self.boxes[index].total.period));
        (found, sum)
    }
}

/// See [`Flame::links`].
fn links(boxes: &[FlameBox<FunctionId>]) -> Vec<(usize, usize)> {
    let (mut links, mut above) = (vec![(0, boxes.len()); boxes.len()], Vec::<usize>::new());
    for (index, found) in boxes.iter().enumerate() {
        above.drain(found.depth..).for_each(|closed| links[closed].1 = index);
        links[index].0 = above.last().copied().unwrap_or(0);
        above.push(index);
    }
    links
}
