//! How rows are stored: each worker's own, and then those of all workers together.

use perfx_data::EventId;
use perfx_data::record::prefetch;
use perfx_data::wire::{ByteOrder, Cursor};
use rayon::prelude::*;

use crate::intern::Interner;
use crate::union::unite;
use crate::{CommId, Cost, Location, LocationId, Row, Thread};

/// The location of a row that only stands for all else about some [`Leaf`]s.
pub(crate) const ANYWHERE: LocationId = LocationId(u32::MAX);
/// Where a row's numbers have its location.
const LOCATION_WORD: usize = 5;
/// How many leaves ahead one is asked for.
const LEAVES_AHEAD: usize = 16;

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
        self.intern_scratch()
    }

    #[inline]
    fn intern_scratch(&mut self) -> u32 {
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

    /// Makes a leaf a row like any other.
    pub fn count_leaf(&mut self, leaf: &Leaf, location: LocationId) {
        self.scratch.clear();
        self.scratch.extend(self.keys.get(leaf.row));
        self.scratch[LOCATION_WORD] = location.0;
        let id = self.intern_scratch();
        self.add(id, leaf.cost);
    }
}

/// Samples without a stack, at a location that has no number yet.
///
/// A large program has hundreds of thousands of these. Sorting them at the end is quicker than finding each in hash
/// tables, and leaves their rows and locations in the order of their addresses, which all later passes gain from.
#[derive(Clone, Copy)]
pub(crate) struct Leaf {
    pub location: Location,
    /// The row that has all else about them; its location is [`ANYWHERE`].
    pub row: u32,
    pub cost: Cost,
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
        let mut sorted = Vec::from_iter(leaves.iter().flatten().map(|leaf| (leaf.location.sort_prefix(), leaf)));
        sorted.par_sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| (a.1.location, a.1.row).cmp(&(b.1.location, b.1.row)))
        });
        let mut places = Vec::with_capacity(rows.len() + sorted.len());
        let mut coming = sorted.iter().skip(LEAVES_AHEAD).map(|&(_, leaf)| std::slice::from_ref(leaf));
        for here in sorted.chunk_by(|a, b| a.0 == b.0 && a.1.location == b.1.location) {
            coming.by_ref().take(here.len()).for_each(|leaf| prefetch(leaf, 0));
            let location = number(here[0].1.location);
            for alike in here.chunk_by(|a, b| a.1.row == b.1.row) {
                let mut place = Place { location, ..rows[alike[0].1.row as usize] };
                alike.iter().for_each(|(_, leaf)| place.cost += leaf.cost);
                places.push(place);
            }
        }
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

        /// A location's number is its offset. The leaves of the first event have been made rows early.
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
                if event == 0 { parts[part].count_leaf(&leaf, LocationId(offset)) } else { leaves[part].push(leaf) }
            }
            let rows = AllRows::new(parts, leaves, |location| LocationId(location.offset.0 as u32));
            let mut found = Vec::from_iter(rows.iter().map(|row| ((row.event.0, row.location.0), row.cost.samples)));
            found.sort_unstable();
            prop_assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
