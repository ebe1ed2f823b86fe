//! A table by sampled instruction, for the samples that have no stack.
//!
//! These come by the million, so each gets a few dozen instructions and no wait for memory. A sample becomes one small
//! key, which all processes that run the same file share, and its slot is asked for a few samples before it is needed.
//! No library's table tells where a slot is, so this one is our own.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use perfx_data::{Block, Error, EventId, Malformed, Sample, prefetch};

use crate::intern::Interner;
use crate::parallel::largest_memo;
use crate::stack::RawFrame;
use crate::timeline::Mapping;

/// How many samples ahead a slot is asked for.
const AHEAD: usize = 16;
const FEWEST_SLOTS: usize = 4096;
const CACHED_STRETCHES: usize = 256;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Key {
    /// An offset in a file, or else a virtual address.
    position: u64,
    /// The number of all else about the sample, with that file. It is 0 in a free slot.
    kind: u64,
}

impl Key {
    #[inline]
    fn hash(self) -> u32 {
        FixedState::default().hash_one((self.position, self.kind)) as u32
    }
}

/// Addresses whose keys differ only as they do.
#[derive(Clone, Copy, Default)]
struct Stretch {
    /// The surroundings, event and mode that it is for.
    occasion: u64,
    start: u64,
    length: u64,
    /// Of its start.
    key: Key,
}

/// Half a cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Slot<T> {
    key: Key,
    value: T,
}

/// The slot of a key, or the free one that it would get. The slots are a power of two, and some are always free.
#[inline(always)]
fn slot_of<T>(slots: &mut [Slot<T>], key: Key, hash: u32) -> &mut Slot<T> {
    let mask = slots.len() - 1;
    let mut index = hash as usize & mask;
    while slots[index].key != key && slots[index].key.kind != 0 {
        index = (index + 1) & mask;
    }
    &mut slots[index]
}

/// Asks for the slot of a key that comes a little after the one with this index.
#[inline(always)]
fn ask_ahead<T>(slots: &[Slot<T>], keys: &[Key], index: usize) {
    if let Some(coming) = keys.get(index + AHEAD) {
        prefetch(slots, coming.hash() as usize & (slots.len() - 1));
    }
}

/// What the caller knows a sample by.
#[derive(Clone, Copy)]
pub(crate) struct Noted {
    /// In its block.
    pub offset: u32,
    /// Anything.
    pub word: u64,
}

/// The sample that was noted at an offset.
#[inline]
pub(crate) fn noted_sample(block: &Block, offset: u32) -> Result<Sample<'_>, Error> {
    let sample = block.record_at(offset).and_then(|record| block.sample(record));
    sample.ok_or_else(|| block.damaged(offset, Malformed("a sample changed while it was read")))
}

/// The surroundings and the event of some samples.
#[derive(Clone, Copy)]
pub(crate) struct Occasion(u64);

pub(crate) struct Spots<T> {
    surroundings: Interner<u64>,
    /// The number of the last ones, which the next sample usually shares.
    last: u32,
    kinds: Interner<u64>,
    scratch: Vec<u64>,
    stretches: Box<[Stretch; CACHED_STRETCHES]>,
    noted: Vec<(Key, u64, u32, u32)>,
    slots: Vec<Slot<T>>,
    /// In the order that they came.
    keys: Vec<Key>,
}

impl<T> Default for Spots<T> {
    fn default() -> Self {
        let (surroundings, kinds, scratch, noted, slots, keys) = Default::default();
        let stretches = Box::new([Stretch::default(); CACHED_STRETCHES]);
        Self { surroundings, last: 0, kinds, scratch, stretches, noted, slots, keys }
    }
}

impl<T: Copy + Default> Spots<T> {
    /// `surroundings` are all else that keeps samples apart. They start with the version of the process's addresses.
    #[inline(always)]
    pub fn occasion(&mut self, surroundings: &[u64], event: EventId) -> Occasion {
        if self.surroundings.len() == 0 || !self.surroundings.get(self.last).iter().eq(surroundings) {
            self.last = self.surroundings.intern(surroundings);
        }
        Occasion(u64::from(self.last) << 32 | u64::from(event.0) << 8)
    }

    /// Starts a block. One that turned out to be damaged has left notes that were never visited.
    pub fn start_block(&mut self) {
        self.noted.clear();
    }

