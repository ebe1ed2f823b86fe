//! The two ways to name a place in an image. Only [`crate::ElfFile`] converts between them.

/// A position in a file, as a mapping gives it: `address - mapping start + mapping offset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// An address as the ELF file, its debug information and objdump state it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(pub u64);
