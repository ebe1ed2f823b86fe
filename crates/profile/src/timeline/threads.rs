//! Threads and their names.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::intern::Texts;

/// A thread's name at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CommId(pub u32);

/// A thread at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    /// Its process.
    pub pid: i32,
    /// Its id.
    pub tid: i32,
    /// Tells apart the threads that had this id in turn; 0 for one whose start was not recorded.
    pub birth: u32,
    /// Its name, if that was known by then.
    pub comm: Option<CommId>,
}

/// The names of all threads.
#[derive(Clone, Default)]
pub struct ThreadNames {
    texts: Texts,
    /// The names with `<N>` for each number.
    families: Texts,
    /// By name.
    family_ids: Vec<u32>,
    /// By process id, the births of the first threads of the processes that had it, in order.
    process_births: HashMap<i32, Vec<u32>>,
    /// By id and birth.
    first_and_last: HashMap<(i32, u32), (CommId, CommId)>,
}

impl ThreadNames {
    pub(super) fn intern(&mut self, name: &[u8]) -> CommId {
        let comm = CommId(self.texts.intern(&String::from_utf8_lossy(name)));
        if self.family_ids.len() < self.texts.len() {
            let runs = name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
            let family = Vec::from_iter(runs.map(|run| if run[0].is_ascii_digit() { b"<N>" } else { run })).concat();
            self.family_ids.push(self.families.intern(&String::from_utf8_lossy(&family)));
        }
        comm
    }

    pub(super) fn note_process(&mut self, pid: i32, birth: u32) {
        self.process_births.entry(pid).or_default().push(birth);
    }

    /// The [`Thread::birth`] of the first thread of a thread's process.
    pub fn birth_of_process(&self, thread: Thread) -> u32 {
        let births = self.process_births.get(&thread.pid).map_or(&[][..], Vec::as_slice);
        births.iter().copied().rfind(|&birth| birth <= thread.birth).unwrap_or(0)
    }

    /// A number that names share if they differ only in their numbers.
    pub fn family(&self, comm: CommId) -> u32 {
        self.family_ids[comm.0 as usize]
    }

    /// The names of a [`Self::family`], with `<N>` for each number.
    pub fn family_text(&self, family: u32) -> &str {
        self.families.get(family)
    }

    pub(super) fn note(&mut self, tid: i32, birth: u32, comm: CommId) {
        self.first_and_last.entry((tid, birth)).or_insert((comm, comm)).1 = comm;
    }

    /// Keeps what is known of these thread ids only.
    pub(super) fn retain(&mut self, tids: &foldhash::HashSet<i32>) {
        self.first_and_last.retain(|(tid, _), _| tids.contains(tid));
        self.process_births.retain(|pid, _| tids.contains(pid));
    }

    /// How many different names there are. Their ids count from 0.
    pub fn count(&self) -> usize {
        self.texts.len()
    }

    /// A name's text.
    pub fn text(&self, comm: CommId) -> &str {
        self.texts.get(comm.0)
    }

    /// The text of a name, or perf's stand-in for a thread that has none.
    pub fn text_or_id(&self, comm: Option<CommId>, tid: i32) -> Cow<'_, str> {
        comm.map_or_else(|| format!(":{tid}").into(), |comm| self.text(comm).into())
    }

    /// The name that a thread had, or else the first that it was later seen with.
    pub fn best(&self, thread: Thread) -> Option<CommId> {
        thread.comm.or_else(|| Some(self.first_and_last.get(&(thread.tid, thread.birth))?.0))
    }

    /// The text of that, or the stand-in.
    pub fn shown(&self, thread: Thread) -> Cow<'_, str> {
        self.text_or_id(self.best(thread), thread.tid)
    }

    /// The last name of the thread with this id and [`Thread::birth`].
    pub fn last(&self, tid: i32, birth: u32) -> Option<CommId> {
        Some(self.first_and_last.get(&(tid, birth))?.1)
    }
}
