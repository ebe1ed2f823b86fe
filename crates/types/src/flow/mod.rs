//! The dataflow over one function.
//!
//! Values flow forwards from the entry until nothing changes. Types enter them where DWARF places a variable, and
//! where a pointer is loaded from a known type or returned by a known function. Where paths meet, only what is true
//! of all is kept. Then the blocks with samples run once more, to judge their accesses.

mod judge;
mod memory;
mod run;
mod state;
mod value;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use gimli::constants as dw;
use num_integer::Integer;
use perfx_binary::ElfAddress;
use perfx_binary::dwarf::Unit;
use smallvec::SmallVec;

use self::run::Run;
use self::state::State;
pub use self::value::Base;
use self::value::Value;
use crate::code::{Block, Code, Flow, Graph};
use crate::entries::Die;
use crate::program::Program;
use crate::types::{View, Views};
use crate::variables::{Anchor, Callee, Variables};

/// How often the blocks may run, on average. Real functions need fewer than ten rounds.
const MOST_ROUNDS: usize = 200;
/// The most pairs of a fact and a block in its range.
const MOST_LIVE_FACTS: usize = 1 << 26;
/// The offset of a pointer into the frame that may be at either of two variables. No variable is there.
const SOMEWHERE: i64 = i64::MIN / 2;

type Place = (Anchor, i64);

/// A function, with all that is the same on every round.
pub struct Function<'f, 'u, 'a> {
    program: &'f Program<'u, 'a>,
    /// `None` if no DWARF describes it.
    unit: Option<&'u Unit<'a>>,
    code: Code,
    graph: Graph,
    variables: Variables<'u, 'a>,
    /// By the index of the call.
    callees: HashMap<usize, Arc<Callee>>,
    /// What it returns itself.
    results: [Views; 2],
    /// By block, the facts that hold somewhere in it.
    live: Vec<SmallVec<[u32; 14]>>,
    /// Sorted: an instruction inside a block, and a fact that may say something new there.
    triggers: Vec<(u32, u32)>,
    /// By block, where its triggers start.
    first_triggers: Vec<u32>,
    /// What loading a word through some views gives.
    loads: RefCell<HashMap<Views, Views>>,
    /// What is at a fixed place, for an index with some stride.
    globals: RefCell<HashMap<(Place, u32), Option<View>>>,
    /// What adding a view to some others gives.
    sums: RefCell<HashMap<(Views, View), Views>>,
}

impl<'f, 'u, 'a> Function<'f, 'u, 'a> {
    /// The first range starts at the entry. `None` if the code cannot be read, or is absurdly tangled.
    pub fn new(program: &'f Program<'u, 'a>, ranges: &[Range<u64>], die: Option<&Die<'u, 'a>>) -> Option<Self> {
        let code = program.lift(ranges)?;
        let (entry, unit) = (code.index_at(ElfAddress(ranges.first()?.start))?, die.map(|die| die.entry.unit));
        let variables = die.map(|die| Variables::read(&program.types, die)).unwrap_or_default();
        let callee = |(index, instruction): (usize, &crate::code::Instruction)| {
            let Flow::Call(_) = instruction.flow else { return None };
            Some((index, program.callee(instruction, variables.calls.get(&instruction.end()).copied(), unit)?))
        };
        let callees = HashMap::from_iter(code.instructions.iter().enumerate().filter_map(callee));
        let returns = |call| callees.get(&call).is_none_or(|callee: &Arc<Callee>| !callee.never_returns);
        let graph = Graph::new(&code, entry, program.image, returns);
        let results = die.map(|die| Callee::read(&program.types, die, None, is_cxx(unit)).results).unwrap_or_default();
        let (live, triggers, first_triggers, loads, globals, sums) = Default::default();
        let mut function = Self {
            program,
            unit,
            code,
            graph,
            variables,
            callees,
            results,
            live,
            triggers,
            first_triggers,
            loads,
            globals,
            sums,
        };
        function.place_facts().then_some(function)
    }

