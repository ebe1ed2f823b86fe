//! The thread that takes rounds of records, accounts for them, and writes them.

use std::sync::mpsc::{Receiver, Sender};

use anyhow::Result;
use perfx_data::features::{self, SampleTimes};
use perfx_data::sideband::Sideband;
use perfx_data::{Header, Record, RecordType};

use super::Summary;
use super::hits::Hits;
use super::keeper::Keeper;
use super::output::Files;
use super::rewriter::Rewriter;
use super::tasks::Tasks;

pub enum Message {
    /// The workload runs, so the recording is worth keeping.
    Begun,
    /// Whole records: all that the rings held at one moment.
    Round(Vec<u8>),
    /// End the file and start another.
    Switch,
}

pub struct Sink<'a> {
    header: Header,
    files: Files<'a>,
    tasks: Tasks<'a>,
    keeper: Keeper<'a>,
    rewriter: Option<Rewriter>,
    hits: Hits,
    /// False where samples come long after the records around them, so that readers must sort the whole file.
    marks_rounds: bool,
    has_begun: bool,
    /// Whether the last round was empty.
    was_idle: bool,
    summary: Summary,
    /// The kernel reports losses both in the rings and by counter. This is the latter sum.
    lost_by_counter: u64,
    /// Of the present file.
    times: Option<SampleTimes>,
}

impl<'a> Sink<'a> {
    pub fn new(
        header: Header,
        files: Files<'a>,
        tasks: Tasks<'a>,
        keeper: Keeper<'a>,
        rewriter: Option<Rewriter>,
        marks_rounds: bool,
    ) -> Self {
        let (hits, summary) = (Hits::new(keeper.policy()), Summary::default());
        Self {
            header,
            files,
            tasks,
            keeper,
            rewriter,
            hits,
            marks_rounds,
            has_begun: false,
            was_idle: true,
            summary,
            lost_by_counter: 0,
            times: None,
        }
    }

    /// Works until `inbox` closes or the file is full. Buffers go back through `spare`, the first to say "ready".
    pub fn run(mut self, inbox: Receiver<Message>, spare: Sender<Vec<u8>>) -> Result<Summary> {
        let received = self.receive(inbox, spare);
        if !self.has_begun {
            self.files.discard();
            return received.map(|()| self.summary);
        }
        let finished = self.finish_file();
        self.keeper.finish();
        received.and(finished)?;
        let in_rings = self.summary.lost;
        Ok(Summary { lost: in_rings.max(self.lost_by_counter), overflowed: in_rings > 0, ..self.summary })
    }

    fn receive(&mut self, inbox: Receiver<Message>, spare: Sender<Vec<u8>>) -> Result<()> {
        self.write_what_was_there()?;
        let _ = spare.send(Vec::new());
        for message in inbox {
            match message {
                Message::Begun => {
                    self.files.commit()?;
                    self.has_begun = true;
                }
                Message::Switch => {
                    self.flush()?;
                    self.switch()?;
                }
                Message::Round(batch) => {
                    let mut batch = self.rewrite(batch)?;
                    self.write_round(&batch)?;
                    let may_end = self.has_begun && !batch.is_empty();
                    batch.clear();
                    let _ = spare.send(batch);
                    if may_end && self.files.has_reached_limit() {
                        return Ok(());
                    }
                    if may_end && self.files.is_due_to_switch() {
                        self.switch()?;
                    }
                }
            }
        }
        self.flush()
    }

    fn rewrite(&mut self, round: Vec<u8>) -> Result<Vec<u8>> {
        match &mut self.rewriter {
            Some(rewriter) => rewriter.rewrite(round, &self.header),
            None => Ok(round),
        }
    }

    /// Writes the records that wait for another round.
    fn flush(&mut self) -> Result<()> {
        let rest = self.rewrite(Vec::new())?;
        if rest.is_empty() { Ok(()) } else { self.write_round(&rest) }
    }

    fn write_what_was_there(&mut self) -> Result<()> {
        let records = self.tasks.describe(&self.header, !self.has_begun);
        // By the time of a later file, the unwinder knows all this, and more.
        let records = if self.has_begun { records } else { self.rewrite(records)? };
        self.write_round(&records)
    }

    fn write_round(&mut self, batch: &[u8]) -> Result<()> {
        // The first empty round settles the one before it, which a reader at the end of a pipe is waiting for.
        if std::mem::replace(&mut self.was_idle, batch.is_empty()) && batch.is_empty() {
            return Ok(());
        }
        self.observe(batch);
        self.files.write(|writer| {
            writer.write_records(batch)?;
            if self.marks_rounds { writer.write_marker(RecordType::FINISHED_ROUND) } else { Ok(()) }
        })
    }

    fn observe(&mut self, records: &[u8]) {
        for record in Record::all(records, self.header.order) {
            if record.kind == RecordType::SAMPLE {
                let Ok(Some(sample)) = self.header.sample(record) else { continue };
                self.summary.samples += 1;
                if let Some(time) = sample.time() {
                    let times = self.times.get_or_insert(SampleTimes { first: time, last: time });
                    (times.first, times.last) = (times.first.min(time), times.last.max(time));
                }
                self.hits.add_sample(&sample);
                continue;
            }
            self.summary.throttled += u64::from(record.kind == RecordType::THROTTLE);
            match Sideband::parse(record) {
                Ok(Some(Sideband::Lost { records, .. })) => self.summary.lost += records,
                Ok(Some(Sideband::LostSamples(count))) => self.lost_by_counter += count,
                Ok(Some(Sideband::Mmap(mapping))) => self.hits.add_mapping(&mapping),
                Ok(Some(Sideband::Fork { task, already_ran: false })) => self.hits.add_fork(task.pid, task.parent_pid),
                _ => {}
            }
        }
        self.hits.end_round(|file| self.keeper.keep(file));
    }

    fn finish_file(&mut self) -> Result<()> {
        self.header.build_ids = self.keeper.build_ids();
        self.header.features.set(features::SAMPLE_TIME, &self.times.take().unwrap_or_default());
        self.summary.path = self.files.finish(&self.header)?;
        self.summary.size = self.files.total_size();
        Ok(())
    }

    fn switch(&mut self) -> Result<()> {
        self.finish_file()?;
        self.files.start_next(&self.header)?;
        self.write_what_was_there()
    }
}
