//! An open recording: reading it, and telling the user what was wrong with it.

use std::io::Read;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use perfx_binary::Locator;
use perfx_data::{Header, Reader, Summary};
use perfx_profile::{Detail, Files, Gaps, Lookup, Session};

use crate::cli::{Context, Progress};

/// A recording whose header has been read.
pub struct Recording {
    pub reader: Reader,
    /// What messages call it.
    pub name: PathBuf,
    /// When a file was last written.
    pub written: Option<SystemTime>,
}

impl Recording {
    pub(super) fn from_stream(stream: impl Read + Send + 'static, name: PathBuf) -> Result<Self> {
        Ok(Self { reader: Reader::from_stream(stream, &name)?, name, written: None })
    }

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

    /// Runs `read` on a session, under a measure of its progress.
    pub fn read<T>(
        self,
        context: &Context,
        locator: Locator,
        detail: Detail,
        read: impl FnOnce(Session) -> Result<T>,
    ) -> Result<T> {
        let progress = self.progress(context);
        let advance = |bytes| progress.advance(bytes);
        let mut session = self.into_session(locator, detail);
        session.progress = &advance;
        read(session)
    }

    /// Tells the user what was wrong with a recording that has been read.
    pub fn warn(context: &Context, summary: &Summary) {
        summary.warnings().into_iter().for_each(|warning| context.terminal.warn(warning));
    }

    /// Tells the user which debug files were passed over, and which debuginfod servers failed.
    pub fn warn_of_files(context: &Context, files: &Files) {
        files.lookup().locator.warnings().into_iter().for_each(|warning| context.terminal.warn(warning));
    }

    /// Tells the user which names and stacks were missing, and why.
    pub fn note_gaps(context: &Context, gaps: &Gaps, files: &Files, header: &Header) {
        Self::warn_of_files(context, files);
        if files.lookup().detail.symbols {
            gaps.notes(files, header).into_iter().for_each(|note| context.terminal.note(note));
        }
    }
}
