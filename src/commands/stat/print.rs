//! Counts as a table, as separated fields and as JSON, in perf's layouts.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use perfx_record::{NumberMarks, number_marks};
use perfx_view::text::escape;
use serde_json::Value;

use super::metrics::{Metric, metric};
use super::tally::{Aggregation, Row, Tally, mean_and_error, percent};

/// How many intervals come between two headings.
const INTERVALS_PER_HEADING: usize = 25;
/// Where the notes on noise and multiplexing start, counted from the count.
const NOTES_COLUMN: usize = 94;

#[derive(Default)]
pub struct Style {
    pub separator: Option<String>,
    pub json: bool,
    pub plain_numbers: bool,
    pub metric_only: bool,
    pub hide_zeros: bool,
    pub table: bool,
    pub clear_screen: bool,
    pub unmarked_summary: bool,
}

/// What the first column holds.
#[derive(Clone, Copy)]
enum Stamp {
    Nothing,
    Interval(Duration),
    Summary,
}

/// A row with its derived figure.
type Line<'a> = (&'a Row, Option<Metric>);

pub struct Printer<'a> {
    out: Box<dyn Write>,
    style: &'a Style,
    aggregation: Aggregation,
    marks: NumberMarks,
    intervals: usize,
}

/// The count in its unit, whether that is a whole number, and the unit.
fn amount(row: &Row) -> (f64, bool, &str) {
    let (scale, unit) = match &row.event.unit {
        Some((scale, unit)) => (*scale, unit.as_str()),
        None if row.event.attr.is_clock() => (1e-6, "msec"),
        None => (1.0, ""),
    };
    (row.value * scale, scale.fract() == 0.0, unit)
}

fn missing(row: &Row) -> Option<&'static str> {
    (!row.is_counted()).then_some(if row.is_supported { "<not counted>" } else { "<not supported>" })
}

fn running_percent(row: &Row) -> f64 {
    if row.running == row.enabled { 100.0 } else { percent(row.running as f64, row.enabled as f64) }
}

fn figure(metric: &Metric) -> String {
    metric.value.map_or(String::new(), |value| format!("{value:.0$}", metric.decimals))
}

