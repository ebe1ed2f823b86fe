//! The parts of an instruction's text. They are found from the text, so that one rule serves every decoder.

/// What a piece of an instruction's text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// The mnemonic, with its prefixes.
    Mnemonic,
    /// A register.
    Register,
    /// An immediate value or a displacement.
    Number,
    /// A size or a shift, such as `QWORD PTR` or `lsl`.
    Keyword,
    /// Spaces and punctuation.
    Plain,
}

const X86_PREFIXES: [&str; 18] = [
    "lock", "rep", "repe", "repz", "repne", "repnz", "bnd", "notrack", "xacquire", "xrelease", "data16", "addr32",
    "cs", "ds", "es", "fs", "gs", "ss",
];

/// Parts an instruction's text after its mnemonic.
pub fn split_mnemonic(text: &str) -> (&str, &str) {
    let mut end = 0;
    for word in text.split_inclusive(' ') {
        if !word.trim_end().is_empty() && !X86_PREFIXES.contains(&word.trim_end()) {
            return text.split_at(end + word.trim_end().len());
        }
        end += word.len();
    }
    (text, "")
}

/// An instruction's text in pieces, for colouring.
pub fn tokens(text: &str) -> impl Iterator<Item = (TokenKind, &str)> {
    let (mnemonic, mut rest) = split_mnemonic(text);
    let is_in_word = |c: char| c.is_alphanumeric() || "%$#._".contains(c);
    let operands = std::iter::from_fn(move || {
        let in_word = is_in_word(rest.chars().next()?);
        let token;
        (token, rest) = rest.split_at(rest.find(|c| is_in_word(c) != in_word).unwrap_or(rest.len()));
        Some((if in_word { kind_of(token) } else { TokenKind::Plain }, token))
    });
    std::iter::once((TokenKind::Mnemonic, mnemonic)).chain(operands)
}

fn kind_of(word: &str) -> TokenKind {
    const SHIFTS: [&str; 7] = ["lsl", "lsr", "asr", "ror", "msl", "uxt", "sxt"];
    match word.as_bytes()[0] {
        b'$' | b'#' | b'0'..=b'9' => TokenKind::Number,
        b'A'..=b'Z' => TokenKind::Keyword,
        _ if SHIFTS.iter().any(|shift| word.starts_with(shift)) => TokenKind::Keyword,
        _ => TokenKind::Register,
    }
}
