//! A profile of the recent past of a recording that is still being made.
//!
//! Each refresh forgets an eighth of the samples and adds those that have come. Rows that are left without samples go,
//! and with them, now and then, the locations, threads and open files that no row refers to. So memory follows the
//! samples of the last few refreshes, however long the recording runs.

use std::sync::Arc;

use foldhash::HashSet;
use perfx_data::sideband::Sideband;
use perfx_data::{Batch, CpuMode, Error, Reader, RecordType, Summary};

use crate::fold::Folding;
use crate::location::Locations;
use crate::parallel::lock;
use crate::rows::{AllRows, Rows};
use crate::trace_texts::TraceTexts;
use crate::{Attribute, Cost, Detail, FileKind, LocationId, Names, Needs, Profile, Row, Session, Snapshot};

/// One in this many samples is forgotten at each refresh.
const DECAY: u64 = 8;
/// Locations are numbered afresh once there are this many more than twice those that were in use the last time.
const SPARE_NUMBERS: usize = 8192;
/// A live profile must spare the CPU more than the clock, so it shares out only this many blocks or more.
const LEAST_SHARE: usize = 16;
/// Parts of the names of the kernel's functions in which an idle CPU waits.
const IDLE_NAMES: [&str; 3] = ["idle", "safe_halt", "cstate_enter"];

/// What becomes of the earlier samples at a refresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Past {
    /// They lose an eighth of their weight.
    Fades,
    /// They are forgotten.
    Ends,
}

/// Counts batches as they come.
pub struct Live {
    folding: Folding,
    names: Arc<Names>,
    profile: Arc<Profile>,
    /// [`Self::numbered`] after the last renumbering.
    kept: usize,
    samples: u64,
    lost: u64,
}

impl Session<'_> {
    /// A live profile, and the reader whose batches it is to be given.
    pub fn into_live(self, needs: Needs) -> (Live, Reader) {
        let (mut folding, reader) = Folding::new(self, needs);
        folding.least_share = LEAST_SHARE;
        let names = Names::new(folding.timeline.files.lookup().detail).into();
        let profile = profile_of(&folding, Rows::default());
        (Live { folding, names, profile, kept: 0, samples: 0, lost: 0 }, reader)
    }
}

impl Live {
    /// Counts a batch. Its samples show from the next refresh on.
    pub fn take(&mut self, batch: Batch) -> Result<(), Error> {
        for block in &batch.blocks {
            self.samples += block.sample_count() as u64;
            for (_, record) in block.other_records().filter(|(_, record)| record.kind == RecordType::LOST) {
                if let Ok(Some(Sideband::Lost { records, .. })) = Sideband::parse(record) {
                    self.lost = self.lost.saturating_add(records);
                }
            }
        }
        self.folding.take(batch)
    }

    /// How many samples have come since the start, and how many were lost.
    pub fn counts(&self) -> (u64, u64) {
        (self.samples, self.lost)
    }

    /// Adds the samples that have come to what is left of the earlier ones.
    pub fn refresh(&mut self, past: Past) {
        let (fresh, _) = self.folding.drain(|locations, location| locations.intern(location));
        self.look_up(self.names.detail());
        let (mut rows, mut owed) = (Rows::default(), 0);
        let earlier = self.profile.rows().filter(|_| past == Past::Fades);
        let faded =
            earlier.map(|row| Row { cost: fade(row.cost, &mut owed), ..row }).filter(|row| row.cost.samples > 0);
        faded.chain(fresh.iter().filter(|row| !self.is_idle(row))).for_each(|row| rows.count(&row));
        self.reread_generated_code(&fresh);
        if self.numbered() > 2 * self.kept + SPARE_NUMBERS {
            rows = self.renumber(&rows);
        }
        self.folding.timeline.forget_names_but(rows.iter().map(|row| row.thread));
        self.profile = profile_of(&self.folding, rows);
    }

    /// The profile as of the last refresh. If it does not keep `needs` apart, counting starts over.
    pub fn snapshot(&mut self, needs: &Needs, detail: Detail) -> Snapshot {
        let needs = self.folding.needs.and(needs);
        if needs != self.folding.needs {
            self.folding.drain(|locations, location| locations.intern(location));
            self.folding.trace_texts = TraceTexts::new(&self.folding.header, &needs);
            self.folding.needs = needs;
            self.refresh(Past::Ends);
        }
        let untyped = self.names.detail().and(Detail { types: false, layouts: false, ..detail });
        if untyped != self.names.detail() {
            self.look_up(untyped);
        }
        // Types are of rows, so they cannot be kept from one refresh to the next.
        let typed = detail.types.then(|| Names::clone(&self.names).with_types(&self.profile, detail.layouts));
        Snapshot { profile: self.profile.clone(), names: typed.map_or_else(|| self.names.clone(), Arc::new) }
    }

