//! Why some code has no names, in words that fit a one-line note.

use std::io;
use std::path::{Path, PathBuf};

use crate::ElfError;

/// A file that lends no names. It prints as `PATH: why; what to do`. The path comes from the recording, so
/// escape the text before it reaches a terminal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {reason}", path.display())]
pub struct Missing {
    /// The file, as the recording or the user named it.
    pub path: PathBuf,
    /// What is wrong with it.
    pub reason: Reason,
}

/// The cause of a [`Missing`]; the message of each says all there is to say.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Reason {
    #[error("not found; copy it here with `perfx archive`, or name its root folder with --symfs")]
    NotFound,
    #[error("cannot be read: {0}")]
    Unreadable(String),
    #[error("{0}, so it has no symbols")]
    Malformed(String),
    #[error("{cause}; {remedy}")]
    OverLimit { cause: String, remedy: &'static str },
    #[error(
        "changed since the recording (its build id differs); record again, or add the old build with `perfx buildid-cache -a`"
    )]
    OtherBuild,
    #[error("changed since the recording; record again")]
    Replaced,
    #[error("stripped of its symbols; install its debug package, set DEBUGINFOD_URLS, or build it without stripping")]
    Stripped,
    #[error("belongs to another kernel than the running one; bring it from the recording machine with `perfx archive`")]
    OtherVdso,
    #[error("the recorded kernel is not the running one; name its symbols with --vmlinux or --kallsyms")]
    OtherKernel,
    #[error("the kernel's code is not at hand; name it with --vmlinux, or be root where it runs, to read /proc/kcore")]
    NoKernelCode,
    #[error("is not the recorded kernel; give --vmlinux or --kallsyms the file of the kernel that ran")]
    WrongKernelFile,
    #[error("kernel addresses are hidden; run as root, or set kernel.kptr_restrict=0 and kernel.perf_event_paranoid=1")]
    HiddenAddresses,
    #[error(
        "the kernel's address was hidden from the recorder; use --kallsyms=/proc/kallsyms if there was no reboot since"
    )]
    UnknownKernelAddress,
    #[error("this build of the module is neither loaded nor installed; name its root folder with --symfs")]
    OtherModule,
    #[error(
        "not found; make the runtime write it (node --perf-basic-prof, java -XX:+DumpPerfMapAtExit, python -X perf)"
    )]
    NoJitMap,
    #[error("belongs to another user; use --force to trust it")]
    OtherOwner,
}

impl Reason {
    /// The message without its remedy.
    pub(crate) fn cause(&self) -> String {
        self.to_string().split("; ").take(1).collect()
    }

    pub(crate) fn at(self, path: impl AsRef<Path>) -> Missing {
        Missing { path: path.as_ref().into(), reason: self }
    }
}

impl From<io::Error> for Reason {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Self::NotFound,
            _ => Self::Unreadable(error.to_string()),
        }
    }
}

impl From<ElfError> for Reason {
    fn from(error: ElfError) -> Self {
        match error {
            ElfError::Io(error) => error.into(),
            ElfError::Bomb(_) => Self::OverLimit { cause: error.to_string(), remedy: error.remedy() },
            other => Self::Malformed(other.to_string()),
        }
    }
}
