//! `perf-PID.map` files and jitdumps.

use std::io::Write;
use std::path::Path;

use perfx_binary::{Arch, BuildId, BuildIdCache, CacheFile, JitCode, Locator, Reason, Settings};
use perfx_testkit::{Scratch, need, seeded};
use proptest::prelude::*;

fn name(code: &JitCode, address: u64, time: u64) -> String {
    code.function_at(address, time).map(|function| function.name.into_owned()).unwrap_or_default()
}

#[test]
fn a_map_reads_the_same_however_it_was_saved() {
    let text = "\u{feff}1000 20 discarded\r\n\r\nnonsense\n1000 6 really ran \r\n0x0000000000002000\t0x10  a::b(int)";
    let code = JitCode::from_map(text.into());
    let names = [0xfff, 0x1005, 0x1006, 0x1020, 0x200f].map(|address| name(&code, address, 0));
    assert_eq!(names, ["", "really ran", "discarded", "", "a::b(int)"]);
}

proptest! {
    #![proptest_config(seeded(200))]
    #[test]
    fn the_last_line_that_covers_an_address_wins(
        base in prop_oneof![Just(0), Just(u64::MAX - 600)],
        ranges in prop::collection::vec((0..600u64, prop_oneof![9 => 0..70u64, 1 => any::<u64>()]), 0..40),
    ) {
        let lines = ranges.iter().map(|(start, size)| format!("{:x} {size:x} f\n", base + start));
        let code = JitCode::from_map(lines.collect::<String>().into());
        for at in 0..=600 {
            let expected = ranges.iter().rposition(|&(start, size)| at >= start && at - start < size);
            prop_assert_eq!(code.function_at(base + at, u64::MAX).map(|function| function.index), expected);
        }
    }

    #[test]
    fn a_damaged_dump_causes_no_panic(changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..8)) {
        let mut bytes = dump(false);
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        for code in JitCode::from_dump(bytes).iter() {
            for function in code.functions() {
                let _ = code.line_at(&function, function.start);
                prop_assert!(code.code(&function).is_none_or(|code| !code.is_empty()));
                prop_assert!(function.size == 0 || code.function_at(function.start, function.time).is_some());
            }
        }
    }
}

/// `first`, with lines, is loaded at time 10 and moves at 20. `second` takes its place at 30.
fn dump(big_endian: bool) -> Vec<u8> {
    let words = |values: &[u32]| -> Vec<u8> {
        values.iter().flat_map(|value| if big_endian { value.to_be_bytes() } else { value.to_le_bytes() }).collect()
    };
    let longs = |values: &[u64]| -> Vec<u8> {
        values.iter().flat_map(|value| if big_endian { value.to_be_bytes() } else { value.to_le_bytes() }).collect()
    };
    let record = |kind, time, parts: &[&[u8]]| {
        [words(&[kind, 16 + parts.concat().len() as u32]), longs(&[time]), parts.concat()].concat()
    };
    let line = |address, number, file: &[u8]| [&longs(&[address]), &words(&[number, 0]), file].concat();
    let ids = words(&[7, 7]);
    [
        [words(&[0x4a69_5444, 1, 40, 62, 0, 7]), longs(&[1, 0])].concat(),
        record(2, 9, &[&longs(&[0x1000, 2]), &line(0x1000, 5, b"a.js\0"), &line(0x1002, 8, b"\xff\0")]),
        record(0, 10, &[&ids, &longs(&[0x1000, 0x1000, 4, 1]), b"first\0", b"code"]),
        record(99, 11, &[b"unknown"]),
        record(1, 20, &[&ids, &longs(&[0x5000, 0x1000, 0x5000, 4, 1])]),
        record(0, 30, &[&ids, &longs(&[0x1000, 0x1000, 4, 2]), b"second\0", b"more"]),
    ]
    .concat()
}

#[test]
fn a_dump_answers_by_time_in_either_byte_order() {
    for big_endian in [false, true] {
        let code = JitCode::from_dump(dump(big_endian)).unwrap();
        assert_eq!([9, 10, 29, 30].map(|time| name(&code, 0x1003, time)), ["", "first", "first", "second"]);
        let moved = code.function_at(0x5000, 20).unwrap();
        assert_eq!((code.code(&moved), code.arch()), (Some(&b"code"[..]), Some(Arch::X86_64)));
        let lines =
            [0x5001, 0x5002].map(|at| code.line_at(&moved, at).map(|at| format!("{}:{}", at.file, at.line)).unwrap());
        assert_eq!(lines, ["a.js:5", "a.js:8"]);
        assert_eq!(code.line_at(&code.function_at(0x1000, 30).unwrap(), 0x1000), None);
    }
}

#[test]
fn a_cut_dump_gives_its_whole_records() {
    let whole = dump(false);
    assert_eq!(JitCode::from_dump(whole[..whole.len() - 1].into()).unwrap().functions().count(), 2);
    assert!(JitCode::from_dump(whole[..39].into()).is_err());
    assert!(JitCode::is_dump_path(Path::new("/x/jit-12.dump")) && !JitCode::is_dump_path(Path::new("/x/jit-a.dump")));
}

fn locator(system: &Scratch, force: bool) -> Locator {
    Locator::new(Settings { system_root: system.root().into(), force, ..Settings::default() })
}

#[test]
fn a_map_is_found_inside_the_container_of_a_running_process() {
    let system = Scratch::default();
    system.write("proc/70/status", "Name:\tnode\nNStgid:\t70\t1\n");
    system.write("proc/70/root/tmp/perf-1.map", "10 1 inside\n");
    assert_eq!(name(&locator(&system, false).jit_map(70, true).unwrap(), 0x10, 0), "inside");
    assert_eq!(locator(&system, false).jit_map(70, false).err().unwrap().reason, Reason::NoJitMap);
}

#[test]
fn a_damaged_dump_in_the_cache_is_passed_over_with_a_warning() {
    let system = Scratch::default();
    let (cache, id) = (BuildIdCache::new(system.path("cache")), BuildId::from_hex(&"ab".repeat(20)).unwrap());
    cache.add(&id, Path::new("/jit-1.dump"), CacheFile::Jit, |file| file.write_all(b"no dump")).unwrap();
    let locator = Locator::new(Settings { build_id_cache: Some(cache), ..Settings::default() });
    assert!(locator.archived_jit_code(&id, true).is_none());
    assert!(locator.warnings()[0].contains("jit is passed over"), "{:?}", locator.warnings());
}

#[test]
fn another_users_map_needs_force() {
    let system = Scratch::default();
    let path = system.write("tmp/perf-7.map", "10 1 f\n");
    need!(std::os::unix::fs::chown(path, Some(65_534), None).is_ok(), "only root can give a file away");
    assert_eq!(locator(&system, false).jit_map(7, false).err().unwrap().reason, Reason::OtherOwner);
    assert!(locator(&system, true).jit_map(7, false).is_ok());
}
