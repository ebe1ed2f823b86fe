//! The text of a location. It is made once, and then only copied and given its address.

use perfx_data::record::prefetch;
use perfx_profile::query::source_line_text;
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

pub struct PlaceText {
    bytes: Box<[u8]>,
    /// Where the address goes in the last frame, and in the inline frames before it. Most locations have none of those.
    last_hole: Option<u32>,
    holes: Box<[u32]>,
}

impl PlaceText {
    pub fn new(location: LocationId, style: PlaceStyle, names: &Names, files: &Files) -> Self {
        let (mut bytes, mut holes, mut last_hole) = (Vec::with_capacity(USUAL_SIZE), Vec::new(), None);
        let (own, in_chain) = ([names.own_frame(location)], style.layout == Layout::InChain);
        match style.layout {
            Layout::Instruction => _ = instruction::describe(names.place(location), style.fields, files, &mut bytes),
            Layout::BranchEnd => describe_branch_end(own[0], style, names, files, &mut bytes),
            Layout::InLine | Layout::InChain => {
                for &frame in if in_chain { names.frames(location) } else { &own } {
                    bytes.text(if in_chain { "\t" } else { "" });
                    holes.extend(last_hole.replace(bytes.len() as u32));
                    describe(frame, style, names, files, bytes.repeated(b' ', 16));
                    bytes.text(if in_chain { "\n" } else { "" });
                }
            }
        }
        Self { bytes: bytes[..].into(), last_hole, holes: holes.into() }
    }

    /// Asks for the start of the text, which is most of it.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch(&self.bytes, 0);
        prefetch(&self.bytes, 63);
    }

    #[inline(always)]
    pub fn write(&self, address: u64, out: &mut Vec<u8>) {
        let (start, digits) = (out.len(), hex16(address));
        out.extend_from_slice(&self.bytes);
        let text = &mut out[start..];
        let mut fill = |hole: u32| text[hole as usize..][..16].copy_from_slice(&digits);
        self.holes.iter().copied().for_each(&mut fill);
        self.last_hole.into_iter().for_each(fill);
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

/// What follows an address.
fn describe(frame: Frame, style: PlaceStyle, names: &Names, files: &Files, out: &mut Vec<u8>) {
    let has = |field| style.fields.intersects(field);
    let (function, place) = (names.function(frame.function), names.place(frame.location));
    let is_in_function = |kind| !matches!(kind, FunctionKind::Address | FunctionKind::Mark);
    if has(Fields::SYM) {
        out.text(" ").text(&escape(if function.kind == FunctionKind::Address { "[unknown]" } else { &function.name }));
        if has(Fields::SYMOFF) && is_in_function(names.function(names.own_frame(frame.location).function).kind) {
            out.text("+").hex(names.symbol_offset(frame.location));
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
        let line = frame.line.map(|line| source_line_text(names, line, style.full_source_paths));
        out.text("\n  ").text(&escape(&line.unwrap_or_else(|| format!("{}[{:x}]", file.name(), place.address))));
    }
    if function.kind == FunctionKind::Inlined {
        out.text(" (inlined)");
    }
}
