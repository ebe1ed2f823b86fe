//! Samples without a stack, at locations that have no numbers yet.
//!
//! A large program has hundreds of thousands of these. Sorting them at the end is quicker than finding each in hash
//! tables, and leaves their rows and locations in the order of their addresses, which all later passes gain from.

use perfx_binary::FileOffset;
use perfx_data::{CpuMode, Error, EventId, prefetch};
use rayon::prelude::*;

use crate::parallel::{drop_later, largest_memo};
use crate::spots::{Noted, Spots};
use crate::{Cost, FileId, Location, Role};

/// How many leaves ahead one is asked for.
const LEAVES_AHEAD: usize = 16;

/// Some samples that are alike.
#[derive(Clone, Copy)]
pub(crate) struct Leaf {
    pub location: Location,
    /// The row that has all else about them; its location is [`ANYWHERE`](crate::rows::ANYWHERE).
    pub row: u32,
    pub cost: Cost,
}

/// What a worker has counted.
#[derive(Default)]
pub(crate) struct Leaves {
    /// Those of the leaves from `counted` on.
    pub costs: Spots<Cost>,
    all: Vec<Leaf>,
    counted: usize,
    /// How many there were when they were last merged.
    merged: usize,
}

impl Leaves {
    /// Starts a block, and a new table if this one is full. Most of that is then of times or processes that have ended.
    pub fn start_block(&mut self, samples: usize) {
        self.costs.start_block();
        if self.costs.is_full(samples) {
            self.take_costs();
            self.costs.clear();
            if size_of_val(&self.all[2 * self.merged.min(self.all.len() / 2)..]) > 4 * largest_memo() {
                self.merge();
            }
        }
    }

    /// Counts the samples that were noted. `describe` gives the location and the row of one that is unlike any before.
    #[inline(always)]
    pub fn end_block(
        &mut self,
        mut describe: impl FnMut(u32, EventId) -> Result<(Location, u32), Error>,
    ) -> Result<(), Error> {
        let first = |Noted { offset, .. }, event| {
            let (location, row) = describe(offset, event)?;
            self.all.push(Leaf { location, row, cost: Cost::default() });
            Ok(Cost::default())
        };
        self.costs.visit(first, |sample, cost| *cost += Cost { samples: 1, period: sample.word })
    }

    fn take_costs(&mut self) {
        self.all[self.counted..].iter_mut().zip(self.costs.values()).for_each(|(leaf, cost)| leaf.cost = cost);
        self.counted = self.all.len();
    }

    /// Makes one leaf of those that several tables had. A worker must not use the thread pool, which could hand it
    /// another block.
    fn merge(&mut self) {
        self.all.sort_unstable_by_key(|leaf| (leaf.location, leaf.row));
        self.all.dedup_by(|next, kept| kept.absorb(next));
        (self.counted, self.merged) = (self.all.len(), self.all.len());
    }

    /// All leaves. Several may be alike.
    pub fn finish(mut self) -> Vec<Leaf> {
        self.take_costs();
        self.all
    }
}

impl Leaf {
    /// Adds the cost of another if that is alike, and says whether it is.
    #[inline]
    fn absorb(&mut self, other: &Self) -> bool {
        let is_alike = (self.row, self.location) == (other.row, other.location);
        self.cost += if is_alike { other.cost } else { Cost::default() };
        is_alike
    }
}

/// Nearly all that a leaf is sorted by, since the leaf itself is far away in memory.
struct Handle<'a> {
    file: FileId,
    offset: FileOffset,
    /// Its row, if its location is a program's instruction and no more; or else `u32::MAX`.
    plain_row: u32,
    leaf: &'a Leaf,
}

impl<'a> Handle<'a> {
    fn new(leaf: &'a Leaf) -> Self {
        let Location { file, offset, role, mode, jit_function, address } = leaf.location;
        let is_plain = (role, mode, jit_function, address) == (Role::Instruction, CpuMode::User, None, 0);
        Self { file, offset, plain_row: if is_plain { leaf.row } else { u32::MAX }, leaf }
    }

    #[inline]
    fn compare(&self, other: &Self) -> std::cmp::Ordering {
        (self.file, self.offset).cmp(&(other.file, other.offset)).then_with(|| {
            match self.plain_row.max(other.plain_row) {
                u32::MAX => (self.leaf.location, self.leaf.row).cmp(&(other.leaf.location, other.leaf.row)),
                _ => self.plain_row.cmp(&other.plain_row),
            }
        })
    }
}

/// Visits the leaves of all workers in the order of their locations, with those that are alike made one.
pub(crate) fn merge(leaves: Vec<Vec<Leaf>>, mut visit: impl FnMut(Leaf)) {
    let mut sorted = Vec::with_capacity(leaves.iter().map(Vec::len).sum());
    leaves.iter().for_each(|own| sorted.par_extend(own.par_iter().with_min_len(4096).map(Handle::new)));
    sorted.par_sort_unstable_by(Handle::compare);
    let mut last = None::<Leaf>;
    for (index, &Handle { leaf, .. }) in sorted.iter().enumerate() {
        if let Some(coming) = sorted.get(index + LEAVES_AHEAD) {
            prefetch(std::slice::from_ref(&coming.leaf.location), 0);
            prefetch(std::slice::from_ref(&coming.leaf.row), 0);
        }
        if !last.as_mut().is_some_and(|last| last.absorb(leaf)) {
            last.replace(*leaf).into_iter().for_each(&mut visit);
        }
    }
    last.into_iter().for_each(visit);
    drop(sorted);
    drop_later(leaves);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(perfx_testkit::seeded(100))]

        /// The first worker has merged its own early.
        #[test]
        fn leaves_come_in_order_and_once(samples in prop::collection::vec((0..2usize, 0..3u64, 0..2u64, 0..3u32), 0..99)) {
            let (mut workers, mut expected) = ([Leaves::default(), Leaves::default()], BTreeMap::new());
            for (worker, offset, address, row) in samples {
                let (file, offset, role, mode) = (FileId(1), FileOffset(offset), Role::Instruction, CpuMode::User);
                let location = Location { file, offset, role, mode, jit_function: None, address };
                workers[worker].all.push(Leaf { location, row, cost: Cost { samples: 1, period: 1 } });
                *expected.entry((location, row)).or_insert(0) += 1;
            }
            workers[0].merge();
            let mut found = Vec::new();
            merge(workers.map(Leaves::finish).into(), |leaf| found.push(((leaf.location, leaf.row), leaf.cost.samples)));
            prop_assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
