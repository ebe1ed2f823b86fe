//! `perfx annotate`.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use perfx_data::EventId;
use perfx_profile::query::{NoCode, Scope, Subject, Subjects, Wording};
use perfx_profile::{Detail, Needs};
use perfx_view::annotate::{self, Figure, Form, Style};
use perfx_view::report::event_groups;
use perfx_view::source::Sources;
use perfx_view::text::percent;

use super::analysis::{CodeOptions, FilterOptions, Input, Recording, SymbolOptions};
use crate::cli::{ColorChoice, Command, Context, Operands, Options, did_you_mean};

/// How many bytes of code are decoded before any is printed. This bounds memory, whatever the recording's size.
const BATCH_SIZE: u64 = 1 << 20;

#[derive(Default)]
pub struct Annotate {
    input: Input,
    symbols: SymbolOptions,
    filter: FilterOptions,
    code: CodeOptions,
    name: Option<String>,
    form: Form,
    figure: Option<Figure>,
    summary: bool,
    full_paths: bool,
    grouped: Option<bool>,
    skips_empty: bool,
    skips_missing: bool,
    percent_limit: f64,
    color: ColorChoice,
    quiet: bool,
    verbose: bool,
}

impl Command for Annotate {
    const NAME: &str = "annotate";
    const SUMMARY: &str = "Show the instructions and source lines that samples fell on";
    const OPERANDS: Operands = Operands::Mixed("[FUNCTION]");

    fn options() -> Options<Self> {
        let filters =
            FilterOptions::options().without("--comms").without("--pid").without("--tid").without("--symbols");
        Options::<Self>::new()
            .include(Input::options(), |s| &mut s.input)
            .value("-s, --symbol=FUNCTION", "only this function, or the one around 0xADDRESS", |s, name| {
                s.name = Some(name)
            })
            .include(filters, |s| &mut s.filter)
            .value("--percent-limit=PERCENT", "only functions with at least this share", |s, limit| {
                s.percent_limit = limit
            })
            .switch("--skip-missing", "succeed if only some functions of that name have code", |s, on| {
                s.skips_missing = on
            })
            .switch("--stdio", "print every address, as objdump does", |s, _| s.form = Form::Full)
            .switch("--stdio2", "print names and jump labels in place of addresses", |s, on| {
                s.form = if on { Form::Short } else { Form::Full }
            })
            .switch("-l, --print-line", "start each function with its hottest lines", |s, on| s.summary = on)
            .switch("-n, --show-nr-samples", "show numbers of samples", |s, on| s.choose(Figure::Samples, on))
            .switch("--show-total-period", "show numbers of events", |s, on| s.choose(Figure::Period, on))
            .switch("-P, --full-paths", "show the paths of programs and sources", |s, on| s.full_paths = on)
            .switch("--group", "show events side by side; recorded groups are by default", |s, on| s.grouped = Some(on))
            .switch("--skip-empty", "leave out the columns of events without samples", |s, on| s.skips_empty = on)
            .include(CodeOptions::options(), |s| &mut s.code)
            .include(SymbolOptions::options(), |s| &mut s.symbols)
            .value("--stdio-color [WHEN]", "colour the text: always, never or auto", |s, when: Option<_>| {
                s.color = when.unwrap_or(ColorChoice::Always)
            })
            .switch("-q, --quiet", "leave out the notes and warnings", |s, on| s.quiet = on)
            .switch("-v, --verbose", "give every reason for skipping code", |s, on| s.verbose = on)
            .refused(&["--itrace[=WHAT]"], "hardware traces are not decoded")
            .negated(|_| ())
            .refused(&["-D, --dump-raw-trace"], "`report -D` shows the records")
            .refused(&["--tui", "--gtk"], "annotations are always text")
    }

