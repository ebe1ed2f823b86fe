//! Files of other producers, as labelled bytes.

use perfx_data::record::write_record;
use perfx_data::{RecordType, features};
use perfx_testkit::Scratch;

use crate::{Whole, header_of, samples_at, start, timed_attr};

fn big_endian(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

#[test]
#[rustfmt::skip]
fn a_big_endian_32_bit_file_with_the_oldest_attribute_is_read() {
    let bytes = big_endian(&[
        0x3245_4c49_4652_4550, // PERFILE2
        104,                   // header size
        80,                    // attribute and id section
        104, 80,               // attributes
        184, 40,               // records
        0, 0,                  // event types
        8 << 32, 0, 0, 0,      // features as 32-bit longs: HOSTNAME
        1 << 32 | 64, 2, 0,    // software, 64 bytes, page-faults
        0x107, 0,              // IP|TID|TIME|PERIOD
        1 << (63 - 18), 0, 0,  // sample_id_all
        0, 0,                  // no ids
        9 << 32 | 2 << 16 | 40, // a user-mode sample
        0x1234, 5 << 32 | 6, 77, 3,
        240, 8,                // where the host name is
        4 << 32 | 0x7070_6300, // "ppc"
    ]);
    let read = Whole::from_bytes(bytes).unwrap();
    let head = read.samples().next().unwrap().head();
    assert_eq!((head.ip, head.pid, head.tid, head.time, head.period), (0x1234, 5, 6, 77, 3));
    assert_eq!(read.header.events()[0].name, "page-faults");
    assert_eq!(read.header.features.get(features::HOSTNAME).unwrap(), "ppc");
    assert!(read.header.is_timed());
}

fn piped(records: &[u8]) -> Whole {
    let (scratch, header) = (Scratch::default(), header_of(timed_attr()));
    start(&scratch.path("perf.data"), &header, true, None).write_plain(records).unwrap();
    Whole::from_bytes(std::fs::read(scratch.path("perf.data")).unwrap()).unwrap()
}

#[test]
fn the_second_compressed_record_type_has_a_length_and_padding() {
    let stream = zstd::encode_all(&samples_at(0..100)[..], 1).unwrap();
    let mut records = Vec::new();
    for payload in stream.chunks(37) {
        write_record(RecordType::COMPRESSED2, 0, &mut records, |out| {
            out.extend((payload.len() as u64).to_ne_bytes());
            out.extend(payload);
        });
    }
    assert_eq!(piped(&records).times(), Vec::from_iter(0..100));
}

#[test]
fn a_hardware_trace_longer_than_a_buffer_is_stepped_over() {
    let mut records = Vec::new();
    write_record(RecordType::AUXTRACE, 0, &mut records, |out| out.extend(1_000_000u64.to_ne_bytes()));
    records.extend(vec![9; 1_000_000]);
    records.extend(samples_at([5]));
    let read = piped(&records);
    assert_eq!(read.times(), [5]);
    assert!(read.summary.warnings()[0].contains("not decoded"));
}
