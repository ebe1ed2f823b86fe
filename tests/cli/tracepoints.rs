//! Tracepoints in `script`, `report` and `evlist`.

use perfx_data::sample::Tail;
use perfx_data::sideband::{Mmap, Sideband};
use perfx_data::tracepoint::TracingData;
use perfx_data::{Attr, CpuMode, EventId, SampleType, attr, features};
use perfx_testkit::{Scratch, Story, need};

use crate::{assert_contains, perfx, perfx_command, perfx_stderr, rows};

const KERNEL: u64 = 0xffff_ffff_8100_0000;

const ALLOC: &str = "name: alloc\nID: 1\nformat:
\tfield:unsigned long site;\toffset:0;\tsize:8;\tsigned:0;
\tfield:int size;\toffset:8;\tsize:4;\tsigned:1;
\tfield:u32 flags;\toffset:12;\tsize:4;\tsigned:0;
\nprint fmt: \"site=%ps size=%d flags=%s\", REC->site, REC->size, __print_flags(REC->flags, \"|\", {1, \"IO\"}, {2, \"FS\"})\n";

const OPEN: &str = "name: open\nID: 2\nformat:
\tfield:char path[12];\toffset:0;\tsize:12;\tsigned:0;
\nprint fmt: \"path=%s\", REC->path\n";

/// Three allocations from one function, and one opened file.
fn record(scratch: &Scratch) {
    let mut story = Story::new(scratch, SampleType::RAW);
    let attr = |config| Attr { kind: attr::kind::TRACEPOINT, config, ..Story::attr(SampleType::RAW) };
    story.header.set_attr(EventId(0), Attr { config: attr::software::DUMMY, ..Story::attr(SampleType::RAW) });
    let (alloc, open) = (story.add_event("mem:alloc", attr(1)), story.add_event("fs:open", attr(2)));
    let formats = [("mem".into(), vec![ALLOC.into()]), ("fs".into(), vec![OPEN.into()])].into();
    let data = TracingData { long_size: 8, formats, ..TracingData::default() };
    story.header.features.set_bytes(features::TRACING_DATA, data.to_bytes(), Default::default());
    let path = b"[kernel.kallsyms]_text";
    let kernel =
        Mmap { mode: CpuMode::Kernel, pid: -1, start: KERNEL, length: 0x1000, offset: KERNEL, path, ..Mmap::default() };
    story.sideband(Sideband::Mmap(kernel)).name("prog", true).head.id = alloc;
    for (site, size, flags) in [(0x110, 128, 3), (0x120, 128, 3), (0x110, 16, 1u32)] {
        let raw = [&(KERNEL + site).to_ne_bytes()[..], &i32::to_ne_bytes(size), &flags.to_ne_bytes()].concat();
        story.sample(&Tail { raw: &raw, ..Tail::default() });
    }
    story.head.id = open;
    story.sample(&Tail { raw: b"a\nb\x1b[2J", ..Tail::default() }).save("perf.data");
    scratch.write("symbols", "ffffffff81000000 T _text\nffffffff81000100 T grab\nffffffff81000200 T _etext\n");
}

#[test]
fn script_prints_the_text_on_one_line() {
    let scratch = Scratch::default();
    record(&scratch);
    let text = perfx(&scratch, "script --kallsyms symbols");
    assert!(
        text.starts_with("            prog     100     1.000002: mem:alloc: site=grab size=128 flags=IO|FS\n"),
        "{text}"
    );
    assert!(text.ends_with("  fs:open: path=a\\nb\\x1b[2J\n"), "{text}");
    assert_eq!(rows(&perfx(&scratch, "script -F -trace,-comm,-time"))[3], "100 fs:open:");
}

#[test]
fn report_groups_by_the_text_or_by_fields() {
    let scratch = Scratch::default();
    record(&scratch);
    let report = |options: &str| rows(&perfx(&scratch, &format!("report --stdio --kallsyms symbols {options}")));
    let whole =
        ["66.67% site=grab size=128 flags=IO|FS", "33.33% site=grab size=16 flags=IO", r"100.00% path=a\nb\x1b[2J"];
    assert_eq!(report(""), whole);
    assert_eq!(report("-s trace_fields")[..2], ["66.67% grab 128 IO|FS", "33.33% grab 16 IO"]);
    assert_eq!(report("--raw-trace")[..2], ["66.67% grab 128 3", "33.33% grab 16 1"]);
    assert_eq!(report("-s comm,alloc.flags/raw,%2.flags")[0], "66.67% prog 3 IO|FS");
    assert_eq!(report("-F size,sample")[..2], ["16 1", "128 2"]);
    assert_contains(&perfx_stderr(&scratch, "report -s flgs", 1), "did you mean `flags`");
    assert_contains(&perfx_stderr(&scratch, "report -s open.size", 1), "`open.size` matches no field");
}

#[test]
fn a_table_has_only_the_fields_of_its_event() {
    let scratch = Scratch::default();
    record(&scratch);
    let text = perfx(&scratch, "report --stdio -s size,path");
    assert_eq!(
        Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("# Overhead")).map(str::trim)),
        ["size", "path"]
    );
}

#[test]
fn evlist_names_the_fields() {
    let scratch = Scratch::default();
    record(&scratch);
    let expected =
        "cpu-clock: (not a tracepoint)\nmem:alloc: trace_fields: site,size,flags\nfs:open: trace_fields: path\n";
    assert_eq!(perfx(&scratch, "evlist --trace-fields"), expected);
}

#[test]
fn the_kernels_own_tracepoints_are_printed() {
    let scratch = Scratch::default();
    let recorded =
        perfx_command(&scratch, "record -o perf.data -e sched:sched_process_exec -- /bin/sh -c true").output();
    need!(recorded.unwrap().status.success(), "permission to record tracepoints");
    assert_contains(&perfx(&scratch, "script"), "sched:sched_process_exec: filename=/bin/sh pid=");
}
