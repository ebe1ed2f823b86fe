//! The choices that shape samples, and their spellings.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use perfx_data::attr::BranchSampleType;
use perfx_data::{AttrFlags, SampleType};

use crate::event::Level;
use crate::machine::kernel_setting;

/// What samples hold and how often they are taken, unless an event's own terms say otherwise.
#[derive(Clone, Debug, Default)]
pub struct Sampling {
    /// How often; by default 4,000 times a second, and a tracepoint or breakpoint every time.
    pub rate: Option<Rate>,
    /// Whether a frequency above the kernel's limit is an error, and not lowered.
    pub strict_frequency: bool,
    /// Take no samples, but only follow threads and mappings.
    pub no_samples: bool,
    /// How stacks are taken.
    pub call_graph: CallGraph,
    /// Whether the times that threads are off their CPUs are sampled too. That needs a [`Self::clock`].
    pub off_cpu: bool,
    /// Fields to add to the usual ones.
    pub fields: SampleType,
    /// Usual fields to leave out.
    pub omitted_fields: SampleType,
    /// Flags for every event, such as [`AttrFlags::EXCLUDE_CALLCHAIN_KERNEL`].
    pub flags: AttrFlags,
    /// Records to add to those of threads and code, such as [`AttrFlags::CONTEXT_SWITCH`].
    pub tracking: AttrFlags,
    /// Usual flags to leave out of those, such as [`AttrFlags::BUILD_ID`].
    pub omitted_tracking: AttrFlags,
    /// Which branches to record.
    pub branches: BranchSampleType,
    /// The registers of user space, as a mask.
    pub user_registers: u64,
    /// The registers at the interrupt, as a mask.
    pub interrupt_registers: u64,
    /// Whether counts in samples come with their times.
    pub running_time: bool,
    /// The clock of the time stamps.
    pub clock: Option<i32>,
    /// The only level that is sampled.
    pub level: Option<Level>,
    /// Whether new threads and processes are followed; by default they are, unless single threads were named.
    pub inherit: Option<bool>,
    /// A ring for each thread, and not for each CPU.
    pub per_thread: bool,
    /// Keep only the latest samples, until they are asked for.
    pub overwrite: bool,
    /// Hand over each sample at once.
    pub unbuffered: bool,
    /// The bytes in each ring; by default what the samples need, within the limit on locked memory.
    pub ring_size: Option<usize>,
}

impl Sampling {
    /// The way to whole stacks that asks the least of the program.
    pub fn best_call_graph(&self) -> CallGraph {
        let is_for_kernel = self.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER);
        if CallGraph::CAN_UNWIND && !self.overwrite && !is_for_kernel {
            CallGraph::Unwind(None)
        } else {
            CallGraph::FramePointers(None)
        }
    }
}

/// How often an event is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// About so many times a second.
    Frequency(u64),
    /// Once in so many events.
    Period(u64),
}

/// The highest frequency that the kernel allows at present.
pub fn highest_frequency() -> u64 {
    kernel_setting("perf_event_max_sample_rate").map_or(100_000, |rate| rate as u64)
}

/// How the user's part of a stack is taken. The kernel always walks its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CallGraph {
    /// No stacks.
    #[default]
    None,
    /// The kernel follows frame pointers, up to this depth or else its own limit.
    FramePointers(Option<u16>),
    /// The kernel copies this many bytes of stack, to be unwound later.
    Dwarf(Option<u32>),
    /// The same, but the recorder unwinds the copy, and stores only the chain.
    Unwind(Option<u32>),
    /// The CPU keeps the calls in its branch records.
    Lbr,
}

impl CallGraph {
    /// The most bytes of stack that fit into a sample.
    pub(super) const LARGEST_COPY: u32 = 65_528;
    /// Whether the unwinder knows this machine.
    pub(super) const CAN_UNWIND: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

    /// Checks the size of a stack copy, and rounds it up to whole words.
    pub fn copy_size(bytes: u32) -> Result<u32> {
        ensure!((1..=Self::LARGEST_COPY).contains(&bytes), "a stack copy takes 1 to {} bytes", Self::LARGEST_COPY);
        Ok(bytes.next_multiple_of(8))
    }
}

impl FromStr for CallGraph {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (mode, size) = text.split_once(',').map_or((text, None), |(mode, size)| (mode, Some(size.trim())));
        let parse = |size: &str| Self::copy_size(size.parse().with_context(|| format!("the size after `{mode},`"))?);
        let bytes = || size.map(parse).transpose();
        Ok(match (mode.trim().to_ascii_lowercase().as_str(), size) {
            ("no" | "none", None) => Self::None,
            ("fp", Some("defer")) => bail!("deferred call chains are not supported; use `fp`"),
            ("fp", depth) => Self::FramePointers(depth.map(str::parse).transpose().context("the depth after `fp,`")?),
            ("dwarf", _) => Self::Dwarf(bytes()?),
            ("unwind", _) => Self::Unwind(bytes()?),
            ("lbr", None) => Self::Lbr,
            _ => bail!("`{text}` is not `fp[,DEPTH]`, `unwind[,BYTES]`, `dwarf[,BYTES]` or `lbr`"),
        })
    }
}

const BRANCH_FILTERS: [(&str, BranchSampleType); 20] = [
    ("any", BranchSampleType::ANY),
    ("any_call", BranchSampleType::ANY_CALL),
    ("any_ret", BranchSampleType::ANY_RETURN),
    ("ind_call", BranchSampleType::IND_CALL),
    ("ind_jmp", BranchSampleType::IND_JUMP),
    ("call", BranchSampleType::CALL),
    ("cond", BranchSampleType::COND),
    ("u", BranchSampleType::USER),
    ("k", BranchSampleType::KERNEL),
    ("hv", BranchSampleType::HV),
    ("in_tx", BranchSampleType::IN_TX),
    ("no_tx", BranchSampleType::NO_TX),
    ("abort_tx", BranchSampleType::ABORT_TX),
    ("stack", BranchSampleType::CALL_STACK),
    ("no_flags", BranchSampleType::NO_FLAGS),
    ("no_cycles", BranchSampleType::NO_CYCLES),
    ("hw_index", BranchSampleType::HW_INDEX),
    ("save_type", BranchSampleType::TYPE_SAVE),
    ("priv", BranchSampleType::PRIV_SAVE),
    ("counter", BranchSampleType::COUNTERS),
];

/// Reads a list such as `any_call,u`. Levels alone mean any branch at those levels, and `no` means none.
pub fn parse_branch_filter(text: &str) -> Result<BranchSampleType> {
    if text == "no" {
        return Ok(BranchSampleType::empty());
    }
    let flag = |name: &str| {
        let found = BRANCH_FILTERS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        let all = || BRANCH_FILTERS.map(|(name, _)| name).join(", ");
        found.map(|(_, flag)| *flag).with_context(|| format!("there is no branch filter `{name}`; there are {}", all()))
    };
    let filter: BranchSampleType = text.split(',').map(flag).collect::<Result<_>>()?;
    let levels = BranchSampleType::USER | BranchSampleType::KERNEL | BranchSampleType::HV;
    Ok(if levels.contains(filter) { filter | BranchSampleType::ANY } else { filter })
}
