//! What each thread was called, and what it had mapped, at each moment.
//!
//! Only the rare records are sorted by time. Each adds a version to the history of a thread, a process or the kernel,
//! so that workers can look up samples in any order, without locks. Versions that no sample can need are dropped.

mod deferred;
mod history;
mod space;
mod threads;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use deferred::Deferred;
use foldhash::{HashMap, HashSet};
use history::History;
use perfx_data::sideband::{Comm, Ksymbol, Mmap, PROT_EXEC, Sideband, Task};
use perfx_data::{Batch, Block, CpuMode, Error, Header, Moment, RecordType};
pub(crate) use space::{Mapping, Mappings};
pub use threads::{CommId, Thread, ThreadNames};

use crate::files::is_kernel_image;
use crate::parallel::drop_later;
use crate::{FileId, FileKind, Files};

/// A thread is still sampled for a short while after its exit record.
const AFTERLIFE_NS: u64 = 1_000_000_000;
/// Each generation of forks adds a file that might name generated code. Beyond this many, those that do not are dropped.
const MOST_UNREAD_SOURCES: usize = 8;

/// A file that may name a process's generated code.
#[derive(Clone, Copy)]
pub(crate) struct JitSource {
    pub file: FileId,
    /// The process that writes it.
    pid: i32,
    /// When this process was forked off the one that writes it.
    pub until: Moment,
    /// What to add to a moment to get the file's own clock.
    pub clock_offset: i64,
}

/// A process's memory at some moment.
#[derive(Clone, Default)]
pub(crate) struct Process {
    /// Differs between any two states, of this process or another.
    pub version: u32,
    pub mappings: Mappings,
    /// The main program's code as it was first mapped. Some programs move it to huge pages, which have no file.
    pub program: Mappings,
    /// While the kernel loads a new program, user registers still point into the old one.
    pub before_exec: Mappings,
    /// Its own first, then those of its ancestors.
    pub jit_sources: Vec<JitSource>,
}

/// The kernel's memory at some moment.
#[derive(Clone, Default)]
pub(crate) struct Kernel {
    pub version: u32,
    /// Old recorders state a range that includes the modules, so it is kept apart from them.
    pub main: Mapping,
    pub modules: Mappings,
}

