//! Which symbol covers an address.
//!
//! A [`Table`] is one sorted vector of small entries. Building it reads no names; the choice among the names of
//! one address is made when that address is looked up.

mod elf;
mod imports;
mod plt;

use std::borrow::Cow;
use std::sync::Arc;

use crate::file::string_at;
use crate::{ElfAddress, ElfFile};
pub(crate) use elf::{Contents, read_symbols};
pub(crate) use imports::Imports;
pub(crate) use plt::read_stubs;

/// A function or variable. Within an image, its start identifies it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// Its first byte.
    pub start: ElfAddress,
    /// How far it reaches. One that states no size reaches to the next.
    pub size: u64,
    /// Its name, still mangled, and without the version if that is the default one.
    pub name: Cow<'a, str>,
    /// Who can link to it.
    pub binding: Binding,
}

/// Who can link to a symbol; the most visible first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    /// Every file.
    Global,
    /// Every file, unless another defines the name too.
    Weak,
    /// Its own file only.
    Local,
    /// Nobody: there is no symbol, and the name is made up.
    Nameless,
}

/// What a name stands for; the better name for an address first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A function or variable.
    Plain,
    /// A function that is picked at load time. The address is that of the code that picks it.
    Indirect,
    /// A version that only old programs link to, or BSD's name for a string function.
    OldVersion,
    /// An assembler's or linker's label.
    Label,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    start: u64,
    /// Until the table is built, for an entry that is not `sized`: the most that it may reach.
    size: u32,
    /// An offset in the strings.
    name: u32,
    /// The last entry of the nearest earlier symbol that reaches past this start, or `NO_ENTRY`.
    outer: u32,
    /// Which of the table's strings.
    strings: u8,
    kind: Kind,
    binding: Binding,
    sized: bool,
}

const NO_ENTRY: u32 = u32::MAX;

/// How far a symbol reaches.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    Exactly(u64),
    /// To the next symbol, but no further than this.
    AtMost(u64),
}

impl Entry {
    pub(crate) fn new(start: u64, reach: Reach, name: u32, kind: Kind, binding: Binding) -> Self {
        let (Reach::Exactly(size) | Reach::AtMost(size)) = reach;
        let (size, sized) = (size.try_into().unwrap_or(u32::MAX), matches!(reach, Reach::Exactly(_)));
        Self { start, size, name, outer: NO_ENTRY, strings: 0, kind, binding, sized }
    }

    fn covers(&self, address: u64) -> bool {
        address.checked_sub(self.start).is_some_and(|within| within < u64::from(self.size))
    }
}

/// Names, each ended by NUL.
pub(crate) enum Strings {
    /// A section of a file, by its index.
    Elf(Arc<ElfFile>, usize),
    Owned(Arc<Vec<u8>>),
}

/// Adds a name to what will be [`Strings::Owned`], and returns its offset.
pub(crate) fn push_name(strings: &mut Vec<u8>, name: &[u8]) -> Option<u32> {
    let offset = strings.len().try_into().ok()?;
    strings.extend_from_slice(name);
    strings.push(0);
    Some(offset)
}

#[derive(Default)]
pub(crate) struct Table {
    /// Sorted by start. Entries with one start have one size.
    entries: Vec<Entry>,
    strings: Vec<Strings>,
}

impl Table {
    pub(crate) fn new(mut entries: Vec<Entry>, strings: Vec<Strings>) -> Self {
        entries.truncate(NO_ENTRY as usize);
        entries.sort_unstable_by_key(|entry| entry.start);
        let mut outer = NO_ENTRY;
        let mut first = 0;
        while let Some(&Entry { start, .. }) = entries.get(first) {
            let next = first + entries[first..].iter().take_while(|entry| entry.start == start).count();
            while let Some(ended) = entries.get(outer as usize).filter(|entry| !entry.covers(start)) {
                outer = ended.outer;
            }
            let gap = entries.get(next).and_then(|entry| (entry.start - start).try_into().ok()).unwrap_or(u32::MAX);
            let aliases = &mut entries[first..next];
            let largest = |sized| aliases.iter().filter(|entry| entry.sized == sized).map(|entry| entry.size).max();
            // A label inside a function does not split it.
            let size = largest(true).or(largest(false).filter(|_| outer == NO_ENTRY).map(|most| most.min(gap)));
            for entry in aliases {
                (entry.size, entry.outer) = (size.unwrap_or(0), outer);
            }
            (outer, first) = (next as u32 - 1, next);
        }
        Self { entries, strings }
    }

