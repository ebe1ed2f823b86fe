//! Source lines and inline frames from DWARF, for many addresses at a time.
//!
//! [`DebugInfo`] lives as long as its image and keeps small indexes, each built when first needed: which unit and
//! which function hold an address, and places from which to resume a line program. [`Units`] borrows it for the
//! length of one job, and keeps the units that the job has opened. Lines and inline frames are independent passes
//! that run side by side, each in parallel by unit.
//!
//! Work on the thread pool never starts inside a `OnceLock` initialiser, where a stolen job could come back to the
//! same lock. Damaged entries are passed over: what they describe has no answer, and the rest keeps its own.

mod cursor;
mod functions;
mod inlines;
mod line_table;
mod lines;
mod names;
mod range_map;
mod sources;
mod split;
mod type_units;
mod unit;
mod units;

use std::path::Path;
use std::sync::{Arc, OnceLock};

pub use cursor::{Cursor, Head};
pub use sources::{FileId, FunctionName, InlineFrame, Location, NameId, SourceFile, Sources};
pub use unit::{CodeAttributes, Entry, Reader, Unit};
pub use units::Units;

use crate::live_code::LiveCode;
use crate::{ElfAddress, ElfFile, Locator};

/// What to find out about addresses. Each part costs time of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The source location alone.
    Lines,
    /// The inline frames, without their call sites.
    Inlines,
    /// The source location, and the inline frames with their call sites.
    Both,
}

/// The DWARF of one image.
pub struct DebugInfo {
    file: Arc<ElfFile>,
    supplementary: Option<Arc<ElfFile>>,
    live: LiveCode,
    units: units::UnitIndex,
    lines: lines::LineIndex,
    split: split::SplitFiles,
}

impl DebugInfo {
    /// `file` has the DWARF sections, and `supplementary` is the file that dwz moved some of their content to.
    /// With the program's recorded path, split DWARF is looked for wherever a locator looks. Nothing is read yet.
    pub fn new(file: Arc<ElfFile>, supplementary: Option<Arc<ElfFile>>, recorded: Option<(&Path, &Locator)>) -> Self {
        Self {
            live: LiveCode::of(&file),
            units: units::UnitIndex::default(),
            lines: lines::LineIndex::default(),
            split: split::SplitFiles::new(&file, recorded),
            file,
            supplementary,
        }
    }

    /// Looks up addresses, which must be in ascending order. This uses the thread pool.
    pub fn locate(&self, addresses: &[ElfAddress], detail: Detail) -> Sources {
        debug_assert!(addresses.is_sorted());
        if addresses.is_empty() {
            return Sources::default();
        }
        let opened = OnceLock::new();
        let units = || shared(&opened, || Units::new(self, false));
        let find_inlines = || match detail {
            Detail::Lines => Vec::new(),
            _ => inlines::find(units(), addresses, detail == Detail::Both),
        };
        let find_lines = || match detail {
            Detail::Inlines => Some(Vec::new()),
            // Running every line program costs less than inflating the units that say which to run.
            _ if self.units_are_compressed() => lines::without_units(self, addresses),
            _ => Some(lines::by_unit(units(), addresses)),
        };
        let (inlines, lines) = rayon::join(find_inlines, find_lines);
        let lines = lines.unwrap_or_else(|| lines::by_unit(units(), addresses));
        Sources::merge(addresses.len(), lines, inlines)
    }

    /// Access to the entries themselves, location lists included. This uses the thread pool.
    pub fn units(&self) -> Units<'_> {
        Units::new(self, true)
    }

    fn units_are_compressed(&self) -> bool {
        self.file.find_section(".debug_info").is_some_and(crate::Section::is_compressed)
    }
}

/// `get_or_init` for work that uses the thread pool: it runs outside the lock, and so perhaps more than once.
fn shared<T>(cell: &OnceLock<T>, compute: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = compute();
        cell.get_or_init(|| value)
    })
}
