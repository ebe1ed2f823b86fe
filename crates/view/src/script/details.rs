//! The fields that come from the end of a sample: its branches, registers and what is known of its memory access.

use perfx_data::branch::BranchFlags;
use perfx_data::memory::{DataSource, PageSize, Weight};
use perfx_data::sample::{Registers, Tail};

use super::Fields;
use crate::text::Text;

/// The fields between the data's address and the instruction's.
pub fn write_access(fields: Fields, tail: &Tail, weight: Weight, out: &mut Vec<u8>) {
    if fields.contains(Fields::DATA_SRC) {
        out.format(format_args!("{:16x} {}", tail.data_src, DataSource(tail.data_src)));
    }
    let weights = [
        (Fields::WEIGHT, weight.access),
        (Fields::INS_LAT, weight.instruction.into()),
        (Fields::RETIRE_LAT, weight.stage.into()),
    ];
    for (_, value) in weights.into_iter().filter(|&(field, _)| fields.contains(field)) {
        out.number(value, 16, b' ');
    }
}

/// The fields that end a line.
pub fn write_pages(fields: Fields, tail: &Tail, out: &mut Vec<u8>) {
    if fields.contains(Fields::PHYS_ADDR) {
        out.format(format_args!("{:16x}", tail.phys_addr));
    }
    let sizes = [(Fields::DATA_PAGE_SIZE, tail.data_page_size), (Fields::CODE_PAGE_SIZE, tail.code_page_size)];
    for (_, size) in sizes.into_iter().filter(|&(field, _)| fields.contains(field)) {
        out.text(" ").format(format_args!("{}", PageSize(size)));
    }
}

/// The name and value of each register that `mask` has. `names` are by bit.
pub fn named_registers<'a>(
    registers: Registers<'a>,
    mask: u64,
    names: &'a [String],
) -> impl Iterator<Item = (&'a str, u64)> {
    let bits = (0..64).filter(move |bit| mask >> bit & 1 != 0);
    bits.map(|bit| names.get(bit).map_or("unknown", String::as_str)).zip(registers.values.iter())
}

pub fn write_registers(registers: Registers, mask: u64, names: &[String], out: &mut Vec<u8>) {
    if registers.abi != 0 {
        out.text(" ABI:").number(registers.abi, 0, b' ').text(" ");
        named_registers(registers, mask, names)
            .for_each(|(name, value)| _ = out.right(name, 5).text(":").hex(value).text(" "));
    }
}

/// What follows the two ends of a branch.
#[inline]
pub fn write_branch_flags(flags: BranchFlags, out: &mut Vec<u8>) {
    let letter = |is_set, letter| if is_set { letter } else { b'-' };
    out.extend([b'/', if flags.predicted() { b'P' } else { letter(flags.mispredicted(), b'M') }]);
    out.extend(flags.not_taken().then_some(b'N'));
    out.extend([b'/', letter(flags.in_transaction(), b'X'), b'/', letter(flags.aborted(), b'A'), b'/']);
    let speculation = Some(flags.speculation()).filter(|name| !name.is_empty()).unwrap_or("-");
    out.number(flags.cycles(), 0, b' ').text("/").text(flags.kind()).text("/").text(speculation).text(" ");
}
