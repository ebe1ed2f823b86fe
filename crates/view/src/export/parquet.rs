//! Parquet: a row for each sample.
//!
//! Rows are gathered as numbers until they fill a row group, whose columns are encoded in parallel while the next one
//! fills. Memory therefore follows the number of distinct names and locations, and not that of samples.

mod column;

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use column::{Column, Encoded, Values};
use foldhash::HashMap;
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use perfx_data::{EventId, features};
use perfx_profile::parallel::{drop_later, spawn_aside};
use perfx_profile::query::{Caption, Picked, Picker};
use perfx_profile::stream::Slice;
use perfx_profile::{FileId, FunctionId, FunctionKind, LocationId, SourceFileId, Thread};
use rayon::prelude::*;

use super::{Numbering, build_id, signed};

/// Signed numbers and three-level lists are what every engine reads.
const SCHEMA: &str = "message sample {
    optional int64 time;
    optional binary host (STRING);
    required binary event (STRING);
    required int64 period;
    required int32 pid;
    required int32 tid;
    optional int32 cpu;
    required binary comm (STRING);
    required binary dso (STRING);
    optional binary build_id (STRING);
    optional binary symbol (STRING);
    optional binary file (STRING);
    optional int32 line;
    required group stack (LIST) { repeated group list { required binary element (STRING); } }
}";

/// A row group ends with the row that reaches either.
const MOST_ROWS: usize = 1 << 17;
const MOST_FRAMES: usize = 1 << 21;

/// The number of a text.
type TextId = i32;

/// What the columns say of a location.
#[derive(Clone)]
struct Spot {
    dso: TextId,
    build_id: Option<TextId>,
    symbol: Option<TextId>,
    file: Option<TextId>,
    line: Option<i32>,
}

/// The texts that one recording's things have been given.
#[derive(Default)]
struct Known {
    host: Option<TextId>,
    events: HashMap<EventId, TextId>,
    threads: HashMap<Thread, TextId>,
    files: HashMap<FileId, (TextId, Option<TextId>)>,
    functions: HashMap<FunctionId, TextId>,
    source_files: HashMap<SourceFileId, TextId>,
    /// By location.
    spots: Vec<Spot>,
    /// By location, a range of `frames`. Stacks ask for nothing else.
    frames_at: Vec<Range<u32>>,
    frames: Vec<TextId>,
}

impl Known {
    #[inline]
    fn frames(&self, location: LocationId) -> &[TextId] {
        let Range { start, end } = self.frames_at[location.index()];
        &self.frames[start as usize..end as usize]
    }
}

/// The rows of one group, in the order of [`SCHEMA`].
#[derive(Default)]
struct Rows {
    time: Column<i64>,
    host: Column<TextId>,
    event: Column<TextId>,
    period: Column<i64>,
    pid: Column<i32>,
    tid: Column<i32>,
    cpu: Column<i32>,
    comm: Column<TextId>,
    dso: Column<TextId>,
    build_id: Column<TextId>,
    symbol: Column<TextId>,
    file: Column<TextId>,
    line: Column<i32>,
    stack: Column<TextId>,
}

impl Rows {
    fn columns(&mut self) -> [Values<'_>; 14] {
        let Self { time, host, event, period, pid, tid, cpu, comm, dso, build_id, symbol, file, line, stack } = self;
        use Values::{Long, Short, Text};
        [
            Long(time),
            Text(host),
            Text(event),
            Long(period),
            Short(pid),
            Short(tid),
            Short(cpu),
            Text(comm),
            Text(dso),
            Text(build_id),
            Text(symbol),
            Text(file),
            Short(line),
            Text(stack),
        ]
    }
}

/// Gives a group's columns, and the memory of its rows.
type Encoder = Receiver<parquet::errors::Result<(Vec<Encoded>, Rows)>>;

/// A Parquet file that is being written.
pub struct Parquet<W: Write + Send> {
    writer: SerializedFileWriter<W>,
    texts: Numbering<Arc<str>>,
    known: Known,
    rows: Rows,
    /// At work on the group before those.
    encoding: Option<Encoder>,
}

impl<W: Write + Send> Parquet<W> {
    /// Starts a file. It is written strictly in order, so `out` may be a pipe.
    pub fn new(out: W) -> io::Result<Self> {
        let properties = WriterProperties::builder()
            .set_created_by(format!("perfx version {}", env!("CARGO_PKG_VERSION")))
            .set_compression(Compression::ZSTD(Default::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_column_dictionary_enabled("time".into(), false)
            .set_column_encoding("time".into(), Encoding::DELTA_BINARY_PACKED);
        let start = |schema| SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build()));
        let writer = parse_message_type(SCHEMA).and_then(start).map_err(io_error)?;
        Ok(Self { writer, texts: Numbering::default(), known: Known::default(), rows: Rows::default(), encoding: None })
    }

