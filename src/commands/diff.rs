//! `perfx diff`.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail, ensure};
use perfx_data::EventId;
use perfx_profile::parallel::on_own_threads;
use perfx_profile::query::{Comparison, Computation, DiffQuery, Pairing, Query, Scope, Table, Wording, same_event};
use perfx_profile::{Detail, Names, Profile};
use perfx_view::diff::{Printer, Style};

use super::analysis::{FilterOptions, Input, NameList, Recording, SymbolOptions, TableOptions};
use crate::cli::{ColorChoice, Command, Context, FromValue, List, Operands, Options};

/// The exit status after a regression. A failure to compare gives 1.
const REGRESSED: u8 = 2;
/// How many regressions are named on standard error.
const MOST_NAMED: usize = 10;

impl FromValue for Computation {
    fn from_value(value: &OsStr) -> Result<Self> {
        let text = value.to_string_lossy().to_ascii_lowercase();
        Ok(match text.split_once(':').unwrap_or((&text, "")) {
            ("delta", "") => Self::Delta,
            ("delta-abs", "") => Self::DeltaAbs,
            ("ratio", "") => Self::Ratio,
            ("wdiff", weights) => match List::<u32>::from_value(weights.as_ref()).as_ref().map(|list| &list.0[..]) {
                Ok(&[baseline @ 1..=u32::MAX, other @ 1..=u32::MAX]) => Self::Weighted(baseline, other),
                _ => bail!("wdiff needs two whole weights above 0, the baseline's first, as in wdiff:1,2"),
            },
            ("cycles", _) => bail!("`cycles` is not supported: basic blocks are not compared"),
            _ => bail!("`{text}` is none of delta, delta-abs, ratio and wdiff:WEIGHT,WEIGHT"),
        })
    }
}

pub struct Diff {
    symbols: SymbolOptions,
    filter: FilterOptions,
    table: TableOptions,
    diff: DiffQuery,
    style: Style,
    fail_above: Option<f64>,
    force: bool,
}

impl Default for Diff {
    fn default() -> Self {
        let (symbols, filter, style, fail_above, force) = Default::default();
        let diff = DiffQuery { order: 1, ..DiffQuery::default() };
        Self { symbols, filter, table: TableOptions::flat("dso,symbol"), diff, style, fail_above, force }
    }
}

