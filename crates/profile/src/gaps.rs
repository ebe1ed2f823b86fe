//! What a profile lacks, and what the user can do about it.

use std::collections::BTreeMap;

use perfx_data::{Attr, Header};

use crate::stream::Slice;
use crate::{FileId, FileKind, Files, LocationId, Names};

/// Smaller gaps are not worth a note.
const NOTABLE_PERCENT: f64 = 1.0;
/// A copy of the stack cannot be much larger than this.
const LARGE_COPY: u32 = 60_000;

/// Counts the samples that lack a name or a whole stack.
#[derive(Clone, Debug, Default)]
pub struct Gaps {
    samples: u64,
    unnamed: BTreeMap<FileId, u64>,
    /// By the file of the last frame that was found.
    cut: BTreeMap<FileId, u64>,
}

impl Gaps {
    /// Counts some samples at `location` with this stack, leaf first.
    #[inline]
    pub fn count(
        &mut self,
        names: &Names,
        location: LocationId,
        mut stack: impl DoubleEndedIterator<Item = LocationId>,
        samples: u64,
    ) {
        self.samples += samples;
        if let Some(file) = names.unnamed_in(location) {
            *self.unnamed.entry(file).or_default() += samples;
        }
        if stack.next_back() == Some(LocationId::TRUNCATED) {
            *self.cut.entry(names.place(stack.next_back().unwrap_or(location)).location.file).or_default() += samples;
        }
    }

    /// Counts every sample of a slice.
    pub fn count_slice(&mut self, slice: &Slice) {
        for (location, stack) in slice.stacks() {
            self.count(slice.names, location, stack.iter().map(|frame| frame.location), 1);
        }
    }

    /// Adds the counts of other samples.
    pub fn add(&mut self, other: &Self) {
        self.samples += other.samples;
        for (ours, theirs) in [(&mut self.unnamed, &other.unnamed), (&mut self.cut, &other.cut)] {
            theirs.iter().for_each(|(&file, count)| *ours.entry(file).or_default() += count);
        }
    }

    /// At most one sentence about names, and one about stacks.
    pub fn notes(&self, files: &Files, header: &Header) -> Vec<String> {
        let names = self.notable(&self.unnamed).map(|(percent, file)| {
            format!("{percent:.0}% of samples have no name; most are in {}", files.namer_of(file).why_unnamed())
        });
        let stacks = self
            .notable(&self.cut)
            .map(|(percent, file)| format!("{percent:.0}% of stacks are cut short; {}", why_cut(files, file, header)));
        names.into_iter().chain(stacks).collect()
    }

    /// The share of all these samples, and the file with the most.
    fn notable(&self, counts: &BTreeMap<FileId, u64>) -> Option<(f64, FileId)> {
        let percent = 100.0 * counts.values().sum::<u64>() as f64 / self.samples as f64;
        let (&file, _) = counts.iter().max_by_key(|&(_, count)| count)?;
        (percent > NOTABLE_PERCENT).then_some((percent, file))
    }
}

fn why_cut(files: &Files, last: FileId, header: &Header) -> String {
    let attrs = || header.events().iter().map(|event| event.attr());
    let copied = attrs().find(|attr| attr.has_stack_copies()).map(|attr| attr.sample_stack_user);
    let is_unwound = attrs().any(|attr| attr.sample_max_stack == Attr::UNLIMITED_STACK);
    let name = files[last].name();
    match copied {
        None if !is_unwound => {
            "they lack frame pointers, or are deeper than was recorded; record with --call-graph unwind".into()
        }
        _ if files[last].kind() == FileKind::JitMap => {
            "most end in generated code; have the runtime keep frame pointers, and record with -g".into()
        }
        Some(_) if files[last].image().is_none() => format!("most end in {}", files[last].why_unnamed()),
        Some(size) if size < LARGE_COPY => format!(
            "most end in {name}, as when they outgrow the {size} bytes that were copied; record with --call-graph unwind"
        ),
        _ => format!(
            "most end in {name}, as when they outgrow their copy of at most 64 kB, or code lacks unwind tables; \
             build with frame pointers, and record with -g"
        ),
    }
}
