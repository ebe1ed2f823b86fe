//! What the functions of one image share: its types, its globals, and what its functions take and return.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use foldhash::HashMap;
use perfx_binary::dwarf::{Entry, Unit, Units};
use perfx_binary::{ElfAddress, ElfFile, Got, Image, Slot};

use crate::Field;
use crate::code::{Code, Flow, Instruction, Machine, Origin, Target};
use crate::entries::Die;
use crate::flow::{Base, is_cxx};
use crate::types::{Extent, Probe, Types, View};
use crate::variables::{Anchor, Callee, ranges_of};

/// A function of more bytes is not analysed. The largest that compilers make of real code have a tenth of it.
const LARGEST_FUNCTION: u64 = 4 << 20;
/// A program whose addresses start below this is moved when it is loaded.
const LOWEST_FIXED_ADDRESS: u64 = 0x10000;

pub struct Program<'u, 'a> {
    pub image: &'u Image,
    machine: &'static Machine,
    pub types: Types<'u, 'a>,
    got: Got<'u>,
    /// Where its thread-local variables start, from the thread pointer. A library's are taken to be there too.
    pub thread_block: i64,
    /// Its addresses, if it is not moved, so that its code can have them as plain numbers.
    fixed: Range<u64>,
    /// By offset. GCC's DWARF has none for them on arm64, and a wrong one in split files.
    thread_symbols: OnceLock<BTreeMap<u64, &'u [u8]>>,
    callees: RwLock<HashMap<ElfAddress, Option<CalleeAt>>>,
}

/// What is known of the function at an address.
#[derive(Clone)]
enum CalleeAt {
    /// DWARF has its definition.
    Defined(Arc<Callee>),
    /// It has only a symbol, so the caller's declaration of it says more.
    Named(Arc<Callee>),
}

impl<'u, 'a> Program<'u, 'a> {
    pub fn new(
        image: &'u Image,
        file: &'u ElfFile,
        machine: &'static Machine,
        units: &'u Units<'a>,
        layouts: bool,
    ) -> Self {
        let start = file.segments().iter().map(|segment| segment.address.0).min().unwrap_or(0);
        let end = file.segments().iter().map(|segment| segment.address.0.saturating_add(segment.size)).max();
        let fixed = start..end.filter(|_| start >= LOWEST_FIXED_ADDRESS).unwrap_or(start);
        let (types, got) = (Types::new(units, layouts), Got::read(file));
        Self {
            image,
            machine,
            types,
            thread_block: got.thread_block(),
            got,
            fixed,
            thread_symbols: OnceLock::new(),
            callees: RwLock::default(),
        }
    }

    /// The instructions in some ranges.
    pub fn lift(&self, ranges: &[Range<u64>]) -> Option<Code> {
        let (mut code, mut sorted, mut end, mut room) = (Code::new(self.machine), ranges.to_vec(), 0, LARGEST_FUNCTION);
        sorted.sort_unstable_by_key(|range| range.start);
        for range in sorted {
            let (start, size) = (ElfAddress(range.start), range.end - range.start);
            room = room.checked_sub(size).filter(|_| range.start >= end)?;
            code.lift(&self.image.code(start, size)?, start);
            end = range.end;
        }
        Some(code)
    }

    /// What a constant in an instruction counts from.
    pub fn base_of(&self, constant: i64) -> Base {
        if self.fixed.contains(&constant.cast_unsigned()) { Base::Image } else { Base::Number }
    }

