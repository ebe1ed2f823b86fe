//! One executable image: finding it, its symbols, lines, unwind rules and instructions.

mod address;
mod build_id;
pub mod dwarf;
mod elf;
mod file;
mod inflate;
pub mod instructions;
mod live_code;
pub mod unwind;

pub use address::{ElfAddress, FileOffset};
pub use build_id::BuildId;
pub use elf::{Arch, ElfError, ElfFile, Section, Segment};
