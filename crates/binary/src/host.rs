//! What only some systems can do, which the caller lends to this crate.

use std::fs::File;

use memmap2::MmapMut;

use crate::Inode;

/// The services of the running system. The default has none, and works anywhere.
#[derive(Clone, Copy)]
pub struct Host {
    /// Where an open file is stored, as a recording made here would say.
    pub inode_of: fn(&File) -> Option<Inode>,
    /// Runs a task that writes all of some new pages, from the first to the last, and may spare it their faults.
    pub fill_pages: fn(&mut MmapMut, FillPages) -> bool,
}

/// A task for [`Host::fill_pages`], which says whether it succeeded.
pub type FillPages<'a> = &'a dyn Fn(&mut [u8]) -> bool;

impl Default for Host {
    fn default() -> Self {
        Self { inode_of: |_| None, fill_pages: |pages, fill| fill(pages) }
    }
}
