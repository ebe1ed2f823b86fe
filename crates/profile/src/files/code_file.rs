//! One mapped file, which is found on this machine and opened when it is first needed.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, OnceLock};

use perfx_binary::{BuildId, Image, JitCode, Missing, Wanted, WantedKernel, WantedModule};
use perfx_data::sideband::Inode;

use super::{FileKind, Identity, Origin};
use crate::intern::Texts;
use crate::parallel::spawn_aside;
use crate::{Detail, Role};

/// Something that was mapped: what perf calls a DSO.
pub struct CodeFile {
    identity: Identity,
    path: String,
    name: String,
    name_id: u32,
    /// The first process that mapped it, through which a file in a container may be reached.
    pub(super) pid: Option<u32>,
    /// From the header, for a mapping that carries none.
    pub(super) listed_build_id: OnceLock<BuildId>,
    origin: Arc<Origin>,
    opened: Opened,
}

/// What is read of a file when it is first needed.
struct Opened {
    image: OnceLock<Option<Result<Image, Missing>>>,
    jit_code: OnceLock<Option<Result<JitCode, Missing>>>,
    prepared: Once,
    prepares_lines: AtomicBool,
}

impl Default for Opened {
    fn default() -> Self {
        let (image, jit_code, prepares_lines) = Default::default();
        Self { image, jit_code, prepared: Once::new(), prepares_lines }
    }
}

