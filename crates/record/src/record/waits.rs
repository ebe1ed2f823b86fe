//! Makes a sample of each time that a thread is off its CPU.
//!
//! The kernel samples a thread as it leaves, says whether it was preempted, and says when it is back. The sample is
//! held until then, and written with that time, and with the length of the wait as its period. Records must come in
//! time order. A wait whose end was lost is dropped, since its length is unknown.

use foldhash::{HashMap, HashSet};
use perfx_data::record::{misc, set_misc};
use perfx_data::sample::{Head, write_sample};
use perfx_data::sideband::{Comm, Sideband, Switch};
use perfx_data::{EventId, Header, Record, RecordType};

use crate::sample::EVERY_THREAD;

struct Wait {
    /// The sample that began it.
    sample: Vec<u8>,
    preempted: bool,
}

pub struct Waits {
    event: EventId,
    /// By thread.
    open: HashMap<i32, Wait>,
    /// Where whole CPUs are watched, a thread is seen to leave once more after its exit, for good.
    exited: HashSet<i32>,
    spare: Vec<Vec<u8>>,
}

impl Waits {
    /// `None` unless the recording has the event of waits.
    pub fn of(header: &Header) -> Option<Self> {
        let event = header.event_ids().find(|&event| header.event(event).is_waits())?;
        Some(Self { event, open: HashMap::default(), exited: HashSet::default(), spare: Vec::new() })
    }

    /// Appends what a record comes to: itself, nothing, or the waits that it ends.
    pub fn pass(&mut self, header: &Header, record: Record, out: &mut Vec<u8>) {
        if record.kind == RecordType::SAMPLE {
            match header.sample(record).ok().flatten() {
                Some(sample) if sample.event == self.event => return self.begin(sample.pid_tid().1, record),
                _ => return out.extend(record.bytes),
            }
        }
        match Sideband::parse(record).ok().flatten() {
            Some(Sideband::Switch(switch)) => {
                if let Some((_, head)) = header.trailer(record).ok().filter(|(event, _)| *event == self.event) {
                    return self.switch(header, switch, head, out);
                }
            }
            Some(Sideband::Exit(task)) => {
                self.open.remove(&task.tid);
                self.exited.insert(task.tid);
            }
            Some(Sideband::Fork { task, .. }) => _ = self.exited.remove(&task.tid),
            // A thread that starts a program takes over the id of the first, which has exited.
            Some(Sideband::Comm(Comm { tid, exec: true, .. })) => _ = self.exited.remove(&tid),
            _ => {}
        }
        out.extend(record.bytes);
    }

    fn begin(&mut self, tid: i32, record: Record) {
        // Thread 0 is an idle CPU, and -1 has been reaped.
        if tid > 0 && !self.exited.contains(&tid) {
            let mut sample = self.spare.pop().unwrap_or_default();
            record.bytes.clone_into(&mut sample);
            self.open.insert(tid, Wait { sample, preempted: false });
        }
    }

    fn switch(&mut self, header: &Header, switch: Switch, Head { tid, time, .. }: Head, out: &mut Vec<u8>) {
        if switch.out {
            self.open.entry(tid).and_modify(|wait| wait.preempted = switch.preempted);
        } else if tid == EVERY_THREAD {
            let mut threads = Vec::from_iter(self.open.keys().copied());
            threads.sort_unstable();
            threads.into_iter().for_each(|tid| self.end(header, tid, time, out));
        } else {
            self.end(header, tid, time, out);
        }
    }

    fn end(&mut self, header: &Header, tid: i32, time: u64, out: &mut Vec<u8>) {
        let Some(wait) = self.open.remove(&tid) else { return };
        let sample = Record::all(&wait.sample, header.order).find_map(|record| header.sample(record).ok()?);
        if let Some((sample, tail)) = sample.and_then(|sample| Some((sample, sample.tail().ok()?))) {
            let (head, start) = (sample.head(), out.len());
            write_sample(sample.attr, &Head { time, period: time.saturating_sub(head.time), ..head }, &tail, out);
            set_misc(&mut out[start..], head.mode as u16 | if wait.preempted { misc::WAIT_PREEMPTED } else { 0 });
        }
        self.spare.push(wait.sample);
    }
}

#[cfg(test)]
mod tests {
    use perfx_data::attr::{kind, software};
    use perfx_data::sample::Tail;
    use perfx_data::sideband::Task;
    use perfx_data::{Attr, AttrFlags, Event, SampleType};

    use super::*;

    #[test]
    fn a_wait_runs_from_leaving_to_coming_back_or_to_the_end() {
        let sample_type = SampleType::TID | SampleType::TIME | SampleType::PERIOD;
        let (kind, config, flags) = (kind::SOFTWARE, software::CONTEXT_SWITCHES, AttrFlags::SAMPLE_ID_ALL);
        let attr = Attr { kind, config, sample_type, flags, ..Attr::default() };
        let mut header = Header::default();
        header.add_event(attr, vec![1], Some(Event::WAITS.into())).unwrap();
        let mut records = Vec::new();
        let script = [
            (1, 10, "sleeps"),
            (0, 11, "sleeps"),
            (2, 12, "is preempted"),
            (1, 20, "is back"),
            (2, 25, "is back"),
            (2, 30, "sleeps"),
            (2, 40, "sleeps"),
            (1, 41, "exits"),
            (1, 42, "sleeps"),
            (EVERY_THREAD, 100, "is back"),
        ];
        for (tid, time, act) in script {
            let head = Head { tid, time, ..Head::default() };
            let switch = Switch { out: act != "is back", preempted: act == "is preempted", other: None };
            if act == "exits" {
                Sideband::Exit(Task { pid: 0, parent_pid: 0, tid, parent_tid: 0, time }).write(
                    &attr,
                    &head,
                    &mut records,
                );
                continue;
            } else if switch.out {
                write_sample(&attr, &head, &Tail::default(), &mut records);
            }
            Sideband::Switch(switch).write(&attr, &head, &mut records);
        }
        let (mut waits, mut out) = (Waits::of(&header).unwrap(), Vec::new());
        Record::all(&records, header.order).for_each(|record| waits.pass(&header, record, &mut out));
        let samples = Record::all(&out, header.order).filter(|record| record.kind != RecordType::EXIT).map(|record| {
            let head = header.sample(record).unwrap().unwrap().head();
            (head.tid, head.time, head.period, record.misc & misc::WAIT_PREEMPTED != 0)
        });
        assert_eq!(Vec::from_iter(samples), [(1, 20, 10, false), (2, 25, 13, true), (2, 100, 60, false)]);
    }
}
