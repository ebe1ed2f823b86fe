//! Standard output and error: the pager, colour, messages and progress.
//!
//! A pager owns the screen while it runs, so messages wait until it has ended, and progress stays hidden.

mod output;
mod progress;

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use output::Output;
pub use progress::Progress;

use super::{FromValue, Options};

/// The value of `--stdio-color`.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ColorChoice {
    /// On a terminal, unless `NO_COLOR` is set.
    #[default]
    Auto,
    /// In files and pipes too.
    Always,
    /// Nowhere.
    Never,
}

impl ColorChoice {
    /// The option that makes the choice.
    pub fn options() -> Options<Self> {
        Options::<Self>::new().value(
            "--stdio-color [WHEN]",
            "colour the text: always, never or auto",
            |s, when: Option<_>| *s = when.unwrap_or(Self::Always),
        )
    }
}

impl FromValue for ColorChoice {
    fn from_value(value: &OsStr) -> Result<Self> {
        match value.to_string_lossy().to_ascii_lowercase().as_str() {
            "auto" | "true" => Ok(Self::Auto),
            "always" => Ok(Self::Always),
            "never" | "false" => Ok(Self::Never),
            other => bail!("`{other}` is not `always`, `never` or `auto`"),
        }
    }
}

/// The user's side of a command. Clones share their state.
#[derive(Clone)]
pub struct Terminal(Arc<Shared>);

struct Shared {
    pager: Option<OsString>,
    quiet: AtomicBool,
    /// The messages that wait for the pager to end; `None` while none runs.
    held: Mutex<Option<String>>,
}

impl Terminal {
    /// `pager` is the shell command that shows output on a terminal.
    pub fn new(pager: Option<OsString>) -> Self {
        let pager = pager.filter(|pager| !pager.is_empty() && pager != "cat" && io::stdout().is_terminal());
        Self(Arc::new(Shared { pager, quiet: AtomicBool::new(false), held: Mutex::new(None) }))
    }

    /// Whether standard output is a terminal that can do more than print lines.
    pub fn is_interactive(&self) -> bool {
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    /// The columns and rows of the terminal that standard output goes to.
    pub fn size(&self) -> Option<(usize, usize)> {
        let size =
            rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0)?;
        Some((size.ws_col.into(), size.ws_row.into()))
    }

    /// Whether to colour standard output.
    pub fn color(&self, choice: ColorChoice) -> bool {
        match choice {
            ColorChoice::Auto => self.is_interactive() && std::env::var_os("NO_COLOR").is_none_or(|v| v.is_empty()),
            explicit => explicit == ColorChoice::Always,
        }
    }

    /// Standard output, through the pager if there is one. The pager starts with the first write.
    pub fn output(&self) -> Result<Output> {
        Output::new(self.clone(), self.0.pager.clone())
    }

    /// Standard output, for what is no text or must not wait for a key.
    pub fn unpaged_output(&self) -> Result<Output> {
        Output::new(self.clone(), None)
    }

    /// Shows a command's whole output.
    pub fn print(&self, text: &str) -> Result<ExitCode> {
        let mut output = self.output()?;
        output.write_all(text.as_bytes()).context("cannot write the output")?;
        output.finish()?;
        Ok(ExitCode::SUCCESS)
    }

    /// Silences notes, warnings and progress, for `--quiet`.
    pub fn set_quiet(&self, quiet: bool) {
        self.0.quiet.store(quiet, Ordering::Relaxed);
    }

    /// Tells the user something that helps to read or improve the result.
    pub fn note(&self, text: impl Display) {
        self.say(format_args!("note: {text}"));
    }

    /// Tells the user that the result is incomplete, or not what was asked for.
    pub fn warn(&self, text: impl Display) {
        self.say(format_args!("warning: {text}"));
    }

    /// Writes a line to standard error, unless quiet.
    pub fn say(&self, text: impl Display) {
        if self.0.quiet.load(Ordering::Relaxed) {
            return;
        }
        let line = format!("{}\n", printable(&text.to_string()));
        match &mut *self.held() {
            Some(held) => held.push_str(&line),
            None => drop(io::stderr().write_all(line.as_bytes())),
        }
    }

    /// Shows progress towards `total` (if known), once the work has taken half a second, until the result is dropped.
    pub fn progress(&self, label: &str, total: Option<u64>) -> Progress {
        if self.0.quiet.load(Ordering::Relaxed) || !io::stderr().is_terminal() || self.held().is_some() {
            return Progress::default();
        }
        Progress::start(self.clone(), label, total)
    }

    /// Keeps messages and progress off a screen that something else draws on, until the result is dropped.
    pub fn hold(&self) -> Hold {
        self.held().get_or_insert_default();
        Hold(self.clone())
    }

    fn release(&self) {
        let held = self.held().take().unwrap_or_default();
        let _ = io::stderr().write_all(held.as_bytes());
    }

    fn held(&self) -> MutexGuard<'_, Option<String>> {
        self.0.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// See [`Terminal::hold`].
pub struct Hold(Terminal);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.release();
    }
}

/// A standard stream as a file, which has no lock and no buffer.
pub fn as_file(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

/// Whether a standard stream is a pipe.
pub fn is_pipe(stream: impl AsFd) -> bool {
    as_file(stream).and_then(|file| file.metadata()).is_ok_and(|about| about.file_type().is_fifo())
}

/// A message with its control characters escaped, but for line ends and tabs, since it may quote a recording.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
