//! The files that `record` writes: their names, limits and build ids, and the cache.

use std::os::unix::fs::PermissionsExt;

use perfx_testkit::Scratch;

use crate::workload::{Running, samples_in, wait_for_samples, wait_until, with_program};
use crate::{PERFX, assert_contains, need_profiling, perfx, perfx_command, perfx_stderr};

const RECORD: &str = "record -e cpu-clock:u -o perf.data";

#[test]
fn an_earlier_recording_is_kept_and_a_failure_changes_nothing() {
    need_profiling!();
    let scratch = Scratch::default();
    scratch.write("perf.data", "earlier");
    assert_contains(&perfx_stderr(&scratch, &format!("{RECORD} -N ./missing"), 1), "cannot run `./missing`");
    assert_eq!(scratch.sh("ls -A; cat perf.data"), "perf.data\nearlier");
    perfx(&scratch, &format!("{RECORD} -N true"));
    assert_eq!(scratch.sh("ls -A; cat perf.data.old"), "perf.data\nperf.data.old\nearlier");
    assert_eq!(scratch.path("perf.data").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_empty_file_that_a_client_holds_open_is_filled() {
    need_profiling!();
    let script = format!("touch perf.data; exec 3<perf.data; '{PERFX}' {RECORD} -N true; head -c8 <&3; stat -c %a *");
    assert_eq!(Scratch::default().sh(&script), "PERFILE2600\n");
}

#[test]
fn in_a_pipe_the_workloads_output_goes_to_standard_error() {
    need_profiling!();
    let scratch = with_program();
    scratch.sh(&format!("'{PERFX}' record -qN -o- sh -c 'echo hello; ./prog burn 50' >piped.data 2>errors"));
    assert_eq!(scratch.sh("cat errors"), "hello\n");
    assert!(samples_in(&scratch, "piped.data", "burn") > 20);
}

#[test]
fn a_full_disk_ends_the_recording_with_a_whole_file() {
    need_profiling!();
    let scratch = with_program();
    let message = scratch.sh(&format!("ulimit -f 100; ! '{PERFX}' {RECORD} -N -m 4K ./prog forever 2>&1"));
    assert_contains(&message, "perf.data is readable, but takes no more: File too large");
    // On a busy machine, so small a ring loses samples.
    let messages = perfx_stderr(&scratch, "script", 0);
    assert!(messages.lines().all(|line| !line.contains("warning") || line.contains("were lost")), "{messages}");
    assert_contains(&perfx(&scratch, "report --header-only"), "# hostname");
    assert!(samples_in(&scratch, "perf.data", "burn") > 500);
}

#[test]
fn a_size_limit_ends_the_recording() {
    need_profiling!();
    let scratch = with_program();
    assert_contains(&perfx_stderr(&scratch, &format!("{RECORD} -N --max-size 20K ./prog forever"), 0), "size limit");
    assert!(samples_in(&scratch, "perf.data", "burn") > 100);
}

#[test]
fn each_file_of_a_split_recording_stands_alone_and_the_oldest_go() {
    need_profiling!();
    let scratch = with_program();
    let record = format!("{RECORD} -qN --switch-output --switch-max-files 2 sh -c");
    let mut recorder =
        Running::until_ready(perfx_command(&scratch, &record).arg("trap 'kill $!' TERM; ./prog forever & wait"));
    let files = || scratch.sh("ls | grep '^perf.data.[0-9]\\{16\\}$' || true");
    let mut seen = std::collections::BTreeSet::new();
    for signal in ["USR2", "USR2", "TERM"] {
        wait_for_samples(&scratch);
        recorder.signal(&scratch, signal);
        wait_until(|| files().lines().any(|name| seen.insert(name.to_owned())));
    }
    recorder.0.wait().unwrap();
    assert!(files().lines().eq(seen.iter().skip(1)), "{} of {seen:?}", files());
    files().lines().for_each(|file| assert!(samples_in(&scratch, file, "burn") > 20));
}

#[test]
fn the_files_that_were_hit_are_listed_and_cached() {
    need_profiling!();
    let scratch = with_program();
    scratch.sh("echo 'int unused() { return 1; }' | cc -xc -shared -nostartfiles -Wl,--build-id - -o libunused.so");
    scratch.sh("cc -pthread -Wl,--build-id,--no-as-needed prog.c ./libunused.so -o prog");
    let listed_and_cached = |options: &str| {
        scratch.sh("rm -rf .debug");
        perfx(&scratch, &format!("{RECORD} {options} ./prog burn 30"));
        let header = perfx_data::Reader::open(&scratch.path("perf.data")).unwrap().header().clone();
        let cache = scratch.sh("find . -name elf");
        ["/prog", "/libunused.so"].map(|name| {
            (header.build_ids.iter().any(|entry| entry.path.ends_with(name.as_bytes())), cache.contains(name))
        })
    };
    assert_eq!(listed_and_cached("-N"), [(true, false), (false, false)]);
    assert_eq!(listed_and_cached("-B"), [(false, false), (false, false)]);
    assert_eq!(listed_and_cached("--buildid-all"), [(true, true), (true, true)]);
    assert_eq!(listed_and_cached("--no-buildid-mmap"), [(true, true), (false, false)]);
    assert_eq!(listed_and_cached(""), [(true, true), (false, false)]);
    scratch.sh("rm prog");
    assert!(samples_in(&scratch, "perf.data", "burn") > 20);
}
