//! Counts samples that have no stack.
//!
//! These come by the million and take little work each, so their cost is the wait for memory. A sample here is one
//! small entry, and a block's samples are looked up in a loop so short that the CPU waits for many of them at once.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use perfx_data::EventId;

use crate::Cost;
use crate::intern::Interner;
use crate::profile::Rows;
use crate::stack::RawFrame;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    address: u64,
    /// The number of the sample's surroundings, its mode and its event.
    rest: u64,
}

impl Key {
    #[inline]
    fn hash(self) -> u64 {
        FixedState::default().hash_one((self.address, self.rest))
    }
}

#[derive(Default)]
pub(crate) struct Leaves {
    surroundings: Interner<u64>,
    /// Those of the last sample, which the next usually shares, and their number.
    last: (Vec<u64>, u32),
    /// Each with its period and its offset in the block.
    noted: Vec<(Key, u64, u32)>,
    /// Each with its row.
    counts: HashTable<(Key, Cost, u32)>,
}

impl Leaves {
    /// Sets the surroundings of the next samples: all their raw words but the event and the address.
    #[inline(always)]
    pub fn surround(&mut self, surroundings: &[u64]) {
        if surroundings.len() != self.last.0.len() || surroundings.iter().zip(&self.last.0).any(|(a, b)| a != b) {
            surroundings.clone_into(&mut self.last.0);
            self.last.1 = self.surroundings.intern(surroundings);
        }
    }

    /// Notes a sample.
    #[inline(always)]
    pub fn note(&mut self, sampled: RawFrame, event: EventId, period: u64, offset: u32) {
        let rest = u64::from(self.last.1) << 32 | (sampled.mode as u64) << 16 | u64::from(event.0);
        self.noted.push((Key { address: sampled.address, rest }, period, offset));
    }

    /// Counts the noted samples. `row_of` is given the offset and event of each that is unlike any before.
    #[inline]
    pub fn count<E>(&mut self, mut row_of: impl FnMut(u32, EventId) -> Result<Option<u32>, E>) -> Result<(), E> {
        for (key, period, offset) in self.noted.drain(..) {
            let cost = Cost { samples: 1, period };
            if let Some((_, total, _)) = self.counts.find_mut(key.hash(), |(known, ..)| *known == key) {
                *total += cost;
            } else if let Some(row) = row_of(offset, EventId(key.rest as u16))? {
                self.counts.insert_unique(key.hash(), (key, cost, row), |(key, ..)| key.hash());
            }
        }
        Ok(())
    }

    /// Roughly how many bytes are in use.
    pub fn size(&self) -> usize {
        self.counts.allocation_size() + self.surroundings.size()
    }

    /// Adds what was counted to its rows.
    pub fn settle(self, rows: &mut Rows) {
        self.counts.into_iter().for_each(|(_, cost, row)| rows.add(row, cost));
    }
}
