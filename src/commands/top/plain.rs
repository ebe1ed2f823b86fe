//! `top --stdio`: the table as text, printed again at each refresh.

use std::io::{Write, stdin, stdout};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Instant;

use anyhow::Result;
use perfx_data::CpuMode;
use perfx_record::Ending;
use perfx_view::top::{Limits, Watched, page};
use perfx_view::tui::{Document, Feed, Source};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};

use super::feed::{Ended, Sampled};
use crate::cli::{ColorChoice, Context, FromValue, Options};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// The lines of a table that goes to no terminal.
const PLAIN_LINES: usize = 20;
const KEYS: &str =
    "d delay, e rows, f count floor, s annotate, S stop that, F its floor, K kernel, U user, z zero, q quit";

/// The options that only the text has.
#[derive(Default)]
pub struct Settings {
    limits: Limits,
    symbol: Option<String>,
}

impl Settings {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .value("-E, --entries=N", "with --stdio, the most rows", |s, count| s.limits.rows = Some(count))
            .value("-f, --count-filter=N", "with --stdio, only rows with so many samples", |s, count| {
                s.limits.least_samples = count
            })
            .value("--sym-annotate=FUNCTION", "with --stdio, show its hot instructions", |s, name| {
                s.symbol = Some(name)
            })
    }

    pub fn is_default(&self) -> bool {
        self.limits == Limits::default() && self.symbol.is_none()
    }
}

enum News {
    Typed(u8),
    Ended(Result<Ending>),
}

/// A terminal that hands over each key at once and does not echo it, until this is dropped.
struct Keyboard(Termios);

impl Keyboard {
    /// `None` if standard input is not a terminal that is ours to read.
    fn open(news: Sender<News>) -> Option<Self> {
        rustix::termios::tcgetpgrp(stdin()).ok().filter(|&group| group == rustix::process::getpgrp())?;
        let usual = tcgetattr(stdin()).ok()?;
        let mut direct = usual.clone();
        direct.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO);
        direct.special_codes[SpecialCodeIndex::VMIN] = 1;
        // The recorder does not catch the signal of Ctrl-\, which would leave the terminal like this.
        direct.special_codes[SpecialCodeIndex::VQUIT] = 0;
        crate::cli::restore_on_lost_pages(usual.clone());
        tcsetattr(stdin(), OptionalActions::Now, &direct).ok()?;
        let keys = || std::io::Read::bytes(stdin().lock()).map_while(Result::ok);
        std::thread::spawn(move || keys().try_for_each(|key| news.send(News::Typed(key))).is_ok());
        Some(Self(usual))
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}

struct Printer<'a> {
    document: Document,
    feed: &'a Sampled,
    settings: Settings,
    context: &'a Context,
    /// The key whose value is being typed, and what there is of that.
    question: Option<(u8, Vec<u8>)>,
    /// Stands below the table.
    remark: String,
}

/// Prints until the user leaves, or there is nothing left to sample.
pub fn run(
    mut document: Document,
    feed: &Sampled,
    ended: Ended,
    settings: Settings,
    context: &Context,
) -> Result<ExitCode> {
    let (sender, news) = mpsc::channel();
    let _keyboard = Keyboard::open(sender.clone());
    std::thread::spawn(move || ended.iter().try_for_each(|ending| sender.send(News::Ended(ending))).is_ok());
    (document.style.quiet, document.style.color) = (true, context.terminal.color(ColorChoice::Auto));
    let mut printer = Printer { document, feed, settings, context, question: None, remark: String::new() };
    let mut due = Instant::now() + feed.interval();
    loop {
        match news.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(News::Typed(b'q' | b'Q')) if printer.question.is_none() => break,
            Ok(News::Typed(key)) => printer.press(key),
            Ok(News::Ended(ending)) => {
                feed.refresh();
                ending.and_then(|_| printer.print())?;
                break;
            }
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                feed.refresh();
                due = Instant::now() + feed.interval();
            }
        }
        printer.print()?;
    }
    feed.notes().into_iter().for_each(|note| context.terminal.note(note));
    Ok(ExitCode::SUCCESS)
}

