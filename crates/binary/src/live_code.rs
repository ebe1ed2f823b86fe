//! Telling the descriptions of code that is in a file from those of code that its linker discarded.
//!
//! Linkers keep the debug entries of what they drop, and give them the address 0, 1, -1 or -2, or the offset that
//! the code had in its section. A long function at 0 then overlaps the live code of a small PIE, but it does not
//! start in a code section.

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

    /// Whether a range is not empty and starts in live code.
    pub(crate) fn holds(&self, range: &Range<u64>) -> bool {
        self.around_start(range).is_some()
    }

    /// Whether it also ends in the same stretch.
    pub(crate) fn encloses(&self, range: &Range<u64>) -> bool {
        self.around_start(range).is_some_and(|stretch| range.end <= stretch.end)
    }

    fn around_start(&self, range: &Range<u64>) -> Option<&Range<u64>> {
        let stretch = self.0[..self.0.partition_point(|stretch| stretch.start <= range.start)].last()?;
        (range.start > 1 && range.start < range.end.min(stretch.end)).then_some(stretch)
    }
}
