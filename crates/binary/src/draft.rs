//! Files that others see whole or not at all.
//!
//! A draft has no name while it is written, so nothing is left of it however the process ends, even by `SIGKILL`.

use std::fs::{File, Permissions};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// A file in the making.
pub struct Draft {
    file: File,
    folder: PathBuf,
    /// `None` for those that the umask gives a new file.
    permissions: Option<Permissions>,
}

impl Draft {
    /// One that only its owner can read, in the folder of `path`.
    pub fn private(path: &Path) -> io::Result<Self> {
        #[cfg(unix)]
        return Self::new(path, Some(std::os::unix::fs::PermissionsExt::from_mode(0o600)));
        #[cfg(not(unix))]
        return Self::new(path, None);
    }

    /// One that is as open as the file at `path`, or else as any new file.
    pub fn shared(path: &Path) -> io::Result<Self> {
        Self::new(path, path.metadata().ok().map(|earlier| earlier.permissions()))
    }

    fn new(path: &Path, permissions: Option<Permissions>) -> io::Result<Self> {
        let folder = Path::new(".").join(path.parent().unwrap_or(path));
        Ok(Self { file: tempfile::tempfile_in(&folder)?, folder, permissions })
    }

    /// The file to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives it a name in its folder, in place of whatever has that name.
    pub fn replace(self, path: &Path) -> io::Result<()> {
        Ok(self.named()?.persist(path)?)
    }

    /// As [`Self::replace`], and an earlier file that is not empty gets the suffix `.old`.
    pub fn replace_keeping_old(self, path: &Path) -> io::Result<()> {
        let named = self.named()?;
        if path.metadata().is_ok_and(|earlier| earlier.len() > 0) {
            std::fs::rename(path, path.with_added_extension("old"))?;
        }
        Ok(named.persist(path)?)
    }

    /// Gives it the first of some names in its folder that is free, and returns that.
    pub fn take_free_name<P: AsRef<Path>>(self, paths: impl IntoIterator<Item = P>) -> io::Result<P> {
        let mut named = self.named()?;
        for path in paths {
            match named.persist_noclobber(&path) {
                Ok(()) => return Ok(path),
                Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => named = failure.path,
                Err(failure) => return Err(failure.error),
            }
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }

    /// The whole file under a passing name, since only a renaming replaces another file in one step.
    fn named(mut self) -> io::Result<TempPath> {
        let mut names = tempfile::Builder::new();
        names.prefix(".perfx-");
        let permit = |file: &File| self.permissions.clone().map_or(Ok(()), |these| file.set_permissions(these));
        // File systems without owners, such as FAT, refuse this.
        let linked = permit(&self.file).and_then(|()| names.make_in(&self.folder, |name| link(&self.file, name)));
        if let Ok(linked) = linked {
            return Ok(linked.into_temp_path());
        }
        // Other systems than Linux, and file systems such as NFS, cannot name a file afterwards.
        #[cfg(unix)]
        names.permissions(self.permissions.unwrap_or(std::os::unix::fs::PermissionsExt::from_mode(0o666)));
        let mut copy = names.tempfile_in(&self.folder)?;
        self.file.rewind()?;
        io::copy(&mut self.file, copy.as_file_mut())?;
        Ok(copy.into_temp_path())
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(unix)]
fn link(file: &File, name: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    Ok(linkat(CWD, descriptor_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(not(unix))]
fn link(_: &File, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A path by which this process can open a file again, though it has no name.
#[cfg(unix)]
pub fn descriptor_path(file: &File) -> PathBuf {
    format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into()
}

/// Makes a private file of what `fill` writes, and the folders that lead to it.
pub(crate) fn write_whole<E: From<io::Error>>(
    path: &Path,
    fill: impl FnOnce(&mut File) -> Result<(), E>,
) -> Result<(), E> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut draft = Draft::private(path)?;
    fill(&mut draft.file)?;
    Ok(draft.replace(path)?)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use perfx_testkit::Scratch;

    use super::*;

    #[test]
    fn a_file_that_cannot_be_linked_is_copied() {
        let scratch = Scratch::default();
        let path = scratch.write("out", "old");
        let mut draft = Draft::private(&path).unwrap();
        // A file that has lost its name gets no other, as on a file system without nameless files.
        draft.file = tempfile::NamedTempFile::new_in(scratch.root()).unwrap().into_file();
        draft.file().write_all(b"new").unwrap();
        draft.replace(&path).unwrap();
        assert_eq!(scratch.sh("ls -A; cat out"), "out\nnew");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
