//! The samples of some events, sorted by the function that they fell in.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use perfx_binary::ElfAddress;
use perfx_binary::instructions::{Flow, Reference};
use perfx_data::EventId;
use rayon::prelude::*;

use super::code::CONTEXT;
use super::{Annotation, heat, labels};
use crate::query::pins::Pinned;
use crate::query::{Filter, Scope};
use crate::{Cost, FileId, Function, FunctionId, FunctionKind, LocationId, Role};

/// Samples of one event at one address.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hit {
    pub address: ElfAddress,
    pub event: usize,
    pub cost: Cost,
}

/// Something to annotate: a function, or sampled addresses that are in none and lie close together.
#[derive(Clone, Debug)]
pub struct Subject {
    /// The function, or the first of the addresses.
    pub function: Function,
    /// What it cost, by event.
    pub costs: Vec<Cost>,
    /// What the whole recording cost, by event.
    pub totals: Arc<[Cost]>,
    /// By address.
    pub(super) hits: Vec<Hit>,
    /// What a virtual address has more than the function's own.
    bias: Option<u64>,
}

impl Subject {
    /// The addresses from its start to its end or its last sample, whichever is later.
    pub fn extent(&self) -> Range<u64> {
        let sampled = self.hits.last().map_or(0, |hit| hit.address.0.saturating_add(1));
        self.function.start..self.function.start.saturating_add(self.function.size.max(1)).max(sampled)
    }

    /// Where an address was at run time, in the process with the file's hottest instruction. It is known only with
    /// [`Needs::addresses`](crate::Needs::addresses).
    pub fn virtual_address(&self, address: ElfAddress) -> Option<u64> {
        Some(address.0.wrapping_add(self.bias?))
    }

    /// Whether a user who types `name` means this: by a name of its function, or by `0x` and an address in it.
    pub fn is_called(&self, name: &str, scope: &Scope) -> bool {
        match name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
            Some(address) => self.extent().contains(&address),
            None => self.function.is_called(name, &scope.profile.files),
        }
    }

    fn takes_in(&self, next: &Function) -> bool {
        let is_near = next.start.saturating_sub(self.extent().end) < 2 * CONTEXT;
        [self.function.kind, next.kind] == [FunctionKind::Address; 2] && self.function.file == next.file && is_near
    }
}

/// All that some events have samples in.
pub struct Subjects {
    events: Vec<EventId>,
    totals: Arc<[Cost]>,
    sorted: Vec<Subject>,
    biases: HashMap<FileId, u64>,
}

impl Subjects {
    /// Sorts the samples that `filter` admits.
    pub fn new(scope: &Scope, filter: &Filter, events: &[EventId]) -> Self {
        let Scope { profile, names, .. } = *scope;
        let mut totals = vec![Cost::default(); events.len()];
        let mut hits = Vec::new();
        let mut pinned = Pinned::new(scope, &filter.pins);
        for (event, row) in profile.rows_of_members(events) {
            profile.hits(&row).for_each(|_| totals[event] += row.cost);
            for location in
                profile.hits(&row).filter(|_| filter.admits_row(profile, &row) && pinned.admits_row(&row, None))
            {
                let (address, cost) = (ElfAddress(names.place(location).address), row.cost);
                hits.push((names.physical(location), Hit { address, event, cost }));
            }
        }
        hits.par_sort_unstable_by_key(|(function, hit)| (*function, hit.address));
        let by_function = hits.par_chunk_by(|a, b| a.0 == b.0).map(|hits| (names.function(hits[0].0), hits));
        let mut sampled: Vec<_> =
            by_function.filter(|(function, _)| filter.admits_function(function, &profile.files)).collect();
        sampled.sort_by_key(|(function, _)| (function.file, function.start));

        let biases = if hits.is_empty() { HashMap::default() } else { biases(scope) };
        let mut subjects = Self { events: events.into(), totals: totals.into(), sorted: Vec::new(), biases };
        sampled.into_iter().for_each(|(function, hits)| subjects.add(function, hits));
        subjects.sorted.sort_by_cached_key(|subject| heat(&subject.costs, false));
        subjects
    }

    fn add(&mut self, function: &Function, hits: &[(FunctionId, Hit)]) {
        let mut subject = (self.sorted.pop_if(|last| last.takes_in(function)))
            .unwrap_or_else(|| self.without_samples(function.clone()));
        hits.iter().for_each(|(_, hit)| subject.costs[hit.event] += hit.cost);
        subject.hits.extend(hits.iter().map(|&(_, hit)| hit));
        self.sorted.push(subject);
    }

    fn without_samples(&self, function: Function) -> Subject {
        let (costs, bias) = (vec![Cost::default(); self.events.len()], self.biases.get(&function.file).copied());
        Subject { function, costs, totals: self.totals.clone(), hits: Vec::new(), bias }
    }

    /// The events, in the order that costs have them.
    pub fn events(&self) -> &[EventId] {
        &self.events
    }

    /// Those with samples, hottest first.
    pub fn sorted(&self) -> &[Subject] {
        &self.sorted
    }

    /// The function that an instruction calls or jumps out to, and the address that it enters it at.
    pub fn target_of(&self, scope: &Scope, from: &Annotation, instruction: usize) -> Option<(Subject, ElfAddress)> {
        let (caller, instruction) = (&from.subject.function, &from.instructions()[instruction]);
        let file = &scope.profile.files[caller.file];
        let target = match (instruction.flow, instruction.reference?) {
            (Flow::Next | Flow::Return, _) => return None,
            (_, Reference::Operand(target)) => target,
            (_, Reference::Comment(slot)) => file.image()?.own_address_at(slot)?,
        };
        Some((self.of(&labels::function_at(file, caller, target, scope.names.detail().mangled)), target))
    }

    /// The subject of a physical function, which may have no samples.
    pub fn of(&self, function: &Function) -> Subject {
        let is_it = |subject: &&Subject| {
            let own = &subject.function;
            let is_there = match own.kind {
                FunctionKind::Address => subject.extent().contains(&function.start),
                _ => own.start == function.start,
            };
            is_there && (own.file, own.kind, own.jit_function) == (function.file, function.kind, function.jit_function)
        };
        self.sorted.iter().find(is_it).cloned().unwrap_or_else(|| self.without_samples(function.clone()))
    }
}

/// Where each file was loaded, judging by its costliest row, or else by any frame in it.
fn biases(scope: &Scope) -> HashMap<FileId, u64> {
    let Scope { profile, names, .. } = *scope;
    if !profile.needs.addresses {
        return HashMap::default();
    }
    let mut best = HashMap::<FileId, (u64, u64)>::default();
    let anywhere = (0..names.place_count() as u32).map(|id| (LocationId(id), 0));
    for (location, period) in anywhere.chain(profile.rows().map(|row| (row.location, row.cost.period))) {
        let place = names.place(location);
        if matches!(place.location.role, Role::Instruction | Role::Caller) {
            let known = best.entry(place.location.file).or_default();
            *known = (*known).max((period, place.location.address.wrapping_sub(place.address)));
        }
    }
    best.into_iter().map(|(file, (_, bias))| (file, bias)).collect()
}
