//! How to get from the registers at one instruction to those of the caller.
//!
//! Nearly every rule is a register plus an offset, with a few registers saved nearby. Those are stored inline and
//! applied in place. The rest keep DWARF's whole generality, on the heap. Applying a rule never allocates.

use std::sync::Arc;

use gimli::{EndianSlice, Evaluation, EvaluationResult, LittleEndian, Value};

use super::machine::{Machine, Memory, Registers};

/// arm64's callee-saved registers and its link register.
const MAX_SAVED: usize = 12;
const WORD: i64 = 8;
/// Real expressions have about ten operations, and no loops.
const MAX_OPERATIONS: u32 = 256;

/// The way from one instruction to its caller. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule(Kind);

/// The canonical frame address, which is the stack pointer before the call, as a register plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cfa {
    /// The register's DWARF number.
    pub register: u8,
    /// What to add to it.
    pub offset: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Compact(Compact),
    General(Arc<General>),
    /// The thread's first frame, which has no caller.
    Outermost,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Compact {
    cfa: Cfa,
    count: u8,
    registers: [u8; MAX_SAVED],
    /// Where each of `registers` is saved, in words from the frame address.
    slots: [i16; MAX_SAVED],
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct General {
    pub(super) cfa: FrameAddress,
    pub(super) registers: Vec<(u8, Recovery)>,
    pub(super) return_column: u8,
    /// Whether the caller was interrupted by a signal, and made no call.
    pub(super) signal: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum FrameAddress {
    Plain(Cfa),
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Recovery {
    Lost,
    AtOffset(i64),
    Offset(i64),
    Register(u8),
    AtExpression(Box<[u8]>),
    Expression(Box<[u8]>),
}

impl Rule {
    pub(super) const OUTERMOST: Self = Self(Kind::Outermost);

    pub(super) fn new(rule: General, machine: &Machine) -> Self {
        if rule.registers.iter().any(|(register, how)| *register == rule.return_column && matches!(how, Recovery::Lost))
        {
            return Self::OUTERMOST;
        }
        Self(rule.compact(machine).map_or_else(|| Kind::General(Arc::new(rule)), Kind::Compact))
    }

    /// The frame address, unless it takes an expression to compute or this is a thread's first frame.
    pub fn cfa(&self) -> Option<Cfa> {
        match &self.0 {
            Kind::Compact(rule) => Some(rule.cfa),
            Kind::General(rule) => rule.cfa.plain(),
            Kind::Outermost => None,
        }
    }

    pub(super) fn is_signal(&self) -> bool {
        matches!(&self.0, Kind::General(rule) if rule.signal)
    }

    /// The stack pointer of a frame that keeps its frame record at `fp`.
    pub(super) fn sp_from_fp(&self, machine: &Machine, fp: u64) -> Option<u64> {
        let Kind::Compact(rule) = &self.0 else { return None };
        let saved = rule.registers[..rule.count.into()].iter().position(|&register| register == machine.fp)?;
        fp.checked_add_signed(-i64::from(rule.slots[saved]) * WORD - i64::from(rule.cfa.offset))
    }

    /// Turns the registers into the caller's, and returns its address, which is zero if there is no caller.
    #[inline]
    pub(super) fn apply(&self, registers: &mut Registers, memory: Memory<'_>) -> Option<u64> {
        match &self.0 {
            Kind::Compact(rule) => rule.apply(registers, memory),
            Kind::General(rule) => rule.apply(registers, memory),
            Kind::Outermost => Some(0),
        }
    }
}

impl Cfa {
    #[inline]
    fn value(self, registers: &Registers) -> Option<u64> {
        registers.get(self.register)?.checked_add_signed(self.offset.into())
    }
}

impl FrameAddress {
    fn plain(&self) -> Option<Cfa> {
        match self {
            Self::Plain(cfa) => Some(*cfa),
            Self::Expression(_) => None,
        }
    }
}

impl Compact {
    #[inline]
    fn apply(&self, registers: &mut Registers, memory: Memory<'_>) -> Option<u64> {
        let machine = registers.machine;
        let cfa = self.cfa.value(registers)?;
        registers.set(machine.pc, None);
        for (&register, &slot) in self.registers.iter().zip(&self.slots).take(self.count.into()) {
            restore(registers, register, cfa.wrapping_add_signed(i64::from(slot) * WORD), memory);
        }
        let caller = registers.get(machine.return_column());
        registers.known &= machine.preserved;
        registers.set(machine.sp, Some(cfa));
        caller
    }
}

/// Loads a saved register. GCC's epilogues pop registers without saying so: a slot below the sampled stack
/// pointer means that the register already holds the caller's value.
#[inline]
fn restore(registers: &mut Registers, register: u8, slot: u64, memory: Memory<'_>) {
    if slot >= memory.start {
        registers.set(register, memory.word(slot));
    }
}

impl General {
    fn compact(&self, machine: &Machine) -> Option<Compact> {
        let column = machine.return_column();
        if self.signal || self.return_column != column {
            return None;
        }
        let mut rule = Compact { cfa: self.cfa.plain()?, count: 0, registers: [0; _], slots: [0; _] };
        for &(register, ref how) in &self.registers {
            let &Recovery::AtOffset(offset) = how else { return None };
            if offset % WORD != 0 || register != column && machine.preserved >> register & 1 == 0 {
                return None;
            }
            *rule.registers.get_mut(usize::from(rule.count))? = register;
            rule.slots[usize::from(rule.count)] = i16::try_from(offset / WORD).ok()?;
            rule.count += 1;
        }
        Some(rule)
    }

    #[inline(never)]
    fn apply(&self, registers: &mut Registers, memory: Memory<'_>) -> Option<u64> {
        let machine = registers.machine;
        let callee = registers.clone();
        let cfa = match &self.cfa {
            FrameAddress::Plain(cfa) => cfa.value(&callee),
            FrameAddress::Expression(code) => evaluate(code, None, &callee, memory),
        }?;
        registers.set(machine.pc, None);
        registers.set(machine.sp, Some(cfa));
        let mut kept = machine.preserved | 1 << machine.sp;
        // GCC says that a realigned frame's registers are saved at the frame pointer, even once that is the caller's.
        let frame = callee.get(machine.sp).unwrap_or(0)..cfa;
        let has_left = !self.signal && callee.get(machine.fp).is_some_and(|fp| !frame.contains(&fp));
        let at_fp = gimli::DW_OP_breg0.0 + machine.fp;
        for &(register, ref how) in &self.registers {
            let computed = |code| evaluate(code, Some(cfa), &callee, memory);
            match how {
                Recovery::Lost => registers.set(register, None),
                Recovery::AtOffset(offset) => restore(registers, register, cfa.wrapping_add_signed(*offset), memory),
                Recovery::Offset(offset) => registers.set(register, cfa.checked_add_signed(*offset)),
                Recovery::Register(other) => registers.set(register, callee.get(*other)),
                Recovery::AtExpression(code) if has_left && code.first() == Some(&at_fp) => {}
                Recovery::AtExpression(code) => registers.set(register, computed(code).and_then(|at| memory.word(at))),
                Recovery::Expression(code) => registers.set(register, computed(code)),
            }
            kept |= 1 << register;
        }
        let caller = registers.get(self.return_column);
        // A return address serves once: left in its register, it would be the next frame's caller too.
        registers.known &= kept;
        registers.set(self.return_column, None);
        caller
    }
}

type Code<'a> = EndianSlice<'a, LittleEndian>;

struct OnStack;

impl<'a> gimli::EvaluationStorage<Code<'a>> for OnStack {
    type Stack = [Value; 16];
    type ExpressionStack = [(Code<'a>, Code<'a>); 0];
    type Result = [gimli::Piece<Code<'a>>; 1];
}

/// The value that a DWARF expression leaves on top of its stack.
fn evaluate(code: &[u8], initial: Option<u64>, registers: &Registers, memory: Memory<'_>) -> Option<u64> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = Evaluation::<_, OnStack>::new_in(Code::new(code, LittleEndian), encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(initial) = initial {
        evaluation.set_initial_value(initial);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(registers.get(register.0.try_into().ok()?)?))
            }
            EvaluationResult::RequiresMemory { address, size, .. } => {
                let mut word = [0; 8];
                word.get_mut(..size.into())?.copy_from_slice(memory.bytes_from(address)?.get(..size.into())?);
                evaluation.resume_with_memory(Value::Generic(u64::from_le_bytes(word)))
            }
            _ => return None,
        };
    }
}
