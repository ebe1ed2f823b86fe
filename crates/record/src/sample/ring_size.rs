//! How large the rings are: enough for the samples, within what the user may lock.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use perfx_data::AttrFlags;

use super::ring::Ring;
use crate::event::Event;
use crate::machine::kernel_setting;

/// What the kernel lets every user lock for each CPU.
const USUAL_RING: usize = 512 << 10;
const LARGEST_RING: usize = 32 << 20;
/// Holds any one record.
const SMALLEST_RING: usize = 128 << 10;
/// All rings together stay below this, unless there are thousands.
const RING_BUDGET: usize = 256 << 20;

/// Rings of the size that was asked for, or else of the largest useful one that the user may lock.
pub fn largest_rings(
    events: &[Event],
    count: usize,
    asked: Option<usize>,
    map_all: impl Fn(usize) -> std::io::Result<Vec<Ring>>,
) -> Result<Vec<Ring>> {
    let page = rustix::param::page_size();
    let mut size = asked.unwrap_or_else(|| usual_size(events, count)).next_power_of_two().max(page);
    let largest_copy = events.iter().map(|event| event.attr.sample_stack_user as usize).max().unwrap_or(0);
    ensure!(
        size > largest_copy,
        "a ring of {size} bytes cannot hold a sample with {largest_copy} bytes of stack; raise `-m`"
    );
    loop {
        match map_all(size) {
            Ok(rings) => return Ok(rings),
            Err(error) if !matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::OutOfMemory) => {
                return Err(error).with_context(|| format!("cannot map a ring of {size} bytes"));
            }
            Err(_) if asked.is_none() && size / 2 >= page.max(2 * largest_copy) => size /= 2,
            Err(_) => bail!(
                "no permission to lock {count} rings of {} kB; lower `-m`, or raise `ulimit -l` or \
                 kernel.perf_event_mlock_kb, which is {}",
                size >> 10,
                kernel_setting("perf_event_mlock_kb").unwrap_or_default()
            ),
        }
    }
}

/// Room for an eighth of a second of samples, so that a recorder that waits for a CPU loses none.
fn usual_size(events: &[Event], rings: usize) -> usize {
    const USUAL_SAMPLE: u64 = 256;
    const GUESSED_FREQUENCY: u64 = 4000;
    let bytes_per_second = |event: &Event| {
        let rate =
            if event.attr.flags.contains(AttrFlags::FREQ) { event.attr.sample_period } else { GUESSED_FREQUENCY };
        // A recorder that unwinds competes with the workload for longer.
        let margin = if event.rewriting.unwound.is_some() { 2 } else { 1 };
        rate.saturating_mul(margin * (USUAL_SAMPLE + u64::from(event.attr.sample_stack_user)))
    };
    let wanted =
        events.iter().filter(|event| !event.attr.is_dummy()).map(bytes_per_second).fold(0, u64::saturating_add) / 8;
    let affordable = 1 << (RING_BUDGET / rings.max(1)).max(1).ilog2();
    // The copies that mend frame pointers must not leave room for fewer samples.
    let least = if events.iter().any(|event| event.rewriting.unwound.is_some()) { 4 * USUAL_RING } else { USUAL_RING };
    (wanted.min(LARGEST_RING as u64) as usize).max(least).min(affordable).max(SMALLEST_RING)
}
