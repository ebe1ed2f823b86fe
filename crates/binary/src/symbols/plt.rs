//! Names for PLT stubs.
//!
//! Linkers order and size their stubs in many ways, so nothing is assumed of the layout: each stub is decoded to
//! find the GOT slot that it jumps through, and the relocation of that slot names it.

use std::sync::Arc;

use super::{Binding, Entry, Imports, Kind, Reach, Strings, Table, push_name};
use crate::{Arch, ElfAddress, ElfFile, Section};

const ENDBR: [[u8; 4]; 2] = [[0xf3, 0x0f, 0x1e, 0xfa], [0xf3, 0x0f, 0x1e, 0xfb]];
const BTI_C: u32 = 0xd503_245f;

/// A table of all stubs, as `name@plt`. The shared code before a section's first stub has the section's name.
pub(crate) fn read_stubs(imports: &Imports, functions: &Table) -> Table {
    let file = &*imports.file;
    let decoder = Decoder::new(file);
    let (mut entries, mut names) = (Vec::new(), Vec::new());
    let mut add = |start: u64, section: &Section, name: &[u8], kind| {
        let reach = Reach::AtMost(section.range().end.0.saturating_sub(start));
        entries.extend(push_name(&mut names, name).map(|name| Entry::new(start, reach, name, kind, Binding::Global)));
    };
    for section in file.stub_sections() {
        add(section.address.0, section, file.section_name(section), Kind::Label);
        let code = file.section_data(section).unwrap_or_default();
        let mut offset = 0;
        while offset < code.len() {
            let start = section.address.0.wrapping_add(offset as u64);
            let name =
                decoder.slot(&code[offset..], start).and_then(|slot| imports.name_at(ElfAddress(slot), functions));
            if let Some(name) = &name {
                add(start, section, format!("{name}@plt").as_bytes(), Kind::Plain);
            }
            // No stub is shorter than 8 bytes, and on x86 none is less aligned.
            offset += if name.is_some() || matches!(file.arch(), Arch::X86 | Arch::X86_64) { 8 } else { 4 };
        }
    }
    Table::new(entries, vec![Strings::Owned(Arc::new(names))])
}

struct Decoder {
    arch: Arch,
    /// The slots of the lazily bound functions, in the order of their relocations.
    lazy_slots: Vec<u64>,
    /// What position-independent code keeps in `%ebx` on i386: the start of `.got.plt`, but with mold of `.got`.
    got: Option<ElfAddress>,
}

impl Decoder {
    fn new(file: &ElfFile) -> Self {
        let lazy = file.find_section(".rela.plt").or_else(|| file.find_section(".rel.plt"));
        let lazy_slots = lazy.into_iter().flat_map(|section| file.relocations(section)).map(|entry| entry.place);
        let is_mold = file.section(".comment").is_some_and(|text| memchr::memmem::find(text, b"mold ").is_some());
        let got = file.section_address(".got.plt").filter(|_| !is_mold).or_else(|| file.section_address(".got"));
        Self { arch: file.arch(), lazy_slots: lazy_slots.collect(), got }
    }

    /// The slot that a stub at `address` jumps through, if `code` starts with one.
    fn slot(&self, code: &[u8], address: u64) -> Option<u64> {
        // Instructions are little-endian whatever the order of data.
        let word = |index: usize| Some(u32::from_le_bytes(*code.as_chunks().0.get(index)?));
        match self.arch {
            Arch::X86_64 | Arch::X86 => self.x86_slot(code, address),
            Arch::Arm64 => {
                let first = usize::from(word(0)? == BTI_C);
                arm64_slot(word(first)?, word(first + 1)?, address.wrapping_add(4 * first as u64))
            }
            Arch::Arm => arm_slot([word(0)?, word(1)?, word(2)?], address),
            Arch::RiscV => riscv_slot(word(0)?, word(1)?, address),
            Arch::Other(_) => None,
        }
    }

    fn x86_slot(&self, code: &[u8], address: u64) -> Option<u64> {
        let is_64 = self.arch == Arch::X86_64;
        let operand = |bytes: &[u8]| bytes.first_chunk().map(|&bytes| i32::from_le_bytes(bytes));
        let marked = ENDBR.iter().find_map(|endbr| code.strip_prefix(endbr));
        if let Some([0x68, index @ ..]) = marked {
            // With branch tracking, the half of a stub that binds it stands apart, and pushes its relocation.
            let index = usize::try_from(operand(index)?).ok()?;
            return self.lazy_slots.get(if is_64 { index } else { index / 8 }).copied();
        }
        let rest = match marked.unwrap_or(code) {
            // mold first puts the relocation in a register.
            [0x41, 0xbb, _, _, _, _, rest @ ..] | [0xb9, _, _, _, _, rest @ ..] => rest,
            // The `bnd` prefix.
            [0xf2, rest @ ..] | rest => rest,
        };
        let (base, displacement) = match rest {
            [0xff, 0x25, rest @ ..] if is_64 => (address.wrapping_add((code.len() - rest.len() + 4) as u64), rest),
            [0xff, 0x25, rest @ ..] => return Some(operand(rest)?.cast_unsigned().into()),
            [0xff, 0xa3, rest @ ..] if !is_64 => (self.got?.0, rest),
            _ => return None,
        };
        Some(base.wrapping_add_signed(operand(displacement)?.into()))
    }
}

/// `adrp x16, PAGE; ldr x17, [x16, #OFFSET]`
fn arm64_slot(adrp: u32, ldr: u32, address: u64) -> Option<u64> {
    let pages = ((adrp >> 5 & 0x7_ffff) << 13 | (adrp >> 29 & 3) << 11).cast_signed() >> 11;
    let page = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    let is_stub = adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211;
    is_stub.then(|| page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))
}

/// `add ip, pc, #A; add ip, ip, #B; ldr pc, [ip, #C]!`
fn arm_slot(words: [u32; 3], address: u64) -> Option<u64> {
    let rotated = |word: u32| u64::from((word & 0xff).rotate_right((word >> 8 & 0xf) * 2));
    let distance = 8 + rotated(words[0]) + rotated(words[1]) + u64::from(words[2] & 0xfff);
    (words.map(|word| word >> 12) == [0xe28fc, 0xe28cc, 0xe5bcf]).then(|| address.wrapping_add(distance))
}

/// `auipc t3, HIGH; ld t3, LOW(t3)`, or `lw` for `ld`.
fn riscv_slot(auipc: u32, load: u32, address: u64) -> Option<u64> {
    let distance = i64::from((auipc & !0xfff).cast_signed()) + i64::from(load.cast_signed() >> 20);
    (auipc & 0xfff == 0xe17 && load & 0xf_efff == 0xe_2e03).then(|| address.wrapping_add_signed(distance))
}
