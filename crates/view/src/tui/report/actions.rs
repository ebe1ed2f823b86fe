//! What the keys do in a table.

use std::path::Path;

use perfx_data::CpuMode;
use perfx_profile::query::{Measure, Pin, SortKey};
use perfx_profile::{FunctionId, KnownType};

use super::outline::{Fold, Folds};
use super::{Report, Zoom};
use crate::report;
use crate::text::{escape, megabytes};
use crate::tui::code::{Code, Row, describe};
use crate::tui::flame::FlameGraph;
use crate::tui::layout::{Layout, WantedType};
use crate::tui::overlay::{Overlay, Typed};
use crate::tui::screen::{Binding, Request, Shell, bind, reply};
use crate::tui::words::fit;

/// The room for a name in the menu.
const NAME_WIDTH: usize = 48;

const FIRST: &[Binding<Report>] = &[
    bind("Enter m", "menu", "list what can be done with this line", Report::open_menu),
    bind("a", "annotate", "annotate this function, or the row's hottest", |s, shell| s.annotate(0, shell)),
    bind("A", "", "annotate the other end of a branch", |s, shell| s.annotate(1, shell)),
    bind("/", "filter", "filter by name as you type; a capital makes case matter", Report::search),
    bind("o", "sort", "choose the sort keys", |s, shell| s.choose_keys(false, shell)),
];

/// For a table with call trees or levels.
const FOLDS: &[Binding<Report>] = &[
    bind("+", "fold", "open or close this line", |s, _| s.fold(Fold::Open)),
    bind("e", "", "open all below this line, or close it", |s, _| s.fold(Fold::Deep)),
    bind("E", "", "open every row above the threshold of call trees", |s, _| s.fold_all(true)),
    bind("C", "", "close every row", |s, _| s.fold_all(false)),
];

/// For a recording with call stacks.
const STACKS: &[Binding<Report>] = &[
    bind("v", "flame", "view the flame graph", Report::open_flame_graph),
    bind("g", "callers/callees", "show callers or callees", |s, _| s.change(|order| order.query.turn_trees())),
    bind("c", "children", "count what each row calls, or not", |s, _| s.change(|order| order.query.toggle_children())),
    bind("I", "inline", "show inlined functions as frames, or not", |s, _| {
        s.change(|order| order.query.inline ^= true)
    }),
];

const LIVE: &[Binding<Report>] = &[
    bind("f", "pause", "pause or resume sampling", |_, shell| {
        shell.document.source.feed().inspect(|feed| feed.set_paused(!feed.pulse().is_paused));
    }),
    bind("z", "zero", "forget the samples so far", |s, shell| {
        shell.document.source.feed().inspect(|feed| feed.zero());
        s.query.invalidate();
    }),
];

const EVENTS: &[Binding<Report>] = &[
    bind("Tab", "event", "show the next event", |s, _| s.step_tab(1)),
    bind("Shift-Tab", "", "show the previous event", |s, _| s.step_tab(s.order.groups.len() - 1)),
];

const OTHER_FILES: &[Binding<Report>] =
    &[bind("s", "", "switch to another recording in this folder", Report::choose_file)];

