//! Finding and opening units: by address, and by references that cross from one unit or file to another.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gimli::{AttributeValue, DebugInfoOffset, SectionId, UnitType};
use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;

use super::functions::FunctionIndex;
use super::range_map::{Query, RangeMap, group_by};
use super::type_units::TypeUnits;
use super::unit::{Dwarf, Home};
use super::{DebugInfo, Entry, Reader, Unit, shared};
use crate::{ElfAddress, ElfFile};

/// What reading entries takes, the largest first. The last [`VARIABLE_SECTIONS`] serve only variables and types.
const SECTIONS: [SectionId; 12] = [
    SectionId::DebugInfo,
    SectionId::DebugStr,
    SectionId::DebugRngLists,
    SectionId::DebugRanges,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugStrOffsets,
    SectionId::DebugLineStr,
    SectionId::DebugAranges,
    SectionId::DebugLocLists,
    SectionId::DebugLoc,
    SectionId::DebugTypes,
];
const VARIABLE_SECTIONS: usize = 3;

/// What is kept of the units, which go by their positions in their file.
#[derive(Default)]
pub(super) struct UnitIndex {
    main: FileIndex,
    supplementary: FileIndex,
    kept: OnceLock<Vec<Kept>>,
    /// The offset of the unit at each address, as `.debug_aranges` has it.
    listed: OnceLock<RangeMap<usize>>,
    /// The same for the other units, as they say themselves. Clang and Go list none.
    unlisted: OnceLock<RangeMap<usize>>,
}

#[derive(Default)]
struct FileIndex {
    offsets: OnceLock<Vec<usize>>,
    /// By offset; `None` for one that a unit was only glanced at with. After dwz, thousands share one large table.
    abbreviations: Mutex<HashMap<usize, Option<Arc<gimli::Abbreviations>>>>,
}

impl DebugInfo {
    /// The offset of the unit that `.debug_aranges` lists for each address.
    pub(super) fn listed_units(&self) -> &RangeMap<usize> {
        self.units.listed.get_or_init(|| {
            let mut headers = gimli::DebugAranges::from(section(&self.file, Some(".debug_aranges"))).headers();
            let ranges = std::iter::from_fn(|| headers.next().ok()?).flat_map(|header| {
                let entries = header.entries().map_while(Result::ok);
                entries.map(move |entry| (entry.range().begin..entry.range().end, header.debug_info_offset().0))
            });
            RangeMap::new(ranges.filter(|(range, _)| self.live.holds(range)).collect())
        })
    }
}

#[derive(Default)]
struct Kept {
    functions: FunctionIndex,
    split_file: OnceLock<Option<Box<ElfFile>>>,
}

/// The units of an image, each opened when first needed and kept for as long as this value. Threads may share it.
pub struct Units<'a> {
    pub(super) info: &'a DebugInfo,
    main: FileUnits<'a>,
    supplementary: Option<FileUnits<'a>>,
    types: OnceLock<TypeUnits<'a>>,
    kept: &'a [Kept],
}

struct FileUnits<'a> {
    file: &'a ElfFile,
    dwarf: Arc<Dwarf<'a>>,
    home: Home,
    offsets: &'a [usize],
    opened: Vec<OnceLock<Option<Box<Unit<'a>>>>>,
    index: &'a FileIndex,
}

/// How long a unit will be open.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stay {
    Brief,
    Long,
}

impl<'a> Units<'a> {
    pub(super) fn new(info: &'a DebugInfo, with_variables: bool) -> Self {
        let wanted = &SECTIONS[..SECTIONS.len() - if with_variables { 0 } else { VARIABLE_SECTIONS }];
        let files = || std::iter::once(&*info.file).chain(info.supplementary.as_deref());
        let sections =
            wanted.iter().flat_map(|id| files().filter_map(|file| Some((file, file.find_section(id.name())?))));
        let compressed: Vec<_> = sections.filter(|(_, section)| section.is_compressed()).collect();
        compressed.into_par_iter().with_max_len(1).for_each(|(file, section)| _ = file.section_data(section));

        let load = |file| load(file, |id| wanted.contains(&id).then(|| id.name()));
        let mut dwarf = load(&info.file);
        dwarf.sup = info.supplementary.as_deref().map(|file| Arc::new(load(file)));
        let index = &info.units;
        let supplementary = (info.supplementary.as_deref().zip(dwarf.sup.clone()))
            .map(|(file, sup)| FileUnits::new(file, sup, Home::Supplementary, &index.supplementary));
        let main = FileUnits::new(&info.file, Arc::new(dwarf), Home::Main, &index.main);
        let kept = index.kept.get_or_init(|| main.offsets.iter().map(|_| Kept::default()).collect());
        Self { info, main, supplementary, types: OnceLock::new(), kept }
    }