impl CodeFile {
    /// `pid` mapped it, and `names` numbers the short names.
    pub(super) fn new(identity: Identity, pid: i32, origin: Arc<Origin>, names: &mut Texts) -> Self {
        let path = String::from_utf8_lossy(&identity.path).into_owned();
        let (name, (listed_build_id, opened)) = (short_name(identity.kind, &path, pid), Default::default());
        Self {
            identity,
            path,
            name_id: names.intern(&name),
            name,
            pid: pid.try_into().ok(),
            listed_build_id,
            origin,
            opened,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.opened.image.get().is_some() || self.opened.jit_code.get().is_some()
    }

    /// The same file, with nothing read yet.
    pub(super) fn closed(&self) -> Self {
        Self {
            identity: self.identity.clone(),
            path: self.path.clone(),
            name: self.name.clone(),
            listed_build_id: self.listed_build_id.clone(),
            origin: self.origin.clone(),
            opened: Opened::default(),
            ..*self
        }
    }

    /// What it is.
    pub fn kind(&self) -> FileKind {
        self.identity.kind
    }

    /// Its path as recorded, or a name such as `[kernel.kallsyms]`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Its short name, as reports show it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A number that files of the same [`Self::name`] share; see [`Files::name`].
    pub fn name_id(&self) -> u32 {
        self.name_id
    }

    /// The build id that the recording gives it.
    pub fn build_id(&self) -> Option<&BuildId> {
        self.identity.build_id.as_ref().or_else(|| self.listed_build_id.get())
    }

    /// Where a module was loaded.
    pub(crate) fn load_address(&self) -> u64 {
        self.identity.place
    }

    /// The file itself, if the very build that was recorded can be found.
    pub fn image(&self) -> Option<&Image> {
        self.opened.image.get_or_init(|| self.open()).as_ref()?.as_ref().ok()
    }

    /// The functions of generated code.
    pub fn jit_code(&self) -> Option<&JitCode> {
        let Origin { lookup, recorded_here, .. } = &*self.origin;
        let archived = || lookup.locator.archived_jit_code(&self.archive_id(), self.kind() == FileKind::JitDump);
        let open = || match self.kind() {
            FileKind::JitMap | FileKind::JitDump if let Some(code) = archived() => Some(Ok(code)),
            FileKind::JitMap => Some(lookup.locator.jit_map(self.pid?, *recorded_here)),
            FileKind::JitDump => Some(lookup.locator.jit_dump(&self.os_path(), self.pid)),
            _ => None,
        };
        self.opened.jit_code.get_or_init(open).as_ref()?.as_ref().ok()
    }

    /// What stands for the build id of a JIT map or jitdump in an archive. Process ids come round again, so the path
    /// alone would lend one recording's names to another.
    pub(crate) fn archive_id(&self) -> BuildId {
        BuildId::of_content(&[&self.origin.fingerprint[..], &self.identity.path].concat())
    }

    /// Whether this host made the recording, under the kernel that it still runs.
    pub(crate) fn was_recorded_here(&self) -> bool {
        self.origin.recorded_here
    }

    /// Its path, byte for byte.
    pub(crate) fn path_bytes(&self) -> &[u8] {
        &self.identity.path
    }

    /// Calls `ask` with what a [`Locator`] needs to find a file of user space.
    pub fn with_wanted<T>(&self, ask: impl FnOnce(&Wanted) -> T) -> T {
        let Identity { kind, inode, place, .. } = self.identity;
        ask(&Wanted {
            path: &self.os_path(),
            build_id: self.build_id(),
            inode: inode.map(|Inode { major, minor, number, generation }| perfx_binary::Inode {
                major,
                minor,
                number,
                generation,
            }),
            pid: self.pid,
            recorded_here: self.origin.recorded_here && (kind != FileKind::Vdso || place != 0),
            recorded_before: self.origin.lookup.written,
        })
    }

    fn os_path(&self) -> PathBuf {
        perfx_binary::path_of(&self.identity.path)
    }

    fn open(&self) -> Option<Result<Image, Missing>> {
        let locator = &self.origin.lookup.locator;
        match self.kind() {
            FileKind::Elf | FileKind::Vdso => Some(self.with_wanted(|wanted| locator.open(wanted))),
            FileKind::Kernel => {
                Some(locator.kernel(&WantedKernel { build_id: self.build_id(), ..self.origin.wanted_kernel() }))
            }
            FileKind::Module => {
                let module =
                    WantedModule { path: &self.os_path(), build_id: self.build_id(), start: self.identity.place };
                Some(locator.module(&self.origin.wanted_kernel(), &module))
            }
            _ => None,
        }
    }

    /// Says that a sample has hit the file. The kernel's symbols take longer to read than most recordings, and the
    /// work cannot be split, so it starts at once, if it has not yet. So does inflating what describes types.
    pub(crate) fn prepare(self: &Arc<Self>, role: Role) {
        let Detail { symbols, types, .. } = self.origin.lookup.detail;
        match self.kind() {
            FileKind::Kernel if symbols => self.opened.prepared.call_once(|| {
                let kernel = self.clone();
                std::thread::spawn(move || kernel.image().is_some());
            }),
            FileKind::Elf if types && role == Role::Instruction => self.opened.prepared.call_once(|| {
                let file = self.clone();
                spawn_aside(move || _ = file.image().and_then(Image::debug_info).map(|info| info.units()));
            }),
            _ => {}
        }
    }

    /// True for the first caller only.
    pub(crate) fn is_first_to_prepare_lines(&self) -> bool {
        !self.opened.prepares_lines.swap(true, Ordering::Relaxed)
    }

    /// The file, why some of its code has no name, and what to do about it.
    pub fn why_unnamed(&self) -> String {
        let stripped = self.image().and_then(Image::stripped);
        let missing = self.opened.image.get().and_then(|image| image.as_ref()?.as_ref().err());
        let no_jit_code = self.why_no_jit_code();
        match (stripped.as_ref().or(missing).or(no_jit_code), self.kind()) {
            (Some(missing), _) => missing.to_string(),
            (None, FileKind::Unknown) => {
                "no recorded mapping, as when records are lost; record again with a larger -m".into()
            }
            (None, FileKind::JitMap) => format!("{}: it does not list that code; have the runtime list all", self.path),
            (None, _) => format!("{}: no symbol covers that code; install its debug file", self.path),
        }
    }

    pub(super) fn why_no_jit_code(&self) -> Option<&Missing> {
        self.jit_code().is_none().then(|| self.opened.jit_code.get()?.as_ref()?.as_ref().err()).flatten()
    }
}

fn short_name(kind: FileKind, path: &str, pid: i32) -> String {
    let base = Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path);
    match (kind, base.split_once(".ko")) {
        (FileKind::JitMap | FileKind::JitDump, _) => format!("[JIT] tid {pid}"),
        (FileKind::Module, Some((module, _))) => format!("[{}]", module.replace('-', "_")),
        _ => base.into(),
    }
}
