//! Who, where and when: what every line starts with.

use std::ops::Range;

use jiff::Timestamp;
use perfx_data::record::misc;
use perfx_data::{CpuMode, Record, RecordType};
use perfx_profile::stream::{Item, Slice};

use super::{Fields, Printer};
use crate::text::Text;

const SECOND: u64 = 1_000_000_000;
const REMEMBERED: usize = 16;

/// What the times that are printed count from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeBase {
    /// The start of the recording's clock.
    #[default]
    Clock,
    /// The first line.
    First,
    /// The line before.
    Previous,
}

/// An [`Item::source`] and a second.
type StartKey = (u64, u64);

/// What one chunk's lines pass on to the next.
#[derive(Default)]
pub struct Starts {
    /// Starts that were printed lately, each with where its text is.
    recent: [(Option<StartKey>, Range<usize>); REMEMBERED],
    /// The time to count from, once there is one.
    base: Option<u64>,
}

impl Starts {
    pub fn new(base: Option<u64>) -> Self {
        Self { base, ..Self::default() }
    }
}

impl Printer {
    #[inline(always)]
    pub(super) fn print_start(&self, slice: &Slice, item: &Item, starts: &mut Starts, out: &mut Vec<u8>) {
        let (fields, time) = (self.events[item.event.index()].fields, item.time);
        // Records that the recorder made up have no time.
        let shown = match self.style.time_base {
            TimeBase::Clock => time,
            _ if time == 0 => 0,
            TimeBase::First => time.saturating_sub(starts.base.unwrap_or(time)),
            TimeBase::Previous => time.saturating_sub(starts.base.replace(time).unwrap_or(time)),
        };
        let (known, text) = &mut starts.recent[(item.thread.tid as usize ^ (item.event.index() * 5)) % REMEMBERED];
        if *known == Some((item.source(), shown / SECOND)) {
            out.extend_from_within(text.clone());
        } else {
            let from = out.len();
            self.print_up_to_fraction(slice, item, shown / SECOND, out);
            let repeats = item.is_sample && !fields.intersects(Fields::MISC | Fields::TOD);
            (*known, *text) = (repeats.then_some((item.source(), shown / SECOND)), from..out.len());
        }
        if fields.contains(Fields::TIME) {
            self.print_fraction(shown, out).text(": ");
        }
    }

    #[inline(always)]
    fn print_fraction<'o>(&self, time: u64, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
        match self.style.nanoseconds {
            true => out.number(time % SECOND, 9, b'0'),
            false => out.number(time % SECOND / 1000, 6, b'0'),
        }
    }

    fn print_up_to_fraction(&self, slice: &Slice, item: &Item, second: u64, out: &mut Vec<u8>) {
        let Item { thread, cpu, event, time, .. } = *item;
        let event = &self.events[event.index()];
        let has = |field| event.fields.contains(field);
        if has(Fields::COMM) {
            let width = if event.has_chain { 0 } else { 16 };
            match thread.comm {
                Some(comm) => out.right(&self.comms[comm.0 as usize], width),
                None => out.right(&format!(":{}", thread.tid), width),
            };
            out.text(" ");
        }
        if has(Fields::PID | Fields::TID) {
            let end = out.number(thread.pid, 7, b' ').text("/").len() + 7;
            let padding = end.saturating_sub(out.number(thread.tid, 0, b' ').len());
            out.repeated(b' ', padding + 1);
        } else if has(Fields::PID) || has(Fields::TID) {
            out.number(if has(Fields::PID) { thread.pid } else { thread.tid }, 7, b' ').text(" ");
        }
        if has(Fields::CPU) {
            out.text("[").number(cpu as i32, 3, b'0').text("] ");
        }
        if has(Fields::MISC)
            && let Some((record, _)) = slice.record(item)
        {
            print_misc(record, out);
        }
        if let Some((clock, zone)) = self.wall_clock.as_ref().filter(|_| has(Fields::TOD)) {
            let wall = clock.wall_ns.wrapping_add(time.wrapping_sub(clock.clock_ns));
            let date = zone.to_datetime(Timestamp::from_nanosecond(wall.into()).unwrap_or_default());
            self.print_fraction(wall, out.format(format_args!("{}.", date.strftime("%F %T")))).text(" ");
        }
        if has(Fields::TIME) {
            out.number(second, 5, b' ').text(".");
        }
    }
}

/// The bits of the record's header, as letters.
fn print_misc(record: Record, out: &mut Vec<u8>) {
    let (end, has) = (out.len() + 6, |bit| record.misc & bit != 0);
    out.text(match record.mode() {
        CpuMode::Unknown => "",
        CpuMode::Kernel => "K",
        CpuMode::User => "U",
        CpuMode::Hypervisor => "H",
        CpuMode::GuestKernel => "G",
        CpuMode::GuestUser => "g",
    });
    out.text(match record.kind {
        RecordType::MMAP | RecordType::MMAP2 if has(misc::MMAP_DATA) => "M",
        RecordType::COMM if has(misc::COMM_EXEC) => "E",
        RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE if has(misc::SWITCH_OUT) => {
            if has(misc::SWITCH_OUT_PREEMPT) {
                "Sp"
            } else {
                "S"
            }
        }
        _ => "",
    });
    out.resize(end, b' ');
}
