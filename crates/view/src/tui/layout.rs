//! The screen of one data type: its fields with their costs, and below a field the instructions that touch it.

use anyhow::{Result, bail};
use foldhash::HashSet;
use perfx_data::EventId;
use perfx_profile::query::{Filter, HotType, LayoutLine, Part, Traffic, TypeProfile, Use, Wording};
use perfx_profile::{Cost, Detail, FileId, Needs, Snapshot};
use ratatui::layout::Rect;

use super::canvas::{Canvas, Pen, Target, below_header};
use super::chrome::Heading;
use super::code::Code;
use super::cursor::Cursor;
use super::overlay::Overlay;
use super::screen::{Binding, Legend, Screen, Shell, bind, reply};
use super::task::Task;
use super::words::{counted, events_label, figure};
use super::{Document, Source, theme};
use crate::annotate::{Figure, Style, percent_type_name};
use crate::data_types::{declaration, explanation, statistics};
use crate::text::percent;

const BAR_WIDTH: usize = 8;
/// From this width on there is room for bars, and for the reads and writes of several events.
const WIDE: usize = 110;
/// Of an offset or a size.
const NUMBER_WIDTH: usize = 7;

const BINDINGS: &[Binding<Layout>] = &[
    bind("Enter Right", "code", "list the code that touches this field, or annotate that", Layout::enter),
    bind("a", "annotate", "annotate the hottest code that touches this field", Layout::annotate),
    bind("e + Left", "fold", "open or close this member", |s, _| s.fold()),
    bind("E", "", "open or close all members", |s, _| s.fold_all()),
    bind("H Tab", "hottest", "go to the hottest field, or the next", |s, _| s.go_to_hot()),
    bind("m", "types", "choose another type", Layout::choose_type),
    bind(">", "next", "go to the next type, hottest first", |s, shell| s.step(1, shell)),
    bind("<", "", "go to the previous type", |s, shell| s.step(-1, shell)),
    bind("t", "counts", "show percentages, periods or samples", |s, _| s.style.figure = s.style.figure.next()),
    bind("p", "", "give shares of the type, or of the whole profile", |s, _| s.style.percent_type.global ^= true),
    bind("b", "", "give shares of the period, or of the samples", |s, _| s.style.percent_type.hits ^= true),
    bind("w", "why", "say how many samples have no type, and why", |s, shell| {
        if let Some(Types { profile, .. }) = &s.types {
            shell.show("Samples and their types", String::from_utf8_lossy(&statistics(profile)).trim_end().into());
        }
    }),
];

/// Which type to show.
#[derive(Clone)]
pub enum WantedType {
    Hottest,
    /// As a user spells it.
    Called(String),
    /// By its file and its name, which outlast a new look at the profile.
    Known(FileId, String),
}

/// The types of a profile, and the lines of one.
struct Types {
    snapshot: Snapshot,
    profile: TypeProfile,
    /// An index in the profile's types. A feed may have none for the moment.
    shown: Option<usize>,
    /// A field comes with the code that touches it.
    lines: Vec<(LayoutLine, Vec<Use>)>,
    looks_back: bool,
}

