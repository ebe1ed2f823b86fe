//! Files that are hostile, foreign or saved in odd ways, and commands that do not reach their end.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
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

/// Overwrites some bytes of a file's section, as it is stored.
fn patch(scratch: &Scratch, file: &str, section: &str, within: usize, new: &[u8]) {
    let headers = scratch.sh(&format!("readelf -SW {file}"));
    let offset = headers.split_once(&format!(" {section} ")).unwrap().1.split_whitespace().nth(2).unwrap();
    let mut bytes = std::fs::read(scratch.path(file)).unwrap();
    bytes[usize::from_str_radix(offset, 16).unwrap() + within..][..new.len()].copy_from_slice(new);
    scratch.write(file, bytes);
}

/// Makes the compressed `.debug_info` of a file claim a gigabyte.
fn make_bomb(scratch: &Scratch, file: &str) {
    patch(scratch, file, ".debug_info", 8, &(1u64 << 30).to_ne_bytes());
}

/// What `report` says when it needs all debug information. It is empty or says `part`.
#[track_caller]
fn assert_report_says(scratch: &Scratch, part: &str) {
    let said = perfx_stderr(scratch, "report --stdio -s sym,srcline", 0);
    if part.is_empty() { assert_eq!(said, "") } else { assert_contains(&said, part) }
}

#[test]
fn a_section_that_would_inflate_too_far_is_named() {
    let scratch = Scratch::default();
    recording_of_work(&scratch, "cc -g -gz prog.c");
    make_bomb(&scratch, "prog");
    assert_report_says(&scratch, "prog: its sections would inflate to 1024 MB");
    assert_report_says(&scratch, "; if you trust it, inflate it with `objcopy");
}

#[test]
fn every_command_names_a_debug_file_that_would_inflate_too_far() {
    let scratch = Scratch::default();
    recording_of_work(&scratch, "cc -g -gz prog.c");
    scratch.sh("objcopy --only-keep-debug prog debug; objcopy -g --add-gnu-debuglink=debug prog");
    assert_report_says(&scratch, "");
    make_bomb(&scratch, "debug");
    let warning = "/debug is passed over: its sections would inflate to 1024 MB, over the limit of 1,000 times its \
                   size or 64 GB; if you trust it, inflate it with `objcopy --decompress-debug-sections`\n";
    for (command, status) in [
        ("report --stdio", 0),
        ("script", 0),
        ("annotate --stdio", 0),
        ("annotate --stdio peek", 1),
        ("diff perf.data perf.data", 0),
        ("flamegraph -o out.html", 0),
        ("export --format folded", 0),
        ("export --format folded perf.data perf.data", 0),
        ("export --format parquet -o out.parquet perf.data perf.data", 0),
        ("archive", 0),
        ("buildid-cache -a prog", 0),
    ] {
        let said = perfx_stderr(&scratch, command, status);
        assert_eq!(said.matches(warning).count(), 1, "{command}: {said}");
    }
}

