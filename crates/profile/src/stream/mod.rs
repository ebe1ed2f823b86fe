//! Every sample in time order, a slice at a time.
//!
//! Workers digest each block in the file's order, finding its records' threads and locations, and the locations that
//! are new are looked up together. Time is then cut into spans with a few hundred records each. A consumer gathers a
//! span's records from the few blocks that overlap it and formats them at once, while they are in its core's cache. So
//! nothing is sorted as a whole, and memory follows the size of a round, not of the recording.

mod digest;

use std::ops::Range;
use std::sync::Arc;

use digest::{Digest, Digester, Entry, Tables, Worker};
use perfx_data::{Block, Error, EventId, Header, Moment, Record, RecordType, Sample, Summary, prefetch};
use rayon::prelude::*;

use crate::backlog::Backlog;
use crate::parallel::{Workers, drop_later};
use crate::{Files, Location, LocationId, Names, Session, Thread, Timeline};

/// A chunk is about this many bytes of records, so that its text stays in the core's own cache.
const CHUNK_BYTES: usize = 32 << 10;
/// Entries are written on one core and read on any, so both ask for their memory this many ahead.
const ENTRIES_AHEAD: usize = 48;
/// A copied stack makes no more text than its frames do, so only those count beyond this.
const LARGEST_COUNTED_RECORD: usize = 256;

/// What the consumer wants to know.
#[derive(Clone, Debug, Default)]
pub struct Wants {
    /// The locations of samples. Without this, the next three are not given either.
    pub locations: bool,
    /// Stacks, where the event has them.
    pub stacks: bool,
    /// The locations of data addresses.
    pub data: bool,
    /// The locations of the ends of branches.
    pub branches: bool,
    /// The types of the records, other than samples, to hand out. Deferred call chains then stay apart from samples.
    pub records: Vec<RecordType>,
    /// Hand out the records of all other types too.
    pub every_record: bool,
}

impl Wants {
    fn includes(&self, record: &Record) -> bool {
        (self.every_record && record.kind != RecordType::SAMPLE) || self.records.contains(&record.kind)
    }
}

/// One record. A sample that carries several counters' readings is one item for each.
#[derive(Clone, Debug)]
pub struct Item {
    digest: u32,
    offset: u32,
    source: u32,
    /// Whether it is a sample.
    pub is_sample: bool,
    /// The event that it counts for.
    pub event: EventId,
    /// The thread that it is about, as it was at that moment.
    pub thread: Thread,
    /// Its CPU, or 0 where that was not recorded.
    pub cpu: u32,
    /// A sample's time, or 0.
    pub time: u64,
    /// A sample's address, or 0.
    pub ip: u64,
    /// A sample's period.
    pub period: u64,
    /// A sample's instruction.
    pub location: Option<LocationId>,
    /// A sample's data.
    pub data: Option<LocationId>,
    frames: Range<u32>,
    /// The ends of its branches follow its frames, up to here.
    branches_end: u32,
}

impl Item {
    /// Whether both come from one record.
    pub fn shares_record_with(&self, other: &Self) -> bool {
        (self.digest, self.offset) == (other.digest, other.offset)
    }

    /// A number that, within a slice, only items with the same thread, CPU and event have. Most of those do.
    #[inline]
    pub fn source(&self) -> u64 {
        u64::from(self.digest) << 32 | u64::from(self.source)
    }
}

/// One physical frame of a stack.
#[derive(Clone, Copy, Debug)]
pub struct StackFrame {
    /// The virtual address, as recorded.
    pub address: u64,
    /// Its location. All callers that no mapping covers have the same.
    pub location: LocationId,
}

/// Items that follow each other.
#[derive(Default)]
pub struct Chunk {
    /// The items, in time order.
    pub items: Vec<Item>,
    frames: Vec<StackFrame>,
    /// The moment, digest and entry of each item.
    order: Vec<(Moment, u32, u32)>,
}

impl Chunk {
    /// An item's stack, leaf first.
    #[inline]
    pub fn stack(&self, item: &Item) -> &[StackFrame] {
        &self.frames[item.frames.start as usize..item.frames.end as usize]
    }

    /// The source and the target of each of an item's branches, newest first.
    pub fn branches(&self, item: &Item) -> &[[StackFrame; 2]] {
        self.frames[item.frames.end as usize..item.branches_end as usize].as_chunks().0
    }
}

/// The records that have been settled since the last slice, and what is needed to show them.
pub struct Slice<'a> {
    /// The recording's header.
    pub header: &'a Header,
    /// The files and the threads' names.
    pub timeline: &'a Timeline,
    /// Every location so far. Later slices only add to it.
    pub names: &'a Names,
    digests: &'a [Digest],
    /// By digest, its block and that one's bytes.
    blocks: Vec<(&'a Block, &'a [u8])>,
    /// By chunk, its last moment, and the digests that may have records in it.
    spans: Vec<(Moment, Vec<u32>)>,
}

