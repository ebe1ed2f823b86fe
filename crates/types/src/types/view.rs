//! What a pointer points into, and how two such claims relate.
//!
//! A pointer may have several views at once: `PyObject` and `PyListObject`, or a struct and the `char` that it was
//! cast from. A view that another one implies is not kept, so answers name the outermost type.

use std::hash::{Hash, Hasher};

use num_integer::Integer;

use super::{DEEPEST, Shape, TypeId, Types};

/// How many records are searched for the array that an index walks along.
const MOST_SEARCHED: usize = 256;

/// How many objects a pointer may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Extent {
    /// A reference, or a variable's own address.
    One,
    /// A C pointer. Past the end of a struct there may be a second one, or the rest of a larger one.
    Unsure,
    /// Those of an array.
    Many,
    /// Those of an array that ends where it points.
    Below,
}

/// Says that a pointer is `offset` plus some multiple of `stride` bytes from the start of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    pub ty: TypeId,
    pub offset: i32,
    pub stride: u32,
    /// The largest of the strides that were added up, or `u16::MAX`. An array must explain that one too.
    pub widest: u16,
    pub extent: Extent,
}

impl Hash for View {
    /// One word takes a fifth of the time of five, and tells nearly all views apart.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.ty.0) << 32 | u64::from(self.offset.cast_unsigned() ^ self.stride.swap_bytes()));
    }
}

impl View {
    pub fn new(ty: TypeId, extent: Extent) -> Self {
        Self { ty, offset: 0, stride: 0, widest: 0, extent }
    }

    /// The view of the pointer plus `offset` and some multiple of `stride`.
    #[inline]
    pub fn moved(self, offset: i64, stride: u32) -> Option<Self> {
        let offset = self.offset.checked_add(offset.try_into().ok()?)?;
        if stride == 0 {
            return Some(Self { offset, ..self });
        }
        let widest = self.widest.max(stride.try_into().unwrap_or(u16::MAX));
        Some(Self { offset, stride: self.stride.gcd(&stride), widest, ..self })
    }
}

/// The views of one pointer, the newest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Views([Option<View>; 3]);

impl Hash for Views {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.iter().for_each(|view| view.hash(state));
    }
}

impl Views {
    pub fn iter(&self) -> impl Iterator<Item = View> {
        self.0.into_iter().map_while(|view| view)
    }

    pub fn is_empty(&self) -> bool {
        self.0[0].is_none()
    }

    #[inline]
    pub fn moved(self, offset: i64, stride: u32) -> Self {
        if self.is_empty() { self } else { self.iter().filter_map(|view| view.moved(offset, stride)).collect() }
    }
}

impl FromIterator<View> for Views {
    fn from_iter<I: IntoIterator<Item = View>>(views: I) -> Self {
        let mut all = Self::default();
        all.0.iter_mut().zip(views).for_each(|(place, view)| *place = Some(view));
        all
    }
}

/// A view with its arrays seen through: a place in one object.
#[derive(Clone, Copy)]
pub struct Spot {
    pub ty: TypeId,
    pub offset: i64,
    /// Whether the object is one of several.
    pub in_array: bool,
    /// Whether it is another than the one that the view starts from.
    pub is_beyond: bool,
}

impl Spot {
    pub(super) fn start_of(ty: TypeId) -> Self {
        Self { ty, offset: 0, in_array: false, is_beyond: false }
    }
}

impl Types<'_, '_> {
    /// The element of an array of any depth; any other type itself.
    pub(super) fn element(&self, ty: TypeId) -> TypeId {
        let inner = |ty, _| if let Shape::Array { element, .. } = self.shape(ty) { Ok(*element) } else { Err(ty) };
        let (Ok(element) | Err(element)) = (1..DEEPEST).try_fold(ty, inner);
        element
    }

