//! Writing on the screen. All widths are in columns of the terminal, and nothing is ever written out of bounds.

use std::borrow::Cow;
use std::ops::Range;

use perfx_profile::Cost;
use perfx_profile::query::find_part;
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::theme;
use crate::annotate::Figure;
use crate::text::{escape, outline, shorten};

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

/// A name without its arguments, and with less for the marks of closures.
fn bare(name: &str) -> String {
    String::from_iter(outline(name)).replace("{{closure}}", "{…}")
}

/// A name without its outermost scope, then without two, and so on down to the function's own name.
fn tails(bare: &str) -> impl Iterator<Item = &str> + Clone {
    let own = bare.trim_end_matches("::{…}");
    own.match_indices("::").map(|(at, _)| &bare[at + 2..])
}

/// A name in at most `width` columns. Its arguments go first, then whole scopes, and last any characters of its middle.
pub fn fit(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width {
        return name.into();
    }
    let bare = bare(name);
    let head = bare.split_inclusive("::").next().filter(|head| head.width() <= width / 4).unwrap_or_default();
    let with_head = tails(&bare).skip(1).map(|tail| format!("{head}…::{tail}"));
    let forms = [bare.clone()].into_iter().chain(with_head).chain(tails(&bare).last().map(|own| format!("…::{own}")));
    if let Some(form) = forms.into_iter().find(|form| form.width() <= width) {
        return form.into();
    }
    let mut characters = width;
    loop {
        let short = shorten(name, characters);
        match short.width().saturating_sub(width) {
            0 => return short,
            excess => characters = characters.saturating_sub(excess.div_ceil(2)),
        }
    }
}

/// The lines of a text in `width` columns. Those that go on keep their indentation.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let lines = text.lines().map(|line| escape(&line.replace('\t', "    ")).into_owned());
    let wrapped = lines.flat_map(|line| {
        let indent = " ".repeat((line.len() - line.trim_start().len()).min(width / 2));
        let options = textwrap::Options::new(width.max(2)).subsequent_indent(&indent);
        Vec::from_iter(textwrap::wrap(&line, options).into_iter().map(Cow::into_owned))
    });
    wrapped.collect()
}

/// A cost, which has this share, as a column of code or of a layout shows it.
pub fn figure(kind: Figure, cost: Cost, share: f64) -> String {
    match kind {
        Figure::Percent => format!("{share:.2}"),
        Figure::Samples => grouped(cost.samples),
        Figure::Period => grouped(cost.period),
    }
}

/// An area without its first line.
pub fn below_header(area: Rect) -> Rect {
    Rect { y: area.y + area.height.min(1), height: area.height.saturating_sub(1), ..area }
}

/// A count with commas between its thousands.
pub fn grouped(count: u64) -> String {
    let mut text = count.to_string();
    (1..text.len()).rev().skip(2).step_by(3).for_each(|position| text.insert(position, ','));
    text
}

/// A count of things, such as `1 row` or `1,024 rows`.
pub fn counted(count: u64, thing: &str) -> String {
    let ending = if count == 1 {
        ""
    } else if thing.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{} {thing}{ending}", grouped(count))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn thousands_are_grouped() {
        assert_eq!([0, 999, 1000, 123_456, 1_234_567].map(grouped), ["0", "999", "1,000", "123,456", "1,234,567"]);
    }

    #[test]
    fn a_long_name_loses_whole_scopes() {
        let name = "std::thread::Builder::spawn<F, T>::{{closure}}";
        let forms = ["std::thread::Builder::spawn<…>::{…}", "std::…::Builder::spawn<…>::{…}", "…::spawn<…>::{…}"];
        assert_eq!([40, 30, 16].map(|width| fit(name, width)), forms);
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(300))]

        #[test]
        fn a_name_fits_its_columns(name in "[a<>:関数e\u{301}]{0,30}", width in 0..24usize) {
            prop_assert!(fit(&name, width).width() <= width);
            prop_assert!(name.width() > width || fit(&name, width) == name);
        }
    }
}
