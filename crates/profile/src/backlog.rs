//! The blocks that wait for the timeline to catch up with them.

use std::sync::Arc;

use perfx_data::{Block, Moment};

/// Blocks with records beyond the settled moment.
#[derive(Default)]
pub(crate) struct Backlog {
    /// Each with a moment that its recorder promised all its records to be after.
    waiting: Vec<(Moment, Arc<Block>)>,
    settled: Moment,
}

impl Backlog {
    /// No sample before this moment is still to be looked up.
    pub fn horizon(&self) -> Moment {
        self.waiting.first().map_or(self.settled, |&(floor, _)| floor)
    }

    /// Adds a batch's blocks, and returns all that it settles, in the file's order.
    pub fn advance(&mut self, blocks: impl Iterator<Item = Arc<Block>>, settled: Moment) -> Vec<Arc<Block>> {
        let floor = std::mem::replace(&mut self.settled, settled);
        self.waiting.extend(blocks.map(|block| (floor, block)));
        self.waiting.extract_if(.., |(_, block)| block.latest() <= settled).map(|(_, block)| block).collect()
    }

    /// Every record up to this moment is in a block that has been returned.
    pub fn complete_until(&self) -> Option<Moment> {
        let before = |(_, block): &(_, Arc<Block>)| block.earliest().0.checked_sub(1).map(Moment);
        self.waiting.iter().map(before).chain([Some(self.settled)]).min()?
    }
}
