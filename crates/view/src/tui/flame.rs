//! The flame graph, hanging from the top of the screen: each box is as wide as its share of the zoomed one.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;
use perfx_data::EventId;
use perfx_profile::query::{Category, ChainOrder, Costs, Flame, Pin, Query, Wording, find_part};
use perfx_profile::{FunctionId, Snapshot};
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::canvas::{Canvas, Pen, Target};
use super::chrome::Heading;
use super::code::{Code, Row, describe};
use super::overlay::{Overlay, Typed};
use super::screen::{Binding, Legend, Screen, Shell, bind, reply};
use super::task::Task;
use super::theme;
use super::words::{counted, events_label};
use crate::text::percent;

/// Boxes with a smaller percentage of the whole are left out.
const LEAST_PERCENT: f64 = 0.002;

/// Each kind of frame, with its shades.
const PALETTE: [(Category, &[u8]); 6] = [
    (Category::Program, &[209, 215, 216, 210]),
    (Category::Library, &[222, 186, 179, 221]),
    (Category::Inlined, &[152, 116, 159, 195]),
    (Category::Jit, &[114, 150, 113, 149]),
    (Category::Kernel, &[147, 141, 183, 146]),
    (Category::Waiting, &[111, 75, 117, 110]),
];
const UNKNOWN_SHADE: u8 = 250;
const FOUND_SHADE: u8 = 207;

const BINDINGS: &[Binding<FlameGraph>] = &[
    bind("Enter", "zoom", "zoom into this box", |s, _| s.zoomed = s.selected),
    bind("Esc", "out", "undo the search or the zoom, or leave", FlameGraph::go_back),
    bind("/", "search", "mark the functions whose name holds a text", FlameGraph::search),
    bind("n", "", "go to the next of those, heaviest first", FlameGraph::next_match),
    bind("a", "annotate", "annotate this function", FlameGraph::annotate),
    bind("g", "invert", "start from the outermost callers, or from the sampled functions", |s, _| {
        s.query.turn_trees();
        s.task.invalidate();
    }),
    bind("I", "inline", "show inlined functions as frames, or not", |s, _| {
        s.query.inline ^= true;
        s.task.invalidate();
    }),
    bind("w", "whole name", "show this function's whole name and file", |s, shell| {
        if let Some((snapshot, function)) = s.selected_function() {
            shell.show("In full", describe(&snapshot.scope(Wording::default()), snapshot.names.function(function)));
        }
    }),
    bind("Left", "", "go to the box at the left", |s, _| s.go_sideways(false)),
    bind("Right", "", "go to the box at the right", |s, _| s.go_sideways(true)),
    bind("v", "", "go back to the table", |_, shell| shell.pop()),
];

struct Picture {
    snapshot: Snapshot,
    flame: Flame,
    /// By function.
    kinds: Vec<Category>,
    /// Those that some box has.
    used: BTreeSet<Category>,
}

impl Picture {
    fn new(snapshot: Snapshot, query: &Query, event: EventId) -> Self {
        let flame = Flame::new(&snapshot.scope(Wording::default()), query, event, LEAST_PERCENT);
        let functions = snapshot.names.functions().iter();
        let kinds = Vec::from_iter(functions.map(|function| Category::of(function, &snapshot.profile.files)));
        let used = flame.boxes.iter().filter_map(|found| Some(kinds[found.label?.0 as usize])).collect();
        Self { snapshot, flame, kinds, used }
    }

    fn name(&self, index: usize) -> &str {
        self.flame.boxes[index].label.map_or("all", |function| &self.snapshot.names.function(function).name)
    }

    /// The box that has the names which lead to one of another picture, or as many of them as are here.
    fn find(&self, other: &Self, index: usize) -> usize {
        let mut found = 0;
        for wanted in other.flame.path(index).into_iter().skip(1) {
            let Some(child) = self.flame.children(found).find(|&child| self.name(child) == other.name(wanted)) else {
                break;
            };
            found = child;
        }
        found
    }
}

