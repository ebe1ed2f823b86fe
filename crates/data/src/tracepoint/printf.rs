//! A format string with its arguments, as a list of pieces that are each printed in turn.

use std::io::Write;

use super::field::{Field, Shape, Span};
use super::number::{Integer, Number, Typed, write_0x, write_decimal};
use super::parse::Value;
use super::text::Text;
use super::{Payload, pointer};
use crate::digits;

/// No conversion is padded beyond this, which is the kernel's limit on a whole line.
const WIDEST: u64 = 8192;

/// Some literal text, and the conversion that follows it.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    literal: Literal,
    conversion: Conversion,
    /// `None` without flags, width and precision, as in most conversions.
    spec: Option<Box<Spec>>,
    shortcut: Option<Shortcut>,
}

/// A conversion that only prints a field in decimal or hexadecimal, as most do.
#[derive(Clone, Copy, Debug)]
struct Shortcut {
    offset: usize,
    /// The type that it is printed as, which is no wider than its own.
    integer: Integer,
    is_hex: bool,
}

/// Most literal texts are short, and those are copied at a fixed size.
#[derive(Clone, Debug)]
struct Literal {
    text: Box<[u8]>,
    padded: [u8; 16],
}

impl Literal {
    fn new(text: &[u8]) -> Self {
        Self { text: text.into(), padded: std::array::from_fn(|index| text.get(index).copied().unwrap_or(0)) }
    }

    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        match self.text.len() {
            length @ ..=16 => digits::write_start(&self.padded, length, out),
            _ => out.extend_from_slice(&self.text),
        }
    }
}

#[derive(Clone, Debug)]
enum Conversion {
    None,
    /// With the type that it is printed as, and the letter of the conversion.
    Integer(Number, Integer, u8),
    Character(Number),
    Text(Text),
    Pointer(Number),
    Symbol {
        address: Number,
        with_offset: bool,
    },
    /// With the letters that follow `%p`, and how many bytes to show.
    Target(Span, Vec<u8>, Option<Number>),
}

/// What stands between `%` and a conversion's letters.
#[derive(Clone, Debug, Default)]
struct Spec {
    flags: Vec<u8>,
    width: Option<Number>,
    precision: Option<Number>,
}

/// The pieces of a format string, which is the first argument.
pub(super) fn compile(arguments: Vec<Value>, long_size: u8) -> Option<Vec<Piece>> {
    let mut arguments = arguments.into_iter();
    let Value::Text(Text::Literal(format)) = arguments.next()? else { return None };
    let mut scanner = Scanner { rest: &format, arguments, long_size };
    let (mut pieces, mut literal) = (Vec::new(), Vec::new());
    while let Some(&byte) = scanner.rest.split_off_first() {
        if byte != b'%' || scanner.accept(b'%') {
            literal.push(byte);
            continue;
        }
        let mut spec = scanner.spec()?;
        let conversion = scanner.conversion(&mut spec)?;
        let is_plain = spec.flags.is_empty() && spec.width.is_none() && spec.precision.is_none();
        pieces.push(Piece::new(&std::mem::take(&mut literal), conversion, (!is_plain).then(|| spec.into())));
    }
    pieces.extend((!literal.is_empty()).then(|| Piece::new(&literal, Conversion::None, None)));
    Some(pieces)
}

struct Scanner<'a> {
    rest: &'a [u8],
    arguments: std::vec::IntoIter<Value>,
    long_size: u8,
}

impl<'a> Scanner<'a> {
    fn accept(&mut self, byte: u8) -> bool {
        self.rest.first() == Some(&byte) && self.rest.split_off_first().is_some()
    }