impl Types {
    fn new(
        source: &dyn Source,
        (mut needs, mut detail): (Needs, Detail),
        filter: &Filter,
        groups: &[Vec<EventId>],
        wanted: &WantedType,
    ) -> Result<Self> {
        TypeProfile::demand(&mut needs, &mut detail);
        let snapshot = source.snapshot(needs, detail)?;
        let scope = snapshot.scope(Wording::default());
        let position = |profile: &TypeProfile| {
            profile.types.iter().position(|hot| match wanted {
                WantedType::Hottest => true,
                WantedType::Called(name) => hot.is_called(name),
                WantedType::Known(file, name) => (hot.known.file, hot.known.name()) == (*file, name),
            })
        };
        let mut profiles = Vec::from_iter(groups.iter().map(|events| TypeProfile::new(&scope, filter, events)));
        let profile =
            profiles.swap_remove(profiles.iter().position(|profile| position(profile).is_some()).unwrap_or(0));
        let shown = position(&profile);
        match (wanted, profile.outcomes.iter().max_by_key(|&(_, samples)| samples)) {
            _ if shown.is_some() || source.feed().is_some() => {}
            (WantedType::Called(name), _) => {
                bail!("no type called `{name}` has samples; `report -s type` lists those that have")
            }
            (_, Some((&outcome, samples))) => bail!("no sample here has a type: {samples} {}", explanation(outcome)),
            (_, None) => bail!("no sample fell here itself, so none has a type"),
        }
        let with_uses = |hot: &HotType, line: LayoutLine| {
            let uses = if matches!(line.part, Part::Member { is_open: false, .. }) {
                hot.uses(&scope, &line)
            } else {
                Vec::new()
            };
            (line, uses)
        };
        let hot = shown.map(|index| &profile.types[index]);
        let lines =
            hot.into_iter().flat_map(|hot| hot.layout(&scope).into_iter().map(|line| with_uses(hot, line))).collect();
        Ok(Self { looks_back: TypeProfile::looks_back(&scope, &profile.events), snapshot, profile, shown, lines })
    }

    fn hot(&self) -> Option<&HotType> {
        self.profile.types.get(self.shown?)
    }

    fn share(&self, hot: &HotType) -> f64 {
        percent(hot.traffic[0].total().period, self.profile.totals[0].period)
    }
}

/// A line of a layout, or one of the uses below it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Item {
    line: usize,
    usage: Option<usize>,
}

pub struct Layout {
    wanted: WantedType,
    filter: Filter,
    /// The first that has the type is shown.
    groups: Vec<Vec<EventId>>,
    /// What narrows the samples.
    zooms: Vec<String>,
    style: Style,
    task: Task<Types>,
    types: Option<Types>,
    /// The members that are closed and the fields that are open, which is not how they start.
    flipped: HashSet<(u64, usize, String)>,
    items: Vec<Item>,
    cursor: Cursor,
}

fn identity(line: &LayoutLine) -> (u64, usize, String) {
    (line.offset, line.depth, if let Part::Member { name, .. } = &line.part { name.clone() } else { String::new() })
}

impl Layout {
    pub fn new(
        document: &Document,
        wanted: WantedType,
        filter: Filter,
        groups: Vec<Vec<EventId>>,
        zooms: Vec<String>,
    ) -> Self {
        let (style, (task, types, flipped, items, cursor)) = (document.code.style.clone(), Default::default());
        Self { wanted, filter, groups, zooms, style, task, types, flipped, items, cursor }
    }

    /// `None` for a line that holds nothing.
    fn is_open(&self, (line, uses): &(LayoutLine, Vec<Use>)) -> Option<bool> {
        let has_members = matches!(line.part, Part::Member { is_open: true, .. });
        (has_members || !uses.is_empty()).then(|| has_members != self.flipped.contains(&identity(line)))
    }

    fn show(&mut self, types: Types) {
        let known = |types: &Types| types.hot().map(|hot| (hot.known.file, hot.known.name().to_owned()));
        let is_same = self.types.as_ref().is_some_and(|old| known(old) == known(&types));
        self.wanted = known(&types).map_or(self.wanted.clone(), |(file, name)| WantedType::Known(file, name));
        (self.groups, self.types) = (vec![types.profile.events.clone()], Some(types));
        if !is_same {
            (self.flipped, self.items, self.cursor) = Default::default();
        }
        self.list_items();
        if !is_same {
            self.go_to_hot();
        }
    }

