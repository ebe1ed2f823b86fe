//! Code that a runtime made while it ran, as its `perf-PID.map` or its jitdump describes it.
//!
//! Runtimes reuse addresses. Of the functions that cover one, the last to be announced before a sample is the one
//! that ran. A map has no times, so there the last line wins.

mod dump;
mod elf;
mod index;
mod map;

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::file::{open_regular, read_at_most, under};
use crate::{Arch, BuildId, CacheFile, Locator, Missing, Reason};
use index::Index;

/// The jitdump of a server that has run for days reaches a few gigabytes.
const LARGEST_FILE: u64 = 16 << 30;

/// The functions of one process. Addresses are the process's own.
pub struct JitCode {
    /// The whole file. It is read and not mapped, since the runtime may still be writing it.
    bytes: Vec<u8>,
    /// In the order of their times.
    loads: Vec<Load>,
    index: Index,
    dump: Option<dump::Details>,
}

#[derive(Clone)]
struct Load {
    start: u64,
    size: u64,
    time: u64,
    name: Range<usize>,
    /// Which of a jitdump's bodies has its code and lines.
    body: usize,
}

/// One function at one address. A function that moves is a new one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JitFunction<'a> {
    /// Identifies it within its [`JitCode`].
    pub index: usize,
    /// Its first byte.
    pub start: u64,
    /// Its length.
    pub size: u64,
    /// When it got its address; zero in a map.
    pub time: u64,
    /// What the runtime calls it.
    pub name: Cow<'a, str>,
}

/// A place in the source of a JIT function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JitLine<'a> {
    /// The source file, as the runtime names it.
    pub file: Cow<'a, str>,
    /// The line, from 1.
    pub line: u32,
}

impl Locator {
    /// The `/tmp/perf-PID.map` of a process. With `recorded_here`, one that still runs in a container is found too.
    pub fn jit_map(&self, pid: u32, recorded_here: bool) -> Result<JitCode, Missing> {
        let name = |pid| format!("/tmp/perf-{pid}.map");
        let contained =
            self.inner_pid(pid).filter(|_| recorded_here).map(|inner| self.seen_by(pid, name(inner).as_ref()));
        let roots = self.settings.symfs.iter().chain([&self.settings.system_root]);
        let paths = contained.into_iter().chain(roots.map(|root| under(root, name(pid).as_ref())));
        let bytes = self.read_trusted(paths, Reason::NoJitMap).map_err(|reason| reason.at(name(pid)))?;
        Ok(JitCode::from_map(bytes))
    }

    /// The jitdump that a process mapped from `path`. Give `pid` if the process ran on this host.
    pub fn jit_dump(&self, path: &Path, pid: Option<u32>) -> Result<JitCode, Missing> {
        let paths = [self.on_recording_machine(path)].into_iter().chain(pid.map(|pid| self.seen_by(pid, path)));
        self.read_trusted(paths, Reason::NotFound).and_then(JitCode::from_dump).map_err(|reason| reason.at(path))
    }

    /// The map or jitdump that an archive brought under this id.
    pub fn archived_jit_code(&self, id: &BuildId, is_dump: bool) -> Option<JitCode> {
        self.read_cached(id, CacheFile::Jit, |path| {
            let bytes = self.read_trusted([path.into()].into_iter(), Reason::NotFound)?;
            if is_dump { JitCode::from_dump(bytes) } else { Ok(JitCode::from_map(bytes)) }
        })
    }

    /// The id that a running process has in its own namespace.
    fn inner_pid(&self, pid: u32) -> Option<u32> {
        let status = std::fs::read(self.settings.system_root.join(format!("proc/{pid}/status"))).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("NStgid:"))?.split_whitespace().next_back()?.parse().ok()
    }

    /// Reads the first file that exists. Anybody can put one in `/tmp`, so it must be the user's or root's.
    fn read_trusted(&self, paths: impl Iterator<Item = PathBuf>, absent: Reason) -> Result<Vec<u8>, Reason> {
        let file = open_regular(&paths.into_iter().find(|path| path.exists()).ok_or(absent)?)?;
        if !self.settings.force && !is_trusted(&file)? {
            return Err(Reason::OtherOwner);
        }
        read_at_most(&file, LARGEST_FILE).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => {
                Reason::OverLimit { cause: error.to_string(), remedy: "restart the runtime, and record sooner" }
            }
            _ => error.into(),
        })
    }
}

