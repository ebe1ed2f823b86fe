//! `PERF_RECORD_SAMPLE`, in the order that perf_event_open(2) gives.
//!
//! A sample starts with fields of fixed size, whose offsets a [`Layout`] computes once per event. What follows has
//! lengths of its own, so it is decoded only when asked for, as a [`Tail`].

use crate::attr::{Attr, AttrFlags, BranchSampleType, ReadFormat, SampleType};
use crate::prefetch::{PREFETCH_DISTANCE, prefetch};
use crate::record::{HEADER_SIZE, misc, write_record};
use crate::wire::{ByteOrder, Cursor, Wire, Words};
use crate::{CpuMode, EventId, Malformed, Record, RecordType};

/// The fixed fields, each one word, in their order.
const HEAD: [SampleType; 9] = [
    SampleType::IDENTIFIER,
    SampleType::IP,
    SampleType::TID,
    SampleType::TIME,
    SampleType::ADDR,
    SampleType::ID,
    SampleType::STREAM_ID,
    SampleType::CPU,
    SampleType::PERIOD,
];

/// Markers in a call chain that say whose addresses follow.
pub mod context {
    use crate::CpuMode;

    /// The kernel's.
    pub const KERNEL: u64 = -128i64 as u64;
    /// The process's.
    pub const USER: u64 = -512i64 as u64;
    /// The process's come in a later record; one word follows, which names that record.
    pub const USER_DEFERRED: u64 = -640i64 as u64;
    /// Every word from here up is a marker.
    pub const LOWEST: u64 = -4095i64 as u64;

    const MODES: [(u64, CpuMode); 5] = [
        (KERNEL, CpuMode::Kernel),
        (USER, CpuMode::User),
        (-32i64 as u64, CpuMode::Hypervisor),
        (-2176i64 as u64, CpuMode::GuestKernel),
        (-2560i64 as u64, CpuMode::GuestUser),
    ];

    /// The mode that a marker switches to.
    #[inline]
    pub fn mode(marker: u64) -> CpuMode {
        MODES.into_iter().find(|&(known, _)| known == marker).map_or(CpuMode::Unknown, |(_, mode)| mode)
    }

    /// The cookie that ends a chain whose user frames come in a later record.
    #[inline]
    pub fn cookie(mut chain: impl DoubleEndedIterator<Item = u64>) -> Option<u64> {
        chain.next_back().filter(|_| chain.next_back() == Some(USER_DEFERRED))
    }

    /// The marker that switches to a mode.
    pub fn marker(mode: CpuMode) -> u64 {
        MODES.into_iter().find(|&(_, known)| known == mode).map_or(USER, |(marker, _)| marker)
    }
}

/// Where an event's samples keep their fixed fields, from the start of the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    ip: usize,
    tid: usize,
    time: usize,
    addr: usize,
    pub(crate) id: usize,
    stream_id: usize,
    cpu: usize,
    period: usize,
    tail: usize,
}

/// The offset of a field that the event lacks: past the end of any record, so that reading it gives `None`.
const ABSENT: usize = 1 << 30;

impl Layout {
    pub(crate) fn new(fields: SampleType) -> Self {
        let present = || HEAD.into_iter().filter(|&field| fields.contains(field));
        let offset = |field| present().position(|other| other == field).map_or(ABSENT, |at| HEADER_SIZE + 8 * at);
        Self {
            ip: offset(SampleType::IP),
            tid: offset(SampleType::TID),
            time: offset(SampleType::TIME),
            addr: offset(SampleType::ADDR),
            id: offset(SampleType::IDENTIFIER).min(offset(SampleType::ID)),
            stream_id: offset(SampleType::STREAM_ID),
            cpu: offset(SampleType::CPU),
            period: offset(SampleType::PERIOD),
            tail: HEADER_SIZE + 8 * present().count(),
        }
    }
}

/// A sample whose fixed fields are all there. A field that its event does not record is `None`.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// The record itself.
    pub record: Record<'a>,
    /// The event that took it.
    pub event: EventId,
    /// That event's attributes.
    pub attr: &'a Attr,
    layout: &'a Layout,
}

impl<'a> Sample<'a> {
    #[inline]
    pub(crate) fn new(
        record: Record<'a>,
        event: EventId,
        attr: &'a Attr,
        layout: &'a Layout,
    ) -> Result<Self, Malformed> {
        if record.bytes.len() < layout.tail {
            return Err(Malformed("a sample is shorter than its event says"));
        }
        Ok(Self { record, event, attr, layout })
    }

