//! Runs the instructions of one block on a state.

use gimli::constants as dw;
use perfx_binary::{ElfAddress, Slot};

use super::Function;
use super::state::{FIRST_NEW_SYMBOL, State};
use super::value::{Base, Term, Value};
use crate::code::{Address, Flow, Instruction, Operand, Operator, Origin, Register, Step, Target, WORD};
use crate::types::{Extent, Shape, View, Views};
use crate::variables::{Callee, Fact};

/// How much of the frame a callee may change through a pointer to no known variable.
const UNKNOWN_OBJECT: i64 = 64;
/// A realigned stack pointer gets a stretch of frame offsets to itself, far from all others.
const STRETCH: i64 = 1 << 32;

pub struct Run<'r, 'f, 'u, 'a> {
    function: &'r Function<'f, 'u, 'a>,
    block: usize,
    pub state: State,
    /// Those of the function's triggers that are still to come.
    triggers: &'r [(u32, u32)],
    /// For the next new value. It depends only on the instruction and the step.
    symbol: u32,
    /// If it is there, it collects the view that each symbol is found to have.
    pub lessons: Option<Vec<(u32, View)>>,
    /// The lessons of an earlier run of the block, so that an access can use what is said only after it.
    hindsight: &'r [(u32, View)],
}

impl<'r, 'f, 'u, 'a> Run<'r, 'f, 'u, 'a> {
    pub fn new(function: &'r Function<'f, 'u, 'a>, block: usize, state: State) -> Self {
        let triggers = &function.triggers[function.first_triggers[block] as usize..];
        Self { function, block, state, triggers, symbol: 0, lessons: None, hindsight: &[] }
    }

    pub fn with_hindsight(mut self, lessons: &'r [(u32, View)]) -> Self {
        self.hindsight = lessons;
        for value in self.state.values_mut() {
            *value = recall(self.function, lessons, *value);
        }
        self
    }

    pub fn step(&mut self, index: usize) {
        self.arrive(index);
        self.execute(index);
    }

    /// Takes in what DWARF says just before an instruction.
    pub fn arrive(&mut self, index: usize) {
        let function = self.function;
        let address = function.code.instructions[index].address;
        if index == function.graph.blocks[self.block].instructions.start {
            if self.state[function.code.machine.sp].exactly(Base::Frame).is_none() {
                function.frame_from_tables(&mut self.state, address);
                self.keep_stack(index);
            }
            let live = function.live[self.block].iter().map(|&fact| &function.variables.facts[fact as usize]);
            live.filter(|fact| fact.range.start < address.0).for_each(|fact| self.apply(fact));
        }
        while let Some((&(_, fact), rest)) = self.triggers.split_first().filter(|(next, _)| next.0 as usize <= index) {
            self.apply(&function.variables.facts[fact as usize]);
            self.triggers = rest;
        }
    }

    fn apply(&mut self, fact: &Fact) {
        let holder = match fact.slot {
            None => self.function.register_of(fact.anchor).map(|register| self.state[register]),
            Some(slot) => {
                let frame = self.function.frame_offset(&self.state, fact.anchor);
                frame.and_then(|frame| self.state.slot(frame.wrapping_add(slot)).copied())
            }
        };
        if let Some(holder) = holder {
            self.learn(&holder, fact.view);
        }
    }

    /// Gives a view to a value, wherever it is held.
    fn learn(&mut self, holder: &Value, view: View) {
        // The stack pointer is a constant away from every variable, so those are found by their offsets instead.
        let is_fixed = holder.stride == 0 && holder.base != Base::Image;
        if is_fixed || holder.views.iter().any(|known| known == view) {
            return;
        }
        let (function, term) = (self.function, holder.term);
        if let Some(lessons) = self.lessons.as_mut().filter(|_| term.factor == 1) {
            lessons.extend(view.moved(-i64::from(term.delta), 0).map(|view| (term.symbol, view)));
        }
        let is_alias = |value: &&mut Value| {
            (value.term.symbol, value.term.factor, value.base) == (term.symbol, term.factor, holder.base)
        };
        for value in self.state.values_mut().filter(is_alias) {
            if let Some(view) = view.moved(i64::from(value.term.delta) - i64::from(term.delta), 0) {
                value.views = function.add_view(value.views, view);
            }
        }
    }

    /// What a value is passed, stored or returned as. That may be a base class, or follow a cast, so it counts only
    /// where no struct is known.
    fn hint(&mut self, register: Register, views: Views) {
        let (types, holder) = (&self.function.program.types, self.state[register]);
        if holder.is_anchored() || holder.views.iter().any(|view| types.record(view.ty).is_some()) {
            return;
        }
        for view in views.iter() {
            let is_record = types.record(view.ty).is_some();
            self.learn(&holder, if is_record { view } else { View { extent: Extent::One, ..view } });
        }
    }

