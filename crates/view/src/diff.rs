//! `diff`: for each event, a table with the baseline's shares and each other recording's changes.

use std::io::{self, Write};

use perfx_profile::Cost;
use perfx_profile::parallel::drop_later;
use perfx_profile::query::{Change, Comparison, Computation, DiffQuery, Difference, PairedRow, Pairing, Scope};
use rayon::prelude::*;

use crate::report::table::{elided, without_separator};
use crate::text::{Text, escape, heat_color, percent};

/// Follows a change that may be noise. It is a word of its own, so that the number still reads as one.
const NOISE: &str = " ~ ";

/// How a comparison looks.
#[derive(Clone, Debug, Default)]
pub struct Style {
    /// What the recordings are called.
    pub names: Vec<String>,
    /// Part the columns with this, in place of spaces. Noise is then not marked.
    pub separator: Option<String>,
    /// Add the periods.
    pub periods: bool,
    /// Add how each change was computed.
    pub formulas: bool,
    /// Add the numbers of samples, and list the recordings even if they are only two.
    pub verbose: bool,
    /// Leave out the comments.
    pub quiet: bool,
    /// Colour the changes that are no noise.
    pub color: bool,
}

/// A column of numbers about one recording.
#[derive(Clone, Copy, PartialEq)]
enum Figure {
    Share,
    Change,
    Formula,
    Period,
    Samples,
}

/// A column, with a text for each row.
struct Column {
    title: String,
    cells: Vec<String>,
    width: usize,
    /// Its figure and recording; `None` for a key.
    figure: Option<(Figure, usize)>,
}

impl Column {
    fn new(title: String, cells: Vec<String>, least_width: usize, figure: Option<(Figure, usize)>) -> Self {
        let width = cells.iter().chain([&title]).map(|text| text.chars().count()).fold(least_width, usize::max);
        Self { title, cells, width, figure }
    }
}

/// Prints comparisons of the same recordings.
pub struct Printer<'a> {
    /// The baseline.
    pub baseline: &'a Scope<'a>,
    /// What was renamed.
    pub pairing: &'a Pairing,
    /// What was asked.
    pub diff: &'a DiffQuery,
    /// How it looks.
    pub style: &'a Style,
}

