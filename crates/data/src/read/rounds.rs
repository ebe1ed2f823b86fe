//! Batches straight from a recorder's rings.

use std::path::Path;
use std::sync::Arc;

use super::block::Origin;
use super::framer::{Framer, Kind};
use super::source::{Pool, Storage};
use super::{Batch, Ending};
use crate::record::write_record;
use crate::{Error, Header, RecordType};

/// Makes a batch of each round, without copying it.
pub struct Rounds {
    framer: Framer,
    origin: Origin,
    pool: Pool,
}

impl Rounds {
    /// For the records of these events.
    pub fn new(header: Header) -> Self {
        let origin = Origin { path: Path::new("the kernel's buffer").into(), offset: 0, inflated: false };
        Self { framer: Framer::new(header, Ending::Whole, Kind::Pipe), origin, pool: Pool::default() }
    }

    /// Takes the whole records of one round. An empty round settles all before it.
    pub fn push(&mut self, mut round: Vec<u8>) -> Result<Batch, Error> {
        write_record(RecordType::FINISHED_ROUND, 0, &mut round, |_| {});
        let mut rest = 0..round.len();
        let storage = Arc::new(Storage::Buffer(round, self.pool.clone()));
        while let (size @ 1.., _) = self.framer.frame(&storage, rest.clone(), self.origin.plus(rest.start))? {
            rest.start += size;
        }
        Ok(self.framer.take_batch())
    }

    /// The memory of a round whose blocks have all been dropped.
    pub fn spare(&self) -> Option<Vec<u8>> {
        self.pool.lock().ok()?.pop()
    }
}
