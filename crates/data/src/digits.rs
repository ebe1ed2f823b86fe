//! Numbers as text, without the formatting machinery. `script` is bound by this work.
//!
//! Appending a fixed size and cutting it back needs no call to `memcpy`, and no loop whose length must be predicted.

/// A value as 16 hexadecimal digits in ASCII.
#[inline(always)]
#[cfg(target_arch = "x86_64")]
pub fn hex_digits(value: u64) -> [u8; 16] {
    use std::arch::x86_64::*;
    // SAFETY: these touch no memory, and every x86-64 has them.
    unsafe {
        let bytes = _mm_cvtsi64_si128(value.swap_bytes().cast_signed());
        let digits = _mm_and_si128(_mm_unpacklo_epi8(_mm_srli_epi16::<4>(bytes), bytes), _mm_set1_epi8(15));
        let letters = _mm_and_si128(_mm_cmpgt_epi8(digits, _mm_set1_epi8(9)), _mm_set1_epi8((b'a' - b'9' - 1) as i8));
        bytemuck::cast(_mm_add_epi8(_mm_add_epi8(digits, _mm_set1_epi8(b'0' as i8)), letters))
    }
}

/// A value as 16 hexadecimal digits in ASCII.
#[inline(always)]
#[cfg(not(target_arch = "x86_64"))]
pub fn hex_digits(value: u64) -> [u8; 16] {
    std::array::from_fn(|index| b"0123456789abcdef"[(value >> (60 - 4 * index)) as usize & 15])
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
    write_start(&hex_digits(value << (4 * unused)), 16 - unused as usize, out);
}

/// Appends a value as `%u` does.
#[inline(always)]
pub fn write_decimal(value: u64, out: &mut Vec<u8>) {
    let Some(&group) = GROUPS.get(value.try_into().unwrap_or(usize::MAX)) else {
        return write_long_decimal(value, out);
    };
    let unused = u32::from(group[3]);
    write_start(&(u32::from_le_bytes(group) >> (8 * unused)).to_le_bytes(), 3 - unused as usize, out);
}

#[inline(never)]
fn write_long_decimal(value: u64, out: &mut Vec<u8>) {
    write_decimal(value / 1000, out);
    write_start(&GROUPS[(value % 1000) as usize], 3, out);
}

/// The last three decimal digits of a value.
#[inline(always)]
pub fn three_digits(value: u32) -> [u8; 3] {
    let [digits @ .., _] = GROUPS[(value % 1000) as usize];
    digits
}

/// For each number below 1000, its three digits, and how many of them are needless zeros.
static GROUPS: [[u8; 4]; 1000] = {
    let (mut groups, mut value) = ([[0; 4]; 1000], 0);
    while value < 1000 {
        let unused = (value < 100) as u8 + (value < 10) as u8;
        groups[value] = [b'0' + (value / 100) as u8, b'0' + (value / 10 % 10) as u8, b'0' + (value % 10) as u8, unused];
        value += 1;
    }
    groups
};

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
