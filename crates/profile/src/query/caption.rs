//! What a frame is called outside its recording: in a flame graph, or by another tool.

use std::sync::Arc;

use perfx_data::CpuMode;

use crate::stack::Mark;
use crate::{CodeFile, FileKind, Files, Function, FunctionKind};

/// What a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Category {
    /// Code of a main program.
    Program,
    /// Code of a shared library.
    Library,
    /// Code of the kernel or its modules.
    Kernel,
    /// Code that a runtime generated.
    Jit,
    /// A function that was inlined.
    Inlined,
    /// Time off the CPU.
    Waiting,
    /// A thread's name, an unmapped address, or the mark of a cut stack.
    Other,
}

impl Category {
    /// All of them, each at the index that `as usize` gives.
    pub const ALL: [Self; 7] =
        [Self::Program, Self::Library, Self::Kernel, Self::Jit, Self::Inlined, Self::Waiting, Self::Other];

    /// A function's category.
    pub fn of(function: &Function, files: &Files) -> Self {
        match (function.kind, function.mode) {
            (FunctionKind::Inlined, _) => Self::Inlined,
            (FunctionKind::Mark, _) if function.start != Mark::Truncated as u64 => Self::Waiting,
            (_, CpuMode::Kernel | CpuMode::GuestKernel) => Self::Kernel,
            _ => Self::of_file(&files[function.file]),
        }
    }

    /// The category of a file's own functions.
    pub fn of_file(file: &CodeFile) -> Self {
        let name = file.name();
        match file.kind() {
            FileKind::Kernel | FileKind::Module | FileKind::KernelSymbol(..) => Self::Kernel,
            FileKind::JitMap | FileKind::JitDump => Self::Jit,
            FileKind::Unknown | FileKind::Anonymous => Self::Other,
            FileKind::Vdso => Self::Library,
            // `inject --jit` writes a file for each generated function.
            FileKind::Elf if name.starts_with("jitted-") => Self::Jit,
            // The name decides, since the file may be missing. A deleted one's has a remark after a space.
            FileKind::Elf if name.split(['.', ' ']).skip(1).any(|part| part == "so" || part == "node") => Self::Library,
            FileKind::Elf => Self::Program,
        }
    }

    /// Its name in a legend.
    pub fn name(self) -> &'static str {
        ["program", "library", "kernel", "JIT", "inlined", "waiting", "other"][self as usize]
    }
}

/// A frame, in terms that mean the same in every recording.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Caption {
    /// The name of its function or thread.
    pub name: Arc<str>,
    /// The short name of its binary, or nothing.
    pub file: Arc<str>,
    /// What it is.
    pub category: Category,
}

impl Caption {
    /// A function's caption.
    pub fn of(function: &Function, files: &Files) -> Self {
        let category = Category::of(function, files);
        // Generated code has a file for each process or function, which must not keep equal functions apart.
        let is_bare = category == Category::Jit || function.kind == FunctionKind::Mark;
        let file = if is_bare { "" } else { files[function.file].name() };
        Self { name: Self::name_of(function, files), file: file.into(), category }
    }

    /// The caption of something that is in no file.
    pub fn bare(name: &str, category: Category) -> Self {
        Self { name: name.into(), file: "".into(), category }
    }

    /// A function's name. A lone address is named after its file, as in `[libz.so]`, or else each would be a frame.
    pub fn name_of(function: &Function, files: &Files) -> Arc<str> {
        let file = &files[function.file];
        match function.kind {
            FunctionKind::Address if Category::of_file(file) == Category::Jit => "[JIT]".into(),
            FunctionKind::Address if file.name().starts_with('[') => file.name().into(),
            FunctionKind::Address => format!("[{}]", file.name()).into(),
            _ => function.name.clone(),
        }
    }
}
