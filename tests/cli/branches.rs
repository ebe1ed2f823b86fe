//! `report -b` and `--branch-history`.

use perfx_data::sample::{Branches, Tail};
use perfx_data::wire::ByteOrder;
use perfx_data::{SampleType, features};
use perfx_testkit::{Scratch, Story};

use crate::report::{report, tree};
use crate::{assert_contains, perfx, perfx_stderr};

const MISSED: u64 = 1;
const PREDICTED: u64 = 2;

fn cycles(count: u64) -> u64 {
    count << 4
}

fn story(scratch: &Scratch) -> Story<'_> {
    let mut story = Story::new(scratch, SampleType::BRANCH_STACK);
    story.header.features.set_bytes(features::BRANCH_STACK, Vec::new(), ByteOrder::default());
    story.name("prog", true).program("prog", 0x40_0000, &["main", "parse"]);
    story.program("libleaf.so", 0x7000_0000, &["leaf"]);
    story
}

/// Adds a sample in a function, after these branches, newest first.
fn sample(story: &mut Story, function: &str, branches: &[(&str, &str, u64)]) {
    let entry = |&(from, to, flags): &(&str, &str, u64)| [story.address(from), story.address(to), flags];
    let entries = Vec::from_iter(branches.iter().flat_map(entry));
    story.head.ip = story.address(function);
    story
        .sample(&Tail { branches: Branches { entries: entries[..].into(), ..Branches::default() }, ..Tail::default() });
}

fn calls(scratch: &Scratch) {
    let mut story = story(scratch);
    sample(&mut story, "leaf", &[("parse", "leaf", PREDICTED | cycles(3)), ("main", "parse", MISSED | cycles(9))]);
    sample(&mut story, "leaf", &[("parse", "leaf", PREDICTED | cycles(3)), ("main", "parse", PREDICTED | cycles(5))]);
    sample(&mut story, "main", &[("leaf", "main", 4 | 8)]);
    story.save("perf.data");
}

#[test]
fn branches_are_counted_by_default() {
    let scratch = Scratch::default();
    calls(&scratch);
    assert_eq!(report(&scratch, "")[0], "40.00% prog prog [.] parse [.] leaf 3");
    let text = perfx(&scratch, "report --stdio");
    assert_contains(&text, "# Samples: 3  of event 'cpu-clock'\n# Event count (approx.): 5\n");
    assert_contains(&text, "Source Shared Object  Source Symbol  Target Symbol  Basic Block Cycles");
    assert_eq!(report(&scratch, "--no-branch-stack -s sym"), ["66.67% [.] leaf", "33.33% [.] main"]);
}

#[test]
fn each_key_shows_its_part_of_a_branch() {
    let scratch = Scratch::default();
    calls(&scratch);
    let by = |keys| report(&scratch, &format!("-F sample,{keys}")).join("/");
    assert_eq!(by("dso_from,dso_to"), "2 prog libleaf.so/2 prog prog/1 libleaf.so prog");
    assert_eq!(by("mispredict"), "3 N/1 N/A/1 Y");
    assert_eq!(by("abort,in_tx"), "4 . ./1 A T");
    assert_eq!(by("cycles"), "2 3/1 -/1 5/1 9");
    assert_eq!(by("addr_from,srcline_to -S main"), "2 [.] main+0x8 parse+8/1 [.] leaf+0x8 main+8");
}

#[test]
fn an_end_without_a_symbol_shows_its_elf_address() {
    let scratch = Scratch::default();
    let mut story = story(&scratch);
    // Its file offset is 0x1000, as with the others.
    scratch.write("bare.s", ".skip 64");
    scratch.sh("cc -shared -nostdlib -Wl,-Ttext=0x51000,-z,max-page-size=0x1000 bare.s -o bare");
    story.map(scratch.path("bare").to_str().unwrap(), 0x9000, 64, 0x1000);
    sample(&mut story, "main", &[("0x9010", "main", 0), ("main", "parse", 0)]);
    story.save("perf.data");
    assert_eq!(report(&scratch, "-s symbol_from")[0], "50.00% [.] 0x0000000000051010");
    assert_eq!(report(&scratch, "-s symbol_from -U"), ["50.00% [.] main"]);
}

#[test]
fn a_history_runs_back_from_the_sample() {
    let scratch = Scratch::default();
    calls(&scratch);
    let expected = [
        "66.67% leaf+8 [.] leaf libleaf.so 75.00% 0 5.0",
        "|",
        "---leaf +8",
        "parse +8 (cycles:3)",
        "parse +8",
        "main +8 (predicted:50.0% cycles:7)",
    ];
    assert_eq!(report(&scratch, "--branch-history")[..6], expected);
    let forward = report(&scratch, "--branch-history -G");
    assert_eq!(forward[2..5], ["---main +8 (predicted:50.0% cycles:7)", "parse +8", "parse +8 (cycles:3)"]);
}

#[test]
fn the_turns_of_a_loop_are_one_branch_with_all_their_counts() {
    let scratch = Scratch::default();
    let mut story = story(&scratch);
    let turn = |guess| ("parse", "main", guess | cycles(4));
    sample(&mut story, "main", &[turn(MISSED), turn(PREDICTED), ("leaf", "parse", 0), ("0x0", "0x0", 0)]);
    sample(&mut story, "main", &[[turn(PREDICTED); 6].as_slice(), &[("leaf", "parse", 0)]].concat());
    story.save("perf.data");
    let expected = ["---main +8", "parse +8 (predicted:87.5% cycles:4 iter:4 avg_cycles:4)", "parse +8", "leaf +8"];
    assert_eq!(report(&scratch, "--branch-history")[2..], expected);
}

#[test]
fn a_branch_in_inlined_code_counts_once() {
    let scratch = Scratch::default();
    let source = "static inline __attribute__((always_inline)) void inner(void) { __asm__(\".skip 32\"); }\n\
                  void outer(void) { inner(); }\n";
    scratch.write("inlined.c", source);
    scratch.sh("cc -g -O1 -shared -nostdlib -Wl,-Ttext=0x1000,-z,max-page-size=0x1000 inlined.c -o inlined");
    let mut story = story(&scratch);
    story.map(scratch.path("inlined").to_str().unwrap(), 0x9000, 64, 0x1000);
    for guess in [MISSED, PREDICTED, PREDICTED, PREDICTED] {
        sample(&mut story, "main", &[("0x9010", "main", guess | cycles(6)), ("parse", "0x9014", MISSED | cycles(2))]);
    }
    story.save("perf.data");
    let expected = [
        "---main +8",
        "inner inlined.c:1 (inlined) (predicted:75.0% cycles:6)",
        "outer inlined.c:2",
        "inner inlined.c:1 (inlined)",
        "outer inlined.c:2",
        "parse +8 (predicted:0.0% cycles:2)",
    ];
    let lines = report(&scratch, "--branch-history");
    assert_eq!(lines[2..], expected);
    assert!(lines[0].ends_with("37.50% 0 4.0"), "{lines:?}");
    assert_eq!(report(&scratch, "--branch-history --no-inline")[3], "outer inlined.c:1 (predicted:75.0% cycles:6)");
}

#[test]
fn what_needs_branches_says_so() {
    let scratch = Scratch::default();
    tree(&scratch);
    for options in ["-b", "--branch-history", "-s symbol_to"] {
        assert_contains(&perfx_stderr(&scratch, &format!("report {options}"), 1), "record with -b");
    }
    calls(&scratch);
    assert_contains(&perfx_stderr(&scratch, "report --no-branch-stack -s cycles", 1), "count branches");
}
