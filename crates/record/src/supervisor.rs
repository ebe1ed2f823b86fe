//! What sampling and counting have in common: running the workload, and deciding when to start, pause and stop.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit};

use crate::control::{Control, ControlChannel};
use crate::counter::Counter;
use crate::event::Event;
use crate::open::Counters;
use crate::signals::{Signals, die_by};
use crate::workload::{Exit, Workload};
use crate::{Notice, Notify};

/// How long a workload may clean up after a Ctrl-C before it is asked again.
const GRACE: Duration = Duration::from_secs(2);

/// When events are on, for `--delay`: they start off, and change at each of these times.
#[derive(Clone, Debug, PartialEq)]
pub struct Delay(Vec<Duration>);

impl FromStr for Delay {
    type Err = Error;

    /// Reads `-1` for never, a number of milliseconds, or ranges of them such as `10-20,30-40`.
    fn from_str(text: &str) -> Result<Self> {
        let time = |text: &str| text.trim().parse::<u32>().ok().map(|ms| Duration::from_millis(ms.into()));
        let range = |text: &str| text.split_once('-').and_then(|(on, off)| Some([time(on)?, time(off)?]));
        let changes = match text {
            "-1" => Some(Vec::new()),
            _ if !text.contains('-') => time(text).map(|on| vec![on]),
            _ => text.split(',').map(range).collect::<Option<Vec<_>>>().map(|ranges| ranges.concat()),
        };
        let changes = changes.filter(|changes| changes.is_sorted());
        changes
            .map(Self)
            .with_context(|| format!("`{text}` is not -1, milliseconds, or rising ranges such as `10-20,30-40`"))
    }
}

/// The options that say what runs and when it is measured.
#[derive(Clone, Debug, Default)]
pub struct Supervision {
    /// The workload's command line, if there is one.
    pub command: Vec<OsString>,
    /// When events are on; always, if `None`.
    pub delay: Option<Delay>,
    /// Where commands come from.
    pub control: Option<ControlChannel>,
    /// Whether to show each event's attributes, as the kernel has accepted them.
    pub show_attributes: bool,
}

impl Supervision {
    /// The time before `--delay` first turns the events on.
    pub fn first_delay(&self) -> Duration {
        self.delay.as_ref().and_then(|delay| delay.0.first().copied()).unwrap_or_default()
    }

    /// Whether events are off when the workload starts.
    pub(crate) fn starts_disabled(&self) -> bool {
        self.delay.as_ref().is_some_and(|delay| delay.0 != [Duration::ZERO])
    }
}

/// How a measurement ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ending {
    /// The workload's status, if it ended by itself.
    pub status: Option<ExitStatus>,
    /// The signal that stopped the measurement.
    pub signal: Option<i32>,
}

impl Ending {
    /// The workload's status, as a shell would give it. A measurement that was stopped is a success.
    pub fn exit_code(self) -> ExitCode {
        let code = self.status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        ExitCode::from(code.unwrap_or(0) as u8)
    }

    /// As [`Self::exit_code`], but an interruption ends this process by the same signal, so that a calling script stops.
    pub fn pass_on(self) -> ExitCode {
        let of_workload = self.status.and_then(|status| status.signal());
        if let Some(signal) =
            self.signal.or(of_workload.filter(|signal| [libc::SIGINT, libc::SIGTERM].contains(signal)))
        {
            die_by(signal);
        }
        self.exit_code()
    }
}

/// What happened during one [`Supervisor::wait`].
#[derive(Default)]
pub(crate) struct News {
    /// The measurement is over.
    pub stop: bool,
    /// `SIGUSR2` has come.
    pub switch_output: bool,
    /// For each descriptor that was passed, whether it has hung up.
    pub hung_up: Vec<bool>,
}

/// Runs workloads, and listens to signals and to the control channel. Only one may exist at a time.
pub struct Supervisor<'a> {
    options: &'a Supervision,
    notify: Notify<'a>,
    control: Option<Control>,
    open_files: Rlimit,
    workload: Option<Workload>,
    /// The changes of `--delay` that are still to come, and whether each turns the events on.
    schedule: VecDeque<(Instant, bool)>,
    /// Stopped counters of the last run. Closing a tracepoint's last one makes the kernel wait for tens of
    /// milliseconds, which should neither come before the result nor be paid for each run.
    pub(crate) tracepoints: Vec<Counter>,
    stop_signal: Option<i32>,
    signals: Signals,
}

