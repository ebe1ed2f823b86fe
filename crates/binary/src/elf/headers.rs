//! The headers of an ELF file, decoded into one form for both classes and byte orders.

use std::ops::Range;
use std::sync::OnceLock;

use object::read::elf::{CompressionHeader, FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endianness, elf};

use super::{Arch, Packed, Section, Segment};
use crate::inflate::Codec;
use crate::{BuildId, ElfAddress, FileOffset};

pub(super) struct Headers {
    pub arch: Arch,
    pub endian: Endianness,
    pub is_64: bool,
    pub relocatable: bool,
    pub entry: ElfAddress,
    pub build_id: Option<BuildId>,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    pub names_section: usize,
    pub eh_frame_hdr: Option<Range<ElfAddress>>,
    /// Whether its section headers are cut off or damaged.
    pub has_lost_sections: bool,
    /// False in a separate debug file.
    pub has_code: bool,
}

impl Headers {
    pub fn parse<Elf: FileHeader<Endian = Endianness>>(data: &[u8]) -> object::Result<Self> {
        let header = Elf::parse(data)?;
        let endian = header.endian()?;
        let programs = header.program_headers(endian, data)?;
        // A program runs without section headers, and tools that shrink files leave them dangling.
        let table = header.sections(endian, data);
        let (has_lost_sections, table) = (table.is_err(), table.unwrap_or_default());
        let sections: Vec<Section> = table
            .iter()
            .map(|section| {
                let is_zdebug = table.section_name(endian, section).is_ok_and(|name| name.starts_with(b".zdebug_"));
                read_section::<Elf>(section, is_zdebug, endian, data)
            })
            .collect();
        let has_code = !sections.iter().any(|section| section.is_code() && section.kind == elf::SHT_NOBITS)
            || sections.iter().any(|section| section.is_code() && section.kind != elf::SHT_NOBITS);
        let of_type = |kind| programs.iter().filter(move |program| program.p_type(endian) == kind);
        let mut segments: Vec<Segment> = of_type(elf::PT_LOAD).map(|program| read_segment(program, endian)).collect();
        if !has_code {
            restore_offsets(&mut segments);
        }
        let section_notes = table.iter().filter_map(|section| section.notes(endian, data).ok()?);
        let segment_notes = programs.iter().filter_map(|program| program.notes(endian, data).ok()?);
        Ok(Self {
            arch: Arch::from_machine(header.e_machine(endian).0),
            endian,
            is_64: header.is_type_64(),
            relocatable: header.e_type(endian) == elf::ET_REL,
            entry: ElfAddress(header.e_entry(endian).into()),
            build_id: section_notes.chain(segment_notes).find_map(|notes| build_id_in(notes, endian)),
            names_section: header.shstrndx(endian, data).unwrap_or(0) as usize,
            eh_frame_hdr: of_type(elf::PT_GNU_EH_FRAME)
                .map(|program| read_segment(program, endian))
                .map(|found| found.address..ElfAddress(found.address.0.saturating_add(found.size)))
                .next(),
            segments,
            sections,
            has_lost_sections,
            has_code,
        })
    }
}

/// The build id among some notes.
pub(crate) fn build_id_in<Elf: FileHeader>(notes: NoteIterator<'_, Elf>, endian: Elf::Endian) -> Option<BuildId> {
    let mut notes = notes.map_while(Result::ok);
    let note = notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID)?;
    BuildId::new(note.desc())
}

fn read_segment<Header: ProgramHeader>(header: &Header, endian: Header::Endian) -> Segment {
    Segment {
        address: ElfAddress(header.p_vaddr(endian).into()),
        size: header.p_memsz(endian).into(),
        offset: FileOffset(header.p_offset(endian).into()),
        file_size: header.p_filesz(endian).into(),
        executable: header.p_flags(endian).contains(elf::PF_X),
        align: header.p_align(endian).into(),
    }
}

fn read_section<Elf: FileHeader>(
    header: &Elf::SectionHeader,
    is_zdebug: bool,
    endian: Elf::Endian,
    data: &[u8],
) -> Section {
    let packed = |codec, header_size, size| Some(Packed { codec, header_size, size });
    let packed = match header.compression(endian, data) {
        Ok(Some((compression, ..))) => {
            let codec = match compression.ch_type(endian) {
                elf::ELFCOMPRESS_ZLIB => Some(Codec::Zlib),
                elf::ELFCOMPRESS_ZSTD => Some(Codec::Zstd),
                _ => None,
            };
            packed(codec, size_of::<Elf::CompressionHeader>(), compression.ch_size(endian).into())
        }
        Ok(None) if is_zdebug => {
            let size = header.data(endian, data).ok().and_then(|stored| stored.strip_prefix(b"ZLIB")?.first_chunk());
            size.and_then(|&size| packed(Some(Codec::Zlib), 12, u64::from_be_bytes(size)))
        }
        Ok(None) => None,
        Err(_) => packed(None, 0, 0),
    };
    Section {
        address: ElfAddress(header.sh_addr(endian).into()),
        size: header.sh_size(endian).into(),
        kind: header.sh_type(endian),
        flags: header.sh_flags(endian),
        offset: header.sh_offset(endian).into(),
        name: header.sh_name(endian),
        link: header.sh_link(endian) as usize,
        info: header.sh_info(endian) as usize,
        align: header.sh_addralign(endian).into(),
        packed,
        relocations: None,
        prepared: OnceLock::new(),
    }
}

/// objcopy empties the segments of a debug file and moves them. Linkers put each at the first offset after the
/// last that is congruent to its address, so the program's own layout follows from the addresses and sizes.
fn restore_offsets(segments: &mut [Segment]) {
    // elfutils leaves the headers as they were.
    if segments.iter().all(|segment| !segment.executable || segment.file_size == segment.size) {
        return;
    }
    let mut end = 0u64;
    for segment in segments {
        let padding = segment.address.0.wrapping_sub(end) % segment.align.max(1);
        segment.offset = FileOffset(end.saturating_add(padding));
        segment.file_size = segment.size;
        end = segment.offset.0.saturating_add(segment.size);
    }
}
