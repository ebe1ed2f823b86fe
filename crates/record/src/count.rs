//! Counting: counters that are read, and never sample.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use perfx_data::{AttrFlags, ReadFormat};

use crate::counter::Site;
use crate::event::{Event, Level, Tool};
use crate::open::{Counters, Tolerance};
use crate::{Ending, Machine, Notice, Scope, Supervisor, Target, Thread};

/// How often a running target is checked for its end.
const TICK: Duration = Duration::from_millis(50);
/// How often attaching is tried while threads keep starting.
const ATTACH_TRIES: usize = 4;

/// What is counted.
#[derive(Clone, Debug, Default)]
pub struct Counting {
    /// The events.
    pub events: Vec<Event>,
    /// Whose.
    pub target: Target,
    /// Leave out the threads and processes that start later.
    pub no_inherit: bool,
    /// The only level that counts.
    pub level: Option<Level>,
    /// Count each thread of the machine apart, where whole CPUs are the target.
    pub per_thread: bool,
}

/// The total of one counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The index of its event.
    pub event: usize,
    /// Its CPU, if it is bound to one.
    pub cpu: Option<u32>,
    /// Its thread, if it is bound to one.
    pub thread: Option<i32>,
    /// The count.
    pub value: u64,
    /// The nanoseconds that it was switched on.
    pub enabled: u64,
    /// Of those, the nanoseconds that it had a place in the PMU.
    pub running: u64,
}

/// The end of one run.
pub struct Counted {
    /// How it ended.
    pub ending: Ending,
    /// The totals, in the same order as every earlier [`Count::read`].
    pub readings: Vec<Reading>,
    /// The time on the wall's clock.
    pub elapsed: Duration,
    /// The workload's time in user space and in the kernel, if it was what was counted.
    pub cpu_times: Option<(Duration, Duration)>,
}

/// One run of counting.
pub struct Count<'a, 'b> {
    supervisor: &'a mut Supervisor<'b>,
    counters: Counters,
    scope: Scope,
    target: &'a Target,
    threads: Vec<(Thread, Vec<u8>)>,
    started: Instant,
}

impl<'a, 'b> Count<'a, 'b> {
    /// Opens the counters and starts them, with the workload if there is one.
    pub fn start(counting: &'a Counting, machine: &Machine, supervisor: &'a mut Supervisor<'b>) -> Result<Self> {
        counting.target.check()?;
        let scope = counting.target.scope(supervisor.prepare(false)?);
        let starts_disabled = supervisor.options().starts_disabled();
        let configure = |event: &Event| configure(event.clone(), counting, scope, starts_disabled);
        let events: Vec<_> = counting.events.iter().map(configure).collect();
        let (counters, threads) = attach(&events, counting, scope, machine, supervisor)?;
        let threads = threads
            .into_iter()
            .filter(|_| counting.per_thread)
            .map(|thread| (thread, thread.name().unwrap_or_default()))
            .collect();
        if !starts_disabled {
            let waits_for_exec = |event: &Event| matches!(scope, Scope::Workload(_)) && !event.is_uncore;
            counters.set_enabled(true, |event| !waits_for_exec(event))?;
        }
        let started = Instant::now();
        supervisor.start(&counters)?;
        Ok(Self { supervisor, counters, scope, target: &counting.target, threads, started })
    }

    /// The events as they were opened. Their names tell of any fallback.
    pub fn events(&self) -> &[Event] {
        &self.counters.events
    }

    /// Whether the machine has an event.
    pub fn is_supported(&self, event: usize) -> bool {
        self.counters.is_supported(event)
    }

    /// The threads and their names, where they are counted apart.
    pub fn threads(&self) -> &[(Thread, Vec<u8>)] {
        &self.threads
    }

    /// The time since the start.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Waits until the run is `until` old, and says whether it still goes on.
    pub fn wait(&mut self, until: Option<Duration>) -> Result<bool> {
        loop {
            let tick = Instant::now() + if self.scope == Scope::Running { TICK } else { Duration::from_secs(3600) };
            let deadline = until.and_then(|until| self.started.checked_add(until)).map_or(tick, |due| due.min(tick));
            if self.supervisor.wait(&self.counters, &[], deadline)?.stop
                || self.scope == Scope::Running && !self.target.is_alive()
            {
                return Ok(false);
            }
            if until.is_some_and(|until| self.elapsed() >= until) {
                return Ok(true);
            }
        }
    }

