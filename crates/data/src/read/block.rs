//! A run of whole records: the unit of work that threads share out.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::source::Storage;
use crate::attr::SampleType;
use crate::prefetch::prefetch_records;
use crate::sample::Follower;
use crate::wire::ByteOrder;
use crate::{Error, EventId, Header, Malformed, Record, RecordType, Sample};

/// A record's place in time: its timestamp, or its position where the recording lacks timestamps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(pub u64);

impl Moment {
    /// Later than every record.
    pub const END: Self = Self(u64::MAX);

    /// Recorders give the records that they make up a time of 0 or of all ones; both apply from the start.
    #[inline]
    pub(super) fn of(timed: bool, time: u64, position: u64) -> Self {
        Self(if !timed {
            position
        } else if time == u64::MAX {
            0
        } else {
            time
        })
    }
}

/// Where some bytes came from.
#[derive(Clone)]
pub(super) struct Origin {
    pub path: Arc<Path>,
    pub offset: u64,
    /// Whether they were inflated from the record at `offset`.
    pub inflated: bool,
}

impl Origin {
    pub fn plus(&self, distance: usize) -> Self {
        Self { offset: self.offset + if self.inflated { 0 } else { distance as u64 }, ..self.clone() }
    }

    pub fn damaged(&self, cause: Malformed) -> Error {
        Error::Damaged { path: self.path.to_path_buf(), offset: self.offset, cause }
    }
}

/// How much one counter grew between the sample at `offset` and the one before.
pub(super) struct Growth {
    pub offset: u32,
    pub event: EventId,
    pub period: u64,
}

/// What the framer learns about a block.
pub(super) struct Index {
    /// The offsets of the records that are not samples.
    pub others: Vec<u32>,
    /// In the order of their samples.
    pub growths: Vec<Growth>,
    pub samples: usize,
    pub earliest: Moment,
    pub latest: Moment,
}

impl Index {
    pub fn new() -> Self {
        Self { others: Vec::new(), growths: Vec::new(), samples: 0, earliest: Moment::END, latest: Moment(0) }
    }

    #[inline]
    pub fn include(&mut self, moment: Moment) {
        (self.earliest, self.latest) = (self.earliest.min(moment), self.latest.max(moment));
    }
}

/// A run of whole records. An offset names one of them.
pub struct Block {
    pub(super) storage: Arc<Storage>,
    pub(super) range: Range<usize>,
    pub(super) header: Arc<Header>,
    pub(super) origin: Origin,
    pub(super) position: u64,
    pub(super) stored_size: u64,
    pub(super) index: Index,
}

impl Block {
    /// The records' bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.storage.bytes()[self.range.clone()]
    }

    /// The header that describes these records.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// How many of its records are samples.
    pub fn sample_count(&self) -> usize {
        self.index.samples
    }

    /// How many bytes of records come before it.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The moment of its oldest record.
    pub fn earliest(&self) -> Moment {
        self.index.earliest
    }

    /// The moment of its newest record.
    pub fn latest(&self) -> Moment {
        self.index.latest
    }

    /// Every record, with its offset.
    #[inline]
    pub fn records(&self) -> Records<'_> {
        Records { bytes: self.bytes(), next: 0, order: self.header.order }
    }

    /// The records that are not samples, with their offsets.
    pub fn other_records(&self) -> impl Iterator<Item = (u32, Record<'_>)> {
        self.index.others.iter().filter_map(|&offset| Some((offset, self.record_at(offset)?)))
    }

    /// The record at an offset that this block gave out.
    #[inline(always)]
    pub fn record_at(&self, offset: u32) -> Option<Record<'_>> {
        Record::first(self.bytes().get(offset as usize..)?, self.header.order).ok()
    }

    /// One of this block's records as a sample, unless it is something else or of an unknown event.
    #[inline(always)]
    pub fn sample<'a>(&'a self, record: Record<'a>) -> Option<Sample<'a>> {
        // The framer has refused the samples that are too short.
        if record.kind == RecordType::SAMPLE { self.header.sample(record).ok()? } else { None }
    }

    /// The moment of the record at `offset`, which has this time.
    #[inline]
    pub fn moment(&self, offset: u32, time: Option<u64>) -> Moment {
        Moment::of(self.header.is_timed(), time.unwrap_or(0), self.position + u64::from(offset))
    }

    /// The moment of one of the kernel's records that is no sample, and the fields at its end.
    #[inline]
    pub fn trailer(&self, offset: u32, record: Record) -> Result<(Moment, crate::sample::Head), Error> {
        let (_, trailer) = self.header().trailer(record).map_err(|cause| self.damaged(offset, cause))?;
        Ok((self.moment(offset, Some(trailer.time)), trailer))
    }

    /// Gives a follower's moment, if that is in `span`.
    #[inline(always)]
    pub fn follower_moments(&self, span: Range<Moment>) -> impl Fn(&Follower) -> Option<Moment> + use<> {
        let (timed, position) = (self.header.is_timed(), self.position);
        move |next| Some(Moment::of(timed, next.time, position + u64::from(next.offset))).filter(|it| span.contains(it))
    }

    /// The events that the sample at `offset` counts for, each with its period.
    ///
    /// That is its own event, unless it carries readings: then it is each counter that has grown since it was last read.
    #[inline]
    pub fn periods(&self, offset: u32, sample: &Sample) -> impl Iterator<Item = (EventId, u64)> {
        let (own, growths) = match sample.attr.sample_type.contains(SampleType::READ) {
            false => (Some((sample.event, sample.period())), &[][..]),
            true => (None, &self.index.growths[self.index.growths.partition_point(|growth| growth.offset < offset)..]),
        };
        let growths = growths.iter().take_while(move |growth| growth.offset == offset);
        own.into_iter().chain(growths.map(|growth| (growth.event, growth.period)))
    }

    /// The file of the record at `offset`, and where it or the compressed record that holds it starts in that.
    pub fn place(&self, offset: u32) -> (&Path, u64) {
        (&self.origin.path, self.origin.plus(offset as usize).offset)
    }

    /// The error for a fault in the record at `offset`.
    pub fn damaged(&self, offset: u32, cause: Malformed) -> Error {
        self.origin.plus(offset as usize).damaged(cause)
    }
}

/// A walk over a block's records, which yields each with its offset.
#[derive(Clone)]
pub struct Records<'a> {
    bytes: &'a [u8],
    next: usize,
    order: ByteOrder,
}

impl<'a> Iterator for Records<'a> {
    type Item = (u32, Record<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let record = Record::first(&self.bytes[self.next..], self.order).ok()?;
        let offset = self.next;
        self.next += record.bytes.len();
        prefetch_records(self.bytes, self.next);
        Some((offset as u32, record))
    }
}

impl<'a> Records<'a> {
    /// Whether [`Self::take_followers`] may find any.
    #[inline(always)]
    pub fn may_follow(&self, sample: &Sample) -> bool {
        sample.may_lead(&self.bytes[self.next..])
    }

    /// A faster way on from `sample`, which was the last record. `take` gets the samples right behind it that have its
    /// size, flags, counter, thread and CPU, and no readings. When it returns false, that sample is the walk's next.
    #[inline(always)]
    pub fn take_followers(&mut self, sample: &Sample<'a>, mut take: impl FnMut(Follower) -> bool) {
        let start = self.next;
        let taken = sample
            .followers(&self.bytes[start..], |next| take(Follower { offset: start as u32 + next.offset, ..next }));
        self.next += taken * sample.record.bytes.len();
    }
}
