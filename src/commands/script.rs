//! `perfx script`.

mod event_files;

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
use event_files::EventFiles;
use perfx_data::RecordType;
use perfx_profile::Detail;
use perfx_profile::stream::Streamed;
use perfx_view::script::{EventClass, FieldChoice, Fields, Printer, Style, TimeBase, fields_of_events};

use super::analysis::{FilterOptions, HeaderOptions, Input, NO_TRACES, Recording, SymbolOptions};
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
    kernel_path: bool,
    time_base: TimeBase,
    dump: bool,
    by_event: bool,
    records: Vec<RecordType>,
}

impl Script {
    fn show(&mut self, kinds: &[RecordType], shown: bool) {
        self.records.retain(|kind| !kinds.contains(kind));
        self.records.extend(kinds.iter().filter(|_| shown));
    }

    fn count_from(&mut self, base: TimeBase, on: bool) {
        if on || self.time_base == base {
            self.time_base = if on { base } else { TimeBase::Clock };
        }
    }

    /// The options that add lines for other records than samples.
    fn record_options() -> Options<Self> {
        use RecordType as Type;
        Options::<Self>::new()
            .switch("--show-mmap-events", "print new mappings too", |s, on| s.show(&[Type::MMAP, Type::MMAP2], on))
            .switch("--show-task-events", "print forks, exits and new names too", |s, on| {
                s.show(&[Type::COMM, Type::FORK, Type::EXIT], on)
            })
            .switch("--show-switch-events", "print context switches too", |s, on| {
                s.show(&[Type::SWITCH, Type::SWITCH_CPU_WIDE], on)
            })
            .switch("--show-lost-events", "print where records were lost too", |s, on| s.show(&[Type::LOST], on))
            .switch("--show-namespace-events", "print the namespaces of threads too", |s, on| {
                s.show(&[Type::NAMESPACES], on)
            })
            .switch("--show-cgroup-events", "print new cgroups too", |s, on| s.show(&[Type::CGROUP], on))
            .switch("--show-bpf-events", "print BPF programs as they come and go too", |s, on| {
                s.show(&[Type::KSYMBOL, Type::BPF_EVENT], on)
            })
            .switch("--show-text-poke-events", "print changes to the kernel's code too", |s, on| {
                s.show(&[Type::TEXT_POKE], on)
            })
            .switch("--show-round-events", "print the ends of the recorder's rounds too", |s, on| {
                s.show(&[Type::FINISHED_ROUND], on)
            })
            .switch("--merge-callchains", "join deferred user frames to their samples (the default)", |s, on| {
                s.show(&[Type::CALLCHAIN_DEFERRED], !on)
            })
            .switch("-D, --dump-raw-trace", "print the bytes and fields of every record too", |s, on| s.dump = on)
    }

    fn lacking_options() -> Options<Self> {
        Options::<Self>::new()
            .ignored(&["-v, --verbose"], "perfx has no debugging output")
            .ignored(&["-a, --all-cpus"], "it only matters to a script that records")
            .refused(
                &[
                    "-s, --script=FILE",
                    "-g, --gen-script=LANGUAGE",
                    "-l, --list",
                    "-L, --Latency",
                    "--dlfilter=FILE",
                    "--dlarg=TEXT",
                    "--list-dlfilters",
                ],
                "perfx runs no scripts or plug-ins; use `export` to get the samples into a program of your own",
            )
            .refused(&["--itrace[=WHAT]"], NO_TRACES)
            .negated(|_| ())
            .refused(
                &[
                    "--insn-trace[=HOW]",
                    "--call-trace[=WHAT]",
                    "--call-ret-trace[=WHAT]",
                    "--xed[=WHAT]",
                    "--graph-function=NAMES",
                    "--addr-range=BYTES",
                    "--max-blocks=N",
                ],
                NO_TRACES,
            )
            .refused(
                &[
                    "--guest-code",
                    "--guestmount=DIR",
                    "--guestkallsyms=FILE",
                    "--guestmodules=FILE",
                    "--guestvmlinux=FILE",
                ],
                "the code of virtual machines is not named",
            )
            .refused(&["--switch-on=EVENT", "--switch-off=EVENT", "--show-on-off-events"], "choose a span with --time")
            .refused(&["--stop-bt=NAMES"], "shorten stacks with --max-stack")
            .refused(&["--stitch-lbr"], "stacks are not guessed from earlier samples")
            .refused(
                &["-d, --debug-mode", "--dump-unsorted-raw-trace"],
                "records are always taken in time order; -D gives their offsets",
            )
    }

