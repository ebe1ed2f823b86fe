//! `record --off-cpu`, and the profile on the wall's clock.

use perfx_data::attr::software;
use perfx_data::record::{misc, set_misc};
use perfx_data::sample::{Tail, context};
use perfx_data::{Attr, Event, SampleType};
use perfx_testkit::{Scratch, Story, need};

use crate::stacks::build;
use crate::workload::{Running, as_ordinary_user};
use crate::{assert_contains, everybody_may_profile, may_profile, perfx, perfx_stderr, rows};

const MILLISECOND: u64 = 1_000_000;

/// From 1 s on, `main` works for 100 ms, sleeps in `nap` for 300 ms, and waits for a CPU in `work` for 100 ms.
fn made_up() -> Scratch {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    let attr = Story::attr(SampleType::CALLCHAIN);
    let waits = story.add_event(Event::WAITS, Attr { config: software::CONTEXT_SWITCHES, ..attr });
    let faults = story.add_event("page-faults", Attr { config: software::PAGE_FAULTS[0], ..attr });
    story.name("prog", true).program("prog", 0x1000, &["main", "work", "nap"]);
    story.head.period = 10 * MILLISECOND;
    story.samples(10, "main;work");
    story.head.id = faults;
    story.samples(3, "main");
    for (function, end, length, flag) in [("nap", 1400, 300, 0), ("work", 1500, 100, misc::WAIT_PREEMPTED)] {
        (story.head.id, story.head.time, story.head.period) = (waits, end * MILLISECOND, length * MILLISECOND);
        let chain = [context::KERNEL, 1 << 63, context::USER, story.address(function), story.address("main")];
        let start = story.records.len();
        story.sample(&Tail { callchain: chain[..].into(), ..Tail::default() });
        set_misc(&mut story.records[start..], story.head.mode as u16 | flag);
    }
    story.save("perf.data");
    scratch
}

#[test]
fn running_and_waiting_add_up_in_seconds_under_their_marks() {
    let scratch = made_up();
    let report = perfx(&scratch, "report --stdio --wall -g none -s sym");
    assert_contains(&report, "of event 'wall-clock'\n# Running and waiting, summed over threads: 0.500 s\n");
    let mut table = rows(&report);
    table.sort();
    let expected = [
        "100.00% 0.00% 0.500 0.000 [.] main",
        "20.00% 20.00% 0.100 0.100 [.] [waiting for a CPU]",
        "40.00% 20.00% 0.200 0.100 [.] work",
        "60.00% 0.00% 0.300 0.000 [.] nap",
        "60.00% 60.00% 0.300 0.300 [.] [sleeping]",
    ];
    assert_eq!(table, expected);
    assert_contains(&perfx(&scratch, "report --stdio"), "of event 'offcpu-time'\n# Event count (approx.): 400000000");
}

#[test]
fn a_span_of_time_takes_its_part_of_a_wait_into_every_export() {
    let scratch = made_up();
    let folded = perfx(&scratch, "export --format folded --wall --time 1.3,1.45");
    assert_eq!(rows(&folded), ["prog;main;nap;[sleeping] 100000000", "prog;main;work;[waiting for a CPU] 50000000"]);
    let firefox = perfx(&scratch, "export --format firefox --wall");
    assert!(
        firefox.contains("[sleeping]") && firefox.contains(",300.0,100.0]") && firefox.contains(",10000,0,0]"),
        "{firefox}"
    );
    perfx(&scratch, "flamegraph --wall");
    assert_contains(&scratch.sh("cat flamegraph.svg"), "[waiting for a CPU]");
}

#[test]
fn the_wall_clock_needs_waits() {
    let scratch = Scratch::default();
    Story::new(&scratch, SampleType::empty()).save("perf.data");
    assert_contains(&perfx_stderr(&scratch, "report --stdio --wall", 1), "record with --off-cpu");
    assert_contains(&perfx_stderr(&scratch, "report --stdio -F wall,sym", 1), "need --wall");
}

fn with_program() -> Scratch {
    build("cc -O1 -fomit-frame-pointer -pthread", "waits.c")
}

