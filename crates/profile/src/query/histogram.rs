//! The table of a report: one entry for each combination of the keys' values.

use std::cmp::Ordering;

use foldhash::HashMap;
use perfx_data::EventId;
use rayon::prelude::*;

use super::keys::Value;
use super::paths::{NONE, Path, Paths, label_key};
use super::tree::{CallTree, Forest, Threshold};
use super::{BranchNote, ChainOrder, Column, Measure, Query, Reading, Scope, SortKey, Stat};
use crate::Cost;

/// One row of a [`Histogram`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryId(pub(super) u32);

#[derive(Clone, Copy)]
struct Entry {
    context: u32,
    class: u32,
    /// The last path that counted for it, so that recursion counts once.
    last_path: u32,
    /// How many frames it has had below it at most. Of two rows with the same total, the caller comes first.
    height: u32,
}

/// One key's column.
struct Cells {
    key: &'static SortKey,
    /// The distinct values with their texts, in the key's order.
    distinct: Vec<(u64, String)>,
    /// By entry, an index in `distinct`.
    ranks: Vec<u32>,
}

/// The rows of one event, or of several side by side.
pub struct Histogram {
    events: Vec<EventId>,
    totals: Vec<Cost>,
    latencies: Vec<u64>,
    sorted: Vec<EntryId>,
    /// By entry, then event.
    stats: Vec<Stat>,
    cells: Vec<Cells>,
    forest: Forest,
}

#[derive(Default)]
struct Counter {
    members: usize,
    ids: HashMap<(u32, u32), u32>,
    /// By class, the context and the entry that it was last asked for with.
    recent: Vec<(u32, u32)>,
    entries: Vec<Entry>,
    stats: Vec<Stat>,
}

impl Counter {
    /// Adds a path to an entry's inclusive cost, and returns the entry; unless that has been done for this path.
    #[inline]
    fn count(&mut self, path: &Path, path_number: u32, class: u32) -> Option<EntryId> {
        let recent = self.recent.get_mut(class as usize)?;
        if recent.0 != path.context {
            let id = *self.ids.entry((path.context, class)).or_insert_with(|| {
                self.entries.push(Entry { context: path.context, class, last_path: NONE, height: 0 });
                self.stats.resize(self.entries.len() * self.members, Stat::default());
                self.entries.len() as u32 - 1
            });
            *recent = (path.context, id);
        }
        let id = recent.1 as usize;
        if std::mem::replace(&mut self.entries[id].last_path, path_number) == path_number {
            return None;
        }
        let stat = &mut self.stats[id * self.members + path.member];
        stat.inclusive += path.cost;
        path.sums.into_iter().for_each(|sums| stat.add_inclusive(sums));
        Some(EntryId(id as u32))
    }

    fn count_own(&mut self, path: &Path, path_number: u32) -> Option<EntryId> {
        let entry = self.count(path, path_number, path.class)?;
        let stat = &mut self.stats[entry.0 as usize * self.members + path.member];
        stat.own += path.cost;
        path.sums.into_iter().for_each(|sums| stat.add_own(sums));
        stat.by_mode[path.mode as usize] = stat.by_mode[path.mode as usize].saturating_add(path.cost.period);
        Some(entry)
    }
}

impl Histogram {
    /// The table of `events`. Call trees are those of the first.
    pub fn new(scope: &Scope, query: &Query, events: &[EventId]) -> Self {
        let paths = Paths::new(scope, query, events);
        let recent = vec![(NONE, NONE); paths.classes.len()];
        let mut counter = Counter { members: events.len(), recent, ..Counter::default() };
        let label_keys = paths.labels.iter().map(|&frame| label_key(scope, query.chain_key, frame));
        let mut forest = Forest::new(paths.labels.iter().copied().zip(label_keys).collect());
        let mut steps = Vec::new();
        for (number, path) in (0..).zip(paths.iter()) {
            let own = counter.count_own(&path, number);
            steps.clear();
            path.shapes.iter().for_each(|&shape| steps.extend_from_slice(paths.shapes.get(shape)));
            if query.chains == Some(ChainOrder::Caller) {
                steps.reverse();
            }
            let has_tree = query.chains.is_some() && path.member == 0;
            if has_tree {
                forest.add_path(steps.iter().map(|step| step.label), path.cost, own);
                forest.add_notes(placed_notes(&paths, &path, query.chains, steps.len()));
            }
            for (position, step) in steps.iter().enumerate().filter(|_| query.children) {
                if let Some(entry) = counter.count(&path, number, step.class).filter(|_| has_tree) {
                    forest.add_caller(position, entry);
                    let below =
                        if query.chains == Some(ChainOrder::Caller) { steps.len() - 1 - position } else { position };
                    let height = &mut counter.entries[entry.0 as usize].height;
                    *height = (below as u32).max(*height);
                }
            }
        }
        let cells = cells_of(scope, query, &paths, &counter);
        let (Paths { totals, latencies, .. }, sorted) = (paths, Vec::new());
        let mut table = Self { events: events.into(), totals, latencies, sorted, stats: counter.stats, cells, forest };
        table.sort(query, &counter.entries);
        table
    }

