//! The memory that the kernel writes records into: one page of control words, then a power of two of data.
//!
//! In a forward ring, the kernel leaves the bytes from our tail to its head alone until we move the tail. A backward
//! ring has no tail: the kernel overwrites the oldest records, so it must be paused while it is read.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use perfx_data::Record;
use perfx_data::record::HEADER_SIZE;
use perfx_data::wire::ByteOrder;

use crate::counter::Counter;

pub struct Ring {
    map: MmapRaw,
    size: usize,
    /// The head at the end of the last read.
    read_until: u64,
    /// Joins a record that wraps around the end.
    joined: Vec<u8>,
}

impl Ring {
    /// Maps `size` bytes of data. The kernel overwrites a ring that is mapped read-only.
    pub fn map(counter: &Counter, size: usize, backward: bool) -> io::Result<Self> {
        let (mut options, descriptor) = (MmapOptions::new(), counter.as_fd().as_raw_fd());
        options.len(rustix::param::page_size() + size);
        let map = if backward { options.map_raw_read_only(descriptor)? } else { options.map_raw(descriptor)? };
        Ok(Self { map, size, read_until: 0, joined: Vec::new() })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    fn head(&self) -> u64 {
        // A relaxed load is all that a read-only page allows.
        let head = self.control_word(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Relaxed);
        std::sync::atomic::fence(Ordering::Acquire);
        head
    }

    fn control_word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned word in the first page, which the kernel accesses atomically too.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// The record at a position, if it is whole within `available` bytes, which the kernel must be done with.
    fn record_at(&mut self, position: u64, available: u64) -> Option<Record<'_>> {
        let data = self.map.as_ptr().wrapping_add(self.map.len() - self.size);
        // SAFETY: the calls below stay inside the data, and inside what the kernel is done with.
        let part = |start: usize, length: usize| unsafe { std::slice::from_raw_parts(data.add(start), length) };
        let start = position as usize & (self.size - 1);
        let available = available.min(self.size as u64) as usize;
        // Records are aligned, so a header never wraps.
        let header = part(start, HEADER_SIZE.min(available).min(self.size - start));
        let length = Some(usize::from(ByteOrder::default().u16(header, 6)?)).filter(|&length| length <= available)?;
        let before_end = length.min(self.size - start);
        if before_end == length {
            return Record::first(part(start, length), ByteOrder::default()).ok();
        }
        self.joined.clear();
        self.joined.extend(part(start, before_end));
        self.joined.extend(part(0, length - before_end));
        Record::first(&self.joined, ByteOrder::default()).ok()
    }

    /// Visits the new records of a forward ring, oldest first, and gives their room back.
    pub fn drain(&mut self, mut visit: impl FnMut(Record)) {
        let (mut position, head) = (self.read_until, self.head());
        while let Some(record) = self.record_at(position, head.wrapping_sub(position)) {
            position = position.wrapping_add(record.bytes.len() as u64);
            visit(record);
        }
        self.read_until = head;
        self.control_word(offset_of!(perf_event_mmap_page, data_tail)).store(head, Ordering::Release);
    }

    /// Visits the records of a paused backward ring that are new and not yet overwritten, oldest first.
    pub fn snapshot(&mut self, mut visit: impl FnMut(Record)) {
        let head = self.head();
        let available = self.read_until.wrapping_sub(head).min(self.size as u64);
        let mut offsets = Vec::new();
        let mut offset = 0;
        while let Some(record) = self.record_at(head.wrapping_add(offset), available - offset) {
            offsets.push(offset);
            offset += record.bytes.len() as u64;
        }
        for offset in offsets.into_iter().rev() {
            self.record_at(head.wrapping_add(offset), available - offset).into_iter().for_each(&mut visit);
        }
        self.read_until = head;
    }
}
