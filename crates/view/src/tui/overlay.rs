//! What lies over a screen and takes its keys: a page of text, a menu, or a line to type.

use perfx_profile::query::find_part;
use ratatui::layout::{Constraint, Margin, Rect};
use ratatui::text::Span;
use ratatui::widgets::{Block, BorderType, Clear, Widget};
use unicode_width::UnicodeWidthStr;

use super::canvas::{Canvas, Pen, Target, Targets};
use super::cursor::Cursor;
use super::screen::{Legend, Reply, Screen, Shell};
use super::theme;
use super::words::{fit, wrap};
use crate::text::escape;

/// The width of the widest window.
const WIDEST: usize = 110;

pub enum Overlay {
    Page(Page),
    Menu(Menu),
    Prompt(Prompt),
}

/// What a key has done to an overlay.
pub enum Outcome {
    Stays,
    Closes,
    /// It closes, and the screen gets this key.
    Presses(&'static str),
}

impl Overlay {
    pub fn page(title: &str, text: String) -> Self {
        Self::Page(Page { title: title.into(), text, keys: Vec::new(), top: 0, height: 0 })
    }

    pub fn help(legend: &[Legend]) -> Self {
        let keys = legend.iter().map(|&(keys, _, help)| (keys, help)).collect();
        Self::Page(Page { title: "Keys".into(), text: String::new(), keys, top: 0, height: 0 })
    }

    /// A menu of keys, each with what it would do now.
    pub fn actions(title: &str, actions: Vec<(&'static str, String)>) -> Self {
        let (keys, items): (Vec<_>, Vec<_>) = actions.into_iter().map(|(key, text)| (key, (text, key.into()))).unzip();
        Self::Menu(Menu::new(title, items, Choice::Key(keys), 0))
    }

    /// A list of names with remarks, which typing narrows.
    pub fn choose_one(title: &str, items: Vec<(String, String)>, at: usize, reply: Reply<usize>) -> Self {
        Self::Menu(Menu::new(title, items, Choice::One(reply), at))
    }

    /// As [`Self::choose_one`], but for several in order.
    pub fn choose_many(
        title: &str,
        items: Vec<(String, String)>,
        ticked: Vec<usize>,
        reply: Reply<Vec<usize>>,
    ) -> Self {
        Self::Menu(Menu::new(title, items, Choice::Many { ticked, has_changed: false, reply }, 0))
    }

    /// A line to type. `reply` hears of every change.
    pub fn prompt(label: &'static str, text: &str, reply: Reply<Typed>) -> Self {
        Self::Prompt(Prompt { label, text: text.into(), reply })
    }

    pub fn press(&mut self, key: &str, screen: &mut dyn Screen, shell: &mut Shell) -> Outcome {
        match self {
            Self::Page(page) => page.press(key),
            Self::Menu(menu) => menu.press(key, screen, shell),
            Self::Prompt(prompt) => prompt.press(key, screen, shell),
        }
    }

    /// Takes a click, which is beside the overlay if it has no target.
    pub fn click(&mut self, target: Option<Target>, screen: &mut dyn Screen, shell: &mut Shell) -> Outcome {
        let key = match (&mut *self, target) {
            (Self::Menu(menu), Some(Target::Item(line))) => {
                menu.cursor.go(line);
                if matches!(menu.choice, Choice::Many { .. }) { "Space" } else { "Enter" }
            }
            (Self::Menu(menu), Some(Target::Scroll(line))) => {
                menu.cursor.leap(line);
                return Outcome::Stays;
            }
            (_, Some(Target::Key(key))) => key,
            (Self::Prompt(_), _) => "Enter",
            _ => "Esc",
        };
        self.press(key, screen, shell)
    }

    /// Draws a window in `body`, if it has one, and fills the foot.
    pub fn draw(&mut self, canvas: &mut Canvas, body: Rect, foot: Rect) {
        canvas.targets = Targets::default();
        let hints: &[Legend] = match self {
            Self::Prompt(prompt) => return draw_typed(canvas.pen(foot, 0).skip(1), prompt.label, &prompt.text),
            Self::Page(page) => match page.draw(canvas, body) {
                true => &[("Down", "more", ""), ("Esc", "close", "")],
                false => &[("Esc", "close", "")],
            },
            Self::Menu(menu) => match menu.draw(canvas, body) {
                Choice::Many { .. } => &[("Space", "tick", ""), ("Enter", "apply", ""), ("Esc", "close", "")],
                _ => &[("Enter", "choose", ""), ("Esc", "close", "")],
            },
        };
        super::chrome::draw_hints(canvas.pen(foot, 0), hints);
    }
}

/// Clears and frames the middle of `area`, and returns the inside: `width` by `height`, or what fits.
fn window(canvas: &mut Canvas, area: Rect, title: &str, width: usize, height: usize) -> Rect {
    let length = |inside: usize, around| Constraint::Length(inside.saturating_add(around).min(u16::MAX.into()) as u16);
    let frame = area.centered(length(width.max(title.width()).min(WIDEST), 4), length(height, 2));
    let title = format!(" {} ", fit(&escape(title), frame.width.saturating_sub(4).into()));
    // A wide character that starts just outside would hide the border.
    Clear.render(frame.outer(Margin::new(1, 0)).intersection(area), canvas.buffer);
    let block = Block::bordered().border_type(BorderType::Rounded).border_style(theme::ACCENT);
    block.title(Span::styled(title, theme::KEY)).render(frame, canvas.buffer);
    frame.inner(Margin::new(2, 1))
}

/// Text, or keys with their help.
pub struct Page {
    title: String,
    text: String,
    keys: Vec<(&'static str, &'static str)>,
    top: usize,
    height: usize,
}

impl Page {
    fn press(&mut self, key: &str) -> Outcome {
        self.top = self.top.saturating_add_signed(match key {
            "Up" | "Wheel-Up" => -1,
            "Down" | "Wheel-Down" => 1,
            "PgUp" => -(self.height as isize),
            "PgDn" | "Space" => self.height as isize,
            "Home" => isize::MIN,
            "End" => isize::MAX,
            _ => return Outcome::Closes,
        });
        Outcome::Stays
    }

