//! The screen of `annotate`: one function's instructions between its source lines.

mod arrows;
mod listing;
mod load;

use std::sync::Arc;

use listing::{Listing, Looks, Painter};
pub use load::Row;
use load::{Choice, Loaded, Request, Wanted};
use perfx_binary::ElfAddress;
use perfx_binary::instructions::Flow;
use perfx_data::EventId;
use perfx_profile::query::{Annotator, Filter, Scope, Subject, Wording, find_part};
use perfx_profile::{Function, FunctionKind, Needs};
use ratatui::layout::Rect;

use super::Document;
use super::browser::Choose;
use super::canvas::{Canvas, Target, below_header};
use super::chrome::Heading;
use super::cursor::Cursor;
use super::overlay::{Overlay, Typed};
use super::screen::{Binding, Legend, Screen, Shell, bind, reply};
use super::task::Task;
use super::words::{counted, events_label, grouped};
use crate::annotate::{self, Form, OffsetLevel, Style, percent_type_name};
use crate::text::{escape, percent};

const BINDINGS: &[Binding<Code>] = &[
    bind("Tab", "next hot", "go to the next of the hottest instructions", |s, shell| s.go_to_hot(Some(1), shell)),
    bind("Shift-Tab", "", "go to the previous of them", |s, shell| s.go_to_hot(Some(-1), shell)),
    bind("H", "", "go to the hottest instruction", |s, shell| s.go_to_hot(None, shell)),
    bind("Enter Right", "follow", "follow this jump, call or return", Code::follow),
    bind("Esc Left", "", "go back to where that was", Code::go_back),
    bind("/", "search", "search downwards as you type", |s, shell| s.search(true, shell)),
    bind("?", "", "search upwards", |s, shell| s.search(false, shell)),
    bind("n", "", "search again", |s, shell| s.find_again(s.searches_down, shell)),
    bind("N", "", "search again in the other direction", |s, shell| s.find_again(!s.searches_down, shell)),
    bind("s", "source", "show or hide the source", |s, _| s.restyle(|looks| looks.style.source ^= true)),
    bind("o", "raw", "show instructions as objdump does, or with names and labels", |s, _| {
        s.looks.style.form = if s.looks.style.form == Form::Full { Form::Short } else { Form::Full }
    }),
    bind("O", "", "show the offsets of jump targets, of calls too, or of all", |s, _| {
        s.looks.style.offset_level = match s.looks.style.offset_level {
            OffsetLevel::Targets => OffsetLevel::Calls,
            OffsetLevel::Calls => OffsetLevel::All,
            OffsetLevel::All => OffsetLevel::Targets,
        }
    }),
    bind("f", "", "show the addresses of run time, or offsets", |s, _| {
        s.looks.virtual_addresses ^= true;
        s.task.invalidate();
    }),
    bind("R", "", "show or hide the bytes of instructions", |s, _| s.looks.style.bytes ^= true),
    bind("t", "counts", "show percentages, periods or samples", |s, _| {
        s.looks.style.figure = s.looks.style.figure.next()
    }),
    bind("p", "", "give shares of the function, or of the whole profile", |s, _| {
        s.looks.style.percent_type.global ^= true
    }),
    bind("b", "", "give shares of the period, or of the samples", |s, _| s.looks.style.percent_type.hits ^= true),
    bind("j", "", "show or hide the arrows of jumps", |s, _| s.looks.arrows ^= true),
    bind("J", "", "show or hide how many jumps lead to each instruction", |s, _| s.looks.style.jump_counts ^= true),
    bind("k", "", "show or hide line numbers", |s, _| s.looks.line_numbers ^= true),
    bind("l", "", "show or hide each instruction's file and line", |s, _| s.looks.places ^= true),
    bind("T", "types", "name the field that each instruction touches, or not", |s, _| {
        s.looks.types ^= true;
        s.task.invalidate();
    }),
    bind("m", "functions", "choose another function", Code::choose_function),
    bind(">", "", "go to the next function, hottest first", |s, shell| s.step(1, shell)),
    bind("<", "", "go to the previous function", |s, shell| s.step(-1, shell)),
    bind("w", "", "show the function's whole name and file", Code::show_whole),
    bind("P", "", "write this to FUNCTION.annotation", Code::print),
];

