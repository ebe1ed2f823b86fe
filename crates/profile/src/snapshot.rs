//! A profile with its names, which threads can share and a screen can keep.

use std::sync::Arc;

use perfx_data::{CpuMode, EventId};

use crate::query::{Scope, Wording};
use crate::{Attribute, Cost, Detail, Names, Needs, Profile, Row};

/// A profile, looked up.
#[derive(Clone)]
pub struct Snapshot {
    /// The profile.
    pub profile: Arc<Profile>,
    /// Its locations.
    pub names: Arc<Names>,
}

impl Snapshot {
    /// What queries take.
    pub fn scope(&self, wording: Wording) -> Scope<'_> {
        Scope { profile: &self.profile, names: &self.names, wording }
    }

    /// Which names and stacks are missing and why, a sentence each.
    pub fn notes(&self) -> Vec<String> {
        let Profile { files, header, .. } = &*self.profile;
        let gaps = self.names.detail().symbols.then(|| self.profile.gaps(&self.names).notes(files, header));
        gaps.into_iter().flatten().chain(files.lookup().locator.warnings()).collect()
    }
}

impl Profile {
    /// What all the samples of some events add up to.
    pub fn cost_of(&self, events: &[EventId]) -> Cost {
        let mut sum = Cost::default();
        self.rows_of_members(events).for_each(|(_, row)| sum += row.cost);
        sum
    }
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

impl Needs {
    /// What a user who browses is soon likely to ask for, and what costs few rows.
    pub fn for_browsing() -> Self {
        Self { threads: true, attributes: vec![Attribute::Cpu], ..Self::default() }
    }

    /// Keeps apart all that either does. What is counted, and how, is as in `newer`.
    pub fn and(&self, newer: &Self) -> Self {
        let mut both = Self {
            stacks: self.stacks || newer.stacks,
            threads: self.threads || newer.threads,
            addresses: self.addresses || newer.addresses,
            attributes: self.attributes.clone(),
            ..newer.clone()
        };
        newer.attributes.iter().for_each(|&attribute| both.add(attribute));
        both
    }
}

impl Detail {
    /// Finds out all that either does, and words it as this does.
    pub fn and(self, other: Self) -> Self {
        let (symbols, lines) = (self.symbols || other.symbols, self.lines || other.lines);
        let (types, layouts) = (self.types || other.types, self.layouts || other.layouts);
        Self { symbols, lines, inlines: self.inlines || other.inlines, types, layouts, ..self }
    }
}
