//! Whether two counts of samples differ by more than chance would make them.
//!
//! This is the likelihood-ratio test (the G-test). By Chernoff's bound, chance gives a statistic of `G` or more with a
//! probability of at most about `2 exp(-G/2)`, however small the counts are. A table makes many comparisons, so that
//! probability is shared out among them (Bonferroni's correction).

use crate::Cost;

/// How often a table of two recordings of the same thing may show any change as real.
const FALSE_ALARM_RATE: f64 = 0.05;

/// One row of one recording, in samples of equal weight.
#[derive(Clone, Copy, Debug)]
pub(super) struct Evidence {
    row: f64,
    all: f64,
    /// The period of one such sample.
    unit: f64,
}

impl Evidence {
    /// Where periods vary, a few heavy samples must not pass for many light ones, so the heavier mean is the unit.
    pub fn new(row: Cost, total: Cost) -> Self {
        let mean = |cost: Cost| cost.period as f64 / cost.samples.max(1) as f64;
        let unit = mean(row).max(mean(total)).max(f64::MIN_POSITIVE);
        Self { row: row.period as f64 / unit, all: total.period as f64 / unit, unit }
    }
}

/// The test for one table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Test {
    least_statistic: f64,
}

impl Test {
    pub fn new(comparisons: usize) -> Self {
        Self { least_statistic: 2.0 * (2.0 * comparisons.max(1) as f64 / FALSE_ALARM_RATE).ln() }
    }

    /// Whether a row's share of its recording has changed.
    pub fn shares_differ(self, old: Evidence, new: Evidence) -> bool {
        let sizes = [old.all, new.all];
        statistic([old.row, new.row], sizes) + statistic([old.all - old.row, new.all - new.row], sizes)
            > self.least_statistic
    }

    /// Whether a row's periods differ, after each is multiplied by its weight.
    pub fn periods_differ(self, old: Evidence, new: Evidence, weights: [f64; 2]) -> bool {
        // A recording without samples has no unit of its own.
        let [old_unit, new_unit] =
            [(old, new), (new, old)].map(|(it, or)| if it.all > 0.0 { it.unit } else { or.unit });
        statistic([old.row, new.row], [new_unit * weights[1], old_unit * weights[0]]) > self.least_statistic
    }
}

/// How badly two counts fit the belief that they stand in the ratio of `expected`.
fn statistic(counts: [f64; 2], expected: [f64; 2]) -> f64 {
    let scale = (counts[0] + counts[1]) / (expected[0] + expected[1]);
    let term = |side: usize| match counts[side] {
        count if count > 0.0 => count * (count / (expected[side] * scale)).ln(),
        _ => 0.0,
    };
    2.0 * (term(0) + term(1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;

    /// Draws samples from functions with these weights. `period` gives that of a sample in a function.
    fn recording(random: &mut TestRng, weights: &[u64], samples: usize, period: fn(usize) -> u64) -> Vec<Evidence> {
        let ends = Vec::from_iter(weights.iter().scan(0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        }));
        let (mut rows, mut total) = (vec![Cost::default(); weights.len()], Cost::default());
        for _ in 0..samples {
            let point = random.next_u64() % ends[ends.len() - 1];
            let function = ends.partition_point(|&end| end <= point);
            let cost = Cost { samples: 1, period: period(function) };
            rows[function] += cost;
            total += cost;
        }
        rows.into_iter().map(|row| Evidence::new(row, total)).collect()
    }

    fn changed_rows(old: &[Evidence], new: &[Evidence]) -> Vec<usize> {
        let test = Test::new(old.iter().zip(new).filter(|(old, new)| old.row + new.row > 0.0).count());
        (0..old.len()).filter(|&row| test.shares_differ(old[row], new[row])).collect()
    }

    fn long_tail(functions: u64) -> Vec<u64> {
        (1..=functions).map(|rank| 100_000 / rank).collect()
    }

    #[test]
    fn false_alarms_stay_below_their_rate() {
        const TABLES: usize = 400;
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let periods: [fn(usize) -> u64; 2] = [|_| 1000, |function| 500 + 700 * (function as u64 % 4)];
        for (functions, old_samples, new_samples) in [(2, 20, 20), (5, 300, 30), (200, 2000, 2000), (200, 100, 4000)] {
            for period in periods {
                let weights = long_tail(functions);
                let mut draw = |samples| recording(&mut random, &weights, samples, period);
                let alarms = (0..TABLES).filter(|_| !changed_rows(&draw(old_samples), &draw(new_samples)).is_empty());
                let rate = alarms.count() as f64 / TABLES as f64;
                assert!(rate <= FALSE_ALARM_RATE, "{rate} with {functions} functions");
            }
        }
    }

    #[test]
    fn a_function_that_doubles_is_found() {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let (before, mut after) = (long_tail(200), long_tail(200));
        // From 3.4% to 6.6%.
        after[4] *= 2;
        for _ in 0..50 {
            let mut draw = |weights| recording(&mut random, weights, 8000, |_| 1000);
            assert!(changed_rows(&draw(&before), &draw(&after)).contains(&4));
        }
    }

    #[test]
    fn periods_are_compared_across_sampling_rates_and_weights() {
        let all_of = |samples, period| Evidence::new(Cost { samples, period }, Cost { samples, period });
        let (test, old) = (Test::new(1), all_of(100, 100_000));
        assert!(!test.periods_differ(old, all_of(1000, 100_000), [1.0, 1.0]));
        assert!(test.periods_differ(old, all_of(100, 200_000), [1.0, 1.0]));
        assert!(!test.periods_differ(old, all_of(200, 200_000), [2.0, 1.0]));
        assert!(!test.periods_differ(all_of(1, 1000), all_of(3, 3000), [1.0, 1.0]));
        assert!(test.periods_differ(old, all_of(0, 0), [1.0, 1.0]));
    }
}
