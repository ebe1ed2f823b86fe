//! The perf.data format, read and written.
//!
//! A [`Reader`] turns a file, a directory or a pipe into a [`Header`] and a series of [`Batch`]es. A batch is made
//! of [`Block`]s: runs of whole [`Record`]s that any thread may decode. A record is decoded on demand, as a
//! [`Sample`] or as one of the rare records in [`sideband`]. A [`Writer`] goes the other way.
//!
//! Records stay in their producer's byte order, so passing one through changes nothing. What this crate writes is
//! in the host's order.

pub mod attr;
mod attr_text;
pub mod branch;
pub mod digits;
mod error;
pub mod features;
mod header;
pub mod memory;
mod prefetch;
mod read;
pub mod record;
pub mod registers;
pub mod sample;
pub mod sideband;
pub mod tracepoint;
pub mod wire;
mod write;

pub use attr::{Attr, AttrFlags, ReadFormat, SampleType};
pub use error::{Error, Malformed};
pub use header::{BuildIdEntry, Event, EventId, Group, Header};
pub use prefetch::{prefetch, prefetch_for_writing};
pub use read::{Batch, Block, Ending, FileLayout, Moment, Reader, Records, Rounds, Summary, is_recording};
pub use record::{CpuMode, Record, RecordType};
pub use sample::Sample;
pub use write::Writer;
