//! `perfx stat`: counters are read into a [`Tally`], which gets its derived figures and is printed.

mod metrics;
mod options;
mod print;
mod tally;

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, bail, ensure};
use perfx_record::count::{Count, Counting, Reading};
use perfx_record::{Ending, Machine, Scope, Supervision, Supervisor, duplicate_descriptor, local_time};

use super::measuring::{Events, id_list, notifier};
use crate::cli::{Command, Context, Operands, Options};
use print::{Printer, Style};
use tally::{Aggregation, Places, Tally};

const USUAL_EVENTS: &str = "context-switches,cpu-migrations,page-faults";
/// Those after the first are left out where the machine lacks them.
const USUAL_HARDWARE: [&str; 2] = ["cpu-cycles", "instructions,branches,branch-misses,stalled-cycles-frontend"];
/// What each `-d` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

#[derive(Default)]
pub struct Stat {
    events: Events,
    counting: Counting,
    supervision: Supervision,
    aggregation: Aggregation,
    style: Style,
    detail: usize,
    null: bool,
    no_scale: bool,
    /// Zero is forever.
    repeat: Option<usize>,
    interval: Option<Duration>,
    interval_count: Option<u32>,
    summary: bool,
    timeout: Option<Duration>,
    before: Option<OsString>,
    after: Option<OsString>,
    output: Option<PathBuf>,
    log_descriptor: Option<i32>,
    append: bool,
    quiet: bool,
    verbose: usize,
    /// The events that are not worth a row where the machine lacks them.
    optional: std::ops::Range<usize>,
}

impl Command for Stat {
    const NAME: &str = "stat";
    const SUMMARY: &str = "Count the events of a command, running processes or the whole machine";
    const OPERANDS: Operands = Operands::Workload("[--] [COMMAND...]");

    fn options() -> Options<Self> {
        options::all()
    }

    fn run(mut self, command: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        context.terminal.set_quiet(self.quiet);
        self.supervision.command = command;
        self.supervision.show_attributes = self.verbose > 1;
        self.counting.per_thread = self.aggregation == Aggregation::Thread;
        self.check()?;
        self.choose_events()?;
        let mut printer = Printer::new(self.open_output()?, &self.style, self.aggregation);
        let notify = notifier(&context.terminal);
        let mut supervisor = Supervisor::new(&self.supervision, &notify)?;
        let mut runs = Vec::new();
        loop {
            run_hook(self.before.as_ref(), "--pre")?;
            let (tally, ending) = self.run_once(&mut supervisor, &mut printer, context)?;
            run_hook(self.after.as_ref(), "--post")?;
            runs.push(tally);
            let wanted = self.repeat.unwrap_or(1);
            let is_last = runs.len() == wanted || ending.signal.is_some();
            if (is_last || wanted == 0) && (self.interval.is_none() || self.summary) {
                printer
                    .totals(&std::mem::take(&mut runs), self.interval.is_none().then(|| self.subject()).as_deref())?;
            }
            if is_last {
                return Ok(ending.pass_on());
            }
        }
    }
}

impl Stat {
    fn scope(&self) -> Scope {
        self.counting.target.scope((!self.supervision.command.is_empty()).then_some(0))
    }

    fn check(&self) -> Result<()> {
        let command = &self.supervision.command;
        if let Some(word) = command.first().filter(|word| *word == "record" || *word == "report") {
            bail!(
                "`stat {0}` is not supported; keep counts with `-x,` or `-j`, or write `./{0}` for a program",
                word.display()
            );
        }
        match (self.aggregation, self.scope()) {
            (Aggregation::Whole, _) | (Aggregation::Thread, Scope::Running) | (_, Scope::Cpus) => {}
            (Aggregation::Thread, _) => bail!("`--per-thread` needs threads that run already; add `-p`, `-t` or `-a`"),
            _ => bail!("counts by CPU, core or socket are of whole CPUs; add `-a` or `-C`, without `-p` or `-t`"),
        }
        ensure!(
            self.repeat.is_none_or(|runs| runs == 1) || !command.is_empty(),
            "`--repeat` needs a command to repeat"
        );
        ensure!(!self.style.table || self.repeat.is_some_and(|runs| runs > 1), "`--table` lists runs; add `-r`");
        ensure!(self.interval_count.is_none() || self.interval.is_some(), "`--interval-count` needs `-I`");
        ensure!(self.output.is_none() || self.log_descriptor.is_none(), "give `--output` or `--log-fd`, not both");
        ensure!(!self.style.json || self.style.separator.is_none(), "give `-x` or `-j`, not both");
        Ok(())
    }

