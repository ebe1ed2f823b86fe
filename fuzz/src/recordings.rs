//! The perf.data format, on its own and through the commands.

use std::hint::black_box;
use std::io::Cursor;
use std::time::SystemTime;

use perfx_data::sideband::Sideband;
use perfx_data::tracepoint::{Tracepoints, TracingData};
use perfx_data::wire::ByteOrder;
use perfx_data::{Attr, Error, Header, Reader, SampleType, attr, features};
use perfx_testkit::Scratch;

/// A file or a pipe: its header, its features and every field of every record.
pub fn reader(input: &[u8]) {
    let Ok(reader) = Reader::from_stream(Cursor::new(input.to_vec()), "input".as_ref()) else { return };
    let (layout, mut header) = (reader.file_layout(), reader.header().clone());
    let summary = reader.for_each_batch(|batch| {
        for block in &batch.blocks {
            for (offset, record) in block.records() {
                black_box(Sideband::parse(record).ok());
                if let Some(sample) = block.sample(record) {
                    black_box((sample.head(), sample.tail().ok(), block.periods(offset, &sample).count()));
                }
            }
        }
        header = batch.header;
        Ok::<_, Error>(())
    });
    black_box(summary.map(|summary| summary.warnings()).map_err(|error| error.to_string()).ok());
    black_box(perfx_view::header::describe(&header, layout, SystemTime::UNIX_EPOCH, true));
    black_box(Tracepoints::new(&header));
}

/// Between them they reach the timeline, the fold, the stream, each query and each view that needs no terminal.
pub const COMMANDS: [&str; 36] = [
    "report -i INPUT SYMBOLS --stdio",
    "report -i INPUT SYMBOLS --stdio --no-children -g fractal,0,callee,address -n --show-cpu-utilization",
    "report -i INPUT SYMBOLS --stdio -g folded,0,caller,period --inline -s srcline,srcfile,symoff,addr,parent",
    "report -i INPUT SYMBOLS --stdio -H -s tgid,cpu,time,cgroup,comm_nodigit,symbol_size,dso_size,weight --group",
    "report -i INPUT SYMBOLS --stdio --latency -T",
    "report -i INPUT SYMBOLS --stdio --time 10%-80%",
    "report -i INPUT SYMBOLS --stdio --branch-history",
    "report -i INPUT SYMBOLS --stdio -b -s symbol_from,srcline_to,addr_to,mispredict,cycles",
    "report -i INPUT SYMBOLS --stdio -s type,typeoff,typecln,trace",
    "report -i INPUT SYMBOLS --tasks --mmaps",
    "report -i INPUT SYMBOLS --stats --header -I",
    "mem report -i INPUT SYMBOLS --stdio",
    "annotate -i INPUT SYMBOLS --stdio -l",
    "annotate -i INPUT SYMBOLS --stdio2 --show-total-period --code-with-type",
    "annotate -i INPUT SYMBOLS --stdio --data-type",
    "script -i INPUT SYMBOLS",
    "script -i INPUT SYMBOLS -D",
    "script -i INPUT SYMBOLS -F +srcline,+srccode,+misc,+dsoff,+insn,+disasm --inline --deltatime",
    "script -i INPUT SYMBOLS -F +uregs --reltime --ns",
    "script -i INPUT SYMBOLS -F +addr,+data_src,+weight",
    "script -i INPUT SYMBOLS -F +brstack,+brstacksym,+brstackoff",
    "script -i INPUT SYMBOLS --show-mmap-events --show-task-events --show-switch-events --show-lost-events \
     --show-namespace-events --show-cgroup-events --show-bpf-events --show-text-poke-events --show-round-events",
    "diff INPUT INPUT SYMBOLS -p",
    "flamegraph INPUT SYMBOLS -o -",
    "export INPUT SYMBOLS --format folded --wall",
    "export INPUT SYMBOLS --format pprof",
    "export INPUT SYMBOLS --format firefox",
    "export INPUT SYMBOLS --format parquet",
    "data convert -i INPUT SYMBOLS --to-json -",
    "evlist -i INPUT -v -g --trace-fields",
    "buildid-list -i INPUT",
    "inject -i INPUT -s -o INPUT.out",
    "inject -i INPUT --convert-callchain --mmap2-buildid-all -o INPUT.out",
    "inject -i INPUT -b -o -",
    "script -i INPUT SYMBOLS -F +tod",
    "report -i INPUT SYMBOLS --stdio --wall",
];

/// A recording, and a last byte that chooses the command.
pub fn commands(input: &[u8]) {
    let Some((&choice, recording)) = input.split_last() else { return };
    let scratch = Scratch::default();
    crate::analyse(COMMANDS[usize::from(choice) % COMMANDS.len()], None, &scratch.write("input", recording));
}

/// A tracepoint's format, and the bytes of a sample.
pub fn tracepoints(input: &[u8]) {
    let (format, sample) = crate::parts(input);
    let formats = [("test".into(), vec![[b"name: probe\nID: 7\n", format].concat()])].into();
    let long_size = if sample.len() % 2 == 0 { 8 } else { 4 };
    let stored = TracingData { long_size, formats, strings: sample.into(), ..TracingData::default() };
    let mut header = Header::default();
    let attr = Attr { kind: attr::kind::TRACEPOINT, config: 7, sample_type: SampleType::RAW, ..Attr::default() };
    header.add_event(attr, Vec::new(), None).expect("room for an event");
    header.features.set_bytes(features::TRACING_DATA, stored.to_bytes(), ByteOrder::default());
    let symbols = |address: u64| (address > 0x1000).then(|| ("function".into(), address % 0x100));
    for (_, tracepoint) in Tracepoints::new(&header).iter() {
        let mut out = Vec::new();
        tracepoint.write(sample, &symbols, &mut out);
        assert!(!tracepoint.is_printable || out.iter().all(|byte| (b' '..=b'~').contains(byte)));
        tracepoint.write_fields(sample, &mut out);
        for (index, _) in tracepoint.own_fields().take(16) {
            tracepoint.field_text(index, index % 2 == 0).write(sample, &symbols, &mut out);
        }
    }
}

#[cfg(test)]
mod tests {
    /// A command that is refused for its options would fuzz nothing, unnoticed.
    #[test]
    fn every_command_line_is_understood() {
        for line in super::COMMANDS {
            let words = ["perfx"].into_iter().chain(line.split(' ')).map(Into::into);
            let error = perfx::dispatch(words.filter(|word| word != "SYMBOLS")).expect_err("there is no such input");
            assert!(format!("{error:#}").contains("cannot read INPUT"), "{line}: {error:#}");
        }
    }
}
