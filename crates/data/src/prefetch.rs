//! Hints that ask for memory before it is needed.

/// How far ahead of a walk over records memory is asked for.
pub(crate) const PREFETCH_DISTANCE: usize = 4096;

/// Each record's size says where the next one is, so without this hint a walk waits for memory at every record.
#[inline(always)]
pub(crate) fn prefetch_records(bytes: &[u8], position: usize) {
    (0..3).for_each(|line| prefetch(bytes, position + PREFETCH_DISTANCE + 64 * line));
}

/// Asks for the cache line of an item, which may lie beyond the slice, without waiting for it.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    let _address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address; every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}

/// As [`prefetch`], and takes the line away from the other cores that have read it.
#[inline(always)]
pub fn prefetch_for_writing<T>(items: &[T], index: usize) {
    let _address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`. An x86-64 that lacks the instruction skips it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, preserves_flags, readonly));
    }
}
