//! Events: from what the user writes after `-e` to the kernel's attributes.
//!
//! `syntax` splits the text without knowing any event. `resolve` gives each part its meaning, from the names that every
//! kernel has (`generic`), the PMUs in sysfs (`pmu`) and the tracepoints (`tracefs`). [`catalog`] lists them all.

mod catalog;
mod generic;
mod memory;
mod pmu;
mod resolve;
mod syntax;
mod terms;
mod tracefs;

use std::fmt;

use anyhow::{Result, ensure};
use perfx_data::attr::kind;
use perfx_data::{Attr, AttrFlags};

pub use catalog::{Class, Listed, catalog};
pub use generic::generic_names;
pub use memory::memory_events;
pub(crate) use pmu::Pmu;
pub use resolve::parse;
pub(crate) use tracefs::Tracefs;

use crate::CpuSet;
use crate::sample::{CallGraph, Rate};

/// One thing to count or sample. In a list, the members of a group follow their leader.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    /// Its name in output.
    pub name: String,
    /// What it is, and its modifiers. Sampling and counting add the rest.
    pub attr: Attr,
    /// Whether it is in a group with the event before it.
    pub is_member: bool,
    /// The name of the group that it leads, if the user gave one.
    pub group_name: Option<String>,
    /// The PMU that sysfs describes it in.
    pub pmu: Option<String>,
    /// The only CPUs that can count it.
    pub cpus: Option<CpuSet>,
    /// Whether it belongs to a part of the machine, such as a memory controller, and not to any thread.
    pub is_uncore: bool,
    /// What a count is worth, and the unit of that.
    pub unit: Option<(f64, String)>,
    /// Set where the tool measures it, and not the kernel.
    pub tool: Option<Tool>,
    /// A condition that the kernel tests before it counts a tracepoint.
    pub filter: Option<String>,
    /// The only cgroup that counts.
    pub cgroup: Option<String>,
    /// What its own terms and modifiers ask for beyond [`Self::attr`].
    pub wishes: Wishes,
    /// What the recorder makes of its samples.
    pub rewriting: Rewriting,
}

/// How an event's stored samples differ from those that the kernel takes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rewriting {
    /// Set where the recorder makes call chains of its stack copies.
    pub(crate) unwound: Option<Unwound>,
    /// Whether the recorder makes waits of its samples.
    pub(crate) takes_waits: bool,
}

/// What is stored of an event whose stack copies are not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Unwound {
    /// The user's registers that were asked for, as a mask.
    pub registers: u64,
    /// The most addresses in a chain, where they have a limit.
    pub depth: Option<u16>,
}

/// The per-event choices that override a command's options.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wishes {
    pub(crate) rate: Option<Rate>,
    pub(crate) call_graph: Option<CallGraph>,
    pub(crate) stack_size: Option<u32>,
    pub(crate) max_stack: Option<u16>,
    pub(crate) branches: Option<perfx_data::attr::BranchSampleType>,
    pub(crate) time: Option<bool>,
    pub(crate) inherit: Option<bool>,
    pub(crate) overwrite: Option<bool>,
    /// The user chose among `u`, `k` and `h`, so no fallback may change them.
    pub(crate) own_levels: bool,
    /// The user chose the CPUs.
    pub(crate) own_cpus: bool,
    /// `P`: as precise as the machine allows.
    pub(crate) most_precise: bool,
    /// `S`: samples hold the counts.
    pub(crate) sample_read: bool,
    /// `W`: may leave a group that is too large.
    pub(crate) weak: bool,
    /// The user did not ask for it, so it needs no word if it gives way to another.
    pub(crate) implicit: bool,
}

/// A time that the tool measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// On the wall's clock.
    Duration,
    /// That the workload ran in user space.
    UserTime,
    /// That the workload ran in the kernel.
    SystemTime,
}

/// The side of the system call boundary that `--all-user` or `--all-kernel` chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Programs.
    User,
    /// The kernel.
    Kernel,
}

impl Event {
    pub(crate) fn restrict(&mut self, level: Level) {
        self.attr.flags.set(AttrFlags::EXCLUDE_KERNEL, level == Level::User);
        self.attr.flags.set(AttrFlags::EXCLUDE_USER, level == Level::Kernel);
        self.wishes.own_levels = true;
    }

    /// Its attributes as a recording states them, which describe its samples as they are stored.
    pub(crate) fn stored_attr(&self) -> Attr {
        let mut attr = self.attr;
        if let Some(Unwound { registers, depth }) = self.rewriting.unwound {
            attr = attr.with_unwound_stacks(registers);
            attr.sample_max_stack = depth.unwrap_or(attr.sample_max_stack);
        }
        if self.rewriting.takes_waits {
            attr.flags -= AttrFlags::CONTEXT_SWITCH;
        }
        attr
    }

    /// Whether it does without the kernel, which the event that was asked for does not.
    pub(crate) fn has_left_kernel_of(&self, asked: &Self) -> bool {
        (self.attr.flags - asked.attr.flags).contains(AttrFlags::EXCLUDE_KERNEL)
    }

    /// Those of some CPUs that can count it.
    pub(crate) fn cpus_among(&self, cpus: &CpuSet) -> Vec<Option<u32>> {
        cpus.iter().filter(|&cpu| self.cpus.as_ref().is_none_or(|own| own.contains(cpu))).map(Some).collect()
    }

    /// Adds a condition on a tracepoint's fields to any that it has.
    pub fn add_filter(&mut self, condition: &str) -> Result<()> {
        ensure!(self.attr.kind == kind::TRACEPOINT, "only tracepoints can be filtered, and `{}` is not one", self.name);
        self.filter = Some(self.filter.take().map_or(condition.into(), |old| format!("({old}) && ({condition})")));
        Ok(())
    }
}

/// The error for a name that is no event's. The caller may look for near ones in the [`catalog`].
#[derive(Debug)]
pub struct UnknownEvent(pub String);

impl fmt::Display for UnknownEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unknown event `{}`", self.0)
    }
}

impl std::error::Error for UnknownEvent {}

/// The index ranges of the groups in a list. An event on its own is a group of one.
pub(crate) fn groups(events: &[Event]) -> Vec<std::ops::Range<usize>> {
    let mut end = 0;
    let sizes = events.chunk_by(|_, next| next.is_member).map(<[Event]>::len);
    sizes
        .map(|size| {
            end += size;
            end - size..end
        })
        .collect()
}

/// Whether a name matches a shell pattern, in either letter case.
pub fn matches_glob(pattern: &str, name: &str) -> bool {
    let options = glob::MatchOptions { case_sensitive: false, ..glob::MatchOptions::new() };
    glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches_with(name, options))
}
