//! The library that the kernel maps into every process, and that no file holds.

use crate::file::leading_hex;

/// Its name in recordings.
pub(crate) const VDSO: &str = "[vdso]";

/// A copy of this process's vdso.
pub fn own_vdso() -> Option<Vec<u8>> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let is_vdso = |line: &&[u8]| line.ends_with(VDSO.as_bytes()) && !line.contains(&b'/');
    let (start, rest) = leading_hex(maps.split(|&byte| byte == b'\n').find(is_vdso)?)?;
    let (end, permissions) = leading_hex(rest.strip_prefix(b"-")?)?;
    let len = end.checked_sub(start).filter(|_| permissions.starts_with(b" r"))?;
    let start = std::ptr::with_exposed_provenance::<u8>(usize::try_from(start).ok()?);
    // SAFETY: the kernel says that this range is mapped and readable, and nothing writes to it or unmaps it.
    Some(unsafe { std::slice::from_raw_parts(start, usize::try_from(len).ok()?) }.to_vec())
}
