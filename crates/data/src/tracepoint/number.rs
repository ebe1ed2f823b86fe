//! Integer expressions. A value is kept in 64 bits, extended from its type's size as that type's sign says.

use super::Payload;
use super::field::Span;
use crate::digits;
use crate::wire::ByteOrder;

/// One of C's integer types. A pointer counts as an unsigned `long`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Integer {
    /// 1, 2, 4 or 8.
    pub size: u8,
    pub signed: bool,
}

impl Integer {
    pub const INT: Self = Self { size: 4, signed: true };

    pub const fn unsigned(size: u8) -> Self {
        Self { size, signed: false }
    }

    /// The type that some words name, if they are C's own or one of the kernel's common names.
    pub fn named(words: &[&str], long_size: u8) -> Option<Self> {
        let has = |word| words.contains(&word);
        let size = match words.iter().filter(|&&word| word == "long").count() {
            0 if has("char") => 1,
            0 if has("short") => 2,
            0 if has("int") || has("unsigned") || has("signed") || has("enum") => 4,
            0 => return Self::of_typedef(words.last()?, long_size),
            1 => long_size,
            _ => 8,
        };
        Some(Self { size, signed: !has("unsigned") })
    }

    fn of_typedef(name: &str, long_size: u8) -> Option<Self> {
        let name = name.trim_start_matches("__").trim_end_matches("_t");
        let (size, signed) = match (name, name.trim_start_matches(char::is_alphabetic)) {
            ("bool" | "_Bool", _) => (1, false),
            ("uint" | "gfp" | "dev", _) => (4, false),
            ("pid", _) => (4, true),
            ("ulong" | "size" | "uintptr", _) => (long_size, false),
            ("ssize", _) => (long_size, true),
            ("loff" | "ktime", _) => (8, true),
            (_, bits @ ("8" | "16" | "32" | "64")) => (bits.parse::<u8>().ok()? / 8, name.starts_with(['s', 'i'])),
            _ => return None,
        };
        Some(Self { size, signed })
    }

    /// A value converted to this type.
    #[inline]
    pub fn convert(self, value: u64) -> u64 {
        let unused = 64 - 8 * u32::from(self.size);
        if self.signed { ((value << unused) as i64 >> unused) as u64 } else { value << unused >> unused }
    }

    /// The value at `offset`.
    #[inline]
    pub fn read(self, bytes: &[u8], offset: usize, order: ByteOrder) -> Option<u64> {
        Some(self.convert(match self.size {
            1 => (*bytes.get(offset)?).into(),
            2 => order.u16(bytes, offset)?.into(),
            4 => order.u32(bytes, offset)?.into(),
            _ => order.u64(bytes, offset)?,
        }))
    }

    pub fn promoted(self) -> Self {
        if self.size < Self::INT.size { Self::INT } else { self }
    }

