//! Compressed sections, whose inflated size is stated in advance.

use memmap2::MmapMut;

use crate::file::Bytes;

/// No section inflates to more than this.
const MAX_SIZE: u64 = 16 << 30;
/// Beyond `ANY_RATIO_SIZE`, none inflates to more than this multiple. Debug information reaches about 20.
const MAX_RATIO: u64 = 1000;
const ANY_RATIO_SIZE: u64 = 64 << 20;
const HUGE_PAGE: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Codec {
    Zlib,
    Zstd,
}

/// The most that `packed` bytes may inflate to.
pub(crate) fn size_limit(packed: usize) -> u64 {
    (packed as u64).saturating_mul(MAX_RATIO).clamp(ANY_RATIO_SIZE, MAX_SIZE)
}

/// Inflates `packed` to exactly `size` bytes.
pub(crate) fn inflate(codec: Codec, packed: &[u8], size: u64) -> Option<Bytes> {
    let size = usize::try_from(size).ok().filter(|_| size <= size_limit(packed.len()))?;
    let fill = |buffer: &mut [u8]| {
        let written = match codec {
            Codec::Zlib => libdeflater::Decompressor::new().zlib_decompress(packed, buffer).ok(),
            Codec::Zstd => zstd::bulk::decompress_to_buffer(packed, buffer).ok(),
        };
        written == Some(size)
    };
    if size < HUGE_PAGE {
        let mut buffer = vec![0; size];
        return fill(&mut buffer).then_some(Bytes::Owned(buffer));
    }
    let mut buffer = MmapMut::map_anon(size).ok()?;
    // Page faults are a fifth of the time. Where the advice is refused, they merely stay.
    #[cfg(target_os = "linux")]
    let _ = buffer.advise(memmap2::Advice::HugePage);
    fill(&mut buffer).then(|| buffer.make_read_only().ok().map(Bytes::Mapped))?
}
