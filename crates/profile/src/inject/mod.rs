//! Copies a recording, and adds to it on the way.
//!
//! Records keep their order, and those that no option concerns keep their bytes. Workers look at the samples of
//! settled blocks; one thread then writes those blocks, with what the workers found. Where no record changes and both
//! ends are files, the kernel copies the records meanwhile, and only the header is new.

mod build_ids;
mod chains;
mod jit;
mod rewrite;
mod sleeps;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use perfx_binary::BuildId;
use perfx_data::{Block, FileLayout, Header, Summary, Writer, features};

use crate::hits::FileSet;
use crate::scan::Scanner;
use crate::stream::Streamed;
use crate::{Hits, Location, Session};
use build_ids::BuildIdList;
use chains::Converted;
use jit::JitHits;
use rewrite::Rewriter;

/// Which files get a build id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Those that samples refer to.
    Hit,
    /// All that were mapped.
    Mapped,
}

/// What to add to a recording.
#[derive(Default)]
pub struct Injection {
    /// Lists build ids in the header.
    pub listed_ids: Option<Scope>,
    /// Puts build ids into the mappings.
    pub ids_in_mappings: bool,
    /// The paths whose mappings stay; see [`Self::drop_mappings_beyond`].
    kept_paths: Option<HashSet<Vec<u8>>>,
    /// Ids by path, which go before any other.
    pub known_ids: HashMap<Vec<u8>, BuildId>,
    /// Replaces stack copies by call chains.
    pub call_chains: bool,
    /// Turns the functions of jitdumps into mapped ELF files.
    pub jit: bool,
    /// Gives the scheduler's statistics the stacks at which threads left the CPU.
    pub sleeps: bool,
}

/// Where the new recording goes.
pub enum Output {
    /// An empty file.
    File(File),
    /// Something that cannot seek.
    Pipe(Box<dyn Write + Send>),
}

/// What the user should know afterwards.
pub struct Injected {
    /// What the reader counted.
    pub summary: Summary,
    /// What could not be added, a sentence each.
    pub warnings: Vec<String>,
}

/// Why there is no new recording.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The old one is unreadable.
    #[error(transparent)]
    Read(#[from] perfx_data::Error),
    /// The new one could not be written.
    #[error("cannot write the new recording")]
    Write(#[from] io::Error),
    /// The ELF file of a generated function could not be written.
    #[error("cannot write {}", .0.display())]
    WriteJit(PathBuf, #[source] io::Error),
    /// The recording does not allow what was asked for.
    #[error("{0}")]
    Unfit(&'static str),
}

/// What a worker found in one block.
#[derive(Default)]
struct Findings {
    files: FileSet,
    jit_hits: JitHits,
    converted: Converted,
}

impl Injection {
    /// Leaves out the mappings of the files that an earlier pass found no sample in.
    pub fn drop_mappings_beyond(&mut self, hits: &Hits) {
        self.kept_paths = Some(hits.files().map(|file| file.path_bytes().into()).collect());
    }

    fn changes_records(&self) -> bool {
        self.ids_in_mappings || !self.known_ids.is_empty() || self.call_chains || self.jit || self.sleeps
    }

    /// Writes the new recording. `source` is the file that the session reads, if it is one.
    pub fn run(&self, session: Session, source: Option<&File>, output: Output) -> Result<Injected, Error> {
        let mut header = Header::clone(session.header());
        if header.order.swapped {
            return Err(Error::Unfit(
                "the recording has the other byte order, which `inject` cannot write; run it on a machine of that kind",
            ));
        }
        if self.call_chains {
            chains::convert_events(&mut header)?;
        }
        let mut ids = BuildIdList::new(self, &mut header);
        let (writer, read, mut warnings) = match (output, source.zip(self.copied_part(&session, source))) {
            (Output::File(file), Some((source, layout))) => std::thread::scope(|threads| {
                let copying = threads.spawn(|| Writer::copy(file, &header, source, layout));
                let inspect = |block: &Block, scanner: &mut Scanner| self.inspect(block, scanner, &header);
                let read = session.scan(inspect, |step| {
                    ids.advance(&step);
                    Ok::<(), Error>(())
                });
                let writer = copying.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                Ok::<_, Error>((writer?, read?, Vec::new()))
            })?,
            (output, _) => self.rewrite(session, output, &header, &mut ids)?,
        };
        // A pipe may have added to its header since it began.
        let mut last = Header::clone(&read.header);
        if last.events().len() != header.events().len() {
            return Err(Error::Unfit(
                "the recording describes an event after its first sample, which cannot be copied",
            ));
        }
        header.event_ids().for_each(|event| last.set_attr(event, *header.event(event).attr()));
        last.build_ids = ids.finish(&mut warnings);
        writer.finish(&last)?;
        Ok(Injected { summary: read.summary, warnings })
    }

    /// Where the records are, if they can be copied as they are stored.
    fn copied_part(&self, session: &Session, source: Option<&File>) -> Option<FileLayout> {
        let (layout, about) = (session.reader.file_layout()?, source?.metadata().ok()?);
        let is_whole = layout.data_size > 0 && layout.data_offset.checked_add(layout.data_size)? <= about.len();
        let fits = about.is_file() && is_whole && Writer::can_copy(session.header(), layout);
        (fits && !self.changes_records()).then_some(layout)
    }

    fn rewrite(
        &self,
        session: Session,
        output: Output,
        header: &Header,
        ids: &mut BuildIdList,
    ) -> Result<(Writer, Streamed, Vec<String>), Error> {
        let level = header.features.get(features::COMPRESSED).map(|stored| (stored.level as i32).clamp(1, 22));
        let (writer, is_pipe) = match output {
            Output::File(file) => (Writer::file(file, header, level)?, false),
            // Some commands of perf 7.3, such as `buildid-list`, read no compressed pipe, not even its own.
            Output::Pipe(pipe) => (Writer::pipe(pipe, header, None)?, true),
        };
        let mut rewriter = Rewriter::new(self, writer, is_pipe, &session)?;
        let inspect = |block: &Block, scanner: &mut Scanner| self.inspect(block, scanner, header);
        let read = session.scan(inspect, |step| rewriter.advance(&step, ids))?;
        let (writer, warnings) = rewriter.finish(&read);
        Ok((writer, read, warnings))
    }

    /// `header` is that of the new recording.
    fn inspect(&self, block: &Block, scanner: &mut Scanner, header: &Header) -> Result<Findings, perfx_data::Error> {
        let mut found = Findings::default();
        if self.listed_ids != Some(Scope::Hit) && !self.jit && !self.call_chains {
            return Ok(found);
        }
        for (offset, record) in block.records() {
            let damaged = |cause| block.damaged(offset, cause);
            let Some(sample) = block.sample(record) else { continue };
            let moment = block.moment(offset, sample.time());
            let visit = |Location { file, jit_function, .. }| {
                found.files.insert(file);
                if let (Some(function), true) = (jit_function, self.jit) {
                    found.jit_hits.add(&sample, offset, moment, (file, function));
                }
            };
            scanner.visit(&sample, moment, visit).map_err(damaged)?;
            if self.call_chains && sample.attr.has_stack_copies() {
                found.converted.add(&sample, &mut scanner.stack, header).map_err(damaged)?;
            }
        }
        Ok(found)
    }
}
