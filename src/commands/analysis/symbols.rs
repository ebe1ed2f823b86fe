//! Where the names of functions and lines come from, and how they are worded.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use perfx_binary::{BuildIdCache, Locator, Settings};

use crate::cli::{Context, Options};

/// The options that find and word names.
#[derive(Clone)]
pub struct SymbolOptions {
    symfs: Option<PathBuf>,
    vmlinux: Option<PathBuf>,
    kallsyms: Option<PathBuf>,
    pub demangle: bool,
    pub inline: bool,
    pub full_source_paths: bool,
    pub max_stack: usize,
}

impl Default for SymbolOptions {
    fn default() -> Self {
        let (symfs, vmlinux, kallsyms) = Default::default();
        Self { symfs, vmlinux, kallsyms, demangle: true, inline: true, full_source_paths: false, max_stack: usize::MAX }
    }
}

fn existing(path: PathBuf) -> Result<Option<PathBuf>> {
    path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Some(path))
}

impl SymbolOptions {
    /// The options of every command that names code.
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .checked("-k, --vmlinux=FILE", "the kernel's image", |s, path| existing(path).map(|path| s.vmlinux = path))
            .checked("--kallsyms=FILE", "a copy of the kernel's symbols", |s, path| {
                existing(path).map(|path| s.kallsyms = path)
            })
            .checked("--symfs=DIR", "look for programs and debug files below this folder", Self::set_symfs)
            .switch("--demangle", "show C++ and Rust names as they are written (the default)", |s, on| s.demangle = on)
            .ignored(&["--demangle-kernel"], "the kernel's names are demangled like all others")
            .ignored(&["-m, --modules"], "modules are always named")
            .ignored(
                &["--addr2line=PROGRAM", "--addr2line-style=STYLE", "--unwind-style=STYLE"],
                "perfx reads DWARF itself",
            )
    }

    /// The further options of those that show stacks and lines.
    pub fn stack_options() -> Options<Self> {
        Options::<Self>::new()
            .switch("--inline", "show inlined functions as frames (the default)", |s, on| s.inline = on)
            .switch("--full-source-path", "show the paths of source files", |s, on| s.full_source_paths = on)
            .value("--max-stack=N", "keep only the innermost N physical frames", |s, depth| s.max_stack = depth)
    }

    fn set_symfs(&mut self, value: PathBuf) -> Result<()> {
        let text = value.to_str().filter(|_| !value.exists()).unwrap_or_default();
        if text.ends_with(",flat") {
            bail!("the layout `flat` is not supported; add the files to the build-id cache instead");
        }
        self.symfs = existing(text.strip_suffix(",hierarchy").map_or(value.clone(), PathBuf::from))?;
        Ok(())
    }

    /// What finds the recording's files. `force` lets it read other users' lists of generated code.
    pub fn locator(&self, context: &Context, force: bool) -> Locator {
        Locator::new(self.settings(context, force))
    }

    /// The settings of [`Self::locator`].
    pub fn settings(&self, context: &Context, force: bool) -> Settings {
        let Self { symfs, vmlinux, kallsyms, .. } = self.clone();
        let build_id_cache = context.buildid_dir.clone().map(BuildIdCache::new);
        let mut settings = Settings {
            symfs,
            vmlinux,
            kallsyms,
            build_id_cache,
            force,
            host: perfx_record::LINUX,
            ..Settings::from_env()
        };
        if let Some(client) = &mut settings.debuginfod {
            client.progress = Some(download_progress(context));
        }
        settings
    }
}

/// Shows a bar for each download that takes long.
fn download_progress(context: &Context) -> perfx_binary::Progress {
    let terminal = context.terminal.clone();
    let running = std::sync::Mutex::new(std::collections::HashMap::new());
    Box::new(move |download: perfx_binary::Download| {
        let Ok(mut running) = running.lock() else { return };
        let start = || (terminal.progress(&format!("Fetching {}", download.subject.display()), download.total), 0);
        let (progress, shown) = running.entry(download.subject.to_owned()).or_insert_with(start);
        progress.advance(download.received.saturating_sub(std::mem::replace(shown, download.received)));
        if download.finished {
            running.remove(download.subject);
        }
    })
}
