//! The text of a location. It is made once, and then only copied and given its address.
//!
//! A large program has ten times as many sampled addresses as functions. So where its locations differ in nothing but
//! their offsets, a function has one text for all.

use std::ops::Range;
use std::sync::OnceLock;

use perfx_data::prefetch;
use perfx_profile::query::source_line_text;
use perfx_profile::stream::Slice;
use perfx_profile::{FileKind, Files, Frame, FunctionKind, LocationId, Names};

use super::{Fields, instruction};
use crate::text::{Text, escape, hex16};

/// Few texts outgrow this.
const USUAL_SIZE: usize = 1000;

/// What a location is printed as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Part of the sample's own line.
    InLine,
    /// A line for each frame there.
    InChain,
    /// One end of a branch.
    BranchEnd,
    /// The source line that follows a sample's own.
    SourceLine,
    /// The instruction there.
    Instruction,
}

/// What decides a location's text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PlaceStyle {
    pub fields: Fields,
    pub layout: Layout,
    pub full_source_paths: bool,
    pub kernel_path: bool,
}

/// The texts of one style.
pub struct PlaceTexts {
    pub style: PlaceStyle,
    is_by_function: bool,
    texts: Vec<OnceLock<PlaceText>>,
}

impl PlaceTexts {
    pub fn new(style: PlaceStyle) -> Self {
        let is_by_function = style.layout == Layout::InLine && !style.fields.contains(Fields::DSOFF);
        Self { style, is_by_function, texts: Vec::new() }
    }

    /// Makes room for all that is known.
    pub fn prepare(&mut self, names: &Names) {
        let count = if self.is_by_function { names.functions().len() } else { names.place_count() };
        self.texts.resize_with(count, OnceLock::new);
    }

    #[inline(always)]
    fn index(&self, names: &Names, location: LocationId) -> usize {
        if self.is_by_function { names.physical(location).0 as usize } else { location.index() }
    }

    /// Asks for where a text is, without waiting.
    #[inline(always)]
    pub fn prefetch_place(&self, names: &Names, location: LocationId) {
        prefetch(&self.texts, self.index(names, location));
    }

    /// Asks for the start of the text itself, which is most of it.
    #[inline(always)]
    pub fn prefetch_text(&self, names: &Names, location: LocationId) {
        if let Some(text) = self.texts[self.index(names, location)].get() {
            prefetch(&text.bytes, 0);
            prefetch(&text.bytes, 63);
        }
    }

    #[inline(always)]
    pub fn write(&self, slice: &Slice, location: LocationId, address: u64, out: &mut Vec<u8>) {
        let (names, files, start) = (slice.names, &slice.timeline.files, out.len());
        let make = || PlaceText::new(location, self.style, self.is_by_function, names, files);
        let text = self.texts[self.index(names, location)].get_or_init(make);
        match text.offset_at {
            None => out.extend_from_slice(&text.bytes),
            Some(at) => {
                let (before, after) = text.bytes.split_at(at as usize);
                out.extend_from_slice(before);
                out.hex(names.symbol_offset(location)).extend_from_slice(after);
            }
        }
        let (line, digits) = (&mut out[start..], hex16(address));
        let mut fill = |hole: u32| line[hole as usize..][..16].copy_from_slice(&digits);
        text.holes.iter().copied().for_each(&mut fill);
        text.last_hole.into_iter().for_each(fill);
    }
}

struct PlaceText {
    bytes: Box<[u8]>,
    /// Where the address goes in the last frame, and in the inline frames before it. Most locations have none of those.
    last_hole: Option<u32>,
    holes: Box<[u32]>,
    /// In a function's text, where a location's offset is put in.
    offset_at: Option<u32>,
}

impl PlaceText {
    fn new(location: LocationId, style: PlaceStyle, is_by_function: bool, names: &Names, files: &Files) -> Self {
        let (mut bytes, mut holes, mut last_hole) = (Vec::with_capacity(USUAL_SIZE), Vec::new(), None);
        let (own, mut offset_at) = (names.own_frame(location), None);
        match style.layout {
            Layout::Instruction => _ = instruction::describe(names.place(location), style.fields, files, &mut bytes),
            Layout::SourceLine => _ = describe(own, style, names, files, &mut bytes),
            Layout::BranchEnd => describe_branch_end(own, style, names, files, &mut bytes),
            Layout::InLine => {
                last_hole = Some(0);
                let offset = describe(own, style, names, files, bytes.repeated(b' ', 16)).filter(|_| is_by_function);
                offset_at = offset.as_ref().map(|digits| digits.start as u32);
                bytes.drain(offset.unwrap_or_default());
            }
            Layout::InChain => {
                for &frame in names.frames(location) {
                    holes.extend(last_hole.replace(bytes.text("\t").len() as u32));
                    describe(frame, style, names, files, bytes.repeated(b' ', 16));
                    bytes.text("\n");
                }
            }
        }
        Self { bytes: bytes[..].into(), last_hole, holes: holes.into(), offset_at }
    }
}

/// An end of a branch, but for the address that `brstack` puts before it.
fn describe_branch_end(frame: Frame, style: PlaceStyle, names: &Names, files: &Files, out: &mut Vec<u8>) {
    let mut fields = style.fields & (Fields::DSO | Fields::DSOFF);
    if style.fields.contains(Fields::BRSTACKSYM) {
        fields |= Fields::SYM | Fields::SYMOFF;
    } else if style.fields.contains(Fields::BRSTACKOFF) {
        out.hex(names.place(frame.location).address);
    }
    describe(frame, PlaceStyle { fields, ..style }, names, files, out);
    out.drain(..usize::from(fields.contains(Fields::SYM)));
}

/// What follows an address. Returns where in `out` its offset from the symbol is.
fn describe(frame: Frame, style: PlaceStyle, names: &Names, files: &Files, out: &mut Vec<u8>) -> Option<Range<usize>> {
    let mut offset = None;
    let has = |field| style.fields.intersects(field);
    let (function, place) = (names.function(frame.function), names.place(frame.location));
    let is_in_function = |kind| !matches!(kind, FunctionKind::Address | FunctionKind::Mark);
    if has(Fields::SYM) {
        out.text(" ").text(&escape(if function.kind == FunctionKind::Address { "[unknown]" } else { &function.name }));
        if has(Fields::SYMOFF) && is_in_function(names.function(names.physical(frame.location)).kind) {
            offset = Some(out.text("+").len()..out.hex(names.symbol_offset(frame.location)).len());
        }
    }
    let file = &files[place.location.file];
    if has(Fields::DSO | Fields::DSOFF) && function.kind != FunctionKind::Inlined {
        let vmlinux = (style.kernel_path && file.kind() == FileKind::Kernel).then(|| file.image()).flatten();
        let vmlinux = vmlinux.and_then(|image| image.program().or(image.debug_file())?.path());
        out.text(" (").text(&escape(&vmlinux.map_or(file.path().into(), |path| path.to_string_lossy())));
        if has(Fields::DSOFF) && place.location.file != perfx_profile::FileId::UNKNOWN {
            out.text("+").hex(place.location.recorded_offset().0);
        }
        out.text(")");
    }
    if has(Fields::SRCLINE) && place.location.file != perfx_profile::FileId::UNKNOWN {
        out.text("\n  ");
        match frame.line {
            Some(line) => out.text(&escape(&source_line_text(names, line, style.full_source_paths))),
            None => out.text(&escape(file.name())).format(format_args!("[{:x}]", place.address)),
        };
    }
    if function.kind == FunctionKind::Inlined {
        out.text(" (inlined)");
    }
    offset
}
