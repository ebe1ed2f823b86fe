//! `perfx buildid-cache`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use perfx_binary::{BuildId, BuildIdCache, CacheEntry, CacheFile, ElfFile, Locator, Settings, Wanted, path_of};
use perfx_profile::ListedFile;

use super::analysis::Input;
use super::analysis::build_ids::{cache_of, id_of, lines, listed_files};
use crate::cli::{Command, Context, Options};

/// What to do with a file.
#[derive(Clone, Copy)]
enum Change {
    Add,
    Update,
    Remove,
    Purge,
}

#[derive(Default)]
pub struct BuildIdCacheCommand {
    changes: Vec<(Change, PathBuf)>,
    purge_all: bool,
    list: bool,
    /// The recording to check the cache against.
    input: Input,
    verbose: bool,
}

impl Command for BuildIdCacheCommand {
    const NAME: &str = "buildid-cache";
    const SUMMARY: &str = "Add files to the build-id cache, list them or remove them";

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .value("-a, --add=FILES", "copy these in, with their debug files", |s, list| s.plan(Change::Add, list))
            .value("-u, --update=FILES", "the same, replacing earlier copies", |s, list| s.plan(Change::Update, list))
            .value("-r, --remove=FILES", "remove the builds that these are", |s, list| s.plan(Change::Remove, list))
            .value("-p, --purge=FILES", "remove all builds from these paths", |s, list| s.plan(Change::Purge, list))
            .switch("-P, --purge-all", "remove everything", |s, on| s.purge_all = on)
            .switch("-l, --list", "list what is there", |s, on| s.list = on)
            .value("-M, --missing=FILE", "list what it lacks of a recording's files", |s, path| {
                s.input.path = Some(path)
            })
            .include(Input::options().without("--input"), |s| &mut s.input)
            .switch("-v, --verbose", "say what is added and removed", |s, on| s.verbose = on)
            .refused(&["-k, --kcore=FILE"], "the kernel's code is not copied; add its vmlinux instead")
            .refused(&["--debuginfod[=URLS]"], "the commands that need a file fetch it from DEBUGINFOD_URLS")
            .refused(&["--target-ns=PID"], "name the file below /proc/PID/root instead")
    }

    fn run(self, _: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        let has_work = !self.changes.is_empty() || self.purge_all || self.list || self.input.path.is_some();
        ensure!(has_work, "say what to do: -a, -u, -r, -p, -P, -l or -M; see `{} help buildid-cache`", context.program);
        let cache = cache_of(context)?;
        let mut status = ExitCode::SUCCESS;
        if self.purge_all {
            self.tell_removed(&cache.purge(None).with_context(|| cannot_change(&cache))?, context);
        }
        for (change, path) in &self.changes {
            if let Err(error) = self.change(*change, path, &cache, context) {
                context.terminal.warn(format_args!("{error:#}"));
                status = ExitCode::FAILURE;
            }
        }
        let mut shown = Vec::new();
        if self.list {
            let entries = cache.list().with_context(|| format!("cannot read {}", cache.root().display()))?;
            let listed = |entry: CacheEntry| ListedFile {
                path: entry.origin.to_string_lossy().into(),
                build_id: Some(entry.build_id),
            };
            shown.extend(entries.into_iter().map(listed));
        }
        if self.input.path.is_some() {
            let lacks = |id: &BuildId| CacheFile::ALL.iter().all(|&kind| cache.find(id, kind).is_none());
            let files = listed_files(&self.input, false, context)?;
            shown.extend(files.into_iter().filter(|file| file.build_id.as_ref().is_some_and(lacks)));
        }
        context.terminal.print(&lines(&shown)).map(|_| status)
    }
}

impl BuildIdCacheCommand {
    fn plan(&mut self, change: Change, list: PathBuf) {
        // A comma parts two files, unless it is in the name of one.
        let is_one = list.exists();
        let paths = list.as_os_str().as_encoded_bytes().split(|&byte| byte == b',' && !is_one);
        self.changes.extend(paths.filter(|path| !path.is_empty()).map(|path| (change, path_of(path))));
    }

    fn change(&self, change: Change, path: &Path, cache: &BuildIdCache, context: &Context) -> Result<()> {
        let removed = match change {
            Change::Add => return self.store(path, cache.clone(), context),
            Change::Update => return self.store(path, cache.clone().replacing(), context),
            Change::Remove => {
                let id = build_id_of(path).context("-r takes a file's build id, and -p only its path")?;
                let entry = cache.entry(&id);
                cache.remove(&id).with_context(|| cannot_change(cache))?;
                Vec::from_iter(entry)
            }
            Change::Purge => cache.purge(Some(&origin_of(path))).with_context(|| cannot_change(cache))?,
        };
        if removed.is_empty() {
            context.terminal.note(format_args!("{} is not in the build-id cache", path.display()));
        }
        self.tell_removed(&removed, context);
        Ok(())
    }

    fn store(&self, path: &Path, cache: BuildIdCache, context: &Context) -> Result<()> {
        build_id_of(path)?;
        let locator = Locator::new(Settings { build_id_cache: Some(cache), ..Settings::default() });
        // A path below /proc/PID/root means another file once its links are followed.
        let origin = if path.starts_with("/proc") { path.into() } else { origin_of(path) };
        let id = locator.store_debug_files(&Wanted::new(&origin))?;
        locator.warnings().into_iter().for_each(|warning| context.terminal.warn(warning));
        if self.verbose {
            context.terminal.say(format_args!("Adding {id} {}: Ok", origin.display()));
        }
        Ok(())
    }

    fn tell_removed(&self, entries: &[CacheEntry], context: &Context) {
        for CacheEntry { build_id, origin, .. } in entries.iter().filter(|_| self.verbose) {
            context.terminal.say(format_args!("Removing {build_id} {}: Ok", origin.display()));
        }
    }
}

fn cannot_change(cache: &BuildIdCache) -> String {
    format!("cannot change the build-id cache {}", cache.root().display())
}

fn build_id_of(path: &Path) -> Result<BuildId> {
    id_of(&ElfFile::open(path).with_context(|| format!("cannot read {}", path.display()))?, path)
}

/// A path as the kernel would have recorded it, even if the file is gone; or a name such as `[vdso]`.
fn origin_of(path: &Path) -> PathBuf {
    let is_name = path.as_os_str().as_encoded_bytes().starts_with(b"[");
    let absolute = std::path::absolute(path).ok().filter(|_| !is_name).unwrap_or_else(|| path.into());
    let in_real_folder = || Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?));
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or(absolute)
}