    #[inline]
    fn word(&self, offset: usize) -> Option<u64> {
        self.record.order.u64(self.record.bytes, offset)
    }

    /// The sampled instruction's address.
    #[inline]
    pub fn ip(&self) -> Option<u64> {
        self.word(self.layout.ip)
    }

    /// The process and the thread. Each is -1 where unknown, as the kernel has it.
    #[inline]
    pub fn pid_tid(&self) -> (i32, i32) {
        let number = |offset| self.record.order.i32(self.record.bytes, offset).unwrap_or(-1);
        (number(self.layout.tid), number(self.layout.tid + 4))
    }

    /// The time in nanoseconds.
    #[inline]
    pub fn time(&self) -> Option<u64> {
        self.word(self.layout.time)
    }

    /// The address of the data that was touched.
    #[inline]
    pub fn addr(&self) -> Option<u64> {
        self.word(self.layout.addr)
    }

    /// The kernel's id for the counter.
    #[inline]
    pub fn id(&self) -> Option<u64> {
        self.word(self.layout.id)
    }

    /// The CPU.
    #[inline]
    pub fn cpu(&self) -> Option<u32> {
        self.record.order.u32(self.record.bytes, self.layout.cpu)
    }

    /// How many events the sample stands for.
    #[inline]
    pub fn period(&self) -> u64 {
        let fixed = || if self.attr.flags.contains(AttrFlags::FREQ) { 1 } else { self.attr.sample_period };
        self.word(self.layout.period).unwrap_or_else(fixed)
    }

    /// Whether [`Self::followers`] is worth asking.
    #[inline(always)]
    pub(crate) fn may_lead(&self, rest: &[u8]) -> bool {
        const USUAL: SampleType = SampleType::IP.union(SampleType::TID).union(SampleType::TIME);
        let order = ByteOrder::default();
        order.u16(rest, 6).map(usize::from) == Some(self.record.bytes.len())
            && self.record.order == order
            && self.attr.sample_type & (USUAL | SampleType::READ) == USUAL
    }

    /// Gives `take` the samples that `rest` starts with, for as long as it returns true and they have this one's size,
    /// flags, counter, thread and CPU. Returns how many it took.
    ///
    /// Such runs make up most of a recording without stacks. Here nothing is decoded that they share, and no step waits
    /// for the size of the record before.
    #[inline(always)]
    pub(crate) fn followers(&self, rest: &[u8], mut take: impl FnMut(Follower) -> bool) -> usize {
        let (size, Layout { ip, tid, time, id, cpu, period, .. }) = (self.record.bytes.len(), *self.layout);
        if !self.may_lead(rest) || size % 8 != 0 {
            return 0;
        }
        // The thread stands in for a field that is absent, which saves a branch for each.
        let [ip, tid, time, id, cpu, own_period] =
            [ip, tid, time, id, cpu, period].map(|offset| if offset == ABSENT { tid } else { offset } / 8);
        let (period_bits, fixed_period) = if period == ABSENT { (0, self.period()) } else { (u64::MAX, 0) };
        let mode_bits: u64 = bytemuck::cast([0, 0, misc::CPU_MODE, 0]);
        let word = |words: &[[u8; 8]], index: usize| u64::from_ne_bytes(words[index]);
        let ours = [0, id, tid, cpu].map(|index| word(self.record.bytes.as_chunks().0, index));
        let (ahead, mut count) = (size / 8 * (PREFETCH_DISTANCE / size).max(4), 0);
        for words in rest.as_chunks().0.chunks_exact(size / 8) {
            prefetch(words, ahead);
            let differences = (word(words, 0) ^ ours[0]) & !mode_bits
                | (word(words, id) ^ ours[1])
                | (word(words, tid) ^ ours[2])
                | (word(words, cpu) ^ ours[3]);
            let follower = Follower {
                offset: (count * size) as u32,
                mode: CpuMode::from_misc(bytemuck::cast::<_, [u16; 4]>(words[0])[2]),
                ip: word(words, ip),
                time: word(words, time),
                period: word(words, own_period) & period_bits | fixed_period,
            };
            if differences != 0 || !take(follower) {
                break;
            }
            count += 1;
        }
        count
    }

