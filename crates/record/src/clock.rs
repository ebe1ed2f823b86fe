//! The clocks that can stamp a recording.

use std::time::Duration;

use anyhow::{Context, Result};

const CLOCKS: [(&[&str], i32); 5] = [
    (&["monotonic", "mono"], libc::CLOCK_MONOTONIC),
    (&["monotonic_raw", "raw"], libc::CLOCK_MONOTONIC_RAW),
    (&["realtime", "real"], libc::CLOCK_REALTIME),
    (&["boottime", "boot"], libc::CLOCK_BOOTTIME),
    (&["tai"], libc::CLOCK_TAI),
];

/// The clock with a name such as `mono` or `CLOCK_MONOTONIC`, or with a number.
pub fn clock_by_name(name: &str) -> Result<i32> {
    let lower = name.to_ascii_lowercase();
    let bare = lower.strip_prefix("clock_").unwrap_or(&lower);
    let found = CLOCKS.iter().find(|(names, id)| names.contains(&bare) || bare.parse() == Ok(*id));
    let known = || CLOCKS.map(|(names, _)| names[0]).join(", ");
    found.map(|(_, id)| *id).with_context(|| format!("there is no clock `{name}`; there are {}", known()))
}

/// A clock's reading and its resolution, in nanoseconds.
pub(crate) fn read_clock(clock: i32) -> (u64, u64) {
    let ask = |function: unsafe extern "C" fn(i32, *mut libc::timespec) -> i32| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: both functions only fill the `timespec` that they are given.
        unsafe { function(clock, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_nanos() as u64
    };
    (ask(libc::clock_gettime), ask(libc::clock_getres))
}
