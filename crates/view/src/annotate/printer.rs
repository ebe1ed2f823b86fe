//! One annotation as text.

use perfx_binary::instructions::TokenKind;
use perfx_data::{AttrFlags, EventId};
use perfx_profile::query::{Annotation, Line, Scope, Spot};
use perfx_profile::{CodeFile, Cost};

use super::page::path_text;
use super::{ALIGNED_BYTES, Figure, Form, OffsetLevel, Page, Row, Style, Words, flow_mark, percent_type_name};
use crate::report::{events_name, events_title, short_count};
use crate::text::{Text, escape, heat_color, hex16};

/// The percentage above which `-l` names a line.
const NOTABLE: f64 = 0.5;

pub struct Printer<'a> {
    scope: &'a Scope<'a>,
    events: &'a [EventId],
    annotation: &'a Annotation,
    page: &'a Page,
    style: &'a Style,
    file: &'a CodeFile,
    /// Of one event's figure.
    figure_width: usize,
    /// What is taken from each address that is shown.
    origin: u64,
    address_width: usize,
}

impl<'a> Printer<'a> {
    pub fn new(
        scope: &'a Scope,
        events: &'a [EventId],
        annotation: &'a Annotation,
        page: &'a Page,
        style: &'a Style,
    ) -> Self {
        let function = &annotation.subject.function;
        let origin = style.origin(function);
        let last = annotation.instructions().last().map_or(0, |last| last.address.0.wrapping_sub(origin));
        let widest = |of: fn(&Cost) -> u64| {
            let all = (0..annotation.facts.len()).flat_map(|index| annotation.costs(index));
            all.map(of).max().unwrap_or(0).max(1).ilog10() as usize + 1
        };
        let figure_width = match style.figure {
            Figure::Percent => 7,
            Figure::Samples => widest(|cost| cost.samples).max(7),
            Figure::Period => widest(|cost| cost.period).max(11),
        };
        let (file, address_width) = (&scope.profile.files[function.file], last.max(1).ilog(16) as usize + 1);
        Self { scope, events, annotation, page, style, file, figure_width, origin, address_width }
    }

    pub fn print(&self, out: &mut Vec<u8>) {
        if self.style.summary {
            self.summary(out);
        }
        match self.style.form {
            Form::Full => self.full_heading(out),
            Form::Short => self.short_heading(out),
        }
        let function = &self.annotation.subject.function;
        out.format(format_args!("{:016x} <{}>:\n", function.start, escape(&function.name)));
        if let Some((path, trouble)) = self.page.main_file() {
            self.margin(out).text("     ").text(path);
            out.format(format_args!("{}\n", trouble.map_or(":".into(), |trouble| format!(" {trouble}"))));
        }
        for &row in self.page.rows() {
            match row {
                Row::Source(line) => self.source(line, out),
                Row::Instruction(index) => self.instruction(index, out),
            }
            out.push(b'\n');
        }
    }

    fn columns_width(&self) -> usize {
        (self.figure_width + 1) * self.events.len()
    }

    fn percent(&self, costs: &[Cost], event: usize) -> f64 {
        self.annotation.percent(costs[event], event, self.style.percent_type)
    }

    fn is_notable(&self, costs: &[Cost]) -> bool {
        (0..costs.len()).any(|event| self.percent(costs, event) > NOTABLE)
    }

    fn summary(&self, out: &mut Vec<u8>) {
        out.format(format_args!("\nSorted summary for file {}\n", escape(self.file.path())));
        out.repeated(b'-', 46).text("\n\n");
        let mut summary = self.annotation.summary(self.style.percent_type);
        summary.retain(|(_, costs)| self.is_notable(costs));
        if summary.is_empty() {
            out.format(format_args!(" No line has over {NOTABLE}%\n"));
        }
        for (spot, costs) in summary {
            for event in 0..costs.len() {
                let percent = self.percent(&costs, event);
                let (on, off) = heat_color(percent, self.style.color);
                out.text(" ").text(on).hundredths(percent, 7).text(off);
            }
            self.spot(spot, out.text(" ")).text("\n");
        }
    }

