//! The qualified name of a function or a type.
//!
//! Its linkage name is the best, but GCC gives none to functions that are local to a unit. Their names are built
//! from the scopes around their declarations, which are found by descending from the unit's first entry.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError};

use gimli::{UnitOffset, constants};
use hashbrown::HashMap;

use super::cursor::Cursor;
use super::sources::RawName;
use super::unit::Value;
use super::{Entry, Unit, Units};

/// Real chains have three links: an instance, its abstract origin, and its declaration.
const MAX_REFERENCES: usize = 16;
/// The most scopes that are looked at for one name, which bounds the work on entries that form cycles.
const MAX_SCOPES: usize = 256;
const UNKNOWN: &[u8] = b"[unknown]";

/// For each scope of a unit that was searched, its children.
#[derive(Default)]
pub(super) struct ScopeCache(Mutex<HashMap<UnitOffset, Arc<[UnitOffset]>>>);

/// What the chain of references from an entry says of it.
struct Declaration<'u, 'a> {
    /// The last link, which stands in the scopes that the source has it in.
    entry: Entry<'u, 'a>,
    tag: gimli::DwTag,
    /// Seldom needed, so not yet read.
    name: Option<(&'u Unit<'a>, Value<'a>)>,
    linkage_name: Option<&'a [u8]>,
}

pub(super) fn of<'a>(units: &Units<'a>, function: Entry<'_, 'a>) -> RawName<'a> {
    let declaration = Declaration::of(units, function, |found| found.linkage_name.is_some_and(is_mangled));
    // In C, a linkage name is an assembler label such as `__GI_memcpy`.
    if let Some(name) = declaration.linkage_name.filter(|name| is_mangled(name)) {
        return RawName { text: name.into(), mangled: true };
    }
    with_scopes(units, &declaration)
}

/// The name that the source has for an entry, whatever its linkage name.
pub(super) fn in_source<'a>(units: &Units<'a>, entry: Entry<'_, 'a>) -> RawName<'a> {
    with_scopes(units, &Declaration::of(units, entry, |_| false))
}

fn with_scopes<'u, 'a>(units: &'u Units<'a>, declaration: &Declaration<'u, 'a>) -> RawName<'a> {
    let name = declaration.name().or(declaration.linkage_name).unwrap_or(UNKNOWN);
    let mut parts = vec![name];
    let mut inner = declaration.entry;
    let mut budget = if has_scopes(inner.unit.language()) { MAX_SCOPES } else { 0 };
    'outwards: loop {
        for offset in scopes_around(inner, &mut budget).into_iter().rev() {
            let entry = Entry { offset, ..inner };
            let scope = Declaration::of(units, entry, |_| false);
            parts.extend(scope.scope_name(parts[parts.len() - 1]));
            if scope.entry != entry {
                inner = scope.entry;
                continue 'outwards;
            }
        }
        break;
    }
    parts.reverse();
    RawName {
        text: if let [only] = parts[..] { only.into() } else { Cow::Owned(parts.join(&b"::"[..])) },
        mangled: false,
    }
}

fn is_mangled(name: &[u8]) -> bool {
    name.starts_with(b"_Z") || name.starts_with(b"_R") && name.get(2).is_some_and(u8::is_ascii_uppercase)
}

/// Go's names are qualified as they stand.
fn has_scopes(language: Option<gimli::DwLang>) -> bool {
    use constants::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99, DW_LANG_Go};
    !language.is_some_and(|language| {
        [DW_LANG_C, DW_LANG_C89, DW_LANG_C99, DW_LANG_C11, DW_LANG_C17, DW_LANG_Go].contains(&language)
    })
}

impl<'u, 'a> Declaration<'u, 'a> {
    fn of(units: &'u Units<'a>, entry: Entry<'u, 'a>, is_enough: fn(&Self) -> bool) -> Self {
        let mut found = Self { entry, tag: constants::DW_TAG_null, name: None, linkage_name: None };
        for _ in 0..MAX_REFERENCES {
            let reference = found.read().filter(|_| !is_enough(&found));
            let Some(next) = reference.and_then(|reference| units.follow(found.entry.unit, reference)) else { break };
            found.entry = next;
        }
        found
    }

    /// Takes the names that are still missing from the current link, and returns its reference to the next.
    fn read(&mut self) -> Option<Value<'a>> {
        let unit = self.entry.unit;
        let mut entries = unit.raw.entries_raw(Some(self.entry.offset)).ok()?;
        let abbreviation = entries.read_abbreviation().ok()??;
        self.tag = abbreviation.tag();
        let mut next = None;
        for &spec in abbreviation.attributes() {
            let value = entries.read_attribute(spec).ok()?.raw_value();
            match spec.name() {
                constants::DW_AT_name => self.name = self.name.or(Some((unit, value))),
                constants::DW_AT_linkage_name | constants::DW_AT_MIPS_linkage_name => {
                    self.linkage_name = self.linkage_name.or_else(|| unit.text(value));
                }
                constants::DW_AT_abstract_origin | constants::DW_AT_specification | constants::DW_AT_signature => {
                    next = Some(value)
                }
                _ => {}
            }
        }
        next
    }

    fn name(&self) -> Option<&'a [u8]> {
        self.name.and_then(|(unit, value)| unit.text(value))
    }

    /// What this scope adds before the name of one of its members.
    fn scope_name(&self, member: &[u8]) -> Option<&'a [u8]> {
        let unnamed: &[u8] = match self.tag {
            constants::DW_TAG_namespace => b"(anonymous namespace)",
            constants::DW_TAG_class_type | constants::DW_TAG_structure_type if member.starts_with(b"operator()") => {
                b"{lambda}"
            }
            constants::DW_TAG_class_type
            | constants::DW_TAG_structure_type
            | constants::DW_TAG_union_type
            | constants::DW_TAG_enumeration_type => b"{unnamed type}",
            constants::DW_TAG_subprogram | constants::DW_TAG_module => return self.name(),
            _ => return None,
        };
        Some(self.name().unwrap_or(unnamed))
    }
}

/// The entries between the unit's first and this one, outermost first.
fn scopes_around(entry: Entry<'_, '_>, budget: &mut usize) -> Vec<UnitOffset> {
    let mut scopes = Vec::new();
    let mut parent = entry.unit.raw.root_offset();
    while let Some(rest) = budget.checked_sub(1) {
        *budget = rest;
        let children = children_of(Entry { offset: parent, ..entry });
        match children[..children.partition_point(|&child| child <= entry.offset)].last() {
            Some(&child) if child != entry.offset => parent = child,
            _ => break,
        }
        scopes.push(parent);
    }
    scopes
}

fn children_of(parent: Entry<'_, '_>) -> Arc<[UnitOffset]> {
    let mut known = parent.unit.scopes.0.lock().unwrap_or_else(PoisonError::into_inner);
    let read = || {
        let mut cursor = Cursor::below(parent);
        let next = || {
            let cursor = cursor.as_mut()?;
            let head = cursor.advance()?;
            cursor.skip(head).map(|()| head.offset)
        };
        std::iter::from_fn(next).collect()
    };
    known.entry(parent.offset).or_insert_with(read).clone()
}