    /// The type in which C combines two values.
    pub fn common(self, other: Self) -> Self {
        std::cmp::max_by_key(self.promoted(), other.promoted(), |integer| (integer.size, !integer.signed))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Equal,
    NotEqual,
    Less,
    Greater,
    AtMost,
    AtLeast,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operator {
    /// The operator with this sign, and how tightly it binds.
    pub fn of(sign: &str) -> Option<(Self, u8)> {
        use Operator::*;
        Some(match sign {
            "||" => (Or, 1),
            "&&" => (And, 2),
            "|" => (BitOr, 3),
            "^" => (BitXor, 4),
            "&" => (BitAnd, 5),
            "==" => (Equal, 6),
            "!=" => (NotEqual, 6),
            "<" => (Less, 7),
            ">" => (Greater, 7),
            "<=" => (AtMost, 7),
            ">=" => (AtLeast, 7),
            "<<" => (ShiftLeft, 8),
            ">>" => (ShiftRight, 8),
            "+" => (Add, 9),
            "-" => (Subtract, 9),
            "*" => (Multiply, 10),
            "/" => (Divide, 10),
            "%" => (Remainder, 10),
            _ => return None,
        })
    }

    /// What C leaves undefined is zero.
    #[inline]
    fn apply(self, integer: Integer, left: u64, count: u64) -> u64 {
        use Operator::*;
        let wide = |value| {
            if integer.signed { i128::from(integer.convert(value) as i64) } else { integer.convert(value).into() }
        };
        let (left, right) = (wide(left), wide(count));
        integer.convert(match self {
            Or => (left != 0 || right != 0).into(),
            And => (left != 0 && right != 0).into(),
            BitOr => left | right,
            BitXor => left ^ right,
            BitAnd => left & right,
            Equal => (left == right).into(),
            NotEqual => (left != right).into(),
            Less => (left < right).into(),
            Greater => (left > right).into(),
            AtMost => (left <= right).into(),
            AtLeast => (left >= right).into(),
            ShiftLeft | ShiftRight if count >= 64 => 0,
            ShiftLeft => left << count,
            ShiftRight => left >> count,
            Add => left + right,
            Subtract => left - right,
            Multiply => left.wrapping_mul(right),
            Divide => left.checked_div(right).unwrap_or(0),
            Remainder => left.checked_rem(right).unwrap_or(0),
        } as u64)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Number {
    Constant(u64),
    /// A name that only the kernel's compiler knew. It counts as zero, and so matches no entry of a table.
    Unknown,
    Field {
        offset: usize,
        integer: Integer,
    },
    Element {
        span: Span,
        integer: Integer,
        index: Box<Number>,
    },
    /// The bytes in a span.
    Size(Span),
    Cast(Integer, Box<Number>),
    Binary(Operator, Integer, Box<[Number; 2]>),
    /// A condition, and the values for true and for false.
    Choice(Box<[Number; 3]>),
}

impl Number {
    #[inline]
    pub fn value(&self, payload: &Payload) -> u64 {
        match *self {
            Self::Constant(value) => value,
            Self::Field { offset, integer } => integer.read(payload.bytes, offset, payload.kernel.order).unwrap_or(0),
            _ => self.compute(payload),
        }
    }

    fn compute(&self, payload: &Payload) -> u64 {
        match self {
            Self::Constant(_) | Self::Field { .. } => self.value(payload),
            Self::Unknown => 0,
            Self::Element { span, integer, index } => {
                let offset = usize::try_from(index.value(payload).saturating_mul(integer.size.into())).ok();
                offset.and_then(|offset| integer.read(span.bytes(payload), offset, payload.kernel.order)).unwrap_or(0)
            }
            Self::Size(span) => span.bytes(payload).len() as u64,
            Self::Cast(integer, inner) => integer.convert(inner.value(payload)),
            Self::Binary(operator, integer, sides) => {
                operator.apply(*integer, sides[0].value(payload), sides[1].value(payload))
            }
            Self::Choice(parts) => parts[if parts[0].value(payload) != 0 { 1 } else { 2 }].value(payload),
        }
    }
}

/// An expression and its type. What is constant is computed as it is built.
#[derive(Clone, Debug)]
pub(super) struct Typed(pub Number, pub Integer);

impl Typed {
    pub fn int(value: i32) -> Self {
        Self(Number::Constant(value as u64), Integer::INT)
    }

    pub fn cast(self, to: Integer) -> Self {
        let Self(number, from) = self;
        let keeps_value = to.size == 8 || to == from || (to.size > from.size && (to.signed || !from.signed));
        match number {
            Number::Constant(value) => Self(Number::Constant(to.convert(value)), to),
            number if keeps_value => Self(number, to),
            number => Self(Number::Cast(to, number.into()), to),
        }
    }

    pub fn combine(self, operator: Operator, other: Self) -> Self {
        use Operator::*;
        let common = self.1.common(other.1);
        let (inside, result) = match operator {
            Or | And | Equal | NotEqual | Less | Greater | AtMost | AtLeast => (common, Integer::INT),
            ShiftLeft | ShiftRight => (self.1.promoted(), self.1.promoted()),
            _ => (common, common),
        };
        match (self.0, other.0) {
            (Number::Constant(left), Number::Constant(right)) => {
                Self(Number::Constant(operator.apply(inside, left, right)), result)
            }
            (left, right) => Self(Number::Binary(operator, inside, [left, right].into()), result),
        }
    }

    /// `condition ? self : other`.
    pub fn or_else(self, condition: Number, other: Self) -> Self {
        let common = self.1.common(other.1);
        match condition {
            Number::Constant(value) => if value != 0 { self } else { other }.cast(common),
            _ => Self(Number::Choice([condition, self.cast(common).0, other.cast(common).0].into()), common),
        }
    }
}

/// Appends a value in decimal.
#[inline(always)]
pub(super) fn write_decimal(value: u64, signed: bool, out: &mut Vec<u8>) {
    let is_negative = signed && (value as i64) < 0;
    if is_negative {
        out.push(b'-');
    }
    digits::write_decimal(if is_negative { value.wrapping_neg() } else { value }, out);
}

/// Appends `0x` and the digits.
pub(super) fn write_0x(value: u64, out: &mut Vec<u8>) {
    out.extend(b"0x");
    digits::write_hex(value, out);
}
