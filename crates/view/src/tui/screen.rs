//! What a screen is, and what it can ask of the browser around it.

use std::any::Any;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result};
use perfx_binary::Draft;
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::browser::Message;
use super::canvas::{Canvas, Target};
use super::chrome::Heading;
use super::overlay::Overlay;
use super::task::Task;
use super::{Document, Shelf, theme};

/// A key of a screen. One table of these feeds its dispatch, its help and the hints at its foot.
pub struct Binding<S> {
    /// With spaces between them.
    pub keys: &'static str,
    /// A word for the foot of the screen, or nothing.
    pub hint: &'static str,
    pub help: &'static str,
    pub run: fn(&mut S, &mut Shell),
}

/// The keys, hint and help of a [`Binding`].
pub type Legend = (&'static str, &'static str, &'static str);

pub const fn bind<S>(
    keys: &'static str,
    hint: &'static str,
    help: &'static str,
    run: fn(&mut S, &mut Shell),
) -> Binding<S> {
    Binding { keys, hint, help, run }
}

impl<S> Binding<S> {
    pub fn legend(&self) -> Legend {
        (self.keys, self.hint, self.help)
    }

    pub fn find<'a>(table: impl IntoIterator<Item = &'a Self>, key: &str) -> Option<&'a Self> {
        table.into_iter().find(|binding| binding.keys.split(' ').any(|known| known == key))
    }
}

/// What fills the terminal between its title and its foot.
pub trait Screen: Any {
    /// Takes in what its tasks have finished, and starts those that are due.
    fn update(&mut self, shell: &mut Shell);
    /// Whether the user waits for one of its tasks.
    fn is_awaited(&self) -> bool;
    /// Whether one of its tasks runs.
    fn is_working(&self) -> bool;
    /// What the lines around it say.
    fn heading(&self, shell: &Shell) -> Heading;
    /// Draws it, and returns false if it has nothing to draw yet.
    fn draw(&mut self, canvas: &mut Canvas, area: Rect, shell: &Shell) -> bool;
    /// Returns false for a key that is not its own.
    fn press(&mut self, key: &str, shell: &mut Shell) -> bool;
    fn click(&mut self, target: Target, shell: &mut Shell);
    fn legend(&self, shell: &Shell) -> Vec<Legend>;
}

/// Hands the user's answer to the screen that asked for it.
pub type Reply<T> = Box<dyn Fn(&mut dyn Screen, T, &mut Shell)>;

pub fn reply<S: Screen, T>(take: impl Fn(&mut S, T, &mut Shell) + 'static) -> Reply<T> {
    Box::new(move |screen, answer, shell| {
        if let Some(screen) = (screen as &mut dyn Any).downcast_mut() {
            take(screen, answer, shell);
        }
    })
}

/// A change to the stack of screens.
pub enum Request {
    Push(Box<dyn Screen>),
    Pop,
    /// The screen cannot be shown. The one below says why; if there is none, the program does.
    Fail(anyhow::Error),
    /// Start over with another document.
    Switch(Box<Document>),
}

/// What all screens share.
pub struct Shell<'a> {
    pub document: Arc<Document>,
    pub shelf: Option<&'a dyn Shelf>,
    /// Whether leaving the present screen ends the program.
    pub is_first_screen: bool,
    /// How often the feed has been refreshed.
    pub epoch: u64,
    /// Where the tasks of a feed run.
    pub pool: Option<rayon::ThreadPool>,
    pub messages: Sender<Message>,
    pub request: Option<Request>,
    pub overlay: Option<Overlay>,
    /// Stands above the foot until the next key.
    pub status: Option<(String, Style)>,
    /// Writes a file, and ends with a message.
    pub chore: Task<String>,
}

impl Shell<'_> {
    pub fn push(&mut self, screen: impl Screen) {
        self.request = Some(Request::Push(Box::new(screen)));
    }

    pub fn pop(&mut self) {
        self.request = Some(Request::Pop);
    }

    pub fn say(&mut self, text: impl Display) {
        self.status = Some((text.to_string(), theme::ACCENT));
    }

    pub fn warn(&mut self, text: impl Display) {
        self.status = Some((text.to_string(), theme::WARNING));
    }

    pub fn show(&mut self, title: &str, text: String) {
        self.overlay = Some(Overlay::page(title, text));
    }

    /// Shows why a task has failed. A screen that has nothing else to show ends.
    pub fn fail(&mut self, error: anyhow::Error, has_other: bool) {
        match has_other {
            true => self.show("That did not work", format!("{error:#}")),
            false => self.request = Some(Request::Fail(error)),
        }
    }

    /// Writes a new file, under the first of `name(0)`, `name(1)` and so on that is free.
    pub fn save(
        &mut self,
        name: impl Fn(usize) -> String + Send + 'static,
        write: impl FnOnce(&mut BufWriter<File>) -> std::io::Result<()> + Send + 'static,
    ) {
        let work = move || -> Result<String> {
            let first = name(0);
            let written = Draft::shared(first.as_ref()).and_then(|draft| {
                let mut out = BufWriter::new(draft.file().try_clone()?);
                write(&mut out).and_then(|()| out.flush())?;
                draft.take_free_name((0..).map(name))
            });
            written.map(|name| format!("Wrote {name}")).with_context(|| format!("cannot write {first}"))
        };
        let mut chore = Task::default();
        chore.start(self, work);
        self.chore = chore;
    }
}
