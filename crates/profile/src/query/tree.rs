//! The call tree below one row of a table.
//!
//! No tree is stored. A row has *walks*: the parts of paths that lead on from it. A branch is a run of frames on which
//! its walks agree, and its children come from grouping those walks by their next frame. Branches below the threshold are
//! never entered, so the work follows what is shown.

use std::cmp::Reverse;
use std::ops::Range;

use perfx_data::record::prefetch;
use rayon::prelude::*;

use super::paths::{NONE, Paths};
use super::{BranchNote, EntryId};
use crate::parallel::Workers;
use crate::union::unite;
use crate::{Cost, Frame};

/// The labels of walks lie all over memory, so they are asked for this many ahead.
const WALKS_AHEAD: usize = 16;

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

/// What is left of a path: its grove's labels from `next` on, up to a [`NONE`].
#[derive(Clone, Copy, Default)]
struct Walk {
    grove: u32,
    next: u32,
    path: u32,
}

/// One share of a table's paths, in the order that its trees run.
#[derive(Default)]
pub(super) struct Grove {
    /// The labels of all paths, one after another. [`NONE`] ends each.
    labels: Vec<u32>,
    /// Beside each label, the entry whose walk starts there, if any.
    callers: Vec<u32>,
    /// By path: its labels, and the entry that it was sampled in, whose walk is all of it.
    paths: Vec<(Range<u32>, u32)>,
    costs: Vec<Cost>,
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
        self.paths.push((self.last_start as u32..self.labels.len() as u32, own.unwrap_or(NONE)));
        self.labels.push(NONE);
        self.callers.resize(self.labels.len(), NONE);
        self.costs.push(cost);
    }

    /// Starts an entry's walk at a position of the last path.
    #[inline]
    pub fn add_caller(&mut self, position: usize, entry: u32) {
        self.callers[self.last_start + position] = entry;
    }

    /// Adds notes, each for a position of the last path.
    pub fn add_notes(&mut self, notes: impl Iterator<Item = (usize, BranchNote)>) {
        let first = self.notes.len();
        self.notes.extend(notes.map(|(position, note)| ((self.last_start + position) as u32, note)));
        self.notes[first..].sort_unstable_by_key(|&(position, _)| position);
    }

    /// The walks of the rows that have one of `slot_count` slots. `grove` is this one's number.
    fn walks(&self, grove: u32, slots: &[u32], slot_count: usize) -> Walks {
        let slots = Vec::from_iter(self.rows.iter().map(|&row| slots[row as usize]));
        let mut starts = vec![0; slot_count + 1];
        self.each_walk(grove, &slots, |slot, _| starts[slot] += 1);
        (1..starts.len()).for_each(|slot| starts[slot] += starts[slot - 1]);
        let mut walks = vec![Walk::default(); starts[slot_count]];
        self.each_walk(grove, &slots, |slot, walk| {
            starts[slot] -= 1;
            walks[starts[slot]] = walk;
        });
        Walks { starts, walks }
    }

    /// Visits the walks of the entries that have a slot, from the last path to the first.
    fn each_walk(&self, grove: u32, slots: &[u32], mut visit: impl FnMut(usize, Walk)) {
        for (path, &(Range { start, end }, own)) in self.paths.iter().enumerate().rev() {
            let mut visit = |next, entry: u32| match slots.get(entry as usize) {
                None | Some(&NONE) => {}
                Some(&slot) => visit(slot as usize, Walk { grove, next, path: path as u32 }),
            };
            visit(start, own);
            (start..).zip(&self.callers[start as usize..end as usize]).for_each(|(next, &entry)| visit(next, entry));
        }
    }
}

/// The paths of a table.
pub(super) struct Forest {
    /// By label: a frame that has it, and what orders it among siblings of equal weight.
    frames: Vec<(Frame, [u64; 3])>,
    groves: Vec<Grove>,
}

impl Forest {
    /// Gives the shares' labels numbers that they have in common. `rows` are by share and entry.
    pub fn new(shares: &[Paths], mut groves: Vec<Grove>, rows: Vec<Vec<u32>>) -> Self {
        let sizes = Vec::from_iter(shares.iter().map(|paths| paths.labels.len()));
        let numbers = unite(&sizes, |share, label| shares[share].label_keys.get(label));
        let mut frames = Vec::new();
        for (paths, numbers) in shares.iter().zip(&numbers) {
            for ((&frame, key), &number) in paths.labels.iter().zip(paths.label_keys.iter()).zip(numbers) {
                frames
                    .extend((number as usize == frames.len()).then(|| (frame, std::array::from_fn(|word| key[word]))));
            }
        }
        groves.par_iter_mut().zip(numbers).zip(rows).for_each(|((grove, numbers), rows)| {
            grove.labels.iter_mut().for_each(|label| *label = numbers.get(*label as usize).copied().unwrap_or(NONE));
            grove.rows = rows;
        });
        Self { frames, groves }
    }

