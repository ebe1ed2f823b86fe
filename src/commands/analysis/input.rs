//! Which recording to read, and opening it.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, bail};
use perfx_data::Reader;
use perfx_profile::parallel::lock;

use super::Recording;
use crate::cli::{Options, as_file, is_pipe};

/// What messages call it.
const STDIN: &str = "standard input";

/// The options that name the recording.
#[derive(Clone, Default)]
pub struct Input {
    pub path: Option<PathBuf>,
    pub force: bool,
}

/// Opens a recording again.
pub type Reopen = Box<dyn Fn() -> Result<Recording> + Send>;

/// Reads a pipe, and keeps what came for as long as that can be written.
struct Tee {
    pipe: File,
    copy: Arc<Mutex<io::Result<File>>>,
}

impl Read for Tee {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let (count, copy) = (self.pipe.read(bytes)?, &mut *lock(&self.copy));
        if let Ok(Err(error)) = copy.as_mut().map(|file| file.write_all(&bytes[..count])) {
            *copy = Err(error);
        }
        Ok(count)
    }
}

/// An input that need not be a recording.
pub enum Opened {
    Recording(Box<Recording>),
    Text { name: PathBuf, text: String },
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
        let Some(path) = self.checked_path()? else { return Recording::from_stream(stdin()?, STDIN.into()) };
        let about = path.metadata().ok();
        let written = about.filter(|about| !about.file_type().is_fifo()).and_then(|about| about.modified().ok());
        Ok(Recording { reader: Reader::open(path)?, name: path.into(), written })
    }

    /// As [`Self::open`], with a way to open the same recording again once it has been read to its end.
    pub fn open_repeatably(&self) -> Result<(Recording, Reopen)> {
        let path = self.checked_path()?;
        if let Some(path) = path.filter(|path| !path.metadata().is_ok_and(|about| about.file_type().is_fifo())) {
            let (again, recording) = (Self { path: Some(path.into()), ..*self }, self.open()?);
            let (name, written) = (recording.name.clone(), recording.written);
            let changed = move || format!("{} has changed since it was read; open it again with `s`", name.display());
            let reopen = move || Some(again.open()?).filter(|now| now.written == written).with_context(&changed);
            return Ok((recording, Box::new(reopen)));
        }
        let name = PathBuf::from(path.unwrap_or(STDIN.as_ref()));
        let pipe = path.map_or_else(stdin, File::open).with_context(|| format!("cannot read {}", name.display()))?;
        let copy = Arc::new(Mutex::new(tempfile::tempfile()));
        let recording = Recording::from_stream(Tee { pipe, copy: copy.clone() }, name.clone())?;
        let reopen = move || match &mut *lock(&copy) {
            Ok(file) => Recording::from_stream(file.rewind().and_then(|()| file.try_clone())?, name.clone()),
            Err(error) => bail!("{} could not be kept for another pass ({error}); set TMPDIR", name.display()),
        };
        Ok((recording, Box::new(reopen)))
    }

    /// As [`Self::open`], unless the input is text, which is then read whole.
    pub fn open_or_read(&self) -> Result<Opened> {
        let as_recording = |recording| Opened::Recording(Box::new(recording));
        let path = self.checked_path()?;
        if path.is_some_and(Path::is_dir) {
            return self.open().map(as_recording);
        }
        let name = PathBuf::from(path.unwrap_or(STDIN.as_ref()));
        let unreadable = || format!("cannot read {}", name.display());
        let (mut file, mut bytes) = (path.map_or_else(stdin, File::open).with_context(unreadable)?, Vec::new());
        (&file).take(8).read_to_end(&mut bytes).with_context(unreadable)?;
        match crate::cli::plain_text(&bytes, &name)? {
            [] => bail!("{} is empty", name.display()),
            _ if !perfx_data::is_recording(&bytes) && !bytes.contains(&0) => {
                file.read_to_end(&mut bytes).with_context(unreadable)?;
                Ok(Opened::Text { text: String::from_utf8_lossy(&bytes).into_owned(), name })
            }
            _ if path.is_some_and(Path::is_file) => self.open().map(as_recording),
            _ => Recording::from_stream(io::Cursor::new(bytes).chain(file), name).map(as_recording),
        }
    }

    /// The file to read, or `None` for standard input.
    fn checked_path(&self) -> Result<Option<&Path>> {
        let default = || Path::new(if is_pipe(io::stdin()) { "-" } else { "perf.data" });
        let path = self.path.as_deref().unwrap_or_else(default);
        if path == Path::new("-") {
            return Ok(None);
        }
        match path.metadata() {
            Err(_) if self.path.is_none() => {
                bail!("there is no perf.data here; make one with `record`, or name one with -i")
            }
            Ok(about) if !self.force && belongs_to_a_stranger(&about) => {
                bail!("{} belongs to another user, who may have forged it; add -f to read it", path.display())
            }
            _ => Ok(Some(path)),
        }
    }
}

fn stdin() -> io::Result<File> {
    as_file(io::stdin())
}

fn belongs_to_a_stranger(file: &Metadata) -> bool {
    file.uid() != 0 && file.uid() != rustix::process::geteuid().as_raw()
}