    fn take_while(&mut self, test: impl Fn(&u8) -> bool) -> &'a [u8] {
        let length = self.rest.iter().take_while(|byte| test(byte)).count();
        self.rest.split_off(..length).unwrap_or_default()
    }

    /// A width or a precision, if there is one.
    fn amount(&mut self) -> Option<Option<Number>> {
        if self.accept(b'*') {
            return Some(Some(self.arguments.next()?.number()?.cast(Integer::INT).0));
        }
        Some(String::from_utf8_lossy(self.take_while(u8::is_ascii_digit)).parse().ok().map(Number::Constant))
    }

    fn spec(&mut self) -> Option<Spec> {
        let (flags, width) = (self.take_while(|byte| b"-+ #0".contains(byte)).into(), self.amount()?);
        let precision = if self.accept(b'.') { Some(self.amount()?.unwrap_or(Number::Constant(0))) } else { None };
        Some(Spec { flags, width, precision })
    }

    fn conversion(&mut self, spec: &mut Spec) -> Option<Conversion> {
        let size = match self.take_while(|byte| b"hlLzZtj".contains(byte)) {
            b"" => 4,
            b"hh" => 1,
            b"h" => 2,
            b"l" | b"z" | b"Z" | b"t" => self.long_size,
            _ => 8,
        };
        let (&letter, argument) = (self.rest.split_off_first()?, self.arguments.next()?);
        Some(match letter {
            b'd' | b'i' => Conversion::Integer(argument.number()?.0, Integer { size, signed: true }, letter),
            b'u' | b'x' | b'X' | b'o' => {
                let Typed(number, integer) = argument.number()?;
                Conversion::Integer(number, Integer::unsigned(size.min(integer.promoted().size)), letter)
            }
            b'c' => Conversion::Character(argument.number()?.0),
            b's' => Conversion::Text(argument.text()),
            b'p' => match self.take_while(u8::is_ascii_alphanumeric) {
                [kind @ (b'S' | b's' | b'F' | b'f' | b'B'), ..] => {
                    Conversion::Symbol { address: self.address(argument)?, with_offset: kind.is_ascii_uppercase() }
                }
                // The width of these two is the size of what is shown.
                b"b" => spec.width.take().and(argument.span()).map(Text::Bitmask).map(Conversion::Text)?,
                b"bl" => spec.width.take().and(argument.span()).map(Text::BitList).map(Conversion::Text)?,
                letters @ [b'h', ..] => Conversion::Target(argument.span()?, letters.into(), spec.width.take()),
                letters if pointer::shows_target(letters) => Conversion::Target(argument.span()?, letters.into(), None),
                _ => Conversion::Pointer(self.address(argument)?),
            },
            _ => return None,
        })
    }

    fn address(&self, argument: Value) -> Option<Number> {
        Some(argument.number()?.cast(Integer::unsigned(self.long_size)).0)
    }
}

impl Piece {
    fn new(literal: &[u8], conversion: Conversion, spec: Option<Box<Spec>>) -> Self {
        let shortcut = match (&conversion, &spec) {
            (
                &Conversion::Integer(Number::Field { offset, integer: field }, integer, letter @ (b'x' | b'd' | b'u')),
                None,
            ) => (integer.size <= field.size).then_some(Shortcut { offset, integer, is_hex: letter == b'x' }),
            _ => None,
        };
        Self { literal: Literal::new(literal), conversion, spec, shortcut }
    }

    /// Whether it gives nothing but printable ASCII, whatever the sample holds.
    pub fn is_printable(&self) -> bool {
        let is_number = matches!(self.conversion, Conversion::None | Conversion::Integer(..) | Conversion::Pointer(_));
        is_number && self.literal.text.iter().all(|byte| matches!(byte, b' '..=b'~'))
    }

    pub fn needs_symbols(&self) -> bool {
        matches!(self.conversion, Conversion::Symbol { .. })
    }

    #[inline(always)]
    pub fn write(&self, payload: &Payload, out: &mut Vec<u8>) {
        let words = if payload.kernel.order.is_big_endian() { &[] } else { payload.bytes };
        self.literal.write(out);
        if let Some(Shortcut { offset, integer, is_hex }) = self.shortcut
            && let Some(bytes) = words.get(offset..).and_then(<[u8]>::first_chunk)
        {
            // Reading a whole word saves a jump that depends on the size.
            let value = integer.convert(u64::from_le_bytes(*bytes));
            if is_hex { digits::write_hex(value, out) } else { write_decimal(value, integer.signed, out) }
        } else if !matches!(self.conversion, Conversion::None) {
            self.convert(payload, out);
        }
    }

    #[inline(never)]
    fn convert(&self, payload: &Payload, out: &mut Vec<u8>) {
        let start = out.len();
        match &self.conversion {
            Conversion::Integer(number, integer, letter) => {
                write_digits(integer.convert(number.value(payload)), *letter, out);
            }
            Conversion::Text(text) => text.write(payload, out),
            Conversion::None => {}
            Conversion::Character(number) => out.extend(Some(number.value(payload) as u8).filter(|&byte| byte != 0)),
            Conversion::Pointer(address) => match address.value(payload) {
                0 => out.extend(b"(nil)"),
                address => write_0x(address, out),
            },
            Conversion::Symbol { address, with_offset } => {
                write_symbol(address.value(payload), *with_offset, payload, out)
            }
            Conversion::Target(span, letters, count) => {
                let (bytes, count) =
                    (span.bytes(payload), count.as_ref().map_or(u64::MAX, |count| count.value(payload)));
                pointer::write(letters, &bytes[..count.min(bytes.len() as u64) as usize], payload.kernel.order, out);
            }
        }
        if let Some(spec) = &self.spec {
            spec.apply(&self.conversion, payload, start, out);
        }
    }
}

