//! The table of a report: one entry for each combination of the keys' values.

use foldhash::HashMap;
use perfx_data::{EventId, prefetch};
use rayon::prelude::*;

use super::counting::{Counts, Entry};
use super::forest::Forest;
use super::keys::Value;
use super::sorting::{Criterion, sort_in_turn};
use super::tree::{CallTrees, Threshold};
use super::{Column, Measure, Query, Reading, Scope, SortKey, Stat};
use crate::Cost;

/// One row of a [`Histogram`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryId(pub(super) u32);

/// A key's value, and what its text shows it multiplied by.
type Cell = (u64, u64);

/// One key's column.
struct Cells {
    key: &'static SortKey,
    /// The distinct values with their texts, in the key's order.
    distinct: Vec<(u64, String)>,
    /// By entry, an index in `distinct`.
    ranks: Vec<u32>,
}

impl Cells {
    /// `cells` are by entry. Those of a table's only key all differ.
    fn new(scope: &Scope, key: &'static SortKey, cells: impl Iterator<Item = Cell>, is_only_key: bool) -> Self {
        let (mut numbers, mut found) = (HashMap::default(), Vec::new());
        let number = |cell| {
            let mut add = || {
                found.push(cell);
                found.len() as u32 - 1
            };
            if is_only_key { add() } else { *numbers.entry(cell).or_insert_with(add) }
        };
        let mut ranks = Vec::from_iter(cells.map(number));
        let texts = found.par_iter().map(|&(value, times)| (key.text)(scope, value.saturating_mul(times)));
        let mut texts: Vec<String> = texts.collect();
        let mut sorted = Vec::from_iter((0..found.len() as u32).map(|number| (0, number)));
        let mut order = Vec::<Criterion>::new();
        if !key.numeric {
            // Of two numbers that are only known as texts, the shorter is the smaller.
            let is_number = key.align == super::Align::Right;
            order.extend(is_number.then(|| Criterion::number(|number| texts[number as usize].len() as u64)));
            order.push(Criterion::Text(&texts));
        }
        order.push(Criterion::number(|number| found[number as usize].0));
        order.push(Criterion::number(|number| found[number as usize].1));
        sort_in_turn(&mut sorted, &order);
        drop(order);
        let mut rank_of = vec![0; found.len()];
        (0..).zip(&sorted).for_each(|(rank, &(_, number))| rank_of[number as usize] = rank);
        ranks.iter_mut().for_each(|number| *number = rank_of[*number as usize]);
        let cell = |(_, number): (_, u32)| (found[number as usize].0, std::mem::take(&mut texts[number as usize]));
        Self { key, distinct: sorted.into_iter().map(cell).collect(), ranks }
    }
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

impl Histogram {
    /// The table of `events`. Call trees are those of the first.
    pub fn new(scope: &Scope, query: &Query, events: &[EventId]) -> Self {
        let counts = Counts::new(scope, query, events);
        let cells = cells_of(scope, query, &counts);
        let Counts { totals, latencies, stats, entries, forest, .. } = counts;
        let mut table = Self { events: events.into(), totals, latencies, sorted: Vec::new(), stats, cells, forest };
        table.sort(query, &entries);
        table
    }

    fn sort(&mut self, query: &Query, entries: &[Entry]) {
        // Without its inclusive total, a row that has no samples of its own would show nothing but zeros.
        let shows_callers = query.table.measures().any(Measure::is_inclusive);
        let first = if query.sort_member < self.events.len() { query.sort_member } else { 0 };
        let is_shown = |&entry: &EntryId| shows_callers || self.stats(entry).iter().any(|stat| stat.own.samples > 0);
        let shown = (0..entries.len() as u32).map(EntryId).filter(is_shown);
        let mut sorted = Vec::from_iter(shown.map(|entry| (0, entry.0)));
        let (table, mut order) = (&*self, Vec::<Criterion>::new());
        for &column in &query.table.order {
            match column {
                Column::Key(key) => {
                    let cells = table.cells.iter().find(|cells| cells.key == key);
                    order.extend(cells.map(|cells| Criterion::number(|entry| cells.ranks[entry as usize].into())));
                }
                Column::Measure(measure) => {
                    for member in [first].into_iter().chain((0..table.events.len()).filter(|&other| other != first)) {
                        order.push(Criterion::number(move |entry| !measure.of(&table.stats(EntryId(entry))[member])));
                    }
                    if measure.is_inclusive() {
                        order.push(Criterion::number(|entry| (!entries[entry as usize].height).into()));
                    }
                }
            }
        }
        sort_in_turn(&mut sorted, &order);
        drop(order);
        self.sorted = sorted.into_iter().map(|(_, entry)| EntryId(entry)).collect();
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

    /// Asks for all that some rows show, which lies all over memory, without waiting for it.
    pub fn prefetch(&self, entries: impl Iterator<Item = EntryId> + Clone) {
        let indexes = entries.map(|entry| entry.0 as usize);
        indexes.clone().for_each(|index| prefetch(&self.stats, index * self.events.len()));
        for Cells { distinct, ranks, .. } in &self.cells {
            let ranks = indexes.clone().map(|index| ranks[index] as usize);
            ranks.clone().for_each(|rank| prefetch(distinct, rank));
            ranks.for_each(|rank| [0, 64].into_iter().for_each(|at| prefetch(distinct[rank].1.as_bytes(), at)));
        }
    }

    /// All the different texts in that column.
    pub fn texts(&self, key_index: usize) -> impl Iterator<Item = &str> {
        self.cells[key_index].distinct.iter().map(|(_, text)| text.as_str())
    }

    /// The largest width of those.
    pub fn widest(&self, key_index: usize, width: impl Fn(&str) -> usize + Sync) -> usize {
        self.cells[key_index].distinct.par_iter().with_min_len(1024).map(|(_, text)| width(text)).max().unwrap_or(0)
    }

    /// The call trees of some rows.
    pub fn call_trees(&self, entries: &[EntryId], threshold: Threshold) -> CallTrees<'_> {
        CallTrees::new(&self.forest, entries, self.stats.len() / self.events.len(), threshold)
    }
}

fn cells_of(scope: &Scope, query: &Query, counts: &Counts) -> Vec<Cells> {
    let keys = Vec::from_iter(query.table.keys());
    let is_of_frame = |key: &SortKey| matches!(key.value, Value::Frame(_));
    let column = |(index, &key): (usize, &&'static SortKey)| {
        let position = keys[..index].iter().filter(|other| is_of_frame(other) == is_of_frame(key)).count();
        let cell_of = |(id, entry): (usize, &Entry)| {
            let (context, class) = counts.values(entry);
            let value = if is_of_frame(key) { class[position] } else { context[position] };
            (value, if key.is_total { counts.stats[id * counts.totals.len()].own.samples } else { 1 })
        };
        Cells::new(scope, key, counts.entries.iter().enumerate().map(cell_of), keys.len() == 1)
    };
    keys.par_iter().enumerate().map(column).collect()
}
