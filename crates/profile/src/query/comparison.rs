//! One event's table in several recordings, row beside row. The first recording is the baseline.

use std::borrow::Cow;
use std::cmp::Ordering;

use foldhash::HashMap;
use perfx_binary::stable_name;
use perfx_data::{EventId, Header};
use rayon::prelude::*;

use super::keys::Naming;
use super::noise::{Evidence, Test};
use super::{Histogram, Pairing, Query, Scope, SortKey};
use crate::Cost;
use crate::parallel::drop_later;

/// How a row is set against its baseline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Computation {
    /// The difference of the shares. The largest growth comes first.
    Delta,
    /// The same, with the largest change either way first.
    #[default]
    DeltaAbs,
    /// The quotient of the periods.
    Ratio,
    /// The difference of the periods, each times its weight: the baseline's, and the other's.
    Weighted(u32, u32),
}

/// The result of a [`Computation`].
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Difference {
    /// A quotient whose baseline is 0.
    Undefined,
    /// Percentage points.
    Points(f64),
    /// A quotient.
    Ratio(f64),
    /// A number of events.
    Events(i128),
}

/// How one row of one recording differs from the baseline.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// By how much.
    pub difference: Difference,
    /// Whether the luck of sampling could explain that.
    pub is_noise: bool,
    /// If the row surely costs more: by how many points its share grew, or for the computations on periods, by how many
    /// percent its period did.
    pub regression: Option<f64>,
}

/// One row of a [`Comparison`].
#[derive(Clone, Debug)]
pub struct PairedRow {
    /// By key.
    pub texts: Vec<String>,
    /// By recording.
    pub costs: Vec<Cost>,
    /// By recording. There is none for the baseline, or where neither of the two has the row or the event.
    pub changes: Vec<Option<Change>>,
}

/// What to compare, and how.
#[derive(Clone, Default)]
pub struct DiffQuery {
    /// The keys and the filter.
    pub query: Query,
    /// How rows are set against the baseline.
    pub computation: Computation,
    /// The index of the recording whose column sorts the rows.
    pub order: usize,
    /// Leave out the rows that the baseline lacks.
    pub baseline_only: bool,
}

/// The rows of one event.
pub struct Comparison {
    /// The baseline's event.
    pub event: EventId,
    /// By recording, what its shares are shares of; `None` if it lacks the event.
    pub totals: Vec<Option<Cost>>,
    /// From the top.
    pub rows: Vec<PairedRow>,
}

impl Comparison {
    /// Compares one of the first recording's events.
    pub fn new(scopes: &[Scope], pairing: &Pairing, diff: &DiffQuery, event: EventId) -> Self {
        let query = Query { filter: pairing.widen(&diff.query.filter), ..diff.query.clone() };
        let table = |(side, scope): (usize, &Scope)| {
            let own =
                if side == 0 { event } else { same_event(&scopes[0].profile.header, event, &scope.profile.header)? };
            Some(Histogram::new(scope, &query, &[own]))
        };
        let tables: Vec<_> = scopes.par_iter().enumerate().map(table).collect();
        let totals = Vec::from_iter(tables.iter().map(|table| Some(table.as_ref()?.totals()[0])));
        let mut rows = pair_rows(scopes, pairing, &Vec::from_iter(query.table.keys()), &tables);
        let test = Test::new(rows.len() * (totals.iter().flatten().count() - 1));
        rows.retain(|row| !diff.baseline_only || row.costs[0].samples > 0);
        rows.par_iter_mut().for_each(|row| {
            let change = |side: usize| {
                let (old, new) = ((row.costs[0], totals[0]?), (row.costs[side], totals[side]?));
                (side > 0 && old.0.samples + new.0.samples > 0).then(|| diff.computation.change(old, new, test))
            };
            row.changes = (0..scopes.len()).map(change).collect();
        });
        drop_later(tables);
        rows.par_sort_by(|a, b| diff.compare(a, b));
        Self { event, totals, rows }
    }
}

impl DiffQuery {
    fn compare(&self, a: &PairedRow, b: &PairedRow) -> Ordering {
        let rank = |row: &PairedRow| match row.changes.get(self.order)?.as_ref()?.difference {
            Difference::Points(points) if self.computation == Computation::DeltaAbs => {
                Some(Difference::Points(points.abs()))
            }
            difference => Some(difference),
        };
        let by_periods = || b.costs.iter().map(|cost| cost.period).cmp(a.costs.iter().map(|cost| cost.period));
        rank(b)
            .partial_cmp(&rank(a))
            .unwrap_or(Ordering::Equal)
            .then_with(by_periods)
            .then_with(|| a.texts.cmp(&b.texts))
    }
}

