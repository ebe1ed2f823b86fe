//! What is at each location: its function, the functions inlined there, and their source lines.
//!
//! Each location is looked up once. Files answer in parallel, and their answers are then numbered in a fixed order, so
//! that the ids of functions and source files are the same on every run.

mod answer;
mod functions;

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use answer::{Answers, Line, shown_address};
use foldhash::HashMap;
use functions::Functions;
pub use functions::{Function, FunctionId, FunctionKind};
use perfx_binary::ElfAddress;
use perfx_binary::dwarf::SourceFile;
use perfx_data::prefetch;
use rayon::prelude::*;

use crate::{FileId, Files, Location, LocationId};

/// Places are filled in the order of their addresses, and so asked for this many ahead.
const PLACES_AHEAD: usize = 16;
/// Fewer locations are not worth a task.
const LEAST_SHARE: usize = 4096;

/// How much to find out about each location.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Detail {
    /// Its function. Without this, no file is opened.
    pub symbols: bool,
    /// Its source line.
    pub lines: bool,
    /// The functions that were inlined there.
    pub inlines: bool,
    /// Leave names as the linker has them.
    pub mangled: bool,
    /// Name the kernel only if its code can be had too. Its names alone take longer than most recordings.
    pub code_only: bool,
    /// The data that sampled instructions touch.
    pub types: bool,
    /// With `types`, all the members of each type.
    pub layouts: bool,
}

impl Detail {
    /// Finds out all that either does, and words it as this does.
    pub fn and(self, other: Self) -> Self {
        let (symbols, lines) = (self.symbols || other.symbols, self.lines || other.lines);
        let (types, layouts) = (self.types || other.types, self.layouts || other.layouts);
        Self { symbols, lines, inlines: self.inlines || other.inlines, types, layouts, ..self }
    }
}

/// The number of a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceFileId(pub u32);

/// A line of source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLine {
    /// Its file.
    pub file: SourceFileId,
    /// Its number, or 0 for code that the compiler made up.
    pub line: u32,
}

/// A function at a location: the physical one, or one that was inlined there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The location.
    pub location: LocationId,
    /// The function.
    pub function: FunctionId,
    /// The line that the function was at: for all but the innermost, that of the call.
    pub line: Option<SourceLine>,
}

/// A location that has been looked up.
#[derive(Clone, Debug)]
pub struct Place {
    /// The location.
    pub location: Location,
    /// The address that was looked up, if the file was found.
    pub elf_address: Option<ElfAddress>,
    /// The address to show: the ELF address where there is one, else the location's offset. A caller's is its return
    /// address.
    pub address: u64,
    frames: Range<u32>,
}

/// A location's physical function, and how far into that it is, or `u32::MAX` if too far to say.
#[derive(Clone, Copy)]
struct Site {
    function: FunctionId,
    offset: u32,
}

/// The places of a recording's locations.
#[derive(Clone, Default)]
pub struct Names {
    detail: Detail,
    pub(crate) types: crate::DataTypes,
    places: Vec<Place>,
    /// By location; apart from the places, since this is asked for each sample.
    sites: Vec<Site>,
    frames: Vec<Frame>,
    functions: Functions,
    source_files: Vec<SourceFile>,
    source_file_ids: HashMap<Arc<Path>, SourceFileId>,
}

impl Names {
    pub(crate) fn new(detail: Detail) -> Self {
        Self { detail, ..Self::default() }
    }

    /// How much was found out.
    pub fn detail(&self) -> Detail {
        self.detail
    }

    /// These names with the types that the rows of their profile touch.
    pub(crate) fn with_types(mut self, profile: &crate::Profile, layouts: bool) -> Self {
        (self.detail.types, self.detail.layouts) = (true, layouts);
        self.types = crate::DataTypes::new(profile, &self);
        self
    }

    /// What the rows touched, with [`Detail::types`].
    pub fn types(&self) -> &crate::DataTypes {
        &self.types
    }

    /// How many locations there are. Their ids count from 0.
    pub fn place_count(&self) -> usize {
        self.places.len()
    }

    /// What is known of a location.
    #[inline]
    pub fn place(&self, location: LocationId) -> &Place {
        &self.places[location.index()]
    }

    /// Whether a symbol covers a location.
    #[inline]
    pub fn is_named(&self, location: LocationId) -> bool {
        self.unnamed_in(location).is_none()
    }

    /// A location's file, if no symbol covers it.
    #[inline]
    pub(crate) fn unnamed_in(&self, location: LocationId) -> Option<FileId> {
        self.functions.unnamed_in[self.physical(location).0 as usize]
    }

    /// A location's physical function.
    #[inline]
    pub fn physical(&self, location: LocationId) -> FunctionId {
        self.sites[location.index()].function
    }

    /// Asks for that, and for [`Self::symbol_offset`], without waiting.
    #[inline(always)]
    pub fn prefetch(&self, location: LocationId) {
        prefetch(&self.sites, location.index());
    }

    /// The frames at a location: those inlined, innermost first, and then always the physical one.
    #[inline]
    pub fn frames(&self, location: LocationId) -> &[Frame] {
        let range = &self.place(location).frames;
        &self.frames[range.start as usize..range.end as usize]
    }

    /// A location as one frame: the physical function, at the innermost line. Self time belongs to this.
    #[inline]
    pub fn own_frame(&self, location: LocationId) -> Frame {
        let line = if self.detail.lines { self.frames(location)[0].line } else { None };
        Frame { location, function: self.physical(location), line }
    }

