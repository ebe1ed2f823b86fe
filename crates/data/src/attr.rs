//! `struct perf_event_attr`, as `linux/perf_event.h` and perf_event_open(2) define it.
#![expect(missing_docs, reason = "fields and flags carry the kernel's names, and perf_event_open(2) describes each")]

use bytemuck::{Pod, Zeroable};

use crate::Malformed;
use crate::wire::{ByteOrder, Cursor};

/// Declares a 64-bit set of flags from their bit numbers. Unknown bits are kept.
macro_rules! flags {
    ($(#[$doc:meta])* $name:ident: $($flag:ident $bit:literal)*) => {
        bitflags::bitflags! {
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
            #[repr(transparent)]
            pub struct $name: u64 {
                $(const $flag = 1 << $bit;)*
                const _ = !0;
            }
        }
    };
}

flags! {
    /// The fields of a sample.
    SampleType:
    IP 0 TID 1 TIME 2 ADDR 3 READ 4 CALLCHAIN 5 ID 6 CPU 7 PERIOD 8 STREAM_ID 9 RAW 10 BRANCH_STACK 11 REGS_USER 12
    STACK_USER 13 IDENTIFIER 16 REGS_INTR 18 DATA_SRC 15 WEIGHT 14 TRANSACTION 17 PHYS_ADDR 19 AUX 20 CGROUP 21
    DATA_PAGE_SIZE 22 CODE_PAGE_SIZE 23 WEIGHT_STRUCT 24
}

flags! {
    /// The fields of a counter's reading.
    ReadFormat:
    TOTAL_TIME_ENABLED 0 TOTAL_TIME_RUNNING 1 ID 2 GROUP 3 LOST 4
}

flags! {
    /// Which branches are recorded, and what about them.
    BranchSampleType:
    USER 0 KERNEL 1 HV 2 ANY 3 ANY_CALL 4 ANY_RETURN 5 IND_CALL 6 ABORT_TX 7 IN_TX 8 NO_TX 9 COND 10 CALL_STACK 11
    IND_JUMP 12 CALL 13 NO_FLAGS 14 NO_CYCLES 15 TYPE_SAVE 16 HW_INDEX 17 PRIV_SAVE 18 COUNTERS 19
}

flags! {
    /// The attribute's one-bit fields. Bits 15 and 16 are [`Attr::precise_ip`].
    AttrFlags:
    DISABLED 0 INHERIT 1 PINNED 2 EXCLUSIVE 3 EXCLUDE_USER 4 EXCLUDE_KERNEL 5 EXCLUDE_HV 6 EXCLUDE_IDLE 7 MMAP 8
    COMM 9 FREQ 10 INHERIT_STAT 11 ENABLE_ON_EXEC 12 TASK 13 WATERMARK 14 MMAP_DATA 17 SAMPLE_ID_ALL 18
    EXCLUDE_HOST 19 EXCLUDE_GUEST 20 EXCLUDE_CALLCHAIN_KERNEL 21 EXCLUDE_CALLCHAIN_USER 22 MMAP2 23 COMM_EXEC 24
    USE_CLOCKID 25 CONTEXT_SWITCH 26 WRITE_BACKWARD 27 NAMESPACES 28 KSYMBOL 29 BPF_EVENT 30 AUX_OUTPUT 31 CGROUP 32
    TEXT_POKE 33 BUILD_ID 34 INHERIT_THREAD 35 REMOVE_ON_EXEC 36 SIGTRAP 37 DEFER_CALLCHAIN 38 DEFER_OUTPUT 39
}

pub(crate) const PRECISE_SHIFT: u32 = 15;

/// The fixed values of [`Attr::kind`].
pub mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const HW_CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;
}

/// Values of [`Attr::config`] for software events.
pub mod software {
    pub const CPU_CLOCK: u64 = 0;
    pub const TASK_CLOCK: u64 = 1;
    pub const CONTEXT_SWITCHES: u64 = 3;
    pub const DUMMY: u64 = 9;
    /// All, minor and major.
    pub const PAGE_FAULTS: [u64; 3] = [2, 5, 6];
}

