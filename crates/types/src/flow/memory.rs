//! What is at an address: a variable in the frame, a global, or what the pointer's own views say.

use perfx_binary::{ElfAddress, Slot};

use super::Function;
use super::state::State;
use super::value::{Base, Value};
use crate::Reason;
use crate::code::{Origin, WORD};
use crate::entries::Die;
use crate::types::{Extent, Fit, Probe, Shape, View, Views};
use crate::variables::{Anchor, Fact};

/// Where x86-64 keeps the stack canary, from the thread pointer.
const CANARY: i64 = 0x28;

impl Function<'_, '_, '_> {
    /// The facts that hold at an instruction.
    fn facts_at(&self, index: usize) -> impl Iterator<Item = &Fact> {
        let address = self.code.instructions[index].address;
        let live = self.live[self.graph.block_of(index)].iter().map(|&fact| &self.variables.facts[fact as usize]);
        live.filter(move |fact| fact.range.contains(&address.0))
    }

    fn is_in_scope(&self, fact: &Fact, index: usize) -> bool {
        self.variables.scopes[fact.scope].holds(self.code.instructions[index].address)
    }

    /// Where in the frame an anchor points, if it does.
    pub(super) fn frame_offset(&self, state: &State, anchor: Anchor) -> Option<i64> {
        if anchor == Anchor::Frame { Some(0) } else { state[self.register_of(anchor)?].exactly(Base::Frame) }
    }

    /// The objects around a place in the frame. Blocks share their slots, so only those in scope count.
    fn in_frame(&self, index: usize, state: &State, offset: i64, stride: u32) -> impl Iterator<Item = View> {
        let types = &self.program.types;
        self.facts_at(index).filter(|fact| fact.slot.is_none()).filter_map(move |fact| {
            let view = fact.view.moved(offset.wrapping_sub(self.frame_offset(state, fact.anchor)?), stride)?;
            let view = View { extent: Extent::One, ..view };
            (view.offset >= 0 && types.stays_inside(view) && self.is_in_scope(fact, index)).then_some(view)
        })
    }

    /// How many bytes a variable has from a place in the frame to its end.
    pub(super) fn room_at(&self, index: usize, state: &State, offset: i64) -> Option<i64> {
        self.in_frame(index, state, offset, 0)
            .map(|view| self.program.types.size(view.ty) - i64::from(view.offset))
            .max()
    }

    /// A pointer's own views, and those of the variables that it is known to point into.
    pub(super) fn views_of(&self, index: Option<usize>, state: &State, value: &Value) -> Views {
        let add = |views, view| self.add_view(views, view);
        let global = |anchor, offset| {
            let find = || self.program.global((anchor, offset), value.stride, self.unit);
            (*self.globals.borrow_mut().entry(((anchor, offset), value.stride)).or_insert_with(find)).into_iter()
        };
        match (value.base, index) {
            (Base::Frame, Some(index)) => {
                self.in_frame(index, state, value.offset, value.stride).fold(value.views, add)
            }
            (Base::Image, _) => global(Anchor::Image, value.offset).fold(value.views, add),
            (Base::Thread, _) => {
                global(Anchor::Thread, value.offset.wrapping_sub(self.program.thread_block)).fold(value.views, add)
            }
            _ => value.views,
        }
    }

    /// The views that an access fits, without those that others explain.
    fn fits(&self, views: Views, probe: Probe) -> Vec<Fit> {
        let mut fits = Vec::from_iter(views.iter().filter_map(|view| self.program.types.fit(view, probe)));
        self.program.types.sift(&mut fits);
        fits
    }

    /// The one place that an access touches.
    pub(super) fn choose(&self, index: usize, state: &State, views: Views, probe: Probe) -> Result<Fit, Reason> {
        let mut fits = self.fits(views, probe);
        match fits.len() {
            0 if views.is_empty() => Err(Reason::NoType),
            0 if views.iter().any(|view| self.program.types.is_undefined(view.ty)) => Err(Reason::Undefined),
            0 => self.in_container(index, views, probe).ok_or(Reason::Misfit),
            1 => Ok(fits.remove(0)),
            _ => self.settle_conflict(index, state, fits, probe).ok_or(Reason::Conflict),
        }
    }

    /// An access outside the pointer's type. Clang gives no location to a variable that is a constant away from
    /// another, so if just one such variable points to a type around that one, the access is through it.
    fn in_container(&self, index: usize, views: Views, probe: Probe) -> Option<Fit> {
        let (types, address) = (&self.program.types, self.code.instructions[index].address);
        let in_scope = self.variables.unplaced.iter().filter(|(scope, _)| self.variables.scopes[*scope].holds(address));
        let declared = in_scope.filter_map(|&(_, entry)| Some(types.type_of(&Die::read(entry)?)));
        let outers = declared
            .filter_map(|ty| if let Shape::Pointer { target, .. } = *types.shape(ty) { Some(target) } else { None });
        let around = outers.flat_map(|outer| views.iter().filter_map(move |view| types.container(outer, view)));
        let mut fits = Vec::from_iter(around.filter_map(|view| types.fit(view, probe)));
        fits.dedup_by(|one, other| types.same(one.view.ty, other.view.ty));
        fits.pop().filter(|_| fits.is_empty())
    }

    /// Of unrelated types, takes that of the innermost variable that holds the pointer here, or else what all share.
    fn settle_conflict(&self, index: usize, state: &State, mut fits: Vec<Fit>, probe: Probe) -> Option<Fit> {
        let types = &self.program.types;
        let base = self.code.instructions[index].access?.address.base.map(|base| state[base].term.symbol);
        let holds_it =
            |fact: &&Fact| self.register_of(fact.anchor).is_some_and(|at| Some(state[at].term.symbol) == base);
        let holders =
            Vec::from_iter(self.facts_at(index).filter(holds_it).filter(|fact| self.is_in_scope(fact, index)));
        let depth_of = |fit: &Fit| {
            let declaring = holders.iter().filter(|fact| fact.slot.is_none() && types.same(fact.view.ty, fit.view.ty));
            declaring.map(|fact| self.variables.scopes[fact.scope].depth).max()
        };
        let deepest = fits.iter().map(depth_of).max()?;
        fits.retain(|fit| depth_of(fit) == deepest);
        let shared = fits[1..].iter().try_fold(fits[0].view, |view, fit| types.common(view, fit.view, false));
        types.fit(shared?, probe)
    }

    /// What the word at an address is declared to point to.
    pub(super) fn pointees(&self, index: usize, state: &State, address: &Value) -> Views {
        let views = self.views_of(Some(index), state, address);
        if views.is_empty() {
            return views;
        }
        if let Some(&known) = self.loads.borrow().get(&views) {
            return known;
        }
        let (types, probe) = (&self.program.types, Probe { size: WORD.into(), ..Probe::default() });
        let fits = self.fits(views, probe);
        if fits.len() > 1 {
            return self.settle_conflict(index, state, fits, probe).map(|fit| types.pointees(&fit)).unwrap_or_default();
        }
        let found = fits.first().map(|fit| types.pointees(fit)).unwrap_or_default();
        *self.loads.borrow_mut().entry(views).or_insert(found)
    }

    /// Whether an access is to the thread's control block, at an offset. Only x86-64 has instructions for that.
    fn is_control_block(&self, index: usize, address: &Value, offset: i64) -> bool {
        let access = self.code.instructions[index].access;
        address.exactly(Base::Thread) == Some(offset)
            && access.is_some_and(|access| access.address.origin == Origin::Thread)
    }

    /// Whether an address is that of the canary, or of the frame's copy.
    pub(super) fn is_canary(&self, index: usize, state: &State, address: &Value) -> bool {
        let copy = address.exactly(Base::Frame).and_then(|offset| state.slot(offset));
        address.base == Base::Guard
            || self.is_control_block(index, address, CANARY)
            || copy.is_some_and(|copy| copy.base == Base::Canary)
    }

    /// The word at an address.
    pub(super) fn load(&self, index: usize, state: &State, address: &Value) -> Value {
        let slot = address.exactly(Base::Image).and_then(|at| self.program.slot(ElfAddress(at.cast_unsigned())));
        match slot {
            Some(Slot::Address(address)) => Value::at(Base::Image, address.0.cast_signed()),
            Some(Slot::Import(b"__stack_chk_guard")) => Value::at(Base::Guard, 0),
            Some(Slot::Import(symbol)) => Value::pointer(self.program.import(symbol).into_iter().collect()),
            Some(Slot::ThreadOffset(offset)) => {
                Value::at(Base::Number, self.program.thread_block.wrapping_add_unsigned(offset))
            }
            _ if self.is_canary(index, state, address) => Value::at(Base::Canary, 0),
            _ if self.is_control_block(index, address, 0) => Value::at(Base::Thread, 0),
            _ if let Some(offset) = address.exactly(Base::Frame) => self.load_slot(index, state, address, offset),
            // This runs only on a path that is never taken, so it must not spoil the paths that it meets.
            _ if address.is_null() => Value::at(Base::Number, 0),
            _ => Value::pointer(self.pointees(index, state, address)),
        }
    }

    fn load_slot(&self, index: usize, state: &State, address: &Value, offset: i64) -> Value {
        let is_here = |fact: &&Fact| {
            let slot = fact.slot.and_then(|slot| Some(self.frame_offset(state, fact.anchor)?.wrapping_add(slot)));
            slot == Some(offset)
        };
        let placed = self.facts_at(index).filter(is_here).map(|fact| fact.view);
        let declared = Vec::from_iter(self.pointees(index, state, address).iter().chain(placed));
        // A variable may have been changed through a pointer since a constant was put there.
        let is_stale = |value: &&Value| value.exactly(Base::Number).is_some() && !declared.is_empty();
        let value = state.slot(offset).filter(|value| !is_stale(value)).copied().unwrap_or(Value::any(Base::Unknown));
        match value.exactly(Base::Frame) {
            // Outside its scope, the variable that it points to may be known by no other way.
            Some(target) if self.room_at(index, state, target).is_none() && !declared.is_empty() => {
                Value::pointer(declared.into_iter().collect())
            }
            Some(_) => value,
            None => Value {
                views: declared.into_iter().fold(value.views, |views, view| self.add_view(views, view)),
                ..value
            },
        }
    }
}
