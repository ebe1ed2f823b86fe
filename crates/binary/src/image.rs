//! One build of a program, library, kernel or module, with whatever files of it there are.
//!
//! Each part is read once, when it is first needed, and none with the thread pool. Names alone cost no DWARF, and
//! no download unless this machine has no symbol table for the build.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::dwarf::DebugInfo;
use crate::kernel::{RunningCode, Tables};
use crate::symbols::{Contents, Imports, Table, read_stubs, read_symbols};
use crate::unwind::{Rule, UnwindTables};
use crate::{Arch, Binding, BuildId, ElfAddress, ElfFile, FileOffset, Locator, Missing, Reason, Symbol, is_named};

/// What can be known of the code in one mapped file.
pub struct Image {
    locator: Locator,
    path: PathBuf,
    build_id: Option<BuildId>,
    /// The file that was found first, a program or a debug file. A kernel known from kallsyms has none.
    file: Option<Arc<ElfFile>>,
    /// For the kernel and modules: what a sampled address has more than an ELF address.
    shift: Option<u64>,
    running_code: Option<RunningCode>,
    lazy: Arc<Lazy>,
}

/// The parts that have been read. Images of the same file share them.
#[derive(Default)]
pub(crate) struct Lazy {
    fetched_program: OnceLock<Option<Arc<ElfFile>>>,
    local_debug: OnceLock<Option<Arc<ElfFile>>>,
    fetched_debug: OnceLock<Option<Arc<ElfFile>>>,
    is_stripped: OnceLock<bool>,
    functions: OnceLock<Arc<Table>>,
    variables: OnceLock<Arc<Table>>,
    stub_ranges: OnceLock<Vec<std::ops::Range<ElfAddress>>>,
    imports: OnceLock<Option<Imports>>,
    stubs: OnceLock<Table>,
    debug_info: OnceLock<Option<DebugInfo>>,
    unwind_tables: OnceLock<Option<UnwindTables>>,
}

impl Image {
    pub(crate) fn of_file(locator: &Locator, path: PathBuf, file: ElfFile) -> Self {
        let lazy = file.build_id().map(|id| locator.parts_of(&path, id)).unwrap_or_default();
        let (locator, build_id, file) = (locator.clone(), file.build_id().cloned(), Some(Arc::new(file)));
        Self { locator, path, build_id, file, shift: None, running_code: None, lazy }
    }

    pub(crate) fn of_kallsyms(
        locator: &Locator,
        path: PathBuf,
        build_id: Option<&BuildId>,
        tables: &Tables,
        running_code: Option<RunningCode>,
    ) -> Self {
        let Tables { functions, variables } = tables.clone();
        let lazy = Arc::new(Lazy { functions: functions.into(), variables: variables.into(), ..Lazy::default() });
        Self {
            locator: locator.clone(),
            path,
            build_id: build_id.cloned(),
            file: None,
            shift: None,
            running_code,
            lazy,
        }
    }

    /// Makes it kernel code, in which the address `stated` was sampled as `recorded`.
    pub(crate) fn shifted(self, stated: u64, recorded: u64) -> Self {
        Self { shift: Some(recorded.wrapping_sub(stated)), ..self }
    }

    /// Its build id.
    pub fn build_id(&self) -> Option<&BuildId> {
        self.build_id.as_ref()
    }

    /// Its instruction set; `None` if there is only a list of names.
    pub fn arch(&self) -> Option<Arch> {
        let running = || self.running_code.as_ref().and_then(|_| RunningCode::arch(&self.locator));
        self.file.as_ref().map(|file| file.arch()).or_else(running)
    }

    /// The ELF address of an offset; for the kernel and modules, of a sampled address.
    pub fn elf_address(&self, offset: FileOffset) -> Option<ElfAddress> {
        match self.shift {
            Some(shift) => Some(ElfAddress(offset.0.wrapping_sub(shift))),
            None => self.file.as_ref()?.elf_address(offset),
        }
    }

    /// The ELF address of an offset beyond what the file holds of a segment, as in `.bss`.
    pub fn zeroed_address(&self, offset: FileOffset) -> Option<ElfAddress> {
        self.file.as_ref().filter(|_| self.shift.is_none())?.zeroed_address(offset)
    }

