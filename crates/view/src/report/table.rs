//! The header and the rows of a table.

use std::borrow::Cow;

use perfx_profile::query::{Align, Column, EntryId, Histogram, Level, Measure, Query, Reading};

use super::Style;
use crate::text::{Text, escape, heat_color};

const SHARE_WIDTH: usize = 8;
const COUNT_WIDTH: usize = 12;
/// How much further in each level of a hierarchy stands.
const LEVEL_INDENT: usize = 3;

/// The filters that admit one name, and so make its column pointless: the key and the name.
pub(crate) fn elided(query: &Query) -> impl Iterator<Item = (&'static str, &str)> {
    let filter = &query.filter;
    let lists = [("comm", &filter.comms), ("dso", &filter.files), ("symbol", &filter.symbols)];
    lists.into_iter().filter(|(_, names)| names.len() == 1).map(|(key, names)| (key, names[0].as_str()))
}

enum Content {
    Measure(Measure),
    /// With the key's index.
    Key(usize, Align),
}

struct Cell {
    content: Content,
    header: &'static str,
    width: usize,
    /// Whether longer texts are cut.
    is_fixed: bool,
    /// A last column of symbols is left ragged, since a few of them are very long.
    is_padded: bool,
}

impl Cell {
    fn is_key(&self) -> bool {
        matches!(self.content, Content::Key(..))
    }
}

pub(super) struct Layout<'a> {
    cells: Vec<Cell>,
    histogram: &'a Histogram,
    style: &'a Style,
    /// In a hierarchy, the spaces before a row, and those between its numbers and its keys.
    indent: usize,
    gap: usize,
}

impl<'a> Layout<'a> {
    /// The layout of each level of a table.
    pub fn of_levels(levels: &'a [Level], style: &'a Style) -> Vec<Self> {
        let layout = |(depth, level): (usize, &'a Level)| {
            let mut layout = Self::new(&level.query, &level.histogram, style);
            if levels.len() > 1 {
                layout.cells.retain(|cell| !matches!(cell.content, Content::Key(key, _) if key < level.inherited_keys));
                layout.cells.sort_by_key(Cell::is_key);
                layout.indent = LEVEL_INDENT * depth;
                layout.gap = if style.separator.is_none() { LEVEL_INDENT * (levels.len() - 1) } else { 0 };
            }
            layout
        };
        levels.iter().enumerate().map(layout).collect()
    }

    fn new(query: &Query, histogram: &'a Histogram, style: &'a Style) -> Self {
        let shows_children = query.table.columns.contains(&Column::Measure(Measure::Children));
        let mut key_indexes = 0..;
        let mut cells = Vec::new();
        let mut pointless = Vec::new();
        for column in &query.table.columns {
            let (content, header, width) = match *column {
                Column::Measure(measure) => {
                    let each = match measure {
                        Measure::Samples | Measure::Period | Measure::Seconds | Measure::ChildrenSeconds => COUNT_WIDTH,
                        _ => SHARE_WIDTH,
                    };
                    (Content::Measure(measure), measure.header(shows_children), each * histogram.events().len())
                }
                Column::Key(key) => {
                    let index = key_indexes.next().unwrap_or_default();
                    // A short name may stand for several functions, which must stay apart.
                    if elided(query).any(|(name, _)| name == key.name) && histogram.texts(index).nth(1).is_none() {
                        pointless.push(cells.len());
                    }
                    // As in perf, the sign of an unknown CPU does not widen its column.
                    let widest = || histogram.widest(index, |text| escape(text).chars().count());
                    (Content::Key(index, key.align), key.header, if key.name == "cpu" { 0 } else { widest() })
                }
            };
            let is_padded =
                !matches!(column, Column::Key(key) if key.name.starts_with("sym") || key.name.starts_with("trace"));
            let is_padded = is_padded || Some(column) != query.table.columns.last();
            cells.push(Cell { content, header, width: width.max(header.len()), is_fixed: false, is_padded });
        }
        for (cell, &width) in cells.iter_mut().zip(&style.widths).filter(|&(_, &width)| width > 0) {
            cell.is_fixed = cell.is_key();
            cell.width = if cell.is_fixed { width } else { (width * histogram.events().len()).max(cell.header.len()) };
        }
        if pointless.len() < query.table.keys().count() && !query.hierarchy {
            pointless.into_iter().rev().for_each(|index| _ = cells.remove(index));
        }
        let keys = Vec::from_iter(query.table.keys());
        let is_foreign = |key: usize| keys[key].is_trace_field() && histogram.texts(key).all(str::is_empty);
        cells.retain(|cell| query.hierarchy || !matches!(cell.content, Content::Key(key, _) if is_foreign(key)));
        Self { cells, histogram, style, indent: 0, gap: 0 }
    }

