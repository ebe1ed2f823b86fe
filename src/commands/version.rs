//! `perfx version`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use crate::cli::{Command, Context, Options};

/// The release of perf whose commands and layouts perfx follows.
const PERF_VERSION: &str = "7.3";

/// perf's names for its optional parts, which clients look for; whether perfx can do the same; and what that is.
const BUILD_OPTIONS: &[(&str, bool, &str)] = &[
    ("aio", true, "record accepts --aio"),
    ("bpf", false, "events and filters written in BPF"),
    ("bpf_skeletons", false, "commands built on BPF"),
    ("debuginfod", true, "debug information from servers"),
    ("dwarf", true, "source lines and inline frames"),
    ("dwarf-unwind", true, "unwinding of stack copies"),
    ("libelf", true, "ELF symbols"),
    ("libperl", false, "scripts in Perl"),
    ("libpython", false, "scripts in Python"),
    ("libtraceevent", true, "tracepoints"),
    ("lzma", true, "MiniDebugInfo"),
    ("zlib", true, "compressed debug sections"),
    ("zstd", true, "compressed recordings"),
];

/// The version in the form that perf's clients parse, which is also the one in a recording's header.
pub fn as_perf() -> String {
    format!("{PERF_VERSION}.perfx-{}", env!("CARGO_PKG_VERSION"))
}

#[derive(Default)]
pub struct Version {
    build_options: bool,
}

impl Command for Version {
    const NAME: &str = "version";
    const SUMMARY: &str = "Show the version";

    fn options() -> Options<Self> {
        Options::<Self>::new().switch("--build-options", "also list the features", |s, on| s.build_options = on)
    }

    fn run(self, _: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        let version = if context.program == "perf" { as_perf() } else { env!("CARGO_PKG_VERSION").into() };
        let mut text = format!("{} version {version}\n", context.program);
        for (name, present, meaning) in BUILD_OPTIONS.iter().filter(|_| self.build_options) {
            text += &format!("{name:>22}: [ {:3} ]  # {meaning}\n", if *present { "on" } else { "OFF" });
        }
        context.terminal.print(&text)
    }
}
