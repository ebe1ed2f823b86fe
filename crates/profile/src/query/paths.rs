//! A profile's rows, reduced to what one query can tell apart.
//!
//! Many addresses are the same function, and many stacks are therefore the same path. So each location is first given
//! a *shape*: for each of its frames, the *class* (the values of the query's frame keys) and the *label* (what a call
//! tree calls it). Rows with the same shapes are then added up, before any stack is expanded to its inline frames.

use perfx_data::{CpuMode, EventId};
use rayon::prelude::*;

use super::callers::Callers;
use super::columns::Sums;
use super::filter::Verdicts;
use super::history::{BranchNote, History};
use super::keys::Value;
use super::labels::Labels;
use super::pins::Pinned;
use super::{Query, Scope};
use crate::intern::{Interner, Word, pair};
use crate::rows::Share;
use crate::{Cost, Frame, LocationId, Needs, Row};

/// In place of a class: the filter leaves the frame out. In a memo: not computed yet.
pub const NONE: u32 = u32::MAX;
const UNSET: u32 = u32::MAX - 1;

/// One frame of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Step {
    /// Only where callers count.
    pub class: u32,
    pub label: u32,
}

impl Word for Step {
    fn bits(self) -> u64 {
        pair(self.class, self.label)
    }
}

/// Rows that the query cannot tell apart.
pub struct Path<'a> {
    /// The event's index among those of the table.
    pub member: usize,
    pub mode: CpuMode,
    /// The number of the values of the query's sample keys.
    pub context: u32,
    /// The class of the sampled frame.
    pub class: u32,
    /// The shapes of the stack, leaf first.
    pub shapes: &'a [u32],
    pub cost: Cost,
    /// Only if a column is made of them.
    pub sums: Option<&'a Sums>,
    /// As [`History::notes`].
    pub notes: &'a [BranchNote],
}

#[derive(Default)]
pub struct Paths {
    pub contexts: Interner<u64>,
    pub classes: Interner<u64>,
    pub shapes: Interner<Step>,
    /// By member, what its shares are shares of.
    pub totals: Vec<Cost>,
    /// By member, what its shares of latency are shares of.
    pub latencies: Vec<u64>,
    paths: Interner<u32>,
    costs: Vec<Cost>,
    /// By path, like the next; each is empty unless the query has a use for it.
    sums: Vec<Sums>,
    notes: Vec<Vec<BranchNote>>,
}

impl Paths {
    /// The paths of all rows of some events.
    pub fn new(scope: &Scope, query: &Query, events: &[EventId]) -> Self {
        Self::in_shares(scope, query, events, &Labels::new(scope.names, query), 1).remove(0)
    }

    /// Those of each of `count` shares of the rows, made in parallel. Each has its own numbers for all but labels.
    pub(super) fn in_shares(
        scope: &Scope,
        query: &Query,
        events: &[EventId],
        labels: &Labels,
        count: usize,
    ) -> Vec<Self> {
        let (verdicts, callers) = (Verdicts::new(scope, &query.filter), Callers::new(scope, query));
        let of_share =
            |index| Self::of_share(scope, query, events, Share { index, count }, &verdicts, &callers, labels);
        (0..count).into_par_iter().with_max_len(1).map(of_share).collect()
    }

    fn of_share(
        scope: &Scope,
        query: &Query,
        events: &[EventId],
        share: Share,
        verdicts: &Verdicts,
        callers: &Callers,
        labels: &Labels,
    ) -> Self {
        let unset = vec![UNSET; scope.names.place_count()];
        let mut builder = Builder {
            scope,
            query,
            verdicts,
            pinned: Pinned::new(scope, &query.filter.pins),
            callers,
            labels,
            has_sums: query.table.measures().any(|measure| measure.demand(&mut Needs::default())),
            keys: query.table.keys().map(|key| key.value).collect(),
            paths: Self {
                totals: vec![Cost::default(); events.len()],
                latencies: vec![0; events.len()],
                ..Self::default()
            },
            shape_of: if query.children || query.chains.is_some() { unset.clone() } else { Vec::new() },
            own_class_of: unset,
            values: Vec::new(),
            steps: Vec::new(),
            key: Vec::new(),
        };
        let mut history = History::default();
        for (member, mut row) in scope.profile.share_of_members(events, share) {
            if scope.profile.needs.branch_history {
                history.read(scope.profile, &row);
                row.stack = &history.stack;
            }
            let trimmed = builder.callers.trim(row);
            builder.add(member, &trimmed, if trimmed.stack.len() == row.stack.len() { &history.notes } else { &[] });
        }
        builder.paths
    }

    pub fn iter(&self) -> impl Iterator<Item = Path<'_>> {
        self.paths.iter().zip(&self.costs).enumerate().filter_map(|(id, (key, &cost))| {
            let (&[member, mode, context, class], shapes) = key.split_first_chunk()?;
            let (member, mode) = (member as usize, CpuMode::from_misc(mode as u16));
            let (sums, notes) = (self.sums.get(id), self.notes.get(id).map_or(&[][..], Vec::as_slice));
            Some(Path { member, mode, context, class, shapes, cost, sums, notes })
        })
    }
}

