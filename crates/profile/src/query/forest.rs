//! The paths of a table as labels, and the parts of them that lead on from each row.
//!
//! Such a part is a *walk*. Paths that start alike stand together, and share a walk until they part.

use std::ops::Range;

use perfx_data::prefetch;
use rayon::prelude::*;

use super::paths::NONE;
use super::runs::Runs;
use super::{BranchNote, EntryId};
use crate::{Cost, Frame};

/// The labels of walks lie all over memory, so they are asked for this many ahead.
pub(super) const WALKS_AHEAD: usize = 16;

/// What is left of some neighbouring paths of a grove, which agree in the `depth` labels that lie behind.
#[derive(Clone, Copy, Default)]
pub(super) struct Walk {
    grove: u32,
    first_path: u32,
    end_path: u32,
    depth: u32,
    /// Where in the grove's labels the first path goes on.
    next: u32,
}

impl Walk {
    #[inline]
    fn paths(self) -> Range<usize> {
        self.first_path as usize..self.end_path as usize
    }
}

struct GrovePath {
    labels: Range<u32>,
    /// The entry that it was sampled in, whose walk is all of it.
    own: u32,
    cost: Cost,
}

/// One share of a table's paths, in the order that its trees run.
#[derive(Default)]
pub(super) struct Grove {
    /// The labels of all paths, one after another. [`NONE`] ends each.
    labels: Vec<u32>,
    /// Beside each label, the entry whose walk starts there, if any; up to the last path that has one.
    callers: Vec<u32>,
    paths: Vec<GrovePath>,
    runs: Runs<2>,
    /// Some positions in `labels`, in order, each with its note.
    notes: Vec<(u32, BranchNote)>,
    last_start: usize,
    /// By entry of the share, the table's row.
    rows: Vec<u32>,
}

impl Grove {
    pub fn add_path(&mut self, labels: impl Iterator<Item = u32>, cost: Cost, own: Option<u32>) {
        self.last_start = self.labels.len();
        self.labels.extend(labels);
        let labels = self.last_start as u32..self.labels.len() as u32;
        self.paths.push(GrovePath { labels, own: own.unwrap_or(NONE), cost });
        self.labels.push(NONE);
    }

    /// Starts an entry's walk at a position of the last path.
    #[inline]
    pub fn add_caller(&mut self, position: usize, entry: u32) {
        if self.callers.len() < self.labels.len() {
            self.callers.resize(self.labels.len(), NONE);
        }
        self.callers[self.last_start + position] = entry;
    }

    /// Adds notes, each for a position of the last path.
    pub fn add_notes(&mut self, notes: impl Iterator<Item = (usize, BranchNote)>) {
        let first = self.notes.len();
        self.notes.extend(notes.map(|(position, note)| ((self.last_start + position) as u32, note)));
        self.notes[first..].sort_unstable_by_key(|&(position, _)| position);
    }

    /// Ends the adding. `rows` are the table's numbers for its entries.
    fn join(&mut self, rows: Vec<u32>) {
        let Self { labels, paths, .. } = self;
        let labels_of = |path: &GrovePath| &labels[path.labels.start as usize..path.labels.end as usize];
        // A path that is in one tree only would not earn back its part in the sorting.
        if !self.callers.is_empty() {
            paths.sort_unstable_by_key(|path| bytemuck::cast_slice::<u32, u8>(labels_of(path)));
        }
        let weights = |index: usize| [paths[index].cost.samples, paths[index].cost.period];
        (self.runs, self.rows) = (Runs::new(paths.len(), |index| labels_of(&paths[index]), weights), rows);
    }

    /// The walks of the rows that have one of `slot_count` slots. `grove` is this one's number.
    fn walks(&self, grove: u32, slots: &[u32], slot_count: usize) -> Walks {
        let found = self.find_walks(grove, slots, slot_count);
        let mut starts = vec![0; slot_count + 1];
        found.iter().for_each(|&(slot, _)| starts[slot as usize] += 1);
        (1..starts.len()).for_each(|slot| starts[slot] += starts[slot - 1]);
        let mut walks = vec![Walk::default(); found.len()];
        for (slot, walk) in found.into_iter().rev() {
            starts[slot as usize] -= 1;
            walks[starts[slot as usize]] = walk;
        }
        Walks { starts, walks }
    }

    /// The same, each with its slot, in the order of the paths.
    fn find_walks(&self, grove: u32, slots: &[u32], slot_count: usize) -> Vec<(u32, Walk)> {
        let slots = Vec::from_iter(self.rows.iter().map(|&row| slots[row as usize]));
        let (mut found, mut last_of_slot) = (Vec::<(u32, Walk)>::new(), vec![NONE; slot_count]);
        for (path, &GrovePath { labels: Range { start, end }, own, .. }) in (0u32..).zip(&self.paths) {
            if let Some(coming) = self.paths.get(path as usize + WALKS_AHEAD) {
                coming.labels.clone().step_by(16).for_each(|position| prefetch(&self.callers, position as usize));
            }
            let shared = self.runs.shared_length(path.saturating_sub(1) as usize..path as usize + 1);
            let mut add = |depth: u32, entry: u32| {
                let Some(&slot) = slots.get(entry as usize).filter(|&&slot| slot != NONE) else { return };
                let last = &mut last_of_slot[slot as usize];
                match found.get_mut(*last as usize).filter(|_| depth <= shared) {
                    Some((_, walk)) if (walk.end_path, walk.depth) == (path, depth) => walk.end_path += 1,
                    _ => {
                        *last = found.len() as u32;
                        let walk = Walk { grove, first_path: path, end_path: path + 1, depth, next: start + depth };
                        found.push((slot, walk));
                    }
                }
            };
            add(0, own);
            let callers = self.callers.get(start as usize..end as usize).unwrap_or_default();
            (0..).zip(callers).for_each(|(depth, &entry)| add(depth, entry));
        }
        found
    }
}

