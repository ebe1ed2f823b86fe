//! `struct perf_branch_entry`: one of the last branches before a sample.

use crate::sample::Branches;
use crate::wire::ByteOrder;

/// One branch that the CPU took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Branch {
    /// The address of the branch instruction.
    pub from: u64,
    /// The address of its target.
    pub to: u64,
    /// What else the CPU noted.
    pub flags: BranchFlags,
}

/// A branch's bit-fields, laid out as on a little-endian machine whatever the producer was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BranchFlags(pub u64);

/// The bit-fields, in their declared order.
#[derive(Clone, Copy)]
enum Field {
    Mispredicted,
    Predicted,
    InTransaction,
    Abort,
    Cycles,
    Kind,
    Speculation,
    ExtendedKind,
    _Privilege,
    NotTaken,
}
const WIDTHS: [u32; 11] = [1, 1, 1, 1, 16, 4, 2, 4, 3, 1, 30];

const KINDS: [&str; 15] = [
    "",
    "COND",
    "UNCOND",
    "IND",
    "CALL",
    "IND_CALL",
    "RET",
    "SYSCALL",
    "SYSRET",
    "COND_CALL",
    "COND_RET",
    "ERET",
    "IRQ",
    "SERROR",
    "NO_TX",
];
const EXTENDED_KINDS: [&str; 8] =
    ["FAULT_ALGN", "FAULT_DATA", "FAULT_INST", "ARCH_1", "ARCH_2", "ARCH_3", "ARCH_4", "ARCH_5"];

impl BranchFlags {
    /// From the stored word. A big-endian compiler fills bit-fields from the top bit down.
    #[inline]
    fn new(word: u64, order: ByteOrder) -> Self {
        if !order.is_big_endian() {
            return Self(word);
        }
        let (mut flags, mut shift) = (0, 0);
        for width in WIDTHS {
            flags |= word << shift >> (u64::BITS - width) << shift;
            shift += width;
        }
        Self(flags)
    }

    #[inline]
    fn get(self, field: Field) -> u64 {
        self.0 >> WIDTHS[..field as usize].iter().sum::<u32>() & ((1 << WIDTHS[field as usize]) - 1)
    }

    /// Whether the CPU guessed wrong. Where it does not say, neither this nor [`Self::predicted`] holds.
    pub fn mispredicted(self) -> bool {
        self.get(Field::Mispredicted) != 0
    }

    /// Whether the CPU guessed right.
    pub fn predicted(self) -> bool {
        self.get(Field::Predicted) != 0
    }

    /// Whether the branch was inside a hardware transaction.
    pub fn in_transaction(self) -> bool {
        self.get(Field::InTransaction) != 0
    }

    /// Whether the branch is the abort of a transaction.
    pub fn aborted(self) -> bool {
        self.get(Field::Abort) != 0
    }

    /// Whether the branch fell through. Only decoders of hardware trace note those.
    pub fn not_taken(self) -> bool {
        self.get(Field::NotTaken) != 0
    }

    /// The cycles since the branch before, or 0 if they were not counted.
    pub fn cycles(self) -> u16 {
        self.get(Field::Cycles) as u16
    }

    /// The kind of instruction, as the kernel's `PERF_BR_*` names it; empty if unknown.
    pub fn kind(self) -> &'static str {
        let extended = || EXTENDED_KINDS.get(self.get(Field::ExtendedKind) as usize);
        KINDS.get(self.get(Field::Kind) as usize).or_else(extended).unwrap_or(&"")
    }

    /// Whether the branch ran speculatively, and on which path; empty if unknown.
    pub fn speculation(self) -> &'static str {
        ["", "SPEC_WRONG_PATH", "NON_SPEC_CORRECT_PATH", "SPEC_CORRECT_PATH"][self.get(Field::Speculation) as usize]
    }
}

impl<'a> Branches<'a> {
    /// The branches, newest first.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Branch> + ExactSizeIterator + Clone + use<'a> {
        let words = self.entries;
        let word = move |index| words.get(index).unwrap_or(0);
        (0..words.len() / 3).map(move |index| Branch {
            from: word(3 * index),
            to: word(3 * index + 1),
            flags: BranchFlags::new(word(3 * index + 2), words.order()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Cursor;

    fn only_branch(bytes: &[u8], big_endian: bool) -> Branch {
        let order = ByteOrder { swapped: big_endian != cfg!(target_endian = "big") };
        let entries = Cursor::new(bytes, order).words(3).unwrap();
        Branches { entries, ..Branches::default() }.iter().next().unwrap()
    }

    #[test]
    fn either_byte_order_gives_the_same_branch() {
        // Mispredicted, in a transaction, 0x123 cycles, an indirect call, on the wrong path.
        let little = [16, 32, 1 | 1 << 2 | 0x123 << 4 | 5 << 20 | 1 << 24].map(u64::to_le_bytes);
        let big = [16, 32, 1 << 63 | 1 << 61 | 0x123 << 44 | 5 << 40 | 1 << 38].map(u64::to_be_bytes);
        let branch = only_branch(big.as_flattened(), true);
        assert_eq!(branch, only_branch(little.as_flattened(), false));
        let Branch { from, to, flags } = branch;
        assert_eq!((from, to, flags.cycles()), (16, 32, 0x123));
        assert_eq!((flags.kind(), flags.speculation()), ("IND_CALL", "SPEC_WRONG_PATH"));
        assert!(flags.mispredicted() && flags.in_transaction() && !flags.predicted() && !flags.aborted());
    }

    #[test]
    fn the_last_kind_points_to_more() {
        assert_eq!(BranchFlags(15 << 20 | 1 << 26).kind(), "FAULT_DATA");
        assert_eq!(BranchFlags(15 << 20 | 15 << 26).kind(), "");
    }
}
