//! Catches signals while measuring, and makes them something to poll for.
//!
//! Handlers belong to the process, so their state is static, and one [`Signals`] exists at a time.

use std::ffi::c_void;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR2, SIGXFSZ};
use rustix::event::{EventfdFlags, eventfd};

/// A caught `SIGXFSZ` turns the limit on file size into an error that can be reported.
const CAUGHT: [i32; 6] = [SIGINT, SIGTERM, SIGHUP, SIGCHLD, SIGUSR2, SIGXFSZ];

/// A bit for each signal that has come and has not been taken.
static PENDING: AtomicU64 = AtomicU64::new(0);
static FROM_KEYBOARD: AtomicBool = AtomicBool::new(false);
/// Never closed, as a handler may be running on another thread.
static WAKER: OnceLock<OwnedFd> = OnceLock::new();

extern "C" fn handle(signal: i32, info: *mut libc::siginfo_t, _: *mut c_void) {
    PENDING.fetch_or(1 << signal, Ordering::SeqCst);
    // SAFETY: the kernel passes a valid `info`. `write` may be called in a handler, which must keep `errno`.
    unsafe {
        if signal == SIGINT {
            FROM_KEYBOARD.store((*info).si_code == libc::SI_KERNEL, Ordering::SeqCst);
        }
        let errno = *libc::__errno_location();
        if let Some(waker) = WAKER.get() {
            libc::write(waker.as_raw_fd(), 1u64.to_ne_bytes().as_ptr().cast(), 8);
        }
        *libc::__errno_location() = errno;
    }
}

/// The handlers, until this is dropped.
pub struct Signals {
    previous: Vec<(i32, libc::sigaction)>,
    waker: BorrowedFd<'static>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let fresh = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let waker = WAKER.get_or_init(|| fresh).as_fd();
        PENDING.store(0, Ordering::SeqCst);
        let install = |signal| {
            // SAFETY: zeros are a valid `sigaction`, and `handle` has the signature that `SA_SIGINFO` implies.
            unsafe {
                let (mut action, mut previous): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NOCLDSTOP;
                libc::sigaction(signal, std::ptr::null(), &mut previous);
                // Under nohup, a hang-up is meant to change nothing.
                if signal != SIGHUP || previous.sa_sigaction != libc::SIG_IGN {
                    libc::sigaction(signal, &action, std::ptr::null_mut());
                }
                (signal, previous)
            }
        };
        Ok(Self { previous: CAUGHT.map(install).into(), waker })
    }

    /// Puts back what was there before. This may be called between `fork` and `exec`.
    pub fn restore(&self) {
        for (signal, action) in &self.previous {
            // SAFETY: the action is one that the kernel gave us.
            unsafe { libc::sigaction(*signal, action, std::ptr::null_mut()) };
        }
    }

    /// Becomes readable with each signal, until [`Self::rearm`].
    pub fn waker(&self) -> BorrowedFd<'static> {
        self.waker
    }

    /// Call this before taking signals, so that none goes unnoticed.
    pub fn rearm(&self) {
        let _ = rustix::io::read(self.waker, &mut [0; 8]);
    }

    /// Whether `signal` has come since it was last taken.
    pub fn take(&self, signal: i32) -> bool {
        PENDING.fetch_and(!(1 << signal), Ordering::SeqCst) & 1 << signal != 0
    }

    /// The signal that asks to stop, if one has come.
    pub fn take_stop(&self) -> Option<i32> {
        [SIGINT, SIGTERM, SIGHUP].into_iter().find(|&signal| self.take(signal))
    }

    /// Whether the last `SIGINT` was a Ctrl-C, which the workload got too.
    pub fn came_from_keyboard(&self) -> bool {
        FROM_KEYBOARD.load(Ordering::SeqCst)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.restore();
    }
}

/// Ends this process by a signal, so that its parent sees why.
pub fn die_by(signal: i32) {
    // SAFETY: neither call takes a pointer.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
