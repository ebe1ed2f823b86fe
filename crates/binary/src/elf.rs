//! An ELF file of either class and byte order, with its headers decoded once and everything else borrowed.
//!
//! This is the one place that converts between file offsets and ELF addresses. Nothing here uses the thread
//! pool, so any method may be called inside a `OnceLock` initialiser.

mod headers;
mod relocatable;
mod tables;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fmt, io};

use gimli::RunTimeEndian;
use object::{Endian, Endianness, elf};

use crate::file::{Bytes, open_regular, slice, string_at};
use crate::host::Host;
use crate::inflate::{Codec, inflate, size_limit, unpack};
use crate::passed_over::{FlawLog, GET_IT_AGAIN};
use crate::{BuildId, ElfAddress, FileOffset};
use headers::Headers;
pub(crate) use headers::build_id_in;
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

impl ElfError {
    /// What the user can do about it.
    pub(crate) fn remedy(&self) -> &'static str {
        match self {
            Self::Bomb(_) => INFLATE_IT,
            Self::Io(error) if error.kind() == io::ErrorKind::FileTooLarge => "if you trust it, unpack it yourself",
            Self::Io(error) if error.kind() == io::ErrorKind::PermissionDenied => "make it readable",
            _ => GET_IT_AGAIN,
        }
    }
}

const INFLATE_IT: &str = "if you trust it, inflate it with `objcopy --decompress-debug-sections`";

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
    /// Where to note the sections that cannot be read.
    log: Option<FlawLog>,
    host: Host,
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

    /// As [`Self::open`], for a file that may be compressed as a whole, as kernel modules are.
    pub(crate) fn open_unpacking(path: &Path) -> Result<Self, ElfError> {
        let file = open_regular(path)?;
        match Self::from_file(&file, path) {
            Err(ElfError::NotElf) => Self::from_packed(&Bytes::map(&file)?),
            plain => plain,
        }
    }

    /// Reads one that is compressed as a whole.
    pub(crate) fn from_packed(packed: &[u8]) -> Result<Self, ElfError> {
        let bytes = unpack(packed).ok_or(ElfError::NotElf)??;
        Self::parse(size_limit(packed.len()), Bytes::Owned(bytes), None)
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
        let mut file = Self { bytes, path, headers, log: None, host: Host::default() };
        if file.headers.relocatable {
            file.lay_out();
        }
        Ok(file)
    }

    /// Has the flaws that are found in it from now on noted.
    pub(crate) fn noting_in(self, log: FlawLog) -> Self {
        Self { log: Some(log), ..self }
    }

    /// Has its sections inflated with a system's help.
    pub(crate) fn on(self, host: Host) -> Self {
        Self { host, ..self }
    }

    /// See [`FlawLog::note`].
    pub(crate) fn note(&self, section: Option<&str>, cause: impl fmt::Display, remedy: &'static str) {
        if let Some(log) = &self.log {
            log.note(section, cause, remedy);
        }
    }

    /// Whether its section headers are cut off or damaged, so that it seems to have no sections.
    pub(crate) fn has_lost_sections(&self) -> bool {
        self.headers.has_lost_sections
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
        string_at(names.unwrap_or_default(), section.name)
    }

    /// The first section of a name that has content in this file. `.debug_x` also finds the older `.zdebug_x`.
    pub fn find_section(&self, name: &str) -> Option<&Section> {
        let old_name = name.strip_prefix(".debug_").map(str::as_bytes);
        self.sections().iter().filter(|section| section.kind != elf::SHT_NOBITS).find(|section| {
            let found = self.section_name(section);
            found == name.as_bytes() || old_name.is_some() && found.strip_prefix(b".zdebug_") == old_name
        })
    }

    /// The sections of PLT stubs.
    pub(crate) fn stub_sections(&self) -> impl Iterator<Item = &Section> {
        let is_of_stubs = |name: &[u8]| matches!(name, b".plt" | b".plt.sec" | b".plt.got" | b".plt.bnd" | b".iplt");
        self.sections().iter().filter(move |section| is_of_stubs(self.section_name(section)))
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
        match self.stored(section) {
            Some(stored) if section.packed.is_none() && section.relocations.is_none() => Some(stored),
            None if section.kind == elf::SHT_NOBITS => None,
            _ => section.prepared.get_or_init(|| self.prepare_or_note(section)).as_deref(),
        }
    }

    fn prepare_or_note(&self, section: &Section) -> Option<Bytes> {
        let name = || String::from_utf8_lossy(self.section_name(section));
        self.prepare(section).map_err(|(cause, remedy)| self.note(Some(&name()), cause, remedy)).ok()?
    }

    /// Fails with a cause and its remedy.
    fn prepare(&self, section: &Section) -> Result<Option<Bytes>, (&'static str, &'static str)> {
        let stored = self.stored(section).ok_or(("the file ends before it does", GET_IT_AGAIN))?;
        let inflate = |&Packed { codec, header_size, size }: &Packed| {
            let codec = codec.ok_or(("it is compressed by another method than zlib or zstd", INFLATE_IT))?;
            let inflated = stored.get(header_size..).and_then(|packed| inflate(codec, packed, size, self.host));
            inflated.ok_or(("its compressed data is damaged", GET_IT_AGAIN))
        };
        let inflated = section.packed.as_ref().map(inflate).transpose()?;
        let Some(relocations) = section.relocations else { return Ok(inflated) };
        let relocated = self.relocate(inflated.as_deref().unwrap_or(stored), &self.sections()[relocations]);
        let unknown =
            ("its relocations are damaged, or not those of x86-64 or arm64", "look its lines up with addr2line");
        relocated.map(|bytes| Some(Bytes::Owned(bytes))).ok_or(unknown)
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
