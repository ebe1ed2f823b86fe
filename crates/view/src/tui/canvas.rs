//! Writing on the screen. All widths are in columns of the terminal, and nothing is ever written out of bounds.

use std::ops::Range;

use perfx_profile::query::find_part;
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::theme;
use super::words::{bare, fit, tails, wrap};
use crate::text::escape;

/// What a click on some cells means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Key(&'static str),
    /// A line of a list, or a box of a flame graph.
    Item(usize),
    /// The mark that opens a line.
    Fold(usize),
    Column(usize),
    Tab(usize),
    /// The place on the scroll bar that stands for this line.
    Scroll(usize),
}

/// The cells that can be clicked. Later ones lie on top.
#[derive(Default)]
pub struct Targets(Vec<(Rect, Target)>);

impl Targets {
    pub fn at(&self, x: u16, y: u16) -> Option<Target> {
        self.0.iter().rfind(|(area, _)| area.contains(Position { x, y })).map(|&(_, target)| target)
    }
}

/// One frame in the making.
pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub targets: Targets,
    /// Whether its colours will be shown.
    pub has_color: bool,
}

impl Canvas<'_> {
    /// A pen at the start of a line of `area`. Below the area it has no room.
    pub fn pen(&mut self, area: Rect, line: usize) -> Pen<'_> {
        let area = area.intersection(self.buffer.area);
        let (y, width) = if line < area.height.into() { (area.y + line as u16, area.width) } else { (area.y, 0) };
        Pen { buffer: self.buffer, targets: &mut self.targets, area: Rect::new(area.x, y, width, 1), at: 0 }
    }

    /// Says something in the middle of an area that has nothing else to show.
    pub fn placeholder(&mut self, area: Rect, text: &str) {
        for (index, line) in wrap(text, usize::from(area.width).min(76)).iter().enumerate() {
            let mut pen = self.pen(area, usize::from(area.height) / 3 + index);
            pen.skip(pen.room().saturating_sub(line.width()) / 2).put(line, theme::FAINT);
        }
    }
}

/// Writes one line, from left to right.
pub struct Pen<'a> {
    buffer: &'a mut Buffer,
    targets: &'a mut Targets,
    area: Rect,
    at: usize,
}

impl Pen<'_> {
    /// How many columns are behind it.
    pub fn at(&self) -> usize {
        self.at
    }

    /// How many columns are left.
    pub fn room(&self) -> usize {
        usize::from(self.area.width) - self.at
    }

    pub fn skip(&mut self, columns: usize) -> &mut Self {
        self.at += columns.min(self.room());
        self
    }

    /// Goes on to a column, unless it is past that.
    pub fn tab(&mut self, column: usize) -> &mut Self {
        self.skip(column.saturating_sub(self.at))
    }

    /// Writes as much of a text as there is room for.
    pub fn put(&mut self, text: &str, style: Style) -> &mut Self {
        if self.room() > 0 {
            let (x, room) = (self.area.x + self.at as u16, self.room());
            self.at = (self.buffer.set_stringn(x, self.area.y, escape(text), room, style).0 - self.area.x).into();
        }
        self
    }

    /// Writes a name in at most `width` columns, shortened so that the function's own name stays.
    pub fn name(&mut self, name: &str, width: usize, style: Style) -> &mut Self {
        self.name_with_match(name, width, style, "")
    }

    /// As [`Self::name`], but what does not fit goes from its start: first its outer scopes, and last of all its end.
    pub fn last_name(&mut self, name: &str, width: usize, style: Style) -> &mut Self {
        let bare = bare(name);
        let mut forms = [name, &bare].into_iter().chain(tails(&bare));
        self.cut(forms.find(|form| form.width() <= width).or(tails(&bare).last()).unwrap_or(&bare), width, style)
    }

    /// Writes a text in at most `width` columns, without its end if need be.
    pub fn cut(&mut self, text: &str, width: usize, style: Style) -> &mut Self {
        let (text, width) = (escape(text), width.min(self.room()));
        if text.width() <= width {
            return self.put(&text, style);
        }
        let ends = text.char_indices().map(|(at, _)| at).take_while(|&at| text[..at].width() < width);
        ends.last().into_iter().for_each(|end| _ = self.put(&text[..end], style).put("…", style));
        self
    }

    /// As [`Self::name`], and marks where it holds `sought`.
    pub fn name_with_match(&mut self, name: &str, width: usize, style: Style, sought: &str) -> &mut Self {
        self.with_match(&fit(&escape(name), width.min(self.room())), style, sought)
    }

    /// Writes a text, and marks where it holds `sought`.
    pub fn with_match(&mut self, text: &str, style: Style, sought: &str) -> &mut Self {
        let Range { start, end } = find_part(text, sought).unwrap_or(0..0);
        self.put(&text[..start], style).put(&text[start..end], theme::FOUND).put(&text[end..], style)
    }

    /// Writes a text at the right of the next `width` columns.
    pub fn right(&mut self, text: &str, width: usize, style: Style) -> &mut Self {
        self.skip(width.saturating_sub(text.width())).put(text, style)
    }

    /// Writes a text at the end of the line, if all of it fits there with a gap before it.
    pub fn at_end(&mut self, text: &str, style: Style) -> &mut Self {
        if text.width() < self.room() { self.right(text, self.room(), style) } else { self }
    }

    /// Draws a percentage as a bar in `width` columns.
    pub fn bar(&mut self, percent: f64, width: usize, style: Style) -> &mut Self {
        const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
        let (end, eighths) = (self.at + width, (percent.min(100.0) * 0.08 * width as f64).round() as usize);
        self.put(&"█".repeat(eighths / 8), style).put(EIGHTHS[eighths % 8], style).tab(end)
    }

    /// Writes the mark that opens and closes a line, or leaves its room for a line that holds nothing.
    pub fn fold_mark(&mut self, line: usize, is_open: Option<bool>) -> &mut Self {
        match is_open {
            Some(is_open) => {
                self.target(Target::Fold(line), |pen| pen.put(if is_open { "▾ " } else { "▸ " }, theme::ACCENT))
            }
            None => self.skip(2),
        }
    }

    /// Makes what `write` writes something to click.
    pub fn target(&mut self, target: Target, write: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.at;
        write(self);
        self.targets.0.push((self.part(start..self.at), target));
        self
    }

    /// Makes the whole line something to click, but for the targets on it.
    pub fn whole_target(&mut self, target: Target) -> &mut Self {
        self.targets.0.push((self.area, target));
        self
    }

    /// Lays a style over the whole line.
    pub fn wash(&mut self, style: Style) -> &mut Self {
        self.buffer.set_style(self.area, style);
        self
    }

    fn part(&self, columns: Range<usize>) -> Rect {
        Rect { x: self.area.x + columns.start as u16, width: columns.len() as u16, ..self.area }
    }
}

/// An area without its first line.
pub fn below_header(area: Rect) -> Rect {
    Rect { y: area.y + area.height.min(1), height: area.height.saturating_sub(1), ..area }
}
