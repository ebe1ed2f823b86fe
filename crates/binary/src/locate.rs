//! Finding the file that a recording names, and never another.
//!
//! With a build id, any file that has it will do, wherever it is. Without one, only the recorded path will, and
//! its inode is compared where that means something.

mod debug;
mod inode;
mod store;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::SystemTime;

use crate::file::{open_regular, path_of, under};
use crate::image::Lazy;
use crate::kernel::KernelSources;
use crate::passed_over::PassedOver;
use crate::vdso::{VDSO, own_vdso};
use crate::{BuildId, BuildIdCache, CacheFile, Debuginfod, ElfFile, Host, Image, Missing, Reason};
pub use inode::Inode;
pub use store::{Part, StoreError};

/// The remedy for a bad file in the cache.
const RENEW_IT: &str = "delete it, and record or unpack its archive again";

/// Where to look for files.
pub struct Settings {
    /// The folder that stands for the recording machine's `/`.
    pub symfs: Option<PathBuf>,
    /// The build-id cache.
    pub build_id_cache: Option<BuildIdCache>,
    /// The folders of separate debug files.
    pub debug_folders: Vec<PathBuf>,
    /// Who to ask for files that are not here.
    pub debuginfod: Option<Debuginfod>,
    /// The kernel's ELF file, as the user named it.
    pub vmlinux: Option<PathBuf>,
    /// The kernel's list of symbols, as the user named it.
    pub kallsyms: Option<PathBuf>,
    /// Whether to read the JIT files of other users.
    pub force: bool,
    /// The folder that holds the running system's `proc`, `sys` and `tmp`.
    pub system_root: PathBuf,
    /// What that system can do. Without its inodes, any file at the recorded path passes for one without a build id.
    pub host: Host,
}

/// No cache and no network.
impl Default for Settings {
    fn default() -> Self {
        Self {
            symfs: None,
            build_id_cache: None,
            debug_folders: vec!["/usr/lib/debug".into()],
            debuginfod: None,
            vmlinux: None,
            kallsyms: None,
            force: false,
            system_root: "/".into(),
            host: Host::default(),
        }
    }
}

impl Settings {
    /// With the user's build-id cache and debuginfod servers.
    pub fn from_env() -> Self {
        Self { build_id_cache: BuildIdCache::from_env(), debuginfod: Debuginfod::from_env(), ..Self::default() }
    }
}

/// What a recording says of a mapped file.
#[derive(Clone, Copy, Debug)]
pub struct Wanted<'a> {
    /// Its path as recorded, or `[vdso]`.
    pub path: &'a Path,
    /// Its build id.
    pub build_id: Option<&'a BuildId>,
    /// Where it was stored.
    pub inode: Option<Inode>,
    /// A process that mapped it, and may still run in another mount namespace or hold it after its deletion.
    pub pid: Option<u32>,
    /// Whether the recording was made on this host, under this kernel. For the vdso: and by a process of our kind.
    pub recorded_here: bool,
    /// A time by which the recording had ended. It exposes a file without a build id that was overwritten in place.
    pub recorded_before: Option<SystemTime>,
}

impl<'a> Wanted<'a> {
    /// Whatever file is at a path.
    pub fn new(path: &'a Path) -> Self {
        Self { path, build_id: None, inode: None, pid: None, recorded_here: false, recorded_before: None }
    }

    /// The path without the mark that the kernel appends when a file is unlinked, if it has that.
    fn deleted_path(&self) -> Option<PathBuf> {
        self.path.as_os_str().as_encoded_bytes().strip_suffix(b" (deleted)").map(path_of)
    }

    fn plain_path(&self) -> PathBuf {
        self.deleted_path().unwrap_or_else(|| self.path.into())
    }
}

/// Finds images. Clones share their settings, and what has been read of the kernel and of each file.
#[derive(Clone)]
pub struct Locator {
    pub(crate) settings: Arc<Settings>,
    pub(crate) kernel: Arc<KernelSources>,
    pub(crate) passed_over: PassedOver,
    opened: Arc<Mutex<Opened>>,
}

type Opened = BTreeMap<(PathBuf, BuildId), Weak<Lazy>>;

impl Locator {
    /// Touches no file yet.
    pub fn new(settings: Settings) -> Self {
        let (kernel, passed_over, opened) = Default::default();
        Self { settings: Arc::new(settings), kernel, passed_over, opened }
    }

