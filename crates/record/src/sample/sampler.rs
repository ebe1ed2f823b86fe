//! Open sampling events, and the rings that they share: one for each CPU, or for each thread.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::{Context, Result};
use perfx_data::sample::Head;
use perfx_data::sideband::Sideband;
use perfx_data::{AttrFlags, EventId, Group, Header, ReadFormat, Record};

use super::Sampling;
use super::attributes::Plan;
use super::duplicates::Duplicates;
use super::ring::Ring;
use super::ring_size::largest_rings;
use super::sleepers::Sleepers;
use super::stack_copy::append_trimmed;
use crate::counter::Site;
use crate::event::{Event, groups};
use crate::open::{Counters, Opened, Tolerance};
use crate::supervisor::News;
use crate::{Machine, Scope, Supervisor, Target};

/// Each pass finds the threads that were started by those which the last pass found.
const ATTACH_PASSES: usize = 8;

/// A ring and the counters that write to it, as indexes into [`Counters::opened`].
struct Channel {
    ring: Ring,
    backward: bool,
    /// The last is polled. It is dropped when its thread and all that inherited from it have ended.
    writers: Vec<usize>,
}

pub struct Sampler {
    counters: Counters,
    channels: Vec<Channel>,
    header: Header,
    scope: Scope,
    duplicates: Option<Duplicates>,
    sleepers: Option<Sleepers>,
}

impl Sampler {
    /// Opens the events, switched off, with their rings.
    pub fn open(
        events: Vec<Event>,
        sampling: &Sampling,
        target: &Target,
        scope: Scope,
        machine: &Machine,
        supervisor: &Supervisor,
    ) -> Result<Self> {
        let plan = Plan { sampling, target, scope, supervision: supervisor.options(), notify: supervisor.notify() };
        let tolerance = Tolerance { denied: target.user.is_some(), unsupported: false };
        let mut counters = Counters::new(plan.configure(events)?, tolerance)?;
        let may_repeat = attach(&mut counters, &plan, machine)?;
        let channels = connect(&counters, sampling.ring_size)?;
        Ok(Self {
            header: header_of(&counters)?,
            sleepers: Sleepers::of(&counters, target, scope),
            counters,
            channels,
            scope,
            duplicates: may_repeat.then(Duplicates::default),
        })
    }

