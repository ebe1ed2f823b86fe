//! Numbers, strings and lists as perf.data stores them.

use crate::Malformed;

/// The byte order of a recording, relative to this host's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByteOrder {
    /// Whether the producer's order differs from the host's.
    pub swapped: bool,
}

macro_rules! numbers {
    ($($number:ident)*) => {
        impl ByteOrder {$(
            /// The number at `offset`, if the bytes reach that far.
            #[inline]
            pub fn $number(self, bytes: &[u8], offset: usize) -> Option<$number> {
                let value = $number::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?);
                Some(if self.swapped { value.swap_bytes() } else { value })
            }
        )*}

        impl Cursor<'_> {$(
            /// Takes a number.
            #[inline]
            pub fn $number(&mut self) -> Result<$number, Malformed> {
                let value = self.order.$number(self.rest, 0).ok_or(TOO_SHORT)?;
                self.rest = &self.rest[size_of::<$number>()..];
                Ok(value)
            }
        )*}

        $(impl Wire for $number {
            fn read(cursor: &mut Cursor) -> Result<Self, Malformed> {
                cursor.$number()
            }
            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.to_ne_bytes());
            }
        })*
    };
}
numbers!(u16 u32 i32 u64);

impl ByteOrder {
    /// Whether the producer was big-endian. Its compiler then filled bit-fields from the top bit down.
    #[inline]
    pub fn is_big_endian(self) -> bool {
        self.swapped != cfg!(target_endian = "big")
    }
}

const TOO_SHORT: Malformed = Malformed("a record or header ends before its fields do");

/// Takes values from the front of some bytes.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a> {
    rest: &'a [u8],
    order: ByteOrder,
}

impl<'a> Cursor<'a> {
    /// Starts at the first byte.
    #[inline]
    pub fn new(bytes: &'a [u8], order: ByteOrder) -> Self {
        Self { rest: bytes, order }
    }

    /// What has not been taken.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Takes `count` bytes.
    #[inline]
    pub fn bytes(&mut self, count: u64) -> Result<&'a [u8], Malformed> {
        let (taken, rest) = usize::try_from(count).ok().and_then(|n| self.rest.split_at_checked(n)).ok_or(TOO_SHORT)?;
        self.rest = rest;
        Ok(taken)
    }

    /// Takes `count` 64-bit words.
    #[inline]
    pub fn words(&mut self, count: u64) -> Result<Words<'a>, Malformed> {
        Ok(Words { words: self.bytes(count.saturating_mul(8))?.as_chunks().0, order: self.order })
    }

    /// Takes any value that has a stored form.
    pub fn take<T: Wire>(&mut self) -> Result<T, Malformed> {
        T::read(self)
    }
}

/// The bytes before the first NUL, or all of them.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// Appends `text` and one or more NULs, a multiple of `alignment` bytes in all.
pub fn write_padded(text: &[u8], alignment: usize, out: &mut Vec<u8>) {
    let end = out.len() + (text.len() + 1).next_multiple_of(alignment);
    out.extend(text);
    out.resize(end, 0);
}

/// An array of 64-bit words inside a record, which need not be aligned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Words<'a> {
    words: &'a [[u8; 8]],
    order: ByteOrder,
}

impl<'a> Words<'a> {
    /// How many there are.
    #[inline]
    pub fn len(self) -> usize {
        self.words.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.words.is_empty()
    }

    /// The producer's byte order.
    #[inline]
    pub fn order(self) -> ByteOrder {
        self.order
    }

    /// The word at `index`.
    #[inline]
    pub fn get(self, index: usize) -> Option<u64> {
        self.order.u64(self.words.get(index)?, 0)
    }

    /// The words in order.
    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + Clone + 'a {
        let swapped = self.order.swapped;
        self.words.iter().map(|word| u64::from_ne_bytes(*word)).map(move |w| if swapped { w.swap_bytes() } else { w })
    }

    /// Appends the words in the host's order.
    pub fn write(self, out: &mut Vec<u8>) {
        self.iter().for_each(|word| word.write(out));
    }
}

impl<'a> From<&'a [u64]> for Words<'a> {
    fn from(words: &'a [u64]) -> Self {
        Self { words: bytemuck::cast_slice(words), order: ByteOrder::default() }
    }
}

/// A value with a stored form, as the header's features use it.
pub trait Wire: Sized {
    /// Takes the value from the cursor.
    fn read(cursor: &mut Cursor) -> Result<Self, Malformed>;
    /// Appends the value in the host's order.
    fn write(&self, out: &mut Vec<u8>);
}

/// A 32-bit length, then the text, padded with NULs.
impl Wire for String {
    fn read(cursor: &mut Cursor) -> Result<Self, Malformed> {
        let length = cursor.u32()?;
        Ok(String::from_utf8_lossy(until_nul(cursor.bytes(length.into())?)).into_owned())
    }

    fn write(&self, out: &mut Vec<u8>) {
        const ALIGNMENT: usize = 64;
        ((self.len() + 1).next_multiple_of(ALIGNMENT) as u32).write(out);
        write_padded(self.as_bytes(), ALIGNMENT, out);
    }
}

/// A 32-bit count, then the items.
impl<T: Wire> Wire for Vec<T> {
    fn read(cursor: &mut Cursor) -> Result<Self, Malformed> {
        (0..cursor.u32()?).map(|_| cursor.take()).collect()
    }

    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u32).write(out);
        self.iter().for_each(|item| item.write(out));
    }
}

/// Declares a struct that is stored as its fields, in order.
macro_rules! wire_struct {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name { $($(#[$field_doc])* pub $field: $kind,)* }

        impl $crate::wire::Wire for $name {
            fn read(cursor: &mut $crate::wire::Cursor) -> Result<Self, $crate::Malformed> {
                Ok(Self { $($field: cursor.take()?,)* })
            }
            fn write(&self, out: &mut Vec<u8>) {
                $($crate::wire::Wire::write(&self.$field, out);)*
            }
        }
    };
}
pub(crate) use wire_struct;
