//! What users type, and the names of functions.

use std::hint::black_box;

use perfx_record::Machine;
use perfx_testkit::Scratch;

/// Options whose values are used on a recording. None of them names a file or a program.
const APPLIED: [(&str, &str); 5] = [
    (
        "report -i INPUT SYMBOLS --stdio",
        "sort fields call-graph ignore-callees percent-limit field-separator column-widths parallelism parent \
         time-quantum group-sort-idx comms pid cpu time symbols symbol-filter max-stack",
    ),
    ("script -i INPUT SYMBOLS", "fields time tid cpu max-stack"),
    ("annotate -i INPUT SYMBOLS --stdio", "symbol percent-limit percent-type prefix-strip data-type"),
    ("diff INPUT INPUT SYMBOLS", "compute sort order fail-above time"),
    ("flamegraph INPUT SYMBOLS -o -", "title focus event"),
];

/// The first word says what the rest is.
pub fn text(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Some((kind, rest)) = text.split_once(' ') else { return };
    match kind {
        "event" => drop(black_box(perfx_record::event::parse(rest, &Machine::at(crate::symfs().join("sys"))))),
        "folded" => crate::analyse("flamegraph INPUT -o -", None, &Scratch::default().write("input", rest)),
        "settings" => settings(&input[kind.len() + 1..]),
        "record" | "stat" | "top" | "report" | "script" | "annotate" | "diff" | "inject" | "list" => {
            // With its value attached, no word can be a workload or swallow the `--help` that ends the command.
            let options = rest.lines().filter(|line| line.contains('=')).map(|line| format!("--{line}"));
            crate::perfx([kind.into()].into_iter().chain(options).chain(["--help".into()]));
        }
        _ => {
            for (line, _) in APPLIED.iter().filter(|(_, names)| names.split(' ').any(|name| name == kind)) {
                crate::analyse(line, Some(format!("--{kind}={rest}")), &crate::symfs().join("perf.data"));
            }
        }
    }
}

/// A mangled name. It has a target of its own, since beside whole commands it would get a thousandth of the runs.
pub fn names(input: &[u8]) {
    let raw = &*String::from_utf8_lossy(input);
    let (full, short) = (perfx_binary::demangle(raw), perfx_binary::short_name(raw));
    black_box((perfx_binary::stable_name(raw), perfx_binary::is_named(raw, &short)));
    assert!(!perfx_view::text::escape(&full).contains(char::is_control));
}

fn settings(text: &[u8]) {
    let scratch = Scratch::default();
    let files = [scratch.write("settings", text)];
    perfx::Config::load(&files, drop);
    perfx::Config::set(&files[0], "report.sort", "a #b").expect("a writable file");
    assert_eq!(perfx::Config::load(&files, drop).get("report.sort"), Some("a #b"));
}
