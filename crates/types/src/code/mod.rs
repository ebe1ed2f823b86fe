//! A function's instructions in one small form, the same for every architecture.
//!
//! An instruction is at most one memory access, a few steps on general registers, and where control goes next. The
//! address of the access is taken before the steps run. What a lifter does not understand, it forgets.

mod arm64;
mod bits;
mod graph;
mod x86;

use std::ops::Range;

pub use graph::{Block, Few, Graph};
use perfx_binary::{Arch, ElfAddress};

/// The size of a pointer, and of a general register.
pub const WORD: u8 = 8;

/// A general register, by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u8);

impl Register {
    pub fn bit(self) -> u64 {
        1 << self.0
    }
}

/// What the analysis knows of an architecture and its calling convention.
pub struct Machine {
    lift: fn(&[u8], ElfAddress, &mut Code),
    /// Follows the real registers, and holds a value from one step of an instruction to the next.
    pub scratch: Register,
    pub sp: Register,
    /// The stack pointer at a function's entry, from the canonical frame address.
    pub entry_sp: i64,
    pub arguments: &'static [Register],
    pub results: [Register; 2],
    /// The registers that a call may change.
    pub volatile: u64,
}

impl Machine {
    pub fn of(arch: Arch) -> Option<&'static Self> {
        match arch {
            Arch::X86_64 => Some(&x86::MACHINE),
            Arch::Arm64 => Some(&arm64::MACHINE),
            _ => None,
        }
    }

    /// The general register with a DWARF number.
    pub fn register(&self, number: u16) -> Option<Register> {
        u8::try_from(number).ok().filter(|&number| number < self.scratch.0).map(Register)
    }
}

/// What the displacement of an address counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Zero,
    /// The displacement is an ELF address.
    Image,
    /// The thread pointer.
    Thread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub origin: Origin,
    pub base: Option<Register>,
    /// With its scale.
    pub index: Option<(Register, u8)>,
    pub displacement: i64,
}

impl Address {
    fn at(origin: Origin, displacement: i64) -> Self {
        Self { origin, base: None, index: None, displacement }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub address: Address,
    /// In bytes; 0 for a prefetch, which has none.
    pub size: u16,
    pub reads: bool,
    pub writes: bool,
    /// Whether the instruction takes the bytes for a floating-point number, if that shows.
    pub is_float: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    Constant(i64),
    /// What is this many bytes into the instruction's access.
    Memory(u8),
    /// An address itself.
    Address(Address),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// The left operand.
    Copy,
    Add,
    Subtract,
    Multiply,
    ShiftRight,
    And,
    Or,
    /// Either operand.
    Select,
    /// Anything else that gives a number.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Only the lowest `width` bytes of the result count.
    Set {
        to: Register,
        operator: Operator,
        left: Operand,
        right: Operand,
        width: u8,
    },
    /// Writes a whole register this many bytes into the instruction's access.
    Store(u8, Operand),
    Push(Operand),
    Pop(Register),
    /// A set of registers get unknown values.
    Forget(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Direct(ElfAddress),
    Indirect(Operand),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump(Target),
    /// Jumps, or goes on.
    Branch(ElfAddress),
    Call(Target),
    Return,
    /// A trap, or no valid instruction.
    Stop,
}

/// What else matters about an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// It does nothing, and may be there only to align what follows.
    Padding,
    /// It pushes, pops, calls or returns.
    Stack,
    /// A comparison that processors run as one with a conditional jump after it.
    Fusing,
    /// It repeats, and an interrupt leaves it unfinished.
    Repeating,
    Invalid,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: ElfAddress,
    pub size: u8,
    pub kind: Kind,
    pub flow: Flow,
    pub access: Option<Access>,
    /// The set of registers that its steps change.
    pub changes: u64,
    steps: Range<u32>,
}

impl Instruction {
    pub fn end(&self) -> ElfAddress {
        ElfAddress(self.address.0.wrapping_add(self.size.into()))
    }
}

/// The instructions of a function, in address order.
pub struct Code {
    pub machine: &'static Machine,
    pub instructions: Vec<Instruction>,
    /// The address of each stretch, and its part of `indexes`.
    stretches: Vec<(u64, Range<usize>)>,
    /// For each byte of a stretch and for its end, the first instruction that does not start before it.
    indexes: Vec<u32>,
    steps: Vec<Step>,
}

impl Code {
    pub fn new(machine: &'static Machine) -> Self {
        Self { machine, instructions: Vec::new(), stretches: Vec::new(), indexes: Vec::new(), steps: Vec::new() }
    }

    /// Adds a stretch that comes after all earlier ones.
    pub fn lift(&mut self, bytes: &[u8], start: ElfAddress) {
        let (likely, first, base) = (bytes.len() / 4 + 1, self.instructions.len(), self.indexes.len());
        self.instructions.reserve(likely);
        self.steps.reserve(likely);
        (self.machine.lift)(bytes, start, self);
        let offsets = self.instructions[first..].iter().map(|found| found.address.0.wrapping_sub(start.0) as usize);
        self.indexes.reserve(bytes.len() + 1);
        for (offset, index) in offsets.chain([bytes.len()]).zip(first as u32..) {
            self.indexes.resize(base + offset + 1, index);
        }
        self.stretches.push((start.0, base..self.indexes.len()));
    }

    pub fn steps(&self, instruction: &Instruction) -> &[Step] {
        &self.steps[instruction.steps.start as usize..instruction.steps.end as usize]
    }

    /// The instruction that starts at an address.
    pub fn index_at(&self, address: ElfAddress) -> Option<usize> {
        Some(self.first_from(address.0))
            .filter(|&index| self.instructions.get(index).is_some_and(|it| it.address == address))
    }

    /// The instructions that start in a range.
    pub fn indexes_in(&self, range: &Range<u64>) -> Range<usize> {
        self.first_from(range.start)..self.first_from(range.end)
    }

    /// The first instruction that does not start before an address.
    fn first_from(&self, address: u64) -> usize {
        let before = &self.stretches[..self.stretches.partition_point(|&(start, _)| start <= address)];
        let Some((start, part)) = before.last() else { return 0 };
        self.indexes[part.start + (address - start).min(part.len() as u64 - 1) as usize] as usize
    }

    fn set(&mut self, to: Register, operator: Operator, [left, right]: [Operand; 2], width: u8) {
        self.steps.push(Step::Set { to, operator, left, right, width });
    }

    fn copy(&mut self, to: Register, from: Operand, width: u8) {
        self.set(to, Operator::Copy, [from, Operand::Unknown], width);
    }

    /// Makes an instruction of the steps since the last one.
    fn finish(&mut self, address: ElfAddress, size: u8, kind: Kind, flow: Flow, access: Option<Access>) {
        let start = self.instructions.last().map_or(0, |last| last.steps.end);
        let changed = |step: &Step| match *step {
            Step::Set { to, .. } => to.bit(),
            Step::Store(..) => 0,
            Step::Push(_) => self.machine.sp.bit(),
            Step::Pop(to) => self.machine.sp.bit() | to.bit(),
            Step::Forget(registers) => registers,
        };
        let by_call = if matches!(flow, Flow::Call(_)) { self.machine.volatile } else { 0 };
        let changes = self.steps[start as usize..].iter().fold(by_call, |all, step| all | changed(step));
        let steps = start..self.steps.len() as u32;
        self.instructions.push(Instruction { address, size, kind, flow, access, changes, steps });
    }
}

/// The lowest `count` bits.
pub fn low_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}