pub struct Code {
    wanted: Wanted,
    /// Which samples count.
    filter: Filter,
    events: Vec<EventId>,
    /// The functions that `<` and `>` go through, if not all.
    choices: Option<Vec<Choice>>,
    /// The last of those that was asked for, even if it had no code.
    last_choice: Option<usize>,
    task: Task<Loaded>,
    listing: Option<Listing>,
    looks: Looks,
    cursor: Cursor,
    /// The jumps that were followed.
    trail: Vec<usize>,
    sought: String,
    searches_down: bool,
}

impl Code {
    fn new(wanted: Wanted, filter: &Filter, events: &[EventId], looks: Looks) -> Self {
        let (choices, last_choice, task, listing, cursor, trail, sought) = Default::default();
        // A function that is called from here has samples, whatever its name and file.
        let Filter { comms, pids, tids, pins, .. } = filter.clone();
        let (filter, events) = (Filter { comms, pids, tids, pins, ..Filter::default() }, events.into());
        Self {
            wanted,
            filter,
            events,
            choices,
            last_choice,
            task,
            listing,
            looks,
            cursor,
            trail,
            sought,
            searches_down: true,
        }
    }

    fn first_looks(document: &Document) -> Looks {
        let style = Style { form: Form::Short, color: false, ..document.code.style.clone() };
        Looks {
            places: style.summary,
            style,
            arrows: true,
            line_numbers: true,
            virtual_addresses: false,
            types: document.code.annotator.types,
        }
    }

    pub fn of_row(document: &Document, row: Row, filter: &Filter, events: &[EventId]) -> Self {
        Self::new(Wanted::Row(row), filter, events, Self::first_looks(document))
    }

    /// At an instruction that touches some data.
    pub fn of_access(
        document: &Document,
        function: Function,
        instruction: ElfAddress,
        filter: &Filter,
        events: &[EventId],
    ) -> Self {
        let looks = Looks { types: true, ..Self::first_looks(document) };
        Self::new(Wanted::Function(function, Some(instruction)), filter, events, looks)
    }

    pub fn chosen(document: &Document, choose: Arc<Choose>) -> Self {
        Self::new(Wanted::Chosen(choose), &document.query.filter, &[], Self::first_looks(document))
    }

    fn show(&mut self, Loaded { listing, start, choices }: Loaded) {
        let function = &listing.annotation.subject.function;
        let is_same = self.listing.as_ref().is_some_and(|old| is_same(&old.annotation.subject.function, function));
        self.wanted = Wanted::Function(function.clone(), None);
        (self.events, self.choices) = (listing.subjects.events().into(), choices.or(self.choices.take()));
        let length = listing.page(self.looks.style.source).rows().len();
        if is_same {
            self.cursor.follow(length, self.cursor.at());
        } else {
            let start = start.and_then(|address| listing.annotation.listing.index_at(address));
            (self.cursor, self.trail) = Default::default();
            self.cursor.follow(length, 0);
            self.cursor
                .leap(start.or(listing.hottest.first().copied()).map_or(0, |start| listing.row_of(start, &self.looks)));
        }
        self.listing = Some(listing);
    }

    fn selected_instruction(&self) -> Option<(&Listing, usize)> {
        let listing = self.listing.as_ref()?;
        Some((listing, listing.instruction_at(self.cursor.at(), &self.looks)))
            .filter(|&(_, index)| index < listing.annotation.facts.len())
    }

    fn go_to(&mut self, instruction: usize) {
        if let Some(listing) = &self.listing {
            self.cursor.leap(listing.row_of(instruction, &self.looks));
        }
    }

