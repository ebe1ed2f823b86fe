//! `report --stdio`: a table for each event, with a call tree under each row.

mod accesses;
mod call_graph;
mod stats;
pub(crate) mod table;
mod tasks;
mod threads;

use std::io::{self, Write};

pub use accesses::AccessList;
pub use call_graph::{GraphKind, GraphStyle, GraphValue, branch_note, frame_label};
use perfx_data::{EventId, Group, Header};
use perfx_profile::parallel::{Workers, drop_later, in_order};
use perfx_profile::query::{Column, Hierarchy, Histogram, Level, Measure, Node, Query, Reading, Scope};
use perfx_profile::{Cost, Unit, Wall};
use rayon::prelude::*;
pub use stats::stats;
use table::Layout;
pub use tasks::tasks;
pub use threads::thread_counts;

use crate::text::{Text, escape};

/// Rows are formatted in pieces of this many.
const ROWS_PER_PIECE: usize = 256;
/// Of many events' tables, this many for each thread are made at a time.
const TABLES_PER_THREAD: usize = 8;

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
    /// The times that were chosen, as the user wrote them.
    pub time_slices: Option<String>,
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
    let groups = Vec::from_iter(groups.iter().filter(|events| scope.profile.has_samples_of(events)));
    for groups in groups.chunks(TABLES_PER_THREAD * rayon::current_num_threads()) {
        let tables = groups.par_iter().with_max_len(1).map(|events| Hierarchy::new(scope, query, events));
        let tables: Vec<_> = tables.collect();
        for table in &tables {
            print_rows(scope, table, &shown_rows(table, query, style.percent_limit), style, out)?;
            out.write_all(b"\n\n")?;
        }
        drop_later(tables);
    }
    Ok(())
}

/// The comments on what a table counts.
fn preamble(scope: &Scope, query: &Query, histogram: &Histogram, style: &Style) -> Vec<u8> {
    let (profile, mut all) = (scope.profile, Cost::default());
    histogram.totals().iter().for_each(|&total| all += total);
    if profile.needs.unit == Unit::Branches {
        all.samples = histogram.events().iter().filter_map(|event| profile.branch_samples.get(event)).sum();
    }
    let title = events_title(&profile.header, histogram.events());
    let slices = style.time_slices.as_ref().map(|times| format!(" (time slices: {})", escape(times)));
    let mut text = format!("# Samples: {} of {title}{}\n", short_count(all.samples), slices.unwrap_or_default());
    if profile.needs.unit == Unit::Weights {
        let keys = Vec::from_iter(query.table.keys().map(|key| key.name)).join(",");
        text += &format!("# Total weight : {}\n# Sort order   : {keys}\n#\n", all.period);
    } else if histogram.events().iter().any(|&event| Wall::is_sum(profile.header.event(event))) {
        text += &format!("# Running and waiting, summed over threads: {:.3} s\n#\n", all.period as f64 / 1e9);
    } else {
        text += &format!("# Event count (approx.): {}\n#\n", all.period);
    }
    if perfx_profile::query::TypeProfile::looks_back(scope, histogram.events()) {
        text = text + crate::data_types::LOOKS_BACK + "#\n";
    }
    text.into_bytes()
}

/// The rows that reach a percentage, each followed by those below it.
pub(crate) fn shown_rows(table: &Hierarchy, query: &Query, percent_limit: f64) -> Vec<Node> {
    let is_latency = |column: &Column| matches!(column, Column::Measure(Measure::Latency | Measure::LatencyChildren));
    let measure = match (query.table.order.first().is_some_and(is_latency), query.children) {
        (false, false) => Measure::Overhead,
        (false, true) => Measure::Children,
        (true, false) => Measure::Latency,
        (true, true) => Measure::LatencyChildren,
    };
    let (mut rows, mut to_visit) = (Vec::new(), Vec::from_iter(table.children(None).iter().rev()));
    while let Some(&node) = to_visit.pop() {
        let histogram = &table.levels()[node.depth].histogram;
        let member = if query.sort_member < histogram.events().len() { query.sort_member } else { 0 };
        if percent_limit <= 0.0 || histogram.reading(node.entry, member, measure) >= Reading::Share(percent_limit) {
            rows.push(node);
            to_visit.extend(table.children(Some(node)).iter().rev());
        }
    }
    rows
}

/// Prints some rows of a table, with their call trees.
pub(crate) fn print_rows(
    scope: &Scope,
    table: &Hierarchy,
    rows: &[Node],
    style: &Style,
    out: &mut (dyn Write + Send),
) -> io::Result<()> {
    let layouts = Layout::of_levels(table.levels(), style);
    let last_depth = layouts.len() - 1;
    let Level { query, histogram, inherited_keys, .. } = &table.levels()[last_depth];
    if !style.quiet {
        let mut text = preamble(scope, query, histogram, style);
        Layout::header(&layouts, &mut text);
        out.write_all(&text)?;
    }

    let weight = if query.children { Measure::Children } else { Measure::Overhead };
    let period = |node: &Node| weight.of(&histogram.stats(node.entry)[0]);
    let total = histogram.totals()[0].period;
    let least = style.graph.least_period(total);
    let has_tree = |node: &Node| query.chains.is_some() && node.depth == last_depth && period(node) >= least;
    let entries = Vec::from_iter(rows.iter().filter(|node| has_tree(node)).map(|node| node.entry));
    let trees = histogram.call_trees(&entries, style.graph.threshold(total));
    let first_key = query.table.order.iter().filter(|column| matches!(column, Column::Key(_))).nth(*inherited_keys);
    let symbol_key = query.table.keys().position(|key| key.name == "symbol" && Some(&Column::Key(key)) == first_key);
    let printer = call_graph::Printer::new(scope, query.chain_key, style, total);

    // Only the last row of a piece has a tree, which therefore has the number of its run.
    let runs = rows.split_inclusive(has_tree).enumerate();
    let pieces =
        Vec::from_iter(runs.flat_map(|(number, run)| run.chunks(ROWS_PER_PIECE).map(move |rows| (number, rows))));
    let format = |index: usize, text: &mut Vec<u8>| {
        let (number, rows) = pieces[index];
        text.clear();
        histogram.prefetch(rows.iter().filter(|node| node.depth == last_depth).map(|node| node.entry));
        rows.iter().for_each(|node| layouts[node.depth].row(node.entry, text));
        if let Some(node) = rows.last().filter(|node| has_tree(node)) {
            let function = symbol_key.map(|key| histogram.cell(node.entry, key).0);
            printer.print(&trees.get(number), period(node), function, text);
        }
    };
    in_order(pieces.len(), &Workers::default(), format, |text| out.write_all(text))
}
