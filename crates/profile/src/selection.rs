//! Which samples count at all.

use std::ops::RangeInclusive;

use perfx_data::Sample;

/// Conditions that a sample must meet to be counted. The others are not even part of a total.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The CPUs; all if empty.
    pub cpus: Vec<RangeInclusive<u32>>,
}

impl Selection {
    /// Whether a sample meets them.
    #[inline]
    pub fn admits(&self, sample: &Sample) -> bool {
        self.admits_cpu(sample.cpu())
    }

    #[inline]
    pub(crate) fn admits_cpu(&self, cpu: Option<u32>) -> bool {
        self.cpus.is_empty() || cpu.is_some_and(|cpu| self.cpus.iter().any(|range| range.contains(&cpu)))
    }
}
