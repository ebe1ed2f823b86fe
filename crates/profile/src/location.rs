//! Places in files. The same code has the same location in every process, wherever it was loaded.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use bytemuck::{Pod, Zeroable};
use foldhash::fast::FixedState;
use hashbrown::HashTable;
use perfx_binary::FileOffset;
use perfx_data::CpuMode;

use crate::FileId;
use crate::parallel::{drop_later, lock};
use crate::stack::Mark;

/// The number of a [`Location`]. Its value differs from run to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct LocationId(pub u32);

impl LocationId {
    /// The last frame of a stack that was cut short.
    pub const TRUNCATED: Self = Self(0);

    /// Whether it is one of the marks, which have the first numbers.
    pub fn is_mark(self) -> bool {
        self.index() < Mark::ALL.len()
    }

    /// The number as an index.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What an address meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// An instruction that was about to run.
    Instruction,
    /// A return address. The location is one byte before it, inside the call.
    Caller,
    /// Data that was touched.
    Data,
    /// No address, but a remark in a stack, such as [`LocationId::TRUNCATED`].
    Mark,
}

/// A place in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    /// The file, or [`FileId::UNKNOWN`].
    pub file: FileId,
    /// Where in it. Where there is no file on disk to count in, this is the virtual address.
    pub offset: FileOffset,
    /// What the address meant.
    pub role: Role,
    /// Whose address it was.
    pub mode: CpuMode,
    /// In generated code, which of the functions that had this address in turn.
    pub jit_function: Option<u32>,
    /// The virtual address as recorded, if [`Needs::addresses`](crate::Needs::addresses) asked for it, or else 0.
    pub address: u64,
}

impl Location {
    fn of_mark(mark: Mark) -> Self {
        let (file, offset, mode) = (FileId::UNKNOWN, FileOffset(mark as u64), CpuMode::User);
        Self { file, offset, role: Role::Mark, mode, jit_function: None, address: 0 }
    }

    /// The offset of the address that was recorded, which for a caller is its return address.
    pub fn recorded_offset(&self) -> FileOffset {
        FileOffset(self.offset.0.wrapping_add((self.role == Role::Caller).into()))
    }
}

/// Ids by location, small enough for a worker to consult at every frame.
#[derive(Default)]
pub(crate) struct LocationIds(HashTable<(Key, LocationId)>);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(4))]
struct Key {
    offset: u64,
    /// The virtual address; or for generated code, whose offset is that already, the function.
    variant: u64,
    file: u32,
    kind: u32,
}

impl Key {
    #[inline(always)]
    fn new(Location { file, offset, role, mode, jit_function, address }: Location) -> Self {
        let kind = role as u32 | (mode as u32) << 8 | u32::from(jit_function.is_some()) << 16;
        Self { offset: offset.0, variant: jit_function.map_or(address, u64::from), file: file.0, kind }
    }

    #[inline]
    fn hash(self) -> u64 {
        // The other fields seldom tell two locations apart.
        FixedState::default().hash_one((self.offset ^ u64::from(self.file) << 40, self.variant))
    }
}

impl LocationIds {
    /// The id of a location, which `number` gives the first time.
    #[inline(always)]
    pub fn get(&mut self, location: Location, number: impl FnOnce() -> LocationId) -> LocationId {
        let key = Key::new(location);
        self.find(key).unwrap_or_else(|| self.insert(key, number))
    }

    #[inline(always)]
    fn find(&self, key: Key) -> Option<LocationId> {
        self.0.find(key.hash(), |(known, _)| *known == key).map(|&(_, id)| id)
    }

    #[cold]
    fn insert(&mut self, key: Key, number: impl FnOnce() -> LocationId) -> LocationId {
        self.0.insert_unique(key.hash(), (key, number()), |(key, _)| key.hash()).get().1
    }
}

/// Numbers the locations of one session. A worker comes here once for each location, not for each sample.
///
/// Every worker comes for the same locations at the start, so they are under many locks, and under no common one.
pub(crate) struct Locations {
    shards: Vec<Guarded>,
    count: AtomicU32,
    /// Those of [`Self::intern_last`], which have the last numbers.
    last: Vec<Location>,
}

/// A lock in its own cache line.
#[derive(Default)]
#[repr(align(64))]
struct Guarded(Mutex<Shard>);

#[derive(Default)]
struct Shard {
    ids: LocationIds,
    /// In the order of their numbers.
    all: Vec<(LocationId, Location)>,
}

impl Shard {
    #[inline]
    fn intern(&mut self, location: Location, count: &AtomicU32) -> LocationId {
        self.ids.get(location, || self.all.push_mut((LocationId(count.fetch_add(1, Relaxed)), location)).0)
    }
}

const SHARDS: usize = 64;

#[inline]
fn shard_of(key: Key) -> usize {
    // The hash table has no use for the middle bits.
    (key.hash() >> 32) as usize % SHARDS
}

impl Default for Locations {
    fn default() -> Self {
        let shards = (0..SHARDS).map(|_| Guarded::default()).collect();
        let locations = Self { shards, count: AtomicU32::new(0), last: Vec::new() };
        Mark::ALL.into_iter().for_each(|mark| _ = locations.intern(Location::of_mark(mark)));
        locations
    }
}

impl Locations {
    pub fn intern(&self, location: Location) -> LocationId {
        lock(&self.shards[shard_of(Key::new(location))].0).intern(location, &self.count)
    }

    /// The same for many, which takes each lock once.
    pub fn intern_all(&self, locations: &[Location]) -> Vec<LocationId> {
        let mut order = Vec::from_iter((0..).zip(locations).map(|(index, &at)| (shard_of(Key::new(at)) as u32, index)));
        order.sort_unstable();
        let (mut ids, mut missing) = (vec![LocationId(0); locations.len()], Vec::new());
        for group in order.chunk_by(|a, b| a.0 == b.0) {
            let mut shard = lock(&self.shards[group[0].0 as usize].0);
            // Searches that no counting comes between wait for memory all at once.
            for index in group.iter().map(|&(_, index): &(u32, u32)| index as usize) {
                match shard.ids.find(Key::new(locations[index])) {
                    Some(id) => ids[index] = id,
                    None => missing.push(index),
                }
            }
            missing.drain(..).for_each(|index| ids[index] = shard.intern(locations[index], &self.count));
        }
        ids
    }

    /// Numbers a location that will not be asked for again, which is much quicker. Only [`Self::into_all`] may follow.
    #[inline]
    pub fn intern_last(&mut self, location: Location) -> LocationId {
        let key = Key::new(location);
        let shard = self.shards[shard_of(key)].0.get_mut().unwrap_or_else(PoisonError::into_inner);
        shard.ids.find(key).unwrap_or_else(|| {
            self.last.push(location);
            LocationId(*self.count.get_mut() + self.last.len() as u32 - 1)
        })
    }

    /// The locations from the number `first` on. No worker may be numbering any.
    pub fn since(&self, first: usize) -> Vec<Location> {
        let mut new = vec![Location::of_mark(Mark::Truncated); self.count.load(Relaxed) as usize - first];
        for Guarded(shard) in &self.shards {
            let all = &lock(shard).all;
            let own = &all[all.partition_point(|(id, _)| id.index() < first)..];
            own.iter().for_each(|&(id, location)| new[id.index() - first] = location);
        }
        new
    }

    /// All locations, by number.
    pub fn into_all(mut self) -> Vec<Location> {
        let mut all = std::mem::take(&mut self.last);
        all.splice(..0, self.since(0));
        drop_later(self);
        all
    }
}
