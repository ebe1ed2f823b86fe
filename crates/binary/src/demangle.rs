//! From the names that compilers write to the names that programmers do.
//!
//! C++ names are read here, because cpp_demangle 0.6 gives variadic templates the wrong parameters, and the other
//! libraries are GPL or spell names otherwise than perf.

mod expression;
mod parse;
mod print;
mod tree;
mod types;

use std::borrow::Cow;
use std::fmt::{self, Write};

use parse::Parser;
use print::Printer;

/// Back-references let a short name spell gigabytes. One that would be longer than this stays mangled.
const MAX_LEN: usize = 1 << 20;
/// How deeply a name's parts may nest. This depth fits a worker thread's stack.
const MAX_DEPTH: u32 = 512;
/// What compilers append, after a dot, to the copies and parts that they make of a function.
const CLONE_MARKS: [&str; 9] =
    ["cold", "constprop", "isra", "part", "llvm", "lto_priv", "localalias", "specialized", "__uniq"];

/// A Rust name without its hash, a C++ name with its parameters, and any other as it is. `@plt` and versions stay.
pub fn demangle(raw: &str) -> Cow<'_, str> {
    let (name, suffix) = split_version(raw);
    readable(name, false).map_or(raw.into(), |name| (name + suffix).into())
}

/// The name that overloads and clones share: `work` for `work(int) [clone .cold]` and `work.isra.0`.
pub fn short_name(raw: &str) -> Cow<'_, str> {
    let (name, suffix) = split_version(raw);
    let is_mark = |rest: &str| rest.split('.').next().is_some_and(|mark| CLONE_MARKS.contains(&mark));
    let name =
        name.match_indices('.').find(|&(dot, _)| is_mark(&name[dot + 1..])).map_or(name, |(dot, _)| &name[..dot]);
    let short = readable(name, true).map_or(name.into(), Cow::Owned);
    // A stub is not the function that it leads to.
    if suffix == "@plt" { format!("{short}{suffix}").into() } else { short }
}

/// The name that a function keeps from build to build: demangled, and without Rust's hash or the marks of clones.
/// `name` may be mangled or not.
pub fn stable_name(name: &str) -> Cow<'_, str> {
    match demangle(name) {
        Cow::Borrowed(name) => without_build_marks(name).into(),
        Cow::Owned(name) => without_build_marks(&name).to_owned().into(),
    }
}

fn without_build_marks(name: &str) -> &str {
    let is_hash = |word: &str| word.len() == 16 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let shorter = |name: &'_ str| {
        let clone = name.rfind(" [clone .").filter(|_| name.ends_with(']'));
        let hash = name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map(|(rest, _)| rest.len());
        // Most marks come with a number, which tells `work.part.0` from the Go function `main.part`.
        let unnumbered = name.trim_end_matches(|digit: char| digit.is_ascii_digit()).strip_suffix('.');
        let is_mark = |mark: &str| match unnumbered {
            Some(_) => CLONE_MARKS.contains(&mark),
            None => matches!(mark, "cold" | "localalias"),
        };
        let mark = unnumbered.unwrap_or(name).rsplit_once('.').filter(|(_, mark)| is_mark(mark));
        clone.or(hash).or(mark.map(|(rest, _)| rest.len())).filter(|&length| length > 0)
    };
    std::iter::successors(Some(name), |name| Some(&name[..shorter(name)?])).last().unwrap_or(name)
}

/// Whether a user who types `name` means the symbol `raw`: by its mangled, full or short name.
pub fn is_named(raw: &str, name: &str) -> bool {
    raw == name || could_spell(raw, name) && (short_name(raw) == name || demangle(raw) == name)
}

/// Saves demangling a whole library: the last word of a function's own name is spelt out in the mangled one,
/// unless it is an operator or one of the standard names that have abbreviations.
fn could_spell(raw: &str, name: &str) -> bool {
    let path = name.split(['(', '<', '{', '[']).next().unwrap_or(name);
    let word = path.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or(path);
    raw.contains(word) || path.contains("operator") || path.contains("std::") || path.contains(' ') || !path.is_ascii()
}

fn split_version(raw: &str) -> (&str, &str) {
    raw.split_at(raw.find('@').unwrap_or(raw.len()))
}

fn readable(name: &str, is_short: bool) -> Option<String> {
    if !name.starts_with("_R") && !name.starts_with("_Z") {
        return None;
    }
    if let Some(rust) = is_rust(name).then(|| rustc_demangle::try_demangle(name).ok()).flatten() {
        let mut text = Bounded(String::with_capacity(name.len() * 2));
        return write!(text, "{rust:#}").ok().map(|()| text.0);
    }
    let mut parser = Parser::new(name);
    parser.mangled_name().and_then(|root| Printer::print(&parser.tree, root, is_short))
}

/// Rust's legacy scheme is C++'s, with a hash for the last word.
fn is_rust(name: &str) -> bool {
    let is_hash = |rest: &[u8]| rest.get(16) == Some(&b'E') && rest[..16].iter().all(u8::is_ascii_hexdigit);
    name.starts_with("_R") || name.rmatch_indices("17h").any(|(at, _)| is_hash(&name.as_bytes()[at + 3..]))
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_LEN { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::stable_name;

    #[test]
    fn a_stable_name_has_nothing_of_one_build() {
        let cases = [
            ("work.constprop.0.isra.12.cold", "work"),
            ("work.llvm.123456789", "work"),
            ("_Z4worki.part.0.cold", "work(int)"),
            ("work(int) [clone .cold]", "work(int)"),
            ("_ZN3app4work17h0123456789abcdefE.llvm.42", "app::work"),
            ("app::work::h0123456789abcdef", "app::work"),
            ("main.part", "main.part"),
            ("main.work.func1.2", "main.work.func1.2"),
            ("work@plt", "work@plt"),
            (".cold", ".cold"),
        ];
        cases.into_iter().for_each(|(name, stable)| assert_eq!(stable_name(name), stable, "{name}"));
    }
}
