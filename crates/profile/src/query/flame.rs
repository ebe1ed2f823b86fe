//! The call tree of a whole profile, with a box for each frame.

use perfx_data::EventId;

use super::{ChainKey, ChainOrder, Histogram, Query, Scope, Table, Threshold};
use crate::{Cost, Frame};

/// The stacks that have the same frames down to one.
#[derive(Clone, Debug, Default)]
pub struct FlameNode {
    /// That frame; the root has none.
    pub frame: Option<Frame>,
    /// The box that it is below.
    pub parent: Option<usize>,
    /// How many boxes it is below.
    pub depth: usize,
    /// The index after the last box that is below it.
    pub end: usize,
    /// The period of all that is at its left.
    pub start: u64,
    /// What the stacks add up to.
    pub cost: Cost,
    /// Those of them that end here.
    pub own: Cost,
}

/// A flame graph.
pub struct Flame {
    /// The root, and then each box followed by those below it, heaviest first.
    pub boxes: Vec<FlameNode>,
    /// What shares are shares of.
    pub total: Cost,
}

impl Flame {
    /// The graph of the samples that a query keeps, without the boxes below a percentage of those.
    pub fn new(scope: &Scope, query: &Query, event: EventId, least_percent: f64) -> Self {
        let (table, chains) = (Table::default(), query.chains.or(Some(ChainOrder::Caller)));
        let query = Query { table, chains, children: false, chain_key: ChainKey::Function, ..query.clone() };
        let histogram = Histogram::new(scope, &query, &[event]);
        let cost = histogram.entries().first().map_or(Cost::default(), |&all| histogram.stats(all)[0].own);
        let mut boxes = vec![FlameNode { cost, ..FlameNode::default() }];
        let threshold = Threshold::Period((cost.period as f64 * least_percent / 100.0) as u64);
        // By depth in the tree: the box that branches hang from, and where the next of them starts.
        let mut above = vec![(0, 0)];
        for tree in histogram.call_trees(histogram.entries(), threshold) {
            for branch in &tree.branches {
                above.truncate(branch.depth + 1);
                let ((mut parent, start), cost) = (above[branch.depth], branch.cost);
                above[branch.depth].1 = u64::saturating_add(start, cost.period);
                for &frame in tree.frames(branch) {
                    let depth = boxes[parent].depth + 1;
                    boxes.push(FlameNode {
                        frame: Some(frame),
                        parent: Some(parent),
                        depth,
                        start,
                        cost,
                        ..FlameNode::default()
                    });
                    parent = boxes.len() - 1;
                }
                let beyond = branch.beyond;
                boxes[parent].own =
                    Cost { samples: cost.samples - beyond.samples, period: cost.period - beyond.period };
                above.push((parent, start));
            }
        }
        for index in (0..boxes.len()).rev() {
            let (end, parent) = (boxes[index].end.max(index + 1), boxes[index].parent.unwrap_or(index));
            (boxes[index].end, boxes[parent].end) = (end, boxes[parent].end.max(end));
        }
        Self { boxes, total: histogram.totals()[0] }
    }

    /// The boxes directly below one, heaviest first.
    pub fn children(&self, index: usize) -> impl Iterator<Item = usize> {
        let within = move |child: usize| (child < self.boxes[index].end).then_some(child);
        std::iter::successors(within(index + 1), move |&child| within(self.boxes[child].end))
    }

    /// The boxes from the root down to one.
    pub fn path(&self, index: usize) -> Vec<usize> {
        let mut path = Vec::from_iter(std::iter::successors(Some(index), |&index| self.boxes[index].parent));
        path.reverse();
        path
    }

    /// The boxes whose frame passes a test and that are below no other such, heaviest first, and their sum.
    pub fn outermost(&self, test: impl Fn(Frame) -> bool) -> (Vec<usize>, Cost) {
        let (mut found, mut sum, mut index) = (Vec::new(), Cost::default(), 0);
        while let Some(this) = self.boxes.get(index) {
            if this.frame.is_some_and(&test) {
                found.push(std::mem::replace(&mut index, this.end));
                sum += this.cost;
            } else {
                index += 1;
            }
        }
        found.sort_by_key(|&index| std::cmp::Reverse(self.boxes[index].cost.period));
        (found, sum)
    }
}
