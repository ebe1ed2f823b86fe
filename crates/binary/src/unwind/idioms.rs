//! Rules for well-known code that comes with none, or with wrong ones. It is recognised by its instructions.

use super::machine::{ARM64, Machine, X86_64};
use super::rule::{FrameAddress, General, Recovery};
use super::{Cfa, Rule};
use crate::{Arch, ElfAddress, ElfFile};

const X86_SIGRETURN: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05"; // mov $15,%rax; syscall
const X86_AFTER_CLONE: &[u8] = b"\x0f\x05\x48\x85\xc0"; // syscall; test %rax,%rax
const X86_CLONE_NUMBERS: [&[u8]; 2] = [b"\xb8\x38\0\0\0", b"\xb8\xb3\x01\0\0"]; // mov $56,%eax; mov $435,%eax
const ARM64_SIGRETURN: &[u8] = b"\x68\x11\x80\xd2\x01\0\0\xd4"; // mov x8,#139; svc #0
const ARM64_AFTER_CLONE: &[u8] = b"\x01\0\0\xd4\x1f\0\0\xf1"; // svc #0; cmp x0,#0
const ARM64_CLONE_NUMBERS: [&[u8]; 2] = [b"\x88\x1b\x80\xd2", b"\x68\x36\x80\xd2"]; // mov x8,#220; mov x8,#435
const ARM64_PLT_PUSH: &[u8] = b"\xf0\x7b\xbf\xa9"; // stp x16,x30,[sp,#-16]!
const ARM64_PLT_HEADER_SIZE: u64 = 32;

/// The order of the registers in the kernel's `struct sigcontext`, and where it lies above the stack pointer.
const X86_CONTEXT: (i64, [u8; 17]) = (40, [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16]);
const ARM64_CONTEXT_OFFSET: i64 = 312;

/// Whether `code` starts `back` bytes before an address.
fn has(file: &ElfFile, address: ElfAddress, back: u64, code: &[u8]) -> bool {
    address.0.checked_sub(back).and_then(|start| file.bytes_at(ElfAddress(start), code.len() as u64)) == Some(code)
}

fn rule(machine: &Machine, frame_size: i32, registers: Vec<(u8, Recovery)>, signal: bool) -> Rule {
    let cfa = FrameAddress::Plain(Cfa { register: machine.sp, offset: frame_size });
    let return_column = if signal { machine.pc } else { machine.return_column() };
    Rule::new(General { cfa, registers, return_column, signal }, machine)
}

/// The trampoline that a signal handler returns to, or the byte before it, where a return address is looked up.
/// musl's has no rules. That of arm64's vdso has none, or ones that skip the interrupted function.
pub(super) fn signal_return(file: &ElfFile, address: ElfAddress) -> Option<Rule> {
    let is_in = |code, last_instruction| {
        let next = ElfAddress(address.0.wrapping_add(1));
        has(file, next, 0, code) || has(file, address, 0, code) || has(file, address, last_instruction, code)
    };
    let saved = |(register, offset)| (register, Recovery::AtOffset(offset));
    match file.arch() {
        Arch::X86_64 if is_in(X86_SIGRETURN, 7) => {
            let (offset, order) = X86_CONTEXT;
            Some(rule(&X86_64, 0, order.into_iter().zip((offset..).step_by(8)).map(saved).collect(), true))
        }
        Arch::Arm64 if is_in(ARM64_SIGRETURN, 4) => {
            Some(rule(&ARM64, 0, (0..=ARM64.pc).zip((ARM64_CONTEXT_OFFSET..).step_by(8)).map(saved).collect(), true))
        }
        _ => None,
    }
}

/// The instruction after glibc's `clone` system call, where the parent and the new thread both are. Only the
/// parent has a caller, and only in the new thread is the result zero.
pub(super) fn after_clone(file: &ElfFile, address: ElfAddress) -> Option<Rule> {
    let (machine, after, call_size, numbers, return_address): (_, _, _, _, &[u8]) = match file.arch() {
        // DW_OP_breg7 0; DW_OP_deref
        Arch::X86_64 => (&X86_64, X86_AFTER_CLONE, 2, X86_CLONE_NUMBERS, b"\x77\0\x06"),
        // DW_OP_breg30 0; DW_OP_nop
        Arch::Arm64 => (&ARM64, ARM64_AFTER_CLONE, 4, ARM64_CLONE_NUMBERS, b"\x8e\0\x96"),
        _ => return None,
    };
    let sets = |number: &&[u8]| has(file, address, call_size + number.len() as u64, number);
    (has(file, address, call_size, after) && numbers.iter().any(sets)).then(|| {
        // DW_OP_breg0 0; DW_OP_bra 4; DW_OP_lit0; DW_OP_skip 3
        let unless_zero = [b"\x70\0\x28\x04\0\x30\x2f\x03\0", return_address].concat();
        let caller = (machine.return_column(), Recovery::Expression(unless_zero.into()));
        rule(machine, machine.bare_frame().offset, vec![caller], false)
    })
}

/// A PLT stub. Only GNU ld and gold describe theirs, and only on x86.
pub(super) fn plt_stub(file: &ElfFile, address: ElfAddress) -> Option<Rule> {
    let section = file.stub_sections().find(|section| section.is_code() && section.range().contains(&address))?;
    let is = |back, code| has(file, address, back, code);
    match file.arch() {
        Arch::X86_64 => {
            // Lazy binding pushes the stub's number and jumps to the header, which pushes one more word.
            let jumps_to_header = is(5, b"\x68") && (is(0, b"\xe9") || is(0, b"\xf2\xe9"));
            let jumps_to_loader = is(6, b"\xff\x35") && (is(0, b"\xff\x25") || is(0, b"\xf2\xff\x25"));
            let pushed = if jumps_to_loader { 2 } else { i32::from(jumps_to_header || is(0, b"\xff\x35")) };
            Some(rule(&X86_64, 8 + 8 * pushed, vec![(X86_64.pc, Recovery::AtOffset(-8))], false))
        }
        Arch::Arm64 => {
            let within = address.0 - section.address.0;
            let pushed = within < ARM64_PLT_HEADER_SIZE && (4..=within).any(|back| is(back, ARM64_PLT_PUSH));
            Some(rule(&ARM64, if pushed { 16 } else { 0 }, Vec::new(), false))
        }
        _ => None,
    }
}
