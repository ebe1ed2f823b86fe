//! What can be wrong with a recording.

use std::path::PathBuf;

/// Bytes that do not follow the format. The reader adds the file and the offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

/// Why a recording cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused to open or read it.
    #[error("cannot read {}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// It is not a recording at all.
    #[error("{} is not a perf.data recording: {cause} at offset 0; name one that `record` wrote", path.display())]
    NotARecording {
        /// The file.
        path: PathBuf,
        /// What gave it away.
        cause: &'static str,
    },
    /// Its bytes break the format.
    #[error("{} is damaged at offset {offset:#x}: {cause}; copy it again or make a new recording", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// Where the bad header or record starts, or the compressed record that holds it.
        offset: u64,
        /// What is wrong there.
        cause: Malformed,
    },
}
