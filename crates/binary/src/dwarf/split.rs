//! Split DWARF: a unit's entries in a `.dwo` file of its own, or in a `.dwp` package for the whole program.
//!
//! A file counts only if it has the skeleton's id, so one from another build is never read.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gimli::{DwoId, SectionId};

use super::type_units::TypeUnits;
use super::unit::{Dwarf, Home};
use super::units::{load, section};
use super::{Reader, Unit};
use crate::ElfFile;
use crate::file::path_of;

/// Where an image's split files may be.
pub(super) struct SplitFiles {
    /// The program and its debug file.
    neighbours: Vec<PathBuf>,
    packages: OnceLock<Vec<ElfFile>>,
}

impl SplitFiles {
    pub(super) fn new<'p>(neighbours: impl Iterator<Item = &'p Path>) -> Self {
        let mut neighbours: Vec<PathBuf> = neighbours.map(Path::to_owned).collect();
        neighbours.dedup();
        Self { neighbours, packages: OnceLock::new() }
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
            let is_right = |file: &ElfFile| in_own_file(file, id, &Dwarf::default(), home).is_some();
            let find = || self.candidates(skeleton).iter().filter_map(|path| ElfFile::open(path).ok()).find(is_right);
            let file = kept.get_or_init(|| find().map(Box::new)).as_deref();
            file.and_then(|file| in_own_file(file, id, &skeleton.dwarf, home)).unwrap_or_default()
        });
        units.iter_mut().for_each(|unit| unit.raw.copy_relocated_attributes(&skeleton.raw));
        units
    }

    /// The type units in a skeleton's own split file, or else in the packages.
    pub(super) fn type_units<'a>(&'a self, skeleton: &Unit<'a>, home: Home, own: Option<&'a ElfFile>) -> TypeUnits<'a> {
        let Some(file) = own else {
            return TypeUnits::packaged(self.packages().iter().filter_map(package).collect(), &skeleton.dwarf, home);
        };
        TypeUnits::new(unit_sections(file, &skeleton.dwarf).map(Arc::new), home)
    }

    fn packages(&self) -> &[ElfFile] {
        let open = |path: &PathBuf| ElfFile::open(&path.with_added_extension("dwp")).ok();
        self.packages.get_or_init(|| self.neighbours.iter().filter_map(open).collect())
    }

    /// Where the compiler wrote the file, then where it would be if it was moved with the program.
    fn candidates(&self, skeleton: &Unit<'_>) -> Vec<PathBuf> {
        let Some(name) = skeleton.split_name.map(|name| path_of(name.slice())) else { return Vec::new() };
        let written = path_of(skeleton.raw.comp_dir.map_or(&[], |directory| directory.slice())).join(&name);
        let moved = self.neighbours.iter().flat_map(|neighbour| {
            [Some(name.as_os_str()), name.file_name()].into_iter().flatten().map(|name| neighbour.with_file_name(name))
        });
        std::iter::once(written).chain(moved).collect()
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