    /// What has been read of one build at one path, if another image of it is still open.
    pub(crate) fn parts_of(&self, path: &Path, build_id: &BuildId) -> Arc<Lazy> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let known = opened.entry((path.into(), build_id.clone())).or_default();
        let parts = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&parts);
        parts
    }

    /// What it was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What was found but could not be used so far, and which servers failed: a sentence each, with the remedy. They
    /// hold paths from the recording, so escape them before they reach a terminal.
    pub fn warnings(&self) -> Vec<String> {
        let downloads = self.settings.debuginfod.iter().flat_map(Debuginfod::failures);
        self.passed_over.warnings().into_iter().chain(downloads).collect()
    }

    /// Finds a program, a library or the vdso; failing that, its debug file. It reads headers only.
    pub fn open(&self, wanted: &Wanted<'_>) -> Result<Image, Missing> {
        let path = wanted.plain_path();
        let file = self.local_program(wanted).or_else(|reason| {
            let elsewhere = wanted.build_id.and_then(|id| {
                let local = self.debug_file_by_id(id);
                local.or_else(|| self.fetch_program(id, &path)).or_else(|| self.fetch_debug_file(id, &path))
            });
            elsewhere.ok_or_else(|| reason.at(&path))
        })?;
        Ok(Image::of_file(self, path, file))
    }

    fn local_program(&self, wanted: &Wanted<'_>) -> Result<ElfFile, Reason> {
        if wanted.path == Path::new(VDSO) {
            return self.vdso(wanted).ok_or(Reason::OtherVdso);
        }
        let path = wanted.plain_path();
        let at_path = self.open_checked(&self.on_recording_machine(&path), wanted, false);
        at_path.or_else(|reason| {
            let cached = wanted.build_id.and_then(|id| {
                let beside_symfs =
                    self.settings.symfs.as_ref().zip(path.file_name()).map(|(root, name)| root.join(name));
                self.first_of_build(self.cached(id, CacheFile::Elf).chain(beside_symfs), id)
            });
            let held =
                || self.held_by_process(wanted).iter().find_map(|path| self.open_checked(path, wanted, true).ok());
            cached.or_else(held).ok_or(reason)
        })
    }

    /// Opens a file unless it is known to be another; with `needs_proof`, only if it is known to be the same.
    fn open_checked(&self, path: &Path, wanted: &Wanted<'_>, needs_proof: bool) -> Result<ElfFile, Reason> {
        let file = open_regular(path)?;
        let elf = self.adopt(ElfFile::from_file(&file, path)?, path);
        if let Some(id) = wanted.build_id {
            return if elf.is_build(id) { Ok(elf) } else { Err(Reason::OtherBuild) };
        }
        let inode = wanted.inode.filter(|_| wanted.recorded_here && self.settings.symfs.is_none());
        // What is now at the path of a deleted file is its successor, unless the user has put it under symfs.
        let needs_proof = needs_proof || wanted.deleted_path().is_some() && self.settings.symfs.is_none();
        let is_same = inode.and_then(|inode| inode.is_of(&file, self.settings.host, wanted.recorded_before));
        if is_same.unwrap_or(!needs_proof) { Ok(elf) } else { Err(Reason::Replaced) }
    }

    /// Has a file read on this host, and its flaws noted under a path.
    pub(crate) fn adopt(&self, file: ElfFile, path: &Path) -> ElfFile {
        file.on(self.settings.host).noting_in(self.passed_over.log_of(path))
    }

    /// The ways to a file through a process that may still have it mapped.
    fn held_by_process(&self, wanted: &Wanted<'_>) -> Vec<PathBuf> {
        let Some(pid) = wanted.pid.filter(|_| wanted.recorded_here) else { return Vec::new() };
        let (process, path) = (self.settings.system_root.join(format!("proc/{pid}")), wanted.plain_path());
        let mappings = std::fs::read_dir(process.join("map_files")).into_iter().flatten().flatten();
        let leads_there = |link: &PathBuf| link.read_link().is_ok_and(|to| Wanted::new(&to).plain_path() == path);
        let links = [process.join("exe")].into_iter().chain(mappings.map(|entry| entry.path()));
        [self.seen_by(pid, &path)].into_iter().chain(links.filter(leads_there).take(2)).collect()
    }

    /// A path in the mount namespace of a running process.
    pub(crate) fn seen_by(&self, pid: u32, path: &Path) -> PathBuf {
        under(&self.settings.system_root.join(format!("proc/{pid}/root")), path)
    }

    fn vdso(&self, wanted: &Wanted<'_>) -> Option<ElfFile> {
        let own = own_vdso().and_then(|bytes| ElfFile::from_bytes(bytes).ok());
        let Some(id) = wanted.build_id else { return own.filter(|_| wanted.recorded_here) };
        own.filter(|own| own.is_build(id)).or_else(|| self.first_of_build(self.cached(id, CacheFile::Vdso), id))
    }

    /// Where a path of the recording machine is found here.
    pub(crate) fn on_recording_machine(&self, path: &Path) -> PathBuf {
        self.settings.symfs.as_ref().map_or_else(|| path.into(), |root| under(root, path))
    }

    /// A file in the user's cache, and in the one under symfs.
    pub(crate) fn cached(&self, id: &BuildId, file: CacheFile) -> impl Iterator<Item = PathBuf> {
        let under_symfs = self.settings.symfs.as_ref().map(|root| BuildIdCache::new(root.join(".debug")));
        self.settings
            .build_id_cache
            .clone()
            .into_iter()
            .chain(under_symfs)
            .filter_map(move |cache| cache.find(id, file))
    }

    /// What `read` makes of the first such file that it can use. Those before it are noted.
    pub(crate) fn read_cached<T>(
        &self,
        id: &BuildId,
        file: CacheFile,
        read: impl Fn(&Path) -> Result<T, Reason>,
    ) -> Option<T> {
        let note = |path: &Path, reason: Reason| self.passed_over.log_of(path).note(None, reason.cause(), RENEW_IT);
        self.cached(id, file).find_map(|path| read(&path).map_err(|reason| note(&path, reason)).ok())
    }

    /// Those of some files that are there and can be read. Each is opened only when its turn comes.
    pub(crate) fn candidates(&self, paths: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = ElfFile> {
        paths.into_iter().filter_map(|path| Some(self.passed_over.open(&path)?.on(self.settings.host)))
    }

    /// The first of some files that has a build id.
    pub(crate) fn first_of_build(&self, paths: impl IntoIterator<Item = PathBuf>, id: &BuildId) -> Option<ElfFile> {
        self.candidates(paths).find(|file| file.is_build(id))
    }

    pub(crate) fn fetch_program(&self, id: &BuildId, subject: &Path) -> Option<ElfFile> {
        self.first_of_build(self.settings.debuginfod.as_ref()?.program(id, subject), id)
    }

    pub(crate) fn fetch_debug_file(&self, id: &BuildId, subject: &Path) -> Option<ElfFile> {
        self.first_of_build(self.settings.debuginfod.as_ref()?.debug_file(id, subject), id)
    }
}
