//! The layouts of hot types as text, and why some samples have no type.

use perfx_profile::query::{HotType, LayoutLine, Outcome, Part, Scope, Traffic, TypeProfile};
use perfx_profile::{Cost, Reason};

use crate::annotate::{Figure, Style};
use crate::report::events_name;
use crate::text::{Text, escape, percent};

/// The comment on a table of types whose samples were taken late.
pub const LOOKS_BACK: &str =
    "# Samples land after the instruction that caused them, so types are those of the one before.\n";

/// How many instructions are listed for a field.
const MOST_USES: usize = 5;
/// Of one figure.
const WIDTH: usize = 8;
/// Of one figure that counts events.
const PERIOD_WIDTH: usize = 13;

/// A line of a layout as it would be declared, without its indentation.
pub fn declaration(line: &LayoutLine) -> String {
    let bytes = if line.size == 1 { "1 byte".into() } else { format!("{} bytes", line.size) };
    match &line.part {
        Part::Member { type_name, name, bits, is_open } => {
            // The lengths of an array follow its name.
            let is_array = type_name.ends_with(']') && !type_name.contains("&[") && !type_name.contains(" [");
            let element = type_name.trim_end_matches(|c: char| is_array && (c.is_ascii_digit() || "[]".contains(c)));
            let end = type_name[element.len()..].find('[').map_or(type_name.len(), |at| element.len() + at);
            let (type_name, lengths) = type_name.split_at(end);
            let width = bits.as_ref().map(|bits| format!(":{}", bits.len())).unwrap_or_default();
            let (space, ending) = (if name.is_empty() { "" } else { " " }, if *is_open { " {" } else { ";" });
            format!("{}{space}{}{lengths}{width}{ending}", escape(type_name), escape(name))
        }
        Part::End => "};".into(),
        Part::Hole => format!("/* hole of {bytes} */"),
        Part::Padding => format!("/* padding of {bytes} */"),
        Part::CacheLine(number) => format!("/* --- cache line {number} --- */"),
    }
}

/// One type, with the cost of each member.
pub fn layout(scope: &Scope, profile: &TypeProfile, hot: &HotType, style: &Style) -> Vec<u8> {
    let mut out = Vec::new();
    let (name, file) = (escape(hot.known.name()), escape(scope.profile.files[hot.known.file].path()));
    let samples: u64 = hot.traffic.iter().map(|traffic| traffic.total().samples).sum();
    out.format(format_args!("Annotate type: '{name}' in {file} ({samples} samples):\n"));
    for (index, &event) in profile.events.iter().enumerate().filter(|_| profile.events.len() > 1) {
        out.format(format_args!(" event[{index}] = {}\n", events_name(&scope.profile.header, &[event])));
    }
    let columns = Columns::new(profile, hot, style);
    columns.titles(out.repeated(b'=', 76).text("\n")).text("    offset       size  field\n");
    for line in hot.layout(scope) {
        columns.figures(&line.traffic, &mut out);
        let hex = |number: u64| if number == 0 { "0".into() } else { format!("{number:#x}") };
        let (offset, size) = match line.part {
            Part::End => Default::default(),
            Part::CacheLine(_) => (hex(line.offset), String::new()),
            _ => (hex(line.offset), hex(line.size)),
        };
        out.right(&offset, 10).right(&size, 11).repeated(b' ', 2 + 4 * line.depth).text(&declaration(&line)).text("\n");
    }
    out.push(b'\n');
    out
}

/// For each field of a type that has samples, the hottest instructions that touch it.
pub fn uses(scope: &Scope, profile: &TypeProfile, hot: &HotType, style: &Style) -> Vec<u8> {
    let (columns, mut out) = (Columns::new(profile, hot, style), Vec::new());
    columns.titles(&mut out).text(" code\n");
    for line in hot.layout(scope).iter().filter(|line| matches!(line.part, Part::Member { is_open: false, .. })) {
        let uses = hot.uses(scope, line);
        if !uses.is_empty() {
            columns.figures(&[], &mut out).format(format_args!(" {:#x} {}\n", line.offset, declaration(line)));
        }
        for found in uses.iter().take(MOST_USES) {
            let function = scope.names.function(found.function);
            let (name, offset) = (escape(&function.name), found.instruction.0.wrapping_sub(function.start));
            columns.figures(&found.traffic, &mut out).format(format_args!("     {name}+{offset:#x}\n"));
        }
    }
    out.push(b'\n');
    out
}

