//! One opened unit, and the attributes of its entries that say where code is.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{Attribute, AttributeValue, RawRngListEntry, Section as _, UnitOffset, constants};

use super::names::ScopeCache;
use super::type_units::TypeUnits;
use crate::file::until_nul;
use crate::live_code::LiveCode;

/// Borrowed bytes of a section.
pub type Reader<'a> = gimli::EndianSlice<'a, gimli::RunTimeEndian>;

pub(super) type Value<'a> = AttributeValue<Reader<'a>>;
pub(super) type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;

/// The file that a unit is in, which decides what its references to other units mean.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Home {
    Main,
    Supplementary,
    /// The split file of the main file's unit at this position.
    Split(usize),
}

/// A unit whose abbreviations and first entry have been read. Its line program has not.
pub struct Unit<'a> {
    pub(super) dwarf: Arc<Dwarf<'a>>,
    pub(super) raw: gimli::Unit<Reader<'a>>,
    pub(super) home: Home,
    pub(super) line_program: Option<gimli::DebugLineOffset>,
    language: Option<gimli::DwLang>,
    pub(super) split_name: Option<Reader<'a>>,
    /// The units of its split file, if it is a skeleton.
    pub(super) split: OnceLock<Vec<Unit<'a>>>,
    /// The type units of its split file.
    pub(super) split_types: OnceLock<TypeUnits<'a>>,
    pub(super) scopes: ScopeCache,
    code: CodeAttributes<'a>,
}

/// A debugging information entry.
#[derive(Clone, Copy)]
pub struct Entry<'u, 'a> {
    /// The unit that holds it.
    pub unit: &'u Unit<'a>,
    /// Where it is in the unit.
    pub offset: UnitOffset,
}

impl<'a> Entry<'_, 'a> {
    /// Type units of different sections may have the same offset, so they go by their signatures.
    fn key(&self) -> (Home, u64, usize) {
        let unit = self.unit.signature().map_or(self.unit.raw.offset().0 as u64, |(signature, _)| signature.0);
        (self.unit.home, unit, self.offset.0)
    }
}

impl PartialEq for Entry<'_, '_> {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Entry<'_, '_> {}

impl std::hash::Hash for Entry<'_, '_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl<'a> Unit<'a> {
    /// `gimli::Unit::new` would also read the header of the line program, whose section may not be inflated.
    pub(super) fn open(
        dwarf: Arc<Dwarf<'a>>,
        header: gimli::UnitHeader<Reader<'a>>,
        abbreviations: Arc<gimli::Abbreviations>,
        home: Home,
    ) -> Option<Self> {
        let root = header.entry(&abbreviations, header.root_offset()).ok()?;
        let (encoding, kind) = (header.encoding(), dwarf.file_type);
        let mut raw = gimli::Unit {
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: gimli::DebugStrOffsetsBase::default_for_encoding_and_file(encoding, kind),
            addr_base: gimli::DebugAddrBase(0),
            loclists_base: gimli::DebugLocListsBase::default_for_encoding_and_file(encoding, kind),
            rnglists_base: gimli::DebugRngListsBase::default_for_encoding_and_file(encoding, kind),
            line_program: None,
            dwo_id: match header.type_() {
                gimli::UnitType::Skeleton(id) | gimli::UnitType::SplitCompilation(id) => Some(id),
                _ => None,
            },
            header,
            abbreviations,
        };
        let (mut line_program, mut language, mut code) = (None, None, CodeAttributes::default());
        for attribute in root.attrs() {
            code.note(attribute);
            match attribute.value() {
                AttributeValue::DebugStrOffsetsBase(base) => raw.str_offsets_base = base,
                AttributeValue::DebugAddrBase(base) => raw.addr_base = base,
                AttributeValue::DebugLocListsBase(base) => raw.loclists_base = base,
                AttributeValue::DebugRngListsBase(base) => raw.rnglists_base = base,
                AttributeValue::DwoId(id) => raw.dwo_id = Some(id),
                AttributeValue::DebugLineRef(offset) => line_program = Some(offset),
                AttributeValue::Language(found) => language = Some(found),
                _ => {}
            }
        }
        let text = |name| dwarf.attr_string(&raw, root.attr_value(name)?).ok();
        let split_name = text(constants::DW_AT_dwo_name).or_else(|| text(constants::DW_AT_GNU_dwo_name));
        (raw.name, raw.comp_dir) = (text(constants::DW_AT_name), text(constants::DW_AT_comp_dir));
        raw.low_pc = code.low.and_then(|low| dwarf.attr_address(&raw, low).ok()?).unwrap_or(0);
        let (split, split_types, scopes) = Default::default();
        Some(Self { dwarf, raw, home, line_program, language, split_name, split, split_types, scopes, code })
    }

