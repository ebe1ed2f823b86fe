//! What the unwinder knows of each architecture, and the state of one frame. Registers go by their DWARF numbers.

use super::Cfa;
use crate::Arch;

/// The registers that are followed: all general ones, and the program counter.
pub(super) const REGISTER_COUNT: usize = 33;

pub(super) struct Machine {
    pub(super) pc: u8,
    pub(super) sp: u8,
    pub(super) fp: u8,
    /// Where a call leaves the return address, if not on the stack.
    pub(super) link: Option<u8>,
    /// The set of registers that a function hands back as it got them.
    pub(super) preserved: u64,
    /// The register for each bit of a sample's register mask, as the kernel's `asm/perf_regs.h` orders them.
    sampled: &'static [u8],
}

/// Flags and segment registers, which no rule refers to.
const UNUSED: u8 = u8::MAX;

pub(super) static X86_64: Machine = Machine {
    pc: 16,
    sp: 7,
    fp: 6,
    link: None,
    preserved: 1 << 3 | 1 << 6 | 0xf << 12,
    sampled: &[
        0, 3, 2, 1, 4, 5, 6, 7, 16, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, 8, 9, 10, 11, 12, 13, 14,
        15,
    ],
};

pub(super) static ARM64: Machine = Machine {
    pc: 32,
    sp: 31,
    fp: 29,
    link: Some(30),
    preserved: 0x7ff << 19,
    sampled: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29,
        30, 31, 32,
    ],
};

impl Machine {
    pub(super) fn of(arch: Arch) -> Option<&'static Self> {
        match arch {
            Arch::X86_64 => Some(&X86_64),
            Arch::Arm64 => Some(&ARM64),
            _ => None,
        }
    }

    /// The frame address of a function that has put nothing on the stack.
    pub(super) fn bare_frame(&self) -> Cfa {
        Cfa { register: self.sp, offset: if self.link.is_some() { 0 } else { 8 } }
    }

    /// The register whose rule gives the return address, by the ABI's convention.
    pub(super) fn return_column(&self) -> u8 {
        self.link.unwrap_or(self.pc)
    }
}

/// The user registers of a thread.
#[derive(Clone)]
pub struct Registers {
    pub(super) machine: &'static Machine,
    /// The set of registers whose values hold.
    pub(super) known: u64,
    values: [u64; REGISTER_COUNT],
}

impl Registers {
    /// From an event's `sample_regs_user` mask and a sample's values, one for each bit of it, of a 64-bit process.
    /// `None` for an architecture that cannot be unwound, or without the program counter.
    pub fn from_sample(arch: Arch, mask: u64, values: impl IntoIterator<Item = u64>) -> Option<Self> {
        let machine = Machine::of(arch)?;
        let mut registers = Self { machine, known: 0, values: [0; REGISTER_COUNT] };
        let present = machine.sampled.iter().enumerate().filter(|&(bit, _)| mask >> bit & 1 != 0);
        for ((_, &register), value) in present.zip(values) {
            registers.set(register, Some(value));
        }
        registers.get(machine.pc).map(|_| registers)
    }

    /// The address of the instruction that the thread was about to run.
    pub fn pc(&self) -> u64 {
        self.values[usize::from(self.machine.pc)]
    }

    #[inline]
    pub(super) fn get(&self, register: u8) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known >> register & 1 != 0)
    }

    #[inline]
    pub(super) fn set(&mut self, register: u8, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
        }
    }
}

/// The copy of a stack, which starts at the sampled stack pointer.
#[derive(Clone, Copy)]
pub(super) struct Memory<'a> {
    pub(super) start: u64,
    pub(super) bytes: &'a [u8],
}

impl Memory<'_> {
    /// Brings the next stretch into the processor's cache, and returns where it ends. A copy is seldom there, and
    /// each frame's place depends on the last, so a walk by itself would wait for one line after the other.
    pub(super) fn fetch_from(&self, address: u64) -> u64 {
        const LINE: usize = 64;
        const STRETCH: usize = 4096;
        let lines = self.bytes_from(address).unwrap_or_default().iter().take(STRETCH).step_by(LINE);
        std::hint::black_box(lines.fold(0, |all, byte| all | byte));
        address.saturating_add(STRETCH as u64)
    }

    #[inline]
    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.bytes_from(address)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    /// What the copy has from an address on. Its very end still counts as inside.
    #[inline]
    pub(super) fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        self.bytes.get(usize::try_from(address.checked_sub(self.start)?).ok()?..)
    }
}