    /// Notes a sample. `mapping` may give the file that it is in, if nothing else depends on the process's addresses.
    #[inline(always)]
    pub fn note(
        &mut self,
        occasion: Occasion,
        sampled: RawFrame,
        sample: Noted,
        mapping: impl FnOnce(RawFrame) -> Option<Mapping>,
    ) {
        let (address, occasion) = (sampled.address, occasion.0 | sampled.mode as u64);
        let index = ((address >> 16) ^ occasion.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize % CACHED_STRETCHES;
        let known = &self.stretches[index];
        if known.occasion != occasion || address.wrapping_sub(known.start) >= known.length {
            self.stretches[index] = self.stretch(occasion, sampled, mapping);
        }
        let Stretch { start, key, .. } = self.stretches[index];
        let key = Key { position: key.position.wrapping_add(address.wrapping_sub(start)), ..key };
        self.noted.push((key, sample.word, sample.offset, key.hash()));
    }

    #[cold]
    #[inline(never)]
    fn stretch(&mut self, occasion: u64, at: RawFrame, mapping: impl FnOnce(RawFrame) -> Option<Mapping>) -> Stretch {
        let Some(Mapping { start, end, offset, file, .. }) = mapping(at) else {
            // The occasion and the address are a right key for any sample, only not one that others share.
            let start = at.address & !0xffff;
            return Stretch {
                occasion,
                start,
                length: 1 << 16,
                key: Key { position: start, kind: occasion | 1 << 31 },
            };
        };
        self.scratch.clear();
        self.scratch.push(file.0.into());
        self.scratch.extend(&self.surroundings.get((occasion >> 32) as u32)[1..]);
        let kind = u64::from(self.kinds.intern(&self.scratch)) << 32 | 1 << 30 | u64::from(occasion as u32);
        Stretch { occasion, start, length: end - start, key: Key { position: offset, kind } }
    }

    /// Gives `visit` each noted sample with its value. `make` gives the value of one that is unlike any before.
    #[inline(always)]
    pub fn visit<E>(
        &mut self,
        mut make: impl FnMut(Noted, EventId) -> Result<T, E>,
        mut visit: impl FnMut(Noted, &mut T),
    ) -> Result<(), E> {
        self.make_room();
        let (noted, slots) = (std::mem::take(&mut self.noted), &mut self.slots[..]);
        for (index, &(key, word, offset, hash)) in noted.iter().enumerate() {
            if let Some(&(.., coming)) = noted.get(index + AHEAD) {
                prefetch(slots, coming as usize & (slots.len() - 1));
            }
            let (slot, sample) = (slot_of(slots, key, hash), Noted { offset, word });
            if slot.key.kind == 0 {
                *slot = Slot { key, value: make(sample, EventId((key.kind >> 8) as u16))? };
                self.keys.push(key);
            }
            visit(sample, &mut slot.value);
        }
        self.noted = noted;
        self.noted.clear();
        Ok(())
    }

    /// Makes enough slots, even if every noted sample is new.
    fn make_room(&mut self) {
        let wanted = slots_for(self.keys.len() + self.noted.len());
        if wanted > self.slots.len() && !self.noted.is_empty() {
            let mut old = std::mem::replace(&mut self.slots, vec![Slot::default(); wanted]);
            // The first keys are mostly the frequent ones, so they get their own slots again.
            for (index, &key) in self.keys.iter().enumerate() {
                [&self.slots, &old].into_iter().for_each(|slots| ask_ahead(slots, &self.keys, index));
                *slot_of(&mut self.slots, key, key.hash()) = *slot_of(&mut old, key, key.hash());
            }
        }
    }

    /// Changes the last `count` values that were made.
    pub fn revise(&mut self, count: usize, mut change: impl FnMut(&mut T)) {
        for &key in &self.keys[self.keys.len() - count..] {
            change(&mut slot_of(&mut self.slots, key, key.hash()).value);
        }
    }

    /// Whether `more` samples could take it beyond what a worker may remember.
    pub fn is_full(&self, more: usize) -> bool {
        let (slots, others) = (slots_for(self.keys.len() + more), self.kinds.size() + self.surroundings.size());
        let would_outgrow = slots > self.slots.len() && slots * size_of::<Slot<T>>() >= largest_memo();
        would_outgrow && !self.keys.is_empty() || others > largest_memo() / 2
    }

    /// The values, in the order that they were made.
    pub fn values(&mut self) -> impl Iterator<Item = T> {
        (0..self.keys.len()).map(|index| {
            ask_ahead(&self.slots, &self.keys, index);
            slot_of(&mut self.slots, self.keys[index], self.keys[index].hash()).value
        })
    }

    /// Forgets everything, and keeps the memory of the slots.
    pub fn clear(&mut self) {
        self.slots.fill(Slot::default());
        *self = Self { slots: std::mem::take(&mut self.slots), ..Self::default() };
    }
}

/// Enough slots to leave a quarter free.
fn slots_for(keys: usize) -> usize {
    (keys * 4 / 3 + 1).next_power_of_two().max(FEWEST_SLOTS)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use perfx_data::CpuMode;
    use proptest::prelude::*;

    use super::*;
    use crate::{FileId, Role};

    proptest! {
        #![proptest_config(perfx_testkit::seeded(20))]

        /// Each process has the one file elsewhere, and generated code right behind it.
        #[test]
        fn only_samples_at_one_place_count_together(
            samples in prop::collection::vec((0..3u64, 0..2u64, 0..2u16, 0..3000u64), 0..20_000),
        ) {
            const CODE_SIZE: u64 = 2000;
            let place = |&(process, thread, event, at): &_| ((at >= CODE_SIZE).then_some(process), thread, event, at);
            let (mut spots, mut counted) = (Spots::<(u32, u64)>::default(), BTreeMap::new());
            for (block, first) in samples.chunks(3000).zip((0..).step_by(3000)) {
                for (&(process, thread, event, at), offset) in block.iter().zip(first..) {
                    let start = 0x40_0000 + 0x100 * process;
                    let code = Mapping { start, end: start + CODE_SIZE, offset: 0, file: FileId(1), executable: true };
                    let occasion = spots.occasion(&[process, thread], EventId(event));
                    let sampled = RawFrame::new(start + at, CpuMode::User, Role::Instruction);
                    spots.note(occasion, sampled, Noted { offset, word: 0 }, |_| (at < CODE_SIZE).then_some(code));
                }
                let first = |noted: Noted, event: EventId| match samples[noted.offset as usize].2 == event.0 {
                    true => Ok((noted.offset, 0)),
                    false => Err("another event"),
                };
                prop_assert_eq!(spots.visit(first, |_, (_, count)| *count += 1), Ok(()));
            }
            spots.values().for_each(|(first, count)| *counted.entry(place(&samples[first as usize])).or_insert(0) += count);
            let mut wanted = BTreeMap::new();
            samples.iter().for_each(|sample| *wanted.entry(place(sample)).or_insert(0) += 1);
            prop_assert_eq!(counted, wanted);
        }
    }
}
