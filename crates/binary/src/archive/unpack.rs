//! Unpacking an archive, which may come from anybody.
//!
//! No link and no mode is ever taken from it: its files enter the cache as any others do, which makes its own links.
//! The whole archive is checked in a nameless file first, so one that is refused or damaged leaves nothing behind.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use bzip2::bufread::MultiBzDecoder;
use tar::EntryType;

use super::INNER;
use crate::{BuildId, BuildIdCache, CacheFile, Draft, ElfFile};

/// An archive may unpack to this many bytes, plus [`LARGEST_RATIO`] times its own size. Programs shrink to a
/// quarter, and recordings of copied stacks, which are mostly zeros, to a few hundredths.
const ALLOWANCE: u64 = 256 << 20;
const LARGEST_RATIO: u64 = 1000;
const MOST_ENTRIES: usize = 100_000;
/// How much may come between two files: tar's headers, with long names, which are held in memory.
const LARGEST_HEADERS: u64 = 1 << 20;
const BUFFER: usize = 256 << 10;

/// What came out of an archive.
#[derive(Debug, Default)]
pub struct Unpacked {
    /// How many of its files the cache now has.
    pub files: usize,
    /// The recordings of a bundle.
    pub recordings: Vec<PathBuf>,
    /// The entries that have no place in a cache.
    pub skipped: Vec<PathBuf>,
}

/// Adds an archive's files to a cache, and puts a bundle's recording into `folder`, where it replaces nothing.
pub fn unpack(archive: &File, cache: &BuildIdCache, folder: &Path) -> io::Result<Unpacked> {
    std::fs::create_dir_all(cache.root())?;
    let room = archive.metadata()?.len().saturating_mul(LARGEST_RATIO).saturating_add(ALLOWANCE);
    let contents = BufWriter::with_capacity(BUFFER, tempfile::tempfile_in(cache.root())?);
    let mut stage = Stage { contents, size: 0, room, entries: 0, files: Vec::new(), skipped: Vec::new() };
    stage.take_in(&mut { archive }, folder, true)?;
    let contents = stage.contents.into_inner()?;
    let copy = |range: &Range<u64>, mut file: &File| {
        (&contents).seek(SeekFrom::Start(range.start))?;
        io::copy(&mut (&contents).take(range.end - range.start), &mut file).map(drop)
    };
    let mut unpacked = Unpacked { skipped: stage.skipped, ..Unpacked::default() };
    for (place, range) in stage.files {
        match place {
            Place::Cache(id, origin, kind) => {
                cache.add(&id, &origin, kind, |file| copy(&range, file).and_then(|()| check_id(file, &id, &origin)))?;
                unpacked.files += 1;
            }
            Place::Recording(path) => {
                let draft = Draft::private(&path)?;
                copy(&range, draft.file())?;
                unpacked.recordings.push(draft.take_free_name([path])?);
            }
        }
    }
    Ok(unpacked)
}

/// A file under another's id would keep the right one out of the cache.
fn check_id(file: &File, id: &BuildId, origin: &Path) -> io::Result<()> {
    match ElfFile::from_file(file, origin) {
        Ok(elf) if elf.build_id().is_some() && !elf.is_build(id) => {
            Err(refused(origin, "is not the build that it says"))
        }
        _ => Ok(()),
    }
}

fn refused(entry: &Path, why: &str) -> io::Error {
    io::Error::other(format!("its entry {} {why}", entry.display()))
}

fn too_large() -> io::Error {
    let megabytes = ALLOWANCE >> 20;
    io::Error::other(format!(
        "it expands to over {megabytes} MB plus {LARGEST_RATIO} times its size, or {MOST_ENTRIES} entries, which is the \
         limit; if you trust it, use tar"
    ))
}

enum Place {
    Cache(BuildId, PathBuf, CacheFile),
    Recording(PathBuf),
}

/// The files that have been read so far, end to end.
struct Stage {
    contents: BufWriter<File>,
    size: u64,
    /// How many more bytes the archive may give.
    room: u64,
    entries: usize,
    files: Vec<(Place, Range<u64>)>,
    skipped: Vec<PathBuf>,
}