    /// The subprogram whose code holds an address; in split DWARF, the entry in the split file. This may use the
    /// thread pool.
    pub fn function_at(&self, address: ElfAddress) -> Option<Entry<'_, 'a>> {
        let index = self.unit_at(address.0)?;
        Some(Entry { unit: self.full(index)?, offset: self.function_in(index, address.0)? })
    }

    /// The entry that an attribute of an entry of `unit` refers to.
    pub fn follow<'u>(&'u self, unit: &'u Unit<'a>, reference: AttributeValue<Reader<'a>>) -> Option<Entry<'u, 'a>> {
        match (reference, unit.home) {
            (AttributeValue::UnitRef(offset), _) => Some(Entry { unit, offset }),
            (AttributeValue::DebugInfoRef(offset), Home::Main) => self.main.entry(offset),
            (AttributeValue::DebugInfoRef(offset), Home::Split(index)) => {
                self.skeleton(index)?.split.get()?.iter().find_map(|unit| entry_in(unit, offset))
            }
            (AttributeValue::DebugInfoRef(offset), Home::Supplementary)
            | (AttributeValue::DebugInfoRefSup(offset), _) => self.supplementary.as_ref()?.entry(offset),
            (AttributeValue::DebugTypesRef(signature), Home::Split(index)) => self.split_types(index)?.entry(signature),
            (AttributeValue::DebugTypesRef(signature), _) => {
                self.types.get_or_init(|| TypeUnits::new([self.main.dwarf.clone()], Home::Main)).entry(signature)
            }
            _ => None,
        }
    }

    fn split_types(&self, index: usize) -> Option<&TypeUnits<'a>> {
        let skeleton = self.skeleton(index)?;
        let file = self.kept[index].split_file.get().and_then(Option::as_deref);
        Some(skeleton.split_types.get_or_init(|| self.info.split.type_units(skeleton, Home::Split(index), file)))
    }

    /// The id of each split unit, and its own file if it has one here.
    pub(super) fn split_units(&self) -> impl Iterator<Item = (gimli::DwoId, Option<&ElfFile>)> {
        self.kept.iter().enumerate().filter_map(|(index, kept)| {
            Some((self.full(index)?.raw.dwo_id?, kept.split_file.get().and_then(Option::as_deref)))
        })
    }

    /// How many units there are, in the main and the supplementary file together.
    pub fn count(&self) -> usize {
        self.main.offsets.len() + self.supplementary.as_ref().map_or(0, |file| file.offsets.len())
    }

    /// One of them; in split DWARF, the unit in the split file.
    pub fn unit(&self, index: usize) -> Option<&Unit<'a>> {
        if index < self.main.offsets.len() {
            self.full(index)
        } else {
            self.file_of(index).and_then(|(file, index)| file.unit(index))
        }
    }

    /// Reads that unit without keeping it open. A unit's abbreviations take more memory than its entries.
    pub fn glance<R>(&self, index: usize, read: impl FnOnce(&Unit<'a>) -> R) -> Option<R> {
        let (file, position) = self.file_of(index)?;
        let is_closed = file.opened[position].get().is_none();
        match is_closed.then(|| file.open(file.header(position)?, Stay::Brief)).flatten() {
            Some(unit) if unit.raw.dwo_id.is_none() => Some(read(&unit)),
            _ => self.unit(index).map(read),
        }
    }

    /// The file of a unit, and its position in that.
    fn file_of(&self, index: usize) -> Option<(&FileUnits<'a>, usize)> {
        let Some(index) = index.checked_sub(self.main.offsets.len()) else { return Some((&self.main, index)) };
        self.supplementary.as_ref().filter(|file| index < file.offsets.len()).map(|file| (file, index))
    }

    /// The name of a type, with the namespaces and classes around it.
    pub fn qualified_name(&self, entry: Entry<'_, 'a>) -> String {
        String::from_utf8_lossy(&super::names::in_source(self, entry).text).into_owned()
    }

    /// The addresses, gathered by unit.
    pub(super) fn group(&self, addresses: &[ElfAddress]) -> Vec<(usize, Vec<Query>)> {
        group_by(Query::all(addresses), |address| self.unit_at(address))
    }

    /// A unit as the main file has it.
    pub(super) fn skeleton(&self, index: usize) -> Option<&Unit<'a>> {
        self.main.unit(index)
    }

    /// The unit with the entries. Where a split file is missing, the skeleton may still have the inlined calls.
    pub(super) fn full(&self, index: usize) -> Option<&Unit<'a>> {
        let skeleton = self.skeleton(index)?;
        let Some(id) = skeleton.raw.dwo_id else { return Some(skeleton) };
        let open = || self.info.split.open(skeleton, Home::Split(index), &self.kept[index].split_file);
        skeleton.split.get_or_init(open).iter().find(|unit| unit.raw.dwo_id == Some(id)).or(Some(skeleton))
    }

    pub(super) fn function_in(&self, index: usize, address: u64) -> Option<gimli::UnitOffset> {
        self.kept[index].functions.find(self.full(index)?, self.skeleton(index)?, &self.info.live, address)
    }

    fn unit_at(&self, address: u64) -> Option<usize> {
        let unlisted = || shared(&self.info.units.unlisted, || self.read_unlisted()).get(address);
        self.main.offsets.binary_search(&self.info.listed_units().get(address).or_else(unlisted)?).ok()
    }

    fn read_unlisted(&self) -> RangeMap<usize> {
        let listed: HashSet<usize> = self.info.listed_units().iter().map(|(_, offset)| *offset).collect();
        let ranges = |(index, &offset): (usize, &usize)| {
            let ranges = self.main.open_if_code(index)?.ranges(&self.info.live);
            Some(ranges.into_iter().map(move |range| (range, offset)))
        };
        let unlisted = self.main.offsets.par_iter().enumerate().filter(|(_, offset)| !listed.contains(*offset));
        RangeMap::new(unlisted.filter_map(ranges).flatten_iter().collect())
    }
}