impl Printer<'_> {
    /// Prints the tables, with a blank line between them.
    pub fn print(&self, comparisons: &[Comparison], out: &mut impl Write) -> io::Result<()> {
        for (index, comparison) in comparisons.iter().enumerate() {
            let mut text = if index == 0 { Vec::new() } else { b"\n".to_vec() };
            let columns = self.columns(comparison);
            if !self.style.quiet {
                self.preamble(comparison, &mut text);
                self.titles(&columns, &mut text);
            }
            for (number, row) in comparison.rows.iter().enumerate() {
                self.row(&columns, number, row, &mut text);
            }
            out.write_all(&text)?;
            drop_later(columns);
        }
        Ok(())
    }

    fn preamble(&self, comparison: &Comparison, out: &mut Vec<u8>) {
        let (event, names) = (self.baseline.profile.header.event(comparison.event), &self.style.names);
        out.format(format_args!("# Event '{}'\n#\n", escape(&event.name)));
        if self.style.verbose || names.len() > 2 {
            out.text("# Data files:\n");
            for (side, name) in names.iter().enumerate() {
                out.format(format_args!(
                    "#  [{side}] {} {}\n",
                    escape(name),
                    if side == 0 { "(Baseline)" } else { "" }
                ));
            }
            out.text("#\n");
        }
        let mut notes = Vec::from_iter(
            self.pairing
                .renamed()
                .map(|(side, new, old)| format!("{new} in {} is taken to be {old}, renamed.", names[side])),
        );
        let mut changes = comparison.rows.iter().flat_map(|row| row.changes.iter().flatten());
        if self.style.separator.is_none() && changes.any(|change| change.is_noise) {
            notes.push(format!("{} marks what is too small to tell from sampling noise.", NOISE.trim()));
        }
        notes.iter().for_each(|note| _ = out.text("# ").text(&escape(note)).text("\n"));
        out.text(if notes.is_empty() { "" } else { "#\n" });
    }

    fn columns(&self, comparison: &Comparison) -> Vec<Column> {
        let Style { periods, formulas, verbose, ref separator, .. } = *self.style;
        let mut columns = Vec::new();
        for side in 0..comparison.totals.len() {
            let figures = [
                (true, if side == 0 { Figure::Share } else { Figure::Change }),
                (formulas && side > 0, Figure::Formula),
                (periods, Figure::Period),
                (verbose, Figure::Samples),
            ];
            for (_, figure) in figures.into_iter().filter(|&(shown, _)| shown) {
                let (title, width) = self.title(figure, side);
                let title = if comparison.totals.len() > 2 { format!("{title}/{side}") } else { title.into() };
                let cells = comparison.rows.par_iter().map(|row| self.cell(figure, side, row, &comparison.totals));
                columns.push(Column::new(title, cells.collect(), width, Some((figure, side))));
            }
        }
        let keys = Vec::from_iter(self.diff.query.table.keys());
        for (index, key) in keys.iter().enumerate() {
            let texts =
                comparison.rows.par_iter().map(|row| without_separator(&row.texts[index], separator.as_deref()));
            let cells: Vec<_> = texts.map(String::from).collect();
            let is_chosen = keys.len() > 1 && elided(&self.diff.query).any(|(name, _)| name == key.name);
            let has_other_key = index + 1 < keys.len() || columns.last().is_some_and(|last| last.figure.is_none());
            if !(is_chosen && has_other_key && cells.iter().all(|cell| *cell == cells[0])) {
                columns.push(Column::new(key.header.into(), cells, 0, None));
            }
        }
        columns
    }

    /// The title of a column, and its least width.
    fn title(&self, figure: Figure, side: usize) -> (&'static str, usize) {
        match (figure, self.diff.computation) {
            (Figure::Share, _) => ("Baseline", 8),
            (Figure::Change, Computation::Delta) => ("Delta", 7),
            (Figure::Change, Computation::DeltaAbs) => ("Delta Abs", 7),
            (Figure::Change, Computation::Ratio) => ("Ratio", 14),
            (Figure::Change, Computation::Weighted(..)) => ("Weighted diff", 14),
            (Figure::Formula, _) => ("Formula", 0),
            (Figure::Period, _) => (if side == 0 { "Base period" } else { "Period" }, 14),
            (Figure::Samples, _) => (if side == 0 { "Base samples" } else { "Samples" }, 0),
        }
    }

    fn cell(&self, figure: Figure, side: usize, row: &PairedRow, totals: &[Option<Cost>]) -> String {
        let (Some(old_total), Some(total)) = (totals[0], totals[side]) else { return String::new() };
        let (old, own) = (row.costs[0].period, row.costs[side].period);
        match (figure, row.changes[side]) {
            (Figure::Share, _) if row.costs[0].samples > 0 => {
                format!("{:.2}{}", percent(old, total.period), if self.style.separator.is_none() { "%" } else { "" })
            }
            (Figure::Period, _) => own.to_string(),
            (Figure::Samples, _) => row.costs[side].samples.to_string(),
            (Figure::Change, Some(change)) => match change.difference {
                Difference::Undefined => "N/A".into(),
                Difference::Points(points) => format!("{points:+.2}%"),
                Difference::Ratio(ratio) => format!("{ratio:.6}"),
                Difference::Events(events) => events.to_string(),
            },
            (Figure::Formula, Some(_)) => match self.diff.computation {
                Computation::Ratio => format!("{own} / {old}"),
                Computation::Weighted(old_weight, weight) => format!("({own} * {weight}) - ({old} * {old_weight})"),
                _ => format!("({own} * 100 / {}) - ({old} * 100 / {})", total.period, old_total.period),
            },
            _ => String::new(),
        }
    }

    /// What stands between a column and the next. That after a change has room for its mark.
    fn gap(&self, column: &Column, is_noise: bool) -> &str {
        match (self.style.separator.as_deref(), column.figure) {
            (Some(separator), _) => separator,
            (None, Some((Figure::Change, _))) if is_noise => NOISE,
            (None, Some((Figure::Change, _))) => "   ",
            (None, _) => "  ",
        }
    }

    fn titles(&self, columns: &[Column], out: &mut Vec<u8>) {
        let mut line = |cell: &dyn Fn(&Column) -> String| {
            let mut gap = "# ";
            for column in columns {
                out.text(std::mem::replace(&mut gap, self.gap(column, false))).text(&cell(column));
            }
            out.text("\n");
        };
        line(&|Column { title, width, figure, .. }| match figure {
            Some(_) => format!("{title:>width$}"),
            None => format!("{title:<width$}"),
        });
        if self.style.separator.is_none() {
            line(&|column| ".".repeat(column.width));
            out.text("#\n");
        }
    }

    fn row(&self, columns: &[Column], number: usize, row: &PairedRow, out: &mut Vec<u8>) {
        let is_plain = self.style.separator.is_some();
        let mut gap = if is_plain { "" } else { "  " };
        for (index, column) in columns.iter().enumerate() {
            let change =
                column.figure.filter(|(figure, _)| *figure == Figure::Change).and_then(|(_, n)| row.changes[n]);
            let (color, reset) = heat_color(change.map_or(0.0, heat), self.style.color && !is_plain);
            let text = &column.cells[number];
            out.text(gap).text(color);
            match column.figure {
                Some(_) if !is_plain => out.right(text, column.width),
                // A last column is left ragged, since a few symbols are very long.
                _ => out.left(text, if index + 1 < columns.len() { column.width } else { 0 }),
            };
            out.text(reset);
            gap = self.gap(column, change.is_some_and(|change| change.is_noise));
        }
        out.text("\n");
    }
}

/// A percentage whose colour says whether a change is for the worse, for the better, or neither.
fn heat(change: Change) -> f64 {
    let grew = match change.difference {
        Difference::Undefined => true,
        Difference::Points(points) => points > 0.0,
        Difference::Ratio(ratio) => ratio > 1.0,
        Difference::Events(events) => events > 0,
    };
    match (change.is_noise, grew) {
        (true, _) => 0.0,
        (false, true) => 100.0,
        (false, false) => 1.0,
    }
}
