//! `script`: every sample as text.
//!
//! Whatever repeats is formatted once: a thread's name, an event's name, all that is said about a location. Printing a
//! sample is then a few numbers and copies, and chunks of samples are printed in parallel.

mod details;
mod dump;
mod fields;
mod instruction;
mod place;
mod records;
mod sample;
mod source_code;
mod start;

use std::io;

pub use fields::{EventClass, FieldChoice, Fields, fields_of_events};
use jiff::tz::TimeZone;
use perfx_data::features::{self, ClockData};
use perfx_data::sideband::Sideband;
use perfx_data::tracepoint::{KernelSymbols, Tracepoints};
use perfx_data::{EventId, Header, Record, RecordType, SampleType};
use perfx_profile::parallel::{Workers, in_order};
use perfx_profile::query::Filter;
use perfx_profile::stream::{Chunk, Item, Slice, Wants};
use perfx_profile::{CommId, Detail, Gaps, KernelFunctions, Thread};
use place::{Layout, PlaceStyle, PlaceTexts};
use source_code::SourceCode;
use start::Starts;
pub use start::TimeBase;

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
    /// Print the path of the kernel's image, where one was found.
    pub kernel_path: bool,
    /// What times count from.
    pub time_base: TimeBase,
    /// Print the bytes and fields of every record.
    pub dump: bool,
    /// Hand out each event's text apart.
    pub by_event: bool,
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
    branch_style: usize,
    /// Where they are printed: the source line after a sample without a chain, and the instruction.
    line_style: Option<usize>,
    instruction_style: Option<usize>,
}

impl EventStyle {
    /// Visits the styles in which the sampled location is printed.
    #[inline(always)]
    fn each_style_of_sample(&self, mut visit: impl FnMut(usize)) {
        visit(self.code_style);
        self.line_style.into_iter().for_each(&mut visit);
        self.instruction_style.into_iter().for_each(visit);
    }

    /// Whether it says more of a branch than its two addresses.
    fn locates_branches(&self) -> bool {
        let has = |fields| self.fields.intersects(fields);
        has(Fields::BRSTACKSYM | Fields::BRSTACKOFF) || (has(Fields::BRSTACK) && has(Fields::DSO | Fields::DSOFF))
    }
}

/// What a worker makes of a chunk.
#[derive(Default)]
struct Piece {
    chunk: Chunk,
    text: Vec<u8>,
    /// With [`Style::by_event`], where the text of each sample is.
    samples: Vec<(EventId, std::ops::Range<usize>)>,
    gaps: Gaps,
}

/// What an item's text draws on.
#[derive(Clone, Copy)]
struct Scene<'a> {
    slice: &'a Slice<'a>,
    chunk: &'a Chunk,
    kernel_symbols: &'a KernelSymbols<'a>,
}

/// Prints the slices of one recording.
#[derive(Default)]
pub struct Printer {
    style: Style,
    events: Vec<EventStyle>,
    tracepoints: Tracepoints,
    /// By bit.
    register_names: Vec<String>,
    wall_clock: Option<(ClockData, TimeZone)>,
    /// For each style in use.
    places: Vec<PlaceTexts>,
    /// The threads' names, escaped.
    comms: Vec<String>,
    /// By function, whether the filter admits it; empty if it admits all.
    verdicts: Vec<bool>,
    /// The time that the next slice counts from.
    time_base: Option<u64>,
    source_code: SourceCode,
    pieces: Workers<Piece>,
    /// What the printed samples lacked.
    pub gaps: Gaps,
}

