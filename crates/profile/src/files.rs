//! The files that a recording maps, and finding each of them on this machine when it is first needed.

use std::ops::Index;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, OnceLock};
use std::time::SystemTime;

use foldhash::HashMap;
use perfx_binary::{Arch, BuildId, Image, JitCode, Locator, Missing, Wanted, WantedKernel, WantedModule};
use perfx_data::sideband::{FileIdentity, Inode, Ksymbol, Mmap, PROT_EXEC};
use perfx_data::wire::Wire;
use perfx_data::{Attr, AttrFlags, CpuMode, Header, features};

use crate::intern::Texts;
use crate::{Detail, Role};

const KERNEL: &str = "[kernel.kallsyms]";

/// The number of a [`CodeFile`]. Files are numbered in the order that they were first mapped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

impl FileId {
    /// Stands for every address that no mapping covers.
    pub const UNKNOWN: Self = Self(0);
}

/// What a [`CodeFile`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    /// See [`FileId::UNKNOWN`].
    Unknown,
    /// A program, a library, or another file on disk.
    Elf,
    /// The code that the kernel maps into each process.
    Vdso,
    /// Memory that has no file and is not executable.
    Anonymous,
    /// A process's generated code, which its `perf-PID.map` may name.
    JitMap,
    /// Generated code that a jitdump describes.
    JitDump,
    /// The kernel.
    Kernel,
    /// A kernel module.
    Module,
    /// One function that the kernel generated, such as a BPF program, with its address and size.
    KernelSymbol(u64, u32),
}

/// How the files of a recording are to be found.
pub struct Lookup {
    /// Where to look.
    pub locator: Locator,
    /// When the recording was last written, if that is known.
    pub written: Option<SystemTime>,
    /// What will be asked of the files, so that the slow ones can be opened early.
    pub detail: Detail,
}

/// What all the files of one recording share.
struct Origin {
    lookup: Lookup,
    release: Option<String>,
    /// Whether this host made the recording, under the kernel that it still runs.
    recorded_here: bool,
    /// Tells this recording from any other.
    fingerprint: Vec<u8>,
    kernel_id: OnceLock<Option<BuildId>>,
    /// A symbol of the kernel, and where it was.
    kernel_reference: OnceLock<(String, u64)>,
}

impl Origin {
    fn wanted_kernel(&self) -> WantedKernel<'_> {
        WantedKernel {
            build_id: self.kernel_id.get().and_then(Option::as_ref),
            reference: self.kernel_reference.get().map(|(symbol, address)| (symbol.as_str(), *address)),
            release: self.release.as_deref(),
            recorded_here: self.recorded_here,
            needs_vmlinux: self.lookup.detail.lines || self.lookup.detail.code_only || self.lookup.detail.types,
            needs_code: self.lookup.detail.code_only || self.lookup.detail.types && !self.lookup.detail.symbols,
        }
    }
}

/// What tells one file from another.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    kind: FileKind,
    path: Box<[u8]>,
    build_id: Option<BuildId>,
    inode: Option<Inode>,
    /// A module's address. For the vdso, whether it is a 64-bit process's.
    place: u64,
}

impl Identity {
    fn new(kind: FileKind, path: &[u8]) -> Self {
        Self { kind, path: path.into(), build_id: None, inode: None, place: 0 }
    }

    fn of_jit_map(pid: i32) -> Self {
        Self::new(FileKind::JitMap, format!("/tmp/perf-{pid}.map").as_bytes())
    }

    fn of(kind: FileKind, mmap: &Mmap) -> Self {
        match mmap.identity {
            FileIdentity::BuildId(id) => Self { build_id: BuildId::new(id), ..Self::new(kind, mmap.path) },
            FileIdentity::Inode(inode) if inode.number != 0 => {
                Self { inode: Some(inode), ..Self::new(kind, mmap.path) }
            }
            _ => Self::new(kind, mmap.path),
        }
    }
}

/// Something that was mapped: what perf calls a DSO.
pub struct CodeFile {
    identity: Identity,
    path: String,
    name: String,
    name_id: u32,
    /// The first process that mapped it, through which a file in a container may be reached.
    pid: Option<u32>,
    /// From the header, for a mapping that carries none.
    listed_build_id: OnceLock<BuildId>,
    origin: Arc<Origin>,
    image: OnceLock<Option<Result<Image, Missing>>>,
    jit_code: OnceLock<Option<Result<JitCode, Missing>>>,
    prepared: Once,
    prepares_lines: AtomicBool,
}

