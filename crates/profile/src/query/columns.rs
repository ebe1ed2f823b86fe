//! The columns of a table: what is measured, what rows are grouped by, and which of them sort the rows.

use std::ops::AddAssign;

use perfx_data::CpuMode;

use super::{BranchCounts, SortKey, branch_keys, keys, memory_keys};
use crate::{Attribute, Cost, Needs, Profile, Row};

const WEIGHTS: [Attribute; 3] = [Attribute::AccessWeight, Attribute::InstructionWeight, Attribute::StageWeight];

/// The sums behind the rarer columns. They are 0 unless the profile kept what they are made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Sums {
    /// Each period, divided among the threads that ran at the time.
    pub latency: u64,
    weights: [u64; 3],
    branches: BranchCounts,
}

impl Sums {
    pub fn new(profile: &Profile, row: &Row) -> Self {
        let Cost { samples, period } = row.cost;
        let mut branches = BranchCounts::default();
        profile.branch_history(row).for_each(|flags| branches += BranchCounts::new(flags, samples));
        Self {
            latency: profile.attribute(row, Attribute::Parallelism).map_or(0, |threads| period / threads.max(1)),
            weights: WEIGHTS.map(|weight| profile.attribute(row, weight).unwrap_or(0).saturating_mul(samples)),
            branches,
        }
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.latency = self.latency.saturating_add(other.latency);
        self.weights = std::array::from_fn(|index| self.weights[index].saturating_add(other.weights[index]));
        self.branches += other.branches;
    }
}

/// What one event's samples add up to in one row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    /// The samples that were taken in it.
    pub own: Cost,
    /// The samples that have it anywhere on their stack, each counted once.
    pub inclusive: Cost,
    /// Only if a column is made of these.
    rare: Option<Box<RareStat>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct RareStat {
    /// The period of its own samples, by [`CpuMode`].
    by_mode: [u64; 6],
    own_latency: u64,
    /// Latency and branches are inclusive; weights are of its own samples.
    sums: Sums,
}

impl AddAssign for Stat {
    fn add_assign(&mut self, other: Self) {
        self.own += other.own;
        self.inclusive += other.inclusive;
        if let Some(other) = other.rare {
            let rare = self.rare.get_or_insert_default();
            rare.by_mode = std::array::from_fn(|mode| rare.by_mode[mode].saturating_add(other.by_mode[mode]));
            rare.own_latency = rare.own_latency.saturating_add(other.own_latency);
            rare.sums += other.sums;
        }
    }
}

impl Stat {
    pub(super) fn add_inclusive(&mut self, sums: &Sums) {
        self.rare.get_or_insert_default().sums += Sums { weights: [0; 3], ..*sums };
    }

    pub(super) fn add_own(&mut self, sums: &Sums, mode: CpuMode, period: u64) {
        let rare = self.rare.get_or_insert_default();
        rare.by_mode[mode as usize] = rare.by_mode[mode as usize].saturating_add(period);
        rare.own_latency = rare.own_latency.saturating_add(sums.latency);
        rare.sums += Sums { weights: sums.weights, ..Sums::default() };
    }
}

/// A column of numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The row's own share.
    Overhead,
    /// Its share with all that it calls.
    Children,
    /// Its own share at one privilege level.
    Mode(CpuMode),
    /// Its own share of the time on the clock, in which a sample weighs less the more threads were running.
    Latency,
    /// That share with all that it calls.
    LatencyChildren,
    /// Its own time, where periods are nanoseconds.
    Seconds,
    /// That time with all that it calls.
    ChildrenSeconds,
    /// How many samples it has.
    Samples,
    /// How many events those stand for.
    Period,
    /// The mean of their first, second or third weight, counted from 0.
    Weight(u8),
    /// The share of the branches in their histories that the CPU guessed right.
    Predicted,
    /// How many of those aborted a transaction.
    Aborts,
    /// The mean cycles of the blocks between them.
    Cycles,
}

/// A number in a table.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Reading {
    /// A percentage.
    Share(f64),
    /// A whole number.
    Count(u64),
    /// A mean.
    Average(f64),
    /// A time.
    Seconds(f64),
}

/// What [`Measure::of`] multiplies a quotient by.
const QUOTIENT_SCALE: u64 = 1_000_000;

impl Measure {
    /// Each with its name for `--sort` and `--fields`, and its title.
    const ALL: [(Self, &str, &str); 18] = [
        (Self::Overhead, "overhead", "Overhead"),
        (Self::Mode(CpuMode::Kernel), "overhead_sys", "sys"),
        (Self::Mode(CpuMode::User), "overhead_us", "usr"),
        (Self::Mode(CpuMode::GuestKernel), "overhead_guest_sys", "guest sys"),
        (Self::Mode(CpuMode::GuestUser), "overhead_guest_us", "guest usr"),
        (Self::Children, "overhead_children", "Children"),
        (Self::Latency, "latency", "Latency"),
        (Self::LatencyChildren, "latency_children", "Latency"),
        (Self::Samples, "sample", "Samples"),
        (Self::Period, "period", "Period"),
        (Self::Weight(0), "weight1", "Weight1"),
        (Self::Weight(1), "weight2", "Weight2"),
        (Self::Weight(2), "weight3", "Weight3"),
        (Self::Seconds, "wall", "Self(s)"),
        (Self::ChildrenSeconds, "wall_children", "Total(s)"),
        (Self::Predicted, "callchain_branch_predicted", "Predicted"),
        (Self::Aborts, "callchain_branch_abort", "Abort"),
        (Self::Cycles, "callchain_branch_cycles", "Cycles"),
    ];

