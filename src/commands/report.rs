//! `perfx report`.

mod mem;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
pub use mem::MemReport;
use perfx_profile::query::{Scope, Wording};
use perfx_profile::{Detail, Tasks};
use perfx_view::report::{self, Style};
use perfx_view::tui::Start;

use super::analysis::{
    Browsing, CodeOptions, FilterOptions, HeaderOptions, Input, Interface, NO_TRACES, Recording, SymbolOptions,
    TableOptions,
};
use crate::cli::{ColorChoice, Command, Context, Operands, Options};

#[derive(Default)]
pub struct Report {
    input: Input,
    header: HeaderOptions,
    symbols: SymbolOptions,
    filter: FilterOptions,
    table: TableOptions,
    code: CodeOptions,
    interface: Interface,
    grouped: Option<bool>,
    stats: bool,
    tasks: bool,
    mappings: bool,
    dump: bool,
    keeps_empty: bool,
    thread_counts: bool,
    nanoseconds: bool,
    color: ColorChoice,
    quiet: bool,
    verbose: bool,
}

impl Command for Report {
    const NAME: &str = "report";
    const SUMMARY: &str = "Show where the samples of a recording fell";
    const OPERANDS: Operands = Operands::Mixed("[PART-OF-A-SYMBOL]");

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .include(Input::options(), |s| &mut s.input)
            .include(TableOptions::options(), |s| &mut s.table)
            .include(TableOptions::mode_options(), |s| &mut s.table)
            .include(FilterOptions::options(), |s| &mut s.filter)
            .include(FilterOptions::symbol_options(), |s| &mut s.filter)
            .include(FilterOptions::wall_option(), |s| &mut s.filter)
            .switch("--group", "show events side by side; recorded groups are by default", |s, on| s.grouped = Some(on))
            .config("report.group")
            .include(SymbolOptions::options(), |s| &mut s.symbols)
            .include(SymbolOptions::stack_options(), |s| &mut s.symbols)
            .include(CodeOptions::options(), |s| &mut s.code)
            .include(HeaderOptions::options(), |s| &mut s.header)
            .switch("-D, --dump-raw-trace", "print the bytes and fields of every record", |s, on| s.dump = on)
            .switch("--ns", "show times to the nanosecond", |s, on| s.nanoseconds = on)
            .switch("-T, --threads", "add what each thread counted; needs `record -s`", |s, on| s.thread_counts = on)
            .switch("--tasks", "list the threads, each below the one that started it", |s, on| s.tasks = on)
            .switch("--mmaps", "list them with what they had mapped", |s, on| s.mappings = on)
            .switch("--stats", "count the records of each type", |s, on| s.stats = on)
            .switch("--skip-empty", "leave events without samples out of those counts (the default)", |s, on| {
                s.keeps_empty = !on
            })
            .config("report.skip-empty")
            .include(Interface::options(), |s| &mut s.interface)
            .include(ColorChoice::options(), |s| &mut s.color)
            .switch("-q, --quiet", "leave out the comments, notes and warnings", |s, on| s.quiet = on)
            .switch("-v, --verbose", "show the paths of files and the addresses of functions", |s, on| s.verbose = on)
            .include(unsupported(), |s| s)
            .refused(&["--itrace[=WHAT]"], NO_TRACES)
            .negated(|_| ())
    }

    fn run(mut self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        self.take_operands(&operands, context)?;
        if !self.is_text_only() && self.interface.opens("report", context)? {
            return self.browse(context);
        }
        let recording = self.input.open()?;
        let header = self.header.text(&recording);
        if self.header.only {
            return context.terminal.print(&header.unwrap_or_default());
        }
        if self.dump {
            return super::script::Script::dump(recording, self.symbols, &header.unwrap_or_default(), context);
        }
        if self.tasks || self.mappings {
            return self.print_tasks(recording, &header.unwrap_or_default(), context);
        }
        if self.stats {
            return self.print_stats(recording, header.unwrap_or_default(), context);
        }
        self.print_tables(recording, header, context)
    }
}

fn unsupported() -> Options<Report> {
    Options::new()
        .refused(
            &["--total-cycles"],
            "basic blocks are not ranked; `-b -s symbol_from,srcline_from,cycles` comes close",
        )
        .refused(&["--stitch-lbr"], "stitching guesses at callers; record with --call-graph dwarf for deep stacks")
        .negated(|_| ())
        .refused(&["--switch-on=EVENT", "--switch-off=EVENT"], "choose the span with --time")
        .ignored(&["--show-on-off-events"], "no event switches the report on or off")
        .refused(&["--socket-filter=N"], "name the socket's CPUs with -C")
        .refused(&["--samples=N"], "`script --time` shows the samples around a moment")
        .refused(&["--show-ref-call-graph"], "each event shows only its own stacks")
        .refused(&["--pretty=STYLE"], "the counts of -T have one layout")
        .refused(&["--disable-order"], "records are always taken in time order")
        .refused(&["--ignore-vmlinux"], "name a list of symbols with --kallsyms")
}