    /// Adds the samples that `picker` keeps.
    pub fn add(&mut self, slice: &Slice, picker: &Picker) -> io::Result<()> {
        self.known.host = slice.header.features.get(features::HOSTNAME).map(|host| text(&mut self.texts, &host));
        for location in (self.known.spots.len() as u32..slice.names.place_count() as u32).map(LocationId) {
            self.learn(location, slice);
        }
        picker.take_samples(slice, |samples| {
            for picked in samples {
                self.add_row(picked, slice);
                if self.rows.period.len() >= MOST_ROWS || self.rows.stack.len() >= MOST_FRAMES {
                    self.end_group().map_err(io_error)?;
                }
            }
            Ok(())
        })
    }

    /// Says that the next slice is another recording's.
    pub fn end_recording(&mut self) {
        self.known = Known::default();
    }

    /// Writes the last rows, and the footer.
    pub fn finish(mut self) -> io::Result<()> {
        if self.rows.period.len() > 0 {
            self.end_group().map_err(io_error)?;
        }
        let last = self.encoding.take();
        self.write_group(last).map_err(io_error)?;
        drop_later((self.rows, self.texts, self.known));
        self.writer.close().map(drop).map_err(io_error)
    }

    fn learn(&mut self, location: LocationId, slice: &Slice) {
        let (Self { known, texts, .. }, names, files) = (self, slice.names, &slice.timeline.files);
        let start = known.frames.len() as u32;
        for frame in names.frames(location) {
            let name = || texts.number(Caption::name_of(names.function(frame.function), files)) as TextId;
            known.frames.push(*known.functions.entry(frame.function).or_insert_with(name));
        }
        let (own, file) = (names.own_frame(location), names.place(location).location.file);
        let describe =
            || (text(texts, files[file].name()), build_id(&files[file]).map(|id| text(texts, &id.to_string())));
        let (dso, build_id) = *known.files.entry(file).or_insert_with(describe);
        let file = own.line.map(|at| {
            let path = || text(texts, &names.source_file(at.file).path.to_string_lossy());
            *known.source_files.entry(at.file).or_insert_with(path)
        });
        let line = own.line.and_then(|at| i32::try_from(at.line).ok()).filter(|&line| line > 0);
        let symbol =
            known.frames.last().copied().filter(|_| names.function(own.function).kind != FunctionKind::Address);
        known.spots.push(Spot { dso, build_id, symbol, file, line });
        known.frames_at.push(start..known.frames.len() as u32);
    }

    #[inline]
    fn add_row(&mut self, picked: &Picked, slice: &Slice) {
        let (Self { rows, known, texts, .. }, item) = (self, picked.item);
        let event = || text(texts, &slice.header.event(item.event).name);
        rows.event.push(*known.events.entry(item.event).or_insert_with(event));
        let comm = || text(texts, &slice.timeline.thread_names.shown(item.thread));
        rows.comm.push(*known.threads.entry(item.thread).or_insert_with(comm));
        rows.time.push_optional(picked.time.map(signed));
        rows.host.push_optional(known.host);
        rows.period.push(signed(item.period));
        rows.pid.push(item.thread.pid);
        rows.tid.push(item.thread.tid);
        rows.cpu.push_optional(picked.cpu.and_then(|cpu| cpu.try_into().ok()));
        let spot = &known.spots[picked.leaf.location.index()];
        rows.dso.push(spot.dso);
        rows.build_id.push_optional(spot.build_id);
        rows.symbol.push_optional(spot.symbol);
        rows.file.push_optional(spot.file);
        rows.line.push_optional(spot.line);
        rows.stack.push_list(picked.frames().map(|at| known.frames(at.location)));
    }

    fn end_group(&mut self) -> parquet::errors::Result<()> {
        let (schema, properties) = (self.writer.schema_descr().columns().to_vec(), self.writer.properties().clone());
        let (mut rows, texts) = (std::mem::take(&mut self.rows), self.texts.values.clone());
        let encode = move || {
            let columns = rows.columns().into_par_iter().zip(&schema).with_max_len(1);
            let encode = |(values, column): (Values, _)| values.encode(column, &properties, &texts);
            Ok((columns.map(encode).collect::<Result<_, _>>()?, rows))
        };
        let (sender, encoded) = mpsc::channel();
        spawn_aside(move || drop(sender.send(encode())));
        let before = self.encoding.replace(encoded);
        self.write_group(before)
    }

    fn write_group(&mut self, encoding: Option<Encoder>) -> parquet::errors::Result<()> {
        let Some(encoding) = encoding else { return Ok(()) };
        let columns;
        (columns, self.rows) = encoding.recv().map_err(io::Error::other)??;
        let mut group = self.writer.next_row_group()?;
        columns.into_iter().try_for_each(|(bytes, about)| group.append_column(&bytes, about))?;
        group.close().map(drop)
    }
}

fn text(texts: &mut Numbering<Arc<str>>, text: &str) -> TextId {
    texts.number(text.into()) as TextId
}

/// Keeps a failed write what it was, so that a closed pipe is still known for one.
fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}
