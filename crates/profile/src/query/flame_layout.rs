//! The boxes of a flame graph, for the terminal and for a picture alike.
//!
//! A stack is a run of *sites*, and sites of equal *rank* are the same frame. Once the stacks are sorted by rank, a box is
//! a range of them that agree up to its depth. Where the number of boxes has a limit, the widest ranges are split
//! first, so that only the narrowest are dropped. Otherwise they are split from left to right, which is the order that
//! they are wanted in. Either way the work follows what is kept.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Range;

use rayon::prelude::*;

use super::runs::Runs;
use crate::Cost;

/// What some stacks cost in the shown profile, and in the one that it is compared with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Costs {
    /// The period in the shown profile.
    pub period: u64,
    /// The samples there; none in folded text.
    pub samples: u64,
    /// The period in the base.
    pub base: u64,
}

impl From<Cost> for Costs {
    fn from(Cost { samples, period }: Cost) -> Self {
        Self { period, samples, base: 0 }
    }
}

impl std::ops::AddAssign for Costs {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.period = self.period.saturating_add(other.period);
        self.samples += other.samples;
        self.base = self.base.saturating_add(other.base);
    }
}

/// One frame that some stacks share.
#[derive(Clone, Copy, Debug)]
pub struct FlameBox<L> {
    /// What it says. The root, which stands for all stacks, has none.
    pub label: Option<L>,
    /// How many boxes it is below.
    pub depth: usize,
    /// The period that lies to its left.
    pub start: u64,
    /// All its stacks.
    pub total: Costs,
    /// Those that end in it.
    pub own: Costs,
}

/// The boxes of a flame graph: the root, and then each box followed by those below it, from left to right.
pub(super) struct Layout<L> {
    pub boxes: Vec<FlameBox<L>>,
    /// The period of the base's stacks that the shown profile does not reach.
    pub vanished: u64,
    /// Whether the limit on their number left no box out.
    pub is_whole: bool,
}

/// Which boxes a graph has, and in which order.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub most_boxes: Option<usize>,
    pub least_period: u64,
    /// Otherwise siblings are in the order of their ranks.
    pub heaviest_first: bool,
}

/// Stacks in the order of their sites' ranks, each before those that go on beyond it.
pub(super) struct Sorted<'a> {
    /// By site.
    ranks: Vec<u32>,
    stacks: Vec<(&'a [u32], &'a Costs)>,
}

impl<'a> Sorted<'a> {
    pub fn new(ranks: Vec<u32>, mut stacks: Vec<(&'a [u32], &'a Costs)>) -> Self {
        stacks.par_sort_unstable_by(|a, b| compare(&ranks, a.0, b.0));
        Self { ranks, stacks }
    }

    /// One of each run of stacks that have the same frames, with what they cost together.
    pub fn distinct(&self) -> impl Iterator<Item = (&'a [u32], Costs)> {
        let runs = self.stacks.chunk_by(|a, b| compare(&self.ranks, a.0, b.0).is_eq());
        runs.map(|run| (run[0].0, sum(run)))
    }

    /// Lays the boxes out. Of the sites in a box, the one with the most period goes to `label`, or of several the
    /// first by `order`. Labels are asked for in the order of the boxes.
    pub fn lay_out<L>(
        &self,
        rules: Rules,
        order: impl Fn(u32, u32) -> Ordering,
        mut label: impl FnMut(u32) -> L,
    ) -> Layout<L> {
        let (waiting, siblings, met) = Default::default();
        let periods = vec![0; self.ranks.len()];
        let weights = |index: usize| {
            let &Costs { period, samples, base } = self.stacks[index].1;
            [period, samples, base]
        };
        let runs = Runs::new(self.stacks.len(), |index| self.stacks[index].0, weights);
        let mut splitter = Splitter { sorted: self, runs, rules, order, waiting, siblings, vanished: 0, periods, met };
        let (place, count) = (Reverse((0, 0)), self.stacks.len() as u32);
        let all = Group { priority: 0, place, first: 0, count, start: 0, site: 0 };
        let (mut found, mut next) = (Vec::new(), Some(all));
        while let Some(group) = next.take_if(|_| rules.most_boxes.is_none_or(|most| found.len() <= most)) {
            let Group { place: Reverse((position, depth)), start, site, .. } = group;
            let (total, own, depth) = (splitter.costs(group.stacks()), splitter.split(&group), depth as usize);
            found.push((position, FlameBox { label: (depth > 0).then_some(site), depth, start, total, own }));
            next = splitter.next();
        }
        found.par_sort_unstable_by_key(|(position, found)| (*position, found.depth));
        let labelled = |(_, FlameBox { label: site, depth, start, total, own }): (_, FlameBox<u32>)| FlameBox {
            label: site.map(&mut label),
            depth,
            start,
            total,
            own,
        };
        let is_whole = next.is_none() && splitter.waiting.is_empty();
        Layout { boxes: found.into_iter().map(labelled).collect(), vanished: splitter.vanished, is_whole }
    }
}

