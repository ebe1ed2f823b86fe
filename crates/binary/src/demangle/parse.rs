//! Names, by the grammar of the Itanium C++ ABI, section 5.1. The methods are named after its rules.

use smallvec::SmallVec;

use super::MAX_DEPTH;
use super::expression::operator;
use super::tree::{Id, List, Node, Tree};

pub type Few = SmallVec<[Id; 8]>;

/// What `S` and a letter stand for: the letter, the usual spelling, and that before a constructor with its name.
const ABBREVIATIONS: [(u8, &str, &str, &str); 6] = [
    (b'a', "std::allocator", "std::allocator", "allocator"),
    (b'b', "std::basic_string", "std::basic_string", "basic_string"),
    (b's', "std::string", "std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "basic_string"),
    (b'i', "std::istream", "std::basic_istream<char, std::char_traits<char> >", "basic_istream"),
    (b'o', "std::ostream", "std::basic_ostream<char, std::char_traits<char> >", "basic_ostream"),
    (b'd', "std::iostream", "std::basic_iostream<char, std::char_traits<char> >", "basic_iostream"),
];

pub struct Parser<'a> {
    pub(super) rest: &'a str,
    pub tree: Tree<'a>,
    /// What `S_`, `S0_` and so on stand for.
    pub(super) substitutions: Vec<Id>,
    /// The last identifier outside template arguments, which a constructor is named after.
    class: &'a str,
    /// Whether template arguments that follow a parameter are a conversion operator's.
    pub(super) in_conversion: bool,
    depth: u32,
    /// One rule tries two readings, and must not do so at every depth of a made-up name.
    steps_left: usize,
}

impl<'a> Parser<'a> {
    pub fn new(mangled: &'a str) -> Self {
        let (tree, substitutions) = (Tree::with_capacity(mangled.len() / 2), Vec::with_capacity(mangled.len() / 4));
        Self {
            rest: mangled,
            tree,
            substitutions,
            class: "",
            in_conversion: false,
            depth: 0,
            steps_left: 4 * mangled.len(),
        }
    }

    /// All of the text, with the suffixes that compilers give to their copies of a function.
    pub fn mangled_name(&mut self) -> Option<Id> {
        self.expect("_Z")?;
        let mut name = self.encoding()?;
        while let Some(suffix) = self.rest.strip_prefix('.') {
            let mut rest = suffix.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
            while let [b'.', b'0'..=b'9', ..] = rest.as_bytes() {
                rest = rest[1..].trim_start_matches(|c: char| c.is_ascii_digit());
            }
            let suffix = self.take(self.rest.len() - rest.len()).filter(|suffix| suffix.len() > 1)?;
            let suffix = self.tree.add(Node::Name(suffix));
            name = self.form("@ [clone @]", &[name, suffix]);
        }
        self.rest.is_empty().then_some(name)
    }

    pub(super) fn peek(&self) -> [u8; 2] {
        [0, 1].map(|index| self.rest.as_bytes().get(index).copied().unwrap_or(0))
    }

    pub(super) fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    #[inline]
    pub(super) fn accept(&mut self, text: &str) -> bool {
        self.expect(text).is_some()
    }

