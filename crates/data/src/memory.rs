//! What a memory sample says of its access: `union perf_mem_data_src` and `union perf_sample_weight`.
//!
//! The kernel declares both so that their value as one word is the same in either byte order. The words for each
//! part are perf's, since scripts match on them.

use std::fmt::{self, Display, Formatter};

use crate::{Attr, SampleType};

/// Where the data of an access came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DataSource(pub u64);

/// The parts of a [`DataSource`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Load, store, prefetch or execution.
    Operation,
    /// The cache or memory that had the data, or missed it.
    Level,
    /// What other caches answered.
    Snoop,
    /// Where the address was translated.
    Tlb,
    /// Whether the access was locked.
    Lock,
    /// What a load had to wait for.
    Blocked,
}

const UNKNOWN: &str = "N/A";

/// By bit, behind those for "unknown", "hit" and "miss". Newer kernels give a number instead.
const LEVEL_BITS: [&str; 11] = [
    "L1",
    "LFB/MAB",
    "L2",
    "L3",
    "Local RAM",
    "Remote RAM (1 hop)",
    "Remote RAM (2 hops)",
    "Remote Cache (1 hop)",
    "Remote Cache (2 hops)",
    "I/O",
    "Uncached",
];
/// By number, from 1.
const LEVELS: [&str; 14] = [
    "L1",
    "L2",
    "L3",
    "L4",
    "L2 MHB",
    "Memory-side Cache",
    "L0",
    "Uncached",
    "CXL",
    "I/O",
    "Any cache",
    "LFB/MAB",
    "RAM",
    "PMEM",
];
const HOPS: [&str; 5] = ["", "core, same node ", "node, same socket ", "socket, same board ", "board "];

impl DataSource {
    fn bits(self, shift: u32, width: u32) -> usize {
        (self.0 >> shift & ((1 << width) - 1)) as usize
    }

    /// The source with every other part cleared, so that samples can be grouped by one.
    pub fn only(self, part: Part) -> Self {
        let mask = match part {
            Part::Operation => 0x1f,
            Part::Level => 0x3fff << 5 | 0x1f << 33 | 7 << 43,
            Part::Snoop => 0x1f << 19 | 3 << 38,
            Part::Tlb => 0x7f << 26,
            Part::Lock => 3 << 24,
            Part::Blocked => 7 << 40,
        };
        Self(self.0 & mask)
    }

    /// One part in words.
    pub fn text(self, part: Part) -> impl Display {
        PartText(self, part)
    }

    fn write_level(self, out: &mut Formatter) -> fmt::Result {
        let outcome = first_set(self.bits(6, 2), &["hit", "miss"]).unwrap_or("");
        if let Some(level) = LEVELS.get(self.bits(33, 4).wrapping_sub(1)) {
            let remote = if self.bits(37, 1) != 0 { "Remote " } else { "" };
            return write!(out, "{remote}{}{level} {outcome}", HOPS.get(self.bits(43, 3)).unwrap_or(&""));
        }
        let levels = self.bits(8, 11);
        write_set(levels, &LEVEL_BITS, out)?;
        if levels == 0 { Ok(()) } else { write!(out, " {outcome}") }
    }
}

struct PartText(DataSource, Part);

impl Display for PartText {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let source = self.0;
        let first = |bits, names| first_set(bits, names).unwrap_or("No");
        match self.1 {
            Part::Operation => out.write_str(first(source.bits(0, 5), &[UNKNOWN, "LOAD", "STORE", "PFETCH", "EXEC"])),
            Part::Level => source.write_level(out),
            Part::Snoop => {
                let names = [UNKNOWN, "None", "Hit", "Miss", "HitM", "Fwd", "Peer"];
                write_set(source.bits(19, 5) | source.bits(38, 2) << 5, &names, out)
            }
            Part::Tlb => {
                write_set(
                    source.bits(26, 1) | source.bits(29, 4) << 1,
                    &[UNKNOWN, "L1", "L2", "Walker", "Fault"],
                    out,
                )?;
                out.write_str(["", " hit", " miss", " hit miss"][source.bits(27, 2)])
            }
            Part::Lock => out.write_str(first(source.bits(24, 2), &[UNKNOWN, "Yes"])),
            Part::Blocked => out.write_str(match source.bits(40, 3) {
                2 => " Data",
                4 => " Addr",
                6 => " Data Addr",
                _ => " N/A",
            }),
        }
    }
}