#[cfg(unix)]
fn is_trusted(file: &File) -> io::Result<bool> {
    let owner = std::os::unix::fs::MetadataExt::uid(&file.metadata()?);
    Ok(owner == 0 || owner == rustix::process::geteuid().as_raw())
}

#[cfg(not(unix))]
fn is_trusted(_: &File) -> io::Result<bool> {
    Ok(true)
}

impl JitCode {
    /// Whether a mapping of this file announces a jitdump: `jit-PID.dump`, with or without more after the id.
    pub fn is_dump_path(path: &Path) -> bool {
        let middle = path.file_name().and_then(|name| name.to_str()?.strip_prefix("jit-")?.strip_suffix(".dump"));
        middle.is_some_and(|middle| middle.starts_with(|c: char| c.is_ascii_digit()))
    }

    /// Reads the text of a map. Lines of any other form are passed over.
    pub fn from_map(bytes: Vec<u8>) -> Self {
        Self::new(map::parse(&bytes), bytes, None)
    }

    /// Reads a jitdump, up to its last whole record.
    pub fn from_dump(bytes: Vec<u8>) -> Result<Self, Reason> {
        let (loads, details) = dump::parse(&bytes).ok_or_else(|| Reason::Malformed("not a jitdump".into()))?;
        Ok(Self::new(loads, bytes, Some(details)))
    }

    fn new(mut loads: Vec<Load>, bytes: Vec<u8>, dump: Option<dump::Details>) -> Self {
        // Threads write their records in whatever order they get the file.
        loads.sort_by_key(|load| load.time);
        Self { index: Index::new(&loads), bytes, loads, dump }
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The function that was at an address at a time. `u64::MAX` asks for the last one there.
    pub fn function_at(&self, address: u64, time: u64) -> Option<JitFunction<'_>> {
        self.function(self.index_at(address, time)?)
    }

    /// That function's index, which is quicker to find.
    pub fn index_at(&self, address: u64, time: u64) -> Option<usize> {
        self.index.last_covering(&self.loads, address, time)
    }

    /// The function with an index.
    pub fn function(&self, index: usize) -> Option<JitFunction<'_>> {
        let Load { start, size, time, ref name, .. } = *self.loads.get(index)?;
        Some(JitFunction { index, start, size, time, name: String::from_utf8_lossy(&self.bytes[name.clone()]) })
    }

    /// All functions, in the order of their times.
    pub fn functions(&self) -> impl Iterator<Item = JitFunction<'_>> {
        (0..self.loads.len()).filter_map(|index| self.function(index))
    }

    /// The source of the instruction at an address in a function. Only a jitdump can tell.
    pub fn line_at(&self, function: &JitFunction<'_>, address: u64) -> Option<JitLine<'_>> {
        let body = self.loads.get(function.index)?.body;
        self.dump.as_ref()?.line_at(&self.bytes, body, address.checked_sub(function.start)?)
    }

    /// A function's instructions. Only a jitdump has them.
    pub fn code(&self, function: &JitFunction<'_>) -> Option<&[u8]> {
        self.dump.as_ref()?.code(&self.bytes, self.loads.get(function.index)?.body)
    }

    /// The instruction set of a jitdump's code.
    pub fn arch(&self) -> Option<Arch> {
        self.dump.as_ref().map(|dump| dump.arch)
    }

    /// Whether times count the processor's cycles, and not nanoseconds of the monotonic clock.
    pub fn counts_cycles(&self) -> bool {
        self.dump.as_ref().is_some_and(|dump| dump.counts_cycles)
    }

    /// When a jitdump was opened, on the clock of its functions. V8 puts the time of day into the header, so a time
    /// that is not shortly before the first function's gives way to that.
    pub fn created(&self) -> u64 {
        const MINUTE: u64 = 60_000_000_000;
        let first = self.functions().next().map_or(0, |function| function.time);
        let stated = self.dump.as_ref().map(|dump| dump.created);
        stated.filter(|stated| (first.saturating_sub(MINUTE)..=first).contains(stated)).unwrap_or(first)
    }
}