    /// The totals so far.
    pub fn read(&mut self) -> Result<Vec<Reading>> {
        let mut readings = Vec::new();
        for opened in &self.counters.opened {
            let mut words = [0; 3];
            // A pinned event that found no place reads as empty, and so as never counted.
            opened.counter.read(&mut words).context("cannot read a counter")?;
            let [value, enabled, running] = words;
            readings.push(Reading {
                event: opened.event,
                cpu: opened.site.cpu,
                thread: opened.site.thread,
                value,
                enabled,
                running,
            });
        }
        let (elapsed, exit) = (self.elapsed(), self.supervisor.workload_exit());
        for (event, tool) in
            self.counters.events.iter().enumerate().filter_map(|(index, event)| Some((index, event.tool?)))
        {
            let time = match tool {
                Tool::Duration => Some(elapsed),
                Tool::UserTime => exit.map(|exit| exit.user),
                Tool::SystemTime => exit.map(|exit| exit.system),
            };
            let (value, running) = time.map_or((0, 0), |time| (time.as_nanos() as u64, elapsed.as_nanos() as u64));
            readings.push(Reading { event, value, enabled: running, running, ..Reading::default() });
        }
        Ok(readings)
    }

    /// Stops the counters, and the workload if it still runs.
    pub fn finish(mut self) -> Result<Counted> {
        let elapsed = self.elapsed();
        self.counters.set_enabled(false, |_| true)?;
        let readings = self.read()?;
        let (ending, exit) = self.supervisor.finish()?;
        let cpu_times = exit.filter(|_| matches!(self.scope, Scope::Workload(_))).map(|exit| (exit.user, exit.system));
        self.supervisor.tracepoints = self.counters.into_tracepoints();
        Ok(Counted { ending, readings, elapsed, cpu_times })
    }
}

fn configure(mut event: Event, counting: &Counting, scope: Scope, starts_disabled: bool) -> Event {
    if let Some(level) = counting.level {
        event.restrict(level);
    }
    let attr = &mut event.attr;
    attr.read_format = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
    attr.flags.set(
        AttrFlags::INHERIT,
        event.wishes.inherit.unwrap_or(!counting.no_inherit) && scope != Scope::Cpus && !event.is_uncore,
    );
    attr.flags.set(AttrFlags::DISABLED, !event.is_member);
    let at_exec = matches!(scope, Scope::Workload(_)) && !starts_disabled && !event.is_uncore;
    attr.flags.set(AttrFlags::ENABLE_ON_EXEC, at_exec && !event.is_member);
    event
}

/// A thread that starts meanwhile may or may not have inherited counters, so then it is all done again.
fn attach(
    events: &[Event],
    counting: &Counting,
    scope: Scope,
    machine: &Machine,
    supervisor: &Supervisor,
) -> Result<(Counters, Vec<Thread>)> {
    let target = &counting.target;
    let by_thread = scope != Scope::Cpus || counting.per_thread;
    let cpus = target.chosen_cpus(machine)?;
    let list = || if by_thread { target.threads_now(scope) } else { Vec::new() };
    let (mut threads, mut tries) = (list(), 1);
    loop {
        let mut counters =
            Counters::new(events.to_vec(), Tolerance { unsupported: true, denied: scope == Scope::Cpus && by_thread })?;
        let sites = |event: &Event| {
            let own = event.cpus_among(&cpus);
            if event.is_uncore || !by_thread {
                return own.into_iter().map(|cpu| Site { thread: None, cpu }).collect();
            }
            let is_bound = target.cpus.is_some() || event.wishes.own_cpus;
            let cpus: Vec<_> = if is_bound { own } else { vec![None] };
            threads.iter().flat_map(|thread| cpus.iter().map(|&cpu| Site { thread: Some(thread.tid), cpu })).collect()
        };
        counters.open(sites, supervisor.notify())?;
        counters.ensure_attached()?;
        let now = if scope == Scope::Running { list() } else { Vec::new() };
        let known: foldhash::HashSet<_> = threads.iter().collect();
        let late = now.iter().filter(|thread| !known.contains(thread)).count();
        if late > 0 && tries < ATTACH_TRIES {
            (threads, tries) = (now, tries + 1);
            continue;
        }
        if late > 0 {
            supervisor.notify()(Notice::Warning(format!(
                "{late} threads started while attaching, and may not be counted"
            )));
        }
        return Ok((counters, threads));
    }
}