    fn sort(&mut self, query: &Query, entries: &[Entry]) {
        // Without its inclusive total, a row that has no samples of its own would show nothing but zeros.
        let shows_callers = query.table.measures().any(Measure::is_inclusive);
        let first = if query.sort_member < self.events.len() { query.sort_member } else { 0 };
        let is_shown = |&entry: &EntryId| shows_callers || self.stats(entry).iter().any(|stat| stat.own.samples > 0);
        let mut sorted = Vec::from_iter((0..entries.len() as u32).map(EntryId).filter(is_shown));
        let ranks = |key| self.cells.iter().find(|cells| cells.key == key).map_or(&[][..], |cells| &cells.ranks);
        let order = query.table.order.iter().map(|&column| match column {
            Column::Key(key) => (column, ranks(key)),
            Column::Measure(_) => (column, &[][..]),
        });
        let order = Vec::from_iter(order);
        sorted.par_sort_unstable_by(|&a, &b| {
            let (left, right) = (a.0 as usize, b.0 as usize);
            let compare = |&(column, ranks): &(Column, &[u32])| match column {
                Column::Key(_) => ranks[left].cmp(&ranks[right]),
                Column::Measure(measure) => {
                    let in_turn = |entry| [&self.stats(entry)[first]].into_iter().chain(self.stats(entry));
                    let values = |entry| in_turn(entry).map(move |stat| measure.of(stat));
                    let by_height = || entries[right].height.cmp(&entries[left].height);
                    values(b)
                        .cmp(values(a))
                        .then_with(|| if measure.is_inclusive() { by_height() } else { Ordering::Equal })
                }
            };
            order.iter().map(compare).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
        });
        self.sorted = sorted;
    }

    /// The events that stand side by side.
    pub fn events(&self) -> &[EventId] {
        &self.events
    }

    /// By event, what its shares are shares of.
    pub fn totals(&self) -> &[Cost] {
        &self.totals
    }

    /// The rows, from the top.
    pub fn entries(&self) -> &[EntryId] {
        &self.sorted
    }

    /// A row's numbers, by event.
    #[inline]
    pub fn stats(&self, entry: EntryId) -> &[Stat] {
        &self.stats[entry.0 as usize * self.events.len()..][..self.events.len()]
    }

    /// A row's number in a column, for the event with this index.
    #[inline]
    pub fn reading(&self, entry: EntryId, member: usize, measure: Measure) -> Reading {
        measure.reading(&self.stats(entry)[member], self.totals[member].period, self.latencies[member])
    }

    /// A row's values of the first few keys.
    pub(super) fn identity(&self, entry: EntryId, keys: usize) -> Vec<u64> {
        (0..keys).map(|key_index| self.cell(entry, key_index).0).collect()
    }

    /// A row's value and text in the column of [`Table::keys`](super::Table::keys) with this index.
    #[inline]
    pub fn cell(&self, entry: EntryId, key_index: usize) -> (u64, &str) {
        let cells = &self.cells[key_index];
        let (value, text) = &cells.distinct[cells.ranks[entry.0 as usize] as usize];
        (*value, text)
    }

    /// All the different texts in that column.
    pub fn texts(&self, key_index: usize) -> impl Iterator<Item = &str> {
        self.cells[key_index].distinct.iter().map(|(_, text)| text.as_str())
    }

    /// The call tree of each of some rows, in parallel.
    pub fn call_trees(&self, entries: &[EntryId], threshold: Threshold) -> Vec<CallTree> {
        self.forest.trees(entries, self.stats.len() / self.events.len(), threshold)
    }
}

/// The notes of a path's branches, each with the position among its steps of the innermost frame at the source.
fn placed_notes(
    paths: &Paths,
    path: &Path,
    order: Option<ChainOrder>,
    steps: usize,
) -> impl Iterator<Item = (usize, BranchNote)> {
    let starts = path.shapes.iter().scan(0, |next, &shape| {
        let start = *next;
        *next += paths.shapes.get(shape).len();
        Some(start)
    });
    let placed = path.notes.iter().zip(starts.skip(1).step_by(2));
    placed.map(move |(&note, start)| (if order == Some(ChainOrder::Caller) { steps - 1 - start } else { start }, note))
}

fn cells_of(scope: &Scope, query: &Query, paths: &Paths, counter: &Counter) -> Vec<Cells> {
    let keys = Vec::from_iter(query.table.keys());
    let is_of_frame = |key: &SortKey| matches!(key.value, Value::Frame(_));
    let column = |(index, &key): (usize, &&'static SortKey)| {
        let position = keys[..index].iter().filter(|other| is_of_frame(other) == is_of_frame(key)).count();
        // The value, and what its text shows it multiplied by.
        let cell_of = |(id, entry): (usize, &Entry)| {
            let values =
                if is_of_frame(key) { paths.classes.get(entry.class) } else { paths.contexts.get(entry.context) };
            (values[position], if key.is_total { counter.stats[id * counter.members].own.samples } else { 1 })
        };
        let cells = || counter.entries.iter().enumerate().map(cell_of);
        let mut rank_of = HashMap::from_iter(cells().map(|cell| (cell, 0)));
        let with_text = |(value, times): (u64, u64)| ((value, times), (key.text)(scope, value.saturating_mul(times)));
        let mut distinct: Vec<_> = Vec::from_iter(rank_of.keys().copied()).into_par_iter().map(with_text).collect();
        // Of two numbers that are only known as texts, the shorter is the smaller.
        let length = |text: &str| if key.align == super::Align::Right { text.len() } else { 0 };
        distinct.par_sort_unstable_by(|a, b| {
            if key.numeric { a.0.cmp(&b.0) } else { (length(&a.1), &a.1, a.0).cmp(&(length(&b.1), &b.1, b.0)) }
        });
        rank_of.extend(distinct.iter().map(|&(cell, _)| cell).zip(0..));
        let distinct = distinct.into_iter().map(|((value, _), text)| (value, text)).collect();
        Cells { key, distinct, ranks: cells().map(|cell| rank_of[&cell]).collect() }
    };
    keys.par_iter().enumerate().map(column).collect()
}
