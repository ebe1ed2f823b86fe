//! A tracepoint's fields, and where a sample keeps each.

use super::Payload;
use super::number::{Integer, Number, write_0x, write_decimal};
use super::text::write_bytes;
use crate::wire::until_nul;

/// Some bytes of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Span {
    /// At a fixed place.
    Fixed { offset: usize, size: usize },
    /// From here to the end.
    Rest { offset: usize },
    /// Where the word at `offset` says: the size is in its high half, and the distance from `base` in the low half.
    Dynamic { offset: usize, base: usize },
}

impl Span {
    #[inline]
    pub fn bytes<'a>(self, payload: &Payload<'a, '_>) -> &'a [u8] {
        let (start, size) = match self {
            Self::Fixed { offset, size } => (offset, size),
            Self::Rest { offset } => (offset, usize::MAX),
            Self::Dynamic { offset, base } => {
                let word = payload.kernel.order.u32(payload.bytes, offset).unwrap_or(0) as usize;
                (base + (word & 0xffff), word >> 16)
            }
        };
        let rest = payload.bytes.get(start..).unwrap_or_default();
        &rest[..size.min(rest.len())]
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Scalar { offset: usize, integer: Integer },
    Array { span: Span, element: Integer },
}

/// One field of a tracepoint.
#[derive(Clone, Debug)]
pub struct Field {
    /// Its name.
    pub name: String,
    pub(super) shape: Shape,
    /// Whether its type suggests text, for an array, or else an address or a set of bits.
    is_special: bool,
}

impl Field {
    /// From a line such as `field:char comm[16]; offset:8; size:16; signed:0;`.
    pub(super) fn parse(line: &str, long_size: u8) -> Option<Self> {
        let (declaration, place) = line.trim_start().strip_prefix("field:")?.split_once(';')?;
        let number = |label| place.split_once(label)?.1.split(';').next()?.trim().parse::<u16>().ok().map(usize::from);
        let (offset, size, signed) = (number("offset:")?, number("size:")?, number("signed:") == Some(1));
        let (declarator, count) = match declaration.trim_end().strip_suffix(']').and_then(|rest| rest.rsplit_once('['))
        {
            Some((declarator, count)) => (declarator, Some(count.parse::<usize>().ok())),
            None => (declaration.trim_end(), None),
        };
        let (kind, name) = declarator.split_at(declarator.rfind([' ', '*'])? + 1);
        let words = Vec::from_iter(kind.split([' ', '[', ']']).filter(|word| !word.is_empty()));
        let span = match (*words.first()?, size) {
            ("__data_loc", _) => Span::Dynamic { offset, base: 0 },
            ("__rel_loc", _) => Span::Dynamic { offset, base: offset + size },
            (_, 0) => Span::Rest { offset },
            (_, 1 | 2 | 4 | 8) if count.is_none() => {
                let shape = Shape::Scalar { offset, integer: Integer { size: size as u8, signed } };
                let is_special = kind.contains('*') || (words.contains(&"long") && !signed);
                return Some(Self { name: name.into(), shape, is_special });
            }
            _ => Span::Fixed { offset, size },
        };
        let by_count =
            count.flatten().and_then(|count| size.checked_div(count)).filter(|size| matches!(size, 1 | 2 | 4 | 8));
        let by_name = || {
            if kind.contains('*') { Some(long_size) } else { Integer::named(&words, long_size).map(|named| named.size) }
        };
        let element = Integer { size: by_count.map(|size| size as u8).or_else(by_name).unwrap_or(1), signed };
        Some(Self { name: name.into(), shape: Shape::Array { span, element }, is_special: element.size == 1 })
    }

    /// Its value in a sample's raw data, if it is one number.
    pub fn number(&self, raw: &[u8], order: crate::wire::ByteOrder) -> Option<u64> {
        let Shape::Scalar { offset, integer } = self.shape else { return None };
        integer.read(raw, offset, order)
    }

    /// Appends its value in a way that its type alone decides.
    pub(super) fn write(&self, payload: &Payload, out: &mut Vec<u8>) {
        match self.shape {
            Shape::Scalar { offset, integer } => {
                let value = Number::Field { offset, integer }.value(payload);
                match self.is_special {
                    true => write_0x(value, out),
                    false => write_decimal(value, integer.signed, out),
                }
            }
            Shape::Array { span, .. } => {
                let (bytes, is_legible) =
                    (span.bytes(payload), |byte: &u8| matches!(byte, b' '..=b'~' | b'\t' | b'\n'));
                if self.is_special && until_nul(bytes).iter().all(is_legible) {
                    return out.extend(until_nul(bytes));
                }
                out.extend(b"ARRAY[");
                write_bytes(bytes.iter(), ", ", out);
                out.push(b']');
            }
        }
    }
}