const REST: &[Binding<Report>] = &[
    bind("y", "", "show the type of the data that this line touches", Report::open_type),
    bind("d", "zoom file", "zoom into this program or library, or out", |s, shell| s.zoom("d", shell)),
    bind("t", "zoom thread", "zoom into this thread, or out", |s, shell| s.zoom("t", shell)),
    bind("k", "", "zoom into the kernel, or out", |s, shell| s.zoom("k", shell)),
    bind("u", "", "zoom into user space, or out", |s, shell| s.zoom("u", shell)),
    bind("x", "", "break this row down by other keys", |s, shell| s.choose_keys(true, shell)),
    bind("Esc", "", "undo the filter or the last zoom", Report::go_back),
    bind("Right", "", "open this line, or scroll to later columns", |s, _| s.go_sideways(true)),
    bind("Left", "", "close this line, or scroll to earlier columns", |s, _| s.go_sideways(false)),
    bind(">", "", "scroll to later columns", |s, _| s.scroll(true)),
    bind("<", "", "scroll to earlier columns", |s, _| s.scroll(false)),
    bind("w", "whole name", "show this line's whole name and file", Report::show_whole),
    bind("l", "", "give each key a level of its own, or not", |s, _| s.change(|order| order.query.hierarchy ^= true)),
    bind("n", "", "show or hide the numbers of samples", |s, _| {
        s.change(|order| order.query.table.toggle(Measure::Samples))
    }),
    bind("F", "", "give shares of what is shown, or of everything", |s, _| {
        s.change(|order| order.query.filter.relative ^= true)
    }),
    bind("L", "", "hide the rows below a percentage", Report::ask_for_limit),
    bind("V", "", "show or hide paths and addresses", |s, _| s.change(|order| order.wording.verbose ^= true)),
    bind("H", "", "show or hide the titles of the columns", |s, _| s.has_header ^= true),
    bind("P", "", "write the table to perf.hist.N", Report::print),
];

