//! `--control`: another program switches the measurement on and off through a pipe, and waits for an answer.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};

/// Where commands come from, and where they are acknowledged.
#[derive(Clone, Debug, PartialEq)]
pub enum ControlChannel {
    /// `fifo:COMMANDS[,ANSWERS]`
    Fifos(PathBuf, Option<PathBuf>),
    /// `fd:COMMANDS[,ANSWERS]`
    Descriptors(i32, Option<i32>),
}

impl FromStr for ControlChannel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, both) = text.split_once(':').unwrap_or_default();
        let (commands, answers) = both.split_once(',').unwrap_or((both, ""));
        let answers = Some(answers).filter(|answers| !answers.is_empty());
        match (kind, commands.parse(), answers.map(str::parse).transpose()) {
            ("fifo", ..) if !commands.is_empty() => Ok(Self::Fifos(commands.into(), answers.map(PathBuf::from))),
            ("fd", Ok(commands), Ok(answers)) => Ok(Self::Descriptors(commands, answers)),
            _ => bail!("`{text}` is neither `fifo:COMMANDS[,ANSWERS]` nor `fd:COMMANDS[,ANSWERS]`"),
        }
    }
}

pub struct Control {
    /// `None` once the other side has closed it.
    commands: Option<File>,
    answers: Option<File>,
}

impl Control {
    pub fn open(channel: &ControlChannel) -> Result<Self> {
        let (commands, answers) = match channel {
            ControlChannel::Fifos(commands, answers) => (open_fifo(commands), answers.as_deref().map(open_fifo)),
            ControlChannel::Descriptors(commands, answers) => {
                (duplicate_descriptor(*commands), answers.map(duplicate_descriptor))
            }
        };
        Ok(Self { commands: Some(commands?), answers: answers.transpose()? })
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.commands.as_ref().map(File::as_fd)
    }

    /// The commands that have come. Call this when the descriptor is readable.
    pub fn read(&mut self) -> Vec<String> {
        // A writer's command arrives whole, and this is all that a pipe holds.
        let mut bytes = vec![0; 1 << 16];
        match self.commands.as_mut().map(|commands| commands.read(&mut bytes)) {
            Some(Ok(length @ 1..)) => {
                let text = String::from_utf8_lossy(&bytes[..length]);
                return text
                    .split(['\n', '\0'])
                    .map(str::trim)
                    .filter(|line| !line.is_empty())
                    .map(String::from)
                    .collect();
            }
            Some(Err(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => self.commands = None,
        }
        Vec::new()
    }

    /// Says that a command has been carried out. Clients count on these five bytes, the NUL too.
    pub fn acknowledge(&mut self) {
        let _ = self.answers.as_mut().map(|answers| answers.write_all(b"ack\n\0"));
    }
}

/// Opened both ways, a FIFO neither waits for the other side nor ends when that closes it.
fn open_fifo(path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = file.with_context(|| format!("cannot open {}, which should be made with mkfifo", path.display()))?;
    ensure!(file.metadata()?.file_type().is_fifo(), "{} is not a FIFO; make one with mkfifo", path.display());
    Ok(file)
}

/// A file for a descriptor that we were started with, and that the user names by its number.
pub fn duplicate_descriptor(number: i32) -> Result<File> {
    // SAFETY: the call takes no pointer, and fails if the number is no descriptor.
    let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) };
    ensure!(copy >= 0, "descriptor {number} is not open");
    // SAFETY: the copy is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(copy) })
}
