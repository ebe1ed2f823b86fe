//! The options that `record`, `stat` and `top` share: which events, whose, and when.

use anyhow::{Context as _, Result, anyhow, ensure};
use perfx_record::event::{self, Class, Event, UnknownEvent, catalog};
use perfx_record::record::Recording;
use perfx_record::{Machine, Notice, Supervision, Target, user_id};

use crate::cli::{Context, List, Options, Terminal, did_you_mean};

/// The events on a command line, with the options that refer back to them.
pub struct Events {
    pub machine: Machine,
    pub list: Vec<Event>,
    /// Where those of the latest `-e` start.
    latest: usize,
    /// Where those start that no `-G` has covered.
    without_cgroup: usize,
}

impl Default for Events {
    fn default() -> Self {
        Self { machine: Machine::host(), list: Vec::new(), latest: 0, without_cgroup: 0 }
    }
}

impl Events {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .checked("-e, --event=EVENTS", "what to measure; see `perfx list`", |s, text: String| s.add(&text))
            .checked("--filter=CONDITION", "a condition on the tracepoints of the last -e", |s, text: String| {
                s.filter(&text)
            })
            .checked(
                "-G, --cgroup=NAMES",
                "only these cgroups: one for all events so far, or one each",
                Self::assign_cgroups,
            )
    }

    /// Adds the events of a list in perf's syntax.
    pub fn add(&mut self, text: &str) -> Result<()> {
        self.latest = self.list.len();
        self.list.extend(event::parse(text, &self.machine).map_err(|error| with_hint(error, &self.machine))?);
        Ok(())
    }

    pub fn filter(&mut self, condition: &str) -> Result<()> {
        ensure!(!self.list.is_empty(), "it must follow an `-e` with a tracepoint");
        self.list[self.latest..].iter_mut().try_for_each(|event| event.add_filter(condition))
    }

    fn assign_cgroups(&mut self, text: String) -> Result<()> {
        let events = &mut self.list[self.without_cgroup..];
        let names: Vec<_> = text.split(',').map(|name| Some(name.to_owned()).filter(|name| !name.is_empty())).collect();
        ensure!(names.len() <= events.len(), "each cgroup needs an event, given with `-e` before it");
        let count = if names.len() == 1 { events.len() } else { names.len() };
        events.iter_mut().zip(names.iter().cycle().take(count)).for_each(|(event, name)| event.cgroup = name.clone());
        self.without_cgroup += count;
        Ok(())
    }
}

/// Adds the nearest names to the error for an unknown event.
fn with_hint(error: anyhow::Error, machine: &Machine) -> anyhow::Error {
    let Some(UnknownEvent(typed)) = error.downcast_ref() else { return error };
    let listed =
        [Class::Pmu, Class::Tracepoint].into_iter().flat_map(|class| catalog(machine, class).unwrap_or_default());
    let names: Vec<_> = event::generic_names().chain(listed.map(|event| event.name)).collect();
    // A tracepoint without its system is a common slip.
    let in_system = names.iter().find(|name| name.split_once(':').is_some_and(|(_, rest)| rest == typed));
    let hint = in_system.map(|name| format!("; did you mean `{name}`?")).or_else(|| did_you_mean(typed, &names));
    anyhow!(
        "{error}{}",
        hint.as_deref().unwrap_or("; `perfx list` shows the events, and `PMU/TERM=VALUE/` reaches any other")
    )
}

fn ids(List(ids): List<i32>) -> Result<Vec<i32>> {
    ensure!(!ids.is_empty() && ids.iter().all(|&id| id > 0), "it needs one or more ids above zero");
    Ok(ids)
}

/// Ids as `-p` and `-t` take them.
pub fn id_list(ids: &[i32]) -> String {
    Vec::from_iter(ids.iter().map(i32::to_string)).join(",")
}

pub fn target_options() -> Options<Target> {
    Options::<Target>::new()
        .checked("-p, --pid=PIDS", "these running processes", |s, list| ids(list).map(|ids| s.processes.extend(ids)))
        .checked("-t, --tid=TIDS", "these running threads", |s, list| ids(list).map(|ids| s.threads.extend(ids)))
        .checked("-u, --uid=USER", "all threads of a user", |s, name: String| {
            user_id(&name).map(|id| s.user = Some(id))
        })
        .switch("-a, --all-cpus", "all that runs; the default without a command", |s, on| s.all_cpus = on)
        .checked("-C, --cpu=CPUS", "all that runs on these CPUs, as in 0-3,8", |s, text: String| {
            text.parse().map(|cpus| s.cpus = Some(cpus))
        })
}

pub fn supervision_options() -> Options<Supervision> {
    Options::<Supervision>::new()
        .checked(
            "-D, --delay=MS",
            "start after this time, at -1 only on command, or measure ranges: 10-20,30-40",
            |s, text: String| text.parse().map(|delay| s.delay = Some(delay)),
        )
        .checked("--control=CHANNEL", "take commands from fifo:IN[,ACK] or fd:IN[,ACK]", |s, text: String| {
            text.parse().map(|channel| s.control = Some(channel))
        })
}

/// Has a recording's header say which program made it, and how that was called.
pub fn sign(recording: &mut Recording, context: &Context) {
    recording.version = super::version::as_perf();
    recording.command_line = context.argv.iter().map(|word| word.to_string_lossy().into_owned()).collect();
}

/// Shows what a measurement has to say while it runs.
pub fn notifier(terminal: &Terminal) -> impl Fn(Notice) + Sync {
    |notice| match notice {
        Notice::Status(text) => terminal.say(text),
        Notice::Warning(text) => terminal.warn(text),
    }
}

/// Reads a number and one of some suffixes, each with its worth. It is above zero.
pub fn with_suffix(text: &str, suffixes: &[(&str, u64)]) -> Result<u64> {
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let worth = suffixes.iter().find(|(known, _)| *known == suffix).map(|&(_, worth)| worth);
    let amount = digits.parse::<u64>().ok().zip(worth).and_then(|(number, worth)| number.checked_mul(worth));
    let known = || suffixes.iter().map(|(suffix, _)| *suffix).collect::<Vec<_>>().join(" ");
    amount
        .filter(|&amount| amount > 0)
        .with_context(|| format!("`{text}` is not a number above zero with one of the units {}", known().trim()))
}
