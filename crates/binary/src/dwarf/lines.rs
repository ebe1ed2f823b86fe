//! Source locations: which line program answers for an address, and the paths of its files.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gimli::{AttributeValue, Reader as _};
use hashbrown::HashMap;
use rayon::prelude::*;

use super::line_table::{Header, LineTable, Program};
use super::range_map::{Query, RangeMap, group_by};
use super::sources::LinePart;
use super::{DebugInfo, FileId, Location, Reader, SourceFile, Unit, Units, shared};
use crate::file::{path_of, until_nul};
use crate::{ElfAddress, ElfFile};

/// What is kept of the line programs, which go by their offsets.
#[derive(Default)]
pub(super) struct LineIndex {
    tables: Mutex<HashMap<usize, Arc<OnceLock<LineTable>>>>,
    /// The program at each address, and whether `.debug_aranges` covers the start of that sequence.
    /// `None` if some program is older than DWARF 5, and so leaves it to its unit to name its directory.
    by_address: OnceLock<Option<RangeMap<(usize, bool)>>>,
}

/// Finds each address's line program through its unit.
pub(super) fn by_unit(units: &Units<'_>, addresses: &[ElfAddress]) -> Vec<LinePart> {
    let part = |(index, queries): (usize, Vec<Query>)| {
        Some(Files::of_unit(units.info, units.skeleton(index)?)?.locate(&queries))
    };
    let (_, groups) = rayon::join(|| units.info.file.section(".debug_line"), || units.group(addresses));
    groups.into_par_iter().with_max_len(1).filter_map(part).collect()
}

/// Finds each address's line program by running them all. `None` if their paths need the units even so.
pub(super) fn without_units(info: &DebugInfo, addresses: &[ElfAddress]) -> Option<Vec<LinePart>> {
    let programs = shared(&info.lines.by_address, || index_programs(info)).as_ref()?;
    // A sequence runs on through the padding between functions, for which its unit would not answer.
    let program_at = |address| programs.get(address).filter(|&(_, listed)| !listed || is_listed(info, address));
    let groups = group_by(Query::all(addresses), |address| Some(program_at(address)?.0));
    let part = |(offset, queries): (usize, Vec<Query>)| Some(Files::new(info, offset, None)?.locate(&queries));
    Some(groups.into_par_iter().filter_map(part).collect())
}

fn is_listed(info: &DebugInfo, address: u64) -> bool {
    info.listed_units().get(address).is_some()
}

fn index_programs(info: &DebugInfo) -> Option<RangeMap<(usize, bool)>> {
    let section = info.file.section(".debug_line")?;
    let mut rest = Reader::new(section, info.file.endian());
    let mut offsets = Vec::new();
    while !rest.is_empty() {
        offsets.push(section.len() - rest.len());
        let (size, _) = rest.read_initial_length().ok()?;
        rest.split(size).ok()?.read_u16().ok().filter(|&version| version >= 5)?;
    }
    let ranges = |offset| {
        let files = Files::new(info, offset, None)?;
        Some(files.with_table(|table, _| {
            table.ranges().map(|range| (range.clone(), (offset, is_listed(info, range.start)))).collect::<Vec<_>>()
        }))
    };
    Some(RangeMap::new(offsets.into_par_iter().with_max_len(4).filter_map(ranges).flatten_iter().collect()))
}

/// The header of a line program, and those of its files that have been asked for.
pub(super) struct Files<'a> {
    info: &'a DebugInfo,
    header: Header<'a>,
    ids: HashMap<u32, Option<FileId>>,
    pub(super) used: Vec<SourceFile>,
}

impl<'a> Files<'a> {
    pub(super) fn of_unit(info: &'a DebugInfo, unit: &Unit<'a>) -> Option<Self> {
        Self::new(info, unit.line_program?.0, unit.raw.comp_dir)
    }

    fn new(info: &'a DebugInfo, offset: usize, directory: Option<Reader<'a>>) -> Option<Self> {
        let section = gimli::DebugLine::new(info.file.section(".debug_line")?, info.file.endian());
        let program = section.program(gimli::DebugLineOffset(offset), info.file.address_size(), directory, None);
        let program = program.map_err(|error| info.file.note_damage(".debug_line", error)).ok()?;
        Some(Self { info, header: program.header().clone(), ids: HashMap::new(), used: Vec::new() })
    }

    fn with_table<T>(&self, read: impl FnOnce(&LineTable, &Program<'_>) -> T) -> T {
        let tables = &self.info.lines.tables;
        let slot =
            tables.lock().unwrap_or_else(PoisonError::into_inner).entry(self.header.offset().0).or_default().clone();
        let program = Program::new(&self.header);
        read(slot.get_or_init(|| LineTable::new(&program, &self.info.live)), &program)
    }

    fn locate(mut self, queries: &[Query]) -> LinePart {
        let rows = self.with_table(|table, program| table.rows_at(program, queries));
        let locations = rows.into_iter().filter_map(|(index, row)| {
            let file = self.id(row.file)?;
            Some((index, Location { file, line: row.line, column: row.column, discriminator: row.discriminator }))
        });
        LinePart { locations: locations.collect(), files: self.used }
    }

    /// The position in `used` of the file that has this number in the program.
    pub(super) fn id(&mut self, number: u32) -> Option<FileId> {
        if let Some(&id) = self.ids.get(&number) {
            return id;
        }
        let id = self.read(number).map(|file| {
            self.used.push(file);
            FileId(self.used.len() as u32 - 1)
        });
        self.ids.insert(number, id);
        id
    }

    fn read(&self, number: u32) -> Option<SourceFile> {
        let file = self.header.file(number.into())?;
        let directory = |index| self.header.directory(index).and_then(|name| self.text(name));
        let own_directory = Some(file.directory_index()).filter(|&index| index != 0).and_then(directory);
        let parts = [directory(0), own_directory, Some(self.text(file.path_name())?)];
        let joined: PathBuf = parts.into_iter().flatten().map(path_of).collect();
        // Tools write zeros for the files that they have no digest of.
        let md5 = Some(*file.md5()).filter(|digest| digest != &[0; 16]);
        Some(SourceFile { path: joined.components().collect(), md5 })
    }

    /// Inflates only the table of strings that is referred to.
    fn text(&self, value: AttributeValue<Reader<'a>>) -> Option<&'a [u8]> {
        let at = |file: &'a ElfFile, section, offset: usize| file.section(section)?.get(offset..).map(until_nul);
        match value {
            AttributeValue::String(text) => Some(text.slice()),
            AttributeValue::DebugLineStrRef(offset) => at(&self.info.file, ".debug_line_str", offset.0),
            AttributeValue::DebugStrRef(offset) => at(&self.info.file, ".debug_str", offset.0),
            AttributeValue::DebugStrRefSup(offset) => at(self.info.supplementary.as_ref()?, ".debug_str", offset.0),
            _ => None,
        }
    }
}
