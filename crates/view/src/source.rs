//! Source files: finding them, telling whether they are what was compiled, and their lines.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use md5::{Digest, Md5};
use perfx_binary::Image;
use perfx_binary::dwarf::SourceFile;
use perfx_profile::{FileId, Files};

use crate::text::escape;

/// The size of the largest file that is read. Amalgamated and generated sources reach tens of megabytes.
const LARGEST_FILE: u64 = 256 << 20;

/// A source file's lines.
pub struct SourceText {
    text: String,
    /// Where each line starts, and then where the last ends.
    starts: Vec<usize>,
}

impl SourceText {
    /// Reads a file.
    pub fn read(path: &Path) -> io::Result<Self> {
        Ok(Self::new(&read(path)?))
    }

    /// Splits a file's bytes into lines. A byte that is not UTF-8 stands for its Latin-1 character.
    pub fn new(bytes: &[u8]) -> Self {
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).utf8_chunks() {
            text += chunk.valid();
            text.extend(chunk.invalid().iter().map(|&byte| char::from(byte)));
        }
        // Compilers take a carriage return alone for the end of a line too.
        let bytes = text.as_bytes();
        let breaks = memchr::memchr2_iter(b'\n', b'\r', bytes).filter(|&at| !bytes[at..].starts_with(b"\r\n"));
        let mut starts = Vec::from_iter([0].into_iter().chain(breaks.map(|at| at + 1)).chain([text.len()]));
        starts.dedup();
        Self { text, starts }
    }

    /// The line with this number, counting from 1, made safe to print. Tabs stay.
    pub fn line(&self, number: u32) -> Option<Cow<'_, str>> {
        let (&end, &start) = (self.starts.get(number as usize)?, self.starts.get(number.checked_sub(1)? as usize)?);
        let line = self.text[start..end].trim_end();
        let is_safe = !line.contains(|character: char| character.is_control() && character != '\t');
        Some(if is_safe { line.into() } else { Vec::from_iter(line.split('\t').map(escape)).join("\t").into() })
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    perfx_binary::read_at_most(&perfx_binary::open_regular(path)?, LARGEST_FILE)
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

/// What is wrong with a source file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Trouble {
    /// Its digest is not the one in the debug information.
    #[error("has changed since the build")]
    Changed,
    /// There is no digest, and it was written after the program.
    #[error("is newer than the program, and may have changed")]
    Newer,
    /// It is there, to no avail.
    #[error("cannot be read: {0}")]
    Unreadable(String),
    /// It is in none of the places.
    #[error("was not found")]
    Missing,
}

/// What became of looking for a source file.
pub struct Source {
    /// Its lines, if it was read.
    pub text: Option<SourceText>,
    /// Why there are none, or why they are not to be trusted.
    pub trouble: Option<Trouble>,
}

type Slot = Arc<OnceLock<Arc<Source>>>;

/// Finds source files, each once. Any thread may ask.
#[derive(Default)]
pub struct Sources {
    prefix: Option<PathBuf>,
    strip: usize,
    found: Mutex<BTreeMap<(FileId, PathBuf), Slot>>,
}

impl Sources {
    /// Looks first below `prefix`, for each path without its first `strip` folders.
    pub fn new(prefix: Option<PathBuf>, strip: usize) -> Self {
        Self { prefix, strip, found: Mutex::default() }
    }

    /// A source file of one of a recording's files.
    pub fn get(&self, files: &Files, of: FileId, wanted: &SourceFile) -> Arc<Source> {
        let key = (of, wanted.path.clone());
        let slot = self.found.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        let symfs = files.lookup().locator.settings().symfs.as_deref();
        slot.get_or_init(|| Arc::new(self.find(wanted, files[of].image(), symfs))).clone()
    }

