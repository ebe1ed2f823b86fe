//! An annotated function, made ready to draw, and the look of its lines.

use foldhash::HashMap;
use perfx_binary::ElfAddress;
use perfx_binary::instructions::{Flow, TokenKind};
use perfx_profile::query::{Annotation, Line, Spot, Subjects, Wording, find_part};
use perfx_profile::{Cost, Snapshot};
use ratatui::style::Style as Look;

use super::arrows::{Arrows, Jump};
use crate::annotate::{ALIGNED_BYTES, Form, OffsetLevel, Page, Row, Style, Words, flow_mark, path_text};
use crate::source::Sources;
use crate::tui::canvas::Pen;
use crate::tui::theme;
use crate::tui::words::figure;

/// How far from the start of an instruction its field is named.
const DATA_COLUMN: usize = 28;
const BAR_WIDTH: usize = 6;
/// From this width on there is room for bars, and for all lanes of arrows.
const WIDE: usize = 110;
const LANES_WHERE_NARROW: usize = 3;

/// How code looks on a screen, beyond how it looks in print.
#[derive(Clone)]
pub struct Looks {
    pub style: Style,
    pub arrows: bool,
    pub line_numbers: bool,
    /// Name each instruction's source line.
    pub places: bool,
    /// Name the field that each instruction touches.
    pub types: bool,
    /// Show addresses as they were at run time.
    pub virtual_addresses: bool,
}

pub struct Listing {
    pub snapshot: Snapshot,
    pub subjects: Subjects,
    pub annotation: Annotation,
    /// Without source lines, and with them.
    pages: [Page; 2],
    /// By page, then instruction, its row.
    rows_of: [Vec<usize>; 2],
    arrows: Arrows,
    line_costs: HashMap<Line, Vec<Cost>>,
    /// The instructions that have samples, hottest first.
    pub hottest: Vec<usize>,
}

impl Listing {
    pub fn new(snapshot: Snapshot, subjects: Subjects, annotation: Annotation, sources: &Sources) -> Self {
        let scope = snapshot.scope(Wording::default());
        let pages = [None, Some(sources)].map(|sources| Page::new(&scope, &annotation, sources));
        let instructions = |page: &Page| {
            Vec::from_iter((0..page.rows().len()).filter(|&row| matches!(page.rows()[row], Row::Instruction(_))))
        };
        let jumps =
            annotation.facts.iter().enumerate().filter_map(|(from, facts)| Some(Jump { from, to: facts.jump? }));
        let of_line = |(spot, costs)| if let Spot::Line(line) = spot { Some((line, costs)) } else { None };
        Self {
            rows_of: pages.each_ref().map(instructions),
            pages,
            arrows: Arrows::new(jumps.collect()),
            line_costs: annotation.summary(Default::default()).into_iter().filter_map(of_line).collect(),
            hottest: annotation.hottest(),
            snapshot,
            subjects,
            annotation,
        }
    }

    pub fn page(&self, has_source: bool) -> &Page {
        &self.pages[usize::from(has_source)]
    }

    /// The row of an instruction.
    pub fn row_of(&self, instruction: usize, looks: &Looks) -> usize {
        self.rows_of[usize::from(looks.style.source)].get(instruction).copied().unwrap_or(0)
    }

    /// The instruction at a row, or the first below it.
    pub fn instruction_at(&self, row: usize, looks: &Looks) -> usize {
        self.rows_of[usize::from(looks.style.source)].partition_point(|&other| other < row)
    }

    /// The greatest share that any event has in some costs.
    pub fn heat(&self, costs: &[Cost], looks: &Looks) -> f64 {
        let share = |(event, &cost)| self.annotation.percent(cost, event, looks.style.percent_type);
        costs.iter().enumerate().map(share).fold(0.0, f64::max)
    }

    /// What is taken from each address that is shown.
    fn origin(&self, looks: &Looks) -> u64 {
        let (subject, style) = (&self.annotation.subject, &looks.style);
        match subject.virtual_address(ElfAddress(0)) {
            Some(bias) if looks.virtual_addresses => bias.wrapping_neg(),
            _ => style.origin(&subject.function),
        }
    }

