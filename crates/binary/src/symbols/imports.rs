//! What the dynamic loader puts in the slots through which code calls other functions.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use gimli::Endianity;
use object::elf;

use super::Table;
use crate::file::string_at;
use crate::{Arch, ElfAddress, ElfFile, Section};

/// What the dynamic loader puts in a slot.
#[derive(Clone, Copy)]
enum Target {
    /// The symbol with this offset in the dynamic strings.
    Named(u32),
    /// The function that the code at this address picks.
    PickedBy(ElfAddress),
}

/// The slots that the dynamic loader fills with the address of a symbol.
pub(crate) struct Imports {
    pub(super) file: Arc<ElfFile>,
    /// Sorted by address.
    slots: Vec<(u64, Target)>,
    got: Range<ElfAddress>,
    /// The slots of the GOT that get an address in the file itself, with that address. Sorted.
    own: Vec<(u64, u64)>,
}

impl Imports {
    pub(crate) fn read(file: &Arc<ElfFile>) -> Self {
        let symbols = file.section_of_kind(elf::SHT_DYNSYM).map(|section| file.symbols(section));
        let got = file.find_section(".got").map(Section::range).unwrap_or_default();
        let (mut slots, mut own) = (Vec::new(), Vec::new());
        file.dynamic_relocations().for_each(|relocation| {
            let target = match (file.arch(), relocation.kind) {
                (Arch::X86_64, elf::R_X86_64_IRELATIVE)
                | (Arch::X86, elf::R_386_IRELATIVE)
                | (Arch::Arm64, elf::R_AARCH64_IRELATIVE)
                | (Arch::Arm, elf::R_ARM_IRELATIVE)
                | (Arch::RiscV, elf::R_RISCV_IRELATIVE) => {
                    let in_place = || Some(file.endian().read_u32(file.bytes_at(ElfAddress(relocation.place), 4)?));
                    let picker = relocation.addend.map(i64::cast_unsigned).or_else(|| in_place().map(u64::from));
                    picker.map(|picker| Target::PickedBy(ElfAddress(picker & !u64::from(file.arch() == Arch::Arm))))
                }
                (Arch::X86_64, elf::R_X86_64_RELATIVE) if got.contains(&ElfAddress(relocation.place)) => {
                    return own.extend(relocation.addend.map(|addend| (relocation.place, addend.cast_unsigned())));
                }
                _ if relocation.symbol == 0 => None,
                _ => {
                    symbols.and_then(|symbols| symbols.get(relocation.symbol)).map(|symbol| Target::Named(symbol.name))
                }
            };
            slots.extend(target.map(|target| (relocation.place, target)));
        });
        slots.sort_by_key(|&(slot, _)| slot);
        own.sort_unstable();
        Self { file: Arc::clone(file), slots, got, own }
    }

    /// The address in the file itself that a slot of the GOT holds. Packed relocations leave it in the slot.
    pub(crate) fn own_address_at(&self, slot: ElfAddress) -> Option<ElfAddress> {
        let address = match self.own.binary_search_by_key(&slot.0, |&(slot, _)| slot) {
            Ok(index) => self.own[index].1,
            Err(_)
                if self.got.contains(&slot) && self.slots.binary_search_by_key(&slot.0, |&(slot, _)| slot).is_err() =>
            {
                self.file.endian().read_u64(self.file.bytes_at(slot, 8)?)
            }
            Err(_) => return None,
        };
        (address != 0).then_some(ElfAddress(address))
    }

    /// The name of what a slot is filled with. `functions` names the indirect functions of the file itself.
    pub(crate) fn name_at<'a>(&'a self, slot: ElfAddress, functions: &'a Table) -> Option<Cow<'a, str>> {
        let index = self.slots.binary_search_by_key(&slot.0, |&(slot, _)| slot).ok()?;
        Some(match self.slots[index].1 {
            Target::Named(offset) => {
                let names = self.file.names_of(self.file.section_of_kind(elf::SHT_DYNSYM)?);
                String::from_utf8_lossy(string_at(names, offset))
            }
            Target::PickedBy(picker) => match functions.indirect_at(picker) {
                Some(symbol) => symbol.name,
                None => format!("*ABS*+{:#x}", picker.0).into(),
            },
        })
    }
}
