//! What Go's own table of functions adds to its call frame information.
//!
//! That information goes on past a goroutine's first frame, and ignores that parts of the runtime switch stacks.
//! Following it there would turn stale return addresses into frames. The table has flagged both since Go 1.18.

use crate::{ElfAddress, ElfFile};

const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;

/// A function whose call frame information must not be followed.
pub(super) enum Special {
    Outermost,
    SwitchesStacks,
}

pub(super) fn special_at(file: &ElfFile, address: ElfAddress) -> Option<Special> {
    match flags_at(file, address)? {
        flags if flags & TOP_FRAME != 0 => Some(Special::Outermost),
        flags if flags & WRITES_SP != 0 => Some(Special::SwitchesStacks),
        _ => None,
    }
}

/// The layout is that of `pcHeader`, `functab` and `_func` in Go's runtime, with 64-bit little-endian words.
fn flags_at(file: &ElfFile, address: ElfAddress) -> Option<u8> {
    let table = file.section(".gopclntab").or_else(|| file.section(".data.rel.ro.gopclntab"))?;
    let flags_offset = match table.first_chunk()? {
        [0xf0, 0xff, 0xff, 0xff, 0, 0, _, 8] => 37,
        [0xf1, 0xff, 0xff, 0xff, 0, 0, _, 8] => 41,
        _ => return None,
    };
    let word = |index: usize| table.as_chunks().0.get(index).copied().map(u64::from_le_bytes);
    let (count, text, functions) = (word(1)?, word(3)?, table.get(usize::try_from(word(8)?).ok()?..)?);
    // Each row has a function's start and the offset of its description. One more has the end of the last.
    let rows: &[[u8; 8]] = functions.as_chunks().0.get(..=usize::try_from(count).ok()?)?;
    let start_of = |row: &[u8; 8]| u64::from_le_bytes(*row) & u64::from(u32::MAX);
    let text = if text == 0 { only_text(file, start_of(rows.last()?))? } else { text };
    let within = address.0.checked_sub(text)?;
    let next = Some(rows.partition_point(|row| start_of(row) <= within)).filter(|&next| next < rows.len())?;
    let description = u64::from_le_bytes(*rows[..next].last()?) >> 32;
    functions.get(description as usize..)?.get(flags_offset).copied()
}

/// Where the code starts if the table does not say. That is only known if all of it is Go's.
fn only_text(file: &ElfFile, size: u64) -> Option<u64> {
    const ALIGNMENT: u64 = 64;
    file.find_section(".text").filter(|text| text.size.abs_diff(size) < ALIGNMENT).map(|text| text.address.0)
}
