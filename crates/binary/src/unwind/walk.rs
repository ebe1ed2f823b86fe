//! The walk from the sampled frame to the thread's first.
//!
//! It always ends, because the stack pointer must stay inside the copy and rise at every step; only an interrupted
//! frame may have taken no stack yet. A caller is believed only if its address lies in code.

use super::Rule;
use super::machine::{Memory, Registers};

/// The sizes of address space that arm64 Linux can be built with. Authentication codes fill the bits above.
const ARM64_ADDRESS_BITS: [u32; 6] = [52, 48, 47, 42, 39, 36];

/// The usual size of a whole stack.
const MAX_FRAME_SIZE: u64 = 8 << 20;

/// One frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The virtual address at which the frame goes on.
    pub address: u64,
    /// Whether no call precedes the address: in the sampled frame, a signal's trampoline and the frame that the
    /// signal interrupted. Other frames are to be looked up at their address minus one.
    pub exact: bool,
}

/// How far a walk got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stack {
    /// To the thread's first frame.
    Whole,
    /// To the end of the copy, or to a frame whose caller cannot be found.
    Cut,
}

/// What is at a virtual address.
#[derive(Clone, Copy, Debug)]
pub enum Place<'a> {
    /// No executable mapping.
    NotCode,
    /// Code, and its rule; JIT code and that of a missing file has none.
    Code(Option<&'a Rule>),
}

/// The address space of the sampled process, at the time of the sample.
pub trait ProcessCode {
    /// What is at this very address: the unwinder has already stepped back into the call instruction.
    fn at(&mut self, address: u64) -> Place<'_>;
}

/// One step from a frame to its caller.
pub(super) struct Step<'a> {
    /// The frame's stack pointer.
    pub(super) sp: u64,
    pub(super) has_rule: bool,
    /// The caller's address, not yet checked, and its registers.
    pub(super) caller: Option<u64>,
    pub(super) registers: &'a Registers,
}

/// Appends the frames of a sample to `frames`, the sampled one first and always. `stack` is the valid part of the
/// copy, from the stack pointer up.
pub fn unwind(registers: Registers, stack: &[u8], code: &mut impl ProcessCode, frames: &mut Vec<Frame>) -> Stack {
    walk(registers, stack, code, frames, |_| true)
}

/// As [`unwind`], but it stops before the first caller that `goes_on` declines.
#[inline]
pub(super) fn walk(
    mut registers: Registers,
    stack: &[u8],
    code: &mut impl ProcessCode,
    frames: &mut Vec<Frame>,
    mut goes_on: impl FnMut(Step) -> bool,
) -> Stack {
    let machine = registers.machine;
    let mut frame = Frame { address: registers.pc(), exact: true };
    let Some(mut sp) = registers.get(machine.sp) else {
        frames.push(frame);
        return Stack::Cut;
    };
    let memory = Memory { start: sp, bytes: stack };
    let (mut rose, mut by_frame_pointer, mut fetched) = (true, false, 0);
    loop {
        if sp >= fetched {
            fetched = memory.fetch_from(sp);
        }
        let Place::Code(rule) = code.at(frame.address - u64::from(!frame.exact)) else {
            frames.extend(frame.exact.then_some(frame));
            return Stack::Cut;
        };
        // A register that is no frame pointer may well point to a word and a function pointer. That makes no frame
        // unless rules, or one more frame record, bear it out.
        if by_frame_pointer && rule.is_none() && frame_record(&registers).is_none() {
            return Stack::Cut;
        }
        let signal = rule.is_some_and(Rule::is_signal);
        frames.push(Frame { exact: frame.exact || signal, ..frame });
        let caller = match rule {
            Some(rule) if by_frame_pointer && machine.link.is_some() => resume_rules(rule, &mut registers, memory),
            Some(rule) => rule.apply(&mut registers, memory),
            None => follow_frame_pointer(&mut registers, memory),
        };
        by_frame_pointer = rule.is_none();
        if !goes_on(Step { sp, has_rule: !by_frame_pointer, caller, registers: &registers }) {
            return Stack::Cut;
        }
        // A thread can be interrupted at address zero, by a call through a null pointer.
        if caller == Some(0) && !signal {
            return Stack::Whole;
        }
        let caller_sp = registers.get(machine.sp).filter(|_| rose && memory.bytes_from(sp).is_some());
        let (Some(mut address), Some(caller_sp)) = (caller, caller_sp) else { return Stack::Cut };
        rose = caller_sp > sp || caller_sp == sp && frame.exact && !signal;
        // A handler may run on a stack of its own, anywhere. The interrupted frame is known even so.
        if !rose && !signal {
            return Stack::Cut;
        }
        if machine.link.is_some() {
            address = without_authentication(address, memory.start, code);
        }
        if address == 0 {
            return Stack::Cut;
        }
        registers.set(machine.pc, Some(address));
        (frame, sp) = (Frame { address, exact: signal }, caller_sp);
    }
}

/// The frame pointer, if it can be one.
fn frame_record(registers: &Registers) -> Option<u64> {
    let (fp, sp) = (registers.get(registers.machine.fp)?, registers.get(registers.machine.sp)?);
    (fp % 8 == 0 && fp.checked_sub(sp)? < MAX_FRAME_SIZE).then_some(fp)
}

/// Steps over a frame record, which on both architectures is the caller's frame pointer, then the return address.
fn follow_frame_pointer(registers: &mut Registers, memory: Memory<'_>) -> Option<u64> {
    let machine = registers.machine;
    let record = frame_record(registers)?;
    let end = record.checked_add(16)?;
    let (caller_fp, caller) = (memory.word(record)?, memory.word(record + 8)?);
    registers.known = 0;
    registers.set(machine.fp, Some(caller_fp));
    // arm64 may put the record anywhere in its frame, so there this is only a lower bound.
    registers.set(machine.sp, Some(end));
    Some(caller).filter(|&caller| caller != 0)
}

/// Applies a rule on arm64 where the stack pointer is only a lower bound, since a frame record led there.
fn resume_rules(rule: &Rule, registers: &mut Registers, memory: Memory<'_>) -> Option<u64> {
    let machine = registers.machine;
    let (bound, fp) = (registers.get(machine.sp)?, registers.get(machine.fp)?);
    registers.set(machine.sp, rule.sp_from_fp(machine, fp).filter(|&sp| sp >= bound));
    rule.apply(registers, memory)
}

/// An arm64 return address without its signature. The recording does not say where that starts.
fn without_authentication(address: u64, sp: u64, code: &mut impl ProcessCode) -> u64 {
    if address.leading_zeros() >= sp.leading_zeros() {
        return address;
    }
    let possible = ARM64_ADDRESS_BITS.into_iter().filter(|bits| sp >> bits == 0);
    let mut candidates = possible.map(|bits| address & ((1 << bits) - 1));
    candidates.find(|&plain| plain != 0 && matches!(code.at(plain - 1), Place::Code(_))).unwrap_or(address)
}
