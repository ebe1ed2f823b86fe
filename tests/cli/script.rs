//! `script` on recordings whose every number is known.

use std::io::Read;
use std::process::Stdio;

use perfx_data::{Attr, EventId, SampleType};
use perfx_testkit::{Scratch, Story};

use crate::{assert_contains, perfx, perfx_command, perfx_stderr, rows};

fn one_sample(scratch: &Scratch) -> String {
    let mut story = Story::new(scratch, SampleType::CALLCHAIN | SampleType::CPU);
    story.name("prog", true).program("prog", 0x40_0000, &["main", "work"]).fork(100, 101);
    story.samples(1, "0x5;main;work").exit().save("perf.data");
    scratch.path("prog").display().to_string()
}

#[test]
fn samples_have_perfs_layout() {
    let scratch = Scratch::default();
    let path = one_sample(&scratch);
    let start = "prog     101 [000]     1.000003:       1000 cpu-clock: ";
    let chain = format!(
        "\t          400048 work+0x8 ({path})\n\t          400008 main+0x8 ({path})\n\t               5 [unknown] ([unknown])\n"
    );
    assert_eq!(perfx(&scratch, "script"), format!("{start}\n{chain}\n"));
    assert_eq!(perfx(&scratch, "script -G"), format!("            {start}           400048 work+0x8 ({path})\n"));
}

#[test]
fn fields_can_be_listed_added_and_removed() {
    let scratch = Scratch::default();
    let path = one_sample(&scratch);
    assert_eq!(perfx(&scratch, "script -F pid,tid,time --ns"), "    100/101         1.000003000: \n");
    assert_eq!(rows(&perfx(&scratch, "script -F -ip,-time,-cpu,+pid")), ["prog 100/101 1000 cpu-clock:"]);
    assert_eq!(rows(&perfx(&scratch, "script -F ip,dsoff --max-stack 1")), [format!("400048 ({path}+0x1048)")]);
    assert_eq!(rows(&perfx(&scratch, "script -F hw:ip -F sw:comm")), ["prog"]);
    assert_eq!(perfx(&scratch, "script -F sw:"), "");
    let refusal = "Samples for 'cpu-clock' event do not have ADDR attribute set. Cannot print 'addr' field.";
    assert_contains(&perfx_stderr(&scratch, "script -F addr,ip", 1), refusal);
}

#[test]
fn filters_choose_samples() {
    let scratch = Scratch::default();
    one_sample(&scratch);
    for (kept, dropped) in [
        ("-c prog", "-c x"),
        ("--pid 100", "--pid 101"),
        ("--tid 101", "--tid 100"),
        ("-C 0-1", "-C 1"),
        ("-S work", "-S main"),
    ] {
        assert_eq!(rows(&perfx(&scratch, &format!("script -F tid {kept}"))), ["101"]);
        assert_eq!(perfx(&scratch, &format!("script -F tid {dropped}")), "");
    }
}

#[test]
fn other_records_come_in_their_turn() {
    let scratch = Scratch::default();
    let path = one_sample(&scratch);
    let expected = [
        "100 PERF_RECORD_COMM exec: prog:100/100".into(),
        format!("100 PERF_RECORD_MMAP 100/100: [0x400000(0x80) @ 0x1000]: x {path}"),
        "100 PERF_RECORD_FORK(100:101):(100:100)".into(),
        "101".into(),
        "101 PERF_RECORD_EXIT(100:101):(1:1)".into(),
    ];
    assert_eq!(rows(&perfx(&scratch, "script -F tid --show-mmap-events --show-task-events")), expected);
}

#[test]
fn a_caller_is_named_by_its_call_and_printed_as_recorded() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    // The return address of a call that never returns is the first byte of the next function.
    story.program("prog", 0x40_0000, &["dies", "next"]).samples(1, "0x400040;0x400040").save("perf.data");
    assert_eq!(rows(&perfx(&scratch, "script -F ip,sym,symoff")), ["400040 next+0x0", "400040 dies+0x40"]);
}

#[test]
fn a_chain_is_marked_as_cut_only_where_it_fills_the_kernels_limit() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    story.header.set_attr(EventId(0), Attr { sample_max_stack: 3, ..Story::attr(SampleType::CALLCHAIN) });
    story.program("prog", 0x40_0000, &["f"]).samples(1, "f;f").samples(1, "f;f;f").save("perf.data");
    let frames = rows(&perfx(&scratch, "script -F ip,sym,dso"));
    assert_eq!((frames.len(), &*frames[5]), (6, "0 [truncated] ([unknown])"));
    assert_contains(&perfx(&scratch, "report --stdio -g none"), "[.] [truncated]");
    assert_contains(&perfx_stderr(&scratch, "script", 0), "50% of stacks are cut short");
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    let scratch = Scratch::default();
    Story::new(&scratch, SampleType::empty()).samples(50_000, "0x10").save("perf.data");
    let mut child = perfx_command(&scratch, "script").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    let ended = child.wait_with_output().unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
}

#[test]
fn a_file_that_shrinks_while_it_is_read_gives_a_message() {
    let scratch = Scratch::default();
    Story::new(&scratch, SampleType::empty()).samples(200_000, "0x10").save("perf.data");
    // `misc` is read from each record as its line is printed.
    let mut script = perfx_command(&scratch, "script -F +misc");
    let mut child = script.env("RAYON_NUM_THREADS", "2").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 100]).unwrap();
    scratch.write("perf.data", "");
    let ended = child.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&ended.stderr), "shrank");
}

#[test]
fn a_bad_file_is_refused_and_a_cut_one_is_read() {
    let scratch = Scratch::default();
    assert_contains(&perfx_stderr(&scratch, "script", 1), "there is no perf.data here");
    scratch.write("notes.txt", "These are no samples at all.");
    assert_contains(&perfx_stderr(&scratch, "script -i notes.txt", 1), "notes.txt is not a perf.data recording");
    Story::new(&scratch, SampleType::empty()).samples(100, "0x10").save("perf.data");
    scratch.write("cut.data", &std::fs::read(scratch.path("perf.data")).unwrap()[..2000]);
    assert_eq!(perfx(&scratch, "script -i cut.data").lines().count(), 37);
    assert_contains(&perfx_stderr(&scratch, "script -i cut.data", 0), "truncated");
}
