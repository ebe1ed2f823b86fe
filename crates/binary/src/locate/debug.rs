//! Finding separate debug files. Each is proven to belong, by build id or by checksum.

use std::path::{Path, PathBuf};

use gimli::{EndianSlice, Endianity, Reader};

use super::Locator;
use crate::file::{path_of, under, until_nul};
use crate::passed_over::best_of;
use crate::{BuildId, CacheFile, ElfFile};

impl Locator {
    /// The debug file on this machine of a program that was recorded at `path`.
    pub(crate) fn local_debug_file(&self, program: &ElfFile, path: &Path) -> Option<ElfFile> {
        let link = debug_link(program);
        let by_id = program.build_id().into_iter().flat_map(|id| self.paths_by_id(id));
        let linked = link.iter().flat_map(|(name, _)| self.linked_paths(program, path, name));
        let by_path = self.debug_folders().flat_map(|folder| {
            let mirror = under(&folder, path);
            [mirror.with_added_extension("debug"), mirror]
        });
        let belongs = |file: &ElfFile| match (program.build_id(), file.build_id()) {
            (Some(id), Some(other)) => id == other,
            _ => link.as_ref().is_some_and(|&(_, crc)| crc == libdeflater::crc32(file.data())),
        };
        let files = self.candidates(by_id.chain(linked).chain(by_path));
        let adds_to_program = |file: &ElfFile| {
            file.has_debug_info() && !program.has_debug_info() || file.has_symbols() && !program.has_symbols()
        };
        best_of(files.filter(adds_to_program), belongs, ElfFile::has_debug_info)
    }

    pub(crate) fn debug_file_by_id(&self, id: &BuildId) -> Option<ElfFile> {
        best_of(self.candidates(self.paths_by_id(id)), |file| file.is_build(id), ElfFile::has_debug_info)
    }

    /// The file of entries that dwz has moved out of `debug` and others. `path` is where the program was recorded.
    pub(crate) fn supplementary_file(&self, debug: &ElfFile, path: &Path) -> Option<ElfFile> {
        let (name, id) = alt_link(debug).or_else(|| debug_sup(debug))?;
        self.local_supplementary_file(debug, path).or_else(|| self.fetch_debug_file(&id, &name))
    }

    pub(super) fn local_supplementary_file(&self, debug: &ElfFile, path: &Path) -> Option<ElfFile> {
        let (name, id) = alt_link(debug).or_else(|| debug_sup(debug))?;
        let real_path = debug.path().and_then(|path| path.canonicalize().ok());
        let beside =
            real_path.into_iter().chain([self.on_recording_machine(path)]).map(|path| path.with_file_name(&name));
        let paths = beside.chain([self.on_recording_machine(&name)]).chain(self.paths_by_id(&id));
        let belongs = |file: &ElfFile| {
            file.is_build(&id) || debug_sup(file).is_some_and(|(name, sum)| name.as_os_str().is_empty() && sum == id)
        };
        best_of(self.candidates(paths), belongs, |_| true)
    }

    /// The folders under symfs, and then this machine's own.
    pub(crate) fn debug_folders(&self) -> impl Iterator<Item = PathBuf> {
        let folders = &self.settings.debug_folders;
        let under_symfs = self.settings.symfs.iter().flat_map(|root| folders.iter().map(|folder| under(root, folder)));
        under_symfs.chain(folders.iter().cloned())
    }

    fn paths_by_id(&self, id: &BuildId) -> impl Iterator<Item = PathBuf> {
        let indexed = id.unpadded().index_path().with_added_extension("debug");
        let installed = self.debug_folders().map(move |folder| folder.join(&indexed));
        // The cached program may have been stored before it was stripped.
        installed.chain(self.cached(id, CacheFile::Debug)).chain(self.cached(id, CacheFile::Elf))
    }

    /// Where gdb looks for the file that a debug link names.
    fn linked_paths(&self, program: &ElfFile, path: &Path, name: &Path) -> Vec<PathBuf> {
        let places = program.path().map(Path::to_path_buf).into_iter().chain([self.on_recording_machine(path)]);
        let beside = places.flat_map(|place| [place.with_file_name(name), place.with_file_name(".debug").join(name)]);
        let mut paths: Vec<PathBuf> =
            beside.chain(self.debug_folders().map(|folder| under(&folder, &path.with_file_name(name)))).collect();
        let mut seen = foldhash::HashSet::default();
        paths.retain(|path| seen.insert(path.clone()));
        paths
    }
}

/// The name and CRC in `.gnu_debuglink`.
fn debug_link(program: &ElfFile) -> Option<(PathBuf, u32)> {
    let section = program.section(".gnu_debuglink")?;
    let name = until_nul(section);
    let crc = section.get((name.len() + 1).next_multiple_of(4)..)?.get(..4)?;
    Some((path_of(name), program.endian().read_u32(crc)))
}

/// The name and build id in `.gnu_debugaltlink`.
fn alt_link(file: &ElfFile) -> Option<(PathBuf, BuildId)> {
    let section = file.section(".gnu_debugaltlink")?;
    let name = until_nul(section);
    Some((path_of(name), BuildId::new(section.get(name.len() + 1..)?)?))
}

/// The name and checksum in DWARF 5's `.debug_sup`. The supplementary file has the same checksum, and no name.
fn debug_sup(file: &ElfFile) -> Option<(PathBuf, BuildId)> {
    const VERSION_AND_FLAG: usize = 3;
    let mut reader = EndianSlice::new(file.section(".debug_sup")?.get(VERSION_AND_FLAG..)?, file.endian());
    let name = reader.read_null_terminated_slice().ok()?;
    let len = reader.read_uleb128_u16().ok()?;
    Some((path_of(&name), BuildId::new(reader.get(..usize::from(len))?)?))
}