impl Printer {
    /// A printer for the events of `header`.
    pub fn new(header: &Header, style: Style) -> Self {
        let mut printer = Self { style, ..Self::default() };
        let counted = header.events().iter().filter(|event| !event.attr().is_dummy());
        let name_width = counted.map(|event| escape(&event.name).chars().count()).max().unwrap_or(0);
        for (event, fields) in header.events().iter().zip(printer.style.fields.clone()) {
            let event_style = printer.event_style(event, fields, name_width);
            printer.events.push(event_style);
        }
        if printer.prints(Fields::TRACE) {
            printer.tracepoints = Tracepoints::new(header);
        }
        let clock = header.features.get(features::CLOCK_DATA).filter(|_| printer.prints(Fields::TOD));
        printer.wall_clock = clock.map(|clock| (clock, TimeZone::system()));
        printer.register_names = perfx_data::registers::names(&header.features.get(features::ARCH).unwrap_or_default());
        printer
    }

    fn event_style(&mut self, event: &perfx_data::Event, mut fields: Fields, name_width: usize) -> EventStyle {
        let attr = event.attr();
        let has_chain = self.style.call_chains && fields.contains(Fields::IP) && attr.has_stacks();
        // Of several ways to list the branches, the first counts.
        let branches =
            (fields & Fields::BRANCHES).iter().next().filter(|_| attr.sample_type.contains(SampleType::BRANCH_STACK));
        fields = (fields - Fields::BRANCHES) | branches.unwrap_or_default();
        let place = fields & Fields::PLACE;
        let data = if attr.samples_mapped_data() { place - Fields::SRCLINE } else { Fields::empty() };
        let code_style = match has_chain {
            true => self.place_style(place, Layout::InChain),
            false => self.place_style(place - Fields::SRCLINE, Layout::InLine),
        };
        let mut style_for =
            |printed, shown, layout| fields.intersects(printed).then(|| self.place_style(shown, layout));
        let line = if has_chain { Fields::empty() } else { Fields::SRCLINE };
        EventStyle {
            fields,
            has_chain,
            label: std::mem::take(Vec::new().right(&escape(&event.name), name_width).text(": ")),
            code_style,
            data_style: style_for(Fields::ADDR, data, Layout::InLine).unwrap_or(code_style),
            branch_style: style_for(Fields::BRANCHES, place | (fields & Fields::BRANCHES), Layout::BranchEnd)
                .unwrap_or(code_style),
            line_style: style_for(line, line, Layout::SourceLine),
            instruction_style: style_for(Fields::INSTRUCTION, fields & Fields::INSTRUCTION, Layout::Instruction),
        }
    }

    fn place_style(&mut self, fields: Fields, layout: Layout) -> usize {
        let Style { full_source_paths, kernel_path, .. } = self.style;
        let wanted = PlaceStyle { fields, layout, full_source_paths, kernel_path };
        self.places.iter().position(|known| known.style == wanted).unwrap_or_else(|| {
            self.places.push(PlaceTexts::new(wanted));
            self.places.len() - 1
        })
    }

    /// Whether any event prints any of these fields.
    fn prints(&self, fields: Fields) -> bool {
        self.events.iter().any(|event| event.fields.intersects(fields))
    }

    /// What the stream must give, and what must be looked up.
    pub fn demands(&self) -> (Wants, Detail) {
        let Style { filter, dump, inline, records, .. } = &self.style;
        let stacks = self.events.iter().any(|event| event.has_chain);
        let branches = self.events.iter().any(EventStyle::locates_branches);
        let of_code = Fields::IP | Fields::ADDR | Fields::SRCCODE | Fields::INSTRUCTION;
        let locations = self.prints(of_code) || branches || *dump || filter.needs_frames();
        let lines = self.prints(Fields::SRCLINE | Fields::SRCCODE);
        let from_files = Fields::SYM | Fields::BRSTACKSYM | Fields::BRSTACKOFF | Fields::INSTRUCTION;
        let symbols = locations && (self.prints(from_files) || lines || filter.needs_symbols());
        (
            Wants {
                locations,
                stacks,
                data: self.prints(Fields::ADDR),
                branches,
                records: records.clone(),
                every_record: *dump,
            },
            Detail { symbols, lines, inlines: *inline && stacks && symbols, ..Detail::default() },
        )
    }

