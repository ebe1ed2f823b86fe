//! The functions of jitdumps as mapped ELF files, for readers that know no jitdumps.
//!
//! Only a function that a sample refers to gets a file, and it is mapped just before the first such sample of each
//! process. The other reader thus sees what ours did, whichever clock the runtime used.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use perfx_binary::{BuildId, JitCode, path_of};
use perfx_data::sample::Head;
use perfx_data::sideband::{FileIdentity, Mmap, PROT_EXEC, Sideband};
use perfx_data::{Block, CpuMode, EventId, Moment, Sample};

use super::Error;
use super::rewrite::{MAP_PRIVATE, PROT_READ};
use crate::{FileId, FileKind, Files, Timeline};

/// A process, a file that names generated code, and one of its functions.
type Use = (i32, FileId, u32);

/// A sample that refers to a generated function, earlier in time than all before it in its block.
pub(super) struct JitHit {
    pub offset: u32,
    used: Use,
    moment: Moment,
    event: EventId,
    head: Head,
}

/// Those of one block, in its order.
#[derive(Default)]
pub(super) struct JitHits {
    pub hits: Vec<JitHit>,
    earliest: HashMap<Use, Moment>,
}

/// Notes a use, and says whether it is the earliest so far.
fn is_earliest(earliest: &mut HashMap<Use, Moment>, used: Use, moment: Moment) -> bool {
    let known = earliest.entry(used).or_insert(Moment::END);
    moment < std::mem::replace(known, moment.min(*known))
}

impl JitHits {
    #[cold]
    pub fn add(&mut self, sample: &Sample, offset: u32, moment: Moment, (file, function): (FileId, u32)) {
        let used = (sample.pid_tid().0, file, function);
        if is_earliest(&mut self.earliest, used, moment) {
            self.hits.push(JitHit { offset, used, moment, event: sample.event, head: sample.head() });
        }
    }
}

/// The path and build id of a function's file.
type Written = (Vec<u8>, BuildId);

#[derive(Default)]
pub(super) struct JitMapper {
    earliest: HashMap<Use, Moment>,
    /// By jitdump and function.
    written: HashMap<(FileId, u32), Option<Written>>,
}

impl JitMapper {
    /// Appends the mapping that a hit needs, unless there is one by then.
    pub fn map(&mut self, hit: &JitHit, block: &Block, files: &Files, out: &mut Vec<u8>) -> Result<(), Error> {
        let (pid, dump, index) = hit.used;
        let code = files[dump].jit_code().filter(|_| files[dump].kind() == FileKind::JitDump);
        let Some((code, function)) = code.and_then(|code| Some((code, code.function(index as usize)?))) else {
            return Ok(());
        };
        if !is_earliest(&mut self.earliest, hit.used, hit.moment) {
            return Ok(());
        }
        let file = match self.written.entry((dump, index)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(free) => {
                let dump = path_of(files[dump].path_bytes());
                let stem = dump.file_stem().unwrap_or_default().to_string_lossy();
                let path = dump.with_file_name(format!("jitted-{}-{index}.so", stem.trim_start_matches("jit-")));
                let id = code.write_elf(&function, &path).map_err(|cause| Error::WriteJit(path.clone(), cause))?;
                free.insert(id.map(|id| (path.into_os_string().into_encoded_bytes(), id)))
            }
        };
        let Some((path, id)) = file else { return Ok(()) };
        let mmap = Mmap {
            mode: CpuMode::User,
            pid,
            tid: hit.head.tid,
            start: function.start,
            length: function.size,
            offset: JitCode::ELF_CODE_OFFSET.0,
            identity: FileIdentity::BuildId(id.as_bytes()),
            protection: PROT_READ | PROT_EXEC,
            flags: MAP_PRIVATE,
            path,
        };
        Sideband::Mmap(mmap).write(block.header().event(hit.event).attr(), &hit.head, out);
        Ok(())
    }

    /// Why the recording's jitdumps gave nothing, if so.
    pub fn warnings(&self, files: &Files) -> Vec<String> {
        let dumps = Vec::from_iter(files.iter().map(|(_, file)| file).filter(|file| file.kind() == FileKind::JitDump));
        if dumps.is_empty() {
            return vec!["the recording maps no jitdump; have the runtime write one (node --perf-prof)".into()];
        }
        let mut seen = HashSet::default();
        let unread = dumps.into_iter().filter(|dump| dump.jit_code().is_none() && seen.insert(dump.path()));
        unread.map(|dump| dump.why_unnamed()).collect()
    }
}

/// Whether a mapping of memory without a file would cover the functions that have been mapped: a runtime that changes
/// the protection of its code causes such a record each time.
pub(super) fn hides_functions(timeline: &Timeline, mmap: &Mmap, file: FileId, moment: Moment) -> bool {
    let is_dump =
        |file: FileId| timeline.files[file].kind() == FileKind::JitDump && timeline.files[file].jit_code().is_some();
    let sources = || &timeline.view(mmap.pid, mmap.tid, moment).process.jit_sources;
    timeline.files[file].kind() == FileKind::JitMap && sources().iter().any(|source| is_dump(source.file))
}
