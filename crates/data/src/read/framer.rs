//! The one serial pass over the records: it finds their bounds, and does the little that depends on their order.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::block::{Block, Growth, Index, Moment, Origin};
use super::source::Storage;
use super::{Batch, Ending, Summary};
use crate::attr::{AttrFlags, SampleType};
use crate::prefetch::prefetch_records;
use crate::record::{HEADER_SIZE, NoRecord};
use crate::sideband::Sideband;
use crate::wire::Cursor;
use crate::{Error, Header, Malformed, Record, RecordType, Sample, features};

/// The bytes of records from the past that make a batch.
const LATE_BATCH: usize = 8 << 20;

/// Large enough to be worth a task, and small enough to share out evenly.
pub(super) const BLOCK_SIZE: usize = 256 << 10;

/// Blocks keep the header that they were framed under, so a change to it makes a copy. All copies together may take
/// this many bytes, plus [`HEADER_RATIO`] times the records so far.
const HEADER_ALLOWANCE: u64 = 1 << 30;
const HEADER_RATIO: u64 = 100;

/// simpleperf cuts a record of over 64 kB into pieces of this type, and ends them with the next type.
const SIMPLEPERF_SPLIT: RecordType = RecordType(0x8004);
const SIMPLEPERF_SPLIT_END: RecordType = RecordType(0x8005);
const SIMPLEPERF_TRACING_DATA: RecordType = RecordType(0x8009);

pub(super) fn is_simpleperf(kind: RecordType) -> bool {
    (0x8000..0x8020).contains(&kind.0)
}

/// How the records of a recording are bounded and ordered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The header states their size.
    File,
    /// They go on to the end.
    Pipe,
    /// Several files were written at once, so rounds mean nothing.
    Directory,
}

/// Why the framer stopped.
pub(super) enum Stop {
    /// The block is full.
    Full,
    /// No whole record is left.
    Incomplete,
    /// The next record states an impossible size.
    BadSize,
    /// The next record, of this size, is compressed; its payload is in this range of the storage.
    Compressed(usize, Range<usize>),
}

pub(super) struct Framer {
    header: Arc<Header>,
    /// How many bytes of headers have been copied or searched, to change them.
    header_work: u64,
    is_header_lent: bool,
    summary: Summary,
    /// Counts of the kernel's record types, which are too frequent for the summary's map.
    kernel_records: [u64; 64],
    /// The last total of each counter, by id and, for inherited counters, thread.
    totals: HashMap<(u64, i32), u64>,
    split_record: Vec<u8>,
    /// The bytes framed so far.
    position: u64,
    /// Bytes of input that no block has accounted for yet.
    unaccounted: u64,
    kind: Kind,
    latest: Moment,
    latest_of_last_round: Moment,
    settled: Moment,
    delivered: Moment,
    blocks: Vec<Arc<Block>>,
    batch_size: usize,
}

impl Framer {
    pub fn new(header: Header, ending: Ending, kind: Kind) -> Self {
        Self {
            header: Arc::new(header),
            header_work: 0,
            is_header_lent: false,
            summary: Summary { ending, ..Summary::default() },
            kernel_records: [0; 64],
            totals: HashMap::default(),
            split_record: Vec::new(),
            position: 0,
            unaccounted: 0,
            kind,
            latest: Moment(0),
            latest_of_last_round: Moment(0),
            settled: Moment(0),
            delivered: Moment(0),
            blocks: Vec::new(),
            batch_size: 0,
        }
    }

    pub fn header(&self) -> &Arc<Header> {
        &self.header
    }

    pub fn ending(&mut self) -> &mut Ending {
        &mut self.summary.ending
    }

    pub fn knows_data_size(&self) -> bool {
        self.kind == Kind::File
    }

    /// Whether the records that open a pipe are over.
    pub fn is_past_preamble(&self) -> bool {
        let has = |kind| self.summary.records.contains_key(&kind);
        !self.summary.samples.is_empty() || has(RecordType::FINISHED_INIT) || has(RecordType::FINISHED_ROUND)
    }

    pub fn settle_all(&mut self) {
        self.settled = Moment::END;
    }

    pub fn has_batch(&self, smallest: usize) -> bool {
        // Once time has jumped back, no round settles more, but all that comes is settled already.
        let is_late = self.latest <= self.settled && self.batch_size >= LATE_BATCH;
        self.settled == Moment::END || is_late || (self.settled > self.delivered && self.batch_size >= smallest)
    }

