//! The build ids of the new recording.

use foldhash::{HashMap, HashSet};
use perfx_binary::{BuildId, Missing, Reason};
use perfx_data::{BuildIdEntry, CpuMode, Header};

use super::{Findings, Injection, Scope};
use crate::hits::{build_id_of, has_builds};
use crate::scan::Step;
use crate::{FileId, FileKind, Files};

/// Twice what a kernel allows. A record with a much longer path could not grow.
pub(super) const LONGEST_PATH: usize = 8192;

pub(super) struct BuildIdList<'a> {
    injection: &'a Injection,
    entries: Vec<BuildIdEntry>,
    /// The paths that have an entry, or have been found to deserve none.
    decided: HashSet<Vec<u8>>,
    /// How many entries of the old header have been taken over.
    taken_over: usize,
    /// The files that have been mapped so far.
    by_path: HashMap<Vec<u8>, Vec<FileId>>,
    mapped: usize,
    ids: HashMap<FileId, Option<BuildId>>,
    missing: Vec<Missing>,
    ambiguous: Vec<String>,
}

impl<'a> BuildIdList<'a> {
    /// Starts with the entries of a header, and gives it those of the new recording.
    pub fn new(injection: &'a Injection, header: &mut Header) -> Self {
        let (entries, decided, by_path, ids, missing, ambiguous) = Default::default();
        let mut list = Self { injection, entries, decided, taken_over: 0, by_path, mapped: 0, ids, missing, ambiguous };
        list.take_over(header);
        header.build_ids.clone_from(&list.entries);
        list
    }

    /// Takes in a step, and returns the entries that it adds.
    pub fn advance(&mut self, step: &Step<Findings>) -> &[BuildIdEntry] {
        let (files, known) = (&step.timeline.files, self.entries.len());
        self.take_over(step.header);
        let new = Vec::from_iter((self.mapped..files.iter().count()).map(|number| FileId(number as u32)));
        self.mapped += new.len();
        new.iter().for_each(|&file| self.by_path.entry(files[file].path_bytes().into()).or_default().push(file));
        let mut chosen = match self.injection.listed_ids {
            Some(Scope::Hit) => step.ready.iter().flat_map(|(_, found)| found.files.iter()).collect(),
            Some(Scope::Mapped) => new,
            None => Vec::new(),
        };
        chosen.sort();
        chosen.dedup();
        chosen.into_iter().for_each(|file| self.list(files, file));
        &self.entries[known..]
    }

    fn take_over(&mut self, header: &Header) {
        let new = &header.build_ids[std::mem::replace(&mut self.taken_over, header.build_ids.len())..];
        for entry in new.iter().filter(|entry| entry.path.len() <= LONGEST_PATH) {
            let id = self.injection.known_ids.get(&entry.path).map_or(&entry.id[..], BuildId::as_bytes);
            self.decided.insert(entry.path.clone());
            self.entries.push(BuildIdEntry { id: id.into(), ..entry.clone() });
        }
    }

    fn list(&mut self, files: &Files, file: FileId) {
        let path = files[file].path_bytes();
        if !has_builds(&files[file]) || path.len() > LONGEST_PATH || self.decided.contains(path) {
            return;
        }
        let Some(id) = self.id_of(files, file) else { return };
        self.decided.insert(path.into());
        // An entry speaks for every mapping of its path, so it would lend one build's names to the others.
        let namesakes = self.by_path[path].clone();
        if namesakes.iter().any(|&other| self.id_of(files, other).as_ref() != Some(&id)) {
            self.ambiguous.extend(files[file].build_id().is_none().then(|| files[file].path().into()));
            return;
        }
        let in_kernel = matches!(files[file].kind(), FileKind::Kernel | FileKind::Module);
        let mode = if in_kernel { CpuMode::Kernel } else { CpuMode::User };
        self.entries.push(BuildIdEntry { mode, id: id.as_bytes().into(), path: path.into() });
    }

    /// The id that a file has in the new recording.
    pub fn id_of(&mut self, files: &Files, file: FileId) -> Option<BuildId> {
        let known = self.injection.known_ids.get(files[file].path_bytes()).cloned();
        let find = || {
            build_id_of(&files[file], &files.lookup().locator).unwrap_or_else(|missing| {
                // Programs also map files that hold no code.
                self.missing.extend((!matches!(missing.reason, Reason::Malformed(_))).then_some(missing));
                None
            })
        };
        known.or_else(|| self.ids.entry(file).or_insert_with(find).clone())
    }

    /// All entries, in an order that does not depend on how the input was cut into batches.
    pub fn finish(mut self, warnings: &mut Vec<String>) -> Vec<BuildIdEntry> {
        if let Some((first, more)) = self.missing.split_first() {
            let more = if more.is_empty() { String::new() } else { format!(" (nor for {} more files)", more.len()) };
            warnings.push(format!("no build id for {first}{more}"));
        }
        warnings.extend(self.ambiguous.iter().map(|path| {
            format!("no build id for {path}: several builds ran under this path; use -B, which marks each mapping")
        }));
        self.entries.sort_by(|a, b| a.path.cmp(&b.path));
        self.entries.dedup();
        self.entries
    }
}
