//! Walking the entries below one entry while decoding as little as possible.
//!
//! After [`Cursor::advance`], exactly one of the other methods must consume the entry's attributes. The cursor only
//! ever moves forwards, so a walk ends.

use gimli::{Abbreviation, Attribute, AttributeValue, UnitOffset, constants};

use super::{Entry, Reader, Unit};

/// A walk over the entries below one entry.
pub struct Cursor<'u, 'a> {
    unit: &'u Unit<'a>,
    entries: gimli::EntriesRaw<'u, Reader<'a>>,
    /// That of the next entry; the children of the starting entry are at 1.
    depth: usize,
}

/// An entry whose attributes are yet to be consumed.
#[derive(Clone, Copy)]
pub struct Head<'u> {
    /// Where it is in its unit.
    pub offset: UnitOffset,
    /// The children of the starting entry are at 1.
    pub depth: usize,
    /// Its tag, and which attributes it has.
    pub abbreviation: &'u Abbreviation,
}

impl<'u, 'a> Cursor<'u, 'a> {
    /// Starts before the first child of an entry.
    pub fn below(Entry { unit, offset }: Entry<'u, 'a>) -> Option<Self> {
        let mut cursor = Self { unit, entries: unit.raw.entries_raw(Some(offset)).ok()?, depth: 0 };
        let abbreviation = cursor.entries.read_abbreviation().ok()??;
        cursor.entries.skip_attributes(abbreviation.attributes()).ok()?;
        cursor.depth = abbreviation.has_children().into();
        Some(cursor)
    }

    /// The next entry, at whatever depth.
    #[inline]
    pub fn advance(&mut self) -> Option<Head<'u>> {
        self.next_deeper_than(0)
    }

    #[inline]
    fn next_deeper_than(&mut self, limit: usize) -> Option<Head<'u>> {
        while self.depth > limit {
            let (offset, depth) = (self.entries.next_offset(), self.depth);
            match self.entries.read_abbreviation().ok()? {
                Some(abbreviation) => {
                    self.depth += usize::from(abbreviation.has_children());
                    return Some(Head { offset, depth, abbreviation });
                }
                None => self.depth -= 1,
            }
        }
        None
    }

    /// Goes on to the entry's children.
    #[inline]
    pub fn enter(&mut self, head: Head<'_>) -> Option<()> {
        self.entries.skip_attributes(head.abbreviation.attributes()).ok()
    }

    /// Visits the attributes, and returns where the entry's next sibling is, if it says. GCC's do.
    #[inline]
    pub fn read(
        &mut self,
        head: Head<'_>,
        mut visit: impl FnMut(&Attribute<Reader<'a>>),
    ) -> Option<Option<UnitOffset>> {
        let mut sibling = None;
        for &spec in head.abbreviation.attributes() {
            let attribute = self.entries.read_attribute_inline(spec).ok()?;
            match (spec.name(), attribute.raw_value()) {
                (constants::DW_AT_sibling, AttributeValue::UnitRef(offset)) => sibling = Some(offset),
                _ => visit(&attribute),
            }
        }
        Some(sibling)
    }

    /// Goes past the entry's children if that takes no walk, and else on to them. Returns whether it went past any.
    #[inline]
    pub fn jump_or_enter(&mut self, head: Head<'_>) -> Option<bool> {
        let specs = head.abbreviation.attributes();
        match specs.split_last() {
            // GCC writes it last.
            Some((&last, others)) if last.name() == constants::DW_AT_sibling => {
                self.entries.skip_attributes(others).ok()?;
                let sibling = self.entries.read_attribute(last).ok()?.raw_value();
                Some(matches!(sibling, AttributeValue::UnitRef(sibling) if self.jump(head, sibling)))
            }
            _ => self.enter(head).map(|()| false),
        }
    }

    /// Goes past the entry and its children.
    pub fn skip(&mut self, head: Head<'_>) -> Option<()> {
        self.jump_or_enter(head)?;
        self.leave(head, None)
    }

    /// Goes past the children of an entry whose attributes are consumed.
    pub fn leave(&mut self, head: Head<'_>, sibling: Option<UnitOffset>) -> Option<()> {
        if !sibling.is_some_and(|sibling| self.jump(head, sibling)) {
            while let Some(inner) = self.next_deeper_than(head.depth) {
                self.jump_or_enter(inner)?;
            }
        }
        Some(())
    }

    /// Goes to the next sibling of an entry whose attributes are consumed, unless that makes no sense.
    pub fn jump(&mut self, head: Head<'_>, sibling: UnitOffset) -> bool {
        let entries = (sibling >= self.entries.next_offset()).then(|| self.unit.raw.entries_raw(Some(sibling)).ok());
        entries.flatten().map(|entries| (self.entries, self.depth) = (entries, head.depth)).is_some()
    }
}
