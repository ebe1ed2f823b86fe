//! Counts equal samples together, on every core.
//!
//! A worker first looks a sample up by its raw words, which takes one hash. Only a sample unlike the recent ones has
//! its addresses translated, into a row that samples from other processes may share.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use perfx_data::branch::Branch;
use perfx_data::sample::{Follower, context};
use perfx_data::{Batch, Block, Error, EventId, Header, Malformed, Moment, Reader, Records, Sample, features};
use rayon::prelude::*;

use crate::Timeline;
use crate::attribute::{Occasion, weight};
use crate::backlog::Backlog;
use crate::data_types::global_at;
use crate::intern::{Interner, pair};
use crate::leaves::Leaves;
use crate::location::Locations;
use crate::observer::{Memory, Observer, Threads, branch_end, owner, sampled_frame};
use crate::parallel::Workers;
use crate::parallelism::Parallelism;
use crate::rows::{ANYWHERE, AllRows, Rows};
use crate::spots::{self, Noted, Spots};
use crate::stack::RawFrame;
use crate::timeline::{Mapping, View};
use crate::trace_texts::{KnownTexts, TraceTexts};
use crate::{
    Attribute, Cost, KernelFunctions, Location, LocationId, Needs, Profile, Role, Row, Selection, Session, Thread,
    ThreadCounts, Unit,
};

/// The size of a cache line where the header states none.
const USUAL_LINE_SIZE: u32 = 64;

/// The bytes at which a worker forgets its raw samples. Translating one anew is quicker than finding it outside the
/// core's own cache.
const RAW_MEMO_SIZE: usize = 512 << 10;

/// What a worker has counted.
#[derive(Default)]
struct Tally {
    raw: Interner<u64>,
    /// By the number of a raw sample.
    row_of_raw: Vec<u32>,
    rows: Rows,
    known_texts: KnownTexts,
    branch_samples: HashMap<EventId, u64>,
    /// The raw sample at hand: [`FIXED_WORDS`], its attributes, and from `stack_start` on its stack.
    words: Vec<u64>,
    stack_start: usize,
    attributes: Vec<u64>,
    stack: Vec<LocationId>,
}

const FIXED_WORDS: usize = 6;
/// Where the words start that are not about the event and the sampled address.
const SURROUNDINGS: usize = 2;

/// A sample in its surroundings.
#[derive(Clone, Copy)]
struct Scene<'a> {
    sample: &'a Sample<'a>,
    view: &'a View<'a>,
    moment: Moment,
    /// The instruction that it counts for.
    sampled: RawFrame,
}

impl<'a> Scene<'a> {
    #[inline(always)]
    fn new(block: &Block, offset: u32, sample: &'a Sample<'a>, threads: &'a mut Threads) -> Self {
        let moment = block.moment(offset, sample.time());
        Self { sample, view: threads.view(sample.pid_tid(), moment), moment, sampled: sampled_frame(sample) }
    }
}

struct Folder<'a> {
    timeline: &'a Timeline,
    locations: &'a Locations,
    parallelism: &'a Parallelism,
    selection: &'a Selection,
    needs: &'a Needs,
    max_stack: usize,
    line_size: u64,
    trace_texts: &'a TraceTexts,
    kernel: KernelFunctions<'a>,
}

