//! Where an output goes that the user can send elsewhere with `-o`.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use perfx_profile::is_recording;

use super::{Context, Draft};

/// What is written.
#[derive(Clone, Copy)]
pub struct Content {
    /// Whether a terminal can show it.
    pub is_text: bool,
    /// Whether it holds the kernel's addresses, as a recording does. Only its owner may then read a new file.
    pub is_private: bool,
}

/// Standard output, a device or pipe, or a file that replaces an earlier one only when it is whole.
pub struct Destination {
    writer: Box<dyn Write + Send>,
    draft: Option<Draft>,
}

impl Destination {
    /// `path` is `-` for standard output.
    pub fn open(path: &Path, content: Content, inputs: &[&Path], context: &Context) -> Result<Self> {
        if path == "-" {
            let is_fit = content.is_text || !io::stdout().is_terminal();
            ensure!(is_fit, "this format is not for the terminal; redirect it, or name a file after -o");
            return Ok(Self { writer: Box::new(context.terminal.output()?), draft: None });
        }
        // `/dev/stdout` leads to a file that the shell holds open, and that must not be replaced.
        let is_held = path.starts_with("/proc") || path.starts_with("/dev/fd") || path == "/dev/stdout";
        if is_held || path.exists() && !path.is_file() {
            let file = File::options().append(true).open(path);
            let file = file.with_context(|| format!("cannot write {}", path.display()))?;
            return Ok(Self { writer: Box::new(BufWriter::new(file)), draft: None });
        }
        let identity = |path: &Path| path.metadata().ok().map(|about| (about.dev(), about.ino()));
        let is_input = inputs.iter().filter_map(|input| identity(input)).any(|it| Some(it) == identity(path));
        ensure!(!is_input, "{} is an input too, and would be lost; name another file to write", path.display());
        ensure!(
            !is_recording(path),
            "{} is a recording, and would be lost; name another file to write",
            path.display()
        );
        let draft = if content.is_private { Draft::new(path) } else { Draft::shared(path) }?;
        Ok(Self { writer: Box::new(BufWriter::new(draft.file().try_clone()?)), draft: Some(draft) })
    }

    pub fn writer(&mut self) -> &mut (dyn Write + Send) {
        &mut *self.writer
    }

    /// Calls `write`, and ends the output.
    pub fn finish(mut self, write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>) -> Result<()> {
        write(&mut *self.writer).and_then(|()| self.writer.flush()).context("cannot write the output")?;
        self.draft.map_or(Ok(()), Draft::commit)
    }
}
