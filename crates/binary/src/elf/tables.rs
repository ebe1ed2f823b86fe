//! Symbol and relocation entries, read in place and in one form for both classes.

use object::read::elf::{Rel, Rela, Sym};
use object::{Endianness, Pod, elf};

use super::{ElfFile, Section};

/// One entry of a symbol table.
pub(crate) struct RawSymbol {
    /// An offset in the linked string table.
    pub name: u32,
    pub value: u64,
    pub size: u64,
    pub kind: elf::SymbolType,
    pub binding: elf::SymbolBind,
    pub section: elf::SymbolSection,
}

/// The entries of a `.symtab` or `.dynsym`.
#[derive(Clone, Copy)]
pub(crate) struct RawSymbols<'a> {
    narrow: &'a [elf::Sym32<Endianness>],
    wide: &'a [elf::Sym64<Endianness>],
    endian: Endianness,
}

impl RawSymbols<'_> {
    pub(crate) fn len(&self) -> usize {
        self.narrow.len() + self.wide.len()
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<RawSymbol> {
        match self.wide.get(index) {
            Some(symbol) => Some(self.read(symbol)),
            None => self.narrow.get(index).map(|symbol| self.read(symbol)),
        }
    }

    #[inline]
    fn read(&self, symbol: &impl Sym<Endian = Endianness>) -> RawSymbol {
        RawSymbol {
            name: symbol.st_name(self.endian),
            value: symbol.st_value(self.endian).into(),
            size: symbol.st_size(self.endian).into(),
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
            section: symbol.st_shndx(self.endian),
        }
    }
}

/// One relocation.
pub(crate) struct Relocation {
    /// An address; in a relocatable file, an offset in the target section.
    pub place: u64,
    pub kind: elf::RelocationType,
    /// An index in the linked symbol table.
    pub symbol: usize,
    /// `None` where the place itself holds it.
    pub addend: Option<i64>,
}

impl ElfFile {
    pub(crate) fn section_of_kind(&self, kind: elf::SectionType) -> Option<&Section> {
        self.sections().iter().find(|section| section.kind == kind)
    }

    /// The string table of a symbol table, or the symbol table of some relocations.
    pub(super) fn linked(&self, section: &Section) -> Option<&Section> {
        self.sections().get(section.link)
    }

    /// The strings that the names of a symbol table point into.
    pub(crate) fn names_of(&self, table: &Section) -> &[u8] {
        self.linked(table).and_then(|names| self.section_data(names)).unwrap_or_default()
    }

    pub(crate) fn symbols<'a>(&'a self, table: &'a Section) -> RawSymbols<'a> {
        let is_64 = self.headers.is_64;
        RawSymbols {
            narrow: self.entries(table, !is_64),
            wide: self.entries(table, is_64),
            endian: self.headers.endian,
        }
    }

    /// The section that defines a symbol.
    #[inline]
    pub(crate) fn section_of(&self, symbol: &RawSymbol) -> Option<&Section> {
        self.sections().get(usize::from(symbol.section.index()?))
    }

    /// In a relocatable file, a symbol's value counts from its section.
    #[inline]
    pub(crate) fn address_of(&self, symbol: &RawSymbol) -> u64 {
        let section = self.section_of(symbol).filter(|_| self.headers.relocatable);
        symbol.value.wrapping_add(section.map_or(0, |section| section.address.0))
    }

    /// The entries of a section; none if it does not hold relocations.
    pub(crate) fn relocations<'a>(&'a self, section: &'a Section) -> impl Iterator<Item = Relocation> {
        let (endian, is_64) = (self.headers.endian, self.headers.is_64);
        let (implicit, explicit) = (section.kind == elf::SHT_REL, section.kind == elf::SHT_RELA);
        let rel32 = self.entries::<elf::Rel32<_>>(section, implicit && !is_64).iter();
        let rel64 = self.entries::<elf::Rel64<_>>(section, implicit && is_64).iter();
        let rela32 = self.entries::<elf::Rela32<_>>(section, explicit && !is_64).iter();
        let rela64 = self.entries::<elf::Rela64<_>>(section, explicit && is_64).iter();
        (rel32.map(move |entry| read_rel(entry, endian)))
            .chain(rel64.map(move |entry| read_rel(entry, endian)))
            .chain(rela32.map(move |entry| read_rela(entry, endian)))
            .chain(rela64.map(move |entry| read_rela(entry, endian)))
    }

    /// The relocations that the dynamic loader applies.
    pub(crate) fn dynamic_relocations(&self) -> impl Iterator<Item = Relocation> {
        let loaded = self.sections().iter().filter(|section| section.flags.contains(elf::SHF_ALLOC));
        loaded.flat_map(|section| self.relocations(section))
    }

    /// For each entry of `.dynsym`, whether its version is an old one, kept for programs linked long ago.
    pub(crate) fn is_old_version(&self) -> impl Fn(usize) -> bool {
        let versions = self.section_of_kind(elf::SHT_GNU_VERSYM);
        let versions: &[elf::Versym<Endianness>] = versions.map_or(&[], |section| self.entries(section, true));
        move |index| versions.get(index).is_some_and(|version| version.0.get(self.headers.endian).is_hidden())
    }

    fn entries<'a, T: Pod>(&'a self, section: &'a Section, wanted: bool) -> &'a [T] {
        // Relocating reads tables, so a table that claimed to need it would wait for itself.
        let is_read = wanted && section.relocations.is_none();
        let bytes = is_read.then(|| self.section_data(section)).flatten().unwrap_or_default();
        object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(entries, _)| entries)
    }
}

fn read_rel(entry: &impl Rel<Endian = Endianness>, endian: Endianness) -> Relocation {
    let (place, kind) = (entry.r_offset(endian).into(), entry.r_type(endian));
    Relocation { place, kind, symbol: entry.r_sym(endian) as usize, addend: None }
}

fn read_rela(entry: &impl Rela<Endian = Endianness>, endian: Endianness) -> Relocation {
    let (place, kind) = (entry.r_offset(endian).into(), entry.r_type(endian, false));
    Relocation { place, kind, symbol: entry.r_sym(endian, false) as usize, addend: Some(entry.r_addend(endian).into()) }
}
