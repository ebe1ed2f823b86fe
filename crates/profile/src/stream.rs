//! Every sample in time order, a slice at a time.
//!
//! The settled records are sorted, and cut into slices and those into chunks. Workers find each chunk's threads and
//! locations; the locations that are new are then looked up together; and the consumer gets the slice, whose chunks it
//! can format in parallel. Memory follows the size of a round, not of the recording.

use std::ops::Range;
use std::sync::Arc;

use perfx_data::sideband::Sideband;
use perfx_data::{Block, Error, EventId, Header, Malformed, Moment, Record, RecordType, Sample, Summary};
use rayon::prelude::*;

use crate::location::Locations;
use crate::observer::{Memory, Observer, Threads, sampled_frame};
use crate::parallel::Workers;
use crate::stack::RawFrame;
use crate::{Files, Location, LocationId, Names, Selection, Session, Thread, Timeline, stack};

/// A chunk is about this many bytes of records, so that its text stays in the core's own cache.
const CHUNK_BYTES: usize = 32 << 10;
/// A copied stack counts for no more than a deep call chain.
const LARGEST_COUNTED_RECORD: usize = 256;
const CHUNKS_PER_THREAD: usize = 32;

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
    block: u32,
    offset: u32,
    /// The event that it counts for.
    pub event: EventId,
    /// The thread that it is about, as it was at that moment.
    pub thread: Thread,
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
        (self.block, self.offset) == (other.block, other.offset)
    }
}

/// One physical frame of a stack.
#[derive(Clone, Copy, Debug)]
pub struct StackFrame {
    /// The virtual address, as recorded.
    pub address: u64,
    /// Its location.
    pub location: LocationId,
}

/// Items that follow each other.
#[derive(Default)]
pub struct Chunk {
    /// The items, in time order.
    pub items: Vec<Item>,
    frames: Vec<StackFrame>,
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

    /// Adds the ends of a sample's branches, right behind the stack that the item may have.
    fn add_branches(
        &mut self,
        item: &mut Item,
        sample: &Sample,
        mut locate: impl FnMut(u64) -> LocationId,
    ) -> Result<(), Malformed> {
        let start = self.frames.len() as u32;
        let ends = sample.tail()?.branches.iter().flat_map(|branch| [branch.from, branch.to]);
        self.frames.extend(ends.map(|address| StackFrame { address, location: locate(address) }));
        (item.frames, item.branches_end) = (start - item.frames.len() as u32..start, self.frames.len() as u32);
        Ok(())
    }
}

/// Chunks that follow each other, and what is needed to show them.
pub struct Slice<'a> {
    /// The chunks, in time order.
    pub chunks: &'a [Chunk],
    /// The recording's header.
    pub header: &'a Header,
    /// The files and the threads' names.
    pub timeline: &'a Timeline,
    /// Every location so far. Later slices only add to it.
    pub names: &'a Names,
    blocks: &'a Blocks,
}

impl<'a> Slice<'a> {
    /// The block and the offset in it of an item's record.
    #[inline]
    pub fn origin(&self, item: &Item) -> (&'a Block, u32) {
        (self.blocks.get(item.block), item.offset)
    }

    /// An item's record, and that as a sample if it is one.
    #[inline(always)]
    pub fn record(&self, item: &Item) -> Option<(Record<'a>, Option<Sample<'a>>)> {
        let (block, offset) = self.origin(item);
        block.record_at(offset).map(|record| (record, block.sample(record)))
    }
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

/// A record that waits for its turn.
#[derive(Clone, Copy, Default)]
struct Ticket {
    moment: Moment,
    block: u32,
    offset: u32,
}

/// The blocks that tickets refer to, numbered from the start of the recording.
#[derive(Default)]
struct Blocks {
    first: u32,
    blocks: Vec<Arc<Block>>,
}

impl Blocks {
    #[inline]
    fn get(&self, number: u32) -> &Block {
        &self.blocks[number.wrapping_sub(self.first) as usize]
    }

    /// Adds blocks, and a ticket for each of their records that is wanted.
    fn add(&mut self, new: Vec<Arc<Block>>, wants: &Wants, tickets: &mut Vec<Ticket>) {
        let counts = Vec::from_iter(new.iter().map(|block| block.sample_count() + wanted_others(block, wants).count()));
        let start = tickets.len();
        tickets.resize(start + counts.iter().sum::<usize>(), Ticket::default());
        let mut free = &mut tickets[start..];
        let shares = Vec::from_iter(counts.iter().filter_map(|&count| free.split_off_mut(..count)));
        let first = self.first.wrapping_add(self.blocks.len() as u32);
        (&new, shares).into_par_iter().enumerate().for_each(|(index, (block, share))| {
            issue_tickets(block, first.wrapping_add(index as u32), wants, share);
        });
        self.blocks.extend(new);
    }

