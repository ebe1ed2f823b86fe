//! `perfx buildid-list`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use perfx_binary::{ElfFile, Locator, Settings};

use super::analysis::Input;
use super::analysis::build_ids::{id_of, lines, listed_files};
use crate::cli::{Command, Context, Options};

#[derive(Default)]
pub struct BuildIdList {
    input: Input,
    with_hits: bool,
    kernel: bool,
}

impl Command for BuildIdList {
    const NAME: &str = "buildid-list";
    const SUMMARY: &str = "List the build ids of a recording's files, or show that of a program";

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .include(Input::options(), |s| &mut s.input)
            .switch("-H, --with-hits", "list only the files that samples hit", |s, on| s.with_hits = on)
            .switch("-k, --kernel", "show the build id of the running kernel", |s, on| s.kernel = on)
            .ignored(&["-v, --verbose"], "there is no more to show")
            .refused(&["-m, --kernel-maps"], "-k shows the kernel's id, and /proc/modules where its modules are")
    }

    fn run(self, _: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        if self.kernel {
            let locator = Locator::new(Settings::default());
            let id = locator.running_kernel_id().context("/sys/kernel/notes has no build id for the running kernel")?;
            return context.terminal.print(&format!("{id}\n"));
        }
        if let Some((path, Ok(program))) = self.input.path.as_ref().map(|path| (path, ElfFile::open(path))) {
            return context.terminal.print(&format!("{}\n", id_of(&program, path)?));
        }
        context.terminal.print(&lines(&listed_files(&self.input, self.with_hits, context)?))
    }
}
