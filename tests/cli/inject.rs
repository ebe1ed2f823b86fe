//! `inject`.

use std::os::unix::fs::PermissionsExt;

use perfx_data::sideband::{FileIdentity, Inode, Mmap, PROT_EXEC, Sideband};
use perfx_data::{Reader, RecordType, SampleType, Writer};
use perfx_testkit::{Scratch, Story, need_programs, seeded};
use proptest::prelude::*;

use crate::{PERFX, assert_contains, need_profiling, perfx, perfx_stderr, rows};

/// Samples in `app`, called from `libcaller`, and none in `libidle`.
pub fn three_files(scratch: &Scratch) -> Story<'_> {
    let mut story = Story::new(scratch, SampleType::CALLCHAIN);
    story.name("app", true).program("app", 0x10000, &["work"]).program("libcaller", 0x20000, &["call"]);
    story.program("libidle", 0x30000, &["idle"]).end_round().samples(3, "call;work").end_round();
    story.save("perf.data");
    story
}

/// The names of the files whose build ids a header lists, each of which must be right.
fn listed(scratch: &Scratch, name: &str) -> Vec<String> {
    let reader = Reader::open(&scratch.path(name)).unwrap();
    let check = |entry: &perfx_data::BuildIdEntry| {
        let path = String::from_utf8(entry.path.clone()).unwrap();
        let id = String::from_iter(entry.id.iter().map(|byte| format!("{byte:02x}")));
        assert_contains(&scratch.sh(&format!("readelf -n {path}")), &id);
        path.rsplit('/').next().unwrap().to_owned()
    };
    reader.header().build_ids.iter().map(check).collect()
}

/// The kernel's records and the ends of rounds.
fn records(scratch: &Scratch, name: &str) -> Vec<u8> {
    let mut all = Vec::new();
    let read = Reader::open(&scratch.path(name)).unwrap().for_each_batch(|batch| {
        let records = batch.blocks.iter().flat_map(|block| block.records()).map(|(_, record)| record);
        let kept = records.filter(|record| record.kind.is_kernel() || record.kind == RecordType::FINISHED_ROUND);
        kept.for_each(|record| all.extend(record.bytes));
        Ok::<(), perfx_data::Error>(())
    });
    assert!(read.unwrap().warnings().is_empty());
    all
}