impl Computation {
    /// Each side is a row's cost and its recording's total.
    fn change(self, old: (Cost, Cost), new: (Cost, Cost), test: Test) -> Change {
        let (before, after) = (Evidence::new(old.0, old.1), Evidence::new(new.0, new.1));
        let (old_weight, new_weight) = if let Self::Weighted(old, new) = self { (old, new) } else { (1, 1) };
        let periods_differ = test.periods_differ(before, after, [old_weight.into(), new_weight.into()]);
        let weighted = |cost: Cost, weight: u32| i128::from(cost.period) * i128::from(weight);
        let (old_period, new_period) = (weighted(old.0, old_weight), weighted(new.0, new_weight));
        let costs_more = periods_differ && new_period > old_period;
        let ratio = new_period as f64 / old_period as f64;
        let of_periods = |difference| Change {
            difference,
            is_noise: !periods_differ,
            regression: costs_more.then_some(100.0 * (ratio - 1.0)),
        };
        match self {
            Self::Ratio => of_periods(if old_period == 0 { Difference::Undefined } else { Difference::Ratio(ratio) }),
            Self::Weighted(..) => of_periods(Difference::Events(new_period - old_period)),
            Self::Delta | Self::DeltaAbs => {
                let share = |(row, total): (Cost, Cost)| 100.0 * row.period as f64 / total.period.max(1) as f64;
                let (points, is_noise) = (share(new) - share(old), !test.shares_differ(before, after));
                // A share also grows when other rows get cheaper, which is no regression.
                let regression = (costs_more && !is_noise).then_some(points);
                Change { difference: Difference::Points(points), is_noise, regression }
            }
        }
    }
}

/// The event of `other` that counts what one of the baseline's does.
pub fn same_event(baseline: &Header, event: EventId, other: &Header) -> Option<EventId> {
    let (name, attr) = (&baseline.event(event).name, baseline.event(event).attr());
    let is_alike = |&id: &EventId| {
        // A tracepoint's number differs from boot to boot, and perf's versions default to different clocks.
        let (theirs, is_numbered) = (other.event(id).attr(), attr.kind != perfx_data::attr::kind::TRACEPOINT);
        let counter = |attr: &perfx_data::Attr| (attr.kind, attr.config, attr.config1, attr.config2);
        is_numbered && counter(theirs) == counter(attr) || theirs.is_clock() && attr.is_clock()
    };
    let is_spare = |&id: &EventId| baseline.events().iter().all(|known| known.name != other.event(id).name);
    let by_name = other.event_ids().find(|&id| other.event(id).name == *name);
    by_name.or_else(|| other.event_ids().filter(is_spare).find(is_alike))
}

/// Adds up the rows that have the same names. Those of one recording can too, such as a function and its clones.
fn pair_rows<'a>(
    scopes: &[Scope],
    pairing: &'a Pairing,
    keys: &[&SortKey],
    tables: &'a [Option<Histogram>],
) -> Vec<PairedRow> {
    let sides = Vec::from_iter(tables.iter().enumerate().filter_map(|(side, table)| Some((side, table.as_ref()?))));
    let names_of = |&(side, table): &(usize, &'a Histogram)| -> Vec<Cow<'a, str>> {
        let name = |entry, index: usize| {
            let (key, (value, text)) = (keys[index], table.cell(entry, index));
            match (key.naming, key.function(value)) {
                (Naming::File, _) => pairing.file_name(side, text).into(),
                (Naming::Comm, _) => pairing.comm(side, text).into(),
                (_, Some(function)) => with_stable_name(text, &scopes[side].names.function(function).name),
                _ => text.into(),
            }
        };
        let cells = (0..table.entries().len() * keys.len()).into_par_iter().with_min_len(1024);
        cells.map(|cell| name(table.entries()[cell / keys.len()], cell % keys.len())).collect()
    };
    let all_names: Vec<_> = sides.par_iter().map(names_of).collect();
    let (mut rows, mut indexes) = (Vec::new(), HashMap::default());
    for (&(side, table), names) in sides.iter().zip(&all_names) {
        for (position, &entry) in table.entries().iter().enumerate() {
            let names = &names[position * keys.len()..][..keys.len()];
            let texts = || (0..keys.len()).map(|index| table.cell(entry, index).1);
            let index = *indexes.entry(names).or_insert_with(|| {
                let (texts, costs) = (texts().map(String::from).collect(), vec![Cost::default(); scopes.len()]);
                rows.push(PairedRow { texts, costs, changes: Vec::new() });
                rows.len() - 1
            });
            let row = &mut rows[index];
            row.costs[side] += table.stats(entry)[0].own;
            // A row keeps a function's own name for as long as all its parts have that.
            for (((shown, text), name), key) in row.texts.iter_mut().zip(texts()).zip(names).zip(keys) {
                if shown != text || key.naming != Naming::Function {
                    name.as_ref().clone_into(shown);
                }
            }
        }
    }
    rows
}

fn with_stable_name<'a>(text: &'a str, name: &str) -> Cow<'a, str> {
    match (text.strip_suffix(name), stable_name(name)) {
        (Some(level), stable) if stable != name => [level, &stable].concat().into(),
        _ => text.into(),
    }
}