/// The paths of a table.
pub(super) struct Forest {
    /// By label, a frame that has it.
    pub frames: Vec<Frame>,
    groves: Vec<Grove>,
}

impl Forest {
    /// `frames` are by label, and `rows` by share and entry.
    pub fn new(frames: Vec<Frame>, mut groves: Vec<Grove>, rows: Vec<Vec<u32>>) -> Self {
        groves.par_iter_mut().zip(rows).for_each(|(grove, rows)| grove.join(rows));
        Self { frames, groves }
    }

    /// By grove, the walks of some of the `row_count` rows.
    pub fn walks(&self, entries: &[EntryId], row_count: usize) -> Vec<Walks> {
        let mut slots = vec![NONE; row_count];
        (0..).zip(entries).for_each(|(slot, entry)| slots[entry.0 as usize] = slot);
        let groves = self.groves.par_iter().enumerate().filter(|_| !entries.is_empty());
        groves.map(|(number, grove)| grove.walks(number as u32, &slots, entries.len())).collect()
    }

    pub fn has_notes(&self) -> bool {
        self.groves.iter().any(|grove| !grove.notes.is_empty())
    }

    /// What lies ahead of a walk's first path.
    #[inline]
    pub fn labels(&self, walk: Walk) -> &[u32] {
        &self.groves[walk.grove as usize].labels[walk.next as usize..]
    }

    #[inline]
    pub fn cost(&self, walk: Walk) -> Cost {
        let [samples, period] = self.groves[walk.grove as usize].runs.weights(walk.paths());
        Cost { samples, period }
    }

    /// Takes a walk `steps` further, and visits the parts of it that agree in the next label too.
    #[inline]
    pub fn part(&self, mut walk: Walk, steps: u32, mut visit: impl FnMut(Walk)) {
        let (grove, end) = (&self.groves[walk.grove as usize], walk.end_path);
        (walk.depth, walk.next) = (walk.depth + steps, walk.next + steps);
        while walk.first_path + 1 < end {
            walk.end_path = grove.runs.first(walk.first_path as usize..end as usize, walk.depth + 1).end as u32;
            if walk.end_path == end {
                break;
            }
            visit(walk);
            walk.first_path = walk.end_path;
            walk.next = grove.paths[walk.first_path as usize].labels.start + walk.depth;
        }
        visit(Walk { end_path: end, ..walk });
    }

    /// Adds up the notes on the next `length` labels of some walks.
    pub fn sum_notes(&self, walks: &[Walk], length: usize) -> Vec<BranchNote> {
        let mut sums = vec![BranchNote::default(); length];
        for walk in walks {
            let Grove { paths, notes, .. } = &self.groves[walk.grove as usize];
            for next in paths[walk.paths()].iter().map(|path| path.labels.start + walk.depth) {
                let ahead = &notes[notes.partition_point(|&(position, _)| position < next)..];
                let ahead = ahead.iter().map(|&(position, note)| ((position - next) as usize, note));
                ahead.take_while(|&(index, _)| index < length).for_each(|(index, note)| sums[index] += note);
            }
        }
        sums
    }

    /// The next labels that all of some walks have. They have at least one.
    pub fn shared_labels(&self, walks: &[Walk]) -> &[u32] {
        let mut shared = self.shared_by_first_paths(walks);
        for walk in walks {
            if shared.len() == 1 {
                break;
            }
            let together = self.groves[walk.grove as usize].runs.shared_length(walk.paths()) - walk.depth;
            shared = &shared[..shared.len().min(together as usize)];
        }
        shared
    }

    fn shared_by_first_paths(&self, walks: &[Walk]) -> &[u32] {
        let rest = |walk: &Walk, skipped: usize| &self.labels(*walk)[skipped..];
        let mut length = 1;
        loop {
            // A little at a time, since the last walk may be the first to turn off.
            let ahead = rest(&walks[0], length).iter().take(length.max(16)).take_while(|&&label| label != NONE).count();
            let mut shared = &rest(&walks[0], length)[..ahead];
            for walk in &walks[1..] {
                if shared.is_empty() {
                    break;
                }
                shared = &shared[..shared.iter().zip(rest(walk, length)).take_while(|(a, b)| a == b).count()];
            }
            length += shared.len();
            if shared.is_empty() || shared.len() < ahead {
                return &rest(&walks[0], 0)[..length];
            }
        }
    }
}

/// The walks in one grove, by row.
pub(super) struct Walks {
    /// Where each row's start, and then where the last one's end.
    starts: Vec<usize>,
    walks: Vec<Walk>,
}

impl Walks {
    /// Those of the row with this index among those chosen.
    pub fn of(&self, index: usize) -> &[Walk] {
        &self.walks[self.starts[index]..self.starts[index + 1]]
    }
}
