//! What is known of the number in a register or a stack slot, and arithmetic on that.

use num_integer::Integer;

use crate::types::{Types, Views};

/// No object is this near to address 0, so such a constant is never followed.
const NULL_PAGE: u64 = 4096;

/// What a value counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// Anything, perhaps an address.
    Unknown,
    /// Zero.
    Number,
    /// The way from one object to another, with which compilers walk two arrays in one register.
    Distance,
    /// ELF address 0.
    Image,
    /// The canonical frame address.
    Frame,
    /// The thread pointer.
    Thread,
    /// The address of the stack canary.
    Guard,
    Canary,
}

/// Says that a value is exactly `factor * symbol + delta`, where the symbol names some earlier value. It tells which
/// registers hold the same pointer, and that `8 * i - i` is a multiple of 7.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Term {
    pub symbol: u32,
    /// 0 for a new value that has no symbol yet.
    pub factor: i32,
    pub delta: i32,
}

impl Term {
    pub fn of(symbol: u32) -> Self {
        Self { symbol, factor: 1, delta: 0 }
    }

    fn checked(self, factor: Option<i64>, delta: Option<i64>) -> Self {
        let parts = factor.and_then(|factor| factor.try_into().ok()).zip(delta.and_then(|delta| delta.try_into().ok()));
        parts.map_or_else(Self::default, |(factor, delta)| Self { factor, delta, ..self })
    }
}

/// The number `base + offset + k * stride`, for some `k`. The offset is not reduced by the stride: it is the
/// value for the first index, and tells which of several arrays is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub base: Base,
    pub offset: i64,
    pub stride: u32,
    pub term: Term,
    pub views: Views,
}

impl Value {
    pub fn at(base: Base, offset: i64) -> Self {
        Self { base, offset, stride: 0, term: Term::default(), views: Views::default() }
    }

    pub fn any(base: Base) -> Self {
        Self { stride: 1, ..Self::at(base, 0) }
    }

    pub fn pointer(views: Views) -> Self {
        Self { views, ..Self::any(Base::Unknown) }
    }

    /// Its offset, if it is exactly that from a base.
    pub fn exactly(&self, base: Base) -> Option<i64> {
        (self.base == base && self.stride == 0).then_some(self.offset)
    }

    pub fn is_null(&self) -> bool {
        self.exactly(Base::Number).is_some_and(|number| number.unsigned_abs() < NULL_PAGE)
    }

    pub fn is_anchored(&self) -> bool {
        matches!(self.base, Base::Image | Base::Frame | Base::Thread)
    }

    fn is_pointer(&self) -> bool {
        self.is_anchored() || !self.views.is_empty()
    }

    /// Whether nothing is known of it.
    pub fn is_blank(&self) -> bool {
        self.base == Base::Unknown && self.views.is_empty()
    }

    #[inline]
    pub fn plus(self, constant: i64) -> Self {
        if constant == 0 {
            return self;
        }
        let term = self.term.checked(Some(self.term.factor.into()), constant.checked_add(self.term.delta.into()));
        Self { offset: self.offset.wrapping_add(constant), term, views: self.views.moved(constant, 0), ..self }
    }

    pub fn add(self, other: Self) -> Self {
        match (self.exactly(Base::Number), other.exactly(Base::Number)) {
            (_, Some(constant)) => self.plus(constant),
            (Some(constant), _) => other.plus(constant),
            _ if let Some(sum) = self.add_multiples(other) => sum,
            _ if other.is_pointer() && !self.is_pointer() => other.indexed(self),
            _ => self.indexed(other),
        }
    }

    /// The sum of two multiples of one symbol, which no pointer is.
    fn add_multiples(self, other: Self) -> Option<Self> {
        let (ours, theirs) = (self.term, other.term);
        let factor = i64::from(ours.factor) + i64::from(theirs.factor);
        if ours.symbol != theirs.symbol || ours.factor == 0 || theirs.factor == 0 || self.is_anchored() {
            return None;
        }
        let unit = (self.stride / ours.factor.unsigned_abs()).max(1);
        let term = ours.checked(Some(factor), Some(i64::from(ours.delta) + i64::from(theirs.delta)));
        let stride = u32::try_from(u64::from(unit).saturating_mul(factor.unsigned_abs())).unwrap_or(1).max(1);
        Some(Self { stride, term, ..Self::at(Base::Number, self.offset.wrapping_add(other.offset)) })
    }