/// Three for each event: all samples, reads and writes.
struct Columns<'a> {
    style: &'a Style,
    /// By event, what percentages are shares of.
    totals: Vec<Cost>,
    width: usize,
}

impl<'a> Columns<'a> {
    fn new(profile: &TypeProfile, hot: &HotType, style: &'a Style) -> Self {
        let own = || hot.traffic.iter().map(|traffic| traffic.total()).collect();
        let totals = if style.percent_type.global { profile.totals.clone() } else { own() };
        Self { style, totals, width: if style.figure == Figure::Period { PERIOD_WIDTH } else { WIDTH } }
    }

    fn titles<'o>(&self, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        let all = self.style.figure.title();
        let titles = self.totals.iter().flat_map(|_| [all, "Reads", "Writes"]);
        titles.fold(out, |out, title| out.right(title, self.width).text(" "))
    }

    /// Without any traffic, the columns stay blank.
    fn figures<'o>(&self, traffic: &[Traffic], out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        let Self { style, width, .. } = *self;
        for (traffic, &total) in traffic.iter().zip(&self.totals) {
            for cost in [traffic.total(), traffic.reads, traffic.writes] {
                style.figure.write(cost, style.percent_type.share(cost, total), width, style.color, out);
                out.text(" ");
            }
        }
        out.repeated(b' ', (self.totals.len() - traffic.len()) * 3 * (width + 1))
    }
}

/// What an outcome means, and for a missing answer what can be done.
pub fn explanation(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Typed => "have a type",
        Outcome::Stack => "touch stack that belongs to no variable",
        Outcome::NoMemory => "touch no memory",
        Outcome::Unknown(Reason::NoCode) => {
            "are in generated code, or their file was not found (kernel: try --vmlinux)"
        }
        Outcome::Unknown(Reason::Architecture) => "are in code that is neither x86-64 nor arm64",
        Outcome::Unknown(Reason::NoFunction) => "are outside any function that can be decoded",
        Outcome::Unknown(Reason::NoDebugInfo) => {
            "are in code without DWARF (build with -g, or install its debug files)"
        }
        Outcome::Unknown(Reason::JumpTarget) => "landed where several paths meet (a precise event would tell which)",
        Outcome::Unknown(Reason::NoType) => "go through a pointer that no variable or earlier load gives a type",
        Outcome::Unknown(Reason::Misfit) => "do not fit their pointer's type, as after a cast",
        Outcome::Unknown(Reason::Undefined) => "touch a type that DWARF only declares (Clang: try -fstandalone-debug)",
        Outcome::Unknown(Reason::Conflict) => "go through a pointer that has several types",
        Outcome::Unknown(Reason::Constant) => "read a literal, a jump table or a slot of the dynamic loader",
    }
}

/// How the samples came out.
pub fn statistics(profile: &TypeProfile) -> Vec<u8> {
    let count =
        |counts: fn(&Outcome) -> bool| profile.outcomes.iter().filter(|(it, _)| counts(it)).map(|(_, n)| n).sum();
    let (total, bad): (u64, u64) = (count(|_| true), count(|outcome| matches!(outcome, Outcome::Unknown(_))));
    let (ok, mut out) = (total - bad, Vec::new());
    out.text("Annotate data type stats:\n");
    out.format(format_args!(
        "total {total}, ok {ok} ({:.1}%), bad {bad} ({:.1}%)\n",
        percent(ok, total),
        percent(bad, total)
    ));
    out.repeated(b'-', 59).text("\n");
    for (&outcome, &samples) in &profile.outcomes {
        out.number(samples, 10, b' ').hundredths(percent(samples, total), 8).text("% : ");
        out.text(explanation(outcome)).text("\n");
    }
    out.push(b'\n');
    out
}