    pub fn address(&self, address: &Address) -> Value {
        let program = self.function.program;
        let start = match address.origin {
            Origin::Zero => program.base_of(address.displacement),
            Origin::Image => Base::Image,
            Origin::Thread => Base::Thread,
        };
        let mut value = Value::at(start, address.displacement);
        if let Some(base) = address.base {
            value = value.add(self.state[base]);
        }
        address.index.map_or(value, |(index, scale)| value.add(self.state[index].times(scale.into())))
    }

    pub fn execute(&mut self, index: usize) {
        let code = &self.function.code;
        let (instruction, machine) = (&code.instructions[index], code.machine);
        let address = instruction.access.map(|access| self.address(&access.address));
        let stored = instruction.access.filter(|access| access.writes).map(|access| access.size);
        let mut overwritten = address.and_then(|address| address.exactly(Base::Frame)).zip(stored);
        for (number, step) in (0..).zip(code.steps(instruction)) {
            self.symbol = first_symbol(index, number);
            if let (Step::Store(..), Some((offset, size))) = (step, overwritten) {
                self.state.clear(offset, size.into());
                overwritten = None;
            }
            self.take(index, step, address.as_ref());
        }
        if let Some((offset, size)) = overwritten {
            self.state.clear(offset, size.into());
        }
        self.symbol = first_symbol(index, 7);
        match instruction.flow {
            Flow::Call(target) => self.call(index, instruction, target, address.as_ref()),
            Flow::Return => self.hint(machine.results[0], self.function.results[0]),
            _ => {}
        }
        if instruction.changes & machine.scratch.bit() != 0 {
            self.set(machine.scratch, Value::any(Base::Unknown));
        }
        if instruction.changes & machine.sp.bit() != 0 {
            self.keep_stack(index);
        }
    }

    /// After an alignment or an `alloca`, the stack pointer is still the way to the variables that follow it.
    fn keep_stack(&mut self, index: usize) {
        let sp = &mut self.state[self.function.code.machine.sp];
        if sp.exactly(Base::Frame).is_none() {
            *sp = Value {
                term: Term::of(first_symbol(index, 6)),
                ..Value::at(Base::Frame, -STRETCH * (index as i64 + 1))
            };
        }
    }

    fn take(&mut self, index: usize, step: &Step, address: Option<&Value>) {
        let (sp, word) = (self.function.code.machine.sp, i64::from(WORD));
        match *step {
            Step::Set { to, operator, left, right, width } => {
                let left = self.operand(index, left, address, width);
                let value = match operator {
                    Operator::Copy => left,
                    _ => self.compute(index, operator, left, self.operand(index, right, address, width)),
                };
                self.set(
                    to,
                    if width == WORD {
                        value
                    } else if width == 4 {
                        value.narrowed()
                    } else {
                        Value::any(Base::Number)
                    },
                );
            }
            Step::Store(offset, from) => {
                let Some(address) = address.map(|address| address.plus(offset.into())) else { return };
                match (address.exactly(Base::Frame), from) {
                    (Some(offset), _) => self.store(offset, self.operand(index, from, None, WORD)),
                    (None, Operand::Register(from)) if self.state[from].is_blank() => {
                        self.hint(from, self.function.pointees(index, &self.state, &address));
                    }
                    _ => {}
                }
            }
            Step::Push(from) => {
                let value = self.operand(index, from, address, WORD);
                self.state[sp] = self.state[sp].plus(-word);
                self.store(self.state[sp].offset, value);
            }
            Step::Pop(to) => {
                let top = self.state[sp];
                let value = top.exactly(Base::Frame).and_then(|offset| self.state.slot(offset).copied());
                self.state[sp] = top.plus(word);
                self.set(to, value.unwrap_or(Value::any(Base::Unknown)));
            }
            Step::Forget(registers) => self.forget(registers),
        }
    }

    fn store(&mut self, offset: i64, value: Value) {
        let value = self.named(value, 63);
        self.state.set_slot(offset, value);
    }

    fn forget(&mut self, mut registers: u64) {
        while registers != 0 {
            self.set(Register(registers.trailing_zeros() as u8), Value::any(Base::Unknown));
            registers &= registers - 1;
        }
    }

    #[inline(always)]
    fn set(&mut self, register: Register, value: Value) {
        self.state[register] = self.named(value, register.0);
    }

    /// Gives a new value its symbol.
    #[inline]
    fn named(&self, value: Value, number: u8) -> Value {
        match value.term.factor {
            0 => recall(
                self.function,
                self.hindsight,
                Value { term: Term::of(self.symbol + u32::from(number)), ..value },
            ),
            _ => value,
        }
    }