impl Report {
    /// The keys that mean something for this table.
    pub(super) fn bindings(&self, shell: &Shell) -> impl Iterator<Item = &'static Binding<Self>> + use<> {
        let query = &self.order.query;
        let tables = [
            (FIRST, true),
            (LIVE, shell.document.source.feed().is_some()),
            (EVENTS, self.order.groups.len() > 1),
            (FOLDS, query.chains.is_some() || query.hierarchy),
            (STACKS, shell.document.has_stacks),
            (REST, true),
            (OTHER_FILES, shell.shelf.is_some()),
        ];
        tables.into_iter().filter(|&(_, applies)| applies).flat_map(|(table, _)| table)
    }

    pub(super) fn act(&mut self, key: &str, shell: &mut Shell) -> bool {
        if let Ok(member) = key.parse::<usize>() {
            match self.sheet.as_ref().map_or(0, |sheet| sheet.table.events().len()) {
                count if member < count => self.change(|order| order.query.sort_member = member),
                _ => shell.warn(format_args!("This table has no event {member}; the first is 0")),
            }
            return true;
        }
        if !shell.document.has_stacks && Binding::find(STACKS, key).is_some() {
            shell.warn("That needs call stacks; sample with -g");
        }
        Binding::find(self.bindings(shell), key).map(|binding| (binding.run)(self, shell)).is_some()
    }

    /// The selected line's function, or with `end` at 1 the other end of its branch.
    pub(super) fn function(&self, end: usize) -> Option<FunctionId> {
        let (sheet, line) = self.selected()?;
        match line.twig(sheet) {
            Some(twig) => (end == 0).then_some(twig.frame.function),
            None => sheet.table.functions(line.row(sheet).node).nth(end),
        }
    }

    /// What only the selected line's samples pass.
    fn pins_of_line(&self) -> Option<Vec<Pin>> {
        let (sheet, line) = self.selected()?;
        let scope = sheet.table.scope();
        Some(match line.twig(sheet) {
            Some(twig) => Pin::of_function(&scope, twig.frame.function),
            None => {
                sheet.table.cells(line.row(sheet).node).map(|cell| Pin::equal(&scope, cell.key, cell.value)).collect()
            }
        })
    }

    pub(super) fn open_menu(&mut self, shell: &mut Shell) {
        let Some((sheet, line)) = self.selected() else { return };
        let name = |end| self.function(end).map(|id| fit(&sheet.table.snapshot.names.function(id).name, NAME_WIDTH));
        let zoom = |key| match self.zooms.iter().find(|zoom| zoom.key == key) {
            Some(zoom) => Some(format!("Zoom out of {}", fit(&zoom.label, NAME_WIDTH))),
            None => Some(format!("Zoom into {}", fit(&self.zoom_for(key)?.label, NAME_WIDTH))),
        };
        let annotate = match (name(0), self.data_type()) {
            (Some(name), _) => format!("Annotate {name}"),
            (None, Some(known)) => format!("Show the fields of {}", fit(known.name(), NAME_WIDTH)),
            (None, None) => "Annotate its hottest function".into(),
        };
        let actions = [
            ("a", Some(annotate)),
            ("A", name(1).map(|name| format!("Annotate {name}"))),
            ("+", line.is_open().map(|is_open| if is_open { "Close it" } else { "Open it" }.into())),
            ("e", line.fold.filter(|&fold| fold != Fold::Deep).map(|_| "Open all below it".into())),
            ("y", (self.data_type().is_none() || name(0).is_some()).then(|| "Show the data that it touches".into())),
            ("t", zoom("t")),
            ("d", zoom("d")),
            ("k", zoom("k")),
            ("x", Some("Break it down by other keys".into())),
            ("v", shell.document.has_stacks.then(|| "View the flame graph".into())),
            ("w", Some("Show the whole name".into())),
        ];
        let actions = actions.into_iter().filter_map(|(key, text)| Some((key, text?)));
        shell.overlay = Some(Overlay::actions("Actions", actions.collect()));
    }

    fn annotate(&mut self, end: usize, shell: &mut Shell) {
        let (Some(pins), Some(sheet)) = (self.pins_of_line(), &self.sheet) else { return };
        let (function, snapshot) = (self.function(end), sheet.table.snapshot.clone());
        if end > 0 && function.is_none() {
            return shell.warn("This line is no branch; `a` annotates it");
        }
        if function.is_none() && self.data_type().is_some() {
            return self.open_type(shell);
        }
        let row = Row { snapshot, function, pins };
        shell.push(Code::of_row(&shell.document, row, &self.zoomed_query().filter, sheet.table.events()));
    }

    /// The type that the selected row names.
    fn data_type(&self) -> Option<&KnownType> {
        let (sheet, line) = self.selected().filter(|&(sheet, line)| line.twig(sheet).is_none())?;
        let id = sheet.table.cells(line.row(sheet).node).find_map(|cell| cell.key.data_type(cell.value))?;
        Some(sheet.table.snapshot.names.types().known(id))
    }

    /// Shows the row's type with all its samples, or else the types of the line's own samples.
    fn open_type(&mut self, shell: &mut Shell) {
        let (Some(pins), Some(sheet)) = (self.pins_of_line(), &self.sheet) else { return };
        let (mut filter, mut zooms) =
            (self.zoomed_query().filter, Vec::from_iter(self.zooms.iter().map(|zoom| zoom.label.clone())));
        let wanted = self.data_type().map(|known| WantedType::Known(known.file, known.name().into()));
        if wanted.is_none() {
            filter.pins.extend(pins);
            zooms.extend(self.detail());
        }
        let groups = vec![sheet.table.events().into()];
        shell.push(Layout::new(&shell.document, wanted.unwrap_or(WantedType::Hottest), filter, groups, zooms));
    }

    fn open_flame_graph(&mut self, shell: &mut Shell) {
        if let Some(sheet) = &self.sheet {
            let zooms = self.zooms.iter().map(|zoom| zoom.label.clone()).collect();
            shell.push(FlameGraph::new(self.zoomed_query(), sheet.table.events(), zooms, &self.sought));
        }
    }

    fn search(&mut self, shell: &mut Shell) {
        let take = |report: &mut Self, typed: Typed, _: &mut Shell| report.seek(typed.into_text());
        shell.overlay = Some(Overlay::prompt("Filter:", &self.sought, reply(take)));
    }

    fn seek(&mut self, text: String) {
        if text != self.sought {
            // A narrower table starts at its top. A table that is whole again shows the row among its neighbours.
            self.aim = self.selected_id().filter(|_| text.is_empty());
            self.cursor.go(0);
            self.sought = text;
            self.query.invalidate();
        }
    }

    fn choose_keys(&mut self, breaks_down: bool, shell: &mut Shell) {
        let present = Vec::from_iter(self.order.query.table.keys());
        let offered = shell.document.keys.iter().copied().filter(|key| !present.contains(key));
        let keys = Vec::from_iter(present.iter().copied().chain(offered));
        let items = keys.iter().map(|key| (key.name.into(), key.header.trim().into())).collect();
        let (title, ticked) = if breaks_down { ("Break down by", 0..0) } else { ("Sort keys", 0..present.len()) };
        let take = move |report: &mut Self, chosen: Vec<usize>, shell: &mut Shell| {
            let chosen = Vec::from_iter(chosen.into_iter().map(|index| keys[index]));
            if chosen.is_empty() {
                return shell.warn("A table needs a key");
            }
            let zoom = report.zoom_for("x").filter(|_| breaks_down);
            report.zooms.extend(zoom);
            report.set_keys(&chosen);
        };
        shell.overlay = Some(Overlay::choose_many(title, items, ticked.collect(), reply(take)));
    }

    pub(super) fn set_keys(&mut self, keys: &[&'static SortKey]) {
        self.change(|order| order.query.table.set_keys(keys));
        (self.skipped, self.aim) = (0, None);
        self.sought.clear();
        self.cursor.go(0);
    }

    /// The zoom that a key makes from the selected line, if that line says enough.
    fn zoom_for(&self, key: &'static str) -> Option<Zoom> {
        let zoom = Zoom { key, line: self.selected_id(), ..Zoom::default() };
        match key {
            "k" => return Some(Zoom { label: "the kernel".into(), hidden_modes: vec![CpuMode::User], ..zoom }),
            "u" => return Some(Zoom { label: "user space".into(), hidden_modes: vec![CpuMode::Kernel], ..zoom }),
            _ => {}
        }
        let (sheet, line) = self.selected()?;
        let (table, scope) = (&sheet.table, sheet.table.scope());
        let cell = |names: &[&str]| {
            let cell =
                names.iter().find_map(|&name| table.cells(line.row(sheet).node).find(|cell| cell.key.name == name))?;
            Some(Pin::equal(&scope, cell.key, cell.value))
        };
        let (label, pins) = match key {
            "t" => cell(&["pid", "tgid", "comm", "comm_nodigit"])
                .map(|pin| (format!("thread {}", pin.text()), vec![pin]))?,
            "d" => {
                let pin = self.function(0).map(|function| Pin::of_file(&scope, function)).or_else(|| cell(&["dso"]))?;
                (pin.text().into(), vec![pin])
            }
            _ => (self.detail()?, self.pins_of_line()?),
        };
        Some(Zoom { label, pins, keys: (key == "x").then(|| self.order.query.table.keys().collect()), ..zoom })
    }

    fn zoom(&mut self, key: &'static str, shell: &mut Shell) {
        match (self.zooms.iter().position(|zoom| zoom.key == key), self.zoom_for(key)) {
            (Some(index), _) => _ = self.zooms.remove(index),
            (None, Some(zoom)) => {
                self.zooms.retain(|other| other.hidden_modes.is_empty() || zoom.hidden_modes.is_empty());
                self.zooms.push(zoom);
            }
            (None, None) if key == "t" => {
                return shell.warn("This line names no thread; add the key comm or pid with `o`");
            }
            (None, None) => return shell.warn("This line names no file; add the key dso with `o`"),
        }
        self.aim = self.selected_id();
        self.query.invalidate();
    }

    fn go_back(&mut self, shell: &mut Shell) {
        if !self.sought.is_empty() {
            return self.seek(String::new());
        }
        let Some(Zoom { keys, line, .. }) = self.zooms.pop() else {
            return if shell.is_first_screen { shell.say("Nothing to undo; `q` quits") } else { shell.pop() };
        };
        let aim = self.selected_id().filter(|_| keys.is_none()).or(line);
        keys.inspect(|keys| self.set_keys(keys));
        self.aim = aim;
        self.query.invalidate();
    }

    /// Opens the selected line in this way, or closes it if it is open so.
    fn fold(&mut self, opened: Fold) {
        let (Some(sheet), Some(&line)) = (&self.sheet, self.lines.get(self.cursor.at())) else { return };
        let fold = match (line.fold, opened) {
            (None, _) => return,
            (Some(Fold::Closed), _) | (Some(Fold::Open), Fold::Deep) => opened,
            _ => Fold::Closed,
        };
        self.folds.set(sheet, line, fold);
        self.refold();
    }

    fn fold_all(&mut self, open: bool) {
        self.folds = Folds::all(open);
        self.refold();
    }

    fn go_sideways(&mut self, inwards: bool) {
        let Some((sheet, line)) = self.selected() else { return };
        let (at, depth) = (self.cursor.at(), line.depth(sheet));
        match line.is_open() {
            Some(is_open) if is_open != inwards => self.fold(Fold::Open),
            Some(true) => self.cursor.go(at + 1),
            _ if !inwards && depth > 0 => {
                self.cursor.go(self.lines[..at].iter().rposition(|line| line.depth(sheet) < depth).unwrap_or(at))
            }
            _ if depth == 0 => self.scroll(inwards),
            _ => {}
        }
    }

    fn scroll(&mut self, later: bool) {
        let last = self.order.query.table.keys().count().saturating_sub(1);
        self.skipped = self.skipped.saturating_add_signed(if later { 1 } else { -1 }).min(last);
    }

    fn step_tab(&mut self, step: usize) {
        let shown = self.sheet.as_ref().map_or(0, |sheet| sheet.table.tab);
        self.change(|order| (order.tab, order.query.sort_member) = (Some((shown + step) % order.groups.len()), 0));
        self.cursor.go(0);
    }

    fn ask_for_limit(&mut self, shell: &mut Shell) {
        let take = |report: &mut Self, typed: Typed, shell: &mut Shell| {
            let Typed::Done(text) = typed else { return };
            let number = text.trim().trim_end_matches('%').replace(',', ".");
            match if number.is_empty() { Ok(0.0) } else { number.parse() } {
                Ok(limit @ 0.0..=100.0) => report.change(|order| order.percent_limit = limit),
                _ => shell.warn(format_args!("`{text}` is no percentage from 0 to 100")),
            }
        };
        shell.overlay = Some(Overlay::prompt("Hide the rows below (%):", "", reply(take)));
    }

    fn show_whole(&mut self, shell: &mut Shell) {
        let Some((sheet, line)) = self.selected() else { return };
        let scope = sheet.table.scope();
        let functions = (0..).map_while(|end| self.function(end));
        let mut parts = Vec::from_iter(functions.map(|id| describe(&scope, scope.names.function(id))));
        let cells = sheet
            .table
            .cells(line.row(sheet).node)
            .filter(|cell| !cell.key.names_functions() && line.twig(sheet).is_none());
        parts.push(cells.map(|cell| format!("{}: {}\n", cell.key.header.trim(), escape(cell.text.trim()))).collect());
        shell.show("In full", parts.join("\n").trim_end().into());
    }

    fn print(&mut self, shell: &mut Shell) {
        let Some(table) = self.sheet.as_ref().map(|sheet| sheet.table.clone()) else { return };
        let mut query = table.order.query.clone();
        query.chains = query.chains.filter(|_| self.lines.iter().any(|line| line.is_open() == Some(true)));
        let style = report::Style { percent_limit: table.order.percent_limit, ..shell.document.style.clone() };
        let name = |number| format!("perf.hist.{number}");
        shell.save(name, move |out| report::print(&table.scope(), &query, &[table.events().into()], &style, out));
    }

    fn choose_file(&mut self, shell: &mut Shell) {
        let paths = shell.shelf.map(|shelf| shelf.list()).unwrap_or_default();
        if paths.is_empty() {
            return shell.warn("This folder has no recording");
        }
        let size = |path: &Path| path.metadata().map_or(0.0, |about| megabytes(about.len()));
        let items = paths.iter().map(|path| (path.display().to_string(), format!("{:.1} MB", size(path)))).collect();
        let take = move |_: &mut Self, index: usize, shell: &mut Shell| match shell
            .shelf
            .map(|shelf| shelf.open(&paths[index]))
        {
            Some(Ok(document)) => shell.request = Some(Request::Switch(document.into())),
            Some(Err(error)) => shell.fail(error, true),
            None => {}
        };
        shell.overlay = Some(Overlay::choose_one("Recordings", items, 0, reply(take)));
    }
}
