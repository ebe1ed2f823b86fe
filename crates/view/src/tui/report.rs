//! The screen of `report` and `top`: a table whose rows open into call trees.

mod actions;
mod grid;
mod outline;
mod sheet;

use std::sync::Arc;

use grid::Grid;
use outline::{Folds, Line};
use perfx_data::{CpuMode, EventId};
use perfx_profile::Unit;
use perfx_profile::query::{ChainOrder, Column, Pin, Query, SortKey};
use ratatui::layout::Rect;
use sheet::{Order, Sheet, Twig};

use super::Document;
use super::canvas::{Canvas, Target, below_header};
use super::chrome::Heading;
use super::cursor::Cursor;
use super::screen::{Legend, Screen, Shell};
use super::task::Task;
use super::words::{counted, events_label};
use crate::report::short_count;

/// One step inwards, which Esc takes back.
#[derive(Clone, Default)]
struct Zoom {
    /// The key that made it, and that undoes it too.
    key: &'static str,
    label: String,
    pins: Vec<Pin>,
    hidden_modes: Vec<CpuMode>,
    /// The keys before it, if it changed them.
    keys: Option<Vec<&'static SortKey>>,
    /// The line that was selected.
    line: Option<u64>,
}

/// The trees of some rows of a table.
type Grown = (Arc<sheet::Table>, Vec<(usize, Vec<Twig>)>);

pub struct Report {
    /// What the user has asked for, but for zooms and the search.
    order: Order,
    zooms: Vec<Zoom>,
    /// What names must hold.
    sought: String,
    query: Task<Sheet>,
    growth: Task<Grown>,
    sheet: Option<Sheet>,
    folds: Folds,
    lines: Vec<Line>,
    cursor: Cursor,
    /// The line to select in the next sheet, in place of the one that is selected now.
    aim: Option<u64>,
    has_header: bool,
    /// How many keys are off to the left.
    skipped: usize,
}

impl Report {
    pub fn new(document: &Document) -> Self {
        let Document { query, wording, groups, style, .. } = document;
        let (query, groups, percent_limit) = (query.clone(), groups.clone(), style.percent_limit);
        let order = Order { query, wording: *wording, groups, tab: None, percent_limit, graph: style.graph };
        let (zooms, sought, query, sheet, folds, lines, cursor, aim) = Default::default();
        Self {
            order,
            zooms,
            sought,
            query,
            growth: Task::idle(),
            sheet,
            folds,
            lines,
            cursor,
            aim,
            has_header: true,
            skipped: 0,
        }
    }

    /// The query with the zooms, and without the search.
    fn zoomed_query(&self) -> Query {
        let mut query = self.order.query.clone();
        for zoom in &self.zooms {
            query.filter.pins.extend(zoom.pins.iter().cloned());
            query.filter.hidden_modes.extend(&zoom.hidden_modes);
        }
        query
    }

    fn selected(&self) -> Option<(&Sheet, Line)> {
        Some((self.sheet.as_ref()?, *self.lines.get(self.cursor.at())?))
    }

    fn selected_id(&self) -> Option<u64> {
        self.selected().map(|(sheet, line)| line.id(sheet))
    }

    fn start_query(&mut self, shell: &Shell) {
        let mut order = Order { query: self.zoomed_query(), ..self.order.clone() };
        let search = searched_key(&order.query).filter(|_| !self.sought.is_empty());
        order.query.filter.pins.extend(search.map(|key| Pin::holding(key, &self.sought, order.wording)));
        let (source, folds) = (shell.document.source.clone(), self.folds.clone());
        self.query.start(shell, move || Sheet::new(&*source, order, &folds));
    }

    fn show(&mut self, sheet: Sheet) {
        // At the top of a table that changes by itself, the user wants to see what is hottest now.
        let follows = self.cursor.at() > 0 || self.selected().is_some_and(|(_, line)| line.is_open() == Some(true));
        let id = self.aim.take().or(self.selected_id().filter(|_| follows));
        let row_id = self.selected().filter(|_| follows).map(|(sheet, line)| line.row(sheet).id);
        self.sheet = Some(sheet);
        self.unfold([id, row_id]);
    }