    fn spot<'o>(&self, spot: Spot, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        match spot {
            Spot::Line(line) => {
                out.format(format_args!("{}:{}", path_text(self.annotation, line, self.style.full_paths), line.number))
            }
            Spot::Address(address) => out.format(format_args!("{}[{:x}]", escape(self.file.name()), address.0)),
        }
    }

    fn full_heading(&self, out: &mut Vec<u8>) {
        let file = escape(if self.style.full_paths { self.file.path() } else { self.file.name() });
        let heading = format!(
            " {:width$}|\tSource code & Disassembly of {file} for {} ({} samples, percent: {})\n",
            self.style.figure.title(),
            events_name(&self.scope.profile.header, self.events),
            self.annotation.subject.costs[0].samples,
            percent_type_name(self.style.percent_type),
            width = self.columns_width(),
        );
        out.text(&heading).repeated(b'-', heading.len() + 2).text("\n");
        self.margin(out).pop();
        self.margin(out.text("\n")).text("     ");
    }

    fn short_heading(&self, out: &mut Vec<u8>) {
        let (header, subject) = (&self.scope.profile.header, &self.annotation.subject);
        let mut all = Cost::default();
        subject.costs.iter().for_each(|&cost| all += cost);
        out.format(format_args!("Samples: {} of {}, ", short_count(all.samples), events_title(header, self.events)));
        let attr = header.event(self.events[0]).attr();
        if attr.flags.contains(AttrFlags::FREQ) {
            out.format(format_args!("{} Hz, ", attr.sample_period));
        }
        let percent_type = percent_type_name(self.style.percent_type);
        out.format(format_args!("Event count (approx.): {}, [percent: {percent_type}]\n", all.period));
        out.format(format_args!("{}() {}\n", escape(&subject.function.name), escape(self.file.path())));
        out.left(self.style.figure.title(), self.columns_width()).text("      ");
    }

    /// Starts a row that has no figures.
    fn margin<'o>(&self, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        out.repeated(b' ', self.columns_width()).text(if self.style.form == Form::Full { " : " } else { " " })
    }

    fn source(&self, line: Line, out: &mut Vec<u8>) {
        let start = self.margin(out).len();
        if let Some(file) = self.page.file_to_name(line, self.style.full_paths) {
            out.text(file).text(":");
        }
        let width = out.number(line.number, 0, b' ').len() - start;
        if let Some(text) = self.page.text(line) {
            out.repeated(b' ', 5usize.saturating_sub(width).max(1)).text(text.trim_start());
        }
    }

    fn instruction(&self, index: usize, out: &mut Vec<u8>) {
        let (instruction, costs) = (&self.annotation.instructions()[index], self.annotation.costs(index));
        self.figures(costs, out);
        let digits = &hex16(instruction.address.0.wrapping_sub(self.origin))[16 - self.address_width..];
        match self.style.form {
            Form::Full => out.text(" :   ").extend(digits.iter().chain(b":   ")),
            Form::Short => self.short_address(index, digits, out),
        }
        if self.style.bytes {
            let bytes = self.annotation.listing.bytes(instruction);
            bytes.iter().for_each(|byte| _ = out.format(format_args!("{byte:02x} ")));
            out.repeated(b' ', 3 * ALIGNED_BYTES.saturating_sub(bytes.len()));
        }
        let words = Words::new(self.annotation, index, self.style.form, self.origin);
        if self.style.color {
            words.tokens().into_iter().for_each(|(kind, text)| colored(kind, text, out));
        } else {
            words.parts().into_iter().for_each(|part| _ = out.text(part));
        }
        if let Some(data) = &self.annotation.facts[index].data {
            out.text("\t\t# data-type: ").text(&escape(data));
        }
        if self.style.summary && self.is_notable(costs) {
            self.spot(self.annotation.spot(index), out.text(" // "));
        }
    }

    fn figures(&self, costs: &[Cost], out: &mut Vec<u8>) {
        let is_full = self.style.form == Form::Full;
        if !is_full && costs.iter().all(|cost| cost.samples == 0) {
            out.repeated(b' ', self.columns_width());
            return;
        }
        for (event, &cost) in costs.iter().enumerate() {
            let (share, out) = (self.percent(costs, event), out.repeated(b' ', is_full.into()));
            self.style.figure.write(cost, share, self.figure_width, self.style.color, out);
            out.repeated(b' ', (!is_full).into());
        }
    }

    /// The address where it matters, and an arrow for where control goes.
    fn short_address(&self, index: usize, digits: &[u8], out: &mut Vec<u8>) {
        match self.annotation.facts[index].jumps_here {
            _ if !self.style.jump_counts => {}
            0 => _ = out.text("   "),
            count => _ = out.number(count, 3, b' '),
        }
        if OffsetLevel::of(self.annotation, index) <= self.style.offset_level {
            out.text(" ").extend(digits.iter().chain(b": "));
        } else {
            out.repeated(b' ', digits.len() + 3);
        }
        out.text(flow_mark(self.annotation, index));
    }
}

fn colored(kind: Option<TokenKind>, text: &str, out: &mut Vec<u8>) {
    let color = match kind {
        Some(TokenKind::Mnemonic) => "\x1b[1m",
        Some(TokenKind::Register) => "\x1b[36m",
        Some(TokenKind::Number) => "\x1b[35m",
        Some(TokenKind::Keyword | TokenKind::Plain) => "",
        None => "\x1b[33m",
    };
    out.text(color).text(text).text(if color.is_empty() { "" } else { "\x1b[m" });
}
