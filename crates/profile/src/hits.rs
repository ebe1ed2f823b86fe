//! The files that a recording's samples refer to: what `buildid-list` shows and `archive` packs.

use std::sync::Arc;

use perfx_binary::{BuildId, CacheFile, ElfFile, Locator, Missing, Part, StoreError};
use perfx_data::{Block, Error, Header, Summary, features};

use crate::scan::Scanner;
use crate::{CodeFile, FileId, FileKind, Files, Session};

/// Some of a recording's files.
#[derive(Default)]
pub(crate) struct FileSet(Vec<bool>);

impl FileSet {
    #[inline]
    pub fn insert(&mut self, file: FileId) {
        let index = file.0 as usize;
        if index >= self.0.len() {
            self.0.resize(index + 1, false);
        }
        self.0[index] = true;
    }

    pub fn iter(&self) -> impl Iterator<Item = FileId> {
        (0..).zip(&self.0).filter(|&(_, &is_in)| is_in).map(|(number, _)| FileId(number))
    }

    /// The files that a block's samples refer to.
    fn hit_in(block: &Block, scanner: &mut Scanner) -> Result<Self, Error> {
        let mut files = Self::default();
        for (offset, record) in block.records() {
            let Some(sample) = block.sample(record) else { continue };
            let visited = scanner.visit(&sample, block.moment(offset, sample.time()), |hit| files.insert(hit.file));
            visited.map_err(|cause| block.damaged(offset, cause))?;
        }
        Ok(files)
    }
}

/// A recording's files, and which of them hold an instruction, a caller, a branch or the data of a sample.
pub struct Hits {
    /// The recording's header.
    pub header: Arc<Header>,
    /// What the reader counted.
    pub summary: Summary,
    files: Files,
    hit: FileSet,
}

/// A line of `buildid-list`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListedFile {
    /// Its path as recorded.
    pub path: String,
    /// Its build id, if that is known.
    pub build_id: Option<BuildId>,
}

impl ListedFile {
    /// The files that a header lists, by path.
    pub fn in_header(header: &Header) -> Vec<Self> {
        let entries = header.build_ids.iter();
        sorted(
            entries.map(|entry| Self {
                path: String::from_utf8_lossy(&entry.path).into(),
                build_id: BuildId::new(&entry.id),
            }),
        )
    }
}

fn sorted(files: impl Iterator<Item = ListedFile>) -> Vec<ListedFile> {
    let mut files = Vec::from_iter(files);
    files.sort();
    files.dedup();
    files
}

impl Session<'_> {
    /// Reads the whole recording, and finds the files that were hit.
    pub fn hits(self) -> Result<Hits, Error> {
        let mut hit = FileSet::default();
        let read = self.scan(FileSet::hit_in, |step| {
            step.ready.iter().flat_map(|(_, files)| files.iter()).for_each(|file| hit.insert(file));
            Ok::<(), Error>(())
        })?;
        Ok(Hits { header: read.header, summary: read.summary, files: read.files, hit })
    }
}

impl Hits {
    /// The files that were hit.
    pub(crate) fn files(&self) -> impl Iterator<Item = &CodeFile> {
        self.hit.iter().map(|file| &*self.files[file])
    }

    fn locator(&self) -> &Locator {
        &self.files.lookup().locator
    }

    /// The files that were hit, by path. Only the recording host can add an id that the recording lacks.
    pub fn list(&self) -> Vec<ListedFile> {
        let of_file = |file: &CodeFile| {
            let local = || file.was_recorded_here().then(|| build_id_of(file, self.locator()).ok()?).flatten();
            ListedFile { path: file.path().into(), build_id: file.build_id().cloned().or_else(local) }
        };
        sorted(self.files().filter(|file| has_builds(file)).map(of_file))
    }

    /// What another machine needs to name the samples, and a sentence on each thing that it will still lack.
    pub fn parts(&self) -> (Vec<Part>, Vec<String>) {
        let (mut parts, mut lacking, mut has_all_ids) = (Vec::new(), Vec::new(), true);
        // The kernel's list also names the code of its modules.
        let needs_kernel = self.files().any(|file| matches!(file.kind(), FileKind::Kernel | FileKind::Module));
        let kernel =
            self.files.iter().map(|(_, file)| file).find(|file| needs_kernel && file.kind() == FileKind::Kernel);
        for file in self.files().filter(|file| file.kind() != FileKind::Kernel).chain(kernel) {
            match self.parts_of(file) {
                Ok(more) => {
                    has_all_ids &= more.is_empty() || !has_builds(file) || file.build_id().is_some();
                    parts.extend(more);
                }
                Err(_) if file.kind() == FileKind::Module => {}
                Err(cause) => lacking.push(format!("left out {cause}")),
            }
        }
        lacking.extend(self.locator().warnings());
        if !has_all_ids {
            lacking.push(
                "the recording lacks the build ids by which some of these files are found; add them with `inject -b`"
                    .into(),
            );
        }
        (parts, lacking)
    }

    fn parts_of(&self, file: &CodeFile) -> Result<Vec<Part>, StoreError> {
        match file.kind() {
            FileKind::Elf | FileKind::Vdso | FileKind::Module => {
                file.with_wanted(|wanted| self.locator().parts(wanted))
            }
            FileKind::Kernel => {
                let id = build_id_of(file, self.locator())?.ok_or_else(|| StoreError::NoBuildId(file.path().into()))?;
                self.locator().kernel_parts(&id, self.header.features.get(features::OSRELEASE).as_deref())
            }
            _ => {
                let part =
                    |bytes: &[u8]| Part::of_bytes(file.archive_id(), file.path().into(), CacheFile::Jit, bytes.into());
                Ok(Vec::from_iter(file.jit_code().map(|code| part(code.bytes()))))
            }
        }
    }
}

/// Whether a file is of a kind that a build id can name.
pub(crate) fn has_builds(file: &CodeFile) -> bool {
    matches!(file.kind(), FileKind::Elf | FileKind::Vdso | FileKind::Kernel | FileKind::Module)
}

/// The id that the recording gives a file, or else that of the file here, unless that is known to be another.
pub(crate) fn build_id_of(file: &CodeFile, locator: &Locator) -> Result<Option<BuildId>, Missing> {
    let named_kernel = || ElfFile::open(locator.settings().vmlinux.as_ref()?).ok()?.build_id().cloned();
    Ok(match file.kind() {
        _ if file.build_id().is_some() => file.build_id().cloned(),
        FileKind::Elf | FileKind::Vdso => file.with_wanted(|wanted| locator.build_id_of(wanted))?,
        FileKind::Kernel if let Some(id) = named_kernel() => Some(id),
        _ if !file.was_recorded_here() => None,
        FileKind::Kernel => locator.running_kernel_id().cloned(),
        FileKind::Module => locator.running_module_id(file.name().trim_matches(['[', ']'])),
        _ => None,
    })
}
