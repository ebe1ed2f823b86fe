//! The files of `script --per-event-dump`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use perfx_data::EventId;
use perfx_view::text::escape;

use crate::commands::analysis::Recording;

/// A file is made at its first sample, since a recording may have more events than a process can have open files.
struct EventFile {
    path: PathBuf,
    writer: Option<BufWriter<File>>,
    samples: u64,
    bytes: usize,
}

impl EventFile {
    fn with_writer(&mut self, task: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> io::Result<()> {
        let result = match &mut self.writer {
            Some(writer) => task(writer),
            None => File::create(&self.path).and_then(|file| task(self.writer.insert(BufWriter::new(file)))),
        };
        result.map_err(|cause| io::Error::other(format!("{}: {cause}", self.path.display())))
    }
}

#[derive(Default)]
pub struct EventFiles {
    files: Vec<EventFile>,
    /// By event, an index in `files`. Events of one name share a file.
    indexes: Vec<usize>,
}

impl EventFiles {
    pub fn new(recording: &Recording) -> Self {
        let stem = if recording.written.is_some() {
            recording.name.components().collect()
        } else {
            PathBuf::from("perf.data")
        };
        let (mut files, mut by_name) = (Vec::new(), BTreeMap::new());
        let indexes = Vec::from_iter(recording.header().events().iter().map(|event| {
            *by_name.entry(escape(&event.name).replace('/', "_")).or_insert_with_key(|name| {
                let mut path = stem.clone();
                path.as_mut_os_string().push(format!(".{name}.dump"));
                files.push(EventFile { path, writer: None, samples: 0, bytes: 0 });
                files.len() - 1
            })
        }));
        Self { files, indexes }
    }

    /// Adds one sample's text.
    pub fn write(&mut self, event: EventId, text: &[u8]) -> io::Result<()> {
        let file = &mut self.files[self.indexes[event.index()]];
        (file.samples, file.bytes) = (file.samples + 1, file.bytes + text.len());
        file.with_writer(|writer| writer.write_all(text))
    }

    /// Completes every file, and returns a line about each.
    pub fn finish(self) -> io::Result<String> {
        let finish = |mut file: EventFile| {
            file.with_writer(BufWriter::flush)?;
            let megabytes = file.bytes as f64 / f64::from(1 << 20);
            Ok(format!("[ perf script: Wrote {megabytes:.3} MB {} ({} samples) ]\n", file.path.display(), file.samples))
        };
        self.files.into_iter().map(finish).collect()
    }
}