    /// All the fixed fields, with zero for those that are absent.
    pub fn head(&self) -> Head {
        let (pid, tid) = self.pid_tid();
        Head {
            mode: self.record.mode(),
            id: self.id().unwrap_or(0),
            ip: self.ip().unwrap_or(0),
            pid,
            tid,
            time: self.time().unwrap_or(0),
            addr: self.addr().unwrap_or(0),
            stream_id: self.word(self.layout.stream_id).unwrap_or(0),
            cpu: self.cpu().unwrap_or(0),
            period: self.period(),
        }
    }

    /// Appends the record as it is, but for its time and its period, where it has those.
    pub fn write_retimed(&self, time: u64, period: u64, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend(self.record.bytes);
        for (offset, value) in [(self.layout.time, time), (self.layout.period, period)] {
            if let Some(field) = out.get_mut(start + offset..).and_then(<[u8]>::first_chunk_mut) {
                *field = if self.record.order.swapped { value.swap_bytes() } else { value }.to_ne_bytes();
            }
        }
    }

    /// The counter readings and the call chain, and a cursor behind them.
    #[inline(always)]
    fn tail_start(&self) -> Result<(Words<'a>, Words<'a>, Cursor<'a>), Malformed> {
        let mut fields = Cursor::new(&self.record.bytes[self.layout.tail..], self.record.order);
        let (mut read, mut callchain) = Default::default();
        if self.attr.sample_type.contains(SampleType::READ) {
            read = take_readings(&mut fields, self.attr.read_format)?;
        }
        if self.attr.sample_type.contains(SampleType::CALLCHAIN) {
            let count = fields.u64()?;
            callchain = fields.words(count)?;
        }
        Ok((read, callchain, fields))
    }

    /// The call chain alone: addresses, leaf first, among [`context`] markers.
    #[inline]
    pub fn callchain(&self) -> Result<Words<'a>, Malformed> {
        Ok(self.tail_start()?.1)
    }

    /// [`Tail::raw`] alone, or nothing if the sample is too short for it.
    #[inline(always)]
    pub fn raw(&self) -> &'a [u8] {
        let take = |(.., mut fields): (_, _, Cursor<'a>)| fields.u32().and_then(|size| fields.bytes(size.into()));
        if self.attr.sample_type.contains(SampleType::RAW) {
            self.tail_start().and_then(take).unwrap_or_default()
        } else {
            &[]
        }
    }

    /// The counters that were read with the sample.
    pub fn readings(&self) -> Result<impl Iterator<Item = Reading> + use<'a>, Malformed> {
        Ok(readings(self.tail_start()?.0, self.attr.read_format))
    }

    /// Everything behind the fixed fields.
    #[inline]
    pub fn tail(&self) -> Result<Tail<'a>, Malformed> {
        let (read, callchain, mut fields) = self.tail_start()?;
        let has = |field| self.attr.sample_type.intersects(field);
        let word_if = |field, fields: &mut Cursor| if has(field) { fields.u64() } else { Ok(0) };
        let mut tail = Tail { read, callchain, ..Tail::default() };
        if has(SampleType::RAW) {
            let size = fields.u32()?;
            tail.raw = fields.bytes(size.into())?;
        }
        if has(SampleType::BRANCH_STACK) {
            tail.branches = Branches::take(&mut fields, self.attr.branch_sample_type)?;
        }
        if has(SampleType::REGS_USER) {
            tail.user_regs = Registers::take(&mut fields, self.attr.sample_regs_user)?;
        }
        let reserved = word_if(SampleType::STACK_USER, &mut fields)?;
        if reserved != 0 {
            let copy = fields.bytes(reserved)?;
            tail.user_stack = &copy[..fields.u64()?.min(reserved) as usize];
        }
        tail.weight = word_if(SampleType::WEIGHT | SampleType::WEIGHT_STRUCT, &mut fields)?;
        tail.data_src = word_if(SampleType::DATA_SRC, &mut fields)?;
        tail.transaction = word_if(SampleType::TRANSACTION, &mut fields)?;
        if has(SampleType::REGS_INTR) {
            tail.intr_regs = Registers::take(&mut fields, self.attr.sample_regs_intr)?;
        }
        tail.phys_addr = word_if(SampleType::PHYS_ADDR, &mut fields)?;
        tail.cgroup = word_if(SampleType::CGROUP, &mut fields)?;
        tail.data_page_size = word_if(SampleType::DATA_PAGE_SIZE, &mut fields)?;
        tail.code_page_size = word_if(SampleType::CODE_PAGE_SIZE, &mut fields)?;
        let aux_size = word_if(SampleType::AUX, &mut fields)?;
        tail.aux = fields.bytes(aux_size)?;
        Ok(tail)
    }
}