    /// The reverse of [`Self::elf_address`].
    pub fn file_offset(&self, address: ElfAddress) -> Option<FileOffset> {
        match self.shift {
            Some(shift) => Some(FileOffset(address.0.wrapping_add(shift))),
            None => self.file.as_ref()?.file_offset(address),
        }
    }

    /// The function around an address. Where only unwind tables know it, it is named `sub_ADDRESS`.
    pub fn symbol_at(&self, address: ElfAddress) -> Option<Symbol<'_>> {
        if self.is_in_stubs(address) {
            return self.stubs().symbol_at(address);
        }
        let table = self.function_table();
        match table.symbol_at(address) {
            // Among dynamic symbols, the next may be many nameless functions away.
            Some(found) if self.is_stripped() && !table.is_sized(found.start) => {
                self.nameless_at(address).filter(|nameless| nameless.start > found.start).or(Some(found))
            }
            found => found.or_else(|| self.nameless_at(address)),
        }
    }

    /// Some addresses, from `address` on, at which [`Self::symbol_at`] finds what it `found` at that one.
    pub fn span_of(&self, found: &Symbol, address: ElfAddress) -> std::ops::Range<ElfAddress> {
        let table = self.function_table();
        let is_sure = found.binding == Binding::Nameless || !self.is_stripped() || table.is_sized(found.start);
        let end = found.start.0.saturating_add(found.size).min(table.next_start(address).unwrap_or(u64::MAX));
        address..if is_sure { ElfAddress(end) } else { address }
    }

    fn nameless_at(&self, address: ElfAddress) -> Option<Symbol<'_>> {
        let bounds = self.unwind_tables()?.function_bounds(address, || self.debug_file().cloned())?;
        let (start, size) = (bounds.start, bounds.end.0.checked_sub(bounds.start.0)?);
        // A start identifies a symbol, so the padding of a named function belongs to that.
        let named = self.function_table().symbol_at(start).filter(|named| named.start == start);
        named.or_else(|| {
            Some(Symbol { start, size, name: format!("sub_{:x}", start.0).into(), binding: Binding::Nameless })
        })
    }

    /// The variable around an address.
    pub fn data_symbol_at(&self, address: ElfAddress) -> Option<Symbol<'_>> {
        self.lazy.variables.get_or_init(|| self.read_table(Contents::Data)).symbol_at(address)
    }

    /// The symbol whose address the dynamic loader puts in a GOT slot.
    pub fn import_at(&self, slot: ElfAddress) -> Option<Cow<'_, str>> {
        self.imports()?.name_at(slot, self.function_table())
    }

    /// The address in this image that a GOT slot holds. On x86-64, Rust calls most functions through such slots.
    pub fn own_address_at(&self, slot: ElfAddress) -> Option<ElfAddress> {
        self.imports()?.own_address_at(slot)
    }

    /// Every name of a function, its own first.
    pub fn aliases<'a>(&'a self, function: &Symbol<'a>) -> Vec<Cow<'a, str>> {
        let names = self.function_table().aliases(function.start);
        if names.first() == Some(&function.name) { names } else { vec![function.name.clone()] }
    }

    /// All functions with a name, and then all stubs, each in address order.
    pub fn functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.functions_where(|_| true)
    }

    /// The functions that a user means by a name: any alias, whether mangled, full or short.
    pub fn functions_named(&self, name: &str) -> Vec<Symbol<'_>> {
        let address = name.strip_prefix("sub_").and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let nameless =
            address.and_then(|address| self.symbol_at(ElfAddress(address))).filter(|found| found.name == name);
        let named = || self.functions_where(|raw| is_named(&String::from_utf8_lossy(raw), name)).collect();
        nameless.map_or_else(named, |found| vec![found])
    }

    fn functions_where(&self, wanted: impl Fn(&[u8]) -> bool + Copy) -> impl Iterator<Item = Symbol<'_>> {
        let functions = self.function_table().symbols(wanted).filter(|function| !self.is_in_stubs(function.start));
        functions.chain(self.stubs().symbols(wanted))
    }

    /// Exactly `len` bytes of code or constants, from the program's file or the running kernel.
    pub fn code(&self, address: ElfAddress, len: u64) -> Option<Cow<'_, [u8]>> {
        match &self.running_code {
            Some(running) => running.read(&self.locator, address, len).map(Cow::Owned),
            None => self.program()?.bytes_at(address, len).map(Cow::Borrowed),
        }
    }

    /// The note to show if many of its addresses have no names: `None` unless it has no full symbol table.
    pub fn stripped(&self) -> Option<Missing> {
        self.is_stripped().then(|| Reason::Stripped.at(&self.path))
    }

    /// The file with its code, downloaded if need be.
    pub fn program(&self) -> Option<&Arc<ElfFile>> {
        let file = self.file.as_ref()?;
        let fetch = || self.locator.fetch_program(self.build_id()?, &self.path).map(Arc::new);
        if file.has_code() { Some(file) } else { self.lazy.fetched_program.get_or_init(fetch).as_ref() }
    }

    /// The file with its DWARF, which may be the program; downloaded if need be.
    pub fn debug_file(&self) -> Option<&Arc<ElfFile>> {
        self.file_with(ElfFile::has_debug_info)
    }

    /// Its lines, inlined functions and types.
    pub fn debug_info(&self) -> Option<&DebugInfo> {
        let open = || {
            let file = self.debug_file()?;
            let supplementary = self.locator.supplementary_file(file, &self.path).map(Arc::new);
            Some(DebugInfo::new(Arc::clone(file), supplementary, Some((&self.path, &self.locator))))
        };
        self.lazy.debug_info.get_or_init(open).as_ref()
    }

    /// A copy from debuginfod of one of its source files.
    pub fn fetch_source(&self, path: &Path) -> Option<PathBuf> {
        self.locator.settings.debuginfod.as_ref()?.source(self.build_id()?, path)
    }

    /// How to find the caller of the code at an address.
    pub fn rule_at(&self, address: ElfAddress) -> Option<Rule> {
        self.unwind_tables()?.rule_at(address, || self.debug_file().cloned())
    }

    /// Its unwind tables.
    pub fn unwind_tables(&self) -> Option<&UnwindTables> {
        let open = || self.program().or(self.file.as_ref()).cloned().map(UnwindTables::new);
        self.lazy.unwind_tables.get_or_init(open).as_ref()
    }

    /// The nearest of its files that has something.
    fn file_with(&self, has: fn(&ElfFile) -> bool) -> Option<&Arc<ElfFile>> {
        let file = self.file.as_ref()?;
        let fetch = || self.locator.fetch_debug_file(self.build_id()?, &self.path).map(Arc::new);
        (Some(file).filter(|file| has(file)))
            .or_else(|| self.local_debug().filter(|file| has(file)))
            .or_else(|| self.lazy.fetched_debug.get_or_init(fetch).as_ref().filter(|file| has(file)))
    }

    fn is_stripped(&self) -> bool {
        *self.lazy.is_stripped.get_or_init(|| self.file.is_some() && self.file_with(ElfFile::has_symbols).is_none())
    }

    pub(crate) fn function_table(&self) -> &Table {
        self.lazy.functions.get_or_init(|| self.read_table(Contents::Code))
    }

    fn read_table(&self, contents: Contents) -> Arc<Table> {
        // A program may keep only its global symbols, so those of a debug file that is at hand come first.
        let local = self.local_debug().filter(|debug| debug.has_symbols());
        let file = local.or_else(|| self.file_with(ElfFile::has_symbols)).or(self.file.as_ref());
        Arc::new(file.map(|file| read_symbols(file, contents)).unwrap_or_default())
    }

    fn local_debug(&self) -> Option<&Arc<ElfFile>> {
        let file = self.file.as_ref().filter(|file| !file.has_debug_info() || !file.has_symbols())?;
        self.lazy.local_debug.get_or_init(|| self.locator.local_debug_file(file, &self.path).map(Arc::new)).as_ref()
    }

    fn is_in_stubs(&self, address: ElfAddress) -> bool {
        let find = || self.file.iter().flat_map(|file| file.stub_sections()).map(|section| section.range()).collect();
        self.lazy.stub_ranges.get_or_init(find).iter().any(|range| range.contains(&address))
    }

    fn imports(&self) -> Option<&Imports> {
        self.lazy.imports.get_or_init(|| self.program().map(Imports::read)).as_ref()
    }

    fn stubs(&self) -> &Table {
        let read = || self.imports().map(|imports| read_stubs(imports, self.function_table())).unwrap_or_default();
        self.lazy.stubs.get_or_init(read)
    }
}