impl<'a> Supervisor<'a> {
    /// Starts to listen.
    pub fn new(options: &'a Supervision, notify: Notify<'a>) -> Result<Self> {
        Ok(Self {
            options,
            notify,
            control: options.control.as_ref().map(Control::open).transpose()?,
            open_files: getrlimit(Resource::Nofile),
            workload: None,
            schedule: VecDeque::new(),
            tracepoints: Vec::new(),
            stop_signal: None,
            signals: Signals::catch().context("cannot catch signals")?,
        })
    }

    pub(crate) fn options(&self) -> &'a Supervision {
        self.options
    }

    pub(crate) fn notify(&self) -> Notify<'a> {
        self.notify
    }

    /// Forks the workload, if there is one, and returns its process. It waits for [`Self::start`].
    pub(crate) fn prepare(&mut self, output_to_stderr: bool) -> Result<Option<i32>> {
        if !self.options.command.is_empty() {
            self.workload =
                Some(Workload::prepare(&self.options.command, output_to_stderr, &self.signals, self.open_files)?);
        }
        Ok(self.workload.as_ref().map(|workload| workload.pid))
    }

    /// Starts the clock of `--delay`, and lets the workload run.
    pub(crate) fn start(&mut self, counters: &Counters) -> Result<()> {
        for event in counters.events.iter().filter(|_| self.options.show_attributes) {
            let fields: String =
                event.attr.describe().iter().map(|(name, value)| format!("\n  {name:32} {value}")).collect();
            (self.notify)(Notice::Status(format!("perf_event_attr of {}:{fields}", event.name)));
        }
        if let Some(Delay(changes)) = self.options.delay.as_ref().filter(|_| self.options.starts_disabled()) {
            let now = Instant::now();
            self.schedule = changes.iter().enumerate().map(|(index, &after)| (now + after, index % 2 == 0)).collect();
            (self.notify)(Notice::Status("Events disabled".into()));
        }
        self.workload.as_mut().map_or(Ok(()), Workload::start)
    }

    /// Waits until something happens, one of `watched` is readable, or `deadline`. Switches `counters` as is due.
    pub(crate) fn wait(&mut self, counters: &Counters, watched: &[BorrowedFd], deadline: Instant) -> Result<News> {
        let deadline = self.schedule.front().map_or(deadline, |&(due, _)| due.min(deadline));
        let control = self.control.as_ref().and_then(Control::descriptor);
        let all = watched.iter().copied().chain([self.signals.waker()]).chain(control);
        let ready = wait_for(all, Some(deadline))?;
        let hung_up = ready[..watched.len()].iter().map(|flags| flags.intersects(PollFlags::HUP | PollFlags::ERR));
        let mut news = News { hung_up: hung_up.collect(), ..News::default() };
        if ready.get(watched.len() + 1).is_some_and(|flags| !flags.is_empty()) {
            for command in self.control.as_mut().map(Control::read).unwrap_or_default() {
                news.stop |= self.obey(&command, counters)?;
                self.control.iter_mut().for_each(Control::acknowledge);
            }
        }
        while let Some((_, enabled)) = self.schedule.pop_front_if(|(due, _)| *due <= Instant::now()) {
            self.switch(counters, enabled, None)?;
        }
        if !ready[watched.len()].is_empty() {
            self.signals.rearm();
        }
        news.switch_output = self.signals.take(libc::SIGUSR2);
        self.stop_signal = self.stop_signal.or_else(|| self.signals.take_stop());
        news.stop |= self.stop_signal.is_some() || self.signals.take(libc::SIGCHLD) && self.workload_exit().is_some();
        Ok(news)
    }

    /// Carries out a command of the control channel, and says whether it ends the measurement.
    fn obey(&self, command: &str, counters: &Counters) -> Result<bool> {
        let (verb, operand) = command.split_once(' ').map_or((command, None), |(verb, rest)| (verb, Some(rest.trim())));
        match verb {
            "enable" | "disable" => self.switch(counters, verb == "enable", operand)?,
            "evlist" => counters.events.iter().for_each(|event| (self.notify)(Notice::Status(listing(event, operand)))),
            "ping" | "stop" => {}
            _ => (self.notify)(Notice::Warning(format!(
                "unknown control command `{command}`; there are enable, disable, evlist, ping and stop"
            ))),
        }
        Ok(verb == "stop")
    }

    fn switch(&self, counters: &Counters, enabled: bool, name: Option<&str>) -> Result<()> {
        // Mappings and threads are followed throughout, or later samples would have no names.
        let chosen = |event: &Event| name.map_or(!event.attr.is_dummy(), |name| name == event.name);
        counters.set_enabled(enabled, chosen)?;
        let state = if enabled { "enabled" } else { "disabled" };
        (self.notify)(match name {
            None => Notice::Status(format!("Events {state}")),
            Some(name) if counters.events.iter().any(chosen) => Notice::Status(format!("Event {name} {state}")),
            Some(name) => Notice::Warning(format!("the control command names `{name}`, which is not being measured")),
        });
        Ok(())
    }

    pub(crate) fn workload_exit(&mut self) -> Option<Exit> {
        self.workload.as_mut()?.exit()
    }

    /// Ends the workload if it still runs, and waits for that, or for another signal.
    pub(crate) fn finish(&mut self) -> Result<(Ending, Option<Exit>)> {
        self.stop_signal = self.stop_signal.or_else(|| self.signals.take_stop());
        let status = self.workload_exit().map(|exit| exit.status).filter(|_| self.stop_signal.is_none());
        if self.stop_signal == Some(libc::SIGINT) && self.signals.came_from_keyboard() {
            self.await_workload(Some(Instant::now() + GRACE))?;
        }
        self.workload.iter_mut().for_each(Workload::terminate);
        self.await_workload(None)?;
        let exit = self.workload.take().and_then(|mut workload| workload.exit());
        Ok((Ending { status, signal: self.stop_signal }, exit))
    }

    fn await_workload(&mut self, deadline: Option<Instant>) -> Result<()> {
        loop {
            self.signals.rearm();
            let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            if self.workload.is_none()
                || self.workload_exit().is_some()
                || is_late
                || self.signals.take_stop().is_some()
            {
                return Ok(());
            }
            wait_for([self.signals.waker()], deadline)?;
        }
    }
}

