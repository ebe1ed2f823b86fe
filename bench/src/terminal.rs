//! A program on a pseudo-terminal of its own.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::pty::{OpenptFlags, grantpt, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tempfile::TempDir;

use crate::measure::isolated;

const SIZE: Winsize = Winsize { ws_col: 200, ws_row: 50, ws_xpixel: 0, ws_ypixel: 0 };
const END_OF_FRAME: &str = "\x1b[?2026l";

/// The program is killed with this value.
pub struct Terminal {
    program: Child,
    master: File,
    _home: TempDir,
}

impl Terminal {
    pub fn start(program: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let (master, home) = (openpt(flags)?, tempfile::tempdir()?);
        grantpt(&master).and_then(|()| unlockpt(&master)).and_then(|()| tcsetwinsize(&master, SIZE))?;
        let slave = File::from(ioctl_tiocgptpeer(&master, flags)?);
        let mut setsid = isolated("setsid".as_ref(), home.path());
        setsid.arg("--ctty").arg(program).args(arguments).env("TERM", "xterm-256color");
        let program = setsid.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave).spawn();
        Ok(Self { program: program.context("cannot run setsid")?, master: master.into(), _home: home })
    }

    pub fn pid(&self) -> u32 {
        self.program.id()
    }

    /// Sends keys, and returns the time until a frame has ended that holds `mark`.
    pub fn time(&mut self, keys: &str, mark: &str) -> Result<Duration> {
        let (start, mut seen, mut piece) = (Instant::now(), Vec::new(), [0; 1 << 16]);
        self.master.write_all(keys.as_bytes())?;
        while !(seen.ends_with(END_OF_FRAME.as_bytes()) && String::from_utf8_lossy(&seen).contains(mark)) {
            let count = self.master.read(&mut piece).with_context(|| String::from_utf8_lossy(&seen).into_owned())?;
            seen.extend(&piece[..count]);
        }
        Ok(start.elapsed())
    }

    /// Throws away what has been drawn so far.
    pub fn drain(&mut self) -> Result<()> {
        let unread = rustix::io::ioctl_fionread(&self.master)?;
        Ok(self.master.read_exact(&mut vec![0; unread as usize])?)
    }

    /// Throws away all that will be drawn.
    pub fn ignore_output(&self) -> Result<()> {
        let mut master = self.master.try_clone()?;
        std::thread::spawn(move || io::copy(&mut master, &mut io::sink()));
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.program.kill().and_then(|()| self.program.wait());
    }
}
