//! `export` and `data convert`, each format read back by a reader of its own.

use std::os::unix::fs::PermissionsExt;

use parquet::file::reader::{FileReader, SerializedFileReader};
use perfx_data::sample::{Tail, context};
use perfx_data::{Attr, SampleType, features};
use perfx_testkit::{Scratch, Story, need_programs, stdout_of};
use serde_json::{Value, json};

use crate::{PERFX, assert_contains, need_profiling, perfx, perfx_command, perfx_stderr, rows};

const FOLDED: &str = "\
prog;main;parse 3000
prog;main;parse;leaf 4000
worker;main;walk;leaf 1000
worker;main;walk;walk 2000
";

/// Ten samples of `cpu-clock` on two threads, as in [`FOLDED`], and then one page fault.
pub fn tree(scratch: &Scratch) -> Story<'_> {
    let fields = SampleType::CALLCHAIN | SampleType::CPU;
    let mut story = Story::new(scratch, fields);
    story.header.features.set(features::HOSTNAME, &"web-1".into());
    let faults = story.add_event("page-faults:u", Attr { config: 2, ..Story::attr(fields) });
    story.name("prog", true).program("prog", 0x40_0000, &["main", "parse", "walk"]);
    story.program("libleaf.so", 0x7000_0000, &["leaf"]);
    story.samples(4, "main;parse;leaf").samples(3, "main;parse").fork(100, 101).name("worker", false);
    story.head.cpu = 1;
    story.samples(2, "main;walk;walk").samples(1, "main;walk;leaf");
    (story.head.id, story.head.period) = (faults, 7);
    story.samples(1, "main;walk").save("perf.data");
    (story.head.id, story.head.period) = (1, 1000);
    story
}

fn folded(scratch: &Scratch, options: &str) -> String {
    perfx(scratch, &format!("export --format folded {options}"))
}

/// Each row as `column: value` pairs.
fn parquet_rows(scratch: &Scratch, options: &str) -> Vec<String> {
    perfx(scratch, &format!("export -o out.parquet {options}"));
    let reader = SerializedFileReader::new(std::fs::File::open(scratch.path("out.parquet")).unwrap()).unwrap();
    reader.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string()).collect()
}

/// A Firefox thread's samples, each as its frames from the root, with their lines.
fn firefox_stacks(thread: &Value) -> Vec<String> {
    let cell = |table: &str, column: &str, row: &Value| &thread[table][column][row.as_u64().unwrap() as usize];
    let frame_text = |stack: &Value| {
        let frame = cell("stackTable", "frame", stack);
        let name = cell("funcTable", "name", cell("frameTable", "func", frame)).as_u64().unwrap();
        let line = cell("frameTable", "line", frame).as_u64().map(|line| format!(":{line}"));
        format!("{}{}", thread["stringArray"][name as usize].as_str().unwrap(), line.unwrap_or_default())
    };
    let stack_text = |leaf: &Value| {
        let stacks =
            std::iter::successors(Some(leaf), |at| Some(cell("stackTable", "prefix", at)).filter(|it| !it.is_null()));
        Vec::from_iter(Vec::from_iter(stacks).into_iter().rev().map(frame_text)).join(";")
    };
    thread["samples"]["stack"].as_array().unwrap().iter().map(stack_text).collect()
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).expect("JSON")
}

#[test]
fn unmapped_callers_keep_their_addresses_wherever_those_are_shown() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    story.name("prog", true).program("prog", 0x40_0000, &["main"]);
    story.head.ip = story.address("main");
    for junk in [0x1111, 0x2222] {
        story.sample(&Tail { callchain: [context::USER, story.head.ip, junk][..].into(), ..Tail::default() });
    }
    story.save("perf.data");
    assert_eq!(folded(&scratch, ""), "prog;[unknown];main 2000\n");
    perfx(&scratch, "data convert --to-json out.json");
    for (text, form) in [
        (perfx(&scratch, "script"), " ADDRESS [unknown] ([unknown])"),
        (perfx(&scratch, "report --stdio"), "[.] 0x000000000000ADDRESS"),
        (scratch.sh("cat out.json"), "\"0xADDRESS\""),
    ] {
        ["1111", "2222"].into_iter().for_each(|junk| assert_contains(&text, &form.replace("ADDRESS", junk)));
    }
}

