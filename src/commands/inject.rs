//! `perfx inject`.

use std::ffi::OsString;
use std::fs::File;
use std::io::IsTerminal;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use perfx_binary::{BuildId, ElfFile, Locator, Settings, descriptor_path, open_regular, path_of};
use perfx_data::sideband::BUILD_ID_BYTES;
use perfx_profile::inject::{Injection, Output, Scope};
use perfx_profile::{Detail, Session};

use super::analysis::{Input, NO_TRACES, Recording, SymbolOptions};
use crate::cli::{Command, Context, Draft, Options, as_file};

#[derive(Default)]
pub struct Inject {
    input: Input,
    output: Option<PathBuf>,
    injection: Injection,
    list_hit: bool,
    list_all: bool,
    mark_hit: bool,
    mark_all: bool,
    vmlinux: Option<PathBuf>,
}

impl Command for Inject {
    const NAME: &str = "inject";
    const SUMMARY: &str = "Copy a recording, adding build ids, call chains or JIT code";

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .value("-i, --input=FILE", "the recording; by default standard input", |s, path| s.input.path = Some(path))
            .value("-o, --output=FILE", "the new recording; by default standard output", |s, path| {
                s.output = Some(path)
            })
            .include(Input::options().without("--input"), |s| &mut s.input)
            .switch("-b, --build-ids", "list the build ids of the files that samples hit", |s, on| s.list_hit = on)
            .switch("--buildid-all", "list those of all mapped files", |s, on| s.list_all = on)
            .switch(
                "-B, --mmap2-buildids",
                "put build ids into the mappings, and drop those without samples",
                |s, on| s.mark_hit = on,
            )
            .switch("--mmap2-buildid-all", "put build ids into the mappings, and keep all", |s, on| s.mark_all = on)
            .checked(
                "--known-build-ids=LIST",
                "ids to use: `ID PATH,ID PATH`, or file://FILE of such lines",
                Self::know,
            )
            .switch("--convert-callchain", "unwind stack copies, and keep only the call chains", |s, on| {
                s.injection.call_chains = on
            })
            .switch("-j, --jit", "write the functions of jitdumps as ELF files, for perf to read", |s, on| {
                s.injection.jit = on
            })
            .switch("-s, --sched-stat", "give each sched_stat sample the stack at which its thread slept", |s, on| {
                s.injection.sleeps = on
            })
            .checked("-k, --vmlinux=FILE", "the kernel's image, for its build id", |s, path: PathBuf| {
                ElfFile::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
                s.vmlinux = Some(path);
                Ok(())
            })
            .ignored(&["--kallsyms=FILE", "--ignore-vmlinux"], "no symbol is looked up")
            .ignored(&["--unwind-style=STYLE"], "perfx reads DWARF itself")
            .ignored(&["-v, --verbose"], "what cannot be added is always said")
            .refused(&["--itrace[=WHAT]", "--strip", "--vm-time-correlation[=HOW]"], NO_TRACES)
            .refused(&["--guest-data[=WHAT]", "--guestmount=DIR"], "guests are not profiled from their host")
            .refused(&["--aslr"], "addresses are kept as recorded")
    }

    fn run(mut self, _: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        self.settle()?;
        let (output, draft) = open_output(self.output.as_deref().unwrap_or(Path::new("-")))?;
        let locator = self.locator(context);
        // What was hit is known only at the end, and a jitdump is whole only then.
        let _copy = (self.mark_hit || self.injection.jit).then(|| self.store_stream(&locator)).transpose()?;
        if self.mark_hit {
            self.injection.drop_mappings_beyond(&session(self.input.open()?, &locator).hits()?);
        }
        let recording = self.input.open()?;
        let source = self.input.path.as_deref().filter(|&path| path != "-").and_then(|path| open_regular(path).ok());
        let inject = |session: Session| Ok(self.injection.run(session, source.as_ref(), output)?);
        let injected = recording.read(context, locator, Detail::default(), inject)?;
        draft.map(Draft::commit_keeping_old).transpose()?;
        Recording::warn(context, &injected.summary);
        injected.warnings.into_iter().for_each(|warning| context.terminal.warn(warning));
        Ok(ExitCode::SUCCESS)
    }
}

