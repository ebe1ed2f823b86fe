//! One worker's memory of the rules that it has asked for.

use hashbrown::HashMap;

use super::Rule;
use crate::FileOffset;

/// Rules, and their absence, by image and offset. It grows with the distinct addresses that stacks pass through.
#[derive(Default)]
pub struct RuleCache(HashMap<(u32, FileOffset), Option<Rule>>);

impl RuleCache {
    /// The rule at an offset of the image that the caller numbers `image`. Only the first request calls `find`.
    #[inline]
    pub fn get(&mut self, image: u32, offset: FileOffset, find: impl FnOnce() -> Option<Rule>) -> Option<&Rule> {
        self.0.entry((image, offset)).or_insert_with(find).as_ref()
    }
}
