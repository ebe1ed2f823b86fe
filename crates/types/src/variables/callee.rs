//! What a call tells its caller: the types of its arguments and of its result.

use gimli::{AttributeValue, constants as dw};
use perfx_binary::ElfAddress;

use super::location::{Anchor, Piece, each_listed, each_piece};
use crate::code::WORD;
use crate::entries::{Die, children};
use crate::types::{Shape, TypeId, Types, Views};

/// Functions that never return, for calls that DWARF does not describe.
const ENDINGS: [&str; 14] = [
    "abort",
    "exit",
    "_exit",
    "__assert_fail",
    "__stack_chk_fail",
    "__chk_fail",
    "longjmp",
    "__longjmp_chk",
    "_Unwind_Resume",
    "__cxa_throw",
    "__cxa_rethrow",
    "_ZSt9terminatev",
    "__clang_call_terminate",
    "pthread_exit",
];

#[derive(Default)]
pub struct Callee {
    pub never_returns: bool,
    /// What is in the two registers for results.
    pub results: [Views; 2],
    /// What it takes in registers, by their DWARF numbers.
    pub parameters: Vec<(u16, Views)>,
}

impl Callee {
    /// One of which only the symbol is known.
    pub fn named(symbol: &str) -> Self {
        let name = symbol.strip_suffix("@plt").unwrap_or(symbol);
        Self { never_returns: ENDINGS.contains(&name) || name.contains("__throw_"), ..Self::default() }
    }

    /// One that returns a type.
    pub fn returning(types: &Types<'_, '_>, result: TypeId, is_cxx: bool) -> Self {
        let word = i64::from(WORD);
        let results = match types.shape(result) {
            Shape::Pointer { .. } => [types.pointees_in(result, 0), Views::default()],
            // C++ returns a class with a destructor in memory, and GCC does not say which those are.
            Shape::Record(_) if !is_cxx && types.size(result) <= 2 * word && !types.has_float(result) => {
                [0, word].map(|offset| types.pointees_in(result, offset))
            }
            _ => Default::default(),
        };
        Self { results, ..Self::default() }
    }

    /// From a declaration, or a definition with its entry. Parameters are taken from where the function itself says
    /// they are, because optimisers change the conventions of local functions.
    pub fn read<'u, 'a>(types: &Types<'u, 'a>, die: &Die<'u, 'a>, entry: Option<ElfAddress>, is_cxx: bool) -> Self {
        let never_returns = die.inherited(types.units, dw::DW_AT_noreturn).is_some();
        // Rust merges instances that have the same code, and one of them describes all.
        if die.entry.unit.language() == Some(dw::DW_LANG_Rust) && die.name(types.units).contains('<') {
            return Self { never_returns, ..Self::default() };
        }
        let mut callee = Self { never_returns, ..Self::returning(types, types.type_of(die), is_cxx) };
        let Some(entry) = entry else { return callee };
        for parameter in children(die.entry, &[dw::DW_TAG_formal_parameter]) {
            let mut add = |piece: Piece| {
                if let (Anchor::Register(number), None, 0) = (piece.term.anchor, piece.term.slot, piece.term.offset) {
                    let views =
                        || types.pointees_in(types.type_of(&parameter), piece.part.map_or(0, |(start, _)| start));
                    callee
                        .parameters
                        .extend(piece.is_value.then(views).filter(|v| !v.is_empty()).map(|views| (number, views)));
                }
            };
            let unit = die.entry.unit;
            match parameter.value(dw::DW_AT_location) {
                Some(AttributeValue::Exprloc(expression)) => each_piece(unit, expression, None, add),
                Some(list) => {
                    each_listed(unit, list, |range, expression| {
                        if range.start == entry.0 {
                            each_piece(unit, expression, None, &mut add);
                        }
                    });
                }
                None => {}
            }
        }
        callee
    }
}
