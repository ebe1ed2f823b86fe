//! `perfx annotate`.

mod data_types;
mod not_found;

use std::cmp::Reverse;
use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail};
use perfx_data::EventId;
use perfx_profile::query::{Annotator, NoCode, Scope, Subject, Subjects, TypeProfile, Wording};
use perfx_profile::{Detail, Needs, OnlyFunction};
use perfx_view::annotate::{self, Figure, Form, Style};
use perfx_view::report::event_groups;
use perfx_view::source::Sources;
use perfx_view::text::percent;
use perfx_view::tui::Start;

use super::analysis::{
    Browsing, CodeOptions, FilterOptions, Input, Interface, NO_TRACES, Recording, SymbolOptions, TableOptions,
};
use crate::cli::{ColorChoice, Command, Context, Operands, Options};

/// How many bytes of code are decoded before any is printed. This bounds memory, whatever the recording's size.
const BATCH_SIZE: u64 = 1 << 20;

#[derive(Default)]
pub struct Annotate {
    input: Input,
    symbols: SymbolOptions,
    filter: FilterOptions,
    code: CodeOptions,
    types: data_types::TypeOptions,
    name: Option<String>,
    interface: Interface,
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
            .include(Interface::options().without("--stdio"), |s| &mut s.interface)
            .switch("--stdio", "print every address, as objdump does", |s, on| s.choose_text(Form::Full, on))
            .switch("--stdio2", "print names and jump labels in place of addresses", |s, on| {
                s.choose_text(Form::Short, on)
            })
            .switch("-l, --print-line", "start each function with its hottest lines", |s, on| s.summary = on)
            .switch("-n, --show-nr-samples", "show numbers of samples", |s, on| s.choose(Figure::Samples, on))
            .switch("--show-total-period", "show numbers of events", |s, on| s.choose(Figure::Period, on))
            .switch("-P, --full-paths", "show the paths of programs and sources", |s, on| s.full_paths = on)
            .switch("--group", "show events side by side; recorded groups are by default", |s, on| s.grouped = Some(on))
            .switch("--skip-empty", "leave out the columns of events without samples", |s, on| s.skips_empty = on)
            .include(data_types::TypeOptions::options(), |s| &mut s.types)
            .include(CodeOptions::options(), |s| &mut s.code)
            .include(SymbolOptions::options(), |s| &mut s.symbols)
            .include(ColorChoice::options(), |s| &mut s.color)
            .switch("-q, --quiet", "leave out the notes and warnings", |s, on| s.quiet = on)
            .switch("-v, --verbose", "give every reason for skipping code", |s, on| s.verbose = on)
            .refused(&["--itrace[=WHAT]"], NO_TRACES)
            .negated(|_| ())
            .refused(&["-D, --dump-raw-trace"], "`report -D` shows the records")
    }

    fn run(mut self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        context.terminal.set_quiet(self.quiet);
        match (&operands[..], &self.name) {
            ([], _) => {}
            ([name], None) => self.name = Some(name.to_string_lossy().into_owned()),
            _ => bail!("`annotate` takes one function at most; quote a name with spaces, and name a recording with -i"),
        }
        let (style, sources) = (self.style(context)?, self.code.sources()?);
        if !self.types.statistics && self.interface.opens(Self::NAME, context)? {
            return self.browse(style, context);
        }
        let recording = self.input.open()?;
        let mut detail =
            Detail { symbols: true, code_only: true, mangled: !self.symbols.demangle, ..Detail::default() };
        let mut needs = Needs::default();
        if self.types.replace_code() {
            TypeProfile::demand(&mut needs, &mut detail);
        } else if self.filter.filter.files.is_empty() {
            // The function may be in a file that is left out, and the message then needs all that the others have.
            needs.only_function =
                self.name.clone().map(|name| OnlyFunction { name, lines: style.source || style.summary });
        }
        let locator = self.symbols.locator(context, self.input.force);
        let (profile, names) = recording.read(context, locator, detail, |mut session| {
            session.selection = self.filter.selection(session.header())?;
            let profile = session.fold(needs)?;
            let names = profile.resolve(detail);
            Ok((profile, names))
        })?;

        let scope = Scope { profile: &profile, names: &names, wording: Wording::default() };
        Recording::warn(context, &profile.summary);
        if self.types.replace_code() {
            self.print_types(&scope, &style, context)?;
            Recording::warn_of_files(context, &profile.files);
            return Ok(ExitCode::SUCCESS);
        }
        let chosen = self.choose_subjects(&scope).inspect_err(|_| Recording::warn_of_files(context, &profile.files))?;
        let mut out = context.terminal.output()?;
        let outcome = self.print(&scope, &chosen, &sources, &style, &mut out)?;
        out.finish()?;
        Recording::warn_of_files(context, &profile.files);
        sources.notes().into_iter().for_each(|note| context.terminal.note(note));
        self.conclude(outcome, context)?;
        crate::cli::leave_to_exit((profile, names, chosen, sources));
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

    fn choose_text(&mut self, form: Form, on: bool) {
        (self.form, self.interface.is_wanted) = (if on { form } else { Form::Full }, Some(!on));
    }

    fn browse(self, style: Style, context: &Context) -> Result<ExitCode> {
        let mut browsing = Browsing {
            symbols: self.symbols.clone(),
            filter: self.filter.clone(),
            table: TableOptions::flat("dso,symbol"),
            code: self.code.clone(),
            code_style: Some(style),
            names_fields: self.types.in_code,
            grouped: self.grouped,
            ..Browsing::new(self.input.clone(), context)
        };
        let start = if self.types.layouts {
            browsing.filter.filter.symbols.extend(self.name);
            Start::Type(self.types.name)
        } else {
            Start::Code(std::sync::Arc::new(move |scope| self.choose_subjects(scope)))
        };
        browsing.run(start).map(|()| ExitCode::SUCCESS)
    }

    fn style(&self, context: &Context) -> Result<Style> {
        let Self { form, summary, full_paths, .. } = *self;
        let (style, color) = (self.code.style(&context.config)?, context.terminal.color(self.color));
        Ok(Style { form, summary, full_paths, color, figure: self.figure.unwrap_or(style.figure), ..style })
    }

    fn choose_subjects(&self, scope: &Scope) -> Result<Vec<Chosen>> {
        let (mut chosen, mut any_matched) = (Vec::new(), false);
        for mut events in event_groups(&scope.profile.header, self.grouped) {
            events.retain(|&event| !self.skips_empty || scope.profile.has_samples_of(&[event]));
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
            false => bail!(self.why_nothing(scope)),
        }
    }

    fn why_nothing(&self, scope: &Scope) -> String {
        not_found::why_nothing(scope, self.name.as_deref(), &self.filter.filter)
    }

    fn print(
        &self,
        scope: &Scope,
        chosen: &[Chosen],
        sources: &Sources,
        style: &Style,
        out: &mut (dyn Write + Send),
    ) -> Result<Outcome> {
        let annotator = Annotator { types: self.types.in_code, ..self.code.annotator(style.source || style.summary) };
        let mut outcome = Outcome::default();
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
        skipped.sort_by_key(|&(_, samples)| Reverse(samples));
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
