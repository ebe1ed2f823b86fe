//! What is at an address in memory that has no file.

use perfx_binary::FileOffset;
use perfx_data::Moment;

use crate::timeline::View;
use crate::{FileId, Timeline};

const CACHE_BITS: u32 = 14;

/// A file, a place in it, and the index of the generated function there.
pub(crate) type Found = (FileId, FileOffset, Option<u32>);

/// The addresses that a worker has found functions at lately, each with the version of its process, its file and its
/// function. Each function that a runtime announces makes a new version.
#[derive(Default)]
pub(crate) struct GeneratedCode(Vec<Option<(u64, u32, FileId, u32)>>);

impl GeneratedCode {
    /// A runtime's code, if it has said so; or else the main program's, if that was there; or else `mapped`'s.
    #[inline(never)]
    pub fn find(&mut self, timeline: &Timeline, view: &View, moment: Moment, mapped: FileId, address: u64) -> Found {
        if self.0.is_empty() {
            self.0.resize(1 << CACHE_BITS, None);
        }
        let version = view.process.version;
        let slot = &mut self.0[(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - CACHE_BITS)) as usize];
        if !slot.is_some_and(|known| (known.0, known.1) == (address, version)) {
            *slot = view.process.jit_sources.iter().find_map(|source| {
                let time = moment.min(source.until).0.saturating_add_signed(source.clock_offset);
                let function = timeline.files[source.file].jit_code()?.index_at(address, time)?;
                Some((address, version, source.file, function as u32))
            });
        }
        let compiled = slot.map(|(_, _, file, function)| (file, FileOffset(address), Some(function)));
        let moved = || view.process.program.find(address).map(|text| (text.file, text.file_offset(address), None));
        compiled.or_else(moved).unwrap_or((mapped, FileOffset(address), None))
    }
}