    /// The titles of a table with these levels.
    pub fn header(levels: &[Self], out: &mut Vec<u8>) {
        let [top, _, ..] = levels else { return levels.iter().for_each(|only| only.flat_header(out)) };
        let separator = top.style.separator.as_deref().unwrap_or("  ");
        let mut numbers = vec![b' '; top.gap];
        for cell in top.cells.iter().filter(|cell| !cell.is_key()) {
            numbers.right(cell.header, cell.width).text(separator);
        }
        let keys = |level: &Self| Vec::from_iter(level.keys().map(|cell| cell.header.trim())).join("+");
        let titles = Vec::from_iter(levels.iter().map(keys)).join(" / ");
        out.text("# ").extend(&numbers);
        out.text(&titles).text("\n");
        if top.style.separator.is_none() {
            let width = |level: &Self| level.indent + level.keys().map(|cell| cell.width + 2).sum::<usize>() - 2;
            out.text("# ").repeated(b'.', numbers.len().saturating_sub(2)).text("  ");
            out.repeated(b'.', levels.iter().map(width).fold(titles.len(), usize::max)).text("\n#\n");
        }
    }

    fn keys(&self) -> impl Iterator<Item = &Cell> {
        self.cells.iter().filter(|cell| cell.is_key())
    }

    fn flat_header(&self, out: &mut Vec<u8>) {
        let separator = self.style.separator.as_deref();
        for (index, cell) in self.cells.iter().enumerate() {
            out.text(if index == 0 { "# " } else { separator.unwrap_or("  ") });
            match cell.content {
                Content::Measure(_) => out.right(cell.header, cell.width),
                Content::Key(..) => out.left(cut(cell.header, cell.width), cell.width),
            };
        }
        out.text("\n");
        if separator.is_none() {
            for (index, cell) in self.cells.iter().enumerate() {
                out.text(if index == 0 { "# " } else { "  " }).repeated(b'.', cell.width);
            }
            out.text("\n#\n");
        }
    }

    pub fn row(&self, entry: EntryId, out: &mut Vec<u8>) {
        out.repeated(b' ', self.indent);
        let mut gap = self.gap;
        for (index, cell) in self.cells.iter().enumerate() {
            out.repeated(b' ', if cell.is_key() { std::mem::take(&mut gap) } else { 0 });
            out.text(self.style.separator.as_deref().map_or("  ", |separator| if index == 0 { "" } else { separator }));
            match cell.content {
                Content::Measure(measure) => self.numbers(measure, entry, cell.width, out),
                Content::Key(key, align) => {
                    let text = without_separator(self.histogram.cell(entry, key).1, self.style.separator.as_deref());
                    let text = if cell.is_fixed { cut(&text, cell.width) } else { &text };
                    match align {
                        Align::Right if self.gap == 0 => out.right(text, cell.width),
                        _ => out.left(text, if cell.is_padded { cell.width } else { 0 }),
                    };
                }
            }
        }
        out.text("\n");
    }

    fn numbers(&self, measure: Measure, entry: EntryId, width: usize, out: &mut Vec<u8>) {
        let (members, start) = (self.histogram.events().len(), out.len());
        let is_plain = self.style.separator.is_some();
        let digits = if is_plain { 0 } else { (width / members).saturating_sub(1) };
        for member in 0..members {
            match self.histogram.reading(entry, member, measure) {
                Reading::Share(share) => {
                    let (color, reset) = heat_color(share, self.style.color && !is_plain);
                    out.text(color).text(" ").hundredths(share, digits.saturating_sub(1)).text("%").text(reset)
                }
                Reading::Count(count) => out.text(" ").number(count, digits, b' '),
                Reading::Seconds(time) => out.format(format_args!(" {time:digits$.3}")),
                Reading::Average(mean) => out.format(format_args!(" {mean:digits$.1}")),
            };
        }
        out.repeated(b' ', (start + width).saturating_sub(out.len()));
    }
}

/// A text that holds no separator and no control character.
pub(crate) fn without_separator<'t>(text: &'t str, separator: Option<&str>) -> Cow<'t, str> {
    match (escape(text), separator) {
        (text, Some(separator)) if !separator.is_empty() && text.contains(separator) => {
            text.replace(separator, ".").into()
        }
        (text, _) => text,
    }
}

fn cut(text: &str, width: usize) -> &str {
    &text[..text.char_indices().nth(width).map_or(text.len(), |(end, _)| end)]
}