impl Stage {
    fn take_in(&mut self, compressed: &mut dyn Read, folder: &Path, is_outer: bool) -> io::Result<()> {
        let allowed = Cell::new(LARGEST_HEADERS);
        let inner = MultiBzDecoder::new(BufReader::with_capacity(BUFFER, compressed));
        let mut archive = tar::Archive::new(Metered { inner, allowed: &allowed });
        for entry in archive.entries()? {
            let mut entry = entry?;
            self.entries += 1;
            let used = entry.size().saturating_add(LARGEST_HEADERS.saturating_sub(allowed.get()));
            self.room = self.room.checked_sub(used).filter(|_| self.entries <= MOST_ENTRIES).ok_or_else(too_large)?;
            allowed.set(entry.size());
            let path = inside_path(&entry.path()?)?;
            match entry.header().entry_type() {
                EntryType::Regular if is_outer && path == Path::new(INNER) => {
                    self.take_in(&mut entry, folder, false)?
                }
                EntryType::Regular if is_outer && path.iter().count() == 1 => {
                    self.add_recording(folder.join(&path), entry.size(), &mut entry)?;
                }
                EntryType::Regular => match place_in_cache(&path) {
                    Some(place) => self.add(place, entry.size(), &mut entry)?,
                    // perf keeps a list of tracing probes beside each program.
                    None => self.skipped.extend((!path.ends_with("probes")).then_some(path)),
                },
                EntryType::Symlink if path.starts_with(".build-id") => {}
                EntryType::Directory | EntryType::XGlobalHeader => {}
                _ => return Err(refused(&path, "is a link or a special file")),
            }
            io::copy(&mut entry, &mut io::sink())?;
            allowed.set(LARGEST_HEADERS);
        }
        // The last checksum comes behind tar's own end.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
    }

    fn add(&mut self, place: Place, size: u64, content: &mut dyn Read) -> io::Result<()> {
        if io::copy(content, &mut self.contents)? != size {
            return Err(io::Error::other("it ends inside a file; copy it again"));
        }
        self.files.push((place, self.size..self.size + size));
        self.size += size;
        self.contents.flush()
    }

    /// Nothing else may land in the user's folder: a new `.profile` would be as bad as a replaced one.
    fn add_recording(&mut self, path: PathBuf, size: u64, content: &mut dyn Read) -> io::Result<()> {
        let mut magic = Vec::new();
        content.take(8).read_to_end(&mut magic)?;
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if is_hidden || !matches!(&magic[..], b"PERFILE2" | b"2ELIFREP") {
            return Err(refused(&path, "is hidden or no recording"));
        }
        if path.symlink_metadata().is_ok() {
            return Err(refused(&path, "would replace a file here; move that, or unpack in another folder"));
        }
        self.add(Place::Recording(path), size, &mut (&magic[..]).chain(content))
    }
}

/// An entry's path without `.`, unless it could lead outside.
fn inside_path(path: &Path) -> io::Result<PathBuf> {
    let check = |part| match part {
        Component::Normal(name) => Ok(name),
        _ => Err(refused(path, "leads outside the folder that it is unpacked into")),
    };
    path.components().filter(|part| *part != Component::CurDir).map(check).collect()
}

/// Reads `ORIGIN/ID/KIND`.
fn place_in_cache(path: &Path) -> Option<Place> {
    let kind = CacheFile::ALL.into_iter().find(|kind| path.ends_with(kind.name()))?;
    let folder = path.parent().filter(|folder| !folder.starts_with(".build-id"))?;
    let id = BuildId::from_hex(folder.file_name()?.to_str()?).filter(|id| id.as_bytes().len() > 1)?;
    Some(Place::Cache(id, folder.parent()?.into(), kind))
}

/// A reader that fails once it has given more than it is allowed to.
struct Metered<'a, R> {
    inner: R,
    allowed: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let too_long = || io::Error::other("it has over 1 MB of headers or padding in one place, which is the limit");
        self.allowed.set(self.allowed.get().checked_sub(count as u64).ok_or_else(too_long)?);
        Ok(count)
    }
}
