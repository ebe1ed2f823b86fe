//! Turns a file, a directory or a pipe into batches of whole records.
//!
//! The recorder empties one ring per CPU in turn and calls each pass a round, so records are not in time order, and a
//! round's end is no clean cut. But once round N+1 has ended, nothing older than the end of round N can still come.
//! Each [`Batch`] says how far time is settled in this way. A recording without rounds is one batch.

mod block;
mod framer;
mod open;
mod rounds;
mod source;

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, mpsc};

pub use block::{Block, Moment, Records};
use framer::Framer;
pub use open::FileLayout;
pub use rounds::Rounds;
use source::Source;

use crate::{Error, EventId, Header, RecordType};

/// `PERFILE2` as a little-endian number; read with the other order, it says that everything must be swapped.
pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
pub(crate) const PIPE_HEADER_SIZE: usize = 16;
pub(crate) const FILE_HEADER_SIZE: usize = 104;

/// Smaller batches are not worth waking the workers for, unless someone may be waiting at the end of a pipe.
const SMALLEST_BATCH: usize = 2 << 20;

/// The next part of a recording.
pub struct Batch {
    /// The records, in the file's order. Compressed ones have been inflated.
    pub blocks: Vec<Arc<Block>>,
    /// Every record up to this moment is in this batch or an earlier one. The last batch settles [`Moment::END`].
    pub settled: Moment,
    /// The header as far as it has been read: a pipe can add to it at any point.
    pub header: Arc<Header>,
}

impl Batch {
    /// How many bytes of the input it accounts for.
    pub fn stored_size(&self) -> u64 {
        self.blocks.iter().map(|block| block.stored_size).sum()
    }
}

/// How a recording ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// As its recorder meant it to.
    #[default]
    Whole,
    /// The recorder never wrote the final header.
    Unfinished,
    /// Bytes are missing, from this offset on.
    Cut(u64),
}

/// What was in a recording, counted while it was read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// How many records of each type there were, known or not.
    pub records: BTreeMap<RecordType, u64>,
    /// By event, how many samples it took.
    pub samples: Vec<u64>,
    /// By event, how many samples the recorder says were lost.
    pub lost_samples: BTreeMap<EventId, u64>,
    /// How many records did not fit into their ring.
    pub lost_records: u64,
    /// How many samples name a counter that the header does not list. They are skipped.
    pub orphan_samples: u64,
    /// How it ended.
    pub ending: Ending,
}

impl Summary {
    /// The best count of the samples that are missing. Both kinds of report cover the same losses.
    pub fn total_lost(&self) -> u64 {
        self.lost_samples.values().fold(0, |sum: u64, &count| sum.saturating_add(count)).max(self.lost_records)
    }

    /// What a user should know about the recording's state, a sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(match self.ending {
            Ending::Whole => None,
            Ending::Unfinished => Some("the recording is unfinished: its recorder was killed or still runs".into()),
            Ending::Cut(offset) => Some(format!("the recording is truncated at offset {offset:#x}")),
        });
        warnings.iter_mut().for_each(|warning| *warning += "; all its whole records were read");
        let (lost, kept) = (self.total_lost(), self.samples.iter().sum::<u64>());
        if lost > 0 {
            let share = 100.0 * lost as f64 / (lost as f64 + kept as f64);
            // Only a ring that was full leaves a record of its own.
            let larger = if self.lost_records > 0 { "a larger -m or " } else { "" };
            warnings.push(format!("{lost} samples ({share:.1}%) were lost; record with {larger}a lower -F"));
        }
        if self.orphan_samples > 0 {
            warnings
                .push(format!("{} samples of an event that is not in the header were skipped", self.orphan_samples));
        }
        let unknown = self.records.iter().filter(|(kind, _)| kind.name().is_none() && !framer::is_simpleperf(**kind));
        if let count @ 1.. = unknown.map(|(_, count)| count).sum::<u64>() {
            warnings.push(format!("{count} records of unknown types were skipped"));
        }
        if self.records.contains_key(&RecordType::AUXTRACE) {
            warnings.push("the hardware trace (Intel PT, CoreSight, SPE) is not decoded; the rest was read".into());
        }
        warnings
    }
}

/// An open recording.
pub struct Reader {
    sources: VecDeque<Source>,
    framer: Framer,
    layout: Option<FileLayout>,
    size: Option<u64>,
}

/// Whether a file that starts with these bytes says that it is a recording, of any age or byte order.
pub fn is_recording(start: &[u8]) -> bool {
    [MAGIC.to_le_bytes(), MAGIC.to_be_bytes(), *b"PERFFILE"].iter().any(|magic| start.starts_with(magic))
}

impl Reader {
    /// Opens a file, a named pipe, or a directory that `record --threads` made.
    pub fn open(path: &Path) -> Result<Self, Error> {
        open::path(path)
    }

    /// Reads from a stream, which messages call `name`.
    pub fn from_stream(stream: impl Read + Send + 'static, name: &Path) -> Result<Self, Error> {
        open::stream(Box::new(stream), name.into())
    }

    /// The header. In a pipe it is whole up to the first sample.
    pub fn header(&self) -> &Arc<Header> {
        self.framer.header()
    }

    /// Where a file keeps its records; a pipe has no such layout.
    pub fn file_layout(&self) -> Option<FileLayout> {
        self.layout
    }

    /// How many bytes of records are stored, where that is known. [`Batch::stored_size`] adds up to it.
    pub fn stored_size(&self) -> Option<u64> {
        self.size
    }

    /// Takes in a little more. Returns false at the end.
    fn advance(&mut self) -> Result<bool, Error> {
        let Some(source) = self.sources.front_mut() else { return Ok(false) };
        if !source.advance(&mut self.framer)? {
            self.sources.pop_front();
        }
        Ok(true)
    }

    fn next_batch(&mut self) -> Result<Batch, Error> {
        let smallest = if self.size.is_some() { SMALLEST_BATCH } else { 0 };
        while !self.framer.has_batch(smallest) {
            if !self.advance()? {
                self.framer.settle_all();
            }
        }
        Ok(self.framer.take_batch())
    }

    /// Gives every batch to `consume`, while another thread reads the next.
    pub fn for_each_batch<E: From<Error>>(
        mut self,
        mut consume: impl FnMut(Batch) -> Result<(), E>,
    ) -> Result<Summary, E> {
        let (sender, receiver) = mpsc::sync_channel(0);
        // Not a scoped thread: when `consume` fails, nobody should wait for a read from a pipe to return.
        let reading = std::thread::spawn(move || {
            loop {
                let batch = self.next_batch();
                let is_last = !batch.as_ref().is_ok_and(|batch| batch.settled != Moment::END);
                if sender.send(batch).is_err() || is_last {
                    return self.framer.into_summary();
                }
            }
        });
        for batch in receiver {
            consume(batch?)?;
        }
        Ok(reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn larger_rings_are_advised_only_if_one_was_full() {
        let dropped = Summary { samples: vec![99], lost_samples: [(EventId(0), 1)].into(), ..Summary::default() };
        assert_eq!(dropped.warnings(), ["1 samples (1.0%) were lost; record with a lower -F"]);
        let overflowed = Summary { lost_records: 1, ..dropped };
        assert!(overflowed.warnings()[0].ends_with("a larger -m or a lower -F"));
    }
}
