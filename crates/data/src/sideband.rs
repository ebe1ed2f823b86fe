//! The kernel's records other than samples: what happens to threads and their memory, and what was lost.

use crate::attr::{Attr, AttrFlags, SampleType};
use crate::record::{misc, write_record};
use crate::sample::Head;
use crate::wire::{Cursor, Wire, Words, until_nul, wire_struct, write_padded};
use crate::{CpuMode, Malformed, Record, RecordType};

/// The fields that end each of these records under [`AttrFlags::SAMPLE_ID_ALL`], in their order.
const TRAILER: [SampleType; 6] =
    [SampleType::TID, SampleType::TIME, SampleType::ID, SampleType::STREAM_ID, SampleType::CPU, SampleType::IDENTIFIER];

fn trailer_fields(attr: &Attr) -> impl DoubleEndedIterator<Item = SampleType> {
    let present = if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) { attr.sample_type } else { SampleType::empty() };
    TRAILER.into_iter().filter(move |&field| present.contains(field))
}

/// The counter's id in the trailer. Every event of a recording keeps it equally far from the end.
pub(crate) fn trailer_id(record: Record, attr: &Attr) -> Option<u64> {
    let from_end = trailer_fields(attr).rev().position(|f| f == SampleType::IDENTIFIER || f == SampleType::ID)?;
    record.order.u64(record.body(), record.body().len().checked_sub(8 * (from_end + 1))?)
}

/// Who wrote the record, where and when. Absent fields are zero.
pub(crate) fn trailer(record: Record, attr: &Attr) -> Result<Head, Malformed> {
    let start = record.body().len().saturating_sub(8 * trailer_fields(attr).count());
    let mut fields = Cursor::new(&record.body()[start..], record.order);
    let mut head = Head { mode: record.mode(), ..Head::default() };
    for field in trailer_fields(attr) {
        match field {
            SampleType::TID => (head.pid, head.tid) = (fields.i32()?, fields.i32()?),
            SampleType::CPU => (head.cpu, _) = (fields.u32()?, fields.u32()?),
            SampleType::TIME => head.time = fields.u64()?,
            SampleType::STREAM_ID => head.stream_id = fields.u64()?,
            _ => head.id = fields.u64()?,
        }
    }
    Ok(head)
}

/// The most bytes that a record holds of a build id.
pub const BUILD_ID_BYTES: usize = 20;

/// What tells a mapped file from another of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileIdentity<'a> {
    /// Nothing: the record is the old `PERF_RECORD_MMAP`.
    #[default]
    None,
    /// Where it was stored.
    Inode(Inode),
    /// What it was built as.
    BuildId(&'a [u8]),
}

/// A file's place on the recording host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inode {
    /// The device's major number.
    pub major: u32,
    /// The device's minor number.
    pub minor: u32,
    /// The inode's number.
    pub number: u64,
    /// Tells apart the files that had this number in turn.
    pub generation: u64,
}

/// `PROT_EXEC`, which is the same on every Linux.
pub const PROT_EXEC: u32 = 4;

/// A new mapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mmap<'a> {
    /// [`CpuMode::Kernel`] for the kernel's own code and its modules.
    pub mode: CpuMode,
    /// The process, or -1 for the kernel.
    pub pid: i32,
    /// The thread that mapped it.
    pub tid: i32,
    /// Its first address.
    pub start: u64,
    /// Its size.
    pub length: u64,
    /// The file offset at `start`. For the kernel, the address of the symbol that ends `path`.
    pub offset: u64,
    /// Which file it was.
    pub identity: FileIdentity<'a>,
    /// As mmap(2) takes it. The old record tells only [`PROT_EXEC`].
    pub protection: u32,
    /// As mmap(2) takes them.
    pub flags: u32,
    /// The file, or a name such as `//anon` or `[vdso]`.
    pub path: &'a [u8],
}

impl<'a> Mmap<'a> {
    fn parse(record: Record<'a>) -> Result<Self, Malformed> {
        let mut fields = record.fields();
        let mut mmap = Self {
            mode: record.mode(),
            pid: fields.i32()?,
            tid: fields.i32()?,
            start: fields.u64()?,
            length: fields.u64()?,
            offset: fields.u64()?,
            protection: if record.misc & misc::MMAP_DATA == 0 { PROT_EXEC } else { 0 },
            ..Self::default()
        };
        if record.kind == RecordType::MMAP2 {
            mmap.identity = if record.misc & misc::MMAP_BUILD_ID != 0 {
                let length = usize::from(fields.bytes(4)?[0]).min(BUILD_ID_BYTES);
                FileIdentity::BuildId(&fields.bytes(BUILD_ID_BYTES as u64)?[..length])
            } else {
                let (major, minor) = (fields.u32()?, fields.u32()?);
                FileIdentity::Inode(Inode { major, minor, number: fields.u64()?, generation: fields.u64()? })
            };
            (mmap.protection, mmap.flags) = (fields.u32()?, fields.u32()?);
        }
        Ok(Self { path: until_nul(fields.rest()), ..mmap })
    }