#[test]
fn build_ids_are_listed_between_files_and_pipes() {
    let scratch = Scratch::default();
    let story = three_files(&scratch);
    scratch.sh(&format!(
        "{PERFX} inject -b -i perf.data -o a; {PERFX} inject -b -i perf.data >b
         {PERFX} inject -i perf.data | {PERFX} inject -b -o c; {PERFX} inject <perf.data | {PERFX} inject -b >d"
    ));
    for name in ["a", "b", "c", "d"] {
        assert_eq!(listed(&scratch, name), ["app", "libcaller"], "{name}");
        assert_eq!(records(&scratch, name), story.records, "{name}");
    }
    assert_eq!(scratch.path("a").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    perfx(&scratch, "inject --buildid-all -i perf.data -o all");
    assert_eq!(listed(&scratch, "all"), ["app", "libcaller", "libidle"]);
}

proptest! {
    #![proptest_config(seeded(12))]
    #[test]
    fn records_pass_unchanged(rounds in prop::collection::vec(1..9000usize, 1..5), level in prop::option::of(1..3)) {
        let scratch = Scratch::default();
        let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
        rounds.iter().for_each(|&count| _ = story.map("/gone", 0x1000, 64, 0).samples(count, "0x1000;0x1008").end_round());
        let file = std::fs::File::create(scratch.path("perf.data")).unwrap();
        let mut writer = Writer::file(file, &story.header, level).unwrap();
        writer.write_records(&story.records).and_then(|()| writer.finish(&story.header)).unwrap();
        scratch.sh(&format!("{PERFX} inject -b -i perf.data -o a; {PERFX} inject -b -i a | {PERFX} inject -b -o b"));
        prop_assert!(std::fs::read(scratch.path("a")).unwrap() == std::fs::read(scratch.path("perf.data")).unwrap());
        prop_assert!(records(&scratch, "b") == story.records);
    }
}

#[test]
fn mappings_get_build_ids_and_idle_ones_go() {
    let scratch = Scratch::default();
    three_files(&scratch);
    let id = perfx(&scratch, "buildid-list -i app");
    scratch.sh(&format!(
        "cat perf.data | {PERFX} inject -B -o hit; {PERFX} inject --mmap2-buildid-all -i perf.data -o all"
    ));
    for (name, has_idle) in [("hit", false), ("all", true)] {
        let text = perfx(&scratch, &format!("script --show-mmap-events -i {name}"));
        assert_contains(&text, &format!("<{}>]: r-xp", id.trim()));
        assert_eq!(text.contains("libidle"), has_idle);
        assert_eq!(perfx(&scratch, &format!("script -i {name}")), perfx(&scratch, "script -i perf.data"));
    }
}

#[test]
fn known_ids_go_before_all_others() {
    let scratch = Scratch::default();
    three_files(&scratch);
    let line = format!("{} {}", "ab".repeat(20), scratch.path("app").display());
    scratch.write("ids", format!("\u{feff}{line}\r\n\r\n{:41}/without/id", ""));
    perfx(&scratch, "inject -b -B -i perf.data -o marked");
    perfx(&scratch, "inject --known-build-ids=file://ids -i marked -o known");
    assert_contains(&perfx(&scratch, "buildid-list -i known"), &line);
    assert_contains(&perfx(&scratch, "buildid-list -H -i known"), &line);
    assert_contains(&perfx_stderr(&scratch, "inject --known-build-ids=xyz -i marked", 1), "`xyz` is not a build id");
}

#[test]
fn a_path_with_two_builds_is_not_listed() {
    let scratch = Scratch::default();
    let (mut story, path) = (three_files(&scratch), scratch.path("app"));
    for identity in [FileIdentity::BuildId(&[7; 20]), FileIdentity::Inode(Inode::default())] {
        let (path, protection) = (path.as_os_str().as_encoded_bytes(), PROT_EXEC);
        let mmap = Mmap { pid: 5, length: 64, identity, protection, path, ..Mmap::default() };
        story.sideband(Sideband::Mmap(mmap));
    }
    story.save("perf.data");
    assert_contains(&perfx_stderr(&scratch, "inject -b -i perf.data -o out", 0), "several builds ran under this path");
    assert_eq!(listed(&scratch, "out"), ["libcaller"]);
}

#[test]
fn no_recording_is_lost_to_a_failure_or_to_its_own_copy() {
    let scratch = Scratch::default();
    let mut story = three_files(&scratch);
    let good = std::fs::read(scratch.path("perf.data")).unwrap();
    story.records.extend([0; 8]);
    story.save("damaged");
    assert_contains(&perfx_stderr(&scratch, "inject -b -i damaged -o perf.data", 1), "is damaged at offset");
    assert_contains(
        &perfx_stderr(&scratch, "inject --convert-callchain -i perf.data -o perf.data", 1),
        "no stack copies",
    );
    assert_contains(&perfx_stderr(&scratch, "inject -s -i perf.data -o perf.data", 1), "nothing to merge");
    assert_eq!(std::fs::read(scratch.path("perf.data")).unwrap(), good);
    assert!(!scratch.sh("ls -A").contains(".perfx-"));
    perfx(&scratch, "inject -b -i perf.data -o perf.data");
    assert_eq!(listed(&scratch, "perf.data"), ["app", "libcaller"]);
    assert_eq!(std::fs::read(scratch.path("perf.data.old")).unwrap(), good);
}

#[test]
fn the_other_byte_order_is_refused() {
    let scratch = Scratch::default();
    let header = [u64::from_le_bytes(*b"PERFILE2"), 16, 64 << 32 | 72, 1 << 32 | 64, 0, 0, 0, 0, 0, 0, 0];
    scratch.write("foreign", Vec::from_iter(header.iter().flat_map(|word| word.to_be_bytes())));
    assert_contains(&perfx_stderr(&scratch, "inject -b -i foreign -o out", 1), "the other byte order");
    assert!(!scratch.path("out").exists());
}

#[test]
fn converted_stacks_read_the_same_whole_or_cut() {
    need_profiling!();
    let scratch = Scratch::default();
    scratch.write(
        "deep.c",
        "void spin(void) { for (volatile long i = 0; i < 30000000; i++); }
         void deep(void) { volatile char room[9000]; room[0] = 0; spin(); }
         int main(void) { spin(); deep(); }",
    );
    scratch.sh("cc deep.c -o deep");
    perfx(&scratch, "record -e cpu-clock:u --call-graph dwarf -o copies ./deep");
    assert_contains(&perfx_stderr(&scratch, "inject --convert-callchain -i copies -o chains", 0), "are cut short");
    let text = perfx(&scratch, "script -i chains");
    assert_eq!(text, perfx(&scratch, "script -i copies"));
    ["[truncated]", " main+"].iter().for_each(|frame| assert_contains(&text, frame));
    assert!(!perfx(&scratch, "evlist -v -i chains").contains("STACK_USER"));
}

/// A jitdump in which each function, on the line that is its number, takes the same address at a time.
fn jitdump(functions: &[(&str, u64)]) -> Vec<u8> {
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let mut dump = words(&[1 << 32 | 0x4a69_5444, 62 << 32 | 40, 100 << 32, 1_000_000_000, 0]);
    for (number, &(name, time)) in (1..).zip(functions) {
        let lines = [&words(&[0x5000, 1, 0x5000, number])[..], b"app.js\0"].concat();
        let load = [&words(&[100, 0x5000, 0x5000, 64, number])[..], name.as_bytes(), &[0], &[0x90; 64]].concat();
        for (kind, body) in [(2, lines), (0, load)] {
            dump.extend(words(&[(16 + body.len() as u64) << 32 | kind, time]).into_iter().chain(body));
        }
    }
    dump
}

#[test]
fn generated_functions_become_files_that_perf_reads() {
    need_programs!("perf");
    let scratch = Scratch::default();
    let dump = scratch.write("jit-100.dump", jitdump(&[("first", 1_000_000_500), ("second", 2_000_000_000)]));
    let mut story = Story::new(&scratch, SampleType::empty());
    story.map(dump.to_str().unwrap(), 0x1000, 64, 0).map("//anon", 0x5000, 4096, 0).samples(1, "0x5008");
    story.map("//anon", 0x5000, 4096, 0).samples(2, "0x5008").head.time = 3_000_000_000;
    story.samples(1, "0x5008").save("perf.data");
    perfx(&scratch, "inject --jit -i perf.data -o jit.data");
    scratch.sh("rm jit-100.dump");
    assert_eq!(rows(&scratch.sh("perf report --stdio -s sym -i jit.data")), ["75.00% [.] first", "25.00% [.] second"]);
    assert_eq!(rows(&perfx(&scratch, "report --stdio -s srcline -i jit.data")), ["75.00% app.js:1", "25.00% app.js:2"]);
}

#[test]
fn a_statistic_takes_the_stack_at_which_its_thread_last_slept() {
    use perfx_data::sample::{Tail, context};
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    let names = ["sched_switch", "sched_stat_sleep"];
    let format =
        |(id, name)| format!("name: {name}\nID: {id}\nformat:\n\tfield:int pid;\toffset:0;\tsize:4;\tsigned:1;\n");
    let formats = [("sched".into(), (0..).zip(names).map(format).map(String::into_bytes).collect())].into();
    let formats = perfx_data::tracepoint::TracingData { long_size: 8, formats, ..Default::default() };
    story.header.features.set_bytes(perfx_data::features::TRACING_DATA, formats.to_bytes(), Default::default());
    let [switch, statistic] = [0, 1].map(|config| {
        let attr = Story::attr(SampleType::CALLCHAIN | SampleType::RAW);
        let attr = perfx_data::Attr { kind: perfx_data::attr::kind::TRACEPOINT, config, ..attr };
        story.add_event(&format!("sched:{}", names[config as usize]), attr)
    });
    // The waker's CPU comes first in the file.
    for (id, tid, second, period, address) in
        [(statistic, 7, 3, 55, 0xa), (switch, 100, 2, 1, 0xb), (switch, 100, 4, 1, 0xc)]
    {
        (story.head.id, story.head.tid, story.head.time, story.head.period) = (id, tid, second * 1_000_000_000, period);
        let chain = [context::USER, address];
        story.sample(&Tail { raw: &100i32.to_ne_bytes(), callchain: chain[..].into(), ..Tail::default() });
    }
    story.save("perf.data");
    perfx(&scratch, "inject -s -i perf.data -o slept");
    let text = perfx(&scratch, "script -F tid,time,period,event,ip -i slept");
    assert_eq!(rows(&text), ["100 3.000000: 55 sched:sched_switch:", "b"]);
}