impl CodeFile {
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
        self.image.get_or_init(|| self.open()).as_ref()?.as_ref().ok()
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
        self.jit_code.get_or_init(open).as_ref()?.as_ref().ok()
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
            FileKind::Kernel if symbols => self.prepared.call_once(|| {
                let kernel = self.clone();
                std::thread::spawn(move || kernel.image().is_some());
            }),
            FileKind::Elf if types && role == Role::Instruction => self.prepared.call_once(|| {
                let file = self.clone();
                rayon::spawn(move || _ = file.image().and_then(Image::debug_info).map(|info| info.units()));
            }),
            _ => {}
        }
    }

    /// True for the first caller only.
    pub(crate) fn is_first_to_prepare_lines(&self) -> bool {
        !self.prepares_lines.swap(true, Ordering::Relaxed)
    }

    /// The file, why some of its code has no name, and what to do about it.
    pub fn why_unnamed(&self) -> String {
        let stripped = self.image().and_then(Image::stripped);
        let missing = self.image.get().and_then(|image| image.as_ref()?.as_ref().err());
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

    fn why_no_jit_code(&self) -> Option<&Missing> {
        self.jit_code().is_none().then(|| self.jit_code.get()?.as_ref()?.as_ref().err()).flatten()
    }
}

/// All the files of a recording.
#[derive(Clone)]
pub struct Files {
    files: Vec<Arc<CodeFile>>,
    /// By file; this is asked for each address.
    is_jit_map: Vec<bool>,
    code_sizes: HashMap<FileId, u64>,
    ids: HashMap<Identity, FileId>,
    names: Texts,
    listed_build_ids: HashMap<Box<[u8]>, BuildId>,
    listed_count: usize,
    origin: Arc<Origin>,
    arch: Option<Arch>,
}

impl Index<FileId> for Files {
    type Output = Arc<CodeFile>;

    #[inline]
    fn index(&self, id: FileId) -> &Arc<CodeFile> {
        &self.files[id.0 as usize]
    }
}

impl Files {
    pub(crate) fn new(lookup: Lookup, header: &Header) -> Self {
        let (host, release) = (header.features.get(features::HOSTNAME), header.features.get(features::OSRELEASE));
        let here = rustix::system::uname();
        let is = |recorded: &Option<String>, ours: &std::ffi::CStr| recorded.as_deref() == ours.to_str().ok();
        let recorded_here = is(&host, here.nodename()) && is(&release, here.release());
        let (kernel_id, kernel_reference) = Default::default();
        let mut files = Self {
            files: Vec::new(),
            is_jit_map: Vec::new(),
            code_sizes: HashMap::default(),
            ids: HashMap::default(),
            names: Texts::default(),
            listed_build_ids: HashMap::default(),
            listed_count: 0,
            origin: Arc::new(Origin {
                lookup,
                release,
                recorded_here,
                fingerprint: fingerprint(header),
                kernel_id,
                kernel_reference,
            }),
            arch: header.features.get(features::ARCH).map(|machine| arch_of_machine(&machine)),
        };
        files.add(Identity::new(FileKind::Unknown, b"[unknown]"), -1);
        files.preload_kernel(header);
        files
    }