impl<'a> Slice<'a> {
    /// How many chunks it has. They follow each other in time, and some may be empty.
    pub fn chunk_count(&self) -> usize {
        self.spans.len()
    }

    /// Makes `chunk` the one with this index.
    pub fn gather(&self, index: usize, chunk: &mut Chunk) {
        let (after, (last, digests)) = (index.checked_sub(1).map(|before| self.spans[before].0), &self.spans[index]);
        let mut order = std::mem::take(&mut chunk.order);
        order.clear();
        chunk.items.clear();
        chunk.frames.clear();
        for &number in digests {
            let entries = self.digests[number as usize].entries();
            let start = after.map_or(0, |after| count_until(entries, after));
            let inside = entries[start..].iter().inspect(|&entry| prefetch(std::slice::from_ref(entry), ENTRIES_AHEAD));
            let inside = inside.take_while(|entry| entry.moment <= *last);
            order.extend(inside.zip(start as u32..).map(|(entry, position)| (entry.moment, number, position)));
        }
        if digests.len() > 1 {
            order.sort_by_key(|&(moment, ..)| moment);
        }
        chunk.items.reserve(order.len());
        for &(_, number, position) in &order {
            let digest = &self.digests[number as usize];
            digest.expand(&digest.entries()[position as usize], number, chunk);
        }
        chunk.order = order;
    }

    /// The chunks in turn, for work that cannot be shared out.
    pub fn chunks(&self) -> impl Iterator<Item = Chunk> {
        (0..self.chunk_count()).map(|index| {
            let mut chunk = Chunk::default();
            self.gather(index, &mut chunk);
            chunk
        })
    }

    /// The location and the stack of each sample, in no order. This is quicker than gathering chunks.
    pub(crate) fn stacks(&self) -> impl Iterator<Item = (LocationId, &'a [StackFrame])> {
        let last = self.spans.last().map_or(Moment(0), |&(last, _)| last);
        self.digests.iter().flat_map(move |digest| {
            let entries = &digest.entries()[..count_until(digest.entries(), last)];
            entries.iter().filter_map(|entry| digest.stack(entry))
        })
    }

    /// The block and the offset in it of an item's record.
    #[inline]
    pub fn origin(&self, item: &Item) -> (&'a Block, u32) {
        (self.blocks[item.digest as usize].0, item.offset)
    }

    /// Asks for the start of an item's record, without waiting for it.
    #[inline(always)]
    pub fn prefetch_record(&self, item: &Item) {
        (0..3).for_each(|line| prefetch(self.blocks[item.digest as usize].1, item.offset as usize + 64 * line));
    }

    /// The tracepoint's fields of a sample, unless another event took it.
    #[inline(always)]
    pub fn raw_fields(&self, item: &Item) -> Option<&'a [u8]> {
        let (block, bytes) = self.blocks[item.digest as usize];
        block.header().raw_fields(item.event, bytes.get(item.offset as usize..)?)
    }

    /// An item's record, and that as a sample if it is one.
    #[inline(always)]
    pub fn record(&self, item: &Item) -> Option<(Record<'a>, Option<Sample<'a>>)> {
        let (block, bytes) = self.blocks[item.digest as usize];
        let record = Record::first(bytes.get(item.offset as usize..)?, block.header().order).ok()?;
        Some((record, block.sample(record)))
    }
}

fn count_until(entries: &[Entry], last: Moment) -> usize {
    entries.partition_point(|entry| entry.moment <= last)
}

/// Cuts the time up to `last` at every so many records of each digest.
fn spans_of(digests: &[Digest], last: Moment) -> Vec<(Moment, Vec<u32>)> {
    let bytes = digests.iter().map(|digest| digest.block.bytes().len()).sum::<usize>();
    let samples = digests.iter().map(|digest| digest.block.sample_count()).sum::<usize>();
    let frames = digests.iter().map(Digest::frame_count).sum::<usize>();
    let [bytes, frames] = [bytes, frames].map(|all| all / samples.max(1));
    let length = CHUNK_BYTES.div_ceil(bytes.clamp(1, LARGEST_COUNTED_RECORD).max(frames * size_of::<u64>()));
    let moments = digests
        .iter()
        .flat_map(|digest| digest.entries().iter().skip(length / 2).step_by(length))
        .map(|entry| entry.moment);
    let mut ends = Vec::from_iter(moments.filter(|&moment| moment < last).chain([last]));
    ends.sort_unstable();
    ends.dedup();
    let mut spans = Vec::from_iter(ends.iter().map(|&end| (end, Vec::new())));
    for (number, digest) in (0..).zip(digests) {
        let (entries, span_of) = (digest.entries(), |entry: &Entry| ends.partition_point(|&end| end < entry.moment));
        let Some((first, last)) = entries.first().map(span_of).zip(entries.last().map(span_of)) else { continue };
        // A block can cover a long time with few records, and is then listed only in the spans that have them.
        let mut listed = Vec::from_iter((first..=last).take(entries.len() + 1));
        if listed.len() > entries.len() {
            listed = entries.iter().map(span_of).collect();
            listed.dedup();
        }
        listed.into_iter().filter(|&span| span < ends.len()).for_each(|span| spans[span].1.push(number));
    }
    spans
}

