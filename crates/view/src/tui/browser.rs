//! The stack of screens, and the order in which input reaches them.
//!
//! A key that comes while the user waits for a result is held back until that is there, so that keys typed ahead act on
//! what the user would have seen. Typing, leaving and Ctrl-C never wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Result;
use perfx_data::EventId;
use perfx_profile::query::{Scope, Subject};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint;

use super::canvas::{Canvas, Target, Targets};
use super::code::Code;
use super::layout::{Layout, WantedType};
use super::overlay::{Outcome, Overlay};
use super::report::Report;
use super::screen::{Legend, Request, Screen, Shell};
use super::task::{Task, lone_thread};
use super::{Document, Shelf, chrome, theme};

/// A wait that is shorter shows no spinner.
const PATIENCE: Duration = Duration::from_millis(60);

/// For this long, a screen that has nothing yet leaves the one before it in view, so that nothing flashes.
const LINGERING: Duration = Duration::from_millis(400);

/// What the user does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// A character, or a name such as `Enter`, `Shift-Tab`, `PgDn`, `Ctrl-C` or `Wheel-Up`.
    Key(String),
    /// The left button, at a column and a row.
    Click(u16, u16),
    /// The right button.
    MenuClick(u16, u16),
}

/// What wakes the thread that draws.
pub enum Message {
    Input(Input),
    /// A task has ended, or the terminal has changed its size.
    Wake,
    Signal(i32),
    /// The terminal or the feed has failed.
    Failure(anyhow::Error),
}

/// Picks functions of a profile, for each group of events.
pub type Choose = dyn Fn(&Scope) -> Result<Vec<(Vec<EventId>, Vec<Subject>)>> + Send + Sync;

/// The first screen.
pub enum Start {
    /// The table.
    Report,
    /// The first of some functions that has code.
    Code(Arc<Choose>),
    /// The type of this name, or else the hottest.
    Type(Option<String>),
}

/// The whole interface, without a terminal.
pub struct Browser<'a> {
    shell: Shell<'a>,
    screens: Vec<Box<dyn Screen>>,
    pub(super) inbox: Receiver<Message>,
    held: VecDeque<Input>,
    targets: Targets,
    has_color: bool,
    waiting_since: Option<Instant>,
    next_refresh: Option<Instant>,
    /// How many notes there were when one was last shown.
    notes_seen: usize,
    failure: Option<anyhow::Error>,
}

impl<'a> Browser<'a> {
    /// Starts to load a document.
    pub fn new(document: Document, start: Start, shelf: Option<&'a dyn Shelf>, has_color: bool) -> Self {
        let (messages, inbox) = mpsc::channel();
        let first: Box<dyn Screen> = match start {
            Start::Report => Box::new(Report::new(&document)),
            Start::Code(choose) => Box::new(Code::chosen(&document, choose)),
            Start::Type(name) => {
                let (filter, groups) = (document.query.filter.clone(), document.groups.clone());
                Box::new(Layout::new(
                    &document,
                    name.map_or(WantedType::Hottest, WantedType::Called),
                    filter,
                    groups,
                    Vec::new(),
                ))
            }
        };
        let next_refresh = document.source.feed().map(|feed| Instant::now() + feed.interval());
        let pool = document.source.feed().and_then(|_| lone_thread().ok());
        let (document, chore) = (Arc::new(document), Task::idle());
        let (request, overlay, status) = Default::default();
        let shell =
            Shell { document, shelf, is_first_screen: true, epoch: 0, pool, messages, request, overlay, status, chore };
        let (held, targets, waiting_since, notes_seen, failure) = Default::default();
        let screens = vec![first];
        let mut browser =
            Self { shell, screens, inbox, held, targets, has_color, waiting_since, next_refresh, notes_seen, failure };
        browser.update();
        browser
    }

    pub(super) fn sender(&self) -> mpsc::Sender<Message> {
        self.shell.messages.clone()
    }

    /// Once the user has left or the first screen has failed, which of the two it was.
    pub fn outcome(&mut self) -> Option<Result<()>> {
        self.screens.is_empty().then(|| self.failure.take().map_or(Ok(()), Err))
    }

    /// Takes a key or a click.
    pub fn input(&mut self, input: Input) {
        if input == Input::Key("Ctrl-C".into()) {
            self.screens.clear();
        }
        self.held.push_back(input);
        self.update();
    }

    /// Waits until no task runs and no key is held.
    pub fn settle(&mut self) {
        while self.is_awaited() || self.screens.last().is_some_and(|screen| screen.is_working()) {
            let _ = self.inbox.recv();
            self.update();
        }
    }

    /// Shows the samples that a feed has got since the last time.
    pub fn refresh(&mut self) {
        if let Some(feed) = self.shell.document.source.feed() {
            // A menu is about the row that it was opened on, which must hold still.
            let is_held = feed.pulse().is_paused || matches!(self.shell.overlay, Some(Overlay::Menu(_)));
            if !is_held {
                feed.refresh();
                self.shell.epoch += 1;
            }
            self.next_refresh = Instant::now().checked_add(feed.interval());
        }
        self.update();
    }

