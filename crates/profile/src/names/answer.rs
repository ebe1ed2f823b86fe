//! What one file says about its locations.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use perfx_binary::dwarf::{self, SourceFile, Sources};
use perfx_binary::{Binding, ElfAddress, FileOffset, Image, JitCode, Symbol};
use perfx_data::CpuMode;
use perfx_data::digits::hex_digits;
use rayon::prelude::*;

use super::{Detail, Function, FunctionKind};
use crate::stack::Mark;
use crate::{CodeFile, FileKind, Location, Role};

/// Where signal handlers return to. The kernel puts the address on the stack, so no call comes before it.
const SIGNAL_TRAMPOLINES: [&str; 4] = ["__restore_rt", "__restore", "__kernel_rt_sigreturn", "__kernel_sigreturn"];

/// A line, by the index of its file in [`Answers::source_files`].
#[derive(Clone, Copy)]
pub struct Line {
    pub file: u32,
    pub line: u32,
}

pub struct Answer {
    pub elf_address: Option<ElfAddress>,
    /// How many of [`Answers::frames`] are this location's; at least one.
    pub frame_count: u32,
}

#[derive(Default)]
pub struct Answers {
    /// In the order of the locations.
    pub places: Vec<Answer>,
    /// An index in `functions`, and a line.
    pub frames: Vec<(u32, Option<Line>)>,
    /// With the linker's names.
    pub functions: Vec<Function>,
    pub source_files: Vec<SourceFile>,
}

impl Answers {
    /// `locations` are sorted, and all in `file`.
    pub fn new(file: &CodeFile, locations: &[Location], detail: Detail) -> Self {
        let mut answers = Self::default();
        if let Some(image) = detail.symbols.then(|| file.image()).flatten() {
            answers.ask_image(image, locations, detail);
        } else if let Some(code) = detail.symbols.then(|| file.jit_code()).flatten() {
            answers.ask_jit(code, locations, detail);
        } else {
            locations.iter().for_each(|location| answers.add_without_file(file, location, detail));
        }
        answers
    }

    fn ask_image(&mut self, image: &Image, locations: &[Location], detail: Detail) {
        let zeroed = |at: &Location| image.zeroed_address(at.offset).filter(|_| at.role == Role::Data);
        let addresses = Vec::from_iter(locations.iter().map(|at| image.elf_address(at.offset).or_else(|| zeroed(at))));
        let mut distinct =
            Vec::from_iter(addresses.iter().flatten().filter(|_| detail.lines || detail.inlines).copied());
        distinct.sort_unstable();
        distinct.dedup();
        let (sources, symbols) =
            rayon::join(|| sources_at(image, &distinct, detail), || symbols_at(image, locations, &addresses));
        self.source_files = sources.files().to_vec();
        // The inlined functions come first, so that a name's index is its function's.
        let inlined = |name: &dwarf::FunctionName| function(FunctionKind::Inlined, &locations[0], &name.text, 0, 0);
        self.functions.extend(sources.names().iter().map(inlined));

        let line_of = |at: dwarf::Location| Line { file: at.file.index() as u32, line: at.line };
        let (mut symbol, mut symbols) = (None, symbols.into_iter().peekable());
        self.frames.reserve(locations.len());
        self.places.reserve(locations.len());
        for (index, (location, elf_address)) in locations.iter().zip(addresses).enumerate() {
            symbols.next_if(|&(from, _)| from == index).into_iter().for_each(|(_, other)| symbol = other);
            let first_frame = self.frames.len();
            let mut line = None;
            if let Some(index) = elf_address.and_then(|address| distinct.binary_search(&address).ok()) {
                line = sources.location(index).map(line_of);
                for frame in sources.inlined(index) {
                    self.frames
                        .push((frame.name.index() as u32, std::mem::replace(&mut line, frame.call_site.map(line_of))));
                }
            }
            let physical = match symbol {
                Some(Symbol { start, size, ref name, binding }) => {
                    let kind = if binding == Binding::Nameless { FunctionKind::Nameless } else { FunctionKind::Symbol };
                    self.physical(kind, location, start.0, || function(kind, location, name, start.0, size))
                }
                None => self.lone_address(location, shown_address(location, elf_address)),
            };
            self.frames.push((physical, line));
            self.places.push(Answer { elf_address, frame_count: (self.frames.len() - first_frame) as u32 });
        }
    }

    fn ask_jit(&mut self, code: &JitCode, locations: &[Location], detail: Detail) {
        let mut file_indexes = HashMap::default();
        for location in locations {
            let FileOffset(address) = location.offset;
            let Some(found) = location.jit_function.and_then(|index| code.function(index as usize)) else {
                self.add_single(location, None, |answers, address| answers.lone_address(location, address));
                continue;
            };
            let line = detail.lines.then(|| code.line_at(&found, address)).flatten().map(|found| {
                let file = *file_indexes.entry(found.file).or_insert_with_key(|path| {
                    self.source_files.push(SourceFile { path: path.as_ref().into(), md5: None });
                    self.source_files.len() as u32 - 1
                });
                Line { file, line: found.line }
            });
            let make = || function(FunctionKind::Symbol, location, &found.name, found.start, found.size);
            self.add_single(location, line, |answers, _| {
                answers.physical(FunctionKind::Symbol, location, found.start, make)
            });
        }
    }

