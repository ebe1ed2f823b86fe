//! Which whole samples a flame graph or an export takes, from a folded profile and from a stream alike.

use perfx_data::{EventId, SampleType};
use rayon::prelude::*;
use regex::Regex;

use super::Filter;
use crate::stream::{Chunk, Item, Slice, StackFrame};
use crate::{Detail, FileId, Files, Function, LocationId, Names, Needs, Profile, Row};

/// What is noted of a function or a location.
pub(super) type Marks = u8;
/// The filter keeps samples that were taken there.
const ADMITTED: Marks = 1;
const FOCUSED: Marks = 2;
const IGNORED: Marks = 4;

const CHUNKS_AT_ONCE: usize = 64;

/// Conditions on samples.
///
/// As in pprof, a pattern matches a frame by its function's name, its source file's path or its binary's path.
#[derive(Clone, Debug, Default)]
pub struct Sieve {
    /// Conditions on the thread and on the sampled function.
    pub filter: Filter,
    /// What some frame must match.
    pub focus: Option<Regex>,
    /// What no frame may match.
    pub ignore: Option<Regex>,
}

impl Sieve {
    /// What a profile must keep for this.
    pub fn needs(&self) -> Needs {
        Needs { stacks: true, threads: self.filter.needs_threads(), one_unmapped_caller: true, ..Needs::default() }
    }

    /// `detail`, and whatever else must be looked up for this.
    pub fn detail(&self, detail: Detail) -> Detail {
        Detail { symbols: true, lines: detail.lines || self.has_patterns(), ..detail }
    }

    fn has_patterns(&self) -> bool {
        self.focus.is_some() || self.ignore.is_some()
    }

    pub(super) fn marks_of_text(&self, text: &str) -> Marks {
        let mark =
            |pattern: &Option<Regex>, mark| if pattern.as_ref().is_some_and(|p| p.is_match(text)) { mark } else { 0 };
        mark(&self.focus, FOCUSED) | mark(&self.ignore, IGNORED)
    }

    fn marks_of_function(&self, function: &Function, files: &Files) -> Marks {
        let admitted = if self.filter.admits_function(function, files) { ADMITTED } else { 0 };
        admitted | self.marks_of_text(&function.name) | self.marks_of_text(files[function.file].path())
    }

    /// Whether the patterns keep a stack whose frames have these marks.
    #[inline]
    pub(super) fn admits_stack(&self, frames: impl Iterator<Item = Marks>) -> bool {
        let wanted = if self.focus.is_some() { FOCUSED } else { 0 };
        !self.has_patterns() || frames.fold(0, |all, marks| all | marks) & (FOCUSED | IGNORED) == wanted
    }
}

/// Applies a [`Sieve`] to one recording.
pub struct Picker<'a> {
    sieve: &'a Sieve,
    /// `None` for all.
    events: Option<Vec<EventId>>,
    judges_frames: bool,
    by_function: Vec<Marks>,
    by_source_file: Vec<Option<Marks>>,
    by_location: Vec<Marks>,
}

/// A streamed sample that was picked.
pub struct Picked<'a> {
    /// Its event, thread and period.
    pub item: &'a Item,
    /// Its time, if that was recorded.
    pub time: Option<u64>,
    /// Its CPU, if that was recorded.
    pub cpu: Option<u32>,
    /// The sampled instruction.
    pub leaf: StackFrame,
    /// The physical frames beyond that, innermost first.
    pub callers: &'a [StackFrame],
}

impl Picked<'_> {
    /// All its physical frames, leaf first.
    #[inline]
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = StackFrame> {
        std::iter::once(self.leaf).chain(self.callers.iter().copied())
    }
}

impl<'a> Picker<'a> {
    /// A picker of the samples of these events, or of all.
    pub fn new(sieve: &'a Sieve, events: Option<Vec<EventId>>) -> Self {
        let (by_function, by_source_file, by_location) = Default::default();
        let judges_frames = sieve.filter.needs_frames() || sieve.has_patterns();
        Self { sieve, events, judges_frames, by_function, by_source_file, by_location }
    }

