//! Tells the kinds of recording apart, and reads what comes before the records.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::block::Origin;
use super::framer::{Framer, Kind};
use super::source::{Contents, Source};
use super::{Ending, FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE, Reader};
use crate::record::HEADER_SIZE;
use crate::wire::{ByteOrder, Cursor};
use crate::{Attr, Error, Header, Malformed, RecordType, features};

/// Where a file keeps its records. Its features follow them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileLayout {
    /// The offset of the first record.
    pub data_offset: u64,
    /// The size of all records as the header states it; 0 in an unfinished file.
    pub data_size: u64,
}

fn start_of(path: Arc<Path>) -> Origin {
    Origin { path, offset: 0, inflated: false }
}

fn io_error(path: &Path) -> impl Fn(io::Error) -> Error {
    |cause| Error::Io { path: path.into(), cause }
}

pub(super) fn path(path: &Path) -> Result<Reader, Error> {
    if path.is_dir() {
        return directory(path);
    }
    let file = File::open(path).map_err(io_error(path))?;
    if file.metadata().map_err(io_error(path))?.is_file() {
        whole_file(map(&file, path)?, start_of(path.into()), Vec::new())
    } else {
        stream(Box::new(file), path.into())
    }
}

fn map(file: &File, path: &Path) -> Result<Contents, Error> {
    // SAFETY: recordings are only appended to. The bytes are checked on each use, so a change could not make a read
    // go out of bounds; a file that shrinks raises SIGBUS.
    unsafe { memmap2::Mmap::map(file) }.map(Contents::Mapped).map_err(io_error(path))
}

/// A header in `data`, and one file of bare records, `data.N`, for each of the recorder's threads.
fn directory(folder: &Path) -> Result<Reader, Error> {
    let main = folder.join("data");
    if !main.is_file() {
        return Err(Error::NotARecording { path: folder.into(), cause: "a folder without a file `data`" });
    }
    let entries = folder.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(io_error(folder))?;
    let number = |path: &PathBuf| path.file_name()?.to_str()?.strip_prefix("data.")?.parse::<u32>().ok();
    let mut paths =
        Vec::from_iter(entries.iter().map(|entry| entry.path()).filter(|p| number(p).is_some() && p.is_file()));
    paths.sort_by_key(number);
    let open = |path: &Path| map(&File::open(path).map_err(io_error(path))?, path);
    let parts =
        paths.iter().map(|path| Ok((open(path)?, start_of(path.as_path().into())))).collect::<Result<_, Error>>()?;
    whole_file(open(&main)?, start_of(main.into()), parts)
}

/// The byte order, and whether the records follow at once, as in a pipe.
fn identify(start: &[u8], path: &Path) -> Result<(ByteOrder, bool), Error> {
    let refuse = |cause| Error::NotARecording { path: path.into(), cause };
    let orders = [false, true].map(|swapped| ByteOrder { swapped });
    let Some(order) = orders.into_iter().find(|order| order.u64(start, 0) == Some(MAGIC)) else {
        return Err(refuse(match start {
            [] => "there are no bytes",
            _ if start.starts_with(b"PERFFILE") => "the format of before perf 3.4 is announced",
            _ => "`PERFILE2` is missing",
        }));
    };
    Ok((order, order.u64(start, 8) == Some(PIPE_HEADER_SIZE as u64)))
}

pub(super) fn stream(mut stream: Box<dyn Read + Send>, name: Arc<Path>) -> Result<Reader, Error> {
    let mut start = Vec::new();
    stream.by_ref().take(PIPE_HEADER_SIZE as u64).read_to_end(&mut start).map_err(io_error(&name))?;
    let (order, is_pipe) = identify(&start, &name)?;
    if !is_pipe {
        // A file's features are behind its records, so it has to be read whole.
        stream.read_to_end(&mut start).map_err(io_error(&name))?;
        return whole_file(Contents::Read(start), start_of(name), Vec::new());
    }
    let mut header = Header::default();
    header.order = order;
    let (skipped, next) = read_draft_features(&mut stream, &mut header).map_err(io_error(&name))?;
    let source = Source::stream(Box::new(io::Cursor::new(next).chain(stream)), start_of(name.clone()).plus(skipped));
    read_preamble(source, header, None, start_of(name))
}

/// Before the format had a record for features, one fork of perf 3.3 sent them with types of its own, counted from
/// the one that now lists counters. Returns the offset behind them, and the bytes that were read beyond.
fn read_draft_features(stream: &mut dyn Read, header: &mut Header) -> io::Result<(usize, Vec<u8>)> {
    let (mut offset, mut feature) = (PIPE_HEADER_SIZE, features::HOSTNAME.0);
    loop {
        let mut bytes = Vec::new();
        stream.take(HEADER_SIZE as u64).read_to_end(&mut bytes)?;
        let draft_type = RecordType::ID_INDEX.0 + feature - features::HOSTNAME.0;
        let size = header.order.u16(&bytes, 6).filter(|_| header.order.u32(&bytes, 0) == Some(draft_type));
        let Some(body_size) = size.and_then(|size| u64::from(size).checked_sub(HEADER_SIZE as u64)) else {
            return Ok((offset, bytes));
        };
        offset += HEADER_SIZE + stream.take(body_size).read_to_end(&mut bytes)?;
        header.add_feature(feature, &bytes[HEADER_SIZE..]);
        feature = (feature + 1).min(features::GROUP_DESC.0);
    }
}

/// Reads a pipe's records as far as they describe the recording.
fn read_preamble(source: Source, header: Header, size: Option<u64>, start: Origin) -> Result<Reader, Error> {
    let framer = Framer::new(header, Ending::Whole, Kind::Pipe);
    let mut reader = Reader { sources: VecDeque::from([source]), framer, layout: None, size };
    while !reader.framer.is_past_preamble() && reader.advance()? {}
    if reader.header().events().is_empty() {
        return Err(start.plus(PIPE_HEADER_SIZE).damaged(Malformed("it ends before any event is described")));
    }
    Ok(reader)
}

