//! Recordings and programs are mapped into memory, where a page that their file no longer has raises `SIGBUS`.

use signal_hook::{consts::SIGBUS, low_level};

const MESSAGE: &[u8] = b"perfx: a recording or program shrank, or its disk failed, while it was being read; \
                         wait until it is no longer written, and try again\n";

/// Makes that a message and a failure, in place of a crash.
pub fn report_lost_pages() {
    let report = || {
        let _ = rustix::io::write(rustix::stdio::stderr(), MESSAGE);
        low_level::exit(1)
    };
    // SAFETY: the handler calls only `write` and `_exit`, which are safe in a signal handler.
    let _ = unsafe { low_level::register(SIGBUS, report) };
}
