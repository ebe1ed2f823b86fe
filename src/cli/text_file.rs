//! Text files, as editors and shells save them.

use std::path::Path;

use anyhow::{Context, Result, ensure};

/// A file's text, as [`plain_text`] gives it.
pub fn read_text(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    plain_text(&bytes, path).map(Vec::from)
}

/// The bytes of the file `name`, without a byte-order mark. UTF-16 is refused.
pub fn plain_text<'a>(bytes: &'a [u8], name: &Path) -> Result<&'a [u8]> {
    ensure!(!matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]), "{} is UTF-16; save it as UTF-8", name.display());
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}
