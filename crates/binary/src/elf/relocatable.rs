//! Kernel modules are relocatable files: their sections have no addresses until they are loaded. We give
//! them some, with the code laid out as the kernel does it, and relocate the debug information to match.

use object::{Endian, elf};

use super::{Arch, ElfFile, Section, Segment};
use crate::{ElfAddress, FileOffset};

/// Where a module's code starts. Not at zero, which in debug information marks discarded code.
pub(crate) const MODULE_BASE: ElfAddress = ElfAddress(0x1_0000);
/// Where the sections go that the kernel loads apart from the code, out of any sample's reach.
const ELSEWHERE: u64 = 0x4000_0000;

impl ElfFile {
    /// The kernel puts the code that stays after initialisation first, in the order of the sections.
    pub(super) fn lay_out(&mut self) {
        let mut ends = [ELSEWHERE, MODULE_BASE.0];
        for index in 0..self.sections().len() {
            let section = &self.sections()[index];
            if section.kind == elf::SHT_RELA || section.kind == elf::SHT_REL {
                let target = section.info;
                if let Some(target) = self.headers.sections.get_mut(target) {
                    target.relocations = (!target.flags.contains(elf::SHF_ALLOC)).then_some(index);
                }
            } else if section.flags.contains(elf::SHF_ALLOC) {
                let executable = section.is_code();
                let end = &mut ends[usize::from(executable && !self.section_name(section).starts_with(b".init"))];
                let address = ElfAddress(end.checked_next_multiple_of(section.align).unwrap_or(*end));
                *end = address.0.saturating_add(section.size);
                let (size, offset, align) = (section.size, FileOffset(section.offset), section.align);
                let file_size = if section.kind == elf::SHT_NOBITS { 0 } else { size };
                self.headers.segments.push(Segment { address, size, offset, file_size, executable, align });
                self.headers.sections[index].address = address;
            }
        }
    }

    /// Applies relocations to a debug section. One of an unknown kind spoils it all, since lines would be wrong.
    pub(super) fn relocate(&self, content: &[u8], relocations: &Section) -> Option<Vec<u8>> {
        let symbols = self.symbols(self.linked(relocations)?);
        let endian = self.headers.endian;
        let mut content = content.to_vec();
        for relocation in self.relocations(relocations) {
            let target = self.address_of(&symbols.get(relocation.symbol)?).wrapping_add_signed(relocation.addend?);
            let place = content.get_mut(usize::try_from(relocation.place).ok()?..)?;
            match (self.arch(), relocation.kind) {
                (Arch::X86_64, elf::R_X86_64_64) | (Arch::Arm64, elf::R_AARCH64_ABS64) => {
                    *place.first_chunk_mut()? = endian.write_u64(target);
                }
                (Arch::X86_64, elf::R_X86_64_32) | (Arch::Arm64, elf::R_AARCH64_ABS32) => {
                    *place.first_chunk_mut()? = endian.write_u32(target as u32);
                }
                (Arch::X86_64, elf::R_X86_64_NONE) | (Arch::Arm64, elf::R_AARCH64_NONE) => {}
                _ => return None,
            }
        }
        Some(content)
    }
}
