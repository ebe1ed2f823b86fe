//! Tables and call trees of a [`Profile`]. Each is a pure function of the profile, its names and a [`Query`].

mod annotation;
mod branch_keys;
mod callers;
mod caption;
mod columns;
mod comparison;
mod counting;
mod data_types;
mod edit;
mod filter;
mod flame;
mod flame_graph;
mod flame_layout;
mod forest;
mod hierarchy;
mod histogram;
mod history;
mod keys;
mod labels;
mod memory_keys;
mod noise;
mod pairing;
mod paths;
mod pins;
mod runs;
mod sieve;
mod sorting;
mod stacks;
mod trace_keys;
mod tree;
mod type_keys;

pub use annotation::{Annotation, Annotator, Facts, Label, Line, NoCode, PercentType, Spot, Subject, Subjects};
pub use callers::Parent;
pub use caption::{Caption, Category};
pub use columns::{Column, Measure, Reading, Stat, Table};
pub use comparison::{Change, Comparison, Computation, DiffQuery, Difference, PairedRow, same_event};
pub use data_types::{HotType, LayoutLine, Outcome, Part, Traffic, TypeProfile, Use};
pub use filter::Filter;
pub use flame::Flame;
pub use flame_graph::{FlameGraph, FlameLabel};
pub use flame_layout::{Costs, FlameBox};
pub use hierarchy::{Hierarchy, Level, Node};
pub use histogram::{EntryId, Histogram};
pub use history::{BranchCounts, BranchNote};
pub use keys::{Align, SortKey, source_line_text};
pub use pairing::Pairing;
pub use pins::{Pin, find_part, hottest_location, key_named};
pub use regex::Regex;
pub use sieve::{Picked, Picker, Sieve};
pub use stacks::{Folded, Side, Stacks};
pub use trace_keys::TraceKeys;
pub use tree::{Branch, CallTree, CallTrees, Threshold};

use perfx_data::{CpuMode, EventId};

use crate::{Attribute, Detail, Names, Needs, Profile, Row, Unit};

/// A tenth of a second.
const DEFAULT_TIME_QUANTUM: u64 = 100_000_000;

/// A profile with its names, and how they are worded.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The profile.
    pub profile: &'a Profile,
    /// Its locations, looked up.
    pub names: &'a Names,
    /// The wording.
    pub wording: Wording,
}

impl Scope<'_> {
    /// The percentage of some events' samples that were taken at a privilege level.
    pub fn share_of_mode(&self, events: &[EventId], mode: CpuMode) -> f64 {
        let is_counted =
            |row: &Row| events.contains(&row.event) && self.names.place(row.location).location.mode == mode;
        let samples: u64 = self.profile.rows().filter(is_counted).map(|row| row.cost.samples).sum();
        100.0 * samples as f64 / self.profile.cost_of(events).samples.max(1) as f64
    }
}

/// Choices that change the text of a cell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wording {
    /// Show the paths of files and the addresses of symbols.
    pub verbose: bool,
    /// Show the paths of source files.
    pub full_source_paths: bool,
    /// Show times to the nanosecond.
    pub nanoseconds: bool,
}

/// Which end of a stack a call tree starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainOrder {
    /// The outermost caller.
    Caller,
    /// The sampled function.
    Callee,
}

/// What makes two frames the same in a call tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChainKey {
    /// Their function.
    #[default]
    Function,
    /// Their instruction.
    Address,
    /// Their source line.
    SourceLine,
}

/// What to make of a profile.
#[derive(Clone, Default)]
pub struct Query {
    /// The columns, and the order of the rows.
    pub table: Table,
    /// Which rows to keep.
    pub filter: Filter,
    /// Give each row what was spent below it too.
    pub children: bool,
    /// Count inlined functions as frames.
    pub inline: bool,
    /// Prepare call trees, from this end.
    pub chains: Option<ChainOrder>,
    /// How frames are told apart in those.
    pub chain_key: ChainKey,
    /// What to count. A key of branches insists on those.
    pub unit: Unit,
    /// Start each stack with the branches that led to the sample.
    pub branch_history: bool,
    /// Give each key a level of its own; see [`Hierarchy`].
    pub hierarchy: bool,
    /// Of events that stand side by side, the index of the one that sorts the rows first.
    pub sort_member: usize,
    /// The nanoseconds that the key `time` groups, if not a tenth of a second.
    pub time_quantum: Option<u64>,
    /// What the key `parent` looks for.
    pub parent: Option<Parent>,
    /// Count what these functions call as their own.
    pub ignore_callees: Option<Regex>,
}

impl Query {
    /// What a profile must keep, and what must be looked up, for this query.
    pub fn demands(&self) -> (Needs, Detail) {
        let searches_stacks = self.parent.is_some() || self.ignore_callees.is_some();
        let stacks = self.children || self.chains.is_some() || searches_stacks || self.branch_history;
        let mut needs = Needs {
            unit: self.unit,
            stacks,
            branch_history: self.branch_history,
            threads: self.filter.needs_threads(),
            time_quantum: self.time_quantum.unwrap_or(DEFAULT_TIME_QUANTUM),
            ..Needs::default()
        };
        let mut detail = Detail {
            symbols: self.chains.is_some() || searches_stacks || self.filter.needs_symbols(),
            lines: self.chains.is_some() && self.chain_key != ChainKey::Function,
            ..Detail::default()
        };
        let pinned = self.filter.pins.iter().map(|pin| pin.key);
        self.table.keys().chain(pinned).for_each(|key| key.add_demands(&mut needs, &mut detail));
        self.table.measures().for_each(|measure| _ = measure.demand(&mut needs));
        if needs.unit == Unit::Branches {
            needs.add(Attribute::BranchSource);
        }
        if !self.filter.parallelism.is_empty() {
            needs.add(Attribute::Parallelism);
        }
        detail.symbols |= detail.lines;
        detail.inlines = self.inline && stacks && detail.symbols;
        (needs, detail)
    }
}