fn object(members: Vec<(&str, String)>) -> String {
    format!(
        "{{{}}}",
        members.iter().map(|(key, value)| format!("{} : {value}", quoted(key))).collect::<Vec<_>>().join(", ")
    )
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

impl<'a> Printer<'a> {
    pub fn new(out: Box<dyn Write>, style: &'a Style, aggregation: Aggregation) -> Self {
        let is_table = style.separator.is_none() && !style.json;
        let marks = if is_table && !style.plain_numbers { number_marks() } else { NumberMarks::default() };
        Self { out, style, aggregation, marks, intervals: 0 }
    }

    fn is_table(&self) -> bool {
        self.style.separator.is_none() && !self.style.json
    }

    /// Prints the counts of the interval that ends at `time`.
    pub fn interval(&mut self, tally: &Tally, time: Duration) -> Result<()> {
        let clears = self.style.clear_screen && self.is_table();
        let is_first = self.intervals == 0 || self.is_table() && self.intervals.is_multiple_of(INTERVALS_PER_HEADING);
        let mut text = if clears { "\x1b[H\x1b[2J" } else { "" }.to_owned();
        text += &self.body(tally, Stamp::Interval(time), is_first || clears);
        self.intervals += 1;
        self.write(&text)
    }

    /// Prints the mean of some runs: under a heading about `subject`, or without one as the summary of intervals.
    pub fn totals(&mut self, runs: &[Tally], subject: Option<&str>) -> Result<()> {
        let mean = Tally::mean(runs);
        let is_marked = subject.is_none() && self.style.separator.is_some() && !self.style.unmarked_summary;
        let body = self.body(&mean, if is_marked { Stamp::Summary } else { Stamp::Nothing }, true);
        if !self.is_table() {
            return self.write(&body);
        }
        let count = if runs.len() > 1 { format!(" ({} runs)", runs.len()) } else { String::new() };
        let heading = subject.map_or(String::new(), |subject| {
            format!("\n Performance counter stats for {}{count}:\n\n", escape(subject))
        });
        let gap = if body.is_empty() { "" } else { "\n" };
        self.write(&format!("{heading}{body}{gap}{}\n", self.times(runs, &mean)))
    }

    fn write(&mut self, text: &str) -> Result<()> {
        self.out.write_all(text.as_bytes()).context("cannot write the counts")
    }

    fn body(&self, tally: &Tally, stamp: Stamp, with_heading: bool) -> String {
        let mut by_place: BTreeMap<_, Vec<&Row>> = BTreeMap::new();
        tally.rows.iter().for_each(|row| by_place.entry(&row.place).or_default().push(row));
        let line = |row| (row, metric(row, &by_place[&row.place], tally.elapsed.as_nanos() as f64));
        if self.style.metric_only {
            let places = by_place.values().map(|rows| rows.iter().map(|&row| line(row)).collect::<Vec<_>>());
            return places
                .enumerate()
                .map(|(index, lines)| self.metrics_only(&lines, stamp, with_heading && index == 0))
                .collect();
        }
        let mut text = match stamp {
            Stamp::Interval(_) if with_heading && self.is_table() => {
                format!("{}{:>18} unit events\n", self.prefix_heading(stamp), "counts")
            }
            _ => String::new(),
        };
        for line in tally.rows.iter().filter(|row| !self.style.hide_zeros || row.value != 0.0).map(line) {
            text += &match &self.style.separator {
                Some(separator) => [self.prefix_fields(line.0, stamp), self.fields(&line)].concat().join(separator),
                None if self.style.json => object([self.prefix_members(line.0, stamp), members(&line)].concat()),
                None => self.prefix_columns(line.0, stamp) + &self.columns(&line),
            };
            text.push('\n');
        }
        text
    }

    /// The name of the place's column, its width, and whether the number of counters follows it.
    fn place_column(&self) -> Option<(&'static str, usize, bool)> {
        Some(match self.aggregation {
            Aggregation::Whole => return None,
            Aggregation::Thread => ("thread", 22, false),
            Aggregation::Cpu => ("cpu", 6, false),
            Aggregation::Core => ("core", 18, true),
            Aggregation::Cluster => ("cluster", 20, true),
            Aggregation::Cache(_) => ("cache", 22, true),
            Aggregation::Die => ("die", 12, true),
            Aggregation::Socket => ("socket", 6, true),
            Aggregation::Node => ("node", 6, true),
        })
    }

    fn prefix_heading(&self, stamp: Stamp) -> String {
        let time = if matches!(stamp, Stamp::Interval(_)) { "#           time " } else { "" };
        match self.place_column() {
            None => time.into(),
            Some(("thread", width, _)) => format!("{time}{:>width$} ", "comm-pid"),
            Some((name, width, counters)) => format!("{time}{name:width$} {}", if counters { "ctrs " } else { "" }),
        }
    }

    fn prefix_columns(&self, row: &Row, stamp: Stamp) -> String {
        let time =
            if let Stamp::Interval(time) = stamp { format!("{:16.9} ", time.as_secs_f64()) } else { String::new() };
        let label = escape(&row.place.label);
        match self.place_column() {
            None => time,
            Some(("thread", width, _)) => format!("{time}{label:>width$} "),
            Some((_, width, false)) => format!("{time}{label:width$} "),
            Some((_, width, true)) => format!("{time}{label:width$} {:4} ", row.counters),
        }
    }

    fn prefix_fields(&self, row: &Row, stamp: Stamp) -> Vec<String> {
        let first = match stamp {
            Stamp::Nothing => None,
            Stamp::Interval(time) => Some(format!("{:.9}", time.as_secs_f64())),
            Stamp::Summary => Some("summary".into()),
        };
        let column = self.place_column();
        let counters = column.filter(|&(.., counters)| counters).map(|_| row.counters.to_string());
        [first, column.map(|_| escape(&row.place.label).into()), counters].into_iter().flatten().collect()
    }

    fn prefix_members(&self, row: &Row, stamp: Stamp) -> Vec<(&'static str, String)> {
        let mut members = Vec::new();
        if let Stamp::Interval(time) = stamp {
            members.push(("interval", format!("{:.9}", time.as_secs_f64())));
        }
        if let Some((name, _, counters)) = self.place_column() {
            let label = &row.place.label;
            members.push((name, quoted(if name == "cpu" { label.trim_start_matches("CPU") } else { label })));
            members.extend(counters.then(|| ("counters", row.counters.to_string())));
        }
        members
    }

    fn count_text(&self, row: &Row) -> String {
        let (value, is_whole, _) = amount(row);
        missing(row)
            .map_or_else(|| self.marks.apply(&format!("{value:.0$}", if is_whole { 0 } else { 2 })), String::from)
    }

    fn columns(&self, (row, metric): &Line) -> String {
        let mut text = format!("{:>18} {:4} {:32}", self.count_text(row), amount(row).2, escape(&row.event.name));
        text.extend(row.event.cgroup.as_ref().map(|cgroup| format!(" {:16}", escape(cgroup))));
        text.extend(
            metric
                .as_ref()
                .filter(|metric| metric.value.is_some())
                .map(|metric| format!(" # {:>8} {}", self.marks.apply(&figure(metric)), metric.unit)),
        );
        let mut text = format!("{text:NOTES_COLUMN$}");
        text.extend(row.noise.filter(|&noise| noise > 0.0).map(|noise| format!("  ( +-{noise:6.2}% )")));
        text.extend((row.running != row.enabled).then(|| format!("  ({:.2}%)", running_percent(row))));
        text.trim_end().into()
    }

    fn fields(&self, (row, metric): &Line) -> Vec<String> {
        let mut fields = vec![self.count_text(row), amount(row).2.into(), escape(&row.event.name).into()];
        fields.extend(row.event.cgroup.as_deref().map(|cgroup| escape(cgroup).into()));
        fields.extend(row.noise.map(|noise| format!("{noise:.2}%")));
        fields.extend([row.running.to_string(), format!("{:.2}", running_percent(row))]);
        fields.extend(
            metric.as_ref().map_or([String::new(), String::new()], |metric| [figure(metric), metric.unit.into()]),
        );
        fields
    }

    /// One line with all the figures of a place.
    fn metrics_only(&self, lines: &[Line], stamp: Stamp, with_heading: bool) -> String {
        let (row, metrics) = (lines[0].0, lines.iter().filter_map(|(_, metric)| metric.as_ref()));
        if self.style.json {
            let figures =
                metrics.map(|metric| (metric.unit, quoted(&metric.value.map_or("none".into(), |_| figure(metric)))));
            return object(self.prefix_members(row, stamp).into_iter().chain(figures).collect()) + "\n";
        }
        let (heading, figures): (String, String) = match &self.style.separator {
            Some(separator) => {
                let names =
                    self.prefix_members(row, stamp).into_iter().map(|(name, _)| name.replace("interval", "time"));
                let names = matches!(stamp, Stamp::Summary).then(|| "time".into()).into_iter().chain(names);
                let prefix = names.zip(self.prefix_fields(row, stamp));
                let all = prefix.chain(metrics.map(|metric| (metric.unit.to_owned(), figure(metric))));
                all.map(|(name, value)| (name + separator, value + separator)).unzip()
            }
            None => {
                let columns = metrics.map(|metric| {
                    (format!("{:>20} ", metric.unit), format!("{:>1$} ", figure(metric), metric.unit.len().max(20)))
                });
                [(self.prefix_heading(stamp), self.prefix_columns(row, stamp))].into_iter().chain(columns).unzip()
            }
        };
        if with_heading { format!("{heading}\n{figures}\n") } else { format!("{figures}\n") }
    }

    /// The lines below the table.
    fn times(&self, runs: &[Tally], mean: &Tally) -> String {
        let seconds: Vec<_> = runs.iter().map(|run| run.elapsed.as_secs_f64()).collect();
        let (elapsed, error) = mean_and_error(&seconds);
        if runs.len() == 1 {
            let of_cpu = |(user, system): (Duration, Duration)| {
                format!("\n{:18.9} seconds user\n{:18.9} seconds sys\n\n", user.as_secs_f64(), system.as_secs_f64())
            };
            return format!("{elapsed:18.9} seconds time elapsed\n{}", mean.cpu_times.map(of_cpu).unwrap_or_default());
        }
        let mut text = String::new();
        if self.style.table {
            text += "       # Table of individual measurements:\n";
            for time in &seconds {
                let bar = "#".repeat(1 + percent((time - elapsed).abs(), *time).min(100.0) as usize / 5);
                text += &format!("{time:18.9} ({:+.9}) {bar}\n", time - elapsed);
            }
            text += "\n       # Final result:\n";
        }
        text + &format!("{elapsed:18.9} +- {error:.9} seconds time elapsed  ( +-{:6.2}% )\n", percent(error, elapsed))
    }
}

fn members((row, metric): &Line) -> Vec<(&'static str, String)> {
    let (value, _, unit) = amount(row);
    let count = missing(row).map_or_else(|| format!("{value:.6}"), String::from);
    let mut members =
        vec![("counter-value", quoted(&count)), ("unit", quoted(unit)), ("event", quoted(&row.event.name))];
    members.extend(row.event.cgroup.as_ref().map(|cgroup| ("cgroup", quoted(cgroup))));
    members.extend(row.noise.map(|noise| ("variance", format!("{noise:.2}"))));
    members
        .extend([("event-runtime", row.running.to_string()), ("pcnt-running", format!("{:.2}", running_percent(row)))]);
    if let Some(Metric { value: Some(value), unit, .. }) = metric {
        members.extend([("metric-value", quoted(&format!("{value:.6}"))), ("metric-unit", quoted(unit))]);
    }
    members
}