fn wait_for<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    deadline: Option<Instant>,
) -> Result<Vec<PollFlags>> {
    let mut polled: Vec<_> = descriptors.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let timeout =
        deadline.and_then(|deadline| Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok());
    match poll(&mut polled, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(polled.iter().map(PollFd::revents).collect()),
        Err(error) => Err(error).context("cannot wait for events"),
    }
}

/// An event's line for the command `evlist`, with `-v` or `-F`.
fn listing(event: &Event, option: Option<&str>) -> String {
    match option {
        Some("-v") => {
            let fields: Vec<_> = event.attr.describe().iter().map(|(name, value)| format!("{name}: {value}")).collect();
            format!("{}: {}", event.name, fields.join(", "))
        }
        Some("-F") => {
            let what = if event.attr.flags.contains(perfx_data::AttrFlags::FREQ) { "freq" } else { "period" };
            format!("{}: sample_{what}={}", event.name, event.attr.sample_period)
        }
        _ => event.name.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_is_never_a_time_or_ranges() {
        let times =
            |text: &str| text.parse::<Delay>().ok().map(|delay| delay.0.iter().map(Duration::as_millis).collect());
        assert_eq!(times("-1"), Some(vec![]));
        assert_eq!(times("250"), Some(vec![250]));
        assert_eq!(times("10-20,30-40"), Some(vec![10, 20, 30, 40]));
        assert_eq!([times("20-10"), times("10-20,15-30"), times("-2"), times("1,2")], [None, None, None, None]);
    }
}
