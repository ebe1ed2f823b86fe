//! An ELF file of either class and byte order, with its headers decoded once and everything else borrowed.
//!
//! This is the one place that converts between file offsets and ELF addresses. Nothing here uses the thread
//! pool, so any method may be called inside a `OnceLock` initialiser.

mod relocatable;
mod tables;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fmt, io};

use gimli::RunTimeEndian;
use object::read::elf::{CompressionHeader, FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endian, Endianness, elf};

use crate::file::{Bytes, open_regular, slice, until_nul};
use crate::inflate::{Codec, inflate, size_limit, unpack};
use crate::{BuildId, ElfAddress, FileOffset};
pub(crate) use relocatable::MODULE_BASE;
pub(crate) use tables::RawSymbol;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    /// 64-bit x86, with pointers of either size.
    X86_64,
    /// 32-bit x86.
    X86,
    /// 64-bit Arm.
    Arm64,
    /// 32-bit Arm and Thumb.
    Arm,
    /// RISC-V of either width.
    RiscV,
    /// Any other, by its `e_machine` number.
    Other(u16),
}

impl Arch {
    pub(crate) fn from_machine(number: u16) -> Self {
        match elf::Machine(number) {
            elf::EM_X86_64 => Self::X86_64,
            elf::EM_386 => Self::X86,
            elf::EM_AARCH64 => Self::Arm64,
            elf::EM_ARM => Self::Arm,
            elf::EM_RISCV => Self::RiscV,
            _ => Self::Other(number),
        }
    }
}

/// Why a file cannot be read as ELF.
#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    /// It cannot be opened, or is no regular file.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is a file of another kind.
    #[error("not an ELF file")]
    NotElf,
    /// Its headers make no sense.
    #[error("damaged ELF file: {0}")]
    Damaged(#[from] object::Error),
    /// Its compressed sections would inflate to this many bytes.
    #[error("its sections would inflate to {} MB, over the limit of 1,000 times its size or 64 GB", .0 >> 20)]
    Bomb(u64),
}

/// A loadable program header.
#[derive(Clone, Debug)]
pub struct Segment {
    /// Where it starts in memory.
    pub address: ElfAddress,
    /// Its size in memory.
    pub size: u64,
    /// Where it starts in the program's file.
    pub offset: FileOffset,
    /// How much of it the program's file holds.
    pub file_size: u64,
    /// Whether it holds code.
    pub executable: bool,
    align: u64,
}

/// A section header.
pub struct Section {
    /// Where it is in memory; zero if it is not loaded.
    pub address: ElfAddress,
    /// Its size as stated, which for a compressed section is the size in the file.
    pub size: u64,
    pub(crate) kind: elf::SectionType,
    pub(crate) flags: elf::SectionFlags,
    offset: u64,
    /// Where its name starts in the table of section names.
    name: u32,
    pub(crate) link: usize,
    info: usize,
    pub(crate) align: u64,
    packed: Option<Packed>,
    /// The index of the relocations that a module's debug section needs.
    relocations: Option<usize>,
    /// The content, where it is not what the file stores.
    prepared: OnceLock<Option<Bytes>>,
}

impl Section {
    /// Whether it is loaded and holds code. This is known in a separate debug file too.
    pub fn is_code(&self) -> bool {
        self.flags.contains(elf::SHF_ALLOC) && self.flags.contains(elf::SHF_EXECINSTR)
    }

    /// Whether reading it means inflating it.
    pub fn is_compressed(&self) -> bool {
        self.packed.is_some()
    }

    /// The addresses that it covers.
    pub fn range(&self) -> Range<ElfAddress> {
        self.address..ElfAddress(self.address.0.saturating_add(self.size))
    }
}

struct Packed {
    /// `None` if the method is unknown.
    codec: Option<Codec>,
    header_size: usize,
    size: u64,
}

/// A program, library, debug file or kernel module.
pub struct ElfFile {
    bytes: Bytes,
    path: Option<PathBuf>,
    headers: Headers,
}

struct Headers {
    arch: Arch,
    endian: Endianness,
    is_64: bool,
    relocatable: bool,
    entry: ElfAddress,
    build_id: Option<BuildId>,
    segments: Vec<Segment>,
    sections: Vec<Section>,
    names_section: usize,
    eh_frame_hdr: Option<Range<ElfAddress>>,
    /// False in a separate debug file.
    has_code: bool,
}

