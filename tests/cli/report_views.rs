//! The ways in which `report` cuts and nests a recording: by level, time, parent and parallelism; and its lists.

use perfx_data::record::write_record;
use perfx_data::sample::Tail;
use perfx_data::sideband::{Sideband, Switch};
use perfx_data::{Attr, AttrFlags, RecordType, SampleType, features};
use perfx_testkit::{Scratch, Story};

use crate::report::{group, report, tree};
use crate::{assert_contains, perfx, perfx_stderr, rows};

#[test]
fn a_hierarchy_has_perfs_layout() {
    let scratch = Scratch::default();
    tree(&scratch);
    let expected = "\
#       Overhead  Command / Shared Object / Symbol
# ..............  ................................
#
    70.00%        prog   \n       40.00%        libleaf.so   \n          40.00%        [.] leaf
       30.00%        prog         \n          30.00%        [.] parse
    30.00%        worker \n";
    assert_contains(&perfx(&scratch, "report --stdio -H --no-children -g none"), expected);
    let joined = report(&scratch, "-H --no-children -g none -s {comm,dso},sym --percent-limit 25");
    assert_eq!(joined, ["40.00% prog libleaf.so", "40.00% [.] leaf", "30.00% prog prog", "30.00% [.] parse"]);
}

#[test]
fn each_level_counts_a_sample_once_and_only_the_last_has_trees() {
    let scratch = Scratch::default();
    tree(&scratch);
    let expected = [
        "100.00% 50.00% prog",
        "100.00% 0.00% [.] main",
        "70.00% 30.00% [.] parse",
        "30.00% 20.00% [.] walk",
        "50.00% 50.00% libleaf.so",
        "50.00% 50.00% [.] leaf",
    ];
    assert_eq!(report(&scratch, "-H -s dso,sym -g none"), expected);
    let trees = report(&scratch, "-H -s dso,sym -d libleaf.so --no-children -g folded");
    assert_eq!(trees, ["50.00% libleaf.so", "50.00% [.] leaf", "40.00% leaf;parse;main", "10.00% leaf;walk;main"]);
}

#[test]
fn any_event_of_a_group_can_sort_it() {
    let scratch = Scratch::default();
    group(&scratch);
    let by_faults = ["100.00% 100.00% prog", "25.00% 100.00% [.] touch", "75.00% 0.00% [.] compute"];
    assert_eq!(report(&scratch, "-H -s dso,sym --group-sort-idx 1"), by_faults);
    assert_eq!(report(&scratch, "-s sym --group-sort-idx 9")[0], "75.00% 0.00% [.] compute");
}

/// A sample each tenth of a second from 2.0 to 3.0: five in `early`, then six in `late`.
fn phases(scratch: &Scratch, with_span: bool) {
    let mut story = Story::new(scratch, SampleType::empty());
    story.program("prog", 0x40_0000, &["early", "late"]);
    for tenth in 0..=10 {
        story.head.time = 2_000_000_000 + tenth * 100_000_000;
        story.samples(1, if tenth < 5 { "early" } else { "late" });
    }
    if with_span {
        let span = features::SampleTimes { first: 2_000_000_000, last: 3_000_000_000 };
        story.header.features.set(features::SAMPLE_TIME, &span);
    }
    story.save("perf.data");
}

#[test]
fn spans_of_time_choose_samples() {
    let scratch = Scratch::default();
    phases(&scratch, true);
    let counts = |times| report(&scratch, &format!("-F sym,sample --time {times}")).join("/");
    assert_eq!(counts("2.3,2.5"), "[.] early 2/[.] late 1");
    assert_eq!(counts(",2.1"), "[.] early 2");
    assert_eq!(counts("50%/1"), "[.] early 5");
    assert_eq!(counts("50%/2"), "[.] late 6");
    assert_eq!(counts("0%-10%,80%-100%"), "[.] early 1/[.] late 3");
    assert_eq!(rows(&perfx(&scratch, "script -F time --time 2.9,")), ["2.900000:", "3.000000:"]);
    assert_contains(&perfx(&scratch, "report --stdio --time 50%/2"), "(time slices: 50%/2)");
    assert_contains(&perfx_stderr(&scratch, "report --time 3,2", 1), "ends before it starts");
    phases(&scratch, false);
    assert_contains(&perfx_stderr(&scratch, "report --time 50%/2", 1), "give seconds");
}

#[test]
fn time_is_a_key_in_steps() {
    let scratch = Scratch::default();
    phases(&scratch, false);
    let by_time = |options| report(&scratch, &format!("-F time,sample {options}"));
    assert_eq!(by_time("").len(), 11);
    assert_eq!(by_time("--time-quantum 400ms"), ["2.000000 4", "2.400000 4", "2.800000 3"]);
    assert_eq!(by_time("--time-quantum 1s --ns"), ["2.000000000 10", "3.000000000 1"]);
    assert_contains(&perfx_stderr(&scratch, "report --time-quantum 0ms", 1), "not a length of time");
}

#[test]
fn a_parent_is_the_caller_that_matches() {
    let scratch = Scratch::default();
    tree(&scratch);
    let parents = |options| report(&scratch, &format!("--no-children -g none -s parent {options}"));
    assert_eq!(parents("-p ^wa"), ["70.00% [other]", "30.00% walk"]);
    assert_eq!(parents("-p ^wa -x"), ["30.00% walk"]);
    assert_eq!(parents("-p main|parse"), ["70.00% parse", "30.00% main"]);
    assert_eq!(parents("-p main|parse -G"), ["100.00% main"]);
    assert_eq!(report(&scratch, "--no-children -g none -s dso -p walk -x")[0], "20.00% prog walk");
    assert_contains(&perfx_stderr(&scratch, "report -p (", 1), "unclosed group");
}

