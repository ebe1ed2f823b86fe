//! Stacks, inline frames and lines of real programs, whose right answers are known by construction.

use std::collections::BTreeMap;
use std::path::Path;

use perfx_testkit::{Scratch, need, need_programs};

use crate::{assert_contains, need_profiling, perfx, perfx_stderr, rows};

/// Builds one of the sources in `programs` as `prog`.
pub fn build(compiler: &str, source: &str) -> Scratch {
    let scratch = Scratch::default();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/programs").join(source);
    scratch.sh(&format!("{compiler} '{}' -o prog", source.display()));
    scratch
}

/// Records `prog` with these options and arguments, and returns what it printed.
fn record(scratch: &Scratch, options: &str, arguments: &str) -> String {
    perfx(scratch, &format!("record -N -e cpu-clock:u -F 1999 -o perf.data {options} ./prog {arguments}"))
}

/// Each sample's frames without their addresses, leaf first, with ` < ` between them.
fn stacks(scratch: &Scratch, options: &str) -> Vec<String> {
    let text = perfx(scratch, &format!("script {options}")).replace("\n  ", " ");
    let frames =
        |sample: &str| Vec::from_iter(rows(sample).iter().map(|row| row.split_once(' ').unwrap().1.to_owned()));
    text.split("\n\n").map(|sample| frames(sample).join(" < ")).filter(|stack| !stack.is_empty()).collect()
}

fn commonest_stack(scratch: &Scratch, options: &str) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    stacks(scratch, options).into_iter().for_each(|stack| *counts.entry(stack).or_default() += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).expect("a sample").0
}

/// The first share of the row that ends with `name`.
#[track_caller]
fn share(scratch: &Scratch, options: &str, name: &str) -> f64 {
    let table = rows(&perfx(scratch, &format!("report --stdio -q -g none {options}")));
    let row = table.iter().find(|row| row.ends_with(name)).unwrap_or_else(|| panic!("no {name} in {table:#?}"));
    row.split('%').next().unwrap().parse().unwrap()
}

#[test]
fn inline_frames_have_their_own_lines_and_their_holder_keeps_its_symbol() {
    need_profiling!();
    need_programs!("gcc");
    let scratch = build("gcc -O2 -g -fipa-cp-clone", "inlined.c");
    record(&scratch, "--call-graph dwarf", "");
    let holder = scratch.sh("nm prog | grep -o 'outer.*'").trim().to_owned();
    assert_ne!(holder, "outer");

    let whole = format!(
        "inner inlined.c:3 (inlined) < middle inlined.c:4 (inlined) < {holder} inlined.c:6 < main inlined.c:7 < "
    );
    assert!(commonest_stack(&scratch, "-F ip,sym,srcline").starts_with(&whole));
    assert!(commonest_stack(&scratch, "-F ip,sym").ends_with(" < _start"));
    let physical = commonest_stack(&scratch, "-F ip,sym,srcline --no-inline --max-stack 2");
    assert_eq!(physical, format!("{holder} inlined.c:3 < main inlined.c:7"));
    assert_eq!(
        commonest_stack(&scratch, "-F ip,sym --max-stack 1"),
        format!("inner (inlined) < middle (inlined) < {holder}")
    );
    assert_contains(&perfx(&scratch, "script -G -F ip,srccode"), "\n|3        INLINE void inner(void) { SPIN(); }\n");

    assert!(share(&scratch, "-s sym", " 0.00% [.] middle (inlined)") > 80.0);
    assert!(share(&scratch, "-s sym,srcline --no-children", &format!("{holder} inlined.c:3")) > 80.0);
    assert!(share(&scratch, "-s srcline --no-inline", "inlined.c:7") > 80.0);
    assert!(share(&scratch, "-s srcfile --no-children --full-source-path", "/programs/inlined.c") > 80.0);
    let folded = perfx(&scratch, "report --stdio -s dso --no-children -g folded,srcline");
    assert_contains(
        &folded,
        &format!("% inner inlined.c:3 (inlined);middle inlined.c:4 (inlined);{holder} inlined.c:6;"),
    );
}

#[test]
fn a_caller_is_at_its_call_and_not_in_the_code_behind_it() {
    need_profiling!();
    let scratch = build("cc -O1 -g -fno-omit-frame-pointer", "no_return.c");
    for options in ["-g", "--call-graph dwarf", "--call-graph unwind"] {
        record(&scratch, options, "");
        let stack = commonest_stack(&scratch, "-F ip,sym,srcline --max-stack 3");
        assert_eq!(stack, "burn no_return.c:4 < caller no_return.c:8 < main no_return.c:11");
    }
}

#[test]
fn a_signal_interrupts_a_function_at_its_first_byte() {
    need_profiling!();
    need_programs!("gcc");
    let scratch = build("gcc -O1 -g -fno-toplevel-reorder -falign-functions=1 -fcf-protection=none", "signal.c");
    for options in ["--call-graph dwarf,16384", "--call-graph unwind"] {
        record(&scratch, options, "");
        let stack = commonest_stack(&scratch, "-F ip,sym");
        assert!(stack.starts_with("handler < ") && stack.contains(" < interrupted < main < "), "{stack}");
    }
}

