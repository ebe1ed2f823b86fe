//! `script`: every sample as text.
//!
//! Whatever repeats is formatted once: a thread's name, an event's name, all that is said about a location. Printing a
//! sample is then a few numbers and copies, and chunks of samples are printed in parallel.

mod fields;
mod place;
mod records;
mod source_code;

use std::io::{self, Write};
use std::ops::Range;
use std::sync::OnceLock;

pub use fields::{EventClass, FieldChoice, Fields, fields_of_events};
use perfx_data::{EventId, Header, Record, RecordType, Sample};
use perfx_profile::parallel::{Workers, in_order};
use perfx_profile::query::Filter;
use perfx_profile::stream::{Chunk, Item, Slice, Wants};
use perfx_profile::{CommId, Detail, Gaps, LocationId, Thread};
use place::{PlaceStyle, PlaceText};
use source_code::SourceCode;

use crate::text::{Text, escape};

/// How samples are printed.
#[derive(Clone, Debug, Default)]
pub struct Style {
    /// By event.
    pub fields: Vec<Fields>,
    /// Print call chains where they were recorded.
    pub call_chains: bool,
    /// Print inline frames in those.
    pub inline: bool,
    /// Print times to the nanosecond.
    pub nanoseconds: bool,
    /// Print the paths of source files.
    pub full_source_paths: bool,
    /// The types of the other records to print.
    pub records: Vec<RecordType>,
    /// Which samples to print.
    pub filter: Filter,
}

/// How one event's samples are printed.
struct EventStyle {
    fields: Fields,
    has_chain: bool,
    /// Its name, as wide as the longest, and a colon.
    label: Vec<u8>,
    /// Indexes in [`Printer::places`].
    code_style: usize,
    data_style: usize,
}

/// What the start of a line depends on, up to the fraction of its second.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Start {
    thread: Thread,
    cpu: u32,
    second: u64,
    event: EventId,
}

const REMEMBERED_STARTS: usize = 16;

/// Starts that were printed lately, and where their text is.
type Starts = [(Option<Start>, Range<usize>); REMEMBERED_STARTS];

/// What a worker makes of a chunk.
#[derive(Default)]
struct Piece {
    text: Vec<u8>,
    gaps: Gaps,
}

/// Prints the slices of one recording.
pub struct Printer {
    style: Style,
    events: Vec<EventStyle>,
    /// For each style in use, the text of each location.
    places: Vec<(PlaceStyle, Vec<OnceLock<PlaceText>>)>,
    /// The threads' names, escaped.
    comms: Vec<String>,
    /// By function, whether the filter admits it; empty if it admits all.
    verdicts: Vec<bool>,
    source_code: SourceCode,
    pieces: Workers<Piece>,
    /// What the printed samples lacked.
    pub gaps: Gaps,
}

impl Printer {
    /// A printer for the events of `header`.
    pub fn new(header: &Header, style: Style) -> Self {
        let mut places = Vec::<(PlaceStyle, _)>::new();
        let mut place_style = |fields: Fields, in_chain| {
            let wanted =
                PlaceStyle { fields: fields & Fields::PLACE, in_chain, full_source_paths: style.full_source_paths };
            places.iter().position(|(known, _)| *known == wanted).unwrap_or_else(|| {
                places.push((wanted, Vec::new()));
                places.len() - 1
            })
        };
        let counted = header.events().iter().filter(|event| !event.attr().is_dummy());
        let name_width = counted.map(|event| escape(&event.name).chars().count()).max().unwrap_or(0);
        let events = Vec::from_iter(header.events().iter().zip(&style.fields).map(|(event, &fields)| {
            let has_chain = style.call_chains && fields.contains(Fields::IP) && event.attr().has_stacks();
            let data_fields =
                if event.attr().samples_mapped_data() { fields - Fields::SRCLINE } else { Fields::empty() };
            let label = std::mem::take(Vec::new().right(&escape(&event.name), name_width).text(": "));
            EventStyle {
                fields,
                has_chain,
                label,
                code_style: place_style(fields, has_chain),
                data_style: place_style(data_fields, false),
            }
        }));
        let (comms, verdicts, source_code, pieces, gaps) = Default::default();
        Self { style, events, places, comms, verdicts, source_code, pieces, gaps }
    }

