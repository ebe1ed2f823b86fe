//! Lists the build ids of the files that were hit, and copies those files into the cache.
//!
//! A file is copied on another thread, and as soon as it is hit, since it may be deleted or its container may end.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::thread::{Scope, ScopedJoinHandle};

use perfx_binary::{BuildId, Locator, StoreError, Wanted};
use perfx_data::{BuildIdEntry, CpuMode};

use super::BuildIds;
use super::hits::{Hit, MappedFile};
use super::kernel::KERNEL_NAME;
use crate::{Notice, Notify};

/// A thread that copies into the cache, and returns its first failure.
struct Copier<'a> {
    hits: Sender<Hit>,
    thread: ScopedJoinHandle<'a, Option<StoreError>>,
}

pub struct Keeper<'a> {
    locator: &'a Locator,
    policy: BuildIds,
    entries: Vec<BuildIdEntry>,
    /// One for the kernel's symbols, which are slow to list, and one for files. There are none without a cache.
    copiers: Vec<Copier<'a>>,
    notify: Notify<'a>,
}

impl<'a> Keeper<'a> {
    pub fn start(threads: &'a Scope<'a, '_>, locator: &'a Locator, policy: BuildIds, notify: Notify<'a>) -> Self {
        let copier = |_| {
            let (hits, inbox) = mpsc::channel();
            let work = move || inbox.iter().fold(None, |failure: Option<_>, hit| failure.or(store(locator, &hit)));
            Copier { hits, thread: threads.spawn(work) }
        };
        let is_caching = policy != BuildIds::None && locator.settings().build_id_cache.is_some();
        let entries = if policy == BuildIds::None { Vec::new() } else { ids_without_files(locator) };
        Self { locator, policy, entries, copiers: (0..2).filter(|_| is_caching).map(copier).collect(), notify }
    }

    pub fn policy(&self) -> BuildIds {
        self.policy
    }

    pub fn keep(&mut self, mut hit: Hit) {
        if hit.file.build_id.is_none() && hit.file.mode != CpuMode::Kernel {
            hit.file.build_id = hit.threads.iter().find_map(|&thread| build_id_of(self.locator, &hit.file, thread));
        }
        let MappedFile { mode, path, build_id, .. } = hit.file.clone();
        // A header has one id for a path. Where a program was rebuilt meanwhile, its mappings tell the builds apart.
        let is_new = !path.starts_with(KERNEL_NAME.as_bytes()) && self.entries.iter().all(|entry| entry.path != path);
        self.entries.extend(build_id.filter(|_| is_new).map(|id| BuildIdEntry { mode, id, path }));
        if let Some(copier) = self.copiers.get(usize::from(mode != CpuMode::Kernel)) {
            let _ = copier.hits.send(hit);
        }
    }

    pub fn build_ids(&self) -> Vec<BuildIdEntry> {
        self.entries.clone()
    }

    /// Waits until the cache has everything.
    pub fn finish(self) {
        let failures = self.copiers.into_iter().filter_map(|Copier { hits, thread }| {
            drop(hits);
            thread.join().ok().flatten()
        });
        if let Some(failure) = failures.collect::<Vec<_>>().first() {
            (self.notify)(Notice::Warning(format!("{failure}; `--no-buildid-cache` records without the cache")));
        }
    }
}

/// The kernel's and the vdso's. They are listed from the start, since a pipe has no header at its end.
fn ids_without_files(locator: &Locator) -> Vec<BuildIdEntry> {
    let entry = |mode, path: &str, id: &BuildId| BuildIdEntry { mode, id: id.as_bytes().into(), path: path.into() };
    let kernel = locator.running_kernel_id().map(|id| entry(CpuMode::Kernel, KERNEL_NAME, id));
    let vdso = locator.build_id_of(&Wanted { recorded_here: true, ..Wanted::new(Path::new("[vdso]")) });
    kernel.into_iter().chain(vdso.ok().flatten().map(|id| entry(CpuMode::User, "[vdso]", &id))).collect()
}

fn with_wanted<T>(file: &MappedFile, thread: i32, then: impl FnOnce(&Wanted) -> T) -> T {
    let inode = |perfx_data::sideband::Inode { major, minor, number, generation }| perfx_binary::Inode {
        major,
        minor,
        number,
        generation,
    };
    then(&Wanted {
        build_id: file.build_id.as_deref().and_then(BuildId::new).as_ref(),
        inode: file.inode.map(inode),
        pid: thread.try_into().ok(),
        recorded_here: true,
        ..Wanted::new(Path::new(OsStr::from_bytes(&file.path)))
    })
}

/// The build id of a file that `thread` has mapped, even if it is deleted or in another mount namespace.
pub fn build_id_of(locator: &Locator, file: &MappedFile, thread: i32) -> Option<Vec<u8>> {
    Some(with_wanted(file, thread, |wanted| locator.build_id_of(wanted)).ok()??.as_bytes().to_vec())
}

/// Returns only what the user can mend. A file that is gone or has no id is explained when its names are missed.
fn store(locator: &Locator, hit: &Hit) -> Option<StoreError> {
    let from_thread = |thread| with_wanted(&hit.file, thread, |wanted| locator.store(wanted));
    let stored = match hit.file.mode {
        CpuMode::Kernel => locator.store_kallsyms(),
        _ => from_thread(hit.threads[0]).or_else(|_| from_thread(hit.threads[1])),
    };
    stored.err().filter(|error| matches!(error, StoreError::Copy { .. }))
}
