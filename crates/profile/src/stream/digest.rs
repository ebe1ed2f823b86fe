//! One block's records, with their threads and locations found, in time order.

use std::ops::Range;
use std::sync::Arc;

use perfx_data::record::prefetch;
use perfx_data::sideband::Sideband;
use perfx_data::{Block, Error, EventId, Malformed, Moment, Record, RecordType, Records, Sample};

use super::{Chunk, ENTRIES_AHEAD, Item, StackFrame, Wants};
use crate::location::Locations;
use crate::observer::{Memory, Observer, Threads, sampled_frame};
use crate::timeline::View;
use crate::{Location, LocationId, Selection, Thread, Timeline, Wall, stack};

const NONE: u32 = u32::MAX;
/// Sampled instructions are given their numbers this many at a time; see [`Observer::number`].
const NUMBERED_TOGETHER: usize = 256;
const REMEMBERED_SOURCES: usize = 16;

/// An [`Item`] in as few bytes as it can be, since a whole round of them is kept.
#[derive(Clone, Copy)]
pub struct Entry {
    pub moment: Moment,
    ip: u64,
    period: u64,
    offset: u32,
    /// Indexes in [`Tables::sources`] and [`Tables::extras`].
    source: u32,
    extras: u32,
    location: LocationId,
}

/// What many entries have in common.
#[derive(Clone, Copy)]
struct Source {
    thread: Thread,
    cpu: u32,
    event: EventId,
    is_sample: bool,
}

/// What only some entries have.
#[derive(Clone, Default)]
struct Extras {
    stack: Range<u32>,
    /// The ends of the branches follow the stack, up to here.
    branches_end: u32,
    data: Option<LocationId>,
}

/// The memory of a digest, which is used again.
#[derive(Default)]
pub struct Tables {
    entries: Vec<Entry>,
    sources: Vec<Source>,
    extras: Vec<Extras>,
    frames: Vec<StackFrame>,
}

pub struct Digest {
    pub block: Arc<Block>,
    pub tables: Tables,
    /// How many entries have been handed out.
    pub done: usize,
}

impl Digest {
    /// The entries that have not been handed out.
    #[inline]
    pub fn entries(&self) -> &[Entry] {
        &self.tables.entries[self.done..]
    }

    /// Adds an entry to a chunk. `number` is this digest's in the slice.
    #[inline(always)]
    pub fn expand(&self, entry: &Entry, number: u32, chunk: &mut Chunk) {
        let Entry { moment, ip, period, offset, source, extras, location } = *entry;
        let Source { thread, cpu, event, is_sample } = self.tables.sources[source as usize];
        let start = chunk.frames.len() as u32;
        let (mut stack_length, mut data) = (0, None);
        if let Some(extras) = self.tables.extras.get(extras as usize) {
            chunk
                .frames
                .extend_from_slice(&self.tables.frames[extras.stack.start as usize..extras.branches_end as usize]);
            (stack_length, data) = (extras.stack.len() as u32, extras.data);
        }
        chunk.items.push(Item {
            digest: number,
            offset,
            source,
            is_sample,
            event,
            thread,
            cpu,
            time: if self.block.header().is_timed() { moment.0 } else { self.recorded_time(offset) },
            ip,
            period,
            location: (location.0 != NONE).then_some(location),
            data,
            frames: start..start + stack_length,
            branches_end: chunk.frames.len() as u32,
        });
    }

    #[cold]
    fn recorded_time(&self, offset: u32) -> u64 {
        self.block.record_at(offset).and_then(|record| self.block.sample(record)?.time()).unwrap_or(0)
    }
}

/// What a worker remembers from block to block.
#[derive(Default)]
pub struct Worker {
    memory: Memory,
    words: Vec<u64>,
    /// Sampled instructions that have no number yet, each with its entry.
    unnumbered: Vec<(Location, usize)>,
}

/// Makes digests.
pub struct Digester<'a> {
    pub timeline: &'a Timeline,
    pub locations: &'a Locations,
    pub selection: &'a Selection,
    pub wants: &'a Wants,
    pub max_stack: usize,
}

/// One digest in the making.
struct Task<'a> {
    digester: &'a Digester<'a>,
    block: &'a Block,
    observer: Observer<'a>,
    words: &'a mut Vec<u64>,
    unnumbered: &'a mut Vec<(Location, usize)>,
    tables: Tables,
    recent_sources: [u32; REMEMBERED_SOURCES],
}

