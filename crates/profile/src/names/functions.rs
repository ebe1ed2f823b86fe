//! The functions that locations are in, each once.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use perfx_binary::ElfAddress;
use perfx_data::CpuMode;

use crate::intern::pair;
use crate::{FileId, Files};

/// The number of a [`Function`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub u32);

/// How a [`Function`] is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FunctionKind {
    /// By a symbol, which may be a variable's.
    Symbol,
    /// By its bounds in the unwind tables. It is named after its address.
    Nameless,
    /// By debug information, as the copies of it inside others. All in one file that share a name count as one.
    Inlined,
    /// Not at all: this is one address.
    Address,
    /// It is no code, but the mark that ends a cut stack or starts that of a wait.
    Mark,
}

/// What a row or a frame is named after.
#[derive(Clone, Debug)]
pub struct Function {
    /// How it is known.
    pub kind: FunctionKind,
    /// Its file.
    pub file: FileId,
    /// Whose code it is.
    pub mode: CpuMode,
    /// Its name as it is shown, before any escaping.
    pub name: Arc<str>,
    /// Its name as the linker has it.
    pub raw_name: Arc<str>,
    /// Its first address in the terms of [`Place::address`]; 0 if it is inlined.
    pub start: u64,
    /// Its size in bytes, where that is known.
    pub size: u64,
    /// Its index among the file's generated functions.
    pub jit_function: Option<u32>,
}

impl Function {
    /// Whether a user who types `name` means this function: by its full, short or mangled name, or by an alias.
    pub fn is_called(&self, name: &str, files: &Files) -> bool {
        let has_alias = || {
            let image = files[self.file].image().filter(|_| self.kind == FunctionKind::Symbol)?;
            let aliases = image.aliases(&image.symbol_at(ElfAddress(self.start))?);
            aliases.into_iter().find(|alias| perfx_binary::is_named(alias, name)).map(drop)
        };
        *self.name == *name || perfx_binary::is_named(&self.raw_name, name) || has_alias().is_some()
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Physical(FunctionKind, FileId, CpuMode, u64, Option<u32>),
    Inlined(FileId, &'a str),
}

impl<'a> Key<'a> {
    #[inline]
    fn of(function: &'a Function) -> Self {
        match function.kind {
            FunctionKind::Inlined => Self::Inlined(function.file, &function.name),
            kind => Self::Physical(kind, function.file, function.mode, function.start, function.jit_function),
        }
    }

    #[inline]
    fn hash(&self) -> u32 {
        FixedState::default().hash_one(self) as u32
    }
}

/// A table takes its slots from the low bits of a hash, and its tags from the high ones.
#[inline]
fn spread(hash: u32) -> u64 {
    pair(hash, hash)
}

/// Without frame pointers, each of a million false callers is a function. So the table holds nothing but their ids, and the
/// hashes that let it grow without a visit to each.
#[derive(Clone, Default)]
pub(super) struct Functions {
    pub all: Vec<Function>,
    /// By function, its file if no symbol names it.
    pub unnamed_in: Vec<Option<FileId>>,
    ids: HashTable<(u32, FunctionId)>,
}

impl Functions {
    pub fn has(&self, function: &Function) -> bool {
        self.find(&Key::of(function)).is_some()
    }

    #[inline]
    fn find(&self, key: &Key) -> Option<FunctionId> {
        let hash = key.hash();
        let is_it = |&(known, id): &(u32, FunctionId)| known == hash && Key::of(&self.all[id.0 as usize]) == *key;
        self.ids.find(spread(hash), is_it).map(|&(_, id)| id)
    }

    pub fn reserve(&mut self, more: usize) {
        self.all.reserve(more);
        self.unnamed_in.reserve(more);
        self.ids.reserve(more, |&(hash, _)| spread(hash));
    }

    /// The ids of some functions, which may be known already.
    pub fn add_all(&mut self, functions: Vec<Function>) -> Vec<FunctionId> {
        let id_of = |function: Function| self.find(&Key::of(&function)).unwrap_or_else(|| self.push(function));
        // Collecting in place would keep the memory of the functions.
        let mut ids = Vec::with_capacity(functions.len());
        ids.extend(functions.into_iter().map(id_of));
        ids
    }

    fn push(&mut self, function: Function) -> FunctionId {
        let (id, hash) = (FunctionId(self.all.len() as u32), Key::of(&function).hash());
        let is_named = matches!(function.kind, FunctionKind::Symbol | FunctionKind::Mark);
        self.unnamed_in.push((!is_named).then_some(function.file));
        self.all.push(function);
        self.ids.insert_unique(spread(hash), (hash, id), |&(hash, _)| spread(hash));
        id
    }
}
