//! From the readings of counters to rows: one for each event and place.
//!
//! Each counter is scaled by its own share of the time before it is added, since CPUs multiplex independently.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use perfx_record::Machine;
use perfx_record::count::{Count, Reading};
use perfx_record::event::Event;

/// Which counters share a row.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Aggregation {
    #[default]
    Whole,
    Thread,
    Cpu,
    Core,
    Cluster,
    /// At a level, or else the last.
    Cache(Option<u32>),
    Die,
    Socket,
    Node,
}

/// A thread, or some CPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    order: Vec<i64>,
    pub label: String,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub place: Place,
    /// The event's index on the command line.
    pub index: usize,
    pub event: Event,
    pub is_supported: bool,
    /// How many counters were added up.
    pub counters: usize,
    /// The estimate, before the event's own scale.
    pub value: f64,
    pub enabled: u64,
    pub running: u64,
    /// The standard error of the mean of several runs, in percent.
    pub noise: Option<f64>,
}

impl Row {
    pub fn is_counted(&self) -> bool {
        self.is_supported && self.running > 0
    }
}

/// The counts of one run or interval.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub rows: Vec<Row>,
    pub elapsed: Duration,
    /// The workload's, in user space and in the kernel.
    pub cpu_times: Option<(Duration, Duration)>,
}

/// The mean of some numbers, and its standard error.
pub fn mean_and_error(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, (squares / (count - 1.0).max(1.0) / count).sqrt())
}

pub fn percent(part: f64, whole: f64) -> f64 {
    if whole == 0.0 { 0.0 } else { 100.0 * part / whole }
}

impl Tally {
    /// The mean of one or more runs. A run in which an event never had a counter says nothing about it.
    pub fn mean(runs: &[Self]) -> Self {
        let mut by_row: BTreeMap<_, Vec<&Row>> = BTreeMap::new();
        for row in runs.iter().flat_map(|run| &run.rows) {
            by_row.entry((&row.place, row.index)).or_default().push(row);
        }
        let mean_row = |first: &Row| {
            let rows: Vec<_> = by_row[&(&first.place, first.index)].iter().filter(|row| row.is_counted()).collect();
            let (value, error) = if rows.is_empty() {
                (0.0, 0.0)
            } else {
                mean_and_error(&rows.iter().map(|row| row.value).collect::<Vec<_>>())
            };
            let mean = |time: fn(&Row) -> u64| {
                rows.iter().map(|row| time(row)).sum::<u64>().checked_div(rows.len() as u64).unwrap_or(time(first))
            };
            let noise = (runs.len() > 1).then(|| percent(error, value));
            Row { value, enabled: mean(|row| row.enabled), running: mean(|row| row.running), noise, ..first.clone() }
        };
        let elapsed = runs.iter().map(|run| run.elapsed).sum::<Duration>() / runs.len() as u32;
        Self {
            rows: runs[0].rows.iter().map(mean_row).collect(),
            elapsed,
            cpu_times: runs[0].cpu_times.filter(|_| runs.len() == 1),
        }
    }
}

/// Knows the row of each counter of one run.
pub struct Places {
    aggregation: Aggregation,
    /// By CPU or by thread.
    places: BTreeMap<i64, Place>,
    /// An empty row for each event. Its index is that of the event whose row it shares.
    blanks: Vec<Row>,
    optional: Range<usize>,
    scales: bool,
}

impl Places {
    pub fn new(
        count: &Count,
        aggregation: Aggregation,
        machine: &Machine,
        optional: &Range<usize>,
        scales: bool,
    ) -> Result<Self> {
        let places = match aggregation {
            Aggregation::Whole => BTreeMap::new(),
            Aggregation::Thread => {
                let place = |tid: i32, name: &[u8]| Place {
                    order: vec![tid.into()],
                    label: format!("{}-{tid}", String::from_utf8_lossy(name)),
                };
                count.threads().iter().map(|(thread, name)| (thread.tid.into(), place(thread.tid, name))).collect()
            }
            _ => machine
                .online_cpus()?
                .iter()
                .map(|cpu| Ok((cpu.into(), place_of(cpu, aggregation, machine)?)))
                .collect::<Result<_>>()?,
        };
        let blanks = blank_rows(count.events(), aggregation, |index| count.is_supported(index));
        Ok(Self { aggregation, places, blanks, optional: optional.clone(), scales })
    }

    pub fn event_name(&self, event: usize) -> &str {
        &self.blanks[event].event.name
    }

