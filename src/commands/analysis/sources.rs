//! The recordings of an export or a flame graph, and which of their samples it takes.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use perfx_binary::Locator;
use perfx_data::{EventId, Header, Summary};
use perfx_profile::query::{Picker, Regex, Sieve};
use perfx_profile::stream::{Slice, Wants};
use perfx_profile::{Detail, Files, Gaps, Names, Needs, Profile, Selection, Session};
use perfx_view::export::Quantity;

use super::events::EventChoice;
use super::{FilterOptions, Input, Recording, SymbolOptions};
use crate::cli::{Content, Context, Destination, Options};

/// What to say where nothing is left to show.
pub const NO_SAMPLES: &str = "there are no samples, or none that the options choose";

/// The options that `export` and `flamegraph` share.
#[derive(Default)]
pub struct SourceOptions {
    pub paths: Vec<PathBuf>,
    pub force: bool,
    pub events: EventChoice,
    pub filter: FilterOptions,
    pub symbols: SymbolOptions,
    focus: Option<Regex>,
    ignore: Option<Regex>,
    pub quiet: bool,
}

impl SourceOptions {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .value("-i, --input=FILE", "a recording, or - for standard input; several are added up", |s, path| {
                s.paths.push(path)
            })
            .switch("-f, --force", "read files that belong to another user", |s, on| s.force = on)
            .include(EventChoice::options(), |s| &mut s.events)
            .value("--focus=REGEX", "only stacks with a function, source file or binary that matches", |s, pattern| {
                s.focus = Some(pattern)
            })
            .value("--ignore=REGEX", "only stacks without one", |s, pattern| s.ignore = Some(pattern))
            .include(FilterOptions::options(), |s| &mut s.filter)
            .include(FilterOptions::symbol_options(), |s| &mut s.filter)
            .include(FilterOptions::wall_option(), |s| &mut s.filter)
            .include(SymbolOptions::options(), |s| &mut s.symbols)
            .include(SymbolOptions::stack_options().without("--full-source-path"), |s| &mut s.symbols)
            .switch("-q, --quiet", "leave out the notes and warnings", |s, on| s.quiet = on)
    }
}

/// A recording that has been folded.
pub struct Folded {
    pub profile: Profile,
    pub names: Names,
    /// The chosen events.
    events: Vec<EventId>,
}

impl Folded {
    pub fn picker<'a>(&self, sieve: &'a Sieve) -> Picker<'a> {
        let mut picker = Picker::new(sieve, Some(self.events.clone()));
        picker.learn(&self.names, &self.profile.files);
        picker
    }
}

/// Reads recordings one after another. They share a locator, and so each file's symbols.
pub struct Sources<'a> {
    pub inputs: Vec<Input>,
    pub sieve: Sieve,
    options: SourceOptions,
    locator: Locator,
    /// Those of the locator's warnings that an earlier recording has brought.
    warned: HashSet<String>,
    context: &'a Context,
}

impl<'a> Sources<'a> {
    /// The inputs are `base`, if there is one, and then those of `-i` and the operands.
    pub fn new(
        mut options: SourceOptions,
        base: Option<PathBuf>,
        operands: Vec<OsString>,
        context: &'a Context,
    ) -> Result<Self> {
        context.terminal.set_quiet(options.quiet);
        let mut paths =
            Vec::from_iter(options.paths.drain(..).chain(operands.into_iter().map(PathBuf::from)).map(Some));
        // A pipe on standard input is the default, unless the base is that pipe.
        let default = base.as_ref().filter(|base| *base == "-").map(|_| "perf.data".into());
        paths.extend(paths.is_empty().then_some(default));
        paths.splice(..0, base.map(Some));
        ensure!(paths.iter().flatten().filter(|path| *path == "-").count() <= 1, "only one input can be `-`");
        Ok(Self {
            inputs: paths.into_iter().map(|path| Input { path, force: options.force }).collect(),
            sieve: Sieve {
                filter: options.filter.filter.clone(),
                focus: options.focus.take(),
                ignore: options.ignore.take(),
            },
            locator: options.symbols.locator(context, options.force),
            warned: HashSet::new(),
            options,
            context,
        })
    }

    /// Opens the output, which must be none of the inputs.
    pub fn destination(&self, path: &Path, content: Content) -> Result<Destination> {
        let inputs = Vec::from_iter(self.inputs.iter().filter_map(|input| input.path.as_deref()));
        Destination::open(path, content, &inputs, self.context)
    }

