//! The header and the rows of a table.

use std::borrow::Cow;

use perfx_profile::query::{Align, Column, EntryId, Histogram, Measure, Query};

use super::Style;
use crate::text::{Text, escape, heat_color, percent};

const SHARE_WIDTH: usize = 8;
const COUNT_WIDTH: usize = 12;

/// The filters that admit one name, and so make its column pointless: the key and the name.
pub(super) fn elided(query: &Query) -> impl Iterator<Item = (&'static str, &str)> {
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

pub(super) struct Layout<'a> {
    cells: Vec<Cell>,
    histogram: &'a Histogram,
    style: &'a Style,
}

impl<'a> Layout<'a> {
    pub fn new(query: &Query, histogram: &'a Histogram, style: &'a Style) -> Self {
        let shows_children = query.table.columns.contains(&Column::Measure(Measure::Children));
        let mut key_indexes = 0..;
        let mut cells = Vec::new();
        let mut pointless = Vec::new();
        for column in &query.table.columns {
            let (content, header, width) = match *column {
                Column::Measure(measure) => {
                    let each = if measure.is_share() { SHARE_WIDTH } else { COUNT_WIDTH };
                    (Content::Measure(measure), measure.header(shows_children), each * histogram.events().len())
                }
                Column::Key(key) => {
                    let index = key_indexes.next().unwrap_or_default();
                    // A short name may stand for several functions, which must stay apart.
                    if elided(query).any(|(name, _)| name == key.name) && histogram.texts(index).nth(1).is_none() {
                        pointless.push(cells.len());
                    }
                    // As in perf, the sign of an unknown CPU does not widen its column.
                    let texts = histogram.texts(index).filter(|_| key.name != "cpu");
                    (
                        Content::Key(index, key.align),
                        key.header,
                        texts.map(|t| escape(t).chars().count()).max().unwrap_or(0),
                    )
                }
            };
            let is_padded = !matches!(column, Column::Key(key) if key.name.starts_with("sym"));
            let is_padded = is_padded || Some(column) != query.table.columns.last();
            cells.push(Cell { content, header, width: width.max(header.len()), is_fixed: false, is_padded });
        }
        for (cell, &width) in cells.iter_mut().zip(&style.widths).filter(|&(_, &width)| width > 0) {
            cell.is_fixed = matches!(cell.content, Content::Key(..));
            cell.width = if cell.is_fixed { width } else { (width * histogram.events().len()).max(cell.header.len()) };
        }
        if pointless.len() < query.table.keys().count() {
            pointless.into_iter().rev().for_each(|index| _ = cells.remove(index));
        }
        Self { cells, histogram, style }
    }

    pub fn header(&self, out: &mut Vec<u8>) {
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
        for (index, cell) in self.cells.iter().enumerate() {
            out.text(self.style.separator.as_deref().map_or("  ", |separator| if index == 0 { "" } else { separator }));
            match cell.content {
                Content::Measure(measure) => self.numbers(measure, entry, cell.width, out),
                Content::Key(key, align) => {
                    let text = self.safe(self.histogram.cell(entry, key).1);
                    let text = if cell.is_fixed { cut(&text, cell.width) } else { &text };
                    match align {
                        Align::Left => out.left(text, if cell.is_padded { cell.width } else { 0 }),
                        Align::Right => out.right(text, cell.width),
                    };
                }
            }
        }
        out.text("\n");
    }

    /// A text that holds no separator and no control character.
    fn safe<'t>(&self, text: &'t str) -> Cow<'t, str> {
        match (escape(text), self.style.separator.as_deref()) {
            (text, Some(separator)) if !separator.is_empty() && text.contains(separator) => {
                text.replace(separator, ".").into()
            }
            (text, _) => text,
        }
    }

    fn numbers(&self, measure: Measure, entry: EntryId, width: usize, out: &mut Vec<u8>) {
        let (stats, start) = (self.histogram.stats(entry), out.len());
        let is_plain = self.style.separator.is_some();
        let digits = if is_plain { 0 } else { (width / stats.len()).saturating_sub(1) };
        for (stat, total) in stats.iter().zip(self.histogram.totals()) {
            if measure.is_share() {
                let share = percent(measure.of(stat), total.period);
                let (color, reset) = heat_color(share, self.style.color && !is_plain);
                out.text(color).text(" ").hundredths(share, digits.saturating_sub(1)).text("%").text(reset);
            } else {
                out.text(" ").number(measure.of(stat), digits, b' ');
            }
        }
        out.repeated(b' ', (start + width).saturating_sub(out.len()));
    }
}

fn cut(text: &str, width: usize) -> &str {
    &text[..text.char_indices().nth(width).map_or(text.len(), |(end, _)| end)]
}
