//! From the records of a recording to named, counted stacks, and the queries on them.
//!
//! ```text
//! batches -> timeline -> fold -> resolve -> query
//!                    \-> stream (resolving as it goes)
//! ```
//!
//! A [`Session`] reads batches and keeps the [`Timeline`], which knows what each thread was called and had mapped at
//! each moment. Workers turn a sample's addresses into [`Location`]s, places in a file that are the same in every
//! process. [`Session::fold`] counts equal stacks into a [`Profile`]; [`Session::stream`] hands out every sample in
//! time order. Either way, [`Names`] looks each location up once. The [`query`] module makes tables and trees of a
//! profile.
//!
//! Threads race to number locations and rows, so nothing that is shown may depend on the order of those two.

mod attribute;
mod backlog;
mod chains;
mod data_types;
mod files;
mod focus;
mod fold;
mod gaps;
mod hits;
pub mod inject;
mod intern;
mod kernel_functions;
mod leaves;
mod live;
mod location;
mod names;
mod observer;
pub mod parallel;
mod parallelism;
mod profile;
pub mod query;
mod rows;
mod scan;
mod selection;
mod session;
mod snapshot;
mod spots;
mod stack;
pub mod stream;
mod tasks;
mod thread_counts;
mod timeline;
mod trace_texts;
mod union;
mod unwinder;
mod wall;

pub use attribute::{Attribute, Needs, Unit};
pub use data_types::{DataTypeId, DataTypes, KnownType, TargetId, Touch};
pub use files::{CodeFile, FileId, FileKind, Files, Lookup};
pub use focus::OnlyFunction;
pub use gaps::Gaps;
pub use hits::{Hits, ListedFile};
pub use kernel_functions::KernelFunctions;
pub use live::{Live, Past};
pub use location::{Location, LocationId, Role};
pub use names::{Detail, Frame, Function, FunctionId, FunctionKind, Names, Place, SourceFileId, SourceLine};
pub use perfx_types::{Reason, Target};
pub use profile::{Cost, Profile, Row};
pub use selection::Selection;
pub use session::{Session, is_recording};
pub use snapshot::Snapshot;
pub use tasks::{Region, Task, Tasks};
pub use thread_counts::ThreadCounts;
pub use timeline::{CommId, Thread, ThreadNames, Timeline};
pub use trace_texts::TracePart;
pub use unwinder::Unwinder;
pub use wall::Wall;