    /// Changes which rows there are, and keeps the selected instruction in its place.
    fn restyle(&mut self, change: fn(&mut Looks)) {
        let instruction = self.selected_instruction().map_or(0, |(_, index)| index);
        change(&mut self.looks);
        if let Some(listing) = &self.listing {
            self.cursor
                .follow(listing.page(self.looks.style.source).rows().len(), listing.row_of(instruction, &self.looks));
        }
    }

    /// Goes on in the order of heat, or else to its start.
    fn go_to_hot(&mut self, step: Option<isize>, shell: &mut Shell) {
        let Some((Listing { hottest, .. }, selected)) =
            self.selected_instruction().filter(|(all, _)| !all.hottest.is_empty())
        else {
            return shell.warn("No sample fell in this function itself");
        };
        let rank = hottest.iter().position(|&index| index == selected).zip(step);
        let rank = rank.map_or(0, |(rank, step)| (rank as isize + step).rem_euclid(hottest.len() as isize) as usize);
        shell.say(format_args!("Hottest instruction {} of {}", rank + 1, hottest.len()));
        self.go_to(hottest[rank]);
    }

    fn follow(&mut self, shell: &mut Shell) {
        let Some((Listing { annotation, subjects, snapshot, .. }, index)) = self.selected_instruction() else { return };
        if let Some(target) = annotation.facts[index].jump {
            self.trail.push(index);
            return self.go_to(target);
        }
        match (
            subjects.target_of(&snapshot.scope(Wording::default()), annotation, index),
            annotation.instructions()[index].flow,
        ) {
            (Some((subject, address)), _) => {
                let start = Some(address).filter(|&address| address != ElfAddress(subject.function.start));
                shell.push(Self::new(
                    Wanted::Function(subject.function, start),
                    &self.filter,
                    &self.events,
                    self.looks.clone(),
                ));
            }
            (None, Flow::Return) if !shell.is_first_screen => shell.pop(),
            (None, Flow::Jump | Flow::Call) => shell.warn("Its target is known only at run time"),
            (None, _) => shell.warn("Only jumps and calls can be followed"),
        }
    }

    fn go_back(&mut self, shell: &mut Shell) {
        match self.trail.pop() {
            Some(jump) => self.go_to(jump),
            None if shell.is_first_screen => shell.say("Nothing to go back to; `q` quits"),
            None => shell.pop(),
        }
    }

    fn search(&mut self, down: bool, shell: &mut Shell) {
        let origin = self.cursor;
        let take = move |code: &mut Self, typed: Typed, shell: &mut Shell| {
            (code.sought, code.searches_down) = (typed.into_text(), down);
            code.cursor.go(origin.at());
            if !code.sought.is_empty() {
                code.find_again(down, shell);
            }
        };
        shell.overlay = Some(Overlay::prompt(if down { "Search:" } else { "Search upwards:" }, "", reply(take)));
    }

    fn find_again(&mut self, down: bool, shell: &mut Shell) {
        let Some(listing) = self.listing.as_ref().filter(|_| !self.sought.is_empty()) else {
            return shell.warn("Start a search with `/` or `?`");
        };
        let (at, count) = (self.cursor.at(), listing.page(self.looks.style.source).rows().len());
        let mut rows = (1..=count).map(|distance| (if down { at + distance } else { at + count - distance }) % count);
        match rows.find(|&row| find_part(&listing.text(row, &self.looks), &self.sought).is_some()) {
            Some(row) => self.cursor.leap(row),
            None => shell.warn(format_args!("No line holds `{}`", self.sought)),
        }
    }

