//! Split DWARF: a unit's entries in a `.dwo` file of its own, or in a `.dwp` package for the whole program.
//!
//! A file counts only if it has the skeleton's id, so one from another build is never read.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gimli::{DwoId, SectionId};

use super::type_units::TypeUnits;
use super::unit::{Dwarf, Home};
use super::units::{load, section};
use super::{DebugInfo, Reader, Unit};
use crate::file::path_of;
use crate::passed_over::{PassedOver, best_of};
use crate::{BuildId, CacheFile, ElfFile, Locator};

/// Where an image's split files may be.
pub(super) struct SplitFiles {
    /// The program and its debug file.
    neighbours: Vec<PathBuf>,
    build_id: Option<BuildId>,
    locator: Option<Locator>,
    passed_over: PassedOver,
    packages: OnceLock<Vec<ElfFile>>,
}

/// The id under which a cache keeps a unit's own file.
fn cache_id(id: DwoId) -> Option<BuildId> {
    BuildId::new(&id.0.to_be_bytes())
}

impl DebugInfo {
    /// The files of split DWARF that it has on this machine, each with its place in a cache.
    pub(crate) fn split_files(&self) -> Vec<(BuildId, CacheFile, PathBuf)> {
        // Every skeleton leaves its addresses here.
        if self.file.find_section(".debug_addr").is_none() {
            return Vec::new();
        }
        let (units, mut files) = (self.units(), Vec::new());
        let place = |id: Option<BuildId>, kind, file: &ElfFile| Some((id?, kind, file.path()?.to_owned()));
        let mut packaged = None;
        for (id, own) in units.split_units() {
            match own {
                Some(file) => files.extend(place(cache_id(id), CacheFile::Debug, file)),
                None => {
                    let has_it = |file: &&ElfFile| package(file).is_some_and(|all| all.cu_index.find(id.0).is_some());
                    packaged = packaged.or_else(|| self.split.packages().iter().find(has_it));
                }
            }
        }
        files.extend(packaged.and_then(|file| place(self.split.build_id.clone(), CacheFile::Package, file)));
        files
    }
}

impl SplitFiles {
    /// `recorded` is the program's path on the recording machine, with the way to find that machine's files.
    pub(super) fn new(debug: &ElfFile, recorded: Option<(&Path, &Locator)>) -> Self {
        let program = recorded.map(|(path, locator)| locator.on_recording_machine(path));
        let mut neighbours = Vec::from_iter(program.into_iter().chain(debug.path().map(Path::to_owned)));
        neighbours.dedup();
        let locator = recorded.map(|(_, locator)| locator.clone());
        let passed_over = locator.as_ref().map(|locator| locator.passed_over.clone()).unwrap_or_default();
        Self { neighbours, build_id: debug.build_id().cloned(), locator, passed_over, packages: OnceLock::new() }
    }

    fn cached(&self, id: Option<&BuildId>, kind: CacheFile) -> impl Iterator<Item = PathBuf> {
        self.locator.as_ref().zip(id).into_iter().flat_map(move |(locator, id)| locator.cached(id, kind))
    }

