//! Files that are hostile, foreign or saved in odd ways, and commands that do not reach their end.

use std::io::Write;
use std::process::Stdio;

use perfx_data::sideband::{Sideband, Task};
use perfx_data::{SampleType, Writer};
use perfx_testkit::{Scratch, Story, need, need_programs};

use crate::{PERFX, assert_contains, perfx, perfx_command, perfx_stderr, rows};

/// Every command that reads `perf.data`.
const READERS: [&str; 14] = [
    "report --stdio -s sym,srcline",
    "report --header-only",
    "annotate --stdio",
    "annotate --stdio --data-type",
    "script -F +srcline,+srccode",
    "diff perf.data perf.data",
    "flamegraph -o -",
    "export --format folded",
    "data convert --to-json -",
    "evlist",
    "buildid-list",
    "buildid-cache -M perf.data",
    "archive",
    "inject -b -i perf.data -o copy",
];

/// A recording of one sample, in a function `work` of a program with these debug options.
pub fn recording_of_work<'a>(scratch: &'a Scratch, compiler: &str) -> Story<'a> {
    scratch.write(
        "prog.c",
        "typedef struct node { struct node *next; long value[2]; } item;\n\
         static inline long peek(const item *at) { return at->value[1]; }\n\
         long work(item *at) { return peek(at); }\n",
    );
    scratch.sh(&format!("{compiler} -O2 -shared -nostdlib -Wl,--build-id,-Ttext=0x1000,-z,max-page-size=4096 -o prog"));
    let mut story = Story::new(scratch, SampleType::CALLCHAIN);
    story.name("prog", true).map(scratch.path("prog").to_str().unwrap(), 0x1000, 0x1000, 0x1000).samples(1, "0x1000");
    story.save("perf.data");
    story
}

/// Runs every reader, which may fail but must neither crash nor wait.
fn read_in_every_way(scratch: &Scratch) {
    for command in READERS {
        scratch.sh(&format!("timeout 120 {PERFX} {command} || [ $? = 1 ]"));
    }
}

#[test]
fn no_path_that_leads_to_a_fifo_or_a_device_blocks() {
    for make in ["mkfifo", "ln -s /dev/zero"] {
        let scratch = Scratch::default();
        let mut story = recording_of_work(&scratch, "cc -g -gsplit-dwarf prog.c");
        scratch.sh(&format!(
            "objcopy --strip-all --add-gnu-debuglink=prog.c prog linked; mkdir -p root/tmp
             for name in *.dwo prog.dwp prog.c lib jit-100.dump x.ko root/tmp/perf-100.map; do
                 rm -f $name; {make} $name
             done"
        ));
        for (name, start) in [("linked", 0x2000), ("lib", 0x3000), ("jit-100.dump", 0x4000)] {
            story.map(scratch.path(name).to_str().unwrap(), start, 0x1000, 0x1000).samples(1, &format!("{start:#x}"));
        }
        story.samples(9, "0x3000").map("//anon", 0x5000, 0x1000, 0).samples(1, "0x5000");
        story.head.mode = perfx_data::CpuMode::Kernel;
        story.switch_to(-1, 0).map(scratch.path("x.ko").to_str().unwrap(), 0xffff_ffff_c000_0000, 0x1000, 0);
        story.samples(1, "0xffffffffc0000000").save("perf.data");
        read_in_every_way(&scratch);
        assert_contains(&perfx_stderr(&scratch, "report --stdio", 0), "lib: cannot be read: not a regular file");
        assert_contains(&scratch.sh(&format!("timeout 120 {PERFX} report --stdio --symfs root")), "0x0000000000005000");
    }
}

