//! Which addresses can be in the one function that a query is about; see [`Needs::only_function`](crate::Needs).

use std::ops::Range;
use std::sync::Arc;

use perfx_binary::dwarf::Detail;
use perfx_binary::{ElfAddress, FileOffset, Image};

use crate::timeline::Mapping;
use crate::{CodeFile, FileKind, Files};

/// Unwind tables can give a function a few more bytes than its symbol does.
const SLACK: u64 = 4096;

/// The function that a query is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OnlyFunction {
    /// As the user typed it.
    pub name: String,
    /// Whether its source lines will be asked for.
    pub lines: bool,
}

#[derive(Default)]
pub(crate) struct Focus {
    /// By file, the offsets from the first function of that name to the last.
    spans: Vec<Option<Range<u64>>>,
    /// Until a sample is in the function, all are kept apart: they may be needed to say what else there is.
    is_hit: bool,
}

impl Focus {
    /// Whether a sample at an address may be counted together with all others outside the function.
    #[inline(always)]
    pub fn excludes(&mut self, function: &OnlyFunction, files: &Files, mapping: &Mapping, address: u64) -> bool {
        let offset = mapping.file_offset(address).0;
        match self.spans.get(mapping.file.0 as usize) {
            Some(Some(span)) if self.is_hit => offset.wrapping_sub(span.start) >= span.end - span.start,
            _ => self.learn(function, files, mapping, address),
        }
    }

    #[cold]
    fn learn(&mut self, function: &OnlyFunction, files: &Files, mapping: &Mapping, address: u64) -> bool {
        let name = &function.name;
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
            if self.is_hit && function.lines && file.is_first_to_prepare_lines() {
                start_on_lines(file.clone(), offset);
            }
        }
        false
    }
}

/// Reading a file's line tables starts with a long step that cannot be shared out, so it is best begun early.
fn start_on_lines(file: Arc<CodeFile>, offset: FileOffset) {
    rayon::spawn(move || {
        let found = file.image().and_then(|image| image.debug_info().zip(image.elf_address(offset)));
        found.inspect(|(info, address)| drop(info.locate(&[*address], Detail::Lines)));
    });
}

fn span_of(name: &str, file: &CodeFile) -> Range<u64> {
    let Some(image) = file.image() else {
        // Generated code is named in other ways, so all of it may be the function.
        let is_generated = matches!(file.kind(), FileKind::JitMap | FileKind::JitDump | FileKind::KernelSymbol(..));
        return 0..if is_generated { u64::MAX } else { 0 };
    };
    let span = |start: ElfAddress, size: u64| match image.file_offset(start) {
        Some(offset) => offset.0..offset.0.saturating_add(size).saturating_add(SLACK),
        None => 0..u64::MAX,
    };
    let spans = image.functions_named(name).into_iter().map(|function| span(function.start, function.size));
    spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}
