//! Sampling and counting with `perf_event_open`. This is the only crate that needs Linux.
//!
//! - [`event`] turns perf's event syntax into [`Event`](event::Event)s, with what a [`Machine`] says about its PMUs.
//! - A [`Target`] says whose events they are. A [`Supervisor`] runs the workload, and hears signals and commands.
//! - [`count`] reads counters, for `stat`.
//! - [`sample`] opens events for sampling, and hands out live batches of whole records.
//! - [`record`] takes those batches to a file.
//!
//! Errors are messages for the user, which name the cause and the remedy.

mod cgroup;
mod clock;
mod control;
pub mod count;
mod counter;
mod cpus;
pub mod event;
mod explain;
mod host;
mod locale;
mod machine;
mod negotiate;
mod open;
pub mod record;
pub mod sample;
mod signals;
mod supervisor;
mod target;
mod workload;

pub use clock::clock_by_name;
pub use control::{ControlChannel, duplicate_descriptor};
pub use cpus::CpuSet;
pub use host::LINUX;
pub use locale::{NumberMarks, local_time, number_marks};
pub use machine::{CpuPlace, Machine};
pub use rustix::param::page_size;
pub use supervisor::{Delay, Ending, Supervision, Supervisor};
pub use target::{Scope, Target, Thread, user_id};

/// Something to tell the user while the work goes on.
pub enum Notice {
    /// A line that perf prints too, and that its clients may wait for.
    Status(String),
    /// The result will not be quite what was asked for.
    Warning(String),
}

/// Receives [`Notice`]s, from any thread.
pub type Notify<'a> = &'a (dyn Fn(Notice) + Sync);