    /// The place that a view means, if its type has one.
    pub(super) fn settle(&self, view: View) -> Option<Spot> {
        let (mut offset, stride) = (i64::from(view.offset), i64::from(view.stride));
        let (ty, whole) = (self.element(view.ty), self.size(view.ty));
        let size = Some(self.size(ty)).filter(|&size| size > 0)?;
        let is_array = ty != view.ty;
        if is_array && whole > 0 && view.extent == Extent::One && !(0..whole).contains(&offset) {
            return None;
        }
        let steps_whole = stride != 0 && stride % size == 0;
        if view.extent == Extent::Below && (offset >= 0 || stride % size != 0) {
            return None;
        }
        let is_many = is_array || view.extent >= Extent::Many;
        let is_beyond = !is_array && !(0..size).contains(&offset);
        if is_many {
            offset = offset.rem_euclid(size);
        }
        let among_many = Spot { ty, offset: offset.rem_euclid(size), in_array: true, is_beyond };
        let at = |offset| Spot { ty, offset, in_array: is_many, is_beyond: is_beyond && is_many };
        if self.record(ty).is_none() {
            let may_move = is_many || view.extent == Extent::Unsure || steps_whole;
            return (may_move || stride == 0 && !is_beyond).then_some(Spot { in_array: may_move, ..among_many });
        }
        match stride {
            0 => (offset >= 0 && (offset < size || self.open_end(ty).is_some_and(|end| offset >= end)))
                .then(|| at(offset)),
            _ if let Some(offset) = self.pin(ty, offset, [stride, view.widest.into()], &mut { MOST_SEARCHED }) => {
                Some(at(offset))
            }
            // An unrolled loop reaches as far as its next round. Any further, this is more likely a cast.
            _ => (steps_whole && offset.abs() < stride + size).then_some(among_many),
        }
    }

    /// Whether a view of a variable is in it, for any index.
    pub fn stays_inside(&self, view: View) -> bool {
        let is_array = self.element(view.ty) != view.ty;
        let is_in_reach = (0..self.size(view.ty)).contains(&view.offset.into());
        is_in_reach && (view.stride == 0 || self.settle(view).is_some_and(|spot| is_array || !spot.in_array))
    }

    /// Whether a view is in the later half of an array. From there, an index more likely leads into the next variable.
    pub fn is_in_tail(&self, view: View) -> bool {
        let (element, offset) = (self.element(view.ty), i64::from(view.offset));
        element != view.ty && offset >= self.size(element) && offset > self.size(view.ty) / 2
    }

    /// Where the array starts that ends a struct and goes on past it: `items[]`, or in older code `items[1]`.
    pub(super) fn open_end(&self, ty: TypeId) -> Option<i64> {
        let (mut ty, mut offset) = (ty, 0);
        for _ in 0..DEEPEST {
            if let Shape::Array { counts, .. } = self.shape(ty) {
                return counts.first().is_none_or(|count| count.is_none_or(|count| count <= 1)).then_some(offset);
            }
            let last = self.record(ty)?.members.last()?;
            (ty, offset) = (last.ty, offset + last.offset);
        }
        None
    }

    /// Finds the array in a record that a stride walks along, and returns the same place in its first element.
    fn pin(&self, ty: TypeId, offset: i64, [stride, widest]: [i64; 2], budget: &mut usize) -> Option<i64> {
        // In `items[i].counts[j]`, the step from one record to the next is explained.
        let widest = if widest % self.size(ty).max(1) == 0 { stride } else { widest.max(stride) };
        let members = &self.record(ty)?.members;
        *budget = budget.checked_sub(1)?;
        let walks = |array: TypeId, is_open: bool| {
            let (element, whole) = (self.element(array), self.size(array));
            let size = self.size(element);
            (element != array && size > 0 && stride % size == 0 && (is_open || widest < whole)).then_some(size)
        };
        let mut found = None;
        for (index, member) in members.iter().enumerate() {
            let (inner, whole) = (offset - member.offset, self.size(member.ty));
            let is_open = index + 1 == members.len() && self.open_end(member.ty).is_some();
            if inner >= whole && !is_open {
                continue;
            }
            let element = self.element(member.ty);
            let here = match walks(member.ty, is_open) {
                // `items[i - 1]` starts before its array. In the tail of another, it could be either.
                Some(size) if (-size..0).contains(&inner) && stride % self.size(ty).max(1) != 0 => match found {
                    None => Some(inner.rem_euclid(size)),
                    Some((_, true)) => return None,
                    Some(_) => None,
                },
                _ if inner < 0 => None,
                Some(size) => Some(inner % size),
                None if element == member.ty => self.pin(element, inner, [stride, widest], budget),
                None => self.pin(element, inner % self.size(element).max(1), [stride, widest], budget),
            };
            let is_in_tail = inner > whole / 2;
            found = found.or(here.map(|here| (member.offset + here, is_in_tail)));
        }
        found.map(|(offset, _)| offset)
    }

    /// The types around the place of a view, outermost first, each with whether it is only one of some alternatives.
    fn nest(&self, view: View) -> Vec<(Spot, bool)> {
        let mut nest = Vec::new();
        if let Some(spot) = self.settle(view) {
            self.walk(spot, 1, &mut |path, ty, offset| {
                let in_array = path.last().map_or(spot.in_array, |turn| turn.in_array);
                nest.push((Spot { ty, offset, in_array, ..spot }, path.iter().any(|turn| turn.overlaps)));
            });
        }
        nest
    }

