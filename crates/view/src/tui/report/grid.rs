//! Where a table's columns go, and the look of its lines.

use perfx_data::CpuMode;
use perfx_profile::Cost;
use perfx_profile::query::{Align, Column, Measure, Node, Reading, SortKey};
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::outline::Line;
use super::sheet::{Sheet, Table, Twig};
use crate::report::GraphValue;
use crate::text::percent;
use crate::tui::canvas::{Pen, Target};
use crate::tui::theme;
use crate::tui::words::grouped;

const GAP: usize = 2;
const SHARE_WIDTH: usize = "100.00%".len();
const BAR_WIDTH: usize = 10;
/// No column of text is squeezed below this. A table that is still too wide scrolls sideways.
const NARROWEST: usize = 11;
/// Bars are drawn only from this width on, and where the texts then keep the next.
const WIDE: usize = 96;
const ROOMY: usize = 20;
/// Where room is short, names of functions get this many times that of other texts.
const FUNCTION_FACTOR: usize = 3;

enum Content {
    /// With the width of one event's figure.
    Measure(Measure, usize),
    /// With its index among the keys.
    Key(&'static SortKey, usize),
    /// The keys of a hierarchy, each at its level.
    Levels,
    Bar(Measure),
}

struct Slot {
    content: Content,
    /// Its index in the query's table.
    column: Option<usize>,
    width: usize,
    /// Whether it is a text that may be shortened.
    gives_way: bool,
}

impl Slot {
    fn width_under(&self, cap: usize) -> usize {
        match self.content {
            _ if !self.gives_way => self.width,
            Content::Key(key, _) if !key.names_functions() => self.width.min(cap),
            _ => self.width.min(FUNCTION_FACTOR * cap),
        }
    }
}

/// The columns of one frame.
pub struct Grid<'a> {
    sheet: &'a Sheet,
    slots: Vec<Slot>,
    /// The room for the marks that open rows.
    margin: usize,
    /// What to mark in names.
    pub sought: &'a str,
    /// How many levels of call trees are off to the left.
    pub hidden_depth: usize,
}

impl<'a> Grid<'a> {
    /// Lays a table out in `width`, without its first `skipped` keys. `fixed` has widths that the user chose.
    pub fn new(sheet: &'a Sheet, width: usize, skipped: usize, fixed: &[usize]) -> Self {
        let (table, query) = (&*sheet.table, &sheet.table.order.query);
        let is_tiered = table.hierarchy.levels().len() > 1;
        let margin = if query.chains.is_some() && !is_tiered { 2 } else { 1 };
        let (mut slots, mut keys) = (Vec::new(), 0..);
        for (column, &kind) in query.table.columns.iter().enumerate() {
            let fixed = fixed.get(column).filter(|&&fixed| fixed > 0).map(|&fixed| fixed.min(width));
            let ((content, width), gives_way) = match kind {
                Column::Measure(measure) => (measure_slot(table, measure), false),
                Column::Key(key) => match keys.next().unwrap_or_default() {
                    index if index < skipped || is_tiered => continue,
                    index => ((Content::Key(key, index), fixed.unwrap_or(table.widths[index])), fixed.is_none()),
                },
            };
            slots.push(Slot { content, column: Some(column), width, gives_way });
        }
        slots.extend(is_tiered.then_some(Slot { content: Content::Levels, column: None, width, gives_way: true }));
        let mut grid = Self { sheet, slots, margin, sought: "", hidden_depth: 0 };
        grid.share_out(width);
        grid
    }

    fn needed(&self, cap: usize) -> usize {
        self.margin + self.slots.iter().map(|slot| slot.width_under(cap) + GAP).sum::<usize>()
    }

