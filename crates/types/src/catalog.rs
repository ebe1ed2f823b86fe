//! What is outside functions, in any unit: the definitions of types, and global variables.
//!
//! This takes a pass over all units, made when it is first needed. Every thread that needs it joins in, and none
//! uses the thread pool, so the pass may start anywhere. Of equal entries the first unit's counts.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use gimli::{UnitOffset, constants as dw};
use perfx_binary::dwarf::{Cursor, Entry, Head, Unit, Units};

use crate::variables::{Anchor, address_of_global};

/// An entry that is found by the hash of a name.
#[derive(Clone, Copy)]
struct Named {
    unit: usize,
    offset: UnitOffset,
    /// A type's size and line. `None` if they differ between units: C lets each file have its own `struct state`.
    mark: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Hash)]
enum Space {
    Type,
    /// Variables without an address: they are in another file, or thread-local.
    Variable,
}

/// A variable with a fixed place.
#[derive(Clone, Copy)]
struct Global {
    /// Thread-local variables go by their offset in the file's block of them.
    place: (Anchor, i64),
    unit: usize,
    offset: UnitOffset,
}

#[derive(Default)]
struct Index {
    named: HashMap<u64, Named>,
    /// Once it is complete, in order of place.
    globals: Vec<Global>,
}

pub struct Catalog<'u, 'a> {
    units: &'u Units<'a>,
    /// The first unit that no thread has taken.
    next: AtomicUsize,
    scanned: Vec<OnceLock<()>>,
    growing: Mutex<Index>,
    complete: OnceLock<Index>,
    /// For units with functions that were hit: the globals inside classes and functions too.
    local: Mutex<HashMap<Entry<'u, 'a>, std::sync::Arc<[Global]>>>,
}

impl<'u, 'a> Catalog<'u, 'a> {
    pub fn new(units: &'u Units<'a>) -> Self {
        let scanned = (0..units.count()).map(|_| OnceLock::new()).collect();
        let (next, growing, complete, local) = Default::default();
        Self { units, next, scanned, growing, complete, local }
    }

    /// The one record with a qualified name.
    pub fn definition(&self, name: &str) -> Option<Entry<'u, 'a>> {
        self.find(Space::Type, name.as_bytes())
    }

    /// The declaration of the variable with a symbol.
    pub fn declaration(&self, symbol: &[u8]) -> Option<Entry<'u, 'a>> {
        self.find(Space::Variable, symbol)
    }

    fn find(&self, space: Space, name: &[u8]) -> Option<Entry<'u, 'a>> {
        let named = self.index().named.get(&hash(space, name)).filter(|named| named.mark.is_some())?;
        Some(Entry { unit: self.units.unit(named.unit)?, offset: named.offset })
    }

    /// The variables that start nearest before a place, each with that start. With a unit, they are its own, the
    /// hidden ones too.
    pub fn globals_before(&self, place: (Anchor, i64), unit: Option<&'u Unit<'a>>) -> Vec<(i64, Entry<'u, 'a>)> {
        let nearest = |globals: &[Global]| {
            let before = &globals[..globals.partition_point(|global| global.place <= place)];
            let start = before.last().map(|last| last.place).filter(|start| start.0 == place.0);
            let entry = |global: &Global| {
                Some(Entry { unit: unit.or_else(|| self.units.unit(global.unit))?, offset: global.offset })
            };
            let nearest = &before[before.partition_point(|global| Some(global.place) < start.or(Some(place)))..];
            nearest.iter().filter_map(|global| Some((global.place.1, entry(global)?))).collect()
        };
        let Some(unit) = unit else { return nearest(&self.index().globals) };
        let local = || self.local.lock().unwrap_or_else(PoisonError::into_inner);
        let known = local().get(&unit.root()).cloned();
        nearest(&known.unwrap_or_else(|| {
            let mut globals = Scan::of(self.units, unit, 0, false).globals;
            globals.sort_by_key(|global| global.place);
            local().entry(unit.root()).or_insert(globals.into()).clone()
        }))
    }

    fn index(&self) -> &Index {
        self.complete.get().unwrap_or_else(|| {
            let count = self.scanned.len();
            let untaken =
                std::iter::repeat_with(|| self.next.fetch_add(1, Ordering::Relaxed)).take_while(|&n| n < count);
            // The second round waits for the units that other threads have taken.
            for number in untaken.chain(0..count) {
                self.scanned[number].get_or_init(|| self.add(number));
            }
            self.complete.get_or_init(|| {
                let mut index = std::mem::take(&mut *self.growing.lock().unwrap_or_else(PoisonError::into_inner));
                index.globals.sort_by_key(|global| (global.place, global.unit));
                index
            })
        })
    }

    fn add(&self, number: usize) {
        let Some(scan) = self.units.glance(number, |unit| Scan::of(self.units, unit, number, true)) else { return };
        let mut index = self.growing.lock().unwrap_or_else(PoisonError::into_inner);
        index.globals.extend(scan.globals);
        for (hash, new) in scan.named {
            let old = index.named.entry(hash).or_insert(new);
            let mark = old.mark.filter(|_| old.mark == new.mark);
            *old = Named { mark, ..if new.unit < old.unit { new } else { *old } };
        }
    }
}