    /// How many locations and texts of tracepoints there are.
    fn numbered(&self) -> usize {
        self.names.place_count() + lock(&self.folding.trace_texts.all).len()
    }

    fn look_up(&mut self, detail: Detail) {
        if detail != self.names.detail() {
            self.names = Names::new(detail).into();
        }
        let new = self.folding.locations.since(self.names.place_count());
        if !new.is_empty() {
            Arc::make_mut(&mut self.names).extend(&self.folding.timeline.files, &new);
        }
    }

    /// Clock events sample idle CPUs too, which would outweigh all the work.
    fn is_idle(&self, row: &Row) -> bool {
        let function = self.names.function(self.names.physical(row.location));
        row.thread.tid == 0
            && function.mode == CpuMode::Kernel
            && IDLE_NAMES.iter().any(|part| function.name.contains(part))
    }

    /// A runtime keeps adding to its list of functions, so that is read again when a sample is in none of them.
    fn reread_generated_code(&mut self, fresh: &AllRows) {
        let files = &mut self.folding.timeline.files;
        let places = fresh.iter().map(|row| self.names.place(row.location).location);
        let unnamed =
            places.filter(|place| place.jit_function.is_none() && files[place.file].kind() == FileKind::JitMap);
        let runtimes = HashSet::from_iter(unnamed.map(|place| files[place.file].name_id()));
        if !runtimes.is_empty() {
            files.close(|_, file| runtimes.contains(&file.name_id()));
        }
    }

    /// Drops the locations and texts that no row has, and closes the files that are left without any.
    fn renumber(&mut self, rows: &Rows) -> Rows {
        let (locations, mut new_ids) = (Locations::default(), vec![None; self.names.place_count()]);
        let mut renumbered = |old: LocationId| {
            *new_ids[old.index()].get_or_insert_with(|| locations.intern(self.names.place(old).location))
        };
        let (mut kept, texts) = (Rows::default(), std::mem::take(&mut *lock(&self.folding.trace_texts.all)));
        for row in rows.iter() {
            let mut attributes = Vec::from_iter(row.attributes.iter());
            for (value, kind) in attributes.iter_mut().zip(&self.folding.needs.attributes) {
                *value = match kind {
                    Attribute::Data | Attribute::CacheLine | Attribute::BranchSource => {
                        renumbered(LocationId(*value as u32)).0.into()
                    }
                    Attribute::Trace(_) => lock(&self.folding.trace_texts.all).intern(texts.get(*value as u32)).into(),
                    _ => continue,
                };
            }
            let stack = Vec::from_iter(row.stack.iter().copied().map(&mut renumbered));
            kept.count(&Row {
                location: renumbered(row.location),
                attributes: attributes[..].into(),
                stack: &stack,
                ..row
            });
        }
        let used = HashSet::from_iter(locations.since(0).into_iter().map(|location| location.file));
        self.folding.timeline.files.close(|id, file| !used.contains(&id) && file.kind() != FileKind::Kernel);
        (self.folding.locations, self.names) = (locations, Names::new(self.names.detail()).into());
        self.look_up(self.names.detail());
        self.kept = self.numbered();
        kept
    }
}

fn profile_of(folding: &Folding, rows: Rows) -> Arc<Profile> {
    let Folding { header, timeline, locations, needs, trace_texts, .. } = folding;
    let (summary, timeline) = (Summary::default(), timeline.copy_of_names());
    let rows = AllRows::of(rows);
    let mut profile = Profile::new(header.clone(), summary, timeline, locations.since(0), needs.clone(), rows);
    profile.trace_texts = lock(&trace_texts.all).clone();
    profile.into()
}

/// Takes whole samples out of a cost. `owed` carries the eighths that are left over from row to row, so that many
/// rows of one sample fade as fast as one row of many.
fn fade(cost: Cost, owed: &mut u64) -> Cost {
    *owed += cost.samples;
    let samples = cost.samples - *owed / DECAY;
    *owed %= DECAY;
    Cost { samples, period: (u128::from(cost.period) * u128::from(samples) / u128::from(cost.samples.max(1))) as u64 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(perfx_testkit::seeded(200))]

        #[test]
        fn an_eighth_fades_however_the_samples_are_spread(counts in prop::collection::vec(1..20u64, 0..50)) {
            let (mut owed, mut left) = (0, Cost::default());
            counts.iter().for_each(|&samples| left += fade(Cost { samples, period: 3 * samples }, &mut owed));
            let all: u64 = counts.iter().sum();
            prop_assert_eq!(left, Cost { samples: all - all / 8, period: 3 * (all - all / 8) });
        }
    }
}