pub struct FlameGraph {
    query: Query,
    events: Vec<EventId>,
    /// Those of the table.
    zooms: Vec<String>,
    task: Task<Picture>,
    picture: Option<Picture>,
    selected: usize,
    zoomed: usize,
    sought: String,
    /// By function, whether its name holds that.
    is_sought: Vec<bool>,
    /// The outermost boxes of those functions, heaviest first.
    matches: Vec<usize>,
    matched: Costs,
    /// The first depth in view.
    top: usize,
    /// As of the last frame.
    area: Rect,
}

impl FlameGraph {
    pub fn new(query: Query, events: &[EventId], zooms: Vec<String>, sought: &str) -> Self {
        let (task, picture, selected, zoomed, is_sought, matches, matched, top) = Default::default();
        // Keys may come before the first frame.
        let area = Rect::new(0, 0, 80, 20);
        let (query, events) = (Query { chains: Some(ChainOrder::Caller), ..query }, events.into());
        Self {
            query,
            events,
            zooms,
            task,
            picture,
            selected,
            zoomed,
            sought: sought.into(),
            is_sought,
            matches,
            matched,
            top,
            area,
        }
    }

    fn selected_function(&self) -> Option<(&Snapshot, FunctionId)> {
        let picture = self.picture.as_ref()?;
        Some((&picture.snapshot, picture.flame.boxes[self.selected].label?))
    }

    fn show(&mut self, picture: Picture) {
        let again = |index| self.picture.as_ref().map_or(0, |old| picture.find(old, index));
        (self.selected, self.zoomed) = (again(self.selected), again(self.zoomed));
        self.picture = Some(picture);
        self.seek(self.sought.clone());
    }

    /// The columns of a box, which may be none.
    fn columns(&self, flame: &Flame, index: usize) -> Range<usize> {
        let (zoomed, this, width) = (&flame.boxes[self.zoomed], &flame.boxes[index], u128::from(self.area.width));
        let column = |position: u64| {
            let (offset, whole) =
                (u128::from(position.saturating_sub(zoomed.start)), u128::from(zoomed.total.period.max(1)));
            ((offset * width + whole / 2) / whole).min(width) as usize
        };
        column(this.start)..column(this.start.saturating_add(this.total.period))
    }

    /// The boxes that have columns, each after its parent.
    fn visible(&self, flame: &Flame) -> Vec<usize> {
        let (mut visible, mut index) = (flame.path(self.zoomed), self.zoomed + 1);
        while index < flame.end(self.zoomed) {
            let has_room = !self.columns(flame, index).is_empty();
            visible.extend(has_room.then_some(index));
            index = if has_room { index + 1 } else { flame.end(index) };
        }
        visible
    }

    /// Selects a box, and zooms so that it can be seen.
    fn select(&mut self, index: usize) {
        let Some(Picture { flame, .. }) = self.picture.as_ref().filter(|picture| index < picture.flame.boxes.len())
        else {
            return;
        };
        let path = flame.path(index);
        self.selected = index;
        if !path.contains(&self.zoomed) {
            self.zoomed = flame.path(self.zoomed).into_iter().rfind(|above| path.contains(above)).unwrap_or(0);
        }
        while self.zoomed != index && self.columns(flame, index).is_empty() {
            self.zoomed = path[flame.boxes[self.zoomed].depth + 1];
        }
    }

    fn go_vertically(&mut self, steps: isize) {
        let Some(Picture { flame, .. }) = &self.picture else { return };
        let next = |&index: &usize| if steps < 0 { flame.parent(index) } else { flame.children(index).next() };
        let last = std::iter::successors(Some(self.selected), next).take(steps.unsigned_abs().saturating_add(1)).last();
        self.select(last.unwrap_or(0));
    }