    /// Returns whether there is more below.
    fn draw(&mut self, canvas: &mut Canvas, area: Rect) -> bool {
        let indent = self.keys.iter().map(|(keys, _)| keys.width() + 2).max().unwrap_or(0);
        let room = usize::from(area.width).saturating_sub(4).min(WIDEST).saturating_sub(indent);
        let mut lines = Vec::new();
        for &(keys, text) in self.keys.iter().chain([&("", &*self.text)]) {
            lines.extend(std::iter::once(keys).chain(std::iter::repeat("")).zip(wrap(text, room)));
        }
        let width = indent + lines.iter().map(|(_, text)| text.width()).max().unwrap_or(0);
        let inside = window(canvas, area, &self.title, width, lines.len());
        self.height = inside.height.into();
        self.top = self.top.min(lines.len().saturating_sub(self.height));
        for (row, (keys, text)) in lines[self.top..].iter().take(self.height).enumerate() {
            canvas.pen(inside, row).put(keys, theme::KEY).tab(indent).put(text, theme::PLAIN);
        }
        self.top + self.height < lines.len()
    }
}

enum Choice {
    Key(Vec<&'static str>),
    One(Reply<usize>),
    Many { ticked: Vec<usize>, has_changed: bool, reply: Reply<Vec<usize>> },
}

pub struct Menu {
    title: String,
    /// Each with a remark.
    items: Vec<(String, String)>,
    width: usize,
    choice: Choice,
    typed: String,
    /// The items that hold what was typed.
    shown: Vec<usize>,
    cursor: Cursor,
}

impl Menu {
    fn new(title: &str, items: Vec<(String, String)>, choice: Choice, at: usize) -> Self {
        let width = items.iter().map(|(text, remark)| text.width() + remark.width() + 9).max().unwrap_or(0).max(30);
        let (shown, mut cursor) = (Vec::from_iter(0..items.len()), Cursor::default());
        cursor.follow(shown.len(), at);
        Self { title: title.into(), items, width, choice, typed: String::new(), shown, cursor }
    }