#[test]
fn recursion_counts_once_and_a_stack_beyond_its_copy_is_marked() {
    need_profiling!();
    let scratch = build("cc -O0", "recursion.c");
    record(&scratch, "--call-graph dwarf,32768", "300");
    let stack = commonest_stack(&scratch, "-F ip,sym");
    assert!(stack.starts_with(&("descend < ".repeat(301) + "main")) && stack.ends_with("_start"), "{stack}");
    assert!((80.0..=100.0).contains(&share(&scratch, "-s sym", "descend")));

    record(&scratch, "--call-graph dwarf,1024", "300");
    assert!(commonest_stack(&scratch, "-F ip,sym").ends_with("descend < [truncated]"));
    assert_contains(&perfx_stderr(&scratch, "report --stdio", 0), "stacks are cut short");
}

#[test]
fn stacks_pass_through_the_vdso() {
    need_profiling!();
    let scratch = build("cc -O1", "library_calls.c");
    record(&scratch, "--call-graph dwarf", "");
    let in_vdso =
        Vec::from_iter(stacks(&scratch, "-F ip,sym,dso").into_iter().filter(|stack| stack.contains("[vdso]")));
    assert!(!in_vdso.is_empty());
    assert!(in_vdso.iter().all(|stack| stack.contains("< main (") && stack.contains("< _start (")), "{in_vdso:#?}");
}

#[test]
fn a_rebuilt_program_lends_no_names() {
    need_profiling!();
    for link in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let scratch = build(&format!("cc -O0 {link}"), "recursion.c");
        record(&scratch, "", "1");
        assert!(share(&scratch, "-s sym", "descend") > 80.0);
        let rebuilt = build(&format!("cc -O0 -Ddescend=never_ran {link}"), "recursion.c");
        std::fs::rename(rebuilt.path("prog"), scratch.path("prog")).unwrap();
        assert!(!perfx(&scratch, "report --stdio").contains("never_ran"));
        assert_contains(&perfx_stderr(&scratch, "report --stdio", 0), "changed since the recording");
    }
}

#[test]
fn generated_code_is_named_by_its_own_process_then_its_parent_then_the_program() {
    need_profiling!();
    need!(cfg!(target_arch = "x86_64"), "the generated code is for x86-64");
    let scratch = build("cc -O1", "generated.c");
    for (mode, names) in
        [("fork", ["made_by_parent", "made_by_child"]), ("remap", ["prog [.] burn", "generated_there"])]
    {
        let maps = record(&scratch, "", mode);
        let shares = names.map(|name| share(&scratch, "-s dso,sym", name));
        maps.lines().for_each(|path| std::fs::remove_file(path).unwrap());
        assert!(shares.iter().all(|&share| share > 10.0), "{shares:?}");
    }
}

#[test]
fn a_jitdump_names_what_was_at_an_address_at_the_time_on_either_clock() {
    need_profiling!();
    need!(cfg!(target_arch = "x86_64"), "the generated code is for x86-64");
    let scratch = build("cc -O1", "generated.c");
    for clock in ["-k mono", ""] {
        record(&scratch, clock, "dump");
        for row in ["first script.js:10", "second script.js:20"] {
            assert!(share(&scratch, "-s sym,srcline", row) > 10.0);
        }
    }
}

#[test]
fn unwinding_while_recording_stores_whole_chains_and_no_memory() {
    need_profiling!();
    let scratch = build("cc -O0 -fomit-frame-pointer", "recursion.c");
    // One of these depths fills the kernel's limit exactly, which says nothing about a chain that was unwound.
    for depth in [121, 122, 123, 1000] {
        record(&scratch, "--call-graph unwind", &depth.to_string());
        let stack = commonest_stack(&scratch, "-F ip,sym");
        assert!(stack.starts_with(&("descend < ".repeat(depth + 1) + "main")) && stack.ends_with("_start"), "{stack}");
    }
    let attributes = perfx(&scratch, "evlist -v");
    assert!(attributes.contains("CALLCHAIN") && !attributes.contains("_USER"), "{attributes}");

    record(&scratch, "--call-graph unwind,1024", "300");
    assert!(commonest_stack(&scratch, "-F ip,sym").ends_with("descend < [truncated]"));
    assert_contains(&perfx_stderr(&scratch, "report --stdio", 0), "stacks are cut short");
}

#[test]
fn frame_pointers_get_the_caller_of_a_leaf_without_a_frame() {
    need_profiling!();
    let scratch = build("cc -O1 -fno-omit-frame-pointer -momit-leaf-frame-pointer", "frameless.c");
    record(&scratch, "-g", "");
    assert_eq!(commonest_stack(&scratch, "-F ip,sym --max-stack 3"), "leaf < parent < main");
    assert!(!perfx(&scratch, "evlist -v").contains("_USER"));

    record(&scratch, "--call-graph fp,2 --user-regs=sp", "");
    assert_eq!(commonest_stack(&scratch, "-F ip,sym"), "leaf < parent < [truncated]");
    let registers = rows(&perfx(&scratch, "script -G -F uregs"));
    assert!(
        registers.iter().all(|line| line.to_lowercase().starts_with("abi:2 sp:0x") && line.split(' ').count() == 2),
        "{registers:?}"
    );
}

#[test]
fn a_program_that_is_overwritten_as_it_ends_does_not_end_the_recording() {
    need_profiling!();
    let scratch = crate::workload::with_program();
    // The tables are mapped during the first phase, and the last samples need more of them once the file is empty.
    scratch.write("job", "for i in 1 2 3; do cp prog p; ./p phases 150; : >p; ./prog burn 50; done");
    perfx(&scratch, "record -N -e cpu-clock:u -o perf.data --call-graph unwind sh job");
    assert_contains(&perfx(&scratch, "script -F ip,sym"), "outer");
}
