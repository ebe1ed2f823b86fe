//! The files of a recording.
//!
//! A file is written under another name until the recording has begun, so a failure leaves an earlier one as it was.

use std::collections::VecDeque;
use std::fs::{File, Permissions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use perfx_data::{Header, Writer};
use tempfile::TempPath;

use super::{Destination, Storage};
use crate::{Notice, Notify, local_time};

/// Recordings hold stack memory and kernel addresses.
const PRIVATE: u32 = 0o600;

/// A file whose recording has not yet begun.
enum Pending {
    /// It has yet to take its real name.
    Temporary(TempPath),
    /// It was there and empty, and somebody may hold it open. It is emptied again if the recording fails.
    InPlace(File),
}

pub struct Files<'a> {
    storage: &'a Storage,
    notify: Notify<'a>,
    /// `None` for a stream.
    path: Option<PathBuf>,
    writer: Option<Writer>,
    pending: Option<Pending>,
    finished: VecDeque<PathBuf>,
    finished_size: u64,
}

impl<'a> Files<'a> {
    pub fn create(destination: Destination, storage: &'a Storage, header: &Header, notify: Notify<'a>) -> Result<Self> {
        let mut files = Self {
            storage,
            notify,
            path: None,
            writer: None,
            pending: None,
            finished: VecDeque::new(),
            finished_size: 0,
        };
        let stream: Box<dyn io::Write + Send> = match destination {
            Destination::Stream(stream) => stream,
            Destination::StandardOutput => {
                ensure!(
                    !io::stdout().is_terminal(),
                    "a recording is not for the terminal; redirect it, or name a file after `-o`"
                );
                Box::new(File::from(io::stdout().as_fd().try_clone_to_owned()?))
            }
            Destination::File(path) => match path.metadata().map(|found| found.file_type()).ok() {
                Some(kind) if kind.is_fifo() || kind.is_char_device() => {
                    Box::new(File::options().write(true).open(&path).with_context(|| cannot_write(&path))?)
                }
                kind => {
                    ensure!(
                        kind.is_none_or(|kind| kind.is_file()),
                        "{} is not a file; name one after `-o`",
                        path.display()
                    );
                    // A link stays, and what it leads to is replaced.
                    files.path = Some(if path.is_symlink() { path.canonicalize().unwrap_or(path) } else { path });
                    return files.open(header).map(|()| files);
                }
            },
        };
        ensure!(
            !storage.names_by_time(),
            "a recording that goes to a pipe cannot be split or named by time; name a file after `-o`"
        );
        files.writer = Some(Writer::pipe(stream, header, storage.compression).context("cannot write the recording")?);
        Ok(files)
    }

    fn open(&mut self, header: &Header) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let (file, pending) = open_file(path).with_context(|| cannot_write(path))?;
        self.pending = Some(pending);
        self.writer = Some(Writer::file(file, header, self.storage.compression).with_context(|| cannot_write(path))?);
        Ok(())
    }

    /// Gives the file its name, and an earlier file of that name the suffix `.old`.
    pub fn commit(&mut self) -> Result<()> {
        let (Some(Pending::Temporary(temporary)), Some(path)) = (self.pending.take(), &self.path) else {
            return Ok(());
        };
        if path.is_file() {
            let old = path.with_added_extension("old");
            std::fs::rename(path, &old)
                .with_context(|| format!("cannot rename {} to {}", path.display(), old.display()))?;
        }
        temporary.persist(path).map_err(|failure| failure.error).with_context(|| cannot_write(path))
    }

    /// Leaves no trace of a recording that never began.
    pub fn discard(self) {
        if let Some(Pending::InPlace(file)) = self.pending {
            let _ = file.set_len(0);
        }
    }

    pub fn write(&mut self, write: impl FnOnce(&mut Writer) -> io::Result<()>) -> Result<()> {
        self.writer.as_mut().map_or(Ok(()), write).with_context(|| match (&self.path, &self.pending) {
            (Some(path), None) => {
                format!("the recording ends early; {} is readable, but takes no more", path.display())
            }
            _ => "cannot write the recording".into(),
        })
    }

    pub fn total_size(&self) -> u64 {
        self.finished_size + self.writer.as_ref().map_or(0, Writer::size)
    }

    /// Whether `--max-size` ends the recording, which is then said.
    pub fn has_reached_limit(&self) -> bool {
        let is_full = self.storage.max_size.is_some_and(|limit| self.total_size() >= limit);
        if is_full {
            (self.notify)(Notice::Status(format!(
                "[ perf record: size limit reached ({} kB) ]",
                self.total_size() >> 10
            )));
        }
        is_full
    }

    pub fn is_due_to_switch(&self) -> bool {
        self.storage.switch_at_size.is_some_and(|size| self.total_size() - self.finished_size >= size)
    }

    /// Ends the present file, and returns its name.
    pub fn finish(&mut self, header: &Header) -> Result<Option<PathBuf>> {
        self.finished_size = self.total_size();
        let Some(finished) = self.writer.take().map(|writer| writer.finish(header)) else { return Ok(None) };
        let Some(path) = &self.path else { return finished.map(|()| None).context("cannot write the recording") };
        finished.with_context(|| format!("{} is readable, but lacks its last moments", path.display()))?;
        if !self.storage.names_by_time() {
            return Ok(Some(path.clone()));
        }
        let named = timestamped(path);
        std::fs::rename(path, &named).with_context(|| cannot_write(&named))?;
        (self.notify)(Notice::Status(format!("[ perf record: Dump {} ]", named.display())));
        self.finished.push_back(named.clone());
        if self.storage.max_files.is_some_and(|most| self.finished.len() > most) {
            let _ = self.finished.pop_front().map(std::fs::remove_file);
        }
        Ok(Some(named))
    }

    pub fn start_next(&mut self, header: &Header) -> Result<()> {
        self.open(header)?;
        self.commit()
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn open_file(path: &Path) -> io::Result<(File, Pending)> {
    // Only its owner can make a file private. Another's empty file is replaced like any other.
    let empty =
        path.metadata().ok().filter(|found| found.len() == 0).and_then(|_| File::options().write(true).open(path).ok());
    if let Some(file) = empty.filter(|file| file.set_permissions(Permissions::from_mode(PRIVATE)).is_ok()) {
        return Ok((file.try_clone()?, Pending::InPlace(file)));
    }
    let create = |name: &Path| File::options().write(true).create_new(true).mode(PRIVATE).open(name);
    let folder = path.parent().ok_or(io::ErrorKind::InvalidFilename)?;
    let (file, name) =
        tempfile::Builder::new().prefix(".perfx-").make_in(Path::new(".").join(folder), create)?.into_parts();
    Ok((file, Pending::Temporary(name)))
}

/// A free name that ends in the date and the time to a hundredth of a second.
fn timestamped(path: &Path) -> PathBuf {
    let mut moment = SystemTime::now();
    loop {
        let hundredths = moment.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_millis() / 10;
        let name = path.with_added_extension(format!("{}{hundredths:02}", local_time(moment, c"%Y%m%d%H%M%S")));
        if !name.exists() {
            return name;
        }
        moment += Duration::from_millis(10);
    }
}
