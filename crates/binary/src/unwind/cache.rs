//! One worker's memory of the rules that it has asked for.

use hashbrown::HashMap;

use super::Rule;
use crate::FileOffset;

/// Rules, and their absence, by image and offset. It grows with the distinct addresses that stacks pass through.
///
/// Those have only a few hundred rules among them, so each is stored once, and the whole stays in the CPU's cache.
#[derive(Default)]
pub struct RuleCache {
    by_place: HashMap<Place, u32>,
    rules: Vec<Option<Rule>>,
    numbers: HashMap<Option<Rule>, u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
struct Place(FileOffset, u32);

impl RuleCache {
    /// The rule at an offset of the image that the caller numbers `image`. Only the first request calls `find`.
    #[inline]
    pub fn get(&mut self, image: u32, offset: FileOffset, find: impl FnOnce() -> Option<Rule>) -> Option<&Rule> {
        let place = Place(offset, image);
        let number = self.by_place.get(&place).copied().unwrap_or_else(|| self.add(place, find()));
        self.rules[number as usize].as_ref()
    }

    #[cold]
    fn add(&mut self, place: Place, rule: Option<Rule>) -> u32 {
        let number = *self.numbers.entry(rule).or_insert_with_key(|rule| {
            self.rules.push(rule.clone());
            self.rules.len() as u32 - 1
        });
        self.by_place.insert(place, number);
        number
    }
}