impl Digester<'_> {
    pub fn digest(&self, block: Arc<Block>, mut tables: Tables, worker: &mut Worker) -> Result<Digest, Error> {
        let Self { timeline, locations, .. } = *self;
        let Worker { memory, words, unnumbered } = worker;
        let Tables { entries, sources, extras, frames } = &mut tables;
        entries.clear();
        sources.clear();
        extras.clear();
        frames.clear();
        unnumbered.clear();
        entries.reserve_exact(block.sample_count());
        let observer = Observer { timeline, locations, memory, addresses: false };
        let recent_sources = [NONE; REMEMBERED_SOURCES];
        let mut task = Task { digester: self, block: &block, observer, words, unnumbered, tables, recent_sources };
        let mut threads = Threads::new(timeline);
        let mut records = block.records();
        while let Some((offset, record)) = records.next() {
            let added = match block.sample(record) {
                Some(sample) if self.selection.admits(&sample) => match self.selection.wall {
                    None => task.add_sample(offset, &sample, &mut threads, &mut records),
                    Some(wall) => task.add_wall_time(wall, offset, &sample, &mut threads),
                },
                None if self.wants.includes(&record) => task.add_other(offset, record),
                _ => continue,
            };
            added.map_err(|cause| block.damaged(offset, cause))?;
        }
        task.number_locations();
        let mut tables = task.tables;
        tables.entries.sort_by_key(|entry| entry.moment);
        Ok(Digest { block, tables, done: 0 })
    }
}

impl<'a> Task<'a> {
    #[inline(always)]
    fn add_sample(
        &mut self,
        offset: u32,
        sample: &Sample<'a>,
        threads: &mut Threads<'a>,
        records: &mut Records<'a>,
    ) -> Result<(), Malformed> {
        let (wants, moment) = (self.digester.wants, self.block.moment(offset, sample.time()));
        let view = threads.view(sample.pid_tid(), moment);
        let has_extras = wants.locations && (wants.data || wants.branches || wants.stacks && sample.attr.has_stacks());
        let extras = if has_extras { self.add_extras(sample, view, moment)? } else { NONE };
        for (event, period) in self.block.periods(offset, sample) {
            let source = self.source(&view.thread, sample.cpu().unwrap_or(0), event, true);
            self.add_entry(
                Entry { moment, ip: 0, period, offset, source, extras, location: LocationId(NONE) },
                sample,
                view,
            );
        }
        if !has_extras && self.digester.selection.times.is_empty() && records.may_follow(sample) {
            self.add_followers(sample, view, records);
        }
        Ok(())
    }

    /// Adds the samples that follow the last entry's, while they differ from it only in their own values.
    #[inline(never)]
    fn add_followers(&mut self, sample: &Sample<'a>, view: &View, records: &mut Records<'a>) {
        let (Some(&last), block, span) = (self.tables.entries.last(), self.block, view.span.clone()) else { return };
        records.take_followers(sample, |offset, next| {
            let moment = block.moment(offset, next.time());
            if span.contains(&moment) {
                self.add_entry(Entry { moment, period: next.period(), offset, ..last }, next, view);
            }
            span.contains(&moment)
        });
    }

    /// Adds a sample's entry, and gives it its address and location.
    #[inline(always)]
    fn add_entry(&mut self, entry: Entry, sample: &Sample, view: &View) {
        let sampled = sampled_frame(sample);
        if self.digester.wants.locations {
            self.unnumbered.push((self.observer.find(view, entry.moment, sampled), self.tables.entries.len()));
        }
        prefetch(&self.tables.entries, self.tables.entries.len() + ENTRIES_AHEAD);
        self.tables.entries.push(Entry { ip: sampled.address, ..entry });
        if self.unnumbered.len() >= NUMBERED_TOGETHER {
            self.number_locations();
        }
    }

    #[inline(never)]
    fn add_wall_time(
        &mut self,
        wall: Wall,
        offset: u32,
        sample: &Sample,
        threads: &mut Threads<'a>,
    ) -> Result<(), Malformed> {
        let share = |period| wall.share(sample, period, &self.digester.selection.times);
        let Some((event, period)) = self.block.periods(offset, sample).find_map(share) else { return Ok(()) };
        let (moment, sampled) = (self.block.moment(offset, sample.time()), wall.sampled(sample));
        let view = threads.view(sample.pid_tid(), moment);
        let (extras, location) = (self.add_extras(sample, view, moment)?, self.observer.locate(view, moment, sampled));
        let source = self.source(&view.thread, sample.cpu().unwrap_or(0), event, true);
        self.tables.entries.push(Entry { moment, ip: sampled.address, period, offset, source, extras, location });
        Ok(())
    }

