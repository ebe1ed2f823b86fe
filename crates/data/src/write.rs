//! Writes a recording, as a file or for a pipe.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use zstd::stream::raw::{Encoder, InBuffer, Operation, OutBuffer};

use crate::features::{self, Compression, Features};
use crate::header::UPDATE_NAME;
use crate::read::{FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE};
use crate::record::{HEADER_SIZE, LARGEST_BODY, write_record};
use crate::wire::{Wire, Words, write_padded};
use crate::{FileLayout, Header, RecordType};

/// The most bytes that are compressed between two flushes. Readers size their buffer by it.
const LARGEST_PIECE: usize = 1 << 20;
/// Enough to make room for the features even where each round is one small sample.
const REMEMBERED_ROUNDS: usize = 4096;

enum Output {
    File(File),
    Pipe(Box<dyn Write + Send>),
}

/// Writes a header, then records as they come. Nothing is held back, so a killed writer loses no record.
pub struct Writer {
    output: Output,
    compressor: Option<Compressor>,
    /// The bytes before the records, as they were first written.
    preamble: Vec<u8>,
    data_size: u64,
    /// The size of the data at the latest markers, where the file can be cut.
    round_ends: VecDeque<u64>,
    /// Whether the records are another file's, byte for byte and at the same offsets.
    is_copy: bool,
}

impl Writer {
    /// Starts a recording in an empty file. Until [`Self::finish`], it reads as one that was never finished.
    pub fn file(file: File, header: &Header, zstd_level: Option<i32>) -> io::Result<Self> {
        Self::start(Output::File(file), file_preamble(header), zstd_level)
    }

    /// Whether [`Self::copy`] has room for this header in front of the records.
    pub fn can_copy(header: &Header, layout: FileLayout) -> bool {
        file_preamble(header).len() as u64 <= layout.data_offset
    }

    /// Starts a recording with all the records of another file, which the kernel copies. They keep their offsets, so
    /// that a file system can share their blocks, and an index of them stays true.
    pub fn copy(mut file: File, header: &Header, mut source: &File, layout: FileLayout) -> io::Result<Self> {
        let FileLayout { data_offset, data_size } = layout;
        // Allocating all blocks at once halves the time. Where the file system cannot, the copy allocates them.
        #[cfg(unix)]
        let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), data_offset, data_size);
        let mut preamble = file_preamble(header);
        preamble[40..48].copy_from_slice(&data_offset.to_ne_bytes());
        preamble.resize(preamble.len().max(data_offset as usize), 0);
        file.write_all(&preamble)?;
        source.seek(SeekFrom::Start(data_offset))?;
        if preamble.len() as u64 != data_offset || io::copy(&mut source.take(data_size), &mut file)? != data_size {
            return Err(io::Error::other("the records to copy are not where their header says"));
        }
        let (output, round_ends) = (Output::File(file), VecDeque::new());
        Ok(Self { output, compressor: None, preamble, data_size, round_ends, is_copy: true })
    }

    /// Starts a recording that needs no seeking, in which the whole header comes first.
    pub fn pipe(pipe: impl Write + Send + 'static, header: &Header, zstd_level: Option<i32>) -> io::Result<Self> {
        let features = for_new_records(header.features_to_write(), zstd_level.map(|level| (level, 0)));
        Self::start(Output::Pipe(Box::new(pipe)), pipe_preamble(header, &features)?, zstd_level)
    }

    fn start(mut output: Output, preamble: Vec<u8>, zstd_level: Option<i32>) -> io::Result<Self> {
        output.writer().write_all(&preamble)?;
        Ok(Self {
            output,
            compressor: zstd_level.map(Compressor::new).transpose()?,
            preamble,
            data_size: 0,
            round_ends: VecDeque::new(),
            is_copy: false,
        })
    }

    /// Appends the kernel's records, compressed if that was asked for. A record may be split over two calls.
    pub fn write_records(&mut self, records: &[u8]) -> io::Result<()> {
        let Some(compressor) = &mut self.compressor else { return self.write_plain(records) };
        for piece in records.chunks(LARGEST_PIECE) {
            let compressed = compressor.compress(piece)?;
            self.output.writer().write_all(compressed)?;
            self.data_size += compressed.len() as u64;
        }
        Ok(())
    }

    /// Appends whole records that are never compressed.
    pub fn write_plain(&mut self, records: &[u8]) -> io::Result<()> {
        self.output.writer().write_all(records)?;
        self.data_size += records.len() as u64;
        Ok(())
    }

    /// Appends a record without a body, such as [`RecordType::FINISHED_ROUND`].
    pub fn write_marker(&mut self, kind: RecordType) -> io::Result<()> {
        let mut record = Vec::new();
        write_record(kind, 0, &mut record, |_| {});
        self.write_plain(&record)?;
        if self.round_ends.len() == REMEMBERED_ROUNDS {
            self.round_ends.pop_front();
        }
        self.round_ends.push_back(self.data_size);
        self.output.writer().flush()
    }

    /// How many bytes have been written.
    pub fn size(&self) -> u64 {
        self.preamble.len() as u64 + self.data_size
    }

    /// Ends the recording. A file gets the features that `header` has by now, behind its records.
    pub fn finish(mut self, header: &Header) -> io::Result<()> {
        if self.data_size == 0 {
            // A size of zero is the sign of an unfinished file.
            self.write_marker(RecordType::FINISHED_ROUND)?;
        }
        let compression = self.compressor.as_ref().map(|c| (c.level, (c.taken / self.data_size) as u32));
        let features = header.features_to_write();
        let features = if self.is_copy { features } else { for_new_records(features, compression) };
        let Output::File(file) = &mut self.output else { return self.output.writer().flush() };
        let mut end = |data_size, features: &Features| end_file(file, &mut self.preamble, data_size, features);
        let Err(error) = end(self.data_size, &features) else { return Ok(()) };
        // On a full disk the last rounds give way, since no reader can do without some of the features.
        if !self.round_ends.iter().rev().any(|&size| end(size, &features).is_ok()) {
            end(self.round_ends.front().copied().unwrap_or(self.data_size), &Features::default())?;
        }
        Err(error)
    }
}

