//! `report --stats`: how many records of each type there are.

use std::fmt::Write;

use perfx_data::{Header, Summary};

use crate::text::{escape, percent};

/// The counts of all records, then those of each event's samples. With `skip_empty`, events without any are left out.
pub fn stats(header: &Header, summary: &Summary, skip_empty: bool) -> String {
    let line = |name: &str, count: u64| format!("{name:>20} events: {count:10}");
    let total = summary.records.values().sum();
    let mut text = format!("\nAggregated stats:\n{}\n", line("TOTAL", total));
    for (kind, &count) in &summary.records {
        let name = kind.name().map_or_else(|| format!("TYPE_{}", kind.0), String::from);
        _ = writeln!(text, "{}  ({:4.1}%)", line(&name, count), percent(count, total));
    }
    for (event, &samples) in header.event_ids().zip(&summary.samples) {
        let lost = summary.lost_samples.get(&event);
        if samples > 0 || lost.is_some() || !skip_empty {
            _ = writeln!(text, "{} stats:\n{}", escape(&header.event(event).name), line("SAMPLE", samples));
            text.extend(lost.map(|&lost| line("LOST_SAMPLES", lost) + "\n"));
        }
    }
    text
}
