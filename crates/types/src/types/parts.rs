//! Which members of a type an access covers, and whether it makes sense for them.
//!
//! Casts leave no trace in DWARF. What gives one away is an access that starts in a hole, straddles two fields, or
//! has another width than its type; such an access fits nothing.

use super::view::Spot;
use super::{DEEPEST, Extent, Member, MemberKind, Shape, TypeId, Types, View, Views};
use crate::code::{WORD, low_bits};

/// How many members one walk visits. Only unions of unions of unions have more in one place.
const MOST_VISITS: usize = 4096;
/// From this size, an access is a copy that may start and end anywhere.
const VECTOR: i64 = 16;

/// One step on the way from a type to a member.
#[derive(Clone, Copy)]
pub struct Turn {
    pub(super) record: TypeId,
    pub(super) member: u32,
    /// Where the access starts, from the member's start.
    pub(super) offset: i64,
    pub(super) in_array: bool,
    /// Whether the member is one of some alternatives.
    pub(super) overlaps: bool,
}

/// What is known of an access, other than its address.
#[derive(Clone, Copy, Default)]
pub struct Probe {
    /// 0 for a prefetch.
    pub size: i64,
    pub is_float: Option<bool>,
    /// The bits that it is after.
    pub bits: Option<u64>,
    /// Whether what it loads is then used as an address.
    pub is_pointer: bool,
}

/// How an access lies on a scalar, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Overlap {
    Exact,
    /// It covers the scalar and more.
    Covers,
    Within,
    Straddles,
}

/// A scalar, or an array of them, that an access touches.
pub(super) struct Leaf {
    pub(super) path: Vec<Turn>,
    pub(super) ty: TypeId,
    offset: i64,
    pub(super) overlap: Overlap,
}

/// An access that makes sense for a view.
pub struct Fit {
    pub view: View,
    pub(super) spot: Spot,
    pub(super) size: i64,
    pub(super) leaves: Vec<Leaf>,
}

impl Member<'_> {
    pub(super) fn is_first_base(&self) -> bool {
        self.kind == MemberKind::Base && self.offset == 0
    }
}

type Visit<'v> = dyn FnMut(&[Turn], TypeId, i64) + 'v;