    /// The functions to go through, and the index of the present one.
    fn others(&self) -> (Vec<(&[EventId], &Subject)>, Option<usize>) {
        let Some(Listing { subjects, annotation, .. }) = &self.listing else { return (Vec::new(), None) };
        let others = match &self.choices {
            Some(choices) => Vec::from_iter(choices.iter().map(|(events, subject)| (&events[..], subject))),
            None => subjects.sorted().iter().map(|subject| (subjects.events(), subject)).collect(),
        };
        let is_shown = |&(events, subject): &(_, &Subject)| {
            events == subjects.events() && is_same(&subject.function, &annotation.subject.function)
        };
        let position = others.iter().position(is_shown);
        (others, position)
    }

    fn open(&mut self, events: Vec<EventId>, function: Function) {
        (self.events, self.wanted) = (events, Wanted::Function(function, None));
        self.task.invalidate();
    }

    fn step(&mut self, step: isize, shell: &mut Shell) {
        let (others, position) = self.others();
        let index = self.last_choice.or(position).map_or(Some(0), |position| position.checked_add_signed(step));
        let Some(&(events, subject)) = index.and_then(|index| others.get(index)) else {
            return shell.say(if step > 0 { "This is the last function" } else { "This is the first function" });
        };
        self.open(events.into(), subject.function.clone());
        self.last_choice = index;
    }

    fn choose_function(&mut self, shell: &mut Shell) {
        let (others, position) = self.others();
        let share = |subject: &Subject| format!("{:.2}%", percent(subject.costs[0].period, subject.totals[0].period));
        let items = others.iter().map(|(_, subject)| (subject.function.name.to_string(), share(subject))).collect();
        let others =
            Vec::from_iter(others.into_iter().map(|(events, subject)| (events.to_vec(), subject.function.clone())));
        let take = move |code: &mut Self, index: usize, _: &mut Shell| {
            code.open(others[index].0.clone(), others[index].1.clone())
        };
        shell.overlay = Some(Overlay::choose_one("Functions", items, position.unwrap_or(0), reply(take)));
    }

    fn show_whole(&mut self, shell: &mut Shell) {
        if let Some((listing, index)) = self.selected_instruction() {
            let function = describe(&listing.snapshot.scope(Wording::default()), &listing.annotation.subject.function);
            let (line, place) = (listing.text(self.cursor.at(), &self.looks), listing.place(index, true));
            shell.show("In full", format!("{function}\n{}\n{}", line.trim(), place.unwrap_or_default()));
        }
    }

    fn print(&mut self, shell: &mut Shell) {
        let Some(Listing { snapshot, annotation, .. }) = &self.listing else { return };
        let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let stem = String::from_iter(annotation.subject.function.name.chars().map(safe).take(100));
        let name = move |number| {
            if number == 0 { format!("{stem}.annotation") } else { format!("{stem}.annotation.{number}") }
        };
        let (snapshot, annotations, settings) = (snapshot.clone(), [annotation.clone()], shell.document.code.clone());
        let (events, style) = (self.events.clone(), self.looks.style.clone());
        shell.save(name, move |out| {
            annotate::print(&snapshot.scope(Wording::default()), &events, &annotations, &settings.sources, &style, out)
        });
    }
}

fn is_same(a: &Function, b: &Function) -> bool {
    (a.file, a.start, a.jit_function) == (b.file, b.start, b.jit_function)
}

/// All that is known of a function, on several lines.
pub fn describe(scope: &Scope, function: &Function) -> String {
    let mut text =
        format!("{}\n\nFile: {}\n", escape(&function.name), escape(scope.profile.files[function.file].path()));
    match function.kind {
        FunctionKind::Inlined => text += "It was inlined into other functions.\n",
        FunctionKind::Symbol | FunctionKind::Nameless => {
            text += &format!("Address: {:#x}, {} bytes\n", function.start, grouped(function.size));
        }
        FunctionKind::Address | FunctionKind::Mark => {}
    }
    if function.raw_name != function.name {
        text += &format!("Symbol: {}\n", escape(&function.raw_name));
    }
    text
}