    /// The first copy that is beyond doubt, or else the first of the most useful.
    fn find(&self, wanted: &SourceFile, image: Option<&Image>, symfs: Option<&Path>) -> Source {
        let path = &wanted.path;
        let prefixed = self.prefix.as_ref().map(|prefix| below(prefix, path, self.strip));
        // A copy that the user points to is newer for having been copied.
        let copies = prefixed.into_iter().chain(symfs.map(|root| below(root, path, 0))).map(|copy| (copy, None));
        let built = image.and_then(|image| modified(image.program()?.path()?));
        let fetched = std::iter::once_with(|| Some((image?.fetch_source(path)?, None))).flatten();
        let mut best = Source { text: None, trouble: Some(Trouble::Missing) };
        for (path, built) in copies.chain([(path.clone(), built)]).chain(fetched) {
            let found = examine(&path, wanted, built);
            if found.trouble < best.trouble {
                best = found;
            }
            if best.trouble.is_none() {
                break;
            }
        }
        best
    }

    /// A line for each kind of trouble so far, which names the first file that has it.
    pub fn notes(&self) -> Vec<String> {
        let found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        let mut troubled =
            Vec::from_iter(found.iter().filter_map(|((_, path), slot)| Some((slot.get()?.trouble.as_ref()?, path))));
        troubled.sort();
        troubled.dedup();
        let note = |alike: &[(&Trouble, &PathBuf)]| {
            let (trouble, path) = alike[0];
            let others =
                if alike.len() > 1 { format!(" (and {} more like it)", alike.len() - 1) } else { String::new() };
            format!(
                "the source {} {trouble}{others}; point to the right copy with --prefix and --prefix-strip",
                path.display()
            )
        };
        troubled.chunk_by(|a, b| a.0 == b.0).map(note).collect()
    }
}

/// A path without its root and its first `strip` folders, below `root`.
fn below(root: &Path, path: &Path, strip: usize) -> PathBuf {
    let parts =
        Vec::from_iter(path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir)));
    root.join(PathBuf::from_iter(&parts[strip.min(parts.len().saturating_sub(1))..]))
}

fn examine(path: &Path, wanted: &SourceFile, built: Option<SystemTime>) -> Source {
    let bytes = match read(path) {
        Ok(bytes) => bytes,
        Err(error) => {
            let is_absent = matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
            let trouble = if is_absent { Trouble::Missing } else { Trouble::Unreadable(error.to_string()) };
            return Source { text: None, trouble: Some(trouble) };
        }
    };
    let trouble = match wanted.md5 {
        Some(digest) => (Md5::digest(&bytes)[..] != digest).then_some(Trouble::Changed),
        None => (built.is_some() && modified(path) > built).then_some(Trouble::Newer),
    };
    Source { text: Some(SourceText::new(&bytes)), trouble }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_prefix_replaces_the_first_folders() {
        let moved = |path: &str, strip| below("/new".as_ref(), path.as_ref(), strip);
        assert_eq!(moved("/old/src/a.c", 0), Path::new("/new/old/src/a.c"));
        assert_eq!(moved("./build/../a.c", 2), Path::new("/new/a.c"));
        assert_eq!(moved("/old/a.c", 9), Path::new("/new/a.c"));
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(200))]

        #[test]
        fn lines_are_the_same_however_the_file_was_saved(lines in prop::collection::vec("[a\té ]{0,5};", 1..5)) {
            let latin_1 = Vec::from_iter(lines.join("\n").chars().map(|character| character as u8));
            for bytes in [lines.join("\n").into_bytes(), format!("\u{feff}{}\r\n", lines.join("\r\n")).into_bytes(), lines.join("\r").into_bytes(), latin_1] {
                let text = SourceText::new(&bytes);
                prop_assert_eq!(&Vec::from_iter((0..9).filter_map(|number| text.line(number))), &lines);
            }
        }

        #[test]
        fn no_line_drives_the_terminal(bytes: Vec<u8>) {
            let text = SourceText::new(&bytes);
            for line in (0..9).filter_map(|number| text.line(number)) {
                prop_assert!(!line.replace('\t', "").contains(char::is_control));
            }
        }
    }
}