    #[inline]
    fn operand(&self, index: usize, operand: Operand, address: Option<&Value>, width: u8) -> Value {
        match (operand, address) {
            (Operand::Register(register), _) => self.state[register],
            (Operand::Constant(constant), _) => Value::at(self.function.program.base_of(constant), constant),
            (Operand::Address(address), _) => self.address(&address),
            (Operand::Memory(offset), Some(address)) if width == WORD => {
                self.function.load(index, &self.state, &address.plus(offset.into()))
            }
            _ => Value::any(Base::Unknown),
        }
    }

    fn compute(&self, index: usize, operator: Operator, left: Value, right: Value) -> Value {
        // In a program at a fixed address, a mask can look like an address.
        let constant = right.exactly(Base::Number).or(right.exactly(Base::Image));
        match (operator, constant) {
            (Operator::Copy, _) => left,
            (Operator::Add, _) => left.add(right),
            (Operator::Subtract, _) => left.subtract(right, &self.function.program.types),
            (Operator::Multiply, _) => left.multiply(right),
            (Operator::And, Some(mask)) => left.masked(mask),
            (Operator::Or, Some(bits)) => left.with_bits(bits),
            (Operator::Select, _) => Value {
                term: Term::default(),
                ..self.function.join_unlike(Some(index), &self.state, [&left, &right], false)
            },
            (Operator::ShiftRight, _) => Value::any(Base::Number),
            (Operator::And | Operator::Or | Operator::Other, _) => Value::any(Base::Unknown),
        }
    }

    fn call(&mut self, index: usize, instruction: &Instruction, target: Target, address: Option<&Value>) {
        let (function, machine) = (self.function, self.function.code.machine);
        let slot_in =
            |register| function.program.slot(ElfAddress(self.state[register].exactly(Base::Image)?.cast_unsigned()));
        let block = function.program.thread_block;
        if let Some(Slot::ThreadDescriptor(offset)) = slot_in(machine.results[0]) {
            return self.set(machine.results[0], Value::at(Base::Number, block.wrapping_add_unsigned(offset)));
        }
        let results = match (slot_in(machine.arguments[0]), function.callees.get(&index), target) {
            (Some(Slot::ThreadIndex(offset)), ..) => {
                [Value::at(Base::Thread, block.wrapping_add_unsigned(offset)), Value::any(Base::Unknown)]
            }
            (_, Some(callee), _) => {
                for &(number, views) in &callee.parameters {
                    machine.register(number).into_iter().for_each(|register| self.hint(register, views));
                }
                callee.results.map(Value::pointer)
            }
            (_, None, Target::Indirect(operand)) => self.results_of(&self.operand(index, operand, address, WORD)),
            (_, None, Target::Direct(_)) => [Value::any(Base::Unknown); 2],
        };
        for &argument in machine.arguments {
            if let Some(offset) = self.state[argument].exactly(Base::Frame) {
                self.state.clear(offset, function.room_at(index, &self.state, offset).unwrap_or(UNKNOWN_OBJECT));
            }
        }
        self.forget(self.changed_by(instruction, target));
        machine.results.into_iter().zip(results).for_each(|(register, value)| self.set(register, value));
    }

    /// The registers that may hold something new after a call, and be used.
    fn changed_by(&self, call: &Instruction, target: Target) -> u64 {
        let machine = self.function.code.machine;
        match self.function.unit.and_then(|unit| unit.language()) {
            Some(dw::DW_LANG_Go) => (machine.scratch.bit() - 1) & !machine.sp.bit(),
            Some(dw::DW_LANG_Rust) | None => call.changes,
            // GCC keeps values in registers that it knows a callee to leave alone. Code reads no others afterwards.
            Some(_) if matches!(target, Target::Direct(_)) => 0,
            Some(_) => call.changes,
        }
    }

    fn results_of(&self, pointer: &Value) -> [Value; 2] {
        let types = &self.function.program.types;
        let result =
            |view: View| if let Shape::Function { result } = types.shape(view.ty) { Some(*result) } else { None };
        let callee = pointer
            .views
            .iter()
            .find_map(result)
            .map(|ty| Callee::returning(types, ty, super::is_cxx(self.function.unit)));
        callee.unwrap_or_default().results.map(Value::pointer)
    }
}

/// The first of the 64 symbols that one step of an instruction has.
fn first_symbol(index: usize, step: u32) -> u32 {
    FIRST_NEW_SYMBOL + (index as u32 * 8 + step) * 64
}

#[inline]
fn recall(function: &Function<'_, '_, '_>, lessons: &[(u32, View)], mut value: Value) -> Value {
    for (_, view) in lessons.iter().filter(|(symbol, _)| (*symbol, 1) == (value.term.symbol, value.term.factor)) {
        if let Some(view) = view.moved(value.term.delta.into(), 0) {
            value.views = function.add_view(value.views, view);
        }
    }
    value
}