    /// The title of its column, in a table that has inclusive totals or not.
    pub fn header(self, children: bool) -> &'static str {
        let title = Self::ALL.into_iter().find(|&(measure, ..)| measure == self).map_or("", |(.., title)| title);
        if children && self == Self::Overhead { "Self" } else { title }
    }

    /// Whether it is shown as a percentage.
    pub fn is_share(self) -> bool {
        matches!(self.reading(&Stat::default(), 0, 0), Reading::Share(_))
    }

    /// Whether it counts what a row calls too.
    pub fn is_inclusive(self) -> bool {
        matches!(self, Self::Children | Self::LatencyChildren | Self::ChildrenSeconds)
    }

    /// What orders rows by it.
    #[inline]
    pub fn of(self, stat: &Stat) -> u64 {
        let rare = |value: &dyn Fn(&RareStat) -> u64| stat.rare.as_deref().map_or(0, value);
        let branches = |value: &dyn Fn(BranchCounts) -> u64| rare(&|rare| value(rare.sums.branches));
        let quotient = |sum: u64, count: u64| (sum as f64 * QUOTIENT_SCALE as f64 / count.max(1) as f64).round() as u64;
        match self {
            Self::Overhead | Self::Period | Self::Seconds => stat.own.period,
            Self::Children | Self::ChildrenSeconds => stat.inclusive.period,
            Self::Mode(mode) => rare(&|rare| rare.by_mode[mode as usize]),
            Self::Latency => rare(&|rare| rare.own_latency),
            Self::LatencyChildren => rare(&|rare| rare.sums.latency),
            Self::Samples => stat.own.samples,
            Self::Weight(index) => rare(&|rare| quotient(rare.sums.weights[usize::from(index)], stat.own.samples)),
            Self::Predicted => branches(&|all| quotient(all.predicted, all.predicted + all.mispredicted)),
            Self::Aborts => branches(&|all| all.aborts),
            Self::Cycles => branches(&|all| quotient(all.cycles, all.taken)),
        }
    }

    /// Its number in a row, where the event has these totals.
    #[inline]
    pub(super) fn reading(self, stat: &Stat, period: u64, latency: u64) -> Reading {
        let value = self.of(stat);
        let share = |total: u64| Reading::Share(if total == 0 { 0.0 } else { 100.0 * value as f64 / total as f64 });
        match self {
            Self::Overhead | Self::Children | Self::Mode(_) => share(period),
            Self::Latency | Self::LatencyChildren => share(latency),
            Self::Seconds | Self::ChildrenSeconds => Reading::Seconds(value as f64 / 1e9),
            Self::Predicted => share(QUOTIENT_SCALE),
            Self::Samples | Self::Period | Self::Aborts => Reading::Count(value),
            Self::Weight(_) | Self::Cycles => Reading::Average(value as f64 / QUOTIENT_SCALE as f64),
        }
    }

    /// Adds what a profile must keep for it, and says whether it is one of the rarer columns.
    pub(super) fn demand(self, needs: &mut Needs) -> bool {
        match self {
            Self::Latency | Self::LatencyChildren => needs.add(Attribute::Parallelism),
            Self::Weight(index) => needs.add(WEIGHTS[usize::from(index)]),
            Self::Predicted | Self::Aborts | Self::Cycles => needs.branch_history = true,
            Self::Mode(_) => {}
            Self::Overhead | Self::Children | Self::Samples | Self::Period => return false,
            Self::Seconds | Self::ChildrenSeconds => return false,
        }
        true
    }
}

/// One column of a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    /// Numbers.
    Measure(Measure),
    /// What the rows are grouped by.
    Key(&'static SortKey),
}

impl Column {
    /// Every column, with its name.
    pub fn all() -> impl Iterator<Item = (&'static str, Self)> {
        let named = |key: &'static SortKey| (key.name, Self::Key(key));
        let measures = Measure::ALL.into_iter().map(|(measure, name, _)| (name, Self::Measure(measure)));
        let rarer_keys = [branch_keys::KEYS, memory_keys::KEYS, super::trace_keys::KEYS, super::type_keys::KEYS]
            .into_iter()
            .flatten();
        keys::KEYS.iter().map(named).chain(measures).chain(rarer_keys.map(named))
    }

    /// The column with this name, or else the first whose name starts so, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let by_prefix = || Self::all().find(|(known, _)| known.starts_with(&name));
        Self::all().find(|(known, _)| *known == name).or_else(by_prefix).map(|(_, column)| column)
    }
}

/// The shape of a table.
#[derive(Clone, Default)]
pub struct Table {
    /// The columns, from the left.
    pub columns: Vec<Column>,
    /// The same columns, in the order in which they sort the rows.
    pub order: Vec<Column>,
    /// The keys that share a level of a hierarchy with the key before them.
    pub joined: Vec<&'static SortKey>,
}

impl Table {
    /// A table with `fields` at its left, sorted by `sort` first. Each list is completed from the other.
    pub fn new(fields: &[Column], sort: &[Column]) -> Self {
        let union = |first: &[Column], second: &[Column]| {
            let mut all = Vec::new();
            for column in first.iter().chain(second) {
                if !all.contains(column) {
                    all.push(*column);
                }
            }
            all
        };
        Self { columns: union(fields, sort), order: union(sort, fields), joined: Vec::new() }
    }

    /// The measures among the columns, from the left.
    pub fn measures(&self) -> impl Iterator<Item = Measure> {
        self.columns
            .iter()
            .filter_map(|column| if let Column::Measure(measure) = column { Some(*measure) } else { None })
    }

    /// The keys among the columns, from the left.
    pub fn keys(&self) -> impl Iterator<Item = &'static SortKey> {
        self.columns.iter().filter_map(|column| if let Column::Key(key) = column { Some(*key) } else { None })
    }
}
