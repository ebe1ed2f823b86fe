//! Numbers as text, without the formatting machinery. `script` is bound by this work.
//!
//! Appending a fixed size and cutting it back needs no call to `memcpy`, and no loop whose length must be predicted.

/// A value as 16 hexadecimal digits in ASCII, the first in the highest byte.
#[inline]
pub fn hex_digits(value: u64) -> u128 {
    const ONES: u64 = u64::MAX / 0xff;
    // Spread the digits to a byte each, then turn them all into ASCII at once.
    let eight = |half: u32| {
        let mut digits = u64::from(half);
        digits = (digits | digits << 16) & 0x0000_ffff_0000_ffff;
        digits = (digits | digits << 8) & 0x00ff_00ff_00ff_00ff;
        digits = (digits | digits << 4) & 0x0f0f_0f0f_0f0f_0f0f;
        let letters = (digits + 6 * ONES) >> 4 & ONES;
        u128::from(digits + u64::from(b'0') * ONES + letters * u64::from(b'a' - b'9' - 1))
    };
    eight((value >> 32) as u32) << 64 | eight(value as u32)
}

/// Appends the first `length` of some bytes.
#[inline(always)]
pub fn write_start<const N: usize>(bytes: &[u8; N], length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// Appends a value as `%x` does.
#[inline(always)]
pub fn write_hex(value: u64, out: &mut Vec<u8>) {
    let unused = (value | 1).leading_zeros() / 4;
    write_start(&hex_digits(value << (4 * unused)).to_be_bytes(), 16 - unused as usize, out);
}

/// Appends a value as `%u` does.
#[inline(always)]
pub fn write_decimal(value: u64, out: &mut Vec<u8>) {
    const ZEROS: u64 = u64::from_ne_bytes([b'0'; 8]);
    if value >= EIGHT_DIGITS {
        return write_long_decimal(value, out);
    }
    let digits = decimal_digits(value);
    let unused = (digits | 1 << 56).trailing_zeros() / 8;
    write_start(&((digits | ZEROS) >> (8 * unused)).to_le_bytes(), 8 - unused as usize, out);
}

/// The last eight decimal digits of a value.
#[inline(always)]
pub fn eight_digits(value: u64) -> [u8; 8] {
    (decimal_digits(value % EIGHT_DIGITS) | u64::from_ne_bytes([b'0'; 8])).to_le_bytes()
}

const EIGHT_DIGITS: u64 = 100_000_000;

#[inline(never)]
fn write_long_decimal(value: u64, out: &mut Vec<u8>) {
    write_decimal(value / EIGHT_DIGITS, out);
    out.extend(decimal_digits(value % EIGHT_DIGITS).to_le_bytes().map(|digit| digit | b'0'));
}

/// The eight digits of a value below [`EIGHT_DIGITS`], a byte each, the first in the lowest.
#[inline(always)]
fn decimal_digits(value: u64) -> u64 {
    // Each step halves every group of digits, dividing by multiplying.
    let fours = (value / 10_000) | (value % 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x7f_0000_007f;
    let twos = hundreds | (fours - 100 * hundreds) << 16;
    let tens = (twos * 103) >> 10 & 0x000f_000f_000f_000f;
    tens | (twos - 10 * tens) << 8
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(perfx_testkit::seeded(5000))]

        #[test]
        fn digits_are_as_printf_has_them(value: u64, shift in 0..=64u32) {
            let (value, mut out) = (value.checked_shr(shift).unwrap_or(0), Vec::new());
            write_hex(value, &mut out);
            write_decimal(value, &mut out);
            prop_assert_eq!(out, format!("{value:x}{value}").into_bytes());
        }
    }
}
