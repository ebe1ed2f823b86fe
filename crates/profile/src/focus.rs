//! Which addresses can be in the one function that a query is about; see [`Needs::only_function`](crate::Needs).

use std::ops::Range;

use perfx_binary::{ElfAddress, Image};

use crate::timeline::Mapping;
use crate::{CodeFile, Files};

/// Unwind tables can give a function a few more bytes than its symbol does.
const SLACK: u64 = 4096;

#[derive(Default)]
pub(crate) struct Focus {
    /// By file, the offsets from the first function of that name to the last.
    spans: Vec<Option<Range<u64>>>,
    /// Until a sample is in the function, all are kept apart: they may be needed to say what else there is.
    is_hit: bool,
}

impl Focus {
    /// Whether a sample at an address may be counted together with all others outside the function called `name`.
    #[inline(always)]
    pub fn excludes(&mut self, name: &str, files: &Files, mapping: &Mapping, address: u64) -> bool {
        let offset = mapping.file_offset(address).0;
        match self.spans.get(mapping.file.0 as usize) {
            Some(Some(span)) if self.is_hit => offset.wrapping_sub(span.start) >= span.end - span.start,
            _ => self.learn(name, files, mapping, address),
        }
    }

    #[cold]
    fn learn(&mut self, name: &str, files: &Files, mapping: &Mapping, address: u64) -> bool {
        let (file, index, offset) = (&files[mapping.file], mapping.file.0 as usize, mapping.file_offset(address));
        if self.spans.len() <= index {
            self.spans.resize(index + 1, None);
        }
        if self.spans[index].get_or_insert_with(|| span_of(name, file)).contains(&offset.0) && !self.is_hit {
            let is_it = |image: &Image| {
                let symbol = image.symbol_at(image.elf_address(offset)?)?;
                Some(image.aliases(&symbol).iter().any(|alias| perfx_binary::is_named(alias, name)))
            };
            self.is_hit = file.image().and_then(is_it) == Some(true);
        }
        false
    }
}

/// Code without an image is named in other ways, so all of it may be the function.
fn span_of(name: &str, file: &CodeFile) -> Range<u64> {
    let Some(image) = file.image() else { return 0..u64::MAX };
    let span = |start: ElfAddress, size: u64| match image.file_offset(start) {
        Some(offset) => offset.0..offset.0.saturating_add(size).saturating_add(SLACK),
        None => 0..u64::MAX,
    };
    let spans = image.functions_named(name).into_iter().map(|function| span(function.start, function.size));
    spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}