impl Kernel {
    /// A mapping that is right for every address in it.
    pub fn find(&self, address: u64) -> Option<Mapping> {
        self.modules.find(address).copied().or_else(|| {
            let free = self.modules.gap_around(address);
            let (start, end) = (free.start.max(self.main.start), free.end.min(self.main.end));
            self.main.contains(address).then_some(Mapping { start, end, offset: start, ..self.main })
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Identity {
    birth: u32,
    comm: Option<CommId>,
}

/// A thread and all the memory that it could see, during a span of moments.
#[derive(Clone)]
pub(crate) struct View<'a> {
    pub thread: Thread,
    pub process: &'a Process,
    pub kernel: &'a Kernel,
    pub span: Range<Moment>,
}

enum Change {
    Record(Arc<Block>, u32),
    /// A jitdump says that this process compiled a function.
    CodeLoad(i32),
}

/// The threads, processes and files of a recording, as far as it is settled.
pub struct Timeline {
    /// Every file that was mapped.
    pub files: Files,
    /// Every name that a thread had.
    pub thread_names: ThreadNames,
    /// The paths of cgroups, by the ids that samples hold.
    pub cgroups: HashMap<u64, String>,
    /// `None` if deferred call chains are to stay apart from their samples.
    pub(crate) deferred: Option<Deferred>,
    threads: HashMap<i32, History<Identity>>,
    processes: HashMap<i32, History<Process>>,
    kernel: History<Kernel>,
    no_process: Process,
    /// Changes beyond the settled moment.
    pending: Vec<(Moment, Change)>,
    /// The threads of each process that are known and have not been forgotten.
    members: HashMap<i32, HashSet<i32>>,
    /// When each process and thread id exited, oldest first.
    exits: VecDeque<(Moment, i32, i32)>,
    /// By thread id, the last of those, unless the id has come back to life.
    exited: HashMap<i32, Moment>,
    /// No sample before this moment is still to be looked up.
    horizon: Moment,
    now: Moment,
    last_number: u32,
}

impl Timeline {
    pub(crate) fn new(files: Files) -> Self {
        let mut timeline = Self {
            files,
            thread_names: ThreadNames::default(),
            cgroups: HashMap::default(),
            deferred: Some(Deferred::default()),
            threads: HashMap::default(),
            processes: HashMap::default(),
            kernel: History::default(),
            no_process: Process::default(),
            pending: Vec::new(),
            members: HashMap::default(),
            exits: VecDeque::new(),
            exited: HashMap::default(),
            horizon: Moment(0),
            now: Moment(0),
            last_number: 0,
        };
        timeline.rename(Comm { pid: 0, tid: 0, name: b"swapper", exec: false });
        timeline
    }

    /// A timeline that knows the files and names that this one does, and nothing else.
    pub(crate) fn copy_of_names(&self) -> Self {
        Self { thread_names: self.thread_names.clone(), cgroups: self.cgroups.clone(), ..Self::new(self.files.clone()) }
    }

    /// Frees the threads and processes, without waiting for that.
    pub(crate) fn let_go(&mut self) {
        use std::mem::take;
        drop_later((take(&mut self.threads), take(&mut self.processes), take(&mut self.members)));
    }

    /// Forgets which names the threads had that have ended, but for these.
    pub(crate) fn forget_names_but(&mut self, kept: impl Iterator<Item = Thread>) {
        let living = self.threads.keys().copied().chain(self.members.keys().copied());
        self.thread_names.retain(&living.chain(kept.flat_map(|thread| [thread.pid, thread.tid])).collect());
    }

    /// The thread with these ids at a moment.
    pub(crate) fn view(&self, pid: i32, tid: i32, moment: Moment) -> View<'_> {
        let mut span = Moment(0)..Moment::END;
        let identity = self.threads.get(&tid).map(|history| *history.at(moment, &mut span)).unwrap_or_default();
        View {
            thread: Thread { pid, tid, birth: identity.birth, comm: identity.comm },
            process: self.processes.get(&pid).map_or(&self.no_process, |history| history.at(moment, &mut span)),
            kernel: self.kernel.at(moment, &mut span),
            span,
        }
    }

    /// Applies what a batch settles. No sample before `horizon` will be looked up again.
    pub(crate) fn advance(&mut self, batch: &mut Batch, horizon: Moment) -> Result<(), Error> {
        use RecordType as Type;
        self.horizon = horizon;
        self.forget_the_dead();
        self.deferred.iter_mut().try_for_each(|deferred| deferred.advance(batch, horizon))?;
        self.files.learn_build_ids(&batch.header);
        for block in &batch.blocks {
            for (offset, record) in block.other_records() {
                if matches!(
                    record.kind,
                    Type::MMAP | Type::MMAP2 | Type::COMM | Type::FORK | Type::EXIT | Type::KSYMBOL | Type::CGROUP
                ) {
                    self.pending.push((block.trailer(offset, record)?.0, Change::Record(block.clone(), offset)));
                }
            }
        }
        while self.apply_settled(batch.settled, &batch.header)? {}
        Ok(())
    }

    /// Returns true if it stopped early, because a change brought others that must be sorted in.
    fn apply_settled(&mut self, settled: Moment, header: &Header) -> Result<bool, Error> {
        let mut changes = std::mem::take(&mut self.pending);
        changes.sort_by_key(|&(moment, _)| moment);
        let mut changes = changes.into_iter().peekable();
        while self.pending.is_empty()
            && let Some((moment, change)) = changes.next_if(|&(moment, _)| moment <= settled)
        {
            self.now = moment;
            match change {
                Change::CodeLoad(pid) => drop(self.change_process(pid)),
                Change::Record(block, offset) => {
                    let sideband = block.record_at(offset).map_or(Ok(None), Sideband::parse);
                    self.apply(sideband.map_err(|cause| block.damaged(offset, cause))?, header);
                }
            }
        }
        let interrupted = !self.pending.is_empty();
        self.pending.splice(..0, changes);
        Ok(interrupted)
    }

    fn apply(&mut self, sideband: Option<Sideband>, header: &Header) {
        match sideband {
            Some(Sideband::Mmap(mmap)) if mmap.mode == CpuMode::Kernel => self.map_kernel(&mmap),
            Some(Sideband::Mmap(mmap)) if mmap.mode != CpuMode::GuestKernel => self.map_user(&mmap, header),
            Some(Sideband::Comm(comm)) => self.rename(comm),
            Some(Sideband::Fork { task, already_ran }) => self.fork(&task, already_ran),
            Some(Sideband::Exit(task)) => self.exit(&task),
            Some(Sideband::Ksymbol(symbol)) => self.map_kernel_symbol(&symbol),
            Some(Sideband::Cgroup { id, path }) => _ = self.cgroups.insert(id, String::from_utf8_lossy(path).into()),
            _ => {}
        }
    }

    fn next_number(&mut self) -> u32 {
        self.last_number = self.last_number.wrapping_add(1);
        self.last_number
    }

    fn change_process(&mut self, pid: i32) -> &mut Process {
        let version = self.next_number();
        let process = self.processes.entry(pid).or_default().change(self.now, self.horizon);
        process.version = version;
        process
    }

    fn change_kernel(&mut self) -> &mut Kernel {
        let version = self.next_number();
        let kernel = self.kernel.change(self.now, self.horizon);
        kernel.version = version;
        kernel
    }

    fn set_identity(&mut self, pid: i32, tid: i32, identity: Identity) {
        self.members.entry(pid).or_default().insert(tid);
        *self.threads.entry(tid).or_default().change(self.now, self.horizon) = identity;
        if let Some(comm) = identity.comm {
            self.thread_names.note(tid, identity.birth, comm);
        }
    }

    fn identity(&self, tid: i32) -> Identity {
        self.threads.get(&tid).map(|history| *history.latest()).unwrap_or_default()
    }

    fn rename(&mut self, Comm { pid, tid, name, exec }: Comm) {
        let comm = Some(self.thread_names.intern(name));
        self.set_identity(pid, tid, Identity { comm, ..self.identity(tid) });
        if exec {
            // A thread other than the first takes over the first's id, after that one's exit record.
            self.exited.remove(&tid);
            let process = self.change_process(pid);
            *process =
                Process { version: process.version, before_exec: process.mappings.clone(), ..Process::default() };
        }
    }

    fn fork(&mut self, task: &Task, already_ran: bool) {
        let identity = Identity { birth: self.next_number(), comm: self.identity(task.parent_tid).comm };
        self.set_identity(task.pid, task.tid, identity);
        self.exited.remove(&task.tid);
        if task.pid == task.tid {
            self.thread_names.note_process(task.pid, identity.birth);
        }
        if task.pid != task.tid || task.pid == task.parent_pid {
            return;
        }
        let parent = self.processes.get(&task.parent_pid).filter(|_| !already_ran);
        let mut child = parent.map(|history| history.latest().clone()).unwrap_or_default();
        child.jit_sources.iter_mut().for_each(|source| source.until = source.until.min(self.now));
        if child.jit_sources.len() > MOST_UNREAD_SOURCES {
            child.jit_sources.retain(|source| self.files[source.file].jit_code().is_some());
        }
        if parent.is_some_and(|history| !history.latest().jit_sources.is_empty()) {
            let file = self.files.jit_map(task.pid);
            child.jit_sources.insert(0, JitSource { file, pid: task.pid, until: Moment::END, clock_offset: 0 });
        }
        let process = self.change_process(task.pid);
        *process = Process { version: process.version, ..child };
    }

    fn exit(&mut self, task: &Task) {
        // Unless a thread was seen to start, its process may have others that no record has mentioned.
        if self.identity(task.tid).birth != 0 {
            self.exits.push_back((self.now, task.pid, task.tid));
            self.exited.insert(task.tid, self.now);
        }
    }

    fn forget_the_dead(&mut self) {
        let long_ago = Moment(self.horizon.0.saturating_sub(AFTERLIFE_NS));
        while let Some((moment, pid, tid)) = self.exits.pop_front_if(|(moment, ..)| *moment < long_ago) {
            if self.exited.get(&tid) != Some(&moment) {
                continue;
            }
            self.exited.remove(&tid);
            self.threads.remove(&tid);
            if self.members.get_mut(&pid).is_some_and(|threads| threads.remove(&tid) && threads.is_empty()) {
                self.members.remove(&pid);
                self.processes.remove(&pid);
            }
        }
    }

    fn map_user(&mut self, mmap: &Mmap, header: &Header) {
        let file = self.files.mapped_by(mmap);
        self.files.note_size(file, mmap);
        let kind = self.files[file].kind();
        let offset = match kind {
            FileKind::Elf => mmap.offset,
            FileKind::Vdso => 0,
            _ => mmap.start,
        };
        let mapping = Mapping { offset, ..mapping_of(mmap, file) };
        let dump = self.files.jit_dump(mmap).map(|dump| (dump, self.schedule_code_loads(dump, mmap.pid, header)));
        // A runtime causes such a record whenever it makes its code executable again.
        let is_known = |history: &History<Process>| {
            history.latest().mappings.includes(&mapping) && history.latest().jit_sources.iter().any(|s| s.file == file)
        };
        if kind == FileKind::JitMap && self.processes.get(&mmap.pid).is_some_and(is_known) {
            return;
        }
        let process = self.change_process(mmap.pid);
        let is_program = process.program.any().is_none_or(|program| program.file == file);
        if kind == FileKind::Elf && mapping.executable && is_program {
            process.program.insert(mapping);
        }
        process.mappings.insert(mapping);
        let own = |file, clock_offset| JitSource { file, pid: mmap.pid, until: Moment::END, clock_offset };
        let sources = &mut process.jit_sources;
        if let Some((file, clock_offset)) = dump.filter(|(file, _)| sources.iter().all(|known| known.file != *file)) {
            sources.insert(0, own(file, clock_offset));
        } else if kind == FileKind::JitMap && sources.iter().all(|known| known.file != file) {
            sources.insert(sources.partition_point(|known| known.pid == mmap.pid), own(file, 0));
        }
    }

    /// Makes each function of a jitdump start a new version of its process. Returns the dump's clock offset.
    fn schedule_code_loads(&mut self, dump: FileId, pid: i32, header: &Header) -> i64 {
        let Some(code) = self.files[dump].jit_code() else { return 0 };
        if code.counts_cycles() {
            // Its times cannot be compared, so every sample sees its last state.
            return i64::MAX;
        }
        let same_clock = header.events().iter().any(|event| event.attr().uses_monotonic_clock());
        // A runtime maps its dump right after it has written the time into it, which ties the two clocks together.
        let offset =
            if same_clock || self.now == Moment(0) { 0 } else { code.created().wrapping_sub(self.now.0) as i64 };
        let moments = code.functions().map(|function| Moment(function.time.wrapping_sub(offset as u64)));
        self.pending.extend(moments.filter(|&moment| moment > self.now).map(|moment| (moment, Change::CodeLoad(pid))));
        offset
    }

    fn map_kernel(&mut self, mmap: &Mmap) {
        let file = self.files.kernel_mapped_by(mmap);
        self.files.note_size(file, mmap);
        let mapping = Mapping { offset: mmap.start, ..mapping_of(mmap, file) };
        if !is_kernel_image(mmap) {
            self.change_kernel().modules.insert(mapping);
        } else if mmap.length == 0 {
            // The kernel hid its addresses from the recorder.
            self.change_kernel().main = Mapping { start: 0, end: u64::MAX, offset: 0, ..mapping };
        } else {
            self.change_kernel().main = mapping;
        }
    }

    fn map_kernel_symbol(&mut self, symbol: &Ksymbol) {
        let (start, end) = (symbol.start, symbol.start.saturating_add(symbol.length.into()));
        if symbol.removed {
            self.change_kernel().modules.remove(start, end);
        } else {
            let file = self.files.kernel_symbol(symbol);
            self.change_kernel().modules.insert(Mapping { start, end, offset: start, file, executable: true });
        }
    }
}

fn mapping_of(mmap: &Mmap, file: FileId) -> Mapping {
    let (end, executable) = (mmap.start.saturating_add(mmap.length), mmap.protection & PROT_EXEC != 0);
    Mapping { start: mmap.start, end, offset: mmap.offset, file, executable }
}
