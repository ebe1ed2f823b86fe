//! Telling whether a file without a build id is still the one that was mapped.

use std::fs::File;
use std::time::SystemTime;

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
    #[cfg(target_os = "linux")]
    pub(super) fn is_of(self, file: &File, recorded_before: Option<SystemTime>) -> Option<bool> {
        use std::os::unix::fs::MetadataExt;

        let metadata = file.metadata().ok()?;
        if self.number == 0 || metadata.dev() != libc::makedev(self.major, self.minor) {
            return None;
        }
        let is_reused = self.generation != 0 && generation(file).is_some_and(|now| now != self.generation as u32);
        let is_overwritten = recorded_before.zip(metadata.modified().ok()).is_some_and(|(end, written)| written > end);
        Some(metadata.ino() == self.number && !is_reused && !is_overwritten)
    }

    /// Only Linux records, so no other system has the recorded device.
    #[cfg(not(target_os = "linux"))]
    pub(super) fn is_of(self, _: &File, _: Option<SystemTime>) -> Option<bool> {
        None
    }
}

#[cfg(target_os = "linux")]
fn generation(file: &File) -> Option<u32> {
    use std::os::fd::AsRawFd;

    // The request is declared for a `long`, but file systems write an `int`.
    let mut answer = [0u32; 2];
    // SAFETY: the descriptor is open, and the kernel writes at most a `long`, for which there is room.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, answer.as_mut_ptr()) };
    (status == 0).then_some(answer[0])
}