    /// When something is to be done even if no message comes.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.waiting_since.map(|_| Instant::now() + chrome::SPIN).into_iter().chain(self.next_refresh).min()
    }

    /// Does what is due by now.
    pub(super) fn tick(&mut self) {
        if self.next_refresh.is_some_and(|due| due <= Instant::now()) { self.refresh() } else { self.update() }
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.shell.chore.is_awaited() || self.screens.last().is_some_and(|screen| screen.is_awaited())
    }

    fn update(&mut self) {
        match self.shell.chore.finished() {
            Some(Ok(message)) => self.shell.say(message),
            Some(Err(error)) => self.shell.fail(error, true),
            None => {}
        }
        while let Some(screen) = self.screens.last_mut() {
            screen.update(&mut self.shell);
            let is_free = !self.is_awaited() || self.shell.overlay.is_some();
            let leaves =
                |input: &Input| matches!(input, Input::Key(key) if key == "q") && !self.shell.chore.is_running();
            if let Some(request) = self.shell.request.take() {
                self.obey(request);
                self.shell.is_first_screen = self.screens.len() == 1;
            } else if let Some(input) = self.held.pop_front_if(|input| is_free || leaves(input)) {
                self.deliver(input);
            } else {
                break;
            }
        }
        self.waiting_since = self.is_awaited().then(|| self.waiting_since.unwrap_or_else(Instant::now));
        let notes = self.shell.document.source.notes();
        if let Some(note) = notes.get(self.notes_seen).filter(|_| self.waiting_since.is_none()) {
            self.shell.warn(format_args!("! {note}"));
            self.notes_seen = notes.len();
        }
    }

    fn obey(&mut self, request: Request) {
        match request {
            Request::Push(screen) => self.screens.push(screen),
            Request::Pop => _ = self.screens.pop(),
            Request::Fail(error) => {
                self.screens.pop();
                // They were meant for the screen that never came.
                self.held.clear();
                if self.screens.is_empty() { self.failure = Some(error) } else { self.shell.fail(error, true) }
            }
            Request::Switch(document) => {
                self.screens = vec![Box::new(Report::new(&document))];
                (self.shell.document, self.notes_seen) = (document.into(), 0);
            }
        }
    }

    fn deliver(&mut self, input: Input) {
        let Some(screen) = self.screens.last_mut().map(|screen| &mut **screen) else { return };
        let shell = &mut self.shell;
        shell.status = None;
        let target = match input {
            Input::Click(x, y) | Input::MenuClick(x, y) => self.targets.at(x, y),
            Input::Key(_) => None,
        };
        if let Some(mut overlay) = shell.overlay.take() {
            let outcome = match &input {
                Input::Key(key) => overlay.press(key, screen, shell),
                _ => overlay.click(target, screen, shell),
            };
            match outcome {
                Outcome::Stays => _ = shell.overlay.get_or_insert(overlay),
                Outcome::Closes => {}
                Outcome::Presses(key) => self.held.push_front(Input::Key(key.into())),
            }
            return;
        }
        match (input, target) {
            (Input::Key(key), _) => press(screen, &key, shell),
            (_, Some(Target::Key(key))) => press(screen, key, shell),
            (Input::MenuClick(..), Some(Target::Item(line) | Target::Fold(line))) => {
                screen.click(Target::Scroll(line), shell);
                press(screen, "m", shell);
            }
            (_, Some(target)) => screen.click(target, shell),
            (_, None) => {}
        }
    }

    /// Draws a frame into an empty buffer.
    pub fn draw(&mut self, buffer: &mut Buffer) {
        let Some((mut screen, below)) = self.screens.split_last_mut() else { return };
        let waited = self.waiting_since.map(|since| since.elapsed());
        let rows = [Constraint::Length(2), Constraint::Fill(1), Constraint::Length(1), Constraint::Length(1)];
        let [top, body, status, foot] = buffer.area.layout(&ratatui::layout::Layout::vertical(rows));
        let (mut canvas, shell) =
            (Canvas { buffer, targets: Targets::default(), has_color: self.has_color }, &mut self.shell);
        if !screen.draw(&mut canvas, body, shell) {
            match below.last_mut().filter(|_| waited < Some(LINGERING)) {
                Some(previous) => {
                    previous.draw(&mut canvas, body, shell);
                    screen = previous;
                }
                None => chrome::draw_progress(&mut canvas, body, shell),
            }
        }
        let heading = screen.heading(shell);
        chrome::draw_top(&mut canvas, top, &heading, shell, waited.filter(|&waited| waited > PATIENCE));
        chrome::draw_status(canvas.pen(status, 0), &heading, shell);
        match &mut shell.overlay {
            Some(overlay) => overlay.draw(&mut canvas, body.union(status), foot),
            None => chrome::draw_hints(canvas.pen(foot, 0), &legend(&**screen, shell)),
        }
        self.targets = canvas.targets;
        if !self.has_color {
            theme::drain(buffer);
        }
    }
}

/// Gives a key to a screen, or else does what it does everywhere.
fn press(screen: &mut dyn Screen, key: &str, shell: &mut Shell) {
    match key {
        _ if screen.press(key, shell) => {}
        "q" | "Esc" => shell.pop(),
        "h" | "?" | "F1" => shell.overlay = Some(Overlay::help(&legend(screen, shell))),
        "i" => shell.show("Header", shell.document.header.clone()),
        "!" => match shell.document.source.notes() {
            notes if notes.is_empty() => shell.say("There are no notes"),
            notes => shell.show("Notes", notes.join("\n\n")),
        },
        _ => {}
    }
}

fn legend(screen: &dyn Screen, shell: &Shell) -> Vec<Legend> {
    let mut legend = screen.legend(shell);
    legend.extend(super::cursor::MOVES.map(|(keys, help)| (keys, "", help)));
    legend.extend([
        ("i", "", "show the header: the machine and the events"),
        ("!", "", "show the notes on lost samples, missing names and cut stacks"),
        ("h F1", "help", "show these keys"),
        ("q", if shell.is_first_screen { "quit" } else { "back" }, "leave this screen"),
        ("Ctrl-C", "", "quit"),
    ]);
    legend
}