/// The milliseconds in the stacks that have all these frames.
fn time_in(folded: &str, frames: &[&str]) -> u64 {
    let stacks = folded.lines().filter_map(|line| line.rsplit_once(' '));
    let chosen = stacks.filter(|(stack, _)| frames.iter().all(|frame| stack.split(';').any(|name| name == *frame)));
    chosen.map(|(_, period)| period.parse::<u64>().unwrap()).sum::<u64>() / MILLISECOND
}

#[test]
fn running_and_waiting_make_up_the_life_of_a_thread() {
    need!(may_profile(1), "kernel.perf_event_paranoid forbids profiling the kernel");
    let scratch = with_program();
    for options in ["", "--call-graph dwarf --switch-events"] {
        let printed = perfx(&scratch, &format!("record -N -o perf.data --off-cpu {options} ./prog lives"));
        let (tid, life) = printed.trim().split_once(' ').unwrap();
        let folded = perfx(&scratch, &format!("export --format folded --wall --tid {tid}"));
        let (life, sum) = (life.parse::<u64>().unwrap() / MILLISECOND, time_in(&folded, &["lives"]));
        assert!(100 * life.abs_diff(sum) <= 3 * life, "{sum} ms of {life}:\n{folded}");
        assert!(time_in(&folded, &["sleeps", "[sleeping]"]) >= 290, "{folded}");
        // On a busy machine, a part of these is spent waiting for a CPU.
        assert!(time_in(&folded, &["locks"]) >= 290 && time_in(&folded, &["reads"]) >= 290, "{folded}");
        let has_switches = perfx(&scratch, "report --stats").contains("SWITCH");
        assert_eq!(has_switches, options.contains("--switch-events"));
    }
}

#[test]
fn run_shows_that_threads_wait_for_a_cpu_and_do_not_sleep() {
    need!(may_profile(1), "kernel.perf_event_paranoid forbids profiling the kernel");
    let scratch = with_program();
    let summary = perfx(&scratch, "run -N --off-cpu ./prog competes");
    for part in ["s of running and waiting", "[waiting for a CPU]", "computes < rival", "report --wall"] {
        assert_contains(&summary, part);
    }
    let folded = perfx(&scratch, "export --format folded --wall");
    let [runnable, asleep] = ["[waiting for a CPU]", "[sleeping]"].map(|mark| time_in(&folded, &["computes", mark]));
    assert!(runnable >= 50 && asleep < runnable / 2, "{folded}");
}

#[test]
fn a_thread_that_sleeps_throughout_counts_for_as_long_as_it_is_recorded() {
    need!(may_profile(1), "kernel.perf_event_paranoid forbids profiling the kernel");
    let scratch = with_program();
    let program = Running::program(&scratch, "stays");
    let record = format!("record -N -o perf.data --off-cpu -p {}", program.pid());
    crate::workload::wait_until(|| !scratch.sh(&format!("cat /proc/{}/task/*/stat", program.pid())).contains(") R "));
    perfx(&scratch, &format!("{record} -- sleep 0.3"));
    let folded = perfx(&scratch, "export --format folded --wall");
    assert!(time_in(&folded, &["[sleeping]"]) >= 600, "{folded}");
    if scratch.sh("id -u").trim() == "0" {
        assert!(time_in(&folded, &["stays", "[sleeping]"]) >= 300, "{folded}");
    }
    perfx(&scratch, &format!("{record} -D -1 -- sleep 0.1"));
    assert_eq!(perfx(&scratch, "export --format folded --wall"), "");
}

#[test]
fn what_cannot_measure_waits_is_refused_with_the_reason() {
    need!(everybody_may_profile(2), "kernel.perf_event_paranoid forbids profiling");
    let scratch = Scratch::default();
    for option in ["-C 0", "--overwrite"] {
        let message = perfx_stderr(&scratch, &format!("record -o perf.data --off-cpu {option} true"), 1);
        assert_contains(&message, "`--off-cpu` does not go with");
    }
    if !everybody_may_profile(1) {
        let user = as_ordinary_user(&scratch);
        let message = scratch.sh(&format!("! {user} ./perf record -N -o perf.data --off-cpu true 2>&1"));
        assert!(message.contains("`--off-cpu` needs 1 or less") && message.contains("CAP_PERFMON"), "{message}");
    }
}