    fn release(&mut self, settled: Moment) {
        let done = self.blocks.iter().take_while(|block| block.latest() <= settled).count();
        self.blocks.drain(..done);
        self.first = self.first.wrapping_add(done as u32);
    }

    /// How many records make a chunk.
    fn chunk_length(&self) -> usize {
        let bytes = self.blocks.iter().map(|block| block.bytes().len()).sum::<usize>();
        let samples = self.blocks.iter().map(|block| block.sample_count()).sum::<usize>();
        CHUNK_BYTES / (bytes / samples.max(1)).clamp(1, LARGEST_COUNTED_RECORD)
    }
}

fn wanted_others<'a>(block: &'a Block, wants: &'a Wants) -> impl Iterator<Item = (u32, Record<'a>)> {
    block.other_records().filter(|(_, record)| wants.includes(record))
}

fn issue_tickets(block: &Block, number: u32, wants: &Wants, tickets: &mut [Ticket]) {
    // The recorder's own records have no time, so they keep their place among the others.
    let mut latest = None;
    let times = block.records().filter_map(|(offset, record)| {
        let moment = match block.sample(record) {
            Some(sample) => block.moment(offset, sample.time()),
            None if !wants.includes(&record) => return None,
            None if record.kind == RecordType::FINISHED_ROUND => latest.unwrap_or(block.latest()),
            None if !record.kind.is_kernel() => latest.unwrap_or_default(),
            None => block.moment(offset, block.header().trailer(record).ok().map(|(_, end)| end.time)),
        };
        latest = latest.max(Some(moment));
        Some((offset, moment))
    });
    tickets.iter_mut().zip(times).for_each(|(slot, (offset, moment))| *slot = Ticket { moment, block: number, offset });
}

#[derive(Default)]
struct Worker {
    memory: Memory,
    words: Vec<u64>,
    /// The sampled instructions that have no number yet, each with the items that share it.
    sampled: Vec<(Location, Range<usize>)>,
}

struct Filler<'a> {
    timeline: &'a Timeline,
    locations: &'a Locations,
    blocks: &'a Blocks,
    selection: &'a Selection,
    wants: &'a Wants,
    max_stack: usize,
}

