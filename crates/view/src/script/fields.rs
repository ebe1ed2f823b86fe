//! The fields of `script -F`, and which of them each event prints.

use anyhow::{Result, bail};
use perfx_data::attr::kind;
use perfx_data::{Attr, Event, SampleType};

bitflags::bitflags! {
    /// What is printed of a sample. A flag's name in lower case is the field's.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Fields: u64 {
        /// The thread's name.
        const COMM = 1 << 0;
        /// The process id.
        const PID = 1 << 1;
        /// The thread id.
        const TID = 1 << 2;
        /// The CPU.
        const CPU = 1 << 3;
        /// The time.
        const TIME = 1 << 4;
        /// The period.
        const PERIOD = 1 << 5;
        /// The event's name.
        const EVENT = 1 << 6;
        /// The data address.
        const ADDR = 1 << 7;
        /// The sampled address, or the call chain.
        const IP = 1 << 8;
        /// The function at each address.
        const SYM = 1 << 9;
        /// The offset in that function.
        const SYMOFF = 1 << 10;
        /// The file at each address.
        const DSO = 1 << 11;
        /// That file, and the offset in it.
        const DSOFF = 1 << 12;
        /// The source line at each address.
        const SRCLINE = 1 << 13;
        /// The text of the sampled line.
        const SRCCODE = 1 << 14;
    }
}

impl Fields {
    /// The fields that describe an address.
    pub const PLACE: Self = Self::SYM.union(Self::SYMOFF).union(Self::DSO).union(Self::DSOFF).union(Self::SRCLINE);

    /// The fields that not every event can print, with what its samples must hold.
    const SOURCES: [(Self, SampleType); 6] = [
        (Self::PID, SampleType::TID),
        (Self::TID, SampleType::TID),
        (Self::CPU, SampleType::CPU),
        (Self::TIME, SampleType::TIME),
        (Self::ADDR, SampleType::ADDR),
        (Self::IP, SampleType::IP),
    ];

    /// The names of all fields.
    pub fn names() -> impl Iterator<Item = String> {
        Self::all().iter_names().map(|(name, _)| name.to_lowercase())
    }

    /// The field with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::from_name(&name.to_uppercase())
    }

    fn default_for(attr: &Attr) -> Self {
        let place = Self::IP | Self::SYM | Self::SYMOFF | Self::DSO;
        let common = Self::COMM | Self::TID | Self::CPU | Self::TIME | Self::EVENT;
        match EventClass::of(attr) {
            EventClass::Tracepoint if !attr.has_stacks() => common,
            EventClass::Tracepoint => common | place,
            EventClass::Raw => common | place | Self::PERIOD | Self::ADDR,
            _ => common | place | Self::PERIOD,
        }
    }
}

/// The kinds of event that can be given fields of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventClass {
    /// Generic hardware events.
    Hardware,
    /// The kernel's software events.
    Software,
    /// Tracepoints.
    Tracepoint,
    /// Events of one CPU model.
    Raw,
    /// Hardware breakpoints.
    Breakpoint,
    /// All others, which no prefix selects.
    Other,
}

impl EventClass {
    /// The prefixes that `-F` takes.
    pub const PREFIXES: [(&str, Self); 5] = [
        ("hw", Self::Hardware),
        ("sw", Self::Software),
        ("trace", Self::Tracepoint),
        ("raw", Self::Raw),
        ("break", Self::Breakpoint),
    ];

    fn of(attr: &Attr) -> Self {
        match attr.kind {
            kind::HARDWARE => Self::Hardware,
            kind::SOFTWARE => Self::Software,
            kind::TRACEPOINT => Self::Tracepoint,
            kind::RAW => Self::Raw,
            kind::BREAKPOINT => Self::Breakpoint,
            _ => Self::Other,
        }
    }
}

/// One `-F`.
#[derive(Clone, Copy, Debug, Default)]
pub struct FieldChoice {
    /// The events that it is for; all if `None`.
    pub class: Option<EventClass>,
    /// Whether it starts from nothing, in place of what was chosen before.
    pub replaces: bool,
    /// The fields to print.
    pub added: Fields,
    /// The fields not to print.
    pub removed: Fields,
}

/// The fields of each event, after the user's choices. A field that the user named must be in at least one event.
pub fn fields_of_events(events: &[Event], choices: &[FieldChoice]) -> Result<Vec<Fields>> {
    let (mut all, mut lacking) = (Vec::new(), Vec::new());
    let mut printable = Fields::empty();
    for event in events {
        let (attr, mut named) = (event.attr(), Fields::empty());
        let mut fields = Fields::default_for(attr);
        for choice in choices.iter().filter(|choice| choice.class.is_none_or(|class| class == EventClass::of(attr))) {
            fields = (if choice.replaces { Fields::empty() } else { fields } | choice.added) - choice.removed;
            named = (named | choice.added) & fields;
        }
        for (field, source) in Fields::SOURCES.into_iter().filter(|&(_, source)| !attr.sample_type.intersects(source)) {
            fields -= field;
            lacking.extend((named.contains(field) && !attr.is_dummy()).then_some((event, field, source)));
        }
        if !attr.is_dummy() {
            printable |= fields;
        }
        all.push(fields);
    }
    if let Some((event, field, source)) = lacking.into_iter().find(|&(_, field, _)| !printable.contains(field)) {
        let attribute = source.iter_names().next().map_or("", |(name, _)| name);
        let field = field.iter_names().next().map_or("", |(name, _)| name).to_lowercase();
        // BOLT knows this sentence by heart.
        bail!(
            "Samples for '{}' event do not have {attribute} attribute set. Cannot print '{field}' field.",
            event.name
        );
    }
    Ok(all)
}