    fn list_items(&mut self) {
        let (selected, mut items, mut closed_depth) = (self.items.get(self.cursor.at()).copied(), Vec::new(), None);
        for (index, entry @ (line, uses)) in self.types.iter().flat_map(|types| &types.lines).enumerate() {
            if let Some(depth) = closed_depth {
                closed_depth = closed_depth.filter(|_| (&line.part, line.depth) != (&Part::End, depth));
                continue;
            }
            items.push(Item { line: index, usage: None });
            match self.is_open(entry) {
                Some(true) => items.extend((0..uses.len()).map(|usage| Item { line: index, usage: Some(usage) })),
                Some(false) if uses.is_empty() => closed_depth = Some(line.depth),
                _ => {}
            }
        }
        let at =
            selected.and_then(|old| items.iter().rposition(|item| (item.line, item.usage) <= (old.line, old.usage)));
        self.cursor.follow(items.len(), at.unwrap_or(0));
        self.items = items;
    }

    fn selected(&self) -> Option<(&Types, Item)> {
        Some((self.types.as_ref()?, *self.items.get(self.cursor.at())?))
    }

    fn fold(&mut self) {
        let Some((types, item)) = self.selected() else { return };
        let identity = identity(&types.lines[item.line].0);
        if self.is_open(&types.lines[item.line]).is_some() && !self.flipped.remove(&identity) {
            self.flipped.insert(identity);
        }
        self.list_items();
    }

    fn fold_all(&mut self) {
        let lines = self.types.iter().flat_map(|types| &types.lines).map(|(line, _)| line);
        let nested = lines.filter(|line| line.depth > 0 && matches!(line.part, Part::Member { is_open: true, .. }));
        let nested = HashSet::from_iter(nested.map(identity));
        self.flipped = if self.flipped.is_disjoint(&nested) { nested } else { HashSet::default() };
        self.list_items();
    }

    fn go_to_hot(&mut self) {
        let Some(Types { lines, .. }) = &self.types else { return };
        let is_field = |&at: &usize| self.items[at].usage.is_none() && !lines[self.items[at].line].1.is_empty();
        let mut fields = Vec::from_iter((0..self.items.len()).filter(is_field));
        fields.sort_by_key(|&at| std::cmp::Reverse(lines[self.items[at].line].0.traffic[0].total().period));
        let next = fields.iter().position(|&at| at == self.cursor.at()).map_or(0, |rank| rank + 1);
        fields.get(next).or(fields.first()).inspect(|&&at| self.cursor.leap(at));
    }

    fn enter(&mut self, shell: &mut Shell) {
        if self.selected().is_some_and(|(_, item)| item.usage.is_some()) { self.annotate(shell) } else { self.fold() }
    }

    fn annotate(&mut self, shell: &mut Shell) {
        let Some((types, item)) = self.selected() else { return };
        let Some(found) = types.lines[item.line].1.get(item.usage.unwrap_or(0)) else {
            return shell.warn("Choose a field that has samples");
        };
        let function = types.snapshot.names.function(found.function).clone();
        shell.push(Code::of_access(&shell.document, function, found.instruction, &self.filter, &types.profile.events));
    }

    fn open(&mut self, index: usize) {
        if let Some(hot) = self.types.as_ref().and_then(|types| types.profile.types.get(index)) {
            self.wanted = WantedType::Known(hot.known.file, hot.known.name().into());
            self.task.invalidate();
        }
    }

    fn step(&mut self, step: isize, shell: &mut Shell) {
        let Some(Types { profile, shown, .. }) = &self.types else { return };
        match shown.map_or(Some(0), |shown| shown.checked_add_signed(step)).filter(|&index| index < profile.types.len())
        {
            Some(index) => self.open(index),
            None => shell.say(if step > 0 { "This is the last type" } else { "This is the first type" }),
        }
    }

    fn choose_type(&mut self, shell: &mut Shell) {
        let Some(types) = &self.types else { return };
        let items =
            types.profile.types.iter().map(|hot| (hot.known.name().into(), format!("{:.2}%", types.share(hot))));
        let take = |layout: &mut Self, index, _: &mut Shell| layout.open(index);
        shell.overlay = Some(Overlay::choose_one("Types", items.collect(), types.shown.unwrap_or(0), reply(take)));
    }
}

