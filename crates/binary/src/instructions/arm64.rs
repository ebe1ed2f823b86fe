//! arm64, through Capstone.

use std::fmt::Write;

use capstone::Capstone;
use capstone::arch::BuildsCapstone;
use capstone::arch::arm64::ArchMode;

use super::{Code, Flow, Listing, Reference};
use crate::{Arch, ElfAddress};

/// The length of every instruction.
pub const WIDTH: usize = 4;

/// Calls `use_it` with this thread's decoder, which gives the details of operands too.
pub fn with_arm64<T>(use_it: impl FnOnce(&Capstone) -> T) -> T {
    thread_local! {
        static DECODER: Capstone =
            Capstone::new().arm64().mode(ArchMode::Arm).detail(true).build().expect("Capstone is built with arm64");
    }
    DECODER.with(use_it)
}

pub fn decode(code: &Code, listing: &mut Listing) {
    with_arm64(|decoder| {
        for (at, word) in (0..).step_by(WIDTH).zip(code.bytes.chunks(WIDTH)) {
            let decoded = decoder.disasm_count(word, code.address_of(at).0, 1).ok();
            let text = decoded.as_ref().and_then(|all| all.first()).and_then(|one| one.mnemonic().zip(one.op_str()));
            let Some((mnemonic, operands)) = text else {
                listing.text += ".inst  0x";
                word.iter().rev().for_each(|byte| write!(listing.text, "{byte:02x}").expect("a string takes all"));
                listing.push(code, at..at + word.len(), Flow::Next, None);
                continue;
            };
            let (operands, reference) = match split_address(word, operands) {
                Some((rest, address)) => (rest, Some(Reference::Operand(address))),
                None => (operands, None),
            };
            listing.write(mnemonic, &with_usual_radixes(mnemonic, operands), reference);
            listing.push(
                code,
                at..at + WIDTH,
                Flow::of_mnemonic(Arch::Arm64, mnemonic, reference.is_some()),
                reference,
            );
        }
    });
}

/// Parts the operands of an instruction that is relative to the program counter into the others and the address.
fn split_address<'a>(word: &[u8], operands: &'a str) -> Option<(&'a str, ElfAddress)> {
    /// Masks and values of: `b` and `bl`; `b.cond`; `cbz`, `tbz` and their opposites; `adr` and `adrp`; literal loads.
    const RELATIVE: [(u8, u8); 5] = [(0x7c, 0x14), (0xff, 0x54), (0x7c, 0x34), (0x1f, 0x10), (0x3b, 0x18)];
    let top = word.last()?;
    RELATIVE.iter().find(|&&(mask, value)| top & mask == value)?;
    let (rest, number) = operands.rsplit_once('#')?;
    Some((rest, ElfAddress(u64::from_str_radix(number.trim_start_matches("0x"), 16).ok()?)))
}

/// Capstone picks a number's radix by its size. objdump writes offsets and bit counts in decimal, and values in hex.
fn with_usual_radixes(mnemonic: &str, operands: &str) -> String {
    const COUNTING_BITS: [&str; 11] = ["udf", "lsl", "lsr", "asr", "ror", "tb", "bf", "sbf", "ubf", "ext", "sh"];
    let all_decimal = operands.contains('[') || COUNTING_BITS.iter().any(|start| mnemonic.starts_with(start));
    let mut pieces = operands.split('#');
    let mut text = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let is_shift = text.strip_suffix(' ').is_some_and(|before| !before.ends_with(','));
        let (number, rest) = piece.split_at(piece.find([',', ']']).unwrap_or(piece.len()));
        let (sign, digits) = number.split_at(number.starts_with('-').into());
        let value = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
        text += &match value {
            Ok(value) if all_decimal || is_shift => format!("#{sign}{}{rest}", value.cast_signed()),
            Ok(value) => format!("#{sign}{value:#x}{rest}"),
            Err(_) => format!("#{piece}"),
        };
    }
    text
}