#[test]
fn another_users_files_need_force() {
    let scratch = Scratch::default();
    let mut story = recording_of_work(&scratch, "cc -g prog.c");
    story.map("/jit-100.dump", 0x6000, 0x1000, 0).map("//anon", 0x5000, 0x1000, 0);
    story.samples(1, "0x5000").save("jit.data");
    let load = [0, 0, 0, 0x5000, 0x5000, 8, 1].map(u64::to_ne_bytes).concat();
    let mut dump = [[0x4a69_5444, 1, 40, 62, 0, 0, 0, 0, 0, 0].map(u32::to_ne_bytes).concat(), load].concat();
    dump[44..48].copy_from_slice(&66u32.to_ne_bytes());
    scratch.write("dumped/jit-100.dump", [&dump[..], b"generated\0"].concat());
    scratch.write("mapped/tmp/perf-100.map", "5000 8 generated\n");
    let give = |name| std::os::unix::fs::chown(scratch.path(name), Some(65_534), None).is_ok();
    let files = ["perf.data", "dumped/jit-100.dump", "mapped/tmp/perf-100.map"];
    need!(files.into_iter().all(give), "only root can give a file away");

    for command in READERS.into_iter().chain(["mem report", "flamegraph -o - --diff perf.data jit.data"]) {
        assert_contains(&perfx_stderr(&scratch, command, 1), "perf.data belongs to another user");
    }
    READERS.into_iter().for_each(|command| _ = perfx(&scratch, &format!("{command} -f")));
    for kind in ["mapped", "dumped"] {
        for command in ["report --stdio", "script", "export --format folded"] {
            let command = format!("{command} -i jit.data --symfs {kind}");
            assert_contains(&perfx_stderr(&scratch, &command, 0), "belongs to another user");
            assert!(!perfx(&scratch, &command).contains("generated"));
            assert_contains(&perfx(&scratch, &format!("{command} -f")), "generated");
        }
    }
}