/// Draws the lines of one frame.
struct Painter<'a> {
    layout: &'a Layout,
    types: &'a Types,
    /// By event, what percentages are shares of.
    totals: Vec<Cost>,
    /// Of one figure, with the gap before it.
    width: usize,
    /// How many figures each event has: all its samples, and then perhaps reads and writes.
    figures: usize,
    bar_width: usize,
}

impl<'a> Painter<'a> {
    fn new(layout: &'a Layout, types: &'a Types, hot: &HotType, room: usize) -> Self {
        let style = &layout.style;
        let own = Vec::from_iter(hot.traffic.iter().map(|traffic| traffic.total()));
        let width = 1 + own
            .iter()
            .map(|&cost| figure(style.figure, cost, 100.0).len())
            .fold(Figure::Percent.title().len(), usize::max);
        let (figures, bar_width) =
            (if own.len() == 1 || room >= WIDE { 3 } else { 1 }, if room >= WIDE { BAR_WIDTH } else { 0 });
        let totals = if style.percent_type.global { types.profile.totals.clone() } else { own };
        Self { layout, types, totals, width, figures, bar_width }
    }

    fn margin(&self) -> usize {
        self.width * self.figures * self.totals.len() + 1 + self.bar_width
    }

    fn share(&self, cost: Cost, event: usize) -> f64 {
        self.layout.style.percent_type.share(cost, self.totals[event])
    }

    fn draw_header(&self, pen: &mut Pen) {
        let titles = [self.layout.style.figure.title(), "Reads", "Writes"];
        self.totals
            .iter()
            .flat_map(|_| &titles[..self.figures])
            .for_each(|title| _ = pen.right(title, self.width, theme::STRONG));
        pen.tab(self.margin()).right("Offset", NUMBER_WIDTH, theme::STRONG).right("Size", NUMBER_WIDTH, theme::STRONG);
        pen.skip(3).put("Field", theme::STRONG);
    }

    fn draw_figures(&self, pen: &mut Pen, all: &[Traffic]) {
        for (event, traffic) in all.iter().enumerate() {
            for (column, cost) in
                [traffic.total(), traffic.reads, traffic.writes].into_iter().take(self.figures).enumerate()
            {
                let share = self.share(cost, event);
                let text = if cost.samples > 0 { figure(self.layout.style.figure, cost, share) } else { String::new() };
                pen.right(&text, self.width, if column == 0 { theme::heat(share) } else { theme::PLAIN });
            }
        }
        let share = all.first().map_or(0.0, |traffic| self.share(traffic.total(), 0));
        pen.skip(1).bar(share, self.bar_width, theme::heat(share.max(0.5))).tab(self.margin());
    }

    fn draw_item(&self, pen: &mut Pen, index: usize) {
        let item = self.layout.items[index];
        let entry @ (line, uses) = &self.types.lines[item.line];
        if let Some(found) = item.usage.map(|usage| &uses[usage]) {
            self.draw_figures(pen, &found.traffic);
            let function = self.types.snapshot.names.function(found.function);
            let offset = format!("+{:#x}", found.instruction.0.wrapping_sub(function.start));
            pen.skip(2 * NUMBER_WIDTH + 3 + 2 * line.depth).put("→ ", theme::ACCENT);
            pen.name(&function.name, pen.room().saturating_sub(offset.len()), theme::NAME).put(&offset, theme::FAINT);
            return;
        }
        self.draw_figures(pen, &line.traffic);
        let (offset, size, style) = match line.part {
            Part::End => (None, None, theme::FAINT),
            Part::CacheLine(_) => (Some(line.offset), None, theme::ACCENT),
            Part::Hole | Part::Padding => (Some(line.offset), Some(line.size), theme::KERNEL),
            Part::Member { .. } if line.traffic.iter().all(|traffic| traffic.total().samples == 0) => {
                (Some(line.offset), Some(line.size), theme::FAINT)
            }
            Part::Member { .. } => (Some(line.offset), Some(line.size), theme::PLAIN),
        };
        pen.right(&offset.map(|offset| format!("{offset:#x}")).unwrap_or_default(), NUMBER_WIDTH, theme::FAINT);
        pen.right(&size.map(|size| size.to_string()).unwrap_or_default(), NUMBER_WIDTH, theme::FAINT);
        let is_open = self.layout.is_open(entry);
        pen.skip(1 + 2 * line.depth).fold_mark(index, is_open);
        let ending = if is_open == Some(false) && uses.is_empty() { " … };" } else { "" };
        pen.name(&declaration(line), pen.room().saturating_sub(ending.chars().count()), style)
            .put(ending, theme::FAINT);
    }
}

