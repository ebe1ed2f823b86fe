//! Who, where and when: what every line starts with.

use jiff::Timestamp;
use perfx_data::digits::{three_digits, write_start};
use perfx_data::record::misc;
use perfx_data::{CpuMode, Record, RecordType};
use perfx_profile::stream::{Item, Slice};

use super::{Fields, Printer};
use crate::text::Text;

const SECOND: u64 = 1_000_000_000;
const REMEMBERED: usize = 16;
const LONGEST_TEMPLATE: usize = 128;
const PERIOD_WIDTH: usize = 10;
/// The least period that outgrows its column.
const WIDE_PERIOD: u64 = 10u64.pow(PERIOD_WIDTH as u32);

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

/// The start of a line, up to its event's name, for later lines to copy.
#[derive(Clone, Copy)]
struct Template {
    /// The [`Item::source`] and the second that it is for.
    key: (u64, u64),
    period: u64,
    text: [u8; LONGEST_TEMPLATE],
    length: usize,
    /// Where the time's fraction starts and the period ends, if they are printed.
    fraction_start: Option<usize>,
    period_end: Option<usize>,
}

/// What one chunk's lines pass on to the next.
#[derive(Default)]
pub struct Starts {
    recent: [Option<Template>; REMEMBERED],
    /// The time to count from, once there is one.
    base: Option<u64>,
}

impl Starts {
    pub fn new(base: Option<u64>) -> Self {
        Self { base, ..Self::default() }
    }
}

impl Printer {
    /// Prints a line up to its time, and a sample's up to its event's name.
    #[inline(always)]
    pub(super) fn print_start(&self, slice: &Slice, item: &Item, starts: &mut Starts, out: &mut Vec<u8>) {
        let time = match self.style.time_base {
            TimeBase::Clock => item.time,
            // Records that the recorder made up have no time.
            _ if item.time == 0 => 0,
            TimeBase::First => item.time.saturating_sub(starts.base.unwrap_or(item.time)),
            TimeBase::Previous => item.time.saturating_sub(starts.base.replace(item.time).unwrap_or(item.time)),
        };
        let slot = &mut starts.recent[(item.thread.tid as usize ^ (item.event.index() * 5)) % REMEMBERED];
        let fits = |known: &&Template| known.key == (item.source(), time / SECOND) && item.period < WIDE_PERIOD;
        let Some(template) = slot.as_ref().filter(fits) else {
            *slot = self.print_new_start(slice, item, time, out);
            return;
        };
        let start = out.len();
        write_start(&template.text, template.length, out);
        if let Some(at) = template.fraction_start {
            let (line, nanoseconds) = (&mut out[start + at..], (time % SECOND) as u32);
            line[..3].copy_from_slice(&three_digits(nanoseconds / 1_000_000));
            line[3..6].copy_from_slice(&three_digits(nanoseconds / 1000));
            if self.style.nanoseconds {
                line[6..9].copy_from_slice(&three_digits(nanoseconds));
            }
        }
        if let Some(end) = template.period_end.filter(|_| item.period != template.period) {
            let (from, to) = (out.len(), start + end - PERIOD_WIDTH);
            out.number(item.period, PERIOD_WIDTH, b' ').copy_within(from..from + PERIOD_WIDTH, to);
            out.truncate(from);
        }
    }

    #[inline(never)]
    fn print_new_start(&self, slice: &Slice, item: &Item, time: u64, out: &mut Vec<u8>) -> Option<Template> {
        let (event, start) = (&self.events[item.event.index()], out.len());
        let has = |field| event.fields.intersects(field);
        let (mut fraction_start, mut period_end) = (None, None);
        self.print_up_to_fraction(slice, item, time / SECOND, out);
        if has(Fields::TIME) {
            fraction_start = Some(out.len() - start);
            self.print_fraction(time, out).text(": ");
        }
        if !item.is_sample {
            return None;
        }
        if has(Fields::PERIOD) {
            period_end = Some(out.number(item.period, PERIOD_WIDTH, b' ').len() - start);
            out.text(" ");
        }
        if has(Fields::EVENT) {
            out.extend_from_slice(&event.label);
        }
        let (mut text, length) = ([0; LONGEST_TEMPLATE], out.len() - start);
        text.get_mut(..length)?.copy_from_slice(&out[start..]);
        let template = Template {
            key: (item.source(), time / SECOND),
            period: item.period,
            text,
            length,
            fraction_start,
            period_end,
        };
        (!has(Fields::MISC | Fields::TOD) && item.period < WIDE_PERIOD).then_some(template)
    }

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
