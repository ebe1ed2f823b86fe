//! How rows are stored: each worker's own, and then those of all workers together.

use perfx_data::EventId;
use perfx_data::wire::{ByteOrder, Cursor};
use rayon::prelude::*;

use crate::intern::Interner;
use crate::leaves::{self, Leaf};
use crate::union::unite;
use crate::{CommId, Cost, Location, LocationId, Row, Thread};

/// The location of a row that only stands for all else about some [`Leaf`]s.
pub(crate) const ANYWHERE: LocationId = LocationId(u32::MAX);
/// Where a row's numbers have its location.
const LOCATION_WORD: usize = 5;

/// Rows, stored as runs of 32-bit numbers.
#[derive(Default)]
pub(crate) struct Rows {
    keys: Interner<u32>,
    costs: Vec<Cost>,
    scratch: Vec<u32>,
}

impl Rows {
    /// The number of the row that is like this one. Its cost is left as it is.
    pub fn intern(&mut self, row: &Row) -> u32 {
        let Thread { pid, tid, birth, comm } = row.thread;
        let comm = comm.map_or(u32::MAX, |comm| comm.0);
        self.scratch.clear();
        self.scratch.extend([row.event.0.into(), pid as u32, tid as u32, birth, comm, row.location.0]);
        self.scratch.push(row.attributes.len() as u32);
        self.scratch.extend(row.attributes.iter().flat_map(bytemuck::cast::<u64, [u32; 2]>));
        self.scratch.extend(bytemuck::cast_slice::<LocationId, u32>(row.stack));
        let id = self.keys.intern(&self.scratch);
        self.costs.resize(self.keys.len(), Cost::default());
        id
    }

    #[inline]
    pub fn add(&mut self, id: u32, cost: Cost) {
        self.costs[id as usize] += cost;
    }

    #[inline]
    fn get(&self, id: usize) -> Row<'_> {
        let (&[event, pid, tid, birth, comm, location, attributes], rest) =
            self.keys.get(id as u32).split_first_chunk().expect("what `intern` wrote");
        let (words, stack) = rest.split_at(2 * attributes as usize);
        let comm = (comm != u32::MAX).then_some(CommId(comm));
        let mut words = Cursor::new(bytemuck::cast_slice(words), ByteOrder::default());
        Row {
            event: EventId(event as u16),
            thread: Thread { pid: pid as i32, tid: tid as i32, birth, comm },
            location: LocationId(location),
            attributes: words.words(attributes.into()).unwrap_or_default(),
            stack: bytemuck::cast_slice(stack),
            cost: self.costs[id],
        }
    }

    /// Adds a row's cost to the row that is like it.
    pub fn count(&mut self, row: &Row) {
        let id = self.intern(row);
        self.add(id, row.cost);
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.costs.len()).map(|id| self.get(id))
    }
}

/// A row of [`AllRows`].
#[derive(Clone, Copy)]
struct Place {
    /// Which worker's rows have the rest of it, and under which number.
    part: u32,
    id: u32,
    location: LocationId,
    cost: Cost,
}

/// The rows that some workers have counted, each once.
pub(crate) struct AllRows {
    parts: Vec<Rows>,
    places: Vec<Place>,
}

impl AllRows {
    /// `leaves` are by part. `number` is asked once for each of their locations.
    pub fn new(parts: Vec<Rows>, mut leaves: Vec<Vec<Leaf>>, mut number: impl FnMut(Location) -> LocationId) -> Self {
        let sizes = Vec::from_iter(parts.iter().map(|rows| rows.costs.len()));
        let numbers = unite(&sizes, |part, id| parts[part].keys.hashed(id));
        let mut rows = Vec::<Place>::new();
        for ((part, own), numbers) in (0..).zip(&parts).zip(&numbers) {
            for ((id, &cost), &number) in (0..).zip(&own.costs).zip(numbers) {
                match rows.get_mut(number as usize) {
                    Some(first) => first.cost += cost,
                    None => rows.push(Place { part, id, location: LocationId(own.keys.get(id)[LOCATION_WORD]), cost }),
                }
            }
        }
        let renumber = |(leaves, numbers): (&mut Vec<Leaf>, &Vec<u32>)| {
            leaves.iter_mut().for_each(|leaf| leaf.row = numbers[leaf.row as usize]);
        };
        leaves.par_iter_mut().zip(&numbers).for_each(renumber);
        let mut places = Vec::with_capacity(rows.len() + leaves.iter().map(Vec::len).sum::<usize>());
        let mut last = None::<(Location, LocationId)>;
        leaves::merge(leaves, |Leaf { location, row, cost }| {
            last.take_if(|(known, _)| *known != location);
            let location = last.get_or_insert_with(|| (location, number(location))).1;
            places.push(Place { location, cost, ..rows[row as usize] });
        });
        places.extend(rows.into_iter().filter(|place| place.location != ANYWHERE));
        Self { parts, places }
    }

    pub fn of(rows: Rows) -> Self {
        Self::new(vec![rows], Vec::new(), |_| ANYWHERE)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Row<'_> {
        let Place { part, id, location, cost } = self.places[index];
        Row { location, cost, ..self.parts[part as usize].get(id as usize) }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.places.len()).map(|index| self.get(index))
    }
}

/// One of some equal parts of a list.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub index: usize,
    pub count: usize,
}

impl Share {
    pub const WHOLE: Self = Self { index: 0, count: 1 };
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use perfx_binary::FileOffset;
    use perfx_data::CpuMode;
    use proptest::prelude::*;

    use super::*;
    use crate::{FileId, Role};

    proptest! {
        #![proptest_config(perfx_testkit::seeded(100))]

        /// A location's number is its offset.
        #[test]
        fn each_row_is_there_once_with_all_its_samples(
            samples in prop::collection::vec((0..3usize, 0..3u16, 0..9u32), 0..200),
        ) {
            let mut parts = Vec::from_iter((0..3).map(|_| Rows::default()));
            let (mut leaves, mut expected) = (vec![Vec::new(); 3], BTreeMap::new());
            for (part, event, offset) in samples {
                *expected.entry((event, offset)).or_insert(0) += 1;
                let (thread, attributes, cost) = (Thread::default(), <_>::default(), Cost { samples: 1, period: 1 });
                let row = Row { event: EventId(event), thread, location: ANYWHERE, attributes, stack: &[], cost };
                let (file, role, mode) = (FileId(1), Role::Instruction, CpuMode::User);
                let location = Location { file, offset: FileOffset(offset.into()), role, mode, jit_function: None, address: 0 };
                let leaf = Leaf { location, row: parts[part].intern(&row), cost };
                leaves[part].push(leaf);
            }
            let rows = AllRows::new(parts, leaves, |location| LocationId(location.offset.0 as u32));
            let mut found = Vec::from_iter(rows.iter().map(|row| ((row.event.0, row.location.0), row.cost.samples)));
            found.sort_unstable();
            prop_assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
