//! Opens a list of events at many sites, for sampling and counting alike.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow, ensure};
use perfx_data::attr::kind;
use perfx_data::{Attr, AttrFlags};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cgroup::open_cgroup;
use crate::clock::read_clock;
use crate::counter::{Counter, Site};
use crate::event::{Event, groups};
use crate::explain::explain;
use crate::negotiate::{is_unsupported, negotiate};
use crate::{Notice, Notify};

/// A thread that starts just as its counter is switched can inherit the old state, and hand it on to many others.
/// Each further pass, which costs little, finds those that the last one missed.
const SWITCH_PASSES: usize = 4;

/// Which refusals only leave a counter out. A thread that has ended always does.
#[derive(Clone, Copy, Default)]
pub struct Tolerance {
    /// The machine lacks the event.
    pub unsupported: bool,
    /// The thread is not the user's to watch.
    pub denied: bool,
}

/// One counter, and what it is for.
pub struct Opened {
    /// The index of its event.
    pub event: usize,
    pub site: Site,
    pub counter: Counter,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Untried,
    /// The kernel has accepted the event as it is now.
    Settled,
    Unsupported,
}

/// Events and their counters.
pub struct Counters {
    pub events: Vec<Event>,
    pub opened: Vec<Opened>,
    states: Vec<State>,
    cgroups: BTreeMap<String, File>,
    tolerance: Tolerance,
    /// The first refusal that was tolerated for lack of permission.
    denial: Option<anyhow::Error>,
    /// When the event of waits was switched on or off, by its own clock.
    switches_of_waits: RefCell<Vec<(bool, u64)>>,
}

impl Counters {
    pub fn new(events: Vec<Event>, tolerance: Tolerance) -> Result<Self> {
        // Where this fails, the event that finds no descriptor says so.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let names = events.iter().filter_map(|event| event.cgroup.clone());
        let cgroups = names.map(|name| open_cgroup(&name).map(|folder| (name, folder))).collect::<Result<_>>()?;
        Ok(Self {
            states: vec![State::Untried; events.len()],
            events,
            opened: Vec::new(),
            cgroups,
            tolerance,
            denial: None,
            switches_of_waits: RefCell::default(),
        })
    }

    /// Opens each group at the sites that `sites` gives for its leader.
    pub fn open(&mut self, sites: impl Fn(&Event) -> Vec<Site>, notify: Notify) -> Result<()> {
        for group in groups(&self.events) {
            for site in sites(&self.events[group.start]) {
                self.open_group(group.clone(), site, notify)?;
            }
        }
        Ok(())
    }

    /// Fails if all the threads had ended or were forbidden.
    pub fn ensure_attached(&mut self) -> Result<()> {
        let is_untried = |(event, state): (&Event, &State)| event.tool.is_none() && *state == State::Untried;
        if self.opened.is_empty() && self.events.iter().zip(&self.states).any(is_untried) {
            return Err(self.denial.take().unwrap_or_else(|| anyhow!("there is no running thread to measure")));
        }
        Ok(())
    }

    pub fn is_supported(&self, event: usize) -> bool {
        self.states[event] != State::Unsupported
    }

    fn open_group(&mut self, group: Range<usize>, site: Site, notify: Notify) -> Result<()> {
        // Where the first event is not there to lead, the next one does, and starts as the first would have.
        let start_flags = self.events[group.start].attr.flags & (AttrFlags::DISABLED | AttrFlags::ENABLE_ON_EXEC);
        let mut leader = None;
        for index in group {
            if self.events[index].tool.is_some() || !self.is_supported(index) {
                continue;
            }
            let needs_cpus = self.events[index].cgroup.is_some() && site.thread.is_some();
            ensure!(!needs_cpus, "a cgroup is watched on whole CPUs; add `-a` or `-C`");
            leader = leader.filter(|_| self.events[index].is_member);
            if leader.is_none() {
                self.events[index].attr.flags |= start_flags;
            }
            let mut result = self.open_one(index, site, leader, notify);
            if matches!(result, Err(Errno::INVAL)) && leader.is_some() && self.events[index].wishes.weak {
                // The rest of a weak group becomes a group of its own.
                (self.events[index].is_member, leader) = (false, None);
                self.events[index].attr.flags |= start_flags;
                result = self.open_one(index, site, None, notify);
            }
            match result {
                Ok(counter) => {
                    apply_filter(&counter, &self.events[index])?;
                    leader.get_or_insert(self.opened.len());
                    self.opened.push(Opened { event: index, site, counter });
                }
                Err(Errno::SRCH) => break,
                Err(error @ (Errno::ACCESS | Errno::PERM)) if self.tolerance.denied => {
                    self.denial.get_or_insert_with(|| explain(error, &self.events[index], site));
                    break;
                }
                Err(error) if self.tolerance.unsupported && is_unsupported(error) => {
                    if self.states[index] == State::Untried {
                        self.states[index] = State::Unsupported;
                    }
                }
                Err(error) => return Err(explain(error, &self.events[index], site)),
            }
        }
        Ok(())
    }

