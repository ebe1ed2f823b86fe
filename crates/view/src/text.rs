//! Names and numbers as text. `script` is bound by this work, so numbers avoid the formatting machinery.

use std::borrow::Cow;
use std::io::Write;

use perfx_data::digits;

/// A name with its control characters escaped, so that it can neither split a row nor drive a terminal.
pub fn escape(name: &str) -> Cow<'_, str> {
    // Every control character starts with one of these bytes.
    let is_suspect = |byte: u8| u8::from(byte < 0x20) | u8::from(byte == 0x7f) | u8::from(byte == 0xc2);
    if name.bytes().fold(0, |any, byte| any | is_suspect(byte)) == 0 {
        return name.into();
    }
    let mut escaped = String::with_capacity(name.len() + 8);
    for character in name.chars() {
        match character {
            '\n' | '\r' | '\t' => escaped.extend(character.escape_default()),
            _ if character.is_control() => escaped += &format!("\\x{:02x}", character as u32),
            _ => escaped.push(character),
        }
    }
    escaped.into()
}

/// A name in at most `width` characters, in which the function's own name stays visible.
///
/// First its parameters and generic arguments go, and then its middle.
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if name.chars().count() <= width {
        return name.into();
    }
    let mut outline = outline(name);
    if outline.len() > width {
        let head = width / 4;
        outline.splice(head..outline.len() - width.saturating_sub(head + 1), (width > 0).then_some('…'));
    }
    String::from_iter(outline).into()
}

/// A name without its parameters and generic arguments.
pub(crate) fn outline(name: &str) -> Vec<char> {
    const OPERATOR: [char; 8] = ['o', 'p', 'e', 'r', 'a', 't', 'o', 'r'];
    let (mut outline, mut depth) = (Vec::new(), 0usize);
    for character in name.chars() {
        // A Rust name such as `<T as Trait>::f` starts with a bracket that holds no arguments.
        let opens = matches!(character, '<' | '(') && !outline.is_empty() && !outline.ends_with(&OPERATOR);
        match (depth, character) {
            (0, _) if opens => outline.extend([character, '…']),
            (0, _) | (1, '>' | ')') => outline.push(character),
            _ => {}
        }
        depth = if opens { depth + 1 } else { depth.saturating_sub(matches!(character, '>' | ')').into()) };
    }
    outline
}

/// `part` as a percentage of `total`; 0 if there is no total.
pub fn percent(part: u64, total: u64) -> f64 {
    if total == 0 { 0.0 } else { 100.0 * part as f64 / total as f64 }
}

/// A size in the megabytes of perf's messages.
pub fn megabytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// The escape sequences to put around a percentage: red where it is hot, green where it is warm.
pub fn heat_color(percent: f64, color: bool) -> (&'static str, &'static str) {
    match percent {
        5.0.. if color => ("\x1b[31m", "\x1b[m"),
        0.5.. if color => ("\x1b[32m", "\x1b[m"),
        _ => ("", ""),
    }
}

/// A value as 16 hexadecimal digits, with spaces in place of leading zeros.
#[inline]
pub fn hex16(value: u64) -> [u8; 16] {
    const BLANKS: [[u8; 16]; 2] = [[b'0' ^ b' '; 16], [0; 16]];
    let (digits, zeros) = (digits::hex_digits(value), (value | 1).leading_zeros() as usize / 4);
    let blanks = &BLANKS.as_flattened()[16 - zeros..][..16];
    std::array::from_fn(|index| digits[index] ^ blanks[index])
}

/// Appends text to a buffer.
pub trait Text {
    /// Appends a string.
    fn text(&mut self, text: &str) -> &mut Self;
    /// Appends some of one character.
    fn repeated(&mut self, byte: u8, count: usize) -> &mut Self;
    /// Appends a number, at the right of at least `width` characters that `fill` makes up.
    fn number(&mut self, value: impl Into<i128>, width: usize, fill: u8) -> &mut Self;
    /// Appends what `format_args!` made.
    fn format(&mut self, arguments: std::fmt::Arguments) -> &mut Self;

    /// Appends `0x` and a number's hexadecimal digits.
    fn hex(&mut self, value: u64) -> &mut Self;

    /// Appends the last `DIGITS` of a number's 16 hexadecimal digits.
    fn padded_hex<const DIGITS: usize>(&mut self, value: u64) -> &mut Self;

