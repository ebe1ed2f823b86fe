//! Numbers for sequences: the one table behind every "have I seen this before?" in the crate.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::FixedState;
use hashbrown::HashTable;

#[derive(Clone, Copy)]
struct Slot {
    start: usize,
    length: u32,
    id: u32,
}

/// Gives equal slices the same number, counting from 0, and stores each once.
#[derive(Clone)]
pub struct Interner<T> {
    items: Vec<T>,
    /// Where each slice ends.
    ends: Vec<usize>,
    /// By number. Stacks are long, so growing must not read them all again.
    hashes: Vec<u64>,
    slots: HashTable<Slot>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { items: Vec::new(), ends: Vec::new(), hashes: Vec::new(), slots: HashTable::new() }
    }
}

/// A slice that need not be read to be hashed.
#[derive(PartialEq, Eq)]
pub struct Hashed<'a, T>(u64, &'a [T]);

impl<T> Hash for Hashed<'_, T> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0);
    }
}

/// What sequences are made of.
pub trait Word: Copy + Eq {
    fn bits(self) -> u64;
}

impl Word for u32 {
    fn bits(self) -> u64 {
        self.into()
    }
}

impl Word for u64 {
    fn bits(self) -> u64 {
        self
    }
}

/// Two numbers in one word.
#[inline]
pub fn pair(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// Those of a [`pair`].
#[inline]
pub fn halves(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

/// A slice has just been written word by word. Hashing or comparing it as bytes would load several words at once, and
/// stall until those writes have reached the cache.
#[inline]
fn hash<T: Word>(slice: &[T]) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    let (pairs, rest) = slice.as_chunks();
    pairs.iter().for_each(|[a, b]| hasher.write_u128(u128::from(a.bits()) << 64 | u128::from(b.bits())));
    hasher.write_u128((slice.len() as u128) << 64 | u128::from(rest.first().map_or(0, |word| word.bits())));
    hasher.finish()
}

impl<T: Word> Interner<T> {
    /// The slice's number. It is new if it equals what [`Self::len`] was.
    #[inline]
    pub fn intern(&mut self, slice: &[T]) -> u32 {
        let (hash, items) = (hash(slice), &self.items);
        let equal = |slot: &Slot| {
            slot.length as usize == slice.len() && items[slot.start..].iter().zip(slice).all(|(a, b)| a == b)
        };
        match self.slots.find(hash, equal) {
            Some(slot) => slot.id,
            None => self.insert(hash, slice),
        }
    }

    fn insert(&mut self, slice_hash: u64, slice: &[T]) -> u32 {
        let slot = Slot { start: self.items.len(), length: slice.len() as u32, id: self.ends.len() as u32 };
        self.items.extend(slice);
        self.ends.push(self.items.len());
        self.hashes.push(slice_hash);
        self.slots.insert_unique(slice_hash, slot, |slot| self.hashes[slot.id as usize]);
        slot.id
    }

    /// The slice with this number.
    #[inline]
    pub fn get(&self, id: u32) -> &[T] {
        let start = id.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.items[start..self.ends[id as usize]]
    }

    /// The same, with its hash, which is equal in all interners.
    #[inline]
    pub fn hashed(&self, id: u32) -> Hashed<'_, T> {
        Hashed(self.hashes[id as usize], self.get(id))
    }

    /// The slices, by number.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[T]> {
        (0..self.len() as u32).map(|id| self.get(id))
    }

    /// How many slices there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Roughly how many bytes are in use.
    pub fn size(&self) -> usize {
        size_of_val(&self.items[..]) + self.len() * 5 * size_of::<usize>()
    }

    /// Forgets everything, and keeps the memory.
    pub fn clear(&mut self) {
        self.items.clear();
        self.ends.clear();
        self.hashes.clear();
        self.slots.clear();
    }
}

/// Gives equal texts the same number, counting from 0.
#[derive(Clone, Default)]
pub struct Texts {
    ids: foldhash::HashMap<std::sync::Arc<str>, u32>,
    texts: Vec<std::sync::Arc<str>>,
}

impl Texts {
    pub fn intern(&mut self, text: &str) -> u32 {
        if let Some(&id) = self.ids.get(text) {
            return id;
        }
        let id = self.texts.len() as u32;
        self.texts.push(text.into());
        self.ids.insert(self.texts[id as usize].clone(), id);
        id
    }

    pub fn get(&self, id: u32) -> &str {
        &self.texts[id as usize]
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }
}
