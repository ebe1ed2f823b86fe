//! The figures that are derived from two counts, under perf's names for them.

use perfx_data::{Attr, AttrFlags};

use super::tally::Row;

/// What a count is divided by.
enum Per {
    /// Nanoseconds on the wall's clock.
    Elapsed,
    /// Nanoseconds of CPU time.
    CpuTime,
    /// The count of this event, on the same kind of core and at the same levels.
    Event(&'static str),
}

/// An event, what it is divided by, a factor, the decimals, and the unit and name.
const METRICS: [(&str, Per, f64, usize, &str); 18] = [
    ("task-clock", Per::Elapsed, 1.0, 3, "CPUs  CPUs_utilized"),
    ("cpu-clock", Per::Elapsed, 1.0, 3, "CPUs  CPUs_utilized"),
    ("context-switches", Per::CpuTime, 1e9, 1, "cs/sec  cs_per_second"),
    ("cpu-migrations", Per::CpuTime, 1e9, 1, "migrations/sec  migrations_per_second"),
    ("page-faults", Per::CpuTime, 1e9, 1, "faults/sec  page_faults_per_second"),
    ("cycles", Per::CpuTime, 1.0, 3, "GHz  cycles_frequency"),
    ("instructions", Per::Event("cycles"), 1.0, 2, "instructions  insn_per_cycle"),
    ("branches", Per::CpuTime, 1e3, 1, "M/sec  branch_frequency"),
    ("branch-misses", Per::Event("branches"), 100.0, 2, "%  branch_miss_rate"),
    ("stalled-cycles-frontend", Per::Event("cycles"), 1.0, 2, "frontend_cycles_idle"),
    ("stalled-cycles-backend", Per::Event("cycles"), 1.0, 2, "backend_cycles_idle"),
    ("cache-misses", Per::Event("cache-references"), 100.0, 2, "%  cache_miss_rate"),
    ("L1-dcache-load-misses", Per::Event("L1-dcache-loads"), 100.0, 2, "%  l1d_miss_rate"),
    ("L1-icache-load-misses", Per::Event("L1-icache-loads"), 100.0, 2, "%  l1i_miss_rate"),
    ("LLC-load-misses", Per::Event("LLC-loads"), 100.0, 2, "%  llc_miss_rate"),
    ("dTLB-load-misses", Per::Event("dTLB-loads"), 100.0, 2, "%  dtlb_miss_rate"),
    ("iTLB-load-misses", Per::Event("iTLB-loads"), 100.0, 2, "%  itlb_miss_rate"),
    ("L1-dcache-prefetch-misses", Per::Event("L1-dcache-prefetches"), 100.0, 2, "%  l1_prefetch_miss_rate"),
];

#[derive(Debug, PartialEq)]
pub struct Metric {
    /// `None` where a count that it needs is missing or zero this time.
    pub value: Option<f64>,
    pub decimals: usize,
    pub unit: &'static str,
}

/// The event's name, however the user spelled it.
fn generic_name(row: &Row) -> Option<String> {
    let Attr { kind, config, .. } = row.event.attr;
    row.event.tool.is_none().then(|| Attr { kind, config, ..Attr::default() }.default_name())
}

/// The figure for a row, if its event has one and `neighbours`, the rows of its place, hold what that needs.
pub fn metric(row: &Row, neighbours: &[&Row], elapsed_ns: f64) -> Option<Metric> {
    let name = generic_name(row).filter(|_| row.is_supported)?;
    let (_, per, factor, decimals, unit) = METRICS.iter().find(|(event, ..)| *event == name)?;
    let levels =
        AttrFlags::EXCLUDE_USER | AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HOST | AttrFlags::EXCLUDE_GUEST;
    let scope = |row: &Row| (row.event.attr.flags & levels, row.event.attr.config >> 32);
    let mut others = neighbours.iter().filter(|other| other.is_supported && other.event.cgroup == row.event.cgroup);
    let divisor = match per {
        Per::Elapsed => elapsed_ns,
        Per::CpuTime => others.find(|other| other.event.attr.is_clock())?.value,
        Per::Event(name) => {
            others.find(|other| scope(other) == scope(row) && generic_name(other).as_deref() == Some(name))?.value
        }
    };
    Some(Metric {
        value: (row.is_counted() && divisor > 0.0).then(|| factor * row.value / divisor),
        decimals: *decimals,
        unit,
    })
}

#[cfg(test)]
mod tests {
    use perfx_record::{Machine, event};

    use super::*;

    #[test]
    fn a_count_is_divided_by_its_partner_at_the_same_level() {
        let events = event::parse(
            "task-clock,cycles:k,cpu-cycles:u,instructions:u,instructions,branches,branch-misses",
            &Machine::at("".into()),
        );
        let rows = events.unwrap().into_iter().zip([2e9, 1e9, 4e9, 6e9, 7e9, 2e8, 5e6]);
        let rows: Vec<_> =
            rows.map(|(event, value)| Row { event, value, is_supported: true, running: 1, ..Row::default() }).collect();
        let figures =
            rows.iter().map(|row| metric(row, &rows.iter().collect::<Vec<_>>(), 1e9).and_then(|metric| metric.value));
        assert_eq!(
            figures.collect::<Vec<_>>(),
            [Some(2.0), Some(0.5), Some(2.0), Some(1.5), None, Some(100.0), Some(2.5)]
        );
    }
}
