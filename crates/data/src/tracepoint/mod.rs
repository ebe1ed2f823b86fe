//! Tracepoints: the formats that a recording stores, and the text of their samples.
//!
//! The kernel describes each tracepoint by its fields and by the arguments of a `printf`, as C source. That source is
//! compiled once into typed expressions, so printing a sample neither parses nor allocates. Values follow C's rules, as
//! in the kernel's own trace. Whatever lies outside a sample reads as zero or as nothing.

mod field;
mod number;
mod parse;
mod pointer;
mod printf;
mod stored;
mod text;
mod tokens;

use std::borrow::Cow;
use std::sync::Arc;

pub use field::Field;
use foldhash::HashMap;
use printf::Piece;
pub use stored::TracingData;

use crate::wire::ByteOrder;
use crate::{EventId, Header, SampleType, attr, features};

/// Gives the kernel's function at an address, and how far into it the address is.
pub type KernelSymbols<'a> = dyn Fn(u64) -> Option<(Cow<'a, str>, u64)> + 'a;

/// What all the formats of one recording share.
struct Kernel {
    order: ByteOrder,
    long_size: u8,
    /// The constant strings that fields may point to, by address.
    strings: HashMap<u64, Vec<u8>>,
}

/// One sample's fields, and what is needed to read them.
struct Payload<'a, 's> {
    bytes: &'a [u8],
    kernel: &'a Kernel,
    symbols: &'a KernelSymbols<'s>,
}

/// One tracepoint's format, compiled.
pub struct Tracepoint {
    /// `system:name`.
    pub name: String,
    /// The fields, with those first that every tracepoint has.
    pub fields: Vec<Field>,
    /// Whether its text is printable ASCII whatever a sample holds, and so needs no escaping.
    pub is_printable: bool,
    /// `None` if the format calls on code that only the kernel has.
    pieces: Option<Vec<Piece>>,
    kernel: Arc<Kernel>,
}

impl Tracepoint {
    fn new(name: String, format: &str, kernel: Arc<Kernel>) -> Self {
        let (declarations, source) = format.split_once("\nprint fmt:").unwrap_or((format, ""));
        let fields = Vec::from_iter(declarations.lines().filter_map(|line| Field::parse(line, kernel.long_size)));
        let pieces =
            parse::arguments(source, &fields, kernel.long_size).and_then(|all| printf::compile(all, kernel.long_size));
        let is_printable = pieces.as_ref().is_some_and(|pieces| pieces.iter().all(Piece::is_printable));
        Self { name, fields, is_printable, pieces, kernel }
    }

    /// The fields that are this tracepoint's own, with their indexes in [`Self::fields`].
    pub fn own_fields(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.fields.iter().enumerate().filter(|(_, field)| !field.name.starts_with("common_"))
    }

    /// Appends the text of a sample with these [raw bytes](crate::sample::Tail::raw). It is not escaped.
    pub fn write(&self, bytes: &[u8], symbols: &KernelSymbols, out: &mut Vec<u8>) {
        let (payload, start) = (Payload { bytes, kernel: &self.kernel, symbols }, out.len());
        if let Some(pieces) = &self.pieces {
            for piece in pieces {
                piece.write(&payload, out);
            }
        } else {
            out.extend(b"[FAILED TO PARSE] ");
            self.write_fields(bytes, out);
        }
        if out[start..].ends_with(b"\n") {
            out.pop();
        }
    }

    /// Appends `name=value` for each of its own fields, whatever the format says.
    pub fn write_fields(&self, bytes: &[u8], out: &mut Vec<u8>) {
        let payload = Payload { bytes, kernel: &self.kernel, symbols: &|_| None };
        for (index, (_, field)) in self.own_fields().enumerate() {
            out.extend([if index == 0 { "" } else { " " }, &field.name, "="].iter().flat_map(|part| part.bytes()));
            field.write(&payload, out);
        }
    }

    /// The text of one of [`Self::fields`]: what follows `name=` in the sample's text or, if `raw`, its plain value.
    pub fn field_text(&self, index: usize, raw: bool) -> FieldText {
        let (field, pieces) = (self.fields[index].clone(), self.pieces.as_deref().unwrap_or_default());
        let labelled = printf::labelled(pieces, &field.name).filter(|_| !raw);
        let pieces = labelled.or_else(|| printf::converting(pieces, &field)).unwrap_or_default();
        FieldText { field, pieces, kernel: self.kernel.clone() }
    }
}

/// See [`Tracepoint::field_text`].
pub struct FieldText {
    field: Field,
    pieces: Vec<Piece>,
    kernel: Arc<Kernel>,
}

impl FieldText {
    /// As [`Tracepoint::write`].
    pub fn write(&self, bytes: &[u8], symbols: &KernelSymbols, out: &mut Vec<u8>) {
        let payload = Payload { bytes, kernel: &self.kernel, symbols };
        if self.pieces.is_empty() {
            self.field.write(&payload, out);
        }
        self.pieces.iter().for_each(|piece| piece.write(&payload, out));
    }
}

/// The formats of a recording's events.
#[derive(Default)]
pub struct Tracepoints(Vec<Option<Arc<Tracepoint>>>);

impl Tracepoints {
    /// Compiles the formats that the header has for its events.
    pub fn new(header: &Header) -> Self {
        let Some(data) = TracingData::of(header) else { return Self::default() };
        let strings = HashMap::from_iter(String::from_utf8_lossy(&data.strings).lines().filter_map(constant_string));
        let kernel = Arc::new(Kernel { order: data.order, long_size: data.long_size, strings });
        let (mut formats, mut compiled) = (data.by_id(), HashMap::default());
        let compile =
            |(name, format)| Arc::new(Tracepoint::new(name, &String::from_utf8_lossy(format), kernel.clone()));
        Self(Vec::from_iter(header.events().iter().map(|event| {
            let attr = event.attr();
            let id = (attr.kind == attr::kind::TRACEPOINT && attr.sample_type.contains(SampleType::RAW))
                .then_some(attr.config)?;
            compiled.entry(id).or_insert_with(|| formats.remove(&id).map(compile)).clone()
        })))
    }

    /// An event's format, if it is a tracepoint whose format and fields were recorded.
    #[inline]
    pub fn get(&self, event: EventId) -> Option<&Tracepoint> {
        self.0.get(event.index())?.as_deref()
    }

    /// Whether any of their texts names functions of the kernel.
    pub fn need_symbols(&self) -> bool {
        self.iter().filter_map(|(_, format)| format.pieces.as_ref()).flatten().any(Piece::needs_symbols)
    }

    /// The events that have a format.
    pub fn iter(&self) -> impl Iterator<Item = (EventId, &Tracepoint)> {
        (0..=u16::MAX).map(EventId).zip(&self.0).filter_map(|(event, format)| Some((event, format.as_deref()?)))
    }
}

impl TracingData {
    /// The header's, if it has one that is whole.
    pub(crate) fn of(header: &Header) -> Option<Self> {
        Self::parse(header.features.fields(features::TRACING_DATA)?.rest()).ok()
    }
}

/// A line of `printk_formats`, such as `0xffffffff82825f24 : "thaw_processes"`.
fn constant_string(line: &str) -> Option<(u64, Vec<u8>)> {
    let (address, quoted) = line.split_once(" : ")?;
    let text = quoted.strip_prefix('"')?.strip_suffix('"')?;
    let text = tokens::unescape(text.strip_suffix("\\n").unwrap_or(text));
    Some((u64::from_str_radix(address.strip_prefix("0x")?, 16).ok()?, text))
}
