//! What tells one mapped file from another.

use perfx_binary::BuildId;
use perfx_data::sideband::{FileIdentity, Inode, Mmap, PROT_EXEC};

pub const KERNEL: &str = "[kernel.kallsyms]";

/// What a [`CodeFile`](super::CodeFile) is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    /// See [`FileId::UNKNOWN`](super::FileId::UNKNOWN).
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

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    pub kind: FileKind,
    pub path: Box<[u8]>,
    pub build_id: Option<BuildId>,
    pub inode: Option<Inode>,
    /// A module's address. For the vdso, whether it is a 64-bit process's.
    pub place: u64,
}

impl Identity {
    pub fn new(kind: FileKind, path: &[u8]) -> Self {
        Self { kind, path: path.into(), build_id: None, inode: None, place: 0 }
    }

    pub fn of_jit_map(pid: i32) -> Self {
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

    pub fn in_process(mmap: &Mmap) -> Self {
        const WITHOUT_FILE: [&[u8]; 8] =
            [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"/memfd:", b"[stack", b"[heap]", b"[anon"];
        match WITHOUT_FILE.iter().any(|start| mmap.path.starts_with(start)) {
            true if mmap.protection & PROT_EXEC != 0 => Self::of_jit_map(mmap.pid),
            true => Self::new(FileKind::Anonymous, mmap.path),
            false if mmap.path == b"[vdso]" => {
                Self { place: (mmap.start > u32::MAX.into()).into(), ..Self::of(FileKind::Vdso, mmap) }
            }
            false => Self::of(FileKind::Elf, mmap),
        }
    }

    pub fn in_kernel(mmap: &Mmap) -> Self {
        match is_kernel_image(mmap) {
            true => Self { path: KERNEL.as_bytes().into(), ..Self::of(FileKind::Kernel, mmap) },
            false => Self { place: mmap.start, ..Self::of(FileKind::Module, mmap) },
        }
    }
}

/// Whether a mapping is of the kernel itself. Its path ends with the symbol whose address its offset is.
pub fn is_kernel_image(mmap: &Mmap) -> bool {
    mmap.path.starts_with(KERNEL.trim_end_matches(']').as_bytes())
}