    /// Prints a slice. With [`Style::by_event`], `out` is told the event of each sample's text.
    pub fn print(
        &mut self,
        slice: &Slice,
        mut out: impl FnMut(Option<EventId>, &[u8]) -> io::Result<()> + Send,
    ) -> io::Result<()> {
        self.prepare(slice);
        let (mut gaps, time_bases) = (std::mem::take(&mut self.gaps), self.time_bases(slice));
        let kernel = self.tracepoints.need_symbols().then(|| KernelFunctions::new(&slice.timeline.files));
        let make = |index: usize, piece: &mut Piece| {
            let mut chunk = std::mem::take(&mut piece.chunk);
            slice.gather(index, &mut chunk);
            piece.text.clear();
            piece.samples.clear();
            piece.gaps = Gaps::default();
            let scene = Scene { slice, chunk: &chunk, kernel_symbols: &|address| kernel.as_ref()?.at(address) };
            self.print_chunk(scene, index, Starts::new(time_bases.get(index).copied().flatten()), piece);
            piece.chunk = chunk;
        };
        let result = in_order(slice.chunk_count(), &self.pieces, make, |piece| {
            gaps.add(&piece.gaps);
            let mut done = 0;
            for (event, range) in &piece.samples {
                out(None, &piece.text[done..range.start])?;
                out(Some(*event), &piece.text[range.clone()])?;
                done = range.end;
            }
            out(None, &piece.text[done..])
        });
        self.gaps = gaps;
        result
    }

    /// By chunk, the time that it counts from. That depends on those before, so it cannot be left to the workers.
    fn time_bases(&mut self, slice: &Slice) -> Vec<Option<u64>> {
        if self.style.time_base == TimeBase::Clock {
            return Vec::new();
        }
        let time_of = |item: &Item| {
            let (event, (record, sample)) = (self.event_of(slice, item)?, slice.record(item)?);
            let time = match sample {
                Some(sample) => sample.time().filter(|_| !event.fields.is_empty())?,
                None => self.trailer_to_print(slice, record)?.time,
            };
            (time != 0).then_some(time)
        };
        let mut base = self.time_base;
        let bases = Vec::from_iter(slice.chunks().map(|chunk| match self.style.time_base {
            TimeBase::Clock => None,
            TimeBase::First => {
                base = base.or_else(|| chunk.items.iter().find_map(time_of));
                base
            }
            TimeBase::Previous => {
                let last = chunk.items.iter().rev().find_map(time_of).or(base);
                std::mem::replace(&mut base, last)
            }
        }));
        self.time_base = base;
        bases
    }

    fn prepare(&mut self, slice: &Slice) {
        let thread_names = &slice.timeline.thread_names;
        let new_comms = (self.comms.len()..thread_names.count()).map(|id| thread_names.text(CommId(id as u32)));
        self.comms.extend(new_comms.map(|name| escape(name).into_owned()));
        self.places.iter_mut().for_each(|texts| texts.prepare(slice.names));
        if self.style.filter.needs_frames() {
            let new_functions = slice.names.functions()[self.verdicts.len()..].iter();
            self.verdicts.extend(new_functions.map(|f| self.style.filter.admits_function(f, &slice.timeline.files)));
        }
        if self.prints(Fields::SRCCODE) {
            let mut source_code = std::mem::take(&mut self.source_code);
            source_code
                .prepare(slice, |item| self.event_of(slice, item).is_some_and(|e| e.fields.contains(Fields::SRCCODE)));
            self.source_code = source_code;
        }
    }

    /// How to print an item, unless the filter leaves it out.
    #[inline(always)]
    fn event_of(&self, slice: &Slice, item: &Item) -> Option<&EventStyle> {
        let comm = || slice.timeline.thread_names.text_or_id(item.thread.comm, item.thread.tid);
        let admits_place = |location| self.verdicts[slice.names.physical(location).0 as usize];
        let is_admitted = self.style.filter.admits_thread(item.thread, comm)
            && (self.verdicts.is_empty() || item.location.is_none_or(admits_place));
        self.events.get(item.event.index()).filter(|_| is_admitted)
    }

