//! One function of a jitdump as an ELF file, for tools that read no jitdumps.
//!
//! The file has the code, a symbol, the lines as DWARF, and a build id. Its addresses equal its offsets.

use std::io::{self, Write};
use std::path::Path;

use foldhash::HashMap;
use gimli::constants as dw;
use object::elf;

use super::dump::Line;
use super::{JitCode, JitFunction};
use crate::draft::write_whole;
use crate::{BuildId, FileOffset};

const FILE_HEADER_SIZE: u16 = 64;
const SEGMENT_SIZE: u16 = 56;
const SECTION_SIZE: u16 = 64;
const SYMBOL_SIZE: u64 = 24;
/// The code follows the file's header and those of its two segments.
const TEXT: u64 = 0xc0;
/// The numbers of the sections that others refer to.
const TEXT_SECTION: u16 = 1;
const STRING_SECTION: u16 = 4;

/// Appends numbers, each at its own width, with the lowest byte first.
macro_rules! put {
    ($out:expr, $($number:expr),+) => {{ $($out.extend($number.to_le_bytes());)+ }};
}

impl JitCode {
    /// Where the code starts in a file that [`Self::write_elf`] wrote.
    pub const ELF_CODE_OFFSET: FileOffset = FileOffset(TEXT);

    /// Writes a function of a jitdump as an ELF file, and returns its build id; `None` if there is no code for it.
    pub fn write_elf(&self, function: &JitFunction<'_>, path: &Path) -> io::Result<Option<BuildId>> {
        let (Some(dump), Some(code)) = (&self.dump, self.code(function)) else { return Ok(None) };
        let (name, size) = (function.name.as_bytes(), code.len() as u64);
        let lines = dump.lines(&self.bytes, self.loads[function.index].body);
        let lines = &lines[..lines.partition_point(|line| line.offset < size)];
        let line_table = line_table(&self.bytes, lines, size);
        let id = BuildId::of_content(&[name, code, &line_table].concat());
        let mut sections = vec![
            Section::new(".text", elf::SHT_PROGBITS, code.into()),
            Section::new(".note.gnu.build-id", elf::SHT_NOTE, note(&id)),
            Section::new(".symtab", elf::SHT_SYMTAB, symbols(size)),
            Section::new(".strtab", elf::SHT_STRTAB, [b"\0", name, b"\0"].concat()),
        ];
        if let Some(first) = lines.first() {
            let unit = unit(&self.bytes[first.file.clone()], name, size);
            let debug = [(".debug_abbrev", abbreviations()), (".debug_info", unit), (".debug_line", line_table)];
            sections.extend(debug.map(|(name, bytes)| Section::new(name, elf::SHT_PROGBITS, bytes)));
        }
        write_whole(path, |file| file.write_all(&lay_out(dump.machine, sections)))?;
        Ok(Some(id))
    }
}

struct Section {
    name: &'static str,
    kind: elf::SectionType,
    bytes: Vec<u8>,
}

impl Section {
    fn new(name: &'static str, kind: elf::SectionType, bytes: Vec<u8>) -> Self {
        Self { name, kind, bytes }
    }
}

/// The whole file. The first section is the code, and the second the note.
fn lay_out(machine: u16, mut sections: Vec<Section>) -> Vec<u8> {
    const NAMES: &str = ".shstrtab";
    let names = sections.iter().flat_map(|section| [section.name, "\0"]).chain([NAMES, "\0"]);
    sections.push(Section::new(NAMES, elf::SHT_STRTAB, String::from_iter(["\0"].into_iter().chain(names)).into()));
    let (mut file, mut table, mut segments) = (vec![0; TEXT as usize], vec![0; SECTION_SIZE.into()], Vec::new());
    let mut name = 1u32;
    for (number, section) in (1..).zip(&sections) {
        let (offset, size) = (file.len() as u64, section.bytes.len() as u64);
        let (flags, link, first_global, entry_size) = match section.kind {
            _ if number == TEXT_SECTION => (elf::SHF_ALLOC.0 | elf::SHF_EXECINSTR.0, 0, 0u32, 0),
            elf::SHT_SYMTAB => (0, u32::from(STRING_SECTION), 1, SYMBOL_SIZE),
            _ => (0u64, 0, 0, 0),
        };
        let address = if number == TEXT_SECTION { offset } else { 0 };
        put!(table, name, section.kind.0, flags, address, offset, size, link, first_global, 4u64, entry_size);
        if number == TEXT_SECTION {
            put!(segments, elf::PT_LOAD.0, (elf::PF_R.0 | elf::PF_X.0), offset, offset, offset, size, size, 8u64);
        } else if section.kind == elf::SHT_NOTE {
            put!(segments, elf::PT_NOTE.0, elf::PF_R.0, offset, offset, offset, size, size, 4u64);
        }
        name += section.name.len() as u32 + 1;
        file.extend(&section.bytes);
        file.resize(file.len().next_multiple_of(8), 0);
    }
    // 64 bits, lowest byte first, version 1.
    let mut header = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    put!(header, elf::ET_DYN.0, machine, 1u32, TEXT, u64::from(FILE_HEADER_SIZE), (file.len() as u64), 0u32);
    let count = sections.len() as u16;
    put!(header, FILE_HEADER_SIZE, SEGMENT_SIZE, 2u16, SECTION_SIZE, (count + 1), count);
    header.extend(segments);
    file[..header.len()].copy_from_slice(&header);
    file.extend(table);
    file
}

