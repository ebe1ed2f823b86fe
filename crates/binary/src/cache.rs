//! The build-id cache, in perf's layout, so that either tool uses what the other stored:
//!
//! ```text
//! ROOT/usr/bin/prog/ABCD…/elf        also `debug`, `dwp`, `vdso`, `kallsyms` or `jit`
//! ROOT/.build-id/AB/CD…  ->  ../../usr/bin/prog/ABCD…
//! ```
//!
//! Files are copies, never hard links, so a rebuild in place cannot change them. Each gets its name only when it
//! is whole, and the link comes last.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::BuildId;
use crate::draft::write_whole;
use crate::file::under;

/// A folder of files kept by their build ids.
#[derive(Clone, Debug)]
pub struct BuildIdCache {
    root: PathBuf,
    replaces: bool,
}

/// The files that an entry may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheFile {
    /// A program, library, module or vmlinux.
    Elf,
    /// Its separate debug file; or a `.dwo` file, under the id of its unit.
    Debug,
    /// Its package of split DWARF.
    Package,
    /// The vdso.
    Vdso,
    /// The kernel's list of symbols.
    Kallsyms,
    /// A JIT map or jitdump that came in an archive, under an id that only its own recording leads to.
    Jit,
}

impl CacheFile {
    /// Every kind.
    pub const ALL: [Self; 6] = [Self::Elf, Self::Debug, Self::Package, Self::Vdso, Self::Kallsyms, Self::Jit];

    /// Its name in the entry's folder.
    pub fn name(self) -> &'static str {
        match self {
            Self::Elf => "elf",
            Self::Debug => "debug",
            Self::Package => "dwp",
            Self::Vdso => "vdso",
            Self::Kallsyms => "kallsyms",
            Self::Jit => "jit",
        }
    }
}

/// One build in the cache.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CacheEntry {
    /// Its id.
    pub build_id: BuildId,
    /// Where it came from: a full path, `[vdso]` or `[kernel.kallsyms]`.
    pub origin: PathBuf,
    /// Its folder, relative to the cache's.
    pub folder: PathBuf,
}

impl BuildIdCache {
    /// The cache in a folder, which need not exist yet.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), replaces: false }
    }

    /// The same cache, in which [`Self::add`] replaces a file that is there.
    pub fn replacing(self) -> Self {
        Self { replaces: true, ..self }
    }

    /// The user's: `$PERF_BUILDID_DIR`, or `~/.debug`.
    pub fn from_env() -> Option<Self> {
        let named = std::env::var_os("PERF_BUILDID_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        named.or_else(|| Some(std::env::home_dir()?.join(".debug"))).map(Self::new)
    }

    /// Its folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A stored file, if it is there.
    pub fn find(&self, id: &BuildId, file: CacheFile) -> Option<PathBuf> {
        [id.clone(), id.unpadded()].iter().find_map(|id| {
            let link = self.root.join(id.index_path());
            let inside = link.join(file.name());
            // Before perf 4.8, the link led to the file itself.
            let is_old = || !matches!(file, CacheFile::Debug | CacheFile::Package) && link.is_file();
            if inside.is_file() { Some(inside) } else { is_old().then_some(link) }
        })
    }

    /// The entry of one build.
    pub fn entry(&self, id: &BuildId) -> Option<CacheEntry> {
        let target = fs::read_link(self.root.join(id.index_path())).ok()?;
        let folder = under(Path::new(""), &target);
        // Whatever else a link may lead to is not ours to list, pack or remove.
        if *folder.file_name()? != *id.to_string() || !self.root.join(&folder).exists() {
            return None;
        }
        let origin = folder.parent()?;
        let is_path = !origin.as_os_str().as_encoded_bytes().starts_with(b"[");
        let origin = if is_path { Path::new("/").join(origin) } else { origin.into() };
        Some(CacheEntry { build_id: id.clone(), origin, folder })
    }

    /// All entries, by id.
    pub fn list(&self) -> io::Result<Vec<CacheEntry>> {
        let mut entries = Vec::new();
        let index = self.root.join(".build-id");
        for head in names_in(&index)? {
            let ids =
                names_in(&index.join(&head))?.into_iter().filter_map(|tail| BuildId::from_hex(&(head.clone() + &tail)));
            entries.extend(ids.filter_map(|id| self.entry(&id)));
        }
        entries.sort();
        Ok(entries)
    }

    /// Stores what `fill` writes, unless the cache has that file already.
    pub fn add(
        &self,
        id: &BuildId,
        origin: &Path,
        file: CacheFile,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        if !self.replaces && self.find(id, file).is_some() {
            return Ok(());
        }
        let known = self.entry(id).map(|entry| entry.folder);
        let folder = known.clone().unwrap_or_else(|| folder_of(id, origin));
        write_whole(&self.root.join(&folder).join(file.name()), fill)?;
        if known.is_some() {
            return Ok(());
        }
        replace_link(&link_to(&folder), &self.root.join(id.index_path()))
    }

    /// Removes one build. False if it was not there.
    pub fn remove(&self, id: &BuildId) -> io::Result<bool> {
        let Some(entry) = self.entry(id) else { return Ok(false) };
        let (link, folder) = (self.root.join(id.index_path()), self.root.join(entry.folder));
        fs::remove_file(&link)?;
        if folder.is_dir() { fs::remove_dir_all(&folder) } else { fs::remove_file(&folder) }?;
        for removed in [link, folder] {
            let parents = removed.ancestors().skip(1).take_while(|parent| *parent != self.root);
            // Fails at the first folder that is not empty.
            let _ = parents.into_iter().try_for_each(fs::remove_dir);
        }
        Ok(true)
    }

    /// Removes every build that came from a path, or with `None` all, and returns them.
    pub fn purge(&self, origin: Option<&Path>) -> io::Result<Vec<CacheEntry>> {
        let mut entries = self.list()?;
        entries.retain(|entry| origin.is_none_or(|origin| origin == entry.origin));
        entries.iter().try_for_each(|entry| self.remove(&entry.build_id).map(drop))?;
        Ok(entries)
    }
}

/// The folder of a new entry, relative to the cache's.
pub(crate) fn folder_of(id: &BuildId, origin: &Path) -> PathBuf {
    under(Path::new(""), origin).join(id.to_string())
}

/// What the link to an entry's folder holds.
pub(crate) fn link_to(folder: &Path) -> PathBuf {
    Path::new("../..").join(folder)
}

/// The names in a folder; none if it is no folder.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn replace_link(target: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_dir as symlink;

    let folder = link.parent().unwrap_or(link);
    fs::create_dir_all(folder)?;
    tempfile::Builder::new().make_in(folder, |draft| symlink(target, draft))?.persist(link)?;
    Ok(())
}