    /// What was counted between two readings of the same counters. `earlier` is empty for the start.
    pub fn tally(&self, readings: &[Reading], earlier: &[Reading], elapsed: Duration) -> Tally {
        let mut rows: BTreeMap<(&Place, usize), Row> = BTreeMap::new();
        let whole = Place::default();
        for (position, now) in readings.iter().enumerate() {
            let id = if self.aggregation == Aggregation::Thread {
                now.thread.map(i64::from)
            } else {
                now.cpu.map(i64::from)
            };
            let place = id.and_then(|id| self.places.get(&id)).or(self.places.values().next()).unwrap_or(&whole);
            let blank = &self.blanks[now.event];
            let row = rows.entry((place, blank.index)).or_insert_with(|| Row { place: place.clone(), ..blank.clone() });
            let before = earlier.get(position).copied().unwrap_or_default();
            let [value, enabled, running] =
                [(now.value, before.value), (now.enabled, before.enabled), (now.running, before.running)]
                    .map(|(now, before)| now.saturating_sub(before));
            row.value += value as f64 * if self.scales && running > 0 { enabled as f64 / running as f64 } else { 1.0 };
            (row.enabled, row.running, row.counters) = (row.enabled + enabled, row.running + running, row.counters + 1);
        }
        let mut places: BTreeSet<_> = rows.keys().map(|&(place, _)| place).collect();
        if places.is_empty() {
            places.insert(self.places.values().next().unwrap_or(&whole));
        }
        for blank in self.blanks.iter().filter(|blank| !blank.is_supported && !self.optional.contains(&blank.index)) {
            for &place in &places {
                rows.entry((place, blank.index)).or_insert_with(|| Row { place: place.clone(), ..blank.clone() });
            }
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        match self.aggregation {
            Aggregation::Cpu => rows.sort_by_key(|row| row.index),
            Aggregation::Thread => rows.sort_by(|a, b| a.index.cmp(&b.index).then(b.value.total_cmp(&a.value))),
            _ => {}
        }
        Tally { rows, elapsed, cpu_times: None }
    }
}

/// The same event on the PMUs of one family, such as the memory controllers, is one row, except with `-A`.
fn blank_rows(events: &[Event], aggregation: Aggregation, is_supported: impl Fn(usize) -> bool) -> Vec<Row> {
    let blank = |(index, event): (usize, &Event)| {
        let is_sibling =
            |other: &Event| other.name == event.name && other.cgroup == event.cgroup && other.pmu != event.pmu;
        let mut row = Row { index, event: event.clone(), is_supported: is_supported(index), ..Row::default() };
        match (events.iter().position(is_sibling), &event.pmu) {
            (Some(_), Some(pmu)) if aggregation == Aggregation::Cpu => row.event.name += &format!(" [{pmu}]"),
            (Some(sibling), _) => row.index = index.min(sibling),
            (None, _) => {}
        }
        row
    };
    events.iter().enumerate().map(blank).collect()
}

fn place_of(cpu: u32, aggregation: Aggregation, machine: &Machine) -> Result<Place> {
    let at = machine.place(cpu);
    let (socket, die) = (("S", at.socket.into()), ("D", at.die.into()));
    let parts: Vec<(&str, i64)> = match aggregation {
        Aggregation::Core => vec![socket, die, ("C", at.core.into())],
        Aggregation::Cluster => vec![socket, die, ("CLS", at.cluster.into())],
        Aggregation::Cache(level) => {
            let (level, id) =
                machine.cache(cpu, level).with_context(|| format!("sysfs describes no such cache for CPU {cpu}"))?;
            vec![socket, die, ("L", level.into()), ("ID", id.into())]
        }
        Aggregation::Die => vec![socket, die],
        Aggregation::Socket => vec![socket],
        Aggregation::Node => vec![("N", at.node.into())],
        Aggregation::Whole | Aggregation::Thread | Aggregation::Cpu => vec![("CPU", cpu.into())],
    };
    let label = parts.iter().map(|(prefix, number)| format!("{prefix}{number}")).collect::<Vec<_>>().join("-");
    Ok(Place { order: parts.iter().map(|&(_, number)| number).collect(), label })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(events: &[Event], scales: bool) -> Places {
        let blanks = blank_rows(events, Aggregation::Whole, |_| true);
        Places { aggregation: Aggregation::Whole, places: BTreeMap::new(), blanks, optional: 0..0, scales }
    }

    fn reading(event: usize, value: u64, enabled: u64, running: u64) -> Reading {
        Reading { event, value, enabled, running, ..Reading::default() }
    }

    #[test]
    fn each_counter_and_interval_is_scaled_by_its_own_share() {
        let value = |scales, now: &[Reading], earlier: &[Reading]| {
            places(&[Event::default()], scales).tally(now, earlier, Duration::ZERO).rows[0].value
        };
        let first = [reading(0, 100, 10, 5), reading(0, 7, 10, 10)];
        assert_eq!(value(true, &first, &[]), 207.0);
        assert_eq!(value(false, &first, &[]), 107.0);
        assert_eq!(value(true, &[reading(0, 110, 20, 6), reading(0, 7, 20, 10)], &first), 100.0);
    }

    #[test]
    fn the_pmus_of_a_family_share_a_row() {
        let events = ["imc_0", "imc_1", "imc_2"].map(|pmu| Event {
            name: "imc/reads/".into(),
            pmu: Some(pmu.into()),
            ..Event::default()
        });
        let tally = places(&events, true).tally(&[0, 1, 2].map(|event| reading(event, 5, 1, 1)), &[], Duration::ZERO);
        assert_eq!(tally.rows.iter().map(|row| row.value).collect::<Vec<_>>(), [15.0]);
    }

    #[test]
    fn runs_give_a_mean_and_its_standard_error() {
        let places = places(&[Event::default()], true);
        let runs = [(90, 1), (110, 1), (0, 0)]
            .map(|(value, running)| places.tally(&[reading(0, value, 1, running)], &[], Duration::ZERO));
        let mean = Tally::mean(&runs);
        assert_eq!((mean.rows[0].value, mean.rows[0].noise), (100.0, Some(10.0)));
    }
}
