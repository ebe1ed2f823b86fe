//! One function for each fuzz target, which gives an input to some of perfx's parsers and uses what they return.
//!
//! An input may be refused; the faults are panics, hangs and memory out of proportion. Nothing here writes outside a
//! scratch folder, starts a program that the input names, or uses the network.

mod images;
mod mutation;
mod packed;
mod recordings;
mod texts;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use images::{dwarf, elf, lists};
pub use mutation::mutate;
pub use packed::archive;
pub use recordings::{COMMANDS, commands, reader, tracepoints};
pub use texts::{names, text};

/// Stands between the two parts of an input that has two, such as a program and its split DWARF.
pub const SEPARATOR: &[u8] = b"\n--second part--\n";

/// Where cargo-fuzz keeps each target's inputs.
pub fn corpus() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(".targets/corpus")
}

/// The folder that stands for `/` in recordings. The seeds' program is in it.
pub fn symfs() -> PathBuf {
    corpus().join("symfs")
}

fn parts(input: &[u8]) -> (&[u8], &[u8]) {
    memchr::memmem::find(input, SEPARATOR).map_or((input, &[]), |at| (&input[..at], &input[at + SEPARATOR.len()..]))
}

/// Runs a command of perfx's in this process, without the user's cache or servers.
fn perfx(words: impl IntoIterator<Item = impl Into<OsString>>) {
    assert!(std::env::var_os("DEBUGINFOD_URLS").is_none_or(|urls| urls.is_empty()), "fuzz without DEBUGINFOD_URLS");
    let start = ["perfx", "--no-pager", "--buildid-dir=/dev/null"].map(OsString::from);
    let outcome = perfx::dispatch(start.into_iter().chain(words.into_iter().map(Into::into)));
    std::hint::black_box(outcome.map_err(|error| format!("{error:#}")).ok());
}

/// Runs a command line, whose words have spaces between them, on a recording. Its files are looked for in [`symfs`].
fn analyse(line: &str, more: Option<String>, recording: &Path) {
    let symfs = symfs();
    let words = line.replace("SYMBOLS", "--symfs=ROOT --kallsyms=ROOT/kallsyms");
    let places =
        |word: &str| word.replace("ROOT", &symfs.to_string_lossy()).replace("INPUT", &recording.to_string_lossy());
    perfx(words.split(' ').map(places).chain(more));
}