    /// Lists the lines again, and selects the first of `ids` that is among them.
    fn unfold(&mut self, ids: [Option<u64>; 2]) {
        let Some(sheet) = &self.sheet else { return };
        self.lines = self.folds.lines(sheet);
        let at = ids.into_iter().flatten().find_map(|id| self.lines.iter().position(|line| line.id(sheet) == id));
        self.cursor.follow(self.lines.len(), at.unwrap_or(0));
        if !self.folds.bare_rows(sheet).is_empty() {
            self.growth.invalidate();
        }
    }

    fn refold(&mut self) {
        self.unfold([self.selected_id(), self.selected().map(|(sheet, line)| line.row(sheet).id)]);
    }

    fn grow_trees(&mut self, shell: &Shell) {
        if let (Some(Ok((table, trees))), Some(sheet)) = (self.growth.finished(), &mut self.sheet)
            && Arc::ptr_eq(&table, &sheet.table)
        {
            sheet.graft(trees);
            self.refold();
        }
        if let Some(sheet) = self.sheet.as_ref().filter(|_| self.growth.is_awaited() && !self.growth.is_running()) {
            let (table, rows) = (sheet.table.clone(), self.folds.bare_rows(sheet));
            self.growth.start(shell, move || Ok((table.clone(), table.grow(&rows))));
        }
    }

    fn modes(&self) -> Vec<(String, &'static str)> {
        let Order { query, percent_limit, .. } = &self.order;
        let chains = query.chains.map(|order| match order {
            ChainOrder::Callee => "callers",
            ChainOrder::Caller if query.children => "callees",
            ChainOrder::Caller => "paths from the root",
        });
        let modes = [
            (chains.map(String::from), "g"),
            (query.chains.filter(|_| !query.inline).map(|_| "no inline frames".into()), "I"),
            (query.filter.relative.then(|| "relative".into()), "F"),
            ((*percent_limit > 0.0).then(|| format!("over {percent_limit}%")), "L"),
            ((query.sort_member > 0).then(|| format!("by event {}", query.sort_member)), "0"),
        ];
        modes.into_iter().filter_map(|(text, key)| Some((text?, key))).collect()
    }

    /// The whole name of what is selected.
    fn detail(&self) -> Option<String> {
        let (sheet, line) = self.selected()?;
        Some(match (line.twig(sheet), self.function(0)) {
            (Some(twig), _) => twig.label.clone(),
            (None, Some(function)) => sheet.table.snapshot.names.function(function).name.to_string(),
            (None, None) => sheet.table.cells(line.row(sheet).node).last()?.text.trim().into(),
        })
    }

    fn why_empty(&self, sheet: &Sheet, shell: &Shell) -> &'static str {
        match sheet.table.samples[sheet.table.tab] {
            0 if shell.document.source.feed().is_some() => "Waiting for samples…",
            0 => "This event has no samples",
            _ if self.zooms.is_empty() && self.sought.is_empty() => "No row passes the filters and the limit",
            _ => "No row matches; Esc goes back",
        }
    }
}

/// The key that a search looks at: the symbol, or else the last.
fn searched_key(query: &Query) -> Option<&'static SortKey> {
    query.table.keys().find(|key| key.names_functions()).or(query.table.keys().last())
}

impl Screen for Report {
    fn update(&mut self, shell: &mut Shell) {
        match self.query.finished() {
            Some(Ok(sheet)) => self.show(sheet),
            Some(Err(error)) => {
                // Back to what can be shown, or every later change would fail too.
                if let Some(Query { filter, .. }) = self
                    .sheet
                    .as_ref()
                    .map(|sheet| std::mem::replace(&mut self.order.query, sheet.table.order.query.clone()))
                {
                    self.order.query.filter = filter;
                }
                shell.fail(error, self.sheet.is_some());
            }
            None => {}
        }
        if self.query.is_due(shell) {
            self.start_query(shell);
        }
        self.grow_trees(shell);
    }

