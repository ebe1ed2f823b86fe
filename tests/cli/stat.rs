//! `stat`, on a program whose page faults are known.

use perfx_testkit::{Scratch, need};
use serde_json::Value;

use crate::workload::{Running, with_program};
use crate::{assert_contains, may_profile, need_profiling, perfx, perfx_command, perfx_stderr, rows};

/// The fields of each line that `stat -x,` prints.
fn csv(scratch: &Scratch, options: &str) -> Vec<Vec<String>> {
    let text = perfx(scratch, &format!("stat -x, --log-fd 1 {options}"));
    text.lines().map(|line| line.split(',').map(String::from).collect()).collect()
}

/// Whether a count is that of `pages` and of starting a few programs.
fn is_about(count: &str, pages: u32) -> bool {
    count.parse::<f64>().is_ok_and(|count| (0.0..500.0).contains(&(count - f64::from(pages))))
}

#[test]
fn the_table_has_counts_figures_and_times() {
    need_profiling!();
    let scratch = with_program();
    let text = perfx_stderr(&scratch, "stat ./prog touch 3000", 0);
    let lines = rows(&text);
    assert_eq!(lines[0], "Performance counter stats for './prog touch 3000':");
    assert!(lines[3].contains(" page-faults") && is_about(lines[3].split(' ').next().unwrap(), 3000), "{text}");
    for part in ["msec task-clock", "CPUs  CPUs_utilized", "cpu-cycles", "seconds time elapsed", "seconds user"] {
        assert_contains(&text, part);
    }
}

