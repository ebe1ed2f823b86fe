//! Reading the attributes and children of debugging information entries.

use gimli::{Abbreviation, Attribute, AttributeValue, DwAt, EntriesRaw, constants as dw};
use perfx_binary::dwarf::{Cursor, Entry, Reader, Unit, Units};

use crate::types::LARGEST;

/// Real chains have three links: an instance, its abstract origin, and its declaration.
const MOST_LINKS: usize = 8;

pub type Value<'a> = AttributeValue<Reader<'a>>;

/// An entry whose tag has been read. An attribute is decoded when it is asked for, as most never are.
pub struct Die<'u, 'a> {
    pub entry: Entry<'u, 'a>,
    abbreviation: &'u Abbreviation,
    /// At the first attribute.
    rest: EntriesRaw<'u, Reader<'a>>,
}

impl<'u, 'a> Die<'u, 'a> {
    pub fn read(entry: Entry<'u, 'a>) -> Option<Self> {
        let mut rest = entry.unit.as_gimli().unit.entries_raw(Some(entry.offset)).ok()?;
        Some(Self { entry, abbreviation: rest.read_abbreviation().ok()??, rest })
    }

    pub fn tag(&self) -> gimli::DwTag {
        self.abbreviation.tag()
    }

    /// All its attributes, up to any damage.
    pub fn attributes(&self) -> impl Iterator<Item = Attribute<Reader<'a>>> {
        let mut rest = self.rest.clone();
        self.abbreviation.attributes().iter().map_while(move |&spec| rest.read_attribute(spec).ok())
    }

    pub fn attribute(&self, name: DwAt) -> Option<Attribute<Reader<'a>>> {
        let specs = self.abbreviation.attributes();
        let position = specs.iter().position(|spec| spec.name() == name)?;
        let mut rest = self.rest.clone();
        rest.skip_attributes(&specs[..position]).ok()?;
        rest.read_attribute(specs[position]).ok()
    }

    pub fn value(&self, name: DwAt) -> Option<Value<'a>> {
        Some(self.attribute(name)?.value())
    }

    /// A size, a count or an offset.
    pub fn number(&self, name: DwAt) -> Option<i64> {
        i64::try_from(self.attribute(name)?.udata_value()?).ok().filter(|&number| number < LARGEST)
    }

    pub fn follow(&self, units: &'u Units<'a>, name: DwAt) -> Option<Entry<'u, 'a>> {
        units.follow(self.entry.unit, self.value(name)?)
    }

    /// An attribute of this entry, or of one that it completes, with the unit in which it has its meaning.
    pub fn inherited(&self, units: &'u Units<'a>, name: DwAt) -> Option<(&'u Unit<'a>, Value<'a>)> {
        let own = |die: &Self| Some((die.entry.unit, die.value(name)?));
        let origin = |die: &Self| {
            Self::read(
                die.follow(units, dw::DW_AT_abstract_origin).or_else(|| die.follow(units, dw::DW_AT_specification))?,
            )
        };
        own(self).or_else(|| std::iter::successors(origin(self), origin).take(MOST_LINKS).find_map(|die| own(&die)))
    }

    /// Empty if it has none.
    pub fn name(&self, units: &'u Units<'a>) -> &'a str {
        let text = self.inherited(units, dw::DW_AT_name).and_then(|(unit, value)| unit.text(value));
        text.and_then(|text| str::from_utf8(text).ok()).unwrap_or_default()
    }
}

/// The children that have one of some tags.
pub fn children<'u, 'a>(parent: Entry<'u, 'a>, tags: &[gimli::DwTag]) -> impl Iterator<Item = Die<'u, 'a>> {
    let mut cursor = Cursor::below(parent);
    let heads = std::iter::from_fn(move || {
        let cursor = cursor.as_mut()?;
        let head = cursor.advance()?;
        cursor.skip(head).map(|()| head)
    });
    let wanted = heads.filter(|head| tags.contains(&head.abbreviation.tag()));
    wanted.filter_map(move |head| Die::read(Entry { offset: head.offset, ..parent }))
}
