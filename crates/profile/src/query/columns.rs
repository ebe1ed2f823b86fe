//! The columns of a table: what is measured, what rows are grouped by, and which of them sort the rows.

use perfx_data::CpuMode;

use super::{SORT_KEYS, SortKey};
use crate::Cost;

/// What one event's samples add up to in one row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    /// The samples that were taken in it.
    pub own: Cost,
    /// The samples that have it anywhere on their stack, each counted once.
    pub inclusive: Cost,
    /// The period of its own samples, by [`CpuMode`].
    pub(super) by_mode: [u64; 6],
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
    /// How many samples it has.
    Samples,
    /// How many events those stand for.
    Period,
}

impl Measure {
    /// Each with its name for `--sort` and `--fields`, and its title.
    const ALL: [(Self, &str, &str); 8] = [
        (Self::Overhead, "overhead", "Overhead"),
        (Self::Mode(CpuMode::Kernel), "overhead_sys", "sys"),
        (Self::Mode(CpuMode::User), "overhead_us", "usr"),
        (Self::Mode(CpuMode::GuestKernel), "overhead_guest_sys", "guest sys"),
        (Self::Mode(CpuMode::GuestUser), "overhead_guest_us", "guest usr"),
        (Self::Children, "overhead_children", "Children"),
        (Self::Samples, "sample", "Samples"),
        (Self::Period, "period", "Period"),
    ];

    /// The title of its column, in a table that has inclusive totals or not.
    pub fn header(self, children: bool) -> &'static str {
        let title = Self::ALL.into_iter().find(|&(measure, ..)| measure == self).map_or("", |(.., title)| title);
        if children && self == Self::Overhead { "Self" } else { title }
    }

    /// Whether it is shown as a share of the event's total period.
    pub fn is_share(self) -> bool {
        !matches!(self, Self::Samples | Self::Period)
    }

    /// Its value in a row.
    pub fn of(self, stat: &Stat) -> u64 {
        match self {
            Self::Overhead | Self::Period => stat.own.period,
            Self::Children => stat.inclusive.period,
            Self::Mode(mode) => stat.by_mode[mode as usize],
            Self::Samples => stat.own.samples,
        }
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
        let keys = SORT_KEYS.iter().map(|key| (key.name, Self::Key(key)));
        keys.chain(Measure::ALL.into_iter().map(|(measure, name, _)| (name, Self::Measure(measure))))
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
        Self { columns: union(fields, sort), order: union(sort, fields) }
    }

    /// The keys among the columns, from the left.
    pub fn keys(&self) -> impl Iterator<Item = &'static SortKey> {
        self.columns.iter().filter_map(|column| if let Column::Key(key) = column { Some(*key) } else { None })
    }
}
