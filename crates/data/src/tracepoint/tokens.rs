//! C source as tokens.

use super::number::{Integer, Number, Typed};

const LONG_SIGNS: [&str; 9] = ["->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];

/// The words, numbers, signs and quoted texts of some source, each as it is written.
pub(super) fn split(mut source: &str) -> Vec<&str> {
    let is_in_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
    Vec::from_iter(std::iter::from_fn(|| {
        source = source.trim_start();
        let length = match source.chars().next()? {
            quote @ ('"' | '\'') => quoted_length(source, quote as u8),
            first if is_in_word(first) => source.find(|character| !is_in_word(character)).unwrap_or(source.len()),
            _ if LONG_SIGNS.iter().any(|sign| source.starts_with(sign)) => 2,
            first => first.len_utf8(),
        };
        let token;
        (token, source) = source.split_at(length);
        Some(token)
    }))
}

fn quoted_length(source: &str, quote: u8) -> usize {
    let mut is_escaped = true;
    let is_end = |byte| {
        !std::mem::replace(&mut is_escaped, false) && {
            is_escaped = byte == b'\\';
            byte == quote
        }
    };
    source.bytes().position(is_end).map_or(source.len(), |last| last + 1)
}

pub(super) fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
}

/// What is between the quotes of a token.
pub(super) fn quoted(token: &str, quote: char) -> Option<Vec<u8>> {
    Some(unescape(token.strip_prefix(quote)?.strip_suffix(quote)?))
}

pub(super) fn unescape(text: &str) -> Vec<u8> {
    let mut bytes = text.bytes();
    Vec::from_iter(std::iter::from_fn(|| match bytes.next()? {
        b'\\' => bytes.next().map(|letter| match letter {
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'0' => 0,
            other => other,
        }),
        byte => Some(byte),
    }))
}

/// A number or a character, with the first type that C allows it and that holds it.
pub(super) fn constant(token: &str, long_size: u8) -> Option<Typed> {
    if let Some([byte]) = quoted(token, '\'').as_deref() {
        return Some(Typed::int((*byte).into()));
    }
    let token = token.to_ascii_lowercase();
    let (digits, suffix) = token.split_at(token.trim_end_matches(['u', 'l']).len());
    let radix = if digits.starts_with("0x") {
        16
    } else if digits.starts_with('0') {
        8
    } else {
        10
    };
    let value = u64::from_str_radix(digits.trim_start_matches("0x"), radix).ok()?;
    let least = [4, long_size, 8][suffix.matches('l').count().min(2)];
    let kinds = [least, 8].into_iter().flat_map(|size| [true, false].map(|signed| Integer { size, signed }));
    let is_allowed = |kind: &Integer| if suffix.contains('u') { !kind.signed } else { kind.signed || radix != 10 };
    let holds = |kind: &Integer| value.leading_zeros() >= 64 - 8 * u32::from(kind.size) + u32::from(kind.signed);
    Some(Typed(Number::Constant(value), kinds.filter(is_allowed).find(holds).unwrap_or(Integer::unsigned(8))))
}
