//! Showing what a recording says about its machine and events.

use std::time::SystemTime;

use super::Recording;
use crate::cli::Options;

/// The options that show a recording's header.
#[derive(Clone, Copy, Default)]
pub struct HeaderOptions {
    pub shown: bool,
    /// Nothing but the header is shown.
    pub only: bool,
    whole: bool,
}

impl HeaderOptions {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .switch("--header", "start with what the recording says about its machine and events", |s, on| s.shown = on)
            .switch("--header-only", "show only that", |s, on| s.only = on)
            .switch("-I, --show-info", "add the machine's topology and caches to it", |s, on| s.whole = on)
    }

    /// The header's text, if it was asked for.
    pub fn text(&self, recording: &Recording) -> Option<String> {
        let (layout, written) = (recording.reader.file_layout(), recording.written.unwrap_or_else(SystemTime::now));
        (self.shown || self.only).then(|| perfx_view::header::describe(recording.header(), layout, written, self.whole))
    }
}
