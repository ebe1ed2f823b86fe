//! `perfx data convert`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context as _, Result, ensure};
use perfx_view::export::json::Json;
use perfx_view::text::megabytes;

use super::analysis::{FilterOptions, Input, Needed, SourceOptions, Sources, SymbolOptions};
use crate::cli::{Command, Content, Context, Options};

#[derive(Default)]
pub struct Convert {
    input: Input,
    output: Option<PathBuf>,
    sources: SourceOptions,
}

impl Command for Convert {
    const NAME: &str = "data convert";
    const SUMMARY: &str = "Write every sample of a recording as JSON";

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .value("--to-json=FILE", "the file to write, or - for standard output", |s, path| s.output = Some(path))
            .include(Input::options().without("--force"), |s| &mut s.input)
            .switch("-f, --force", "replace the file, and read those of another user", |s, on| s.sources.force = on)
            .include(FilterOptions::options(), |s| &mut s.sources.filter)
            .include(SymbolOptions::options(), |s| &mut s.sources.symbols)
            .ignored(&["-v, --verbose"], "perfx has no debugging output")
            .refused(&["--to-ctf=DIR", "--all", "--tod"], "the Common Trace Format is not written")
    }

    fn run(mut self, _: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        let output = self.output.context("name the file to write with --to-json")?;
        let is_free = self.sources.force || output == *"-" || !output.is_file();
        ensure!(is_free, "{} exists; add --force to replace it", output.display());
        (self.sources.paths, self.sources.symbols.inline) = (Vec::from_iter(self.input.path), false);
        let mut sources = Sources::new(self.sources, None, Vec::new(), context)?;
        let mut out = sources.destination(&output, Content { is_text: true, is_private: true })?;

        let recording = sources.inputs[0].open()?;
        let (name, written) = (recording.name.clone(), recording.written.unwrap_or_else(SystemTime::now));
        let json = Json::start(recording.header(), recording.reader.file_layout(), written, out.writer());
        let mut json = json.context("cannot write the output")?;
        let needed = Needed { lines: false, every_event: true };
        sources.stream((0, recording), needed, |slice, picker| json.add(slice, picker, out.writer()))?;
        out.finish(|out| json.finish(out))?;

        if let Some(file) = output.metadata().ok().filter(|about| about.is_file() && output != *"-") {
            let say = |text| context.terminal.say(format_args!("[ perf data convert: Converted {text} ]"));
            say(format!("'{}' into JSON data '{}'", name.display(), output.display()));
            say(format!("and wrote {:.3} MB ({} samples)", megabytes(file.len()), json.samples));
        }
        Ok(ExitCode::SUCCESS)
    }
}
