//! The call tree below one row of a table.
//!
//! No tree is stored. A row has *walks*: the parts of paths that lead on from it. A branch is a run of frames on which
//! its walks agree, and its children come from grouping those walks by their next frame. Branches below the threshold are
//! never entered, so the work follows what is shown.

use std::cmp::Reverse;
use std::ops::Range;

use perfx_data::prefetch;
use rayon::prelude::*;

use super::forest::{Forest, WALKS_AHEAD, Walk, Walks};
use super::{BranchNote, EntryId};
use crate::parallel::Workers;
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

/// The trees of some rows. Each is made when it is asked for, since all of them may be far larger than the profile.
pub struct CallTrees<'a> {
    forest: &'a Forest,
    count: usize,
    shares: Vec<Walks>,
    threshold: Threshold,
    growers: Workers<Grower>,
}

impl<'a> CallTrees<'a> {
    /// Those of some of a table's `row_count` rows.
    pub(super) fn new(forest: &'a Forest, entries: &[EntryId], row_count: usize, threshold: Threshold) -> Self {
        Self {
            forest,
            count: entries.len(),
            shares: forest.walks(entries, row_count),
            threshold,
            growers: Workers::default(),
        }
    }

    /// The tree of the row with this index among those chosen.
    pub fn get(&self, index: usize) -> CallTree {
        self.growers.with(|grower| {
            grower.walks.clear();
            self.shares.iter().for_each(|walks| grower.walks.extend_from_slice(walks.of(index)));
            grower.grow(self.forest, self.threshold)
        })
    }

    /// All of them, made in parallel.
    pub fn all(&self) -> Vec<CallTree> {
        (0..self.count).into_par_iter().with_max_len(1).map(|index| self.get(index)).collect()
    }
}

/// The walks below one branch that go on to the same label.
struct Group {
    label: u32,
    cost: Cost,
    count: usize,
    /// Where its next walk goes, if it weighs enough.
    place: Option<usize>,
}

/// The memory in which trees are made.
#[derive(Default)]
struct Grower {
    /// Those of `to_visit`, in its order.
    walks: Vec<Walk>,
    /// Branches with their walks: a stack in place of recursion, since a tree is as deep as the program's own.
    to_visit: Vec<(Branch, Range<usize>)>,
    groups: Vec<Group>,
    /// By label, its index in `groups`; or anything, if it has none.
    group_of: Vec<u32>,
    grouped: Vec<(Walk, u32)>,
    /// The indexes of the groups that weigh enough.
    heavy: Vec<usize>,
}

impl Grower {
    fn grow(&mut self, forest: &Forest, mut threshold: Threshold) -> CallTree {
        if let Threshold::PeriodOrPercentOfRow(period, percent) = threshold {
            let periods = self.walks.iter().map(|&walk| forest.cost(walk).period);
            let all = periods.fold(0, u64::saturating_add);
            threshold = Threshold::Period(period.min((all as f64 * percent / 100.0) as u64));
        }
        self.group_of.resize(forest.frames.len(), 0);
        let mut tree = CallTree::default();
        self.push_children(forest, 0..self.walks.len(), 0, 0, threshold);
        while let Some((mut branch, range)) = self.to_visit.pop() {
            let walks = &self.walks[range.clone()];
            let shared = forest.shared_labels(walks);
            branch.frames = tree.frames.len()..tree.frames.len() + shared.len();
            tree.frames.extend(shared.iter().map(|&label| forest.frames[label as usize]));
            if forest.has_notes() {
                tree.notes.extend(forest.sum_notes(walks, shared.len()));
            }
            branch.beyond = self.push_children(forest, range, shared.len() as u32, branch.depth + 1, threshold);
            tree.branches.push(branch);
        }
        tree
    }

    /// Takes the last walks `steps` further, and pushes their groups that weigh enough, lightest first. Returns what all weigh.
    fn push_children(
        &mut self,
        forest: &Forest,
        range: Range<usize>,
        steps: u32,
        depth: usize,
        threshold: Threshold,
    ) -> Cost {
        let mut next_place = range.start;
        let total = self.group(forest, range, steps);
        let least = match threshold {
            Threshold::Period(period) | Threshold::PeriodOrPercentOfRow(period, _) => period,
            Threshold::PercentOfSiblings(percent) => (total.period as f64 * percent / 100.0) as u64,
        };
        let Self { walks, to_visit, groups, grouped, heavy, .. } = self;
        heavy.clear();
        heavy.extend((0..groups.len()).filter(|&index| groups[index].cost.period >= least));
        heavy.sort_unstable_by_key(|&index| (groups[index].cost.period, Reverse(groups[index].label)));
        for (rank, &index) in heavy.iter().enumerate() {
            let Group { cost, count, ref mut place, .. } = groups[index];
            let branch = Branch { depth, cost, beyond: Cost::default(), is_last: rank == 0, frames: 0..0 };
            to_visit.push((branch, next_place..next_place + count));
            *place = Some(next_place);
            next_place += count;
        }
        walks.resize(next_place, Walk::default());
        for &(walk, group) in &*grouped {
            if let Some(place) = &mut groups[group as usize].place {
                walks[*place] = walk;
                *place += 1;
            }
        }
        total
    }

    /// Fills `groups` and `grouped` with the walks that go on beyond `steps` labels. Returns what those weigh.
    fn group(&mut self, forest: &Forest, range: Range<usize>, steps: u32) -> Cost {
        let (Self { walks, groups, group_of, grouped, .. }, mut total) = (self, Cost::default());
        groups.clear();
        grouped.clear();
        let walks = &walks[range];
        for (position, &walk) in walks.iter().enumerate() {
            if let Some(coming) = walks.get(position + WALKS_AHEAD) {
                prefetch(forest.labels(*coming), steps as usize);
            }
            forest.part(walk, steps, |walk| {
                let label = forest.labels(walk)[0];
                let Some(index) = group_of.get_mut(label as usize) else { return };
                if groups.get(*index as usize).is_none_or(|group| group.label != label) {
                    *index = groups.len() as u32;
                    groups.push(Group { label, cost: Cost::default(), count: 0, place: None });
                }
                let group = &mut groups[*index as usize];
                group.cost += forest.cost(walk);
                group.count += 1;
                grouped.push((walk, *index));
            });
        }
        groups.iter().for_each(|group| total += group.cost);
        total
    }
}