    fn indexed(self, index: Self) -> Self {
        if index.is_pointer() || index.base == Base::Distance && self.is_pointer() {
            return Self::any(Base::Unknown);
        }
        let base = if self.base == Base::Number && self.views.is_empty() { index.base } else { self.base };
        let (offset, stride) = (self.offset.wrapping_add(index.offset), self.stride.gcd(&index.stride));
        Self { base, offset, stride, term: Term::default(), views: self.views.moved(index.offset, index.stride) }
    }

    pub fn subtract(self, other: Self, types: &Types<'_, '_>) -> Self {
        if !other.is_pointer() {
            return self.add(other.times(-1));
        }
        let stride = self.stride.gcd(&other.stride);
        if self.is_anchored() && self.base == other.base {
            return Self { stride, ..Self::at(Base::Number, self.offset.wrapping_sub(other.offset)) };
        }
        let mut pairs = self.views.iter().flat_map(|ours| other.views.iter().map(move |theirs| (ours, theirs)));
        pairs.find(|(ours, theirs)| types.same(ours.ty, theirs.ty)).map_or(
            Self::any(Base::Distance),
            |(ours, theirs)| {
                let stride = ours.stride.gcd(&theirs.stride).gcd(&types.size(ours.ty).try_into().unwrap_or(1)).max(1);
                Self { stride, ..Self::at(Base::Number, i64::from(ours.offset) - i64::from(theirs.offset)) }
            },
        )
    }

    pub fn times(self, factor: i64) -> Self {
        let Self { offset, stride, term, .. } = if self.views.is_empty() { self } else { self.narrowed() };
        let stride = u64::from(stride).checked_mul(factor.unsigned_abs()).and_then(|stride| stride.try_into().ok());
        let term = term.checked(factor.checked_mul(term.factor.into()), factor.checked_mul(term.delta.into()));
        match stride {
            _ if factor == 1 => self,
            _ if self.is_anchored() => Self::any(Base::Distance),
            Some(stride) => Self { stride, term, ..Self::at(Base::Number, offset.wrapping_mul(factor)) },
            None => Self::any(Base::Number),
        }
    }

    pub fn multiply(self, other: Self) -> Self {
        match (self.exactly(Base::Number), other.exactly(Base::Number)) {
            (_, Some(constant)) => self.times(constant),
            (Some(constant), _) => other.times(constant),
            // A multiple of a size, times anything, is one still.
            _ => {
                let unit = |value: Self| value.stride.gcd(&value.offset.unsigned_abs().try_into().unwrap_or(1));
                let units = [self, other].map(|value| if value.base == Base::Number { unit(value) } else { 1 });
                Self { stride: units[0].checked_mul(units[1]).unwrap_or(1), ..Self::any(Base::Number) }
            }
        }
    }

    /// A mask leaves nothing of a pointer's type: it finds the pool or the page around an object.
    pub fn masked(self, mask: i64) -> Self {
        match self.exactly(Base::Number) {
            Some(constant) => Self::at(Base::Number, constant & mask),
            None if mask < 0 && (self.base != Base::Number || self.is_pointer()) => Self::any(Base::Unknown),
            None => Self { stride: 1u32.unbounded_shl(mask.trailing_zeros()).max(1), ..Self::any(Base::Number) },
        }
    }

    /// LLVM adds with `or` where it knows that the bits are clear.
    pub fn with_bits(self, bits: i64) -> Self {
        let clear = (self.offset | i64::from(self.stride)).trailing_zeros();
        match self.base {
            Base::Number if bits >= 0 && bits.unbounded_shr(clear) == 0 => self.plus(bits),
            _ => Self::any(Base::Unknown),
        }
    }

    /// Its low half, which is taken to be the same number. Only a program at a fixed address has pointers that fit.
    pub fn narrowed(self) -> Self {
        match self.base {
            Base::Image => self,
            Base::Number if self.stride == 0 => Self::at(Base::Number, (self.offset as i32).into()),
            Base::Number | Base::Unknown if self.views.is_empty() => Self { base: Base::Number, ..self },
            _ => Self { term: self.term, ..Self::any(Base::Number) },
        }
    }
}
