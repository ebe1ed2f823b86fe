//! From the rings to a file.
//!
//! ```text
//! rings -> this thread: Pump -> rounds -> Sink's thread: unwind, pair waits, note hits, compress, write -> file
//!                                                          \-> Keeper's threads: the build-id cache
//! ```
//!
//! This thread only drains, so a slow disk or a slow stage costs no samples until the backlog reaches its bound.

mod describe;
mod hits;
mod keeper;
mod kernel;
mod output;
mod pump;
mod rewriter;
mod shrinking;
mod sink;
mod tasks;
mod waits;

use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use perfx_binary::{BuildIdCache, Locator, Settings};

use crate::event::Event;
use crate::sample::{Sampler, Sampling};
use crate::{Ending, Machine, Notify, Supervision, Supervisor, Target};
use keeper::Keeper;
use output::Files;
use pump::Pump;
use rewriter::Rewriter;
use sink::Sink;
use tasks::Tasks;

/// The most bytes that wait for the sink.
const BACKLOG: usize = 512 << 20;

/// All that a recording is made from.
#[derive(Default)]
pub struct Recording {
    /// What is sampled; by default the CPU's cycles, or else the CPU clock.
    pub events: Vec<Event>,
    /// How.
    pub sampling: Sampling,
    /// Whose events.
    pub target: Target,
    /// What runs, and when it is measured.
    pub supervision: Supervision,
    /// How it is stored.
    pub storage: Storage,
    /// What is written about things that were there before the recording.
    pub synthesis: Synthesis,
    /// Whose build ids are listed in the header.
    pub build_ids: BuildIds,
    /// The cache that those files are copied into.
    pub cache: Option<PathBuf>,
    /// Empty the rings only when they fill or a command comes, for a reader that asks for samples with `ping`.
    pub on_demand: bool,
    /// The recorder's version, for the header.
    pub version: String,
    /// The recorder's command line, for the header.
    pub command_line: Vec<String>,
}

/// Where a recording goes.
pub enum Destination {
    /// A file. An earlier one gets the suffix `.old`, once the recording has begun.
    File(PathBuf),
    /// Standard output. The workload's then goes to standard error.
    StandardOutput,
    /// Any reader, which gets each round as it comes.
    Stream(Box<dyn Write + Send>),
}

/// How a recording is stored.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// zstd's level, if it is compressed.
    pub compression: Option<i32>,
    /// The size at which it ends.
    pub max_size: Option<u64>,
    /// Whether a finished file's name ends in the time.
    pub timestamp_names: bool,
    /// Start another file at `SIGUSR2`.
    pub switch_on_signal: bool,
    /// Start another file at this size.
    pub switch_at_size: Option<u64>,
    /// Start another file after this time.
    pub switch_every: Option<Duration>,
    /// How many finished files are kept.
    pub max_files: Option<usize>,
}

impl Storage {
    fn names_by_time(&self) -> bool {
        self.timestamp_names || self.switch_on_signal || self.switch_at_size.is_some() || self.switch_every.is_some()
    }
}

/// Which records are made up for what was there before the recording.
#[derive(Clone, Copy, Debug)]
pub struct Synthesis {
    /// Threads and their names.
    pub tasks: bool,
    /// Their mappings.
    pub mappings: bool,
    /// The cgroups, where samples name them.
    pub cgroups: bool,
}

impl Default for Synthesis {
    fn default() -> Self {
        Self { tasks: true, mappings: true, cgroups: true }
    }
}

/// Whose build ids are listed in the header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BuildIds {
    /// Nobody's.
    None,
    /// Those of the files that samples hit.
    #[default]
    Hit,
    /// Those of all mapped code.
    All,
}

/// What a recording came to.
#[derive(Debug, Default)]
pub struct Summary {
    /// How it ended.
    pub ending: Ending,
    /// The last file, unless it went to a stream.
    pub path: Option<PathBuf>,
    /// Its bytes, in all files.
    pub size: u64,
    /// Its samples.
    pub samples: u64,
    /// The records that the kernel had to drop.
    pub lost: u64,
    /// Whether a ring said that it was full. At high rates, some kernels also lose samples for which there is room.
    pub overflowed: bool,
    /// How often the kernel paused an event that sampled too often.
    pub throttled: u64,
}

/// Records until the workload or the target ends, or a signal or a command says so.
pub fn record(recording: &Recording, destination: Destination, machine: &Machine, notify: Notify) -> Result<Summary> {
    recording.target.check()?;
    let events = if recording.events.is_empty() {
        usual_events(&recording.sampling, machine)?
    } else {
        recording.events.clone()
    };
    let mut supervisor = Supervisor::new(&recording.supervision, notify)?;
    let scope = recording.target.scope(supervisor.prepare(matches!(destination, Destination::StandardOutput))?);
    let mut sampler = Sampler::open(events, &recording.sampling, &recording.target, scope, machine, &supervisor)?;
    let build_id_cache = recording.cache.clone().map(BuildIdCache::new);
    let locator = Locator::new(Settings { build_id_cache, host: crate::LINUX, ..Settings::default() });
    let mut header = sampler.stored_header();
    describe::add_features(&mut header, recording, machine)?;
    let tasks = Tasks::new(recording, scope, &header, &locator);
    let mut summary = std::thread::scope(|threads| {
        let keeper = Keeper::start(threads, &locator, recording.build_ids, notify);
        header.build_ids = keeper.build_ids();
        let files = Files::create(destination, &recording.storage, &header, notify)?;
        let rewriter = Rewriter::new(sampler.header(), &header, &locator);
        // The rewriter, and then a reader that asks, each hold a round until the next. So that follows at once.
        let passes = 1 + usize::from(rewriter.is_some()) + usize::from(recording.on_demand);
        let sink = Sink::new(header, files, tasks, keeper, rewriter, !sampler.overwrites());
        // Tracking starts before `/proc` is read, so that nothing falls between the two.
        sampler.start_tracking()?;
        let (messages, inbox) = mpsc::sync_channel(passes * (BACKLOG / sampler.capacity().max(1)).clamp(2, 256));
        let (give_back, spare) = mpsc::channel();
        let writer = threads.spawn(move || sink.run(inbox, give_back));
        let pumped = Pump { sampler: &mut sampler, messages, spare, passes }.run(&mut supervisor, recording);
        let written = writer.join().map_err(|_| anyhow!("the thread that writes the recording has failed"))?;
        pumped.and(written)
    })?;
    summary.ending = supervisor.finish()?.0;
    Ok(summary)
}

fn usual_events(sampling: &Sampling, machine: &Machine) -> Result<Vec<Event>> {
    // Only time can be added to waits.
    let mut events = crate::event::parse(if sampling.off_cpu { "cpu-clock" } else { "cycles:P" }, machine)?;
    events.iter_mut().for_each(|event| event.wishes.implicit = true);
    Ok(events)
}