impl Inject {
    fn settle(&mut self) -> Result<()> {
        let injection = &mut self.injection;
        ensure!(
            !(injection.sleeps && injection.call_chains),
            "-s and --convert-callchain do not go together; convert first, and pipe that into `inject -s`"
        );
        self.mark_hit &= !self.mark_all;
        injection.ids_in_mappings = self.mark_hit || self.mark_all;
        let lists_hit = self.list_hit || !injection.known_ids.is_empty() && !injection.ids_in_mappings;
        injection.listed_ids = if self.list_all { Some(Scope::Mapped) } else { lists_hit.then_some(Scope::Hit) };
        if self.input.path.is_none() {
            ensure!(!std::io::stdin().is_terminal(), "there is no recording on standard input; name one with -i");
            self.input.path = Some("-".into());
        }
        Ok(())
    }

    fn know(&mut self, list: OsString) -> Result<()> {
        for item in list.as_encoded_bytes().split(|&byte| byte == b',') {
            let path = item.trim_ascii().strip_prefix(b"file://").map(path_of);
            let text = path.map_or_else(|| Ok(item.into()), |path| crate::cli::read_text(&path))?;
            let lines = text.split(|&byte| byte == b'\n');
            // `buildid-list` starts a line with spaces where it knows no id.
            for line in lines.filter(|line| !line.starts_with(&[b' '; 40])).map(<[u8]>::trim_ascii) {
                self.injection.known_ids.extend((!line.is_empty()).then(|| known_id(line)).transpose()?);
            }
        }
        Ok(())
    }

    fn locator(&self, context: &Context) -> Locator {
        let settings = SymbolOptions::default().settings(context, self.input.force);
        Locator::new(Settings { vmlinux: self.vmlinux.clone(), ..settings })
    }

    /// Makes the input a temporary file, if it can be read only once.
    fn store_stream(&mut self, locator: &Locator) -> Result<Option<File>> {
        if self.input.path.as_deref().is_some_and(|path| path != "-" && (path.is_file() || path.is_dir())) {
            return Ok(None);
        }
        let file = tempfile::tempfile().context("cannot make a temporary file")?;
        Injection::default().run(session(self.input.open()?, locator), None, Output::File(file.try_clone()?))?;
        self.input.path = Some(descriptor_path(&file));
        Ok(Some(file))
    }
}

fn session<'a>(recording: Recording, locator: &Locator) -> Session<'a> {
    recording.into_session(locator.clone(), Detail::default())
}

/// Reads `ID PATH`.
fn known_id(line: &[u8]) -> Result<(Vec<u8>, BuildId)> {
    let (id, path) = line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
    let id = str::from_utf8(id).ok().and_then(BuildId::from_hex).filter(|id| id.as_bytes().len() <= BUILD_ID_BYTES);
    let pair = id.filter(|_| !path.is_empty()).map(|id| (path.trim_ascii().into(), id));
    pair.with_context(|| format!("`{}` is not a build id of up to 40 hex digits and a path", line.escape_ascii()))
}

fn open_output(path: &Path) -> Result<(Output, Option<Draft>)> {
    if path == "-" {
        let stdout = std::io::stdout();
        ensure!(!stdout.is_terminal(), "a recording is not for the terminal; redirect it, or name a file after -o");
        return Ok((Output::Pipe(Box::new(as_file(stdout)?)), None));
    }
    if path.metadata().is_ok_and(|about| about.file_type().is_fifo() || about.file_type().is_char_device()) {
        let pipe =
            File::options().write(true).open(path).with_context(|| format!("cannot write {}", path.display()))?;
        return Ok((Output::Pipe(Box::new(pipe)), None));
    }
    let draft = Draft::new(path)?;
    Ok((Output::File(draft.file().try_clone()?), Some(draft)))
}
