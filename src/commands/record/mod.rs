//! `perfx record`.

mod mem;
mod options;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use perfx_record::record::{Destination, Recording, Summary, record};
use perfx_record::sample::CallGraph;
use perfx_view::text::megabytes;

pub use mem::MemRecord;
pub use options::rates_and_rings;

use super::measuring::{Events, notifier, sign};
use crate::cli::{Command, Context, Operands, Options, Terminal, is_pipe};

/// The settings of a recording, which other commands can embed.
#[derive(Default)]
pub struct Record {
    /// The file, or `-` for standard output.
    pub output: Option<PathBuf>,
    /// Whether stacks are recorded, unless the user's options say otherwise.
    pub call_graphs: bool,
    /// Whether stacks are by default unwound, and not found by frame pointers.
    pub prefers_unwinding: bool,
    /// Only check the options.
    pub dry_run: bool,
    /// All that has no field of its own here.
    pub recording: Recording,
    events: Events,
    /// How stacks are recorded, where the user has said so.
    call_graph_mode: Option<CallGraph>,
    stack_copy: Option<u32>,
    no_cache: bool,
    quiet: bool,
    verbose: usize,
}

impl Record {
    /// Records `command`, or the target that the options name. It warns of losses, and prints nothing else.
    pub fn record(self, command: Vec<OsString>, destination: Destination, context: &Context) -> Result<Summary> {
        let terminal = &context.terminal;
        terminal.set_quiet(self.quiet);
        let mut recording = self.recording;
        let sampling = &mut recording.sampling;
        // A wait says nothing without its stack, and running time is compared with it.
        let is_implied = sampling.off_cpu && !self.call_graphs;
        let unwinds = self.prefers_unwinding || is_implied;
        let usual = if unwinds { sampling.best_call_graph() } else { CallGraph::FramePointers(None) };
        sampling.call_graph = match self.call_graph_mode.unwrap_or(usual) {
            _ if !self.call_graphs && !is_implied => CallGraph::None,
            CallGraph::Dwarf(size) => CallGraph::Dwarf(size.or(self.stack_copy)),
            mode => mode,
        };
        if sampling.off_cpu && sampling.clock.is_none() {
            // The waits that are still open at the end need a clock that the recorder can read too.
            sampling.clock = Some(perfx_record::clock_by_name("monotonic")?);
        }
        recording.events = self.events.list;
        recording.supervision.command = command;
        recording.supervision.show_attributes = self.verbose > 1;
        recording.cache = context.buildid_dir.clone().filter(|_| !self.no_cache);
        sign(&mut recording, context);
        let summary = record(&recording, destination, &self.events.machine, &notifier(terminal))?;
        warn_of_losses(&summary, terminal);
        Ok(summary)
    }

    /// Where `-o` sends the recording; by default to `perf.data`.
    pub fn destination(&self) -> Destination {
        match self.output.clone().unwrap_or("perf.data".into()) {
            path if path.as_os_str() == "-" => Destination::StandardOutput,
            path => Destination::File(path),
        }
    }
}

impl Command for Record {
    const NAME: &str = "record";
    const SUMMARY: &str = "Sample a command, running processes or the whole machine into perf.data";
    const OPERANDS: Operands = Operands::Workload("[--] [COMMAND...]");

    fn options() -> Options<Self> {
        options::all()
    }

    fn run(mut self, command: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        if self.dry_run {
            return Ok(ExitCode::SUCCESS);
        }
        // As with perf, `record COMMAND | report` needs no `-o-`.
        self.output = self.output.or_else(|| is_pipe(std::io::stdout()).then(|| "-".into()));
        let destination = self.destination();
        let Summary { ending, path, size, samples, .. } = self.record(command, destination, context)?;
        let (megabytes, name) = (megabytes(size), path.unwrap_or("-".into()));
        context.terminal.say(format!(
            "[ perf record: Captured and wrote {megabytes:.3} MB {} ({samples} samples) ]",
            name.display()
        ));
        Ok(ending.pass_on())
    }
}

fn warn_of_losses(&Summary { samples, lost, overflowed, throttled, .. }: &Summary, terminal: &Terminal) {
    if lost > 0 {
        let share = 100.0 * lost as f64 / (samples + lost) as f64;
        let larger = if overflowed { ", or raise `-m`" } else { "" };
        terminal.warn(format!("lost {lost} samples ({share:.2}%); sample less often{larger}"));
    }
    if throttled > 0 {
        terminal.warn(format!(
            "the kernel paused sampling {throttled} times to keep within kernel.perf_event_max_sample_rate; \
             sample less often"
        ));
    }
}