    fn share_out(&mut self, width: usize) {
        let first_share = self.sheet.table.order.query.table.measures().find(|measure| measure.is_share());
        if let Some(measure) = first_share.filter(|_| WIDE.max(self.needed(ROOMY) + BAR_WIDTH) <= width) {
            let position = self.slots.iter().take_while(|slot| matches!(slot.content, Content::Measure(..))).count();
            let bar = Slot { content: Content::Bar(measure), column: None, width: BAR_WIDTH, gives_way: false };
            self.slots.insert(position, bar);
        }
        let cap = (NARROWEST..width).rfind(|&cap| self.needed(cap) <= width + GAP).unwrap_or(NARROWEST);
        self.slots.iter_mut().for_each(|slot| slot.width = slot.width_under(cap));
        if let Some(last) = self.slots.last_mut().filter(|last| last.gives_way)
            && !matches!(last.content, Content::Key(key, _) if key.align == Align::Right)
        {
            last.width = width;
        }
    }

    pub fn draw_header(&self, pen: &mut Pen) {
        let table = &self.sheet.table.order.query.table;
        let has_children = table.measures().any(Measure::is_inclusive);
        pen.skip(self.margin);
        for Slot { content, column, width, .. } in &self.slots {
            let is_first = column.map(|column| &table.columns[column]) == table.order.first();
            let (style, end) = (if is_first { theme::KEY.underlined() } else { theme::STRONG }, pen.at() + width + GAP);
            pen.target(column.map_or(Target::Key(""), Target::Column), |pen| match content {
                Content::Measure(measure, _) => pen.right(measure.header(has_children), *width, style),
                Content::Key(key, _) if key.align == Align::Right => pen.right(key.header.trim(), *width, style),
                Content::Key(key, _) => pen.cut(key.header.trim(), *width, style),
                Content::Levels => {
                    pen.put(&Vec::from_iter(table.keys().map(|key| key.header.trim())).join(" / "), style)
                }
                Content::Bar(_) => pen,
            });
            pen.tab(end);
        }
    }

    pub fn draw_line(&self, pen: &mut Pen, index: usize, line: Line) {
        match line.twig(self.sheet) {
            Some(twig) => self.draw_twig(pen, index, line, twig),
            None => self.draw_row(pen, index, line),
        }
    }

    fn draw_row(&self, pen: &mut Pen, index: usize, line: Line) {
        let (table, node) = (&*self.sheet.table, line.row(self.sheet).node);
        let histogram = &table.level(node).histogram;
        if self.margin > 1 {
            pen.fold_mark(index, line.is_open());
        }
        pen.tab(self.margin);
        for &Slot { ref content, width, .. } in &self.slots {
            let end = pen.at() + width + GAP;
            match *content {
                Content::Measure(measure, each) => {
                    self.draw_figures(pen.skip(width - figures_width(table, each)), node, measure, each)
                }
                Content::Key(key, index) => self.draw_cell(pen, key, histogram.cell(node.entry, index).1, width),
                Content::Levels => {
                    pen.skip(2 * node.depth).fold_mark(index, line.is_open());
                    for cell in table.cells(node).skip(table.level(node).inherited_keys) {
                        let width = if cell.key.align == Align::Left { width } else { 0 };
                        self.draw_cell(pen, cell.key, cell.text.trim(), width);
                        pen.skip(GAP);
                    }
                }
                Content::Bar(measure) => {
                    if let Reading::Share(share) = histogram.reading(node.entry, 0, measure) {
                        pen.bar(share, width, theme::heat(share.max(0.5)));
                    }
                }
            }
            pen.tab(end);
        }
    }

    fn draw_figures(&self, pen: &mut Pen, node: Node, measure: Measure, each: usize) {
        let histogram = &self.sheet.table.level(node).histogram;
        for member in 0..histogram.events().len() {
            let (text, style) = match histogram.reading(node.entry, member, measure) {
                Reading::Share(share) => (format!("{share:.2}%"), theme::heat(share)),
                Reading::Count(count) => (grouped(count), if count == 0 { theme::FAINT } else { theme::PLAIN }),
                Reading::Seconds(time) => (format!("{time:.3}"), if time == 0.0 { theme::FAINT } else { theme::PLAIN }),
                Reading::Average(mean) => (format!("{mean:.1}"), theme::PLAIN),
            };
            pen.right(&text, each + usize::from(member > 0), style);
        }
    }