    fn add_without_file(&mut self, file: &CodeFile, location: &Location, detail: Detail) {
        self.add_single(location, None, |answers, address| {
            let (kind, name, start, size) = match (location.role, file.kind()) {
                (Role::Mark, _) => (FunctionKind::Mark, Mark::name(address), address, 0),
                (_, FileKind::KernelSymbol(start, size)) => (FunctionKind::Symbol, file.name(), start, size.into()),
                // Where no function is shown, one stands for all of the file.
                _ => return answers.lone_address(location, if detail.symbols { address } else { 0 }),
            };
            answers.physical(kind, location, start, || function(kind, location, name, start, size))
        });
    }

    /// Adds a location without an ELF address or inline frames. `physical` is given the address to show.
    fn add_single(&mut self, location: &Location, line: Option<Line>, physical: impl FnOnce(&mut Self, u64) -> u32) {
        let function = physical(self, shown_address(location, None));
        self.frames.push((function, line));
        self.places.push(Answer { elf_address: None, frame_count: 1 });
    }

    /// The index of a physical function. Locations are sorted, so if it is not new it is usually the last.
    fn physical(&mut self, kind: FunctionKind, at: &Location, start: u64, make: impl FnOnce() -> Function) -> u32 {
        let is_it = |f: &Function| (f.kind, f.start, f.mode, f.jit_function) == (kind, start, at.mode, at.jit_function);
        if !self.functions.last().is_some_and(is_it) {
            self.functions.push(make());
        }
        self.functions.len() as u32 - 1
    }

    fn lone_address(&mut self, location: &Location, address: u64) -> u32 {
        let make = || {
            let mut name = *b"0x0000000000000000";
            name[2..].copy_from_slice(&hex_digits(address));
            let name = str::from_utf8(&name[if address == 0 { 2 } else { 0 }..]).expect("digits are text");
            function(FunctionKind::Address, location, name, address, 0)
        };
        self.physical(FunctionKind::Address, location, address, make)
    }
}

/// See [`Place::address`](super::Place::address).
pub fn shown_address(location: &Location, elf_address: Option<ElfAddress>) -> u64 {
    let looked_up = elf_address.map_or(location.offset.0, |address| address.0);
    looked_up.wrapping_add((location.role == Role::Caller).into())
}

fn function(kind: FunctionKind, location: &Location, name: &str, start: u64, size: u64) -> Function {
    let (name, Location { file, mode, jit_function, .. }) = (Arc::<str>::from(name), *location);
    Function { kind, file, mode, raw_name: name.clone(), name, start, size, jit_function }
}

/// The symbols of some sorted locations, each with the index of the first that has it. Most have that of the one before.
fn symbols_at<'a>(
    image: &'a Image,
    locations: &[Location],
    addresses: &[Option<ElfAddress>],
) -> Vec<(usize, Option<Symbol<'a>>)> {
    let next = |span: &mut Option<Range<ElfAddress>>, (index, location): (usize, &Location)| {
        let address = addresses[index];
        let code = address.filter(|_| location.role != Role::Data);
        // A caller at a function's last byte may belong to the next one.
        let is_inside = |(span, at): (&Range<_>, ElfAddress)| span.contains(&at) && at.0 + 1 < span.end.0;
        if span.as_ref().zip(code).is_some_and(is_inside) {
            return None;
        }
        let symbol = address.and_then(|address| symbol_at(image, location, address));
        let found = symbol.as_ref().zip(code).filter(|(symbol, at)| symbol.start <= *at);
        *span = found.map(|(symbol, at)| image.span_of(symbol, at));
        Some((index, symbol))
    };
    locations.par_iter().enumerate().with_min_len(1024).map_init(|| None, next).flatten_iter().collect()
}

fn symbol_at<'a>(image: &'a Image, location: &Location, address: ElfAddress) -> Option<Symbol<'a>> {
    if location.role == Role::Data {
        return image.data_symbol_at(address).or_else(|| image.symbol_at(address));
    }
    let symbol = image.symbol_at(address);
    let next = ElfAddress(address.0.wrapping_add(1));
    let ends_here = symbol.as_ref().is_none_or(|symbol| next.0.wrapping_sub(symbol.start.0) >= symbol.size);
    if location.role != Role::Caller || !ends_here {
        return symbol;
    }
    // A recorded chain does not say which of its frames were interrupted, and these can be at a function's first byte.
    let was_interrupted = |at: &Symbol| location.mode == CpuMode::Kernel || SIGNAL_TRAMPOLINES.contains(&&*at.name);
    image.symbol_at(next).filter(|at| at.start == next && was_interrupted(at)).or(symbol)
}

fn sources_at(image: &Image, addresses: &[ElfAddress], detail: Detail) -> Sources {
    let detail = match (detail.lines, detail.inlines) {
        (false, false) => return Sources::default(),
        (true, false) => dwarf::Detail::Lines,
        (false, true) => dwarf::Detail::Inlines,
        (true, true) => dwarf::Detail::Both,
    };
    image.debug_info().map(|info| info.locate(addresses, detail)).unwrap_or_default()
}