    /// What the stream must give, and what must be looked up.
    pub fn demands(&self) -> (Wants, Detail) {
        let any = |fields| self.events.iter().any(|event| event.fields.intersects(fields));
        let stacks = self.events.iter().any(|event| event.has_chain);
        let locations = any(Fields::IP | Fields::ADDR | Fields::SRCCODE) || self.style.filter.needs_frames();
        let lines = any(Fields::SRCLINE | Fields::SRCCODE);
        let symbols = locations && (any(Fields::SYM) || lines || self.style.filter.needs_symbols());
        (
            Wants { locations, stacks, data: any(Fields::ADDR), records: self.style.records.clone() },
            Detail { symbols, lines, inlines: self.style.inline && stacks && symbols, mangled: false },
        )
    }

    /// Prints a slice.
    pub fn print(&mut self, slice: &Slice, out: &mut (dyn Write + Send)) -> io::Result<()> {
        self.prepare(slice);
        let mut gaps = std::mem::take(&mut self.gaps);
        let make = |index, piece: &mut Piece| {
            piece.text.clear();
            piece.gaps = Gaps::default();
            self.print_chunk(slice, index, piece);
        };
        let result = in_order(slice.chunks.len(), &self.pieces, make, |piece| {
            gaps.add(&piece.gaps);
            out.write_all(&piece.text)
        });
        self.gaps = gaps;
        result
    }

    fn prepare(&mut self, slice: &Slice) {
        let thread_names = &slice.timeline.thread_names;
        let new_comms = (self.comms.len()..thread_names.count()).map(|id| thread_names.text(CommId(id as u32)));
        self.comms.extend(new_comms.map(|name| escape(name).into_owned()));
        self.places.iter_mut().for_each(|(_, texts)| texts.resize_with(slice.names.place_count(), OnceLock::new));
        if self.style.filter.needs_frames() {
            let new_functions = slice.names.functions()[self.verdicts.len()..].iter();
            self.verdicts.extend(new_functions.map(|f| self.style.filter.admits_function(f, &slice.timeline.files)));
        }
        if self.events.iter().any(|event| event.fields.contains(Fields::SRCCODE)) {
            let mut source_code = std::mem::take(&mut self.source_code);
            source_code
                .prepare(slice, |item| self.event_of(slice, item).is_some_and(|e| e.fields.contains(Fields::SRCCODE)));
            self.source_code = source_code;
        }
    }

    /// How to print an item, unless the filter leaves it out.
    #[inline]
    fn event_of(&self, slice: &Slice, item: &Item) -> Option<&EventStyle> {
        let comm = || slice.timeline.thread_names.text_or_id(item.thread.comm, item.thread.tid);
        let admits_place = |location| self.verdicts[slice.names.own_frame(location).function.0 as usize];
        let is_admitted = self.style.filter.admits_thread(item.thread, comm)
            && (self.verdicts.is_empty() || item.location.is_none_or(admits_place));
        self.events.get(item.event.index()).filter(|_| is_admitted)
    }

    fn print_chunk(&self, slice: &Slice, chunk_index: usize, Piece { text, gaps }: &mut Piece) {
        let chunk = &slice.chunks[chunk_index];
        let mut starts = Starts::default();
        for (index, item) in chunk.items.iter().enumerate() {
            match (self.event_of(slice, item), slice.record(item)) {
                (Some(event), Some((_, Some(sample)))) if !event.fields.is_empty() => {
                    let (cpu, time) = (sample.cpu().unwrap_or(0), sample.time().unwrap_or(0));
                    self.print_start(item.thread, cpu, time, item.event, &mut starts, text);
                    self.print_sample(slice, chunk, item, &sample, event, text);
                    if event.fields.contains(Fields::SRCCODE) {
                        self.source_code.write(chunk_index, index, text);
                    }
                    if let Some(location) = item.location.filter(|_| event.fields.contains(Fields::SYM | Fields::IP)) {
                        gaps.count(slice.names, location, chunk.stack(item).iter().map(|frame| frame.location), 1);
                    }
                }
                (Some(_), Some((record, None))) => self.print_record(slice, item, record, &mut starts, text),
                _ => {}
            }
        }
    }

