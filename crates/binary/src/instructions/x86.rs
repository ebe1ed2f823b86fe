//! x86 of either width, through iced.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, IntelFormatter, MemorySizeOptions, Mnemonic, OpKind,
    Register,
};

use super::{Code, Flow, Listing, OPERAND_COLUMN, Reference};
use crate::{Arch, ElfAddress};

/// A decoder of 32-bit or 64-bit code that starts at `address`.
pub fn x86_decoder(bitness: u32, code: &[u8], address: ElfAddress) -> Decoder<'_> {
    Decoder::with_ip(bitness, code, address.0, DecoderOptions::NONE)
}

fn decoder_of<'a>(code: &Code<'a>, from: usize, to: usize) -> Decoder<'a> {
    x86_decoder(if code.arch == Arch::X86 { 32 } else { 64 }, &code.bytes[from..to], code.address_of(from))
}

/// The first offset from which whole instructions lead up to `known`.
pub fn first_in_step(code: &Code, known: usize) -> usize {
    // A wrong start falls into step within a few instructions, so those are not to be trusted.
    const DOUBTFUL: usize = 3;
    let is_whole = |&from: &usize| decoder_of(code, from, known).iter().all(|found| !found.is_invalid());
    let from = (0..known).find(is_whole).unwrap_or(known);
    let doubtful = if from == 0 && known < 16 { 0 } else { DOUBTFUL };
    from + decoder_of(code, from, known).iter().take(doubtful).map(|found| found.len()).sum::<usize>()
}

pub fn first_length(code: &Code) -> usize {
    length_of(&decoder_of(code, 0, code.bytes.len()).decode())
}

/// What is no instruction is taken a byte at a time.
fn length_of(found: &iced_x86::Instruction) -> usize {
    if found.is_invalid() { 1 } else { found.len() }
}

pub fn decode(code: &Code, intel: bool, listing: &mut Listing) {
    let mut formatter = formatter(intel);
    let ends = code.known_starts.iter().filter_map(|&known| code.offset_of(known)).chain([code.bytes.len()]);
    let (mut at, mut found) = (0, iced_x86::Instruction::default());
    for end in ends {
        let mut decoder = decoder_of(code, at.min(end), end);
        while at < end {
            decoder.decode_out(&mut found);
            let len = length_of(&found);
            if found.is_invalid() {
                listing.text += "(bad)";
                listing.push(code, at..at + len, Flow::Next, None);
                decoder = decoder_of(code, at + len, end);
            } else {
                let reference = write(&found, &mut *formatter, &mut listing.text);
                listing.push(code, at..at + len, flow(&found), reference);
            }
            at += len;
        }
    }
}

fn formatter(intel: bool) -> Box<dyn Formatter> {
    let mut formatter: Box<dyn Formatter> =
        if intel { Box::new(IntelFormatter::new()) } else { Box::new(GasFormatter::new()) };
    let options = formatter.options_mut();
    options.set_first_operand_char_index(OPERAND_COLUMN as u32);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_show_zero_displacements(true);
    options.set_rip_relative_addresses(true);
    options.set_show_branch_size(false);
    options.set_branch_leading_zeros(false);
    options.set_add_leading_zero_to_hex_numbers(false);
    if intel {
        options.set_uppercase_keywords(true);
        options.set_memory_size_options(MemorySizeOptions::Always);
    }
    formatter
}

fn write(found: &iced_x86::Instruction, formatter: &mut dyn Formatter, text: &mut String) -> Option<Reference> {
    let start = text.len();
    // Without an index, iced would write the comma before a scale all the same.
    formatter.options_mut().set_always_show_scale(found.memory_index() != Register::None);
    formatter.format(found, text);
    if matches!(found.op0_kind(), OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64) {
        text.truncate(text[start..].rfind(' ').map_or(text.len(), |space| start + space + 1));
        return Some(Reference::Operand(ElfAddress(found.near_branch_target())));
    }
    // objdump leaves out the size that these have by default.
    if let Some(name) = ["callq", "jmpq", "pushq", "popq"].iter().find(|name| text[start..].starts_with(**name)) {
        text.replace_range(start + name.len() - 1..start + name.len(), " ");
    }
    found.is_ip_rel_memory_operand().then(|| Reference::Comment(ElfAddress(found.ip_rel_memory_address())))
}

fn flow(found: &iced_x86::Instruction) -> Flow {
    match found.flow_control() {
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch | FlowControl::IndirectBranch => Flow::Jump,
        FlowControl::Return => Flow::Return,
        // iced counts `syscall` among the calls.
        _ if found.mnemonic() == Mnemonic::Call => Flow::Call,
        _ if found.mnemonic() == Mnemonic::Xbegin => Flow::Jump,
        _ => Flow::Next,
    }
}
