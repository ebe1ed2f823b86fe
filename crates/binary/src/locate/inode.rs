//! Telling whether a file without a build id is still the one that was mapped.

use std::fs::File;
use std::time::SystemTime;

use crate::Host;

/// Where a mapped file was stored, as the kernel reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Inode {
    /// The device's major number.
    pub major: u32,
    /// The device's minor number.
    pub minor: u32,
    /// The inode's number on the device.
    pub number: u64,
    /// Tells apart the files that had one number in turn. Zero if unknown.
    pub generation: u64,
}

impl Inode {
    /// Whether an open file is this one, unchanged. `None` on another device, where numbers prove nothing: overlay
    /// file systems and btrfs report one device to `stat` and another to the recorder.
    pub(super) fn is_of(self, file: &File, host: Host, recorded_before: Option<SystemTime>) -> Option<bool> {
        let now = (host.inode_of)(file)?;
        if self.number == 0 || (now.major, now.minor) != (self.major, self.minor) {
            return None;
        }
        let is_reused = self.generation != 0 && now.generation != 0 && now.generation as u32 != self.generation as u32;
        let written = file.metadata().and_then(|metadata| metadata.modified()).ok();
        let is_overwritten = recorded_before.zip(written).is_some_and(|(end, written)| written > end);
        Some(now.number == self.number && !is_reused && !is_overwritten)
    }
}