    /// The units that a skeleton stands for: its own, and any that link-time optimisation put beside it. `kept`
    /// holds their file, if it is not a package.
    pub(super) fn open<'a>(
        &'a self,
        skeleton: &Unit<'a>,
        home: Home,
        kept: &'a OnceLock<Option<Box<ElfFile>>>,
    ) -> Vec<Unit<'a>> {
        let Some(id) = skeleton.raw.dwo_id else { return Vec::new() };
        let packaged = self.packages().iter().find_map(|file| in_package(file, id, skeleton, home));
        let mut units = packaged.unwrap_or_else(|| {
            let file = kept.get_or_init(|| self.own_file(skeleton, id, home).map(Box::new)).as_deref();
            file.and_then(|file| in_own_file(file, id, &skeleton.dwarf, home)).unwrap_or_default()
        });
        units.iter_mut().for_each(|unit| unit.raw.copy_relocated_attributes(&skeleton.raw));
        units
    }

    /// The file of a unit that no package has.
    fn own_file(&self, skeleton: &Unit<'_>, id: DwoId, home: Home) -> Option<ElfFile> {
        let candidates = self.candidates(skeleton);
        let is_lost = self.packages().is_empty() && !candidates.iter().any(|path| path.exists());
        if let Some(path) = candidates.first().filter(|_| is_lost) {
            let remedy = "put it there or beside the program, for inline frames and data types";
            self.passed_over.log_of(path).note(None, "it is not found", remedy);
        }
        let files = candidates.iter().filter_map(|path| self.passed_over.open(path));
        let found = best_of(files, |file| in_own_file(file, id, &Dwarf::default(), home).is_some(), |_| true);
        if found.is_none() {
            self.packages().iter().for_each(ElfFile::note_other_build);
        }
        found
    }

    /// The type units in a skeleton's own split file, or else in the packages.
    pub(super) fn type_units<'a>(&'a self, skeleton: &Unit<'a>, home: Home, own: Option<&'a ElfFile>) -> TypeUnits<'a> {
        let Some(file) = own else {
            return TypeUnits::packaged(self.packages().iter().filter_map(package).collect(), &skeleton.dwarf, home);
        };
        TypeUnits::new(unit_sections(file, &skeleton.dwarf).map(Arc::new), home)
    }

    fn packages(&self) -> &[ElfFile] {
        let beside = self.neighbours.iter().map(|path| path.with_added_extension("dwp"));
        let paths = beside.chain(self.cached(self.build_id.as_ref(), CacheFile::Package));
        self.packages.get_or_init(|| paths.filter_map(|path| self.passed_over.open(&path)).collect())
    }

    /// Where the compiler wrote the file, then where it would be if it was moved with the program, then in the cache.
    fn candidates(&self, skeleton: &Unit<'_>) -> Vec<PathBuf> {
        let Some(name) = skeleton.split_name.map(|name| path_of(name.slice())) else { return Vec::new() };
        let written = path_of(skeleton.raw.comp_dir.map_or(&[], |directory| directory.slice())).join(&name);
        let moved = self.neighbours.iter().flat_map(|neighbour| {
            [Some(name.as_os_str()), name.file_name()].into_iter().flatten().map(|name| neighbour.with_file_name(name))
        });
        let rooted = self.locator.as_ref().map(|locator| locator.on_recording_machine(&written));
        let id = skeleton.raw.dwo_id.and_then(cache_id);
        let places = rooted.filter(|rooted| *rooted != written).into_iter().chain([written]);
        places.chain(moved).chain(self.cached(id.as_ref(), CacheFile::Debug)).collect()
    }
}

fn package(file: &ElfFile) -> Option<gimli::DwarfPackage<Reader<'_>>> {
    let load = |id: SectionId| Ok::<_, gimli::Error>(section(file, id.dwo_name()));
    gimli::DwarfPackage::load(load, section(file, None)).ok()
}

fn in_package<'a>(file: &'a ElfFile, id: DwoId, skeleton: &Unit<'a>, home: Home) -> Option<Vec<Unit<'a>>> {
    units_with(package(file)?.find_cu(id, &skeleton.dwarf).ok()??, id, home)
}

fn in_own_file<'a>(file: &'a ElfFile, id: DwoId, parent: &Dwarf<'a>, home: Home) -> Option<Vec<Unit<'a>>> {
    unit_sections(file, parent).find_map(|dwarf| units_with(dwarf, id, home))
}

/// The file once for each section of units, the last first. GCC gives each type unit a section of its own.
fn unit_sections<'a>(file: &'a ElfFile, parent: &Dwarf<'a>) -> impl Iterator<Item = Dwarf<'a>> {
    file.sections().iter().rev().filter_map(move |units| {
        let (content, nothing) = (|| Some(Reader::new(file.section_data(units)?, file.endian())), section(file, None));
        let (info, types) = match file.section_name(units) {
            b".debug_info.dwo" => (content()?, nothing),
            b".debug_types.dwo" => (nothing, content()?),
            _ => return None,
        };
        let mut dwarf = load(file, SectionId::dwo_name);
        (dwarf.debug_info, dwarf.debug_types) = (info.into(), types.into());
        dwarf.make_dwo(parent);
        Some(dwarf)
    })
}

/// The compilation units, if one of them has the id.
fn units_with(dwarf: Dwarf<'_>, id: DwoId, home: Home) -> Option<Vec<Unit<'_>>> {
    let dwarf = Arc::new(dwarf);
    let headers = dwarf.units().map_while(Result::ok);
    let code = headers.filter(|header| !matches!(header.type_(), gimli::UnitType::SplitType { .. }));
    let units: Vec<Unit<'_>> =
        code.filter_map(|header| Unit::open(dwarf.clone(), header, dwarf.abbreviations(&header).ok()?, home)).collect();
    units.iter().any(|unit| unit.raw.dwo_id == Some(id)).then_some(units)
}
