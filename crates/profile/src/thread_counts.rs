//! The totals that the kernel reports for each thread as it ends, under `record -s`.

use std::collections::BTreeMap;

use perfx_data::sample::{readings, take_readings};
use perfx_data::{Batch, Error, EventId, Header, Malformed, Record, RecordType};

/// By process and thread, how often each event happened.
#[derive(Clone, Debug, Default)]
pub struct ThreadCounts(pub BTreeMap<(i32, i32), BTreeMap<EventId, u64>>);

impl ThreadCounts {
    pub(crate) fn read(&mut self, batch: &Batch) -> Result<(), Error> {
        for block in &batch.blocks {
            for (offset, record) in block.other_records().filter(|(_, record)| record.kind == RecordType::READ) {
                self.add(block.header(), record).map_err(|cause| block.damaged(offset, cause))?;
            }
        }
        Ok(())
    }

    /// A thread has a record for each CPU.
    fn add(&mut self, header: &Header, record: Record) -> Result<(), Malformed> {
        let (own_event, _) = header.trailer(record)?;
        let Some(format) = header.events().get(own_event.index()).map(|event| event.attr().read_format) else {
            return Ok(());
        };
        let mut fields = record.fields();
        let counts = self.0.entry((fields.i32()?, fields.i32()?)).or_default();
        for reading in readings(take_readings(&mut fields, format)?, format) {
            let event = reading.id.and_then(|id| header.event_of_counter(id)).unwrap_or(own_event);
            let count = counts.entry(event).or_default();
            *count = count.saturating_add(reading.value);
        }
        Ok(())
    }
}
