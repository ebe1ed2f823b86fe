//! `perfx export`.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use perfx_profile::parallel::drop_later;
use perfx_profile::query::{ChainOrder, Picker, Side, Stacks};
use perfx_profile::stream::Slice;
use perfx_view::export::firefox::Firefox;
use perfx_view::export::folded;
use perfx_view::export::parquet::Parquet;
use perfx_view::export::pprof::Pprof;

use super::analysis::{Folded, NO_SAMPLES, Needed, SourceOptions, Sources};
use crate::cli::{Command, Content, Context, Destination, FromValue, Operands, Options, leave_to_exit};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Folded,
    Pprof,
    Firefox,
    Parquet,
}

/// Each format's name, and how the names of its files end.
const FORMATS: [(Format, &str, &[&str]); 4] = [
    (Format::Folded, "folded", &[".folded", ".collapsed"]),
    (Format::Pprof, "pprof", &[".pb.gz", ".pprof"]),
    (Format::Firefox, "firefox", &[".json"]),
    (Format::Parquet, "parquet", &[".parquet"]),
];

impl Format {
    fn names() -> String {
        FORMATS.map(|(_, name, _)| name).join(", ")
    }

    fn of_path(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        FORMATS.iter().find(|(.., endings)| endings.iter().any(|end| name.ends_with(end))).map(|&(format, ..)| format)
    }
}

impl FromValue for Format {
    fn from_value(value: &OsStr) -> Result<Self> {
        let found = FORMATS.iter().find(|(_, name, _)| value.eq_ignore_ascii_case(name));
        found.map(|&(format, ..)| format).with_context(|| format!("`{}` is none of {}", value.display(), Self::names()))
    }
}

#[derive(Default)]
pub struct Export {
    format: Option<Format>,
    output: Option<PathBuf>,
    sources: SourceOptions,
}

impl Command for Export {
    const NAME: &str = "export";
    const SUMMARY: &str = "Write recordings as folded stacks, pprof, a Firefox profile or Parquet";
    const OPERANDS: Operands = Operands::Mixed("[RECORDING...]");

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .value(
                "--format=FORMAT",
                "folded, pprof, firefox or parquet; by default as the file's name says",
                |s, it| s.format = Some(it),
            )
            .value("-o, --output=FILE", "the file to write, in place of standard output", |s, path| {
                s.output = Some(path)
            })
            .include(SourceOptions::options(), |s| &mut s.sources)
    }

    fn run(self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        let output = self.output.unwrap_or("-".into());
        let format = self.format.or_else(|| Format::of_path(&output));
        let format = format.with_context(|| format!("choose a format with --format: {}", Format::names()))?;
        let mut sources = Sources::new(self.sources, None, operands, context)?;
        let content = Content {
            is_text: matches!(format, Format::Folded | Format::Firefox),
            is_private: format == Format::Pprof,
        };
        let out = sources.destination(&output, content)?;
        let has_samples = match format {
            Format::Folded => export_folded(&mut sources, out),
            Format::Pprof => export_pprof(&mut sources, out),
            Format::Firefox => export_firefox(&mut sources, out),
            Format::Parquet => export_parquet(&mut sources, out),
        }?;
        if !has_samples {
            context.terminal.warn(NO_SAMPLES);
        }
        leave_to_exit(sources);
        Ok(ExitCode::SUCCESS)
    }
}

/// Calls `add` with each recording in turn. `in_full` asks for threads and lines. Returns whether any row was picked.
fn fold_each(sources: &mut Sources, in_full: bool, mut add: impl FnMut(&Folded, &Picker)) -> Result<bool> {
    let mut has_samples = false;
    for index in 0..sources.inputs.len() {
        let folded = sources.fold(index, sources.inputs[index].open()?, in_full, in_full)?;
        let picker = folded.picker(&sources.sieve);
        has_samples |= picker.rows(&folded.profile, &folded.names).next().is_some();
        add(&folded, &picker);
        drop_later(folded);
    }
    Ok(has_samples)
}

/// The same for the slices of each recording, and then `None` for its end.
fn stream_each(
    sources: &mut Sources,
    every_event: bool,
    mut add: impl FnMut(Option<(&Slice, &Picker)>) -> std::io::Result<()> + Send,
) -> Result<bool> {
    let mut has_samples = false;
    for index in 0..sources.inputs.len() {
        sources.stream(
            (index, sources.inputs[index].open()?),
            Needed { lines: true, every_event },
            |slice, picker| {
                has_samples = has_samples || slice.chunks().any(|chunk| picker.samples(slice, &chunk).next().is_some());
                add(Some((slice, picker)))
            },
        )?;
        add(None)?;
    }
    Ok(has_samples)
}

fn export_folded(sources: &mut Sources, out: Destination) -> Result<bool> {
    let mut stacks = Stacks::new(ChainOrder::Caller);
    let add = |it: &Folded, picker: &Picker| stacks.add_profile(Side::Shown, &it.profile, &it.names, picker, None);
    let has_samples = fold_each(sources, false, add)?;
    out.finish(|out| folded::write(&stacks, out)).map(|()| has_samples)
}

fn export_pprof(sources: &mut Sources, out: Destination) -> Result<bool> {
    let mut pprof = Pprof::default();
    let has_samples = fold_each(sources, true, |it, picker| pprof.add(&it.profile, &it.names, picker))?;
    out.finish(|out| pprof.write(&sources.quantity().unwrap_or_default(), out)).map(|()| has_samples)
}

fn export_firefox(sources: &mut Sources, out: Destination) -> Result<bool> {
    let mut firefox = Firefox::default();
    let has_samples = stream_each(sources, false, |next| {
        match next {
            Some((slice, picker)) => firefox.add(slice, picker),
            None => firefox.end_recording(),
        }
        Ok(())
    })?;
    out.finish(|out| firefox.write(&sources.quantity().unwrap_or_default(), out)).map(|()| has_samples)
}

fn export_parquet(sources: &mut Sources, mut out: Destination) -> Result<bool> {
    let mut parquet = Parquet::new(out.writer())?;
    let has_samples = stream_each(sources, true, |next| {
        match next {
            Some((slice, picker)) => parquet.add(slice, picker)?,
            None => parquet.end_recording(),
        }
        Ok(())
    })?;
    let ended = parquet.finish();
    out.finish(|_| ended).map(|()| has_samples)
}