/// Cuts a file after its records, appends the features, and completes the header in `preamble`.
fn end_file(file: &mut File, preamble: &mut [u8], data_size: u64, features: &Features) -> io::Result<()> {
    let data_end = preamble.len() as u64 + data_size;
    let (mut sections, mut bitmap) = (Vec::new(), [0u64; 4]);
    let mut offset = data_end + 16 * features.iter().count() as u64;
    for (number, bytes) in features.iter() {
        bitmap[number as usize / 64] |= 1 << (number % 64);
        Words::from(&[offset, bytes.len() as u64][..]).write(&mut sections);
        offset += bytes.len() as u64;
    }
    features.iter().for_each(|(_, bytes)| sections.extend(bytes));
    // A write that failed half-way has left part of a record behind the data.
    if file.metadata()?.len() > data_end {
        file.set_len(data_end)?;
    }
    file.seek(SeekFrom::Start(data_end))?;
    file.write_all(&sections)?;

    preamble[48..56].copy_from_slice(&data_size.to_ne_bytes());
    preamble[72..FILE_HEADER_SIZE].copy_from_slice(bytemuck::bytes_of(&bitmap));
    file.rewind()?;
    file.write_all(&preamble[..FILE_HEADER_SIZE])
}

impl Output {
    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::File(file) => file,
            Self::Pipe(pipe) => pipe,
        }
    }
}

/// Replaces the features that say how the records were stored before.
fn for_new_records(mut features: Features, level_and_ratio: Option<(i32, u32)>) -> Features {
    features.remove(features::AUXTRACE);
    features.remove(features::DIR_FORMAT);
    features.remove(features::COMPRESSED);
    if let Some((level, ratio)) = level_and_ratio {
        let (level, largest_piece) = (level as u32, LARGEST_PIECE as u32);
        features.set(features::COMPRESSED, &Compression { version: 0, method: 1, level, ratio, largest_piece });
    }
    features
}

