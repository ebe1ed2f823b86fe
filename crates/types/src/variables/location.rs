//! DWARF locations, as far as they are a register or an address plus a constant, with at most one load on the way.

use std::ops::Range;

use gimli::{Expression, Operation, RawLocListEntry};
use perfx_binary::dwarf::{Reader, Unit};

use crate::entries::Value;

/// What a location counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Anchor {
    /// By its DWARF number.
    Register(u16),
    /// The canonical frame address.
    Frame,
    /// ELF address 0.
    Image,
    /// The start of the file's thread-local variables.
    Thread,
}

/// The number `anchor + offset`, or with a slot `*(anchor + slot) + offset`.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub anchor: Anchor,
    pub slot: Option<i64>,
    pub offset: i64,
}

/// Where a variable is, or a part of it.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub term: Term,
    /// Whether the term is the piece itself, and not its address.
    pub is_value: bool,
    /// Unless it is the whole variable: its offset in it, and its size.
    pub part: Option<(i64, i64)>,
}

/// The top of the stack of an expression.
#[derive(Clone, Copy, Default)]
struct Stack {
    term: Option<Term>,
    /// Above the term.
    constant: Option<i64>,
    is_value: bool,
    is_too_hard: bool,
}

impl Stack {
    fn apply(self, operation: Operation<Reader<'_>>, unit: &Unit<'_>, frame_base: Option<Term>) -> Option<Self> {
        let at = |anchor, offset| Self { term: Some(Term { anchor, slot: None, offset }), ..Self::default() };
        let plus = |term: Term, more: i64| {
            Some(Self { term: Some(Term { offset: term.offset.checked_add(more)?, ..term }), ..Self::default() })
        };
        let constant = |constant: u64| Some(Self { constant: Some(constant.cast_signed()), ..self });
        let indexed = |index| unit.as_gimli().address(index).ok();
        match (operation, self.term, self.constant) {
            (Operation::Register { register }, None, None) => {
                Some(Self { is_value: true, ..at(Anchor::Register(register.0), 0) })
            }
            (Operation::RegisterOffset { register, offset, .. }, None, None) => {
                Some(at(Anchor::Register(register.0), offset))
            }
            (Operation::FrameOffset { offset }, None, None) => plus(frame_base?, offset),
            (Operation::CallFrameCFA, None, None) => Some(at(Anchor::Frame, 0)),
            (Operation::Address { address }, None, None) => Some(at(Anchor::Image, address.cast_signed())),
            (Operation::AddressIndex { index }, None, None) => Some(at(Anchor::Image, indexed(index)?.cast_signed())),
            (Operation::UnsignedConstant { value }, _, None) => constant(value),
            (Operation::SignedConstant { value }, _, None) => constant(value.cast_unsigned()),
            (Operation::ConstantIndex { index }, _, None) => constant(indexed(index)?),
            (Operation::TLS, None, Some(offset))
            | (Operation::TLS, Some(Term { anchor: Anchor::Image, offset, .. }), None) => {
                Some(at(Anchor::Thread, offset))
            }
            (Operation::PlusConstant { value }, Some(term), None) => plus(term, value.cast_signed()),
            (Operation::Plus, Some(term), Some(more)) => plus(term, more),
            (Operation::Minus, Some(term), Some(less)) => plus(term, less.checked_neg()?),
            (Operation::Deref { size: 8, .. }, Some(term @ Term { slot: None, .. }), None) => {
                plus(Term { slot: Some(term.offset), offset: 0, ..term }, 0)
            }
            (Operation::StackValue, Some(_), None) => Some(Self { is_value: true, ..self }),
            (Operation::Uninitialized | Operation::Nop, ..) => Some(self),
            _ => None,
        }
    }

    fn piece(self, part: Option<(i64, i64)>) -> Option<Piece> {
        let term = self.term.filter(|_| self.constant.is_none() && !self.is_too_hard)?;
        Some(Piece { term, is_value: self.is_value, part })
    }
}

/// Visits the pieces of a location that can be understood.
pub fn each_piece<'a>(
    unit: &Unit<'a>,
    expression: Expression<Reader<'a>>,
    frame_base: Option<Term>,
    mut visit: impl FnMut(Piece),
) {
    let (mut operations, mut stack, mut start) =
        (expression.operations(unit.as_gimli().encoding()), Stack::default(), 0);
    loop {
        match operations.next() {
            Ok(Some(Operation::Piece { size_in_bits, .. })) => {
                let size = i64::from(size_in_bits as u32);
                let is_in_bytes = start % 8 == 0 && size % 8 == 0;
                stack.piece(Some((start / 8, size / 8))).filter(|_| is_in_bytes).map(&mut visit);
                (stack, start) = (Stack::default(), start.saturating_add(size));
            }
            Ok(Some(_)) if stack.is_too_hard => {}
            Ok(Some(operation)) => {
                stack = stack.apply(operation, unit, frame_base).unwrap_or(Stack { is_too_hard: true, ..stack });
            }
            Ok(None) => return stack.piece(None).into_iter().for_each(visit),
            Err(_) => return,
        }
    }
}

/// The term of an expression that is not in pieces.
pub fn whole<'a>(unit: &Unit<'a>, expression: Expression<Reader<'a>>) -> Option<Piece> {
    let mut whole = None;
    each_piece(unit, expression, None, |piece| whole = Some(piece).filter(|piece| piece.part.is_none()));
    whole
}

/// Where a global or thread-local variable is.
pub fn address_of_global<'a>(unit: &Unit<'a>, expression: Expression<Reader<'a>>) -> Option<(Anchor, i64)> {
    let term = whole(unit, expression).filter(|piece| !piece.is_value && piece.term.slot.is_none())?.term;
    match (term.anchor, term.offset) {
        // Linkers give these to what they discard.
        (Anchor::Image | Anchor::Thread, -2 | -1) | (Anchor::Image, 0) => None,
        (Anchor::Image | Anchor::Thread, _) => Some((term.anchor, term.offset)),
        _ => None,
    }
}

/// Visits the entries of a location list, empty ones too: GCC uses those for a variable that lives between two
/// instructions, such as the parameter of an inlined function.
pub fn each_listed<'a>(
    unit: &Unit<'a>,
    list: Value<'a>,
    mut visit: impl FnMut(Range<u64>, Expression<Reader<'a>>),
) -> Option<()> {
    let mut entries = unit.as_gimli().attr_locations(list).ok()??;
    while let Some(mut entry) = entries.next_raw().ok()? {
        // gimli drops empty entries, so they pass through it one byte long.
        let is_empty = match &mut entry {
            RawLocListEntry::OffsetPair { begin, end, .. }
            | RawLocListEntry::AddressOrOffsetPair { begin, end, .. }
            | RawLocListEntry::StartEnd { begin, end, .. }
                if begin == end =>
            {
                *end = end.wrapping_add(1);
                true
            }
            RawLocListEntry::StartLength { length: length @ 0, .. }
            | RawLocListEntry::StartxLength { length: length @ 0, .. } => {
                *length = 1;
                true
            }
            _ => false,
        };
        if let Some(gimli::LocationListEntry { range, data }) = entries.convert_raw(entry).ok()? {
            visit(range.begin..if is_empty { range.begin } else { range.end }, data);
        }
    }
    Some(())
}