#[test]
fn ignored_callees_count_for_their_caller() {
    let scratch = Scratch::default();
    tree(&scratch);
    let expected = ["70.00% 30.00% [.] parse", "40.00% 40.00% [.] leaf", "30.00% 30.00% [.] walk"];
    assert_eq!(report(&scratch, "-g none -s sym --ignore-callees walk")[1..], expected);
    let trees = report(&scratch, "--no-children -g folded -s sym -S walk --ignore-callees walk");
    assert_eq!(trees, ["30.00% [.] walk", "30.00% walk;main"]);
}

#[test]
fn latency_divides_a_sample_among_the_threads_that_ran() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    story.program("prog", 0x40_0000, &["serial", "parallel"]).save("plain.data");
    let attr = Story::attr(SampleType::empty());
    story.header.set_attr(Default::default(), Attr { flags: attr.flags | AttrFlags::CONTEXT_SWITCH, ..attr });
    let switch = |out| Sideband::Switch(Switch { out, ..Switch::default() });
    story.name("prog", true).program("prog", 0x40_0000, &["serial", "parallel"]).samples(2, "serial");
    for tid in 101..104 {
        story.fork(100, tid).sideband(switch(false));
    }
    story.end_round().samples(8, "parallel").end_round().exit();
    story.switch_to(100, 102).sideband(switch(true)).switch_to(100, 101).sideband(switch(true));
    story.switch_to(100, 100).samples(2, "serial").save("perf.data");

    assert_eq!(report(&scratch, "--latency -s sym"), ["66.67% 33.33% [.] serial", "33.33% 66.67% [.] parallel"]);
    assert_eq!(report(&scratch, "-s parallelism"), ["66.67% 4", "33.33% 1"]);
    assert_eq!(report(&scratch, "-F latency,sym --parallelism 2-8"), ["33.33% [.] parallel"]);
    assert_contains(&perfx_stderr(&scratch, "report -i plain.data --latency", 1), "record with --latency");
}

#[test]
fn rarer_keys_group_by_process_family_size_and_cgroup() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CGROUP);
    story.name("server", true).program("prog", 0x40_0000, &["main", "work"]);
    story.sideband(Sideband::Cgroup { id: 7, path: b"/web" }).head.ip = story.address("work");
    for (tid, name, cgroup) in [(101, "pool1-7", 7), (102, "pool12-30", 7), (103, "gc", 8)] {
        story.fork(100, tid).name(name, false).sample(&Tail { cgroup, ..Tail::default() });
    }
    story.fork(200, 200).name("pool2-2", false).fork(200, 201).samples(1, "0x10").save("perf.data");
    assert_eq!(report(&scratch, "-s tgid"), ["75.00% 100:server", "25.00% 200:pool2-2"]);
    assert_eq!(report(&scratch, "-s comm_nodigit"), ["75.00% pool<N>-<N>", "25.00% gc"]);
    assert_eq!(report(&scratch, "-s symbol_size,dso_size"), ["75.00% 64 128", "25.00% unknown unknown"]);
    assert_eq!(report(&scratch, "-s cgroup"), ["50.00% /web", "25.00% N/A", "25.00% unknown"]);
}

#[test]
fn tasks_form_a_tree_with_their_last_mappings() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    story.switch_to(200, 200).name("listed too early", false).switch_to(100, 100);
    story.name("sh", true).map("/bin/sh", 0x1000, 0x3000, 0).fork(300, 300).name("cc", true);
    story.map("/bin/cc", 0x5000, 0x1000, 0).fork(300, 301).switch_to(100, 100).fork(200, 200);
    story.map("/lib/a\nb", 0x2000, 0x1000, 0x9000).save("perf.data");
    let expected = "\
#      pid      tid     ppid  comm
         0        0       -1 |swapper
       100      100       -1 | sh
       200      200      100 |  sh
       300      300      100 |  cc
       300      301      300 |   cc
";
    assert_eq!(perfx(&scratch, "report --tasks"), expected);
    let expected = [
        "200 200 100 | sh",
        "1000-2000 --xp 00000000 /bin/sh",
        r"2000-3000 --xp 00009000 /lib/a\nb",
        "3000-4000 --xp 00002000 /bin/sh",
        "300 300 100 | cc",
        "5000-6000 --xp 00000000 /bin/cc",
        "300 301 300 | cc",
        "5000-6000 --xp 00000000 /bin/cc",
    ];
    assert_eq!(rows(&perfx(&scratch, "report --mmaps"))[3..], expected);
}

#[test]
fn the_counts_of_a_thread_add_up_over_its_cpus() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    story.samples(1, "0x10").save("plain.data");
    for (tid, count) in [(101u32, 40u64), (102, 5), (101, 2)] {
        let ids = [100, tid].map(u32::to_ne_bytes).concat();
        let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
        let body = [&ids[..], &words(&[count]), &ids, &words(&[story.head.time, story.head.id])].concat();
        write_record(RecordType::READ, 0, &mut story.records, |out| out.extend(body));
    }
    story.save("perf.data");
    assert_contains(
        &perfx(&scratch, "report -T"),
        "# PID  TID  cpu-clock\n  100  101         42\n  100  102          5\n",
    );
    assert_contains(&perfx_stderr(&scratch, "report -T -i plain.data", 0), "record with -s");
}
