//! What the writer writes, the reader reads back; and what it makes of files that are cut, damaged or foreign.

mod damage;
mod foreign;
mod round_trip;
mod tracepoints;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use perfx_data::sample::{Head, Tail, write_sample};
use perfx_data::{Attr, AttrFlags, Batch, Error, Header, Reader, SampleType, Summary, Writer};

fn timed_attr() -> Attr {
    let sample_type = SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::PERIOD;
    Attr { sample_type, flags: AttrFlags::SAMPLE_ID_ALL, ..Attr::default() }
}

fn header_of(attr: Attr) -> Header {
    let mut header = Header::default();
    header.add_event(attr, vec![1], None).unwrap();
    header
}

/// Samples of [`timed_attr`], 40 bytes each.
fn samples_at(times: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut records = Vec::new();
    for time in times {
        write_sample(&timed_attr(), &Head { time, period: 1, ..Head::default() }, &Tail::default(), &mut records);
    }
    records
}

fn start(path: &Path, header: &Header, as_pipe: bool, zstd_level: Option<i32>) -> Writer {
    let file = File::create(path).unwrap();
    if as_pipe { Writer::pipe(file, header, zstd_level) } else { Writer::file(file, header, zstd_level) }.unwrap()
}

struct Whole {
    header: Arc<Header>,
    batches: Vec<Batch>,
    summary: Summary,
}

impl Whole {
    fn read(reader: Result<Reader, Error>) -> Result<Self, Error> {
        let mut batches = Vec::new();
        let summary = reader?.for_each_batch(|batch| {
            batches.push(batch);
            Ok::<_, Error>(())
        })?;
        Ok(Self { header: batches.last().unwrap().header.clone(), batches, summary })
    }

    fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        Self::read(Reader::from_stream(std::io::Cursor::new(bytes), Path::new("test.data")))
    }

    fn blocks(&self) -> impl Iterator<Item = &perfx_data::Block> {
        self.batches.iter().flat_map(|batch| &batch.blocks).map(|block| &**block)
    }

    fn samples(&self) -> impl Iterator<Item = perfx_data::Sample<'_>> {
        self.blocks().flat_map(|block| block.records().filter_map(|(_, record)| block.sample(record)))
    }

    fn times(&self) -> Vec<u64> {
        self.samples().map(|sample| sample.time().unwrap()).collect()
    }
}