/// Every part, as `script` shows them.
impl Display for DataSource {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        use Part::*;
        let parts = [("OP", Operation), ("LVL", Level), ("SNP", Snoop), ("TLB", Tlb), ("LCK", Lock), ("BLK", Blocked)];
        parts.into_iter().try_for_each(|(label, part)| write!(out, "|{label} {}", self.text(part)))
    }
}

fn first_set(bits: usize, names: &[&'static str]) -> Option<&'static str> {
    names.get(bits.trailing_zeros() as usize).copied()
}

fn write_set(bits: usize, names: &[&str], out: &mut Formatter) -> fmt::Result {
    let mut set = names.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 != 0).map(|(_, name)| name);
    out.write_str(set.next().unwrap_or(&UNKNOWN))?;
    set.try_for_each(|name| write!(out, " or {name}"))
}

/// The bytes in a page, or 0 if that is not known. It is shown with a unit, as in `4K`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageSize(pub u64);

impl Display for PageSize {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Some(unit) = self.0.checked_ilog2().map(|bits| (bits / 10).min(3)) else { return out.write_str(UNKNOWN) };
        write!(out, "{}{}", self.0 >> (10 * unit), ['B', 'K', 'M', 'G'][unit as usize])
    }
}

/// What an access or instruction cost, in the CPU's own units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Weight {
    /// The first weight: for a load, the cycles until its data came.
    pub access: u64,
    /// The second: the cycles that the whole instruction took.
    pub instruction: u16,
    /// The third: the cycles until it retired on x86, or in one stage of the pipeline on POWER.
    pub stage: u16,
}

impl Weight {
    /// From [`Tail::weight`](crate::sample::Tail::weight) of a sample of this event.
    #[inline]
    pub fn new(word: u64, attr: &Attr) -> Self {
        if attr.sample_type.contains(SampleType::WEIGHT_STRUCT) {
            Self { access: word & 0xffff_ffff, instruction: (word >> 32) as u16, stage: (word >> 48) as u16 }
        } else {
            Self { access: word, ..Self::default() }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_read_as_in_perf() {
        assert_eq!(DataSource(0).to_string(), "|OP No|LVL N/A|SNP N/A|TLB N/A|LCK No|BLK  N/A");
        assert_eq!(
            DataSource(0x2_6810_0142).to_string(),
            "|OP LOAD|LVL L1 hit|SNP None|TLB L1 or L2 hit|LCK No|BLK  N/A"
        );
        let cases = [
            (0x1026_0000_0040, Part::Level, "Remote node, same socket L3 hit"),
            (0x1e_0000_0580, Part::Level, "L1 or L2 miss"),
            (0x40_0020_0000, Part::Snoop, "Hit or Fwd"),
            (0x1000_0000, Part::Tlb, "N/A miss"),
            (0x200_0000, Part::Lock, "Yes"),
            (0x600_0000_0000, Part::Blocked, " Data Addr"),
        ];
        for (word, part, text) in cases {
            assert_eq!(DataSource(word).text(part).to_string(), text);
            assert_eq!(DataSource(word | 4).only(part), DataSource(word));
        }
    }

    #[test]
    fn only_the_struct_has_three_weights() {
        let weight = |sample_type| Weight::new(5 << 48 | 4 << 32 | 3, &Attr { sample_type, ..Attr::default() });
        assert_eq!(weight(SampleType::WEIGHT_STRUCT), Weight { access: 3, instruction: 4, stage: 5 });
        assert_eq!(weight(SampleType::WEIGHT).access, 5 << 48 | 4 << 32 | 3);
    }
}