    /// Appends a number that is not negative as `%*.2f` does.
    fn hundredths(&mut self, value: f64, width: usize) -> &mut Self {
        let scaled = value * 100.0;
        // Near a half, only the exact decimal expansion can say which way to round.
        if (scaled.fract() - 0.5).abs() < 1e-6 || scaled > 1e9 {
            return self.format(format_args!("{value:width$.2}"));
        }
        let rounded = (scaled + 0.5) as u64;
        self.number(rounded / 100, width.saturating_sub(3), b' ').text(".").number(rounded % 100, 2, b'0')
    }

    /// Appends a string, and spaces up to `width` characters.
    fn left(&mut self, text: &str, width: usize) -> &mut Self {
        self.text(text).repeated(b' ', width.saturating_sub(text.chars().count()))
    }

    /// Appends spaces and a string, `width` characters or more in all.
    fn right(&mut self, text: &str, width: usize) -> &mut Self {
        self.repeated(b' ', width.saturating_sub(text.chars().count())).text(text)
    }
}

impl Text for Vec<u8> {
    #[inline(always)]
    fn text(&mut self, text: &str) -> &mut Self {
        self.extend_from_slice(text.as_bytes());
        self
    }

    #[inline]
    fn repeated(&mut self, byte: u8, count: usize) -> &mut Self {
        self.resize(self.len() + count, byte);
        self
    }

    #[inline(always)]
    fn number(&mut self, value: impl Into<i128>, width: usize, fill: u8) -> &mut Self {
        // Appending a fixed size and cutting it back needs no call to `memset` or `memcpy`.
        const ROOM: usize = 32;
        let value = value.into();
        let (Ok(mut rest), ..=ROOM) = (u64::try_from(value), width) else {
            return self.right(&value.to_string(), width);
        };
        let digits = rest.checked_ilog10().map_or(1, |log| log as usize + 1);
        let end = self.len() + digits.max(width);
        self.extend_from_slice(&[fill; ROOM]);
        self.truncate(end);
        for digit in self[end - digits..].iter_mut().rev() {
            (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
        self
    }

    #[inline(always)]
    fn padded_hex<const DIGITS: usize>(&mut self, value: u64) -> &mut Self {
        self.extend_from_slice(&digits::hex_digits(value)[16 - DIGITS..]);
        self
    }

    #[inline]
    fn hex(&mut self, value: u64) -> &mut Self {
        digits::write_hex(value, self.text("0x"));
        self
    }

    fn format(&mut self, arguments: std::fmt::Arguments) -> &mut Self {
        self.write_fmt(arguments).expect("a vector takes everything");
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_short_name_keeps_the_function() {
        let name = "std::vector<int, std::allocator<int> >::push_back(int const&)";
        assert_eq!(shorten(name, 40), "std::vector<…>::push_back(…)");
        assert_eq!(shorten(name, 20), "std::…::push_back(…)");
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(500))]

        #[test]
        fn hex_is_as_printf_has_it(value: u64, shift in 0..=64u32) {
            let value = value.checked_shr(shift).unwrap_or(0);
            prop_assert_eq!(hex16(value).to_vec(), format!("{value:16x}").into_bytes());
        }

        #[test]
        fn hundredths_are_as_printf_has_them(part in 0..5000u64, total in prop::sample::select(&[0, 7, 800, 4000, 4999])) {
            let share = percent(part, total);
            prop_assert_eq!(Vec::new().hundredths(share, 6).clone(), format!("{share:6.2}").into_bytes());
        }

        #[test]
        fn a_shortened_name_fits(name in "[a<>():é]{0,40}", width in 0..30usize) {
            prop_assert!(shorten(&name, width).chars().count() <= width);
        }

        #[test]
        fn numbers_are_as_printf_has_them(value: i64, shift in 0..64u32, width in 0..40usize) {
            let value = value >> shift;
            prop_assert_eq!(Vec::new().number(value, width, b' ').clone(), format!("{value:width$}").into_bytes());
        }

        #[test]
        fn only_control_characters_are_escaped(name in "[\\x00-\\u{17f}]{0,12}") {
            prop_assert!(!escape(&name).contains(char::is_control));
            prop_assert_eq!(escape(&name) == name, !name.contains(char::is_control));
        }
    }
}
