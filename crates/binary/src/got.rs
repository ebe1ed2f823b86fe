//! What a program finds in its global offset table, and where its thread-local variables are.
//!
//! Code reaches the variables of shared libraries through slots that the dynamic loader fills. The relocation of a
//! slot says with what, as the x86-64 and arm64 ABIs define it.

use std::ops::Range;

use gimli::Endianity;
use hashbrown::HashMap;
use object::elf;

use crate::file::string_at;
use crate::{Arch, ElfAddress, ElfFile};

/// On arm64, thread-local variables come after a control block of this size.
const ARM64_CONTROL_BLOCK: u64 = 16;

/// The content of a slot. A thread-local variable goes by its offset in the file's own block of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot<'a> {
    /// An address in this file.
    Address(ElfAddress),
    /// The address of a symbol of another file.
    Import(&'a [u8]),
    /// How far a thread-local variable is from the thread pointer.
    ThreadOffset(u64),
    /// What `__tls_get_addr` takes to return the address of a thread-local variable.
    ThreadIndex(u64),
    /// A function that returns how far a thread-local variable is from the thread pointer.
    ThreadDescriptor(u64),
    /// Something else.
    Other,
}

/// The global offset table of a 64-bit file.
pub struct Got<'a> {
    file: &'a ElfFile,
    ranges: Vec<Range<ElfAddress>>,
    relocated: HashMap<ElfAddress, Slot<'a>>,
}

impl ElfFile {
    /// The symbols of its thread-local variables, each with its offset in the file's block of them.
    pub fn thread_variables(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let table = self.section_of_kind(elf::SHT_SYMTAB).or_else(|| self.section_of_kind(elf::SHT_DYNSYM));
        let names = table.map(|table| self.names_of(table)).unwrap_or_default();
        let symbols = table.map(|table| self.symbols(table)).into_iter();
        let all = symbols.flat_map(|symbols| (0..symbols.len()).filter_map(move |index| symbols.get(index)));
        let own =
            all.filter(|symbol| symbol.kind == elf::STT_TLS && symbol.size > 0 && self.section_of(symbol).is_some());
        own.map(move |symbol| (symbol.value, string_at(names, symbol.name)))
    }
}

impl<'a> Got<'a> {
    /// Reads the relocations of the table.
    pub fn read(file: &'a ElfFile) -> Self {
        let ranges = [".got", ".got.plt"].iter().filter_map(|name| Some(file.find_section(name)?.range())).collect();
        let mut got = Self { file, ranges, relocated: HashMap::new() };
        let table = file.section_of_kind(elf::SHT_DYNSYM);
        let names = table.map(|table| file.names_of(table)).unwrap_or_default();
        for relocation in file.dynamic_relocations() {
            let place = ElfAddress(relocation.place);
            if !got.holds(place) {
                continue;
            }
            let symbol = table.filter(|_| relocation.symbol != 0).and_then(|t| file.symbols(t).get(relocation.symbol));
            let start = symbol.as_ref().map_or(0, |symbol| symbol.value);
            let value = start.wrapping_add_signed(relocation.addend.unwrap_or(0));
            let slot = match (file.arch(), relocation.kind, &symbol) {
                (_, _, Some(symbol)) if file.section_of(symbol).is_none() => {
                    Slot::Import(string_at(names, symbol.name))
                }
                (Arch::X86_64, elf::R_X86_64_RELATIVE | elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT, _)
                | (Arch::Arm64, elf::R_AARCH64_RELATIVE | elf::R_AARCH64_GLOB_DAT | elf::R_AARCH64_JUMP_SLOT, _) => {
                    Slot::Address(ElfAddress(value))
                }
                (Arch::X86_64, elf::R_X86_64_TPOFF64, _) | (Arch::Arm64, elf::R_AARCH64_TLS_TPREL, _) => {
                    Slot::ThreadOffset(value)
                }
                (Arch::X86_64, elf::R_X86_64_TLSDESC, _) | (Arch::Arm64, elf::R_AARCH64_TLSDESC, _) => {
                    Slot::ThreadDescriptor(value)
                }
                (Arch::X86_64, elf::R_X86_64_DTPMOD64, _) | (Arch::Arm64, elf::R_AARCH64_TLS_DTPMOD, _) => {
                    // For a variable that is not exported, the linker has put the offset in the next slot.
                    let stored = || got.stored(ElfAddress(place.0.wrapping_add(8))).unwrap_or(0);
                    Slot::ThreadIndex(if symbol.is_some() { start } else { stored() })
                }
                _ => Slot::Other,
            };
            got.relocated.insert(place, slot);
        }
        got
    }

    /// The slot at an address, if that is in the table.
    pub fn slot(&self, address: ElfAddress) -> Option<Slot<'a>> {
        let stored = || self.stored(address).map_or(Slot::Other, |stored| Slot::Address(ElfAddress(stored)));
        self.holds(address).then(|| self.relocated.get(&address).copied().unwrap_or_else(stored))
    }

    /// How far the file's block of thread-local variables is from the thread pointer, if the file is a program.
    pub fn thread_block(&self) -> i64 {
        let sections = || self.file.sections().iter().filter(|section| section.flags.contains(elf::SHF_TLS));
        let start = sections().map(|section| section.address.0).min().unwrap_or(0);
        let end = sections().map(|section| section.range().end.0).max().unwrap_or(0);
        let align = sections().map(|section| section.align).max().unwrap_or(1);
        let aligned = |size: u64| size.checked_next_multiple_of(align).unwrap_or(size).cast_signed();
        if self.file.arch() == Arch::Arm64 { aligned(ARM64_CONTROL_BLOCK) } else { aligned(end - start).wrapping_neg() }
    }

    fn holds(&self, address: ElfAddress) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }

    fn stored(&self, address: ElfAddress) -> Option<u64> {
        self.file.bytes_at(address, 8).map(|bytes| self.file.endian().read_u64(bytes))
    }
}