    #[inline]
    fn print_sample(
        &self,
        slice: &Slice,
        chunk: &Chunk,
        item: &Item,
        sample: &Sample,
        event: &EventStyle,
        out: &mut Vec<u8>,
    ) {
        let has = |field| event.fields.contains(field);
        if has(Fields::PERIOD) {
            out.number(item.period, 10, b' ').text(" ");
        }
        if has(Fields::EVENT) {
            out.extend_from_slice(&event.label);
        }
        if let (true, Some(data)) = (has(Fields::ADDR), item.data) {
            self.place(slice, event.data_style, data).write(sample.addr().unwrap_or(0), out);
        }
        if event.has_chain {
            out.text("\n");
            chunk
                .stack(item)
                .iter()
                .for_each(|at| self.place(slice, event.code_style, at.location).write(at.address, out));
        } else if let (true, Some(location)) = (has(Fields::IP), item.location) {
            self.place(slice, event.code_style, location).write(sample.ip().unwrap_or(0), out.text(" "));
        }
        out.text("\n");
    }

    fn print_record(&self, slice: &Slice, item: &Item, record: Record, starts: &mut Starts, out: &mut Vec<u8>) {
        if record.kind.is_kernel()
            && let Ok((_, trailer)) = slice.header.trailer(record)
        {
            let thread = Thread { pid: trailer.pid, tid: trailer.tid, ..item.thread };
            self.print_start(thread, trailer.cpu, trailer.time, item.event, starts, out);
        }
        records::describe(record, out);
        out.text("\n");
    }

    /// What a line says before the fraction of its second.
    fn print_who(&self, Start { thread, cpu, second, event }: Start, out: &mut Vec<u8>) {
        let event = &self.events[event.index()];
        let has = |field| event.fields.contains(field);
        if has(Fields::COMM) {
            let width = if event.has_chain { 0 } else { 16 };
            match thread.comm {
                Some(comm) => out.right(&self.comms[comm.0 as usize], width),
                None => out.right(&format!(":{}", thread.tid), width),
            };
            out.text(" ");
        }
        if has(Fields::PID | Fields::TID) {
            let end = out.number(thread.pid, 7, b' ').text("/").len() + 7;
            let padding = end.saturating_sub(out.number(thread.tid, 0, b' ').len());
            out.repeated(b' ', padding + 1);
        } else if has(Fields::PID) || has(Fields::TID) {
            out.number(if has(Fields::PID) { thread.pid } else { thread.tid }, 7, b' ').text(" ");
        }
        if has(Fields::CPU) {
            out.text("[").number(cpu as i32, 3, b'0').text("] ");
        }
        if has(Fields::TIME) {
            out.number(second, 5, b' ').text(".");
        }
    }

    /// Who, where and when: what every line starts with.
    #[inline(always)]
    fn print_start(&self, thread: Thread, cpu: u32, time: u64, event: EventId, starts: &mut Starts, out: &mut Vec<u8>) {
        const SECOND: u64 = 1_000_000_000;
        let start = Start { thread, cpu, second: time / SECOND, event };
        let (known, text) = &mut starts[(thread.tid as usize ^ (event.index() * 5)) % REMEMBERED_STARTS];
        if *known == Some(start) {
            out.extend_from_within(text.clone());
        } else {
            let from = out.len();
            self.print_who(start, out);
            (*known, *text) = (Some(start), from..out.len());
        }
        if self.events[event.index()].fields.contains(Fields::TIME) {
            match self.style.nanoseconds {
                true => out.number(time % SECOND, 9, b'0').text(": "),
                false => out.number(time % SECOND / 1000, 6, b'0').text(": "),
            };
        }
    }

    #[inline]
    fn place(&self, slice: &Slice, style_index: usize, location: LocationId) -> &PlaceText {
        let (style, texts) = &self.places[style_index];
        texts[location.index()].get_or_init(|| PlaceText::new(location, *style, slice.names, &slice.timeline.files))
    }
}