    pub fn take_batch(&mut self) -> Batch {
        (self.delivered, self.batch_size) = (self.settled, 0);
        Batch { blocks: std::mem::take(&mut self.blocks), settled: self.settled, header: self.header.clone() }
    }

    pub fn into_summary(mut self) -> Summary {
        let counts = (0..).map(RecordType).zip(self.kernel_records);
        self.summary.records.extend(counts.filter(|&(_, count)| count > 0));
        self.summary.samples.resize(self.header.events().len(), 0);
        self.summary
    }

    /// Makes at most one block from the start of `range`, and returns its size.
    pub fn frame(
        &mut self,
        storage: &Arc<Storage>,
        range: Range<usize>,
        origin: Origin,
    ) -> Result<(usize, Stop), Error> {
        let bytes = &storage.bytes()[range.clone()];
        let (mut index, mut size) = (Index::new(), 0);
        let stop = loop {
            let record = match Record::first(&bytes[size..], self.header.order) {
                _ if size >= BLOCK_SIZE => break Stop::Full,
                Ok(record) => record,
                Err(NoRecord::Incomplete) => break Stop::Incomplete,
                Err(NoRecord::BadSize) => break Stop::BadSize,
            };
            prefetch_records(bytes, size);
            let noted = match record.kind {
                RecordType::SAMPLE => {
                    let rest =
                        bytes[..bytes.len().min(BLOCK_SIZE)].get(size + record.bytes.len()..).unwrap_or_default();
                    self.note_samples(record, rest, size as u32, &mut index)
                }
                RecordType::COMPRESSED | RecordType::COMPRESSED2 => match self.note_compressed(record) {
                    Ok(payload) => {
                        let start = range.start + size;
                        break Stop::Compressed(record.bytes.len(), start + payload.start..start + payload.end);
                    }
                    Err(cause) => Err(cause),
                },
                _ => self.note_other(record, size as u32, &mut index).map(|()| 1),
            };
            size += record.bytes.len() * noted.map_err(|cause| origin.plus(size).damaged(cause))?;
        };
        if size > 0 {
            self.add_block(storage.clone(), range.start..range.start + size, origin, index);
        }
        Ok((size, stop))
    }

    fn add_block(&mut self, storage: Arc<Storage>, range: Range<usize>, origin: Origin, index: Index) {
        let (size, position) = (range.len(), self.position);
        let stored_size = std::mem::take(&mut self.unaccounted) + if origin.inflated { 0 } else { size as u64 };
        self.position += size as u64;
        self.batch_size += size;
        self.latest = self.latest.max(index.latest);
        if !self.header.is_timed() {
            self.settled = self.latest;
        }
        let header = self.header.clone();
        self.is_header_lent = true;
        self.blocks.push(Arc::new(Block { storage, range, header, origin, position, stored_size, index }));
    }

    /// Notes a sample, and those like it that `rest` starts with. Returns how many they are.
    #[inline]
    fn note_samples(
        &mut self,
        record: Record,
        rest: &[u8],
        offset: u32,
        index: &mut Index,
    ) -> Result<usize, Malformed> {
        let Some(sample) = self.header.sample(record)? else {
            self.kernel_records[RecordType::SAMPLE.0 as usize] += 1;
            self.summary.orphan_samples += 1;
            return Ok(1);
        };
        let (timed, position) = (self.header.is_timed(), self.position + u64::from(offset));
        let first = Moment::of(timed, sample.time().unwrap_or(0), position);
        let (mut earliest, mut latest) = (first, first);
        let count = 1 + sample.followers(rest, |next| {
            let moment = Moment::of(timed, next.time, position + record.bytes.len() as u64 + u64::from(next.offset));
            (earliest, latest) = (earliest.min(moment), latest.max(moment));
            true
        });
        index.include(earliest);
        index.include(latest);
        index.samples += count;
        if self.summary.samples.len() <= sample.event.index() {
            self.summary.samples.resize(self.header.events().len(), 0);
        }
        self.summary.samples[sample.event.index()] += count as u64;
        self.kernel_records[RecordType::SAMPLE.0 as usize] += count as u64;
        if sample.attr.sample_type.contains(SampleType::READ) {
            note_readings(&self.header, &sample, offset, &mut self.totals, &mut index.growths)?;
        }
        Ok(count)
    }

