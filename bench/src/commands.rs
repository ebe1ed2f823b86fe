//! The table of commands: both tools get the same arguments and the same recording.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::Tools;
use crate::measure::{Cost, LIMIT, measure};
use crate::recordings::Recordings;

/// A row's name, its recording if it has one, and its arguments, in which `FILE` is that recording.
pub struct Row(&'static str, Option<&'static str>, &'static str);

const ROWS: [Row; 23] = [
    Row("report-tiny", Some("tiny"), "report -i FILE --stdio"),
    Row("report-flat", Some("flat"), "report -i FILE --stdio"),
    Row("report-build", Some("build"), "report -i FILE --stdio"),
    Row("report-srcline", Some("flat"), "report -i FILE --stdio -s srcline"),
    Row("report-graph", Some("rust"), "report -i FILE --stdio --no-inline"),
    Row("report-inline", Some("rust"), "report -i FILE --stdio"),
    Row("report-jvm", Some("jvm"), "report -i FILE --stdio"),
    Row("report-dwarf", Some("dwarf"), "report -i FILE --stdio"),
    Row("report-rustc", Some("rustc"), "report -i FILE --stdio"),
    Row("types", Some("flat"), "report -i FILE --stdio -s type,typeoff"),
    Row("script-flat", Some("flat"), "script -i FILE"),
    Row("script-inline", Some("rust"), "script -i FILE"),
    Row("script-dwarf", Some("dwarf"), "script -i FILE"),
    Row("script-zstd", Some("zstd"), "script -i FILE"),
    Row("script-trace", Some("trace"), "script -i FILE"),
    Row("annotate-one", Some("flat"), "annotate -i FILE --stdio _PyEval_EvalFrameDefault"),
    Row("annotate-all", Some("tiny"), "annotate -i FILE --stdio"),
    Row("annotate-lines", Some("group"), "annotate -i FILE --stdio -l"),
    Row("inject", Some("rust"), "inject -i FILE -b -o out.data"),
    Row("diff", Some("flat"), "diff FILE FILE"),
    Row("flamegraph", Some("rust"), "flamegraph -i FILE"),
    Row("record-start", None, "record -q -o out.data true"),
    Row("stat-start", None, "stat -e task-clock,page-faults -o out.txt true"),
];

const HEADING: &str = "| Name | Command | Recording | perf, s | perfx, s | Speed-up | perf, MB | perfx, MB |\n\
                       |---|---|---|--:|--:|--:|--:|--:|";

impl Row {
    /// perf draws no flame graphs, so it is timed on the first step towards one.
    fn perf_arguments(&self) -> String {
        self.2.replace("flamegraph", "script")
    }

    /// The cells before the figures.
    fn label(&self) -> String {
        let Self(name, recording, arguments) = self;
        let beside = if self.perf_arguments() == *arguments { "" } else { ", beside `perf script` alone" };
        format!("| {name} | `{}`{beside} | {} |", arguments.replace(" -i FILE", ""), recording.unwrap_or_default())
    }
}

/// The names of all rows.
pub fn names() -> String {
    ROWS.map(|Row(name, ..)| name).join(", ")
}

/// The rows whose names start with one of these.
pub fn pick(starts: &[String]) -> Result<Vec<&'static Row>> {
    for start in starts {
        ensure!(ROWS.iter().any(|row| row.0.starts_with(start)), "no row is called `{start}`; there are {}", names());
    }
    Ok(ROWS.iter().filter(|row| starts.iter().any(|start| row.0.starts_with(start))).collect())
}

/// Times some rows. One that this machine or its perf cannot do is skipped. Returns whether perfx did all others.
pub fn print_table(rows: &[&Row], tools: &Tools, recordings: &Recordings) -> Result<bool> {
    let mut ready = Vec::new();
    for &row in rows {
        match row.1.map(|name| recordings.get(name)).transpose() {
            Ok(file) => ready.push((row, file.unwrap_or_default())),
            Err(reason) => eprintln!("{} is skipped: {reason:#}", row.0),
        }
    }
    ensure!(!ready.is_empty(), "no row is left to time");
    let mut is_whole = true;
    println!("{HEADING}");
    for (row @ Row(name, _, arguments), file) in ready {
        let time = |program: &Path, arguments: &str| {
            let words = arguments.split(' ').map(|word| if word == "FILE" { &*file } else { Path::new(word) });
            measure(program, &Vec::from_iter(words))
        };
        match (time(&tools.perfx, arguments), time(&tools.perf, &row.perf_arguments())) {
            (Ok(ours), Ok(theirs)) => {
                // Missing debug files make both tools faster than they would be.
                ours.messages.lines().for_each(|line| eprintln!("{name}: {line}"));
                println!("{} {} |", row.label(), figures(&theirs, &ours).join(" | "));
            }
            (_, Err(reason)) => eprintln!("{name} is skipped, since perf fails: {reason:#}"),
            (Err(reason), _) => {
                eprintln!("{name}: perfx fails: {reason:#}");
                is_whole = false;
            }
        }
    }
    Ok(is_whole)
}

fn figures(theirs: &Cost, ours: &Cost) -> [String; 5] {
    let seconds = |cost: &Cost| match cost.time < LIMIT {
        true => format!("{:.3}", cost.time.as_secs_f64()),
        false => format!("over {}", LIMIT.as_secs()),
    };
    let ratio = theirs.time.div_duration_f64(ours.time);
    let ratio = format!("{ratio:.0$}", usize::from(ratio < 9.95));
    let speed_up = match (theirs.time < LIMIT, ours.time < LIMIT) {
        (true, true) => ratio,
        (false, true) => format!("over {ratio}"),
        (_, false) => String::new(),
    };
    [seconds(theirs), seconds(ours), speed_up, theirs.megabytes.to_string(), ours.megabytes.to_string()]
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{interface, recorders};

    #[test]
    fn a_run_that_was_stopped_gives_only_a_bound() {
        let cost = |ms| Cost { time: Duration::from_millis(ms), megabytes: ms / 10, messages: String::new() };
        assert_eq!(figures(&cost(80), &cost(40)), ["0.080", "0.040", "2.0", "8", "4"]);
        assert_eq!(figures(&cost(60_002), &cost(100)), ["over 60", "0.100", "over 600", "6000", "10"]);
    }

    #[test]
    fn the_manual_has_every_table_and_command() {
        let manual = include_str!("../../docs/benchmarks.md");
        let headings = [HEADING, interface::KEYS_HEADING, interface::TOP_HEADING, recorders::HEADING];
        for line in ROWS.iter().map(Row::label).chain(headings.map(String::from)) {
            assert!(manual.contains(&line), "{line}");
        }
    }
}
