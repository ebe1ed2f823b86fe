//! `perf-PID.map`: a line `START SIZE NAME` for each function, with the numbers in hexadecimal.

use super::Load;
use crate::file::{leading_hex, without_bom};

pub(super) fn parse(text: &[u8]) -> Vec<Load> {
    let mut line_start = text.len() - without_bom(text).len();
    let load = |line_end: usize| {
        let line = text[line_start..line_end].trim_ascii_end();
        let end = line_start + line.len();
        line_start = line_end + 1;
        let (start, rest) = number(line)?;
        let (size, name) = number(rest)?;
        Some(Load { start, size, time: 0, name: end - name.len()..end, body: 0 })
    };
    memchr::memchr_iter(b'\n', text).chain([text.len()]).filter_map(load).collect()
}

/// A number that a blank follows, and the rest. The JVM writes `0x` before it.
fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (value, rest) = match text.trim_ascii_start() {
        [b'0', b'x' | b'X', digits @ ..] | digits => leading_hex(digits)?,
    };
    rest.first()?.is_ascii_whitespace().then(|| (value, rest.trim_ascii_start()))
}
