//! Where the bytes of records come from: a mapped file, a stream, or the zstd stream inside either.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use memmap2::Mmap;
use zstd::stream::raw::{Decoder, Operation};

use super::Ending;
use super::block::Origin;
use super::framer::{BLOCK_SIZE, Framer, Stop};
use crate::{Error, Malformed};

/// A mapped file's pages are given back in pieces of this size, or a report would seem to need the whole file.
const WINDOW_SIZE: usize = 4 << 20;
/// The largest record with its trailing data. Hardware traces come in pieces of a few megabytes.
const LARGEST_RECORD: usize = 1 << 30;

/// Compressed records may inflate to this many bytes, plus [`LARGEST_RATIO`] times their own size. Copies of a deep
/// stack that never changes reach 2,500, and zstd itself over 30,000.
const INFLATED_ALLOWANCE: u64 = 256 << 20;
const LARGEST_RATIO: u64 = 10_000;

const BOMB: Malformed =
    Malformed("its zstd data inflates to over 256 MB plus 10,000 times its size, which is the limit");
const BAD_SIZE: Malformed = Malformed("a record states a size of less than 8 bytes");

/// A whole file in memory.
pub(super) enum Contents {
    Mapped(Mmap),
    Read(Vec<u8>),
}

impl Contents {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Read(bytes) => bytes,
        }
    }
}

/// Buffers to use again: touching new memory costs more than filling it.
pub(super) type Pool = Arc<Mutex<Vec<Vec<u8>>>>;

/// The memory behind some blocks.
pub(super) enum Storage {
    /// A whole file, of which these blocks start in one part.
    Window(Arc<Contents>, Range<usize>),
    Buffer(Vec<u8>, Pool),
}

impl Storage {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Window(contents, _) => contents.bytes(),
            Self::Buffer(bytes, _) => bytes,
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        match self {
            Self::Buffer(bytes, pool) => pool.lock().into_iter().for_each(|mut pool| pool.push(std::mem::take(bytes))),
            #[cfg(unix)]
            Self::Window(contents, part) => {
                if let Contents::Mapped(map) = &**contents {
                    let advice = memmap2::UncheckedAdvice::DontNeed;
                    // SAFETY: the mapping is shared and read-only, so a page that is touched again has the same bytes.
                    let _ = unsafe { map.unchecked_advise_range(advice, part.start, part.len()) };
                }
            }
            #[cfg(not(unix))]
            Self::Window(..) => {}
        }
    }
}

/// One input's records.
pub(super) struct Source {
    input: Input,
    /// Of the next record.
    origin: Origin,
    inflater: Option<Box<Inflater>>,
}

enum Input {
    File { contents: Arc<Contents>, rest: Range<usize>, window: Option<(usize, Arc<Storage>)> },
    Stream { stream: Box<dyn Read + Send>, buffer: Buffer },
}

impl Source {
    /// The records in a range of a file; `origin` is that of the file's first byte.
    pub fn file(contents: Arc<Contents>, range: Range<usize>, origin: &Origin) -> Self {
        Self {
            origin: origin.plus(range.start),
            input: Input::File { contents, rest: range, window: None },
            inflater: None,
        }
    }

    /// The records of a stream; `origin` is that of its next byte.
    pub fn stream(stream: Box<dyn Read + Send>, origin: Origin) -> Self {
        Self { input: Input::Stream { stream, buffer: Buffer::default() }, origin, inflater: None }
    }

    /// Frames a little more. Returns false at the end.
    pub fn advance(&mut self, framer: &mut Framer) -> Result<bool, Error> {
        let Self { input, origin, inflater } = self;
        let mut step = |storage: &Arc<Storage>, range| frame_step(framer, storage, range, origin, inflater);
        let leftover = match input {
            Input::File { contents, rest, window } => {
                let start = rest.start - rest.start % WINDOW_SIZE;
                let storage = window.take().filter(|window| window.0 == start).map_or_else(
                    || Arc::new(Storage::Window(contents.clone(), start..rest.end.min(start + WINDOW_SIZE))),
                    |(_, storage)| storage,
                );
                let (used, more) = step(&window.insert((start, storage)).1, rest.clone())?;
                rest.start += used;
                if more {
                    return Ok(true);
                }
                rest.len()
            }
            Input::Stream { stream, buffer } => match buffer.fill(|space| read_some(stream, space)) {
                Ok(0) => buffer.filled,
                Ok(_) => return buffer.drain(step).map(|()| true),
                Err(cause) => return Err(Error::Io { path: origin.path.to_path_buf(), cause }),
            },
        };
        let cut_inside_zstd = inflater.as_ref().is_some_and(|inflater| inflater.buffer.filled > 0);
        if (leftover > 0 || cut_inside_zstd) && *framer.ending() == Ending::Whole {
            if leftover > 0 && framer.knows_data_size() {
                return Err(origin.damaged(Malformed("a record runs past the end of the data")));
            }
            *framer.ending() = Ending::Cut(origin.offset);
        }
        Ok(false)
    }
}