#[test]
fn a_debug_file_or_section_that_cannot_be_used_is_named_with_the_cause() {
    let scratch = Scratch::default();
    recording_of_work(&scratch, "cc -g prog.c");
    scratch.sh("objcopy --only-keep-debug prog plain; objcopy --compress-debug-sections plain packed
         cp plain debug; objcopy -g --add-gnu-debuglink=debug prog");
    for (spoil, cause) in [
        ("echo text >debug", "not an ELF file; copy, install or build it again"),
        ("head -c -9 plain >debug", "it ends before its section headers do"),
        ("cc -g -O0 -shared -Wl,--build-id prog.c -o debug", "it belongs to another build; put the one"),
        ("mkfifo debug", "not a regular file"),
    ] {
        scratch.sh(&format!("rm debug; {spoil}"));
        assert_report_says(&scratch, &format!("/debug is passed over: {cause}"));
    }
    for (original, section, within, cause) in [
        ("packed", ".debug_info", 0, "it is compressed by another method than zlib or zstd; if you trust it"),
        ("packed", ".debug_info", 30, "its compressed data is damaged"),
        ("plain", ".debug_info", 4, "it is damaged, or of an unknown version"),
        ("plain", ".debug_abbrev", 2, "it is damaged"),
        ("plain", ".debug_line", 4, "it is damaged"),
    ] {
        scratch.sh(&format!("rm debug; cp {original} debug"));
        patch(&scratch, "debug", section, within, &[0x7f; 2]);
        let path = scratch.path("debug");
        assert_report_says(&scratch, &format!("section {section} of {} is passed over: {cause}", path.display()));
    }
}

#[test]
fn split_dwarf_that_cannot_be_used_is_named() {
    let scratch = Scratch::default();
    recording_of_work(&scratch, "cc -g -gsplit-dwarf prog.c");
    assert_report_says(&scratch, "");
    scratch.sh("echo 'int other;' >other.c; cc -g -gsplit-dwarf -c other.c; mv other.dwo prog*.dwo");
    assert_report_says(&scratch, "prog.dwo is passed over: it belongs to another build");
    scratch.sh("rm *.dwo");
    assert_report_says(&scratch, "prog.dwo is passed over: it is not found; put it there or beside the program");
    scratch.sh("echo text >prog.dwp");
    assert_report_says(&scratch, "prog.dwp is passed over: not an ELF file");
}

#[test]
fn mini_debug_info_that_cannot_be_used_is_named() {
    need_programs!("xz");
    let scratch = Scratch::default();
    recording_of_work(&scratch, "cc prog.c");
    scratch.sh("mv prog whole");
    for (make, cause) in [
        ("head -c 65M /dev/zero | xz -0", "it unpacks to over 64 MB, which is the limit for its size; install the"),
        ("xz <whole | head -c 100", "it cannot be unpacked"),
        ("head -c -9 whole | xz", "it holds no symbols"),
    ] {
        scratch.sh(&format!("{make} >mini; objcopy -S --add-section .gnu_debugdata=mini whole prog"));
        let path = scratch.path("prog");
        assert_report_says(&scratch, &format!("section .gnu_debugdata of {} is passed over: {cause}", path.display()));
    }
}

#[test]
fn a_jit_map_or_jitdump_over_the_limit_is_refused_unread() {
    for name in ["tmp/perf-100.map", "jit-100.dump"] {
        let scratch = Scratch::default();
        let mut story = Story::new(&scratch, SampleType::empty());
        story.map("/jit-100.dump", 0x6000, 0x1000, 0).map("//anon", 0x5000, 0x1000, 0);
        story.samples(1, "0x5000").save("perf.data");
        // The rest is a hole, which takes no room.
        let path = scratch.write(name, "5000 8 generated\n");
        std::fs::File::options().write(true).open(path).unwrap().set_len((16 << 30) + 1).unwrap();
        let said = perfx_stderr(&scratch, "report --stdio --symfs .", 0);
        assert_contains(&said, &format!("/{name}: it is larger than 16384 MB, which is the limit; restart"));
    }
}

/// A server on loopback that gives every request this answer, and then stays silent. Returns its address.
fn serve(answer: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut kept_open = Vec::new();
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(&answer);
            kept_open.push(stream);
        }
    });
    url
}

#[test]
fn a_download_past_a_limit_is_dropped_with_a_warning() {
    let scratch = Scratch::default();
    recording_of_work(&scratch, "cc -g -gz prog.c");
    scratch.sh("mkdir cache; cp prog bomb; strip -g prog");
    make_bomb(&scratch, "bomb");
    let bomb = std::fs::read(scratch.path("bomb")).unwrap();
    let sized = |size: u64, body: &[u8]| {
        [format!("HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n").as_bytes(), body].concat()
    };
    let endless = [&b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"[..], &[0; 2000]].concat();
    let silent = "it stayed silent for 1 s; try again later, or raise DEBUGINFOD_TIMEOUT";
    for (answer, max_size, timeout, cause) in [
        (sized((16 << 30) + 1, b"x"), "", "", "prog is larger than 17179869184 bytes; raise DEBUGINFOD_MAXSIZE"),
        (endless, "1000", "", "prog is larger than 1000 bytes"),
        (sized(bomb.len() as u64, &bomb), "", "", "prog is refused: its sections would inflate to 1024 MB"),
        (Vec::new(), "", "1", silent),
        (sized(100, b"half"), "", "1", silent),
    ] {
        let url = serve(answer);
        let mut report = perfx_command(&scratch, "report --stdio -s sym,srcline");
        report.env("DEBUGINFOD_URLS", &url).env("DEBUGINFOD_CACHE_PATH", scratch.path("cache"));
        let ended = report.env("DEBUGINFOD_MAXSIZE", max_size).env("DEBUGINFOD_TIMEOUT", timeout).output().unwrap();
        assert_contains(&String::from_utf8_lossy(&ended.stdout), "work");
        let said = String::from_utf8_lossy(&ended.stderr);
        assert_contains(&said, &format!("debuginfod server {url}: "));
        assert_contains(&said, cause);
        assert_eq!(scratch.sh("find cache -type f"), "");
    }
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