fn whole_file(contents: Contents, start: Origin, parts: Vec<(Contents, Origin)>) -> Result<Reader, Error> {
    let contents = Arc::new(contents);
    let bytes = contents.bytes();
    let (order, is_pipe) = identify(bytes, &start.path)?;
    let mut header = Header::default();
    header.order = order;
    if is_pipe {
        let (offset, _) =
            read_draft_features(&mut &bytes[PIPE_HEADER_SIZE..], &mut header).map_err(io_error(&start.path))?;
        let source = Source::file(contents.clone(), offset..bytes.len(), &start);
        return read_preamble(source, header, Some(bytes.len() as u64), start);
    }
    let (layout, data, ending) =
        read_sections(bytes, &mut header).map_err(|(at, cause)| start.plus(at).damaged(cause))?;
    let size = data.len() + parts.iter().map(|(part, _)| part.bytes().len()).sum::<usize>();
    let framer = Framer::new(header, ending, if parts.is_empty() { Kind::File } else { Kind::Directory });
    let mut sources = VecDeque::from([Source::file(contents.clone(), data, &start)]);
    for (part, start) in parts {
        let all = 0..part.bytes().len();
        sources.push_back(Source::file(Arc::new(part), all, &start));
    }
    let mut reader = Reader { sources, framer, layout: Some(layout), size: Some(size as u64) };
    // simpleperf keeps the formats of tracepoints among the first records.
    while reader.header().lacks_tracepoint_formats() && !reader.framer.is_past_preamble() && reader.advance()? {}
    Ok(reader)
}

/// The bytes that the offset and size at `at` point to.
fn section(bytes: &[u8], at: usize, order: ByteOrder) -> Option<(usize, &[u8])> {
    let offset = usize::try_from(order.u64(bytes, at)?).ok()?;
    Some((offset, bytes.get(offset..)?.get(..usize::try_from(order.u64(bytes, at + 8)?).ok()?)?))
}

/// Fills the header, and finds the records that the file has.
fn read_sections(bytes: &[u8], header: &mut Header) -> Result<(FileLayout, Range<usize>, Ending), (usize, Malformed)> {
    if bytes.len() < FILE_HEADER_SIZE {
        return Err((bytes.len(), Malformed("the file ends inside its header")));
    }
    read_events(bytes, header)?;
    let order = header.order;
    let word = |at| order.u64(bytes, at).unwrap_or(0);
    let layout = FileLayout { data_offset: word(40), data_size: word(48) };
    let start =
        usize::try_from(layout.data_offset).ok().filter(|start| (FILE_HEADER_SIZE..=bytes.len()).contains(start));
    let start = start.ok_or((40, Malformed("the records are said to start outside the file")))?;
    if layout.data_size == 0 {
        return Ok((layout, start..bytes.len(), Ending::Unfinished));
    }
    let cut = Ending::Cut(bytes.len() as u64);
    let Some((_, data)) = section(bytes, 40, order) else { return Ok((layout, start..bytes.len(), cut)) };
    let end = start + data.len();
    let mut ending = Ending::Whole;
    for (index, number) in feature_numbers(&bytes[72..FILE_HEADER_SIZE], order).enumerate() {
        match section(bytes, end + 16 * index, order) {
            Some((_, feature)) => header.add_feature(number, feature),
            None => ending = cut,
        }
    }
    Ok((layout, start..end, ending))
}

fn read_events(bytes: &[u8], header: &mut Header) -> Result<(), (usize, Malformed)> {
    let order = header.order;
    // Each attribute is followed by the offset and size of its counters' ids.
    let entry_size = order.u64(bytes, 16).and_then(|size| usize::try_from(size).ok()).filter(|&size| size > 16);
    let entry_size = entry_size.ok_or((16, Malformed("the size of the events' attributes is impossible")))?;
    let attrs = section(bytes, 24, order).filter(|(_, attrs)| attrs.len() >= entry_size);
    let (start, attrs) = attrs.ok_or((24, Malformed("the events' attributes are missing or lie outside the file")))?;
    let mut unclaimed = bytes.len();
    for (at, entry) in (start..).step_by(entry_size).zip(attrs.chunks_exact(entry_size)) {
        let mut add = || {
            let attr = Attr::parse(&entry[..entry_size - 16], order)?;
            let ids = section(bytes, at + entry_size - 16, order).filter(|(_, ids)| ids.len() <= unclaimed);
            let (_, ids) = ids.ok_or(Malformed("an event's list of counters lies outside the file"))?;
            unclaimed -= ids.len();
            header.add_event(attr, Cursor::new(ids, order).words(ids.len() as u64 / 8)?.iter().collect(), None)
        };
        add().map_err(|cause| (at, cause))?;
    }
    Ok(())
}

/// The set bits of the header's bitmap, which is an array of the producer's `long`.
fn feature_numbers(bitmap: &[u8], order: ByteOrder) -> impl Iterator<Item = u32> {
    let has = move |number: u32, long_bits: u32| {
        let at = (number / long_bits * long_bits / 8) as usize;
        let long = if long_bits == 64 { order.u64(bitmap, at) } else { order.u32(bitmap, at).map(u64::from) };
        long.unwrap_or(0) >> (number % long_bits) & 1 != 0
    };
    // The width only matters to a big-endian producer, and all of those store a host name.
    let long_bits = if has(features::HOSTNAME.0, 32) { 32 } else { 64 };
    (0..256).filter(move |&number| has(number, long_bits))
}