impl Printer<'_> {
    fn print(&self) -> Result<()> {
        let is_screen = self.context.terminal.is_interactive();
        let (width, height) = self.context.terminal.size().unzip();
        let Settings { limits, symbol } = &self.settings;
        let rows = limits.rows.or(height.is_none().then_some(PLAIN_LINES));
        let watched =
            Watched { limits: Limits { rows, ..*limits }, symbol: symbol.as_deref(), width: width.unwrap_or(80) };
        let text = page(&self.document, watched)?;
        // The last character of a row that is cut lands in the last column, and is erased there.
        let line_end: &[u8] = if is_screen { b"\x1b[K\n" } else { b"\n" };
        let lines = text
            .split_inclusive(|&byte| byte == b'\n')
            .take(height.map_or(usize::MAX, |height| height.saturating_sub(2)))
            .flat_map(|line| [line.strip_suffix(b"\n").unwrap_or(line), line_end]);
        let lines = Vec::from_iter(lines).concat();
        let typed = self.question.as_ref().map(|(_, typed)| String::from_utf8_lossy(typed)).unwrap_or_default();
        // Long rows are cut, since they would push the top off the screen.
        let (start, end) = if is_screen { (format!("{CLEAR_SCREEN}\x1b[?7l"), "\x1b[?7h") } else { Default::default() };
        let foot = format!("{end}\n{}{}", self.remark, crate::cli::printable(&typed));
        let mut out = stdout().lock();
        out.write_all(&[start.as_bytes(), &lines, foot.as_bytes()].concat())?;
        Ok(out.flush()?)
    }

    fn press(&mut self, key: u8) {
        match (self.question.take(), key) {
            (Some((question, typed)), b'\n' | b'\r') => {
                let answered = self.answer(question, String::from_utf8_lossy(&typed).trim());
                self.remark = answered.map_or_else(|error| format!("{error:#}"), |()| String::new());
            }
            (Some((question, mut typed)), _) => {
                if matches!(key, 0x7f | 0x08) {
                    _ = typed.pop()
                } else {
                    typed.push(key)
                }
                self.question = Some((question, typed));
            }
            (None, _) => self.remark = self.obey(key).into(),
        }
    }

    /// Returns what to say below the table.
    fn obey(&mut self, key: u8) -> &'static str {
        let question = match key {
            b'd' => "Seconds between refreshes: ",
            b'e' => "Most rows: ",
            b'f' => "Least samples in a row: ",
            b'F' => "Least percentage of an annotated instruction: ",
            b's' => "Function to annotate: ",
            _ => "",
        };
        match key {
            _ if !question.is_empty() => self.question = Some((key, Vec::new())),
            b'S' => self.settings.symbol = None,
            b'K' => self.toggle(CpuMode::Kernel),
            b'U' => self.toggle(CpuMode::User),
            b'z' => self.feed.toggle_zero(),
            _ => return KEYS,
        }
        question
    }

    fn toggle(&mut self, mode: CpuMode) {
        let filter = &mut self.document.query.filter;
        match filter.hidden_modes.iter().position(|&other| other == mode) {
            Some(index) => _ = filter.hidden_modes.remove(index),
            None => filter.hidden_modes.push(mode),
        }
        filter.relative = true;
    }

    fn answer(&mut self, question: u8, text: &str) -> Result<()> {
        let limits = &mut self.settings.limits;
        match question {
            _ if text.is_empty() => {}
            b'd' => self.feed.set_delay(super::delay(f64::from_value(text.as_ref())?)?),
            b'e' => limits.rows = Some(usize::from_value(text.as_ref())?),
            b'f' => limits.least_samples = u64::from_value(text.as_ref())?,
            b'F' => limits.least_percent = f64::from_value(text.as_ref())?,
            _ => self.settings.symbol = Some(text.into()),
        }
        Ok(())
    }
}