impl Folder<'_> {
    fn fold(&self, block: &Block, (memory, tally, leaves): &mut (Memory, Tally, Leaves)) -> Result<(), Error> {
        leaves.start_block(block.sample_count());
        if tally.raw.size() > RAW_MEMO_SIZE {
            tally.raw.clear();
            tally.row_of_raw.clear();
        }
        let Self { timeline, locations, needs, .. } = *self;
        let Needs { addresses, one_unmapped_caller, .. } = *needs;
        let mut observer = Observer { timeline, locations, memory, addresses, one_unmapped_caller };
        let mut threads = Threads::new(timeline);
        let keeps_data = needs.attributes.iter().any(|kept| kept.is_of_data());
        let is_shared = |kept: &Attribute| match kept {
            Attribute::Time => block.header().is_timed(),
            _ => matches!(kept, Attribute::Cpu | Attribute::IsExact) || kept.is_of_data(),
        };
        let shares_surroundings = self.selection.times.is_empty() && needs.attributes.iter().all(is_shared);
        let is_plain = needs.unit == Unit::Samples && !needs.branch_history && self.selection.wall.is_none();
        let mut records = block.records();
        while let Some((offset, record)) = records.next() {
            let Some(sample) = block.sample(record).filter(|sample| self.selection.admits(sample)) else { continue };
            let scene = Scene::new(block, offset, &sample, &mut threads);
            let damaged = |cause| block.damaged(offset, cause);
            if !is_plain {
                self.count_specially(scene, block.periods(offset, &sample), &mut observer, tally).map_err(damaged)?;
                continue;
            }
            self.describe(scene, Branch::default(), tally).map_err(damaged)?;
            if needs.stacks && sample.attr.has_stacks() {
                observer.read_stack(&sample, scene.view, &mut tally.words).map_err(damaged)?;
                block
                    .periods(offset, &sample)
                    .for_each(|(event, period)| self.count(scene, event, period, &mut observer, tally));
            } else {
                let has_data = keeps_data && sample.addr().is_some();
                let mut noter = Noter { observer: &mut observer, view: scene.view, needs, has_data };
                for (event, period) in block.periods(offset, &sample) {
                    let occasion = leaves.costs.occasion(&tally.words[SURROUNDINGS..], event);
                    noter.note(occasion, scene.sampled, Noted { offset, word: period }, &mut leaves.costs);
                    if shares_surroundings && !has_data && records.may_follow(&sample) {
                        let span = self.span_of_surroundings(scene);
                        noter.note_followers(
                            block.follower_moments(span),
                            &mut records,
                            &sample,
                            occasion,
                            &mut leaves.costs,
                        );
                    }
                }
            }
        }
        leaves.end_block(|offset, event| self.leaf(block, offset, event, &mut threads, &mut observer, tally))
    }

    /// The moments at which a sample's thread has the same name and memory, and any key of time the same value.
    #[inline(always)]
    fn span_of_surroundings(&self, Scene { view, moment, .. }: Scene) -> Range<Moment> {
        if !self.needs.attributes.contains(&Attribute::Time) {
            return view.span.clone();
        }
        let quantum = self.needs.time_quantum.max(1);
        let start = moment.0 - moment.0 % quantum;
        view.span.start.max(Moment(start))..view.span.end.min(Moment(start.saturating_add(quantum)))
    }

    /// The location and the row of a sample without a stack.
    #[inline(never)]
    fn leaf(
        &self,
        block: &Block,
        offset: u32,
        event: EventId,
        threads: &mut Threads,
        observer: &mut Observer,
        tally: &mut Tally,
    ) -> Result<(Location, u32), Error> {
        let sample = spots::noted_sample(block, offset)?;
        let scene = Scene::new(block, offset, &sample, threads);
        self.describe(scene, Branch::default(), tally).map_err(|cause| block.damaged(offset, cause))?;
        let location = observer.find(scene.view, scene.moment, scene.sampled);
        self.timeline.files[location.file].prepare(location.role);
        Ok((location, self.translate(scene, event, ANYWHERE, observer, tally)))
    }

    /// Counts a sample by its weight, by its branches, with their history, or on the wall's clock.
    #[inline(never)]
    fn count_specially(
        &self,
        scene: Scene,
        periods: impl Iterator<Item = (EventId, u64)>,
        observer: &mut Observer,
        tally: &mut Tally,
    ) -> Result<(), Malformed> {
        let Scene { sample, view, .. } = scene;
        if self.needs.unit == Unit::Branches {
            *tally.branch_samples.entry(sample.event).or_default() += 1;
            for branch in sample.tail()?.branches.iter() {
                let scene = Scene { sampled: branch_end(view, branch.to), ..scene };
                self.describe(scene, branch, tally)?;
                self.count(scene, sample.event, 1, observer, tally);
            }
            return Ok(());
        }
        let wall = self.selection.wall;
        let scene = Scene { sampled: wall.map_or(scene.sampled, |wall| wall.sampled(sample)), ..scene };
        self.describe(scene, Branch::default(), tally)?;
        if self.needs.branch_history {
            // Some kernels report the slots that the CPU has not filled yet.
            let branches = sample.tail()?.branches.iter().filter(|branch| (branch.from, branch.to) != (0, 0));
            tally.words.extend(branches.clone().map(|branch| branch.flags.0));
            tally.stack_start = tally.words.len();
            let ends = branches.flat_map(|branch| [branch.to, branch.from]);
            tally.words.extend(ends.flat_map(|end| [context::marker(owner(view, end)), end.min(context::LOWEST - 1)]));
        }
        if self.needs.stacks {
            observer.read_stack(sample, view, &mut tally.words)?;
            wall.inspect(|wall| wall.mark_stack(sample, &mut tally.words, tally.stack_start));
        }
        let share = |period| wall.map_or(Some(period), |wall| wall.share(sample, period, &self.selection.times));
        for (event, period) in periods.filter_map(share) {
            let period = if self.needs.unit == Unit::Weights { weight(sample)?.access.max(1) } else { period };
            self.count(scene, event, period, observer, tally);
        }
        Ok(())
    }

    /// Starts a raw sample with all that comes before its stack.
    #[inline(always)]
    fn describe(&self, scene: Scene, branch: Branch, tally: &mut Tally) -> Result<(), Malformed> {
        let Scene { sample, view, moment, sampled } = scene;
        let thread = self.distinct_part(view.thread);
        tally.words.clear();
        tally.words.extend::<[u64; FIXED_WORDS]>([
            0,
            sampled.address,
            view.process.version.into(),
            view.kernel.version.into(),
            pair(thread.pid as u32, thread.tid as u32),
            pair(thread.birth, thread.comm.map_or(u32::MAX, |comm| comm.0)),
        ]);
        for attribute in &self.needs.attributes {
            let occasion = Occasion { sample, branch, parallelism: self.parallelism.at(moment) };
            let trace = |part: &_| self.trace_texts.number(part, sample, &self.kernel, &mut tally.known_texts);
            tally.words.push(attribute.of(&occasion, self.needs, self.line_size, trace)?);
        }
        tally.stack_start = tally.words.len();
        Ok(())
    }

    /// Counts the raw sample at hand.
    #[inline(always)]
    fn count(&self, scene: Scene, event: EventId, period: u64, observer: &mut Observer, tally: &mut Tally) {
        tally.words[0] = pair(event.0.into(), scene.sampled.mode as u32);
        let raw_id = tally.raw.intern(&tally.words) as usize;
        if raw_id == tally.row_of_raw.len() {
            let location = observer.locate(scene.view, scene.moment, scene.sampled);
            let row = self.translate(scene, event, location, observer, tally);
            tally.row_of_raw.push(row);
        }
        tally.rows.add(tally.row_of_raw[raw_id], Cost { samples: 1, period });
    }

    /// The number of the row of the raw sample at hand.
    #[inline(always)]
    fn translate(
        &self,
        scene: Scene,
        event: EventId,
        location: LocationId,
        observer: &mut Observer,
        tally: &mut Tally,
    ) -> u32 {
        let Scene { view, moment, .. } = scene;
        let Tally { words, stack_start, attributes, stack, rows, .. } = tally;
        attributes.clear();
        attributes.extend(&words[FIXED_WORDS..*stack_start]);
        for (attribute, value) in self.needs.attributes.iter().zip(attributes.iter_mut()) {
            let location = match attribute {
                Attribute::Data | Attribute::CacheLine => observer.locate_data(view, moment, *value),
                Attribute::BranchSource => observer.locate_branch_end(view, moment, *value),
                Attribute::Global => {
                    *value = global_at(&self.timeline.files, view, *value);
                    continue;
                }
                _ => continue,
            };
            *value = location.0.into();
        }
        stack.clear();
        observer.locate_stack((view, moment), (&words[*stack_start..], self.max_stack), stack, |_, location| location);
        let thread = self.distinct_part(view.thread);
        rows.intern(&Row { event, thread, location, attributes: attributes[..].into(), stack, cost: Cost::default() })
    }

    /// A thread without a name is shown by its id, so it keeps that.
    #[inline]
    fn distinct_part(&self, thread: Thread) -> Thread {
        if self.needs.threads || thread.comm.is_none() {
            thread
        } else {
            Thread { comm: thread.comm, ..Thread::default() }
        }
    }
}