fn write_symbol(address: u64, with_offset: bool, payload: &Payload, out: &mut Vec<u8>) {
    let Some((name, offset)) = (payload.symbols)(address) else { return write_0x(address, out) };
    out.extend_from_slice(name.as_bytes());
    if with_offset {
        out.push(b'+');
        write_0x(offset, out);
    }
}

/// Appends a value as the conversion `letter` does.
#[inline(always)]
fn write_digits(value: u64, letter: u8, out: &mut Vec<u8>) {
    match letter {
        b'x' => digits::write_hex(value, out),
        b'X' | b'o' => write_rare_digits(value, letter, out),
        _ => write_decimal(value, letter != b'u', out),
    }
}

#[inline(never)]
fn write_rare_digits(value: u64, letter: u8, out: &mut Vec<u8>) {
    _ = if letter == b'o' { write!(out, "{value:o}") } else { write!(out, "{value:X}") };
}

impl Spec {
    /// Cuts, marks and pads what a conversion has written from `start` on.
    fn apply(&self, conversion: &Conversion, payload: &Payload, start: usize, out: &mut Vec<u8>) {
        let has = |flag| self.flags.contains(&flag);
        let amount = |number: &Option<Number>| number.as_ref().map(|number| number.value(payload) as i64);
        let precision =
            amount(&self.precision).and_then(|value| u64::try_from(value).ok()).map(|value| value.min(WIDEST) as usize);
        let width = amount(&self.width).unwrap_or(0);
        let (is_left, width) = (has(b'-') || width < 0, width.unsigned_abs().min(WIDEST) as usize);
        match *conversion {
            Conversion::Integer(_, integer, letter) => {
                let (is_negative, is_zero) = (out[start] == b'-', out[start] == b'0');
                let prefix: &[u8] = match letter {
                    b'x' if has(b'#') && !is_zero => b"0x",
                    b'X' if has(b'#') && !is_zero => b"0X",
                    b'o' if has(b'#') && !is_zero => b"0",
                    _ if integer.signed && !is_negative && has(b'+') => b"+",
                    _ if integer.signed && !is_negative && has(b' ') => b" ",
                    _ => b"",
                };
                let digits = start + usize::from(is_negative);
                let filling = (has(b'0') && !is_left).then(|| width.saturating_sub(prefix.len() + digits - start));
                let zeros = precision.or(filling).unwrap_or(0).saturating_sub(out.len() - digits);
                insert(prefix.iter().copied().chain(std::iter::repeat_n(b'0', zeros)), digits, out);
            }
            Conversion::Text(_) => out.truncate(precision.map_or(usize::MAX, |most| start + most)),
            _ => {}
        }
        let spaces = std::iter::repeat_n(b' ', width.saturating_sub(out.len() - start));
        insert(spaces, if is_left { out.len() } else { start }, out);
    }
}

fn insert(bytes: impl Iterator<Item = u8>, at: usize, out: &mut Vec<u8>) {
    let end = out.len();
    out.extend(bytes);
    let added = out.len() - end;
    out[at..].rotate_right(added);
}

/// The pieces between `name=` and the next space or comma.
pub(super) fn labelled(pieces: &[Piece], name: &str) -> Option<Vec<Piece>> {
    let is_gap = |byte: &u8| b" ,\t\n([".contains(byte);
    let label = format!("{name}=");
    let (index, prefix) = pieces.iter().enumerate().find_map(|(index, piece)| {
        Some((index, piece.literal.text.rsplit(is_gap).next()?.strip_prefix(label.as_bytes())?))
    })?;
    let mut value = vec![Piece { literal: Literal::new(prefix), ..pieces[index].clone() }];
    value.extend(pieces[index + 1..].iter().take_while(|piece| !piece.literal.text.iter().any(is_gap)).cloned());
    Some(value)
}

/// The conversion whose argument is nothing but this field.
pub(super) fn converting(pieces: &[Piece], field: &Field) -> Option<Vec<Piece>> {
    let is_field = |piece: &&Piece| match (&piece.conversion, field.shape) {
        (
            Conversion::Integer(number, ..)
            | Conversion::Pointer(number)
            | Conversion::Symbol { address: number, .. }
            | Conversion::Text(Text::Pointer(number)),
            Shape::Scalar { offset, integer },
        ) => *number == Number::Field { offset, integer },
        (Conversion::Text(Text::Characters(shown)) | Conversion::Target(shown, ..), Shape::Array { span, .. }) => {
            *shown == span
        }
        _ => false,
    };
    let conversion = pieces.iter().find(is_field)?.conversion.clone();
    let literal: &[u8] = if matches!(conversion, Conversion::Integer(.., b'x' | b'X')) { b"0x" } else { b"" };
    Some(vec![Piece::new(literal, conversion, None)])
}
