//! Filling the build-id cache with what a recording needs.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{Locator, Wanted};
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

impl Locator {
    /// The build id of the file on this machine that `wanted` names, found as [`Locator::open`] finds it.
    pub fn build_id_of(&self, wanted: &Wanted<'_>) -> Result<Option<BuildId>, Missing> {
        let file = self.local_program(wanted).map_err(|reason| reason.at(wanted.path))?;
        Ok(file.build_id().cloned())
    }

    /// Copies a file, the vdso or a deleted program into the cache. It never uses the network.
    ///
    /// A debug file beside the program goes with it, since a rebuild replaces both. Those in the system's debug
    /// folders, which are large and outlive rebuilds, are left to [`Locator::store_debug_files`].
    pub fn store(&self, wanted: &Wanted<'_>) -> Result<BuildId, StoreError> {
        self.store_with(wanted, |debug| !self.debug_folders().any(|folder| debug.starts_with(folder)))
    }

    /// As [`Locator::store`], with every debug file that this machine has for it.
    pub fn store_debug_files(&self, wanted: &Wanted<'_>) -> Result<BuildId, StoreError> {
        self.store_with(wanted, |_| true)
    }

    fn store_with(&self, wanted: &Wanted<'_>, keeps: impl Fn(&Path) -> bool) -> Result<BuildId, StoreError> {
        let cache = self.settings.build_id_cache.as_ref().ok_or(StoreError::NoCache)?;
        let path = wanted.plain_path();
        let program = self.local_program(wanted).map_err(|reason| reason.at(&path))?;
        let id = program.build_id().ok_or_else(|| StoreError::NoBuildId(path.clone()))?;
        let (origin, kind) = match path == Path::new(VDSO) {
            true => (path, CacheFile::Vdso),
            false if program.has_code() => (std::path::absolute(&path).unwrap_or(path), CacheFile::Elf),
            false => (std::path::absolute(&path).unwrap_or(path), CacheFile::Debug),
        };
        add(cache, id, &origin, kind, |copy| copy_elf(&program, copy))?;
        let is_kept = |file: &ElfFile| file.path().is_some_and(&keeps);
        let debug = self.local_debug_file(&program, &origin).filter(is_kept);
        if let Some(debug) = &debug {
            add(cache, id, &origin, CacheFile::Debug, |copy| copy_elf(debug, copy))?;
        }
        if let Some(shared) = self.local_supplementary_file(debug.as_ref().unwrap_or(&program), &origin).filter(is_kept)
            && let (Some(shared_id), Some(path)) = (shared.build_id(), shared.path())
        {
            add(cache, shared_id, path, CacheFile::Debug, |copy| copy_elf(&shared, copy))?;
        }
        Ok(id.clone())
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
