//! A pass over a recording's blocks in the order that they are stored, for those who count nothing or rewrite it.

use std::collections::VecDeque;
use std::sync::Arc;

use perfx_data::{AttrFlags, Block, CpuMode, Error, Header, Malformed, Moment, Sample, SampleType};
use rayon::prelude::*;

use crate::observer::{Memory, Observer, Threads, sampled_frame};
use crate::parallel::Workers;
use crate::stack::{self, RawFrame};
use crate::stream::Streamed;
use crate::timeline::{Mapping, View};
use crate::{Location, Role, Session, Timeline};

/// What one batch adds.
pub(crate) struct Step<'a, T> {
    pub timeline: &'a Timeline,
    pub header: &'a Header,
    /// The batch's own blocks.
    pub arrived: &'a [Arc<Block>],
    /// The next blocks whose records are all settled, each with what was found in it.
    pub ready: Vec<(Arc<Block>, T)>,
    /// The records of later blocks are no older than this.
    pub floor: Moment,
}

/// Finds what the samples of one block refer to.
pub(crate) struct Scanner<'a> {
    observer: Observer<'a>,
    threads: Threads<'a>,
    visited: Visited,
    /// The stack of the last sample with a stack copy, as [`stack::frames`] reads it.
    pub stack: Vec<u64>,
}

/// The last few mappings that were visited. Most samples lie wholly within them.
#[derive(Default)]
struct Visited {
    /// Those of the process and of the kernel.
    versions: (u32, u32),
    /// The first address and the length of each.
    spans: [(u64, u64); 4],
}

impl Visited {
    #[inline(always)]
    fn covers(&self, word: u64) -> bool {
        self.spans
            .iter()
            .fold(stack::is_marker(word), |any, &(start, length)| any | (word.wrapping_sub(start) < length))
    }

    /// Whether a sample can refer to nothing new.
    #[inline(always)]
    fn covers_sample(&mut self, sample: &Sample, view: &View) -> Result<bool, Malformed> {
        let versions = (view.process.version, view.kernel.version);
        if versions != self.versions {
            *self = Self { versions, ..Self::default() };
        }
        let more = SampleType::STACK_USER | SampleType::BRANCH_STACK | SampleType::ADDR;
        let is_plain =
            !sample.attr.sample_type.intersects(more) && !sample.attr.flags.contains(AttrFlags::DEFER_CALLCHAIN);
        Ok(is_plain
            && self.covers(sample.ip().unwrap_or(0))
            && sample.callchain()?.iter().all(|word| self.covers(word)))
    }

    fn add(&mut self, mapping: Mapping, mode: CpuMode) {
        // A kernel at low addresses, or of unknown extent, shares them with processes.
        if mode == CpuMode::User || mapping.start >= 1 << 31 {
            // A return address at the very start belongs to the mapping before.
            let start = mapping.start.saturating_add(1);
            self.spans.rotate_right(1);
            self.spans[0] = (start, mapping.end.saturating_sub(start));
        }
    }
}

impl Scanner<'_> {
    /// Visits a sample's instruction, stack, branches and data. It may skip what is in a file that it has visited.
    #[inline]
    pub fn visit(&mut self, sample: &Sample, moment: Moment, mut visit: impl FnMut(Location)) -> Result<(), Malformed> {
        let Self { observer, threads, visited, stack } = self;
        let view = threads.view(sample.pid_tid(), moment);
        if visited.covers_sample(sample, view)? {
            return Ok(());
        }
        stack.clear();
        observer.read_stack(sample, view, stack)?;
        for frame in [sampled_frame(sample)].into_iter().chain(stack::frames(stack)) {
            if !visited.covers(frame.address) {
                let location = observer.find(view, moment, frame);
                let mapping = observer.file_mapping(view, frame).filter(|mapping| mapping.file == location.file);
                mapping.into_iter().for_each(|mapping| visited.add(mapping, frame.mode));
                visit(location);
            }
        }
        // Neither kind of address says whose it is.
        let mut visit_anywhere = |address, role| {
            for mode in [CpuMode::User, CpuMode::Kernel] {
                visit(observer.find(view, moment, RawFrame::new(address, mode, role)));
            }
        };
        sample.addr().into_iter().for_each(|address| visit_anywhere(address, Role::Data));
        if sample.attr.sample_type.contains(SampleType::BRANCH_STACK) {
            let ends = sample.tail()?.branches.iter().flat_map(|branch| [branch.from, branch.to]);
            ends.for_each(|address| visit_anywhere(address, Role::Instruction));
        }
        Ok(())
    }
}

impl Session<'_> {
    /// Reads the whole recording. `inspect` sees each block on any thread, and `consume` then sees them in order.
    pub(crate) fn scan<T: Send, E: From<Error>>(
        self,
        inspect: impl Fn(&Block, &mut Scanner) -> Result<T, Error> + Sync,
        mut consume: impl FnMut(Step<T>) -> Result<(), E>,
    ) -> Result<Streamed, E> {
        let Self { reader, mut timeline, locations, progress, .. } = self;
        let mut header = reader.header().clone();
        let workers = Workers::<Memory>::default();
        // Each with a moment that all its records are after.
        let mut waiting = VecDeque::<(Moment, Arc<Block>)>::new();
        let (mut settled, mut floor) = (Moment(0), Moment(0));
        let summary = reader.for_each_batch(|mut batch| {
            timeline.advance(&mut batch, floor)?;
            progress(batch.stored_size());
            waiting.extend(batch.blocks.iter().map(|block| (settled, block.clone())));
            (settled, header) = (batch.settled, batch.header);
            let count = waiting.iter().take_while(|(_, block)| block.latest() <= settled).count();
            let blocks = Vec::from_iter(waiting.drain(..count).map(|(_, block)| block));
            floor = waiting.front().map_or(settled, |&(floor, _)| floor);
            let (timeline, locations) = (&timeline, &locations);
            let inspect = |block: Arc<Block>| {
                workers.with(|memory| {
                    let observer = Observer::new(timeline, locations, memory);
                    let threads = Threads::new(timeline);
                    let found = inspect(
                        &block,
                        &mut Scanner { observer, threads, visited: Visited::default(), stack: Vec::new() },
                    );
                    found.map(|found| (block, found))
                })
            };
            let ready = blocks.into_par_iter().with_max_len(1).map(inspect).collect::<Vec<_>>();
            let ready = ready.into_iter().collect::<Result<_, Error>>()?;
            consume(Step { timeline, header: &header, arrived: &batch.blocks, ready, floor })
        })?;
        timeline.let_go();
        Ok(Streamed { header, summary, files: timeline.files })
    }
}
