//! Types that have a unit to themselves, and that other units name by a signature.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gimli::{DebugTypeSignature, DwarfPackage, UnitHeader};
use hashbrown::HashMap;

use super::unit::{Dwarf, Home, signature_of};
use super::{Entry, Reader, Unit};

/// The type units of one file, each opened when first needed.
pub(super) struct TypeUnits<'a> {
    home: Home,
    /// The position of each unit in `units`.
    positions: Mutex<HashMap<DebugTypeSignature, usize>>,
    units: boxcar::Vec<TypeUnit<'a>>,
    /// Packages have an index of their own, so their units are listed only when asked for.
    packages: Option<(Vec<DwarfPackage<Reader<'a>>>, Arc<Dwarf<'a>>)>,
}

struct TypeUnit<'a> {
    dwarf: Arc<Dwarf<'a>>,
    header: UnitHeader<Reader<'a>>,
    opened: OnceLock<Option<Box<Unit<'a>>>>,
}

impl<'a> TypeUnits<'a> {
    pub(super) fn new(parts: impl IntoIterator<Item = Arc<Dwarf<'a>>>, home: Home) -> Self {
        let units = Self { home, positions: Mutex::default(), units: boxcar::Vec::new(), packages: None };
        parts.into_iter().for_each(|dwarf| units.list(&dwarf));
        units
    }

    pub(super) fn packaged(packages: Vec<DwarfPackage<Reader<'a>>>, parent: &Arc<Dwarf<'a>>, home: Home) -> Self {
        Self { packages: Some((packages, parent.clone())), ..Self::new([], home) }
    }

    pub(super) fn entry(&self, signature: DebugTypeSignature) -> Option<Entry<'_, 'a>> {
        let position = || self.positions.lock().unwrap_or_else(PoisonError::into_inner).get(&signature).copied();
        let position = position().or_else(|| {
            let (packages, parent) = self.packages.as_ref()?;
            self.list(&Arc::new(packages.iter().find_map(|package| package.find_tu(signature, parent).ok()?)?));
            position()
        })?;
        let TypeUnit { dwarf, header, opened } = &self.units[position];
        let open = || Unit::open(dwarf.clone(), *header, dwarf.abbreviations(header).ok()?, self.home).map(Box::new);
        let unit = opened.get_or_init(open).as_deref()?;
        Some(Entry { unit, offset: unit.signature()?.1 })
    }

    fn list(&self, dwarf: &Arc<Dwarf<'a>>) {
        let mut positions = self.positions.lock().unwrap_or_else(PoisonError::into_inner);
        let mut before_dwarf_5 = dwarf.type_units();
        let headers = dwarf.units().map_while(Result::ok).chain(std::iter::from_fn(|| before_dwarf_5.next().ok()?));
        for header in headers {
            if let Some((signature, _)) = signature_of(&header) {
                let add = || self.units.push(TypeUnit { dwarf: dwarf.clone(), header, opened: OnceLock::new() });
                positions.entry(signature).or_insert_with(add);
            }
        }
    }
}
