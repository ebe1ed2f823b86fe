//! The events that every kernel knows by number: hardware, cache and software events. Also the tool's own.

use perfx_data::Attr;
use perfx_data::attr::kind;

use super::Tool;

/// Other names for events, each with the name that recordings use.
pub const ALIASES: [(&str, &str); 7] = [
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("idle-cycles-frontend", "stalled-cycles-frontend"),
    ("idle-cycles-backend", "stalled-cycles-backend"),
    ("faults", "page-faults"),
    ("cs", "context-switches"),
    ("migrations", "cpu-migrations"),
];

pub const TOOLS: [(&str, Tool); 3] =
    [("duration_time", Tool::Duration), ("user_time", Tool::UserTime), ("system_time", Tool::SystemTime)];

const DESCRIPTIONS: [(&str, &str); 25] = [
    ("cycles", "Cycles in which the core ran, at whatever frequency"),
    ("instructions", "Instructions that completed"),
    ("cache-references", "Accesses to the last cache, on most CPUs"),
    ("cache-misses", "Those of cache-references that missed"),
    ("branches", "Branches that completed"),
    ("branch-misses", "Branches that were predicted wrongly"),
    ("bus-cycles", "Cycles of the bus"),
    ("stalled-cycles-frontend", "Cycles in which no instruction was ready to be issued"),
    ("stalled-cycles-backend", "Cycles in which issued instructions waited"),
    ("ref-cycles", "Cycles in which the core ran, at a fixed frequency"),
    ("cpu-clock", "Nanoseconds by a timer of the CPU"),
    ("task-clock", "Nanoseconds that a thread ran"),
    ("page-faults", "Page faults of every kind"),
    ("context-switches", "Times that a thread left a CPU"),
    ("cpu-migrations", "Times that a thread moved to another CPU"),
    ("minor-faults", "Page faults that needed no disk"),
    ("major-faults", "Page faults that waited for a disk"),
    ("alignment-faults", "Unaligned accesses that the kernel completed"),
    ("emulation-faults", "Instructions that the kernel emulated"),
    ("dummy", "Nothing: it only carries other records"),
    ("bpf-output", "What BPF programs write"),
    ("cgroup-switches", "Context switches between cgroups"),
    ("duration_time", "Nanoseconds on the wall's clock"),
    ("user_time", "Nanoseconds that the workload ran in user space"),
    ("system_time", "Nanoseconds that the workload ran in the kernel"),
];

/// What a generic event counts.
pub fn describe(name: &str) -> Option<String> {
    let alias = ALIASES.iter().find(|(alias, _)| *alias == name).map(|(_, usual)| format!("Another name for {usual}"));
    alias.or_else(|| DESCRIPTIONS.iter().find(|(known, _)| *known == name).map(|(_, text)| text.to_string()))
}

/// The spellings of each cache, operation and result, in the order of the kernel's numbers.
const CACHES: [&str; 7] = [
    "l1-dcache l1-d l1d l1-data",
    "l1-icache l1-i l1i l1-instruction",
    "llc l2",
    "dtlb d-tlb data-tlb",
    "itlb i-tlb instruction-tlb",
    "branch bpu btb bpc",
    "node",
];
const OPERATIONS: [&str; 3] =
    ["load loads read", "store stores write", "prefetch prefetches speculative-read speculative-load"];
const RESULTS: [&str; 2] = ["refs reference ops access", "misses miss"];

/// Whether a cache has an operation: code is never stored, and the TLB for code and the predictor are only read.
fn has_operation(cache: u64, operation: u64) -> bool {
    !matches!((cache, operation), (1, 1) | (4 | 5, 1..))
}

/// Every event of one of the generic kinds, with its usual name.
pub fn all(of_kind: u32) -> impl Iterator<Item = (String, Attr)> {
    let configs: Vec<u64> = match of_kind {
        kind::HARDWARE => (0..10).collect(),
        kind::SOFTWARE => (0..12).collect(),
        _ => (0..CACHES.len() as u64)
            .flat_map(|cache| (0..3).map(move |operation| (cache, operation)))
            .filter(|&(cache, operation)| has_operation(cache, operation))
            .flat_map(|(cache, operation)| [0, 1].map(|result| cache | operation << 8 | result << 16))
            .collect(),
    };
    configs
        .into_iter()
        .map(move |config| Attr { kind: of_kind, config, ..Attr::default() })
        .map(|attr| (attr.default_name(), attr))
}

/// The names that mean an event on every machine, whether or not it can count that event.
pub fn generic_names() -> impl Iterator<Item = String> {
    let usual = [kind::HARDWARE, kind::SOFTWARE, kind::HW_CACHE].into_iter().flat_map(all).map(|(name, _)| name);
    usual.chain(ALIASES.iter().map(|(alias, _)| *alias).chain(TOOLS.iter().map(|(name, _)| *name)).map(String::from))
}

/// The event with a name, in either letter case.
pub fn find(name: &str) -> Option<Attr> {
    let name = name.to_ascii_lowercase();
    let usual = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(&*name, |(_, usual)| usual);
    let named = all(kind::SOFTWARE).chain(all(kind::HARDWARE)).find(|(known, _)| known == usual);
    named
        .map(|(_, attr)| attr)
        .or_else(|| Some(Attr { kind: kind::HW_CACHE, config: cache_config(&name)?, ..Attr::default() }))
}

/// Reads `CACHE[-OPERATION][-RESULT]`.
fn cache_config(mut name: &str) -> Option<u64> {
    let mut take = |table: &[&str]| {
        let mut spellings =
            table.iter().zip(0u64..).flat_map(|(row, number)| row.split(' ').map(move |word| (word, number)));
        let (rest, number) = spellings.find_map(|(word, number)| match name.strip_prefix(word)? {
            "" => Some(("", number)),
            rest => Some((rest.strip_prefix('-')?, number)),
        })?;
        name = rest;
        Some(number)
    };
    let (cache, operation, result) = (take(&CACHES)?, take(&OPERATIONS).unwrap_or(0), take(&RESULTS).unwrap_or(0));
    (name.is_empty() && has_operation(cache, operation)).then_some(cache | operation << 8 | result << 16)
}

/// The number of a raw event: `r1a8` or `r0x1a8`.
pub fn raw_config(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_name_finds_its_event() {
        for (name, attr) in [kind::HARDWARE, kind::SOFTWARE, kind::HW_CACHE].into_iter().flat_map(all) {
            assert_eq!(find(&name), Some(attr), "{name}");
        }
        assert_eq!(find("l1d-miss"), find("L1-dcache-load-misses"));
        assert_eq!(find("iTLB-stores"), None);
    }
}
