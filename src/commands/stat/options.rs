//! The options of `stat`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use perfx_record::event::Level;

use super::Stat;
use super::print::Style;
use super::tally::Aggregation;
use crate::cli::Options;
use crate::commands::measuring::{Events, supervision_options, target_options};

pub fn all() -> Options<Stat> {
    Options::<Stat>::new()
        .include(Events::options(), |s| &mut s.events)
        .switch("-d, --detailed", "also count cache events; up to three times for more", |s, on| {
            s.detail = if on { s.detail + 1 } else { 0 }
        })
        .switch("-n, --null", "count nothing, and only take the time", |s, on| s.null = on)
        .include(target_options(), |s| &mut s.counting.target)
        .switch("-i, --no-inherit", "leave out the threads and processes that start later", |s, on| {
            s.counting.no_inherit = on
        })
        .switch("--all-user", "count in user space only", |s, on| s.counting.level = on.then_some(Level::User))
        .switch("--all-kernel", "count in the kernel only", |s, on| s.counting.level = on.then_some(Level::Kernel))
        .switch("--scale", "estimate for the time that an event had no counter, as is the default", |s, on| {
            s.no_scale = !on
        })
        .include(supervision_options(), |s| &mut s.supervision)
        .include(timing(), |s| s)
        .include(aggregations(), |s| &mut s.aggregation)
        .include(style(), |s| &mut s.style)
        .value("-o, --output=FILE", "write the counts here, not to standard error", |s, path| s.output = path)
        .switch("--append", "add to that file", |s, on| s.append = on)
        .value("--log-fd=N", "write the counts to this descriptor", |s, number| s.log_descriptor = number)
        .switch("--quiet", "print nothing", |s, on| s.quiet = on)
        .switch("-v, --verbose", "show each counter's raw reading; twice, its attributes", |s, on| {
            s.verbose += usize::from(on)
        })
        .ignored(&["--affinity"], "counters are read from wherever perfx runs")
        .ignored(
            &["--metric-no-group", "--metric-no-merge", "--metric-no-threshold"],
            "no metric adds or groups events",
        )
        .refused(
            &[
                "-M, --metrics=NAMES",
                "--topdown",
                "--td-level=N",
                "-T, --transaction",
                "--smi-cost",
                "--iostat[=PORTS]",
            ],
            "perfx has no tables of vendors' metrics; count their events with `-e`",
        )
        .refused(&["--record-tpebs", "--tpebs-mode=MODE"], "retirement latencies are not sampled")
        .refused(&["--bpf-counters", "-b, --bpf-prog=ID", "--bpf-attr-map=PATH"], "perfx does not use BPF")
        .refused(
            &["--cputype=KIND", "--pmu-filter=PMU", "--hybrid-merge"],
            "name the PMU in the event, as in `cpu_core/cycles/`",
        )
        .refused(&["--for-each-cgroup=NAMES"], "repeat `-e EVENTS -G NAME`")
        .refused(&["--percore-show-thread"], "use `--per-core`")
        .refused(&["-S, --sync"], "use `--pre sync`")
}

fn milliseconds(count: u32) -> Result<Option<Duration>> {
    ensure!(count > 0, "it must be above zero");
    Ok(Some(Duration::from_millis(count.into())))
}

fn timing() -> Options<Stat> {
    Options::<Stat>::new()
        .value("-r, --repeat=N", "run N times and show the mean and its error; 0 is forever", |s, runs| s.repeat = runs)
        .checked("-I, --interval-print=MS", "show the counts of each interval", |s, ms| {
            milliseconds(ms).map(|time| s.interval = time)
        })
        .value("--interval-count=N", "stop after so many intervals", |s, count: u32| {
            s.interval_count = Some(count).filter(|&n| n > 0)
        })
        .switch("--summary", "show the totals after the intervals", |s, on| s.summary = on)
        .checked("--timeout=MS", "stop after this time", |s, ms| milliseconds(ms).map(|time| s.timeout = time))
        .value("--pre=COMMAND", "run this before each run", |s, script| s.before = script)
        .value("--post=COMMAND", "run this after each run", |s, script| s.after = script)
}

fn choose(aggregation: &mut Aggregation, choice: Aggregation, on: bool) {
    *aggregation = if on { choice } else { Aggregation::Whole };
}

fn aggregations() -> Options<Aggregation> {
    Options::<Aggregation>::new()
        .switch("--per-thread", "a row for each thread", |s, on| choose(s, Aggregation::Thread, on))
        .switch("-A, --no-aggr", "a row for each CPU and PMU", |s, on| choose(s, Aggregation::Cpu, on))
        .switch("--no-merge", "as -A", |s, on| choose(s, Aggregation::Cpu, on))
        .switch("--per-core", "a row for each core", |s, on| choose(s, Aggregation::Core, on))
        .switch("--per-cluster", "a row for each cluster of cores", |s, on| choose(s, Aggregation::Cluster, on))
        .checked(
            "--per-cache[=LEVEL]",
            "a row for each cache, as in L2; by default the last",
            |s, name: Option<String>| {
                let level = name.map(|name| name.trim_start_matches(['L', 'l']).parse()).transpose();
                level.map(|level| *s = Aggregation::Cache(level)).context("it takes a level such as `L2`")
            },
        )
        .switch("--per-die", "a row for each die", |s, on| choose(s, Aggregation::Die, on))
        .switch("--per-socket", "a row for each socket", |s, on| choose(s, Aggregation::Socket, on))
        .switch("--per-node", "a row for each NUMA node", |s, on| choose(s, Aggregation::Node, on))
}

fn style() -> Options<Style> {
    Options::<Style>::new()
        .value("-x, --field-separator=TEXT", "print fields with this between them", |s, text: String| {
            s.separator = Some(text.replace("\\t", "\t"))
        })
        .switch("-j, --json-output", "print a JSON object for each count", |s, on| s.json = on)
        .switch("-B, --big-num", "group digits as the locale does, as is the default", |s, on| s.plain_numbers = !on)
        .config("stat.big-num")
        .switch("--metric-only", "print only the derived figures", |s, on| s.metric_only = on)
        .switch("--hide-zero-events", "leave out the counts that are zero", |s, on| s.hide_zeros = on)
        .switch("--table", "with -r, list the time of each run", |s, on| s.table = on)
        .switch("--interval-clear", "clear the screen before each interval", |s, on| s.clear_screen = on)
        .switch("--no-csv-summary", "with -x, do not mark the totals as `summary`", |s, on| s.unmarked_summary = on)
        .config("stat.no-csv-summary")
}
