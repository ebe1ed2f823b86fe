//! Filling the build-id cache with what a recording needs.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Locator, Wanted};
use crate::dwarf::DebugInfo;
use crate::file::{leading_hex, open_regular};
use crate::kernel::KERNEL;
use crate::vdso::VDSO;
use crate::{BuildId, BuildIdCache, CacheFile, ElfFile, Missing, Reason};

/// Why a file was not stored.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The file is not there to be had.
    #[error(transparent)]
    Missing(#[from] Missing),
    /// Nothing would find it again.
    #[error("{}: has no build id; link it with -Wl,--build-id", .0.display())]
    NoBuildId(PathBuf),
    /// The settings name no cache.
    #[error("there is no build-id cache; set HOME")]
    NoCache,
    /// Copying failed.
    #[error("cannot copy {} into the build-id cache {}: {cause}", path.display(), cache.display())]
    Copy {
        /// The file.
        path: PathBuf,
        /// The cache's folder.
        cache: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}

/// An ELF file, and its place in a cache.
struct Stored {
    id: BuildId,
    origin: PathBuf,
    kind: CacheFile,
    file: Arc<ElfFile>,
}

fn kind_of(file: &ElfFile) -> CacheFile {
    if file.has_code() { CacheFile::Elf } else { CacheFile::Debug }
}

/// One file of an archive, and its place in a cache.
pub struct Part {
    pub(crate) id: BuildId,
    pub(crate) origin: PathBuf,
    pub(crate) kind: CacheFile,
    content: Content,
}

enum Content {
    Elf(Arc<ElfFile>),
    Other(Vec<u8>),
}

impl Part {
    /// Something other than an ELF file.
    pub fn of_bytes(id: BuildId, origin: PathBuf, kind: CacheFile, bytes: Vec<u8>) -> Self {
        Self { id, origin, kind, content: Content::Other(bytes) }
    }

    /// The file's content.
    pub fn bytes(&self) -> &[u8] {
        match &self.content {
            Content::Elf(file) => file.data(),
            Content::Other(bytes) => bytes,
        }
    }
}

impl From<Stored> for Part {
    fn from(Stored { id, origin, kind, file }: Stored) -> Self {
        Self { id, origin, kind, content: Content::Elf(file) }
    }
}

impl Locator {
    /// The build id of the file on this machine that `wanted` names, found as [`Locator::open`] finds it.
    pub fn build_id_of(&self, wanted: &Wanted<'_>) -> Result<Option<BuildId>, Missing> {
        let file = self.local_program(wanted).map_err(|reason| reason.at(wanted.path))?;
        Ok(file.build_id().cloned())
    }

    /// Copies a file, the vdso or a deleted program into the cache. It never uses the network.
    ///
    /// A debug file beside the program goes with it, since a rebuild replaces both. Those in the system's debug
    /// folders, which are large and outlive rebuilds, and split DWARF, which takes long to list, are left to
    /// [`Locator::store_debug_files`].
    pub fn store(&self, wanted: &Wanted<'_>) -> Result<BuildId, StoreError> {
        let (program, debug_files) =
            self.local_files(wanted, |debug| !self.debug_folders().any(|folder| debug.starts_with(folder)))?;
        self.store_all(program, debug_files)
    }

    /// As [`Locator::store`], with every debug file that this machine has for it.
    pub fn store_debug_files(&self, wanted: &Wanted<'_>) -> Result<BuildId, StoreError> {
        let (program, debug_files) = self.all_local_files(wanted)?;
        self.store_all(program, debug_files)
    }

    fn store_all(&self, program: Stored, debug_files: Vec<Stored>) -> Result<BuildId, StoreError> {
        let cache = self.settings.build_id_cache.as_ref().ok_or(StoreError::NoCache)?;
        for Stored { id, origin, kind, file } in [&program].into_iter().chain(&debug_files) {
            add(cache, id, origin, *kind, |copy| copy_elf(file, copy))?;
        }
        Ok(program.id)
    }

    /// A program, and those of its debug files whose paths `keeps` admits.
    fn local_files(
        &self,
        wanted: &Wanted<'_>,
        keeps: impl Fn(&Path) -> bool,
    ) -> Result<(Stored, Vec<Stored>), StoreError> {
        let path = wanted.plain_path();
        let program = self.local_program(wanted).map_err(|reason| reason.at(&path))?;
        let id = program.build_id().ok_or_else(|| StoreError::NoBuildId(path.clone()))?.clone();
        let (origin, kind) = match path == Path::new(VDSO) {
            true => (path, CacheFile::Vdso),
            false => (std::path::absolute(&path).unwrap_or(path), kind_of(&program)),
        };
        let is_kept = |file: &ElfFile| file.path().is_some_and(&keeps);
        let debug = self.local_debug_file(&program, &origin).filter(is_kept);
        let shared = self.local_supplementary_file(debug.as_ref().unwrap_or(&program), &origin).filter(is_kept);
        let stored = |id, origin, file| Stored { id, origin, kind: CacheFile::Debug, file: Arc::new(file) };
        let debug = debug.map(|file| stored(id.clone(), origin.clone(), file));
        let shared = shared.and_then(|file| Some(stored(file.build_id()?.clone(), file.path()?.into(), file)));
        Ok((Stored { id, origin, kind, file: program.into() }, debug.into_iter().chain(shared).collect()))
    }

    /// A program and all its debug files. To find those of split DWARF, every unit must be read.
    fn all_local_files(&self, wanted: &Wanted<'_>) -> Result<(Stored, Vec<Stored>), StoreError> {
        let (program, mut debug_files) = self.local_files(wanted, |_| true)?;
        let holder = debug_files.iter().find(|debug| debug.id == program.id).unwrap_or(&program);
        let split = DebugInfo::new(holder.file.clone(), None, Some((&program.origin, self))).split_files();
        debug_files.extend(split.into_iter().filter_map(|(id, kind, path)| {
            let file = ElfFile::open(&path).ok()?.into();
            Some(Stored { id, origin: std::path::absolute(path).ok()?, kind, file })
        }));
        Ok((program, debug_files))
    }

    /// What another machine needs of a program, a module or the vdso: the file itself first, then its debug files.
    pub fn parts(&self, wanted: &Wanted<'_>) -> Result<Vec<Part>, StoreError> {
        let (program, debug_files) = self.all_local_files(wanted)?;
        Ok([program].into_iter().chain(debug_files).map(Part::from).collect())
    }

    /// What another machine needs of a kernel: its list of symbols and its vmlinux, or the one that is here.
    pub fn kernel_parts(&self, id: &BuildId, release: Option<&str>) -> Result<Vec<Part>, StoreError> {
        let is_running = self.running_kernel_id().is_some_and(|running| running.matches(id));
        let stored =
            if is_running { self.store_kallsyms().map(drop) } else { Err(Reason::OtherKernel.at(KERNEL).into()) };
        let list = self.cached(id, CacheFile::Kallsyms).find_map(|path| std::fs::read(path).ok());
        let list = list.map(|list| Part::of_bytes(id.clone(), KERNEL.into(), CacheFile::Kallsyms, list));
        let as_part =
            |file| Stored { id: id.clone(), origin: KERNEL.into(), kind: kind_of(&file), file: Arc::new(file) }.into();
        let parts = Vec::from_iter(list.into_iter().chain(self.local_vmlinux(id, release).map(as_part)));
        if parts.is_empty() { stored.map(|()| parts) } else { Ok(parts) }
    }

    /// Copies the running kernel's symbols into the cache, unless they are there. The kernel takes about 30 ms to
    /// list them, so a recorder calls this on a thread of its own, at its start.
    pub fn store_kallsyms(&self) -> Result<BuildId, StoreError> {
        let cache = self.settings.build_id_cache.as_ref().ok_or(StoreError::NoCache)?;
        let id = self.running_kernel_id().ok_or_else(|| StoreError::NoBuildId(KERNEL.into()))?;
        if cache.find(id, CacheFile::Kallsyms).is_none() {
            let path = self.running_kallsyms_path();
            let mut list = File::open(&path).map_err(|error| Reason::from(error).at(&path))?;
            let mut head = Vec::new();
            // The first lines tell whether the rest is worth reading; a few symbols really are at zero.
            io::copy(&mut io::Read::take(&mut list, 64 << 10), &mut head)
                .map_err(|error| Reason::from(error).at(&path))?;
            if !head.split(|&byte| byte == b'\n').filter_map(leading_hex).any(|(address, _)| address != 0) {
                return Err(Reason::HiddenAddresses.at(path).into());
            }
            add(cache, id, Path::new(KERNEL), CacheFile::Kallsyms, |copy| {
                let mut copy = io::BufWriter::with_capacity(256 << 10, copy);
                io::copy(&mut io::Read::chain(&head[..], list), &mut copy)?;
                copy.flush()
            })?;
        }
        Ok(id.clone())
    }
}

fn add(
    cache: &BuildIdCache,
    id: &BuildId,
    origin: &Path,
    kind: CacheFile,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), StoreError> {
    let failed = |cause| StoreError::Copy { path: origin.into(), cache: cache.root().into(), cause };
    cache.add(id, origin, kind, fill).map_err(failed)
}

/// Lets the kernel copy, or share blocks where the file system can, and checks that no rebuild came between.
fn copy_elf(original: &ElfFile, copy: &mut File) -> io::Result<()> {
    let Some(path) = original.path() else { return copy.write_all(original.data()) };
    let mut source = open_regular(path)?;
    let written = source.metadata()?.modified()?;
    let len = io::copy(&mut source, copy)?;
    let is_same = len == original.data().len() as u64
        && source.metadata()?.modified()? == written
        && ElfFile::from_file(copy, path).is_ok_and(|copy| copy.build_id() == original.build_id());
    if is_same { Ok(()) } else { Err(io::Error::other("it changed meanwhile")) }
}
