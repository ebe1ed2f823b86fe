//! One open event: the system call and its ioctls, as perf_event_open(2) describes them.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP};
use perf_event_open_sys::{ioctls, perf_event_open};
use perfx_data::Attr;
use rustix::io::{Errno, Result};

/// What a counter watches: a thread anywhere, a thread on one CPU, or all that runs on one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub thread: Option<i32>,
    pub cpu: Option<u32>,
}

#[derive(Debug)]
pub struct Counter(OwnedFd);

fn check(result: i32) -> Result<i32> {
    match result {
        0.. => Ok(result),
        _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}

impl Counter {
    pub fn open(attr: &Attr, site: Site, leader: Option<&Self>, cgroup: Option<BorrowedFd>) -> Result<Self> {
        let mut attr = Attr { size: attr.smallest_size() as u32, ..*attr };
        let (pid, flags) = match cgroup {
            Some(cgroup) => (cgroup.as_raw_fd(), PERF_FLAG_FD_CLOEXEC | PERF_FLAG_PID_CGROUP),
            None => (site.thread.unwrap_or(-1), PERF_FLAG_FD_CLOEXEC),
        };
        let (cpu, leader) = (site.cpu.map_or(-1, |cpu| cpu as i32), leader.map_or(-1, Self::raw));
        // SAFETY: `Attr` has the kernel's layout, and the kernel touches only the `size` bytes that it states.
        let descriptor = check(unsafe { perf_event_open((&raw mut attr).cast(), pid, cpu, leader, flags.into()) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor) }))
    }

    fn raw(&self) -> i32 {
        self.0.as_raw_fd()
    }

    /// Starts or stops it, with the counters that were inherited from it.
    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the request takes no pointer.
        check(unsafe { request(self.raw(), 0) }).map(drop)
    }

    /// Keeps the kernel from writing to its ring, or lets it again.
    pub fn set_paused(&self, paused: bool) -> Result<()> {
        // SAFETY: the request takes no pointer.
        check(unsafe { ioctls::PAUSE_OUTPUT(self.raw(), paused.into()) }).map(drop)
    }

    /// Sends its records to the ring of another counter.
    pub fn redirect(&self, owner: &Self) -> Result<()> {
        // SAFETY: the request takes no pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.raw(), owner.raw()) }).map(drop)
    }

    pub fn set_filter(&self, filter: &CStr) -> Result<()> {
        // SAFETY: the kernel only reads the string, up to its NUL.
        check(unsafe { ioctls::SET_FILTER(self.raw(), filter.as_ptr().cast_mut()) }).map(drop)
    }

    /// The number that its records carry.
    pub fn id(&self) -> Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one `u64`.
        check(unsafe { ioctls::ID(self.raw(), &mut id) }).map(|_| id)
    }

    /// Fills `words` with a `struct read_format`, and returns the part that it takes.
    pub fn read<'a>(&self, words: &'a mut [u64]) -> Result<&'a [u64]> {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(words);
        let length = rustix::io::read(&self.0, bytes)?;
        Ok(&words[..length / 8])
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
