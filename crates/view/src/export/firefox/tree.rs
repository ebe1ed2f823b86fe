//! The tree of a thread's stacks, in which a node is a frame with its callers.
//!
//! A new stack adds a chain of nodes, each right behind its parent. Those are found there again, so only the first of
//! each chain needs a place in a hash table.

use foldhash::HashMap;

/// Stands for the parent of a root.
const NO_PARENT: u32 = u32::MAX;

#[derive(Default)]
pub struct Tree {
    /// Each with its parent and its frame.
    nodes: Vec<(u32, u32)>,
    /// The nodes that are not right behind their parents.
    branches: HashMap<(u32, u32), u32>,
}

impl Tree {
    /// The number of a node. Numbers count from 0 as nodes first appear.
    #[inline]
    pub fn child(&mut self, parent: Option<u32>, frame: u32) -> u32 {
        let node = (parent.unwrap_or(NO_PARENT), frame);
        let (behind, new) = (node.0.wrapping_add(1), self.nodes.len() as u32);
        let number = match self.nodes.get(behind as usize) {
            Some(&other) if other != node => *self.branches.entry(node).or_insert(new),
            _ => behind,
        };
        if number == new {
            self.nodes.push(node);
        }
        number
    }

    /// The parent and the frame of each node, by number.
    pub fn nodes(&self) -> impl Iterator<Item = (Option<u32>, u32)> {
        self.nodes.iter().map(|&(parent, frame)| ((parent != NO_PARENT).then_some(parent), frame))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::export::Numbering;

    proptest! {
        #![proptest_config(perfx_testkit::seeded(100))]

        #[test]
        fn equal_nodes_have_one_number(stacks in prop::collection::vec(prop::collection::vec(0..3u32, 0..6), 0..40)) {
            let (mut tree, mut plain) = (Tree::default(), Numbering::default());
            for stack in stacks {
                let found = stack.iter().fold(None, |parent, &frame| Some(tree.child(parent, frame)));
                prop_assert_eq!(found, stack.iter().fold(None, |parent, &frame| Some(plain.number((parent, frame)))));
            }
            prop_assert_eq!(Vec::from_iter(tree.nodes()), plain.values);
        }
    }
}
