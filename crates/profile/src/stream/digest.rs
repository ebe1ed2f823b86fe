//! One block's records, with their threads and locations found, in time order.

use std::ops::Range;
use std::sync::Arc;

use perfx_data::sample::Follower;
use perfx_data::sideband::Sideband;
use perfx_data::{
    Block, CpuMode, Error, EventId, Malformed, Moment, Record, RecordType, Records, Sample, SampleType,
    prefetch_for_writing,
};

use super::{Chunk, ENTRIES_AHEAD, Item, StackFrame, Wants};
use crate::location::Locations;
use crate::observer::{Memory, Observer, Threads, sampled_frame};
use crate::spots::{Noted, Occasion, Spots, noted_sample};
use crate::stack::RawFrame;
use crate::timeline::View;
use crate::{LocationId, Role, Selection, Thread, Timeline, Wall};

const NONE: u32 = u32::MAX;
/// Until the new locations of a block are numbered together, each has this plus its index among them.
const UNNUMBERED: u32 = 1 << 31;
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

    /// How many frames all its stacks have.
    pub fn frame_count(&self) -> usize {
        self.tables.frames.len()
    }

    /// The location and the stack of an entry that is a sample.
    #[inline]
    pub fn stack(&self, entry: &Entry) -> Option<(LocationId, &[StackFrame])> {
        let stack = self.tables.extras.get(entry.extras as usize).map_or(0..0, |extras| extras.stack.clone());
        let frames = &self.tables.frames[stack.start as usize..stack.end as usize];
        (entry.location.0 != NONE).then_some((entry.location, frames))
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
    spots: Spots<LocationId>,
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
    spots: &'a mut Spots<LocationId>,
    tables: Tables,
    recent_sources: [u32; REMEMBERED_SOURCES],
}