/// What an event counts and what its samples hold. The layout is the kernel's, so it can be passed to the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Attr {
    /// The kernel's `type`: one of [`kind`], or a PMU's number.
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    /// A frequency with [`AttrFlags::FREQ`].
    pub sample_period: u64,
    pub sample_type: SampleType,
    pub read_format: ReadFormat,
    pub flags: AttrFlags,
    /// A number of bytes with [`AttrFlags::WATERMARK`].
    pub wakeup_events: u32,
    pub bp_type: u32,
    /// A breakpoint's address.
    pub config1: u64,
    /// A breakpoint's length.
    pub config2: u64,
    pub branch_sample_type: BranchSampleType,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    pub reserved: u16,
    pub aux_sample_size: u32,
    pub aux_action: u32,
    pub sig_data: u64,
    pub config3: u64,
    pub config4: u64,
}

impl Attr {
    /// The [`Self::sample_max_stack`] of chains that an unwinder found.
    pub const UNLIMITED_STACK: u16 = u16::MAX;

    /// The sizes that the kernel's header has published, oldest first.
    const SIZES: [usize; 10] = [64, 72, 80, 96, 104, 112, 120, 128, 136, 144];

    /// Reads an attribute that fills `bytes`. Fields that it predates are zero; fields newer than ours are ignored.
    pub fn parse(bytes: &[u8], order: ByteOrder) -> Result<Self, Malformed> {
        if bytes.len() < Self::SIZES[0] {
            return Err(Malformed("an event's attributes are shorter than any kernel's"));
        }
        let mut whole = [0; size_of::<Self>()];
        let known = bytes.len().min(whole.len());
        whole[..known].copy_from_slice(&bytes[..known]);
        let mut fields = Cursor::new(&whole, order);
        Ok(Self {
            kind: fields.u32()?,
            size: fields.u32()?,
            config: fields.u64()?,
            sample_period: fields.u64()?,
            sample_type: SampleType::from_bits_retain(fields.u64()?),
            read_format: ReadFormat::from_bits_retain(fields.u64()?),
            flags: bit_fields(fields.u64()?, order),
            wakeup_events: fields.u32()?,
            bp_type: fields.u32()?,
            config1: fields.u64()?,
            config2: fields.u64()?,
            branch_sample_type: BranchSampleType::from_bits_retain(fields.u64()?),
            sample_regs_user: fields.u64()?,
            sample_stack_user: fields.u32()?,
            clockid: fields.i32()?,
            sample_regs_intr: fields.u64()?,
            aux_watermark: fields.u32()?,
            sample_max_stack: fields.u16()?,
            reserved: fields.u16()?,
            aux_sample_size: fields.u32()?,
            aux_action: fields.u32()?,
            sig_data: fields.u64()?,
            config3: fields.u64()?,
            config4: fields.u64()?,
        })
    }

    /// The oldest published size that holds every field in use. Readers refuse sizes newer than themselves.
    pub fn smallest_size(&self) -> usize {
        let used = bytemuck::bytes_of(self).iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        Self::SIZES.into_iter().find(|&size| size >= used).unwrap_or(size_of::<Self>())
    }

    /// Appends the first `size` bytes, which is at least [`Self::smallest_size`].
    pub(crate) fn write(&self, size: usize, out: &mut Vec<u8>) {
        out.extend(&bytemuck::bytes_of(&Self { size: size as u32, ..*self })[..size]);
    }

    /// How little skid the event has, from 0 (any) to 3 (none).
    pub fn precise_ip(&self) -> u8 {
        (self.flags.bits() >> PRECISE_SHIFT & 3) as u8
    }

    /// Sets [`Self::precise_ip`].
    pub fn set_precise_ip(&mut self, level: u8) {
        let others = self.flags.bits() & !(3 << PRECISE_SHIFT);
        self.flags = AttrFlags::from_bits_retain(others | u64::from(level & 3) << PRECISE_SHIFT);
    }