struct Builder<'a> {
    scope: &'a Scope<'a>,
    query: &'a Query,
    verdicts: &'a Verdicts,
    pinned: Pinned<'a>,
    callers: &'a Callers<'a>,
    labels: &'a Labels<'a>,
    has_sums: bool,
    keys: Vec<Value>,
    paths: Paths,
    /// By location; empty if the query ignores stacks.
    shape_of: Vec<u32>,
    /// By location.
    own_class_of: Vec<u32>,
    values: Vec<u64>,
    steps: Vec<Step>,
    key: Vec<u32>,
}

impl Builder<'_> {
    fn add(&mut self, member: usize, row: &Row, notes: &[BranchNote]) {
        let (filter, profile) = (&self.query.filter, self.scope.profile);
        let parent = self.callers.parent(row);
        let admits_thread = filter.admits_row(profile, row) && parent.is_some() && self.pinned.admits_row(row, parent);
        let class = match profile.branch_source(row) {
            Some(source) => self.branch_class(source, row.location),
            None => self.own_class(row.location),
        };
        let sums = self.has_sums.then(|| Sums::new(profile, row));
        let admitted = admits_thread && class != NONE;
        if admitted || !filter.relative {
            self.paths.totals[member] += row.cost;
            let latency = &mut self.paths.latencies[member];
            *latency = latency.saturating_add(sums.map_or(0, |sums| sums.latency));
        }
        // A sample in a function that is left out still counts for its callers, unless that could exceed the total.
        if !(admitted || admits_thread && self.query.children && !filter.relative) {
            return;
        }
        self.values.clear();
        for key in &self.keys {
            match key {
                Value::Sample(value) => self.values.push(value(self.scope, row)),
                Value::Trace(part) => {
                    self.values.extend(self.scope.profile.attribute(row, crate::Attribute::Trace(part)))
                }
                Value::Parent => self.values.extend(parent),
                Value::Frame(_) => {}
            }
        }
        let context = self.paths.contexts.intern(&self.values);
        let mode = self.scope.names.place(row.location).location.mode;
        self.key.clear();
        self.key.extend([member as u32, mode as u32, context, class]);
        for &location in if self.shape_of.is_empty() { &[] } else { row.stack } {
            let shape = self.shape(location);
            self.key.push(shape);
        }
        let id = self.paths.paths.intern(&self.key);
        self.paths.costs.resize(self.paths.paths.len(), Cost::default());
        self.paths.costs[id as usize] += row.cost;
        if let Some(sums) = sums {
            *slot(&mut self.paths.sums, id as usize) += sums;
        }
        for (index, &note) in notes.iter().enumerate() {
            *slot(slot(&mut self.paths.notes, id as usize), index) += note;
        }
    }

    /// The class of a branch's target. A filter keeps a branch for either of its ends, but wants both to have names.
    fn branch_class(&mut self, source: LocationId, target: LocationId) -> u32 {
        let names = self.scope.names;
        if self.query.filter.named_only && !(names.is_named(source) && names.is_named(target)) {
            return NONE;
        }
        match self.own_class(target) {
            NONE if self.admits(names.own_frame(source)) => self.unfiltered_class(names.own_frame(target)),
            class => class,
        }
    }

    fn own_class(&mut self, location: LocationId) -> u32 {
        if self.own_class_of[location.index()] == UNSET {
            self.own_class_of[location.index()] = self.class(self.scope.names.own_frame(location));
        }
        self.own_class_of[location.index()]
    }

    #[inline]
    fn shape(&mut self, location: LocationId) -> u32 {
        if self.shape_of[location.index()] == UNSET {
            let own = [self.scope.names.own_frame(location)];
            self.steps.clear();
            for &frame in if self.query.inline { self.scope.names.frames(location) } else { &own } {
                let class = if self.query.children { self.class(frame) } else { NONE };
                let label = if self.query.chains.is_some() { self.labels.of(frame) } else { 0 };
                self.steps.push(Step { class, label });
            }
            self.shape_of[location.index()] = self.paths.shapes.intern(&self.steps);
        }
        self.shape_of[location.index()]
    }

    fn admits(&mut self, frame: Frame) -> bool {
        self.verdicts.admits(frame) && self.pinned.admits_frame(frame)
    }

    fn class(&mut self, frame: Frame) -> u32 {
        if self.admits(frame) { self.unfiltered_class(frame) } else { NONE }
    }

    fn unfiltered_class(&mut self, frame: Frame) -> u32 {
        self.values.clear();
        for key in &self.keys {
            if let Value::Frame(value) = key {
                self.values.push(value(self.scope, frame));
            }
        }
        self.paths.classes.intern(&self.values)
    }
}

/// An item of a list, which grows to have it.
fn slot<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    list.resize_with(list.len().max(index + 1), T::default);
    &mut list[index]
}
