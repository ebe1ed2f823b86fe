//! The keys of types and `annotate --data-type`, on real recordings and on ones whose every number is known.

use perfx_data::{Attr, SampleType, attr};
use perfx_testkit::{Scratch, Story, need_programs};

use crate::{assert_contains, need_profiling, perfx, perfx_command, perfx_stderr, rows};

const GCC: &str = "x86_64-linux-gnu-gcc";
const BASE: u64 = 0x5500_0000_0000;

/// Two units have their own copies of the type.
const HEADER: &str =
    "typedef struct node { char kind; long keys[8]; struct { int hits; unsigned old : 1; } stats; char last; } Node;";
const WALK: &str = r#"#include "node.h"
void walk(Node *node) {
    __asm__ volatile("read: mov 8(%0), %%rax; write: incl 72(%0); plain: nop; idle: nop" :: "D"(node) : "rax", "memory");
}"#;
const PEEK: &str = r#"#include "node.h"
void peek(struct node *node) { __asm__ volatile("again: mov 8(%0), %%rax" :: "D"(node) : "rax", "memory"); }
void blind(void *any) { __asm__ volatile("untyped: mov 8(%0), %%rax" :: "D"(any) : "rax", "memory"); }"#;

/// Samples on labels, of an event.
fn record(scratch: &Scratch, event: Attr, samples: &[(&str, usize)]) {
    [("node.h", HEADER), ("walk.c", WALK), ("peek.c", PEEK)]
        .iter()
        .for_each(|(name, text)| _ = scratch.write(name, text));
    let symbols = scratch.sh(&format!("{GCC} -O2 -g -shared -nostdlib walk.c peek.c -o prog; nm prog"));
    let mut story = Story::new(scratch, SampleType::empty());
    story.head.id = story.add_event("event", Attr { sample_period: 1, ..event });
    story.name("prog", true).map(scratch.path("prog").to_str().unwrap(), BASE + 0x1000, 0x1000, 0x1000);
    for &(label, count) in samples {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {label}"))).expect(label);
        story.samples(count, &format!("{:#x}", BASE + u64::from_str_radix(&line[..16], 16).unwrap()));
    }
    story.save("perf.data");
}

fn with_page_faults(scratch: &Scratch) {
    let faults = Attr { config: attr::software::PAGE_FAULTS[0], ..Story::attr(SampleType::empty()) };
    record(scratch, faults, &[("read", 3), ("again", 1), ("write", 4), ("plain", 1), ("untyped", 1)]);
}

#[test]
fn rows_name_the_type_the_field_and_the_cache_line() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    with_page_faults(&scratch);
    let report = |keys| rows(&perfx(&scratch, &format!("report -s {keys}")));
    assert_eq!(report("type"), ["80.00% Node", "10.00% (no memory access)", "10.00% (unknown)"]);
    assert_eq!(report("typeoff")[..2], ["40.00% Node +0x48 (stats.hits)", "40.00% Node +0x8 (keys)"]);
    assert_eq!(report("typecln")[..2], ["40.00% Node: cache-line 0", "40.00% Node: cache-line 1"]);
    assert_eq!(report("sym,type")[0], "70.00% [.] walk Node");
    assert_eq!(report("type,typeoff --hierarchy")[..2], ["80.00% Node", "40.00% Node +0x48 (stats.hits)"]);
}

#[test]
fn only_events_that_land_late_count_for_the_instruction_before() {
    need_programs!(GCC);
    let timer = Story::attr(SampleType::empty());
    let counter = Attr { kind: attr::kind::HARDWARE, ..timer };
    let precise = |mut event: Attr| {
        event.set_precise_ip(3);
        event
    };
    for (event, is_late) in [(timer, true), (precise(timer), true), (counter, true), (precise(counter), false)] {
        let scratch = Scratch::default();
        record(&scratch, event, &[("write", 1)]);
        let report = perfx(&scratch, "report -s typeoff");
        assert_eq!(
            rows(&report),
            [if is_late { "100.00% Node +0x8 (keys)" } else { "100.00% Node +0x48 (stats.hits)" }]
        );
        assert_eq!(report.contains("types are those of the one before"), is_late);
    }
}

