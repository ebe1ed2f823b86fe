//! `perfx archive`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context as _, Result, bail, ensure};
use perfx_binary::{archive, open_regular};
use perfx_view::text::escape;

use super::analysis::Input;
use super::analysis::build_ids::{cache_of, find_hits};
use crate::cli::{Command, Context, Draft, Operands, Options};

const SUFFIX: &str = ".tar.bz2";

#[derive(Default)]
pub struct Archive {
    input: Input,
    all: bool,
    unpack: bool,
}

impl Command for Archive {
    const NAME: &str = "archive";
    const SUMMARY: &str = "Pack the files that a recording needs on another machine, or unpack them there";
    const OPERANDS: Operands = Operands::Mixed("[FILE]");

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .switch("--all", "pack the recording itself too", |s, on| s.all = on)
            .switch("--unpack", "unpack FILE, or the one archive here, into the build-id cache", |s, on| s.unpack = on)
            .include(Input::options().without("--input"), |s| &mut s.input)
            .refused(&["--exclude-buildids=FILE"], "an archive always has all that its recording needs")
    }

    fn run(mut self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        ensure!(operands.len() <= 1, "`archive` takes one file, but got {}", operands.len());
        ensure!(!(self.all && self.unpack), "--all packs and --unpack unpacks; --unpack alone takes either kind");
        let file = operands.into_iter().next().map(PathBuf::from);
        let text = if self.unpack {
            unpack(&file.map_or_else(only_archive_here, Ok)?, context)?
        } else {
            let path = file.unwrap_or("perf.data".into());
            self.input.path = Some(path.clone());
            self.pack(&path, context)?
        };
        context.terminal.print(&text)
    }
}

impl Archive {
    fn pack(&self, path: &Path, context: &Context) -> Result<String> {
        let Some(name) = path.file_name().filter(|&name| name != "-").map(Path::new) else {
            bail!("an archive is named after its recording; name the recording's file");
        };
        let recording = self.input.open()?;
        let not_one = "--all packs a recording that is one file; `inject -i FOLDER -o FILE` makes one";
        let itself = self.all.then(|| open_regular(path).context(not_one)).transpose()?;
        let (parts, lacking) = find_hits(recording, self.input.force, context)?.parts();
        lacking.into_iter().for_each(|warning| context.terminal.warn(warning));
        ensure!(self.all || !parts.is_empty(), "{} hits no file that can be packed", path.display());

        let output =
            if self.all { bundle_name() } else { path.with_file_name(name).with_added_extension(&SUFFIX[1..]) };
        let draft = Draft::new(&output)?;
        let size = (!self.all).then(|| parts.iter().map(|part| part.bytes().len() as u64).sum());
        let progress = context.terminal.progress(&format!("Packing {}", output.display()), size);
        let advance = |size| progress.advance(size);
        match itself {
            Some(file) => archive::bundle((name, &file), &parts, draft.file(), &advance),
            None => archive::pack(&parts, draft.file(), &advance),
        }
        .with_context(|| format!("cannot write {}", output.display()))?;
        draft.commit()?;
        let (program, output) = (context.program, output.to_string_lossy());
        let with = if self.all { "it" } else { "it and the recording" };
        Ok(format!(
            "Wrote {}. Copy {with} to the other machine, and there run `{program} archive --unpack`.\n",
            escape(&output)
        ))
    }
}

/// The name that perf gives a bundle, which its own `--unpack` looks for.
fn bundle_name() -> PathBuf {
    let host = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
    format!("perf.all-{host}-{}{SUFFIX}", perfx_record::local_time(SystemTime::now(), c"%Y%m%d-%H%M%S")).into()
}

fn only_archive_here() -> Result<PathBuf> {
    let names = std::fs::read_dir(".").context("cannot list this folder")?.flatten().map(|entry| entry.file_name());
    let is_archive = |name: &String| name.ends_with(SUFFIX) && (name.starts_with("perf.") || name.contains(".data."));
    let mut names = Vec::from_iter(names.filter_map(|name| name.into_string().ok()).filter(is_archive));
    names.sort();
    match &names[..] {
        [] => bail!("there is no perf.*{SUFFIX} here; name the archive to unpack"),
        [name] => Ok(name.into()),
        _ => bail!("there are several archives here; name one of {}", names.join(", ")),
    }
}

fn unpack(path: &Path, context: &Context) -> Result<String> {
    let cache = cache_of(context)?;
    let unpacked = open_regular(path).and_then(|file| archive::unpack(&file, &cache, Path::new(".")));
    let unpacked = unpacked.with_context(|| format!("cannot unpack {}", path.display()))?;
    if let [first, more @ ..] = &unpacked.skipped[..] {
        let (first, more) = (first.display(), more.len());
        context
            .terminal
            .warn(format_args!("left out {first} and {more} more, which have no place in a build-id cache"));
    }
    let shown = |path: &Path| escape(&path.to_string_lossy()).into_owned();
    let recordings = String::from_iter(unpacked.recordings.iter().map(|path| format!("Wrote {}.\n", shown(path))));
    Ok(format!("{recordings}Unpacked {} files into {}.\n", unpacked.files, shown(cache.root())))
}
