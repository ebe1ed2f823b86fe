//! Writes the new recording one record at a time.

use perfx_data::record::{misc, set_misc};
use perfx_data::sideband::{FileIdentity, Mmap, Sideband};
use perfx_data::{Block, Header, Malformed, Record, RecordType, Writer, features};

use super::build_ids::{BuildIdList, LONGEST_PATH};
use super::jit::{JitMapper, hides_functions};
use super::sleeps::Sleeps;
use super::{Error, Findings, Injection};
use crate::scan::Step;
use crate::stream::Streamed;
use crate::{FileKind, Session, Timeline};

/// As mmap(2) takes them, on every Linux.
pub(super) const PROT_READ: u32 = 1;
pub(super) const MAP_PRIVATE: u32 = 2;

pub(super) struct Rewriter<'a> {
    injection: &'a Injection,
    writer: Writer,
    to_pipe: bool,
    /// Whether the old recording has its header as records, which the writer makes afresh.
    from_pipe: bool,
    /// The files of a directory follow each other, so their rounds would mislead.
    from_directory: bool,
    /// The kernel's records that have yet to be written.
    run: Vec<u8>,
    jit: JitMapper,
    sleeps: Option<Sleeps>,
    converted: u64,
    cut: u64,
}

impl<'a> Rewriter<'a> {
    pub fn new(injection: &'a Injection, writer: Writer, to_pipe: bool, session: &Session) -> Result<Self, Error> {
        Ok(Self {
            injection,
            writer,
            to_pipe,
            from_pipe: session.reader.file_layout().is_none(),
            from_directory: session.header().features.fields(features::DIR_FORMAT).is_some(),
            run: Vec::new(),
            jit: JitMapper::default(),
            sleeps: injection.sleeps.then(|| Sleeps::new(session.header())).transpose()?,
            converted: 0,
            cut: 0,
        })
    }

    pub fn advance(&mut self, step: &Step<Findings>, ids: &mut BuildIdList) -> Result<(), Error> {
        let mut entries = Vec::new();
        ids.advance(step).iter().filter(|_| self.to_pipe).for_each(|entry| entry.write(&mut entries));
        self.writer.write_plain(&entries)?;
        self.sleeps.iter_mut().for_each(|sleeps| step.arrived.iter().for_each(|block| sleeps.note(block)));
        for (block, found) in &step.ready {
            self.write_block(block, found, step.timeline, ids)?;
        }
        self.sleeps.iter_mut().for_each(|sleeps| sleeps.forget(step.floor));
        Ok(())
    }

    fn write_block(
        &mut self,
        block: &Block,
        found: &Findings,
        timeline: &Timeline,
        ids: &mut BuildIdList,
    ) -> Result<(), Error> {
        let mut jit_hits = found.jit_hits.hits.iter().peekable();
        let mut converted = Record::all(&found.converted.records, block.header().order);
        self.converted += found.converted.samples;
        self.cut += found.converted.cut;
        for (offset, record) in block.records() {
            while let Some(hit) = jit_hits.next_if(|hit| hit.offset == offset) {
                self.jit.map(hit, block, &timeline.files, &mut self.run)?;
            }
            let is_replaced = match (block.sample(record), &self.sleeps) {
                (Some(sample), Some(sleeps)) => {
                    sleeps.merge(&sample, block.moment(offset, sample.time()), block.header(), &mut self.run)
                }
                (Some(sample), None) if self.injection.call_chains && sample.attr.has_stack_copies() => {
                    Ok(converted.next().map(|new| self.run.extend(new.bytes)).is_some())
                }
                _ if matches!(record.kind, RecordType::MMAP | RecordType::MMAP2) => {
                    self.replace_mapping(block, (offset, record), timeline, ids)
                }
                _ => Ok(false),
            };
            if !is_replaced.map_err(|cause| block.damaged(offset, cause))? {
                self.pass(record)?;
            }
        }
        self.end_run()
    }

    fn pass(&mut self, record: Record) -> Result<(), Error> {
        match record.kind {
            kind if kind.is_kernel() => self.run.extend(record.bytes),
            RecordType::BUILD_ID => {}
            RecordType::FINISHED_ROUND if self.from_directory => {}
            // Of an event's updates, the header keeps only the name.
            kind if self.from_pipe && Header::is_described_by(kind) && kind != RecordType::EVENT_UPDATE => {}
            _ => {
                self.end_run()?;
                self.writer.write_plain(record.bytes)?;
            }
        }
        Ok(())
    }

    fn end_run(&mut self) -> Result<(), Error> {
        self.writer.write_records(&self.run)?;
        self.run.clear();
        Ok(())
    }

    /// Drops a mapping or gives it a build id. Returns false if it stays as it is.
    fn replace_mapping(
        &mut self,
        block: &Block,
        (offset, record): (u32, Record),
        timeline: &Timeline,
        ids: &mut BuildIdList,
    ) -> Result<bool, Malformed> {
        let (Injection { kept_paths, known_ids, ids_in_mappings, jit, .. }, files) = (self.injection, &timeline.files);
        let Some(Sideband::Mmap(mmap)) = Sideband::parse(record)? else { return Ok(false) };
        let Some(file) = files.find(&mmap) else { return Ok(false) };
        let (event, trailer) = block.header().trailer(record)?;
        let path = files[file].path_bytes();
        // The kernel's mapping also says where its symbols are, and a jitdump is mapped only to be found.
        let can_go = !matches!(files[file].kind(), FileKind::Kernel | FileKind::JitMap) && !path.ends_with(b".dump");
        if can_go && kept_paths.as_ref().is_some_and(|kept| !kept.contains(path))
            || *jit && hides_functions(timeline, &mmap, file, block.moment(offset, Some(trailer.time)))
        {
            return Ok(true);
        }
        let is_overridden = matches!(mmap.identity, FileIdentity::BuildId(_)) && known_ids.contains_key(path);
        let wants_id = (*ids_in_mappings || is_overridden) && mmap.path.len() <= LONGEST_PATH;
        let Some(id) = wants_id.then(|| ids.id_of(files, file)).flatten() else { return Ok(false) };
        let mut new = Mmap { identity: FileIdentity::BuildId(id.as_bytes()), ..mmap };
        if mmap.identity == FileIdentity::None {
            (new.protection, new.flags) = (mmap.protection | PROT_READ, MAP_PRIVATE);
        }
        let start = self.run.len();
        Sideband::Mmap(new).write(block.header().event(event).attr(), &trailer, &mut self.run);
        set_misc(&mut self.run[start..], record.misc | misc::MMAP_BUILD_ID);
        Ok(true)
    }

    /// The writer, and what the user should know.
    pub fn finish(self, read: &Streamed) -> (Writer, Vec<String>) {
        let mut warnings = if self.injection.jit { self.jit.warnings(&read.files) } else { Vec::new() };
        if 100 * self.cut > self.converted {
            warnings.push(format!(
                "{} of {} stacks are cut short, for good in the new recording; `report` on the old one says why",
                self.cut, self.converted
            ));
        }
        (self.writer, warnings)
    }
}