/// All that tells a sample's fixed fields from those of the one that it follows, but for its data address.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the accessors of `Sample` describe each")]
pub struct Follower {
    /// Where its record is.
    pub offset: u32,
    pub mode: CpuMode,
    pub ip: u64,
    pub time: u64,
    pub period: u64,
}

/// The fixed fields of a sample. The other records of the kernel end with some of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the accessors of `Sample` describe each")]
pub struct Head {
    pub mode: CpuMode,
    pub id: u64,
    pub ip: u64,
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub addr: u64,
    pub stream_id: u64,
    pub cpu: u32,
    pub period: u64,
}

impl Head {
    pub(crate) fn write_field(&self, field: SampleType, out: &mut Vec<u8>) {
        match field {
            SampleType::TID => [self.pid, self.tid].iter().for_each(|id| id.write(out)),
            SampleType::CPU => [self.cpu, 0].iter().for_each(|half| half.write(out)),
            SampleType::IP => self.ip.write(out),
            SampleType::TIME => self.time.write(out),
            SampleType::ADDR => self.addr.write(out),
            SampleType::STREAM_ID => self.stream_id.write(out),
            SampleType::PERIOD => self.period.write(out),
            _ => self.id.write(out),
        }
    }
}

/// The fields of a sample that follow the fixed ones. Those that its event does not record are empty or zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tail<'a> {
    /// Counter readings, in the event's read format; see [`Sample::readings`].
    pub read: Words<'a>,
    /// See [`Sample::callchain`].
    pub callchain: Words<'a>,
    /// A tracepoint's fields, with the padding that keeps the record aligned.
    pub raw: &'a [u8],
    /// The last branches, newest first.
    pub branches: Branches<'a>,
    /// The registers of user space.
    pub user_regs: Registers<'a>,
    /// The part of the stack copy that the kernel filled, from the stack pointer up.
    pub user_stack: &'a [u8],
    /// The event's cost; three fields in one word with [`SampleType::WEIGHT_STRUCT`].
    pub weight: u64,
    /// `union perf_mem_data_src`.
    pub data_src: u64,
    /// Why a transaction aborted.
    pub transaction: u64,
    /// The registers at the interrupt.
    pub intr_regs: Registers<'a>,
    /// The physical address of the data.
    pub phys_addr: u64,
    /// The id of the thread's cgroup.
    pub cgroup: u64,
    /// The size of the page that holds the data.
    pub data_page_size: u64,
    /// The size of the page that holds the instruction.
    pub code_page_size: u64,
    /// A piece of hardware trace.
    pub aux: &'a [u8],
}

/// Appends a sample with the fields that `attr` asks for.
pub fn write_sample(attr: &Attr, head: &Head, tail: &Tail, out: &mut Vec<u8>) {
    let has = |field| attr.sample_type.intersects(field);
    let write_words = |words: &[(SampleType, u64)], out: &mut Vec<u8>| {
        words.iter().filter(|(field, _)| has(*field)).for_each(|(_, word)| word.write(out));
    };
    write_record(RecordType::SAMPLE, head.mode as u16, out, |out| {
        HEAD.into_iter().filter(|&field| has(field)).for_each(|field| head.write_field(field, out));
        if has(SampleType::READ) {
            tail.read.write(out);
        }
        if has(SampleType::CALLCHAIN) {
            (tail.callchain.len() as u64).write(out);
            tail.callchain.write(out);
        }
        if has(SampleType::RAW) {
            let size = (tail.raw.len() + 4).next_multiple_of(8) - 4;
            (size as u32).write(out);
            write_sized(tail.raw, size, out);
        }
        if has(SampleType::BRANCH_STACK) {
            tail.branches.write(attr.branch_sample_type, out);
        }
        if has(SampleType::REGS_USER) {
            tail.user_regs.write(out);
        }
        if has(SampleType::STACK_USER) {
            write_block(tail.user_stack, out);
            if !tail.user_stack.is_empty() {
                (tail.user_stack.len() as u64).write(out);
            }
        }
        let weight = (SampleType::WEIGHT | SampleType::WEIGHT_STRUCT, tail.weight);
        write_words(&[weight, (SampleType::DATA_SRC, tail.data_src), (SampleType::TRANSACTION, tail.transaction)], out);
        if has(SampleType::REGS_INTR) {
            tail.intr_regs.write(out);
        }
        write_words(&[(SampleType::PHYS_ADDR, tail.phys_addr), (SampleType::CGROUP, tail.cgroup)], out);
        write_words(&[(SampleType::DATA_PAGE_SIZE, tail.data_page_size)], out);
        write_words(&[(SampleType::CODE_PAGE_SIZE, tail.code_page_size)], out);
        if has(SampleType::AUX) {
            write_block(tail.aux, out);
        }
    });
}

