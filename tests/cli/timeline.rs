//! Samples get the names and mappings that their thread had at their time.

use perfx_data::sideband::{Ksymbol, Sideband};
use perfx_data::{AttrFlags, CpuMode, EventId, SampleType};
use perfx_testkit::{Scratch, Story};

use crate::{perfx, rows};

/// Each sample's thread name and function, in time order. `report` must count the same.
fn seen(scratch: &Scratch, story: &Story) -> Vec<String> {
    story.save("perf.data");
    let words = |row: &String| Vec::from_iter(row.split(' ').map(String::from));
    let samples = Vec::from_iter(rows(&perfx(scratch, "script -G -F comm,ip,sym")).iter().map(words));
    let samples = Vec::from_iter(samples.iter().map(|words| format!("{} {}", words[0], words[2])));
    for row in rows(&perfx(scratch, "report --stdio -q -g none --no-children -F sample,comm,sym")).iter().map(words) {
        let name = format!("{} {}", row[1], if row[3].starts_with("0x") { "[unknown]" } else { &row[3] });
        assert_eq!(samples.iter().filter(|sample| **sample == name).count().to_string(), row[0], "{name}");
    }
    samples
}

#[test]
fn a_child_shares_its_parents_code_until_it_runs_another_program() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    story.name("shell", true).program("shell", 0x40_0000, &["spawn"]).fork(200, 200).samples(1, "spawn");
    story.name("tool", true).program("tool", 0x40_0000, &["work"]).samples(1, "work").exit().samples(1, "work");
    story.switch_to(100, 100).samples(1, "spawn");
    assert_eq!(seen(&scratch, &story), ["shell spawn", "tool work", "tool work", "shell spawn"]);
}

#[test]
fn a_new_program_inherits_no_names() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    story.program("old", 0x40_0000, &["stale"]).name("new", true).program("new", 0x50_0000, &["fresh"]);
    story.samples(1, "stale").samples(1, "fresh");
    assert_eq!(seen(&scratch, &story), ["new [unknown]", "new fresh"]);
}

#[test]
fn a_mapping_replaces_only_what_it_covers_and_only_from_then_on() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    story.name("host", true).program("first.so", 0x7000_0000, &["before", "covered", "after"]).samples(1, "covered");
    story.program("second.so", 0x7000_0000 + Story::FUNCTION_SIZE, &["cover"]);
    story.samples(1, "before").samples(1, "covered").samples(1, "after");
    assert_eq!(seen(&scratch, &story), ["host covered", "host before", "host cover", "host after"]);
}

#[test]
fn a_reused_process_id_is_another_process() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    story.name("init", true).fork(200, 200).name("first", true).program("first", 0x40_0000, &["gone"]);
    story.samples(2, "gone").exit().switch_to(100, 100).fork(200, 200).samples(1, "gone");
    assert_eq!(seen(&scratch, &story), ["first gone", "first gone", "init [unknown]"]);
    assert_eq!(rows(&perfx(&scratch, "report --stdio -q -s pid")), ["66.67% 200:first", "33.33% 200:init"]);
}

#[test]
fn threads_keep_their_code_long_after_the_first_has_exited() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    story.fork(200, 200).name("main", true).program("prog", 0x40_0000, &["work"]).fork(200, 201);
    story.switch_to(200, 200).exit().switch_to(200, 201);
    for _ in 0..6 {
        story.head.time += 5_000_000_000;
        story.samples(50_000, "work").end_round();
    }
    story.save("perf.data");
    assert_eq!(rows(&perfx(&scratch, "report --stdio -q -s comm,sym")), ["100.00% main [.] work"]);
}

#[test]
fn a_mapping_from_the_next_round_applies_to_the_samples_after_it() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    story.name("prog", true).head.time += 1_000_000;
    story.samples(1, "0x400008").end_round().head.time -= 500_000;
    story.samples(1, "0x400008").program("prog", 0x40_0000, &["late"]).end_round();
    assert_eq!(seen(&scratch, &story), ["prog [unknown]", "prog late"]);
}

#[test]
fn without_times_the_files_order_counts() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    let mut attr = Story::attr(SampleType::empty());
    attr.sample_type -= SampleType::TIME;
    attr.flags -= AttrFlags::SAMPLE_ID_ALL;
    story.header = Default::default();
    assert_eq!(story.header.add_event(attr, vec![1], None), Ok(EventId(0)));
    story.name("one", true).program("one", 0x40_0000, &["first"]).samples(1, "first");
    story.name("two", true).program("two", 0x40_0000, &["second"]).samples(1, "second");
    assert_eq!(seen(&scratch, &story), ["one first", "two second"]);
}

#[test]
fn generated_kernel_code_has_its_name_while_it_is_loaded() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    let program = Ksymbol { start: 0xffff_ffff_c000_0000, length: 64, kind: 1, removed: false, name: b"bpf_prog_x" };
    story.name("prog", true).head.mode = CpuMode::Kernel;
    story.sideband(Sideband::Ksymbol(program)).samples(1, "0xffffffffc0000010");
    story.sideband(Sideband::Ksymbol(Ksymbol { removed: true, ..program })).samples(1, "0xffffffffc0000010");
    assert_eq!(seen(&scratch, &story), ["prog bpf_prog_x", "prog [unknown]"]);
}
