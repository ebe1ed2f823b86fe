//! From the rings to a live profile.
//!
//! The recorder writes into a pipe as it would for `record -o-`, and another thread counts what comes out of it. A
//! control channel pauses the recorder and asks it for samples: waking up costs more than counting, so they stay in the
//! rings until a refresh.

use std::io::{PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use perfx_data::{Header, Reader};
use perfx_profile::parallel::lock;
use perfx_profile::query::Query;
use perfx_profile::{Detail, Live, Lookup, Needs, Past, Session, Snapshot};
use perfx_record::record::{Destination, Recording, record};
use perfx_record::{ControlChannel, Ending, Machine, Notice};
use perfx_view::tui::{Feed, Pulse, Source};

use crate::commands::analysis::Browsing;

/// The first refresh comes after this time at the latest, so that there is soon something to see.
const FIRST_DELAY: Duration = Duration::from_millis(400);

/// After asking for samples, how long to let them come, and how often to do so while none has. An idle target has none.
const PAUSE: Duration = Duration::from_millis(20);
const MOST_PAUSES: usize = 5;

/// All that the thread which draws may look at, so it is never locked for long.
struct State {
    pulse: Pulse,
    delay: Duration,
    past: Past,
    /// The refresh that the next snapshot is to make.
    due: Option<Past>,
    /// When the newest samples came.
    arrival: Instant,
    /// That time as of the last refresh, and how many samples had come by then.
    last: (Instant, u64),
    has_refreshed: bool,
    /// Whether the last samples are in, which are then kept as they are.
    is_final: bool,
    gaps: Vec<String>,
}

/// Samples that keep coming.
pub struct Sampled {
    live: Mutex<Live>,
    state: Mutex<State>,
    commands: PipeWriter,
    warnings: Arc<Mutex<Vec<String>>>,
}

/// Tells how sampling has ended.
pub type Ended = Receiver<Result<Ending>>;

impl Sampled {
    /// Starts to sample, and returns once the kernel has accepted the events.
    pub fn start(
        mut recording: Recording,
        machine: Machine,
        options: &Browsing,
        delay: Duration,
        past: Past,
    ) -> Result<(Arc<Self>, Arc<Header>, Ended)> {
        let ((samples, sink), (orders, commands)) = (std::io::pipe()?, std::io::pipe()?);
        recording.supervision.control = Some(ControlChannel::Descriptors(orders.as_raw_fd(), None));
        recording.on_demand = true;
        let warnings = Arc::<Mutex<Vec<String>>>::default();
        let noted = warnings.clone();
        let recorder = std::thread::spawn(move || {
            let _open = orders;
            let notify =
                |notice| lock(&noted).extend(if let Notice::Warning(text) = notice { Some(text) } else { None });
            record(&recording, Destination::Stream(Box::new(sink)), &machine, &notify).map(|summary| summary.ending)
        });
        let ending = move || recorder.join().unwrap_or_else(|_| Err(anyhow!("the recorder has failed")));
        let reader = match Reader::from_stream(samples, "the samples".as_ref()) {
            Ok(reader) => reader,
            Err(error) => return ending().and(Err(error.into())),
        };
        let (header, locator) =
            (reader.header().clone(), options.symbols.locator(options.context, options.input.force));
        let mut session = Session::new(reader, Lookup { locator, written: None, detail: options.detail() });
        session.max_stack = options.symbols.max_stack;
        let stacks = header.events().iter().any(|event| event.attr().has_stacks());
        let (live, reader) = session.into_live(Needs::for_browsing().and(&Needs {
            stacks,
            addresses: true,
            ..Query::default().demands().0
        }));
        let (pulse, last) = (Pulse::default(), (Instant::now(), 0));
        let state = State {
            pulse,
            delay,
            past,
            due: None,
            arrival: last.0,
            last,
            has_refreshed: false,
            is_final: false,
            gaps: Vec::new(),
        };
        let feed = Arc::new(Self { live: live.into(), state: state.into(), commands, warnings });
        let (counting, (sender, ended)) = (feed.clone(), mpsc::channel());
        std::thread::spawn(move || {
            let read = reader.for_each_batch(|batch| {
                let mut live = lock(&counting.live);
                lock(&counting.state).arrival = Instant::now();
                live.take(batch)
            });
            lock(&counting.state).pulse.has_ended = true;
            sender.send(read.map_err(Into::into).and_then(|_| ending())).is_ok()
        });
        Ok((feed, header, ended))
    }

    /// Keeps apart what a query needs from now on, so that no sample is counted in vain.
    pub fn prepare(&self, query: &Query) {
        lock(&self.live).snapshot(&query.demands().0, Detail::default());
    }

    /// Has the recorder pass on what its rings hold.
    fn fetch(&self) {
        let asked = Instant::now();
        self.command("ping");
        for _ in 0..MOST_PAUSES {
            std::thread::sleep(PAUSE);
            if lock(&self.state).arrival > asked {
                break;
            }
        }
    }

    fn command(&self, command: &str) {
        // A recorder that has ended takes none, and has passed everything on.
        let _ = (&self.commands).write_all(format!("{command}\n").as_bytes());
    }

    pub fn set_delay(&self, delay: Duration) {
        lock(&self.state).delay = delay;
    }

    /// Makes samples end at each refresh, or fade again.
    pub fn toggle_zero(&self) {
        let past = &mut lock(&self.state).past;
        *past = if *past == Past::Ends { Past::Fades } else { Past::Ends };
    }
}

impl Source for Sampled {
    fn snapshot(&self, needs: Needs, detail: Detail) -> Result<Snapshot> {
        let due = lock(&self.state).due.take();
        let Some(past) = due else { return Ok(lock(&self.live).snapshot(&needs, detail)) };
        self.fetch();
        let mut live = lock(&self.live);
        let (samples, lost) = live.counts();
        live.refresh(past);
        let snapshot = live.snapshot(&needs, detail);
        let (gaps, state) = (snapshot.notes(), &mut *lock(&self.state));
        let (then, before) = std::mem::replace(&mut state.last, (state.arrival, samples));
        let milliseconds = (state.arrival - then).as_millis().max(1) as u64;
        (state.pulse.rate, state.pulse.lost) = (1000 * (samples - before) / milliseconds, lost);
        state.gaps = gaps;
        Ok(snapshot)
    }

    fn notes(&self) -> Vec<String> {
        let (mut notes, state) = (lock(&self.warnings).clone(), lock(&self.state));
        notes.extend((state.pulse.lost > 0).then(|| "samples were lost to full buffers; raise -m, or lower -F".into()));
        notes.extend(state.gaps.iter().cloned());
        notes
    }

    fn feed(&self) -> Option<&dyn Feed> {
        Some(self)
    }
}

impl Feed for Sampled {
    fn interval(&self) -> Duration {
        let state = lock(&self.state);
        if state.has_refreshed { state.delay } else { state.delay.min(FIRST_DELAY) }
    }

    fn refresh(&self) {
        let state = &mut *lock(&self.state);
        if !std::mem::replace(&mut state.is_final, state.pulse.has_ended) {
            (state.due, state.has_refreshed) = (state.due.or(Some(state.past)), true);
        }
    }

    fn zero(&self) {
        lock(&self.state).due = Some(Past::Ends);
    }

    fn set_paused(&self, paused: bool) {
        lock(&self.state).pulse.is_paused = paused;
        self.command(if paused { "disable" } else { "enable" });
    }

    fn pulse(&self) -> Pulse {
        lock(&self.state).pulse
    }
}