impl Report {
    fn take_operands(&mut self, operands: &[OsString], context: &Context) -> Result<()> {
        context.terminal.set_quiet(self.quiet);
        match operands {
            [] => {}
            [part] => self.filter.filter.symbol_part = Some(part.to_string_lossy().into_owned()),
            _ => anyhow::bail!("`report` takes one part of a symbol's name at most; name a recording with -i"),
        }
        Ok(())
    }

    /// Whether an option asks for something that only text has.
    fn is_text_only(&self) -> bool {
        let asks =
            [self.header.shown, self.header.only, self.dump, self.tasks, self.mappings, self.stats, self.thread_counts];
        asks.contains(&true) || self.interface.is_wanted.is_none() && self.table.separator.is_some()
    }

    fn browse(self, context: &Context) -> Result<ExitCode> {
        let Self { input, symbols, filter, table, code, grouped, verbose, nanoseconds, .. } = self;
        let wording = Wording { verbose, nanoseconds, ..Wording::default() };
        Browsing { symbols, filter, table, code, grouped, wording, ..Browsing::new(input, context) }
            .run(Start::Report)?;
        Ok(ExitCode::SUCCESS)
    }

    fn print_tasks(&self, recording: Recording, preamble: &str, context: &Context) -> Result<ExitCode> {
        let (tasks, summary) = Tasks::read(recording.reader, self.mappings)?;
        let mut out = context.terminal.output()?;
        out.write_all(preamble.as_bytes())?;
        report::tasks(&tasks, &mut out)?;
        out.finish()?;
        Recording::warn(context, &summary);
        Ok(ExitCode::SUCCESS)
    }

    fn print_stats(&self, recording: Recording, preamble: String, context: &Context) -> Result<ExitCode> {
        let (progress, mut header) = (recording.progress(context), recording.reader.header().clone());
        let summary = recording.reader.for_each_batch(|batch| {
            progress.advance(batch.stored_size());
            header = batch.header;
            anyhow::Ok(())
        })?;
        drop(progress);
        Recording::warn(context, &summary);
        context.terminal.print(&(preamble + &report::stats(&header, &summary, !self.keeps_empty)))
    }

    fn print_tables(&self, recording: Recording, header: Option<String>, context: &Context) -> Result<ExitCode> {
        let selection = self.filter.selection(recording.header())?;
        let (query, style) = self.table.query(
            &selection.view(recording.reader.header()),
            &self.filter.filter,
            self.symbols.inline,
            &context.config,
        )?;
        let (color, time_slices) = (context.terminal.color(self.color), self.filter.time_text.clone());
        let style = Style { quiet: self.quiet, color, time_slices, ..style };
        let (mut needs, detail) = query.demands();
        needs.thread_counts = self.thread_counts;
        let detail = Detail { mangled: !self.symbols.demangle, ..detail };

        let (name, locator) = (recording.name.clone(), self.symbols.locator(context, self.input.force));
        let (profile, names) = recording.read(context, locator, detail, |mut session| {
            (session.selection, session.max_stack) = (selection, self.symbols.max_stack);
            let profile = session.fold(needs)?;
            let names = profile.resolve(detail);
            Ok((profile, names))
        })?;

        let mut out = context.terminal.output()?;
        match header {
            Some(header) => out.write_all(header.as_bytes())?,
            None if self.quiet => {}
            None => out.write_all(b"# Add --header to see where and how this was recorded.\n#\n")?,
        }
        let wording = Wording {
            verbose: self.verbose && !self.quiet,
            full_source_paths: self.symbols.full_source_paths,
            nanoseconds: self.nanoseconds,
        };
        let groups = report::event_groups(&profile.header, self.grouped);
        report::print(&Scope { profile: &profile, names: &names, wording }, &query, &groups, &style, &mut out)?;
        if self.thread_counts {
            out.write_all(&report::thread_counts(&profile.header, &profile.thread_counts))?;
        }
        out.finish()?;

        if self.thread_counts && profile.thread_counts.0.is_empty() {
            context.terminal.warn("this recording has no counts by thread; record with -s");
        }
        if profile.rows().len() == 0 {
            context.terminal.warn(format_args!("{} has no samples to show", name.display()));
        }
        Recording::warn(context, &profile.summary);
        Recording::note_gaps(context, &profile.gaps(&names), &profile.files, &profile.header);
        crate::cli::leave_to_exit((profile, names));
        Ok(ExitCode::SUCCESS)
    }
}
