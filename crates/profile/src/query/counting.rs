//! Adds paths up into the entries of a table.
//!
//! Each thread takes a share of the profile's rows, and numbers what it meets in its own way. The shares' entries are
//! then united by the values of their keys.

use foldhash::HashMap;
use perfx_data::EventId;
use rayon::prelude::*;

use super::forest::{Forest, Grove};
use super::labels::Labels;
use super::paths::{NONE, Path, Paths};
use super::{BranchNote, ChainOrder, Query, Scope, Stat};
use crate::Cost;
use crate::union::unite;

/// Fewer rows are not worth a share.
const LEAST_SHARE: usize = 2048;
/// Each share learns the callers anew that most stacks have, so more would not be quicker.
const MOST_SHARES: usize = 16;

/// The entries of a table, in no order.
pub(super) struct Counts {
    /// By event, what its shares are shares of.
    pub totals: Vec<Cost>,
    /// By event, what its shares of latency are shares of.
    pub latencies: Vec<u64>,
    /// By entry, then event.
    pub stats: Vec<Stat>,
    pub entries: Vec<Entry>,
    pub forest: Forest,
    shares: Vec<Paths>,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// The share that has its context and its class.
    share: u32,
    context: u32,
    class: u32,
    /// The last path that counted for it, so that recursion counts once.
    last_path: u32,
    /// How many frames it has had below it at most. Of two rows with the same total, the caller comes first.
    pub height: u32,
}

impl Counts {
    pub fn new(scope: &Scope, query: &Query, events: &[EventId]) -> Self {
        let rows = events.iter().map(|&event| scope.profile.rows_of(event).len()).sum::<usize>();
        let count = (rows / LEAST_SHARE).clamp(1, rayon::current_num_threads().min(MOST_SHARES));
        let labels = Labels::new(scope.names, query);
        let shares = Paths::in_shares(scope, query, events, &labels, count);
        let count_share = |(index, paths)| Counter::of(paths, query, index as u32);
        let (counters, groves): (Vec<_>, Vec<_>) = shares.par_iter().enumerate().map(count_share).unzip();
        let sizes = Vec::from_iter(counters.iter().map(|counter: &Counter| counter.entries.len()));
        let numbers = unite(&sizes, |share, entry| values(&shares, &counters[share].entries[entry as usize]));
        let (mut entries, mut stats) = (Vec::new(), Vec::new());
        for (counter, numbers) in counters.into_iter().zip(&numbers) {
            counter.add_to(numbers, &mut entries, &mut stats);
        }
        let (mut totals, mut latencies) = (vec![Cost::default(); events.len()], vec![0u64; events.len()]);
        for paths in &shares {
            totals.iter_mut().zip(&paths.totals).for_each(|(sum, &total)| *sum += total);
            latencies.iter_mut().zip(&paths.latencies).for_each(|(sum, &more)| *sum = sum.saturating_add(more));
        }
        let forest = Forest::new(labels.frames, groves, numbers);
        Self { totals, latencies, stats, entries, forest, shares }
    }

    /// An entry's values of the query's sample keys, and of its frame keys.
    pub fn values(&self, entry: &Entry) -> (&[u64], &[u64]) {
        values(&self.shares, entry)
    }
}

#[inline]
fn values<'a>(shares: &'a [Paths], entry: &Entry) -> (&'a [u64], &'a [u64]) {
    let paths = &shares[entry.share as usize];
    (paths.contexts.get(entry.context), paths.classes.get(entry.class))
}

/// The entries of one share.
#[derive(Default)]
struct Counter {
    share: u32,
    members: usize,
    /// By context and class; those that are in `recent` may be missing.
    ids: HashMap<(u32, u32), u32>,
    /// By class, the context and the entry that it was last asked for with.
    recent: Vec<(u32, u32)>,
    entries: Vec<Entry>,
    stats: Vec<Stat>,
}

