//! The command that is measured: a child that waits before its `exec`, so that counters can attach to it first.

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::signals::Signals;

/// How a workload ended, and the CPU time that it and its children took.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub user: Duration,
    pub system: Duration,
}

pub struct Workload {
    pub pid: i32,
    program: OsString,
    /// A byte lets the child go on. If this is closed instead, the child ends without running anything.
    go: Option<PipeWriter>,
    /// Closed by a successful `exec`; otherwise it carries the error number.
    failure: PipeReader,
    exit: Option<Exit>,
}

impl Workload {
    /// Forks the child. It gets the signal actions and the limit on open files that we were started with.
    pub fn prepare(
        command: &[OsString],
        output_to_stderr: bool,
        signals: &Signals,
        open_files: Rlimit,
    ) -> Result<Self> {
        let words: Vec<_> = command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?;
        let argv: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
        let ((mut wait, go), (failure, mut report)) = (io::pipe()?, io::pipe()?);
        // SAFETY: the child makes only system calls and `execvp`, none of which allocates or locks, and never returns.
        // `argv` is a list of strings that ends in null.
        let pid = unsafe {
            let pid = libc::fork();
            if pid == 0 {
                signals.restore();
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                let _ = setrlimit(Resource::Nofile, open_files);
                libc::close(go.as_raw_fd());
                if output_to_stderr {
                    libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
                }
                if wait.read_exact(&mut [0]).is_ok() {
                    libc::execvp(argv[0], argv.as_ptr());
                    let _ = report.write_all(&io::Error::last_os_error().raw_os_error().unwrap_or(0).to_ne_bytes());
                }
                libc::_exit(127);
            }
            pid
        };
        if pid < 0 {
            return Err(io::Error::last_os_error()).context("cannot start a process");
        }
        Ok(Self { pid, program: command[0].clone(), go: Some(go), failure, exit: None })
    }

    /// Lets the child run the command, and fails if it cannot.
    pub fn start(&mut self) -> Result<()> {
        // If a signal has ended the child, its status tells.
        let _ = self.go.take().map(|mut go| go.write_all(&[1]));
        let mut number = [0; 4];
        match self.failure.read_exact(&mut number) {
            Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(number)))
                .with_context(|| format!("cannot run `{}`", self.program.display())),
            Err(_) => Ok(()),
        }
    }

    /// How it ended, if it has.
    pub fn exit(&mut self) -> Option<Exit> {
        if self.exit.is_none() {
            let mut status = 0;
            // SAFETY: zeros are a valid `rusage`, and `wait4` only fills what it is given.
            let (ended, usage) = unsafe {
                let mut usage: libc::rusage = std::mem::zeroed();
                (libc::wait4(self.pid, &mut status, libc::WNOHANG, &mut usage) == self.pid, usage)
            };
            let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
            self.exit = ended.then(|| Exit {
                status: ExitStatus::from_raw(status),
                user: time(usage.ru_utime),
                system: time(usage.ru_stime),
            });
        }
        self.exit
    }

    /// Asks it to end, unless it has.
    pub fn terminate(&mut self) {
        if self.exit().is_none() {
            // SAFETY: the call takes no pointer, and the id is still our child's, as it has not been waited for.
            unsafe { libc::kill(self.pid, libc::SIGTERM) };
        }
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.terminate();
    }
}