    fn kind_and_misc(&self) -> (RecordType, u16) {
        let misc = self.mode as u16 | if self.protection & PROT_EXEC == 0 { misc::MMAP_DATA } else { 0 };
        match self.identity {
            FileIdentity::None => (RecordType::MMAP, misc),
            FileIdentity::Inode(_) => (RecordType::MMAP2, misc),
            FileIdentity::BuildId(_) => (RecordType::MMAP2, misc | misc::MMAP_BUILD_ID),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        [self.pid, self.tid].iter().for_each(|id| id.write(out));
        [self.start, self.length, self.offset].iter().for_each(|word| word.write(out));
        match self.identity {
            FileIdentity::None => return write_padded(self.path, 8, out),
            FileIdentity::Inode(inode) => {
                [inode.major, inode.minor].iter().for_each(|number| number.write(out));
                [inode.number, inode.generation].iter().for_each(|word| word.write(out));
            }
            FileIdentity::BuildId(id) => {
                out.extend([id.len().min(BUILD_ID_BYTES) as u8, 0, 0, 0]);
                out.extend(id.iter().chain(&[0; BUILD_ID_BYTES]).take(BUILD_ID_BYTES));
            }
        }
        [self.protection, self.flags].iter().for_each(|bits| bits.write(out));
        write_padded(self.path, 8, out);
    }
}

/// A thread's new name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Comm<'a> {
    /// The process.
    pub pid: i32,
    /// The thread.
    pub tid: i32,
    /// The name.
    pub name: &'a [u8],
    /// Whether the process has just started another program.
    pub exec: bool,
}

wire_struct! {
    /// A thread that starts or ends.
    Task {
        /// Its process.
        pid: i32,
        /// The parent's process.
        parent_pid: i32,
        /// The thread.
        tid: i32,
        /// The parent.
        parent_tid: i32,
        /// When.
        time: u64,
    }
}

/// Kernel code that is in no file, such as a BPF program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ksymbol<'a> {
    /// Its first address.
    pub start: u64,
    /// Its size.
    pub length: u32,
    /// 1 for a BPF program, 2 for a trampoline.
    pub kind: u16,
    /// Whether it has just been removed.
    pub removed: bool,
    /// Its name.
    pub name: &'a [u8],
}

/// A thread that takes or leaves a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switch {
    /// Whether it leaves.
    pub out: bool,
    /// Whether it leaves though it could have run on.
    pub preempted: bool,
    /// The process and thread that come next, or came before, where whole CPUs were recorded.
    pub other: Option<(i32, i32)>,
}

