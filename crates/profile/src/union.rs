//! Finds the items that several workers' tables have in common, on all threads and without copying them.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use rayon::prelude::*;

/// Each task reads all hashes to find its own, so more would not be quicker.
const MOST_TASKS: usize = 16;
/// Fewer items are not worth a task.
const LEAST_SHARE: usize = 2048;

/// By table and item, a number that items with equal keys share. Numbers count from 0 as keys first appear.
///
/// The tables have these `sizes`, and the keys within one differ.
pub fn unite<K: Hash + Eq>(sizes: &[usize], key: impl Fn(usize, u32) -> K + Sync) -> Vec<Vec<u32>> {
    let mut numbers = Vec::from_iter(sizes.iter().map(|&size| Vec::with_capacity(size)));
    let (earlier, mut all) = (earlier_equals(sizes, key), Vec::new());
    let (mut earlier, mut count) = (earlier.into_iter().map(AtomicU32::into_inner), 0);
    for (numbers, &size) in numbers.iter_mut().zip(sizes) {
        for earlier in earlier.by_ref().take(size) {
            let number = all.get(earlier as usize).copied().unwrap_or(count);
            count += u32::from(number == count);
            numbers.push(number);
        }
        all.extend_from_slice(numbers);
    }
    numbers
}

/// For the items of all tables in turn, the position among them of the first with the same key, if that is another.
fn earlier_equals<K: Hash + Eq>(sizes: &[usize], key: impl Fn(usize, u32) -> K + Sync) -> Vec<AtomicU32> {
    let earlier = Vec::from_iter((0..sizes.iter().sum()).map(|_: usize| AtomicU32::new(u32::MAX)));
    if sizes.len() < 2 {
        return earlier;
    }
    let hashes_of = |(table, &size): (usize, &usize)| {
        let items = (0..size as u32).into_par_iter().with_min_len(LEAST_SHARE);
        items.map(|item| FixedState::default().hash_one(key(table, item))).collect()
    };
    let hashes: Vec<Vec<u64>> = sizes.par_iter().enumerate().map(hashes_of).collect();
    let tasks = (earlier.len() / LEAST_SHARE).clamp(1, rayon::current_num_threads().min(MOST_TASKS));
    (0..tasks).into_par_iter().with_max_len(1).for_each(|task| {
        // The hash table has no use for the middle bits.
        let is_ours = |hash: u64| ((hash >> 32 & 0xffff) as usize * tasks) >> 16 == task;
        let mut seen = HashTable::<[u32; 3]>::with_capacity(sizes[0] / tasks);
        let mut positions = 0..;
        for (table, own) in hashes.iter().enumerate() {
            for ((item, &hash), position) in
                (0..).zip(own).zip(positions.by_ref()).filter(|((_, hash), _)| is_ours(**hash))
            {
                match seen.find(hash, |&[other, its, _]| key(other as usize, its) == key(table, item)) {
                    Some(&[.., first]) => earlier[position as usize].store(first, Relaxed),
                    None if table + 1 == sizes.len() => {}
                    None => {
                        let hash_of = |&[table, item, _]: &[u32; 3]| hashes[table as usize][item as usize];
                        seen.insert_unique(hash, [table as u32, item, position], hash_of);
                    }
                }
            }
        }
    });
    earlier
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(perfx_testkit::seeded(30))]

        #[test]
        fn keys_are_numbered_as_they_first_appear(steps in prop::collection::vec((1..9u32, 0..5000usize), 0..5)) {
            let key = |table: usize, item: u32| item * steps[table].0;
            let (sizes, mut known) = (Vec::from_iter(steps.iter().map(|step| step.1)), foldhash::HashMap::default());
            let mut number = |key| {
                let next = known.len() as u32;
                *known.entry(key).or_insert(next)
            };
            let numbers_of = |table: usize| Vec::from_iter((0..sizes[table] as u32).map(|item| number(key(table, item))));
            let expected = Vec::from_iter((0..sizes.len()).map(numbers_of));
            let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
            prop_assert_eq!(pool.install(|| unite(&sizes, key)), expected);
        }
    }
}
