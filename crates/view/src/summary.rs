//! What `run` prints: the hot functions and who calls them, on one screen.

use perfx_data::EventId;
use perfx_profile::query::{
    CallTree, Category, ChainOrder, Column, Histogram, Measure, Query, Scope, Table, Threshold,
};
use perfx_profile::{Frame, FunctionId, Wall};

use crate::report::frame_label;
use crate::text::{Text, escape, heat_color, percent, shorten};

/// The lines above and below the functions, and one for the prompt.
const OTHER_LINES: usize = 7;
const CALLERS_PER_FUNCTION: usize = 2;
const STACKS_PER_WAIT: usize = 8;
/// A caller with less of a function's time than this is not worth a line.
const LEAST_CALLER_PERCENT: f64 = 10.0;
const FILE_WIDTH: usize = 20;
/// The two percentages before a function's name.
const NUMBERS_WIDTH: usize = 17;

/// The screen that a summary must fit.
#[derive(Clone, Copy, Debug)]
pub struct Screen {
    /// Its columns.
    pub width: usize,
    /// Its lines.
    pub height: usize,
    /// Whether to use colour.
    pub color: bool,
}

/// The query that [`summary`] draws.
pub fn query() -> Query {
    let measures = [Measure::Overhead, Measure::Children].map(Column::Measure);
    let columns = Vec::from_iter(measures.into_iter().chain(["symbol", "dso"].into_iter().filter_map(Column::named)));
    Query {
        table: Table::new(&columns, &columns),
        children: true,
        chains: Some(ChainOrder::Callee),
        ..Query::default()
    }
}

/// The summary of one event.
pub fn summary(scope: &Scope, event: EventId, screen: Screen) -> Vec<u8> {
    let histogram = Histogram::new(scope, &query(), &[event]);
    let (total, event) = (histogram.totals()[0], scope.profile.header.event(event));
    let mut out = Vec::new();
    match event.attr().is_clock() {
        true if event.name == Wall::NAME => {
            out.format(format_args!("\n{:.3} s of running and waiting", total.period as f64 / 1e9))
        }
        true => out.format(format_args!("\n{:.3} s of CPU time", total.period as f64 / 1e9)),
        false => out.format(format_args!("\n{} events", total.period)),
    };
    out.format(format_args!(" in {} samples of {}\n\n", total.samples, escape(&event.name)));

    let mut room = screen.height.saturating_sub(OTHER_LINES).max(1 + CALLERS_PER_FUNCTION);
    let is_worth_a_line = |&entry: &_| percent(histogram.stats(entry)[0].own.period, total.period) >= 0.5;
    let entries = histogram
        .entries()
        .iter()
        .copied()
        .enumerate()
        .take_while(|(index, entry)| *index == 0 || is_worth_a_line(entry));
    let entries = Vec::from_iter(entries.map(|(_, entry)| entry).take(room));
    let name_width = screen.width.saturating_sub(NUMBERS_WIDTH + 2 + FILE_WIDTH).max(FILE_WIDTH);
    let longest = entries.iter().map(|&entry| name_of(scope, histogram.cell(entry, 0).0).chars().count()).max();
    let name_width = longest.unwrap_or(0).clamp("Function".len(), name_width);
    out.text("   Self   Total  ").left("Function", name_width).text("  File\n");

    for (&entry, tree) in
        entries.iter().zip(histogram.call_trees(&entries, Threshold::PercentOfSiblings(LEAST_CALLER_PERCENT)).all())
    {
        let stat = &histogram.stats(entry)[0];
        let function = scope.names.function(FunctionId(histogram.cell(entry, 0).0 as u32));
        let is_wait = Category::of(function, &scope.profile.files) == Category::Waiting;
        let waits = if is_wait { tree.stacks(total.period / 100) } else { Vec::new() };
        let callers = if waits.is_empty() {
            callers(&tree, stat.inclusive.period)
        } else {
            // Most waits end in the same few calls, so it takes whole stacks to tell them apart.
            let heaviest = waits.iter().take(STACKS_PER_WAIT.min(room / 2));
            heaviest.map(|(cost, frames)| (percent(cost.period, stat.inclusive.period), &frames[1..])).collect()
        };
        let Some(left) = room.checked_sub(1 + callers.len()) else { break };
        room = left;
        for share in [stat.own.period, stat.inclusive.period].map(|period| percent(period, total.period)) {
            let (color, reset) = heat_color(share, screen.color);
            out.format(format_args!("{color}{share:6.1}%{reset} "));
        }
        out.text(" ").left(&shorten(&name_of(scope, histogram.cell(entry, 0).0), name_width), name_width);
        out.text("  ").text(&shorten(&escape(histogram.cell(entry, 1).1), FILE_WIDTH)).text("\n");
        for (share, frames) in callers {
            let (dim, reset) = if screen.color { ("\x1b[2m", "\x1b[m") } else { ("", "") };
            let text = caller_text(scope, share, frames, screen.width.saturating_sub(NUMBERS_WIDTH + 2));
            out.repeated(b' ', NUMBERS_WIDTH + 2).text(dim).text(&text).text(reset).text("\n");
        }
    }
    out
}

fn name_of<'a>(scope: &Scope<'a>, function: u64) -> std::borrow::Cow<'a, str> {
    escape(&scope.names.function(FunctionId(function as u32)).name)
}

/// The heaviest ways into a function, each with its share of the function's total.
fn callers(tree: &CallTree, period: u64) -> Vec<(f64, &[Frame])> {
    // Its own samples' stacks start with the function, and so do the walks from it in the others.
    let Some(trunk) = tree.branches.first() else { return Vec::new() };
    if let [_, shared @ ..] = tree.frames(trunk)
        && !shared.is_empty()
    {
        return vec![(percent(trunk.cost.period, period), shared)];
    }
    let below = tree.branches[1..].iter().take_while(|branch| branch.depth > 0).filter(|branch| branch.depth == 1);
    below.take(CALLERS_PER_FUNCTION).map(|branch| (percent(branch.cost.period, period), tree.frames(branch))).collect()
}

/// As many callers as fit, innermost first.
fn caller_text(scope: &Scope, share: f64, frames: &[Frame], width: usize) -> String {
    let mut text = format!("{share:3.0}% from ");
    for (index, &frame) in frames.iter().enumerate() {
        let (label, left) = (frame_label(scope, Default::default(), frame), width.saturating_sub(text.chars().count()));
        let name = shorten(&label, if index == 0 { left } else { width / 2 });
        if index > 0 && name.chars().count() + 3 > left {
            break;
        }
        text.extend([if index == 0 { "" } else { " < " }, &name]);
    }
    text
}
