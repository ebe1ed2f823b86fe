//! The call tree below one row of a table.
//!
//! No tree is stored. A row has *walks*: the parts of paths that lead on from it. A branch is a run of frames on which
//! its walks agree, and its children come from sorting those walks by their next frame. Branches below the threshold are
//! never entered, so the work follows what is shown.

use std::cmp::Reverse;
use std::ops::Range;

use rayon::prelude::*;

use super::paths::NONE;
use super::{BranchNote, EntryId};
use crate::{Cost, Frame};

/// The least that a branch must weigh to be part of a tree.
#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    /// This period.
    Period(u64),
    /// This percentage of what it and its siblings weigh together.
    PercentOfSiblings(f64),
    /// This period, or this percentage of the whole tree if that is less.
    PeriodOrPercentOfRow(u64, f64),
}

/// A run of frames that some stacks share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    /// How many branches are above it.
    pub depth: usize,
    /// All the stacks that pass through it.
    pub cost: Cost,
    /// Those that go on beyond it, whether to a branch that is shown or not.
    pub beyond: Cost,
    /// Whether no sibling follows it.
    pub is_last: bool,
    frames: Range<usize>,
}

/// The branches of a tree, each followed by its children, heaviest first.
#[derive(Clone, Debug, Default)]
pub struct CallTree {
    /// The branches.
    pub branches: Vec<Branch>,
    frames: Vec<Frame>,
    /// Beside each frame, in a branch history.
    notes: Vec<BranchNote>,
}

impl CallTree {
    /// A branch's frames; there is at least one.
    pub fn frames(&self, branch: &Branch) -> &[Frame] {
        &self.frames[branch.frames.clone()]
    }

    /// In a branch history, what is known of the jump that one of a branch's frames is the source of.
    pub fn note(&self, branch: &Branch, frame_index: usize) -> Option<&BranchNote> {
        self.notes.get(branch.frames.start + frame_index).filter(|note| note.counts.taken > 0)
    }

    /// The whole stacks that weigh at least `least_period`, heaviest first.
    pub fn stacks(&self, least_period: u64) -> Vec<(Cost, Vec<Frame>)> {
        let (mut stacks, mut above) = (Vec::new(), Vec::<&Branch>::new());
        for branch in &self.branches {
            above.truncate(branch.depth);
            above.push(branch);
            let (all, beyond) = (branch.cost, branch.beyond);
            let own = Cost { samples: all.samples - beyond.samples, period: all.period - beyond.period };
            if own.samples > 0 && own.period >= least_period {
                stacks.push((own, above.iter().flat_map(|branch| self.frames(branch)).copied().collect()));
            }
        }
        stacks.sort_by_key(|(cost, _)| Reverse(cost.period));
        stacks
    }
}

/// What is left of a path: a range of [`Forest::labels`].
#[derive(Clone, Copy)]
struct Walk {
    next: u32,
    end: u32,
    path: u32,
}

/// The paths of a table, in the order that its trees run.
#[derive(Default)]
pub(super) struct Forest {
    /// By label: a frame that has it, and what orders it among siblings of equal weight.
    frames: Vec<(Frame, [u64; 3])>,
    /// The labels of all paths, one after another.
    labels: Vec<u32>,
    /// Beside each label, the row whose walk starts there, if any.
    callers: Vec<u32>,
    /// By path: where it ends, and the row that it was sampled in, whose walk is all of it.
    ends: Vec<(u32, u32)>,
    costs: Vec<Cost>,
    /// Some positions in `labels`, in order, each with its note.
    notes: Vec<(u32, BranchNote)>,
    last_start: usize,
}

impl Forest {
    pub fn new(frames: Vec<(Frame, [u64; 3])>) -> Self {
        Self { frames, ..Self::default() }
    }

    pub fn add_path(&mut self, labels: impl Iterator<Item = u32>, cost: Cost, own: Option<EntryId>) {
        self.last_start = self.labels.len();
        self.labels.extend(labels);
        self.callers.resize(self.labels.len(), NONE);
        self.ends.push((self.labels.len() as u32, own.map_or(NONE, |entry| entry.0)));
        self.costs.push(cost);
    }

    /// Starts a row's walk at a position of the last path.
    #[inline]
    pub fn add_caller(&mut self, position: usize, entry: EntryId) {
        self.callers[self.last_start + position] = entry.0;
    }

    /// Adds notes, each for a position of the last path.
    pub fn add_notes(&mut self, notes: impl Iterator<Item = (usize, BranchNote)>) {
        let first = self.notes.len();
        self.notes.extend(notes.map(|(position, note)| ((self.last_start + position) as u32, note)));
        self.notes[first..].sort_unstable_by_key(|&(position, _)| position);
    }

    /// Adds up the notes on the next `length` labels of some walks.
    fn sum_notes(&self, walks: &[Walk], length: usize) -> Vec<BranchNote> {
        let mut sums = vec![BranchNote::default(); length];
        for walk in walks {
            let ahead = &self.notes[self.notes.partition_point(|&(position, _)| position < walk.next)..];
            let ahead = ahead.iter().map(|&(position, note)| ((position - walk.next) as usize, note));
            ahead.take_while(|&(index, _)| index < length).for_each(|(index, note)| sums[index] += note);
        }
        sums
    }

