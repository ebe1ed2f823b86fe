//! A file that gets its name only when it is whole, so that a failure leaves an earlier one as it was.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// An output in the making. Dropping it removes it.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    /// One that only its owner can read.
    pub fn new(path: &Path) -> Result<Self> {
        Self::with_mode(path, 0o600)
    }

    /// One that is as open as the earlier file, if the umask allows that.
    pub fn shared(path: &Path) -> Result<Self> {
        Self::with_mode(path, path.metadata().map_or(0o666, |earlier| earlier.permissions().mode() & 0o666))
    }

    fn with_mode(path: &Path, mode: u32) -> Result<Self> {
        ensure!(path.is_file() || !path.exists(), "{} is not a file; name one to write", path.display());
        // A link stays, and what it leads to is replaced.
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let folder = Path::new(".").join(path.parent().unwrap_or(&path));
        let file =
            tempfile::Builder::new().prefix(".perfx-").permissions(Permissions::from_mode(mode)).tempfile_in(folder);
        Ok(Self { file: file.with_context(|| format!("cannot write {}", path.display()))?, path })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Gives the file its name.
    pub fn commit(self) -> Result<()> {
        let path = self.path;
        self.file.persist(&path).map(drop).with_context(|| format!("cannot write {}", path.display()))
    }

    /// As [`Self::commit`], after giving an earlier file that is not empty the suffix `.old`.
    pub fn commit_keeping_old(self) -> Result<()> {
        if self.path.metadata().is_ok_and(|earlier| earlier.len() > 0) {
            let old = self.path.with_added_extension("old");
            std::fs::rename(&self.path, &old).with_context(|| format!("cannot write {}", old.display()))?;
        }
        self.commit()
    }
}