fn hash(space: Space, name: &[u8]) -> u64 {
    FixedState::default().hash_one((space, name))
}

/// The pass over one unit.
struct Scan<'u, 'a> {
    units: &'u Units<'a>,
    unit: &'u Unit<'a>,
    number: usize,
    /// Whether to jump over classes and functions, where the producer says how far.
    is_quick: bool,
    /// The names of the scopes that the cursor is in, each followed by `::`, and where each starts.
    prefix: Vec<u8>,
    scopes: Vec<usize>,
    found: Found,
}

#[derive(Default)]
struct Found {
    named: Vec<(u64, Named)>,
    globals: Vec<Global>,
}

impl<'u, 'a> Scan<'u, 'a> {
    fn of(units: &'u Units<'a>, unit: &'u Unit<'a>, number: usize, is_quick: bool) -> Found {
        let (prefix, scopes, found) = Default::default();
        let mut scan = Self { units, unit, number, is_quick, prefix, scopes, found };
        scan.run();
        scan.found
    }

    fn run(&mut self) -> Option<()> {
        // Rust describes each type in full in every unit.
        let wants_names = self.is_quick && self.unit.language() != Some(dw::DW_LANG_Rust);
        let mut cursor = Cursor::below(self.unit.root())?;
        while let Some(head) = cursor.advance() {
            if let Some(&start) = self.scopes.get(head.depth - 1) {
                self.prefix.truncate(start);
                self.scopes.truncate(head.depth - 1);
            }
            let is_named = wants_names && head.depth == self.scopes.len() + 1;
            match head.abbreviation.tag() {
                dw::DW_TAG_variable => self.variable(&mut cursor, head, is_named)?,
                dw::DW_TAG_namespace | dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type
                    if is_named =>
                {
                    self.scope(&mut cursor, head)?;
                }
                _ if self.is_quick => _ = cursor.jump_or_enter(head)?,
                _ => cursor.enter(head)?,
            }
        }
        Some(())
    }

    fn add(&mut self, hash: u64, head: Head<'_>, mark: (u64, u64)) {
        self.found.named.push((hash, Named { unit: self.number, offset: head.offset, mark: Some(mark) }));
    }

    fn scope(&mut self, cursor: &mut Cursor<'u, 'a>, head: Head<'_>) -> Option<()> {
        let (mut name, mut size, mut line, mut completes) = (None, None, 0, false);
        let sibling = cursor.read(head, |attribute| match attribute.name() {
            dw::DW_AT_name => name = Some(attribute.raw_value()),
            dw::DW_AT_byte_size => size = attribute.udata_value(),
            dw::DW_AT_decl_line => line = attribute.udata_value().unwrap_or(0),
            dw::DW_AT_specification => completes = true,
            _ => {}
        })?;
        let start = self.prefix.len();
        let name = name.filter(|_| head.abbreviation.has_children()).and_then(|name| self.unit.text(name));
        self.prefix.extend(name.unwrap_or_default());
        match size {
            Some(size) if completes => {
                let name = self.units.qualified_name(Entry { unit: self.unit, offset: head.offset });
                self.add(hash(Space::Type, name.as_bytes()), head, (size, line));
            }
            Some(size) if name.is_some() => self.add(hash(Space::Type, &self.prefix), head, (size, line)),
            _ => {}
        }
        self.prefix.extend(b"::");
        self.scopes.push(start);
        if let Some(sibling) = sibling.filter(|_| head.abbreviation.tag() != dw::DW_TAG_namespace) {
            cursor.jump(head, sibling);
        }
        Some(())
    }

    fn variable(&mut self, cursor: &mut Cursor<'u, 'a>, head: Head<'_>, is_named: bool) -> Option<()> {
        let (mut location, mut symbol, mut is_external) = (None, None, false);
        cursor.read(head, |attribute| match attribute.name() {
            dw::DW_AT_location => location = Some(attribute.value()),
            dw::DW_AT_name => symbol = symbol.or(Some(attribute.raw_value())),
            dw::DW_AT_linkage_name => symbol = Some(attribute.raw_value()),
            dw::DW_AT_external => is_external = true,
            _ => {}
        })?;
        let place = location.and_then(|location| address_of_global(self.unit, location.exprloc_value()?));
        self.found.globals.extend(place.map(|place| Global { place, unit: self.number, offset: head.offset }));
        if let Some(symbol) = symbol.filter(|_| is_named && !matches!(place, Some((Anchor::Image, _)))) {
            // Static variables of one name are not one variable.
            let mark = (0, if is_external { 0 } else { self.number as u64 + 1 });
            self.add(hash(Space::Variable, self.unit.text(symbol)?), head, mark);
        }
        Some(())
    }
}