    fn open_one(&mut self, index: usize, site: Site, leader: Option<usize>, notify: Notify) -> Result<Counter, Errno> {
        let event = &mut self.events[index];
        let cgroup = event.cgroup.as_ref().map(|name| self.cgroups[name].as_fd());
        let leader = leader.map(|leader| &self.opened[leader].counter);
        if self.states[index] == State::Settled {
            return Counter::open(&event.attr, site, leader, cgroup);
        }
        let wanted = event.clone();
        let counter = negotiate(event, |attr| Counter::open(attr, site, leader, cgroup))?;
        self.states[index] = State::Settled;
        if event.attr.kind != wanted.attr.kind && !wanted.wishes.implicit {
            notify(Notice::Warning(format!("this machine cannot sample `{}`; taking `{}`", wanted.name, event.name)));
        }
        if event.has_left_kernel_of(&wanted) && event.attr.sample_period != 0 && happens_in_kernel(&event.attr) {
            let (name, remedy) = (&wanted.name, "kernel.perf_event_paranoid at 1 or less, or CAP_PERFMON");
            notify(Notice::Warning(format!("`{name}` happens in the kernel, so its samples need {remedy}")));
        }
        if (wanted.attr.flags - event.attr.flags).contains(AttrFlags::INHERIT) {
            notify(Notice::Warning(format!("before Linux 6.12, `{}` cannot follow new threads with `:S`", event.name)));
        }
        Ok(counter)
    }

    /// Starts or stops the events that `chosen` picks.
    pub fn set_enabled(&self, enabled: bool, chosen: impl Fn(&Event) -> bool) -> Result<()> {
        let waits = self.events.iter().find(|event| event.rewriting.takes_waits && chosen(event));
        let now = || waits.map(|event| (enabled, read_clock(event.attr.clockid).0));
        // No record of the event lies outside these times.
        let start = now().filter(|_| enabled);
        self.switch(enabled, &chosen)?;
        self.switches_of_waits.borrow_mut().extend(start.or_else(now));
        Ok(())
    }

    /// Whether the event of waits was switched on, and when, for each time since the last call.
    pub fn take_switches_of_waits(&self) -> Vec<(bool, u64)> {
        self.switches_of_waits.take()
    }

    /// Closes all counters but one of each tracepoint.
    pub fn into_tracepoints(self) -> Vec<Counter> {
        let opened = self.opened.into_iter().filter(|opened| self.events[opened.event].attr.kind == kind::TRACEPOINT);
        BTreeMap::from_iter(opened.map(|opened| (opened.event, opened.counter))).into_values().collect()
    }

    fn switch(&self, enabled: bool, chosen: impl Fn(&Event) -> bool) -> Result<()> {
        for pass in 0..SWITCH_PASSES {
            // Members come first, so that a group starts as one.
            for Opened { event, counter, .. } in self.opened.iter().rev() {
                let event = &self.events[*event];
                if chosen(event) && (pass == 0 || event.attr.flags.contains(AttrFlags::INHERIT)) {
                    counter.set_enabled(enabled).with_context(|| format!("cannot switch `{}`", event.name))?;
                }
            }
        }
        Ok(())
    }
}

fn happens_in_kernel(attr: &Attr) -> bool {
    let name = Attr { kind: attr.kind, config: attr.config, ..Attr::default() }.default_name();
    ["context-switches", "cpu-migrations", "cgroup-switches"].contains(&name.as_str())
}

fn apply_filter(counter: &Counter, event: &Event) -> Result<()> {
    let Some(filter) = &event.filter else { return Ok(()) };
    let fields = event.name.replacen(':', "/", 1);
    counter.set_filter(&CString::new(filter.as_str())?).map_err(|_| {
        anyhow!(
            "the kernel rejects the filter `{filter}`; the fields are in /sys/kernel/tracing/events/{fields}/format"
        )
    })
}
