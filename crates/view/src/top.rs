//! One page of `top --stdio`.

use anyhow::Result;
use perfx_data::{AttrFlags, CpuMode, EventId};
use perfx_profile::query::{Hierarchy, Scope, Subjects};

use crate::annotate::{Form, Words};
use crate::report::{events_name, print_rows, shown_rows};
use crate::text::{Text, escape, heat_color, percent};
use crate::tui::{Document, lone_thread};

/// What is left out of a page.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// The most rows of each table, or instructions of a function.
    pub rows: Option<usize>,
    /// The least samples of a row.
    pub least_samples: u64,
    /// The least percentage of an instruction.
    pub least_percent: f64,
}

/// What a page shows.
#[derive(Clone, Copy)]
pub struct Watched<'a> {
    /// What it leaves out.
    pub limits: Limits,
    /// The function whose hot instructions it has in place of tables.
    pub symbol: Option<&'a str>,
    /// The width of the rule below its heading.
    pub width: usize,
}

/// The heading and table of each event, as they are now.
pub fn page(document: &Document, watched: Watched) -> Result<Vec<u8>> {
    lone_thread()?.install(|| write_page(document, watched))
}

fn write_page(document: &Document, watched: Watched) -> Result<Vec<u8>> {
    let Document { source, query, style, .. } = document;
    let (needs, detail) = query.demands();
    let (snapshot, mut out) = (source.snapshot(needs, detail)?, Vec::new());
    let scope = snapshot.scope(document.wording);
    for events in &document.groups {
        heading(document, &scope, events, &mut out);
        out.repeated(b'-', watched.width).text("\n\n");
        if let Some(name) = watched.symbol {
            hot_instructions(document, &scope, events, name, watched.limits, &mut out);
            continue;
        }
        let table = Hierarchy::new(&scope, query, events);
        let mut rows = shown_rows(&table, query, style.percent_limit);
        let samples = |depth: usize, entry| table.levels()[depth].histogram.stats(entry)[0].inclusive.samples;
        rows.retain(|node| samples(node.depth, node.entry) >= watched.limits.least_samples);
        rows.truncate(watched.limits.rows.unwrap_or(usize::MAX));
        print_rows(&scope, &table, &rows, style, &mut out)?;
    }
    Ok(out)
}

fn heading(document: &Document, scope: &Scope, events: &[EventId], out: &mut Vec<u8>) {
    let (header, pulse) = (&scope.profile.header, document.source.feed().map(|feed| feed.pulse()).unwrap_or_default());
    let (attr, kernel) = (header.event(events[0]).attr(), scope.share_of_mode(events, CpuMode::Kernel));
    let unit = if attr.flags.contains(AttrFlags::FREQ) { "Hz" } else { "" };
    out.format(format_args!(
        "   PerfTop: {:7} irqs/sec  kernel:{kernel:4.1}%  lost: {}  [{}{unit} {}],  ({})\n",
        pulse.rate,
        pulse.lost,
        attr.sample_period,
        events_name(header, events),
        escape(&document.title),
    ));
}

fn hot_instructions(
    document: &Document,
    scope: &Scope,
    events: &[EventId],
    name: &str,
    limits: Limits,
    out: &mut Vec<u8>,
) {
    let subjects = Subjects::new(scope, &document.query.filter, events);
    let named = Vec::from_iter(subjects.sorted().iter().find(|subject| subject.is_called(name, scope)).cloned());
    let annotation = match document.code.annotator.annotate(scope, &named).pop() {
        Some(Ok(annotation)) => annotation,
        Some(Err(why)) => {
            return out.extend(format!("Cannot annotate `{}`: {}\n", escape(name), escape(&why.to_string())).bytes());
        }
        None => return out.extend(format!("No sample is in `{}` at present\n", escape(name)).bytes()),
    };
    let subject = &annotation.subject;
    let whole = percent(subject.costs[0].period, subject.totals[0].period);
    out.format(format_args!("{}: {whole:.2}% of all\n", escape(&subject.function.name)));
    let share = |index: usize| annotation.percent(annotation.costs(index)[0], 0, document.code.style.percent_type);
    let hottest = annotation.hottest().into_iter().filter(|&index| share(index) >= limits.least_percent);
    let mut shown = Vec::from_iter(hottest.take(limits.rows.unwrap_or(usize::MAX)));
    shown.sort_unstable();
    for index in shown {
        let ((on, off), address) =
            (heat_color(share(index), document.style.color), annotation.instructions()[index].address);
        out.text(on).hundredths(share(index), 8).text(off).format(format_args!(" : {:8x}:   ", address.0));
        out.text(&Words::new(&annotation, index, Form::Full, 0).parts().concat()).text("\n");
    }
}