#[test]
fn folded_text_has_each_stack_once_and_recordings_add_up() {
    let scratch = Scratch::default();
    tree(&scratch);
    assert_eq!(folded(&scratch, ""), FOLDED);
    assert_contains(&folded(&scratch, "-i perf.data perf.data"), "prog;main;parse 6000\nprog;main;parse;leaf 8000\n");
    assert_eq!(folded(&scratch, "--max-stack 1 -c prog"), "prog;leaf 4000\nprog;parse 3000\n");
}

#[test]
fn every_format_obeys_the_same_filters() {
    let scratch = Scratch::default();
    tree(&scratch);
    for (options, samples) in [
        ("--tid 101", 3),
        ("-C 0", 7),
        ("-S leaf", 5),
        ("-d prog", 5),
        ("--symbol-filter ars", 3),
        ("--time 1.000007,1.000009", 3),
        ("--focus ^wal", 3),
        ("--focus libleaf", 5),
        ("--focus ^parse$ --ignore ^leaf$", 3),
        ("--focus ^nothing$", 0),
    ] {
        let text = folded(&scratch, options);
        let period: usize = text.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<usize>().unwrap()).sum();
        let streamed = parquet_rows(&scratch, &format!("-e cpu-clock {options}")).len();
        assert_eq!((period, streamed), (samples * 1000, samples), "{options}");
    }
    assert_contains(&perfx_stderr(&scratch, "export --format folded --focus ^nothing$", 0), "there are no samples");
}

#[test]
fn events_are_never_added_together() {
    let scratch = Scratch::default();
    tree(&scratch);
    assert_contains(&perfx_stderr(&scratch, "export --format folded", 0), "-e chooses page-faults:u");
    assert_eq!(folded(&scratch, "-e PAGE-FAULTS"), "worker;main;walk 7\n");
    let error = perfx_stderr(&scratch, "export --format folded -e cycles", 1);
    assert_contains(&error, "has no event `cycles`; choose among cpu-clock, page-faults:u");

    let mut other = Story::new(&scratch, SampleType::empty());
    other.header = Default::default();
    other.add_event("cpu_atom/cycles/", Attr { kind: 10, ..Story::attr(SampleType::empty()) });
    let on_core = other.add_event("cpu_core/cycles/", Attr { kind: 4, ..Story::attr(SampleType::empty()) });
    other.name("prog", true).samples(1, "0x10").head.id = on_core;
    other.samples(2, "0x20").save("hybrid.data");
    assert_eq!(folded(&scratch, "hybrid.data"), "prog;[unknown] 3000\n");
    assert_eq!(folded(&scratch, "hybrid.data -e cpu_core/cycles/"), "prog;[unknown] 2000\n");
    let error = perfx_stderr(&scratch, "export --format folded perf.data hybrid.data", 1);
    assert_contains(&error, "hybrid.data has no event `cpu-clock`");
}

#[test]
fn a_name_cannot_split_a_frame_and_self_time_stays_with_the_sampled_function() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    story.name("a;b\nc", true).program("prog", 0x40_0000, &["main", "work"]).map("/gone/libx.so", 0x9000, 0x1000, 0);
    story.samples(1, "main;0x9010").samples(1, "main;0x9020");
    story.head.ip = story.address("work");
    let chain = [perfx_data::sample::context::USER, story.address("main")];
    story.sample(&perfx_data::sample::Tail { callchain: chain[..].into(), ..Default::default() }).save("perf.data");
    assert_eq!(folded(&scratch, ""), "a:b\\nc;main;[libx.so] 2000\na:b\\nc;main;work 1000\n");
}

#[test]
fn parquet_has_a_row_for_each_sample_of_each_event() {
    let scratch = Scratch::default();
    tree(&scratch);
    let id = scratch.sh("readelf -n libleaf.so | sed -n 's/.*Build ID: //p'");
    let id = if id.is_empty() { "null".into() } else { format!("{:?}", id.trim()) };
    let rows = parquet_rows(&scratch, "perf.data perf.data");
    let first = format!(
        "{{time: 1000003000, host: \"web-1\", event: \"cpu-clock\", period: 1000, pid: 100, tid: 100, cpu: 0, \
         comm: \"prog\", dso: \"libleaf.so\", build_id: {id}, symbol: \"leaf\", file: null, line: null, \
         stack: [\"leaf\", \"parse\", \"main\"]}}"
    );
    assert_eq!((rows.len(), &rows[0], &rows[..11]), (22, &first, &rows[11..]));
    assert_contains(&rows[10], "event: \"page-faults:u\", period: 7, pid: 100, tid: 101, cpu: 1, comm: \"worker\"");
}

