//! `perfx top`.

mod feed;
mod plain;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use feed::Sampled;
use perfx_data::CpuMode;
use perfx_profile::Past;
use perfx_record::record::{BuildIds, Recording};
use perfx_record::sample::CallGraph;
use perfx_view::tui::{Browser, Console, Start};

use super::analysis::{Browsing, CodeOptions, FilterOptions, Input, Interface, SymbolOptions, TableOptions};
use super::measuring::{Events, id_list, sign, target_options};
use super::record::rates_and_rings;
use crate::cli::{ColorChoice, Command, Context, Operands, Options};

/// The bounds of `--delay`, in seconds.
const DELAYS: std::ops::RangeInclusive<f64> = 0.1..=86_400.0;

pub struct Top {
    recording: Recording,
    events: Events,
    has_stacks: bool,
    call_graph_mode: Option<CallGraph>,
    symbols: SymbolOptions,
    filter: FilterOptions,
    table: TableOptions,
    code: CodeOptions,
    interface: Interface,
    delay: Duration,
    past: Past,
    text: plain::Settings,
    force: bool,
    verbose: bool,
}

impl Default for Top {
    fn default() -> Self {
        let (events, symbols, filter, code, interface, text) = Default::default();
        let mut table = TableOptions::default();
        table.default_keys = Some("dso,symbol".into());
        Self {
            recording: Recording { build_ids: BuildIds::None, ..Recording::default() },
            events,
            has_stacks: false,
            call_graph_mode: None,
            symbols,
            filter,
            table,
            code,
            interface,
            delay: Duration::from_secs(2),
            past: Past::Fades,
            text,
            force: false,
            verbose: false,
        }
    }
}

impl Command for Top {
    const NAME: &str = "top";
    const SUMMARY: &str = "Show where running processes, or the whole machine, spend their time right now";
    const OPERANDS: Operands = Operands::None;

    fn options() -> Options<Self> {
        let rates = ["--no-samples", "--per-thread", "--overwrite", "--no-buffering", "--clockid"];
        let filters = ["-c", "-d", "-S", "--pid", "--tid", "--cpu", "--time"];
        let table = ["--sort", "-F", "--call-graph", "--inverted", "--field-separator"];
        Options::<Self>::new()
            .include(Events::options(), |s| &mut s.events)
            .include(target_options(), |s| &mut s.recording.target)
            .include(rates.into_iter().fold(rates_and_rings(), Options::without), |s| &mut s.recording.sampling)
            .switch("-g", "sample stacks, and show call trees", |s, on| s.has_stacks = on)
            .checked(
                "--call-graph=MODE",
                "as -g, by unwind[,BYTES] (the default), fp[,DEPTH], dwarf[,BYTES] or lbr, then words of `report -g`",
                Self::set_call_graph,
            )
            .negated(|s| s.has_stacks = false)
            .setting("call-graph.record-mode", |s, mode: String| {
                mode.parse().map(|mode| s.call_graph_mode = Some(mode))
            })
            .setting("top.call-graph", |s, mode: String| mode.parse().map(|mode| s.call_graph_mode = Some(mode)))
            .checked("-d, --delay=SECONDS", "the time between refreshes, by default 2", |s, seconds| {
                delay(seconds).map(|delay| s.delay = delay)
            })
            .switch("-z, --zero", "forget all samples at each refresh, not an eighth", |s, on| {
                s.past = if on { Past::Ends } else { Past::Fades }
            })
            .switch("-K, --hide_kernel_symbols", "leave out the kernel", |s, on| s.hide(CpuMode::Kernel, on))
            .switch("-U, --hide_user_symbols", "leave out user space", |s, on| s.hide(CpuMode::User, on))
            .value("-s, --sort=KEYS", "what rows are grouped and sorted by; by default dso,symbol", |s, keys| {
                s.table.sort = keys
            })
            .include(table.into_iter().fold(TableOptions::options(), Options::without).unconfigured(), |s| &mut s.table)
            .setting("top.children", |s, on| {
                s.table.children = Some(on);
                Ok(())
            })
            .value("--group-sort-idx=N", "sort by this event of a group, counting from 0", |s, index| {
                s.table.modes.sort_member = index
            })
            .include(filters.into_iter().fold(FilterOptions::options(), Options::without), |s| &mut s.filter)
            .include(SymbolOptions::options().without("--modules").without("--symfs"), |s| &mut s.symbols)
            .include(SymbolOptions::stack_options(), |s| &mut s.symbols)
            .include(CodeOptions::options(), |s| &mut s.code)
            .include(Interface::options(), |s| &mut s.interface)
            .include(plain::Settings::options(), |s| &mut s.text)
            .switch("--force", "read other users' lists of generated code", |s, on| s.force = on)
            .switch("-v, --verbose", "show the paths of files and the addresses of functions", |s, on| s.verbose = on)
            .include(unsupported(), |s| s)
    }