#[test]
fn a_layout_shows_holes_cache_lines_reads_and_writes() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    with_page_faults(&scratch);
    let expected = [
        "Percent Reads Writes offset size field",
        "100.00 50.00 50.00 0 0x58 Node {",
        "0.00 0.00 0.00 0 0x1 char kind;",
        "0x1 0x7 /* hole of 7 bytes */",
        "50.00 50.00 0.00 0x8 0x40 long int keys[8];",
        "0x40 /* --- cache line 1 --- */",
        "50.00 0.00 50.00 0x48 0x8 struct {hits, ...} stats {",
        "50.00 0.00 50.00 0x48 0x4 int hits;",
        "0.00 0.00 0.00 0x4c 0x1 unsigned int old:1;",
        "0x4d 0x3 /* padding of 3 bytes */",
        "};",
        "0.00 0.00 0.00 0x50 0x1 char last;",
        "0x51 0x7 /* padding of 7 bytes */",
        "};",
    ];
    for name in ["", "=Node", "=node"] {
        assert_eq!(rows(&perfx(&scratch, &format!("annotate --data-type{name}")))[2..], expected);
    }
    assert_contains(&perfx(&scratch, "annotate --data-type peek"), "(1 samples)");
    assert_contains(&perfx_stderr(&scratch, "annotate --data-type=nod", 1), "did you mean `Node`?");
}

#[test]
fn code_names_its_fields_and_fields_their_code() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    with_page_faults(&scratch);
    let code = rows(&perfx(&scratch, "annotate --code-with-type walk")).join("\n");
    assert_contains(&code, "incl 0x48(%rdi) # data-type: Node +0x48 (stats.hits)");
    let uses = rows(&perfx(&scratch, "annotate --data-type --code-with-type -n")).join("\n");
    assert_contains(&uses, "0x8 long int keys[8];\n3 3 0 walk+0x0\n1 1 0 peek+0x0\n0x48 int hits;\n4 0 4 walk+0x4");
    let statistics = perfx(&scratch, "annotate --type-stat");
    assert_contains(&statistics, "total 10, ok 9 (90.0%), bad 1 (10.0%)");
    assert_contains(&statistics, "10.00% : go through a pointer that no variable");
}

#[test]
fn a_missing_program_has_unknown_types() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    with_page_faults(&scratch);
    std::fs::remove_file(scratch.path("prog")).unwrap();
    assert_eq!(rows(&perfx(&scratch, "report -s type,typeoff")), ["100.00% (unknown) (unknown)"]);
    assert_contains(&perfx_stderr(&scratch, "annotate --data-type", 0), "their file was not found");
}

#[test]
fn a_recorded_address_settles_a_global() {
    need_profiling!();
    let scratch = Scratch::default();
    let source = "struct pool { char before[1 << 20]; long used; char after[1 << 20]; } pool;
        __attribute__((noipa)) void poke(void *any) { *(long *)any = 1; }
        int main(void) { poke(&pool.used); }";
    scratch.write("pool.c", source);
    scratch.sh("gcc -O2 -g pool.c -o pool");
    for (option, expected) in [("-d", "struct pool +0x100000 (used)"), ("", "(unknown)")] {
        perfx(&scratch, &format!("record -q -e page-faults:u -c 1 {option} -o perf.data ./pool"));
        let report = |threads| {
            perfx_testkit::stdout_of(perfx_command(&scratch, "report -s sym,typeoff").env("RAYON_NUM_THREADS", threads))
        };
        assert_contains(&rows(&report("1")).join("\n"), &format!("[.] poke {expected}"));
        assert_eq!(report("1"), report("5"));
    }
}