impl Screen for Layout {
    fn update(&mut self, shell: &mut Shell) {
        match self.task.finished() {
            Some(Ok(types)) if self.types.is_none() || !self.task.is_awaited() => self.show(types),
            Some(Err(error)) => shell.fail(error, self.types.is_some()),
            _ => {}
        }
        if self.task.is_due(shell) && shell.request.is_none() {
            let (source, needs) = (shell.document.source.clone(), shell.document.demands(&self.filter));
            let (filter, groups, wanted) = (self.filter.clone(), self.groups.clone(), self.wanted.clone());
            self.task.start(shell, move || Types::new(&*source, needs, &filter, &groups, &wanted));
        }
    }

    fn is_awaited(&self) -> bool {
        self.task.is_awaited()
    }

    fn is_working(&self) -> bool {
        self.task.is_running()
    }

    fn heading(&self, _: &Shell) -> Heading {
        let modes = vec![(percent_type_name(self.style.percent_type), "p")];
        let mut heading = Heading { kind: "type", zooms: self.zooms.clone(), modes, ..Heading::default() };
        let Some((types, hot)) = self.types.as_ref().and_then(|types| Some((types, types.hot()?))) else {
            return heading;
        };
        heading.modes.insert(0, (types.snapshot.profile.files[hot.known.file].name().into(), ""));
        heading.modes.extend(types.looks_back.then(|| ("by the instruction before".into(), "")));
        let detail = self.selected().map(|(types, Item { line, usage })| match usage {
            Some(usage) => types.snapshot.names.function(types.lines[line].1[usage].function).name.to_string(),
            None => declaration(&types.lines[line].0),
        });
        Heading {
            subject: Some(hot.known.name().into()),
            tabs: vec![(events_label(&types.snapshot.profile.header, &types.profile.events), true)],
            total: format!("{:.2}% of all · {}", types.share(hot), counted(hot.traffic[0].total().samples, "sample")),
            detail: detail.unwrap_or_default(),
            ..heading
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _: &Shell) -> bool {
        let Some(types) = &self.types else { return false };
        let Some(hot) = types.hot() else {
            canvas.placeholder(area, "No sample has such a type at present; `w` says why");
            return true;
        };
        let (painter, mut cursor) = (Painter::new(self, types, hot, area.width.into()), self.cursor);
        painter.draw_header(&mut canvas.pen(area, 0));
        cursor.draw(canvas, below_header(area), |_| 0.0, |pen, index| painter.draw_item(pen, index));
        self.cursor = cursor;
        true
    }

    fn press(&mut self, key: &str, shell: &mut Shell) -> bool {
        self.cursor.press(key) || Binding::find(BINDINGS, key).map(|binding| (binding.run)(self, shell)).is_some()
    }

    fn click(&mut self, target: Target, shell: &mut Shell) {
        match target {
            Target::Item(index) if index == self.cursor.at() => self.enter(shell),
            Target::Item(index) | Target::Scroll(index) => self.cursor.leap(index),
            Target::Fold(index) => {
                self.cursor.go(index);
                self.fold();
            }
            _ => {}
        }
    }

    fn legend(&self, _: &Shell) -> Vec<Legend> {
        BINDINGS.iter().map(Binding::legend).collect()
    }
}
