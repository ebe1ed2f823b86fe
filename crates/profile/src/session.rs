//! One pass over a recording.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use perfx_data::{Header, Reader};

use crate::location::Locations;
use crate::{Files, Lookup, Selection, Timeline};

/// Whether a path names a regular file that starts as a recording does.
pub fn is_recording(path: &Path) -> bool {
    let mut start = [0; 8];
    let read = perfx_binary::open_regular(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && perfx_data::is_recording(&start)
}

/// A recording that is ready to be folded or streamed.
pub struct Session<'a> {
    pub(crate) reader: Reader,
    pub(crate) timeline: Timeline,
    pub(crate) locations: Locations,
    /// Which samples count.
    pub selection: Selection,
    /// How many physical frames of each stack to keep.
    pub max_stack: usize,
    /// Is told the stored size of each part that has been read.
    pub progress: &'a (dyn Fn(u64) + Sync),
}

impl Session<'_> {
    /// A session in which all samples count, with their whole stacks.
    pub fn new(reader: Reader, lookup: Lookup) -> Self {
        Self {
            timeline: Timeline::new(Files::new(lookup, reader.header())),
            reader,
            locations: Locations::default(),
            selection: Selection::default(),
            max_stack: usize::MAX,
            progress: &|_| (),
        }
    }

    /// The recording's header.
    pub fn header(&self) -> &Arc<Header> {
        self.reader.header()
    }
}
