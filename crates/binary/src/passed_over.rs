//! Debug files and sections that are there, but cannot be used.
//!
//! A search goes on past such a file, and a reader past such a section. Each is noted here, from any thread, so that
//! the user learns at the end why names, lines or types are missing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::ElfFile;

/// With split DWARF, thousands of files can have the same flaw.
const MOST_WARNINGS: usize = 5;
/// The remedy for damage.
pub(crate) const GET_IT_AGAIN: &str = "copy, install or build it again";

/// What was passed over, by file. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct PassedOver(Arc<Mutex<BTreeMap<PathBuf, BTreeSet<Flaw>>>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Flaw {
    /// `None` for the whole file, which is so ordered before its sections.
    section: Option<String>,
    cause: String,
    remedy: &'static str,
}

/// Where the flaws of one file are noted.
#[derive(Clone)]
pub(crate) struct FlawLog {
    all: PassedOver,
    path: PathBuf,
}

impl PassedOver {
    pub(crate) fn log_of(&self, path: &Path) -> FlawLog {
        FlawLog { all: self.clone(), path: path.into() }
    }

    /// Opens a file that may or may not be there, and may be compressed as a whole.
    pub(crate) fn open(&self, path: &Path) -> Option<ElfFile> {
        path.metadata().ok().filter(|found| !found.is_dir())?;
        let log = self.log_of(path);
        match ElfFile::open_unpacking(path) {
            Ok(file) => {
                if file.has_lost_sections() {
                    log.note(None, "it ends before its section headers do", GET_IT_AGAIN);
                }
                Some(file.noting_in(log))
            }
            Err(error) => {
                log.note(None, &error, error.remedy());
                None
            }
        }
    }

    /// A sentence for each of the first files.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let sentence = |(path, flaws): (&PathBuf, &BTreeSet<Flaw>)| {
            // A bad section is the likely cause of whatever else seems wrong with its file.
            let Flaw { section, cause, remedy } = flaws.last()?;
            let part = section.as_ref().map(|name| format!("section {name} of ")).unwrap_or_default();
            Some(format!("{part}{} is passed over: {cause}; {remedy}", path.display()))
        };
        let files = self.lock();
        let more = files.len().saturating_sub(MOST_WARNINGS);
        let rest = (more > 0).then(|| format!("debug information is passed over in {more} more of the files"));
        files.iter().take(MOST_WARNINGS).filter_map(sentence).chain(rest).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<PathBuf, BTreeSet<Flaw>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FlawLog {
    /// Notes a flaw of a section, or with `None` of the whole file.
    #[cold]
    pub(crate) fn note(&self, section: Option<&str>, cause: impl Display, remedy: &'static str) {
        let flaw = Flaw { section: section.map(Into::into), cause: cause.to_string(), remedy };
        self.all.lock().entry(self.path.clone()).or_default().insert(flaw);
    }
}

impl ElfFile {
    /// Notes that the DWARF in one of its sections makes no sense.
    pub(crate) fn note_damage(&self, section: &str, error: gimli::Error) {
        self.note(Some(section), format_args!("it is damaged, or of an unknown version ({error})"), GET_IT_AGAIN);
    }

    /// Notes that it lies where the debug file of another build should.
    pub(crate) fn note_other_build(&self) {
        self.note(None, "it belongs to another build", "put the one of the recorded build there, or record again");
    }
}

/// The first of some files that `belongs` and `is_enough`, or else the first that `belongs`. If there is none, all
/// are noted as those of another build.
pub(crate) fn best_of(
    files: impl Iterator<Item = ElfFile>,
    belongs: impl Fn(&ElfFile) -> bool,
    is_enough: impl Fn(&ElfFile) -> bool,
) -> Option<ElfFile> {
    let (mut first, mut strangers) = (None, Vec::new());
    for file in files {
        match belongs(&file) {
            true if is_enough(&file) => return Some(file),
            true => _ = first.get_or_insert(file),
            false => strangers.push(file),
        }
    }
    if first.is_none() {
        strangers.iter().for_each(ElfFile::note_other_build);
    }
    first
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gets_one_warning_and_only_the_first_files_do() {
        let all = PassedOver::default();
        for name in ["g", "f", "e", "d", "c", "b", "a"] {
            all.log_of(Path::new(name)).note(None, "it is odd", "mend it");
        }
        all.log_of(Path::new("a")).note(Some(".debug_info"), "it is cut", "copy it");
        let warnings = all.warnings();
        assert_eq!(warnings[0], "section .debug_info of a is passed over: it is cut; copy it");
        assert_eq!(warnings[4], "e is passed over: it is odd; mend it");
        assert_eq!(warnings[5..], ["debug information is passed over in 2 more of the files"]);
    }
}
