//! Turns stack copies into call chains while a recorder runs.
//!
//! A sample's code may have been mapped on another CPU, whose ring is read later. So records wait until their time is
//! settled, and then leave in time order. One thread does it all: a sample takes a few microseconds.

use std::sync::Arc;

use perfx_binary::Locator;
use perfx_data::{AttrFlags, Block, Error, Header, Malformed, Moment, Record, Rounds, Sample};

use crate::chains::write_with_chain;
use crate::location::Locations;
use crate::observer::{Memory, Observer, Threads};
use crate::timeline::View;
use crate::{Detail, Files, Lookup, Timeline};

/// Takes a recorder's rounds, and gives their records back without the stack copies that are not to be stored.
pub struct Unwinder {
    rounds: Rounds,
    stored: Header,
    timeline: Timeline,
    locations: Locations,
    memory: Memory,
    /// The records beyond the settled moment, each by its block and offset.
    waiting: Vec<(Moment, Arc<Block>, u32)>,
    settled: Moment,
    words: Vec<u64>,
    rewritten: Vec<u8>,
}

impl Unwinder {
    /// `taken` has the events as the kernel has them, and `stored` has the same events as the file will.
    pub fn new(taken: Header, stored: Header, locator: Locator) -> Self {
        let lookup = Lookup { locator, written: None, detail: Detail::default() };
        Self {
            rounds: Rounds::new(taken),
            timeline: Timeline::new(Files::new(lookup, &stored)),
            stored,
            locations: Locations::default(),
            memory: Memory::default(),
            waiting: Vec::new(),
            settled: Moment(0),
            words: Vec::new(),
            rewritten: Vec::new(),
        }
    }

    /// Takes one round, and visits the records that it settles. An empty round settles all.
    pub fn push(&mut self, round: Vec<u8>, mut visit: impl FnMut(Record)) -> Result<(), Error> {
        let mut batch = self.rounds.push(round)?;
        let horizon = std::mem::replace(&mut self.settled, batch.settled);
        self.timeline.advance(&mut batch, horizon)?;
        batch.blocks.iter().try_for_each(|block| self.enqueue(block))?;
        let Self { stored, timeline, locations, memory, waiting, settled, words, rewritten, .. } = self;
        waiting.sort_by_key(|&(moment, ..)| moment);
        let ready = waiting.partition_point(|(moment, ..)| moment <= settled);
        let mut observer = Observer::new(timeline, locations, memory);
        let mut threads = Threads::new(timeline);
        for (moment, block, offset) in waiting.drain(..ready) {
            let Some(record) = block.record_at(offset) else { continue };
            let sample = block.sample(record).map(|sample| (sample, stored.event(sample.event).attr()));
            match sample.filter(|(sample, attr)| sample.attr.has_stack_copies() && !attr.has_stack_copies()) {
                None => visit(record),
                Some((sample, attr)) => {
                    words.clear();
                    rewritten.clear();
                    read_stack(&mut observer, &sample, threads.view(sample.pid_tid(), moment), words)
                        .and_then(|()| write_with_chain(&sample, words, attr, rewritten))
                        .map_err(|cause| block.damaged(offset, cause))?;
                    Record::all(rewritten, stored.order).for_each(&mut visit);
                }
            }
        }
        Ok(())
    }

    fn enqueue(&mut self, block: &Arc<Block>) -> Result<(), Error> {
        for (offset, record) in block.records().filter(|(_, record)| record.kind.is_kernel()) {
            let moment = match block.sample(record) {
                Some(sample) => block.moment(offset, sample.time()),
                None => block.trailer(offset, record)?.0,
            };
            // The reader takes no time from records of unknown types, so theirs might never be settled.
            self.waiting.push((moment.min(block.latest()), block.clone(), offset));
        }
        Ok(())
    }

    /// The memory of a round that is done with.
    pub fn spare(&self) -> Option<Vec<u8>> {
        self.rounds.spare()
    }
}

/// Unwinds all of the user's stack, or, where the kernel has followed frame pointers, what that missed.
fn read_stack(observer: &mut Observer, sample: &Sample, view: &View, words: &mut Vec<u64>) -> Result<(), Malformed> {
    if sample.attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER) {
        observer.read_stack(sample, view, words)
    } else {
        observer.read_mended_stack(sample, view, words)
    }
}
