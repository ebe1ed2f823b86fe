//! A folded recording: each distinct sample once, with how often it came.

use std::ops::AddAssign;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use perfx_data::branch::BranchFlags;
use perfx_data::wire::Words;
use perfx_data::{EventId, Header, Summary};
use rayon::prelude::*;

use crate::intern::Interner;
use crate::rows::{AllRows, Share};
use crate::{
    Attribute, Detail, Files, Gaps, Location, LocationId, Names, Needs, Thread, ThreadCounts, ThreadNames, Timeline,
    Unit,
};

/// What some samples add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// How many they are.
    pub samples: u64,
    /// How many events they stand for.
    pub period: u64,
}

impl AddAssign for Cost {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.period = self.period.saturating_add(other.period);
    }
}

/// Samples that are alike in everything that [`Needs`] asked for.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// Their event.
    pub event: EventId,
    /// Their thread. Without [`Needs::threads`], only its name is sure to be there.
    pub thread: Thread,
    /// The sampled instruction.
    pub location: LocationId,
    /// The values of [`Needs::attributes`], and then [`Profile::branch_history`].
    pub attributes: Words<'a>,
    /// The physical frames, leaf first. Empty without [`Needs::stacks`], or for an event without call chains.
    pub stack: &'a [LocationId],
    /// What they add up to.
    pub cost: Cost,
}

/// A folded recording.
pub struct Profile {
    /// The recording's header.
    pub header: Arc<Header>,
    /// What the reader counted.
    pub summary: Summary,
    /// The files that were mapped.
    pub files: Files,
    /// The names of the threads.
    pub thread_names: ThreadNames,
    /// The path of each cgroup, by its id.
    pub cgroups: HashMap<u64, String>,
    /// What was kept apart.
    pub needs: Needs,
    /// The totals of the threads that ended, if those were recorded.
    pub thread_counts: ThreadCounts,
    /// Under [`Unit::Branches`], how many samples the branches of each event came from.
    pub branch_samples: HashMap<EventId, u64>,
    pub(crate) trace_texts: Interner<u64>,
    locations: Vec<Location>,
    rows: AllRows,
    /// The indexes of the rows, by event.
    rows_by_event: OnceLock<Vec<Vec<u32>>>,
}

impl Profile {
    pub(crate) fn new(
        header: Arc<Header>,
        summary: Summary,
        timeline: Timeline,
        locations: Vec<Location>,
        needs: Needs,
        rows: AllRows,
    ) -> Self {
        let Timeline { files, thread_names, cgroups, .. } = timeline;
        let (thread_counts, branch_samples, trace_texts) = Default::default();
        Self {
            header,
            summary,
            files,
            thread_names,
            cgroups,
            needs,
            thread_counts,
            branch_samples,
            trace_texts,
            locations,
            rows,
            rows_by_event: OnceLock::new(),
        }
    }

    /// The rows, in an order that differs from run to run.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        self.rows.iter()
    }

    /// The rows of one event. A recording may have hundreds of those.
    pub fn rows_of(&self, event: EventId) -> impl ExactSizeIterator<Item = Row<'_>> {
        self.share_of(event, Share::WHOLE)
    }

    /// The rows of some events, each with the index of its own among them.
    pub fn rows_of_members(&self, events: &[EventId]) -> impl Iterator<Item = (usize, Row<'_>)> {
        self.share_of_members(events, Share::WHOLE)
    }

    pub(crate) fn share_of_members(&self, events: &[EventId], share: Share) -> impl Iterator<Item = (usize, Row<'_>)> {
        let rows_of = move |(member, &event)| self.share_of(event, share).map(move |row| (member, row));
        events.iter().enumerate().flat_map(rows_of)
    }

    fn share_of(&self, event: EventId, share: Share) -> impl ExactSizeIterator<Item = Row<'_>> {
        let sort_out = || {
            let mut by_event = vec![Vec::new(); self.header.events().len()];
            for (index, row) in (0..).zip(self.rows()) {
                by_event.get_mut(row.event.index()).into_iter().for_each(|indexes| indexes.push(index));
            }
            by_event
        };
        let is_only_event = self.header.events().len() == 1 && event.index() == 0;
        let indexes = (!is_only_event)
            .then(|| self.rows_by_event.get_or_init(sort_out).get(event.index()).map_or(&[][..], Vec::as_slice));
        let start = |index: usize| indexes.map_or(self.rows().len(), <[_]>::len) * index / share.count;
        (start(share.index)..start(share.index + 1))
            .map(move |nth| self.rows.get(indexes.map_or(nth, |indexes| indexes[nth] as usize)))
    }

    /// What all the samples of some events add up to.
    pub fn cost_of(&self, events: &[EventId]) -> Cost {
        let mut sum = Cost::default();
        self.rows_of_members(events).for_each(|(_, row)| sum += row.cost);
        sum
    }

    /// Whether any of these events has samples.
    pub fn has_samples_of(&self, events: &[EventId]) -> bool {
        events.iter().any(|&event| self.rows_of(event).len() > 0)
    }

    /// A row's value of an attribute, if that was kept.
    pub fn attribute(&self, row: &Row, attribute: Attribute) -> Option<u64> {
        row.attributes.get(self.needs.attributes.iter().position(|&kept| kept == attribute)?)
    }

    /// Under [`Unit::Branches`], where a row's branches start. They end at its own location.
    #[inline]
    pub fn branch_source(&self, row: &Row) -> Option<LocationId> {
        let source = || self.attribute(row, Attribute::BranchSource).map(|id| LocationId(id as u32));
        (self.needs.unit == Unit::Branches).then(source).flatten()
    }

    /// The instructions that a row counts for: the sampled one, or both ends of a branch.
    pub fn hits(&self, row: &Row) -> impl Iterator<Item = LocationId> + use<> {
        self.branch_source(row).into_iter().chain([row.location])
    }

    /// With [`Needs::branch_history`], the flags of the branches that a row's stack starts with, newest first.
    pub fn branch_history<'a>(&self, row: &Row<'a>) -> impl ExactSizeIterator<Item = BranchFlags> + use<'a> {
        let words = row.attributes;
        (self.needs.attributes.len()..words.len()).map(move |index| BranchFlags(words.get(index).unwrap_or(0)))
    }

    /// The text that a value of [`Attribute::Trace`] stands for.
    pub fn trace_text(&self, number: u64) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(perfx_data::wire::until_nul(bytemuck::cast_slice(self.trace_texts.get(number as u32))))
    }

    /// The size of the recording machine's cache lines.
    pub fn line_size(&self) -> u64 {
        crate::fold::line_size(&self.header)
    }

    /// Looks up every location.
    pub fn resolve(&self, detail: Detail) -> Names {
        let mut names = Names::new(detail);
        names.extend(&self.files, &self.locations);
        if detail.types { names.with_types(self, detail.layouts) } else { names }
    }

    /// How many samples lack a name or a whole stack.
    pub fn gaps(&self, names: &Names) -> Gaps {
        let count = |mut gaps: Gaps, index| {
            let row = self.rows.get(index);
            gaps.count(names, row.location, row.stack.iter().copied(), row.cost.samples);
            gaps
        };
        let rows = (0..self.rows().len()).into_par_iter().with_min_len(4096);
        rows.fold(Gaps::default, count).reduce(Gaps::default, |mut all, more| {
            all.add(&more);
            all
        })
    }
}
