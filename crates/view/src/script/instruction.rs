//! The fields `insnlen`, `insn` and `disasm`: the sampled instruction, read from its file.

use std::borrow::Cow;

use perfx_binary::instructions::{Code, Disassembler, Reference};
use perfx_binary::{Arch, ElfAddress};
use perfx_profile::{Files, Place};

use super::Fields;
use crate::text::{Text, escape};

/// x86 has the longest instructions.
const LONGEST: u64 = 15;

/// The instruction set and the bytes from a place on.
fn code_at<'a>(place: &Place, files: &'a Files) -> Option<(Arch, Cow<'a, [u8]>)> {
    let file = &files[place.location.file];
    if let Some(index) = place.location.jit_function {
        let dump = file.jit_code()?;
        let function = dump.function(index as usize)?;
        let rest = dump.code(&function)?.get(place.address.checked_sub(function.start)? as usize..)?;
        return Some((dump.arch()?, rest[..rest.len().min(LONGEST as usize)].into()));
    }
    let (image, address) = (file.image()?, place.elf_address?);
    Some((image.arch().or(files.arch())?, (1..=LONGEST).rev().find_map(|length| image.code(address, length))?))
}

/// Appends nothing where the code cannot be had.
pub fn describe(place: &Place, fields: Fields, files: &Files, out: &mut Vec<u8>) -> Option<()> {
    let ((arch, bytes), image) = (code_at(place, files)?, files[place.location.file].image());
    let file = image.and_then(|image| image.program()).map(|file| &**file);
    let code = Code { arch, start: ElfAddress(place.address), bytes: &bytes, known_starts: &[], file };
    let length = code.first_length();
    let code = Code { bytes: &bytes[..length.unwrap_or(bytes.len())], ..code };
    let disassemble = || Disassembler::default().disassemble(&code).ok();
    let listing = if length.is_none() || fields.contains(Fields::DISASM) { Some(disassemble()?) } else { None };
    let first = listing.as_ref().and_then(|listing| Some((listing, listing.instructions().first()?)));
    let bytes = length.map(|_| code.bytes).or(first.map(|(listing, instruction)| listing.bytes(instruction)))?;
    if fields.contains(Fields::INSNLEN) {
        out.text(" ilen: ").number(bytes.len() as u64, 0, b' ');
    }
    if fields.contains(Fields::INSN) {
        out.text(" insn:");
        bytes.iter().for_each(|byte| _ = out.text(" ").padded_hex::<2>((*byte).into()));
    }
    if let Some((listing, instruction)) = first.filter(|_| fields.contains(Fields::DISASM)) {
        out.text("\t\t").text(listing.text(instruction));
        if let Some(Reference::Operand(target)) = instruction.reference {
            out.format(format_args!("{:x}", target.0));
            let symbol = image?.symbol_at(target)?;
            out.text(" <").text(&escape(&perfx_binary::demangle(&symbol.name)));
            if target != symbol.start {
                out.text("+").hex(target.0.wrapping_sub(symbol.start.0));
            }
            out.text(">");
        }
    }
    Some(())
}
