//! The real terminal. It is put back as it was on every way out: a key, an error, a signal, a panic or Ctrl-Z.

use std::io::{self, BufWriter, Stdout};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Instant;

use anyhow::{Context, Result};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEventKind};
use ratatui::crossterm::terminal::{self, BeginSynchronizedUpdate, EndSynchronizedUpdate};
use ratatui::crossterm::{cursor, execute, queue};
use rustix::process::{Signal, kill_current_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::browser::Message;
use super::{Browser, Input};

/// Enough for a frame to reach the terminal in one piece.
const BUFFER_SIZE: usize = 256 << 10;

/// Whether the terminal is ours. The panic hook must know that, so it belongs to the process.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// The terminal, before it is taken over.
pub struct Console {
    sender: Sender<Message>,
    messages: Receiver<Message>,
}

/// Lets another thread end the interface.
pub struct Remote(Sender<Message>);

impl Remote {
    /// Ends it as if the process had got a signal.
    pub fn signal(&self, signal: i32) {
        let _ = self.0.send(Message::Signal(signal));
    }

    /// Ends it with an error.
    pub fn fail(&self, error: anyhow::Error) {
        let _ = self.0.send(Message::Failure(error));
    }
}

impl Console {
    /// Starts to catch signals. A recorder that catches some too must start later, and pass them on.
    pub fn listen() -> Result<Self> {
        let (sender, messages) = mpsc::channel();
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM]).context("cannot catch signals")?;
        let remote = Remote(sender.clone());
        std::thread::spawn(move || {
            for signal in &mut signals {
                // Once the interface has ended, signals do what they always did.
                if remote.0.send(Message::Signal(signal)).is_err() {
                    let _ = emulate_default_handler(signal);
                }
            }
        });
        Ok(Self { sender, messages })
    }

    /// A way for another thread to end the interface.
    pub fn remote(&self) -> Remote {
        Remote(self.sender.clone())
    }

    /// Shows a browser until the user leaves it. Keys come from the terminal, even if standard input is a pipe.
    pub fn run(self, mut browser: Browser) -> Result<()> {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            previous(panic);
        }));
        let result = take_over().context("cannot use the terminal; add --stdio").and_then(|terminal| {
            self.forward(&browser);
            show(&mut browser, terminal)
        });
        give_back();
        result
    }

    fn forward(self, browser: &Browser) {
        let (signals, keys) = (browser.sender(), browser.sender());
        std::thread::spawn(move || self.messages.into_iter().try_for_each(|message| signals.send(message)));
        std::thread::spawn(move || {
            let mut events = std::iter::repeat_with(event::read).map_while(Result::ok);
            if events.try_for_each(|event| message_of(event).map_or(Ok(()), |message| keys.send(message))).is_ok() {
                Remote(keys).signal(SIGHUP);
            }
        });
    }
}

type Screen = Terminal<CrosstermBackend<BufWriter<Stdout>>>;

fn take_over() -> io::Result<Screen> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, SeqCst);
    let clear = terminal::Clear(terminal::ClearType::All);
    execute!(io::stdout(), terminal::EnterAlternateScreen, clear, event::EnableMouseCapture)?;
    Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(BUFFER_SIZE, io::stdout())))
}

/// Puts the terminal back as it was, if the interface has it. Whatever ends the process abruptly calls this first.
pub fn give_back() {
    if IS_TAKEN.swap(false, SeqCst) {
        let _ = execute!(io::stdout(), event::DisableMouseCapture, terminal::LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

fn show(browser: &mut Browser, mut screen: Screen) -> Result<()> {
    let mut has_changed = true;
    loop {
        if let Some(outcome) = browser.outcome() {
            return outcome;
        }
        if has_changed {
            queue!(screen.backend_mut(), BeginSynchronizedUpdate)?;
            screen.draw(|frame| browser.draw(frame.buffer_mut()))?;
            execute!(screen.backend_mut(), EndSynchronizedUpdate)?;
        }
        let first = match browser.deadline() {
            Some(deadline) => browser.inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())),
            None => browser.inbox.recv().map_err(RecvTimeoutError::from),
        };
        // A refresh shows nothing until its task ends, but a spinner moves.
        has_changed = first.is_ok() || browser.is_awaited();
        // Keys that came during the last frame share the next.
        for message in
            Vec::from_iter(first.into_iter().flat_map(|first| [first].into_iter().chain(browser.inbox.try_iter())))
        {
            match message {
                Message::Input(Input::Key(key)) if key == "Ctrl-L" => screen = take_over()?,
                Message::Input(Input::Key(key)) if key == "Ctrl-Z" => {
                    give_back();
                    // The whole job must stop for the shell to take over. This returns when it goes on.
                    kill_current_process_group(Signal::TSTP)?;
                    screen = take_over()?;
                }
                Message::Input(input) => browser.input(input),
                Message::Wake => {}
                Message::Failure(error) => return Err(error),
                Message::Signal(signal) => {
                    give_back();
                    return Ok(emulate_default_handler(signal)?);
                }
            }
        }
        browser.tick();
    }
}

fn message_of(event: Event) -> Option<Message> {
    Some(Message::Input(match event {
        Event::Key(key) => Input::Key(key_name(key)?),
        Event::Mouse(mouse) => match mouse.kind {
            MouseEventKind::Down(MouseButton::Left) => Input::Click(mouse.column, mouse.row),
            MouseEventKind::Down(MouseButton::Right) => Input::MenuClick(mouse.column, mouse.row),
            MouseEventKind::ScrollUp => Input::Key("Wheel-Up".into()),
            MouseEventKind::ScrollDown => Input::Key("Wheel-Down".into()),
            _ => return None,
        },
        Event::Resize(..) => return Some(Message::Wake),
        _ => return None,
    }))
}

fn key_name(key: KeyEvent) -> Option<String> {
    let name = match key.code {
        KeyCode::Char('j') if key.modifiers == KeyModifiers::CONTROL => "Enter",
        KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            return Some(format!("Ctrl-{}", letter.to_ascii_uppercase()));
        }
        KeyCode::Char(' ') => "Space",
        KeyCode::Char(character) => return Some(character.into()),
        KeyCode::F(1) => "F1",
        KeyCode::Enter => "Enter",
        KeyCode::Esc => "Esc",
        KeyCode::Tab => "Tab",
        KeyCode::BackTab => "Shift-Tab",
        KeyCode::Backspace => "Backspace",
        KeyCode::Up => "Up",
        KeyCode::Down => "Down",
        KeyCode::Left => "Left",
        KeyCode::Right => "Right",
        KeyCode::PageUp => "PgUp",
        KeyCode::PageDown => "PgDn",
        KeyCode::Home => "Home",
        KeyCode::End => "End",
        _ => return None,
    };
    Some(name.into())
}
