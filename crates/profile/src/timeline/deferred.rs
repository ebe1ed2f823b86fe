//! The user halves of call chains that the kernel records later, when the thread returns to user space.
//!
//! Such a sample holds a cookie in place of its user frames. Time does not count as settled beyond a sample that still
//! waits for them, so whoever looks at a sample finds its chain here.

use foldhash::HashMap;
use perfx_data::sample::context;
use perfx_data::sideband::Sideband;
use perfx_data::{AttrFlags, Batch, Block, Error, Moment, RecordType};

/// A thread may never return. Once this many bytes of records wait for one, its samples keep only their kernel frames.
const MOST_HELD_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(crate) struct Deferred {
    /// By thread id and cookie, when a chain was recorded, and its addresses.
    chains: HashMap<(i32, u64), (Moment, Vec<u64>)>,
    /// The samples that wait, each with its thread id and how many bytes had been read before it.
    waiting: Vec<(Moment, i32, usize)>,
    /// When threads left the kernel or ended, as far as that is not yet settled.
    returns: Vec<(Moment, i32)>,
    bytes_read: usize,
    settled: Moment,
}

impl Deferred {
    /// The user frames for a sample's cookie, leaf first.
    pub fn chain(&self, tid: i32, cookie: u64) -> Option<&[u64]> {
        self.chains.get(&(tid, cookie)).map(|(_, chain)| &chain[..])
    }

    /// Takes in a batch, and lowers what it settles. No sample before `horizon` will be looked up again.
    pub fn advance(&mut self, batch: &mut Batch, horizon: Moment) -> Result<(), Error> {
        if !batch.header.events().iter().any(|event| event.attr().flags.contains(AttrFlags::DEFER_CALLCHAIN)) {
            return Ok(());
        }
        self.chains.retain(|_, (moment, _)| *moment >= horizon);
        batch.blocks.iter().try_for_each(|block| self.read(block))?;
        let mut last_return = HashMap::<i32, Moment>::default();
        for (moment, tid) in self.returns.extract_if(.., |(moment, _)| *moment <= batch.settled) {
            last_return.entry(tid).and_modify(|last| *last = moment.max(*last)).or_insert(moment);
        }
        self.waiting.retain(|&(moment, tid, position)| {
            last_return.get(&tid).is_none_or(|&last| last < moment) && self.bytes_read - position < MOST_HELD_BYTES
        });
        if let Some((oldest, ..)) = self.waiting.iter().min().filter(|_| batch.settled != Moment::END) {
            batch.settled = batch.settled.min(Moment(oldest.0.saturating_sub(1))).max(self.settled);
        }
        self.settled = batch.settled;
        Ok(())
    }

    fn read(&mut self, block: &Block) -> Result<(), Error> {
        for (offset, record) in block.records() {
            let damaged = |cause| block.damaged(offset, cause);
            if let Some(sample) = block.sample(record) {
                if context::cookie(sample.callchain().map_err(damaged)?.iter()).is_some() {
                    self.waiting.push((block.moment(offset, sample.time()), sample.pid_tid().1, self.bytes_read));
                }
            } else if matches!(record.kind, RecordType::CALLCHAIN_DEFERRED | RecordType::EXIT) {
                let (moment, trailer) = block.trailer(offset, record)?;
                self.returns.push((moment, trailer.tid));
                if let Some(Sideband::DeferredChain { cookie, chain }) = Sideband::parse(record).map_err(damaged)? {
                    self.chains.insert((trailer.tid, cookie), (moment, chain.iter().collect()));
                }
            }
        }
        self.bytes_read += block.bytes().len();
        Ok(())
    }
}
