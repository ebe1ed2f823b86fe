//! Where cpp_demangle spells a name otherwise than GNU's demangler does, in perf, gdb and c++filt.

const LITERAL_TYPES: [(&str, &str); 5] = [
    ("(unsigned int)", "u"),
    ("(long)", "l"),
    ("(unsigned long)", "ul"),
    ("(long long)", "ll"),
    ("(unsigned long long)", "ull"),
];

/// The library leaves a separator, and any reference, in the place of an empty parameter pack.
const EMPTY_PACKS: [(&str, &str); 6] =
    [(", >", ">"), (", )", ")"), (", &&)", ")"), ("(&&)", "()"), ("<, ", "<"), (", , ", ", ")];

pub(super) fn as_gnu(mut name: String) -> String {
    for (theirs, ours) in EMPTY_PACKS {
        if name.contains(theirs) {
            name = name.replace(theirs, ours);
        }
    }
    if name.contains("stream<char") {
        name = with_short_streams(name);
    }
    if name.contains(')') && name.contains('<') {
        name = with_literal_suffixes(&name);
    }
    // `[clone .llvm] [clone .123]` is one suffix.
    let is_number = |at: &usize| name.as_bytes().get(at + "] [clone .".len()).is_some_and(u8::is_ascii_digit);
    if let Some(at) = name.match_indices("] [clone .").map(|(at, _)| at).find(is_number) {
        name.replace_range(at..at + "] [clone ".len(), "");
    }
    name
}

/// `std::ostream`, except in its own constructors and destructor.
fn with_short_streams(mut name: String) -> String {
    for stream in ["istream", "ostream", "iostream"] {
        let long = format!("std::basic_{stream}<char, std::char_traits<char> >");
        if !name.contains(&format!("{long}::basic_")) && !name.contains(&format!("{long}::~")) {
            name = name.replace(&format!("{long} >"), &format!("{long}>")).replace(&long, &format!("std::{stream}"));
        }
    }
    name
}

/// `128ul` for `(unsigned long)128`.
fn with_literal_suffixes(name: &str) -> String {
    let (mut text, mut rest) = (String::with_capacity(name.len()), name);
    while let Some(open) = rest.find('(') {
        text += &rest[..open];
        rest = &rest[open..];
        let literal = LITERAL_TYPES.iter().find_map(|&(cast, suffix)| {
            let value = rest.strip_prefix(cast)?;
            let len = value.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b'-').count();
            (len > 0).then(|| (&value[..len], suffix, &value[len..]))
        });
        let (value, suffix, after) = literal.unwrap_or(("(", "", &rest[1..]));
        text.extend([value, suffix]);
        rest = after;
    }
    text + rest
}
