//! The files of `script --per-event-dump`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use perfx_binary::Draft;
use perfx_data::EventId;
use perfx_view::text::{escape, megabytes};

use crate::commands::analysis::Recording;

/// A file is made at its first sample, since a recording may have more events than a process can have open files.
struct EventFile {
    path: PathBuf,
    writer: Option<BufWriter<Draft>>,
    samples: u64,
    bytes: usize,
}

impl EventFile {
    fn writer(&mut self) -> io::Result<&mut BufWriter<Draft>> {
        let writer = self.writer.take().map_or_else(|| Draft::shared(&self.path).map(BufWriter::new), Ok)?;
        Ok(self.writer.insert(writer))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.writer()?;
        self.writer.take().map_or(Ok(()), |writer| writer.into_inner()?.replace(&self.path))
    }

    fn blame(&self, cause: io::Error) -> io::Error {
        io::Error::other(format!("{}: {cause}", self.path.display()))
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
        file.writer().and_then(|writer| writer.write_all(text)).map_err(|cause| file.blame(cause))
    }

    /// Completes every file, and returns a line about each.
    pub fn finish(self) -> io::Result<String> {
        let finish = |mut file: EventFile| {
            file.finish().map_err(|cause| file.blame(cause))?;
            let megabytes = megabytes(file.bytes as u64);
            Ok(format!("[ perf script: Wrote {megabytes:.3} MB {} ({} samples) ]\n", file.path.display(), file.samples))
        };
        self.files.into_iter().map(finish).collect()
    }
}
