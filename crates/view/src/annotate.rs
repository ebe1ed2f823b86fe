//! Annotated functions as text, in the layouts of `annotate --stdio` and `--stdio2`.
//!
//! A [`Page`] puts an annotation's instructions and source lines in order, and [`Words`] word an instruction. Both
//! serve any screen that shows code.

mod page;
mod printer;
mod words;

use std::io::{self, Write};

pub(crate) use page::path_text;
pub use page::{Page, Row};
use perfx_binary::instructions::Flow;
use perfx_data::EventId;
use perfx_profile::parallel::{Workers, in_order};
use perfx_profile::query::{Annotation, PercentType, Scope};
use perfx_profile::{Cost, Function, FunctionKind};
use printer::Printer;
pub(crate) use words::flow_mark;
pub use words::{Form, Words};

use crate::source::Sources;
use crate::text::{Text, heat_color};

/// Encodings of up to this many bytes line up.
pub(crate) const ALIGNED_BYTES: usize = 8;

/// What the columns hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Figure {
    /// Percentages.
    #[default]
    Percent,
    /// Numbers of samples.
    Samples,
    /// Numbers of events.
    Period,
}

impl Figure {
    /// The one that a screen shows after it.
    pub fn next(self) -> Self {
        match self {
            Self::Percent => Self::Period,
            Self::Period => Self::Samples,
            Self::Samples => Self::Percent,
        }
    }

    /// Appends a cost, which has this share, in at least `width` characters and in the colour of its heat.
    #[inline]
    pub(crate) fn write(self, cost: Cost, share: f64, width: usize, color: bool, out: &mut Vec<u8>) {
        let (on, off) = heat_color(share, color);
        match self {
            Self::Percent => out.text(on).hundredths(share, width),
            Self::Samples => out.text(on).number(cost.samples, width, b' '),
            Self::Period => out.text(on).number(cost.period, width, b' '),
        };
        out.text(off);
    }

    /// The title of the columns.
    pub fn title(self) -> &'static str {
        match self {
            Self::Percent => "Percent",
            Self::Samples => "Samples",
            Self::Period => "Period",
        }
    }
}

/// Which instructions show their address in the short form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OffsetLevel {
    /// Those that are jumped to.
    #[default]
    Targets,
    /// Calls too.
    Calls,
    /// All.
    All,
}

impl OffsetLevel {
    /// The first level at which an instruction shows its address.
    pub fn of(annotation: &Annotation, index: usize) -> Self {
        match annotation.instructions()[index].flow {
            _ if annotation.facts[index].jumps_here > 0 => Self::Targets,
            Flow::Call => Self::Calls,
            _ => Self::All,
        }
    }
}

/// How annotations look.
#[derive(Clone, Debug, Default)]
pub struct Style {
    /// The layout: `--stdio` has the full form, and `--stdio2` the short one.
    pub form: Form,
    /// What the columns hold.
    pub figure: Figure,
    /// What percentages are shares of.
    pub percent_type: PercentType,
    /// Put source lines between the instructions.
    pub source: bool,
    /// Start with the hottest lines, and name the lines of hot instructions.
    pub summary: bool,
    /// Show each instruction's bytes.
    pub bytes: bool,
    /// Show the paths of programs and sources.
    pub full_paths: bool,
    /// Use colours.
    pub color: bool,
    /// In the short form, which instructions show their address.
    pub offset_level: OffsetLevel,
    /// In the short form, show addresses in place of offsets into the function.
    pub addresses: bool,
    /// In the short form, show how many jumps lead to each instruction.
    pub jump_counts: bool,
}

impl Style {
    /// What is taken from each address of a function that is shown.
    pub(crate) fn origin(&self, function: &Function) -> u64 {
        let has_offsets = self.form == Form::Short && !self.addresses && function.kind != FunctionKind::Address;
        if has_offsets { function.start } else { 0 }
    }
}

/// What `--percent-type` calls a kind of percentage, with a space for its dash.
pub fn percent_type_name(PercentType { global, hits }: PercentType) -> String {
    format!("{} {}", if global { "global" } else { "local" }, if hits { "hits" } else { "period" })
}

/// Prints annotations of these events, in order.
pub fn print(
    scope: &Scope,
    events: &[EventId],
    annotations: &[Annotation],
    sources: &Sources,
    style: &Style,
    out: &mut (dyn Write + Send),
) -> io::Result<()> {
    let format = |index: usize, text: &mut Vec<u8>| {
        text.clear();
        let annotation = &annotations[index];
        let page = Page::new(scope, annotation, style.source.then_some(sources));
        Printer::new(scope, events, annotation, &page, style).print(text);
    };
    in_order(annotations.len(), &Workers::default(), format, |text| out.write_all(text))
}
