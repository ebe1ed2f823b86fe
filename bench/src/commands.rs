//! The tables of commands: both tools get the same arguments and the same recording.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::Tools;
use crate::measure::{Cost, LIMIT, measure};
use crate::recordings::Recordings;
use crate::rows::Row;

const HEADING: &str = "| Name | Command | Recording | perf, s | perfx, s | Speed-up | perf, MB | perfx, MB |\n\
                       |---|---|---|--:|--:|--:|--:|--:|";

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
    let (mut is_whole, mut said) = (true, HashSet::new());
    println!("\n{HEADING}");
    for (row @ Row(name, _, arguments), file) in ready {
        let time = |program: &Path, arguments: &str| {
            let words = arguments.split(' ').map(|word| if word == "FILE" { &*file } else { Path::new(word) });
            measure(program, &Vec::from_iter(words))
        };
        match (time(&tools.perfx, arguments), time(&tools.perf, row.perf_arguments())) {
            (Ok(ours), Ok(theirs)) => {
                // Missing debug files make both tools faster than they would be.
                let news = ours.messages.lines().filter(|line| said.insert(line.to_string()));
                news.for_each(|line| eprintln!("{name}: {line}"));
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
    use crate::{interface, recorders, rows};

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
        for line in rows::all().map(Row::label).chain(headings.map(String::from)) {
            assert!(manual.contains(&line), "{line}");
        }
    }
}
