//! The identity that a linker gives to one build of a file.

use std::fmt;
use std::path::PathBuf;

/// How many bytes of an id a recording has room for.
const RECORDED_LEN: usize = 20;

/// The content of a GNU build-id note. Compare a recorded id with [`BuildId::matches`], not with `==`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildId(Box<[u8]>);

impl BuildId {
    /// An id of any length. No bytes, or only zeros, are how recordings say that there is none.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        bytes.iter().any(|&byte| byte != 0).then(|| Self(bytes.into()))
    }

    /// An id for something that no linker made, from all that tells it apart.
    pub fn of_content(content: &[u8]) -> Self {
        Self(ring::digest::digest(&ring::digest::SHA256, content).as_ref()[..RECORDED_LEN].into())
    }

    /// Reads what `Display` writes, in either letter case.
    pub fn from_hex(text: &str) -> Option<Self> {
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let (pairs, []) = text.as_bytes().as_chunks() else { return None };
        let bytes = pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8));
        Self::new(&bytes.collect::<Option<Vec<u8>>>()?)
    }

    /// The id's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Without the zeros that old recordings put after an id of 8 or 16 bytes.
    pub fn unpadded(&self) -> Self {
        let is_end = |&len: &usize| self.0.len() == RECORDED_LEN && self.0[len..].iter().all(|&byte| byte == 0);
        Self(self.0[..[8, 16].into_iter().find(is_end).unwrap_or(self.0.len())].into())
    }

    /// `.build-id/ab/cdef`: how folders of debug files and caches index it.
    pub fn index_path(&self) -> PathBuf {
        let hex = self.to_string();
        [".build-id", &hex[..2], &hex[2..]].iter().collect()
    }

    /// Whether both name one build. Recordings cut a longer id to 20 bytes, and old ones pad a shorter with zeros.
    pub fn matches(&self, other: &Self) -> bool {
        let (short, long) = if self.0.len() <= other.0.len() { (&self.0, &other.0) } else { (&other.0, &self.0) };
        long.strip_prefix(&**short).is_some_and(|rest| {
            let padded = long.len() == RECORDED_LEN && rest.iter().all(|&byte| byte == 0);
            rest.is_empty() || padded || short.len() == RECORDED_LEN
        })
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BuildId({self})")
    }
}
