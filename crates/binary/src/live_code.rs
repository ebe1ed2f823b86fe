//! Telling the descriptions of code that is in a file from those of code that its linker discarded.
//!
//! Linkers keep the debug entries of what they drop, and give them the address 0, 1, -1 or -2, or the offset that
//! the code had in its section. A long function at 0 then overlaps the live code of a small PIE, but it does not
//! lie inside a code section.

use std::ops::Range;

use crate::ElfFile;

/// The addresses of a file's code, as sorted ranges that do not touch.
pub(crate) struct LiveCode(Vec<Range<u64>>);

impl LiveCode {
    pub(crate) fn of(file: &ElfFile) -> Self {
        let sections = file.sections().iter().filter(|section| section.is_code());
        Self::new(sections.map(|section| section.address.0..section.range().end.0).collect())
    }

    pub(crate) fn new(mut ranges: Vec<Range<u64>>) -> Self {
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches { kept.end.max(next.end) } else { kept.end };
            touches
        });
        Self(ranges)
    }

    /// The end of the stretch of code in which something may start at this address.
    pub(crate) fn end_from(&self, start: u64) -> Option<u64> {
        let around = self.0[..self.0.partition_point(|range| range.start <= start)].last()?;
        (start > 1 && start < around.end).then_some(around.end)
    }

    /// Whether a range is not empty and is all code.
    pub(crate) fn holds(&self, range: Range<u64>) -> bool {
        !range.is_empty() && self.end_from(range.start).is_some_and(|end| range.end <= end)
    }
}