impl Digester<'_> {
    pub fn digest(&self, block: Arc<Block>, mut tables: Tables, worker: &mut Worker) -> Result<Digest, Error> {
        let Self { timeline, locations, .. } = *self;
        let Worker { memory, words, spots } = worker;
        let Tables { entries, sources, extras, frames } = &mut tables;
        entries.clear();
        sources.clear();
        extras.clear();
        frames.clear();
        if spots.is_full(block.sample_count()) {
            spots.clear();
        }
        spots.start_block();
        entries.reserve_exact(block.sample_count());
        let observer = Observer::new(timeline, locations, memory);
        let recent_sources = [NONE; REMEMBERED_SOURCES];
        let mut task = Task { digester: self, block: &block, observer, words, spots, tables, recent_sources };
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
        task.locate_samples(&mut threads)?;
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
        let has_stack = wants.locations && wants.stacks && sample.attr.has_stacks();
        let has_extras = has_stack || wants.locations && (wants.data || wants.branches);
        let extras = if has_extras { self.add_extras(sample, view, moment)? } else { NONE };
        // A stack mostly starts at the sampled address, so that has just been found.
        let location =
            if has_stack { self.observer.locate(view, moment, sampled_frame(sample)) } else { LocationId(NONE) };
        for (event, period) in self.block.periods(offset, sample) {
            let source = self.source(&view.thread, sample.cpu().unwrap_or(0), event, true);
            let (ip, occasion) = (sample.ip().unwrap_or(0), if has_stack { None } else { self.occasion(view) });
            let entry = Entry { moment, ip, period, offset, source, extras, location };
            self.add_entry(entry, sample.record.mode(), view, occasion);
        }
        if !has_extras && self.digester.selection.times.is_empty() && records.may_follow(sample) {
            self.add_followers(sample, view, records);
        }
        if !wants.locations && self.digester.selection.times.is_empty() {
            self.add_neighbours((sample.pid_tid(), sample.cpu()), view, records);
        }
        Ok(())
    }

    /// Adds the samples of any events that come next, while they are of one thread and CPU. They get no locations.
    #[inline(never)]
    fn add_neighbours(&mut self, origin: ((i32, i32), Option<u32>), view: &View, records: &mut Records<'a>) {
        let (block, span, mut ahead) = (self.block, view.span.clone(), records.clone());
        let mut sources = [(NONE, NONE); REMEMBERED_SOURCES];
        while let Some((offset, record)) = ahead.next()
            && let Some(sample) = block.sample(record)
            && let moment = block.moment(offset, sample.time())
            && (sample.pid_tid(), sample.cpu()) == origin
            && span.contains(&moment)
            && !sample.attr.sample_type.contains(SampleType::READ)
        {
            let (event, source) = &mut sources[sample.event.index() % REMEMBERED_SOURCES];
            if *event != u32::from(sample.event.0) {
                (*event, *source) =
                    (sample.event.0.into(), self.source(&view.thread, origin.1.unwrap_or(0), sample.event, true));
            }
            let (ip, period, location) = (sample.ip().unwrap_or(0), sample.period(), LocationId(NONE));
            let entry = Entry { moment, ip, period, offset, source: *source, extras: NONE, location };
            self.add_entry(entry, CpuMode::Unknown, view, None);
            records.clone_from(&ahead);
        }
    }

    /// Adds the samples that follow the last entry's, while they differ from it only in their own values.
    #[inline(never)]
    fn add_followers(&mut self, sample: &Sample<'a>, view: &View, records: &mut Records<'a>) {
        let Some(&last) = self.tables.entries.last() else { return };
        let (moment_of, occasion) = (self.block.follower_moments(view.span.clone()), self.occasion(view));
        records.take_followers(
            sample,
            #[inline(always)]
            |next| {
                let (Some(moment), Follower { offset, mode, ip, period, .. }) = (moment_of(&next), next) else {
                    return false;
                };
                self.add_entry(Entry { moment, ip, period, offset, ..last }, mode, view, occasion);
                true
            },
        );
    }

    /// `None` if no locations are wanted.
    #[inline(always)]
    fn occasion(&mut self, view: &View) -> Option<Occasion> {
        let versions = [view.process.version.into(), view.kernel.version.into()];
        self.digester.wants.locations.then(|| self.spots.occasion(&versions, EventId(0)))
    }

    /// Adds a sample's entry, which gets its location in [`Self::locate_samples`].
    #[inline(always)]
    fn add_entry(&mut self, entry: Entry, mode: CpuMode, view: &View, occasion: Option<Occasion>) {
        let index = self.tables.entries.len();
        if let Some(occasion) = occasion {
            let (sampled, noted) =
                (RawFrame::new(entry.ip, mode, Role::Instruction), Noted { offset: entry.offset, word: index as u64 });
            self.spots.note(occasion, sampled, noted, |at| self.observer.file_mapping(view, at));
        }
        prefetch_for_writing(&self.tables.entries, index + ENTRIES_AHEAD);
        self.tables.entries.push(entry);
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
    fn locate_samples(&mut self, threads: &mut Threads<'a>) -> Result<(), Error> {
        let (Self { block, observer, spots, tables, .. }, mut new) = (self, Vec::new());
        let first = |Noted { offset, .. }, _| {
            let sample = noted_sample(block, offset)?;
            let moment = block.moment(offset, sample.time());
            new.push(observer.find(threads.view(sample.pid_tid(), moment), moment, sampled_frame(&sample)));
            Ok::<_, Error>(LocationId(UNNUMBERED + new.len() as u32 - 1))
        };
        let visited = spots.visit(first, |sample, location| tables.entries[sample.word as usize].location = *location);
        if !new.is_empty() {
            let ids = observer.number_all(&new);
            let number = |id: &mut LocationId| *id = *ids.get(id.0.wrapping_sub(UNNUMBERED) as usize).unwrap_or(id);
            spots.revise(new.len(), number);
            tables.entries.iter_mut().for_each(|entry| number(&mut entry.location));
        }
        visited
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
        prefetch_for_writing(&self.tables.extras, self.tables.extras.len() + ENTRIES_AHEAD);
        self.tables.extras.push(extras);
        Ok(self.tables.extras.len() as u32 - 1)
    }

    /// Adds the frames of the stack in `words`.
    fn add_stack(&mut self, view: &View, moment: Moment) -> Extras {
        let start = self.tables.frames.len() as u32;
        let frames = &mut self.tables.frames;
        let coming = frames.len() + ENTRIES_AHEAD;
        (coming..coming + self.words.len()).step_by(4).for_each(|index| prefetch_for_writing(frames, index));
        let frame = |address, location| StackFrame { address, location };
        self.observer.locate_stack((view, moment), (self.words, self.digester.max_stack), frames, frame);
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
