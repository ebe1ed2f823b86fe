//! The values of all registers and stack slots at one instruction.

use std::cell::RefCell;

use smallvec::SmallVec;

use super::value::{Base, Term, Value};
use crate::code::{Machine, Register, WORD};

/// How many stack slots are followed.
const MOST_SLOTS: usize = 192;
/// Few functions have more states at once.
const MOST_SPARES: usize = 512;
/// The symbols below this name the values that a state has where paths meet.
pub const FIRST_NEW_SYMBOL: u32 = 1024;

pub struct State {
    registers: Vec<Value>,
    /// Words in the frame, by ascending offset from the canonical frame address.
    slots: Vec<(i64, Value)>,
}

thread_local! {
    /// The memory of states that were dropped. Registers are too large for the allocator's quick way.
    static SPARES: RefCell<Vec<Memory>> = const { RefCell::new(Vec::new()) };
}

type Memory = (Vec<Value>, Vec<(i64, Value)>);

impl Clone for State {
    fn clone(&self) -> Self {
        let (mut registers, mut slots) = SPARES.with_borrow_mut(Vec::pop).unwrap_or_default();
        registers.clone_from(&self.registers);
        slots.clone_from(&self.slots);
        Self { registers, slots }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let memory = (std::mem::take(&mut self.registers), std::mem::take(&mut self.slots));
        SPARES.with_borrow_mut(|spares| spares.extend((spares.len() < MOST_SPARES).then_some(memory)));
    }
}

impl std::ops::Index<Register> for State {
    type Output = Value;

    fn index(&self, register: Register) -> &Value {
        &self.registers[usize::from(register.0)]
    }
}

impl std::ops::IndexMut<Register> for State {
    fn index_mut(&mut self, register: Register) -> &mut Value {
        &mut self.registers[usize::from(register.0)]
    }
}

impl State {
    pub fn blank(machine: &Machine) -> Self {
        let unknown = |number: u8| Value { term: Term::of(number.into()), ..Value::any(Base::Unknown) };
        Self { registers: (0..=machine.scratch.0).map(unknown).collect(), slots: Vec::new() }
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.registers.iter_mut().chain(self.slots.iter_mut().map(|(_, value)| value))
    }

    pub fn slot(&self, offset: i64) -> Option<&Value> {
        self.slots.binary_search_by_key(&offset, |&(offset, _)| offset).ok().map(|index| &self.slots[index].1)
    }

    pub fn set_slot(&mut self, offset: i64, value: Value) {
        match self.slots.binary_search_by_key(&offset, |&(offset, _)| offset) {
            Ok(index) => self.slots[index].1 = value,
            Err(index) if self.slots.len() < MOST_SLOTS => self.slots.insert(index, (offset, value)),
            Err(_) => {}
        }
    }

    /// Forgets what some bytes of the frame held. Nothing but an overflow changes the canary.
    pub fn clear(&mut self, offset: i64, size: i64) {
        let changed = offset.saturating_sub(i64::from(WORD) - 1)..offset.saturating_add(size);
        self.slots.retain(|(at, value)| !changed.contains(at) || value.base == Base::Canary && *at != offset);
    }

    /// Keeps what is also true of `other`, and returns whether that changed anything.
    ///
    /// Values are given symbols anew: two share one if they differ by the same constant in both states, and it is the
    /// position of the first of them. So no symbol outlives a round of a loop, and equal knowledge compares equal.
    pub fn meet(&mut self, other: &Self, join: impl Fn(&Value, &Value) -> Option<Value>) -> bool {
        let mut meeting = Meeting { classes: SmallVec::new(), seen: 0, changed: false, join };
        for (ours, theirs) in self.registers.iter_mut().zip(&other.registers) {
            meeting.meet(ours, theirs, false);
        }
        let count = self.slots.len();
        let mut others = other.slots.iter().peekable();
        self.slots.retain_mut(|(offset, ours)| {
            while others.next_if(|(at, _)| at < offset).is_some() {}
            others.next_if(|(at, _)| at == offset).is_some_and(|(_, theirs)| meeting.meet(ours, theirs, true))
        });
        meeting.changed || self.slots.len() != count
    }
}

/// A value's multiple of a symbol in each of two states, and how its deltas differ.
type Class = (u64, u64, i32);

/// Two states on their way to being one.
struct Meeting<Join> {
    /// Of each value so far, with its own delta.
    classes: SmallVec<[(Class, i32); 64]>,
    /// Most symbols stand once, which a bit for each tells without a search.
    seen: u64,
    changed: bool,
    join: Join,
}

impl<Join: Fn(&Value, &Value) -> Option<Value>> Meeting<Join> {
    /// Returns whether the value is kept.
    #[inline(always)]
    fn meet(&mut self, ours: &mut Value, theirs: &Value, may_drop: bool) -> bool {
        let (a, b, classes) = (ours.term, theirs.term, &mut self.classes);
        let multiple = |term: Term| u64::from(term.symbol) << 32 | u64::from(term.factor as u32);
        let class = (multiple(a), multiple(b), a.delta.wrapping_sub(b.delta));
        let bit = 1 << (a.symbol % 64);
        let first = if self.seen & bit == 0 { None } else { classes.iter().position(|&(known, _)| known == class) };
        self.seen |= bit;
        if let Some(value) = (self.join)(ours, theirs) {
            let value = Value { term: a, ..value };
            self.changed |= std::mem::replace(ours, value) != value;
        }
        if may_drop && first.is_none() && ours.is_blank() {
            return false;
        }
        ours.term = match first {
            Some(first) => Term { delta: a.delta.wrapping_sub(classes[first].1), ..Term::of(first as u32) },
            None => Term::of(classes.len() as u32),
        };
        classes.push((class, a.delta));
        self.changed |= ours.term != a;
        true
    }
}
