//! Keeps the recorder alive when a program that it has mapped is overwritten in place, as `cp` does.
//!
//! Reading a mapping beyond the end of its file raises `SIGBUS`. The handler puts a page of zeros there, in which the
//! unwinder finds no rules. So a few stacks are cut, and the recording goes on.

use std::ffi::{c_int, c_void};

/// The handler is in place for as long as this lives. It holds the one before.
pub struct ShrinkingFiles(libc::sigaction);

impl ShrinkingFiles {
    pub fn tolerate() -> Self {
        // SAFETY: all zeros are a valid `sigaction`, and the handler only makes system calls.
        unsafe {
            let [mut action, mut before]: [libc::sigaction; 2] = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (map_zeros as *const () as usize, libc::SA_SIGINFO);
            libc::sigaction(libc::SIGBUS, &action, &mut before);
            Self(before)
        }
    }
}

impl Drop for ShrinkingFiles {
    fn drop(&mut self) {
        // SAFETY: this is the action that the kernel gave out.
        unsafe { libc::sigaction(libc::SIGBUS, &self.0, std::ptr::null_mut()) };
    }
}

extern "C" fn map_zeros(signal: c_int, about: *mut libc::siginfo_t, _: *mut c_void) {
    let (size, flags) = (rustix::param::page_size(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED);
    // SAFETY: the kernel passes a valid `siginfo_t`. The page that is replaced has no contents any more.
    unsafe {
        let page = (*about).si_addr().map_addr(|address| address & !(size - 1));
        if (*about).si_code != libc::BUS_ADRERR || libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) != page {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
