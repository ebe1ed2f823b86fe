//! The types in a C++ name.

use smallvec::SmallVec;

use super::parse::{Few, Parser};
use super::tree::{Id, List, Node};

impl Parser<'_> {
    pub(super) fn parameters(&mut self) -> Option<List> {
        let mut types = Few::new();
        while !matches!(self.peek(), [0 | b'E' | b'.' | b'Q', _] | [b'R' | b'O', b'E']) {
            types.push(self.any_type()?);
        }
        if self.accept("Q") {
            self.expression()?;
        }
        let is_void = matches!(self.tree[*types.first()?], Node::Builtin("void"));
        Some(if is_void { List::default() } else { self.tree.list(&types) })
    }

    /// In the order in which they are shown.
    pub(super) fn qualifiers(&mut self) -> SmallVec<[&'static str; 3]> {
        let all = [("r", " restrict"), ("V", " volatile"), ("K", " const")].into_iter();
        let mut found: SmallVec<_> = all.filter(|(code, _)| self.accept(code)).map(|(_, text)| text).collect();
        found.reverse();
        found
    }

    pub(super) fn reference_qualifier(&mut self, before: &str) -> Option<Id> {
        let (_, text) = [("R", " &"), ("O", " &&")]
            .into_iter()
            .find(|(code, _)| self.rest.strip_prefix(code).is_some_and(|rest| rest.starts_with(before)))?;
        self.take(1).map(|_| self.tree.add(Node::Name(text)))
    }

    pub(super) fn any_type(&mut self) -> Option<Id> {
        match builtin(self.peek()) {
            Some((length, name)) => self.take(length).map(|_| self.tree.add(Node::Builtin(name))),
            None => self.deeper(Self::compound_type),
        }
    }

    fn compound_type(&mut self) -> Option<Id> {
        let parsed = match self.peek() {
            [b'r' | b'V' | b'K' | b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x'] => self.qualified_type()?,
            [b'S', b't'] | [b'N' | b'Z' | b'0'..=b'9', _] | [b'U', b't' | b'l'] => self.name()?,
            [b'S', _] => match (self.substitution()?, self.peek()[0]) {
                (template, b'I') => self.with_arguments(template)?,
                (known, _) => return Some(known),
            },
            [b'T', b's' | b'u' | b'e'] => self.take(2).and_then(|_| self.name())?,
            [b'T', _] => match (self.template_parameter()?, self.peek()[0]) {
                (template, b'I') if !self.in_conversion => {
                    self.substitutable(template);
                    self.with_arguments(template)?
                }
                (parameter, _) => parameter,
            },
            [b'D', b't' | b'T'] => self.decltype()?,
            [b'D', b'F'] => return self.float_type(),
            [b'D', b'p'] => self.take(2).and_then(|_| self.any_type()).map(|it| self.tree.add(Node::Expansion(it)))?,
            [b'D', b'v'] => {
                let (_, length, element) = (self.take(2), self.dimension()?, self.any_type()?);
                self.form("@ __vector(@)", &[element, length])
            }
            _ => self.derived_type()?,
        };
        Some(self.substitutable(parsed))
    }

    /// Those that are a letter and other types.
    fn derived_type(&mut self) -> Option<Id> {
        let node = match self.take(1)? {
            "P" => Node::Pointer(self.any_type()?, "*"),
            "R" => Node::Pointer(self.any_type()?, "&"),
            "O" => Node::Pointer(self.any_type()?, "&&"),
            "C" => Node::Qualified(self.any_type()?, " _Complex"),
            "G" => Node::Qualified(self.any_type()?, " _Imaginary"),
            "A" => self.dimension().and_then(|length| Some(Node::Array(self.any_type()?, length)))?,
            "M" => self.any_type().and_then(|class| Some(Node::Member(self.any_type()?, class)))?,
            "u" => return self.source_name().and_then(|name| self.with_arguments(name)),
            "U" => {
                let qualifier = self.source_name().and_then(|name| self.with_arguments(name))?;
                return self.any_type().map(|inner| self.form("@ @", &[inner, qualifier]));
            }
            _ => return None,
        };
        Some(self.tree.add(node))
    }

    fn qualified_type(&mut self) -> Option<Id> {
        let qualifiers = self.qualifiers();
        if !matches!(self.peek(), [b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x']) {
            let inner = self.any_type()?;
            return Some(qualifiers.into_iter().fold(inner, |inner, text| self.tree.add(Node::Qualified(inner, text))));
        }
        let mut after = Few::new();
        while !self.accept("F") {
            after.push(match self.take(2)? {
                "Do" => self.form(" noexcept", &[]),
                "Dx" => self.form(" transaction_safe", &[]),
                "DO" => self.form_of(" noexcept(@)", &[Self::expression]).filter(|_| self.accept("E"))?,
                "Dw" => self.form_of(" throw(@)", &[|this| this.several("E", Self::any_type)])?,
                _ => return None,
            });
        }
        self.accept("Y");
        let (result, parameters) = (Some(self.any_type()?), self.parameters()?);
        after.extend(qualifiers.into_iter().map(|text| self.tree.add(Node::Name(text))));
        after.extend(self.reference_qualifier("E"));
        let after = self.expect("E").map(|()| self.tree.list(&after))?;
        Some(self.tree.add(Node::Function { result, parameters, after }))
    }

    pub(super) fn several(&mut self, end: &str, rule: fn(&mut Self) -> Option<Id>) -> Option<Id> {
        self.until(end, rule).map(|items| self.tree.add(Node::Several(items)))
    }

    fn dimension(&mut self) -> Option<Id> {
        let length = match self.peek()[0] {
            b'0'..=b'9' | b'_' => Some(self.digits()).map(|digits| self.tree.add(Node::Name(digits)))?,
            _ => self.expression()?,
        };
        self.expect("_").map(|()| length)
    }

    pub(super) fn decltype(&mut self) -> Option<Id> {
        self.take(2).and_then(|_| self.form_of("decltype (@)", &[Self::expression])).filter(|_| self.accept("E"))
    }

    fn float_type(&mut self) -> Option<Id> {
        let bits = self.take(2).map(|_| self.digits()).map(|digits| self.tree.add(Node::Name(digits)))?;
        let text = match self.take(1)? {
            "_" => "_Float@",
            "x" => "_Float@x",
            "b" => "std::bfloat@_t",
            _ => return None,
        };
        Some(self.form(text, &[bits]))
    }
}

/// The length of its code, and its name.
fn builtin(code: [u8; 2]) -> Option<(usize, &'static str)> {
    let name = match code {
        [b'a', _] => "signed char",
        [b'b', _] => "bool",
        [b'c', _] => "char",
        [b'd', _] => "double",
        [b'e', _] => "long double",
        [b'f', _] => "float",
        [b'g', _] => "__float128",
        [b'h', _] => "unsigned char",
        [b'i', _] => "int",
        [b'j', _] => "unsigned int",
        [b'l', _] => "long",
        [b'm', _] => "unsigned long",
        [b'n', _] => "__int128",
        [b'o', _] => "unsigned __int128",
        [b's', _] => "short",
        [b't', _] => "unsigned short",
        [b'v', _] => "void",
        [b'w', _] => "wchar_t",
        [b'x', _] => "long long",
        [b'y', _] => "unsigned long long",
        [b'z', _] => "...",
        [b'D', b'a'] => "auto",
        [b'D', b'c'] => "decltype(auto)",
        [b'D', b'd'] => "decimal64",
        [b'D', b'e'] => "decimal128",
        [b'D', b'f'] => "decimal32",
        [b'D', b'h'] => "half",
        [b'D', b'i'] => "char32_t",
        [b'D', b'n'] => "decltype(nullptr)",
        [b'D', b's'] => "char16_t",
        [b'D', b'u'] => "char8_t",
        _ => return None,
    };
    Some((if code[0] == b'D' { 2 } else { 1 }, name))
}
