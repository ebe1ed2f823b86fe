//! A function's control-flow graph.
//!
//! Indirect jumps lead to a hub, a block without instructions, and that to their targets: an interpreter has hundreds
//! of each. Where a jump's table cannot be read, its targets are taken to be the blocks that nothing else reaches.

use std::collections::BTreeMap;
use std::ops::Range;

use perfx_binary::{ElfAddress, Image};
use smallvec::{SmallVec, smallvec};

use super::{Code, Flow, Instruction, Kind, Operand, Origin, Step, Target};

/// How many instructions before an indirect jump its table is looked for.
const TABLE_REACH: usize = 12;
/// Longer blocks are cut, so that few variables are live in each.
const LONGEST_BLOCK: usize = 256;

/// A list that is nearly always short, and then takes no allocation.
pub type Few<T> = SmallVec<[T; 2]>;

#[derive(Default)]
pub struct Block {
    /// Empty for a hub.
    pub instructions: Range<usize>,
    pub successors: Few<usize>,
    pub predecessors: Few<usize>,
    /// Its position in [`Graph::order`], unless it is padding that never runs.
    pub rank: Option<usize>,
    /// Whether control comes to it from outside the graph: it is the entry, or a handler of exceptions.
    pub is_root: bool,
}

pub struct Graph {
    /// In address order, and then the hubs.
    pub blocks: Vec<Block>,
    pub entry: usize,
    /// Reverse postorder: an edge leads to an earlier block only if it closes a loop.
    pub order: Vec<usize>,
    /// By instruction.
    block_of: Vec<u32>,
}

impl Graph {
    /// `entry` is the index of an instruction; `returns` says whether the call at an index does.
    pub fn new(code: &Code, entry: usize, image: &Image, returns: impl Fn(usize) -> bool) -> Self {
        let tables = jump_tables(code, image);
        let mut graph = Self::split(code, entry, tables.values().flatten().copied(), &returns);
        let mut jumps = Vec::new();
        for block in 0..graph.blocks.len() {
            let last = graph.blocks[block].instructions.end - 1;
            let instruction = &code.instructions[last];
            let goes_on = match instruction.flow {
                Flow::Next | Flow::Branch(_) => true,
                Flow::Call(_) => returns(last),
                Flow::Jump(_) | Flow::Return | Flow::Stop => false,
            };
            let next = code.index_at(instruction.end()).filter(|_| goes_on);
            for target in [next, direct_target(code, instruction)].into_iter().flatten() {
                graph.link(block, graph.block_of(target));
            }
            jumps.extend(matches!(instruction.flow, Flow::Jump(Target::Indirect(_))).then_some(block));
        }
        graph.unlink_padding(code);
        graph.link_indirect(code, &jumps, &tables);
        graph.sort(code);
        graph
    }

    pub fn block_of(&self, instruction: usize) -> usize {
        self.block_of[instruction] as usize
    }

    /// The instructions that can run just before one. What comes before a root is not among them.
    pub fn before(&self, instruction: usize) -> Few<usize> {
        let block = &self.blocks[self.block_of(instruction)];
        if instruction > block.instructions.start {
            return smallvec![instruction - 1];
        }
        let through_hub = |from: &usize| match &self.blocks[*from] {
            hub if hub.instructions.is_empty() => hub.predecessors.clone(),
            _ => smallvec![*from],
        };
        block.predecessors.iter().flat_map(through_hub).map(|from| self.blocks[from].instructions.end - 1).collect()
    }

    /// By block, whether it is one of some, or there is a way from it to one.
    pub fn leading_to(&self, goals: &[bool]) -> Vec<bool> {
        let (mut leads, mut to_visit) =
            (goals.to_vec(), Vec::from_iter((0..goals.len()).filter(|&block| goals[block])));
        while let Some(block) = to_visit.pop() {
            let earlier = self.blocks[block].predecessors.iter();
            to_visit.extend(earlier.filter(|&&earlier| !std::mem::replace(&mut leads[earlier], true)));
        }
        leads
    }

    fn split(code: &Code, entry: usize, targets: impl Iterator<Item = usize>, returns: impl Fn(usize) -> bool) -> Self {
        let count = code.instructions.len();
        let mut starts = vec![false; count + 1];
        for start in targets.chain([entry, count]).chain((0..count).step_by(LONGEST_BLOCK)) {
            starts[start] = true;
        }
        for (index, instruction) in code.instructions.iter().enumerate() {
            let is_straight =
                instruction.flow == Flow::Next || matches!(instruction.flow, Flow::Call(_)) && returns(index);
            let is_followed = code.instructions.get(index + 1).is_some_and(|next| next.address == instruction.end());
            starts[index + 1] |= !is_straight || !is_followed;
            direct_target(code, instruction).into_iter().for_each(|target| starts[target] = true);
        }
        let starts = Vec::from_iter((0..=count).filter(|&index| starts[index]));
        let blocks =
            Vec::from_iter(starts.windows(2).map(|at| Block { instructions: at[0]..at[1], ..Block::default() }));
        let numbers = |(number, block): (u32, &Block)| block.instructions.clone().map(move |_| number);
        let block_of = Vec::from_iter((0..).zip(&blocks).flat_map(numbers));
        Self { entry: block_of[entry] as usize, blocks, order: Vec::new(), block_of }
    }

    fn link(&mut self, from: usize, to: usize) {
        self.blocks[from].successors.push(to);
        self.blocks[to].predecessors.push(from);
    }

    fn is_orphan(&self, block: usize) -> bool {
        block != self.entry && self.blocks[block].predecessors.is_empty()
    }