fn write_sized(bytes: &[u8], size: usize, out: &mut Vec<u8>) {
    out.extend(bytes);
    out.resize(out.len() + size - bytes.len(), 0);
}

/// Appends a 64-bit size and that many bytes, padded to whole words.
fn write_block(bytes: &[u8], out: &mut Vec<u8>) {
    let size = bytes.len().next_multiple_of(8);
    (size as u64).write(out);
    write_sized(bytes, size, out);
}

/// Sampled registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers<'a> {
    /// 1 for a 32-bit task, 2 for a 64-bit one, and 0 where there are no values, as in a kernel thread.
    pub abi: u64,
    /// One value for each bit of the event's mask, lowest first.
    pub values: Words<'a>,
}

impl<'a> Registers<'a> {
    /// The [`Self::abi`] of a 64-bit task.
    pub const ABI_64_BIT: u64 = 2;

    #[inline]
    fn take(fields: &mut Cursor<'a>, mask: u64) -> Result<Self, Malformed> {
        let abi = fields.u64()?;
        Ok(Self { abi, values: fields.words(if abi == 0 { 0 } else { mask.count_ones().into() })? })
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.abi.write(out);
        self.values.write(out);
    }
}

/// A branch stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Branches<'a> {
    /// The hardware's index of the newest branch.
    pub hw_index: u64,
    /// Three words for each branch: source, target and flags.
    pub entries: Words<'a>,
    /// One word for each branch, with [`BranchSampleType::COUNTERS`].
    pub counters: Words<'a>,
}

impl<'a> Branches<'a> {
    fn take(fields: &mut Cursor<'a>, kind: BranchSampleType) -> Result<Self, Malformed> {
        let count = fields.u64()?;
        Ok(Self {
            hw_index: if kind.contains(BranchSampleType::HW_INDEX) { fields.u64()? } else { 0 },
            entries: fields.words(count.saturating_mul(3))?,
            counters: fields.words(if kind.contains(BranchSampleType::COUNTERS) { count } else { 0 })?,
        })
    }

    fn write(&self, kind: BranchSampleType, out: &mut Vec<u8>) {
        (self.entries.len() as u64 / 3).write(out);
        if kind.contains(BranchSampleType::HW_INDEX) {
            self.hw_index.write(out);
        }
        self.entries.write(out);
        self.counters.write(out);
    }
}

/// One counter's running total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The total.
    pub value: u64,
    /// The kernel's id for the counter, with [`ReadFormat::ID`].
    pub id: Option<u64>,
}

/// How many words the times take, and how many each counter does.
fn reading_sizes(format: ReadFormat) -> (usize, usize) {
    let count = |fields: ReadFormat| (format & fields).bits().count_ones() as usize;
    let times = count(ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING);
    (times, 1 + count(ReadFormat::ID | ReadFormat::LOST))
}

/// Takes a `struct read_format`.
pub fn take_readings<'a>(fields: &mut Cursor<'a>, format: ReadFormat) -> Result<Words<'a>, Malformed> {
    let (times, each) = reading_sizes(format);
    let counters = match format.contains(ReadFormat::GROUP) {
        true => fields.clone().u64()?.saturating_mul(each as u64).saturating_add(1),
        false => each as u64,
    };
    fields.words(counters.saturating_add(times as u64))
}

/// The counters in a `struct read_format`.
pub fn readings(words: Words, format: ReadFormat) -> impl Iterator<Item = Reading> {
    let (times, each) = reading_sizes(format);
    // A group's times come before its counters; a single counter's come between its value and its id.
    let (first, step, to_id) =
        if format.contains(ReadFormat::GROUP) { (1 + times, each, 1) } else { (0, each + times, 1 + times) };
    (first..words.len()).step_by(step).filter_map(move |at| {
        Some(Reading { value: words.get(at)?, id: words.get(at + to_id).filter(|_| format.contains(ReadFormat::ID)) })
    })
}
