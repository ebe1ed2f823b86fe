//! `report --stdio`: a table for each event, with a call tree under each row.

mod call_graph;
mod stats;
mod table;

use std::io::{self, Write};

pub use call_graph::{GraphKind, GraphStyle, GraphValue, frame_label};
use perfx_data::{EventId, Group, Header};
use perfx_profile::parallel::{Workers, in_order};
use perfx_profile::query::{Column, EntryId, Histogram, Measure, Query, Scope};
pub use stats::stats;
use table::Layout;

use crate::text::{Text, escape, percent};

/// Rows are formatted in pieces of this many.
const ROWS_PER_PIECE: usize = 256;

/// How a report looks.
#[derive(Clone, Debug, Default)]
pub struct Style {
    /// Part the columns with this, in place of spaces.
    pub separator: Option<String>,
    /// Widths for the first columns; 0 leaves one as it is.
    pub widths: Vec<usize>,
    /// Leave out the comments.
    pub quiet: bool,
    /// Colour percentages by their heat.
    pub color: bool,
    /// Leave out rows below this percentage.
    pub percent_limit: f64,
    /// The call trees, if the query has them.
    pub graph: GraphStyle,
}

/// The events that share a table: each recorded group, or each event, or, if `grouped` insists, all of them.
pub fn event_groups(header: &Header, grouped: Option<bool>) -> Vec<Vec<EventId>> {
    let mut groups = Vec::<Vec<EventId>>::new();
    let counted = header.event_ids().filter(|&event| !header.event(event).attr().is_dummy());
    if grouped == Some(true) && header.groups.is_empty() {
        return vec![counted.collect()];
    }
    for event in counted {
        if !groups.last().is_some_and(|group| group.contains(&event)) {
            groups.push(if grouped == Some(false) { vec![event] } else { header.group_led_by(event).collect() });
        }
    }
    groups
}

/// What a table of these events is called: `event 'cycles'`, or `events '...'`.
pub fn events_title(header: &Header, events: &[EventId]) -> String {
    format!("event{} '{}'", if events.len() == 1 { "" } else { "s" }, events_name(header, events))
}

/// The name of an event, or of several: `anon group { cycles, instructions }`.
pub fn events_name(header: &Header, events: &[EventId]) -> String {
    let names = Vec::from_iter(events.iter().map(|&event| escape(&header.event(event).name))).join(", ");
    let group = header.groups.iter().find(|group| events.first().is_some_and(|e| group.leader == u32::from(e.0)));
    match group.filter(|_| events.len() > 1) {
        Some(group) if group.name != Group::UNNAMED => format!("{} {{ {names} }}", escape(&group.name)),
        Some(_) => format!("anon group {{ {names} }}"),
        None => names,
    }
}

/// A count in four characters or fewer, such as `79 ` or `56K`.
pub fn short_count(mut count: u64) -> String {
    let mut unit = ' ';
    for larger in ['K', 'M', 'G'] {
        if count > 1000 {
            (count, unit) = (count / 1000, larger);
        }
    }
    format!("{count}{unit}")
}

/// Prints the tables of a profile, one for each of `groups` that has samples.
pub fn print(
    scope: &Scope,
    query: &Query,
    groups: &[Vec<EventId>],
    style: &Style,
    out: &mut (dyn Write + Send),
) -> io::Result<()> {
    if !style.quiet {
        let mut text = Vec::new();
        for (key, name) in table::elided(query) {
            text.format(format_args!("# {key}: {}\n", escape(name)));
        }
        text.format(format_args!("#\n# Total Lost Samples: {}\n#\n", scope.profile.summary.total_lost()));
        out.write_all(&text)?;
    }
    for events in groups {
        if scope.profile.rows().any(|row| events.contains(&row.event)) {
            let histogram = Histogram::new(scope, query, events);
            print_table(scope, query, &histogram, style, out)?;
            out.write_all(b"\n\n")?;
        }
    }
    Ok(())
}

fn print_table(
    scope: &Scope,
    query: &Query,
    histogram: &Histogram,
    style: &Style,
    out: &mut (dyn Write + Send),
) -> io::Result<()> {
    let layout = Layout::new(query, histogram, style);
    if !style.quiet {
        let mut all = perfx_profile::Cost::default();
        histogram.totals().iter().for_each(|&total| all += total);
        let title = events_title(&scope.profile.header, histogram.events());
        let mut text = format!("# Samples: {} of {title}\n", short_count(all.samples)).into_bytes();
        text.format(format_args!("# Event count (approx.): {}\n#\n", all.period));
        layout.header(&mut text);
        out.write_all(&text)?;
    }

    let weight = if query.children { Measure::Children } else { Measure::Overhead };
    let period = |entry: EntryId| weight.of(&histogram.stats(entry)[0]);
    let total = histogram.totals()[0].period;
    let is_shown = |&entry: &EntryId| percent(period(entry), total) >= style.percent_limit;
    let entries = Vec::from_iter(histogram.entries().iter().copied().filter(is_shown));

    let least = style.graph.least_period(total);
    let has_tree = |&entry: &EntryId| query.chains.is_some() && period(entry) >= least;
    let with_trees = Vec::from_iter(entries.iter().copied().filter(has_tree));
    let trees = histogram.call_trees(&with_trees, style.graph.threshold(total));
    let trees = foldhash::HashMap::from_iter(with_trees.into_iter().zip(trees));
    let first_key = query.table.order.iter().find(|column| matches!(column, Column::Key(_)));
    let symbol_key = query.table.keys().position(|key| key.name == "symbol" && Some(&Column::Key(key)) == first_key);
    let printer = call_graph::Printer::new(scope, query.chain_key, style, total);

    let mut pieces = Vec::new();
    for run in entries.split_inclusive(|entry| trees.contains_key(entry)) {
        pieces.extend(run.chunks(ROWS_PER_PIECE));
    }
    let format = |index: usize, text: &mut Vec<u8>| {
        text.clear();
        for &entry in pieces[index] {
            layout.row(entry, text);
            if let Some(tree) = trees.get(&entry) {
                printer.print(tree, period(entry), symbol_key.map(|key| histogram.cell(entry, key).0), text);
            }
        }
    };
    in_order(pieces.len(), &Workers::default(), format, |text| out.write_all(text))
}
