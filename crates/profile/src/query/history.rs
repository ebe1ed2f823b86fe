//! The last branches before a sample, as the start of its stack.
//!
//! A loop would give each number of turns a tree of its own, so its turns are folded into one, which keeps the counts
//! of all. Counts belong to a branch, not to a frame: however many functions are inlined at its source, it counts once.

use std::ops::AddAssign;

use perfx_data::branch::BranchFlags;

use crate::{LocationId, Profile, Row};

/// No CPU keeps enough branches to show two turns of a longer loop.
const LONGEST_LOOP: usize = 32;

/// What the CPU noted of some branches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BranchCounts {
    /// How often they were taken.
    pub taken: u64,
    /// How often the CPU guessed right.
    pub predicted: u64,
    /// How often it guessed wrong. Some CPUs say neither.
    pub mispredicted: u64,
    /// How often they aborted a transaction.
    pub aborts: u64,
    /// The cycles of all the blocks that they ended.
    pub cycles: u64,
}

impl BranchCounts {
    pub(super) fn new(flags: BranchFlags, samples: u64) -> Self {
        let times = |count: u64| count.saturating_mul(samples);
        Self {
            taken: samples,
            predicted: times((flags.predicted() && !flags.mispredicted()).into()),
            mispredicted: times(flags.mispredicted().into()),
            aborts: times(flags.aborted().into()),
            cycles: times(flags.cycles().into()),
        }
    }
}

impl AddAssign for BranchCounts {
    fn add_assign(&mut self, other: Self) {
        self.taken += other.taken;
        self.predicted += other.predicted;
        self.mispredicted += other.mispredicted;
        self.aborts += other.aborts;
        self.cycles += other.cycles;
    }
}

/// What is known of the branch that one frame of a call tree is the source of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BranchNote {
    /// Its counts; all 0 for a frame that is no branch's source.
    pub counts: BranchCounts,
    /// The kind of instruction, if that was recorded.
    pub kind: &'static str,
    /// How many folded loops it ends.
    pub loops: u64,
    /// Their turns in all.
    pub turns: u64,
    /// The cycles of those turns.
    pub loop_cycles: u64,
}

impl AddAssign for BranchNote {
    fn add_assign(&mut self, other: Self) {
        self.counts += other.counts;
        self.kind = self.kind.max(other.kind);
        self.loops += other.loops;
        self.turns += other.turns;
        self.loop_cycles += other.loop_cycles;
    }
}

/// A row's stack with its loops folded. The source of branch `n` is at `2 * n + 1` in it.
#[derive(Default)]
pub(super) struct History {
    pub stack: Vec<LocationId>,
    /// By branch.
    pub notes: Vec<BranchNote>,
}

impl History {
    pub fn read(&mut self, profile: &Profile, row: &Row) {
        let samples = row.cost.samples;
        let mut flags = profile.branch_history(row);
        let (history, callers) = row.stack.split_at((2 * flags.len()).min(row.stack.len() & !1));
        let mut branches = history.as_chunks::<2>().0;
        self.stack.clear();
        self.notes.clear();
        while !branches.is_empty() {
            let (length, turns) = first_loop(branches);
            self.stack.extend(branches[..length].as_flattened());
            let first = self.notes.len();
            self.notes.resize(first + length, BranchNote::default());
            let notes = &mut self.notes[first..];
            for (index, flags) in flags.by_ref().take(length * turns).enumerate() {
                let counts = BranchCounts::new(flags, samples);
                notes[index % length] += BranchNote { counts, kind: flags.kind(), ..BranchNote::default() };
            }
            if turns > 1 {
                let loop_cycles = notes.iter().map(|note| note.counts.cycles).sum();
                notes[0] = BranchNote { loops: samples, turns: turns as u64 * samples, loop_cycles, ..notes[0] };
            }
            branches = &branches[length * turns..];
        }
        self.stack.extend(callers);
    }
}

/// The length of the shortest run that `branches` start by repeating, and how often it comes; or else `(1, 1)`.
fn first_loop<T: PartialEq>(branches: &[T]) -> (usize, usize) {
    let turns = |length| branches.chunks_exact(length).take_while(|&turn| turn == &branches[..length]).count();
    let mut candidates = (1..=LONGEST_LOOP.min(branches.len() / 2)).map(|length| (length, turns(length)));
    candidates.find(|&(_, turns)| turns > 1).unwrap_or((1, 1))
}

#[cfg(test)]
mod tests {
    use super::first_loop;

    #[test]
    fn a_loop_needs_two_whole_turns() {
        assert_eq!(first_loop(b"aaab"), (1, 3));
        assert_eq!(first_loop(b"abababa"), (2, 3));
        assert_eq!(first_loop(b"abcab"), (1, 1));
        assert_eq!(first_loop(b"a"), (1, 1));
    }
}
