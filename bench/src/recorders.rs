//! What recording costs: each tool records the same workload in turn.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use perfx_dist::output_of;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::Tools;
use crate::measure::{CpuSeconds, complaint, isolated};
use crate::recordings::{Recordings, Workload};

/// Each row's name, its workload, and the options of `record`.
const ROWS: [(&str, Workload, &str); 5] = [
    ("ripgrep", Workload::Ripgrep(3), "-F 25000 -g"),
    ("ripgrep", Workload::Ripgrep(3), "-F 2000 --call-graph dwarf"),
    ("ripgrep", Workload::Ripgrep(3), "-F 1000 --call-graph unwind"),
    ("gcc", Workload::Gcc(100), "-F 1000 --call-graph unwind"),
    ("rustc", Workload::Rustc(3), "-F 1000 --call-graph unwind"),
];

pub const HEADING: &str = "\
    | Workload | Options | perf, s | perfx, s | perf, % | perfx, % | perf's file, MB | perfx's, MB | Whole stacks |\n\
    |---|---|--:|--:|--:|--:|--:|--:|--:|";

/// A recording, with the time that its recorder and its workload took.
struct Made {
    cpu: CpuSeconds,
    bytes: u64,
}

/// Prints the recorders' own CPU time, also as a share of the workload's, and what their files are like.
pub fn print_table(tools: &Tools, recordings: &Recordings) -> Result<()> {
    println!("\n{HEADING}");
    for (name, workload, options) in ROWS {
        let skip = |reason: &anyhow::Error| eprintln!("{name} with `{options}` is skipped: {reason:#}");
        let Ok(script) = recordings.prepare(workload).inspect_err(skip) else { continue };
        let homes = [tempfile::tempdir()?, tempfile::tempdir()?];
        let record = |tool, options: &str, home| record(recordings, tool, options, &script, home);
        // perf cannot unwind while it records, so it keeps the copies.
        let theirs = record(&tools.perf, &options.replace("unwind", "dwarf"), homes[0].path());
        let Ok(theirs) = theirs.inspect_err(skip) else { continue };
        let made = [theirs, record(&tools.perfx, options, homes[1].path()).context("perfx fails")?];
        let both = |figure: fn(&Made) -> String| made.each_ref().map(figure).join(" | ");
        let folded = output_of(isolated(&tools.perfx, homes[1].path()).args(["export", "--format", "folded"]))?;
        println!(
            "| {name} | `{options}` | {} | {} | {} | {:.0}% |",
            both(|made| format!("{:.2}", made.cpu.own)),
            both(|made| format!("{:.1}", 100.0 * made.cpu.own / made.cpu.children)),
            both(|made| format!("{:.1}", made.bytes as f64 / f64::from(1 << 20))),
            whole_percent(&folded),
        );
    }
    Ok(())
}

/// Records into `perf.data` in a home, which also gets the build-id cache.
fn record(recordings: &Recordings, tool: &Path, options: &str, script: &str, home: &Path) -> Result<Made> {
    let (file, log) = (home.join("perf.data"), home.join("messages"));
    let mut command = recordings.recorder(tool, &format!("-e cpu-clock {options}"), &file, script);
    let mut child = command.env("HOME", home).stdin(Stdio::null()).stderr(File::create(&log)?).spawn()?;
    // Only until it is reaped can its own time be told from its workload's.
    waitid(WaitId::Pid(Pid::from_child(&child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
    let (cpu, status) = (CpuSeconds::of(child.id()), child.wait()?);
    ensure!(status.success(), complaint(status, &fs::read(log)?));
    Ok(Made { cpu: cpu?, bytes: fs::metadata(file)?.len() })
}

/// The share of some folded stacks that reach their thread's first frame.
fn whole_percent(folded: &str) -> f64 {
    let period = |line: &str| line.rsplit(' ').next()?.parse::<f64>().ok();
    let whole: f64 = folded.lines().filter(|line| !line.contains(";[truncated];")).filter_map(period).sum();
    100.0 * whole / folded.lines().filter_map(period).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_stacks_count_by_their_period() {
        assert_eq!(whole_percent("rg;_start;main 30\nrg;[truncated];find(int, int) 10\n"), 75.0);
    }
}