impl Counter {
    fn of(paths: &Paths, query: &Query, share: u32) -> (Self, Grove) {
        let (members, recent) = (paths.totals.len(), vec![(NONE, NONE); paths.classes.len()]);
        let (mut counter, mut grove) = (Self { share, members, recent, ..Self::default() }, Grove::default());
        let (mut steps, starts_outermost) = (Vec::new(), query.chains == Some(ChainOrder::Caller));
        for (number, path) in (0..).zip(paths.iter()) {
            let own = counter.count_own(&path, number);
            steps.clear();
            path.shapes.iter().flat_map(|&shape| paths.shapes.get(shape)).for_each(|&step| steps.push(step));
            if starts_outermost {
                steps.reverse();
            }
            let has_tree = query.chains.is_some() && path.member == 0;
            if has_tree {
                grove.add_path(steps.iter().map(|step| step.label), path.cost, own);
                grove.add_notes(placed_notes(paths, &path, starts_outermost, steps.len()));
            }
            for (position, step) in steps.iter().enumerate().filter(|_| query.children) {
                if let Some(entry) = counter.count(&path, number, step.class).filter(|_| has_tree) {
                    grove.add_caller(position, entry);
                    let below = if starts_outermost { steps.len() - 1 - position } else { position };
                    let height = &mut counter.entries[entry as usize].height;
                    *height = (below as u32).max(*height);
                }
            }
        }
        (counter, grove)
    }

    /// Adds a path to an entry's inclusive cost, and returns the entry; unless that has been done for this path.
    #[inline(always)]
    fn count(&mut self, path: &Path, path_number: u32, class: u32) -> Option<u32> {
        if self.recent.get(class as usize)?.0 != path.context {
            self.recall(path.context, class);
        }
        let id = self.recent[class as usize].1 as usize;
        if std::mem::replace(&mut self.entries[id].last_path, path_number) == path_number {
            return None;
        }
        let stat = &mut self.stats[id * self.members + path.member];
        stat.inclusive += path.cost;
        path.sums.into_iter().for_each(|sums| stat.add_inclusive(sums));
        Some(id as u32)
    }

    /// Makes an entry the recent one of its class. Most classes have only one, and never reach `ids`.
    fn recall(&mut self, context: u32, class: u32) {
        let (last_context, last_id) = self.recent[class as usize];
        let known = (last_id != NONE).then(|| {
            self.ids.insert((last_context, class), last_id);
            self.ids.get(&(context, class)).copied()
        });
        let id = known.flatten().unwrap_or_else(|| {
            self.entries.push(Entry { share: self.share, context, class, last_path: NONE, height: 0 });
            self.stats.resize(self.entries.len() * self.members, Stat::default());
            self.entries.len() as u32 - 1
        });
        self.recent[class as usize] = (context, id);
    }

    fn count_own(&mut self, path: &Path, path_number: u32) -> Option<u32> {
        let entry = self.count(path, path_number, path.class)?;
        let stat = &mut self.stats[entry as usize * self.members + path.member];
        stat.own += path.cost;
        path.sums.into_iter().for_each(|sums| stat.add_own(sums, path.mode, path.cost.period));
        Some(entry)
    }

    /// Adds its entries to those of the shares before it, among which they have these numbers.
    fn add_to(self, numbers: &[u32], entries: &mut Vec<Entry>, stats: &mut Vec<Stat>) {
        if entries.is_empty() {
            (*entries, *stats) = (self.entries, self.stats);
            return;
        }
        let mut own_stats = self.stats.into_iter();
        for (entry, &number) in self.entries.into_iter().zip(numbers) {
            let own_stats = own_stats.by_ref().take(self.members);
            if let Some(known) = entries.get_mut(number as usize) {
                known.height = known.height.max(entry.height);
                own_stats.zip(&mut stats[number as usize * self.members..]).for_each(|(stat, sum)| *sum += stat);
            } else {
                entries.push(entry);
                stats.extend(own_stats);
            }
        }
    }
}

/// The notes of a path's branches, each with the position among its steps of the innermost frame at the source.
fn placed_notes(
    paths: &Paths,
    path: &Path,
    starts_outermost: bool,
    steps: usize,
) -> impl Iterator<Item = (usize, BranchNote)> {
    let starts = path.shapes.iter().scan(0, |next, &shape| {
        let start = *next;
        *next += paths.shapes.get(shape).len();
        Some(start)
    });
    let placed = path.notes.iter().zip(starts.skip(1).step_by(2));
    placed.map(move |(&note, start)| (if starts_outermost { steps - 1 - start } else { start }, note))
}
