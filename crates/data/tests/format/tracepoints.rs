//! The text of tracepoints. The expected values are those of C and of the kernel's `printf`.

use perfx_data::tracepoint::{Tracepoint, Tracepoints, TracingData};
use perfx_data::wire::ByteOrder;
use perfx_data::{Attr, EventId, SampleType, attr, features};
use proptest::prelude::*;

const FIELDS: &str = "name: probe\nID: 7\nformat:
\tfield:int common_pid;\toffset:0;\tsize:4;\tsigned:1;

\tfield:int minus;\toffset:4;\tsize:4;\tsigned:1;
\tfield:unsigned long flags;\toffset:8;\tsize:8;\tsigned:0;
\tfield:char comm[4];\toffset:16;\tsize:4;\tsigned:0;
\tfield:u16 pair[2];\toffset:20;\tsize:4;\tsigned:0;
\tfield:__data_loc char[] path;\toffset:24;\tsize:4;\tsigned:0;
\tfield:__rel_loc u8[] bytes;\toffset:28;\tsize:4;\tsigned:0;
\nprint fmt: ";

/// A sample of [`FIELDS`].
fn payload(big_endian: bool) -> Vec<u8> {
    let number = |value: i64, size| match big_endian {
        true => value.to_be_bytes()[8 - size..].to_vec(),
        false => value.to_le_bytes()[..size].to_vec(),
    };
    let fixed = [number(42, 4), number(-5, 4), number(0x1015, 8), b"a b\0".into(), number(2, 2), number(9, 2)];
    [fixed.concat(), number(4 << 16 | 32, 4), number(16 << 16 | 4, 4), b"/ab\0".into(), (0xf0..=0xff).collect()]
        .concat()
}

fn stored(source: &str) -> TracingData {
    let formats = [("test".into(), vec![format!("{FIELDS}{source}\n").into_bytes()])].into();
    TracingData { long_size: 8, formats, strings: b"0x1015 : \"constant\\n\"\n".into(), ..TracingData::default() }
}

fn with_format<T>(feature: Vec<u8>, ask: impl FnOnce(&Tracepoint) -> T) -> T {
    let mut header = super::header_of(Attr {
        kind: attr::kind::TRACEPOINT,
        config: 7,
        sample_type: SampleType::RAW,
        ..Attr::default()
    });
    header.features.set_bytes(features::TRACING_DATA, feature, ByteOrder::default());
    ask(Tracepoints::new(&header).get(EventId(0)).unwrap())
}

fn text_of(feature: Vec<u8>, payload: &[u8]) -> String {
    let mut out = Vec::new();
    with_format(feature, |format| {
        format.write(payload, &|at| (at > 0x1000).then(|| ("kfunc".into(), at - 0x1000)), &mut out)
    });
    String::from_utf8_lossy(&out).into()
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(text_of(stored(source).to_bytes(), &payload(cfg!(target_endian = "big"))), *expected, "{source}");
    }
}