    fn go_sideways(&mut self, right: bool) {
        let Some(Picture { flame, .. }) = &self.picture else { return };
        let this = &flame.boxes[self.selected];
        // Beside the zoomed box nothing is in view, so its siblings take its place.
        let row = match flame.parent(self.selected).filter(|_| self.selected == self.zoomed) {
            Some(parent) => Vec::from_iter(flame.children(parent)),
            None => self.visible(flame).into_iter().filter(|&index| flame.boxes[index].depth == this.depth).collect(),
        };
        let position = row.iter().position(|&index| index == self.selected);
        if let Some(&next) = position.and_then(|at| row.get(at.checked_add_signed(if right { 1 } else { -1 })?)) {
            self.zoomed = if self.selected == self.zoomed { next } else { self.zoomed };
            self.selected = next;
        }
    }

    fn go_back(&mut self, shell: &mut Shell) {
        if !self.sought.is_empty() {
            self.seek(String::new());
        } else if std::mem::take(&mut self.zoomed) == 0 {
            shell.pop();
        } else if let Some(Picture { flame, .. }) = &self.picture {
            let path = flame.path(self.selected).into_iter();
            self.selected = path.take_while(|&index| !self.columns(flame, index).is_empty()).last().unwrap_or(0);
        }
    }

    fn search(&mut self, shell: &mut Shell) {
        let take = |graph: &mut Self, typed: Typed, _: &mut Shell| graph.seek(typed.into_text());
        shell.overlay = Some(Overlay::prompt("Search:", &self.sought, reply(take)));
    }

    fn seek(&mut self, text: String) {
        self.sought = text;
        let Some(Picture { snapshot, flame, .. }) = &self.picture else { return };
        let holds_it = |name: &str| !self.sought.is_empty() && find_part(name, &self.sought).is_some();
        self.is_sought = snapshot.names.functions().iter().map(|function| holds_it(&function.name)).collect();
        (self.matches, self.matched) = flame.outermost(|function| self.is_sought[function.0 as usize]);
    }

    fn next_match(&mut self, shell: &mut Shell) {
        let next = self.matches.iter().position(|&index| index == self.selected).map_or(0, |at| at + 1);
        match self.matches.get(next).or(self.matches.first()) {
            Some(&index) => self.select(index),
            None => shell.warn("Nothing is marked; search with `/`"),
        }
    }

    fn annotate(&mut self, shell: &mut Shell) {
        if let Some((snapshot, function)) = self.selected_function() {
            let pins = Pin::of_function(&snapshot.scope(Wording::default()), function);
            let row = Row { snapshot: snapshot.clone(), function: Some(function), pins };
            shell.push(Code::of_row(&shell.document, row, &self.query.filter, &self.events));
        }
    }

    fn style(&self, picture: &Picture, index: usize) -> Style {
        let function = picture.flame.boxes[index].label.map(|function| function.0 as usize);
        let shades = function.and_then(|function| PALETTE.iter().find(|(kind, ..)| *kind == picture.kinds[function]));
        match shades {
            _ if index == self.selected => theme::SELECTED.patch(theme::STRONG),
            _ if function.is_some_and(|function| self.is_sought[function]) => theme::tile(FOUND_SHADE).underlined(),
            Some((.., shades)) if index >= self.zoomed => {
                theme::tile(shades[FixedState::default().hash_one(picture.name(index)) as usize % shades.len()])
            }
            _ => theme::tile(UNKNOWN_SHADE),
        }
    }

    fn draw_box(&self, pen: &mut Pen, picture: &Picture, index: usize) {
        let (columns, style) = (self.columns(&picture.flame, index), self.style(picture, index));
        pen.tab(columns.start).target(Target::Item(index), |pen| {
            pen.put(if index == self.selected { "▶" } else { "▏" }, style);
            if columns.len() > 3 {
                pen.last_name(picture.name(index), columns.len() - 1, style);
            }
            pen.put(&" ".repeat(columns.end.saturating_sub(pen.at())), style)
        });
    }
}

