//! Keeps a thread from being sampled twice.
//!
//! A thread that starts while we attach may or may not have inherited its parent's counters, and the kernel does not
//! tell. So it gets its own, and for each thread, event and CPU only the first counter that is heard from counts.

use foldhash::HashMap;
use perfx_data::sideband::Sideband;
use perfx_data::{EventId, Header, Record, RecordType};

#[derive(Default)]
pub struct Duplicates {
    /// By thread: the id of the counter that counts, for each ring and event.
    chosen: HashMap<i32, HashMap<(usize, EventId), u64>>,
}

impl Duplicates {
    /// Whether a record from a ring repeats what another counter reports.
    pub fn is_duplicate(&mut self, header: &Header, ring: usize, record: Record) -> bool {
        let origin = match record.kind {
            RecordType::SAMPLE => header.sample(record).ok().flatten().map(|sample| (sample.event, sample.head())),
            RecordType::LOST | RecordType::LOST_SAMPLES => None,
            _ => header.trailer(record).ok(),
        };
        let Some((event, head)) = origin else { return false };
        if *self.chosen.entry(head.tid).or_default().entry((ring, event)).or_insert(head.id) != head.id {
            return true;
        }
        // An id that is used again belongs to a thread with other counters.
        if let Ok(Some(Sideband::Fork { task, .. })) = Sideband::parse(record) {
            self.chosen.remove(&task.tid);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use perfx_data::sample::{Head, Tail, write_sample};
    use perfx_data::{Attr, SampleType};

    use super::*;

    #[test]
    fn the_first_counter_of_each_thread_and_ring_counts() {
        let attr = Attr { sample_type: SampleType::TID | SampleType::ID, ..Attr::default() };
        let mut header = Header::default();
        header.add_event(attr, vec![1, 2], None).unwrap();
        let mut duplicates = Duplicates::default();
        let verdicts = [(7, 0, 1), (7, 0, 2), (7, 0, 1), (8, 0, 2), (7, 1, 2)].map(|(tid, ring, id)| {
            let mut bytes = Vec::new();
            write_sample(&attr, &Head { tid, id, ..Head::default() }, &Tail::default(), &mut bytes);
            duplicates.is_duplicate(&header, ring, Record::first(&bytes, header.order).unwrap())
        });
        assert_eq!(verdicts, [false, true, false, false, false]);
    }
}