    fn run(mut self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        context.terminal.set_quiet(self.quiet);
        match (&operands[..], &self.name) {
            ([], _) => {}
            ([name], None) => self.name = Some(name.to_string_lossy().into_owned()),
            _ => bail!("`annotate` takes one function at most; quote a name with spaces, and name a recording with -i"),
        }
        let (style, sources) = (self.style(context)?, self.code.sources()?);
        let recording = self.input.open()?;
        let progress = recording.progress(context);
        let advance = |bytes| progress.advance(bytes);
        let detail = Detail { symbols: true, mangled: !self.symbols.demangle, ..Detail::default() };
        // Asking for lines makes the kernel's own file worth looking for, which has its code too.
        let locator = self.symbols.locator(context, self.input.force);
        let mut session = recording.into_session(locator, Detail { lines: true, ..detail });
        (session.selection, session.progress) = (self.filter.selection(session.header())?, &advance);
        let profile = session.fold(Needs::default())?;
        let names = profile.resolve(detail);
        drop(progress);

        let scope = Scope { profile: &profile, names: &names, wording: Wording::default() };
        Recording::warn(context, &profile.summary);
        let chosen = self.choose_subjects(&scope)?;
        let mut out = context.terminal.output()?;
        let outcome = self.print(&scope, &chosen, &sources, &style, &mut out)?;
        out.finish()?;
        Recording::warn_of_downloads(context, &profile.files);
        sources.notes().into_iter().for_each(|note| context.terminal.note(note));
        self.conclude(outcome, context)?;
        // The process is about to end, which frees all this much sooner.
        std::mem::forget((profile, names, chosen, sources));
        Ok(ExitCode::SUCCESS)
    }
}

/// Events that are shown side by side, and the functions to show for them.
type Chosen = (Vec<EventId>, Vec<Subject>);

/// How many samples were shown, and why the others were not.
#[derive(Default)]
struct Outcome {
    shown: u64,
    /// In the order that they came, which is hottest first.
    skipped: Vec<(NoCode, u64)>,
}

impl Outcome {
    fn skip(&mut self, reason: NoCode, samples: u64) {
        match self.skipped.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, sum)) => *sum += samples,
            None => self.skipped.push((reason, samples)),
        }
    }
}

impl Annotate {
    fn choose(&mut self, figure: Figure, on: bool) {
        self.figure = Some(if on { figure } else { Figure::Percent });
    }

    fn style(&self, context: &Context) -> Result<Style> {
        let Self { form, summary, full_paths, .. } = *self;
        let (style, color) = (self.code.style(&context.config)?, context.terminal.color(self.color));
        Ok(Style { form, summary, full_paths, color, figure: self.figure.unwrap_or(style.figure), ..style })
    }

    fn choose_subjects(&self, scope: &Scope) -> Result<Vec<Chosen>> {
        let (mut chosen, mut any_matched) = (Vec::new(), false);
        for mut events in event_groups(&scope.profile.header, self.grouped) {
            events.retain(|&event| !self.skips_empty || scope.profile.rows().any(|row| row.event == event));
            let all = Subjects::new(scope, &self.filter.filter, &events);
            let is_named = |subject: &&Subject| self.name.as_ref().is_none_or(|name| subject.is_called(name, scope));
            let is_hot = |subject: &&Subject| {
                let mut costs = subject.costs.iter().zip(&*subject.totals);
                costs.any(|(cost, total)| percent(cost.period, total.period) >= self.percent_limit)
            };
            let matching = all.sorted().iter().filter(is_named).inspect(|_| any_matched = true);
            chosen.push((events, Vec::from_iter(matching.filter(is_hot).cloned())));
        }
        match chosen.iter().any(|(_, subjects)| !subjects.is_empty()) {
            true => Ok(chosen),
            false if any_matched => bail!("no function to show reaches --percent-limit={}", self.percent_limit),
            false => Err(self.why_nothing(scope)),
        }
    }