impl Command for Diff {
    const NAME: &str = "diff";
    const SUMMARY: &str = "Compare recordings with the first; by default perf.data with perf.data.old";
    const OPERANDS: Operands = Operands::Mixed("[BASELINE] [RECORDING...]");

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .value("-c, --compute=HOW", "delta-abs (the default), delta, ratio or wdiff:WEIGHT,WEIGHT", |s, how| {
                s.diff.computation = how
            })
            .config("diff.compute")
            .value("-s, --sort=KEYS", "what rows are grouped by; by default dso,symbol", |s, keys| s.table.sort = keys)
            .value("-o, --order=N", "sort by this recording's column; 0 is the baseline", |s, n| s.diff.order = n)
            .config("diff.order")
            .checked("--fail-above=PERCENT", "exit with 2 if a row got dearer by more than this", Self::set_limit)
            .switch("-b, --baseline-only", "only rows that the baseline has", |s, on| s.diff.baseline_only = on)
            .switch("-p, --period", "add the numbers of events", |s, on| s.style.periods = on)
            .switch("-F, --formula", "add how each change was computed", |s, on| s.style.formulas = on)
            .value("-C, --comms=NAMES", "only threads with these names", |s, NameList(names)| {
                s.filter.filter.comms = names
            })
            .include(FilterOptions::options().without("--comms").without("-C"), |s| &mut s.filter)
            .include(TableOptions::base_and_separator_options(), |s| &mut s.table)
            .include(SymbolOptions::options(), |s| &mut s.symbols)
            .switch("-f, --force", "read files that belong to another user", |s, on| s.force = on)
            .switch("-q, --quiet", "leave out the comments, notes and warnings", |s, on| s.style.quiet = on)
            .switch("-v, --verbose", "add the numbers of samples", |s, on| s.style.verbose = on)
            .refused(&["-D, --dump-raw-trace"], "`report -D` shows the records")
            .refused(&["--cycles-hist", "--stream"], "basic blocks and streams of branches are not compared")
    }

    fn run(mut self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        context.terminal.set_quiet(self.style.quiet);
        let recordings = self.open(operands)?;
        self.diff.query = self.query(&recordings, context)?;
        self.style.names = recordings.iter().map(|recording| recording.name.display().to_string()).collect();
        self.style.separator = self.table.separator.clone();
        self.style.color = context.terminal.color(ColorChoice::Auto);
        self.style.verbose &= !self.style.quiet;

        let folded = self.fold_all(recordings, context)?;
        let scopes =
            Vec::from_iter(folded.iter().map(|(profile, names)| Scope { profile, names, wording: Wording::default() }));
        let pairing = Pairing::new(&scopes);
        let events = self.events(&scopes, context)?.into_iter();
        let comparisons = Vec::from_iter(events.map(|event| Comparison::new(&scopes, &pairing, &self.diff, event)));
        let mut out = context.terminal.output()?;
        let printer = Printer { baseline: &scopes[0], pairing: &pairing, diff: &self.diff, style: &self.style };
        // The verdict holds even where nobody reads the table to its end.
        let printed = printer.print(&comparisons, &mut out).map_err(Into::into).and_then(|()| out.finish());

        for ((profile, names), name) in folded.iter().zip(&self.style.names) {
            let gaps = profile.gaps(names).notes(&profile.files, &profile.header);
            profile.summary.warnings().iter().for_each(|text| context.terminal.warn(format_args!("{name}: {text}")));
            gaps.iter().for_each(|text| context.terminal.note(format_args!("{name}: {text}")));
        }
        Recording::warn_of_files(context, &folded[0].0.files);
        let verdict = self.judge(&comparisons, context);
        crate::cli::leave_to_exit((comparisons, folded));
        verdict.map_or(printed.map(|()| ExitCode::SUCCESS), Ok)
    }
}

impl Diff {
    fn set_limit(&mut self, text: String) -> Result<()> {
        let limit = f64::from_value(text.trim_end_matches('%').as_ref())?;
        ensure!(limit >= 0.0, "`{text}` is not a percentage of 0 or more");
        self.fail_above = Some(limit);
        Ok(())
    }

    fn open(&self, operands: Vec<OsString>) -> Result<Vec<Recording>> {
        let mut paths = Vec::from_iter(operands.into_iter().map(PathBuf::from));
        paths.extend(paths.is_empty().then(|| "perf.data".into()));
        if paths.len() == 1 {
            paths.insert(0, "perf.data.old".into());
            ensure!(paths[0].exists(), "there is no perf.data.old here to be the baseline; name two recordings");
        }
        ensure!(paths.iter().filter(|path| path.as_os_str() == "-").count() <= 1, "only one recording can be `-`");
        let (order, last) = (self.diff.order, paths.len() - 1);
        ensure!(order <= last, "-o {order} names no recording; they count from 0 to {last}");
        paths.into_iter().map(|path| Input { path: Some(path), force: self.force }.open()).collect()
    }

    /// The query, which each recording must be able to answer.
    fn query(&self, recordings: &[Recording], context: &Context) -> Result<Query> {
        let mut query = Query::default();
        for recording in recordings {
            let asked = self.table.query(recording.header(), &self.filter.filter, false, &context.config);
            (query, _) = asked.with_context(|| recording.name.display().to_string())?;
        }
        let named = Table::new(&self.table.sort.columns, &[]);
        ensure!(named.measures().next().is_none(), "-s takes only keys here; -c and -o choose the numbers and order");
        Ok(query)
    }