    /// Prints the bytes and fields of every record and then their counts, for `report -D`.
    pub fn dump(recording: Recording, symbols: SymbolOptions, preamble: &str, context: &Context) -> Result<ExitCode> {
        let script = Self { symbols, dump: true, ..Self::default() };
        let fields = vec![Fields::empty(); recording.header().events().len()];
        let counts = |streamed: &Streamed| perfx_view::report::stats(&streamed.header, &streamed.summary, true);
        script.print(recording, fields, preamble, counts, context)
    }

    fn style(&self, fields: Vec<Fields>) -> Style {
        Style {
            fields,
            call_chains: !self.hides_chains,
            inline: self.symbols.inline,
            nanoseconds: self.nanoseconds,
            full_source_paths: self.symbols.full_source_paths,
            kernel_path: self.kernel_path,
            time_base: self.time_base,
            dump: self.dump,
            by_event: self.by_event,
            records: self.records.clone(),
            filter: self.filter.filter.clone(),
        }
    }

    fn print(
        &self,
        recording: Recording,
        fields: Vec<Fields>,
        preamble: &str,
        ending: fn(&Streamed) -> String,
        context: &Context,
    ) -> Result<ExitCode> {
        let mut printer = Printer::new(recording.header(), self.style(fields));
        let (wants, detail) = printer.demands();
        let detail = Detail { mangled: !self.symbols.demangle, ..detail };
        let mut files = if self.by_event { EventFiles::new(&recording) } else { EventFiles::default() };

        // On a terminal, the text itself shows the progress.
        let progress = (self.by_event || !context.terminal.is_interactive()).then(|| recording.progress(context));
        let advance = |bytes| progress.iter().for_each(|progress| progress.advance(bytes));
        let mut session = recording.into_session(self.symbols.locator(context, self.input.force), detail);
        session.selection = self.filter.selection(session.header())?;
        (session.max_stack, session.progress) = (self.symbols.max_stack, &advance);
        let mut out = context.terminal.output()?;
        out.write_all(preamble.as_bytes())?;
        let streamed = session.stream(&wants, |slice| {
            let write = |event, text: &[u8]| match event {
                Some(event) => files.write(event, text),
                None => out.write_all(text),
            };
            printer.print(slice, write).and_then(|()| out.flush()).context("cannot write the output")
        })?;
        drop(progress);
        out.write_all((ending(&streamed) + &files.finish().context("cannot write the output")?).as_bytes())?;
        out.finish()?;

        Recording::warn(context, &streamed.summary);
        Recording::note_gaps(context, &printer.gaps, &streamed.files, &streamed.header);
        crate::cli::leave_to_exit((printer, streamed));
        Ok(ExitCode::SUCCESS)
    }
}

impl Command for Script {
    const NAME: &str = "script";
    const SUMMARY: &str = "Print every sample of a recording";

    fn options() -> Options<Self> {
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
            .switch("--reltime", "count times from the first line", |s, on| s.count_from(TimeBase::First, on))
            .switch("--deltatime", "count each time from the line before", |s, on| s.count_from(TimeBase::Previous, on))
            .switch("--show-kernel-path", "name the kernel by its image, where one is found", |s, on| {
                s.kernel_path = on
            })
            .switch("--per-event-dump", "write each event's samples to RECORDING.EVENT.dump", |s, on| s.by_event = on)
            .include(Self::record_options(), |s| s)
            .include(Self::lacking_options(), |s| s)
    }

    fn run(self, _: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        let recording = self.input.open()?;
        let header = self.header.text(&recording).unwrap_or_default();
        if self.header.only {
            return context.terminal.print(&header);
        }
        let fields = fields_of_events(recording.header(), &self.fields, !self.hides_chains)?;
        self.print(recording, fields, &header, |_| String::new(), context)
    }
}