    /// Finds the walks of some of the `row_count` rows.
    pub fn trees(&self, entries: &[EntryId], row_count: usize, threshold: Threshold) -> CallTrees<'_> {
        let mut slots = vec![NONE; row_count];
        (0..).zip(entries).for_each(|(slot, entry)| slots[entry.0 as usize] = slot);
        let groves = self.groves.par_iter().enumerate().filter(|_| !entries.is_empty());
        let shares = groves.map(|(number, grove)| grove.walks(number as u32, &slots, entries.len())).collect();
        CallTrees { forest: self, count: entries.len(), shares, threshold, growers: Workers::default() }
    }

    #[inline]
    fn labels(&self, walk: Walk) -> &[u32] {
        &self.groves[walk.grove as usize].labels[walk.next as usize..]
    }

    #[inline]
    fn cost(&self, walk: Walk) -> Cost {
        self.groves[walk.grove as usize].costs[walk.path as usize]
    }

    /// Adds up the notes on the next `length` labels of some walks.
    fn sum_notes(&self, walks: &[Walk], length: usize) -> Vec<BranchNote> {
        let mut sums = vec![BranchNote::default(); length];
        for walk in walks {
            let notes = &self.groves[walk.grove as usize].notes;
            let ahead = &notes[notes.partition_point(|&(position, _)| position < walk.next)..];
            let ahead = ahead.iter().map(|&(position, note)| ((position - walk.next) as usize, note));
            ahead.take_while(|&(index, _)| index < length).for_each(|(index, note)| sums[index] += note);
        }
        sums
    }

    /// The next labels that all of some walks have. They have at least one.
    fn shared_labels(&self, walks: &[Walk]) -> &[u32] {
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
struct Walks {
    /// Where each row's start, and then where the last one's end.
    starts: Vec<usize>,
    walks: Vec<Walk>,
}

/// The trees of some rows. Each is made when it is asked for, since all of them may be far larger than the profile.
pub struct CallTrees<'a> {
    forest: &'a Forest,
    count: usize,
    shares: Vec<Walks>,
    threshold: Threshold,
    growers: Workers<Grower>,
}

impl CallTrees<'_> {
    /// The tree of the row with this index among those chosen.
    pub fn get(&self, index: usize) -> CallTree {
        self.growers.with(|grower| {
            grower.walks.clear();
            for Walks { starts, walks } in &self.shares {
                grower.walks.extend_from_slice(&walks[starts[index]..starts[index + 1]]);
            }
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
    walks: Vec<Walk>,
    /// Branches with their walks: a stack in place of recursion, since a tree is as deep as the program's own.
    to_visit: Vec<(Branch, Range<usize>)>,
    groups: Vec<Group>,
    /// By label, its index in `groups`; or anything, if it has none.
    group_of: Vec<u32>,
    grouped: Vec<(Walk, u32)>,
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
            tree.frames.extend(shared.iter().map(|&label| forest.frames[label as usize].0));
            if forest.groves.iter().any(|grove| !grove.notes.is_empty()) {
                tree.notes.extend(forest.sum_notes(walks, shared.len()));
            }
            branch.beyond = self.push_children(forest, range, shared.len() as u32, branch.depth + 1, threshold);
            tree.branches.push(branch);
        }
        tree
    }

    /// Takes some walks `steps` further, and pushes their groups that weigh enough, lightest first. Returns what all weigh.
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
        let first = self.to_visit.len();
        for group in self.groups.iter_mut().filter(|group| group.cost.period >= least) {
            let branch = Branch { depth, cost: group.cost, beyond: Cost::default(), is_last: false, frames: 0..0 };
            self.to_visit.push((branch, next_place..next_place + group.count));
            group.place = Some(next_place);
            next_place += group.count;
        }
        for &(walk, group) in &self.grouped {
            if let Some(place) = &mut self.groups[group as usize].place {
                self.walks[*place] = walk;
                *place += 1;
            }
        }
        let tie_breaker = |walk: Walk| forest.frames[forest.labels(walk)[0] as usize].1;
        let children = &mut self.to_visit[first..];
        children.sort_unstable_by_key(|(branch, at)| (branch.cost.period, Reverse(tie_breaker(self.walks[at.start]))));
        children.first_mut().into_iter().for_each(|(branch, _)| branch.is_last = true);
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
            let label = forest.labels(walk)[steps as usize];
            let Some(index) = group_of.get_mut(label as usize) else { continue };
            if groups.get(*index as usize).is_none_or(|group| group.label != label) {
                *index = groups.len() as u32;
                groups.push(Group { label, cost: Cost::default(), count: 0, place: None });
            }
            let group = &mut groups[*index as usize];
            group.cost += forest.cost(walk);
            group.count += 1;
            grouped.push((Walk { next: walk.next + steps, ..walk }, *index));
        }
        groups.iter().for_each(|group| total += group.cost);
        total
    }
}
