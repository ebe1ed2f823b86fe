//! Opening files whose paths come from a recording, and may name anything.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::ops::Deref;
use std::path::{Component, Path, PathBuf};

use memmap2::Mmap;

/// Opens a regular file. A FIFO would block, and merely opening a device can have effects.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let check = |metadata: std::fs::Metadata| match metadata.is_file() {
        true => Ok(()),
        false => Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")),
    };
    check(path.metadata()?)?;
    let mut options = OpenOptions::new();
    // The path may be replaced between the check and the opening.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK | libc::O_NOCTTY);
    let file = options.read(true).open(path)?;
    check(file.metadata()?)?;
    Ok(file)
}

/// Reads a regular file as far as its stated size, which must not be above `limit`. Files in `/proc` claim to be
/// empty, and reading some of them never ends.
pub fn read_at_most(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let (size, mut bytes) = (file.metadata()?.len(), Vec::new());
    if size > limit {
        let cause = format!("it is larger than {} MB, which is the limit", limit >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    bytes.try_reserve_exact(size as usize)?;
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The content of a file, or bytes that never were one.
pub(crate) enum Bytes {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    pub(crate) fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the mapping is only read, and every access is checked against its length, so a writer elsewhere
        // can spoil what we parse but cannot make us read outside it.
        unsafe { Mmap::map(file) }.map(Self::Mapped)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

/// `len` bytes from `offset` on, if all are there.
pub(crate) fn slice(bytes: &[u8], offset: u64, len: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(len).ok()?)
}

/// What comes before the first NUL; all of it if there is none.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// The string at an offset in a table of strings; empty if that lies outside.
pub(crate) fn string_at(strings: &[u8], offset: u32) -> &[u8] {
    until_nul(strings.get(offset as usize..).unwrap_or_default())
}

/// A path that a file stores as bytes.
pub fn path_of(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(bytes).into_owned().into();
}

/// `path` as if `root` were `/`: no `..` leads out of it.
pub(crate) fn under(root: &Path, path: &Path) -> PathBuf {
    let mut inside = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => _ = inside.pop(),
            _ => {}
        }
    }
    root.join(inside)
}

/// The number that up to 16 hexadecimal digits spell, and what follows them.
#[inline]
pub(crate) fn leading_hex(text: &[u8]) -> Option<(u64, &[u8])> {
    // Telling digits from letters by a branch would mispredict on every address.
    const DIGITS: [u8; 256] = {
        let (mut table, mut byte) = ([u8::MAX; 256], 0);
        while byte < table.len() {
            if let Some(digit) = (byte as u8 as char).to_digit(16) {
                table[byte] = digit as u8;
            }
            byte += 1;
        }
        table
    };
    let digits = text.iter().take(16).map(|&byte| DIGITS[usize::from(byte)]).take_while(|&digit| digit < 16);
    let (value, len) = digits.fold((0, 0), |(value, len), digit| (value << 4 | u64::from(digit), len + 1));
    (len > 0).then(|| (value, &text[len..]))
}

/// Text without the byte-order mark that some editors and runtimes put first.
pub(crate) fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
