//! The callers that a walk by frame pointers misses.
//!
//! That walk goes from the sampled address to the return address in the nearest frame record. If the sampled function
//! has no record yet, no more, or never, the record is a caller's, and that caller is skipped. So we unwind by the
//! rules as far as the frame that holds the record, which is seldom more than one step.

use super::machine::Registers;
use super::walk::{Frame, ProcessCode, Stack, walk};

/// No signature of an arm64 return address reaches down into these bits.
const UNSIGNED_BITS: u64 = (1 << 36) - 1;

/// How some frames relate to a chain that was found by frame pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mended {
    /// They replace its first frame, and its callers follow them.
    Leaf,
    /// They replace all of it, because the register that it started from held no frame pointer.
    All(Stack),
}

/// Appends the first frames of a sample to `frames`. `stack` is a copy of its top, and `recorded` is the first caller
/// in the chain of frame pointers.
pub fn mend(
    registers: Registers,
    stack: &[u8],
    recorded: Option<u64>,
    code: &mut impl ProcessCode,
    frames: &mut Vec<Frame>,
) -> Mended {
    let machine = registers.machine;
    let sampled_fp = registers.get(machine.fp);
    // Go keeps its records on arm64 partly below the stack pointer, so the return address decides whose one is.
    let return_slot = sampled_fp.and_then(|fp| fp.checked_add(8));
    let (mut is_frame_pointer, mut has_joined) = (true, false);
    let extent = walk(registers, stack, code, frames, |step| {
        if !is_frame_pointer {
            return true;
        }
        let frame = step.sp..step.registers.get(machine.sp).unwrap_or(u64::MAX);
        let holds_record = return_slot.is_some_and(|slot| frame.contains(&slot));
        let agrees = |caller: u64| recorded.is_some_and(|recorded| (recorded ^ caller) & UNSIGNED_BITS == 0);
        has_joined = !step.has_rule || holds_record && step.caller.is_none_or(agrees);
        is_frame_pointer = !holds_record && step.registers.get(machine.fp).is_none_or(|fp| Some(fp) == sampled_fp);
        !has_joined
    });
    // Where the copy ran out first, nothing speaks against the recorded callers.
    let may_be_right = is_frame_pointer && extent == Stack::Cut && recorded.is_some();
    if has_joined || may_be_right { Mended::Leaf } else { Mended::All(extent) }
}
