//! Which rows a table keeps.

use std::ops::RangeInclusive;

use perfx_data::CpuMode;

use super::{Pin, Scope};
use crate::selection::is_among;
use crate::{Attribute, Frame, FunctionKind, Profile, Row, Thread};

/// Conditions on rows. An empty list admits everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Names of threads.
    pub comms: Vec<String>,
    /// Ids of processes.
    pub pids: Vec<i32>,
    /// Ids of threads.
    pub tids: Vec<i32>,
    /// Short names or paths of files.
    pub files: Vec<String>,
    /// Names of functions; see [`Function::is_called`](crate::Function::is_called).
    pub symbols: Vec<String>,
    /// Text that a function's name must hold.
    pub symbol_part: Option<String>,
    /// Leave out code that no symbol covers.
    pub named_only: bool,
    /// How many threads were running.
    pub parallelism: Vec<RangeInclusive<u64>>,
    /// Whose code to leave out.
    pub hidden_modes: Vec<CpuMode>,
    /// Texts under any keys.
    pub pins: Vec<Pin>,
    /// Give shares of what is kept, in place of shares of everything.
    pub relative: bool,
}

#[inline(always)]
fn any_or_empty<T>(list: &[T], test: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(test)
}

impl Filter {
    pub(super) fn needs_threads(&self) -> bool {
        !self.pids.is_empty() || !self.tids.is_empty()
    }

    /// Whether it looks at the names of functions.
    pub fn needs_symbols(&self) -> bool {
        !self.symbols.is_empty() || self.symbol_part.is_some() || self.named_only
    }

    /// Whether it looks at frames at all.
    pub fn needs_frames(&self) -> bool {
        self.needs_symbols() || !self.files.is_empty() || !self.hidden_modes.is_empty()
    }

    /// Whether a thread is kept. `comm` gives its name.
    #[inline(always)]
    pub fn admits_thread<T: AsRef<str>>(&self, thread: Thread, comm: impl Fn() -> T) -> bool {
        any_or_empty(&self.pids, |&pid| pid == thread.pid)
            && any_or_empty(&self.tids, |&tid| tid == thread.tid)
            && any_or_empty(&self.comms, |name| name == comm().as_ref())
    }

    /// Whether a row is kept, as far as its frames do not matter.
    #[inline]
    pub fn admits_row(&self, profile: &Profile, row: &Row) -> bool {
        self.admits_thread(row.thread, || profile.thread_names.shown(row.thread))
            && is_among(&self.parallelism, profile.attribute(row, Attribute::Parallelism))
    }

    /// Whether a function is kept.
    pub fn admits_function(&self, function: &crate::Function, files: &crate::Files) -> bool {
        let file = &files[function.file];
        any_or_empty(&self.files, |name| name == file.name() || name == file.path())
            && any_or_empty(&self.symbols, |name| function.is_called(name, files))
            && self.symbol_part.as_ref().is_none_or(|part| function.name.contains(part))
            && !self.hidden_modes.contains(&function.mode)
            && !(self.named_only && matches!(function.kind, FunctionKind::Address | FunctionKind::Nameless))
    }
}

/// A filter's verdict on each function of a profile.
pub(super) struct Verdicts(Option<Vec<bool>>);

impl Verdicts {
    pub fn new(scope: &Scope, filter: &Filter) -> Self {
        use rayon::prelude::*;
        let judge = |function| filter.admits_function(function, &scope.profile.files);
        Self(filter.needs_frames().then(|| scope.names.functions().par_iter().map(judge).collect()))
    }

    #[inline]
    pub fn admits(&self, frame: Frame) -> bool {
        self.0.as_ref().is_none_or(|verdicts| verdicts[frame.function.0 as usize])
    }
}
