use perfx_data::record::write_record;
use perfx_data::{BuildIdEntry, CpuMode, Ending, Reader, Record, RecordType};
use perfx_testkit::{Scratch, seeded};
use proptest::prelude::*;

use crate::{Whole, header_of, samples_at, start, timed_attr};

/// The bytes of a recording, and where its records start.
fn recording(records: &[u8], as_pipe: bool, zstd_level: Option<i32>, finished: bool) -> (Vec<u8>, usize) {
    let (scratch, header) = (Scratch::default(), header_of(timed_attr()));
    let mut writer = start(&scratch.path("perf.data"), &header, as_pipe, zstd_level);
    let data_offset = writer.size() as usize;
    writer.write_records(records).unwrap();
    if finished {
        writer.finish(&header).unwrap();
    }
    (std::fs::read(scratch.path("perf.data")).unwrap(), data_offset)
}

#[test]
fn a_cut_recording_gives_its_whole_records() {
    for as_pipe in [false, true] {
        let (mut bytes, data_offset) = recording(&samples_at(0..10), as_pipe, None, true);
        bytes.truncate(data_offset + 3 * 40 + 17);
        let read = Whole::from_bytes(bytes).unwrap();
        assert_eq!(read.times(), [0, 1, 2]);
        assert!(read.summary.warnings()[0].contains("truncated"));
    }
}

#[test]
fn an_unfinished_file_gives_its_records_even_before_zeros() {
    for zstd_level in [None, Some(1)] {
        let (mut bytes, _) = recording(&samples_at(0..3), false, zstd_level, false);
        bytes.extend([0; 100]);
        let read = Whole::from_bytes(bytes).unwrap();
        assert_eq!((read.times(), read.summary.ending), (vec![0, 1, 2], Ending::Unfinished));
    }
}

#[test]
fn a_bad_record_is_named_by_file_offset_and_cause() {
    for (size, cause) in [(0, "less than 8 bytes"), (16, "shorter than its event"), (200, "past the end")] {
        let (mut bytes, data_offset) = recording(&samples_at(0..3), false, None, true);
        bytes[data_offset + 46..][..2].copy_from_slice(&u16::to_ne_bytes(size));
        let message = Whole::from_bytes(bytes).err().unwrap().to_string();
        assert!(message.starts_with(&format!("test.data is damaged at offset {:#x}", data_offset + 40)), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn other_files_are_refused() {
    assert!(
        Whole::from_bytes(b"\x7fELF and so on, for a while".into()).err().unwrap().to_string().contains("PERFILE2")
    );
    assert!(Whole::from_bytes(Vec::new()).err().unwrap().to_string().contains("no bytes"));
}

#[test]
fn unknown_records_are_counted_and_skipped() {
    let mut records = samples_at([1]);
    for kind in [60, 200] {
        write_record(RecordType(kind), 0, &mut records, |out| out.extend([1; 24]));
    }
    records.extend(samples_at([2]));
    let read = Whole::from_bytes(recording(&records, false, None, true).0).unwrap();
    assert_eq!(read.times(), [1, 2]);
    assert_eq!(read.summary.warnings(), ["2 records of unknown types were skipped"]);
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn changed_bytes_never_add_samples_or_panic(
        as_pipe: bool,
        zstd_level in prop::option::of(1..2),
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
    ) {
        let (mut bytes, _) = recording(&samples_at(0..8), as_pipe, zstd_level, true);
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        match Whole::from_bytes(bytes) {
            Ok(read) => prop_assert!(read.samples().filter(|sample| sample.tail().is_ok()).count() <= 8),
            Err(error) => prop_assert!(error.to_string().contains("offset")),
        }
    }
}

#[test]
fn a_zstd_bomb_is_refused() {
    // A frame of blocks that each repeat the byte 8 for 128 kB, which reads as records of an unknown type.
    let stream = [&b"\x28\xb5\x2f\xfd\0\x38"[..], &b"\x02\0\x10\x08".repeat(16_000), b"\0\0"].concat();
    let mut records = Vec::new();
    write_record(RecordType::COMPRESSED, 0, &mut records, |out| out.extend(stream));
    let message = Whole::from_bytes(recording(&records, false, None, true).0).err().unwrap().to_string();
    assert!(message.contains("inflates to over 256 MB plus 10,000 times its size"), "{message}");
}

#[test]
fn a_header_that_keeps_changing_is_refused() {
    let mut records = Vec::new();
    let sizes = (100..200u64).map(|number| (number, 60_000)).chain([(200, 8); 1000]);
    for (number, size) in sizes {
        write_record(RecordType::FEATURE, 0, &mut records, |out| {
            out.extend(number.to_ne_bytes());
            out.resize(out.len() + size, 1);
        });
    }
    let message = Whole::from_bytes(recording(&records, true, None, true).0).err().unwrap().to_string();
    assert!(message.contains("changes its header too often"), "{message}");
}

#[test]
fn records_of_the_largest_size_can_be_written_again() {
    let mut header = header_of(timed_attr());
    header.build_ids.push(BuildIdEntry { mode: CpuMode::User, id: vec![1; 20], path: vec![b'a'; 65_499] });
    let scratch = Scratch::default();
    let mut writer = start(&scratch.path("data"), &header, false, None);
    let mut sample = samples_at([5]);
    sample.resize(u16::MAX.into(), 7);
    sample[6..8].fill(0xff);
    writer.write_plain(&sample).unwrap();
    writer.finish(&header).unwrap();

    let whole = Whole::read(Reader::open(&scratch.path("data"))).unwrap();
    assert!(whole.header.build_ids[0].path.len() > 65_000);
    let mut copy = Vec::new();
    whole.samples().next().unwrap().write_retimed(6, 9, &mut copy);
    let retimed = header.sample(Record::first(&copy, header.order).unwrap()).unwrap().unwrap();
    assert_eq!((retimed.time(), retimed.period(), &copy[40..]), (Some(6), 9, &sample[40..]));
}
