//! A map from address ranges that may overlap to values.

use std::cmp::Reverse;
use std::ops::Range;

use crate::ElfAddress;

/// Sorted ranges that do not overlap.
pub(super) struct RangeMap<T>(Vec<(Range<u64>, T)>);

/// A queried address, and its position among those of the query.
#[derive(Clone, Copy)]
pub(super) struct Query {
    pub(super) address: u64,
    pub(super) index: usize,
}

impl Query {
    pub(super) fn all(addresses: &[ElfAddress]) -> impl Iterator<Item = Self> {
        addresses.iter().enumerate().map(|(index, address)| Self { address: address.0, index })
    }
}

impl<T: Copy + Ord> RangeMap<T> {
    /// Where ranges overlap, the one that starts last holds, and then the least value. Every unit that had a copy
    /// of an inline function may claim the one that the linker kept, which is that of the first.
    pub(super) fn new(mut ranges: Vec<(Range<u64>, T)>) -> Self {
        ranges.sort_unstable_by_key(|(range, value)| (range.start, Reverse(*value)));
        let mut flat = Vec::with_capacity(ranges.len());
        let mut open: Vec<(u64, T)> = Vec::new();
        for (index, (range, value)) in ranges.iter().enumerate() {
            open.push((range.end, *value));
            let next_start = ranges.get(index + 1).map_or(u64::MAX, |(next, _)| next.start);
            let mut at = range.start;
            while let Some(&(end, value)) = open.last().filter(|_| at < next_start) {
                if at < end {
                    flat.push((at..end.min(next_start), value));
                    at = end.min(next_start);
                } else {
                    open.pop();
                }
            }
        }
        Self(flat)
    }

    pub(super) fn get(&self, address: u64) -> Option<T> {
        let (range, value) = self.0[..self.0.partition_point(|(range, _)| range.start <= address)].last()?;
        range.contains(&address).then_some(*value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &(Range<u64>, T)> {
        self.0.iter()
    }
}

/// Gathers queries by a key, keeping their order, and drops those that have none. The groups are sorted by key.
pub(super) fn group_by<K: Copy + Ord>(
    queries: impl Iterator<Item = Query>,
    key: impl Fn(u64) -> Option<K>,
) -> Vec<(K, Vec<Query>)> {
    let mut keyed: Vec<(K, Query)> = queries.filter_map(|query| Some((key(query.address)?, query))).collect();
    keyed.sort_by_key(|&(key, _)| key);
    let groups = keyed.chunk_by(|a, b| a.0 == b.0);
    groups.map(|group| (group[0].0, group.iter().map(|&(_, query)| query).collect())).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(perfx_testkit::seeded(300))]

        #[test]
        fn the_last_start_and_then_the_least_value_holds(given in prop::collection::vec((0..20u64, 0..24u64, 0..4), 0..9)) {
            let map = RangeMap::new(given.iter().map(|&(start, end, value)| (start..end, value)).collect());
            for address in 0..25 {
                let around = given.iter().filter(|&&(start, end, _)| (start..end).contains(&address));
                let best = around.min_by_key(|&&(start, _, value)| (Reverse(start), value));
                prop_assert_eq!(map.get(address), best.map(|best| best.2));
            }
        }
    }
}
