//! `perfx run`.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use perfx_profile::Wall;
use perfx_profile::query::{Scope, Wording};
use perfx_record::record::Destination;
use perfx_view::summary::{self, Screen};
use perfx_view::tui::Start;

use super::analysis::{Browsing, Input, Interface, Recording, SymbolOptions};
use super::record::Record;
use crate::cli::{ColorChoice, Command, Context, Operands, Options};

/// The size of a summary that goes to no terminal.
const PLAIN_SCREEN: (usize, usize) = (100, 40);

pub struct Run {
    record: Record,
    interface: Interface,
}

impl Default for Run {
    fn default() -> Self {
        let mut record = Record::default();
        (record.call_graphs, record.prefers_unwinding) = (true, true);
        Self { record, interface: Interface::default() }
    }
}

impl Command for Run {
    const NAME: &str = "run";
    const SUMMARY: &str = "Record a command with its call stacks, and show where its time went";
    const OPERANDS: Operands = Operands::Workload("[--] COMMAND...");

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .include(Record::options().without("--dry-run").without("-g"), |s| &mut s.record)
            .ignored(&["-g"], "stacks are recorded anyway")
            .include(Interface::options(), |s| &mut s.interface)
    }

    fn run(self, command: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        let destination @ Destination::File(_) = self.record.destination() else {
            bail!("`run` prints a summary, so the recording must go to a file; use `record -o-` for a pipe");
        };
        let opens = self.interface.opens(Self::NAME, context)?;
        let recorded = self.record.record(command, destination, context)?;
        if let Some(path) = recorded.path {
            // The summary stays on the terminal once the interface has gone.
            let wall = summarise(path.clone(), context)?;
            if opens
                && recorded.samples > 0
                && recorded.ending.signal.is_none_or(|signal| signal == rustix::process::Signal::INT.as_raw())
            {
                let mut browsing = Browsing::new(Input { path: Some(path), force: false }, context);
                browsing.filter.wall = wall;
                // As in the summary, the hottest function comes first. By its total, that would be `_start`.
                browsing.table.children = Some(false);
                browsing.run(Start::Report)?;
            }
        }
        Ok(recorded.ending.pass_on())
    }
}

/// Prints the summary, and returns whether it is of running and waiting time.
fn summarise(path: PathBuf, context: &Context) -> Result<bool> {
    let mut option = if path.as_os_str() == "perf.data" { String::new() } else { format!(" -i {}", path.display()) };
    let recording = Input { path: Some(path), force: false }.open()?;
    let (needs, detail) = summary::query().demands();
    let wall = Wall::of(recording.header()).ok();
    option.extend(wall.map(|_| " --wall"));
    let mut session = recording.into_session(SymbolOptions::default().locator(context, false), detail);
    session.selection.wall = wall;
    let profile = session.fold(needs)?;
    let Some(event) = profile.rows().map(|row| row.event).min() else {
        context
            .terminal
            .say("No sample was taken: the command hardly ran. Give it more work, raise -F, or add --off-cpu.");
        return Ok(wall.is_some());
    };
    let names = profile.resolve(detail);

    let (width, height) = context.terminal.size().unwrap_or(PLAIN_SCREEN);
    let screen = Screen { width, height, color: context.terminal.color(ColorChoice::Auto) };
    let mut out = context.terminal.unpaged_output()?;
    out.write_all(&summary::summary(
        &Scope { profile: &profile, names: &names, wording: Wording::default() },
        event,
        screen,
    ))?;
    writeln!(out, "\nFor a closer look: {} report{}", context.program, perfx_view::text::escape(&option))?;
    out.finish()?;
    Recording::note_gaps(context, &profile.gaps(&names), &profile.files, &profile.header);
    Ok(wall.is_some())
}
