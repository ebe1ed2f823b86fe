//! Which samples count at all.

use std::ops::RangeInclusive;

use perfx_data::Sample;

use crate::Wall;

/// Conditions that a sample must meet to be counted. The others are not even part of a total.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The CPUs; all if empty.
    pub cpus: Vec<RangeInclusive<u32>>,
    /// The times, in nanoseconds; all if empty.
    pub times: Vec<RangeInclusive<u64>>,
    /// Only running and waiting time, as one event.
    pub wall: Option<Wall>,
}

impl Selection {
    /// Whether a sample meets them.
    #[inline]
    pub fn admits(&self, sample: &Sample) -> bool {
        // A wait may lie partly within the times, which `Wall::share` sees to.
        self.admits_cpu(sample.cpu()) && (is_among(&self.times, sample.time()) || self.wall.is_some())
    }

    #[inline]
    pub(crate) fn admits_cpu(&self, cpu: Option<u32>) -> bool {
        is_among(&self.cpus, cpu)
    }
}

/// Whether there are no ranges, or one of them holds the value.
#[inline]
pub(crate) fn is_among<T: PartialOrd>(ranges: &[RangeInclusive<T>], value: Option<T>) -> bool {
    ranges.is_empty() || value.is_some_and(|value| ranges.iter().any(|range| range.contains(&value)))
}
