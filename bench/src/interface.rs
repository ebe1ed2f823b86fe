//! The terminal interface, timed from outside: how soon it answers keys, and what `top` costs.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::Tools;
use crate::measure::CpuSeconds;
use crate::recordings::Recordings;
use crate::terminal::Terminal;

/// The last corner of a window.
const WINDOW: &str = "╯";
const SORT_KEYS: [&str; 8] = ["dso", "symbol", "pid", "srcline", "srcfile", "symoff", "comm", "tgid"];
/// A walk through the table, its trees, the code and the flame graph.
const WALK: &str = "DDDNNUU+DDD+DDeDDNN e dDDX tDX Z g+DD g c+DD DaDDNNUUTTjJjJDX c vDDDDRRDLDMDDXX EDNNNUC";
/// The characters of [`WALK`] that stand for other keys: the arrows, PgUp, PgDn, Home, End, Tab, Enter and Esc.
const NAMED_KEYS: [(char, &str); 10] = [
    ('D', "\x1b[B"),
    ('R', "\x1b[C"),
    ('L', "\x1b[D"),
    ('U', "\x1b[5~"),
    ('N', "\x1b[6~"),
    (' ', "\x1b[H"),
    ('Z', "\x1b[F"),
    ('T', "\t"),
    ('M', "\r"),
    ('X', "\x1b"),
];
/// What else makes a new table, with the keys that do and undo it.
const CHANGES: [(&str, [&str; 2]); 4] = [
    ("Children on or off", ["c", "c"]),
    ("Inlining on or off", ["I", "I"]),
    ("A filter", ["/a\r", "/\x15\r"]),
    ("A flame graph", ["vv", "vv"]),
];
/// How long `top` runs at full length.
const TOP_TIME: Duration = Duration::from_secs(60);
const TOPS: [&str; 3] = ["top", "top --call-graph fp", "top -g"];

pub const KEYS_HEADING: &str =
    "| Recording | Until | Median, ms | 99th percentile, ms | Worst, ms |\n|---|---|--:|--:|--:|";
pub const TOP_HEADING: &str = "| Command | perf, s | perfx, s | perf, MB | perfx, MB |\n|---|--:|--:|--:|--:|";

/// Prints how soon keys are answered and tables are made.
pub fn print_keys(perfx: &Path, recordings: &Recordings) -> Result<()> {
    println!("\n{KEYS_HEADING}");
    for name in ["rust", "jvm"] {
        let Ok(file) = recordings.get(name).inspect_err(|reason| eprintln!("{name} is skipped: {reason:#}")) else {
            continue;
        };
        for (what, mut times) in time_keys(perfx, &file)? {
            times.sort();
            let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
            println!("| {name} | {what} | {:.1} | {:.1} | {:.1} |", at(50), at(99), at(100));
        }
    }
    Ok(())
}

fn time_keys(perfx: &Path, recording: &Path) -> Result<Vec<(&'static str, Vec<Duration>)>> {
    let start = Instant::now();
    let terminal = &mut Terminal::start(perfx, [Path::new("report"), Path::new("-i"), recording])?;
    terminal.time("", "")?;
    let first_frame = start.elapsed();
    let first_table = first_frame + settle(terminal, "")?;
    let (mut answers, mut tables) = (Vec::new(), Vec::new());
    for key in WALK.repeat(4).chars() {
        let named = NAMED_KEYS.iter().find(|(name, _)| *name == key);
        answers.push(terminal.time(&named.map_or(key.to_string(), |&(_, code)| code.into()), "")?);
        settle(terminal, "")?;
    }
    for key in SORT_KEYS.repeat(3).into_iter().chain(["symbol"]) {
        terminal.time(&format!("o{key}"), WINDOW)?;
        tables.push(settle(terminal, "\r")?);
    }
    let mut rows = vec![
        ("The first frame", vec![first_frame]),
        ("The first table", vec![first_table]),
        ("A key is answered", answers),
        ("New sort keys", tables),
    ];
    for (what, keys) in CHANGES {
        rows.push((what, keys.repeat(3).into_iter().map(|keys| settle(terminal, keys)).collect::<Result<_>>()?));
    }
    Ok(rows)
}

/// The time until the result of some keys is on the screen. The header's window waits for that.
fn settle(terminal: &mut Terminal, keys: &str) -> Result<Duration> {
    // `~` closes a window that is open already, and does nothing else.
    let time = terminal.time(&format!("{keys}~i"), WINDOW)?;
    terminal.time("~", "")?;
    std::thread::sleep(Duration::from_millis(10));
    terminal.drain().map(|()| time)
}

/// Prints the CPU time and memory of both tools' `top`. All watch the same busy shell at the same time.
pub fn print_top(tools: &Tools, length: u32) -> Result<()> {
    let busy = Terminal::start("sh".as_ref(), ["-c", "while :; do x=$((x + 1)); done"])?;
    let start = |tool: &Path, command| {
        let terminal = Terminal::start(tool, format!("{command} -e cpu-clock -F 4000 -p {}", busy.pid()).split(' '))?;
        terminal.ignore_output().map(|()| terminal)
    };
    let pairs = TOPS.map(|command| anyhow::Ok((command, start(&tools.perf, command)?, start(&tools.perfx, command)?)));
    let pairs = pairs.into_iter().collect::<Result<Vec<_>>>()?;
    std::thread::sleep(TOP_TIME * length / 100);
    println!("\n{TOP_HEADING}");
    for (command, theirs, ours) in &pairs {
        let usage = |terminal: &Terminal, tool| usage(terminal.pid()).with_context(|| format!("{tool} {command}"));
        let (theirs, ours) = (usage(theirs, "perf")?, usage(ours, "perfx")?);
        println!("| `{command}` | {:.2} | {:.2} | {} | {} |", theirs.0, ours.0, theirs.1, ours.1);
    }
    Ok(())
}

/// The CPU seconds of a process and the children that it has reaped, and its resident megabytes.
fn usage(pid: u32) -> Result<(f64, u64)> {
    let (cpu, status) = (CpuSeconds::of(pid)?, std::fs::read_to_string(format!("/proc/{pid}/status"))?);
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("it has ended too soon")?;
    let kilobytes: u64 = resident.trim_end_matches("kB").trim().parse()?;
    Ok((cpu.own + cpu.children, kilobytes / 1024))
}