    /// What the chosen samples measure, once a recording has been read.
    pub fn quantity(&self) -> Option<Quantity> {
        self.options.events.quantity()
    }

    /// Whether any option chooses samples by what only a recording knows.
    pub fn needs_recordings(&self) -> bool {
        self.options.filter.is_set() || self.options.events.is_set()
    }

    fn detail(&self, lines: bool) -> Detail {
        let SymbolOptions { inline, demangle, .. } = self.options.symbols;
        self.sieve.detail(Detail { lines, inlines: inline, mangled: !demangle, ..Detail::default() })
    }

    fn selection(&self, index: usize, recording: &Recording) -> Result<Selection> {
        let selection = self.options.filter.selection_among(recording.header(), index, self.inputs.len());
        selection.with_context(|| recording.name.display().to_string())
    }

    /// Runs `read` on a session of the input with this index, under a measure of its progress.
    fn with_session<T>(
        &self,
        (index, recording): (usize, Recording),
        detail: Detail,
        read: impl FnOnce(Session) -> Result<T>,
    ) -> Result<T> {
        let selection = self.selection(index, &recording)?;
        recording.read(self.context, self.locator.clone(), detail, |mut session| {
            (session.selection, session.max_stack) = (selection, self.options.symbols.max_stack);
            read(session)
        })
    }

    /// Folds the input with this index. `threads` keeps those of the same name apart.
    pub fn fold(&mut self, index: usize, recording: Recording, threads: bool, lines: bool) -> Result<Folded> {
        let (name, detail, needs) = (recording.name.clone(), self.detail(lines), self.sieve.needs());
        // A wrong name is known before the wait, but which events have samples only after it.
        let header = self.selection(index, &recording)?.view(recording.reader.header());
        self.options.events.clone().choose(&name, &header, None)?;
        let (profile, names) = self.with_session((index, recording), detail, |session| {
            let profile = session.fold(Needs { threads: threads || needs.threads, ..needs })?;
            let names = profile.resolve(detail);
            Ok((profile, names))
        })?;
        let events = self.options.events.choose(&name, &profile.header, Some(&profile.summary))?;
        self.tell(&name, &profile.header, &profile.summary, &profile.files, &profile.gaps(&names), Some(&events));
        Ok(Folded { profile, names, events })
    }

    /// Streams the input with this index. Unless an event was named, `every_event` takes the samples of all.
    pub fn stream(
        &mut self,
        (index, recording): (usize, Recording),
        Needed { lines, every_event }: Needed,
        mut consume: impl FnMut(&Slice, &Picker) -> std::io::Result<()> + Send,
    ) -> Result<()> {
        let header = self.selection(index, &recording)?.view(recording.reader.header());
        let (name, choice) = (recording.name.clone(), &mut self.options.events);
        let events = (!every_event || choice.is_set()).then(|| choice.choose(&name, &header, None));
        let events = events.transpose()?;
        let (mut picker, mut gaps) = (Picker::new(&self.sieve, events.clone()), Gaps::default());
        let wants = Wants { locations: true, stacks: true, ..Wants::default() };
        let streamed = self.with_session((index, recording), self.detail(lines), |session| {
            session.stream(&wants, |slice| {
                gaps.count_slice(slice);
                picker.learn(slice.names, &slice.timeline.files);
                consume(slice, &picker).context("cannot write the output")
            })
        })?;
        self.tell(&name, &streamed.header, &streamed.summary, &streamed.files, &gaps, events.as_deref());
        Ok(())
    }

    /// Says what was wrong with a recording, and what was left out of it.
    fn tell(
        &mut self,
        name: &Path,
        header: &Header,
        summary: &Summary,
        files: &Files,
        gaps: &Gaps,
        events: Option<&[EventId]>,
    ) {
        let terminal = &self.context.terminal;
        let subject = if self.inputs.len() > 1 { format!("{}: ", name.display()) } else { String::new() };
        summary.warnings().iter().for_each(|text| terminal.warn(format_args!("{subject}{text}")));
        let passed_over = events.and_then(|events| self.options.events.passed_over(header, summary, events));
        let notes = passed_over.into_iter().chain(gaps.notes(files, header));
        notes.for_each(|text| terminal.note(format_args!("{subject}{text}")));
        let is_new = |warning: &String| self.warned.insert(warning.clone());
        self.locator.warnings().into_iter().filter(is_new).for_each(|warning| terminal.warn(warning));
    }
}

/// What a format with a place for each sample needs.
#[derive(Clone, Copy)]
pub struct Needed {
    pub lines: bool,
    pub every_event: bool,
}
