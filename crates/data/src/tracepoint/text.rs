//! The expressions that `%s` prints: strings, and what the kernel's `__print_*` helpers make.

use std::io::Write;

use super::Payload;
use super::field::Span;
use super::number::{Integer, Number, Typed, write_0x};
use crate::wire::until_nul;

#[derive(Clone, Debug)]
pub(super) enum Text {
    Literal(Vec<u8>),
    /// A string in the sample.
    Characters(Span),
    /// The address of a string in the kernel.
    Pointer(Number),
    /// A condition, and the texts for true and for false.
    Choice(Number, Box<[Text; 2]>),
    /// The names of the masks that are set, and then the remaining bits.
    Flags {
        value: Typed,
        delimiter: Vec<u8>,
        names: Vec<(u64, Vec<u8>)>,
    },
    /// The name of a value.
    Symbol {
        value: Typed,
        names: Vec<(u64, Vec<u8>)>,
    },
    Hex {
        span: Span,
        count: Number,
        spaced: bool,
    },
    Array {
        span: Span,
        count: Number,
        element: Integer,
    },
    /// A bitmap, as groups of 32 bits.
    Bitmask(Span),
    /// A bitmap, as ranges of the bits that are set.
    BitList(Span),
}

impl Text {
    pub fn write(&self, payload: &Payload, out: &mut Vec<u8>) {
        match self {
            Self::Literal(text) => out.extend_from_slice(text),
            Self::Characters(span) => out.extend_from_slice(until_nul(span.bytes(payload))),
            Self::Pointer(address) => {
                let address = address.value(payload);
                match payload.kernel.strings.get(&address) {
                    Some(text) => out.extend_from_slice(text),
                    None => _ = write!(out, "{address:x}"),
                }
            }
            Self::Choice(condition, texts) => texts[usize::from(condition.value(payload) == 0)].write(payload, out),
            Self::Flags { value, delimiter, names } => write_flags(bits_of(value, payload), delimiter, names, out),
            Self::Symbol { value, names } => {
                let (number, integer) = (value.0.value(payload), value.1.promoted());
                match names.iter().find(|&&(known, _)| integer.convert(known) == number) {
                    Some((_, name)) => out.extend_from_slice(name),
                    None => write_0x(Integer::unsigned(integer.size).convert(number), out),
                }
            }
            Self::Hex { span, count, spaced } => {
                write_bytes(
                    span.bytes(payload).iter().take(count.value(payload) as usize),
                    if *spaced { " " } else { "" },
                    out,
                );
            }
            Self::Array { span, count, element } => {
                let read =
                    |index| element.read(span.bytes(payload), index * usize::from(element.size), payload.kernel.order);
                out.push(b'{');
                for (index, value) in (0..count.value(payload) as usize).map_while(read).enumerate() {
                    out.extend((index > 0).then_some(b','));
                    write_0x(value, out);
                }
                out.push(b'}');
            }
            Self::Bitmask(span) => {
                let (count, bit) = bitmap(*span, payload);
                for group in (0..count / 32).rev() {
                    let bits = (0..32).fold(0, |bits, index| bits | u32::from(bit(32 * group + index)) << index);
                    _ = write!(out, "{bits:08x}{}", if group == 0 { "" } else { "," });
                }
            }
            Self::BitList(span) => write_bit_list(*span, payload, out),
        }
    }
}

/// A value without the bits that extending its sign added.
fn bits_of(Typed(number, integer): &Typed, payload: &Payload) -> u64 {
    Integer::unsigned(integer.size).convert(number.value(payload))
}

fn write_flags(mut bits: u64, delimiter: &[u8], names: &[(u64, Vec<u8>)], out: &mut Vec<u8>) {
    let mut before: &[u8] = b"";
    for (mask, name) in names {
        if *mask != 0 && bits & mask == *mask {
            out.extend_from_slice(std::mem::replace(&mut before, delimiter));
            out.extend_from_slice(name);
            bits &= !mask;
        }
    }
    if bits != 0 {
        out.extend_from_slice(before);
        write_0x(bits, out);
    }
}

/// Appends two digits for each byte.
pub(super) fn write_bytes<'a>(bytes: impl Iterator<Item = &'a u8>, between: &str, out: &mut Vec<u8>) {
    for (index, byte) in bytes.enumerate() {
        _ = write!(out, "{}{byte:02x}", if index == 0 { "" } else { between });
    }
}

/// How many bits an array of `long` has, and a test for each.
fn bitmap(span: Span, payload: &Payload) -> (usize, impl Fn(usize) -> bool) {
    let (bytes, kernel) = (span.bytes(payload), payload.kernel);
    let mirror = if kernel.order.is_big_endian() { usize::from(kernel.long_size) - 1 } else { 0 };
    (8 * bytes.len(), move |bit| bytes.get((bit / 8) ^ mirror).is_some_and(|byte| byte >> (bit % 8) & 1 != 0))
}

fn write_bit_list(span: Span, payload: &Payload, out: &mut Vec<u8>) {
    let ((count, bit), start) = (bitmap(span, payload), out.len());
    for index in (0..count).filter(|&index| bit(index)) {
        if index == 0 || !bit(index - 1) {
            _ = write!(out, "{}{index}", if out.len() == start { "" } else { "," });
        } else if !bit(index + 1) {
            _ = write!(out, "-{index}");
        }
    }
}
