//! Makes up the records for the waits that are under way when their event is switched on or off.
//!
//! The kernel tells only of threads that leave a CPU or come back. For one that sleeps already, `/proc` has the
//! instruction, the stack pointer and the stack, if the recorder may trace it. The other registers are unknown, so a
//! stack that needs them is cut.

use std::fs::File;
use std::os::unix::fs::FileExt;

use foldhash::HashSet;
use perfx_data::sample::{Head, Registers, Tail, context, write_sample};
use perfx_data::sideband::{Sideband, Switch};
use perfx_data::{Attr, AttrFlags, CpuMode};

use super::parse_registers;
use crate::open::Counters;
use crate::{Scope, Target, Thread};

/// In place of a thread that is back on a CPU: all waits end. The kernel has no such id.
pub const EVERY_THREAD: i32 = i32::MIN;
/// Leaves room in a record for all other fields.
const LARGEST_COPY: usize = 60 << 10;
/// A register with this value leads to no frame.
const UNKNOWN: u64 = u64::MAX;

pub struct Sleepers {
    target: Target,
    scope: Scope,
    /// The index of the event of waits, and the id of one of its counters.
    event: usize,
    id: u64,
    is_enabled: bool,
}

impl Sleepers {
    /// `None` unless waits are recorded.
    pub fn of(counters: &Counters, target: &Target, scope: Scope) -> Option<Self> {
        let opened = counters.opened.iter().find(|opened| counters.events[opened.event].rewriting.takes_waits)?;
        let is_enabled = counters.events[opened.event].attr.flags.contains(AttrFlags::ENABLE_ON_EXEC);
        Some(Self { target: target.clone(), scope, event: opened.event, id: opened.counter.id().ok()?, is_enabled })
    }

    /// Appends the records for each time that the event has been switched since the last call.
    pub fn catch_up(&mut self, counters: &Counters, out: &mut Vec<u8>) {
        let event = &counters.events[self.event];
        for (enabled, time) in counters.take_switches_of_waits() {
            let head = Head { mode: CpuMode::User, id: self.id, time, ..Head::default() };
            match (std::mem::replace(&mut self.is_enabled, enabled), enabled) {
                (true, false) => {
                    Sideband::Switch(Switch::default()).write(&event.attr, &Head { tid: EVERY_THREAD, ..head }, out)
                }
                (false, true) => {
                    let size = if event.rewriting.unwound.is_some() {
                        LARGEST_COPY
                    } else {
                        event.attr.sample_stack_user as usize
                    };
                    let mut stack = vec![0; size.min(LARGEST_COPY)];
                    for Thread { pid, tid } in self.watched(counters) {
                        write_if_asleep(&event.attr, Head { pid, tid, ..head }, &mut stack, out);
                    }
                }
                _ => {}
            }
        }
    }

    /// The threads that will be seen to wake. On whole CPUs, those that never run are of no interest.
    fn watched(&self, counters: &Counters) -> Vec<Thread> {
        if self.scope == Scope::Cpus {
            return Vec::new();
        }
        let inherits = counters.events[self.event].attr.flags.contains(AttrFlags::INHERIT);
        let has_all_children = inherits && self.scope != Scope::Running;
        let attached = HashSet::from_iter(counters.opened.iter().filter_map(|opened| opened.site.thread));
        let mut threads = self.target.threads_with_children(self.scope, has_all_children);
        threads.retain(|thread| {
            has_all_children || attached.contains(&thread.tid) || inherits && attached.contains(&thread.pid)
        });
        threads
    }
}

/// Appends the sample that the kernel would have taken when a thread fell asleep.
fn write_if_asleep(attr: &Attr, head: Head, buffer: &mut [u8], out: &mut Vec<u8>) {
    let path = |file: &str| Thread { pid: head.pid, tid: head.tid }.file(file);
    let (status, call) = (std::fs::read(path("stat")).unwrap_or_default(), std::fs::read_to_string(path("syscall")));
    let state = status.rsplit(|&byte| byte == b')').next().and_then(|rest| rest.get(1));
    if !state.is_some_and(|state| b"SDITt".contains(state))
        || call.as_ref().is_ok_and(|call| call.starts_with("running"))
    {
        return;
    }
    let (sp, ip) = call.ok().and_then(|call| place_of(&call)).unwrap_or_default();
    let copied = File::open(path("mem")).and_then(|memory| memory.read_at(buffer, sp)).unwrap_or(0);
    let bit_of = |names: &[&str]| names.iter().find_map(|&name| parse_registers(Some(name)).ok());
    let known = [(bit_of(&["sp"]), sp), (bit_of(&["pc", "ip"]), ip)];
    let bits = (0..u64::BITS).map(|number| 1 << number).filter(|bit| attr.sample_regs_user & bit != 0);
    let value_of = |bit| known.iter().find(|(known, _)| *known == Some(bit)).map_or(UNKNOWN, |&(_, value)| value);
    let (values, chain) = (Vec::from_iter(bits.map(value_of)), [context::USER, ip]);
    let tail = Tail {
        callchain: chain[..if attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER) { 0 } else { 2 }].into(),
        user_regs: Registers { abi: Registers::ABI_64_BIT, values: values[..].into() },
        user_stack: &buffer[..copied],
        ..Tail::default()
    };
    write_sample(attr, &Head { ip, ..head }, &tail, out);
}

/// The stack pointer and the instruction, which end the line in `/proc/PID/syscall`.
fn place_of(call: &str) -> Option<(u64, u64)> {
    let mut words = call.split_whitespace().rev().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let ip = words.next()??;
    Some((words.next()??, ip))
}
