//! Where the interface gets its profiles: a recording that can be read again, or a feed that keeps changing.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use perfx_data::EventId;
use perfx_profile::parallel::lock;
use perfx_profile::query::{Annotator, Filter, Query, SortKey, Wording};
use perfx_profile::{Detail, Needs, Profile, Snapshot};

use crate::source::Sources;
use crate::{annotate, report};

/// Something to browse, and how it is shown at first.
pub struct Document {
    /// What the title calls it.
    pub title: String,
    /// What it says about its machine and events.
    pub header: String,
    /// Its samples.
    pub source: Arc<dyn Source>,
    /// The events that share a table; there is at least one group.
    pub groups: Vec<Vec<EventId>>,
    /// The first table.
    pub query: Query,
    /// How tables and trees look.
    pub style: report::Style,
    /// How cells are worded.
    pub wording: Wording,
    /// How code is found and shown.
    pub code: Arc<CodeSettings>,
    /// The sort keys that it has the data for.
    pub keys: Vec<&'static SortKey>,
    /// Whether its samples have call stacks.
    pub has_stacks: bool,
}

impl Document {
    /// What a screen without call trees needs for the samples that a filter keeps.
    pub(super) fn demands(&self, filter: &Filter) -> (Needs, Detail) {
        Query { filter: filter.clone(), chains: None, inline: false, ..self.query.clone() }.demands()
    }
}

/// How code is found and shown.
#[derive(Default)]
pub struct CodeSettings {
    /// What decodes it.
    pub annotator: Annotator,
    /// What finds its sources.
    pub sources: Sources,
    /// How it looks at first.
    pub style: annotate::Style,
}

/// The other recordings that the user may switch to.
pub trait Shelf {
    /// Their paths.
    fn list(&self) -> Vec<PathBuf>;
    /// Opens one, and leaves its samples unread.
    fn open(&self, path: &Path) -> Result<Document>;
}

/// Gives out profiles. Only [`Self::snapshot`] may take long.
pub trait Source: Send + Sync {
    /// A profile that keeps at least `needs` apart, looked up to at least `detail`.
    fn snapshot(&self, needs: Needs, detail: Detail) -> Result<Snapshot>;

    /// What the user should know about the samples, a sentence each.
    fn notes(&self) -> Vec<String>;

    /// While a recording is being read: how many of its bytes have been, and how many it has.
    fn progress(&self) -> Option<(u64, Option<u64>)> {
        None
    }

    /// The controls of a source that keeps changing.
    fn feed(&self) -> Option<&dyn Feed> {
        None
    }
}

/// The controls of a source that keeps changing.
pub trait Feed {
    /// The time until the next refresh.
    fn interval(&self) -> Duration;
    /// Makes the next snapshot take in the samples that have come.
    fn refresh(&self);
    /// Makes the next snapshot forget those before.
    fn zero(&self);
    /// Stops or resumes sampling.
    fn set_paused(&self, paused: bool);
    /// How sampling is going.
    fn pulse(&self) -> Pulse;
}

/// How sampling is going.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pulse {
    /// Samples a second, between the last two refreshes.
    pub rate: u64,
    /// The samples lost since the start.
    pub lost: u64,
    /// Whether the user has stopped it.
    pub is_paused: bool,
    /// Whether there is nothing left to sample.
    pub has_ended: bool,
}

/// Reads a recording from its start, whose files will be asked for a detail, and tells the size of each part that it has read.
type Fold = dyn FnMut(Needs, Detail, &(dyn Fn(u64) + Sync)) -> Result<Profile> + Send;

struct Kept {
    fold: Box<Fold>,
    needs: Needs,
    detail: Detail,
    snapshot: Option<Snapshot>,
}

/// A recording. It is folded once for all the usual keys, and again only for a rarer one.
pub struct Recorded {
    kept: Mutex<Kept>,
    size: Option<u64>,
    /// The bytes read so far, or [`Self::IDLE`].
    position: AtomicU64,
    notes: Mutex<Vec<String>>,
}

impl Recorded {
    const IDLE: u64 = u64::MAX;

    /// A recording of `size` bytes. Every snapshot has at least `detail`.
    pub fn new(
        size: Option<u64>,
        detail: Detail,
        fold: impl FnMut(Needs, Detail, &(dyn Fn(u64) + Sync)) -> Result<Profile> + Send + 'static,
    ) -> Self {
        let kept = Kept { fold: Box::new(fold), needs: Needs::for_browsing(), detail, snapshot: None };
        Self { kept: kept.into(), size, position: Self::IDLE.into(), notes: Mutex::default() }
    }

    fn read(&self, fold: &mut Fold, needs: Needs, detail: Detail) -> Result<Arc<Profile>> {
        self.position.store(0, Relaxed);
        let profile = fold(needs, detail, &|bytes| _ = self.position.fetch_add(bytes, Relaxed));
        self.position.store(Self::IDLE, Relaxed);
        profile.map(Arc::new)
    }
}

impl Source for Recorded {
    fn snapshot(&self, needs: Needs, detail: Detail) -> Result<Snapshot> {
        let kept = &mut *lock(&self.kept);
        let (needs, detail) = (kept.needs.and(&needs), kept.detail.and(detail));
        // The pass that finds inline frames finds lines for little more, which a later sort key then has at once.
        let detail = Detail { lines: detail.lines || detail.inlines, ..detail };
        let profile = match &kept.snapshot {
            Some(snapshot) if (&needs, detail) == (&kept.needs, kept.detail) => return Ok(snapshot.clone()),
            Some(snapshot) if needs == kept.needs => snapshot.profile.clone(),
            _ => self.read(&mut kept.fold, needs.clone(), detail)?,
        };
        let snapshot = Snapshot { names: profile.resolve(detail).into(), profile };
        *lock(&self.notes) = [snapshot.profile.summary.warnings(), snapshot.notes()].concat();
        (kept.needs, kept.detail) = (needs, detail);
        Ok(kept.snapshot.insert(snapshot).clone())
    }

    fn notes(&self) -> Vec<String> {
        lock(&self.notes).clone()
    }

    fn progress(&self) -> Option<(u64, Option<u64>)> {
        Some((self.position.load(Relaxed), self.size)).filter(|&(position, _)| position != Self::IDLE)
    }
}