    fn is_awaited(&self) -> bool {
        self.query.is_awaited() || self.growth.is_awaited()
    }

    fn is_working(&self) -> bool {
        self.query.is_running() || self.growth.is_running()
    }

    fn heading(&self, shell: &Shell) -> Heading {
        let mut zooms = Vec::from_iter(self.zooms.iter().map(|zoom| zoom.label.clone()));
        zooms.extend((!self.sought.is_empty()).then(|| format!("/{}", self.sought)));
        let kind = if shell.document.source.feed().is_some() { "top" } else { "report" };
        let heading = Heading { kind, zooms, modes: self.modes(), ..Heading::default() };
        let Some(Sheet { table, rows }) = &self.sheet else { return heading };
        let tab = |(index, events): (usize, &Vec<EventId>)| {
            let count = if table.samples.len() > 1 { short_count(table.samples[index]) } else { String::new() };
            let name = events_label(&table.snapshot.profile.header, events);
            (format!("{name} {count}").trim_end().to_owned(), index == table.tab)
        };
        let unit = if table.snapshot.profile.needs.unit == Unit::Branches { "branch" } else { "sample" };
        Heading {
            tabs: table.order.groups.iter().enumerate().map(tab).collect(),
            total: format!("{} · {}", counted(rows.len() as u64, "row"), counted(table.total().samples, unit)),
            detail: self.detail().unwrap_or_default(),
            ..heading
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, shell: &Shell) -> bool {
        let Some(sheet) = &self.sheet else { return false };
        let width = usize::from(area.width).saturating_sub(1);
        let mut grid = Grid::new(sheet, width, self.skipped, &shell.document.style.widths);
        // A deep tree moves left, so that the selected line keeps half the screen for its name.
        let depth = self.selected().and_then(|(sheet, line)| line.twig(sheet)).map_or(0, |twig| twig.depth);
        (grid.sought, grid.hidden_depth) =
            (&self.sought, depth.saturating_sub(width / 5).next_multiple_of(4).min(depth));
        if self.has_header {
            grid.draw_header(&mut canvas.pen(area, 0));
        }
        let list = if self.has_header { below_header(area) } else { area };
        if self.lines.is_empty() {
            canvas.placeholder(list, self.why_empty(sheet, shell));
        }
        self.cursor.draw(canvas, list, |_| 0.0, |pen, index| grid.draw_line(pen, index, self.lines[index]));
        true
    }

    fn press(&mut self, key: &str, shell: &mut Shell) -> bool {
        self.cursor.press(key) || self.act(key, shell)
    }

    fn click(&mut self, target: Target, shell: &mut Shell) {
        match target {
            Target::Item(line) if line == self.cursor.at() => self.open_menu(shell),
            Target::Item(line) | Target::Scroll(line) => self.cursor.leap(line),
            Target::Fold(line) => {
                self.cursor.go(line);
                self.act("+", shell);
            }
            Target::Column(column) => self.sort_by(self.order.query.table.columns.get(column).copied()),
            Target::Tab(tab) => self.change(|order| order.tab = Some(tab.min(order.groups.len() - 1))),
            Target::Key(_) => {}
        }
    }

    fn legend(&self, shell: &Shell) -> Vec<Legend> {
        let is_grouped = self.order.groups.iter().any(|events| events.len() > 1);
        let digits = is_grouped.then_some(("0-9", "", "sort by that event of the group"));
        self.bindings(shell).map(|binding| binding.legend()).chain(digits).collect()
    }
}

impl Report {
    fn change(&mut self, change: impl FnOnce(&mut Order)) {
        change(&mut self.order);
        self.query.invalidate();
    }

    fn sort_by(&mut self, column: Option<Column>) {
        if let Some(column) = column {
            self.change(|order| order.query.table.sort_first_by(column));
            self.cursor.go(0);
        }
    }
}
