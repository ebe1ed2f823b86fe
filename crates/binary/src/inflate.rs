//! Compressed sections and files, within limits that stop a bomb.

use std::io::{self, Read};

use memmap2::MmapMut;

use crate::Host;
use crate::file::Bytes;

/// No file inflates to more than this, with all its sections together.
const MAX_SIZE: u64 = 64 << 30;
/// Beyond `ANY_RATIO_SIZE`, none inflates to more than this multiple. Debug information reaches about 20.
const MAX_RATIO: u64 = 1000;
const ANY_RATIO_SIZE: u64 = 64 << 20;
/// Less is not worth pages of its own.
const LEAST_MAPPED: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Codec {
    Zlib,
    Zstd,
}

/// The most that `packed` bytes may inflate to.
pub(crate) fn size_limit(packed: usize) -> u64 {
    (packed as u64).saturating_mul(MAX_RATIO).clamp(ANY_RATIO_SIZE, MAX_SIZE)
}

/// Inflates `packed` to exactly `size` bytes, which the caller has checked.
pub(crate) fn inflate(codec: Codec, packed: &[u8], size: u64, host: Host) -> Option<Bytes> {
    let size = usize::try_from(size).ok()?;
    let fill = |buffer: &mut [u8]| {
        let written = match codec {
            Codec::Zlib => libdeflater::Decompressor::new().zlib_decompress(packed, buffer).ok(),
            Codec::Zstd => zstd::bulk::decompress_to_buffer(packed, buffer).ok(),
        };
        written == Some(size)
    };
    if size < LEAST_MAPPED {
        let mut buffer = vec![0; size];
        return fill(&mut buffer).then_some(Bytes::Owned(buffer));
    }
    let mut buffer = MmapMut::map_anon(size).ok()?;
    (host.fill_pages)(&mut buffer, &fill).then(|| buffer.make_read_only().ok().map(Bytes::Mapped))?
}

/// Unpacks a whole xz, zstd or gzip file. `None` if it is none of those.
pub(crate) fn unpack(packed: &[u8]) -> Option<io::Result<Vec<u8>>> {
    const XZ_MEMORY_KB: u32 = 256 << 10;
    let limit = size_limit(packed.len());
    Some(match packed {
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            read_within(lzma_rust2::XzReader::new_mem_limit(packed, true, XZ_MEMORY_KB), limit)
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => zstd::Decoder::with_buffer(packed).and_then(|zstd| read_within(zstd, limit)),
        &[0x1f, 0x8b, .., a, b, c, d] => gunzip(packed, u32::from_le_bytes([a, b, c, d]), limit),
        _ => return None,
    })
}

fn read_within(unpacker: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let size = unpacker.take(limit + 1).read_to_end(&mut bytes).map_err(damaged)?;
    check_size(size as u64, limit).map(|()| bytes)
}

fn gunzip(packed: &[u8], stated_size: u32, limit: u64) -> io::Result<Vec<u8>> {
    check_size(stated_size.into(), limit)?;
    let mut bytes = vec![0; stated_size as usize];
    libdeflater::Decompressor::new().gzip_decompress(packed, &mut bytes).map_err(damaged)?;
    Ok(bytes)
}

fn check_size(size: u64, limit: u64) -> io::Result<()> {
    let cause = || format!("it unpacks to over {} MB, which is the limit for its size", limit >> 20);
    if size <= limit { Ok(()) } else { Err(io::Error::new(io::ErrorKind::FileTooLarge, cause())) }
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("it cannot be unpacked ({cause})"))
}
