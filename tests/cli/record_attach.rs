//! `record` of what runs already.

use std::collections::BTreeSet;

use perfx_testkit::{need, need_programs};

use crate::workload::{Running, as_ordinary_user, samples_in, wait_for_samples, with_program};
use crate::{assert_contains, may_profile, need_profiling, perfx, perfx_command, rows};

/// Records until there are samples, and then sends the recorder a signal.
fn attach(scratch: &perfx_testkit::Scratch, options: &str, signal: &str) {
    let mut command = perfx_command(scratch, &format!("record -q -e cpu-clock:u -o perf.data {options}"));
    let mut recorder = Running(command.spawn().unwrap());
    wait_for_samples(scratch);
    recorder.signal(scratch, signal);
    recorder.0.wait().unwrap();
}

#[test]
fn each_of_many_threads_is_sampled_once_though_they_start_meanwhile() {
    need_profiling!();
    let scratch = with_program();
    let mut crowd = Running::program(&scratch, "crowd 400");
    let record = format!("record -N -o perf.data -e page-faults:u -c 1 -d -p {} sh -c", crowd.pid());
    // The recording ends with the process, long before this command would.
    assert!(perfx_command(&scratch, &record).arg("touch go; exec sleep 600").status().unwrap().success());
    assert!(crowd.0.wait().unwrap().success());
    let mut faults = rows(&perfx(&scratch, "script -F tid,ip,sym"));
    faults.retain(|line| line.ends_with(" touch"));
    assert_eq!((faults.len(), BTreeSet::from_iter(&faults).len()), (400, 400));
}

#[test]
fn a_deleted_program_whose_first_thread_has_ended_keeps_its_names() {
    need_profiling!();
    let scratch = with_program();
    let program = Running::program(&scratch, "orphan");
    scratch.sh("rm prog");
    attach(&scratch, &format!("-p {}", program.pid()), "TERM");
    drop(program);
    assert!(samples_in(&scratch, "perf.data", "burn") > 20);
}

#[test]
fn a_program_in_another_mount_namespace_keeps_its_names() {
    need_profiling!();
    need_programs!("unshare");
    let scratch = with_program();
    need!(scratch.command("unshare").args(["-rm", "true"]).status().unwrap().success(), "namespaces are forbidden");
    let script = "mkdir inside; mount -t tmpfs none inside; mv prog inside; exec inside/prog forever";
    let program = Running::until_ready(scratch.command("unshare").args(["-rm", "sh", "-ec", script]));
    attach(&scratch, &format!("-t {}", program.pid()), "TERM");
    drop(program);
    assert!(samples_in(&scratch, "perf.data", "burn") > 20);
}

#[test]
fn a_killed_recorder_leaves_what_it_had() {
    need_profiling!();
    let scratch = with_program();
    let program = Running::program(&scratch, "forever");
    for options in ["", "--per-thread -z"] {
        scratch.sh("rm -f perf.data");
        attach(&scratch, &format!("{options} -p {}", program.pid()), "KILL");
        assert!(samples_in(&scratch, "perf.data", "burn") > 20);
    }
}

#[test]
fn whole_cpus_name_what_ran_before() {
    need!(may_profile(0), "kernel.perf_event_paranoid forbids profiling whole CPUs");
    let scratch = with_program();
    let program = Running::program(&scratch, "forever");
    perfx(&scratch, "record -N -a -e cpu-clock:u -o perf.data ./prog burn 50");
    let lines = rows(&perfx(&scratch, &format!("script --pid {} -F comm,ip,sym", program.pid())));
    assert!(lines.iter().any(|line| line.starts_with("prog ") && line.ends_with(" burn")), "{lines:?}");
}

#[test]
fn another_users_process_is_refused_and_the_earlier_recording_stays() {
    need!(crate::everybody_may_profile(2), "kernel.perf_event_paranoid forbids profiling");
    let scratch = with_program();
    need!(scratch.sh("id -u").trim() == "0", "only root can be two users");
    let (program, user) = (Running::program(&scratch, "forever"), as_ordinary_user(&scratch));
    scratch.write("perf.data", "earlier");
    let message = scratch.sh(&format!("! {user} ./perf record -o perf.data -p {} true 2>&1", program.pid()));
    assert_contains(&message, &format!("permission denied: process {} belongs to another user", program.pid()));
    assert_eq!(scratch.sh("cat perf.data*"), "earlier");
}