    pub fn trees(&self, entries: &[EntryId], entry_count: usize, threshold: Threshold) -> Vec<CallTree> {
        let share = entries.len().div_ceil(4 * rayon::current_num_threads()).max(1);
        // Heavy rows come first, so deal them out in turn, and put the trees back in order.
        let hands = entries.len().div_ceil(share);
        let grow_hand = |hand: usize| {
            let (indexes, rows): (Vec<_>, Vec<_>) =
                entries.iter().copied().enumerate().skip(hand).step_by(hands).unzip();
            let walks = self.walks(&rows, entry_count).into_iter();
            Vec::from_iter(indexes.into_iter().zip(walks.map(|mut walks| self.grow(&mut walks, threshold))))
        };
        let mut trees: Vec<_> = (0..hands).into_par_iter().flat_map_iter(grow_hand).collect();
        trees.sort_unstable_by_key(|&(index, _)| index);
        trees.into_iter().map(|(_, tree)| tree).collect()
    }

    fn walks(&self, entries: &[EntryId], entry_count: usize) -> Vec<Vec<Walk>> {
        let mut slots = vec![NONE; entry_count];
        (0..).zip(entries).for_each(|(slot, entry)| slots[entry.0 as usize] = slot);
        let mut walks = vec![Vec::new(); entries.len()];
        let mut add = |entry: u32, walk| {
            if let Some(&slot) = slots.get(entry as usize).filter(|&&slot| slot != NONE) {
                walks[slot as usize].push(walk);
            }
        };
        let mut start = 0;
        for (path, &(end, own)) in (0..).zip(&self.ends) {
            add(own, Walk { next: start, end, path });
            for (next, &caller) in (start..).zip(&self.callers[start as usize..end as usize]) {
                add(caller, Walk { next, end, path });
            }
            start = end;
        }
        walks
    }

    /// The label that a walk is at, or [`NONE`] at its end.
    #[inline]
    fn label(&self, walk: &Walk) -> u32 {
        if walk.next < walk.end { self.labels[walk.next as usize] } else { NONE }
    }

    fn grow(&self, walks: &mut [Walk], mut threshold: Threshold) -> CallTree {
        if let Threshold::PeriodOrPercentOfRow(period, percent) = threshold {
            let all = walks.iter().fold(0, |sum: u64, walk| sum.saturating_add(self.costs[walk.path as usize].period));
            threshold = Threshold::Period(period.min((all as f64 * percent / 100.0) as u64));
        }
        let mut tree = CallTree::default();
        // A stack in place of recursion, since a tree is as deep as the program's own recursion.
        let mut to_visit = Vec::new();
        self.push_children(walks, 0, threshold, &mut to_visit);
        while let Some((mut branch, walks)) = to_visit.pop() {
            let rest = |walk: &Walk| &self.labels[walk.next as usize..walk.end as usize];
            let mut shared = rest(&walks[0]);
            for walk in &walks[1..] {
                if shared.len() == 1 {
                    break;
                }
                shared = &shared[..shared.iter().zip(rest(walk)).take_while(|(a, b)| a == b).count()];
            }
            branch.frames = tree.frames.len()..tree.frames.len() + shared.len();
            tree.frames.extend(shared.iter().map(|&label| self.frames[label as usize].0));
            if !self.notes.is_empty() {
                tree.notes.extend(self.sum_notes(walks, shared.len()));
            }
            walks.iter_mut().for_each(|walk| walk.next += shared.len() as u32);
            branch.beyond = self.push_children(walks, branch.depth + 1, threshold, &mut to_visit);
            tree.branches.push(branch);
        }
        tree
    }

    /// Groups walks by their next label, and pushes the groups that weigh enough, lightest first. Returns what all weigh.
    fn push_children<'w>(
        &self,
        walks: &'w mut [Walk],
        depth: usize,
        threshold: Threshold,
        to_visit: &mut Vec<(Branch, &'w mut [Walk])>,
    ) -> Cost {
        walks.sort_unstable_by_key(|walk| self.label(walk));
        let (mut total, mut groups) = (Cost::default(), Vec::new());
        for group in walks.chunk_by_mut(|a, b| self.label(a) == self.label(b)) {
            let Some(&(_, tie_breaker)) = self.frames.get(self.label(&group[0]) as usize) else { continue };
            let mut cost = Cost::default();
            group.iter().for_each(|walk| cost += self.costs[walk.path as usize]);
            total += cost;
            groups.push((cost, tie_breaker, group));
        }
        let least = match threshold {
            Threshold::Period(period) | Threshold::PeriodOrPercentOfRow(period, _) => period,
            Threshold::PercentOfSiblings(percent) => (total.period as f64 * percent / 100.0) as u64,
        };
        groups.retain(|(cost, ..)| cost.period >= least);
        groups.sort_unstable_by_key(|&(cost, tie_breaker, _)| (cost.period, Reverse(tie_breaker)));
        to_visit.extend(groups.into_iter().enumerate().map(|(index, (cost, _, walks))| {
            (Branch { depth, cost, beyond: Cost::default(), is_last: index == 0, frames: 0..0 }, walks)
        }));
        total
    }
}
