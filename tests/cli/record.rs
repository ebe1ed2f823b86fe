//! `record` of a command: what its samples hold, and when it starts and ends.

use std::os::unix::process::ExitStatusExt;

use perfx_testkit::{Scratch, find_program, need, need_programs, stdout_of};

use crate::workload::{Running, as_ordinary_user, samples_in, wait_for_samples, with_program};
use crate::{PERFX, assert_contains, may_profile, need_profiling, perfx, perfx_command, perfx_stderr, rows};

const RECORD: &str = "record -N -o perf.data";

fn attributes(scratch: &Scratch, options: &str) -> String {
    perfx(scratch, &format!("{RECORD} {options} true"));
    perfx(scratch, "evlist -v")
}

#[test]
fn samples_land_where_the_time_goes_at_the_rate_asked_for() {
    need_profiling!();
    let scratch = with_program();
    let message = perfx_stderr(&scratch, &format!("{RECORD} -e cpu-clock:u -F 1000 ./prog burn 200"), 0);
    let all = rows(&perfx(&scratch, "script -F tid")).len();
    assert_contains(&message, &format!("perf.data ({all} samples)"));
    assert!(all < 400 && samples_in(&scratch, "perf.data", "burn") > all * 8 / 10 && all > 100, "{all} samples");
}

#[test]
fn stacks_come_from_frame_pointers_or_from_copies_without_their_unused_part() {
    need_profiling!();
    let scratch = with_program();
    for options in ["-g", "--call-graph dwarf,64000 -g"] {
        perfx(&scratch, &format!("{RECORD} -e cpu-clock:u -F 1000 {options} ./prog burn 100"));
        assert_contains(&perfx(&scratch, "report --stdio --no-children -g folded,0,caller -S burn"), "main;outer;burn");
    }
    assert_contains(&perfx(&scratch, "evlist -v"), "sample_stack_user: 64000");
    let samples = rows(&perfx(&scratch, "script -G -F tid")).len() as u64;
    assert!(scratch.path("perf.data").metadata().unwrap().len() < samples * 48_000);
}

#[test]
fn options_and_terms_set_the_attributes_that_perf_sets() {
    need_profiling!();
    let scratch = Scratch::default();
    for (options, parts) in [
        ("-e cs:u", &["size: 64,", "sample_freq }: 4000, sample_type: IP|TID|TIME|PERIOD,", "inherit: 1"][..]),
        ("-e cs:u,faults:u -c 7", &["sample_freq }: 7, sample_type: IP|TID|TIME|ID,"]),
        (
            "-e cs/period=9,call-graph=fp,name=x/u -e faults:u",
            &["x: ", "}: 9, sample_type: IP|TID|TIME|CALLCHAIN|IDENTIFIER"],
        ),
        ("-e {cs,faults}:uS", &["read_format: ID|GROUP", "PAGE_FAULTS), sample_type: IP|TID|TIME|READ|ID|PERIOD"]),
        (
            "-e faults --all-user -d --sample-cpu",
            &["IP|TID|TIME|ADDR|CPU|PERIOD|DATA_SRC", "exclude_kernel: 1", "mmap_data: 1"],
        ),
        ("-e cs:u -k mono --switch-events", &["use_clockid: 1, context_switch: 1", "clockid: 1\n"]),
        ("-e cs:u --call-graph fp,9 --user-callchains", &["exclude_callchain_kernel: 1", "sample_max_stack: 9"]),
        ("-n", &["mmap: 1"]),
        ("-e cs:u -D 1", &["dummy:u: "]),
    ] {
        let attributes = attributes(&scratch, options);
        parts.iter().for_each(|part| assert_contains(&attributes, part));
    }
    assert!(!attributes(&scratch, "-e cs:u -i").contains("inherit"));
}

#[test]
fn settings_choose_the_kind_of_stacks_and_only_an_option_turns_them_on() {
    need_profiling!();
    let scratch = Scratch::default();
    perfx(&scratch, "config call-graph.record-mode=dwarf call-graph.dump-size=1024");
    assert!(!attributes(&scratch, "").contains("CALLCHAIN"));
    assert_contains(&attributes(&scratch, "-g"), "sample_stack_user: 1024");
    assert!(!attributes(&scratch, "--call-graph fp").contains("STACK_USER"));
}

