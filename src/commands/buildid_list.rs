//! `perfx buildid-list`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use perfx_binary::{BuildId, ElfFile, Locator, Settings};
use perfx_profile::{Detail, Hits, ListedFile};
use perfx_view::text::escape;

use super::analysis::{Input, Recording, SymbolOptions};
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
            let no_id = || format!("{} has no build id; link it with -Wl,--build-id", path.display());
            return context.terminal.print(&format!("{}\n", program.build_id().with_context(no_id)?));
        }
        context.terminal.print(&lines(&listed_files(&self.input, self.with_hits, context)?))
    }
}

/// The files that a recording's header lists. If it lists none, or is a pipe's, the files that were hit.
pub fn listed_files(input: &Input, only_hit: bool, context: &Context) -> Result<Vec<ListedFile>> {
    let recording = input.open()?;
    if !only_hit && !recording.header().build_ids.is_empty() && recording.reader.file_layout().is_some() {
        return Ok(ListedFile::in_header(recording.header()));
    }
    let hits = find_hits(recording, input.force, context)?;
    let mut files = hits.list();
    if !only_hit {
        files.extend(ListedFile::in_header(&hits.header));
        files.sort();
        files.dedup();
    }
    Ok(files)
}

/// Reads a whole recording for the files that its samples hit.
pub fn find_hits(recording: Recording, force: bool, context: &Context) -> Result<Hits> {
    let progress = recording.progress(context);
    let advance = |size| progress.advance(size);
    let mut session = recording.into_session(SymbolOptions::default().locator(context, force), Detail::default());
    session.progress = &advance;
    let hits = session.hits()?;
    drop(progress);
    Recording::warn(context, &hits.summary);
    Ok(hits)
}

/// A line for each file. Readers such as BOLT take one that starts with a space as a file without an id.
pub fn lines(files: &[ListedFile]) -> String {
    let id = |file: &ListedFile| file.build_id.as_ref().map(BuildId::to_string).unwrap_or_default();
    files.iter().map(|file| format!("{:<40} {}\n", id(file), escape(&file.path))).collect()
}
