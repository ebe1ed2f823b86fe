//! bzip2 on every core. Each piece is a stream of its own, and readers take streams that follow each other as one.

use std::io::{self, Read, Write};

use bzip2::Compression;
use bzip2::bufread::BzEncoder;
use rayon::prelude::*;

/// bzip2 sorts blocks of 900 kB by themselves, so cutting a little below that costs nothing.
const PIECE: usize = 880_000;
const PIECES_PER_THREAD: usize = 8;

pub(super) struct Compressor<'a, W> {
    out: W,
    waiting: Vec<u8>,
    progress: &'a (dyn Fn(u64) + Sync),
}

impl<'a, W: Write> Compressor<'a, W> {
    pub fn new(out: W, progress: &'a (dyn Fn(u64) + Sync)) -> Self {
        Self { out, waiting: Vec::new(), progress }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()
    }
}

impl<W: Write> Write for Compressor<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let capacity = PIECE * PIECES_PER_THREAD * rayon::current_num_threads();
        if self.waiting.len() >= capacity {
            self.flush()?;
        }
        let taken = bytes.len().min(capacity - self.waiting.len());
        self.waiting.extend(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        let progress = self.progress;
        let compress = |piece: &[u8]| {
            let mut stream = Vec::new();
            BzEncoder::new(piece, Compression::best()).read_to_end(&mut stream)?;
            progress(piece.len() as u64);
            Ok(stream)
        };
        let streams = self.waiting.par_chunks(PIECE).with_max_len(1).map(compress).collect::<io::Result<Vec<_>>>()?;
        self.waiting.clear();
        streams.iter().try_for_each(|stream| self.out.write_all(stream))?;
        self.out.flush()
    }
}
