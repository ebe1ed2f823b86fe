//! The result of a query, made ready to draw: rows in their order, and call trees as lists of lines.

use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::Result;
use foldhash::fast::FixedState;
use perfx_data::EventId;
use perfx_profile::query::{CallTree, Hierarchy, Level, Measure, Node, Query, Scope, SortKey, Threshold, Wording};
use perfx_profile::{Cost, Frame, FunctionId, Snapshot};
use unicode_width::UnicodeWidthStr;

use super::outline::Folds;
use crate::report::{GraphKind, GraphStyle, branch_note, frame_label, shown_rows};
use crate::text::escape;
use crate::tui::Source;

/// Columns are as wide as the first rows need, so that a rare long name wastes no room.
const MEASURED_ROWS: usize = 200;
/// Unless the user has set a threshold, a branch with this percentage of its row is shown, however light the row.
const LEAST_PERCENT_OF_ROW: f64 = 2.0;

/// All that a sheet is made from.
#[derive(Clone)]
pub struct Order {
    pub query: Query,
    pub wording: Wording,
    pub groups: Vec<Vec<EventId>>,
    /// The group to show; by default the first that has samples.
    pub tab: Option<usize>,
    pub percent_limit: f64,
    pub graph: GraphStyle,
}

/// A query's result. It is shared with the tasks that grow its trees.
pub struct Table {
    pub order: Order,
    pub snapshot: Snapshot,
    pub hierarchy: Hierarchy,
    pub tab: usize,
    /// By group, how many samples it has.
    pub samples: Vec<u64>,
    /// By key, how wide its texts are.
    pub widths: Vec<usize>,
}

pub struct Sheet {
    pub table: Arc<Table>,
    /// Each is followed by those below it.
    pub rows: Vec<Row>,
}

pub struct Row {
    pub node: Node,
    /// Stays the same when the query runs again.
    pub id: u64,
    /// Its call tree, once it has been opened.
    pub twigs: Option<Vec<Twig>>,
}

/// A line of a call tree. The first frame of a branch has a cost, and holds its other frames and its branches.
pub struct Twig {
    pub frame: Frame,
    pub label: String,
    pub id: u64,
    pub depth: usize,
    /// With the period that it is a share of.
    pub cost: Option<(Cost, u64)>,
    /// Whether it is the only branch of its tree.
    pub is_trunk: bool,
    /// The index after the last line that it holds.
    pub end: usize,
}

impl Sheet {
    /// Runs a query, and grows the trees that are open.
    pub fn new(source: &dyn Source, order: Order, folds: &Folds) -> Result<Self> {
        let (needs, detail) = order.query.demands();
        let snapshot = source.snapshot(needs, detail)?;
        let samples = Vec::from_iter(order.groups.iter().map(|events| snapshot.profile.cost_of(events).samples));
        let tab = order.tab.or_else(|| samples.iter().position(|&count| count > 0)).unwrap_or(0);
        let hierarchy = Hierarchy::new(&snapshot.scope(order.wording), &order.query, &order.groups[tab]);
        let nodes = shown_rows(&hierarchy, &order.query, order.percent_limit);
        let mut table = Table { order, snapshot, hierarchy, tab, samples, widths: Vec::new() };
        table.widths = table.measure(&nodes);
        let rows = nodes.into_iter().map(|node| Row { node, id: table.id(node), twigs: None }).collect();
        let mut sheet = Self { table: table.into(), rows };
        let grown = sheet.table.grow(&folds.bare_rows(&sheet));
        sheet.graft(grown);
        Ok(sheet)
    }

    pub fn graft(&mut self, trees: Vec<(usize, Vec<Twig>)>) {
        trees.into_iter().for_each(|(row, twigs)| self.rows[row].twigs = Some(twigs));
    }
}

/// A row's text under one key.
pub struct Cell<'a> {
    pub key: &'static SortKey,
    pub value: u64,
    pub text: &'a str,
}