impl Screen for Code {
    fn update(&mut self, shell: &mut Shell) {
        match (self.task.finished(), &self.listing) {
            (Some(Ok(loaded)), _) if self.task.is_awaited() && self.listing.is_some() => drop(loaded),
            (Some(Ok(loaded)), _) => {
                self.last_choice = None;
                self.show(loaded);
            }
            (Some(Err(error)), None) => shell.fail(error, false),
            (Some(Err(error)), Some(Listing { annotation, subjects, .. })) => {
                shell.warn(format_args!("{error:#}"));
                self.wanted = Wanted::Function(annotation.subject.function.clone(), None);
                self.events = subjects.events().into();
            }
            (None, _) => {}
        }
        if self.task.is_due(shell) && shell.request.is_none() {
            let Document { source, code, .. } = &*shell.document;
            let (needs, detail) = shell.document.demands(&self.filter);
            let request = Request {
                wanted: self.wanted.clone(),
                source: source.clone(),
                settings: code.clone(),
                annotator: Annotator { types: self.looks.types, ..code.annotator.clone() },
                needs: Needs { addresses: self.looks.virtual_addresses, ..needs },
                detail,
                filter: self.filter.clone(),
                events: self.events.clone(),
            };
            self.task.start(shell, move || request.run());
        }
    }

    fn is_awaited(&self) -> bool {
        self.task.is_awaited()
    }

    fn is_working(&self) -> bool {
        self.task.is_running()
    }

    fn heading(&self, _: &Shell) -> Heading {
        let modes = vec![(percent_type_name(self.looks.style.percent_type), "p")];
        let mut heading = Heading { kind: "annotate", modes, ..Heading::default() };
        let Some(Listing { snapshot, annotation, subjects, .. }) = &self.listing else { return heading };
        let Subject { function, costs, totals, .. } = &annotation.subject;
        heading.modes.insert(0, (snapshot.profile.files[function.file].name().into(), "w"));
        let detail = self.selected_instruction().map(|(listing, index)| {
            let (address, samples) = (annotation.instructions()[index].address.0, annotation.costs(index)[0].samples);
            let place = listing.place(index, false).map(|place| format!(" · {place}")).unwrap_or_default();
            format!("{address:#x}{place} · {}", counted(samples, "sample"))
        });
        Heading {
            subject: Some(function.name.to_string()),
            tabs: vec![(events_label(&snapshot.profile.header, subjects.events()), true)],
            total: format!(
                "{:.2}% of all · {}",
                percent(costs[0].period, totals[0].period),
                counted(costs[0].samples, "sample")
            ),
            detail: detail.unwrap_or_default(),
            ..heading
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, _: &Shell) -> bool {
        let (Some(listing), looks) = (&self.listing, &self.looks) else { return false };
        let painter = Painter::new(listing, looks, &self.sought, self.cursor.at(), area.width.into());
        painter.draw_header(&mut canvas.pen(area, 0));
        let heat = |rows: std::ops::Range<usize>| {
            let hottest = listing.hottest.iter().find(|&&index| rows.contains(&listing.row_of(index, looks)));
            hottest.map_or(0.0, |&index| listing.heat(listing.annotation.costs(index), looks))
        };
        self.cursor.draw(canvas, below_header(area), heat, |pen, row| painter.draw_row(pen, row));
        true
    }

    fn press(&mut self, key: &str, shell: &mut Shell) -> bool {
        self.cursor.press(key) || Binding::find(BINDINGS, key).map(|binding| (binding.run)(self, shell)).is_some()
    }

    fn click(&mut self, target: Target, shell: &mut Shell) {
        match target {
            Target::Item(row) if row == self.cursor.at() => self.follow(shell),
            Target::Item(row) | Target::Scroll(row) => self.cursor.leap(row),
            _ => {}
        }
    }

    fn legend(&self, _: &Shell) -> Vec<Legend> {
        BINDINGS.iter().map(Binding::legend).collect()
    }
}
