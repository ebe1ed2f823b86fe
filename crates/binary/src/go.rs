//! Go's own table of functions, which its runtime needs, so that a stripped program has it too.
//!
//! The layout is that of `pcHeader`, `functab` and `_func` since Go 1.18, with 64-bit little-endian words.

use crate::{ElfAddress, ElfFile, Section};

pub(crate) struct GoTable<'a> {
    /// The index of its section.
    pub section: usize,
    /// Where the names start in that.
    names: u64,
    text: u64,
    /// Each has a function's start and the offset of its description. One more has the end of the last.
    rows: &'a [[u8; 8]],
    descriptions: &'a [u8],
    flags_offset: usize,
}

pub(crate) struct GoFunction {
    pub start: u64,
    pub size: u64,
    /// Where its name is in the table's section.
    pub name: u32,
    pub flags: u8,
}

fn start_of(row: &[u8; 8]) -> u64 {
    u64::from_le_bytes(*row) & u64::from(u32::MAX)
}

impl<'a> GoTable<'a> {
    pub fn of(file: &'a ElfFile) -> Option<Self> {
        let is_it = |found: &Section| matches!(file.section_name(found), b".gopclntab" | b".data.rel.ro.gopclntab");
        let section = file.sections().iter().position(is_it)?;
        let table = file.section_data(&file.sections()[section])?;
        let flags_offset = match table.first_chunk()? {
            [0xf0, 0xff, 0xff, 0xff, 0, 0, _, 8] => 37,
            [0xf1, 0xff, 0xff, 0xff, 0, 0, _, 8] => 41,
            _ => return None,
        };
        let word = |index: usize| table.as_chunks().0.get(index).copied().map(u64::from_le_bytes);
        let descriptions = table.get(usize::try_from(word(8)?).ok()?..)?;
        let rows = descriptions.as_chunks().0.get(..=usize::try_from(word(1)?).ok()?)?;
        let text = word(3).filter(|&text| text != 0).or_else(|| only_text(file, start_of(rows.last()?)))?;
        Some(Self { section, names: word(4)?, text, rows, descriptions, flags_offset })
    }

    pub fn function_at(&self, address: ElfAddress) -> Option<GoFunction> {
        let within = address.0.checked_sub(self.text)?;
        self.function(self.rows.partition_point(|row| start_of(row) <= within).checked_sub(1)?)
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction> {
        (0..self.rows.len()).filter_map(|index| self.function(index))
    }

    fn function(&self, index: usize) -> Option<GoFunction> {
        let [row, next] = self.rows.get(index..)?.first_chunk()?;
        let description = self.descriptions.get((u64::from_le_bytes(*row) >> 32) as usize..)?;
        let name = u32::from_le_bytes(*description.as_chunks().0.get(1)?);
        Some(GoFunction {
            start: self.text.checked_add(start_of(row))?,
            size: start_of(next).checked_sub(start_of(row))?,
            name: name.checked_add(self.names.try_into().ok()?)?,
            flags: *description.get(self.flags_offset)?,
        })
    }
}

/// Where the code starts if the table does not say. That is only known if all of it is Go's.
fn only_text(file: &ElfFile, size: u64) -> Option<u64> {
    const ALIGNMENT: u64 = 64;
    file.find_section(".text").filter(|text| text.size.abs_diff(size) < ALIGNMENT).map(|text| text.address.0)
}