fn read_some(stream: &mut dyn Read, space: &mut [u8]) -> io::Result<usize> {
    loop {
        match stream.read(space) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Frames one block, and inflates the record behind it if that is compressed. Returns how many bytes that took, and
/// whether whole records may be left.
fn frame_step(
    framer: &mut Framer,
    storage: &Arc<Storage>,
    range: Range<usize>,
    origin: &mut Origin,
    inflater: &mut Option<Box<Inflater>>,
) -> Result<(usize, bool), Error> {
    let (mut used, stop) = framer.frame(storage, range, origin.clone())?;
    *origin = origin.plus(used);
    let more = match stop {
        Stop::Full => true,
        Stop::Incomplete => false,
        // After a crash, a file can end in zeros where the last writes should be.
        Stop::BadSize if *framer.ending() == Ending::Unfinished => false,
        Stop::BadSize => return Err(origin.damaged(BAD_SIZE)),
        Stop::Compressed(..) if origin.inflated => {
            return Err(origin.damaged(Malformed("a compressed record holds another")));
        }
        Stop::Compressed(size, payload) => {
            let inflater = match inflater {
                Some(inflater) => inflater,
                None => inflater.insert(Inflater::new(origin)?),
            };
            inflater.inflate(&storage.bytes()[payload], framer, Origin { inflated: true, ..origin.clone() })?;
            used += size;
            *origin = origin.plus(size);
            true
        }
    };
    Ok((used, more))
}

/// Bytes that have arrived, of which the last may be the start of a record.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    filled: usize,
    pool: Pool,
}

impl Buffer {
    /// Lets `read` add to the buffer, and returns how much it added.
    fn fill(&mut self, read: impl FnOnce(&mut [u8]) -> io::Result<usize>) -> io::Result<usize> {
        if self.filled == self.bytes.len() {
            if self.filled >= LARGEST_RECORD {
                return Err(io::Error::other("a record is over 1 GB long"));
            }
            self.bytes.resize(BLOCK_SIZE.max(2 * self.filled), 0);
        }
        let added = read(&mut self.bytes[self.filled..])?;
        self.filled += added;
        Ok(added)
    }

    /// Hands the whole records over to blocks, and keeps the rest.
    fn drain(
        &mut self,
        mut step: impl FnMut(&Arc<Storage>, Range<usize>) -> Result<(usize, bool), Error>,
    ) -> Result<(), Error> {
        let mut storage = Arc::new(Storage::Buffer(std::mem::take(&mut self.bytes), self.pool.clone()));
        let (mut start, mut more) = (0, true);
        while more {
            let used;
            (used, more) = step(&storage, start..self.filled)?;
            start += used;
        }
        let rest = start..self.filled;
        self.filled = rest.len();
        if let Some(Storage::Buffer(bytes, _)) = Arc::get_mut(&mut storage) {
            // No block uses it.
            self.bytes = std::mem::take(bytes);
            if start > 0 {
                self.bytes.copy_within(rest, 0);
            }
        } else {
            self.bytes = self.pool.lock().ok().and_then(|mut pool| pool.pop()).unwrap_or_default();
            if self.bytes.len() < BLOCK_SIZE.max(rest.len()) {
                self.bytes = vec![0; BLOCK_SIZE.max(rest.len())];
            }
            self.bytes[..rest.len()].copy_from_slice(&storage.bytes()[rest]);
        }
        Ok(())
    }
}

/// A recorder compresses everything as one zstd stream that never ends, and cuts it without regard to records.
struct Inflater {
    decoder: Decoder<'static>,
    /// How many more bytes it may give.
    room: u64,
    buffer: Buffer,
}

impl Inflater {
    fn new(origin: &Origin) -> Result<Box<Self>, Error> {
        let decoder = Decoder::new().map_err(|cause| Error::Io { path: origin.path.to_path_buf(), cause })?;
        Ok(Box::new(Self { decoder, room: INFLATED_ALLOWANCE, buffer: Buffer::default() }))
    }

    fn inflate(&mut self, mut payload: &[u8], framer: &mut Framer, mut origin: Origin) -> Result<(), Error> {
        loop {
            let offered = payload.len();
            let decode = |space: &mut [u8]| {
                let status = self.decoder.run_on_buffers(payload, space)?;
                payload = &payload[status.bytes_read..];
                Ok(status.bytes_written)
            };
            let added = self.buffer.fill(decode);
            let added = added.map_err(|_| origin.damaged(Malformed("the zstd data cannot be inflated")))?;
            let room = self.room.saturating_add((offered - payload.len()) as u64 * LARGEST_RATIO);
            self.room = room.checked_sub(added as u64).ok_or_else(|| origin.damaged(BOMB))?;
            // A decoder that leaves space has nothing more to give.
            let done = payload.is_empty() && self.buffer.filled < self.buffer.bytes.len();
            self.buffer.drain(|storage, range| frame_step(framer, storage, range, &mut origin, &mut None))?;
            if done {
                return Ok(());
            }
        }
    }
}