    /// Judges the locations that are new. This must come before [`Self::rows`], and before each slice.
    pub fn learn(&mut self, names: &Names, files: &Files) {
        if !self.judges_frames {
            return;
        }
        let new_functions = names.functions()[self.by_function.len()..].par_iter().with_min_len(256);
        self.by_function.par_extend(new_functions.map(|function| self.sieve.marks_of_function(function, files)));
        for location in (self.by_location.len() as u32..names.place_count() as u32).map(LocationId) {
            let mut marks = self.by_function[names.physical(location).0 as usize];
            for frame in if self.sieve.has_patterns() { names.frames(location) } else { &[] } {
                marks |= self.by_function[frame.function.0 as usize] & !ADMITTED;
                let Some(line) = frame.line else { continue };
                let index = line.file.0 as usize;
                self.by_source_file.resize(self.by_source_file.len().max(index + 1), None);
                let judge = || self.sieve.marks_of_text(&names.source_file(line.file).path.to_string_lossy());
                marks |= *self.by_source_file[index].get_or_insert_with(judge);
            }
            self.by_location.push(marks);
        }
    }

    /// The rows that are kept. Each one's stack holds only the frames beyond its location.
    pub fn rows<'p>(&self, profile: &'p Profile, names: &Names) -> impl Iterator<Item = Row<'p>> {
        profile.rows().filter_map(move |row| {
            let skipped = repeats_leaf(names, row.location, row.stack.first().copied());
            let row = Row { stack: &row.stack[skipped.into()..], ..row };
            let is_kept = self.admits(row.event, row.location, row.stack.iter().copied());
            (is_kept && self.sieve.filter.admits_row(profile, &row)).then_some(row)
        })
    }

    /// Gives `take` the samples of a slice that are kept, in order and some thousands at a time.
    pub fn take_samples<E>(&self, slice: &Slice, mut take: impl FnMut(&[Picked]) -> Result<(), E>) -> Result<(), E> {
        let mut chunks = Vec::from_iter((0..CHUNKS_AT_ONCE).map(|_| Chunk::default()));
        (0..slice.chunk_count()).step_by(CHUNKS_AT_ONCE).try_for_each(|first| {
            let gathered = chunks.par_iter_mut().zip(first..slice.chunk_count()).flat_map_iter(|(chunk, index)| {
                slice.gather(index, chunk);
                self.samples(slice, chunk)
            });
            take(&gathered.collect::<Vec<_>>())
        })
    }

    /// The samples of a chunk that are kept. The stream must have been asked for locations.
    #[inline]
    pub fn samples<'s>(&self, slice: &Slice<'s>, chunk: &'s Chunk) -> impl Iterator<Item = Picked<'s>> {
        chunk.items.iter().filter_map(move |item| {
            let (location, stack) = (item.location?, chunk.stack(item));
            let callers = &stack[repeats_leaf(slice.names, location, stack.first().map(|at| at.location)).into()..];
            let is_kept = self.admits(item.event, location, callers.iter().map(|frame| frame.location))
                && self.sieve.filter.admits_thread(item.thread, || slice.timeline.thread_names.shown(item.thread));
            let leaf = StackFrame { address: item.ip, location };
            let has = |field| slice.header.event(item.event).attr().sample_type.contains(field);
            let (time, cpu) = (has(SampleType::TIME).then_some(item.time), has(SampleType::CPU).then_some(item.cpu));
            is_kept.then_some(Picked { item, time, cpu, leaf, callers })
        })
    }

    #[inline]
    fn admits(&self, event: EventId, leaf: LocationId, callers: impl Iterator<Item = LocationId>) -> bool {
        let marks = |location: LocationId| self.by_location[location.index()];
        self.events.as_ref().is_none_or(|events| events.contains(&event))
            && (!self.judges_frames || marks(leaf) & ADMITTED != 0)
            && self.sieve.admits_stack(callers.chain([leaf]).map(marks))
    }
}

/// Whether a stack starts in the sampled function. One that leaves out the kernel's frames may not, and self time must
/// stay where a report has it.
#[inline]
fn repeats_leaf(names: &Names, leaf: LocationId, first: Option<LocationId>) -> bool {
    let function = |location| names.physical(location);
    let is_unmapped = |location| names.place(location).location.file == FileId::UNKNOWN;
    let is_same = |first| function(first) == function(leaf) || is_unmapped(first) && is_unmapped(leaf);
    first.is_some_and(|first| first == leaf || first != LocationId::TRUNCATED && is_same(first))
}