impl Table {
    pub fn scope(&self) -> Scope<'_> {
        self.snapshot.scope(self.order.wording)
    }

    pub fn events(&self) -> &[EventId] {
        &self.order.groups[self.tab]
    }

    pub fn level(&self, node: Node) -> &Level {
        &self.hierarchy.levels()[node.depth]
    }

    pub fn is_leaf(&self, node: Node) -> bool {
        node.depth + 1 == self.hierarchy.levels().len()
    }

    /// What the shares of the first event are shares of.
    pub fn total(&self) -> Cost {
        self.hierarchy.levels()[0].histogram.totals()[0]
    }

    /// The period that a row's call tree divides up.
    pub fn weight(&self, node: Node) -> u64 {
        let measure = if self.order.query.children { Measure::Children } else { Measure::Overhead };
        measure.of(&self.level(node).histogram.stats(node.entry)[0])
    }

    /// Whether a row weighs enough to be opened with all the others.
    pub fn is_heavy(&self, node: Node) -> bool {
        self.weight(node) as f64 >= self.total().period as f64 * self.order.graph.least_percent / 100.0
    }

    /// A row's cells, those that it shares with the rows above it too.
    pub fn cells(&self, node: Node) -> impl Iterator<Item = Cell<'_>> {
        let Level { query, histogram, .. } = self.level(node);
        query.table.keys().enumerate().map(move |(index, key)| {
            let (value, text) = histogram.cell(node.entry, index);
            Cell { key, value, text }
        })
    }

    /// The functions that a row names: its own, or both ends of a branch.
    pub fn functions(&self, node: Node) -> impl Iterator<Item = FunctionId> {
        self.cells(node).filter_map(|cell| cell.key.function(cell.value))
    }

    fn id(&self, node: Node) -> u64 {
        // Copies of a generic function have one name, so their addresses tell them apart.
        let start = |cell: &Cell| cell.key.function(cell.value).map(|id| self.snapshot.names.function(id).start);
        self.cells(node).fold(0, |id, cell| FixedState::default().hash_one((id, start(&cell), cell.text)))
    }

    fn measure(&self, nodes: &[Node]) -> Vec<usize> {
        let mut widths = Vec::from_iter(self.order.query.table.keys().map(|key| key.header.trim().width()));
        for &node in nodes.iter().take(MEASURED_ROWS) {
            for (width, cell) in widths.iter_mut().zip(self.cells(node)) {
                *width = escape(cell.text.trim_end()).width().max(*width);
            }
        }
        widths
    }

    /// The call trees of some rows of the last level, each given by its index, node and id.
    pub fn grow(&self, rows: &[(usize, Node, u64)]) -> Vec<(usize, Vec<Twig>)> {
        let Some(&(_, first, _)) = rows.first() else { return Vec::new() };
        let graph = self.order.graph;
        let threshold = match graph.threshold(self.total().period) {
            Threshold::Period(period) if graph.least_percent == GraphStyle::default().least_percent => {
                Threshold::PeriodOrPercentOfRow(period, LEAST_PERCENT_OF_ROW)
            }
            chosen => chosen,
        };
        let entries = Vec::from_iter(rows.iter().map(|(_, node, _)| node.entry));
        let trees = self.level(first).histogram.call_trees(&entries, threshold).all();
        let lines = |(&(index, node, id), tree): (&(usize, Node, u64), CallTree)| {
            let mut twigs = Twigs { table: self, id, twigs: Vec::new(), above: Vec::new() };
            match graph.kind {
                GraphKind::Graph | GraphKind::Fractal => twigs.add_tree(&tree, node),
                GraphKind::Flat | GraphKind::Folded => twigs.add_stacks(&tree),
            }
            (index, twigs.finish())
        };
        rows.iter().zip(trees).map(lines).collect()
    }
}

/// The lines of one tree in the making.
struct Twigs<'a> {
    table: &'a Table,
    id: u64,
    twigs: Vec<Twig>,
    /// The lines that the next may be below.
    above: Vec<usize>,
}

impl Twigs<'_> {
    fn label(&self, frame: Frame) -> String {
        frame_label(&self.table.scope(), self.table.order.query.chain_key, frame).into()
    }

    fn add_tree(&mut self, tree: &CallTree, node: Node) {
        let graph = self.table.order.graph;
        // A tree that starts with its row's own function does not repeat it.
        let repeats_row = tree.branches.first().is_some_and(|root| {
            let is_plain = self.table.order.query.chain_key == Default::default();
            is_plain && root.is_last && self.table.functions(node).next() == Some(tree.frames(root)[0].function)
        });
        let lift = usize::from(repeats_row && tree.frames(&tree.branches[0]).len() == 1);
        // By depth: the period of the parent, and how many of its branches have come.
        let mut parents = vec![(self.table.weight(node), 0)];
        for branch in &tree.branches {
            parents.truncate(branch.depth + 1);
            parents[branch.depth].1 += 1;
            let base =
                if graph.kind == GraphKind::Fractal { parents[branch.depth].0 } else { self.table.total().period };
            let is_within_limit = graph.limit.is_none_or(|limit| parents.iter().all(|&(_, count)| count <= limit));
            parents.push((branch.cost.period, 0));
            let frames = tree.frames(branch).iter().enumerate().skip(usize::from(repeats_row && branch.depth == 0));
            for (position, (index, &frame)) in frames.enumerate().filter(|_| is_within_limit) {
                let label = self.label(frame) + &tree.note(branch, index).map(branch_note).unwrap_or_default();
                let cost = (position == 0).then_some((branch.cost, base));
                self.push(frame, label, branch.depth - lift + usize::from(position > 0), cost);
            }
        }
    }

    fn add_stacks(&mut self, tree: &CallTree) {
        let (graph, row_id) = (self.table.order.graph, self.id);
        for (cost, frames) in tree.stacks(0).into_iter().take(graph.limit.unwrap_or(usize::MAX)) {
            let mut labels = Vec::from_iter(frames.iter().map(|&frame| self.label(frame)));
            let whole = labels.join(";");
            // Stacks that start alike must fold apart.
            self.id = FixedState::default().hash_one((row_id, &whole));
            if graph.kind == GraphKind::Folded {
                labels = vec![whole];
            }
            for (index, (frame, label)) in frames.into_iter().zip(labels).enumerate() {
                self.push(
                    frame,
                    label,
                    usize::from(index > 0),
                    (index == 0).then_some((cost, self.table.total().period)),
                );
            }
        }
    }

    fn push(&mut self, frame: Frame, label: String, depth: usize, cost: Option<(Cost, u64)>) {
        self.close_down_to(depth);
        let parent = self.above.last().map_or(self.id, |&above| self.twigs[above].id);
        let start = self.table.snapshot.names.function(frame.function).start;
        // In recursion, a branch has the same frame many times.
        let position = self.above.last().filter(|_| cost.is_none()).map(|above| self.twigs.len() - above);
        let id = FixedState::default().hash_one((parent, &label, start, position));
        self.above.push(self.twigs.len());
        self.twigs.push(Twig { frame, label, id, depth, cost, is_trunk: false, end: 0 });
    }

    fn close_down_to(&mut self, depth: usize) {
        let end = self.twigs.len();
        self.above.drain(depth.min(self.above.len())..).for_each(|closed| self.twigs[closed].end = end);
    }

    fn finish(mut self) -> Vec<Twig> {
        self.close_down_to(0);
        let count = self.twigs.len();
        self.twigs.first_mut().into_iter().for_each(|first| first.is_trunk = first.end == count);
        self.twigs
    }
}