fn note(id: &BuildId) -> Vec<u8> {
    let mut note = Vec::new();
    put!(note, 4u32, (id.as_bytes().len() as u32), elf::NT_GNU_BUILD_ID.0);
    [&note, &b"GNU\0"[..], id.as_bytes()].concat()
}

/// The null symbol, and the function, whose name is the first string.
fn symbols(size: u64) -> Vec<u8> {
    let mut table = vec![0; SYMBOL_SIZE as usize];
    put!(table, 1u32, (elf::STB_GLOBAL.0 << 4 | elf::STT_FUNC.0), 0u8, TEXT_SECTION, TEXT, size);
    table
}

/// The forms of the two entries of [`unit`].
fn abbreviations() -> Vec<u8> {
    let extent = [(dw::DW_AT_name, dw::DW_FORM_string), (dw::DW_AT_low_pc, dw::DW_FORM_addr)];
    let extent = [&extent[..], &[(dw::DW_AT_high_pc, dw::DW_FORM_data8)]].concat();
    let forms = Vec::from_iter(extent.iter().flat_map(|(name, form)| [name.0 as u8, form.0 as u8]));
    let lines = [dw::DW_AT_stmt_list.0 as u8, dw::DW_FORM_sec_offset.0 as u8, 0, 0];
    let unit = [1, dw::DW_TAG_compile_unit.0 as u8, dw::DW_CHILDREN_yes.0];
    let function = [2, dw::DW_TAG_subprogram.0 as u8, dw::DW_CHILDREN_no.0];
    [&unit[..], &forms, &lines, &function, &forms, &[0; 3]].concat()
}

/// A unit of DWARF 4 that holds one function.
fn unit(source: &[u8], name: &[u8], size: u64) -> Vec<u8> {
    let mut unit = Vec::new();
    put!(unit, 4u16, 0u32, 8u8, 1u8);
    unit.extend(source);
    put!(unit, 0u8, TEXT, size, 0u32, 2u8);
    unit.extend(name);
    put!(unit, 0u8, TEXT, size, 0u8);
    with_length(&unit)
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

/// A line program of DWARF 4. `dump` holds the names of the files.
fn line_table(dump: &[u8], lines: &[Line], size: u64) -> Vec<u8> {
    // An instruction of any length, statements, no use for special opcodes, the 12 standard ones, and no folders.
    let mut header = vec![1, 1, 1, 0, 1, 13, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1, 0];
    let mut program = vec![0, 9, dw::DW_LNE_set_address.0];
    put!(program, TEXT);
    let (mut files, mut offset, mut number) = (HashMap::default(), 0, 1);
    for line in lines {
        // An empty name would end the list of files.
        let name = Some(&dump[line.file.clone()]).filter(|name| !name.is_empty()).unwrap_or(b"?");
        let next = files.len() as i64 + 1;
        let file = *files.entry(name).or_insert_with(|| {
            header.extend(name.iter().chain(&[0; 4]));
            next
        });
        step(dw::DW_LNS_set_file, file, &mut program);
        step(dw::DW_LNS_advance_pc, (line.offset - offset) as i64, &mut program);
        step(dw::DW_LNS_advance_line, i64::from(line.number) - number, &mut program);
        program.push(dw::DW_LNS_copy.0);
        (offset, number) = (line.offset, line.number.into());
    }
    step(dw::DW_LNS_advance_pc, (size - offset) as i64, &mut program);
    program.extend([0, 1, dw::DW_LNE_end_sequence.0]);
    header.push(0);
    with_length(&[&4u16.to_le_bytes()[..], &with_length(&header), &program].concat())
}

/// Appends an opcode and its operand in signed LEB128, which for a positive number reads the same as unsigned.
fn step(opcode: dw::DwLns, mut operand: i64, program: &mut Vec<u8>) {
    program.push(opcode.0);
    while !(-0x40..0x40).contains(&operand) {
        program.push(operand as u8 | 0x80);
        operand >>= 7;
    }
    program.push(operand as u8 & 0x7f);
}