    fn is_padding(&self, code: &Code, block: usize) -> bool {
        code.instructions[self.blocks[block].instructions.clone()].iter().all(|found| found.kind == Kind::Padding)
    }

    fn unlink_padding(&mut self, code: &Code) {
        for block in 0..self.blocks.len() {
            if self.is_orphan(block) && self.is_padding(code, block) {
                for next in std::mem::take(&mut self.blocks[block].successors) {
                    self.blocks[next].predecessors.retain(|from| *from != block);
                }
            }
        }
    }

    fn link_indirect(&mut self, code: &Code, jumps: &[usize], tables: &BTreeMap<i64, Vec<usize>>) {
        let mut by_table = BTreeMap::<Option<i64>, Vec<usize>>::new();
        for &jump in jumps {
            let instructions = &code.instructions[self.blocks[jump].instructions.clone()];
            let near = instructions.iter().rev().take(TABLE_REACH).flat_map(|found| addresses_in(code, found));
            let table = near.into_iter().find(|address| tables.contains_key(address));
            let is_tail_call = instructions.iter().any(|found| found.changes & code.machine.sp.bit() != 0);
            if table.is_some() || !is_tail_call {
                by_table.entry(table).or_default().push(jump);
            }
        }
        // A jump in a loop may have its table in a register from long before.
        let unsure = by_table.remove(&None).unwrap_or_default();
        for (table, targets) in tables {
            let targets = Vec::from_iter(targets.iter().map(|&target| self.block_of(target)));
            self.add_hub(by_table.get(&Some(*table)).unwrap_or(&unsure), &targets);
        }
        let unreached = (0..self.blocks.len()).filter(|&block| self.is_orphan(block) && !self.is_padding(code, block));
        self.add_hub(&unsure, &Vec::from_iter(unreached));
    }

    fn add_hub(&mut self, jumps: &[usize], targets: &[usize]) {
        if !jumps.is_empty() && !targets.is_empty() {
            let hub = self.blocks.len();
            self.blocks.push(Block::default());
            jumps.iter().for_each(|&jump| self.link(jump, hub));
            targets.iter().for_each(|&target| self.link(hub, target));
        }
    }

    /// Finds the roots and the order.
    fn sort(&mut self, code: &Code) {
        let mut seen = vec![false; self.blocks.len()];
        let runs = Vec::from_iter((0..self.blocks.len()).filter(|&block| !self.is_padding(code, block)));
        let orphans = Vec::from_iter(runs.iter().copied().filter(|&block| self.is_orphan(block)));
        let mut groups = Vec::new();
        for root in [self.entry].into_iter().chain(orphans).chain(runs) {
            if std::mem::replace(&mut seen[root], true) {
                continue;
            }
            self.blocks[root].is_root = true;
            let (mut path, mut finished) = (vec![(root, 0)], Vec::new());
            while let Some((block, tried)) = path.pop() {
                let Some(&next) = self.blocks[block].successors.get(tried) else {
                    finished.push(block);
                    continue;
                };
                path.push((block, tried + 1));
                path.extend((!std::mem::replace(&mut seen[next], true)).then_some((next, 0)));
            }
            groups.push(finished);
        }
        self.order = groups.into_iter().flatten().rev().collect();
        for (rank, &block) in self.order.iter().enumerate() {
            self.blocks[block].rank = Some(rank);
        }
    }
}

fn direct_target(code: &Code, instruction: &Instruction) -> Option<usize> {
    match instruction.flow {
        Flow::Branch(target) | Flow::Jump(Target::Direct(target)) => code.index_at(target),
        _ => None,
    }
}

/// The constants in an instruction that might be the address of a table.
fn addresses_in(code: &Code, instruction: &Instruction) -> impl Iterator<Item = i64> {
    let taken = code.steps(instruction).iter().filter_map(|step| match *step {
        Step::Set { left: Operand::Address(address), .. } if address.origin == Origin::Image => {
            Some(address.displacement)
        }
        Step::Set { left: Operand::Constant(constant), .. } => Some(constant),
        _ => None,
    });
    let indexed = instruction.access.map(|access| access.address).filter(|at| at.index.is_some() && at.base.is_none());
    taken.chain(indexed.map(|address| address.displacement))
}

/// The tables that the function names, with the instructions that each leads to. An entry is an address, or the
/// distance from the table.
fn jump_tables(code: &Code, image: &Image) -> BTreeMap<i64, Vec<usize>> {
    let has_jumps = code.instructions.iter().any(|found| matches!(found.flow, Flow::Jump(Target::Indirect(_))));
    let Some(file) = image.program().filter(|_| has_jumps) else { return BTreeMap::new() };
    let mut named = Vec::from_iter(code.instructions.iter().flat_map(|instruction| addresses_in(code, instruction)));
    named.sort_unstable();
    named.dedup();
    let read = |(position, &table): (usize, &i64)| {
        let bytes = file.bytes_from(ElfAddress(table.cast_unsigned()))?;
        let room = named.get(position + 1).map_or(u64::MAX, |next| next.abs_diff(table));
        let bytes = &bytes[..room.min(bytes.len() as u64) as usize];
        let target = |address: i64| code.index_at(ElfAddress(address.cast_unsigned()));
        let absolute = bytes.as_chunks().0.iter().map_while(|&entry| target(i64::from_le_bytes(entry)));
        let distances = bytes.as_chunks().0.iter().map(|&entry| i64::from(i32::from_le_bytes(entry)));
        let mut targets = Vec::from_iter(absolute.chain(distances.map_while(|by| target(table.wrapping_add(by)))));
        targets.sort_unstable();
        targets.dedup();
        (targets.len() > 1).then_some((table, targets))
    };
    named.iter().enumerate().filter_map(read).collect()
}
