//! The files that a recording maps, numbered as they come.

mod code_file;
mod identity;
mod origin;

use std::ops::Index;
use std::sync::Arc;
use std::time::SystemTime;

pub use code_file::CodeFile;
use foldhash::HashMap;
pub use identity::FileKind;
pub(crate) use identity::is_kernel_image;
use identity::{Identity, KERNEL};
use origin::Origin;
use perfx_binary::{Arch, BuildId, JitCode, Locator};
use perfx_data::sideband::{Ksymbol, Mmap, PROT_EXEC};
use perfx_data::{CpuMode, Header, features};

use crate::Detail;
use crate::intern::Texts;

/// The number of a [`CodeFile`]. Files are numbered in the order that they were first mapped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

impl FileId {
    /// Stands for every address that no mapping covers.
    pub const UNKNOWN: Self = Self(0);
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
        let mut files = Self {
            files: Vec::new(),
            is_jit_map: Vec::new(),
            code_sizes: HashMap::default(),
            ids: HashMap::default(),
            names: Texts::default(),
            listed_build_ids: HashMap::default(),
            listed_count: 0,
            origin: Arc::new(Origin::new(lookup, header)),
            arch: header.features.get(features::ARCH).map(|machine| arch_of_machine(&machine)),
        };
        files.add(Identity::new(FileKind::Unknown, b"[unknown]"), -1);
        files.origin.preload_kernel(header);
        files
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
        if mmap.protection & PROT_EXEC != 0 || mmap.mode == CpuMode::Kernel {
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
        if let Some(id) = self.listed_build_ids.get(file.path_bytes()) {
            file.listed_build_id.get_or_init(|| id.clone());
        }
    }

    fn add(&mut self, identity: Identity, pid: i32) -> FileId {
        if let Some(&id) = self.ids.get(&identity) {
            return id;
        }
        let id = FileId(self.files.len() as u32);
        self.ids.insert(identity.clone(), id);
        self.is_jit_map.push(identity.kind == FileKind::JitMap);
        let file = CodeFile::new(identity, pid, self.origin.clone(), &mut self.names);
        self.apply_listed_build_id(&file);
        self.files.push(Arc::new(file));
        id
    }

    /// Lets go of some files that are open. Each is opened afresh when it is next needed.
    pub(crate) fn close(&mut self, is_chosen: impl Fn(FileId, &CodeFile) -> bool) {
        for (id, file) in (0..).map(FileId).zip(&mut self.files) {
            if file.is_open() && is_chosen(id, file) {
                *file = Arc::new(file.closed());
            }
        }
    }

    /// The file of a mapping that has been taken in.
    pub(crate) fn find(&self, mmap: &Mmap) -> Option<FileId> {
        let identity =
            if mmap.mode == CpuMode::Kernel { Identity::in_kernel(mmap) } else { Identity::in_process(mmap) };
        self.ids.get(&identity).copied()
    }

    /// The file of a mapping in user space.
    pub(crate) fn mapped_by(&mut self, mmap: &Mmap) -> FileId {
        self.add(Identity::in_process(mmap), mmap.pid)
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

    /// The file of a mapping in the kernel.
    pub(crate) fn kernel_mapped_by(&mut self, mmap: &Mmap) -> FileId {
        let file = self.add(Identity::in_kernel(mmap), -1);
        if !is_kernel_image(mmap) {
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