    /// Starts on the running kernel's symbols before the first record is read, where they are sure to be needed. On
    /// the thread pool this gets a core to itself, which a thread beside the pool would have to share.
    fn preload_kernel(&self, header: &Header) {
        let Origin { lookup, recorded_here, .. } = &*self.origin;
        let samples_kernel = |attr: &Attr| !attr.is_dummy() && !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL);
        let needs_names = lookup.detail.symbols && !lookup.detail.code_only;
        if *recorded_here && needs_names && header.events().iter().any(|event| samples_kernel(event.attr())) {
            let locator = lookup.locator.clone();
            rayon::spawn(move || locator.preload_kernel(locator.running_kernel_id()));
        }
    }

    /// Every file, with its number.
    pub fn iter(&self) -> impl Iterator<Item = (FileId, &CodeFile)> {
        (0..).map(FileId).zip(self.files.iter().map(|file| &**file))
    }

    /// The text of a [`CodeFile::name_id`].
    pub fn name(&self, name_id: u32) -> &str {
        self.names.get(name_id)
    }

    /// The size of a file's largest executable mapping; 0 if it has none.
    pub fn code_size(&self, file: FileId) -> u64 {
        self.code_sizes.get(&file).copied().unwrap_or(0)
    }

    pub(crate) fn note_size(&mut self, file: FileId, mmap: &Mmap) {
        if mmap.protection & PROT_EXEC != 0 || mmap.mode == perfx_data::CpuMode::Kernel {
            self.code_sizes.insert(file, mmap.length.max(self.code_size(file)));
        }
    }

    /// How the files are found.
    pub fn lookup(&self) -> &Lookup {
        &self.origin.lookup
    }

    /// The architecture of the recording host, if the header names it.
    pub fn arch(&self) -> Option<Arch> {
        self.arch
    }

    #[inline]
    pub(crate) fn is_jit_map(&self, file: FileId) -> bool {
        self.is_jit_map[file.0 as usize]
    }

    /// Takes in the header's build ids. A pipe may list one after its file was mapped.
    pub(crate) fn learn_build_ids(&mut self, header: &Header) {
        let new = &header.build_ids[std::mem::replace(&mut self.listed_count, header.build_ids.len())..];
        let entries = new.iter().filter_map(|entry| Some((entry.path.as_slice().into(), BuildId::new(&entry.id)?)));
        self.listed_build_ids.extend(entries);
        if !new.is_empty() {
            self.files.iter().for_each(|file| self.apply_listed_build_id(file));
        }
    }

    fn apply_listed_build_id(&self, file: &CodeFile) {
        if let Some(id) = self.listed_build_ids.get(&file.identity.path) {
            file.listed_build_id.get_or_init(|| id.clone());
        }
    }

    fn add(&mut self, identity: Identity, pid: i32) -> FileId {
        if let Some(&id) = self.ids.get(&identity) {
            return id;
        }
        let path = String::from_utf8_lossy(&identity.path).into_owned();
        let name = short_name(identity.kind, &path, pid);
        let id = FileId(self.files.len() as u32);
        self.ids.insert(identity.clone(), id);
        self.is_jit_map.push(identity.kind == FileKind::JitMap);
        let file = CodeFile {
            identity,
            path,
            name_id: self.names.intern(&name),
            name,
            pid: pid.try_into().ok(),
            listed_build_id: OnceLock::new(),
            origin: self.origin.clone(),
            image: OnceLock::new(),
            jit_code: OnceLock::new(),
            prepared: Once::new(),
            prepares_lines: AtomicBool::new(false),
        };
        self.apply_listed_build_id(&file);
        self.files.push(Arc::new(file));
        id
    }

    /// Lets go of some files that are open. Each is opened afresh when it is next needed.
    pub(crate) fn close(&mut self, is_chosen: impl Fn(FileId, &CodeFile) -> bool) {
        for (id, file) in (0..).map(FileId).zip(&mut self.files) {
            if (file.image.get().is_some() || file.jit_code.get().is_some()) && is_chosen(id, file) {
                let CodeFile { identity, path, name, listed_build_id, origin, .. } = &**file;
                *file = Arc::new(CodeFile {
                    identity: identity.clone(),
                    path: path.clone(),
                    name: name.clone(),
                    listed_build_id: listed_build_id.clone(),
                    origin: origin.clone(),
                    image: OnceLock::new(),
                    jit_code: OnceLock::new(),
                    prepared: Once::new(),
                    prepares_lines: AtomicBool::new(false),
                    ..**file
                });
            }
        }
    }

    /// The file of a mapping that has been taken in.
    pub(crate) fn find(&self, mmap: &Mmap) -> Option<FileId> {
        let identity = if mmap.mode == CpuMode::Kernel { Self::in_kernel(mmap) } else { Self::in_process(mmap) };
        self.ids.get(&identity).copied()
    }

    /// The file of a mapping in user space.
    pub(crate) fn mapped_by(&mut self, mmap: &Mmap) -> FileId {
        self.add(Self::in_process(mmap), mmap.pid)
    }

    fn in_process(mmap: &Mmap) -> Identity {
        const WITHOUT_FILE: [&[u8]; 8] =
            [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"/memfd:", b"[stack", b"[heap]", b"[anon"];
        match WITHOUT_FILE.iter().any(|start| mmap.path.starts_with(start)) {
            true if mmap.protection & PROT_EXEC != 0 => Identity::of_jit_map(mmap.pid),
            true => Identity::new(FileKind::Anonymous, mmap.path),
            false if mmap.path == b"[vdso]" => {
                Identity { place: (mmap.start > u32::MAX.into()).into(), ..Identity::of(FileKind::Vdso, mmap) }
            }
            false => Identity::of(FileKind::Elf, mmap),
        }
    }

    pub(crate) fn jit_map(&mut self, pid: i32) -> FileId {
        self.add(Identity::of_jit_map(pid), pid)
    }

    /// The file to blame where code in `file` has no name. For a process without a map, that is an unread jitdump.
    pub(crate) fn namer_of(&self, file: FileId) -> &CodeFile {
        let file = &self[file];
        let is_its_dump = |dump: &&Arc<CodeFile>| dump.kind() == FileKind::JitDump && dump.pid == file.pid;
        let lacks_map = file.why_no_jit_code().is_some_and(|missing| missing.reason == perfx_binary::Reason::NoJitMap);
        let mut dumps = self.files.iter().filter(|_| lacks_map).filter(is_its_dump);
        dumps.find(|dump| dump.why_no_jit_code().is_some()).unwrap_or(file)
    }

    /// A runtime announces its jitdump by mapping it.
    pub(crate) fn jit_dump(&mut self, mmap: &Mmap) -> Option<FileId> {
        let is_dump = mmap.path.ends_with(b".dump") && JitCode::is_dump_path(perfx_binary::path_of(mmap.path).as_ref());
        is_dump.then(|| self.add(Identity::new(FileKind::JitDump, mmap.path), mmap.pid))
    }

    /// Whether a mapping is of the kernel itself. Its path ends with the symbol whose address its offset is.
    pub(crate) fn is_kernel_image(mmap: &Mmap) -> bool {
        mmap.path.starts_with(KERNEL.trim_end_matches(']').as_bytes())
    }

    fn in_kernel(mmap: &Mmap) -> Identity {
        match Self::is_kernel_image(mmap) {
            true => Identity { path: KERNEL.as_bytes().into(), ..Identity::of(FileKind::Kernel, mmap) },
            false => Identity { place: mmap.start, ..Identity::of(FileKind::Module, mmap) },
        }
    }

    /// The file of a mapping in the kernel.
    pub(crate) fn kernel_mapped_by(&mut self, mmap: &Mmap) -> FileId {
        let file = self.add(Self::in_kernel(mmap), -1);
        if !Self::is_kernel_image(mmap) {
            return file;
        }
        let symbol = String::from_utf8_lossy(mmap.path.get(KERNEL.len()..).unwrap_or_default()).into_owned();
        if !symbol.is_empty() && mmap.offset != 0 {
            self.origin.kernel_reference.get_or_init(|| (symbol, mmap.offset));
        }
        self.origin.kernel_id.get_or_init(|| self[file].build_id().cloned());
        file
    }

    pub(crate) fn kernel_symbol(&mut self, symbol: &Ksymbol) -> FileId {
        self.add(Identity::new(FileKind::KernelSymbol(symbol.start, symbol.length), symbol.name), -1)
    }
}