impl Screen for FlameGraph {
    fn update(&mut self, shell: &mut Shell) {
        match self.task.finished() {
            Some(Ok(picture)) => self.show(picture),
            Some(Err(error)) => shell.fail(error, self.picture.is_some()),
            None => {}
        }
        if self.task.is_due(shell) {
            let (source, query, event) = (shell.document.source.clone(), self.query.clone(), self.events[0]);
            self.task.start(shell, move || {
                let (needs, detail) = query.demands();
                Ok(Picture::new(source.snapshot(needs, detail)?, &query, event))
            });
        }
    }

    fn is_awaited(&self) -> bool {
        self.task.is_awaited()
    }

    fn is_working(&self) -> bool {
        self.task.is_running()
    }

    fn heading(&self, _: &Shell) -> Heading {
        let order =
            if self.query.chains == Some(ChainOrder::Caller) { "callers on top" } else { "sampled functions on top" };
        let mut heading = Heading { kind: "flame", modes: vec![(order.into(), "g")], ..Heading::default() };
        heading.modes.extend((!self.query.inline).then(|| ("no inline frames".into(), "I")));
        heading.modes.extend(self.zooms.iter().map(|zoom| (format!("in {zoom}"), "v")));
        let Some(picture @ Picture { snapshot, flame, .. }) = &self.picture else { return heading };
        let (this, share) = (&flame.boxes[self.selected], |period| percent(period, flame.total.period));
        heading.zooms.extend((self.zoomed > 0).then(|| picture.name(self.zoomed).into()));
        let found = share(self.matched.period);
        heading.zooms.extend((!self.sought.is_empty()).then(|| format!("/{} {found:.2}%", self.sought)));
        let (all, own) = (share(this.total.period), share(this.own.period));
        Heading {
            tabs: vec![(events_label(&snapshot.profile.header, &self.events[..1]), true)],
            total: format!("{all:.2}% · ends here {own:.2}% · {}", counted(this.total.samples, "sample")),
            detail: picture.name(self.selected).into(),
            ..heading
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _: &Shell) -> bool {
        self.area = Rect { height: area.height.saturating_sub(1), ..area };
        self.select(self.selected);
        let Some(picture @ Picture { flame, .. }) = &self.picture else { return false };
        if flame.boxes.len() == 1 {
            canvas.placeholder(area, "No sample has a call stack here");
            return true;
        }
        let (height, depth) = (usize::from(self.area.height), flame.boxes[self.selected].depth);
        self.top = self.top.max(depth.saturating_sub(height / 3)).min(depth.saturating_sub(height / 8));
        for index in self.visible(flame) {
            if let Some(row) = flame.boxes[index].depth.checked_sub(self.top).filter(|&row| row < height) {
                self.draw_box(&mut canvas.pen(area, row), picture, index);
            }
        }
        let (has_color, mut pen) = (canvas.has_color, canvas.pen(area, height));
        for (kind, shades) in PALETTE.iter().filter(|(kind, ..)| has_color && picture.used.contains(kind)) {
            pen.skip(1).put("  ", theme::tile(shades[0])).skip(1).put(kind.name(), theme::FAINT).skip(1);
        }
        pen.at_end(&format!("depth {depth} "), theme::FAINT);
        true
    }

    fn press(&mut self, key: &str, shell: &mut Shell) -> bool {
        let page = self.area.height as isize / 2;
        self.go_vertically(match key {
            "Up" | "Wheel-Up" => -1,
            "Down" | "Wheel-Down" => 1,
            "PgUp" => -page,
            "PgDn" | "Space" => page,
            "Home" => isize::MIN,
            "End" => isize::MAX,
            _ => return Binding::find(BINDINGS, key).map(|binding| (binding.run)(self, shell)).is_some(),
        });
        true
    }

    fn click(&mut self, target: Target, _: &mut Shell) {
        match target {
            Target::Item(index) if index == self.selected => self.zoomed = index,
            Target::Item(index) | Target::Scroll(index) => self.select(index),
            _ => {}
        }
    }

    fn legend(&self, _: &Shell) -> Vec<Legend> {
        BINDINGS.iter().map(Binding::legend).collect()
    }
}