#[test]
fn parquet_is_written_in_groups_that_each_spell_their_own_names() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    story.name("prog", true).program("prog", 0x40_0000, &["main", "early", "late"]);
    story.samples(270_000, "main;early").samples(1, "late").samples(1, "0x10").save("perf.data");
    let rows = parquet_rows(&scratch, "");
    let reader = SerializedFileReader::new(std::fs::File::open(scratch.path("out.parquet")).unwrap()).unwrap();
    assert_eq!((rows.len(), reader.num_row_groups()), (270_002, 3));
    assert!(rows[..270_000].iter().all(|row| row.ends_with("stack: [\"early\", \"main\"]}")));
    assert_contains(&rows[270_000], "symbol: \"late\", file: null, line: null, stack: [\"late\"]");
    assert_contains(&rows[270_001], "cpu: null, comm: \"prog\", dso: \"[unknown]\", build_id: null, symbol: null");
    // The only thread of a pool cannot both encode a group and wait for it.
    let alone = perfx_command(&scratch, "export --format parquet").env("RAYON_NUM_THREADS", "1").output().unwrap();
    assert!(alone.stdout == std::fs::read(scratch.path("out.parquet")).unwrap());
}

#[test]
fn pprof_reads_the_totals_the_threads_and_the_mappings() {
    need_programs!("go");
    let scratch = Scratch::default();
    tree(&scratch);
    perfx(&scratch, "export -o out.pb.gz");
    let pprof = |options| rows(&scratch.sh(&format!("go tool pprof -symbolize=none -unit ns {options} out.pb.gz")));
    let top = pprof("-top");
    assert_eq!(top[0], "File: prog");
    assert!(
        top.ends_with(
            &[
                "5000ns 50.00% 50.00% 5000ns 50.00% leaf",
                "3000ns 30.00% 80.00% 7000ns 70.00% parse",
                "2000ns 20.00% 100% 3000ns 30.00% walk",
                "0 0% 100% 10000ns 100% main",
            ]
            .map(String::from)
        ),
        "{top:#?}"
    );
    assert_contains(
        &pprof("-top -tagfocus thread=worker -sample_index samples -unit minimum").join("\n"),
        "for 3, 30.00% of 10",
    );
    let leaf = format!("0x1000/0x2000/0x1000 {}", scratch.path("libleaf.so").display());
    assert_contains(&pprof("-raw").join("\n"), &leaf);
}

#[test]
fn firefox_has_a_timeline_for_each_thread_of_each_recording() {
    let scratch = Scratch::default();
    tree(&scratch);
    let profile = parsed(&perfx(&scratch, "export --format firefox perf.data perf.data"));
    let threads = profile["threads"].as_array().unwrap();
    let who = threads.iter().map(|it| json!([it["pid"], it["tid"], it["name"], it["processName"], it["isMainThread"]]));
    let expected = json!([
        ["100", "100", "prog", "prog", true],
        ["100", "101", "worker", "prog", false],
        ["100.1", "100.1", "prog", "prog", true],
        ["100.1", "101.1", "worker", "prog", false],
    ]);
    assert_eq!(Value::from_iter(who), expected);
    assert_eq!(firefox_stacks(&threads[3]), ["main;walk;walk", "main;walk;walk", "main;walk;leaf"]);
    let samples = &threads[3]["samples"];
    assert_eq!((&samples["time"], &samples["weight"]), (&json!([0.009, 0.01, 0.011]), &json!([0.001, 0.001, 0.001])));
    assert_eq!(
        Value::from_iter(profile["libs"].as_array().unwrap().iter().map(|lib| lib["name"].clone())),
        json!(["prog", "libleaf.so"])
    );
    for table in threads[0].as_object().unwrap().values().filter(|table| table.get("length").is_some()) {
        let mut columns = table.as_object().unwrap().values().filter_map(Value::as_array);
        assert!(columns.all(|column| table["length"] == column.len()), "{table}");
    }
}