/// What differs between two recordings, and stays the same when one is rewritten.
fn fingerprint(header: &Header) -> Vec<u8> {
    let (features, mut bytes) = (&header.features, Vec::new());
    features.get(features::HOSTNAME).unwrap_or_default().write(&mut bytes);
    features.get(features::CMDLINE).unwrap_or_default().write(&mut bytes);
    features.get(features::NUMA_TOPOLOGY).unwrap_or_default().write(&mut bytes);
    features.get(features::SAMPLE_TIME).unwrap_or_default().write(&mut bytes);
    features.get(features::CLOCK_DATA).unwrap_or_default().write(&mut bytes);
    // The kernel numbers all counters in turn, from its boot on.
    header.events().iter().filter_map(|event| event.ids().first()).for_each(|id| id.write(&mut bytes));
    bytes
}

fn short_name(kind: FileKind, path: &str, pid: i32) -> String {
    let base = Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path);
    match (kind, base.split_once(".ko")) {
        (FileKind::JitMap | FileKind::JitDump, _) => format!("[JIT] tid {pid}"),
        (FileKind::Module, Some((module, _))) => format!("[{}]", module.replace('-', "_")),
        _ => base.into(),
    }
}

/// The architecture that uname(2) calls `machine`.
fn arch_of_machine(machine: &str) -> Arch {
    match machine {
        "x86_64" => Arch::X86_64,
        "aarch64" | "arm64" => Arch::Arm64,
        "i386" | "i486" | "i586" | "i686" | "x86" => Arch::X86,
        _ if machine.starts_with("arm") => Arch::Arm,
        _ if machine.starts_with("riscv") => Arch::RiscV,
        _ => Arch::Other(0),
    }
}