    fn why_nothing(&self, scope: &Scope) -> anyhow::Error {
        let (files, functions) = (&scope.profile.files, scope.names.functions());
        let hit_files = std::collections::BTreeSet::from_iter(functions.iter().map(|function| function.file));
        let mut hit_files = hit_files.into_iter().map(|file| &files[file]);
        let wanted_files = self.filter.filter.files.join(", ");
        match &self.name {
            _ if scope.profile.rows().len() == 0 => anyhow!("the recording has no samples to show"),
            None => {
                let hint = did_you_mean(&wanted_files, hit_files.map(|file| file.name())).unwrap_or_default();
                anyhow!("no sample is in {wanted_files}{hint}")
            }
            Some(name) if !wanted_files.is_empty() => anyhow!("no sample is in a function `{name}` of {wanted_files}"),
            Some(name) => {
                let has_it = |image: &perfx_binary::Image| !image.functions_named(name).is_empty();
                if let Some(file) = hit_files.find(|file| file.image().is_some_and(has_it)) {
                    return anyhow!(
                        "`{name}` is in {}, but no sample is in it; `report` lists those that have some",
                        file.path()
                    );
                }
                let hint = did_you_mean(name, functions.iter().map(|function| &*function.name)).unwrap_or_default();
                let gaps = scope.profile.gaps(scope.names).notes(files, &scope.profile.header);
                let remedy = "; `report` lists those that have some, and inlined code counts for its caller";
                let hint = [hint, String::from_iter(gaps.iter().map(|gap| format!("; {gap}")))].concat();
                anyhow!("no sample is in a function `{name}`{}", if hint.is_empty() { remedy } else { &hint })
            }
        }
    }

    fn print(
        &self,
        scope: &Scope,
        chosen: &[Chosen],
        sources: &Sources,
        style: &Style,
        out: &mut (dyn Write + Send),
    ) -> Result<Outcome> {
        let (annotator, mut outcome) = (self.code.annotator(style.source || style.summary), Outcome::default());
        for (events, subjects) in chosen {
            for batch in batches(subjects) {
                let mut annotations = Vec::new();
                for (subject, result) in batch.iter().zip(annotator.annotate(scope, batch)) {
                    let samples = subject.costs.iter().map(|cost| cost.samples).sum();
                    match result {
                        Ok(annotation) => {
                            outcome.shown += samples;
                            annotations.push(annotation);
                        }
                        Err(reason) => outcome.skip(reason, samples),
                    }
                }
                annotate::print(scope, events, &annotations, sources, style, out)?;
            }
        }
        Ok(outcome)
    }

    /// Says what was skipped, and fails if that is all, or something that was asked for by name.
    fn conclude(&self, Outcome { shown, mut skipped }: Outcome, context: &Context) -> Result<()> {
        skipped.sort_by_key(|&(_, samples)| std::cmp::Reverse(samples));
        let Some(((reason, _), others)) = skipped.split_first() else { return Ok(()) };
        if self.verbose {
            others.iter().for_each(|(reason, _)| context.terminal.note(reason));
        }
        let more = if others.is_empty() || self.verbose { "" } else { " (-v gives further reasons)" };
        match &self.name {
            Some(name) if shown == 0 || !self.skips_missing => bail!("cannot annotate `{name}`: {reason}{more}"),
            None if shown == 0 => bail!("nothing can be annotated: {reason}{more}"),
            _ => {}
        }
        let lost = skipped.iter().map(|&(_, samples)| samples).sum();
        context
            .terminal
            .note(format_args!("skipped {:.1}% of the samples: {reason}{more}", percent(lost, lost + shown)));
        Ok(())
    }
}

fn batches(subjects: &[Subject]) -> impl Iterator<Item = &[Subject]> {
    let mut size = 0u64;
    subjects.split_inclusive(move |subject| {
        size = size.saturating_add(subject.extent().end - subject.extent().start);
        let is_full = size >= BATCH_SIZE;
        size = if is_full { 0 } else { size };
        is_full
    })
}
