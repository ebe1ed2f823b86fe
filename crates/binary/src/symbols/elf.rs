//! Tables from the symbols of ELF files.

use std::sync::Arc;

use object::elf;

use super::{Binding, Entry, Kind, Reach, Strings, Table};
use crate::elf::RawSymbol;
use crate::file::string_at;
use crate::go::{GoFunction, GoTable};
use crate::{Arch, ElfFile};

/// Which symbols a table is to hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    Code,
    Data,
}

/// Reads a file's full symbol table; without one, its dynamic symbols and what completes them: MiniDebugInfo, or
/// Go's own table.
pub(crate) fn read_symbols(file: &Arc<ElfFile>, contents: Contents) -> Table {
    let mut sources = vec![(Arc::clone(file), if file.has_symbols() { elf::SHT_SYMTAB } else { elf::SHT_DYNSYM })];
    if !file.has_symbols() {
        sources.extend(mini_debug_info(file).map(|mini| (Arc::new(mini), elf::SHT_SYMTAB)));
    }
    let (mut entries, mut strings) = (Vec::new(), Vec::new());
    for (file, kind) in sources {
        let Some(section) = file.section_of_kind(kind) else { continue };
        let names = file.names_of(section);
        let (symbols, is_old_version) = (file.symbols(section), file.is_old_version());
        entries.reserve(symbols.len());
        for index in 0..symbols.len() {
            let Some(mut entry) = symbols.get(index).and_then(|symbol| entry(&file, &symbol, names, contents)) else {
                continue;
            };
            if kind == elf::SHT_DYNSYM && is_old_version(index) {
                entry.kind = Kind::OldVersion;
            }
            entries.push(Entry { strings: strings.len() as u8, ..entry });
        }
        strings.push(Strings::Elf(Arc::clone(&file), section.link));
    }
    if let Some(go) = GoTable::of(file).filter(|_| contents == Contents::Code && !file.has_symbols()) {
        entries.extend(go.functions().map(|GoFunction { start, size, name, .. }| Entry {
            strings: strings.len() as u8,
            ..Entry::new(start, Reach::Exactly(size), name, Kind::Plain, Binding::Global)
        }));
        strings.push(Strings::Elf(Arc::clone(file), go.section));
    }
    Table::new(entries, strings)
}

/// The file of symbols that some distributions put inside a stripped program.
fn mini_debug_info(program: &ElfFile) -> Option<ElfFile> {
    const NAME: &str = ".gnu_debugdata";
    let mini = ElfFile::from_packed(program.section(NAME)?).map_err(|error| error.to_string());
    let mini = mini.and_then(|mini| if mini.has_symbols() { Ok(mini) } else { Err("it holds no symbols".into()) });
    mini.map_err(|cause| program.note(Some(NAME), cause, "install the program's debug package")).ok()
}

#[inline]
fn entry(file: &ElfFile, symbol: &RawSymbol, names: &[u8], contents: Contents) -> Option<Entry> {
    let section = file.section_of(symbol).filter(|section| section.flags.contains(elf::SHF_ALLOC))?;
    if section.is_code() != (contents == Contents::Code) || symbol.name == 0 || symbol.name as usize >= names.len() {
        return None;
    }
    let kind = match symbol.kind {
        elf::STT_FUNC | elf::STT_OBJECT => Kind::Plain,
        elf::STT_GNU_IFUNC => Kind::Indirect,
        elf::STT_NOTYPE if !is_assembler_note(string_at(names, symbol.name)) => Kind::Label,
        _ => return None,
    };
    let is_thumb = file.arch() == Arch::Arm && matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
    let start = file.address_of(symbol) & !u64::from(is_thumb);
    let reach = match symbol.size {
        0 => Reach::AtMost(section.range().end.0.saturating_sub(start)),
        size => Reach::Exactly(size),
    };
    let binding = match symbol.binding {
        elf::STB_LOCAL => Binding::Local,
        elf::STB_WEAK => Binding::Weak,
        _ => Binding::Global,
    };
    Some(Entry::new(start, reach, symbol.name, kind, binding))
}

/// Mapping symbols (`$x`, `$d.1`) tell code from data on Arm and RISC-V; annobin marks the ranges of its notes.
fn is_assembler_note(name: &[u8]) -> bool {
    name.starts_with(b"$") || name.starts_with(b".L") || name.starts_with(b".annobin")
}