    /// The view of a type that has the view's own type at one place only, as `container_of` and downcasts make it.
    pub fn container(&self, outer: TypeId, view: View) -> Option<View> {
        let mut places = Vec::new();
        self.record(view.ty)?;
        self.walk(Spot::start_of(outer), self.size(outer), &mut |path, ty, offset| {
            places.extend((!path.is_empty() && self.record(ty).is_some() && self.same(ty, view.ty)).then_some(-offset));
        });
        if let [place] = places[..] { View { ty: outer, ..view }.moved(place, 0) } else { None }
    }

    /// Whether a type is declared, and defined in no unit.
    pub fn is_undefined(&self, ty: TypeId) -> bool {
        matches!(self.shape(ty), Shape::Declared)
    }

    /// Whether `inner` adds nothing to `outer`.
    fn implies(&self, outer: View, inner: View) -> bool {
        if self.same(outer.ty, inner.ty) && (outer.offset, outer.stride) == (inner.offset, inner.stride) {
            return outer.extent >= inner.extent;
        }
        let Some(spot) = self.settle(inner).filter(|spot| !spot.is_beyond) else { return false };
        let is_it = |&(around, is_alternative): &(Spot, bool)| {
            let keeps_array = around.in_array || inner.extent < Extent::Many;
            !is_alternative && keeps_array && around.offset == spot.offset && self.same(around.ty, spot.ty)
        };
        self.size(self.element(outer.ty)) >= self.size(spot.ty) && self.nest(outer).iter().any(is_it)
    }

    /// Adds a view. If there is no room, one of a scalar goes first, and else the oldest.
    pub fn add(&self, views: Views, new: View) -> Views {
        if views.iter().any(|old| old == new || self.implies(old, new)) {
            return views;
        }
        let mut all = Vec::from_iter([new].into_iter().chain(views.iter().filter(|&old| !self.implies(new, old))));
        let scalar = all.iter().rposition(|view| self.record(self.element(view.ty)).is_none());
        if let Some(scalar) = scalar.filter(|_| all.len() > views.0.len()) {
            all.remove(scalar);
        }
        all.into_iter().collect()
    }

    /// The views that hold whichever of two paths was taken. `in_loop` says that the second comes from a later round.
    pub fn join(&self, first: Views, second: Views, in_loop: bool) -> Views {
        if first == second {
            return first;
        }
        let common = |one| second.iter().filter_map(move |other| self.common(one, other, in_loop));
        // Adding in reverse keeps the order, and with it tells a fixed point.
        let all = Vec::from_iter(first.iter().flat_map(common));
        all.into_iter().rev().fold(Views::default(), |views, view| self.add(views, view))
    }

    /// The most that is true of a pointer that has one view or the other.
    pub fn common(&self, one: View, other: View, in_loop: bool) -> Option<View> {
        if self.same(one.ty, other.ty) {
            let distance = one.offset.abs_diff(other.offset);
            let stride = one.stride.gcd(&other.stride).gcd(&distance);
            let joined =
                View { stride, widest: one.widest.max(other.widest), extent: one.extent.min(other.extent), ..one };
            let place = |offset| self.settle(View { offset, ..joined }).map(|spot| spot.offset);
            if distance == 0 || in_loop || place(one.offset).is_some_and(|at| place(other.offset) == Some(at)) {
                return Some(joined);
            }
        }
        let (ours, theirs) = (self.nest(one), self.nest(other));
        let sure = |&(_, (_, is_alternative)): &(usize, &(Spot, bool))| !is_alternative;
        ours.iter().enumerate().filter(sure).find_map(|(depth, (our, _))| {
            let is_it =
                |(_, (their, _)): &(usize, &(Spot, bool))| their.offset == our.offset && self.same(their.ty, our.ty);
            let (their_depth, (their, _)) = theirs.iter().enumerate().filter(sure).find(is_it)?;
            let extent = if our.in_array && their.in_array { Extent::Many } else { Extent::One };
            // That two unrelated structs both start with a `long` says nothing.
            let is_telling = self.record(our.ty).is_some() || depth == 0 || their_depth == 0 || extent == Extent::Many;
            View::new(our.ty, if self.record(our.ty).is_some() { extent } else { extent.min(Extent::Unsure) })
                .moved(our.offset, 0)
                .filter(|_| is_telling)
        })
    }
}
