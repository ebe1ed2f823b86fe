//! The time and memory of a whole process.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

/// When a run is stopped.
pub const LIMIT: Duration = Duration::from_secs(60);
/// A command that takes longer than this is run only once.
const SLOW: Duration = Duration::from_secs(5);
const RUNS: usize = 5;

/// What a command costs.
pub struct Cost {
    /// [`LIMIT`] or more, if it was stopped.
    pub time: Duration,
    /// Its peak resident size.
    pub megabytes: u64,
    /// What it wrote to standard error.
    pub messages: String,
}

/// The CPU time of a process that has not been reaped.
pub struct CpuSeconds {
    /// That of its threads, living or not.
    pub own: f64,
    /// That of the children that it has reaped.
    pub children: f64,
}

impl CpuSeconds {
    pub fn of(pid: u32) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        // utime, stime, cutime and cstime, in hundredths of a second.
        let fields = Vec::from_iter(stat.rsplit(')').next().unwrap_or_default().split_whitespace());
        let sum = |at| fields.iter().skip(at).take(2).flat_map(|ticks| ticks.parse::<f64>()).sum::<f64>() / 100.0;
        Ok(Self { own: sum(11), children: sum(13) })
    }
}

/// A command with this home, which knows none of the user's settings, caches and debuginfod servers.
pub fn isolated(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", home).env("DEBUGINFOD_URLS", "").env("LC_ALL", "C").current_dir(home);
    command
}

/// How a program ended, and the start of what it said.
pub fn complaint(status: ExitStatus, messages: &[u8]) -> String {
    let messages = String::from_utf8_lossy(messages);
    format!("{} ({status})", Vec::from_iter(messages.split_whitespace().take(40)).join(" "))
}

/// The median time and the most memory of some runs, after one that warms the page cache.
pub fn measure(program: &Path, arguments: &[&Path]) -> Result<Cost> {
    // A child's peak starts at its parent's, which made-up recordings raise. This resets it.
    fs::write("/proc/self/clear_refs", "5")?;
    let first = run_once(program, arguments)?;
    if first.time > SLOW {
        return Ok(first);
    }
    let mut runs = (0..RUNS).map(|_| run_once(program, arguments)).collect::<Result<Vec<_>>>()?;
    runs.sort_by_key(|run| run.time);
    let megabytes = runs.iter().map(|run| run.megabytes).max().unwrap_or_default();
    Ok(Cost { megabytes, ..runs.swap_remove(RUNS / 2) })
}

fn run_once(program: &Path, arguments: &[&Path]) -> Result<Cost> {
    let home = tempfile::tempdir()?;
    let log = home.path().join("messages");
    let mut command = isolated(program, home.path());
    // The group lets the limit stop perf's addr2line and objdump too.
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?).process_group(0);
    let start = Instant::now();
    let child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let (group, (ended, end)) = (Pid::from_child(&child), mpsc::channel::<()>());
    std::thread::spawn(move || {
        if end.recv_timeout(LIMIT) == Err(RecvTimeoutError::Timeout) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    });
    let (status, kilobytes) = wait(child)?;
    let time = start.elapsed();
    drop(ended);
    let messages = fs::read(log)?;
    ensure!(status.success() || time >= LIMIT, complaint(status, &messages));
    Ok(Cost { time, megabytes: (kilobytes + 512) / 1024, messages: String::from_utf8_lossy(&messages).into_owned() })
}

/// A child's status, and its peak resident size in kilobytes.
fn wait(child: Child) -> io::Result<(ExitStatus, u64)> {
    // SAFETY: `rusage` holds only integers, for which zero is a value.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers lead to locals of the types that `wait4` writes.
    match unsafe { libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok((ExitStatus::from_raw(status), usage.ru_maxrss as u64)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Result<Cost> {
        measure(Path::new("sh"), &[Path::new("-c"), Path::new(script)])
    }

    #[test]
    fn each_run_has_a_home_of_its_own() {
        assert_eq!(shell("mkdir ~/cache && echo made >&2").unwrap().messages, "made\n");
    }

    #[test]
    fn a_failure_has_no_time() {
        let error = shell("echo no such file >&2; exit 3").err().unwrap();
        assert_eq!(error.to_string(), "no such file (exit status: 3)");
    }
}