    /// Returns where the payload is in the record.
    fn note_compressed(&mut self, record: Record) -> Result<Range<usize>, Malformed> {
        *self.summary.records.entry(record.kind).or_default() += 1;
        self.unaccounted += record.bytes.len() as u64;
        if record.kind == RecordType::COMPRESSED {
            return Ok(HEADER_SIZE..record.bytes.len());
        }
        let mut fields = record.fields();
        let size = fields.u64()?;
        Ok(HEADER_SIZE + 8..HEADER_SIZE + 8 + fields.bytes(size)?.len())
    }

    fn note_other(&mut self, record: Record, offset: u32, index: &mut Index) -> Result<(), Malformed> {
        index.others.push(offset);
        if record.kind.is_kernel() {
            self.kernel_records[record.kind.0 as usize] += 1;
            return self.note_kernel_record(record, offset, index);
        }
        *self.summary.records.entry(record.kind).or_default() += 1;
        match record.kind {
            RecordType::FINISHED_ROUND if self.kind != Kind::Directory => {
                self.settled = self.settled.max(self.latest_of_last_round);
                self.latest_of_last_round = self.latest.max(index.latest);
            }
            SIMPLEPERF_SPLIT => self.split_record.extend(record.body()),
            SIMPLEPERF_SPLIT_END => {
                let joined = std::mem::take(&mut self.split_record);
                self.note_simpleperf_record(&joined)?;
            }
            SIMPLEPERF_TRACING_DATA => self.note_simpleperf_record(record.bytes)?,
            kind if Header::is_described_by(kind) => self.changed_header(kind)?.add_record(record)?,
            _ => {}
        }
        Ok(())
    }

    /// The header, for a record of this kind to change.
    fn changed_header(&mut self, kind: RecordType) -> Result<&mut Header, Malformed> {
        // Any block so far may still hold it. Whether one does depends on other threads, and the verdict must not.
        if std::mem::take(&mut self.is_header_lent) || matches!(kind, RecordType::FEATURE | RecordType::TRACING_DATA) {
            self.header_work += self.header.memory_size() as u64;
        }
        if self.header_work > HEADER_ALLOWANCE + HEADER_RATIO * self.position {
            return Err(Malformed("it changes its header too often: copies of it would pass the limit of 1 GB"));
        }
        Ok(Arc::make_mut(&mut self.header))
    }

    fn note_kernel_record(&mut self, record: Record, offset: u32, index: &mut Index) -> Result<(), Malformed> {
        if record.kind.name().is_none() {
            return Ok(());
        }
        let (event, trailer) = self.header.trailer(record)?;
        let moment = Moment::of(self.header.is_timed(), trailer.time, self.position + u64::from(offset));
        index.include(moment);
        let (total, count) = match record.kind {
            RecordType::LOST | RecordType::LOST_SAMPLES => match Sideband::parse(record)? {
                Some(Sideband::Lost { records, .. }) => (&mut self.summary.lost_records, records),
                Some(Sideband::LostSamples(count)) => (self.summary.lost_samples.entry(event).or_default(), count),
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        *total = total.saturating_add(count);
        Ok(())
    }

    fn note_simpleperf_record(&mut self, bytes: &[u8]) -> Result<(), Malformed> {
        let mut fields = Cursor::new(bytes, self.header.order);
        let (kind, _size) = (RecordType(fields.u32()?), fields.u32()?);
        if kind == SIMPLEPERF_TRACING_DATA {
            let size = fields.u32()?;
            self.changed_header(RecordType::TRACING_DATA)?
                .add_feature(features::TRACING_DATA.0, fields.bytes(size.into())?);
        }
        Ok(())
    }
}

/// Turns a sample's running totals into periods. One counter writes to one ring, so the file has its samples in order.
fn note_readings(
    header: &Header,
    sample: &Sample,
    offset: u32,
    totals: &mut HashMap<(u64, i32), u64>,
    growths: &mut Vec<Growth>,
) -> Result<(), Malformed> {
    let thread = if sample.attr.flags.contains(AttrFlags::INHERIT) { sample.pid_tid().1 } else { -1 };
    for (member, reading) in sample.readings()?.enumerate() {
        let (event, period) = match reading.id {
            Some(id) => {
                let before = totals.insert((id, thread), reading.value).unwrap_or(0);
                // A total that shrank belongs to a new thread with an old thread's id.
                (header.event_of_counter(id), reading.value.checked_sub(before).unwrap_or(reading.value))
            }
            None => ((member == 0).then_some(sample.event), sample.period()),
        };
        growths.extend(event.filter(|_| period > 0).map(|event| Growth { offset, event, period }));
    }
    Ok(())
}
