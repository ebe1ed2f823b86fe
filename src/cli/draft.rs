//! An output that the user named. It gets that name only when it is whole, so a failure leaves an earlier one as it was.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// An output in the making. Dropping it leaves nothing.
pub struct Draft {
    draft: perfx_binary::Draft,
    path: PathBuf,
}

impl Draft {
    /// One that only its owner can read.
    pub fn new(path: &Path) -> Result<Self> {
        Self::start(path, perfx_binary::Draft::private)
    }

    /// One that is as open as the earlier file, or else as any new file.
    pub fn shared(path: &Path) -> Result<Self> {
        Self::start(path, perfx_binary::Draft::shared)
    }

    fn start(path: &Path, start: fn(&Path) -> io::Result<perfx_binary::Draft>) -> Result<Self> {
        ensure!(path.is_file() || !path.exists(), "{} is not a file; name one to write", path.display());
        // A link stays, and what it leads to is replaced.
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        Ok(Self { draft: start(&path).with_context(|| format!("cannot write {}", path.display()))?, path })
    }

    pub fn file(&self) -> &File {
        self.draft.file()
    }

    /// Gives the file its name.
    pub fn commit(self) -> Result<()> {
        self.draft.replace(&self.path).with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// As [`Self::commit`], and an earlier file that is not empty gets the suffix `.old`.
    pub fn commit_keeping_old(self) -> Result<()> {
        self.draft.replace_keeping_old(&self.path).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
