//! Tests that run the program, with a module for each topic.

mod annotate;
mod bad_input;
mod branches;
mod command_line;
mod data_types;
mod diff;
mod export;
mod flamegraph;
mod inject;
mod interface;
mod list;
mod memory;
mod record;
mod record_attach;
mod record_files;
mod report;
mod report_views;
mod run;
mod scale;
mod script;
mod script_fields;
mod sharing;
mod stacks;
mod stat;
mod terminal;
mod timeline;
mod tracepoints;
mod waits;
mod workload;

use std::process::{Command, Output};

use perfx_testkit::{Scratch, stdout_of};

/// The program under test.
const PERFX: &str = env!("CARGO_BIN_EXE_perfx");

/// Leaves the test unless this user may profile their own processes.
#[macro_export]
macro_rules! need_profiling {
    () => {
        perfx_testkit::need!($crate::may_profile(2), "kernel.perf_event_paranoid forbids profiling");
    };
}

/// Whether this user may do what `kernel.perf_event_paranoid` allows everybody at `level`.
pub fn may_profile(level: i32) -> bool {
    use std::os::unix::fs::MetadataExt;
    let is_root = std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0);
    everybody_may_profile(if is_root { i32::MAX } else { level })
}

/// Whether `kernel.perf_event_paranoid` is at most `level`.
fn everybody_may_profile(level: i32) -> bool {
    let setting = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok();
    setting.and_then(|text| text.trim().parse::<i32>().ok()).is_some_and(|setting| setting <= level)
}

/// The program with `arguments`, which are split at white space. Add those that hold spaces with `arg`.
fn perfx_command(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = scratch.command(PERFX);
    command.args(arguments.split_whitespace()).env("PERF_CONFIG_NOSYSTEM", "1");
    for variable in ["PERF_CONFIG", "PERF_BUILDID_DIR", "PERF_PAGER", "NO_COLOR"] {
        command.env_remove(variable);
    }
    command
}

/// Runs the program, which must succeed, and returns its standard output.
#[track_caller]
fn perfx(scratch: &Scratch, arguments: &str) -> String {
    stdout_of(&mut perfx_command(scratch, arguments))
}

/// Runs the program, which must exit with `status`, and returns its standard error.
#[track_caller]
fn perfx_stderr(scratch: &Scratch, arguments: &str, status: i32) -> String {
    let Output { status: actual, stderr, .. } = perfx_command(scratch, arguments).output().expect("perfx starts");
    let stderr = String::from_utf8_lossy(&stderr).into_owned();
    assert_eq!(actual.code(), Some(status), "perfx {arguments}: {stderr}");
    stderr
}

/// The lines of some output that are neither blank nor comments, with one space between their words.
fn rows(text: &str) -> Vec<String> {
    let lines = text.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty());
    lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

/// Fails, showing the text, unless it holds `part`.
#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
