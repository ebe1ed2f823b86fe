//! From sampled registers and a copy of the stack to the chain of callers, for x86-64 and arm64 on any host.
//!
//! [`UnwindTables`] turns an address of one image into a [`Rule`]. That is slow, so each worker keeps the answers
//! in a [`RuleCache`]. [`unwind`] applies rules, which it gets through [`ProcessCode`], and knows nothing of images
//! or recordings. Where it cannot go on it says [`Stack::Cut`]: it never searches the stack for likely addresses.

mod cache;
mod go;
mod idioms;
mod machine;
mod mend;
mod rule;
mod tables;
mod walk;

pub use cache::RuleCache;
pub use machine::Registers;
pub use mend::{Mended, mend};
pub use rule::{Cfa, Rule};
pub use tables::UnwindTables;
pub use walk::{Frame, Place, ProcessCode, Stack, unwind};