    /// How far a location's [`Place::address`] is into its physical function.
    #[inline]
    pub fn symbol_offset(&self, location: LocationId) -> u64 {
        match self.sites[location.index()] {
            Site { function, offset: u32::MAX } => {
                self.place(location).address.wrapping_sub(self.function(function).start)
            }
            Site { offset, .. } => offset.into(),
        }
    }

    /// A function.
    #[inline]
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions.all[id.0 as usize]
    }

    /// All functions, by id.
    pub fn functions(&self) -> &[Function] {
        &self.functions.all
    }

    /// The frames of all locations.
    pub(crate) fn all_frames(&self) -> &[Frame] {
        &self.frames
    }

    /// A source file.
    pub fn source_file(&self, id: SourceFileId) -> &SourceFile {
        &self.source_files[id.0 as usize]
    }

    /// Looks up the locations that follow those already known.
    pub(crate) fn extend(&mut self, files: &Files, new: &[Location]) {
        let (mut places, mut sites) = (std::mem::take(&mut self.places), std::mem::take(&mut self.sites));
        let first = places.len() as u32;
        let make_room = || {
            places.extend(new.iter().map(|&location| Place { location, elf_address: None, address: 0, frames: 0..0 }));
            sites.resize(places.len(), Site { function: FunctionId(0), offset: 0 });
        };
        let ((ids, answers), ()) = rayon::join(|| self.ask(files, new, first), make_room);
        (self.places, self.sites) = (places, sites);
        self.frames.reserve(answers.iter().map(|answers| answers.frames.len()).sum());
        self.functions.reserve(answers.iter().map(|answers| answers.functions.len()).sum());
        let mut ids = &ids[..];
        for answers in answers {
            self.take_in(ids.split_off(..answers.places.len()).unwrap_or_default(), answers);
        }
    }

    /// The answers of each file in turn, and the ids of their locations, which count from `first`.
    fn ask(&self, files: &Files, locations: &[Location], first: u32) -> (Vec<LocationId>, Vec<Answers>) {
        let (sorted, ids) = in_order(locations, first);
        let by_file = Vec::from_iter(sorted.chunk_by(|a, b| a.file == b.file));
        let ask = |locations: &&[Location]| {
            let mut answers = Answers::new(&files[locations[0].file], locations, self.detail);
            answers.functions.par_iter_mut().with_min_len(64).for_each(|function| self.demangle(function));
            answers
        };
        // A thread that waits for the kernel's symbols can do nothing else, so it comes to those last.
        let mut answers: Vec<Answers> = by_file.par_iter().rev().with_max_len(1).map(ask).collect();
        answers.reverse();
        (ids, answers)
    }

    /// Gives a function the name that it is shown by, unless it is known already.
    fn demangle(&self, function: &mut Function) {
        let is_known = || function.kind != FunctionKind::Inlined && self.functions.has(function);
        if !self.detail.mangled
            && function.kind != FunctionKind::Address
            && !is_known()
            && let Cow::Owned(name) = perfx_binary::demangle(&function.raw_name)
        {
            function.name = name.into();
        }
    }

    fn take_in(&mut self, ids: &[LocationId], answers: Answers) {
        let functions = self.functions.add_all(answers.functions);
        let source_files = Vec::from_iter(answers.source_files.into_iter().map(|file| self.source_file_id(file)));
        let mut frames = answers.frames.into_iter();
        for (index, (&id, answer)) in ids.iter().zip(answers.places).enumerate() {
            if let Some(&coming) = ids.get(index + PLACES_AHEAD) {
                prefetch(&self.places, coming.index());
                self.prefetch(coming);
            }
            let start = self.frames.len() as u32;
            self.frames.extend(frames.by_ref().take(answer.frame_count as usize).map(|(function, line)| Frame {
                location: id,
                function: functions[function as usize],
                line: line.map(|Line { file, line }| SourceLine { file: source_files[file as usize], line }),
            }));
            let (place, function) = (&mut self.places[id.index()], self.frames[self.frames.len() - 1].function);
            (place.elf_address, place.frames) = (answer.elf_address, start..self.frames.len() as u32);
            place.address = shown_address(&place.location, answer.elf_address);
            let offset = place.address.wrapping_sub(self.function(function).start);
            self.sites[id.index()] = Site { function, offset: offset.try_into().unwrap_or(u32::MAX) };
        }
    }

    fn source_file_id(&mut self, file: SourceFile) -> SourceFileId {
        *self.source_file_ids.entry(file.path.as_path().into()).or_insert_with(|| {
            self.source_files.push(file);
            SourceFileId(self.source_files.len() as u32 - 1)
        })
    }
}

/// Locations in order, with their ids, which count from `first`. Without stacks, they mostly come in order.
fn in_order(locations: &[Location], first: u32) -> (Cow<'_, [Location]>, Vec<LocationId>) {
    if locations.is_sorted() {
        return (locations.into(), (first..).map(LocationId).take(locations.len()).collect());
    }
    let handle = |(index, location): (usize, &Location)| (location.file, index as u32, location.offset);
    let mut handles: Vec<_> = locations.par_iter().enumerate().with_min_len(LEAST_SHARE).map(handle).collect();
    let whole = |index: u32| &locations[index as usize];
    handles.par_sort_unstable_by(|a, b| (a.0, a.2).cmp(&(b.0, b.2)).then_with(|| whole(a.1).cmp(whole(b.1))));
    let with_id = |&(_, index, _): &(_, u32, _)| (*whole(index), LocationId(first + index));
    let (sorted, ids): (Vec<_>, _) = handles.par_iter().with_min_len(LEAST_SHARE).map(with_id).unzip();
    (sorted.into(), ids)
}
