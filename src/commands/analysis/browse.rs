//! Opens the terminal interface on a recording, for `report`, `annotate` and `run`.

use std::fs::File;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use perfx_data::{Attr, FileLayout, Header};
use perfx_profile::query::{Annotator, Column, Query, SortKey, TraceKeys, Wording};
use perfx_profile::{Detail, Unit, is_recording};
use perfx_view::annotate;
use perfx_view::report::event_groups;
use perfx_view::tui::{Browser, CodeSettings, Console, Document, Recorded, Shelf, Source, Start};

use super::modes::{any_event, check_recorded};
use super::{CodeOptions, FilterOptions, Input, SymbolOptions, TableOptions};
use crate::cli::{ColorChoice, Context, Options};

/// Whether the user wants the terminal interface or text.
#[derive(Clone, Copy, Default)]
pub struct Interface {
    pub is_wanted: Option<bool>,
}

impl Interface {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .switch("--tui", "open the terminal interface, as is the default on a terminal", |s, on| {
                s.is_wanted = Some(on)
            })
            .switch("--stdio", "print text", |s, on| s.is_wanted = Some(!on))
            .refused(&["--gtk"], "the interface runs in the terminal; leave the option out")
    }

    /// Whether to open it. The setting `tui.COMMAND` turns it off.
    pub fn opens(self, command: &str, context: &Context) -> Result<bool> {
        let has_keys = || std::io::stdin().is_terminal() || File::open("/dev/tty").is_ok();
        let is_possible = context.terminal.is_interactive() && has_keys();
        ensure!(is_possible || self.is_wanted != Some(true), "--tui needs a terminal; leave it out to get text");
        let setting = context.config.parsed(&format!("tui.{command}"))?;
        Ok(is_possible && self.is_wanted.or(setting).unwrap_or(true))
    }
}

/// The options that the interface starts from. They hold for any recording that the user switches to.
pub struct Browsing<'a> {
    pub context: &'a Context,
    pub input: Input,
    pub symbols: SymbolOptions,
    pub filter: FilterOptions,
    pub table: TableOptions,
    pub code: CodeOptions,
    /// In place of the one that `code` and the settings give.
    pub code_style: Option<annotate::Style>,
    /// Whether code starts with the field beside each instruction.
    pub names_fields: bool,
    pub wording: Wording,
    pub grouped: Option<bool>,
}

impl<'a> Browsing<'a> {
    pub fn new(input: Input, context: &'a Context) -> Self {
        let (symbols, filter, table, code, code_style, names_fields, wording, grouped) = Default::default();
        Self { context, input, symbols, filter, table, code, code_style, names_fields, wording, grouped }
    }

    /// Shows the recording until the user leaves.
    pub fn run(&self, start: Start) -> Result<()> {
        let document = self.read(&self.input, !matches!(start, Start::Report))?;
        let (console, _held) = (Console::listen()?, self.context.terminal.hold());
        console.run(Browser::new(document, start, Some(self), self.context.terminal.color(ColorChoice::Auto)))
    }

    /// The least that is looked up.
    pub fn detail(&self) -> Detail {
        Detail { symbols: true, mangled: !self.symbols.demangle, ..Detail::default() }
    }

    fn read(&self, input: &Input, is_for_code: bool) -> Result<Document> {
        let (recording, reopen) = input.open_repeatably()?;
        let (header, title) = (recording.reader.header().clone(), recording.name.display().to_string());
        let (layout, written, size) =
            (recording.reader.file_layout(), recording.written, recording.reader.stored_size());
        let (selection, max_stack) = (self.filter.selection(&header)?, self.symbols.max_stack);
        let header = selection.view(&header);
        let (locator, mut first) = (self.symbols.locator(self.context, input.force), Some(recording));
        // Asking for lines makes the kernel's own file worth looking for, which has its code too.
        let detail = Detail { lines: is_for_code, ..self.detail() };
        let source = Recorded::new(size, self.detail(), move |needs, wanted, progress| {
            let mut session = first.take().map_or_else(&reopen, Ok)?.into_session(locator.clone(), detail.and(wanted));
            (session.selection, session.max_stack, session.progress) = (selection.clone(), max_stack, progress);
            Ok(session.fold(needs)?)
        });
        self.document(title, &header, (layout, written), Arc::new(source))
    }

    /// What the interface shows of a source with this header.
    pub fn document(
        &self,
        title: String,
        header: &Header,
        (layout, written): (Option<FileLayout>, Option<SystemTime>),
        source: Arc<dyn Source>,
    ) -> Result<Document> {
        let config = &self.context.config;
        let (query, style) = self.table.query(header, &self.filter.filter, self.symbols.inline, config)?;
        let groups = Vec::from_iter(event_groups(header, self.grouped).into_iter().filter(|events| !events.is_empty()));
        ensure!(!groups.is_empty(), "{title} has no event that takes samples");
        let code_style = self.code_style.clone().map_or_else(|| self.code.style(config), Ok)?;
        let code = CodeSettings {
            annotator: Annotator { types: self.names_fields, ..self.code.annotator(true) },
            sources: self.code.sources()?,
            style: code_style,
        };
        Ok(Document {
            title,
            header: perfx_view::header::describe(header, layout, written.unwrap_or_else(SystemTime::now), true),
            source,
            groups,
            keys: usable_keys(header, &query),
            has_stacks: query.unit != Unit::Branches && any_event(header, Attr::has_stacks) || query.branch_history,
            query,
            style,
            wording: Wording { full_source_paths: self.symbols.full_source_paths, ..self.wording },
            code: code.into(),
        })
    }
}

/// The keys that a recording has the data for, and that count what a query counts.
fn usable_keys(header: &Header, query: &Query) -> Vec<&'static SortKey> {
    let traces = TraceKeys::new(header, false);
    let fields =
        std::collections::BTreeSet::from_iter(traces.field_names()).into_iter().flat_map(|name| traces.named(name));
    let all = Column::all().map(|(_, column)| column).chain(fields);
    let is_usable = |&key: &&'static SortKey| {
        let mut changed = query.clone();
        changed.table.set_keys(&[key]);
        let has_meaning = match key.name {
            "parent" => query.parent.is_some(),
            "trace" => traces.field_names().next().is_some(),
            _ => changed.demands().0.unit == query.unit,
        };
        has_meaning && check_recorded(&changed, header).is_ok()
    };
    all.filter_map(|column| if let Column::Key(key) = column { Some(key) } else { None }).filter(is_usable).collect()
}

impl Shelf for Browsing<'_> {
    fn list(&self) -> Vec<PathBuf> {
        let names = std::fs::read_dir(".").into_iter().flatten().flatten().map(|entry| entry.file_name().into());
        let mut paths = Vec::from_iter(names.filter(|path: &PathBuf| is_recording(path)));
        paths.sort();
        paths
    }

    fn open(&self, path: &Path) -> Result<Document> {
        self.read(&Input { path: Some(Path::new(if path == "-" { "." } else { "" }).join(path)), ..self.input }, false)
    }
}