    /// Reads the recordings side by side. They share a locator, and so each file's symbols.
    fn fold_all(&self, recordings: Vec<Recording>, context: &Context) -> Result<Vec<(Profile, Names)>> {
        let total: Option<u64> = recordings.iter().map(|recording| recording.reader.stored_size()).sum();
        let progress = context.terminal.progress("Reading the recordings", total);
        let advance = |bytes| progress.advance(bytes);
        let (locator, count) = (self.symbols.locator(context, self.force), recordings.len());
        let (needs, detail) = self.diff.query.demands();
        // A renamed program is known by its functions, whatever the keys are.
        let detail = Detail { symbols: true, mangled: !self.symbols.demangle, ..detail };
        let fold = |side: usize, recording: Recording| {
            let share = recording.reader.stored_size().zip(total).map_or(1.0, |(own, all)| own as f64 / all as f64);
            let mut session = recording.into_session(locator.clone(), detail);
            let selection = self.filter.selection_among(session.header(), side, count);
            (session.selection, session.progress) = (selection.context(self.style.names[side].clone())?, &advance);
            let profile = on_own_threads(share, || session.fold(needs.clone()))?;
            let names = profile.resolve(detail);
            Ok((profile, names))
        };
        std::thread::scope(|threads| {
            let fold = &fold;
            let start = |(side, recording)| threads.spawn(move || fold(side, recording));
            let running = Vec::from_iter(recordings.into_iter().enumerate().map(start));
            running.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        })
    }

    /// The baseline's events that some recording has samples of.
    fn events(&self, scopes: &[Scope], context: &Context) -> Result<Vec<EventId>> {
        let (baseline, names) = (&scopes[0].profile.header, &self.style.names);
        let counterpart = |event, scope: &Scope| same_event(baseline, event, &scope.profile.header);
        let is_sampled = |event, scope: &Scope| {
            counterpart(event, scope).is_some_and(|event| scope.profile.has_samples_of(&[event]))
        };
        let events =
            Vec::from_iter(baseline.event_ids().filter(|&event| scopes.iter().any(|it| is_sampled(event, it))));
        for (scope, name) in scopes.iter().zip(names) {
            ensure!(scope.profile.rows().len() > 0, "{name} has no samples to compare");
            let lacking = Vec::from_iter(events.iter().filter(|&&event| counterpart(event, scope).is_none()));
            let list = Vec::from_iter(lacking.iter().map(|&&event| &*baseline.event(event).name)).join(", ");
            ensure!(lacking.len() < events.len(), "{name} has none of the events of {}: {list}", names[0]);
            if !lacking.is_empty() {
                context.terminal.note(format_args!("{name} lacks {list}, so its column is empty there"));
            }
        }
        Ok(events)
    }

    /// Names the rows beyond `--fail-above`, and gives the exit status if there are any.
    fn judge(&self, comparisons: &[Comparison], context: &Context) -> Option<ExitCode> {
        let (limit, mut found) = (self.fail_above?, Vec::new());
        for row in comparisons.iter().flat_map(|comparison| &comparison.rows) {
            let growths = row.changes.iter().zip(&self.style.names);
            let growths = growths.filter_map(|(change, name)| Some((change.as_ref()?.regression?, name)));
            found.extend(growths.filter(|&(growth, _)| growth > limit).map(|(growth, name)| (growth, name, row)));
        }
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (growth, name, row) in found.iter().take(MOST_NAMED) {
            let how = match self.diff.computation {
                Computation::Delta | Computation::DeltaAbs => format!("its share grew by {growth:.2} points"),
                _ if growth.is_infinite() => "it is new".into(),
                _ => format!("it grew by {growth:.2}%"),
            };
            context.terminal.warn(format_args!("regression in {name}: {}: {how}", row.texts.join(" ")));
        }
        (!found.is_empty()).then_some(REGRESSED.into())
    }
}
