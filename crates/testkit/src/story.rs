//! Recordings that a test makes up, so that it knows every number in them.

use std::collections::HashMap;
use std::fs::File;

use perfx_data::record::write_record;
use perfx_data::sample::{Head, Tail, context, write_sample};
use perfx_data::sideband::{Comm, Mmap, PROT_EXEC, Sideband, Task};
use perfx_data::{Attr, AttrFlags, CpuMode, EventId, Header, RecordType, SampleType, Writer, attr};

use crate::{Scratch, stdout_of};

/// A recording in the making. Each record comes a microsecond after the one before, unless `head.time` is changed.
pub struct Story<'a> {
    /// The header, which starts with one event.
    pub header: Header,
    /// The thread, time, CPU, period and counter of the next records.
    pub head: Head,
    /// The records so far.
    pub records: Vec<u8>,
    scratch: &'a Scratch,
    addresses: HashMap<String, u64>,
}

impl<'a> Story<'a> {
    /// The bytes of each function that [`Self::program`] builds.
    pub const FUNCTION_SIZE: u64 = 64;

    /// A recording of `cpu-clock` whose samples have `more` fields beside the usual, about process 100.
    pub fn new(scratch: &'a Scratch, more: SampleType) -> Self {
        let head = Head {
            mode: CpuMode::User,
            id: 1,
            pid: 100,
            tid: 100,
            time: 1_000_000_000,
            period: 1000,
            ..Head::default()
        };
        let (header, records, addresses) = Default::default();
        let mut story = Self { header, head, records, scratch, addresses };
        story.add_event("cpu-clock", Self::attr(more));
        story
    }

    /// The attributes of the first event.
    pub fn attr(more: SampleType) -> Attr {
        let usual = SampleType::IDENTIFIER | SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::PERIOD;
        Attr {
            kind: attr::kind::SOFTWARE,
            sample_type: usual | more,
            flags: AttrFlags::SAMPLE_ID_ALL,
            ..Attr::default()
        }
    }

    /// Adds an event, and returns the value of `head.id` that selects it.
    pub fn add_event(&mut self, name: &str, attr: Attr) -> u64 {
        let id = self.header.events().len() as u64 + 1;
        self.header.add_event(attr, vec![id], Some(name.into())).expect("room for an event");
        id
    }

    /// Builds a program with these functions, which never run, and maps it at `start` in the current process.
    pub fn program(&mut self, name: &str, start: u64, functions: &[&str]) -> &mut Self {
        const TEXT: u64 = 0x1000;
        let define =
            |f: &&str| format!(".globl {f}\n.type {f},%function\n{f}: .skip {0}\n.size {f},{0}\n", Self::FUNCTION_SIZE);
        let source = self.scratch.write(&format!("{name}.s"), String::from_iter(functions.iter().map(define)));
        let layout = format!("-Wl,-Ttext={TEXT:#x},-z,max-page-size={TEXT:#x}");
        stdout_of(self.scratch.command("cc").args(["-shared", "-nostdlib", &layout, "-o", name]).arg(source));
        let starts = (0..).map(|index| start + index * Self::FUNCTION_SIZE);
        self.addresses.extend(functions.iter().map(|&function| function.to_owned()).zip(starts));
        let path = self.scratch.path(name);
        self.map(path.to_str().expect("a path in UTF-8"), start, functions.len() as u64 * Self::FUNCTION_SIZE, TEXT)
    }

    /// An address inside a function of a [`Self::program`], or one written as `0x...`.
    pub fn address(&self, function: &str) -> u64 {
        let literal = function.strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok());
        literal.unwrap_or_else(|| self.addresses[function] + 8)
    }

    /// Maps a file as code in the current process.
    pub fn map(&mut self, path: &str, start: u64, length: u64, offset: u64) -> &mut Self {
        let (Head { mode, pid, tid, .. }, path) = (self.head, path.as_bytes());
        self.sideband(Sideband::Mmap(Mmap {
            mode,
            pid,
            tid,
            start,
            length,
            offset,
            protection: PROT_EXEC,
            path,
            ..Mmap::default()
        }))
    }

    /// Makes another thread the current one.
    pub fn switch_to(&mut self, pid: i32, tid: i32) -> &mut Self {
        (self.head.pid, self.head.tid) = (pid, tid);
        self
    }

    /// Names the current thread, with or without starting a new program.
    pub fn name(&mut self, name: &str, exec: bool) -> &mut Self {
        self.sideband(Sideband::Comm(Comm { pid: self.head.pid, tid: self.head.tid, name: name.as_bytes(), exec }))
    }

    /// Starts a thread or process from the current thread, and makes it the current one.
    pub fn fork(&mut self, pid: i32, tid: i32) -> &mut Self {
        let task = Task { pid, tid, parent_pid: self.head.pid, parent_tid: self.head.tid, time: self.head.time };
        self.sideband(Sideband::Fork { task, already_ran: false }).switch_to(pid, tid)
    }

    /// Ends the current thread.
    pub fn exit(&mut self) -> &mut Self {
        let Head { pid, tid, time, .. } = self.head;
        self.sideband(Sideband::Exit(Task { pid, tid, parent_pid: 1, parent_tid: 1, time }))
    }

    /// Adds any record of the kernel's other than a sample.
    pub fn sideband(&mut self, sideband: Sideband) -> &mut Self {
        sideband.write(&self.current_attr(), &self.head, &mut self.records);
        self.head.time += 1000;
        self
    }

    /// Adds samples with a stack of [`Self::address`]es, written outermost first with `;` between them.
    pub fn samples(&mut self, count: usize, stack: &str) -> &mut Self {
        let addresses = stack.rsplit(';').map(|function| self.address(function));
        let chain = Vec::from_iter(std::iter::once(context::marker(self.head.mode)).chain(addresses));
        self.head.ip = chain[1];
        (0..count).for_each(|_| _ = self.sample(&Tail { callchain: chain[..].into(), ..Tail::default() }));
        self
    }

    /// Adds one sample, of `head` and this tail.
    pub fn sample(&mut self, tail: &Tail) -> &mut Self {
        write_sample(&self.current_attr(), &self.head, tail, &mut self.records);
        self.head.time += 1000;
        self
    }

    /// Ends a round.
    pub fn end_round(&mut self) -> &mut Self {
        write_record(RecordType::FINISHED_ROUND, 0, &mut self.records, |_| {});
        self
    }

    /// Writes the recording into the scratch folder.
    pub fn save(&self, name: &str) {
        let file = File::create(self.scratch.path(name)).expect("a new file");
        let mut writer = Writer::file(file, &self.header, None).expect("a header");
        writer.write_records(&self.records).and_then(|()| writer.finish(&self.header)).expect("a recording");
    }

    fn current_attr(&self) -> Attr {
        *self.header.event(self.header.event_of_counter(self.head.id).unwrap_or(EventId(0))).attr()
    }
}
