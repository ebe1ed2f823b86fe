//! The header's optional sections, which describe the machine and the recording.
//!
//! They are kept as stored and decoded on demand, so a damaged one harms only the command that shows it.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use crate::Malformed;
use crate::wire::{ByteOrder, Cursor, Wire, wire_struct};

/// The number of a feature, and the type `T` of what it starts with.
#[derive(Debug)]
pub struct Feature<T = ()>(pub u32, PhantomData<T>);

impl Feature {
    /// A feature whose content is only handled as bytes.
    pub const fn number(number: u32) -> Self {
        Self(number, PhantomData)
    }
}

macro_rules! features {
    ($($(#[$doc:meta])* $name:ident $number:literal: $kind:ty,)*) => {
        $($(#[$doc])* pub const $name: Feature<$kind> = Feature($number, PhantomData);)*
        /// The number and name of every feature of perf's.
        pub const NAMES: &[(u32, &str)] = &[$(($number, stringify!($name))),*];
    };
}
features! {
    /// The formats of the tracepoints.
    TRACING_DATA 1: (),
    /// Read into [`Header::build_ids`](crate::Header::build_ids).
    BUILD_ID 2: (),
    /// The host's name.
    HOSTNAME 3: String,
    /// The kernel's release.
    OSRELEASE 4: String,
    /// The recorder's version.
    VERSION 5: String,
    /// The machine, as uname(2) has it.
    ARCH 6: String,
    /// How many CPUs there are.
    NRCPUS 7: CpuCount,
    /// The CPU's model name.
    CPUDESC 8: String,
    /// The CPU's vendor, family, model and stepping.
    CPUID 9: String,
    /// The memory in kB.
    TOTAL_MEM 10: u64,
    /// The recorder's arguments.
    CMDLINE 11: Vec<String>,
    /// Read into the names of the events.
    EVENT_DESC 12: (),
    /// See [`Features::cpu_topology`].
    CPU_TOPOLOGY 13: (),
    /// The NUMA nodes.
    NUMA_TOPOLOGY 14: Vec<NumaNode>,
    /// Present, and empty, where branches were sampled.
    BRANCH_STACK 15: (),
    /// The names behind the events' type numbers.
    PMU_MAPPINGS 16: Vec<PmuMapping>,
    /// Read into [`Header::groups`](crate::Header::groups).
    GROUP_DESC 17: Vec<crate::Group>,
    /// An index of the hardware trace.
    AUXTRACE 18: (),
    /// Present, and empty, where `stat` made the file.
    STAT 19: (),
    /// The CPU caches.
    CACHE 20: Caches,
    /// The times of the first and last samples.
    SAMPLE_TIME 21: SampleTimes,
    /// The memory blocks of each node.
    MEM_TOPOLOGY 22: (),
    /// The clock's resolution in nanoseconds.
    CLOCKID 23: u64,
    /// The version of the directory format.
    DIR_FORMAT 24: u64,
    /// The loaded BPF programs, which start with their count.
    BPF_PROG_INFO 25: u32,
    /// Their type information, which starts with its count.
    BPF_BTF 26: u32,
    /// How the records are compressed.
    COMPRESSED 27: Compression,
    /// What the core PMU can do.
    CPU_PMU_CAPS 28: Vec<Capability>,
    /// The recording's clock beside the time of day.
    CLOCK_DATA 29: ClockData,
    /// The kinds of core.
    HYBRID_TOPOLOGY 30: Vec<CoreKind>,
    /// What the other PMUs can do.
    PMU_CAPS 31: Vec<PmuCapabilities>,
    /// The scheduler's domains.
    CPU_DOMAIN_INFO 32: (),
    /// The ELF machine number.
    E_MACHINE 33: u32,
    /// The size of a cache line.
    CLN_SIZE 34: u32,
}

/// simpleperf's settings: keys and values, each ending in a NUL.
pub(crate) const SIMPLEPERF_META_INFO: Feature = Feature::number(129);

wire_struct! {
    /// See [`NRCPUS`].
    CpuCount {
        /// Those that the machine has.
        available: u32,
        /// Those that were running.
        online: u32,
    }
}
wire_struct! {
    /// See [`NUMA_TOPOLOGY`].
    NumaNode {
        /// The node's number.
        node: u32,
        /// Its memory.
        total_kb: u64,
        /// What was free of it.
        free_kb: u64,
        /// Its CPUs, as a list of ranges.
        cpus: String,
    }
}
wire_struct! {
    /// See [`PMU_MAPPINGS`].
    PmuMapping {
        /// The value of [`Attr::kind`](crate::Attr::kind).
        kind: u32,
        /// The PMU's name.
        name: String,
    }
}
wire_struct! {
    /// See [`CACHE`].
    Caches {
        /// 1.
        version: u32,
        /// Each cache once.
        caches: Vec<Cache>,
    }
}
wire_struct! {
    /// One cache, as sysfs describes it.
    Cache {
        /// Its level, from 1.
        level: u32,
        /// The bytes in a line.
        line_size: u32,
        /// The number of sets.
        sets: u32,
        /// The lines in a set.
        ways: u32,
        /// `Data`, `Instruction` or `Unified`.
        kind: String,
        /// Its size with a unit.
        size: String,
        /// The CPUs that share it.
        cpus: String,
    }
}
wire_struct! {
    /// See [`SAMPLE_TIME`].
    SampleTimes {
        /// The first sample's.
        first: u64,
        /// The last sample's.
        last: u64,
    }
}
wire_struct! {
    /// See [`COMPRESSED`].
    Compression {
        /// 0.
        version: u32,
        /// 1 for zstd.
        method: u32,
        /// The compressor's level.
        level: u32,
        /// How many times smaller the records became.
        ratio: u32,
        /// The most bytes that one compressed record inflates to.
        largest_piece: u32,
    }
}
wire_struct! {
    /// A file in a PMU's `caps` folder.
    Capability {
        /// The file's name.
        name: String,
        /// Its content.
        value: String,
    }
}
wire_struct! {
    /// See [`PMU_CAPS`].
    PmuCapabilities {
        /// What it can do.
        capabilities: Vec<Capability>,
        /// The PMU's name.
        pmu: String,
    }
}
wire_struct! {
    /// See [`CLOCK_DATA`].
    ClockData {
        /// 1.
        version: u32,
        /// The clock, as clock_gettime(2) takes it.
        clockid: u32,
        /// The time of day at one moment.
        wall_ns: u64,
        /// The clock at that moment.
        clock_ns: u64,
    }
}
wire_struct! {
    /// See [`HYBRID_TOPOLOGY`].
    CoreKind {
        /// The PMU of these cores.
        pmu: String,
        /// Their CPUs.
        cpus: String,
    }
}
wire_struct! {
    /// A CPU's place in the machine.
    CpuPlace {
        /// Its core.
        core: i32,
        /// Its socket.
        socket: i32,
    }
}

/// Which CPUs belong together. Each generation of recorders added to the end of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuTopology {
    /// The CPUs of each socket.
    pub sockets: Vec<String>,
    /// The CPUs of each core.
    pub cores: Vec<String>,
    /// By CPU.
    pub places: Vec<CpuPlace>,
    /// The CPUs of each die.
    pub dies: Vec<String>,
    /// By CPU.
    pub die_ids: Vec<i32>,
}

/// The features of one recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Features {
    sections: BTreeMap<u32, (Vec<u8>, ByteOrder)>,
}

impl Features {
    /// A feature's value, if it is there and whole.
    pub fn get<T: Wire>(&self, feature: Feature<T>) -> Option<T> {
        self.fields(feature)?.take().ok()
    }

    /// A cursor at the start of a feature.
    pub fn fields<T>(&self, feature: Feature<T>) -> Option<Cursor<'_>> {
        self.sections.get(&feature.0).map(|(bytes, order)| Cursor::new(bytes, *order))
    }

    /// Stores a feature's value.
    pub fn set<T: Wire>(&mut self, feature: Feature<T>, value: &T) {
        let mut bytes = Vec::new();
        value.write(&mut bytes);
        self.set_bytes(feature, bytes, ByteOrder::default());
    }

    /// Stores a feature as it is.
    pub fn set_bytes<T>(&mut self, feature: Feature<T>, bytes: Vec<u8>, order: ByteOrder) {
        self.sections.insert(feature.0, (bytes, order));
    }

    /// Removes a feature.
    pub fn remove<T>(&mut self, feature: Feature<T>) {
        self.sections.remove(&feature.0);
    }

    /// The features' numbers and bytes, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &[u8])> {
        self.sections.iter().map(|(&number, (bytes, _))| (number, &bytes[..]))
    }

    /// [`CPU_TOPOLOGY`], which cannot be read without [`NRCPUS`].
    pub fn cpu_topology(&self) -> Option<CpuTopology> {
        fn by_cpu<T: Wire>(fields: &mut Cursor, cpus: u32) -> Vec<T> {
            (0..cpus).map(|_| fields.take()).collect::<Result<_, Malformed>>().unwrap_or_default()
        }
        let cpus = self.get(NRCPUS).unwrap_or_default().available;
        let mut fields = self.fields(CPU_TOPOLOGY)?;
        Some(CpuTopology {
            sockets: fields.take().ok()?,
            cores: fields.take().ok()?,
            places: by_cpu(&mut fields, cpus),
            dies: fields.take().unwrap_or_default(),
            die_ids: by_cpu(&mut fields, cpus),
        })
    }

    /// Stores [`CPU_TOPOLOGY`].
    pub fn set_cpu_topology(&mut self, topology: &CpuTopology) {
        let mut bytes = Vec::new();
        topology.sockets.write(&mut bytes);
        topology.cores.write(&mut bytes);
        topology.places.iter().for_each(|place| place.write(&mut bytes));
        if !topology.dies.is_empty() {
            topology.dies.write(&mut bytes);
            topology.die_ids.iter().for_each(|die| die.write(&mut bytes));
        }
        self.set_bytes(CPU_TOPOLOGY, bytes, ByteOrder::default());
    }
}
