//! Drops the unused part of stack copies.
//!
//! The kernel reserves the full size in every sample, fills as much as the thread has, and leaves what the ring held
//! before in the rest. Each sample states both sizes, so a shorter one reads the same everywhere.

use perfx_data::{Header, Record, RecordType};

/// Appends a record, without the unused part of its stack copy if it has one.
pub fn append_trimmed(header: &Header, record: Record, out: &mut Vec<u8>) {
    let Some((start, kept, reserved)) = locate(header, record) else { return out.extend_from_slice(record.bytes) };
    let at = out.len();
    out.extend_from_slice(&record.bytes[..start + kept]);
    out.extend_from_slice(&record.bytes[start + reserved..]);
    let size = (out.len() - at) as u16;
    out[at + 6..][..2].copy_from_slice(&size.to_ne_bytes());
    out[at + start - 8..][..8].copy_from_slice(&(kept as u64).to_ne_bytes());
}

/// Where the copy starts in the record, the bytes to keep of it, and the bytes that it takes now.
fn locate(header: &Header, record: Record) -> Option<(usize, usize, usize)> {
    let sample = header.sample(Some(record).filter(|record| record.kind == RecordType::SAMPLE)?).ok()??;
    let stack = Some(sample).filter(|sample| sample.attr.has_stack_copies())?.tail().ok()?.user_stack;
    let start = record.bytes.element_offset(stack.first()?)?;
    Some((start, stack.len().next_multiple_of(8), record.order.u64(record.bytes, start - 8)? as usize))
}