    /// The text of a row, for a search.
    pub fn text(&self, row: usize, looks: &Looks) -> String {
        let page = self.page(looks.style.source);
        match page.rows()[row] {
            Row::Source(line) => page.text(line).unwrap_or_default().into(),
            Row::Instruction(index) => {
                Words::new(&self.annotation, index, looks.style.form, self.origin(looks)).parts().concat()
            }
        }
    }

    /// An instruction's file and line.
    pub fn place(&self, instruction: usize, full_path: bool) -> Option<String> {
        let line = self.annotation.facts.get(instruction)?.line?;
        Some(format!("{}:{}", path_text(&self.annotation, line, full_path), line.number))
    }
}

/// Draws the rows of one frame.
pub struct Painter<'a> {
    listing: &'a Listing,
    looks: &'a Looks,
    sought: &'a str,
    selected_jump: Option<Jump>,
    origin: u64,
    is_wide: bool,
    figure_width: usize,
    address_width: usize,
}

impl<'a> Painter<'a> {
    pub fn new(listing: &'a Listing, looks: &'a Looks, sought: &'a str, selected: usize, width: usize) -> Self {
        let (annotation, origin) = (&listing.annotation, listing.origin(looks));
        let selected_jump = match listing.page(looks.style.source).rows().get(selected) {
            Some(&Row::Instruction(from)) => annotation.facts[from].jump.map(|to| Jump { from, to }),
            _ => None,
        };
        let widths = annotation.subject.costs.iter().map(|&cost| figure(looks.style.figure, cost, 100.0).len());
        let figure_width = widths.fold(looks.style.figure.title().len(), usize::max);
        let last = annotation.instructions().last().map_or(0, |last| last.address.0.wrapping_sub(origin));
        let address_width = format!("{last:x}").len();
        Self { listing, looks, sought, selected_jump, origin, is_wide: width >= WIDE, figure_width, address_width }
    }

    fn figures_width(&self) -> usize {
        (self.figure_width + 1) * self.listing.annotation.subject.costs.len()
    }

    fn margin(&self) -> usize {
        self.figures_width() + 1 + if self.is_wide { BAR_WIDTH + 1 } else { 0 }
    }

    pub fn draw_header(&self, pen: &mut Pen) {
        pen.right(self.looks.style.figure.title(), self.figures_width(), theme::STRONG).tab(self.margin() + 1);
        let Some((path, trouble)) = self.listing.page(true).main_file() else {
            pen.put("no source lines; build with -g, or install the debug file", theme::FAINT);
            return;
        };
        let trouble = trouble.map(|trouble| format!(" {trouble}")).unwrap_or_default();
        pen.name(path, pen.room().saturating_sub(trouble.len()), theme::SOURCE).put(&trouble, theme::WARNING);
    }

    pub fn draw_row(&self, pen: &mut Pen, row: usize) {
        let kind = self.listing.page(self.looks.style.source).rows()[row];
        if let Row::Instruction(index) = kind {
            self.draw_figures(pen, self.listing.annotation.costs(index));
        }
        pen.tab(self.margin());
        if self.looks.arrows {
            let (room, is_above) =
                (if self.is_wide { usize::MAX } else { LANES_WHERE_NARROW }, matches!(kind, Row::Source(_)));
            self.listing.arrows.draw(
                pen,
                room,
                self.listing.instruction_at(row, self.looks),
                is_above,
                self.selected_jump,
            );
        }
        match kind {
            Row::Source(line) => self.draw_source(pen.skip(1), line),
            Row::Instruction(index) => self.draw_instruction(pen.skip(1), index),
        }
    }

    fn draw_figures(&self, pen: &mut Pen, costs: &[Cost]) {
        if costs.iter().all(|cost| cost.samples == 0) {
            return;
        }
        for (event, &cost) in costs.iter().enumerate() {
            let share = self.listing.annotation.percent(cost, event, self.looks.style.percent_type);
            pen.right(&figure(self.looks.style.figure, cost, share), self.figure_width + 1, theme::heat(share));
        }
        let heat = self.listing.heat(costs, self.looks);
        pen.skip(1).bar(heat, if self.is_wide { BAR_WIDTH } else { 0 }, theme::heat(heat.max(0.5)));
    }