    fn print_chunk(&self, scene: Scene, chunk_index: usize, mut starts: Starts, piece: &mut Piece) {
        let (Scene { slice, chunk, .. }, Piece { text, samples, gaps, .. }) = (scene, piece);
        for (index, item) in chunk.items.iter().enumerate() {
            self.look_ahead(slice, &chunk.items[index..]);
            if self.style.dump
                && chunk.items[..index].last().is_none_or(|before| !before.shares_record_with(item))
                && let Some((record, sample)) = slice.record(item)
            {
                dump::write(slice, item, record, sample.as_ref(), &self.register_names, text);
            }
            match self.event_of(slice, item) {
                Some(event) if !item.is_sample => self.print_record(scene, item, event, &mut starts, text),
                Some(event) if !event.fields.is_empty() => {
                    let from = text.len();
                    self.print_start(slice, item, &mut starts, text);
                    self.print_sample(scene, item, event, text);
                    if event.fields.contains(Fields::SRCCODE) {
                        self.source_code.write(chunk_index, index, text);
                    }
                    if let Some(location) = item.location.filter(|_| event.fields.contains(Fields::SYM | Fields::IP)) {
                        gaps.count(slice.names, location, chunk.stack(item).iter().map(|frame| frame.location), 1);
                    }
                    if self.style.by_event {
                        samples.push((item.event, from..text.len()));
                    }
                }
                _ => {}
            }
        }
    }

    /// Records and the texts of locations lie all over memory. This asks for them a few lines before they are printed.
    #[inline(always)]
    fn look_ahead(&self, slice: &Slice, items: &[Item]) {
        const LINES: usize = 6;
        let coming =
            |lines: usize| items.get(lines).and_then(|item| Some((item, self.events.get(item.event.index())?)));
        if let Some(&Item { location: Some(location), .. }) = items.get(3 * LINES) {
            slice.names.prefetch(location);
        }
        if let Some((item, event)) = coming(2 * LINES) {
            if let Some(location) = item.location {
                event.each_style_of_sample(|style| self.places[style].prefetch_place(slice.names, location));
            }
            if event.fields.intersects(Fields::TRACE | Fields::ADDR | Fields::DETAILS) {
                slice.prefetch_record(item);
            }
        }
        if let Some((&Item { location: Some(location), .. }, event)) = coming(LINES) {
            event.each_style_of_sample(|style| self.places[style].prefetch_text(slice.names, location));
        }
    }

    /// Who wrote a record other than a sample, if it is one of the kernel's that gets a line.
    fn trailer_to_print(&self, slice: &Slice, record: Record) -> Option<perfx_data::sample::Head> {
        let is_printed = record.kind.is_kernel() && self.style.records.contains(&record.kind);
        is_printed.then(|| slice.header.trailer(record).ok().map(|(_, trailer)| trailer))?
    }

    fn print_record(&self, scene: Scene, item: &Item, event: &EventStyle, starts: &mut Starts, out: &mut Vec<u8>) {
        let Some((record, _)) =
            scene.slice.record(item).filter(|(record, _)| self.style.records.contains(&record.kind))
        else {
            return;
        };
        if let Some(trailer) = self.trailer_to_print(scene.slice, record) {
            let thread = Thread { pid: trailer.pid, tid: trailer.tid, ..item.thread };
            let mut item = item.clone();
            (item.thread, item.time) = (thread, trailer.time);
            self.print_start(scene.slice, &item, starts, out);
        }
        if let Ok(Some(Sideband::DeferredChain { cookie, .. })) = Sideband::parse(record) {
            out.format(format_args!("DEFERRED CALLCHAIN [cookie: {cookie:x}]"));
            if event.has_chain {
                self.print_chain(scene, item, event, out);
            }
        } else {
            records::describe(record, out);
        }
        out.text("\n");
    }
}