    fn run(mut self, _: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        let opens = self.interface.opens(Self::NAME, context)?;
        ensure!(!opens || self.text.is_default(), "-E, -f and --sym-annotate shape the text of --stdio; add that");
        if self.has_stacks {
            self.recording.sampling.call_graph =
                self.call_graph_mode.unwrap_or(self.recording.sampling.best_call_graph());
        }
        self.recording.events = self.events.list;
        sign(&mut self.recording, context);
        self.table.relative |= !self.filter.filter.hidden_modes.is_empty();
        let Self { symbols, filter, table, code, .. } = self;
        let input = Input { path: None, force: self.force };
        let mut browsing = Browsing { symbols, filter, table, code, ..Browsing::new(input, context) };
        browsing.wording.verbose = self.verbose;

        let console = opens.then(Console::listen).transpose()?;
        let title = title(&self.recording);
        let (feed, header, ending) =
            Sampled::start(self.recording, self.events.machine, &browsing, self.delay, self.past)?;
        let document = browsing.document(title, &header, (None, None), Arc::<Sampled>::clone(&feed))?;
        feed.prepare(&document.query);
        let Some(console) = console else { return plain::run(document, &feed, ending, self.text, context) };
        let remote = console.remote();
        std::thread::spawn(move || match ending.recv() {
            Ok(Ok(ending)) => ending.signal.into_iter().for_each(|signal| remote.signal(signal)),
            Ok(Err(error)) => remote.fail(error),
            Err(_) => {}
        });
        let _held = context.terminal.hold();
        console.run(Browser::new(document, Start::Report, None, context.terminal.color(ColorChoice::Auto)))?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Top {
    fn hide(&mut self, mode: CpuMode, on: bool) {
        let modes = &mut self.filter.filter.hidden_modes;
        modes.retain(|&other| other != mode);
        modes.extend(on.then_some(mode));
    }

    /// The first word, with any number after it, may say how stacks are sampled. The rest say how they are shown.
    fn set_call_graph(&mut self, text: String) -> Result<()> {
        let words = Vec::from_iter(text.split(','));
        let sampled =
            (1..=words.len().min(2)).rev().find_map(|count| Some((count, words[..count].join(",").parse().ok()?)));
        let (count, mode) = sampled.unzip();
        (self.has_stacks, self.call_graph_mode) = (true, mode.or(self.call_graph_mode));
        self.table.graph.apply(&words[count.unwrap_or(0)..].join(",")).context("after unwind, fp, dwarf or lbr")
    }
}

fn delay(seconds: f64) -> Result<Duration> {
    ensure!(DELAYS.contains(&seconds), "it must be from {} to {} seconds", DELAYS.start(), DELAYS.end());
    Ok(Duration::from_secs_f64(seconds))
}

/// What is being sampled.
fn title(recording: &Recording) -> String {
    let target = &recording.target;
    let listed = |what: &str, ids: &[i32]| (!ids.is_empty()).then(|| format!("{what} {}", id_list(ids)));
    let parts = [
        listed("process", &target.processes),
        listed("thread", &target.threads),
        target.user.map(|user| format!("user {user}")),
        target.cpus.as_ref().map(|cpus| format!("CPU {cpus}")),
    ];
    parts.into_iter().flatten().reduce(|first, second| format!("{first}, {second}")).unwrap_or("all CPUs".into())
}

fn unsupported() -> Options<Top> {
    Options::new()
        .ignored(&["--num-thread-synthesize=N", "--proc-map-timeout=MS"], "all of /proc is always read")
        .ignored(&["--show-on-off-events"], "no event switches sampling on or off")
        .refused(&["--overwrite"], "the rings are always read as they fill; raise `-m` if samples are lost")
        .negated(|_| ())
        .refused(
            &["-b, --branch-any", "-j, --branch-filter=KINDS", "--branch-history", "--stitch-lbr"],
            "use `record -b` and `report`",
        )
        .refused(&["--all-cgroups", "--namespaces"], "use `record` with that option, and `report`")
        .refused(&["-r, --realtime=PRIORITY"], "start perfx with chrt, or raise `-m`")
        .refused(&["-D, --dump-symtab"], "`nm` lists the symbols of a file")
        .refused(&["--ignore-vmlinux"], "name a list of symbols with --kallsyms")
        .refused(&["--no-bpf-event"], "BPF programs are always named")
        .refused(&["--switch-on=EVENT", "--switch-off=EVENT"], "pause and resume with the key `f`")
}
