//! Runs of neighbouring stacks that start alike, which call trees and flame graphs take a step with all at once.
//!
//! Stacks lie all over memory, but how far each agrees with the one before is one small array. Any order of the stacks
//! gives right answers, and a sorted one gives long runs.

use std::ops::Range;

use rayon::prelude::*;

/// Fewer stacks are not worth a task.
const LEAST_SHARE: usize = 2048;

/// A list of stacks that have `N` weights each.
#[derive(Default)]
pub(super) struct Runs<const N: usize> {
    /// By stack, how many frames it starts with that the one before starts with too.
    shared: Vec<u32>,
    /// The weights of all stacks before each, and then of all.
    sums: Vec<[u128; N]>,
}

impl<const N: usize> Runs<N> {
    pub fn new<'a>(
        count: usize,
        frames: impl Fn(usize) -> &'a [u32] + Sync,
        weights: impl Fn(usize) -> [u64; N],
    ) -> Self {
        let shared = |index: usize| {
            let before = index.checked_sub(1).map(&frames).unwrap_or_default();
            before.iter().zip(frames(index)).take_while(|(a, b)| a == b).count() as u32
        };
        let (mut sums, mut sum) = (Vec::with_capacity(count + 1), [0; N]);
        sums.push(sum);
        for index in 0..count {
            sum.iter_mut().zip(weights(index)).for_each(|(sum, weight)| *sum += u128::from(weight));
            sums.push(sum);
        }
        Self { shared: (0..count).into_par_iter().with_min_len(LEAST_SHARE).map(shared).collect(), sums }
    }

    /// The stacks at the start of `stacks` that agree in their first `length` frames. There is at least one.
    #[inline]
    pub fn first(&self, stacks: Range<usize>, length: u32) -> Range<usize> {
        let later = &self.shared[stacks.start + 1..stacks.end];
        // Without a branch for each, many are compared at once.
        let all_agree = |some: &&[u32; 16]| some.iter().fold(true, |all, &shared| all & (shared >= length));
        let skipped = 16 * later.as_chunks().0.iter().take_while(all_agree).count();
        let rest = later[skipped..].iter().take_while(|&&shared| shared >= length).count();
        stacks.start..stacks.start + 1 + skipped + rest
    }

    /// How many first frames some stacks agree in; `u32::MAX` for one stack.
    #[inline]
    pub fn shared_length(&self, stacks: Range<usize>) -> u32 {
        self.shared[stacks.start + 1..stacks.end].iter().fold(u32::MAX, |least, &shared| least.min(shared))
    }

    /// What some stacks weigh together, as far as 64 bits can say.
    #[inline]
    pub fn weights(&self, stacks: Range<usize>) -> [u64; N] {
        let (before, through) = (&self.sums[stacks.start], &self.sums[stacks.end]);
        std::array::from_fn(|index| (through[index] - before[index]).try_into().unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(perfx_testkit::seeded(100))]

        #[test]
        fn a_run_ends_with_the_first_stack_that_starts_otherwise(
            mut stacks in prop::collection::vec((prop::collection::vec(0..2u32, 3..6), any::<u64>()), 1..200),
            start in any::<prop::sample::Index>(),
            length in 0..4usize,
        ) {
            stacks.sort();
            let runs = Runs::new(stacks.len(), |index| &stacks[index].0, |index| [1, stacks[index].1]);
            let start = start.index(stacks.len());
            let alike = stacks[start..].iter().take_while(|other| other.0[..length] == stacks[start].0[..length]);
            let weights = alike.fold([0, 0u64], |[count, sum], other| [count + 1, sum.saturating_add(other.1)]);
            let run = runs.first(start..stacks.len(), length as u32);
            prop_assert!(runs.shared_length(run.clone()) >= length as u32);
            prop_assert_eq!(runs.weights(run), weights);
        }
    }
}
