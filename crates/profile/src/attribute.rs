//! What a profile can keep of a sample beside its thread and stack, one word for each.

use perfx_data::branch::Branch;
use perfx_data::memory::Weight;
use perfx_data::record::misc;
use perfx_data::{Malformed, Sample, SampleType};

use crate::TracePart;

/// Something about a sample, other than its thread and stack, that can keep rows apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    /// The CPU, or `u64::MAX` where that was not recorded.
    Cpu,
    /// The time, rounded down to [`Needs::time_quantum`].
    Time,
    /// How many threads were running.
    Parallelism,
    /// The id of the thread's cgroup.
    Cgroup,
    /// [`Weight::access`].
    AccessWeight,
    /// [`Weight::instruction`].
    InstructionWeight,
    /// [`Weight::stage`].
    StageWeight,
    /// A [`DataSource`](perfx_data::memory::DataSource).
    DataSource,
    /// The [`LocationId`](crate::LocationId) of the data.
    Data,
    /// That of the first byte in its cache line.
    CacheLine,
    /// Which global variable's place the data is at, in a form that [`DataTypes`](crate::DataTypes) reads.
    Global,
    /// 1 if the sample says that its address is that of the instruction that caused it.
    IsExact,
    /// The data's physical address.
    PhysicalAddress,
    /// The size of the page that holds the data.
    DataPageSize,
    /// The size of the page that holds the instruction.
    CodePageSize,
    /// Under [`Unit::Branches`], the [`LocationId`](crate::LocationId) of the branch instruction.
    BranchSource,
    /// Under [`Unit::Branches`], the [`BranchFlags`](perfx_data::branch::BranchFlags).
    BranchFlags,
    /// The number of a text; see [`Profile::trace_text`](crate::Profile::trace_text).
    Trace(&'static TracePart),
}

/// What the attributes of one sample, or of one of its branches, are read from.
pub(crate) struct Occasion<'a> {
    pub sample: &'a Sample<'a>,
    pub branch: Branch,
    pub parallelism: u32,
}

impl Attribute {
    /// The fields of which a sample must have one, and the option of `record` that adds it.
    pub fn source(self) -> Option<(SampleType, &'static str)> {
        Some(match self {
            // These have a text for a value that is unknown, or do not come from the sample.
            Self::Cpu | Self::Cgroup | Self::Parallelism | Self::DataPageSize | Self::CodePageSize => return None,
            Self::AccessWeight | Self::InstructionWeight | Self::StageWeight | Self::PhysicalAddress => return None,
            Self::Trace(_) | Self::Global | Self::IsExact => return None,
            Self::Time => (SampleType::TIME, "-T"),
            Self::DataSource => (SampleType::DATA_SRC, "-d"),
            Self::Data | Self::CacheLine => (SampleType::ADDR, "-d"),
            Self::BranchSource | Self::BranchFlags => (SampleType::BRANCH_STACK, "-b"),
        })
    }

    /// Whether it is read from a sample's data address.
    pub(crate) fn is_of_data(self) -> bool {
        matches!(self, Self::Data | Self::CacheLine | Self::Global)
    }

    /// The raw value. An address is made a location only once the sample has turned out to be new.
    #[inline]
    pub(crate) fn of(
        self,
        occasion: &Occasion,
        needs: &Needs,
        line_size: u64,
        trace: impl FnOnce(&TracePart) -> u64,
    ) -> Result<u64, Malformed> {
        let sample = occasion.sample;
        let round_down = |value: Option<u64>, step: u64| value.map_or(0, |value| value - value % step.max(1));
        Ok(match self {
            Self::Cpu => sample.cpu().map_or(u64::MAX, u64::from),
            Self::Time => round_down(sample.time(), needs.time_quantum),
            Self::Parallelism => occasion.parallelism.into(),
            Self::Cgroup => sample.tail()?.cgroup,
            Self::AccessWeight => weight(sample)?.access,
            Self::InstructionWeight => weight(sample)?.instruction.into(),
            Self::StageWeight => weight(sample)?.stage.into(),
            Self::DataSource => sample.tail()?.data_src,
            Self::Data | Self::Global => sample.addr().unwrap_or(0),
            Self::IsExact => (sample.record.misc & misc::EXACT_IP != 0).into(),
            Self::CacheLine => round_down(sample.addr(), line_size),
            Self::PhysicalAddress => sample.tail()?.phys_addr,
            Self::DataPageSize => sample.tail()?.data_page_size,
            Self::CodePageSize => sample.tail()?.code_page_size,
            Self::BranchSource => occasion.branch.from,
            Self::BranchFlags => occasion.branch.flags.0,
            Self::Trace(part) => trace(part),
        })
    }
}

#[inline(never)]
pub(crate) fn weight(sample: &Sample) -> Result<Weight, Malformed> {
    Ok(Weight::new(sample.tail()?.weight, sample.attr))
}

/// What a profile counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    /// Samples, each with its period.
    #[default]
    Samples,
    /// Samples, each with its weight in place of its period; 1 if it has none.
    Weights,
    /// The branches in the samples, each as a sample of period 1 at its target.
    Branches,
}

/// What a profile must keep apart. The less that is, the fewer rows it has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// The only function whose instructions matter. Once it has a sample, samples without stacks that lie
    /// elsewhere may be counted at the location of any one of them, so that only their totals are right.
    pub only_function: Option<crate::OnlyFunction>,
    /// What is counted.
    pub unit: Unit,
    /// Call stacks.
    pub stacks: bool,
    /// Start each stack with the target and source of each of the last branches; see
    /// [`Profile::branch_history`](crate::Profile::branch_history).
    pub branch_history: bool,
    /// Threads of the same name.
    pub threads: bool,
    /// The same code at different virtual addresses.
    pub addresses: bool,
    /// Let one location stand for all callers that no mapping covers. Code without frame pointers leaves millions.
    pub one_unmapped_caller: bool,
    /// Other things, in the order that [`Row::attributes`](crate::Row::attributes) has them.
    pub attributes: Vec<Attribute>,
    /// The nanoseconds that [`Attribute::Time`] is a multiple of.
    pub time_quantum: u64,
    /// [`Profile::thread_counts`](crate::Profile::thread_counts).
    pub thread_counts: bool,
}

impl Needs {
    /// What a user who browses is soon likely to ask for, and what costs few rows.
    pub fn for_browsing() -> Self {
        Self { threads: true, attributes: vec![Attribute::Cpu], ..Self::default() }
    }

    /// Keeps apart all that either does. What is counted, and how, is as in `newer`.
    pub fn and(&self, newer: &Self) -> Self {
        let mut both = Self {
            stacks: self.stacks || newer.stacks,
            threads: self.threads || newer.threads,
            addresses: self.addresses || newer.addresses,
            attributes: self.attributes.clone(),
            ..newer.clone()
        };
        newer.attributes.iter().for_each(|&attribute| both.add(attribute));
        both
    }

    /// Adds an attribute, unless it is there.
    pub fn add(&mut self, attribute: Attribute) {
        if !self.attributes.contains(&attribute) {
            self.attributes.push(attribute);
        }
    }
}
