//! What Linux can do for those who read programs.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memmap2::{Advice, MmapMut};
use perfx_binary::{FillPages, Host, Inode};

/// For [`Settings::host`](perfx_binary::Settings::host).
pub const LINUX: Host = Host { inode_of, fill_pages };

const HUGE_PAGE: usize = 2 << 20;
const WORTH_A_THREAD: usize = 16 << 20;

fn inode_of(file: &File) -> Option<Inode> {
    let metadata = file.metadata().ok()?;
    let (major, minor) = (libc::major(metadata.dev()), libc::minor(metadata.dev()));
    Some(Inode { major, minor, number: metadata.ino(), generation: generation(file).unwrap_or(0).into() })
}

fn generation(file: &File) -> Option<u32> {
    // The request is declared for a `long`, but file systems write an `int`.
    let mut answer = [0u32; 2];
    // SAFETY: the descriptor is open, and the kernel writes at most a `long`, for which there is room.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, answer.as_mut_ptr()) };
    (status == 0).then_some(answer[0])
}

/// Runs `fill` while another thread has the kernel clear the pages ahead of it, which counts most without huge pages.
fn fill_pages(pages: &mut MmapMut, fill: FillPages) -> bool {
    // Page faults are a fifth of the time of inflating. Where the advice is refused, they merely stay.
    let _ = pages.advise(Advice::HugePage);
    let (start, len, done) = (pages.as_mut_ptr().expose_provenance(), pages.len(), AtomicBool::new(false));
    let populate = || {
        (0..len).step_by(HUGE_PAGE).all(|offset| {
            let piece = std::ptr::with_exposed_provenance_mut(start + offset);
            // SAFETY: the piece lies in the mapping, which outlives the thread, and this advice changes no content.
            let status = unsafe { libc::madvise(piece, HUGE_PAGE.min(len - offset), libc::MADV_POPULATE_WRITE) };
            status == 0 && !done.load(Relaxed)
        })
    };
    std::thread::scope(|scope| {
        if len >= WORTH_A_THREAD {
            // Without the thread, `fill` takes the faults itself.
            let _ = std::thread::Builder::new().spawn_scoped(scope, populate);
        }
        let is_filled = fill(pages);
        done.store(true, Relaxed);
        is_filled
    })
}

#[cfg(test)]
mod tests {
    use perfx_testkit::Scratch;

    use super::*;

    #[test]
    fn an_inode_is_what_stat_says() {
        let scratch = Scratch::default();
        let Inode { major, minor, number, .. } = inode_of(&File::open(scratch.write("file", "")).unwrap()).unwrap();
        assert_eq!(scratch.sh("stat -c '%Hd %Ld %i' file").trim(), format!("{major} {minor} {number}"));
    }

    #[test]
    fn clearing_pages_ahead_spoils_none_that_are_written() {
        let mut pages = MmapMut::map_anon(2 * WORTH_A_THREAD + 1).unwrap();
        assert!(fill_pages(&mut pages, &|bytes| {
            bytes.fill(7);
            true
        }));
        assert!(pages.iter().all(|&byte| byte == 7));
    }
}
