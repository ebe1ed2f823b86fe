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
    /// By id and birth.
    first_and_last: HashMap<(i32, u32), (CommId, CommId)>,
}

impl ThreadNames {
    pub(super) fn intern(&mut self, name: &[u8]) -> CommId {
        CommId(self.texts.intern(&String::from_utf8_lossy(name)))
    }

    pub(super) fn note(&mut self, tid: i32, birth: u32, comm: CommId) {
        self.first_and_last.entry((tid, birth)).or_insert((comm, comm)).1 = comm;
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

    /// The last name of the thread with this id and [`Thread::birth`].
    pub fn last(&self, tid: i32, birth: u32) -> Option<CommId> {
        Some(self.first_and_last.get(&(tid, birth))?.1)
    }
}
