//! One executable image: finding it, its symbols, lines, unwind rules and instructions.
//!
//! A [`Locator`] turns what a recording says of a file, the kernel or a module into an [`Image`], or into the
//! reason why it is [`Missing`]. An image reads each of its parts when that is first asked for, from any thread.
//! [`JitCode`] does the same for code that no file holds. Debug files and sections that are found but cannot be used
//! stop nothing: [`Locator::warnings`] tells of them afterwards.

mod address;
pub mod archive;
mod build_id;
mod cache;
mod debuginfod;
mod demangle;
mod draft;
pub mod dwarf;
mod elf;
mod file;
mod go;
mod got;
mod host;
mod image;
mod inflate;
pub mod instructions;
mod jit;
mod kernel;
mod live_code;
mod locate;
mod missing;
mod passed_over;
mod symbols;
pub mod unwind;
mod vdso;

pub use address::{ElfAddress, FileOffset};
pub use build_id::BuildId;
pub use cache::{BuildIdCache, CacheEntry, CacheFile};
pub use debuginfod::{Debuginfod, Download, Progress};
pub use demangle::{demangle, is_named, short_name, stable_name};
pub use draft::Draft;
#[cfg(unix)]
pub use draft::descriptor_path;
pub use elf::{Arch, ElfError, ElfFile, Section, Segment};
pub use file::{open_regular, path_of, read_at_most};
pub use got::{Got, Slot};
pub use host::{FillPages, Host};
pub use image::Image;
pub use jit::{JitCode, JitFunction, JitLine};
pub use kernel::{WantedKernel, WantedModule};
pub use locate::{Inode, Locator, Part, Settings, StoreError, Wanted};
pub use missing::{Missing, Reason};
pub use symbols::{Binding, Symbol};
pub use vdso::own_vdso;