    /// The innermost symbol that covers an address, under its best name.
    pub(crate) fn symbol_at(&self, address: ElfAddress) -> Option<Symbol<'_>> {
        let mut index = self.entries.partition_point(|entry| entry.start <= address.0).checked_sub(1)?;
        while !self.entries.get(index)?.covers(address.0) {
            index = self.entries[index].outer as usize;
        }
        self.best(self.entries[..=index].chunk_by(|a, b| a.start == b.start).next_back()?)
    }

    /// The lowest start beyond an address.
    pub(crate) fn next_start(&self, address: ElfAddress) -> Option<u64> {
        self.entries.get(self.entries.partition_point(|entry| entry.start <= address.0)).map(|entry| entry.start)
    }

    /// Whether the size of the symbol that starts here is stated, and not a guess.
    pub(crate) fn is_sized(&self, start: ElfAddress) -> bool {
        self.starting_at(start).iter().any(|entry| entry.sized)
    }

    /// The name by which programs call the function that the code at `start` picks.
    pub(crate) fn indirect_at(&self, start: ElfAddress) -> Option<Symbol<'_>> {
        let aliases = self.starting_at(start).iter();
        let best = aliases.min_by_key(|entry| (entry.kind != Kind::Indirect, self.rank(entry)));
        best.map(|entry| self.symbol(entry))
    }

    /// Every name of one address, the best first.
    pub(crate) fn aliases(&self, start: ElfAddress) -> Vec<Cow<'_, str>> {
        let mut aliases: Vec<&Entry> = self.starting_at(start).iter().collect();
        aliases.sort_by_cached_key(|entry| self.rank(entry));
        let mut seen = foldhash::HashSet::default();
        let names = aliases.into_iter().map(|entry| self.name(entry));
        names.filter(|name| seen.insert(*name)).map(String::from_utf8_lossy).collect()
    }

    /// In address order, the symbols for which any name passes a test, each under its best name.
    pub(crate) fn symbols(&self, wanted: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = Symbol<'_>> {
        let groups = self.entries.chunk_by(|a, b| a.start == b.start).filter(|aliases| aliases[0].size > 0);
        let groups = groups.filter(move |aliases| aliases.iter().any(|entry| wanted(self.name(entry))));
        groups.filter_map(|aliases| self.best(aliases))
    }

    /// The lowest address with exactly this name, even that of a mere label.
    pub(crate) fn address_of(&self, name: &str) -> Option<u64> {
        self.entries.iter().find(|entry| self.name(entry) == name.as_bytes()).map(|entry| entry.start)
    }

    pub(crate) fn lowest_address(&self) -> Option<u64> {
        self.entries.first().map(|entry| entry.start)
    }

    fn starting_at(&self, start: ElfAddress) -> &[Entry] {
        let rest = &self.entries[self.entries.partition_point(|entry| entry.start < start.0)..];
        &rest[..rest.partition_point(|entry| entry.start == start.0)]
    }

    fn best(&self, aliases: &[Entry]) -> Option<Symbol<'_>> {
        let best = if let [only] = aliases { only } else { aliases.iter().min_by_key(|entry| self.rank(entry))? };
        Some(self.symbol(best))
    }

    /// Orders the names of one address: `free` before `cfree@GLIBC_2.2.5` and `__libc_free`, `lseek` before
    /// `lseek64`. It ends with the name itself, so folded functions do not depend on the order of the table.
    fn rank(&self, entry: &Entry) -> impl Ord + use<'_> {
        let name = self.name(entry);
        let is_old = name.contains(&b'@') || matches!(name, b"index" | b"rindex" | b"bcmp");
        let kind = if is_old { entry.kind.max(Kind::OldVersion) } else { entry.kind };
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        (!entry.sized, kind, underscores, entry.binding, name.len(), name)
    }

    fn symbol(&self, entry: &Entry) -> Symbol<'_> {
        let name = String::from_utf8_lossy(self.name(entry));
        Symbol { start: ElfAddress(entry.start), size: entry.size.into(), name, binding: entry.binding }
    }

    fn name(&self, entry: &Entry) -> &[u8] {
        let strings = match &self.strings[usize::from(entry.strings)] {
            Strings::Elf(file, index) => file.sections().get(*index).and_then(|section| file.section_data(section)),
            Strings::Owned(bytes) => Some(&bytes[..]),
        };
        let name = string_at(strings.unwrap_or_default(), entry.name);
        match memchr::memchr(b'@', name) {
            Some(at) if at > 0 && name[at..].starts_with(b"@@") => &name[..at],
            _ => name,
        }
    }
}