/// Notes one thread's samples without a stack.
struct Noter<'n, 'a> {
    observer: &'n mut Observer<'a>,
    view: &'n View<'n>,
    needs: &'n Needs,
    /// Whether they have data addresses that are kept.
    has_data: bool,
}

impl Noter<'_, '_> {
    #[inline(always)]
    fn note(&mut self, occasion: spots::Occasion, sampled: RawFrame, sample: Noted, costs: &mut Spots<Cost>) {
        let sampled = self.observer.narrow(self.view, sampled, self.needs.only_function.as_ref());
        let is_shared = |_: &Mapping| !self.has_data && !self.needs.addresses;
        costs.note(occasion, sampled, sample, |at| self.observer.file_mapping(self.view, at).filter(is_shared));
    }

    /// Notes the samples that follow one, while they have its surroundings.
    #[inline(never)]
    fn note_followers<'a>(
        &mut self,
        moment_of: impl Fn(&Follower) -> Option<Moment>,
        records: &mut Records<'a>,
        sample: &Sample<'a>,
        occasion: spots::Occasion,
        costs: &mut Spots<Cost>,
    ) {
        records.take_followers(
            sample,
            #[inline(always)]
            |next| {
                let (sampled, noted) = (
                    RawFrame::new(next.ip, next.mode, Role::Instruction),
                    Noted { offset: next.offset, word: next.period },
                );
                let is_alike = moment_of(&next).is_some();
                if is_alike {
                    self.note(occasion, sampled, noted, costs);
                }
                is_alike
            },
        );
    }
}

