//! A table in levels: each key parts the rows of the key before it.
//!
//! Each level is a whole [`Histogram`] of the keys down to it. So a row's inclusive total counts a sample once, even
//! where several of the rows below it are on that sample's stack.

use foldhash::HashMap;
use perfx_data::EventId;
use rayon::prelude::*;

use super::{Column, EntryId, Histogram, Query, Scope, Table};

/// A row of a [`Hierarchy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// Its level, from 0.
    pub depth: usize,
    /// Its row in that level's table.
    pub entry: EntryId,
}

/// The rows at one depth.
pub struct Level {
    /// The query, with the keys down to this level. Only the last level has call trees.
    pub query: Query,
    /// Its rows.
    pub histogram: Histogram,
    /// How many of its keys belong to the levels above.
    pub inherited_keys: usize,
    /// By the row above, in their order.
    by_parent: HashMap<Option<EntryId>, Vec<Node>>,
}

/// The levels of a table.
pub struct Hierarchy {
    levels: Vec<Level>,
}

impl Hierarchy {
    /// The levels of `events`. A query without [`Query::hierarchy`] has only one.
    pub fn new(scope: &Scope, query: &Query, events: &[EventId]) -> Self {
        let keys = Vec::from_iter(query.table.keys());
        let starts_level = |&index: &usize| query.hierarchy && !query.table.joined.contains(&keys[index]);
        let starts = Vec::from_iter([0].into_iter().chain((1..keys.len()).filter(starts_level)));
        let level = |depth: usize| {
            let below = &keys[starts.get(depth + 1).copied().unwrap_or(keys.len())..];
            let is_kept = |column: &&Column| !matches!(column, Column::Key(key) if below.contains(key));
            let kept = |columns: &[Column]| Vec::from_iter(columns.iter().filter(is_kept).copied());
            let table = Table::new(&kept(&query.table.columns), &kept(&query.table.order));
            let query = Query { table, chains: query.chains.filter(|_| below.is_empty()), ..query.clone() };
            let histogram = Histogram::new(scope, &query, events);
            Level { query, histogram, inherited_keys: starts[depth], by_parent: HashMap::default() }
        };
        let mut levels: Vec<_> = (0..starts.len()).into_par_iter().map(level).collect();
        for depth in 0..levels.len() {
            let (above, rest) = levels.split_at_mut(depth);
            rest[0].link(depth, above.last().map(|level| &level.histogram));
        }
        Self { levels }
    }

    /// The levels, from the top; there is at least one.
    pub fn levels(&self) -> &[Level] {
        &self.levels
    }

    /// The rows directly below one, or those at the top, in their order.
    pub fn children(&self, parent: Option<Node>) -> &[Node] {
        let level = self.levels.get(parent.map_or(0, |node| node.depth + 1));
        level.and_then(|level| level.by_parent.get(&parent.map(|node| node.entry))).map_or(&[], Vec::as_slice)
    }
}

impl Level {
    fn link(&mut self, depth: usize, above: Option<&Histogram>) {
        let nodes = self.histogram.entries().iter().map(|&entry| Node { depth, entry });
        let Some(above) = above else { return self.by_parent.extend([(None, nodes.collect())]) };
        let inherited = |table: &Histogram, entry| table.identity(entry, self.inherited_keys);
        let parents = HashMap::from_iter(above.entries().iter().map(|&entry| (inherited(above, entry), entry)));
        for node in nodes {
            let parent = parents.get(&inherited(&self.histogram, node.entry)).copied();
            self.by_parent.entry(parent).or_default().push(node);
        }
    }
}