    /// The events as they were opened, with their counters' ids and their groups.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The same, as their samples are to be stored.
    pub fn stored_header(&self) -> Header {
        let mut header = self.header.clone();
        header.event_ids().zip(&self.counters.events).for_each(|(id, event)| header.set_attr(id, event.stored_attr()));
        header
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The bytes in all rings.
    pub fn capacity(&self) -> usize {
        self.channels.iter().map(|channel| channel.ring.size()).sum()
    }

    /// Whether some records stay in their ring until a [`Self::snapshot`].
    pub fn overwrites(&self) -> bool {
        self.channels.iter().any(|channel| channel.backward)
    }

    /// Switches on the event that tracks threads and code. A workload's `exec` does that by itself.
    pub fn start_tracking(&self) -> Result<()> {
        self.counters.set_enabled(true, |event| is_tracker(event) && !matches!(self.scope, Scope::Workload(_)))
    }

    /// As [`Self::start_tracking`], for the other events.
    pub fn start_sampling(&self) -> Result<()> {
        self.counters.set_enabled(true, |event| !is_tracker(event) && !matches!(self.scope, Scope::Workload(_)))
    }

    /// Switches all events off.
    pub fn stop(&self) -> Result<()> {
        self.counters.set_enabled(false, |_| true)
    }

    /// Waits until a ring is half full, something else happens, or `deadline`.
    pub fn wait(&mut self, supervisor: &mut Supervisor, deadline: Instant) -> Result<News> {
        // Nothing is gained by waking for a ring that is overwritten, and the tracker's tells when threads end.
        let mut live: Vec<_> =
            self.channels.iter_mut().filter(|channel| !channel.backward && !channel.writers.is_empty()).collect();
        let writers = live.iter().filter_map(|channel| channel.writers.last());
        let polled: Vec<_> = writers.map(|&writer| self.counters.opened[writer].counter.as_fd()).collect();
        let mut news = supervisor.wait(&self.counters, &polled, deadline)?;
        for (channel, _) in live.iter_mut().zip(&news.hung_up).filter(|(_, hung_up)| **hung_up) {
            channel.writers.pop();
        }
        news.stop |= self.scope == Scope::Running && live.iter().all(|channel| channel.writers.is_empty());
        Ok(news)
    }

    /// Appends the whole records that have come since the last call: one round, in which each ring's are in order.
    pub fn take(&mut self, batch: &mut Vec<u8>) {
        if let Some(sleepers) = &mut self.sleepers {
            sleepers.catch_up(&self.counters, batch);
        }
        for (index, channel) in self.channels.iter_mut().enumerate().filter(|(_, channel)| !channel.backward) {
            channel.ring.drain(|record| keep(&self.header, &mut self.duplicates, index, record, batch));
        }
    }

    /// Appends what the rings that are overwritten hold now.
    pub fn snapshot(&mut self, batch: &mut Vec<u8>) -> Result<()> {
        for (index, channel) in self.channels.iter_mut().enumerate().filter(|(_, channel)| channel.backward) {
            let owner = &self.counters.opened[channel.writers[0]].counter;
            owner.set_paused(true).context("cannot pause a ring")?;
            channel.ring.snapshot(|record| keep(&self.header, &mut self.duplicates, index, record, batch));
            owner.set_paused(false).context("cannot resume a ring")?;
        }
        Ok(())
    }

    /// Appends a record for each counter that has lost some. Unlike the rings, it knows of losses at the very end.
    pub fn report_losses(&self, batch: &mut Vec<u8>) {
        let mut words = vec![0; 3 + 3 * self.counters.events.len()];
        for Opened { event, counter, site } in &self.counters.opened {
            let attr = &self.counters.events[*event].attr;
            if !attr.read_format.contains(ReadFormat::LOST) || attr.flags.contains(AttrFlags::WRITE_BACKWARD) {
                continue;
            }
            // Each reading ends in the counter's id and its losses.
            let (Ok(id), Ok(words)) = (counter.id(), counter.read(&mut words)) else { continue };
            if let Some(&[_, _, lost @ (1..)]) = words.rchunks_exact(3).find(|reading| reading[1] == id) {
                let trailer = Head { id, cpu: site.cpu.unwrap_or(0), ..Head::default() };
                Sideband::LostSamples(lost).write(attr, &trailer, batch);
            }
        }
    }
}

fn is_tracker(event: &Event) -> bool {
    event.attr.flags.contains(AttrFlags::MMAP)
}

fn keep(header: &Header, duplicates: &mut Option<Duplicates>, ring: usize, record: Record, batch: &mut Vec<u8>) {
    if !duplicates.as_mut().is_some_and(|duplicates| duplicates.is_duplicate(header, ring, record)) {
        append_trimmed(header, record, batch);
    }
}

/// Opens the counters, and says whether some thread may have two of them.
fn attach(counters: &mut Counters, plan: &Plan, machine: &Machine) -> Result<bool> {
    let (chosen, online) = (plan.target.chosen_cpus(machine)?, machine.online_cpus()?);
    let open = |counters: &mut Counters, threads: &[Option<i32>]| {
        let sites = |event: &Event| {
            // A thread may map its code on one CPU and run it on another.
            let cpus = event.cpus_among(if is_tracker(event) { &online } else { &chosen });
            let cpus = if plan.is_per_thread() { vec![None] } else { cpus };
            threads.iter().flat_map(|&thread| cpus.iter().map(move |&cpu| Site { thread, cpu })).collect()
        };
        counters.open(sites, plan.notify)
    };
    let mut has_late_threads = false;
    match plan.scope {
        Scope::Workload(pid) => open(counters, &[Some(pid)])?,
        Scope::Cpus => open(counters, &[None])?,
        Scope::Running => {
            let mut known = BTreeSet::new();
            for pass in 0..ATTACH_PASSES {
                let threads = plan.target.threads_now(plan.scope).into_iter();
                let new: Vec<_> =
                    threads.filter(|&thread| known.insert(thread)).map(|thread| Some(thread.tid)).collect();
                if new.is_empty() {
                    break;
                }
                has_late_threads = pass > 0;
                open(counters, &new)?;
            }
        }
    }
    counters.ensure_attached()?;
    Ok(has_late_threads && counters.events.iter().any(|event| event.attr.flags.contains(AttrFlags::INHERIT)))
}

/// Maps the rings, and points the other counters at them.
fn connect(counters: &Counters, asked_size: Option<usize>) -> Result<Vec<Channel>> {
    let mut by_ring: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, Opened { event, site, .. }) in counters.opened.iter().enumerate() {
        let backward = counters.events[*event].attr.flags.contains(AttrFlags::WRITE_BACKWARD);
        by_ring.entry((backward, site.cpu, site.thread.filter(|_| site.cpu.is_none()))).or_default().push(index);
    }
    let counter = |index: usize| &counters.opened[index].counter;
    let map_all = |size| by_ring.iter().map(|(key, writers)| Ring::map(counter(writers[0]), size, key.0)).collect();
    let rings = largest_rings(&counters.events, by_ring.len(), asked_size, map_all)?;
    let mut channels = Vec::new();
    for (((backward, ..), writers), ring) in by_ring.into_iter().zip(rings) {
        writers[1..]
            .iter()
            .try_for_each(|&writer| counter(writer).redirect(counter(writers[0])))
            .context("cannot share a ring")?;
        channels.push(Channel { ring, backward, writers });
    }
    Ok(channels)
}

fn header_of(counters: &Counters) -> Result<Header> {
    let mut header = Header::default();
    for event in &counters.events {
        header.add_event(event.attr, Vec::new(), Some(event.name.clone())).context("too many events")?;
    }
    for opened in &counters.opened {
        header.add_ids(EventId(opened.event as u16), [opened.counter.id().context("cannot ask a counter for its id")?]);
    }
    for group in groups(&counters.events).into_iter().filter(|group| group.len() > 1) {
        let name = counters.events[group.start].group_name.clone().unwrap_or(Group::UNNAMED.into());
        header.groups.push(Group { name, leader: group.start as u32, members: group.len() as u32 });
    }
    Ok(header)
}