/// A decoded record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sideband<'a> {
    /// `PERF_RECORD_MMAP` or `MMAP2`.
    Mmap(Mmap<'a>),
    /// `PERF_RECORD_COMM`.
    Comm(Comm<'a>),
    /// `PERF_RECORD_FORK`.
    Fork {
        /// The new thread.
        task: Task,
        /// Whether it ran before the recording; see [`misc::FORK_EXEC`].
        already_ran: bool,
    },
    /// `PERF_RECORD_EXIT`.
    Exit(Task),
    /// `PERF_RECORD_KSYMBOL`.
    Ksymbol(Ksymbol<'a>),
    /// `PERF_RECORD_SWITCH` or `SWITCH_CPU_WIDE`.
    Switch(Switch),
    /// `PERF_RECORD_CGROUP`.
    Cgroup {
        /// What samples call it.
        id: u64,
        /// Its path below the hierarchy's root.
        path: &'a [u8],
    },
    /// `PERF_RECORD_LOST`: a ring was full.
    Lost {
        /// The kernel's id for the counter.
        id: u64,
        /// How many records did not fit.
        records: u64,
    },
    /// `PERF_RECORD_LOST_SAMPLES`.
    LostSamples(u64),
    /// `PERF_RECORD_CALLCHAIN_DEFERRED`: the user frames of the thread's samples since it entered the kernel.
    DeferredChain {
        /// What those samples hold in place of the frames.
        cookie: u64,
        /// The addresses, leaf first.
        chain: Words<'a>,
    },
}

impl<'a> Sideband<'a> {
    /// Decodes a record, if it is one of these.
    pub fn parse(record: Record<'a>) -> Result<Option<Self>, Malformed> {
        let mut fields = record.fields();
        let flag = |bit| record.misc & bit != 0;
        Ok(Some(match record.kind {
            RecordType::MMAP | RecordType::MMAP2 => Self::Mmap(Mmap::parse(record)?),
            RecordType::COMM => {
                let (pid, tid) = (fields.i32()?, fields.i32()?);
                Self::Comm(Comm { pid, tid, name: until_nul(fields.rest()), exec: flag(misc::COMM_EXEC) })
            }
            RecordType::FORK => Self::Fork { task: fields.take()?, already_ran: flag(misc::FORK_EXEC) },
            RecordType::EXIT => Self::Exit(fields.take()?),
            RecordType::KSYMBOL => Self::Ksymbol(Ksymbol {
                start: fields.u64()?,
                length: fields.u32()?,
                kind: fields.u16()?,
                removed: fields.u16()? & 1 != 0,
                name: until_nul(fields.rest()),
            }),
            RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE => Self::Switch(Switch {
                out: flag(misc::SWITCH_OUT),
                preempted: flag(misc::SWITCH_OUT_PREEMPT),
                other: if record.kind == RecordType::SWITCH { None } else { Some((fields.i32()?, fields.i32()?)) },
            }),
            RecordType::CGROUP => Self::Cgroup { id: fields.u64()?, path: until_nul(fields.rest()) },
            RecordType::LOST => Self::Lost { id: fields.u64()?, records: fields.u64()? },
            RecordType::LOST_SAMPLES => Self::LostSamples(fields.u64()?),
            RecordType::CALLCHAIN_DEFERRED => {
                let (cookie, count) = (fields.u64()?, fields.u64()?);
                Self::DeferredChain { cookie, chain: fields.words(count)? }
            }
            _ => return Ok(None),
        }))
    }

    fn kind_and_misc(&self) -> (RecordType, u16) {
        let bit = |set: bool, bit: u16| if set { bit } else { 0 };
        match self {
            Self::Mmap(mmap) => mmap.kind_and_misc(),
            Self::Comm(comm) => (RecordType::COMM, bit(comm.exec, misc::COMM_EXEC)),
            Self::Fork { already_ran, .. } => (RecordType::FORK, bit(*already_ran, misc::FORK_EXEC)),
            Self::Exit(_) => (RecordType::EXIT, 0),
            Self::Ksymbol(_) => (RecordType::KSYMBOL, 0),
            Self::Switch(switch) => (
                if switch.other.is_some() { RecordType::SWITCH_CPU_WIDE } else { RecordType::SWITCH },
                bit(switch.out, misc::SWITCH_OUT) | bit(switch.preempted, misc::SWITCH_OUT_PREEMPT),
            ),
            Self::Cgroup { .. } => (RecordType::CGROUP, 0),
            Self::Lost { .. } => (RecordType::LOST, 0),
            Self::LostSamples(_) => (RecordType::LOST_SAMPLES, 0),
            Self::DeferredChain { .. } => (RecordType::CALLCHAIN_DEFERRED, CpuMode::User as u16),
        }
    }

    /// Appends the record as the event `attr` would write it, ending with the fields of `trailer` that it asks for.
    pub fn write(&self, attr: &Attr, trailer: &Head, out: &mut Vec<u8>) {
        let (kind, misc) = self.kind_and_misc();
        write_record(kind, misc, out, |out| {
            self.write_body(out);
            trailer_fields(attr).for_each(|field| trailer.write_field(field, out));
        });
    }

    fn write_body(&self, out: &mut Vec<u8>) {
        match self {
            Self::Mmap(mmap) => mmap.write(out),
            Self::Comm(comm) => {
                [comm.pid, comm.tid].iter().for_each(|id| id.write(out));
                write_padded(comm.name, 8, out);
            }
            Self::Fork { task, .. } | Self::Exit(task) => task.write(out),
            Self::Ksymbol(symbol) => {
                symbol.start.write(out);
                symbol.length.write(out);
                [symbol.kind, symbol.removed.into()].iter().for_each(|half| half.write(out));
                write_padded(symbol.name, 8, out);
            }
            Self::Switch(switch) => switch.other.iter().flat_map(|&(pid, tid)| [pid, tid]).for_each(|id| id.write(out)),
            Self::Cgroup { id, path } => {
                id.write(out);
                write_padded(path, 8, out);
            }
            Self::Lost { id, records } => [id, records].iter().for_each(|word| word.write(out)),
            Self::LostSamples(count) => count.write(out),
            Self::DeferredChain { cookie, chain } => {
                [*cookie, chain.len() as u64].iter().for_each(|word| word.write(out));
                chain.write(out);
            }
        }
    }
}
