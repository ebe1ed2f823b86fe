//! Archives. A changed byte would only break a checksum, so the input is plain tar, and is sealed here.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use perfx_binary::BuildIdCache;
use perfx_testkit::Scratch;

const BLOCK: usize = 512;

/// An archive, or with a second part a bundle that holds that as its inner archive.
pub fn archive(input: &[u8]) {
    let (outer, inner) = crate::parts(input);
    let mut start = tar::Builder::new(Vec::new());
    if !inner.is_empty() {
        let (inner, mut header) = (sealed(inner), tar::Header::new_gnu());
        header.set_size(inner.len() as u64);
        start.append_data(&mut header, "perf.symbols.tar.bz2", &inner[..]).expect("a write to memory");
    }
    let bytes = if outer.starts_with(b"BZh") { outer.into() } else { sealed(&[start.get_ref(), outer].concat()) };
    let scratch = Scratch::default();
    let archive = File::open(scratch.write("archive", bytes)).expect("the file just written");
    let (cache, folder) = (BuildIdCache::new(scratch.path("in/cache")), scratch.path("in/folder"));
    std::fs::create_dir_all(&folder).expect("a writable folder");
    std::hint::black_box(perfx_binary::archive::unpack(&archive, &cache, &folder).ok());
    let count = |folder: &Path| folder.read_dir().expect("a folder").count();
    assert_eq!((count(scratch.root()), count(&scratch.path("in"))), (2, 2), "something was written outside");
}

/// Gives each of tar's headers its right checksum, and compresses all.
fn sealed(tar: &[u8]) -> Vec<u8> {
    let mut tar = tar.to_vec();
    for block in tar.chunks_exact_mut(BLOCK) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        if header.as_gnu().is_some() || header.as_ustar().is_some() {
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    let mut packed = Vec::new();
    bzip2::bufread::BzEncoder::new(&tar[..], bzip2::Compression::fast()).read_to_end(&mut packed).expect("memory");
    packed
}