    /// The unit with its sections, for reading entries, strings, ranges and location lists.
    pub fn as_gimli(&self) -> gimli::UnitRef<'_, Reader<'a>> {
        self.raw.unit_ref(&self.dwarf)
    }

    /// Its first entry, which holds all others.
    pub fn root(&self) -> Entry<'_, 'a> {
        Entry { unit: self, offset: self.raw.root_offset() }
    }

    /// For a type unit, what others call its type, and where that is.
    pub(super) fn signature(&self) -> Option<(gimli::DebugTypeSignature, UnitOffset)> {
        signature_of(&self.raw.header)
    }

    /// The source language. The units that dwz makes have none.
    pub fn language(&self) -> Option<gimli::DwLang> {
        self.language
    }

    /// The string that an attribute has or refers to.
    pub fn text(&self, value: AttributeValue<Reader<'a>>) -> Option<&'a [u8]> {
        match value {
            // gimli seeks the end byte by byte, and linkage names are long.
            AttributeValue::DebugStrRef(offset) => self.dwarf.debug_str.reader().slice().get(offset.0..).map(until_nul),
            _ => self.as_gimli().attr_string(value).ok().map(|text| text.slice()),
        }
    }

    /// The live code that the unit's first entry claims.
    pub(super) fn ranges(&self, live: &LiveCode) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        self.code.each_range(self, |range| ranges.extend(Some(range).filter(|range| live.holds(range))));
        ranges
    }
}

pub(super) fn signature_of(header: &gimli::UnitHeader<Reader<'_>>) -> Option<(gimli::DebugTypeSignature, UnitOffset)> {
    match header.type_() {
        gimli::UnitType::Type { type_signature, type_offset }
        | gimli::UnitType::SplitType { type_signature, type_offset } => Some((type_signature, type_offset)),
        _ => None,
    }
}

/// The attributes of an entry that give its addresses.
#[derive(Default)]
pub struct CodeAttributes<'a> {
    low: Option<Value<'a>>,
    high: Option<Value<'a>>,
    list: Option<Value<'a>>,
}

impl<'a> CodeAttributes<'a> {
    pub(super) fn are_in(abbreviation: &gimli::Abbreviation) -> bool {
        abbreviation
            .attributes()
            .iter()
            .any(|spec| matches!(spec.name(), constants::DW_AT_low_pc | constants::DW_AT_ranges))
    }

    /// Keeps an attribute, if it is one of them.
    #[inline]
    pub fn note(&mut self, attribute: &Attribute<Reader<'a>>) {
        match attribute.name() {
            constants::DW_AT_low_pc => self.low = Some(attribute.raw_value()),
            constants::DW_AT_high_pc => self.high = Some(attribute.raw_value()),
            constants::DW_AT_ranges => self.list = Some(attribute.value()),
            _ => {}
        }
    }

    /// Visits the ranges, up to any damage.
    pub fn each_range(&self, unit: &Unit<'a>, mut visit: impl FnMut(Range<u64>)) -> Option<()> {
        let unit = unit.as_gimli();
        let Some(list) = self.list else {
            let (start, high) = (unit.attr_address(self.low?).ok()??, self.high?);
            visit(start..unit.attr_address(high).ok()?.or_else(|| start.checked_add(high.udata_value()?))?);
            return Some(());
        };
        let mut entries = unit.attr_ranges(list).ok()??;
        let mut base_is_discarded = false;
        while let Some(entry) = entries.next_raw().ok()? {
            match entry {
                RawRngListEntry::BaseAddress { addr } => base_is_discarded = addr == 0,
                RawRngListEntry::BaseAddressx { addr } => base_is_discarded = unit.address(addr).ok()? == 0,
                RawRngListEntry::OffsetPair { .. } if base_is_discarded => continue,
                _ => {}
            }
            if let Some(range) = entries.convert_raw(entry).ok()? {
                visit(range.begin..range.end);
            }
        }
        Some(())
    }
}
