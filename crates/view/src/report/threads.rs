//! `report -T`: what each thread counted.

use std::collections::BTreeSet;

use perfx_data::Header;
use perfx_profile::ThreadCounts;

use crate::text::{Text, escape};

/// A table with a row for each thread and a column for each event.
pub fn thread_counts(header: &Header, counts: &ThreadCounts) -> Vec<u8> {
    let events = BTreeSet::from_iter(counts.0.values().flat_map(|by_event| by_event.keys().copied()));
    let names = events.iter().map(|&event| escape(&header.event(event).name).into_owned());
    let mut rows = vec![Vec::from_iter(["PID".into(), "TID".into()].into_iter().chain(names))];
    for ((pid, tid), by_event) in &counts.0 {
        let values = events.iter().map(|event| by_event.get(event).unwrap_or(&0).to_string());
        rows.push([pid.to_string(), tid.to_string()].into_iter().chain(values).collect());
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..events.len() + 2).map(width));
    let mut out = Vec::new();
    for (number, row) in rows.iter().enumerate() {
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            out.text(if (number, column) == (0, 0) { "# " } else { "  " }).right(cell, width);
        }
        out.text("\n");
    }
    out
}
