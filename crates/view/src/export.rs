//! Profiles in the formats of other tools.
//!
//! [`folded`] and [`pprof`] take folded profiles. [`parquet`], [`firefox`] and [`json`] keep each sample, and take the
//! slices of a stream. All but the last take several recordings in turn. Whatever a format numbers is numbered in the
//! order of its first use, since the session's own ids depend on the number of threads.

pub mod firefox;
pub mod folded;
pub mod json;
pub mod parquet;
pub mod pprof;

use std::hash::Hash;

use foldhash::HashMap;
use perfx_binary::BuildId;
use perfx_profile::CodeFile;

/// What the periods of the chosen samples measure.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quantity {
    /// The event's name.
    pub event: String,
    /// Whether they are nanoseconds.
    pub is_time: bool,
}

/// Gives equal values the same number, counting from 0.
pub(crate) struct Numbering<T> {
    numbers: HashMap<T, u32>,
    /// By number.
    pub values: Vec<T>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { numbers: HashMap::default(), values: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    #[inline]
    pub fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

/// The build id that the recording gives a file, or else that of the file which named its functions.
fn build_id(file: &CodeFile) -> Option<BuildId> {
    file.image().and_then(|image| image.build_id().cloned()).or_else(|| file.build_id().map(BuildId::unpadded))
}

/// The formats have no unsigned numbers.
fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