/// What is known at the end.
pub struct Streamed {
    /// The recording's header.
    pub header: Arc<Header>,
    /// What the reader counted.
    pub summary: Summary,
    /// The files that were mapped.
    pub files: Files,
}

/// The digests that have not been handed out whole.
struct Outbox {
    header: Arc<Header>,
    digests: Vec<Digest>,
    names: Names,
    /// The next slice, once it is whole: its last moment, and the locations that are new in it.
    due: Option<(Moment, Vec<Location>)>,
}

impl Outbox {
    fn hand_out<E>(
        &mut self,
        timeline: &Timeline,
        spare_tables: &Workers<Tables>,
        consume: &mut impl FnMut(&Slice) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { header, digests, names, due } = self;
        let Some((last, new_locations)) = due.take() else { return Ok(()) };
        // Of records with the same time, the first in the file comes first.
        digests.sort_by_key(|digest| digest.block.position());
        let spans = spans_of(digests, last);
        names.extend(&timeline.files, &new_locations);
        let blocks = digests.iter().map(|digest| (&*digest.block, digest.block.bytes())).collect();
        consume(&Slice { header, timeline, names, digests, blocks, spans })?;
        digests.iter_mut().for_each(|digest| digest.done += count_until(digest.entries(), last));
        digests.extract_if(.., |digest| digest.entries().is_empty()).for_each(|digest| spare_tables.put(digest.tables));
        Ok(())
    }
}

impl Session<'_> {
    /// Reads the whole recording, and gives its samples and other wanted records to `consume` in time order.
    ///
    /// A file's slice is handed out while the next is digested. A pipe's goes at once, since the next may be long in
    /// coming. `consume` runs in the thread pool, so it must not wait for another thread that needs that.
    pub fn stream<E: From<Error> + Send>(
        self,
        wants: &Wants,
        mut consume: impl FnMut(&Slice) -> Result<(), E> + Send,
    ) -> Result<Streamed, E> {
        let Self { reader, mut timeline, locations, selection, max_stack, progress } = self;
        timeline.deferred.take_if(|_| wants.records.contains(&RecordType::CALLCHAIN_DEFERRED));
        let (header, names) = (reader.header().clone(), Names::new(timeline.files.lookup().detail));
        let (mut backlog, mut outbox) = (Backlog::default(), Outbox { header, digests: Vec::new(), names, due: None });
        let (workers, spare_tables) = (Workers::<Worker>::default(), Workers::<Tables>::default());
        let is_pipe = reader.stored_size().is_none();
        let summary = reader.for_each_batch(|mut batch| {
            timeline.advance(&mut batch, backlog.horizon())?;
            progress(batch.stored_size());
            let (timeline, locations, selection) = (&timeline, &locations, &selection);
            let digester = Digester { timeline, locations, selection, wants, max_stack };
            let digest = |block| workers.with(|worker| digester.digest(block, spare_tables.take(), worker));
            let (ready, mut new) = (backlog.advance(batch.blocks.into_iter(), batch.settled), Vec::new());
            // Beside the pool, a consumer that cannot share its work out would have to share its core.
            let digest_all = || ready.into_par_iter().with_max_len(1).map(digest).collect_into_vec(&mut new);
            rayon::join(|| outbox.hand_out(timeline, &spare_tables, &mut consume), digest_all).0?;
            new.into_iter().try_for_each(|digest| digest.map(|digest| outbox.digests.push(digest)))?;
            outbox.header = selection.view(&batch.header);
            outbox.due = backlog.complete_until().map(|last| (last, locations.since(outbox.names.place_count())));
            if is_pipe { outbox.hand_out(timeline, &spare_tables, &mut consume) } else { Ok(()) }
        });
        // What came before a damaged record is still shown.
        outbox.hand_out(&timeline, &spare_tables, &mut consume)?;
        timeline.let_go();
        let streamed = Streamed { header: outbox.header.clone(), summary: summary?, files: timeline.files };
        drop_later((outbox, spare_tables, workers));
        Ok(streamed)
    }
}
