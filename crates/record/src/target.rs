//! Whose events are measured: a workload, running processes and threads, a user, or whole CPUs.

use std::ffi::CString;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail, ensure};

use crate::machine::{field, numbered_entries, read_line};
use crate::{CpuSet, Machine};

/// What the user asked to measure. With nothing set it is the workload, or without one the whole machine.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// Processes, with all their threads.
    pub processes: Vec<i32>,
    /// Single threads.
    pub threads: Vec<i32>,
    /// All the threads of a user.
    pub user: Option<u32>,
    /// All that runs, on every CPU.
    pub all_cpus: bool,
    /// Only these CPUs: all that runs on them, unless threads are named too.
    pub cpus: Option<CpuSet>,
}

/// A thread and its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    /// The process.
    pub pid: i32,
    /// The thread.
    pub tid: i32,
}

/// The three ways to attach counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// To the process with this id, which waits to start the workload.
    Workload(i32),
    /// To threads that already run.
    Running,
    /// To CPUs.
    Cpus,
}

impl Target {
    /// How counters attach, given the process of the workload, if there is one.
    pub fn scope(&self, workload: Option<i32>) -> Scope {
        match workload {
            _ if !self.processes.is_empty() || !self.threads.is_empty() || self.user.is_some() => Scope::Running,
            Some(pid) if !self.all_cpus && self.cpus.is_none() => Scope::Workload(pid),
            _ => Scope::Cpus,
        }
    }

    /// The CPUs that count.
    pub(crate) fn chosen_cpus(&self, machine: &Machine) -> Result<CpuSet> {
        let online = machine.online_cpus()?;
        match self.cpus.iter().flat_map(CpuSet::iter).find(|&cpu| !online.contains(cpu)) {
            Some(cpu) => bail!("there is no CPU {cpu}; those that run are {online}"),
            None => Ok(self.cpus.clone().unwrap_or(online)),
        }
    }

    /// Fails unless everything that was named exists.
    pub(crate) fn check(&self) -> Result<()> {
        for (ids, what) in [(&self.processes, "process"), (&self.threads, "thread")] {
            for &id in ids {
                ensure!(process_of(id).is_some(), "there is no {what} {id}");
            }
        }
        Ok(())
    }

    /// Whether any of the processes and threads that were named still runs.
    pub(crate) fn is_alive(&self) -> bool {
        let runs = |id: &i32| status_field(*id, "State").is_some_and(|state| !state.starts_with(['Z', 'X']));
        let has_running_thread = |pid: &i32| runs(pid) || threads_of(*pid).any(|thread| runs(&thread.tid));
        self.user.is_some() || self.threads.iter().any(runs) || self.processes.iter().any(has_running_thread)
    }

    /// The threads in a scope at this moment, each once, by process and with a process's first thread first.
    pub(crate) fn threads_now(&self, scope: Scope) -> Vec<Thread> {
        self.threads_with_children(scope, false)
    }

    /// As [`Self::threads_now`], with those of the processes that have descended from them if `children` is set.
    pub(crate) fn threads_with_children(&self, scope: Scope, children: bool) -> Vec<Thread> {
        let of_user = |user| all_processes().into_iter().filter(move |&pid| owner_of(pid) == Some(user));
        let processes = match scope {
            Scope::Workload(pid) => vec![pid],
            Scope::Cpus => all_processes(),
            Scope::Running => self
                .processes
                .iter()
                .filter_map(|&id| process_of(id))
                .chain(self.user.into_iter().flat_map(of_user))
                .collect(),
        };
        let processes = if children && scope != Scope::Cpus { with_descendants(processes) } else { processes };
        let single = self.threads.iter().filter_map(|&tid| Some(Thread { pid: process_of(tid)?, tid }));
        let mut threads: Vec<_> = processes.into_iter().flat_map(threads_of).chain(single).collect();
        threads.sort_unstable_by_key(|thread| (thread.pid, thread.tid != thread.pid, thread.tid));
        threads.dedup();
        threads
    }
}

impl Thread {
    /// The path of one of its files in `/proc`. A process's own are empty once its first thread has ended.
    pub(crate) fn file(self, name: &str) -> String {
        format!("/proc/{}/task/{}/{name}", self.pid, self.tid)
    }

    /// Its name, unless it is gone.
    pub fn name(self) -> Option<Vec<u8>> {
        let mut name = std::fs::read(self.file("comm")).ok()?;
        name.pop();
        Some(name)
    }
}

fn all_processes() -> Vec<i32> {
    numbered_entries("/proc", "")
}

fn threads_of(pid: i32) -> impl Iterator<Item = Thread> {
    numbered_entries(format!("/proc/{pid}/task"), "").into_iter().map(move |tid| Thread { pid, tid })
}

fn with_descendants(mut family: Vec<i32>) -> Vec<i32> {
    let mut others: Vec<_> = all_processes().into_iter().map(|pid| (pid, parent_of(pid))).collect();
    let mut next = 0;
    while let Some(&parent) = family.get(next) {
        family.extend(others.extract_if(.., |(_, of)| *of == Some(parent)).map(|(pid, _)| pid));
        next += 1;
    }
    family
}

fn status_field(id: i32, key: &str) -> Option<String> {
    field(&read_line(format!("/proc/{id}/status"))?, key).map(String::from)
}

fn process_of(tid: i32) -> Option<i32> {
    status_field(tid, "Tgid")?.parse().ok()
}

pub(crate) fn parent_of(pid: i32) -> Option<i32> {
    status_field(pid, "PPid")?.parse().ok()
}

pub(crate) fn owner_of(id: i32) -> Option<u32> {
    Some(std::fs::metadata(format!("/proc/{id}")).ok()?.uid())
}

/// The id of a user who is given by name or number.
pub fn user_id(name: &str) -> Result<u32> {
    let by_name = || {
        let name = CString::new(name).ok()?;
        // SAFETY: the entry is null or valid until the next look-up, and options are read on one thread.
        unsafe { libc::getpwnam(name.as_ptr()).as_ref() }.map(|entry| entry.pw_uid)
    };
    name.parse().ok().or_else(by_name).with_context(|| format!("there is no user `{name}`"))
}