#[inline]
fn compare(ranks: &[u32], a: &[u32], b: &[u32]) -> Ordering {
    let rank = |site: &u32| ranks[*site as usize];
    let difference = a.iter().zip(b).find(|(a, b)| a != b && rank(a) != rank(b));
    difference.map_or(a.len().cmp(&b.len()), |(a, b)| rank(a).cmp(&rank(b)))
}

fn sum(stacks: &[(&[u32], &Costs)]) -> Costs {
    let mut sum = Costs::default();
    stacks.iter().for_each(|(_, costs)| sum += **costs);
    sum
}

/// A box that has yet to be split. The greatest is the next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    /// Its period, if the widest go first.
    priority: u64,
    /// How many stacks lie to its left, and its depth. This also orders the finished boxes.
    place: Reverse<(u32, u32)>,
    /// Its range of the sorted stacks.
    first: u32,
    count: u32,
    start: u64,
    site: u32,
}

impl Group {
    fn stacks(&self) -> Range<usize> {
        self.first as usize..(self.first + self.count) as usize
    }
}

struct Splitter<'a, O> {
    sorted: &'a Sorted<'a>,
    runs: Runs<3>,
    rules: Rules,
    order: O,
    waiting: BinaryHeap<Group>,
    /// The groups of the last split.
    siblings: Vec<Group>,
    vanished: u64,
    /// By site, its period in the group at hand; and the sites for which that is not 0.
    periods: Vec<u64>,
    met: Vec<u32>,
}

impl<O: Fn(u32, u32) -> Ordering> Splitter<'_, O> {
    /// Finds the groups below one. Returns the cost of the stacks that end in it.
    fn split(&mut self, parent: &Group) -> Costs {
        let (Reverse((mut position, depth)), mut rest) = (parent.place, parent.stacks());
        let ends_here = |(steps, _): &&(&[u32], _)| steps.len() == depth as usize;
        let ended = rest.start..rest.start + self.sorted.stacks[rest.clone()].iter().take_while(ends_here).count();
        rest.start = ended.end;
        while !rest.is_empty() {
            let stacks = self.weigh(rest.clone(), depth);
            let (first, count, total) = (stacks.start as u32, stacks.len() as u32, self.costs(stacks.clone()));
            match self.heaviest_site() {
                Some(site) => self.siblings.push(Group { priority: total.period, first, count, site, ..*parent }),
                None => self.vanished = self.vanished.saturating_add(total.base),
            }
            rest.start = stacks.end;
        }
        if self.rules.heaviest_first {
            self.siblings.sort_by_key(|group| Reverse(group.priority));
        }
        let mut start = parent.start;
        self.siblings.retain_mut(|group| {
            let period = group.priority;
            (group.place, group.start) = (Reverse((position, depth + 1)), start);
            (position, start) = (position + group.count, start.saturating_add(period));
            group.priority = if self.rules.most_boxes.is_some() { period } else { 0 };
            period >= self.rules.least_period
        });
        self.costs(ended)
    }

    #[inline]
    fn costs(&self, stacks: Range<usize>) -> Costs {
        let [period, samples, base] = self.runs.weights(stacks);
        Costs { period, samples, base }
    }

    /// The group to split next.
    fn next(&mut self) -> Option<Group> {
        // Most boxes have one child that is just as wide, which then need not queue.
        let last = self.siblings.pop_if(|last| self.waiting.peek() < Some(last));
        match last {
            Some(group) if self.siblings.is_empty() => Some(group),
            _ => {
                self.waiting.extend(self.siblings.drain(..).chain(last));
                self.waiting.pop()
            }
        }
    }

    /// The first of some stacks, as far as they have the same frame at `depth`. Notes the periods of its sites.
    fn weigh(&mut self, among: Range<usize>, depth: u32) -> Range<usize> {
        let Sorted { ranks, stacks } = self.sorted;
        let (rank, mut next) = (ranks[stacks[among.start].0[depth as usize] as usize], among.start);
        while next < among.end
            && let site = stacks[next].0[depth as usize]
            && ranks[site as usize] == rank
        {
            let run = self.runs.first(next..among.end, depth + 1);
            if let period @ 1.. = self.costs(run.clone()).period {
                let sum = &mut self.periods[site as usize];
                self.met.extend((*sum == 0).then_some(site));
                *sum = sum.saturating_add(period);
            }
            next = run.end;
        }
        among.start..next
    }

    /// Of the sites that were just weighed, if any is in the shown profile.
    fn heaviest_site(&mut self) -> Option<u32> {
        let period = |site: u32| self.periods[site as usize];
        let heavier = |&a: &u32, &b: &u32| period(a).cmp(&period(b)).then_with(|| (self.order)(b, a));
        let heaviest = self.met.iter().copied().max_by(heavier);
        self.met.drain(..).for_each(|site| self.periods[site as usize] = 0);
        heaviest
    }
}