    fn draw_source(&self, pen: &mut Pen, line: Line) {
        let page = self.listing.page(true);
        let heat = self.listing.line_costs.get(&line).map_or(0.0, |costs| self.listing.heat(costs, self.looks));
        let (text, file) = (page.text(line), page.file_to_name(line, self.looks.style.full_paths));
        if self.looks.line_numbers || text.is_none() {
            let file = file.map(|file| format!("{file}:")).unwrap_or_default();
            pen.put(&format!("{file}{}", line.number), theme::FAINT).skip(1);
        }
        let look = if heat >= 0.5 { theme::heat(heat) } else { theme::SOURCE };
        pen.with_match(&text.unwrap_or_default().trim_start().replace('\t', " "), look, self.sought);
        if heat > 0.0 {
            pen.skip(1).at_end(&format!("line {heat:.2}% "), theme::FAINT);
        }
    }

    fn draw_instruction(&self, pen: &mut Pen, index: usize) {
        let (annotation, style) = (&self.listing.annotation, &self.looks.style);
        self.draw_address(pen, index);
        if style.bytes {
            let bytes = annotation.listing.bytes(&annotation.instructions()[index]);
            let bytes = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x} ")));
            pen.put(&format!("{bytes:0$}", 3 * ALIGNED_BYTES), theme::FAINT);
        }
        let (words, start) = (Words::new(annotation, index, style.form, self.origin), pen.at());
        let (whole, heat) = (words.parts().concat(), self.listing.heat(annotation.costs(index), self.looks));
        if !self.sought.is_empty() && find_part(&whole, self.sought).is_some() {
            pen.with_match(&whole, theme::PLAIN, self.sought);
        } else {
            for (kind, text) in words.tokens() {
                match kind {
                    Some(kind) => pen.put(text, token_look(kind, heat)),
                    None => pen.name(text, pen.room(), theme::NAME),
                };
            }
        }
        if let Some(data) = &annotation.facts[index].data {
            pen.skip(1).tab(start + DATA_COLUMN).put("# ", theme::FAINT);
            pen.name(data, pen.room(), theme::REGISTER);
        }
        if let Some(place) = self.listing.place(index, style.full_paths).filter(|_| self.looks.places) {
            pen.skip(1).at_end(&format!("{place} "), theme::FAINT);
        }
    }

    /// The address where it matters, and an arrow for where control goes.
    fn draw_address(&self, pen: &mut Pen, index: usize) {
        let (annotation, style) = (&self.listing.annotation, &self.looks.style);
        let (instruction, facts) = (&annotation.instructions()[index], &annotation.facts[index]);
        if style.jump_counts {
            let count = if facts.jumps_here > 0 { facts.jumps_here.to_string() } else { String::new() };
            pen.right(&count, 3, theme::ACCENT).skip(1);
        }
        let is_shown = OffsetLevel::of(annotation, index) <= style.offset_level
            || style.form == Form::Full
            || self.looks.virtual_addresses;
        let address =
            if is_shown { format!("{:x}:", instruction.address.0.wrapping_sub(self.origin)) } else { String::new() };
        pen.right(&address, self.address_width + 1, if facts.jumps_here > 0 { theme::NAME } else { theme::FAINT });
        pen.skip(1).put(
            flow_mark(annotation, index),
            if instruction.flow == Flow::Jump { theme::FAINT } else { theme::ACCENT },
        );
    }
}

fn token_look(kind: TokenKind, heat: f64) -> Look {
    match kind {
        TokenKind::Mnemonic if heat >= 0.5 => theme::heat(heat).patch(theme::STRONG),
        TokenKind::Mnemonic | TokenKind::Keyword | TokenKind::Plain => theme::PLAIN,
        TokenKind::Register => theme::REGISTER,
        TokenKind::Number => theme::NUMBER,
    }
}
