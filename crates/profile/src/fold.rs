//! Counts equal samples together, on every core.
//!
//! A worker first looks a sample up by its raw words, which takes one hash. Only a sample unlike any before has its
//! addresses translated, into a row that samples from other processes may share.

use std::sync::Arc;

use perfx_data::{Block, Error, Moment, Sample};
use rayon::prelude::*;

use crate::intern::Interner;
use crate::observer::{Memory, Observer, Threads, sampled_frame};
use crate::parallel::Workers;
use crate::profile::{Row, Rows};
use crate::{Cost, LocationId, Profile, Selection, Session, Thread, stack};

/// When a worker's raw samples take this many bytes, it forgets them: most are of processes that have ended.
const LARGEST_RAW_TABLE: usize = 32 << 20;

/// Something about a sample, other than its thread and stack, that can keep rows apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    /// The CPU, or `u64::MAX` where that was not recorded.
    Cpu,
}

impl Attribute {
    #[inline]
    fn of(self, sample: &Sample) -> u64 {
        match self {
            Self::Cpu => sample.cpu().map_or(u64::MAX, u64::from),
        }
    }
}

/// What a profile must keep apart. The less that is, the fewer rows it has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Call stacks.
    pub stacks: bool,
    /// Threads of the same name.
    pub threads: bool,
    /// The same code at different virtual addresses.
    pub addresses: bool,
    /// Other things, in the order that [`Row::attributes`] has them.
    pub attributes: Vec<Attribute>,
}

impl Needs {
    /// Adds an attribute, unless it is there.
    pub fn add(&mut self, attribute: Attribute) {
        if !self.attributes.contains(&attribute) {
            self.attributes.push(attribute);
        }
    }
}

#[derive(Default)]
struct Worker {
    memory: Memory,
    raw: Interner<u64>,
    /// By the number of a raw sample.
    row_of_raw: Vec<u32>,
    rows: Rows,
    words: Vec<u64>,
    stack: Vec<LocationId>,
}

/// The words of a raw sample that come before its attributes and stack.
const FIXED_WORDS: usize = 5;

struct Folder<'a> {
    timeline: &'a crate::Timeline,
    locations: &'a crate::location::Locations,
    selection: &'a Selection,
    needs: &'a Needs,
    max_stack: usize,
}

impl Folder<'_> {
    fn fold(&self, block: &Block, worker: &mut Worker) -> Result<(), Error> {
        let Worker { memory, raw, row_of_raw, rows, words, stack } = worker;
        if raw.size() > LARGEST_RAW_TABLE {
            raw.clear();
            row_of_raw.clear();
        }
        let Self { timeline, locations, needs, .. } = *self;
        let mut observer = Observer { timeline, locations, memory, addresses: needs.addresses };
        let mut threads = Threads::new(timeline);
        for (offset, record) in block.records() {
            let Some(sample) = block.sample(record).filter(|sample| self.selection.admits(sample)) else { continue };
            let moment = block.moment(offset, sample.time());
            let view = threads.view(sample.pid_tid(), moment);
            let (sampled, thread) = (sampled_frame(&sample), self.distinct_part(view.thread));
            let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
            words.clear();
            words.extend::<[u64; FIXED_WORDS]>([
                0,
                sampled.address,
                pair(view.process.version, view.kernel.version),
                pair(thread.pid as u32, thread.tid as u32),
                pair(thread.birth, thread.comm.map_or(u32::MAX, |comm| comm.0)),
            ]);
            words.extend(needs.attributes.iter().map(|attribute| attribute.of(&sample)));
            if needs.stacks {
                observer.read_stack(&sample, view, words).map_err(|cause| block.damaged(offset, cause))?;
            }
            for (event, period) in block.periods(offset, &sample) {
                words[0] = pair(event.0.into(), sampled.mode as u32);
                let raw_id = raw.intern(words) as usize;
                if raw_id == row_of_raw.len() {
                    let (attributes, frames) = words[FIXED_WORDS..].split_at(needs.attributes.len());
                    stack.clear();
                    stack.extend(stack::frames(frames).take(self.max_stack).map(|f| observer.locate(view, moment, f)));
                    let location = observer.locate(view, moment, sampled);
                    let (attributes, cost) = (attributes.into(), Cost::default());
                    row_of_raw.push(rows.intern(&Row { event, thread, location, attributes, stack, cost }));
                }
                rows.add(row_of_raw[raw_id], Cost { samples: 1, period });
            }
        }
        Ok(())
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

impl Session<'_> {
    /// Reads the whole recording, and counts its samples.
    pub fn fold(self, needs: Needs) -> Result<Profile, Error> {
        let Self { reader, mut timeline, locations, selection, max_stack, progress } = self;
        let mut header = reader.header().clone();
        let workers = Workers::<Worker>::default();
        // Blocks with samples beyond the settled moment, each with a moment that all its samples are after.
        let mut waiting = Vec::<(Moment, Arc<Block>)>::new();
        let mut settled = Moment(0);
        let summary = reader.for_each_batch(|mut batch| {
            timeline.advance(&mut batch, waiting.first().map_or(settled, |&(floor, _)| floor))?;
            progress(batch.stored_size());
            waiting.extend(batch.blocks.into_iter().filter(|b| b.sample_count() > 0).map(|block| (settled, block)));
            (settled, header) = (batch.settled, batch.header);
            let ready = Vec::from_iter(waiting.extract_if(.., |(_, block)| block.latest() <= settled));
            let (timeline, locations, selection, needs) = (&timeline, &locations, &selection, &needs);
            let folder = Folder { timeline, locations, selection, needs, max_stack };
            let fold = |(_, block): (_, Arc<Block>)| workers.with(|worker| folder.fold(&block, worker)).err();
            ready.into_par_iter().with_max_len(1).find_map_first(fold).map_or(Ok(()), Err)
        })?;
        let rows = workers.into_inner().into_par_iter().map(|worker| worker.rows).reduce(Rows::default, Rows::merge);
        Ok(Profile::new(header, summary, timeline, locations.since(0), needs, rows))
    }
}
