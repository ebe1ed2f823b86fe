//! A record's type, flags and extent: what can be known without its event.

use crate::wire::{ByteOrder, Cursor, Wire};

/// The size of `struct perf_event_header`.
pub const HEADER_SIZE: usize = 8;
/// The largest body that an aligned record can have.
pub(crate) const LARGEST_BODY: usize = 0xfff8 - HEADER_SIZE;

/// The type of a record. The kernel's are below 64, perf's own from 64, and simpleperf's from 32768.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordType(pub u32);

macro_rules! record_types {
    ($($name:ident $number:literal)*) => {
        impl RecordType {
            $(#[doc = concat!("`PERF_RECORD_", stringify!($name), "`")] pub const $name: Self = Self($number);)*

            /// The name without its prefix, if the type is known.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($number => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}
record_types! {
    MMAP 1 LOST 2 COMM 3 EXIT 4 THROTTLE 5 UNTHROTTLE 6 FORK 7 READ 8 SAMPLE 9 MMAP2 10 AUX 11 ITRACE_START 12
    LOST_SAMPLES 13 SWITCH 14 SWITCH_CPU_WIDE 15 NAMESPACES 16 KSYMBOL 17 BPF_EVENT 18 CGROUP 19 TEXT_POKE 20
    AUX_OUTPUT_HW_ID 21 CALLCHAIN_DEFERRED 22
    ATTR 64 EVENT_TYPE 65 TRACING_DATA 66 BUILD_ID 67 FINISHED_ROUND 68 ID_INDEX 69 AUXTRACE_INFO 70 AUXTRACE 71
    AUXTRACE_ERROR 72 THREAD_MAP 73 CPU_MAP 74 STAT_CONFIG 75 STAT 76 STAT_ROUND 77 EVENT_UPDATE 78 TIME_CONV 79
    FEATURE 80 COMPRESSED 81 FINISHED_INIT 82 COMPRESSED2 83 BPF_METADATA 84
}

impl RecordType {
    /// Whether the kernel defines the type. Only these records can carry a time.
    pub fn is_kernel(self) -> bool {
        self.0 < Self::ATTR.0
    }
}

/// Bits of [`Record::misc`]. Several share a value, for different types.
pub mod misc {
    /// The bits of the [`CpuMode`](super::CpuMode).
    pub const CPU_MODE: u16 = 7;
    /// A mapping that is not executable.
    pub const MMAP_DATA: u16 = 1 << 13;
    /// A name that came with an `exec`.
    pub const COMM_EXEC: u16 = 1 << 13;
    /// A fork that the recorder made up for a process that already ran, whose mappings are listed separately.
    pub const FORK_EXEC: u16 = 1 << 13;
    /// A thread leaves the CPU.
    pub const SWITCH_OUT: u16 = 1 << 13;
    /// The thread that leaves the CPU could have run on.
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
    /// The same in the sample of a wait. Other readers take it for [`EXACT_IP`], which holds too.
    pub const WAIT_PREEMPTED: u16 = SWITCH_OUT_PREEMPT;
    /// The sampled address is that of the instruction which caused the event.
    pub const EXACT_IP: u16 = 1 << 14;
    /// A mapping names its file by build id, in place of device and inode.
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    /// A build-id entry states its length.
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
}

/// The privilege level of an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CpuMode {
    /// Not stated.
    #[default]
    Unknown,
    /// The kernel.
    Kernel,
    /// A process.
    User,
    /// A hypervisor above the kernel.
    Hypervisor,
    /// The kernel of a virtual machine.
    GuestKernel,
    /// A process in a virtual machine.
    GuestUser,
}

impl CpuMode {
    /// The mode in the low bits of [`Record::misc`]. `as u16` goes the other way.
    #[inline]
    pub fn from_misc(misc: u16) -> Self {
        use CpuMode::*;
        [Unknown, Kernel, User, Hypervisor, GuestKernel, GuestUser, Unknown, Unknown]
            [usize::from(misc & misc::CPU_MODE)]
    }
}

/// One whole record, borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// Its type.
    pub kind: RecordType,
    /// Its [`CpuMode`] and [`misc`] bits.
    pub misc: u16,
    /// All of it: the header, the body, and any data that trails it outside its stated size.
    pub bytes: &'a [u8],
    /// The order of its numbers.
    pub order: ByteOrder,
}

/// Why some bytes do not start with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRecord {
    /// They end before the record does.
    Incomplete,
    /// The stated size is less than a header's.
    BadSize,
}

impl<'a> Record<'a> {
    /// The record that `bytes` start with.
    #[inline]
    pub fn first(bytes: &'a [u8], order: ByteOrder) -> Result<Self, NoRecord> {
        let mut record = Self::first_without_trailer(bytes, order)?;
        if !record.kind.is_kernel() {
            let size = usize::try_from(record.trailer_size()).ok().and_then(|n| n.checked_add(record.bytes.len()));
            record.bytes = size.and_then(|size| bytes.get(..size)).ok_or(NoRecord::Incomplete)?;
        }
        Ok(record)
    }

    #[inline]
    pub(crate) fn first_without_trailer(bytes: &'a [u8], order: ByteOrder) -> Result<Self, NoRecord> {
        let (Some(kind), Some(misc), Some(size)) = (order.u32(bytes, 0), order.u16(bytes, 4), order.u16(bytes, 6))
        else {
            return Err(NoRecord::Incomplete);
        };
        if usize::from(size) < HEADER_SIZE {
            return Err(NoRecord::BadSize);
        }
        let bytes = bytes.get(..size.into()).ok_or(NoRecord::Incomplete)?;
        Ok(Self { kind: RecordType(kind), misc, bytes, order })
    }

    fn trailer_size(&self) -> u64 {
        match self.kind {
            RecordType::AUXTRACE => self.fields().u64().unwrap_or(0),
            // simpleperf puts the formats inside the record; perf puts them behind it.
            RecordType::TRACING_DATA if self.bytes.len() <= 16 => self.fields().u32().unwrap_or(0).into(),
            _ => 0,
        }
    }

    /// The whole records that `bytes` start with.
    pub fn all(mut bytes: &'a [u8], order: ByteOrder) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let record = Self::first(bytes, order).ok()?;
            bytes = &bytes[record.bytes.len()..];
            Some(record)
        })
    }

    /// The size that its header states, which leaves out trailing data.
    pub fn stated_size(&self) -> usize {
        self.order.u16(self.bytes, 6).map_or(0, usize::from)
    }

    /// What follows the header.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_SIZE..]
    }

    /// A cursor at the start of the body.
    #[inline]
    pub fn fields(&self) -> Cursor<'a> {
        Cursor::new(self.body(), self.order)
    }

    /// The privilege level of the record's address.
    #[inline]
    pub fn mode(&self) -> CpuMode {
        CpuMode::from_misc(self.misc)
    }
}

/// Replaces the [`Record::misc`] of the record that `bytes` start with, which [`write_record`] wrote.
pub fn set_misc(bytes: &mut [u8], misc: u16) {
    bytes[4..6].copy_from_slice(&misc.to_ne_bytes());
}

/// Appends a record whose body `fill` writes, padded to 8 bytes.
///
/// # Panics
/// If the record outgrows the 64 kB that its header can state.
pub fn write_record(kind: RecordType, misc: u16, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    kind.0.write(out);
    misc.write(out);
    0u16.write(out);
    fill(out);
    let size = (out.len() - start).next_multiple_of(8);
    out.resize(start + size, 0);
    let size = u16::try_from(size).expect("a record of less than 64 kB");
    out[start + 6..start + HEADER_SIZE].copy_from_slice(&size.to_ne_bytes());
}
