//! How many threads were running at each moment, from the records of context switches.
//!
//! Threads are followed by their ids. A bare counter would drift with every record that is lost.

use foldhash::HashSet;
use perfx_data::sideband::Sideband;
use perfx_data::{Batch, Error, Moment, RecordType};

#[derive(Default)]
pub(crate) struct Parallelism {
    /// Beyond the settled moment: when a thread starts or stops running.
    pending: Vec<(Moment, i32, bool)>,
    running: HashSet<i32>,
    /// The count from each moment on.
    steps: Vec<(Moment, u32)>,
}

impl Parallelism {
    /// Applies what a batch settles. No moment before `horizon` will be asked for again.
    pub fn advance(&mut self, batch: &Batch, horizon: Moment) -> Result<(), Error> {
        use RecordType as Type;
        for block in &batch.blocks {
            for (offset, record) in block.other_records() {
                if !matches!(record.kind, Type::SWITCH | Type::SWITCH_CPU_WIDE | Type::COMM | Type::EXIT) {
                    continue;
                }
                let (moment, trailer) = block.trailer(offset, record)?;
                let (tid, runs) = match Sideband::parse(record).map_err(|cause| block.damaged(offset, cause))? {
                    Some(Sideband::Switch(switch)) => (trailer.tid, !switch.out),
                    // A workload is already on its CPU when the recording starts, and nothing is switched out at exit.
                    Some(Sideband::Comm(comm)) if comm.exec => (comm.tid, true),
                    Some(Sideband::Exit(task)) => (task.tid, false),
                    _ => continue,
                };
                // 0 is the idle task, and -1 a thread that has given up its id.
                self.pending.extend((tid > 0).then_some((moment, tid, runs)));
            }
        }
        let forgotten = self.steps.partition_point(|&(start, _)| start <= horizon).saturating_sub(1);
        self.steps.drain(..forgotten);
        self.pending.sort_by_key(|&(moment, ..)| moment);
        let settled = self.pending.partition_point(|&(moment, ..)| moment <= batch.settled);
        for (moment, tid, runs) in self.pending.drain(..settled) {
            _ = if runs { self.running.insert(tid) } else { self.running.remove(&tid) };
            let moment = self.steps.last().map_or(moment, |&(latest, _)| moment.max(latest));
            self.steps.push((moment, self.running.len() as u32));
        }
        Ok(())
    }

    /// The count at the moment of a sample, whose own thread was running whatever the records say.
    #[inline]
    pub fn at(&self, moment: Moment) -> u32 {
        let before = &self.steps[..self.steps.partition_point(|&(start, _)| start <= moment)];
        before.last().map_or(1, |&(_, count)| count.max(1))
    }
}