    pub fn slot(&self, address: ElfAddress) -> Option<Slot<'u>> {
        self.got.slot(address)
    }

    /// The function that an instruction calls, if it names one. `origin` is the one that DWARF has for the call.
    pub fn callee(
        &self,
        call: &Instruction,
        origin: Option<Entry<'u, 'a>>,
        caller: Option<&Unit<'a>>,
    ) -> Option<Arc<Callee>> {
        let table = call.access.map(|access| access.address).filter(|address| address.origin == Origin::Image);
        let slot = table.and_then(|table| self.slot(ElfAddress(table.displacement.cast_unsigned())));
        let address = match (call.flow, slot) {
            (Flow::Call(Target::Direct(address)), _) | (_, Some(Slot::Address(address))) => Some(address),
            _ => None,
        };
        let at_address = address.and_then(|address| self.callee_at(address));
        let declared = || Some(Arc::new(Callee::read(&self.types, &Die::read(origin?)?, None, is_cxx(caller))));
        match (at_address, slot) {
            (Some(CalleeAt::Defined(callee)), _) => Some(callee),
            (_, Some(Slot::Import(symbol))) => {
                declared().or_else(|| Some(Callee::named(&String::from_utf8_lossy(symbol)).into()))
            }
            (Some(CalleeAt::Named(callee)), _) => declared().or(Some(callee)),
            (None, _) => declared(),
        }
    }

    fn callee_at(&self, address: ElfAddress) -> Option<CalleeAt> {
        if let Some(known) = self.callees.read().unwrap_or_else(PoisonError::into_inner).get(&address) {
            return known.clone();
        }
        let die = self.types.units.function_at(address).and_then(Die::read);
        let die = die.filter(|die| ranges_of(die).first().is_some_and(|first| first.start == address.0));
        let defined = die.map(|die| Callee::read(&self.types, &die, Some(address), is_cxx(Some(die.entry.unit))));
        let named = || Some(CalleeAt::Named(Callee::named(&self.image.symbol_at(address)?.name).into()));
        let callee = defined.map(|callee| CalleeAt::Defined(callee.into())).or_else(named);
        self.callees.write().unwrap_or_else(PoisonError::into_inner).insert(address, callee.clone());
        callee
    }

    /// The variable that a place is in, or that an index walks along from there. The static variables of functions
    /// are looked for in `unit`.
    pub fn global(&self, (anchor, offset): (Anchor, i64), stride: u32, unit: Option<&'u Unit<'a>>) -> Option<View> {
        let around = |offset: i64, unit| {
            self.types.catalog.globals_before((anchor, offset), unit).into_iter().find_map(|(start, entry)| {
                let view = self.variable(entry)?.moved(offset.checked_sub(start)?, stride)?;
                self.types.stays_inside(view).then_some(view)
            })
        };
        let find = |offset: i64| {
            around(offset, None).or_else(|| {
                let (start, symbol) = self.symbol_before(anchor, offset.cast_unsigned())?;
                let named = || self.import(&symbol)?.moved(offset.checked_sub(start.cast_signed())?, stride);
                unit.and_then(|unit| around(offset, Some(unit)))
                    .or_else(|| named().filter(|&view| self.types.stays_inside(view)))
            })
        };
        let next = || find(offset.wrapping_add(stride.into())).filter(|view| view.offset.unsigned_abs() < stride);
        // `table[i - 1]` starts just before its variable, so the end of another array is in doubt.
        match (find(offset), if stride == 0 { None } else { next() }) {
            (Some(here), Some(next)) if here.offset > next.offset => None,
            (Some(here), _) if stride != 0 && self.types.is_in_tail(here) => None,
            (here, next) => here.or(next),
        }
    }

    /// The start and the name of the symbol that a place may be in.
    fn symbol_before(&self, anchor: Anchor, offset: u64) -> Option<(u64, Vec<u8>)> {
        if anchor == Anchor::Image {
            let symbol = self.image.data_symbol_at(ElfAddress(offset))?;
            return Some((symbol.start.0, symbol.name.as_bytes().into()));
        }
        let read = || self.image.debug_file().into_iter().flat_map(|file| file.thread_variables()).collect();
        let (&start, &name) = self.thread_symbols.get_or_init(read).range(..=offset).next_back()?;
        Some((start, name.into()))
    }

    fn variable(&self, entry: Entry<'u, 'a>) -> Option<View> {
        Some(View::new(self.types.type_of(&Die::read(entry)?), Extent::One))
    }

    /// The variable with a symbol, where DWARF gives it no address.
    pub fn import(&self, symbol: &[u8]) -> Option<View> {
        self.variable(self.types.catalog.declaration(symbol)?)
    }

    /// The part of a global variable that has a byte.
    pub fn field_at(&self, address: ElfAddress) -> Option<Field> {
        let view = self.global((Anchor::Image, address.0.cast_signed()), 0, None)?;
        Some(self.types.field(&self.types.fit(view, Probe::default())?))
    }
}
