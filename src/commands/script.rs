//! `perfx script`.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
use perfx_data::RecordType;
use perfx_profile::Detail;
use perfx_view::script::{EventClass, FieldChoice, Fields, Printer, Style, fields_of_events};

use super::analysis::{FilterOptions, HeaderOptions, Input, Recording, SymbolOptions};
use crate::cli::{Command, Context, FromValue, Options, did_you_mean};

impl FromValue for FieldChoice {
    fn from_value(value: &OsStr) -> Result<Self> {
        let text = value.to_string_lossy();
        let mut choice = Self { replaces: true, ..Self::default() };
        let (prefix, names) = text.split_once(':').map_or((None, &*text), |(prefix, names)| (Some(prefix), names));
        if let Some(prefix) = prefix {
            let class = EventClass::PREFIXES.into_iter().find(|(known, _)| prefix.eq_ignore_ascii_case(known));
            let all = || EventClass::PREFIXES.map(|(known, _)| known).join(", ");
            choice.class =
                Some(class.with_context(|| format!("`{prefix}` is no kind of event; there are {}", all()))?.1);
        }
        for word in names.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            let name = word.trim_start_matches(['+', '-']);
            let field = Fields::named(name).with_context(|| {
                let all = || format!("; there are {}", Vec::from_iter(Fields::names()).join(", "));
                format!("`{name}` is not a supported field{}", did_you_mean(name, Fields::names()).unwrap_or_else(all))
            })?;
            choice.replaces &= name == word;
            *if word.starts_with('-') { &mut choice.removed } else { &mut choice.added } |= field;
        }
        if choice.class.is_none() && (choice.added | choice.removed).is_empty() {
            bail!("no field is named");
        }
        Ok(choice)
    }
}

#[derive(Default)]
pub struct Script {
    input: Input,
    header: HeaderOptions,
    symbols: SymbolOptions,
    filter: FilterOptions,
    fields: Vec<FieldChoice>,
    hides_chains: bool,
    nanoseconds: bool,
    records: Vec<RecordType>,
}

impl Script {
    fn show(&mut self, kinds: &[RecordType], shown: bool) {
        self.records.retain(|kind| !kinds.contains(kind));
        self.records.extend(kinds.iter().filter(|_| shown));
    }
}

impl Command for Script {
    const NAME: &str = "script";
    const SUMMARY: &str = "Print every sample of a recording";

    fn options() -> Options<Self> {
        use RecordType as Type;
        Options::<Self>::new()
            .include(Input::options(), |s| &mut s.input)
            .value(
                "-F, --fields=FIELDS",
                "what to print; +x adds, -x removes, and hw: sw: trace: choose events",
                |s, choice| s.fields.push(choice),
            )
            .switch("-G, --hide-call-graph", "print the sampled address in place of the stack", |s, on| {
                s.hides_chains = on
            })
            .switch("--ns", "print times to the nanosecond", |s, on| s.nanoseconds = on)
            .include(FilterOptions::options().without("-d"), |s| &mut s.filter)
            .include(SymbolOptions::options().without("--modules"), |s| &mut s.symbols)
            .include(SymbolOptions::stack_options(), |s| &mut s.symbols)
            .include(HeaderOptions::options(), |s| &mut s.header)
            .switch("--show-mmap-events", "print new mappings too", |s, on| s.show(&[Type::MMAP, Type::MMAP2], on))
            .switch("--show-task-events", "print forks, exits and new names too", |s, on| {
                s.show(&[Type::COMM, Type::FORK, Type::EXIT], on)
            })
            .switch("--show-switch-events", "print context switches too", |s, on| {
                s.show(&[Type::SWITCH, Type::SWITCH_CPU_WIDE], on)
            })
            .switch("--show-lost-events", "print where records were lost too", |s, on| s.show(&[Type::LOST], on))
            .ignored(&["-v, --verbose"], "perfx has no debugging output")
            .refused(&["--itrace[=WHAT]"], "hardware traces are not decoded")
            .negated(|_| ())
    }

    fn run(self, _: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        let recording = self.input.open()?;
        let header = self.header.text(&recording).unwrap_or_default();
        if self.header.only {
            return context.terminal.print(&header);
        }
        let style = Style {
            fields: fields_of_events(recording.header().events(), &self.fields)?,
            call_chains: !self.hides_chains,
            inline: self.symbols.inline,
            nanoseconds: self.nanoseconds,
            full_source_paths: self.symbols.full_source_paths,
            records: self.records,
            filter: self.filter.filter.clone(),
        };
        let mut printer = Printer::new(recording.header(), style);
        let (wants, detail) = printer.demands();
        let detail = Detail { mangled: !self.symbols.demangle, ..detail };

        // On a terminal, the text itself shows the progress.
        let progress = (!context.terminal.is_interactive()).then(|| recording.progress(context));
        let advance = |bytes| progress.iter().for_each(|progress| progress.advance(bytes));
        let mut session = recording.into_session(self.symbols.locator(context, self.input.force), detail);
        session.selection = self.filter.selection(session.header())?;
        (session.max_stack, session.progress) = (self.symbols.max_stack, &advance);
        let mut out = context.terminal.output()?;
        out.write_all(header.as_bytes())?;
        let streamed = session.stream(&wants, |slice| {
            printer.print(slice, &mut out).and_then(|()| out.flush()).context("cannot write the output")
        })?;
        drop(progress);
        out.finish()?;

        Recording::warn(context, &streamed.summary);
        Recording::note_gaps(context, &printer.gaps, &streamed.files, &streamed.header);
        Ok(ExitCode::SUCCESS)
    }
}
