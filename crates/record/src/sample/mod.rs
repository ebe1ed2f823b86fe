//! Sampling: events that write records into rings, and live batches of whole records out of them.
//!
//! [`Sampling`] holds the options that shape samples. A `Sampler` opens the events with them, and drains the rings. It
//! knows nothing of files.

mod attributes;
mod duplicates;
mod options;
mod registers;
mod ring;
mod ring_size;
mod sampler;
mod sleepers;
mod stack_copy;

pub use options::{CallGraph, Rate, Sampling, highest_frequency, parse_branch_filter};
pub use registers::parse_registers;
pub(crate) use sampler::Sampler;
pub(crate) use sleepers::EVERY_THREAD;