#[test]
fn fields_and_json_are_those_that_scripts_read() {
    need_profiling!();
    let scratch = with_program();
    let lines = csv(&scratch, "-e {page-faults:u,task-clock:u} ./prog touch 2000");
    assert!(is_about(&lines[0][0], 2000), "{lines:?}");
    assert_eq!([&lines[0][1], &lines[0][2], &lines[0][4], &lines[1][1]], ["", "page-faults:u", "100.00", "msec"]);
    assert_eq!(lines[0][3], lines[1][3], "a group runs as one");
    let text = perfx(&scratch, r#"stat -j --log-fd 1 -r 2 -e faults/name='a"b'/u ./prog touch 2000"#);
    let object: Value = serde_json::from_str(&text).unwrap();
    assert!(is_about(object["counter-value"].as_str().unwrap(), 2000) && object["variance"].is_f64(), "{text}");
    assert_eq!((&object["event"], &object["pcnt-running"]), (&"a\"b".into(), &100.0.into()));
}

#[test]
fn children_count_unless_that_is_turned_off() {
    need_profiling!();
    let scratch = with_program();
    scratch.write("script", "./prog touch 2000; ./prog touch 2000; true");
    assert!(is_about(&csv(&scratch, "-e page-faults:u sh script")[0][0], 4000));
    assert!(is_about(&csv(&scratch, "-i -e page-faults:u sh script")[0][0], 0));
}

#[test]
fn a_group_goes_on_without_a_leader_that_the_machine_lacks() {
    need_profiling!();
    let lines = csv(&with_program(), "-e {software/config=999/u,page-faults:u} ./prog touch 1000");
    assert!(lines[0][0] == "<not supported>" && is_about(&lines[1][0], 1000), "{lines:?}");
}

#[test]
fn repeats_give_the_mean_and_its_error_with_hooks_around_each() {
    need_profiling!();
    let scratch = with_program();
    scratch.write("script", "./prog touch $(($(wc -l <log) * 2000))");
    let mut command = perfx_command(&scratch, "stat -x, --log-fd 1 -r 3 -e page-faults:u --pre");
    let text = perfx_testkit::stdout_of(command.args(["echo >>log", "--post", "printf x >>after", "sh", "script"]));
    let fields: Vec<_> = text.split(',').collect();
    let noise: f64 = fields[3].trim_end_matches('%').parse().unwrap();
    assert!(is_about(fields[0], 4000) && (25.0..29.0).contains(&noise), "{text}");
    assert_eq!(scratch.sh("cat after"), "xxx");
}

#[test]
fn each_run_counts_its_own_tracepoints() {
    need!(may_profile(-1), "kernel.perf_event_paranoid forbids tracepoints");
    let scratch = Scratch::default();
    need!(perfx(&scratch, "list sched:").contains("sched_process_fork"), "the machine shows no tracepoints");
    scratch.write("script", "(:); (:); (:); :");
    let lines = csv(&scratch, "-r 3 -e {sched:sched_process_fork,sched:sched_process_exit} sh script");
    assert_eq!([&lines[0][0], &lines[0][3], &lines[1][0]], ["3", "0.00%", "4"], "{lines:?}");
}

#[test]
fn intervals_add_up_to_the_summary() {
    need_profiling!();
    let scratch = with_program();
    let lines = csv(&scratch, "-I 10 --summary -e page-faults:u ./prog burn 100");
    let (summary, intervals) = lines.split_last().unwrap();
    let sum: u64 = intervals.iter().map(|fields| fields[1].parse().unwrap_or(0)).sum();
    assert!(intervals.len() > 1 && intervals.is_sorted_by_key(|fields| fields[0].parse::<f64>().unwrap()));
    assert_eq!(summary[..2], ["summary".to_owned(), sum.to_string()]);
    assert_eq!(csv(&scratch, "-I 10 --interval-count 3 -e cs sleep 600").len(), 3);
}

#[test]
fn it_ends_with_the_workloads_status_a_timeout_or_its_target() {
    need_profiling!();
    let scratch = with_program();
    assert_contains(&perfx_stderr(&scratch, "stat -n false", 1), "seconds time elapsed");
    assert_contains(&perfx_stderr(&scratch, "stat -e cs --timeout 20 sleep 600", 0), "seconds time elapsed");
    let crowd = Running::program(&scratch, "crowd 2");
    scratch.write("script", "touch go; exec sleep 600");
    let lines = csv(&scratch, &format!("--per-thread -e page-faults:u -p {} sh script", crowd.pid()));
    assert!(lines.len() >= 2 && lines.iter().all(|fields| fields[0].starts_with("prog-")), "{lines:?}");
}

#[test]
fn only_what_runs_while_enabled_counts() {
    need_profiling!();
    let scratch = with_program();
    scratch.sh("mkfifo control ack");
    let lines = csv(&scratch, "-e task-clock -D -1 --control fifo:control,ack ./prog control 100");
    assert!((90.0..190.0).contains(&lines[0][0].parse::<f64>().unwrap()), "{lines:?}");
}

#[test]
fn cpus_are_counted_apart_or_by_where_they_sit() {
    need!(may_profile(0), "kernel.perf_event_paranoid forbids counting on whole CPUs");
    let scratch = Scratch::default();
    let cpus = csv(&scratch, "-a -A -e cpu-clock true");
    assert_eq!(cpus[0][0], "CPU0");
    for (option, first) in [("--per-core", "S0-D0-C"), ("--per-socket", "S0"), ("--per-node", "N0")] {
        let lines = csv(&scratch, &format!("-a {option} -e cpu-clock true"));
        assert!(lines[0][0].starts_with(first), "{lines:?}");
        assert_eq!(lines.iter().map(|fields| fields[1].parse::<usize>().unwrap()).sum::<usize>(), cpus.len());
    }
    assert_contains(&perfx_stderr(&scratch, "stat --per-core true", 1), "add `-a`");
}

#[test]
fn a_file_is_replaced_or_added_to_but_not_by_a_failure() {
    need_profiling!();
    let scratch = Scratch::default();
    let reports_after = |options: &str, status| {
        perfx_stderr(&scratch, &format!("stat -e cs -o counts {options}"), status);
        scratch.sh("cat counts").matches("# started on").count()
    };
    assert_eq!([reports_after("true", 0), reports_after("--append true", 0)], [1, 2]);
    assert_eq!([reports_after("./missing", 1), reports_after("true", 0)], [2, 1]);
}
