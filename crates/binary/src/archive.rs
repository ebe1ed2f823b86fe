//! Archives that take a recording's files to another machine, in perf's two forms.
//!
//! A plain archive is a part of a build-id cache, as tar compressed with bzip2. A bundle is such an archive of two
//! files: the recording, and the plain archive under the name [`INNER`].

mod compress;
mod unpack;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::time::SystemTime;

use tar::{Builder, EntryType, Header};

use crate::Part;
use crate::cache::{folder_of, link_to};
use compress::Compressor;
pub use unpack::{Unpacked, unpack};

/// The name of the plain archive inside a bundle.
const INNER: &str = "perf.symbols.tar.bz2";

/// Writes a plain archive, and tells `progress` of the bytes of `parts` as they go in.
pub fn pack(parts: &[Part], out: impl Write, progress: &(dyn Fn(u64) + Sync)) -> io::Result<()> {
    let mut archive = Builder::new(Compressor::new(out, progress));
    let (mut folders, mut packed) = (BTreeMap::new(), BTreeSet::new());
    for part in parts.iter().filter(|part| packed.insert((&part.id, part.kind.name()))) {
        // One build can have been mapped under several paths, but its link leads to one folder.
        let folder = folders.entry(&part.id).or_insert_with(|| folder_of(&part.id, &part.origin));
        let mut header = header(EntryType::Regular, part.bytes().len() as u64);
        archive.append_data(&mut header, folder.join(part.kind.name()), part.bytes())?;
    }
    for (id, folder) in folders {
        archive.append_link(&mut header(EntryType::Symlink, 0), id.index_path(), link_to(&folder))?;
    }
    archive.into_inner()?.finish()
}

/// Writes a bundle of a recording, which gets this name, and the plain archive of `parts`.
pub fn bundle(
    (name, recording): (&Path, &File),
    parts: &[Part],
    out: impl Write,
    progress: &(dyn Fn(u64) + Sync),
) -> io::Result<()> {
    let mut inner = tempfile::tempfile()?;
    pack(parts, &inner, progress)?;
    inner.rewind()?;
    let mut archive = Builder::new(Compressor::new(out, progress));
    for (name, file) in [(name, recording), (Path::new(INNER), &inner)] {
        let size = file.metadata()?.len();
        let mut content = file.take(size);
        archive.append_data(&mut header(EntryType::Regular, size), name, &mut content)?;
        if content.limit() > 0 {
            return Err(io::Error::other(format!("{} has shrunk meanwhile", name.display())));
        }
    }
    archive.into_inner()?.finish()
}

/// The files hold kernel addresses and private programs, so only their owner may read them.
fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o600);
    header.set_mtime(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    // A tar that runs as root gives each file the stated owner.
    header.set_uid(0);
    header.set_gid(0);
    header
}