#[test]
fn a_command_that_fails_or_is_killed_leaves_the_folder_as_it_was() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    (0..100).for_each(|_| _ = story.samples(2000, "0x10").end_round());
    let mut writer = Writer::pipe(std::fs::File::create(scratch.path("pipe")).unwrap(), &story.header, None).unwrap();
    writer.write_plain(&story.records).unwrap();
    let stream = std::fs::read(scratch.path("pipe")).unwrap();
    for name in ["out", "perf.data.cpu-clock.dump"] {
        scratch.write(name, "good");
    }
    let state = || scratch.sh("ls -A; cat out *.dump");
    let before = state();
    for command in [
        "export --format parquet -o out",
        "flamegraph -o out",
        "data convert -f --to-json out",
        "inject -o out",
        "inject -B -o out",
        "script --per-event-dump",
    ] {
        for is_killed in [true, false] {
            let mut command = perfx_command(&scratch, &format!("{command} -i -"));
            let mut child =
                command.env("TMPDIR", scratch.root()).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
            // A pipe holds far less, so the command is well under way when this returns.
            child.stdin.as_mut().unwrap().write_all(&stream).unwrap();
            if is_killed { child.kill() } else { child.stdin.as_mut().unwrap().write_all(&[0; 8]) }.unwrap();
            assert!(!child.wait().unwrap().success(), "{command:?}");
            assert_eq!(state(), before, "{command:?}");
        }
    }
    for command in ["list -o out", "config report.sort=sym"] {
        scratch.sh(&format!("trap '' XFSZ; ulimit -f 0; ! PERF_CONFIG=out {PERFX} {command}"));
        assert_eq!(state(), before, "{command}");
    }
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    story.map("//anon", 0x5000, 0x1000, 0).samples(2, "0x5000;0x5010").samples(1, "0x5020").save("perf.data");
    let files = [
        ("tmp/perf-100.map", "5000 10 outer\n5010 10 inner\n5020 10 other\n"),
        (".perfconfig", "[report]\nsort_order = sym\nchildren = false\n"),
        ("names", "inner\nother\n"),
        ("folded", "main;work 3\nmain 1\n"),
    ];
    let commands = ["report --stdio -g none --symfs . -S file://names", "flamegraph folded -o -"];
    let outputs = |save: fn(&str) -> String| {
        files.into_iter().for_each(|(name, text)| _ = scratch.write(name, save(text)));
        commands.map(|command| (perfx(&scratch, command), perfx_stderr(&scratch, command, 0)))
    };
    let clean = outputs(|text| text.into());
    assert_eq!(rows(&clean[0].0), ["66.67% [.] inner", "33.33% [.] other"]);
    assert_eq!(outputs(|text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"))), clean);
    assert_eq!(outputs(|text| format!("\u{feff}\r\n{}", text.replace('\n', " \n\t\r\n\n"))), clean);

    for (name, command) in [("names", commands[0]), ("folded", commands[1]), (".perfconfig", "config a.b=c")] {
        scratch.write(name, b"\xff\xfea\0\n\0");
        assert_contains(&perfx_stderr(&scratch, command, 1), &format!("{name} is UTF-16"));
    }
}

#[test]
fn processes_that_are_their_own_ancestors_are_reported() {
    let scratch = Scratch::default();
    let mut story = recording_of_work(&scratch, "cc prog.c");
    story.fork(101, 101).fork(100, 100).fork(100, 100).map("//anon", 0x5000, 0x1000, 0).fork(101, 101);
    for (pid, parent_pid) in [(7, 8), (8, 7)] {
        let task = Task { pid, tid: parent_pid, parent_pid, parent_tid: pid, time: 0 };
        story.sideband(Sideband::Fork { task, already_ran: true }).switch_to(pid, pid).samples(1, "0x5000");
    }
    story.switch_to(101, 101).samples(1, "0x1000;0x5000").save("perf.data");
    read_in_every_way(&scratch);
    assert_contains(&scratch.sh(&format!("timeout 120 {PERFX} report --tasks --mmaps")), " 101 ");
    assert_eq!(rows(&perfx(&scratch, "script -F pid")), ["100", "7", "8", "101"]);
}

#[test]
fn debug_entries_that_refer_to_themselves_give_no_answer() {
    need_programs!("clang");
    let scratch = Scratch::default();
    recording_of_work(&scratch, "clang -g prog.c");
    assert_contains(&perfx(&scratch, "script"), "peek");
    for tag in ["typedef", "pointer_type", "const_type", "array_type", "member", "inlined_subroutine", ""] {
        // clang's comments give each entry's offset and tag, and each attribute's name.
        scratch.sh(&format!(
            r#"clang -g -O2 -S prog.c -o - | awk '
                /Abbrev \[/ {{ match($0, /0x[0-9a-f]+:/); at = substr($0, RSTART, RLENGTH - 1); is = /DW_TAG_{tag}/ }}
                is && /\.(long|word).* DW_AT_(type|abstract_origin)$/ {{ $2 = at; changed = 1 }}
                {{ print }} END {{ exit !changed }}' >cycle.s"#
        ));
        recording_of_work(&scratch, "clang cycle.s");
        for command in ["script -F +srcline", "annotate --stdio --code-with-type", "report --stdio -s sym,typeoff"] {
            assert_contains(&scratch.sh(&format!("timeout 120 {PERFX} {command}")), "work");
        }
        scratch.sh(&format!("timeout 120 {PERFX} annotate --stdio --data-type"));
    }
}

#[test]
fn a_section_that_would_inflate_too_far_is_named() {
    let scratch = Scratch::default();
    recording_of_work(&scratch, "cc -g -gz prog.c");
    let file = perfx_binary::ElfFile::open(&scratch.path("prog")).unwrap();
    let size = (file.section(".debug_info").unwrap().len() as u64).to_ne_bytes();
    let (header, mut bytes) = ([1u64.to_ne_bytes(), size].concat(), file.data().to_vec());
    let at = bytes.windows(16).position(|window| window == header).unwrap();
    bytes[at + 8..][..8].copy_from_slice(&(1u64 << 30).to_ne_bytes());
    scratch.write("prog", bytes);
    assert_contains(&perfx_stderr(&scratch, "report --stdio", 0), "prog: its sections would inflate to 1024 MB");
}

#[test]
fn a_damaged_sample_leaves_nothing_behind_for_the_next_block() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    let with_stacks = story.add_event("task-clock", Story::attr(SampleType::CALLCHAIN));
    story.samples(5000, "0x10").head.id = with_stacks;
    // The chain's length stands before its marker and its one address.
    let length = story.samples(1, "0x10").records.len() - 24;
    story.records[length..][..8].fill(0x7f);
    story.head.id = 1;
    story.samples(600, "0x10").save("perf.data");
    for command in ["script", "report --stdio"] {
        let ended = perfx_command(&scratch, command).env("RAYON_NUM_THREADS", "1").output().unwrap();
        assert_contains(&String::from_utf8_lossy(&ended.stderr), "perf.data is damaged at offset");
    }
}