impl Filler<'_> {
    fn fill(&self, chunk: &mut Chunk, tickets: &[Ticket], worker: &mut Worker) -> Result<(), Error> {
        let Worker { memory, words, sampled } = worker;
        let Self { timeline, locations, wants, .. } = *self;
        let mut observer = Observer { timeline, locations, memory, addresses: false };
        let mut threads = Threads::new(timeline);
        chunk.items.clear();
        chunk.frames.clear();
        sampled.clear();
        for &Ticket { moment, block: number, offset } in tickets {
            let block = self.blocks.get(number);
            let Some(record) = block.record_at(offset) else { continue };
            let (event, thread, period, location, data, frames, branches_end) = Default::default();
            let mut item = Item { block: number, offset, event, thread, period, location, data, frames, branches_end };
            let damaged = |cause| block.damaged(offset, cause);
            let Some(sample) = block.sample(record) else {
                self.add_other(chunk, item, block, record, moment, &mut observer).map_err(damaged)?;
                continue;
            };
            if !self.selection.admits(&sample) {
                continue;
            }
            let view = threads.view(sample.pid_tid(), moment);
            item.thread = view.thread;
            if wants.locations {
                item.data = sample.addr().filter(|_| wants.data).map(|data| observer.locate_data(view, moment, data));
            }
            if wants.locations && wants.stacks {
                words.clear();
                observer.read_stack(&sample, view, words).map_err(damaged)?;
                self.add_stack(chunk, &mut item, words, |frame| observer.locate(view, moment, frame));
            }
            if wants.locations && wants.branches {
                chunk
                    .add_branches(&mut item, &sample, |end| observer.locate_branch_end(view, moment, end))
                    .map_err(damaged)?;
            }
            let first = chunk.items.len();
            block
                .periods(offset, &sample)
                .for_each(|(event, period)| chunk.items.push(Item { event, period, ..item.clone() }));
            if wants.locations {
                sampled.push((observer.find(view, moment, sampled_frame(&sample)), first..chunk.items.len()));
            }
        }
        for (location, items) in sampled {
            let location = Some(observer.number(*location));
            chunk.items[items.clone()].iter_mut().for_each(|item| item.location = location);
        }
        Ok(())
    }

    #[inline]
    fn add_stack(
        &self,
        chunk: &mut Chunk,
        item: &mut Item,
        words: &[u64],
        mut locate: impl FnMut(RawFrame) -> LocationId,
    ) {
        let start = chunk.frames.len() as u32;
        let frames = stack::frames(words).take(self.max_stack);
        chunk.frames.extend(frames.map(|frame| StackFrame { address: frame.address, location: locate(frame) }));
        item.branches_end = chunk.frames.len() as u32;
        item.frames = start..item.branches_end;
    }

    /// Adds a record other than a sample, with its event and the thread that it is about; unless it is not selected.
    fn add_other(
        &self,
        chunk: &mut Chunk,
        mut item: Item,
        block: &Block,
        record: Record,
        moment: Moment,
        observer: &mut Observer,
    ) -> Result<(), Malformed> {
        if record.kind.is_kernel() && record.kind.name().is_some() {
            let ((event, trailer), sideband) = (block.header().trailer(record)?, Sideband::parse(record)?);
            if !self.selection.admits_cpu(Some(trailer.cpu)) {
                return Ok(());
            }
            let (pid, tid) = match &sideband {
                Some(Sideband::Mmap(mmap)) => (mmap.pid, mmap.tid),
                Some(Sideband::Comm(comm)) => (comm.pid, comm.tid),
                Some(Sideband::Fork { task, .. } | Sideband::Exit(task)) => (task.pid, task.tid),
                _ if record.kind == RecordType::NAMESPACES => {
                    (record.fields().i32()?, record.order.i32(record.body(), 4).unwrap_or(-1))
                }
                _ => (trailer.pid, trailer.tid),
            };
            let view = self.timeline.view(pid, tid, moment);
            (item.event, item.thread) = (event, view.thread);
            if let Some(Sideband::DeferredChain { chain, .. }) = sideband.filter(|_| self.wants.stacks) {
                self.add_stack(chunk, &mut item, &Vec::from_iter(chain.iter()), |frame| {
                    observer.locate(&view, moment, frame)
                });
            }
        }
        chunk.items.push(item);
        Ok(())
    }
}

impl Session<'_> {
    /// Reads the whole recording, and gives its samples and other wanted records to `consume` in time order.
    pub fn stream<E: From<Error>>(
        self,
        wants: &Wants,
        mut consume: impl FnMut(&Slice) -> Result<(), E>,
    ) -> Result<Streamed, E> {
        let Self { reader, mut timeline, locations, selection, max_stack, progress } = self;
        timeline.deferred.take_if(|_| wants.records.contains(&RecordType::CALLCHAIN_DEFERRED));
        let mut header = reader.header().clone();
        let mut names = Names::new(timeline.files.lookup().detail);
        let (mut blocks, mut tickets, mut settled) = (Blocks::default(), Vec::new(), Moment(0));
        let workers = Workers::<Worker>::default();
        let mut chunks = Vec::new();
        chunks.resize_with(CHUNKS_PER_THREAD * rayon::current_num_threads(), Chunk::default);
        let summary = reader.for_each_batch(|mut batch| {
            timeline.advance(&mut batch, settled)?;
            progress(batch.stored_size());
            (settled, header) = (batch.settled, batch.header);
            blocks.add(batch.blocks, wants, &mut tickets);
            tickets.par_sort_by_key(|ticket| ticket.moment);
            let ready = tickets.partition_point(|ticket| ticket.moment <= settled);
            let length = blocks.chunk_length();
            let (timeline, locations, selection) = (&timeline, &locations, &selection);
            let filler = Filler { timeline, locations, blocks: &blocks, selection, wants, max_stack };
            for part in tickets[..ready].chunks(length * chunks.len()) {
                let chunks = &mut chunks[..part.len().div_ceil(length)];
                let fill = |(chunk, tickets)| workers.with(|worker| filler.fill(chunk, tickets, worker)).err();
                chunks.par_iter_mut().zip(part.par_chunks(length)).find_map_first(fill).map_or(Ok(()), Err)?;
                names.extend(&timeline.files, &locations.since(names.place_count()));
                consume(&Slice { chunks, header: &header, timeline, names: &names, blocks: &blocks })?;
            }
            tickets.drain(..ready);
            blocks.release(settled);
            Ok::<(), E>(())
        })?;
        Ok(Streamed { header, summary, files: timeline.files })
    }
}
