//! An address space that is cheap to copy: a change shares all but a few nodes with the space before it.
//!
//! It is a B-tree whose nodes never change. No two mappings overlap, and so neither do the spans of two siblings.

use std::ops::Range;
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

/// The most mappings in a leaf.
const LEAF_SIZE: usize = 16;
/// The most children of another node. Copying it touches them all, wherever they are in memory.
const BRANCH_SIZE: usize = 8;

/// Some mappings; at least one.
#[derive(Clone)]
struct Tree {
    span: Range<u64>,
    node: Node,
}

#[derive(Clone)]
enum Node {
    Leaf(Arc<[Mapping]>),
    Branch(Arc<[Tree]>),
}

/// The length of the runs that cut some items into as few as can be, and evenly.
fn run_length(count: usize, longest: usize) -> usize {
    count.div_ceil(count.div_ceil(longest).max(1)).max(1)
}

impl Tree {
    fn leaves(mappings: &[Mapping]) -> impl Iterator<Item = Self> {
        let leaf = |run: &[Mapping]| Self { span: run[0].start..run[run.len() - 1].end, node: Node::Leaf(run.into()) };
        mappings.chunks(run_length(mappings.len(), LEAF_SIZE)).map(leaf)
    }

    /// Puts branches in the place of the trees from `first` on, with those as their children.
    fn gather(trees: &mut Vec<Self>, first: usize) {
        let (length, mut index) = (run_length(trees.len() - first, BRANCH_SIZE), first);
        while index < trees.len() {
            let children: Arc<[Self]> = trees.drain(index..trees.len().min(index + length)).collect();
            let span = children[0].span.start..children[children.len() - 1].span.end;
            trees.insert(index, Self { span, node: Node::Branch(children) });
            index += 1;
        }
    }

    /// Appends the trees of its height that it becomes when a range holds nothing but `new`.
    fn replaced(&self, range: &Range<u64>, new: Option<Mapping>, out: &mut Vec<Self>) {
        match &self.node {
            Node::Leaf(mappings) => {
                let before = mappings.iter().take_while(|old| old.start < range.start);
                let after = mappings.iter().skip_while(|old| old.end <= range.end).map(|old| {
                    let start = old.start.max(range.end);
                    Mapping { start, offset: old.file_offset(start).0, ..*old }
                });
                let mut kept = Vec::with_capacity(LEAF_SIZE + 2);
                kept.extend(
                    before.map(|old| Mapping { end: old.end.min(range.start), ..*old }).chain(new).chain(after),
                );
                out.extend(Self::leaves(&kept));
            }
            Node::Branch(children) => {
                let first = children.partition_point(|child| child.span.end <= range.start).min(children.len() - 1);
                let last = children.partition_point(|child| child.span.start < range.end).saturating_sub(1).max(first);
                let start = out.len();
                out.extend_from_slice(&children[..first]);
                children[first].replaced(range, new, out);
                if last > first {
                    children[last].replaced(range, None, out);
                }
                out.extend_from_slice(&children[last + 1..]);
                Self::gather(out, start);
            }
        }
    }
}

/// The mappings of one address space.
#[derive(Clone, Default)]
pub struct Mappings(Option<Tree>);

impl Mappings {
    /// The mapping that an address is in, or else the unmapped range around it.
    #[inline]
    pub fn search(&self, address: u64) -> Result<&Mapping, Range<u64>> {
        let mut trees = self.0.as_slice();
        loop {
            match &among(trees, |tree| tree.span.clone(), address)?.node {
                Node::Branch(children) => trees = children,
                Node::Leaf(mappings) => return among(mappings, |mapping| mapping.start..mapping.end, address),
            }
        }
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.search(address).ok()
    }

    /// Whether all of a mapping is part of one that is there.
    pub fn includes(&self, part: &Mapping) -> bool {
        self.find(part.start).is_some_and(|whole| {
            let offset = whole.file_offset(part.start).0;
            part.end <= whole.end && *part == Mapping { start: part.start, end: part.end, offset, ..*whole }
        })
    }

    /// The unmapped range around an address; it is empty if that is mapped.
    pub fn gap_around(&self, address: u64) -> Range<u64> {
        self.search(address).err().unwrap_or(address..address)
    }

    /// The mappings, by address.
    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        let mut to_visit = Vec::from_iter(&self.0);
        let next_leaf = move || {
            loop {
                match &to_visit.pop()?.node {
                    Node::Leaf(mappings) => return Some(&mappings[..]),
                    Node::Branch(children) => to_visit.extend(children.iter().rev()),
                }
            }
        };
        std::iter::from_fn(next_leaf).flatten()
    }

    /// Any one of the mappings.
    pub fn any(&self) -> Option<&Mapping> {
        self.find(self.0.as_ref()?.span.start)
    }

    /// Adds a mapping in place of whatever it overlaps.
    pub fn insert(&mut self, new: Mapping) {
        self.replace(new.start..new.end, Some(new));
    }

    /// Unmaps a range.
    pub fn remove(&mut self, start: u64, end: u64) {
        self.replace(start..end, None);
    }

    fn replace(&mut self, range: Range<u64>, new: Option<Mapping>) {
        if range.is_empty() {
            return;
        }
        let mut roots = Vec::with_capacity(2 * BRANCH_SIZE);
        match &self.0 {
            Some(root) => root.replaced(&range, new, &mut roots),
            None => roots.extend(Tree::leaves(new.as_slice())),
        }
        if roots.len() > 1 {
            Tree::gather(&mut roots, 0);
        }
        self.0 = roots.pop();
    }
}

/// The one of some sorted items whose span has an address, or else the range between them that has it.
#[inline]
fn among<T>(items: &[T], span: impl Fn(&T) -> Range<u64>, address: u64) -> Result<&T, Range<u64>> {
    let (before, rest) = items.split_at(items.iter().filter(|item| span(item).end <= address).count());
    let gap = || before.last().map_or(0, |item| span(item).end)..rest.first().map_or(u64::MAX, |item| span(item).start);
    rest.first().filter(|item| span(item).start <= address).ok_or_else(gap)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(perfx_testkit::seeded(20))]

        #[test]
        fn every_version_keeps_the_last_mapping_of_each_address(
            changes in prop::collection::vec((0..900u64, prop_oneof![60 => 0..4u64, 1 => 0..100u64], prop::bool::weighted(0.9)), 1..600),
        ) {
            let (mut tree, mut model, mut versions) = (Mappings::default(), [None; 1000], Vec::new());
            for (index, &(start, length, maps)) in changes.iter().enumerate() {
                let (end, offset) = (start + length, 1000 * index as u64);
                match maps {
                    true => tree.insert(Mapping { start, end, offset, ..Mapping::default() }),
                    false => tree.remove(start, end),
                }
                (start..end).for_each(|address| model[address as usize] = maps.then_some(offset + address - start));
                versions.extend((index % 10 == 0).then(|| (tree.clone(), model)));
            }
            for (tree, model) in versions {
                for (address, expected) in (0..).zip(model) {
                    prop_assert_eq!(tree.find(address).map(|mapping| mapping.file_offset(address).0), expected);
                }
                let mut end = 0;
                for mapping in tree.iter() {
                    prop_assert!(mapping.start == end || tree.gap_around(end) == (end..mapping.start));
                    end = mapping.end;
                }
                prop_assert_eq!(tree.gap_around(end), end..u64::MAX);
            }
        }
    }
}
