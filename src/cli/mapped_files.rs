//! Recordings and programs are mapped into memory, where a page that their file no longer has raises `SIGBUS`.
//!
//! A handler belongs to the process, so its state is static.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::stdio::{stderr, stdin};
use rustix::termios::{OptionalActions, Termios, tcsetattr};

const MESSAGE: &[u8] = b"perfx: a recording or program shrank, or its disk failed, while it was being read; \
                         wait until it is no longer written, and try again\n";

static IS_REPORTED: AtomicBool = AtomicBool::new(false);
static KEYBOARD_MODES: OnceLock<Termios> = OnceLock::new();

/// Makes that a message and a failure, in place of a crash.
pub fn report_lost_pages() {
    // SAFETY: the handler has the right signature and never returns. The signal comes only from a read of a mapped
    // file, which no thread does inside the allocator or while it holds a lock of the terminal.
    unsafe { libc::signal(libc::SIGBUS, report as *const () as libc::sighandler_t) };
}

/// Has that failure put standard input back into these modes.
pub fn restore_on_lost_pages(modes: Termios) {
    let _ = KEYBOARD_MODES.set(modes);
}

extern "C" fn report(_: i32) {
    // Every worker may run into the same hole. The first ends the process.
    while IS_REPORTED.swap(true, Ordering::SeqCst) {
        std::thread::sleep(std::time::Duration::MAX);
    }
    perfx_view::tui::give_back();
    let _ = KEYBOARD_MODES.get().map(|modes| tcsetattr(stdin(), OptionalActions::Now, modes));
    let _ = rustix::io::write(stderr(), MESSAGE);
    signal_hook::low_level::exit(1)
}