    fn press(&mut self, key: &str, screen: &mut dyn Screen, shell: &mut Shell) -> Outcome {
        let selected = self.shown.get(self.cursor.at()).copied();
        match (key, &mut self.choice, selected) {
            ("Esc" | "Left", ..) | ("q", Choice::Key(_), _) => return Outcome::Closes,
            ("Enter" | "Right", Choice::Key(keys), Some(item)) => return Outcome::Presses(keys[item]),
            (_, Choice::Key(keys), _) if let Some(key) = keys.iter().find(|&&known| known == key) => {
                return Outcome::Presses(key);
            }
            ("Enter", Choice::One(reply), Some(item)) => reply(screen, item, shell),
            ("Enter", Choice::Many { ticked, has_changed: true, reply }, _) => reply(screen, ticked.clone(), shell),
            ("Enter", Choice::Many { reply, .. }, Some(item)) => reply(screen, vec![item], shell),
            ("Space", Choice::Many { ticked, has_changed, .. }, Some(item)) => {
                match ticked.iter().position(|&known| known == item) {
                    Some(position) => _ = ticked.remove(position),
                    None => ticked.push(item),
                }
                *has_changed = true;
                self.typed.clear();
                self.narrow();
                self.cursor.go(item);
                return Outcome::Stays;
            }
            (_, choice, _) => {
                if !matches!(choice, Choice::Key(_)) && edit(&mut self.typed, key) {
                    self.narrow();
                } else {
                    self.cursor.press(key);
                }
                return Outcome::Stays;
            }
        }
        Outcome::Closes
    }

    fn narrow(&mut self) {
        let position = |item: usize| find_part(&self.items[item].0, &self.typed).map(|found| found.start);
        self.shown = (0..self.items.len()).filter(|&item| position(item).is_some()).collect();
        let best = self.shown.iter().position(|&item| position(item) == Some(0));
        self.cursor.follow(self.shown.len(), best.unwrap_or(0));
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) -> &Choice {
        let above = u16::from(!matches!(self.choice, Choice::Key(_)));
        let inside = window(canvas, area, &self.title, self.width, self.items.len() + usize::from(above));
        if above > 0 {
            draw_typed(&mut canvas.pen(inside, 0), "Find:", &self.typed);
        }
        let list = Rect { y: inside.y + above, height: inside.height.saturating_sub(above), ..inside };
        self.cursor.draw(
            canvas,
            list.outer(Margin::new(1, 0)),
            |_| 0.0,
            |pen, line| {
                let (item, (text, remark)) = (self.shown[line], &self.items[self.shown[line]]);
                pen.skip(1);
                if let Choice::Many { ticked, .. } = &self.choice {
                    let rank = ticked.iter().position(|&known| known == item);
                    pen.put(&rank.map_or("[ ] ".into(), |rank| format!("[{}] ", rank + 1)), theme::ACCENT);
                }
                pen.name_with_match(text, pen.room().saturating_sub(remark.width() + 3), theme::PLAIN, &self.typed);
                pen.at_end(&format!("{remark} "), if above > 0 { theme::FAINT } else { theme::KEY });
            },
        );
        &self.choice
    }
}

/// What has become of a line that is being typed.
pub enum Typed {
    SoFar(String),
    Done(String),
    Cancelled,
}

impl Typed {
    /// The text, which is empty once cancelled.
    pub fn into_text(self) -> String {
        if let Self::SoFar(text) | Self::Done(text) = self { text } else { String::new() }
    }
}

pub struct Prompt {
    label: &'static str,
    text: String,
    reply: Reply<Typed>,
}

impl Prompt {
    fn press(&mut self, key: &str, screen: &mut dyn Screen, shell: &mut Shell) -> Outcome {
        let (typed, outcome) = match key {
            "Enter" => (Typed::Done(self.text.clone()), Outcome::Closes),
            "Up" => (Typed::Done(self.text.clone()), Outcome::Presses("Up")),
            "Down" => (Typed::Done(self.text.clone()), Outcome::Presses("Down")),
            "Esc" => (Typed::Cancelled, Outcome::Closes),
            _ if edit(&mut self.text, key) => (Typed::SoFar(self.text.clone()), Outcome::Stays),
            _ => return Outcome::Stays,
        };
        (self.reply)(screen, typed, shell);
        outcome
    }
}

/// Applies a key to a line, and says whether it is one that edits.
fn edit(text: &mut String, key: &str) -> bool {
    match key {
        "Backspace" | "Ctrl-H" => _ = text.pop(),
        "Ctrl-U" => text.clear(),
        "Ctrl-W" => {
            let word_end = text.trim_end_matches(|c: char| !c.is_alphanumeric());
            text.truncate(word_end.trim_end_matches(char::is_alphanumeric).len());
        }
        "Space" => text.push(' '),
        _ if key.chars().count() == 1 => text.push_str(key),
        _ => return false,
    }
    true
}

fn draw_typed(pen: &mut Pen, label: &str, text: &str) {
    pen.put(label, theme::KEY).skip(1);
    pen.name(text, pen.room().saturating_sub(1), theme::PLAIN).put(" ", theme::PLAIN.reversed());
}
