//! What a table counts, beyond samples and their periods, and whether a recording has what that takes.

use std::ffi::OsStr;
use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use perfx_data::attr::BranchSampleType;
use perfx_data::{Attr, AttrFlags, Header, SampleType, features};
use perfx_profile::query::{Measure, Query, Regex};
use perfx_profile::{Attribute, Unit, Wall};

use super::filter::Span;
use super::times::Quantum;
use crate::cli::{FromValue, List, Options};

impl FromValue for Regex {
    fn from_value(value: &OsStr) -> Result<Self> {
        Ok(Self::new(&value.to_string_lossy())?)
    }
}

/// The options that choose what a table counts.
#[derive(Clone, Default)]
pub struct Modes {
    pub branches: Option<bool>,
    pub history: bool,
    pub memory: bool,
    pub latency: bool,
    pub parallelism: Vec<RangeInclusive<u64>>,
    pub parent: Option<Regex>,
    pub parent_required: bool,
    pub time_quantum: Option<u64>,
    pub sort_member: usize,
}

/// What the other options say about the thing to count.
#[derive(Clone, Copy)]
pub struct Hints {
    /// A key was named that only branches have.
    pub has_branch_keys: bool,
    /// Branch histories were asked for.
    pub history: bool,
    /// Something was asked for that is made of call stacks.
    pub uses_stacks: bool,
}

impl Modes {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .switch("-b, --branch-stack", "count branches; the default where they were recorded", |s, on| {
                s.branches = Some(on)
            })
            .switch("--branch-history", "show the branches that led to each sample", |s, on| s.history = on)
            .switch("--mem-mode", "show the data that was touched, and count samples by weight", |s, on| s.memory = on)
            .switch("--latency", "sort by the share of time on the clock; needs `record --latency`", |s, on| {
                s.latency = on
            })
            .value(
                "--parallelism=COUNTS",
                "only samples while so many threads ran, such as 1,8-64",
                |s, List(spans)| {
                    s.parallelism =
                        spans.iter().map(|Span(span)| (*span.start()).into()..=(*span.end()).into()).collect()
                },
            )
            .value("-p, --parent=REGEX", "add the key `parent`: the caller that matches this", |s, pattern| {
                s.parent = Some(pattern)
            })
            .switch("-x, --exclude-other", "only samples that have such a caller", |s, on| s.parent_required = on)
            .value("--time-quantum=LENGTH", "the step of the key `time`; by default 100ms", |s, Quantum(length)| {
                s.time_quantum = Some(length)
            })
            .value("--group-sort-idx=N", "sort by this event of a group, counting from 0", |s, index| {
                s.sort_member = index
            })
    }

    /// What to count in a recording.
    pub fn unit(&self, header: &Header, Hints { has_branch_keys, history, uses_stacks }: Hints) -> Result<Unit> {
        let insists = self.branches == Some(true) || has_branch_keys;
        if insists && uses_stacks {
            bail!("branches have no call stacks; leave out -b and its keys, or use --branch-history");
        }
        if insists && (self.memory || history || self.branches == Some(false)) {
            bail!("-b and its keys count branches, which --mem-mode, --branch-history and --no-branch-stack do not");
        }
        if (insists || history) && !any_event(header, has_branches) {
            bail!("this recording has no branch records; record with -b or -j");
        }
        if self.memory {
            let is_of_memory = |attr: &Attr| attr.sample_type.intersects(SampleType::DATA_SRC | SampleType::ADDR);
            ensure!(any_event(header, is_of_memory), "this recording has no memory samples; use `mem record`, or -d");
            return Ok(Unit::Weights);
        }
        let is_announced = header.features.fields(features::BRANCH_STACK).is_some() && any_event(header, has_branches);
        let by_default = is_announced && self.branches.is_none() && !(history || uses_stacks || self.latency);
        Ok(if insists || by_default { Unit::Branches } else { Unit::Samples })
    }
}

pub fn any_event(header: &Header, test: impl Fn(&Attr) -> bool) -> bool {
    header.events().iter().any(|event| test(event.attr()))
}

/// A CPU can keep its call stack in the same records, which are then no history of branches.
fn has_branches(attr: &Attr) -> bool {
    attr.sample_type.contains(SampleType::BRANCH_STACK)
        && !attr.branch_sample_type.contains(BranchSampleType::CALL_STACK)
}

/// Fails if the recording lacks what one of the query's columns or filters is made of.
pub fn check_recorded(query: &Query, header: &Header) -> Result<()> {
    for key in query.table.keys() {
        for (fields, option) in key.needs().attributes.into_iter().filter_map(Attribute::source) {
            let is_recorded = any_event(header, |attr| attr.sample_type.intersects(fields));
            ensure!(is_recorded, "this recording lacks what the key `{}` shows; record with {option}", key.name);
        }
    }
    let has_seconds =
        query.table.measures().any(|measure| matches!(measure, Measure::Seconds | Measure::ChildrenSeconds));
    ensure!(!has_seconds || Wall::is_shown_by(header), "the keys `wall` and `wall_children` need --wall");
    let has_switches = any_event(header, |attr| attr.flags.contains(AttrFlags::CONTEXT_SWITCH));
    if query.demands().0.attributes.contains(&Attribute::Parallelism) && !has_switches {
        bail!("latency and parallelism need context switches, which this recording lacks; record with --latency");
    }
    if (query.parent.is_some() || query.ignore_callees.is_some()) && !any_event(header, Attr::has_stacks) {
        bail!(
            "-p, -x, --ignore-callees and the key `parent` need call stacks, which this recording lacks; record with -g"
        );
    }
    Ok(())
}