    fn choose_events(&mut self) -> Result<()> {
        let clock = if self.scope() == Scope::Cpus { "cpu-clock" } else { "task-clock" };
        let events = &mut self.events;
        if events.list.is_empty() && !self.null {
            events.add(&format!("{USUAL_EVENTS},{clock},{}", USUAL_HARDWARE[0]))?;
            let start = events.list.len();
            events.add(USUAL_HARDWARE[1])?;
            self.optional = start..events.list.len();
        }
        DETAILS.iter().take(self.detail).try_for_each(|list| events.add(list))?;
        self.counting.events = if self.null { Vec::new() } else { std::mem::take(&mut events.list) };
        Ok(())
    }

    fn open_output(&self) -> Result<Box<dyn Write>> {
        let Some(path) = self.output.as_ref().filter(|path| path.as_os_str() != "-") else {
            return Ok(match self.log_descriptor {
                _ if self.quiet => Box::new(std::io::sink()),
                Some(number) => Box::new(duplicate_descriptor(number).context("option `--log-fd`")?),
                None => Box::new(std::io::stderr()),
            });
        };
        let heading = match self.style.json {
            true => String::new(),
            false => format!("# started on {}\n\n", local_time(SystemTime::now(), c"%a %b %e %T %Y")),
        };
        let file = File::options().write(true).create(true).append(self.append).truncate(false).open(path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Box::new(LateFile { file, start: Some((heading, !self.append)) }))
    }

    /// What was counted, for the heading.
    fn subject(&self) -> String {
        let target = &self.counting.target;
        match (self.scope(), &target.cpus, target.user) {
            (Scope::Workload(_), ..) => format!("'{}'", self.supervision.command.join(" ".as_ref()).display()),
            (Scope::Cpus, Some(cpus), _) => format!("'CPU(s) {cpus}'"),
            (Scope::Cpus, None, _) => "'system wide'".into(),
            (Scope::Running, _, Some(user)) => format!("user id '{user}'"),
            (Scope::Running, ..) if target.processes.is_empty() => format!("thread id '{}'", id_list(&target.threads)),
            (Scope::Running, ..) => format!("process id '{}'", id_list(&target.processes)),
        }
    }

    fn run_once(
        &self,
        supervisor: &mut Supervisor,
        printer: &mut Printer,
        context: &Context,
    ) -> Result<(Tally, Ending)> {
        let machine: &Machine = &self.events.machine;
        let mut count = Count::start(&self.counting, machine, supervisor)?;
        let places = Places::new(&count, self.aggregation, machine, &self.optional, !self.no_scale)?;
        let (mut earlier, mut earlier_time, mut printed) = (Vec::new(), Duration::ZERO, 0);
        let mut print_interval = |readings: &[Reading], time: Duration| {
            let tally = places.tally(readings, &earlier, time - earlier_time);
            (earlier, earlier_time) = (readings.to_vec(), time);
            printer.interval(&tally, time)
        };
        let is_cut_short = loop {
            // Intervals that were slept through are not made up for.
            let next = self.interval.map(|step| step.saturating_mul(count.elapsed().div_duration_f64(step) as u32 + 1));
            if !count.wait(next.into_iter().chain(self.timeout).min())?
                || self.timeout.is_some_and(|end| count.elapsed() >= end)
            {
                break false;
            }
            print_interval(&count.read()?, count.elapsed())?;
            printed += 1;
            if Some(printed) == self.interval_count {
                break true;
            }
        };
        let counted = count.finish()?;
        if self.interval.is_some() && !is_cut_short {
            print_interval(&counted.readings, counted.elapsed)?;
        }
        for Reading { event, value, enabled, running, .. } in counted.readings.iter().filter(|_| self.verbose > 0) {
            context.terminal.say(format!("{}: {value} {enabled} {running}", places.event_name(*event)));
        }
        let tally =
            places.tally(&counted.readings, &[], counted.elapsed.saturating_sub(self.supervision.first_delay()));
        Ok((Tally { cpu_times: counted.cpu_times, ..tally }, counted.ending))
    }
}

fn run_hook(script: Option<&OsString>, option: &str) -> Result<()> {
    let Some(script) = script else { return Ok(()) };
    let status = std::process::Command::new("sh").arg("-c").arg(script).status().context("cannot run sh")?;
    ensure!(status.success(), "the command of `{option}` has failed ({status})");
    Ok(())
}

/// A file that keeps what it held until there are counts to replace it with.
struct LateFile {
    file: File,
    /// The heading, and whether to empty the file first.
    start: Option<(String, bool)>,
}

impl Write for LateFile {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if let Some((heading, empties)) = self.start.take() {
            if empties && self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            self.file.write_all(heading.as_bytes())?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