    #[inline]
    pub(super) fn expect(&mut self, text: &str) -> Option<()> {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest)
    }

    pub(super) fn digits(&mut self) -> &'a str {
        self.take(self.rest.bytes().take_while(u8::is_ascii_digit).count()).unwrap_or_default()
    }

    /// 0 for `_`, 1 for `0_`, and so on.
    pub(super) fn ordinal(&mut self, radix: u32) -> Option<u32> {
        let digits = self.take(self.rest.chars().take_while(|digit| digit.is_digit(radix)).count())?;
        self.expect("_")?;
        if digits.is_empty() { Some(0) } else { Some(u32::from(u16::from_str_radix(digits, radix).ok()?) + 1) }
    }

    pub(super) fn form(&mut self, text: &'static str, parts: &[Id]) -> Id {
        let parts = self.tree.list(parts);
        self.tree.add(Node::Form(text, parts))
    }

    /// A form whose parts come next, each by its own rule.
    pub(super) fn form_of(&mut self, text: &'static str, rules: &[fn(&mut Self) -> Option<Id>]) -> Option<Id> {
        let parts = rules.iter().map(|rule| rule(self)).collect::<Option<Few>>()?;
        Some(self.form(text, &parts))
    }

    pub(super) fn until(&mut self, end: &str, rule: fn(&mut Self) -> Option<Id>) -> Option<List> {
        let mut items = Few::new();
        while !self.accept(end) {
            items.push(rule(self)?);
        }
        Some(self.tree.list(&items))
    }

    pub(super) fn deeper<T>(&mut self, rule: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        self.depth += 1;
        let parsed = if self.depth > MAX_DEPTH { None } else { rule(self) };
        self.depth -= 1;
        parsed
    }

    pub(super) fn substitutable(&mut self, id: Id) -> Id {
        self.substitutions.push(id);
        id
    }

    pub(super) fn encoding(&mut self) -> Option<Id> {
        self.deeper(|this| {
            if matches!(this.peek()[0], b'T' | b'G') {
                return this.special_name();
            }
            let (name, after) = this.qualified_name()?;
            if matches!(this.peek()[0], 0 | b'E' | b'.') {
                return Some(name);
            }
            let (last, arguments) = this.tree.last_name(name);
            let has_result = arguments.is_some() && !matches!(this.tree[last], Node::Structor(_) | Node::Conversion(_));
            let result = if has_result { Some(this.any_type()?) } else { None };
            let (parameters, after) = (this.parameters()?, this.tree.list(&after));
            let function = this.tree.add(Node::Function { result, parameters, after });
            Some(this.tree.add(Node::Declared(name, function)))
        })
    }

    fn special_name(&mut self) -> Option<Id> {
        let (text, rule): (_, fn(&mut Self) -> _) = match self.take(2)? {
            "TV" => ("vtable for @", Self::any_type),
            "TT" => ("VTT for @", Self::any_type),
            "TI" => ("typeinfo for @", Self::any_type),
            "TS" => ("typeinfo name for @", Self::any_type),
            "TH" => ("TLS init function for @", Self::name),
            "TW" => ("TLS wrapper function for @", Self::name),
            "TA" => ("template parameter object for @", Self::template_argument),
            "GV" => ("guard variable for @", Self::name),
            "GT" if self.accept("t") => ("transaction clone for @", Self::encoding),
            "GT" if self.accept("n") => ("non-transaction clone for @", Self::encoding),
            "Th" => self.offsets(1).map(|()| ("non-virtual thunk to @", Self::encoding as _))?,
            "Tv" => self.offsets(2).map(|()| ("virtual thunk to @", Self::encoding as _))?,
            "Tc" => {
                for _ in 0..2 {
                    let count = if self.take(1)? == "v" { 2 } else { 1 };
                    self.offsets(count)?;
                }
                ("covariant return thunk to @", Self::encoding)
            }
            "TC" => {
                let (derived, (), base) = (self.any_type()?, self.offsets(1)?, self.any_type()?);
                return Some(self.form("construction vtable for @-in-@", &[base, derived]));
            }
            "GR" => {
                let (name, number) = (self.name()?, self.ordinal(36).unwrap_or(0));
                let number = self.tree.add(Node::Number(number));
                return Some(self.form("reference temporary #@ for @", &[number, name]));
            }
            _ => return None,
        };
        self.form_of(text, &[rule])
    }

    fn offsets(&mut self, count: usize) -> Option<()> {
        (0..count).try_for_each(|_| {
            self.accept("n");
            self.digits();
            self.expect("_")
        })
    }

    pub(super) fn name(&mut self) -> Option<Id> {
        Some(self.qualified_name()?.0)
    }

    /// With the qualifiers of `this`.
    fn qualified_name(&mut self) -> Option<(Id, Few)> {
        if self.accept("N") {
            return self.nested_name();
        }
        if self.accept("Z") {
            return self.deeper(Self::local_name);
        }
        let is_known = self.peek()[0] == b'S' && self.peek()[1] != b't';
        let name = if is_known { self.substitution()? } else { self.unscoped_name()? };
        if self.peek()[0] == b'I' && !is_known {
            self.substitutable(name);
        }
        Some((self.with_arguments(name)?, Few::new()))
    }

    fn unscoped_name(&mut self) -> Option<Id> {
        let scope = self.accept("St").then(|| self.tree.add(Node::Name("std")));
        self.name_in(scope)
    }

    pub(super) fn name_in(&mut self, scope: Option<Id>) -> Option<Id> {
        let name = self.unqualified_name()?;
        Some(scope.map_or(name, |scope| self.tree.add(Node::Nested(scope, name))))
    }

    fn nested_name(&mut self) -> Option<(Id, Few)> {
        self.accept("H");
        let mut after = self.qualifiers().into_iter().map(|text| self.tree.add(Node::Name(text))).collect::<Few>();
        after.extend(self.reference_qualifier(""));
        let mut path = None;
        loop {
            let longer = match (self.peek(), path) {
                ([b'E', _], _) => return self.expect("E").and(path).map(|path| (path, after)),
                // It says that a lambda is in the initialiser of the member before.
                ([b'M', _], Some(_)) => {
                    self.take(1)?;
                    continue;
                }
                ([b'S', b't'], None) => self.unscoped_name()?,
                ([b'S', _], None) => {
                    path = Some(self.substitution()?);
                    continue;
                }
                ([b'T', _], None) => self.template_parameter()?,
                ([b'D', b't' | b'T'], None) => self.decltype()?,
                ([b'I', _], Some(template)) => self.with_arguments(template)?,
                _ => self.name_in(path)?,
            };
            path = Some(if self.peek()[0] == b'E' { longer } else { self.substitutable(longer) });
        }
    }

    fn local_name(&mut self) -> Option<(Id, Few)> {
        let (function, ()) = (self.encoding()?, self.expect("E")?);
        let (entity, after) = if self.accept("s") {
            (self.tree.add(Node::Name("string literal")), Few::new())
        } else if self.accept("d") {
            let number = self.ordinal(10)? + 1;
            let (number, (name, after)) = (self.tree.add(Node::Number(number)), self.qualified_name()?);
            let scope = self.form("{default arg#@}", &[number]);
            (self.tree.add(Node::Nested(scope, name)), after)
        } else {
            self.qualified_name()?
        };
        self.discriminator();
        Some((self.tree.add(Node::Local(function, entity)), after))
    }

    fn discriminator(&mut self) {
        if let [b'_', b'0'..=b'9'] = self.peek() {
            self.accept("_");
            self.digits();
        } else if self.accept("__") {
            self.digits();
            self.accept("_");
        }
    }

    fn unqualified_name(&mut self) -> Option<Id> {
        let is_static = self.accept("L");
        let mut name = match self.peek() {
            [b'0'..=b'9', _] => self.source_name()?,
            [b'D', b'C'] => {
                let names = self.take(2).and_then(|_| self.until("E", Self::source_name))?;
                let names = self.tree.add(Node::Several(names));
                self.form("[@]", &[names])
            }
            [b'C' | b'D', _] => self.structor()?,
            [b'U', _] => self.unnamed_type()?,
            _ => self.operator_name()?,
        };
        if is_static {
            self.discriminator();
        }
        let class = self.class;
        while self.accept("B") {
            let tag = self.source_name()?;
            let tagged = self.form("@[abi:@]", &[name, tag]);
            name = match self.tree[name] {
                Node::Structor(_) | Node::Conversion(_) => self.tree.add(Node::Structor(tagged)),
                _ => tagged,
            };
        }
        self.class = class;
        Some(name)
    }

    pub(super) fn source_name(&mut self) -> Option<Id> {
        let length = self.digits().parse().ok().filter(|&length| length > 0)?;
        self.class = match self.take(length)? {
            name if name.starts_with("_GLOBAL__N") => "(anonymous namespace)",
            name => name,
        };
        Some(self.tree.add(Node::Name(self.class)))
    }

    fn structor(&mut self) -> Option<Id> {
        let text = match self.take(2)?.as_bytes() {
            [b'C', b'1'..=b'5'] => "@",
            [b'D', b'0'..=b'5'] => "~@",
            // One that is inherited goes by the name of the base class.
            b"CI" => self.take(1).and_then(|_| self.any_type()).map(|_| "@")?,
            _ => return None,
        };
        let class = self.tree.add(Node::Name(self.class));
        let name = self.form(text, &[class]);
        Some(self.tree.add(Node::Structor(name)))
    }

    fn unnamed_type(&mut self) -> Option<Id> {
        if self.accept("Ut") {
            let number = self.ordinal(10)? + 1;
            let number = self.tree.add(Node::Number(number));
            return Some(self.form("{unnamed type#@}", &[number]));
        }
        self.expect("Ul")?;
        while self.is_at_declaration() {
            self.parameter_declaration()?;
        }
        let (parameters, (), number) = (self.parameters()?, self.expect("E")?, self.ordinal(10)?);
        Some(self.tree.add(Node::Lambda(parameters, number + 1)))
    }

    fn operator_name(&mut self) -> Option<Id> {
        match self.take(2)? {
            "cv" => {
                let outer = std::mem::replace(&mut self.in_conversion, true);
                let target = self.any_type()?;
                self.in_conversion = outer;
                Some(self.tree.add(Node::Conversion(target)))
            }
            "li" => self.form_of("operator\"\" @", &[Self::source_name]),
            code => {
                let symbol = operator(code)?.0;
                let text = if symbol.starts_with(char::is_alphabetic) { "operator @" } else { "operator@" };
                let symbol = self.tree.add(Node::Name(symbol));
                Some(self.form(text, &[symbol]))
            }
        }
    }

    pub(super) fn substitution(&mut self) -> Option<Id> {
        self.expect("S")?;
        let [letter, next] = self.peek();
        let Some(&(_, usual, whole, class)) = ABBREVIATIONS.iter().find(|known| known.0 == letter) else {
            let index = self.ordinal(36)?;
            return self.substitutions.get(index as usize).copied();
        };
        self.take(1)?;
        self.class = class;
        let is_structor = matches!(next, b'C' | b'D') && self.peek()[1].is_ascii_digit();
        let name = self.tree.add(Node::Name(if is_structor { whole } else { usual }));
        if !self.accept("B") {
            return Some(name);
        }
        let tag = self.source_name()?;
        let tagged = self.form("@[abi:@]", &[name, tag]);
        Some(self.substitutable(tagged))
    }

    pub(super) fn with_arguments(&mut self, template: Id) -> Option<Id> {
        if !self.accept("I") {
            return Some(template);
        }
        let outer = (self.class, std::mem::take(&mut self.in_conversion));
        let mut arguments = Few::new();
        while !self.accept("E") {
            // What a constraint requires is not shown.
            match self.accept("Q") {
                true => _ = self.expression()?,
                false => arguments.push(self.template_argument()?),
            }
        }
        (self.class, self.in_conversion) = outer;
        let arguments = self.tree.list(&arguments);
        Some(self.tree.add(Node::Instance(template, arguments)))
    }

    pub(super) fn template_argument(&mut self) -> Option<Id> {
        while self.is_at_declaration() {
            self.parameter_declaration()?;
        }
        if self.accept("X") {
            self.expression().filter(|_| self.accept("E"))
        } else if self.accept("J") || self.accept("I") {
            let elements = self.deeper(|this| this.until("E", Self::template_argument))?;
            Some(self.tree.add(Node::Pack(elements)))
        } else if self.peek()[0] == b'L' {
            self.expression()
        } else {
            self.any_type()
        }
    }

    fn is_at_declaration(&self) -> bool {
        matches!(self.peek(), [b'T', b'y' | b'k' | b'n' | b't' | b'p'])
    }

    /// Clang says what kind a template's parameter is, where the argument does not. That is not shown.
    fn parameter_declaration(&mut self) -> Option<Id> {
        self.deeper(|this| match this.take(2)? {
            "Ty" => Some(this.tree.add(Node::Name("typename"))),
            "Tk" => this.name(),
            "Tn" => this.any_type(),
            "Tp" => this.parameter_declaration(),
            "Tt" => this.until("E", Self::parameter_declaration).map(|all| this.tree.add(Node::Several(all))),
            _ => None,
        })
    }

    pub(super) fn template_parameter(&mut self) -> Option<Id> {
        self.expect("T")?;
        if self.accept("L") {
            self.ordinal(10)?;
        }
        let index = self.ordinal(10)?;
        Some(self.tree.add(Node::Parameter(index)))
    }
}