impl ElfFile {
    /// Maps a regular file. Anything else is refused without blocking.
    pub fn open(path: &Path) -> Result<Self, ElfError> {
        Self::from_file(&open_regular(path)?, path)
    }

    pub(crate) fn from_file(file: &File, path: &Path) -> Result<Self, ElfError> {
        let bytes = Bytes::map(file)?;
        Self::parse(size_limit(bytes.len()), bytes, Some(path.into()))
    }

    /// Reads an image that is in memory, such as the vdso.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, ElfError> {
        Self::parse(size_limit(bytes.len()), Bytes::Owned(bytes), None)
    }

    /// Reads one that is compressed as a whole, as MiniDebugInfo and kernel modules are.
    pub(crate) fn from_packed(packed: &[u8]) -> Option<Self> {
        Self::parse(size_limit(packed.len()), Bytes::Owned(unpack(packed)?), None).ok()
    }

    /// Its sections may inflate to `limit` bytes together: any number of them can share the same few.
    fn parse(limit: u64, bytes: Bytes, path: Option<PathBuf>) -> Result<Self, ElfError> {
        let headers = match bytes.get(..5) {
            Some(b"\x7fELF\x01") => Headers::parse::<elf::FileHeader32<Endianness>>(&bytes)?,
            Some(b"\x7fELF\x02") => Headers::parse::<elf::FileHeader64<Endianness>>(&bytes)?,
            _ => return Err(ElfError::NotElf),
        };
        let packed = headers.sections.iter().filter_map(|section| section.packed.as_ref());
        let inflated = packed.fold(0, |sum: u64, packed| sum.saturating_add(packed.size));
        if inflated > limit {
            return Err(ElfError::Bomb(inflated));
        }
        let mut file = Self { bytes, path, headers };
        if file.headers.relocatable {
            file.lay_out();
        }
        Ok(file)
    }

    /// Where it was opened; `None` for an image in memory.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The whole file.
    pub fn data(&self) -> &[u8] {
        &self.bytes
    }

    /// The id in its GNU note.
    pub fn build_id(&self) -> Option<&BuildId> {
        self.headers.build_id.as_ref()
    }

    /// Whether it is the build that a recording names.
    pub fn is_build(&self, id: &BuildId) -> bool {
        self.build_id().is_some_and(|own| own.matches(id))
    }

    /// Its instruction set.
    pub fn arch(&self) -> Arch {
        self.headers.arch
    }

    /// Its byte order.
    pub fn endian(&self) -> RunTimeEndian {
        if self.headers.endian.is_big_endian() { RunTimeEndian::Big } else { RunTimeEndian::Little }
    }

    /// The size of a pointer: 4 or 8.
    pub fn address_size(&self) -> u8 {
        if self.headers.is_64 { 8 } else { 4 }
    }

    /// Where a program starts to run.
    pub fn entry(&self) -> ElfAddress {
        self.headers.entry
    }

    /// False for a separate debug file, which describes code but does not hold it.
    pub fn has_code(&self) -> bool {
        self.headers.has_code
    }

    /// The loadable segments, in the file's order.
    pub fn segments(&self) -> &[Segment] {
        &self.headers.segments
    }

    /// Where the index of unwind rules is loaded. It is found even in a file without section headers.
    pub fn eh_frame_hdr(&self) -> Option<Range<ElfAddress>> {
        self.headers.eh_frame_hdr.clone()
    }

    /// The address at which an offset in the program's file is loaded.
    pub fn elf_address(&self, offset: FileOffset) -> Option<ElfAddress> {
        self.segments().iter().find_map(|segment| {
            let within = offset.0.checked_sub(segment.offset.0).filter(|&within| within < segment.file_size)?;
            segment.address.0.checked_add(within).map(ElfAddress)
        })
    }

    /// The address of a variable that starts as zeros, from the offset that it would have if the file held those.
    pub fn zeroed_address(&self, offset: FileOffset) -> Option<ElfAddress> {
        self.segments().iter().find_map(|segment| {
            let within = offset.0.checked_sub(segment.offset.0)?;
            let address = segment.address.0.checked_add(within)?;
            (segment.file_size..segment.size).contains(&within).then_some(ElfAddress(address))
        })
    }

    /// The offset in the program's file from which an address is loaded.
    pub fn file_offset(&self, address: ElfAddress) -> Option<FileOffset> {
        self.extent_from(address).map(|(offset, _)| offset)
    }

    /// The offset of an address, and how many bytes its segment has from there on.
    fn extent_from(&self, address: ElfAddress) -> Option<(FileOffset, u64)> {
        self.segments().iter().find_map(|segment| {
            let within = address.0.checked_sub(segment.address.0).filter(|&within| within < segment.file_size)?;
            Some((FileOffset(segment.offset.0.checked_add(within)?), segment.file_size - within))
        })
    }

    /// The loaded bytes from an address to the end of its segment.
    pub fn bytes_from(&self, address: ElfAddress) -> Option<&[u8]> {
        let (offset, len) = self.extent_from(address).filter(|_| self.has_code())?;
        slice(&self.bytes, offset.0, len)
    }

    /// Exactly `len` loaded bytes.
    pub fn bytes_at(&self, address: ElfAddress, len: u64) -> Option<&[u8]> {
        slice(self.bytes_from(address)?, 0, len)
    }

    /// All section headers, by their index.
    pub fn sections(&self) -> &[Section] {
        &self.headers.sections
    }

    /// The name of one of this file's sections.
    pub fn section_name(&self, section: &Section) -> &[u8] {
        let names = self.sections().get(self.headers.names_section).and_then(|names| self.stored(names));
        until_nul(names.and_then(|names| names.get(section.name as usize..)).unwrap_or_default())
    }

    /// The first section of a name that has content in this file. `.debug_x` also finds the older `.zdebug_x`.
    pub fn find_section(&self, name: &str) -> Option<&Section> {
        let old_name = name.strip_prefix(".debug_").map(str::as_bytes);
        self.sections().iter().filter(|section| section.kind != elf::SHT_NOBITS).find(|section| {
            let found = self.section_name(section);
            found == name.as_bytes() || old_name.is_some() && found.strip_prefix(b".zdebug_") == old_name
        })
    }

    /// Where a section is loaded. This is known even where a debug file leaves out its content.
    pub fn section_address(&self, name: &str) -> Option<ElfAddress> {
        let found = self.sections().iter().find(|section| self.section_name(section) == name.as_bytes());
        found.map(|section| section.address)
    }

    /// The content of the section that [`Self::find_section`] finds; see [`Self::section_data`].
    pub fn section(&self, name: &str) -> Option<&[u8]> {
        self.section_data(self.find_section(name)?)
    }

    /// The content of one of this file's sections. The first call inflates it, while other callers wait.
    pub fn section_data<'a>(&'a self, section: &'a Section) -> Option<&'a [u8]> {
        let stored = self.stored(section)?;
        if section.packed.is_none() && section.relocations.is_none() {
            return Some(stored);
        }
        section.prepared.get_or_init(|| self.prepare(section, stored)).as_deref()
    }

    fn prepare(&self, section: &Section, stored: &[u8]) -> Option<Bytes> {
        let inflated = match &section.packed {
            Some(packed) => Some(inflate(packed.codec?, stored.get(packed.header_size..)?, packed.size)?),
            None => None,
        };
        let Some(relocations) = section.relocations else { return inflated };
        self.relocate(inflated.as_deref().unwrap_or(stored), &self.sections()[relocations]).map(Bytes::Owned)
    }

    /// Whether it holds DWARF.
    pub fn has_debug_info(&self) -> bool {
        self.find_section(".debug_info").is_some()
    }

    /// Whether it has a full symbol table, and not just the dynamic one.
    pub fn has_symbols(&self) -> bool {
        self.section_of_kind(elf::SHT_SYMTAB).is_some()
    }

    fn stored(&self, section: &Section) -> Option<&[u8]> {
        slice(&self.bytes, section.offset, section.size).filter(|_| section.kind != elf::SHT_NOBITS)
    }
}

impl fmt::Debug for ElfFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ElfFile").field("path", &self.path).field("build_id", &self.build_id()).finish_non_exhaustive()
    }
}

impl Headers {
    fn parse<Elf: FileHeader<Endian = Endianness>>(data: &[u8]) -> object::Result<Self> {
        let header = Elf::parse(data)?;
        let endian = header.endian()?;
        let programs = header.program_headers(endian, data)?;
        // A program runs without section headers, and tools that shrink files leave them dangling.
        let table = header.sections(endian, data).unwrap_or_default();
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