/// The size of the recording machine's cache lines.
pub(crate) fn line_size(header: &Header) -> u64 {
    header.features.get(features::CLN_SIZE).filter(|&size| size > 0).unwrap_or(USUAL_LINE_SIZE).into()
}

/// A fold that is under way.
pub(crate) struct Folding {
    pub header: Arc<Header>,
    pub timeline: Timeline,
    pub locations: Locations,
    pub needs: Needs,
    pub trace_texts: TraceTexts,
    /// Fewer blocks are not worth waking another thread for.
    pub least_share: usize,
    selection: Selection,
    max_stack: usize,
    line_size: u64,
    workers: Workers<(Memory, Tally, Leaves)>,
    parallelism: Parallelism,
    thread_counts: ThreadCounts,
    backlog: Backlog,
}

impl Folding {
    pub fn new(session: Session, needs: Needs) -> (Self, Reader) {
        let Session { reader, timeline, locations, selection, max_stack, .. } = session;
        let header = selection.view(reader.header());
        let folding = Self {
            line_size: line_size(&header),
            trace_texts: TraceTexts::new(&header, &needs),
            header,
            timeline,
            locations,
            needs,
            selection,
            max_stack,
            least_share: 1,
            workers: Workers::default(),
            parallelism: Parallelism::default(),
            thread_counts: ThreadCounts::default(),
            backlog: Backlog::default(),
        };
        (folding, reader)
    }

    /// Counts the samples that a batch settles.
    pub fn take(&mut self, mut batch: Batch) -> Result<(), Error> {
        let horizon = self.backlog.horizon();
        self.timeline.advance(&mut batch, horizon)?;
        if self.needs.attributes.contains(&Attribute::Parallelism) {
            self.parallelism.advance(&batch, horizon)?;
        }
        if self.needs.thread_counts {
            self.thread_counts.read(&batch)?;
        }
        self.header = self.selection.view(&batch.header);
        let ready =
            self.backlog.advance(batch.blocks.into_iter().filter(|block| block.sample_count() > 0), batch.settled);
        let Self { timeline, locations, parallelism, selection, needs, trace_texts, workers, .. } = &*self;
        let kernel = if trace_texts.needs_symbols() {
            KernelFunctions::new(&timeline.files)
        } else {
            KernelFunctions::default()
        };
        let Self { max_stack, line_size, .. } = *self;
        let folder =
            Folder { timeline, locations, parallelism, selection, needs, max_stack, line_size, trace_texts, kernel };
        let fold = |block: Arc<Block>| workers.with(|worker| folder.fold(&block, worker)).err();
        ready.into_par_iter().with_min_len(self.least_share).with_max_len(1).find_map_first(fold).map_or(Ok(()), Err)
    }

    /// Takes out what has been counted: the rows, and [`Profile::branch_samples`]. `number` numbers a location.
    pub fn drain(
        &mut self,
        number: impl Fn(&mut Locations, Location) -> LocationId,
    ) -> (AllRows, HashMap<EventId, u64>) {
        let workers = std::mem::take(&mut self.workers).into_inner();
        let mut branch_samples = HashMap::default();
        for (&event, count) in workers.iter().flat_map(|(_, tally, _)| &tally.branch_samples) {
            *branch_samples.entry(event).or_default() += count;
        }
        let rows_of = |(_, tally, leaves): (_, Tally, Leaves)| (tally.rows, leaves.finish());
        let (rows, leaves) = workers.into_par_iter().map(rows_of).unzip();
        (AllRows::new(rows, leaves, |location| number(&mut self.locations, location)), branch_samples)
    }
}

impl Session<'_> {
    /// Reads the whole recording, and counts its samples.
    pub fn fold(self, needs: Needs) -> Result<Profile, Error> {
        let progress = self.progress;
        let (mut folding, reader) = Folding::new(self, needs);
        let summary = reader.for_each_batch(|batch| {
            progress(batch.stored_size());
            folding.take(batch)
        })?;
        let (rows, branch_samples) = folding.drain(Locations::intern_last);
        folding.timeline.let_go();
        let Folding { header, timeline, locations, needs, thread_counts, trace_texts, .. } = folding;
        let mut profile = Profile::new(header, summary, timeline, locations.into_all(), needs, rows);
        (profile.thread_counts, profile.branch_samples) = (thread_counts, branch_samples);
        profile.trace_texts = trace_texts.into_texts();
        Ok(profile)
    }
}
