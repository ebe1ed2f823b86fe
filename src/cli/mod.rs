//! What every command shares: its table of options, perf's grammar, help, the user's settings, the terminal and
//! the files that it writes.
//!
//! A command is a settings struct that implements [`Command`]. Its [`Options`] table is the only description of its
//! options: parsing, help, manual pages and completions all read it.

pub mod completion;
mod config;
mod destination;
mod draft;
pub mod help;
mod mapped_files;
mod options;
mod parse;
mod terminal;
mod text_file;
mod value;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

pub use config::Config;
pub use destination::{Content, Destination};
pub use draft::Draft;
pub use mapped_files::{report_lost_pages, restore_on_lost_pages};
pub use options::{Options, Row, Support, Takes};
pub use parse::{Parsed, did_you_mean};
pub use terminal::{ColorChoice, Progress, Terminal, as_file, is_pipe, printable};
pub use text_file::{plain_text, read_text};
pub use value::{FromValue, List};

/// A command of perfx. The implementing type holds its settings.
pub trait Command: Default + 'static {
    /// What the user types: one word, or two as in `mem record`.
    const NAME: &'static str;
    /// One line for the list of commands.
    const SUMMARY: &'static str;
    /// What may follow the options.
    const OPERANDS: Operands = Operands::None;

    /// The table of options.
    fn options() -> Options<Self>;

    /// Does the work, once the options have been applied.
    fn run(self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode>;
}

/// The arguments of a command that are not options, with their description for the usage line.
#[derive(Clone, Copy)]
pub enum Operands {
    /// There are none.
    None,
    /// They mix freely with the options.
    Mixed(&'static str),
    /// The first one ends the options: it and the rest are another program's command line.
    Workload(&'static str),
}

/// What a command gets besides its own settings.
pub struct Context {
    /// The whole command line, as typed.
    pub argv: Vec<OsString>,
    /// The name that the program was called by: `perf`, or else `perfx`.
    pub program: &'static str,
    /// Output, messages and progress.
    pub terminal: Terminal,
    /// The user's settings.
    pub config: Config,
    /// The folder of the build-id cache, unless there is no home to put it in or the user turned it off.
    pub buildid_dir: Option<PathBuf>,
}

/// A command with its type erased, for the table of commands.
pub struct Entry {
    /// See [`Command::NAME`].
    pub name: &'static str,
    /// See [`Command::SUMMARY`].
    pub summary: &'static str,
    /// See [`Command::OPERANDS`].
    pub operands: Operands,
    /// Describes the options.
    pub rows: fn() -> Vec<Row>,
    /// Parses the arguments that follow the command's name, and runs it.
    pub run: fn(&[OsString], &Context) -> Result<ExitCode>,
}

impl Entry {
    /// The entry of command `C`.
    pub const fn of<C: Command>() -> Self {
        Self { name: C::NAME, summary: C::SUMMARY, operands: C::OPERANDS, rows: || C::options().rows(), run: run::<C> }
    }
}

fn run<C: Command>(arguments: &[OsString], context: &Context) -> Result<ExitCode> {
    let options = C::options();
    let mut settings = C::default();
    options.configure(&mut settings, &context.config)?;
    match options.parse(&mut settings, arguments, C::OPERANDS)? {
        Parsed::Help => context.terminal.print(&help::command(context.program, &Entry::of::<C>())),
        Parsed::Operands(operands) => {
            if let (Operands::None, Some(first)) = (C::OPERANDS, operands.first()) {
                bail!(
                    "`{}` takes only options, but got `{}`; see `{} help {0}`",
                    C::NAME,
                    first.display(),
                    context.program
                );
            }
            settings.run(operands, context)
        }
    }
}

/// Keeps a command's results until the process ends, which frees them much sooner. A fuzzer's process goes on.
pub fn leave_to_exit<T>(results: T) {
    if !cfg!(fuzzing) {
        std::mem::forget(results);
    }
}
