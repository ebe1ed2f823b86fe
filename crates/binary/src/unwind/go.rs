//! What Go's own table of functions adds to its call frame information.
//!
//! That information goes on past a goroutine's first frame, and ignores that parts of the runtime switch stacks.
//! Following it there would turn stale return addresses into frames. The table has flagged both since Go 1.18.

use crate::go::GoTable;
use crate::{ElfAddress, ElfFile};

const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;

/// A function whose call frame information must not be followed.
pub(super) enum Special {
    Outermost,
    SwitchesStacks,
}

pub(super) fn special_at(file: &ElfFile, address: ElfAddress) -> Option<Special> {
    match GoTable::of(file)?.function_at(address)?.flags {
        flags if flags & TOP_FRAME != 0 => Some(Special::Outermost),
        flags if flags & WRITES_SP != 0 => Some(Special::SwitchesStacks),
        _ => None,
    }
}