#[test]
fn inline_frames_and_lines_reach_every_format() {
    need_profiling!();
    need_programs!("gcc", "go");
    let scratch = Scratch::default();
    scratch
        .sh(&format!("gcc -O2 -g -fno-ipa-cp '{}/tests/cli/programs/inlined.c' -o prog", env!("CARGO_MANIFEST_DIR")));
    perfx(&scratch, "record -N -e cpu-clock:u -F 999 --call-graph dwarf -o perf.data ./prog");
    let holder = scratch.sh("nm prog | grep -o 'outer.*'").trim().to_owned();
    assert_contains(&folded(&scratch, "--focus inlined\\.c$"), &format!(";main;{holder};middle;inner "));
    assert_contains(&folded(&scratch, "--no-inline"), &format!(";main;{holder} "));
    let row = format!("inlined.c\", line: 3, stack: [\"inner\", \"middle\", \"{holder}\", \"main\",");
    assert_contains(&parquet_rows(&scratch, &format!("-S {holder}")).concat(), &row);
    let profile = parsed(&perfx(&scratch, "export --format firefox"));
    assert_contains(&firefox_stacks(&profile["threads"][0]).concat(), &format!(";main:7;{holder}:6;middle:4;inner:3"));
    perfx(&scratch, "export -o out.pb.gz");
    let top = scratch.sh("go tool pprof -symbolize=none -top -lines out.pb.gz");
    assert!(top.lines().any(|line| line.contains(" middle ") && line.ends_with("inlined.c:4 (inline)")), "{top}");
}

#[test]
fn the_bytes_do_not_depend_on_the_number_of_threads() {
    let scratch = Scratch::default();
    let mut story = tree(&scratch);
    let functions = ["main", "parse", "walk", "leaf", "0x10", "0x20"];
    for index in 0..20_000 {
        let stack = [1, 7, 49, 343].map(|step| functions[index / step % functions.len()]);
        story.switch_to(100, 100 + index as i32 % 3).samples(1, &stack.join(";"));
    }
    story.save("perf.data");
    let formats = ["folded", "pprof", "firefox", "parquet"].map(|format| format!("export --format {format}"));
    for command in formats.iter().map(String::as_str).chain(["flamegraph -o-", "data convert --to-json -"]) {
        let run = |threads| perfx_command(&scratch, command).env("RAYON_NUM_THREADS", threads).output().unwrap().stdout;
        assert!(run("1").len() > 100 && run("1") == run("7"), "{command}");
    }
}

#[test]
fn no_recording_and_no_earlier_export_is_lost() {
    let scratch = Scratch::default();
    tree(&scratch);
    scratch.write("out.folded", "earlier");
    assert_contains(&perfx_stderr(&scratch, "export --format folded -o perf.data", 1), "perf.data is a recording");
    assert_contains(&perfx_stderr(&scratch, "export -o out.folded perf.data missing.data", 1), "missing.data");
    assert_contains(&perfx_stderr(&scratch, "export -o out.txt", 1), "--format: folded, pprof, firefox, parquet");
    assert_eq!(scratch.sh("cat out.folded; ls -A | grep perfx- || true"), "earlier");
    assert_eq!(folded(&scratch, ""), FOLDED);

    let appended = scratch.sh(&format!("'{PERFX}' export --format folded -o /dev/stdout >>out.folded; cat out.folded"));
    assert_eq!(appended, format!("earlier{FOLDED}"));
    scratch.sh(&format!("umask 022; '{PERFX}' export -o new.parquet; '{PERFX}' export -o new.pb.gz"));
    let mode = |name| scratch.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("new.parquet"), mode("new.pb.gz")), (0o644, 0o600));
    for format in ["folded", "pprof", "firefox", "parquet"] {
        let error = perfx_stderr(&scratch, &format!("export --format {format} -o /dev/full"), 1);
        assert_contains(&error, "cannot write the output: No space left");
    }
}

#[test]
fn json_has_the_layout_of_perfs() {
    let scratch = Scratch::default();
    tree(&scratch).name("say \"hi\"\n", false).samples(1, "main;0x10").save("perf.data");
    assert_contains(&perfx_stderr(&scratch, "data convert --to-json out.json", 0), "(12 samples)");
    let text = scratch.sh("cat out.json");
    assert!(text.starts_with("{\n\t\"linux-perf-json-version\": 1,\n\t\"headers\": {\n\t\t\"header-version\": 1,\n"));
    let all = parsed(&text);
    let chain = json!([{ "ip": "0x10" }, { "ip": "0x400008", "symbol": "main", "dso": "prog" }]);
    let last = json!({ "timestamp": 1_000_017_000, "pid": 100, "tid": 101, "cpu": 1, "comm": "say \"hi\"\n", "callchain": chain });
    assert_eq!((&all["headers"]["hostname"], &all["samples"][11]), (&json!("web-1"), &last));

    assert_contains(&perfx_stderr(&scratch, "data convert --to-json out.json", 1), "add --force");
    stdout_of(&mut perfx_command(&scratch, "data convert -f --to-json out.json --time 9,"));
    assert_eq!(parsed(&scratch.sh("cat out.json"))["samples"], json!([]));
}
