//! Standard output and error: the pager, colour, messages and progress.
//!
//! A pager owns the screen while it runs, so messages wait until it has ended, and progress stays hidden.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::value::FromValue;

/// Writes of at least this size go out without a copy.
const BUFFER_SIZE: usize = 64 << 10;
const PROGRESS_DELAY: Duration = Duration::from_millis(500);
const PROGRESS_TICK: Duration = Duration::from_millis(100);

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

    /// Whether to colour standard output.
    pub fn color(&self, choice: ColorChoice) -> bool {
        match choice {
            ColorChoice::Auto => self.is_interactive() && std::env::var_os("NO_COLOR").is_none_or(|v| v.is_empty()),
            explicit => explicit == ColorChoice::Always,
        }
    }

    /// Standard output, through the pager if there is one. The pager starts with the first write.
    pub fn output(&self) -> Result<Output> {
        let mut output = self.unpaged_output()?;
        output.pending_pager = self.0.pager.clone();
        Ok(output)
    }

    /// Standard output, for what is no text or must not wait for a key.
    pub fn unpaged_output(&self) -> Result<Output> {
        let stdout = io::stdout().as_fd().try_clone_to_owned().context("cannot use standard output")?;
        Ok(Output { terminal: self.clone(), writer: Some(buffered(stdout)), pending_pager: None, pager: None })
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
            return Progress(None);
        }
        let template = if total.is_some() { "{msg} {wide_bar} {percent:>3}%" } else { "{msg} {spinner} {elapsed}" };
        let style = ProgressStyle::with_template(template).expect("a valid template");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_message(printable(label).into_owned());
        let (stop, stopped) = mpsc::channel::<()>();
        let (shown, terminal) = (bar.clone(), self.clone());
        let drawer = std::thread::spawn(move || {
            let goes_on =
                |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout) && terminal.held().is_none();
            if goes_on(PROGRESS_DELAY) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on(PROGRESS_TICK) {
                    shown.tick();
                }
            }
            shown.finish_and_clear();
        });
        Progress(Some(Drawn { bar, stop, drawer }))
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

/// A measure of long work, which any thread may advance.
pub struct Progress(Option<Drawn>);

struct Drawn {
    bar: ProgressBar,
    stop: mpsc::Sender<()>,
    drawer: JoinHandle<()>,
}

impl Progress {
    /// Counts `amount` more units as done.
    pub fn advance(&self, amount: u64) {
        if let Some(drawn) = &self.0 {
            drawn.bar.inc(amount);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(Drawn { stop, drawer, .. }) = self.0.take() {
            drop(stop);
            let _ = drawer.join();
        }
    }
}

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

/// A message with its control characters escaped, but for line ends and tabs, since it may quote a recording.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
