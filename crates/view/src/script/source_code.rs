//! The `srccode` field: a sample's line of source, unless its thread was on that line before.

use foldhash::HashMap;
use perfx_profile::stream::{Item, Slice};
use perfx_profile::{SourceFileId, SourceLine};

use crate::source::SourceText;
use crate::text::Text;

#[derive(Default)]
pub struct SourceCode {
    files: HashMap<SourceFileId, Option<SourceText>>,
    /// By thread id.
    last_lines: HashMap<i32, SourceLine>,
    /// By chunk and item of the current slice.
    due: HashMap<(usize, usize), SourceLine>,
}

impl SourceCode {
    /// Finds which items get a line. That depends on those before, so it cannot be left to the workers.
    pub fn prepare(&mut self, slice: &Slice, is_wanted: impl Fn(&Item) -> bool) {
        self.due.clear();
        for (chunk_index, chunk) in slice.chunks().enumerate() {
            for (index, item) in chunk.items.iter().enumerate().filter(|(_, item)| is_wanted(item)) {
                let Some(line) = item.location.and_then(|location| slice.names.own_frame(location).line) else {
                    continue;
                };
                if self.last_lines.insert(item.thread.tid, line) != Some(line) {
                    let read = || SourceText::read(&slice.names.source_file(line.file).path).ok();
                    self.files.entry(line.file).or_insert_with(read);
                    self.due.insert((chunk_index, index), line);
                }
            }
        }
    }

    pub fn write(&self, chunk_index: usize, index: usize, out: &mut Vec<u8>) {
        let Some(&SourceLine { file, line }) = self.due.get(&(chunk_index, index)) else { return };
        if let Some(text) = self.files[&file].as_ref().and_then(|source| source.line(line)) {
            out.format(format_args!("|{line:<8} {text}\n"));
        }
    }
}
