//! The text of a location. It is made once, and then only copied and given its address.

use perfx_profile::query::source_line_text;
use perfx_profile::{Files, Frame, FunctionKind, LocationId, Names};

use super::Fields;
use crate::text::{Text, escape, hex16};

/// What decides a location's text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PlaceStyle {
    pub fields: Fields,
    /// A line for each frame there, in place of the end of the sample's own line.
    pub in_chain: bool,
    pub full_source_paths: bool,
}

pub struct PlaceText {
    bytes: Box<[u8]>,
    /// Where the address goes, once for each frame.
    holes: Box<[u32]>,
}

impl PlaceText {
    pub fn new(location: LocationId, style: PlaceStyle, names: &Names, files: &Files) -> Self {
        let (mut bytes, mut holes) = (Vec::new(), Vec::new());
        let own = [names.own_frame(location)];
        for &frame in if style.in_chain { names.frames(location) } else { &own } {
            bytes.text(if style.in_chain { "\t" } else { "" });
            holes.push(bytes.len() as u32);
            describe(frame, style, names, files, bytes.repeated(b' ', 16));
            bytes.text(if style.in_chain { "\n" } else { "" });
        }
        Self { bytes: bytes.into(), holes: holes.into() }
    }

    #[inline]
    pub fn write(&self, address: u64, out: &mut Vec<u8>) {
        let (start, digits) = (out.len(), hex16(address));
        out.extend_from_slice(&self.bytes);
        for &hole in &self.holes {
            out[start + hole as usize..][..16].copy_from_slice(&digits);
        }
    }
}

/// What follows an address.
fn describe(frame: Frame, style: PlaceStyle, names: &Names, files: &Files, out: &mut Vec<u8>) {
    let has = |field| style.fields.intersects(field);
    let (function, place) = (names.function(frame.function), names.place(frame.location));
    let is_in_function = |kind| !matches!(kind, FunctionKind::Address | FunctionKind::Truncated);
    if has(Fields::SYM) {
        out.text(" ").text(&escape(if function.kind == FunctionKind::Address { "[unknown]" } else { &function.name }));
        if has(Fields::SYMOFF) && is_in_function(names.function(names.own_frame(frame.location).function).kind) {
            out.format(format_args!("+{:#x}", names.symbol_offset(frame.location)));
        }
    }
    let file = &files[place.location.file];
    if has(Fields::DSO | Fields::DSOFF) && function.kind != FunctionKind::Inlined {
        out.text(" (").text(&escape(file.path()));
        if has(Fields::DSOFF) && place.location.file != perfx_profile::FileId::UNKNOWN {
            out.format(format_args!("+{:#x}", place.location.recorded_offset().0));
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
