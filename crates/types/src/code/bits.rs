//! Which bits of a memory access the code is after, which tells bit-fields in one byte apart.
//!
//! A read of a bit-field is a load, then shifts and a mask. A write is a load, a mask that keeps the other fields, and
//! a store to the same address.

use std::ops::Range;

use super::{Code, Operand, Operator, Step, low_bits};

/// How many instructions apart the parts of one access may be.
const REACH: usize = 12;

/// An operand that holds loaded bits.
#[derive(Clone, Copy)]
struct Holder {
    operand: Operand,
    /// How far to the right they have moved.
    shift: i32,
    /// Which are left, at their places in memory.
    bits: u64,
}

impl Holder {
    fn in_memory(self, bits: u64) -> u64 {
        let distance = self.shift.unsigned_abs();
        self.bits & if self.shift < 0 { bits.unbounded_shr(distance) } else { bits.unbounded_shl(distance) }
    }
}

impl Code {
    /// The bits that an instruction's access is for, if its neighbours in the block tell.
    pub fn bits_of(&self, index: usize, block: &Range<usize>) -> Option<u64> {
        let access = self.instructions[index].access?;
        let same = |other: usize| self.instructions[other].access.filter(|other| other.address == access.address);
        let mut before = (block.start.max(index.saturating_sub(REACH))..=index).rev();
        let load = before.find(|&other| same(other).is_some_and(|other| other.reads))?;
        let after = load..block.end.min(load + REACH + 1);
        let store = after.clone().find(|&other| same(other).is_some_and(|other| other.writes));
        let bits = self.follow(load..store.map_or(after.end, |store| store + 1), store.is_some())?;
        Some(bits & low_bits(u32::from(access.size) * 8)).filter(|&bits| bits != 0)
    }

    /// The bits that are changed if the word is stored again, and else those that are kept.
    fn follow(&self, from_load: Range<usize>, is_stored: bool) -> Option<u64> {
        let mut holders = vec![Holder { operand: Operand::Memory(0), shift: 0, bits: u64::MAX }];
        let mut found = None;
        for instruction in &self.instructions[from_load] {
            for step in self.steps(instruction) {
                let &Step::Set { to, operator, left, right, width } = step else { continue };
                let source = holders.iter().find(|holder| holder.operand == left).copied();
                holders.retain(|holder| holder.operand != Operand::Register(to));
                let Some(mut holder) = source else { continue };
                let within = |holder: Holder| holder.in_memory(low_bits(u32::from(width) * 8));
                match (operator, right) {
                    (Operator::Copy, _) => {}
                    (Operator::And, Operand::Constant(mask)) if !is_stored => {
                        return Some(holder.in_memory(mask.cast_unsigned()) & within(holder));
                    }
                    (Operator::And | Operator::Or, Operand::Constant(mask)) if is_stored && holder.shift == 0 => {
                        let changed = if operator == Operator::And { !mask } else { mask };
                        found = Some(changed.cast_unsigned() & within(holder));
                        continue;
                    }
                    (Operator::ShiftRight, Operand::Constant(count @ 0..64)) => holder.shift += count as i32,
                    (Operator::Multiply, Operand::Constant(factor)) if factor.count_ones() == 1 => {
                        holder.shift -= factor.trailing_zeros() as i32;
                    }
                    _ => continue,
                }
                holder = Holder { operand: Operand::Register(to), bits: within(holder), ..holder };
                found = if operator == Operator::Copy || is_stored { found } else { Some(holder.bits) };
                holders.push(holder);
            }
            holders.retain(|holder| holder.operand != Operand::Memory(0));
        }
        found
    }
}