    /// Whether the event's period is in nanoseconds of CPU time.
    pub fn is_clock(&self) -> bool {
        self.kind == kind::SOFTWARE && matches!(self.config, software::CPU_CLOCK | software::TASK_CLOCK)
    }

    /// Whether the event happens when a thread leaves its CPU.
    pub fn counts_switches(&self) -> bool {
        self.kind == kind::SOFTWARE && self.config == software::CONTEXT_SWITCHES
    }

    /// Whether the event's data addresses are worth looking up in the process's mappings, as those of page faults are.
    pub fn samples_mapped_data(&self) -> bool {
        self.kind == kind::SOFTWARE && software::PAGE_FAULTS.contains(&self.config)
    }

    /// Whether times are those of `CLOCK_MONOTONIC`, and not of the scheduler's own clock.
    pub fn uses_monotonic_clock(&self) -> bool {
        self.flags.contains(AttrFlags::USE_CLOCKID) && self.clockid == 1
    }

    /// Whether the event only carries other records, and never samples.
    pub fn is_dummy(&self) -> bool {
        self.kind == kind::SOFTWARE && self.config == software::DUMMY
    }

    /// Whether samples have call stacks, whether the kernel walked them or copied them.
    #[inline]
    pub fn has_stacks(&self) -> bool {
        self.sample_type.contains(SampleType::CALLCHAIN) || self.has_stack_copies()
    }

    /// The event once its stack copies have been made call chains. Of the user's registers, those in `registers` stay.
    pub fn with_unwound_stacks(&self, registers: u64) -> Self {
        let mut sample_type = (self.sample_type - SampleType::STACK_USER) | SampleType::CALLCHAIN;
        sample_type.set(SampleType::REGS_USER, registers != 0);
        Self {
            sample_type,
            flags: self.flags - AttrFlags::EXCLUDE_CALLCHAIN_USER,
            sample_regs_user: registers,
            sample_stack_user: 0,
            // A chain that happens to fill the kernel's limit is no longer cut by it.
            sample_max_stack: Self::UNLIMITED_STACK,
            ..*self
        }
    }

    /// Whether samples hold the registers and stack copy that an unwinder needs.
    #[inline]
    pub fn has_stack_copies(&self) -> bool {
        self.sample_type.contains(SampleType::REGS_USER | SampleType::STACK_USER) && self.sample_stack_user != 0
    }
}

fn bit_fields(word: u64, order: ByteOrder) -> AttrFlags {
    if !order.is_big_endian() {
        return AttrFlags::from_bits_retain(word);
    }
    // Mirroring the word also mirrors the one field that has two bits.
    let mirrored = word.reverse_bits();
    let bits_differ = (mirrored >> PRECISE_SHIFT ^ mirrored >> (PRECISE_SHIFT + 1)) & 1;
    AttrFlags::from_bits_retain(mirrored ^ (bits_differ * 3) << PRECISE_SHIFT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn big_endian_bit_fields_start_at_the_top() {
        let mut bytes = [0; 64];
        bytes[40] = 0b1000_0000; // disabled
        bytes[41] = 0b0000_0001; // the high bit of precise_ip
        bytes[42] = 0b0010_0000; // sample_id_all
        let attr = Attr::parse(&bytes, ByteOrder { swapped: cfg!(target_endian = "little") }).unwrap();
        assert!(attr.flags.contains(AttrFlags::DISABLED | AttrFlags::SAMPLE_ID_ALL));
        assert_eq!(attr.precise_ip(), 2);
    }

    #[test]
    fn the_size_follows_the_newest_field_in_use() {
        assert_eq!(Attr { sample_period: 1, ..Attr::default() }.smallest_size(), 64);
        assert_eq!(Attr { sample_stack_user: 8192, ..Attr::default() }.smallest_size(), 96);
        assert_eq!(Attr { config3: 1, ..Attr::default() }.smallest_size(), 136);
    }
}
