//! Standard output, which may go through a pager.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use super::{Terminal, as_file};

/// Writes of at least this size go out without a copy.
const BUFFER_SIZE: usize = 32 << 10;

/// Buffered standard output. End it with [`Output::finish`], which reports a failed write.
pub struct Output {
    terminal: Terminal,
    /// `None` only while this is dropped.
    writer: Option<BufWriter<File>>,
    pending_pager: Option<OsString>,
    pager: Option<Child>,
}

fn buffered(descriptor: OwnedFd) -> BufWriter<File> {
    BufWriter::with_capacity(BUFFER_SIZE, File::from(descriptor))
}

impl Output {
    pub(super) fn new(terminal: Terminal, pending_pager: Option<OsString>) -> Result<Self> {
        let stdout = as_file(io::stdout()).context("cannot use standard output")?;
        Ok(Self { terminal, writer: Some(buffered(stdout.into())), pending_pager, pager: None })
    }

    /// Writes what is left, and waits until the user leaves the pager.
    pub fn finish(mut self) -> Result<()> {
        self.flush().context("cannot write the output")
    }

    fn writer(&mut self) -> &mut BufWriter<File> {
        if let Some(pager) = self.pending_pager.take() {
            self.start_pager(&pager);
        }
        self.writer.as_mut().expect("a writer until the drop")
    }

    /// A pager that is not installed gives way to `cat`, so that the output is never lost.
    fn start_pager(&mut self, pager: &OsStr) {
        let mut script = OsString::from("{ ");
        script.extend([pager, OsStr::new("\n} || { [ $? -eq 127 ] && cat; }")]);
        let mut command = Command::new("sh");
        command.arg("-c").arg(script).stdin(Stdio::piped());
        if std::env::var_os("LESS").is_none() {
            command.env("LESS", "FRSX");
        }
        let Ok(mut child) = command.spawn() else { return };
        self.writer = child.stdin.take().map(|stdin| buffered(stdin.into()));
        self.pager = Some(child);
        self.terminal.held().get_or_insert_default();
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer().write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.as_mut().map_or(Ok(()), Write::flush)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.writer = None;
        if let Some(mut pager) = self.pager.take() {
            let _ = pager.wait();
            self.terminal.release();
        }
    }
}