impl<'a> FileUnits<'a> {
    fn new(file: &'a ElfFile, dwarf: Arc<Dwarf<'a>>, home: Home, index: &'a FileIndex) -> Self {
        let headers = dwarf.units().map_while(|unit| unit.map_err(|error| file.note_damage(".debug_info", error)).ok());
        let offsets = index.offsets.get_or_init(|| headers.map(|unit| unit.offset().0).collect());
        let opened = offsets.iter().map(|_| OnceLock::new()).collect();
        Self { file, dwarf, home, offsets, opened, index }
    }

    fn unit(&self, index: usize) -> Option<&Unit<'a>> {
        self.opened[index].get_or_init(|| self.open(self.header(index)?, Stay::Long).map(Box::new)).as_deref()
    }

    fn open_if_code(&self, index: usize) -> Option<Unit<'a>> {
        self.open(
            self.header(index).filter(|unit| matches!(unit.type_(), UnitType::Compilation | UnitType::Skeleton(_)))?,
            Stay::Brief,
        )
    }

    fn header(&self, index: usize) -> Option<gimli::UnitHeader<Reader<'a>>> {
        self.dwarf.unit_header(DebugInfoOffset(self.offsets[index])).ok()
    }

    fn open(&self, header: gimli::UnitHeader<Reader<'a>>, stay: Stay) -> Option<Unit<'a>> {
        let tables = || self.index.abbreviations.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = header.debug_abbrev_offset().0;
        let known = tables().get(&offset).cloned();
        let is_kept = stay == Stay::Long || known.is_some();
        let abbreviations = known.flatten().or_else(|| {
            let table = self.dwarf.abbreviations(&header);
            let table = table.map_err(|error| self.file.note_damage(".debug_abbrev", error)).ok()?;
            let mut tables = tables();
            let kept = tables.entry(offset).or_default();
            *kept = kept.take().or_else(|| is_kept.then(|| table.clone()));
            Some(table)
        })?;
        Unit::open(self.dwarf.clone(), header, abbreviations, self.home)
    }

    fn entry(&self, offset: DebugInfoOffset) -> Option<Entry<'_, 'a>> {
        entry_in(self.unit(self.offsets.partition_point(|&start| start <= offset.0).checked_sub(1)?)?, offset)
    }
}

fn entry_in<'u, 'a>(unit: &'u Unit<'a>, offset: DebugInfoOffset) -> Option<Entry<'u, 'a>> {
    Some(Entry { unit, offset: offset.to_unit_offset(&unit.raw)? })
}

/// A file's section, or no bytes.
pub(super) fn section<'a>(file: &'a ElfFile, name: Option<&str>) -> Reader<'a> {
    Reader::new(name.and_then(|name| file.section(name)).unwrap_or_default(), file.endian())
}

/// The sections of a file that `name` has a name for.
pub(super) fn load(file: &ElfFile, name: impl Fn(SectionId) -> Option<&'static str>) -> Dwarf<'_> {
    let Ok(dwarf) = Dwarf::load(|id| Ok::<_, std::convert::Infallible>(section(file, name(id))));
    dwarf
}
