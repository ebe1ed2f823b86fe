//! Which subprogram of a unit holds an address.
//!
//! Most of a C++ unit is classes, which a first walk jumps over, as it does over the insides of functions. Only
//! when that leaves an address without a function does a second walk look everywhere, for lambdas and the like.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{UnitOffset, constants};

use super::cursor::Cursor;
use super::range_map::RangeMap;
use super::unit::CodeAttributes;
use super::{Entry, Unit};
use crate::live_code::LiveCode;

#[derive(Default)]
pub(super) struct FunctionIndex {
    quick: OnceLock<Functions>,
    thorough: OnceLock<Functions>,
}

struct Functions {
    by_address: RangeMap<UnitOffset>,
    /// Whether the walk passed over some entries.
    jumped: bool,
}

impl FunctionIndex {
    pub(super) fn find(
        &self,
        unit: &Unit<'_>,
        skeleton: &Unit<'_>,
        live: &LiveCode,
        address: u64,
    ) -> Option<UnitOffset> {
        let quick = self.quick.get_or_init(|| Functions::read(unit, skeleton, live, true));
        quick.by_address.get(address).or_else(|| {
            let thorough =
                quick.jumped.then(|| self.thorough.get_or_init(|| Functions::read(unit, skeleton, live, false)));
            thorough?.by_address.get(address)
        })
    }
}

impl Functions {
    fn read(unit: &Unit<'_>, skeleton: &Unit<'_>, live: &LiveCode, may_jump: bool) -> Self {
        // gold gives a discarded function the offset that it had in its section, which can be any small address.
        // But the section as a whole gets 0, so the unit's own ranges tell, and live functions never overlap.
        let claimed = Some(skeleton.ranges(live)).filter(|ranges| !ranges.is_empty()).map(LiveCode::new);
        let live = claimed.as_ref().unwrap_or(live);
        let (mut found, mut jumped) = (Vec::new(), false);
        walk(unit, may_jump, &mut jumped, |range, offset| {
            if live.encloses(&range) {
                found.push((range, offset));
            }
        });
        found.sort_unstable_by_key(|(range, offset)| (range.start, *offset));
        found.dedup_by(|next, kept| next.0.start < kept.0.end);
        Self { by_address: RangeMap::new(found), jumped }
    }
}

fn walk(
    unit: &Unit<'_>,
    may_jump: bool,
    jumped: &mut bool,
    mut visit: impl FnMut(Range<u64>, UnitOffset),
) -> Option<()> {
    let mut cursor = Cursor::below(Entry { unit, offset: unit.raw.root_offset() })?;
    while let Some(head) = cursor.advance() {
        match head.abbreviation.tag() {
            constants::DW_TAG_subprogram if CodeAttributes::are_in(head.abbreviation) => {
                let mut code = CodeAttributes::default();
                let sibling = cursor.read(head, |attribute| code.note(attribute))?;
                code.each_range(unit, |range| visit(range, head.offset));
                *jumped |= may_jump && sibling.is_some_and(|sibling| cursor.jump(head, sibling));
            }
            constants::DW_TAG_namespace | constants::DW_TAG_module => cursor.enter(head)?,
            _ if may_jump => *jumped |= cursor.jump_or_enter(head)?,
            _ => cursor.enter(head)?,
        }
    }
    Some(())
}
