//! The fields of `script -F`, and which of them each event prints.

use anyhow::{Result, bail};
use perfx_data::attr::kind;
use perfx_data::{Attr, Header, SampleType, features};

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
        /// A tracepoint's text.
        const TRACE = 1 << 15;
        /// The privilege level, and the other bits of the header.
        const MISC = 1 << 16;
        /// The date and the time of day.
        const TOD = 1 << 17;
        /// Where the data came from.
        const DATA_SRC = 1 << 18;
        /// What the access cost.
        const WEIGHT = 1 << 19;
        /// The second weight.
        const INS_LAT = 1 << 20;
        /// The third weight.
        const RETIRE_LAT = 1 << 21;
        /// The thread's cgroup.
        const CGROUP = 1 << 22;
        /// The registers at the interrupt.
        const IREGS = 1 << 23;
        /// The registers of user space.
        const UREGS = 1 << 24;
        /// The last branches, by their addresses.
        const BRSTACK = 1 << 25;
        /// Those by their functions.
        const BRSTACKSYM = 1 << 26;
        /// Those by their addresses in their files.
        const BRSTACKOFF = 1 << 27;
        /// The sampled instruction's length.
        const INSNLEN = 1 << 28;
        /// Its bytes.
        const INSN = 1 << 29;
        /// Its text.
        const DISASM = 1 << 30;
        /// The physical address of the data.
        const PHYS_ADDR = 1 << 31;
        /// The size of the data's page.
        const DATA_PAGE_SIZE = 1 << 32;
        /// The size of the instruction's page.
        const CODE_PAGE_SIZE = 1 << 33;
    }
}

impl Fields {
    /// The fields that describe an address.
    pub const PLACE: Self = Self::SYM.union(Self::SYMOFF).union(Self::DSO).union(Self::DSOFF).union(Self::SRCLINE);

    /// The fields that list branches.
    pub const BRANCHES: Self = Self::BRSTACK.union(Self::BRSTACKSYM).union(Self::BRSTACKOFF);
    /// The fields that show the sampled instruction.
    pub const INSTRUCTION: Self = Self::INSNLEN.union(Self::INSN).union(Self::DISASM);
    /// The fields that describe a memory access.
    const MEMORY: Self = Self::DATA_SRC
        .union(Self::WEIGHT)
        .union(Self::INS_LAT)
        .union(Self::RETIRE_LAT)
        .union(Self::PHYS_ADDR)
        .union(Self::DATA_PAGE_SIZE)
        .union(Self::CODE_PAGE_SIZE);
    /// The fields that few command lines have, and that are printed on a slower path.
    pub const DETAILS: Self =
        Self::MEMORY.union(Self::BRANCHES).union(Self::CGROUP).union(Self::IREGS).union(Self::UREGS);

    /// The fields that not every event can print, with what its samples must hold and perf's name for that.
    const SOURCES: [(Self, SampleType, &str); 16] = [
        (Self::PID, SampleType::TID, "TID"),
        (Self::TID, SampleType::TID, "TID"),
        (Self::CPU, SampleType::CPU, "CPU"),
        (Self::TIME, SampleType::TIME, "TIME"),
        (Self::ADDR, SampleType::ADDR, "ADDR"),
        (Self::IP, SampleType::IP, "IP"),
        (Self::DATA_SRC, SampleType::DATA_SRC, "DATA_SRC"),
        (Self::WEIGHT, SampleType::WEIGHT.union(SampleType::WEIGHT_STRUCT), "WEIGHT"),
        (Self::INS_LAT, SampleType::WEIGHT_STRUCT, "WEIGHT_STRUCT"),
        (Self::RETIRE_LAT, SampleType::WEIGHT_STRUCT, "WEIGHT_STRUCT"),
        (Self::CGROUP, SampleType::CGROUP, "CGROUP"),
        (Self::IREGS, SampleType::REGS_INTR, "IREGS"),
        (Self::UREGS, SampleType::REGS_USER, "UREGS"),
        (Self::PHYS_ADDR, SampleType::PHYS_ADDR, "PHYS_ADDR"),
        (Self::DATA_PAGE_SIZE, SampleType::DATA_PAGE_SIZE, "DATA_PAGE_SIZE"),
        (Self::CODE_PAGE_SIZE, SampleType::CODE_PAGE_SIZE, "CODE_PAGE_SIZE"),
    ];

    /// The names of all fields.
    pub fn names() -> impl Iterator<Item = String> {
        Self::all().iter_names().map(|(name, _)| name.to_lowercase())
    }

    /// The field with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::from_name(&name.to_uppercase())
    }

    fn default_for(attr: &Attr, call_chains: bool) -> Self {
        let place = Self::IP | Self::SYM | Self::SYMOFF | Self::DSO;
        let common = Self::COMM | Self::TID | Self::CPU | Self::TIME | Self::EVENT;
        match EventClass::of(attr) {
            EventClass::Tracepoint if !(call_chains && attr.has_stacks()) => common | Self::TRACE,
            EventClass::Tracepoint => common | place | Self::TRACE,
            EventClass::Raw => common | place | Self::PERIOD | Self::ADDR | Self::MEMORY,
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
pub fn fields_of_events(header: &Header, choices: &[FieldChoice], call_chains: bool) -> Result<Vec<Fields>> {
    let (mut all, mut lacking) = (Vec::new(), Vec::new());
    let mut printable = Fields::empty();
    for event in header.events() {
        let (attr, mut named) = (event.attr(), Fields::empty());
        let mut fields = Fields::default_for(attr, call_chains);
        for choice in choices.iter().filter(|choice| choice.class.is_none_or(|class| class == EventClass::of(attr))) {
            fields = (if choice.replaces { Fields::empty() } else { fields } | choice.added) - choice.removed;
            named = (named | choice.added) & fields;
        }
        for (field, _, source) in
            Fields::SOURCES.into_iter().filter(|&(_, needed, _)| !attr.sample_type.intersects(needed))
        {
            fields -= field;
            lacking.extend((named.contains(field) && !attr.is_dummy()).then_some((event, field, source)));
        }
        if !attr.is_dummy() {
            printable |= fields;
        }
        all.push(fields);
    }
    if let Some((event, field, attribute)) = lacking.into_iter().find(|&(_, field, _)| !printable.contains(field)) {
        let field = field.iter_names().next().map_or("", |(name, _)| name).to_lowercase();
        // BOLT knows this sentence by heart.
        bail!(
            "Samples for '{}' event do not have {attribute} attribute set. Cannot print '{field}' field.",
            event.name
        );
    }
    if printable.contains(Fields::TOD) && header.features.get(features::CLOCK_DATA).is_none() {
        bail!("`tod` needs a clock that is tied to the time of day, which this recording lacks; record with -k mono");
    }
    Ok(all)
}
