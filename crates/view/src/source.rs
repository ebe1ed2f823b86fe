//! The text of source files.

use std::io::{self, Read};
use std::path::Path;

use crate::text::escape;

/// A source file's lines.
pub struct SourceText {
    lines: Vec<String>,
}

impl SourceText {
    /// Reads a file.
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut bytes = Vec::new();
        perfx_binary::open_regular(path)?.read_to_end(&mut bytes)?;
        Ok(Self::new(&bytes))
    }

    /// Splits a file's bytes into lines that are safe to print. Tabs stay.
    pub fn new(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let safe = |line: &str| Vec::from_iter(line.split('\t').map(escape)).join("\t");
        Self { lines: text.trim_start_matches('\u{feff}').lines().map(safe).collect() }
    }

    /// The line with this number, counting from 1.
    pub fn line(&self, number: u32) -> Option<&str> {
        self.lines.get(number.checked_sub(1)? as usize).map(String::as_str)
    }
}