#[test]
fn wrong_options_say_what_is_wrong() {
    let scratch = Scratch::default();
    for (options, message) in [
        ("-e cpu-clok", "did you mean `cpu-clock`?"),
        ("-F 1 -c 1", "not both"),
        ("-F 0", "above zero"),
        ("--call-graph dwarf,70000", "1 to 65528 bytes"),
        ("-e cs --filter x==1", "only tracepoints"),
        ("-m 1X", "with one of the units"),
        ("-j some", "any, any_call"),
        ("-p 2147483647", "there is no process 2147483647"),
        ("-C 65000", "there is no CPU 65000"),
        ("-e duration_time", "not sampled"),
        ("--control fifo:missing", "mkfifo"),
        ("--kcore", "`--kcore` is not supported"),
    ] {
        assert_contains(&perfx_stderr(&scratch, &format!("{RECORD} {options} touch ran"), 1), message);
    }
    assert_eq!(scratch.sh("ls -A"), "");
}

#[test]
fn the_workload_is_left_as_it_was_and_its_status_is_passed_on() {
    need_profiling!();
    let scratch = Scratch::default();
    let state = "sh -c 'ulimit -n; grep ^Sig[BI] /proc/self/status; ls /proc/self/fd'";
    let measured = scratch.sh(&format!("ulimit -Sn 100; '{PERFX}' {RECORD} {state}"));
    assert_eq!(measured, scratch.sh(&format!("ulimit -Sn 100; {state}")));
    let status = |script: &str| perfx_command(&scratch, &format!("{RECORD} -q sh -c")).arg(script).status().unwrap();
    assert_eq!([status("exit 7").code(), status("kill -9 $$").code()], [Some(7), Some(137)]);
}

#[test]
fn an_interruption_finishes_the_file_and_ends_the_workload() {
    need_profiling!();
    let scratch = with_program();
    let mut recorder = Running::until_ready(&mut perfx_command(&scratch, &format!("{RECORD} -q ./prog forever")));
    wait_for_samples(&scratch);
    recorder.signal(&scratch, "INT");
    assert_eq!(recorder.0.wait().unwrap().signal(), Some(2));
    assert!(!perfx_stderr(&scratch, "script -F pid", 0).contains("warning"));
    let workload = &rows(&perfx(&scratch, "script -F pid"))[0];
    assert!(!std::path::Path::new("/proc").join(workload).exists());
}

#[test]
fn a_program_switches_its_own_recording_on_and_off() {
    need_profiling!();
    let scratch = with_program();
    scratch.sh("mkfifo control ack");
    perfx(&scratch, &format!("{RECORD} -e cpu-clock:u -D -1 --control fifo:control,ack ./prog control 40"));
    assert!(samples_in(&scratch, "perf.data", "burn") > 50);
    assert_eq!(samples_in(&scratch, "perf.data", "unwanted"), 0);
}

#[test]
fn overwriting_keeps_the_end_with_its_names() {
    need_profiling!();
    need_programs!("taskset");
    let scratch = with_program();
    let cpu = scratch.sh("taskset -cp $$ | grep -o '[0-9]*$'");
    perfx(&scratch, &format!("{RECORD} -e cpu-clock:u -F 10000 --overwrite -m 4K taskset -c {cpu} ./prog phases 250"));
    assert!(samples_in(&scratch, "perf.data", "burn") > 50);
    assert_eq!(samples_in(&scratch, "perf.data", "unwanted"), 0);
}

