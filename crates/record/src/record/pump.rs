//! The loop that keeps the rings empty, and hands their records to the sink.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Recording;
use super::sink::Message;
use crate::Supervisor;
use crate::sample::Sampler;

/// The longest that a sample stays in a ring, and so the most that a killed recorder loses.
const TICK: Duration = Duration::from_millis(100);
/// The same where a reader asks for them.
const SLOW_TICK: Duration = Duration::from_secs(10);

pub struct Pump<'a> {
    pub sampler: &'a mut Sampler,
    pub messages: SyncSender<Message>,
    /// Buffers that the sink is done with. The first says that it has written what was there before.
    pub spare: Receiver<Vec<u8>>,
    /// How often the rings are emptied each time.
    pub passes: usize,
}

impl Pump<'_> {
    /// If the sink ends first, so does this, and the sink tells why.
    pub fn run(mut self, supervisor: &mut Supervisor, recording: &Recording) -> Result<()> {
        if !self.await_sink() {
            return Ok(());
        }
        if !recording.supervision.starts_disabled() {
            self.sampler.start_sampling()?;
        }
        supervisor.start(self.sampler.counters())?;
        let mut is_heard = self.send(Message::Begun) && (!recording.sampling.off_cpu || self.pass_round(Vec::new()));
        let storage = &recording.storage;
        let next_due = || storage.switch_every.and_then(|period| Instant::now().checked_add(period));
        let (mut next_switch, interval) = (next_due(), if recording.on_demand { SLOW_TICK } else { TICK });
        while is_heard {
            let tick = Instant::now() + interval;
            let news = self.sampler.wait(supervisor, next_switch.map_or(tick, |due| due.min(tick)))?;
            if news.stop {
                break;
            }
            if next_switch.is_some_and(|due| due <= Instant::now()) || news.switch_output && storage.switch_on_signal {
                next_switch = next_due();
                let batch = self.everything()?;
                is_heard = self.send(Message::Round(batch)) && self.send(Message::Switch);
            } else {
                is_heard = (0..self.passes).all(|_| self.pass_round(self.spare.try_recv().unwrap_or_default()));
            }
        }
        self.sampler.stop()?;
        let mut batch = self.everything()?;
        self.sampler.report_losses(&mut batch);
        self.send(Message::Round(batch));
        Ok(())
    }

    /// Drains while the sink reads `/proc`. False if the sink has failed.
    fn await_sink(&mut self) -> bool {
        loop {
            match self.spare.recv_timeout(TICK / 10) {
                Err(RecvTimeoutError::Timeout) => self.pass_round(Vec::new()),
                answer => return answer.is_ok(),
            };
        }
    }

    /// False once the sink has ended, because it is full or has failed.
    fn send(&self, message: Message) -> bool {
        self.messages.send(message).is_ok()
    }

    fn pass_round(&mut self, mut batch: Vec<u8>) -> bool {
        self.sampler.take(&mut batch);
        self.send(Message::Round(batch))
    }

    fn everything(&mut self) -> Result<Vec<u8>> {
        let mut batch = Vec::new();
        self.sampler.snapshot(&mut batch)?;
        self.sampler.take(&mut batch);
        Ok(batch)
    }
}
