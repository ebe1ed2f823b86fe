//! The command line of perfx: `cli` is what all commands share, and `commands` has one module for each.

mod cli;
mod commands;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

pub use cli::Config;
pub use commands::dispatch;

/// Runs this process's command line, and tells the user of a failure.
pub fn main() -> ExitCode {
    cli::report_lost_pages();
    match dispatch(std::env::args_os()) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "perfx: {}", cli::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

/// Whether the reader of our output has left, as `head` does when it has seen enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(|io| io.kind() == ErrorKind::BrokenPipe)
}