#[test]
fn every_sample_is_either_written_or_reported_lost() {
    need_profiling!();
    let scratch = with_program();
    let script = "kill -STOP $PPID; ./prog touch 20000; kill -CONT $PPID";
    let output = perfx_command(&scratch, &format!("{RECORD} -e page-faults:u -c 1 -m 4K sh -c")).arg(script).output();
    let message = String::from_utf8(output.unwrap().stderr).unwrap();
    let lost: usize =
        message.split("lost ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok()).expect(&message);
    assert!((20_000..21_000).contains(&(lost + rows(&perfx(&scratch, "script -F tid")).len())), "{message}");
}

#[test]
fn a_breakpoint_samples_each_write() {
    need_profiling!();
    let scratch = with_program();
    let address = scratch.sh("nm prog | sed -n 's/ . watched$//p'");
    let event = format!("mem:0x{}/8:w:u", address.trim());
    // Some virtual machines have no debug registers, which is no fault of a set-up that CI could mend.
    if !perfx_stderr(&scratch, &format!("stat -e {event} true"), 0).contains("<not supported>") {
        perfx(&scratch, &format!("{RECORD} -e {event} ./prog touch 25"));
        assert_eq!(samples_in(&scratch, "perf.data", "main"), 25);
    }
}

#[test]
fn tracepoints_are_filtered_and_keep_their_formats() {
    let scratch = Scratch::default();
    let listed = perfx_command(&scratch, "list syscalls:sys_enter_write").output().unwrap().stdout;
    let has_tracepoint = String::from_utf8_lossy(&listed).contains("syscalls:sys_enter_write");
    need!(may_profile(-1) && has_tracepoint, "the tracepoints of system calls cannot be recorded");
    let record = format!("{RECORD} -e syscalls:sys_enter_writ[e] --filter count>2 --filter count<4 sh -c");
    stdout_of(perfx_command(&scratch, &record).arg("echo ab; echo abc; echo cd; echo e"));
    let lines = rows(&perfx(&scratch, "script -F event,trace"));
    assert!(lines.len() == 2 && lines.iter().all(|line| line.contains("count: 0x00000003")), "{lines:?}");
    let file = std::fs::read(scratch.path("perf.data")).unwrap();
    // The last field of `header_page`, which must not be cut.
    assert!(String::from_utf8_lossy(&file).contains("field: char data;"));
}

#[test]
fn root_records_tracepoints_where_tracefs_is_not_mounted() {
    need_programs!("unshare");
    let scratch = Scratch::default();
    let may_mount = scratch.command("unshare").args(["-m", "true"]).output().unwrap().status.success();
    need!(may_mount, "this user may not make a mount namespace");
    let record = format!("'{}' {RECORD} -e sched:sched_process_exit true", crate::PERFX);
    stdout_of(scratch.command("unshare").args([
        "-m",
        "sh",
        "-ec",
        &format!("mount -t tmpfs none /sys/kernel; {record}"),
    ]));
    assert_contains(&perfx(&scratch, "script"), "sched:sched_process_exit: comm=true");
}

#[test]
fn an_ordinary_user_gets_stack_copies_within_any_limit_on_locked_memory() {
    need!(crate::everybody_may_profile(2), "kernel.perf_event_paranoid forbids profiling");
    let scratch = with_program();
    let user = as_ordinary_user(&scratch);
    for mode in ["dwarf", "unwind", "fp"] {
        scratch.sh(&format!(
            "ulimit -l 512; {user} ./perf record -o perf.data --call-graph {mode} -F 1000 ./prog burn 100"
        ));
        assert_contains(&scratch.sh(&format!("{user} ./perf report --stdio -g folded,0,caller")), "main;outer;burn");
    }
    if !crate::everybody_may_profile(1) {
        for (options, needed) in [("-e cpu-clock:k", "paranoid=1"), ("-a", "paranoid=0"), ("-m 1G", "ulimit -l")] {
            assert_contains(
                &scratch.sh(&format!("ulimit -l 512; ! {user} ./perf {RECORD} {options} true 2>&1")),
                needed,
            );
        }
    }
}

#[test]
fn perf_reads_files_and_pipes_plain_and_compressed() {
    need_profiling!();
    need!(find_program("perf").is_some(), "perf is not installed");
    let scratch = with_program();
    for options in ["-g", "--call-graph unwind", "--call-graph dwarf -z", "-e page-faults:u -D 0-60000"] {
        let record = format!("'{PERFX}' record -N -e cpu-clock:u -F 1000 {options}");
        scratch.sh(&format!("{record} -o perf.data ./prog burn 50; {record} ./prog burn 50 | cat >piped.data"));
        for file in ["perf.data", "piped.data"] {
            let theirs = scratch.sh(&format!("perf script -i {file} -G -F ip,sym | grep -c ' burn$'"));
            assert_eq!(theirs.trim(), samples_in(&scratch, file, "burn").to_string(), "{options} {file}");
        }
    }
}

#[test]
fn full_buffers_are_reported_with_their_remedy() {
    need_profiling!();
    let scratch = with_program();
    // A ring tells of its losses with the next sample that fits, so the faults go on until the recorder has written some.
    let go_on = "until [ -f lossy ] && [ $(wc -c <lossy) -gt 100000 ]; do ./prog touch 500; done";
    scratch.write("script", format!("kill -STOP $PPID; ./prog touch 5000; kill -CONT $PPID; {go_on}"));
    let text = perfx_stderr(&scratch, "record -e page-faults:u -c 1 -m 1 -o lossy sh script", 0);
    assert_contains(&text, "sample less often, or raise `-m`");
}