    #[inline(never)]
    fn number_locations(&mut self) {
        for (location, entry) in self.unnumbered.drain(..) {
            self.tables.entries[entry].location = self.observer.number(location);
        }
    }

    #[inline(always)]
    fn source(&mut self, thread: &Thread, cpu: u32, event: EventId, is_sample: bool) -> u32 {
        let (recent, sources) = (&mut self.recent_sources, &mut self.tables.sources);
        let slot = &mut recent[(thread.tid as usize ^ (event.index() * 5)) % REMEMBERED_SOURCES];
        let is_it = |known: &Source| {
            (known.cpu, known.event, known.is_sample) == (cpu, event, is_sample) && known.thread == *thread
        };
        if !sources.get(*slot as usize).is_some_and(is_it) {
            *slot = sources.len() as u32;
            sources.push(Source { thread: *thread, cpu, event, is_sample });
        }
        *slot
    }

    #[inline(never)]
    fn add_extras(&mut self, sample: &Sample, view: &View, moment: Moment) -> Result<u32, Malformed> {
        let wants = self.digester.wants;
        self.words.clear();
        if wants.stacks {
            self.observer.read_stack(sample, view, self.words)?;
            self.digester.selection.wall.inspect(|wall| wall.mark_stack(sample, self.words, 0));
        }
        let mut extras = self.add_stack(view, moment);
        extras.data = sample.addr().filter(|_| wants.data).map(|data| self.observer.locate_data(view, moment, data));
        if wants.branches {
            for address in sample.tail()?.branches.iter().flat_map(|branch| [branch.from, branch.to]) {
                let location = self.observer.locate_branch_end(view, moment, address);
                self.tables.frames.push(StackFrame { address, location });
            }
            extras.branches_end = self.tables.frames.len() as u32;
        }
        self.tables.extras.push(extras);
        Ok(self.tables.extras.len() as u32 - 1)
    }

    /// Adds the frames of the stack in `words`.
    fn add_stack(&mut self, view: &View, moment: Moment) -> Extras {
        let start = self.tables.frames.len() as u32;
        for frame in stack::frames(self.words).take(self.digester.max_stack) {
            let location = self.observer.locate(view, moment, frame);
            self.tables.frames.push(StackFrame { address: frame.address, location });
        }
        let end = self.tables.frames.len() as u32;
        Extras { stack: start..end, branches_end: end, data: None }
    }

    /// Adds a record other than a sample, with its event and the thread that it is about; unless it is not selected.
    #[inline(never)]
    fn add_other(&mut self, offset: u32, record: Record) -> Result<(), Malformed> {
        let (mut event, mut thread, mut cpu, mut extras) = (EventId(0), Thread::default(), 0, NONE);
        // The recorder's own records have no time, so they keep their place among the others.
        let latest = || self.tables.entries.iter().rev().take(REMEMBERED_SOURCES).map(|entry| entry.moment).max();
        let mut moment = match record.kind {
            RecordType::FINISHED_ROUND => latest().unwrap_or(self.block.latest()),
            _ => latest().unwrap_or_default(),
        };
        if record.kind.is_kernel() && record.kind.name().is_some() {
            let ((trailer_event, trailer), sideband) = (self.block.header().trailer(record)?, Sideband::parse(record)?);
            if !self.digester.selection.admits_cpu(Some(trailer.cpu)) {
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
            moment = self.block.moment(offset, Some(trailer.time));
            let view = self.digester.timeline.view(pid, tid, moment);
            (event, thread, cpu) = (trailer_event, view.thread, trailer.cpu);
            if let Some(Sideband::DeferredChain { chain, .. }) = sideband.filter(|_| self.digester.wants.stacks) {
                *self.words = chain.iter().collect();
                let stack = self.add_stack(&view, moment);
                extras = self.tables.extras.len() as u32;
                self.tables.extras.push(stack);
            }
        }
        let (source, location) = (self.source(&thread, cpu, event, false), LocationId(NONE));
        self.tables.entries.push(Entry { moment, ip: 0, period: 0, offset, source, extras, location });
        Ok(())
    }
}
