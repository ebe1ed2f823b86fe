//! An address space that is cheap to copy: a change shares all but a few nodes with the space before it.
//!
//! It is a treap ordered by start address, in which no two mappings overlap.

use std::hash::BuildHasher;
use std::sync::Arc;

use perfx_binary::FileOffset;

use crate::FileId;

/// A range of virtual addresses, and what is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// The file offset at `start`.
    pub offset: u64,
    pub file: FileId,
    pub executable: bool,
}

impl Mapping {
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    #[inline]
    pub fn file_offset(&self, address: u64) -> FileOffset {
        FileOffset(address.wrapping_sub(self.start).wrapping_add(self.offset))
    }
}

#[derive(Clone)]
struct Node {
    mapping: Mapping,
    lower: Mappings,
    higher: Mappings,
}

impl Node {
    fn priority(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one(self.mapping.start)
    }
}

/// The mappings of one address space.
#[derive(Clone, Default)]
pub struct Mappings(Option<Arc<Node>>);

impl Mappings {
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let mut node = self.0.as_deref()?;
        while !node.mapping.contains(address) {
            node = if address < node.mapping.start { &node.lower } else { &node.higher }.0.as_deref()?;
        }
        Some(&node.mapping)
    }

    /// Whether all of a mapping is part of one that is there.
    pub fn includes(&self, part: &Mapping) -> bool {
        self.find(part.start).is_some_and(|whole| {
            let offset = whole.file_offset(part.start).0;
            part.end <= whole.end && *part == Mapping { start: part.start, end: part.end, offset, ..*whole }
        })
    }

    /// The unmapped range around an address that is not mapped.
    pub fn gap_around(&self, address: u64) -> std::ops::Range<u64> {
        let (mut gap, mut tree) = (0..u64::MAX, self);
        while let Some(node) = &tree.0 {
            if address < node.mapping.start {
                (gap.end, tree) = (node.mapping.start, &node.lower);
            } else {
                (gap.start, tree) = (node.mapping.end, &node.higher);
            }
        }
        gap
    }

    /// The mappings, by address.
    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        let (mut above, mut tree) = (Vec::new(), self);
        std::iter::from_fn(move || {
            while let Some(node) = &tree.0 {
                above.push(node);
                tree = &node.lower;
            }
            let node = above.pop()?;
            tree = &node.higher;
            Some(&node.mapping)
        })
    }

    /// Any one of the mappings.
    pub fn any(&self) -> Option<&Mapping> {
        self.0.as_deref().map(|node| &node.mapping)
    }

    /// Adds a mapping in place of whatever it overlaps.
    pub fn insert(&mut self, new: Mapping) {
        self.replace(new.start, new.end, Some(new));
    }

    /// Unmaps a range.
    pub fn remove(&mut self, start: u64, end: u64) {
        self.replace(start, end, None);
    }

    fn replace(&mut self, start: u64, end: u64, new: Option<Mapping>) {
        if start >= end {
            return;
        }
        let before = self.find(start).filter(|old| old.start < start).map(|old| Mapping { end: start, ..*old });
        let after = self.find(end).map(|old| Mapping { start: end, offset: old.file_offset(end).0, ..*old });
        let (lower, rest) = std::mem::take(self).split(before.map_or(start, |kept| kept.start));
        let (_, higher) = rest.split(after.map_or(end, |kept| kept.end));
        let leaf = |mapping| Self(Some(Arc::new(Node { mapping, lower: Self(None), higher: Self(None) })));
        let middle = [before, new, after].into_iter().flatten().map(leaf).fold(Self(None), Self::join);
        *self = lower.join(middle).join(higher);
    }

    /// The mappings that start below `address`, and the others.
    fn split(self, address: u64) -> (Self, Self) {
        let Some(mut root) = self.0 else { return (Self(None), Self(None)) };
        let (node, other);
        node = Arc::make_mut(&mut root);
        if node.mapping.start < address {
            (node.higher, other) = std::mem::take(&mut node.higher).split(address);
            (Self(Some(root)), other)
        } else {
            (other, node.lower) = std::mem::take(&mut node.lower).split(address);
            (other, Self(Some(root)))
        }
    }

    /// Joins two trees, of which `higher` has the higher addresses.
    fn join(self, higher: Self) -> Self {
        Self(match (self.0, higher.0) {
            (Some(mut lower), Some(higher)) if lower.priority() > higher.priority() => {
                let node = Arc::make_mut(&mut lower);
                node.higher = std::mem::take(&mut node.higher).join(Self(Some(higher)));
                Some(lower)
            }
            (lower @ Some(_), Some(mut higher)) => {
                let node = Arc::make_mut(&mut higher);
                node.lower = Self(lower).join(std::mem::take(&mut node.lower));
                Some(higher)
            }
            (lower, higher) => lower.or(higher),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(perfx_testkit::seeded(200))]

        #[test]
        fn every_version_keeps_the_last_mapping_of_each_address(
            changes in prop::collection::vec((0..64u64, 0..20u64, any::<bool>()), 1..30),
        ) {
            let (mut tree, mut model, mut versions) = (Mappings::default(), [None; 90], Vec::new());
            for (index, &(start, length, maps)) in changes.iter().enumerate() {
                let (end, offset) = (start + length, 1000 * index as u64);
                match maps {
                    true => tree.insert(Mapping { start, end, offset, ..Mapping::default() }),
                    false => tree.remove(start, end),
                }
                (start..end).for_each(|address| model[address as usize] = maps.then_some(offset + address - start));
                versions.push((tree.clone(), model));
            }
            for (tree, model) in versions {
                for (address, expected) in (0..).zip(model) {
                    prop_assert_eq!(tree.find(address).map(|mapping| mapping.file_offset(address).0), expected);
                }
            }
        }
    }
}