    fn draw_cell(&self, pen: &mut Pen, key: &SortKey, text: &str, width: usize) {
        let is_searched = super::searched_key(&self.sheet.table.order.query) == Some(key);
        let (text, sought) = (text.trim_end(), if is_searched { self.sought } else { "" });
        match text.split_at_checked("[.] ".len()) {
            _ if key.align == Align::Right => _ = pen.right(text, width, theme::PLAIN),
            Some((level, name)) if level.starts_with('[') && level.ends_with("] ") && width > level.len() => {
                pen.put(level, if level == "[.] " { theme::FAINT } else { theme::KERNEL });
                draw_function(pen, name, width - level.len(), theme::PLAIN, sought);
            }
            _ if key.name.starts_with("dso") => _ = pen.cut(text, width, theme::SOURCE),
            _ if key.name.starts_with("comm") || key.name.ends_with("id") => _ = pen.cut(text, width, theme::PLAIN),
            _ => _ = pen.name_with_match(text, width, theme::PLAIN, sought),
        }
    }

    fn draw_twig(&self, pen: &mut Pen, index: usize, line: Line, twig: &Twig) {
        let table = &*self.sheet.table;
        pen.put(if self.hidden_depth > 0 { " ‹" } else { "  " }, theme::FAINT);
        (self.hidden_depth..twig.depth).take(pen.room() / 2).for_each(|_| _ = pen.put("│ ", theme::FAINT));
        let figure = |cost: Cost, share: f64| match table.order.graph.value {
            GraphValue::Percent => format!("{share:.2}%"),
            GraphValue::Period => grouped(cost.period),
            GraphValue::Count => grouped(cost.samples),
        };
        let width = figure(table.total(), 100.0).len();
        match twig.cost.map(|(cost, base)| (cost, percent(cost.period, base))) {
            Some((cost, share)) => {
                pen.fold_mark(index, line.is_open()).right(&figure(cost, share), width, theme::heat(share))
            }
            None => pen.skip(width),
        };
        let function = table.snapshot.names.function(twig.frame.function);
        let style = if function.mode == CpuMode::Kernel { theme::KERNEL } else { theme::PLAIN };
        let room = pen.skip(1).room();
        draw_function(pen, &twig.label, room, style, self.sought);
        pen.skip(1).at_end(&format!("{} ", table.snapshot.profile.files[function.file].name()), theme::FAINT);
    }
}

fn measure_slot(table: &Table, measure: Measure) -> (Content, usize) {
    let histogram = &table.hierarchy.levels()[0].histogram;
    let widest = |of: fn(&Cost) -> u64| grouped(histogram.totals().iter().map(of).max().unwrap_or(0)).len();
    let each = match measure {
        _ if measure.is_share() => SHARE_WIDTH,
        Measure::Samples => widest(|total| total.samples),
        Measure::Period => widest(|total| total.period),
        _ => SHARE_WIDTH + 2,
    };
    let has_children = table.order.query.table.measures().any(Measure::is_inclusive);
    (Content::Measure(measure, each), figures_width(table, each).max(measure.header(has_children).width()))
}

fn figures_width(table: &Table, each: usize) -> usize {
    (each + 1) * table.events().len() - 1
}

/// Writes a function's name, and faintly that it is inlined.
fn draw_function(pen: &mut Pen, text: &str, width: usize, style: Style, sought: &str) {
    let width = width.min(pen.room());
    let (name, mark) = match text.strip_suffix(" (inlined)") {
        Some(name) => (name, if text.width() <= width { " (inlined)" } else { " (i)" }),
        None => (text, ""),
    };
    pen.name_with_match(name, width.saturating_sub(mark.len()), style, sought).put(mark, theme::FAINT);
}