impl<'a> Types<'_, 'a> {
    pub(super) fn member_at(&self, turn: &Turn) -> &Member<'a> {
        &self.record(turn.record).expect("a turn is in a record").members[turn.member as usize]
    }

    /// The bytes that a member takes.
    pub(super) fn size_of(&self, member: &Member<'_>) -> i64 {
        member.bits.map_or_else(|| self.size(member.ty), |(first, width)| (first + width).div_ceil(8).into())
    }

    /// Visits every type that `size` bytes at a spot overlap, outer ones first, with the offset in it. An array stands
    /// for its element.
    pub(super) fn walk(&self, spot: Spot, size: i64, visit: &mut Visit<'_>) {
        self.walk_from(spot.ty, spot.offset, size, &mut Vec::new(), &mut { MOST_VISITS }, visit);
    }

    fn walk_from(
        &self,
        ty: TypeId,
        offset: i64,
        size: i64,
        path: &mut Vec<Turn>,
        budget: &mut usize,
        visit: &mut Visit,
    ) {
        visit(path, ty, offset);
        let Some(record) = self.record(ty).filter(|_| path.len() < DEEPEST) else { return };
        let is_outermost_end = path.iter().all(|turn| !turn.in_array && self.is_last(turn));
        for (index, member) in (0..).zip(&record.members) {
            let inner = offset - member.offset;
            let is_open =
                || is_outermost_end && index as usize + 1 == record.members.len() && self.open_end(member.ty).is_some();
            if inner + size <= 0 || inner >= self.size_of(member) && !is_open() || *budget == 0 {
                continue;
            }
            *budget -= 1;
            let element = self.element(member.ty);
            let in_array = element != member.ty;
            path.push(Turn {
                record: self.peel(ty),
                member: index,
                offset: inner,
                in_array,
                overlaps: record.overlaps,
            });
            let inner = if in_array && inner > 0 { inner % self.size(element).max(1) } else { inner };
            self.walk_from(element, inner, size, path, budget, visit);
            path.pop();
        }
    }

    fn is_last(&self, turn: &Turn) -> bool {
        self.record(turn.record).is_some_and(|record| turn.member as usize + 1 == record.members.len())
    }

    /// The members that an access through a view touches, if it makes sense for them.
    pub fn fit(&self, view: View, probe: Probe) -> Option<Fit> {
        let (spot, size) = (self.settle(view)?, probe.size.max(1));
        let mut leaves = Vec::new();
        self.walk(spot, size, &mut |path, ty, offset| {
            if matches!(self.shape(ty), Shape::Scalar { .. } | Shape::Pointer { .. }) {
                let overlap = self.overlap(path.last(), ty, offset, size);
                leaves.push(Leaf { path: path.to_vec(), ty, offset, overlap });
            }
        });
        let best = leaves.iter().map(|leaf| leaf.overlap).min()?;
        leaves.retain(|leaf| leaf.overlap == best || best == Overlap::Covers && leaf.overlap == Overlap::Straddles);
        let is_sound = match self.record(spot.ty) {
            _ if probe.size == 0 => true,
            Some(_) => self.fits_record(spot, size, &leaves),
            None => self.fits_scalar(view, size, &leaves[0]),
        };
        // An index that varies is into an array, where a union has one.
        prefer(&mut leaves, |leaf| view.stride != 0 && !spot.in_array && leaf.path.iter().any(|turn| turn.in_array));
        self.narrow(&mut leaves, probe);
        is_sound.then_some(Fit { view, spot, size, leaves })
    }

    fn overlap(&self, turn: Option<&Turn>, ty: TypeId, offset: i64, size: i64) -> Overlap {
        match (offset, offset + size - self.size(ty)) {
            // A compiler reads bit-fields in whichever unit it likes.
            _ if turn.is_some_and(|turn| self.member_at(turn).bits.is_some()) => Overlap::Exact,
            (0, 0) => Overlap::Exact,
            (before, after) if before <= 0 && after >= 0 => Overlap::Covers,
            (before, after) if before >= 0 && after <= 0 => Overlap::Within,
            _ => Overlap::Straddles,
        }
    }

    fn fits_record(&self, spot: Spot, size: i64, leaves: &[Leaf]) -> bool {
        let is_inside = spot.offset + size <= self.size(spot.ty) || spot.in_array || self.open_end(spot.ty).is_some();
        let is_integer = |leaf: &Leaf| matches!(self.shape(leaf.ty), Shape::Scalar { is_float: false });
        is_inside
            && match leaves[0].overlap {
                _ if size >= VECTOR => true,
                Overlap::Exact => true,
                Overlap::Within => leaves.iter().any(|leaf| is_integer(leaf) || leaf.offset == 0),
                Overlap::Covers | Overlap::Straddles => {
                    leaves.iter().all(|leaf| leaf.overlap == Overlap::Covers)
                        && leaves.iter().any(|leaf| leaf.offset == 0)
                }
            }
    }

    /// Pointers to bytes are often cast, so only an array of them can be read in larger pieces.
    fn fits_scalar(&self, view: View, size: i64, leaf: &Leaf) -> bool {
        let own = self.size(leaf.ty);
        let is_array = view.extent == Extent::Many || self.element(view.ty) != view.ty;
        match leaf.overlap {
            Overlap::Exact => true,
            Overlap::Within => {
                matches!(self.shape(leaf.ty), Shape::Scalar { is_float: false }) && i64::from(view.stride) % own == 0
            }
            Overlap::Covers if own == 1 => is_array || size >= VECTOR && matches!(view.stride, 1 | 16 | 32 | 64 | 128),
            Overlap::Covers => is_array || view.extent == Extent::Unsure && (size >= VECTOR || view.stride != 0),
            Overlap::Straddles => false,
        }
    }

    /// Keeps the bit-fields and the members of a union that the instruction tells apart.
    fn narrow(&self, leaves: &mut Vec<Leaf>, probe: Probe) {
        let has_bits = |leaf: &Leaf, wanted: u64| {
            let Some((turn, (first, width))) =
                leaf.path.last().and_then(|turn| Some((turn, self.member_at(turn).bits?)))
            else {
                return false;
            };
            let start = i64::from(first) - turn.offset * 8;
            let below = |bit: i64| low_bits(bit.clamp(0, 64) as u32);
            below(start + i64::from(width)) & !below(start) & wanted != 0
        };
        prefer(leaves, |leaf| probe.bits.is_some_and(|bits| has_bits(leaf, bits)));
        if leaves[0].overlap == Overlap::Exact {
            let is_float = |leaf: &Leaf| matches!(self.shape(leaf.ty), Shape::Scalar { is_float: true });
            prefer(leaves, |leaf| probe.is_float == Some(is_float(leaf)));
            prefer(leaves, |leaf| probe.is_pointer && matches!(self.shape(leaf.ty), Shape::Pointer { .. }));
        }
    }

    /// What the word that is loaded through a view points to.
    pub fn pointees(&self, fit: &Fit) -> Views {
        let mut meanings = fit.leaves.iter().filter(|leaf| leaf.overlap == Overlap::Exact).filter_map(|leaf| {
            let &Shape::Pointer { target, extent } = self.shape(leaf.ty) else { return None };
            let usable = |view: &View| self.is_usable(view.ty);
            Some(Views::from_iter(
                self.meant(&leaf.path, View::new(target, extent)).into_iter().flatten().filter(usable),
            ))
        });
        let first = meanings.next().unwrap_or_default();
        // In a vtable, the first function overrides the others.
        let is_vtable = matches!(self.node(self.peel(fit.spot.ty)).source, Some((_, super::Role::Vtable)));
        if is_vtable { first } else { meanings.fold(first, |all, other| self.join(all, other, false)) }
    }

    /// What a pointer points to that is `offset` bytes into a value.
    pub fn pointees_in(&self, value: TypeId, offset: i64) -> Views {
        if let (&Shape::Pointer { target, extent }, 0) = (self.shape(value), offset) {
            return Views::from_iter(self.is_usable(target).then(|| View::new(target, extent)));
        }
        let view = View::new(value, Extent::One).moved(offset, 0);
        let fit = view.and_then(|view| self.fit(view, Probe { size: WORD.into(), ..Probe::default() }));
        fit.map(|fit| self.pointees(&fit)).unwrap_or_default()
    }

    /// Whether any part of a small type is a floating-point number.
    pub fn has_float(&self, ty: TypeId) -> bool {
        let mut found = false;
        self.walk(Spot::start_of(ty), self.size(ty), &mut |_, part, _| {
            found |= matches!(self.shape(part), Shape::Scalar { is_float: true })
        });
        found
    }

    /// Whether anything can be said of a pointer to a type. A declared type is not looked for until it is used.
    fn is_usable(&self, ty: TypeId) -> bool {
        let last = self.through_aliases(ty).last().map(|ty| self.parsed(ty));
        last.is_some_and(|parsed| !matches!(parsed.shape, Shape::Void) && parsed.size != Some(0))
    }

    /// Of several views that fit, keeps those that can be the truth. More than one is left if they conflict.
    pub fn sift(&self, fits: &mut Vec<Fit>) {
        prefer(fits, |fit| self.record(fit.spot.ty).is_some() && !self.is_storage(fit));
        prefer(fits, |fit| self.record(fit.spot.ty).is_some() || self.size(fit.spot.ty) > 1);
        prefer(fits, |fit| !fit.spot.is_beyond);
        // The sort is stable, so the newest of equals stays first.
        fits.sort_by_key(|fit| (self.record(fit.spot.ty).is_none(), std::cmp::Reverse(self.size(fit.spot.ty))));
        let mut kept = Vec::<Fit>::new();
        for inner in fits.drain(..) {
            let is_scalar = self.record(inner.spot.ty).is_none() && !kept.is_empty();
            if !kept.iter_mut().any(|outer| self.absorb(outer, &inner)) && !is_scalar {
                kept.push(inner);
            }
        }
        *fits = kept;
    }

    /// Whether the access takes an array of bytes for something larger.
    fn is_storage(&self, fit: &Fit) -> bool {
        let is_bytes = |leaf: &Leaf| self.size(leaf.ty) == 1 && leaf.path.last().is_some_and(|turn| turn.in_array);
        fit.size > 1 && fit.leaves.iter().all(is_bytes)
    }

    /// Whether `inner` is a part of `outer`. If so, it tells which member of a union is meant.
    fn absorb(&self, outer: &mut Fit, inner: &Fit) -> bool {
        let passes = |leaf: &Leaf| {
            let offsets = [outer.spot.offset].into_iter().chain(leaf.path.iter().map(|turn| turn.offset));
            let types = leaf.path.iter().map(|turn| turn.record).chain([leaf.ty]);
            types.zip(offsets).any(|(ty, offset)| {
                offset % self.size(ty).max(1) == inner.spot.offset % self.size(ty).max(1)
                    && self.same(ty, inner.spot.ty)
            })
        };
        let mut passing = Vec::from_iter(outer.leaves.iter().map(passes)).into_iter();
        let is_part = passing.as_slice().contains(&true);
        outer.leaves.retain(|leaf| passing.next() == Some(true) || !is_part || leaf.overlap != Overlap::Exact);
        is_part
    }
}

/// Keeps only the items that pass, unless none does.
fn prefer<T>(items: &mut Vec<T>, passes: impl Fn(&T) -> bool) {
    if items.len() > 1 && items.iter().any(&passes) {
        items.retain(passes);
    }
}