#[test]
fn expressions_follow_c() {
    check(&[
        (r#""%d %d %d", 1 + 2 * 3 << 1, 7 - 2 - 1, 1 | 2 == 2 && !0"#, "14 4 1"),
        (r#""%d %d %d %d", REC->minus < 0, REC->minus < 0U, REC->minus / 2, REC->minus >> 1"#, "1 0 -2 -3"),
        (r#""%ld %u %d %lx", REC->minus, (u8)REC->minus, (short)0xffff, ~(gfp_t)1"#, "-5 251 -1 fffffffe"),
        (r#""%d %d %d", REC->pair[1], REC->pair[REC->minus + 5], (REC)->ent.pid"#, "9 2 42"),
        (r#""%s %d", REC->minus > 0 ? "a" : REC->flags ? "b" "c" : REC->comm, REC->minus ?: 1"#, "bc -5"),
        (r#""%d", ({ int x = (REC->minus); int y = (3); ((x) < (y) ? (x) : (y)); })"#, "-5"),
        (r#""%lu %d %d", sizeof(u64) + sizeof(REC->comm), (opaque_t)(3), 1 / (REC->minus + 5)"#, "12 3 0"),
    ]);
}

#[test]
fn conversions_follow_printf() {
    check(&[
        (
            r#""%05d|%-4d|%+d|%#06x|%#x|%#o|%.3u|%X|%hhu", REC->minus, 1, 2, 10, 0, 8, 5, 171, 257"#,
            "-0005|1   |+2|0x000a|0|010|005|AB|1",
        ),
        (r#""%5s|%.*s|%*s|%c%%\n", REC->comm, 2, __get_str(path), -3, "x", 'y'"#, "  a b|/a|x  |y%"),
        (
            r#""%p %p %pS %ps %ps %s", 0, 16, REC->flags, (void *)REC->flags, 5, REC->flags"#,
            "(nil) 0x10 kfunc+0x15 kfunc 0x5 constant",
        ),
        (r#""%pI4 %pM %3phC", REC->bytes, REC->bytes, REC->bytes"#, "240.241.242.243 f0:f1:f2:f3:f4:f5 f0:f1:f2"),
        (
            r#""%pI6c %pUL", REC->bytes, REC->bytes"#,
            "f0f1:f2f3:f4f5:f6f7:f8f9:fafb:fcfd:feff F3F2F1F0-F5F4-F7F6-F8F9-FAFBFCFDFEFF",
        ),
    ]);
}

#[test]
fn the_kernels_helpers_are_known() {
    check(&[
        (
            r#""%s", __print_flags(REC->flags, "|", {UNKNOWN, "U"}, {5, "A"}, {1, "B"}, {1 << 4, "C"}, {-1, (void *)0})"#,
            "A|C|0x1000",
        ),
        (
            r#""%s %s", __print_symbolic(REC->minus, {-5, "EIO"}), __print_symbolic(REC->flags, {1, "A"}, { })"#,
            "EIO 0x1015",
        ),
        (
            r#""%s %s", __print_array(REC->pair, 99, sizeof(u16)), __print_hex(__get_rel_dynamic_array(bytes), 2)"#,
            "{0x2,0x9} f0 f1",
        ),
        (
            r#""%d %s %*pbl", __get_dynamic_array_len(path), __print_dynamic_array(path, 1), 64, &REC->flags"#,
            "4 {0x2f,0x61,0x62,0x0} 0,2,4,12",
        ),
    ]);
}

#[test]
fn a_format_that_cannot_be_computed_gives_the_fields() {
    let deep = format!("\"%d\", {}1{}", "(".repeat(50_000), ")".repeat(50_000));
    let long = format!("\"%d\", 1{}", " + REC->minus".repeat(50_000));
    let doubling = format!("\"%d\", ({{ int x = REC->minus; {} x; }})", "int x = x + x;".repeat(60));
    for source in [r#""%u", jiffies_to_msecs(REC->flags)"#, r#""%d %d", 1"#, &deep, &long, &doubling] {
        let text = text_of(stored(source).to_bytes(), &payload(cfg!(target_endian = "big")));
        assert!(text.starts_with("[FAILED TO PARSE] minus=-5 flags=0x1015 comm=a b pair=ARRAY["), "{text}");
    }
}

#[test]
fn a_big_endian_kernel_with_short_longs_is_read() {
    let format = format!(r#"{FIELDS}"%d %lx %d %s", REC->minus, -1L, REC->pair[1], __get_str(path)"#);
    let feature: [&[u8]; _] = [
        b"\x17\x08\x44tracing0.5\0\x01\x04\0\0\x10\0",
        b"header_page\0\0\0\0\0\0\0\0\0header_event\0\0\0\0\0\0\0\0\0",
        b"\0\0\0\0\0\0\0\x01test\0\0\0\0\x01", // no formats of ftrace's; one system, with one format
        &(format.len() as u64).to_be_bytes(),
        format.as_bytes(),
        &[0; 8], // no symbols and no strings
    ];
    assert_eq!(text_of(feature.concat(), &payload(true)), "-5 ffffffff 9 /ab");
}

#[test]
fn a_field_reads_as_in_the_whole_text_or_raw() {
    let source =
        r#""name=%s flags=%s%s at=%x", REC->comm, __print_flags(REC->flags, "|", {0x1015, "ALL"}), "+", REC->minus"#;
    with_format(stored(source).to_bytes(), |format| {
        let texts = [(2, false), (2, true), (3, false), (1, false)].map(|(index, raw)| {
            let mut out = Vec::new();
            format.field_text(index, raw).write(&payload(cfg!(target_endian = "big")), &|_| None, &mut out);
            String::from_utf8(out).unwrap()
        });
        assert_eq!(texts, ["ALL+", "0x1015", "a b", "0xfffffffb"]);
    });
}

proptest! {
    #![proptest_config(perfx_testkit::seeded(2000))]

    #[test]
    fn what_is_stored_is_read_back(
        formats in prop::collection::btree_map("ftrace|[a-c]{1,3}", prop::collection::vec(any::<Vec<u8>>(), 1..3), 0..3),
        strings: Vec<u8>,
    ) {
        let data = TracingData { long_size: 4, page_size: 4096, formats, strings, ..TracingData::default() };
        prop_assert_eq!(TracingData::parse(&data.to_bytes()), Ok(data));
    }

    #[test]
    fn any_format_and_sample_give_text_of_a_bounded_size(
        conversion in r"%[-#0]?(\*|99999)?(\.\*)?(l|hh)?(d|x|s|c|pS|pISpc|pU|ph|pbl)",
        arguments in r"(, (-|~|\(u8\))?(REC->(minus|flags|bytes|pair\[REC->flags\])|__get_cpumask\(path\)|64|0xffffffffffffffff)(( << | / | \* | % | - | \? 1 : )REC->(flags|minus))?){1,3}",
        payload in prop::collection::vec(prop_oneof![Just(0), Just(0xff), Just(0x80), any::<u8>()], 0..60),
    ) {
        let text = text_of(stored(&format!("\"{conversion}\"{arguments}")).to_bytes(), &payload);
        prop_assert!(text.len() < 9000);
    }
}
