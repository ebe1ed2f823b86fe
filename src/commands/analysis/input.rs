//! Which recording to read, and opening it.

use std::fs::Metadata;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, bail};
use perfx_binary::Locator;
use perfx_data::{Header, Reader, Summary};
use perfx_profile::{Detail, Files, Gaps, Lookup, Session};

use crate::cli::{Context, Options, Progress};

/// The options that name the recording.
#[derive(Clone, Default)]
pub struct Input {
    pub path: Option<PathBuf>,
    pub force: bool,
}

/// A recording whose header has been read.
pub struct Recording {
    pub reader: Reader,
    /// What messages call it.
    pub name: PathBuf,
    /// When a file was last written.
    pub written: Option<SystemTime>,
}

impl Input {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .value("-i, --input=FILE", "the recording, or - for standard input; by default perf.data", |s, path| {
                s.path = Some(path)
            })
            .switch("-f, --force", "read files that belong to another user", |s, on| s.force = on)
    }

    /// Opens the recording. Without `-i`, a pipe on standard input goes before `perf.data`.
    pub fn open(&self) -> Result<Recording> {
        let stdin = std::io::stdin().as_fd().try_clone_to_owned().map(std::fs::File::from);
        let is_piped =
            || stdin.as_ref().is_ok_and(|file| file.metadata().is_ok_and(|about| about.file_type().is_fifo()));
        let default = || Path::new(if is_piped() { "-" } else { "perf.data" });
        let path = self.path.as_deref().unwrap_or_else(default);
        if path == Path::new("-") {
            let name = PathBuf::from("standard input");
            return Ok(Recording { reader: Reader::from_stream(stdin?, &name)?, name, written: None });
        }
        let about = path.metadata().ok();
        match &about {
            None if self.path.is_none() => {
                bail!("there is no perf.data here; make one with `record`, or name one with -i")
            }
            Some(about) if !self.force && belongs_to_a_stranger(about) => {
                bail!("{} belongs to another user, who may have forged it; add -f to read it", path.display())
            }
            _ => {}
        }
        let written = about.filter(|about| !about.file_type().is_fifo()).and_then(|about| about.modified().ok());
        Ok(Recording { reader: Reader::open(path)?, name: path.into(), written })
    }
}

fn belongs_to_a_stranger(file: &Metadata) -> bool {
    file.uid() != 0 && file.uid() != rustix::process::geteuid().as_raw()
}

impl Recording {
    pub fn header(&self) -> &Header {
        self.reader.header()
    }

    /// A measure of how much has been read, for [`Session::progress`].
    pub fn progress(&self, context: &Context) -> Progress {
        context.terminal.progress(&format!("Reading {}", self.name.display()), self.reader.stored_size())
    }

    pub fn into_session<'a>(self, locator: Locator, detail: Detail) -> Session<'a> {
        Session::new(self.reader, Lookup { locator, written: self.written, detail })
    }

    /// Tells the user what was wrong with a recording that has been read.
    pub fn warn(context: &Context, summary: &Summary) {
        summary.warnings().into_iter().for_each(|warning| context.terminal.warn(warning));
    }

    /// Tells the user which debuginfod servers failed.
    pub fn warn_of_downloads(context: &Context, files: &Files) {
        let failures = files.lookup().locator.settings().debuginfod.iter().flat_map(|client| client.failures());
        failures.for_each(|failure| context.terminal.warn(failure));
    }

    /// Tells the user which names and stacks were missing, and why.
    pub fn note_gaps(context: &Context, gaps: &Gaps, files: &Files, header: &Header) {
        Self::warn_of_downloads(context, files);
        if files.lookup().detail.symbols {
            gaps.notes(files, header).into_iter().for_each(|note| context.terminal.note(note));
        }
    }
}

/// The options that show a recording's header.
#[derive(Clone, Copy, Default)]
pub struct HeaderOptions {
    shown: bool,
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