    fn place_facts(&mut self) -> bool {
        self.live.resize(self.graph.blocks.len(), SmallVec::new());
        let mut total = 0;
        for (number, fact) in (0..).zip(&self.variables.facts) {
            let indexes = self.code.indexes_in(&fact.range);
            if indexes.is_empty() {
                let at = self.code.index_at(ElfAddress(fact.range.start)).filter(|&at| self.has_one_way_in(at));
                self.triggers.extend(at.map(|at| (at as u32, number)));
                continue;
            }
            let blocks = self.graph.block_of(indexes.start)..=self.graph.block_of(indexes.end - 1);
            total += blocks.end() - blocks.start();
            if total > MOST_LIVE_FACTS {
                return false;
            }
            self.live[blocks].iter_mut().for_each(|live| live.push(number));
            self.triggers.push((indexes.start as u32, number));
            if let Some(register) = self.register_of(fact.anchor).filter(|&register| register != self.code.machine.sp) {
                let is_changed = |index: &usize| self.code.instructions[index - 1].changes & register.bit() != 0;
                self.triggers.extend(indexes.skip(1).filter(is_changed).map(|index| (index as u32, number)));
            }
        }
        self.triggers.sort_unstable_by_key(|&(index, fact)| u64::from(index) << 32 | u64::from(fact));
        let mut next = 0;
        self.first_triggers.extend(self.graph.blocks.iter().map(|block| {
            next +=
                self.triggers[next..].iter().take_while(|&&(at, _)| (at as usize) < block.instructions.start).count();
            next as u32
        }));
        true
    }

    /// A fact that holds between two instructions may belong to either, so it is used only where one follows the other.
    fn has_one_way_in(&self, index: usize) -> bool {
        self.graph.before(index).iter().all(|&before| before + 1 == index)
    }

    fn register_of(&self, anchor: Anchor) -> Option<crate::code::Register> {
        if let Anchor::Register(number) = anchor { self.code.machine.register(number) } else { None }
    }

    /// [`Types::add`](crate::types::Types::add), which every round of a loop asks for again.
    fn add_view(&self, views: Views, view: View) -> Views {
        if views.is_empty() {
            return Views::from_iter([view]);
        }
        *self.sums.borrow_mut().entry((views, view)).or_insert_with(|| self.program.types.add(views, view))
    }

    /// The state at the start of each wanted block that can run; `None` if there is no end to the rounds.
    fn solve(&self, wanted: &[bool]) -> Option<Vec<Option<State>>> {
        let Graph { blocks, order, .. } = &self.graph;
        let matters = self.graph.leading_to(wanted);
        let start =
            |(number, block): (usize, &Block)| (block.is_root && matters[number]).then(|| self.root_state(number));
        let mut states = Vec::from_iter(blocks.iter().enumerate().map(start));
        let mut waiting = Vec::from_iter(order.iter().map(|&block| blocks[block].is_root));
        let (mut rank, mut budget) = (0, MOST_ROUNDS * order.len());
        // Each sweep goes through all that waits, so that an outer loop does not start again for every inner one.
        while let Some(next) = (rank..order.len()).chain(0..rank).find(|&rank| waiting[rank]) {
            (rank, budget, waiting[next]) = (next, budget.checked_sub(1)?, false);
            let number = order[rank];
            if !blocks[number].successors.iter().any(|&successor| matters[successor]) {
                continue;
            }
            let keeps = wanted[number] || is_meeting(&blocks[number]);
            let kept = states[number].as_ref().filter(|_| keeps).cloned();
            let Some(state) = kept.or_else(|| states[number].take()) else { continue };
            let mut run = Run::new(self, number, state);
            blocks[number].instructions.clone().for_each(|index| run.step(index));
            let (mut outgoing, successors) = (Some(run.state), &blocks[number].successors);
            for (position, &successor) in successors.iter().enumerate() {
                let Some(later) = blocks[successor].rank.filter(|_| matters[successor]) else { continue };
                if position + 1 == successors.len() && !is_meeting(&blocks[successor]) {
                    (states[successor], waiting[later]) = (outgoing.take(), true);
                } else if let Some(outgoing) = &outgoing {
                    waiting[later] |= self.flow_into(successor, &mut states[successor], outgoing, later <= rank);
                }
            }
        }
        Some(states)
    }