/// The file header, the counters' ids, and the attributes that point at them.
fn file_preamble(header: &Header) -> Vec<u8> {
    let (mut ids, mut attrs) = (Vec::new(), Vec::new());
    let attr_size = header.attr_size();
    for event in header.events() {
        event.attr().write(attr_size, &mut attrs);
        [FILE_HEADER_SIZE + ids.len(), 8 * event.ids().len()].iter().for_each(|&n| (n as u64).write(&mut attrs));
        Words::from(event.ids()).write(&mut ids);
    }
    let attrs_offset = FILE_HEADER_SIZE + ids.len();
    let mut out = Vec::new();
    MAGIC.write(&mut out);
    for field in [FILE_HEADER_SIZE, attr_size + 16, attrs_offset, attrs.len(), attrs_offset + attrs.len()] {
        (field as u64).write(&mut out);
    }
    out.resize(FILE_HEADER_SIZE, 0);
    [out, ids, attrs].concat()
}

fn pipe_preamble(header: &Header, features: &Features) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    Words::from(&[MAGIC, PIPE_HEADER_SIZE as u64][..]).write(&mut out);
    // perf 6.1 looks for the ids behind an attribute of its own size, whatever size the record states.
    let attr_size = header.attr_size().max(128);
    for event in header.events() {
        // Ids only tell events apart, so a single event can do without most of them.
        let listed = &event.ids()[..event.ids().len().min((LARGEST_BODY - attr_size) / 8)];
        if listed.len() < event.ids().len() && header.events().len() > 1 {
            return Err(io::Error::other("an event has more counters than a pipe can list; write to a file"));
        }
        write_record(RecordType::ATTR, 0, &mut out, |out| {
            event.attr().write(attr_size, out);
            Words::from(listed).write(out);
        });
    }
    for (number, bytes) in features.iter() {
        if number == features::BUILD_ID.0 {
            out.extend(bytes);
        } else if number == features::TRACING_DATA.0 {
            let size = bytes.len().next_multiple_of(8);
            write_record(RecordType::TRACING_DATA, 0, &mut out, |out| (size as u32).write(out));
            out.extend(bytes.iter().chain(&[0; 8]).take(size));
        } else if 8 + bytes.len() <= LARGEST_BODY {
            write_record(RecordType::FEATURE, 0, &mut out, |out| {
                u64::from(number).write(out);
                out.extend(bytes);
            });
        }
    }
    // The list of all events may have been too long for one record.
    for event in header.events().iter().filter(|event| event.name.len() < LARGEST_BODY / 2) {
        if let Some(&id) = event.ids().first() {
            write_record(RecordType::EVENT_UPDATE, 0, &mut out, |out| {
                Words::from(&[UPDATE_NAME, id][..]).write(out);
                write_padded(event.name.as_bytes(), 8, out);
            });
        }
    }
    Ok(out)
}

/// One zstd stream for the whole recording, cut into `PERF_RECORD_COMPRESSED`, which every reader of zstd knows.
struct Compressor {
    encoder: Encoder<'static>,
    level: i32,
    taken: u64,
    stream: Vec<u8>,
    records: Vec<u8>,
}

impl Compressor {
    fn new(level: i32) -> io::Result<Self> {
        Ok(Self { encoder: Encoder::new(level)?, level, taken: 0, stream: Vec::new(), records: Vec::new() })
    }

    fn compress(&mut self, piece: &[u8]) -> io::Result<&[u8]> {
        self.taken += piece.len() as u64;
        self.stream.clear();
        self.stream.reserve(2 * LARGEST_PIECE);
        let (mut input, mut output) = (InBuffer::around(piece), OutBuffer::around(&mut self.stream));
        while input.pos() < piece.len() {
            self.encoder.run(&mut input, &mut output)?;
        }
        while self.encoder.flush(&mut output)? != 0 {}
        self.records.clear();
        for payload in self.stream.chunks(LARGEST_BODY) {
            // Padding would become part of the stream, so these records alone are not aligned.
            RecordType::COMPRESSED.0.write(&mut self.records);
            [0, (HEADER_SIZE + payload.len()) as u16].iter().for_each(|field| field.write(&mut self.records));
            self.records.extend(payload);
        }
        Ok(&self.records)
    }
}
