//! What DWARF says of one function: which register or stack slot points to which type, and where.

mod callee;
mod location;

use std::ops::Range;

pub use callee::Callee;
use foldhash::HashMap;
use gimli::{AttributeValue, constants as dw};
pub use location::{Anchor, address_of_global};
use location::{Piece, Term};
use perfx_binary::ElfAddress;
use perfx_binary::dwarf::{CodeAttributes, Cursor, Entry};

use crate::code::{Few, WORD};
use crate::entries::{Die, Value};
use crate::types::{Extent, Shape, TypeId, Types, View, Views};

/// A larger piece of a variable is not searched for pointers.
const LARGEST_PIECE: i64 = 64;

/// Says that the anchor, or the word at `slot` from it, has a view.
#[derive(Clone, Debug)]
pub struct Fact {
    /// If it is empty, the fact holds just before the instruction at its start.
    pub range: Range<u64>,
    /// An index in [`Variables::scopes`].
    pub scope: usize,
    pub anchor: Anchor,
    pub slot: Option<i64>,
    pub view: View,
}

/// A function, a block, or an inlined call.
pub struct Scope {
    pub depth: usize,
    /// Sorted.
    ranges: Few<Range<u64>>,
}

impl Scope {
    pub fn holds(&self, address: ElfAddress) -> bool {
        let before = &self.ranges[..self.ranges.partition_point(|range| range.start <= address.0)];
        before.last().is_some_and(|range| range.contains(&address.0))
    }
}

#[derive(Default)]
pub struct Variables<'u, 'a> {
    /// Those of outer scopes first.
    pub facts: Vec<Fact>,
    pub scopes: Vec<Scope>,
    /// The variables that have no location, with their scopes.
    pub unplaced: Vec<(usize, Entry<'u, 'a>)>,
    /// The function that each call names, by its return address.
    pub calls: HashMap<ElfAddress, Entry<'u, 'a>>,
}

/// The code of a function, the part with its entry first.
pub fn ranges_of(die: &Die<'_, '_>) -> Few<Range<u64>> {
    let (mut code, mut ranges) = (CodeAttributes::default(), Few::new());
    die.attributes().for_each(|attribute| code.note(&attribute));
    code.each_range(die.entry.unit, |range| ranges.extend(Some(range).filter(|range| !range.is_empty())));
    ranges
}

impl<'u, 'a> Variables<'u, 'a> {
    /// Reads a function's entries, up to any damage.
    pub fn read(types: &Types<'u, 'a>, function: &Die<'u, 'a>) -> Self {
        let frame_base = match function.value(dw::DW_AT_frame_base) {
            Some(AttributeValue::Exprloc(base)) => location::whole(function.entry.unit, base).map(|piece| piece.term),
            _ => None,
        };
        let mut reader = Reader { types, frame_base, found: Self::default(), pointees: HashMap::default() };
        reader.add_scope(function, 0);
        reader.read_below(function.entry);
        reader.found
    }
}

struct Reader<'t, 'u, 'a> {
    types: &'t Types<'u, 'a>,
    frame_base: Option<Term>,
    found: Variables<'u, 'a>,
    pointees: HashMap<(TypeId, i64), Views>,
}

impl<'u, 'a> Reader<'_, 'u, 'a> {
    fn read_below(&mut self, function: Entry<'u, 'a>) -> Option<()> {
        let (mut cursor, mut open) = (Cursor::below(function)?, vec![0]);
        while let Some(head) = cursor.advance() {
            open.truncate(head.depth);
            let (scope, die) = (*open.last()?, || Die::read(Entry { offset: head.offset, ..function }));
            let has = |name| head.abbreviation.attributes().iter().any(|spec| spec.name() == name);
            match head.abbreviation.tag() {
                dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine | dw::DW_TAG_GNU_formal_parameter_pack => {
                    let has_code = head.abbreviation.has_children() && (has(dw::DW_AT_low_pc) || has(dw::DW_AT_ranges));
                    open.push(if has_code { self.add_scope(&die()?, head.depth) } else { scope });
                    cursor.enter(head)?;
                    continue;
                }
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter if has(dw::DW_AT_location) => {
                    self.add_variable(&die()?, scope);
                }
                dw::DW_TAG_variable => self.found.unplaced.push((scope, Entry { offset: head.offset, ..function })),
                dw::DW_TAG_call_site => _ = self.add_call(&die()?, dw::DW_AT_call_return_pc, dw::DW_AT_call_origin),
                dw::DW_TAG_GNU_call_site => _ = self.add_call(&die()?, dw::DW_AT_low_pc, dw::DW_AT_abstract_origin),
                _ => {}
            }
            cursor.skip(head)?;
        }
        Some(())
    }

    fn add_scope(&mut self, die: &Die<'u, 'a>, depth: usize) -> usize {
        let mut ranges = ranges_of(die);
        ranges.sort_unstable_by_key(|range| range.start);
        self.found.scopes.push(Scope { depth, ranges });
        self.found.scopes.len() - 1
    }

    fn add_call(&mut self, die: &Die<'u, 'a>, address: gimli::DwAt, origin: gimli::DwAt) -> Option<()> {
        let address = die.entry.unit.as_gimli().attr_address(die.value(address)?).ok()??;
        self.found.calls.insert(ElfAddress(address), die.follow(self.types.units, origin)?);
        Some(())
    }

    fn add_variable(&mut self, die: &Die<'u, 'a>, scope: usize) {
        let (unit, ty, frame_base) = (die.entry.unit, self.types.type_of(die), self.frame_base);
        let location: Option<Value<'a>> = die.value(dw::DW_AT_location);
        let in_scope =
            matches!(location, Some(AttributeValue::Exprloc(_))).then(|| self.found.scopes[scope].ranges.clone());
        let mut add = |range: Range<u64>, expression| {
            location::each_piece(unit, expression, frame_base, |piece| self.add_piece(ty, piece, &range, scope));
        };
        match location {
            Some(AttributeValue::Exprloc(expression)) => {
                in_scope.into_iter().flatten().for_each(|range| add(range, expression))
            }
            Some(list) => _ = location::each_listed(unit, list, add),
            None => {}
        }
    }

    fn add_piece(&mut self, ty: TypeId, piece: Piece, range: &Range<u64>, scope: usize) {
        let Term { anchor, slot, offset } = piece.term;
        if matches!(anchor, Anchor::Image | Anchor::Thread) {
            return;
        }
        let Self { types, found, pointees, .. } = self;
        let mut add = |slot, view: View, back: i64| {
            let view = back.checked_neg().and_then(|back| view.moved(back, 0));
            found.facts.extend(view.map(|view| Fact { range: range.clone(), scope, anchor, slot, view }));
        };
        let mut pointees_at = |at: i64| *pointees.entry((ty, at)).or_insert_with(|| types.pointees_in(ty, at));
        if !piece.is_value && piece.part.is_none() {
            add(slot, View::new(ty, Extent::One), offset);
        }
        let (start, size) = piece.part.unwrap_or_else(|| (0, types.size(ty)));
        let word = i64::from(WORD);
        if size < word || matches!(types.shape(ty), Shape::Scalar { .. }) {
            return;
        }
        if piece.is_value {
            pointees_at(start).iter().for_each(|view| add(slot, view, offset));
        } else if slot.is_none() && (size == word || piece.part.is_some() && size <= LARGEST_PIECE) {
            for at in (0..=size - word).step_by(WORD.into()) {
                pointees_at(start + at).iter().for_each(|view| add(Some(offset.wrapping_add(at)), view, 0));
            }
        }
    }
}