    /// Returns whether the block must run again.
    fn flow_into(&self, block: usize, state: &mut Option<State>, incoming: &State, in_loop: bool) -> bool {
        match state {
            Some(known) if is_meeting(&self.graph.blocks[block]) => {
                known.meet(incoming, |ours, theirs| self.join(block, incoming, [ours, theirs], in_loop))
            }
            _ => {
                let known = state.insert(incoming.clone());
                if is_meeting(&self.graph.blocks[block]) {
                    known.meet(incoming, |_, _| None);
                }
                true
            }
        }
    }

    fn root_state(&self, block: usize) -> State {
        let mut state = State::blank(self.code.machine);
        let first = &self.code.instructions[self.graph.blocks[block].instructions.start];
        // Without DWARF, the entry may be that of a function's cold part, which starts inside a frame.
        if block == self.graph.entry && self.unit.is_some() || !self.frame_from_tables(&mut state, first.address) {
            let sp = &mut state[self.code.machine.sp];
            if block == self.graph.entry {
                *sp = Value { term: sp.term, ..Value::at(Base::Frame, self.code.machine.entry_sp) };
            }
        }
        state
    }

    /// Sets the register that the unwind tables find the frame by, and returns whether they do.
    fn frame_from_tables(&self, state: &mut State, address: ElfAddress) -> bool {
        let cfa = self.program.image.rule_at(address).and_then(|rule| rule.cfa());
        let found = cfa.and_then(|cfa| Some((self.code.machine.register(cfa.register.into())?, cfa.offset)));
        if let Some((register, offset)) = found {
            state[register] = Value { term: state[register].term, ..Value::at(Base::Frame, -i64::from(offset)) };
        }
        found.is_some()
    }

    /// What is true of a value that is one of two, at the start of a block; `None` if that is all that `ours` says.
    #[inline(always)]
    fn join(&self, block: usize, state: &State, [ours, theirs]: [&Value; 2], in_loop: bool) -> Option<Value> {
        let has_same_views = ours.views.is_empty() && theirs.views.is_empty() || ours.views == theirs.views;
        let is_alike = (ours.base, ours.stride) == (theirs.base, theirs.stride) && has_same_views;
        if is_alike && (ours.offset == theirs.offset || ours.base == Base::Unknown) {
            return None;
        }
        let first = self.graph.blocks[block].instructions.clone().next();
        Some(self.join_unlike(first, state, [ours, theirs], in_loop))
    }

    #[inline(never)]
    fn join_unlike(&self, index: Option<usize>, state: &State, [ours, theirs]: [&Value; 2], in_loop: bool) -> Value {
        let types = &self.program.types;
        let is_number = |value: &Value| value.base == Base::Number && value.views.is_empty();
        match (ours.is_null(), theirs.is_null()) {
            (true, _) if !is_number(theirs) => return *theirs,
            (_, true) if !is_number(ours) => return *ours,
            _ => {}
        }
        let distance = ours.offset.abs_diff(theirs.offset);
        if ours.base == theirs.base && (in_loop || distance == 0 || !ours.is_anchored()) {
            let stride = ours.stride.gcd(&theirs.stride).gcd(&distance.try_into().unwrap_or(1));
            return Value { stride, views: types.join(ours.views, theirs.views, in_loop), ..*ours };
        }
        let views_of = |value| self.views_of(index, state, value);
        let views = if ours.is_blank() || theirs.is_blank() {
            Views::default()
        } else {
            types.join(views_of(ours), views_of(theirs), in_loop)
        };
        match (ours.base, theirs.base) {
            (Base::Frame, Base::Frame) => Value { base: Base::Frame, offset: SOMEWHERE, ..Value::pointer(views) },
            (Base::Distance, _) | (_, Base::Distance) => Value::any(Base::Distance),
            _ => Value::pointer(views),
        }
    }
}

fn is_meeting(block: &Block) -> bool {
    block.predecessors.len() + usize::from(block.is_root) > 1
}

/// Link-time optimisation and dwz leave units whose language says little, so C++ is anything but C and Rust.
pub fn is_cxx(unit: Option<&Unit<'_>>) -> bool {
    let others = [dw::DW_LANG_C, dw::DW_LANG_C89, dw::DW_LANG_C99, dw::DW_LANG_C11, dw::DW_LANG_C17, dw::DW_LANG_Rust];
    !unit.and_then(Unit::language).is_some_and(|language| others.contains(&language))
}
