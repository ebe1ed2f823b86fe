//! The arguments of a format, from C source to typed expressions.
//!
//! The kernel's preprocessor has expanded its macros, but not its enumerations, typedefs and inline functions.

use super::field::{Field, Shape, Span};
use super::number::{Integer, Number, Operator, Typed};
use super::text::Text;
use super::tokens::{self, is_name};

/// Limits on nesting, and on the operations that are left to do for each sample. The kernel's formats use a tenth.
const DEEPEST: usize = 200;
const MOST_OPERATIONS: usize = 2000;

/// Words that say nothing of a value.
const QUALIFIERS: [&str; 5] = ["const", "volatile", "__user", "__force", "struct"];

/// What an expression stands for.
#[derive(Clone, Debug)]
pub(super) enum Value {
    Number(Typed),
    Array(Span, Integer),
    Text(Text),
}

impl Value {
    pub fn number(self) -> Option<Typed> {
        if let Self::Number(typed) = self { Some(typed) } else { None }
    }

    /// The bytes that it points to. Some formats pass the address of a plain number.
    pub fn span(self) -> Option<Span> {
        match self {
            Self::Array(span, _) => Some(span),
            Self::Number(Typed(Number::Field { offset, integer }, _)) => {
                Some(Span::Fixed { offset, size: integer.size.into() })
            }
            _ => None,
        }
    }

    /// What `%s` makes of it.
    pub fn text(self) -> Text {
        match self {
            Self::Number(Typed(address, _)) => Text::Pointer(address),
            Self::Array(span, _) => Text::Characters(span),
            Self::Text(text) => text,
        }
    }
}

/// All the arguments, the format string first; unless any needs more than a sample holds.
pub(super) fn arguments(source: &str, fields: &[Field], long_size: u8) -> Option<Vec<Value>> {
    let tokens = tokens::split(source);
    let mut parser = Parser { tokens: &tokens, fields, long_size, variables: Vec::new(), depth: 0, operations: 0 };
    let mut all = vec![parser.expression()?];
    while parser.accept(",") {
        all.push(parser.expression()?);
    }
    parser.tokens.is_empty().then_some(all)
}

struct Parser<'a> {
    tokens: &'a [&'a str],
    fields: &'a [Field],
    long_size: u8,
    /// Those of `({ ... })`, each with the operations that it stands for.
    variables: Vec<(&'a str, Value, usize)>,
    depth: usize,
    operations: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a str {
        self.tokens.first().unwrap_or(&"")
    }

    fn next(&mut self) -> Option<&'a str> {
        self.tokens.split_off_first().copied()
    }

    fn accept(&mut self, token: &str) -> bool {
        self.peek() == token && self.next().is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.accept(token).then_some(())
    }

    fn long(&self) -> Integer {
        Integer::unsigned(self.long_size)
    }

    fn charge(&mut self, value: Value, operations: usize) -> Option<Value> {
        if !matches!(value, Value::Number(Typed(Number::Constant(_), _))) {
            self.operations += operations;
        }
        (self.operations <= MOST_OPERATIONS).then_some(value)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let parsed = (self.depth <= DEEPEST).then(|| parse(self))?;
        self.depth -= 1;
        parsed
    }

    fn expression(&mut self) -> Option<Value> {
        let condition = self.binary(0)?;
        if !self.accept("?") {
            return Some(condition);
        }
        let yes = if self.peek() == ":" {
            self.charge(condition.clone(), self.operations)?
        } else {
            self.nested(Self::expression)?
        };
        self.expect(":")?;
        let condition = condition.number()?.0;
        let choice = match (yes, self.nested(Self::expression)?) {
            (Value::Number(yes), Value::Number(no)) => Value::Number(yes.or_else(condition, no)),
            (yes, no) => Value::Text(Text::Choice(condition, [yes.text(), no.text()].into())),
        };
        self.charge(choice, 1)
    }

    /// Operands joined by operators that bind tighter than `floor`.
    fn binary(&mut self, floor: u8) -> Option<Value> {
        let mut left = self.nested(Self::unary)?;
        while let Some((operator, binding)) = Operator::of(self.peek()).filter(|&(_, binding)| binding > floor) {
            self.next();
            let right = self.nested(|parser| parser.binary(binding))?.number()?;
            left = self.charge(Value::Number(left.number()?.combine(operator, right)), 1)?;
        }
        Some(left)
    }

    fn unary(&mut self) -> Option<Value> {
        if let Some(integer) = self.type_in_parentheses(false) {
            return match (self.nested(Self::unary)?, integer) {
                (Value::Number(typed), Some(integer)) => self.charge(Value::Number(typed.cast(integer)), 1),
                (unchanged, _) => Some(unchanged),
            };
        }
        let (constant, operator) = match self.peek() {
            "-" => (0, Operator::Subtract),
            "+" => (0, Operator::Add),
            "!" => (0, Operator::Equal),
            "~" => (-1, Operator::Subtract),
            "&" => return self.next().and_then(|_| self.nested(Self::unary)),
            _ => return self.indexed(),
        };
        self.next();
        let operand = self.nested(Self::unary)?.number()?;
        self.charge(Value::Number(Typed::int(constant).combine(operator, operand)), 1)
    }

    /// Takes `(type)`. The type itself is `None` where only the kernel knows it.
    fn type_in_parentheses(&mut self, is_certain: bool) -> Option<Option<Integer>> {
        let inside = self.tokens.strip_prefix(&["("])?;
        let (words, rest) = inside.split_at(inside.iter().position(|&token| !is_name(token) && token != "*")?);
        let rest = rest.strip_prefix(&[")"]).filter(|_| words.first().is_some_and(|first| is_name(first)))?;
        let stars = words.iter().position(|&word| word == "*").map_or(&[][..], |first| &words[first..]);
        if stars.iter().any(|word| *word != "*" && !QUALIFIERS.contains(word)) {
            return None;
        }
        let integer = if stars.is_empty() { self.integer_named(words) } else { Some(self.long()) };
        // `(name)` is a cast only if an operand follows.
        let starts_operand =
            |next: &&str| next.starts_with(|first: char| first.is_alphanumeric() || "_(\"'~".contains(first));
        if is_certain || integer.is_some() || words.len() > 1 || rest.first().is_some_and(starts_operand) {
            self.tokens = rest;
            return Some(integer);
        }
        None
    }

    fn integer_named(&self, words: &[&str]) -> Option<Integer> {
        let words = Vec::from_iter(words.iter().copied().filter(|word| !QUALIFIERS.contains(word)));
        Integer::named(&words, self.long_size)
    }

    fn indexed(&mut self) -> Option<Value> {
        let value = self.primary()?;
        if !self.accept("[") {
            return Some(value);
        }
        let (Value::Array(span, integer), index) = (value, self.expression()?.number()?.0) else { return None };
        self.expect("]")?;
        let element = match (span, index) {
            (Span::Fixed { offset, size }, Number::Constant(index)) if index < size as u64 => {
                Number::Field { offset: offset + index as usize * usize::from(integer.size), integer }
            }
            (_, index) => Number::Element { span, integer, index: index.into() },
        };
        self.charge(Value::Number(Typed(element, integer)), 1)
    }

    fn primary(&mut self) -> Option<Value> {
        if self.peek().starts_with('"') {
            return Some(Value::Text(Text::Literal(self.string()?)));
        }
        // Macros put parentheses around their arguments.
        if let Some(rest) = self.tokens.strip_prefix(&["REC"]).or(self.tokens.strip_prefix(&["(", "REC", ")"])) {
            self.tokens = rest;
            return self.expect("->").and_then(|()| self.field());
        }
        let token = self.next()?;
        if token == "(" {
            let value = if self.accept("{") { self.block()? } else { self.expression()? };
            return self.expect(")").map(|()| value);
        }
        if token == "sizeof" {
            let size = self.size_of()?;
            return Some(Value::Number(Typed(Number::Constant(size as u64), self.long())));
        }
        if !is_name(token) {
            return tokens::constant(token, self.long_size).map(Value::Number);
        }
        if self.accept("(") {
            let value = self.call(token)?;
            return self.expect(")").and_then(|()| self.charge(value, 1));
        }
        if let Some((_, value, operations)) = self.variables.iter().rev().find(|(name, ..)| *name == token) {
            return self.charge(value.clone(), *operations);
        }
        let known = ["false", "true"].iter().position(|&name| name == token);
        Some(Value::Number(
            known.map_or(Typed(Number::Unknown, Integer::unsigned(8)), |value| Typed::int(value as i32)),
        ))
    }

    /// Quoted texts that follow each other.
    fn string(&mut self) -> Option<Vec<u8>> {
        let mut text = tokens::quoted(self.next()?, '"')?;
        while self.peek().starts_with('"') {
            text.extend(tokens::quoted(self.next()?, '"')?);
        }
        Some(text)
    }

    fn field(&mut self) -> Option<Value> {
        let mut name = self.next()?.to_owned();
        if name == "ent" && self.accept(".") {
            name = format!("common_{}", self.next()?);
        }
        Some(match self.fields.iter().find(|field| field.name == name)?.shape {
            Shape::Scalar { offset, integer } => Value::Number(Typed(Number::Field { offset, integer }, integer)),
            Shape::Array { span, element } => Value::Array(span, element),
        })
    }

    fn size_of(&mut self) -> Option<usize> {
        if let Some(integer) = self.type_in_parentheses(true) {
            return Some(integer?.size.into());
        }
        match self.nested(Self::unary)? {
            Value::Number(Typed(_, integer)) => Some(integer.size.into()),
            Value::Array(Span::Fixed { size, .. }, _) => Some(size),
            _ => None,
        }
    }

    /// The inside of `({ type x = 1; x; })`, which is what `min` and its like expand to.
    fn block(&mut self) -> Option<Value> {
        let outer = self.variables.len();
        loop {
            let length = self.tokens.iter().position(|&token| !is_name(token))?;
            let ([kind @ .., name], ["=", rest @ ..]) = self.tokens.split_at(length) else { break };
            let (integer, before) = (self.integer_named(kind), self.operations);
            self.tokens = rest;
            let value = self.expression()?.number()?;
            let integer = integer.unwrap_or(value.1);
            self.variables.push((name, Value::Number(value.cast(integer)), self.operations - before + 1));
            self.expect(";")?;
        }
        let value = self.expression()?;
        self.variables.truncate(outer);
        self.expect(";").and(self.expect("}")).map(|()| value)
    }

    fn next_number(&mut self) -> Option<Typed> {
        self.expect(",")?;
        self.expression()?.number()
    }

    /// The arguments of one of the kernel's helpers, up to the closing parenthesis.
    fn call(&mut self, function: &str) -> Option<Value> {
        if let Some(part) = function.strip_prefix("__get_") {
            let array = self.field()?;
            return Some(match part.trim_start_matches("rel_") {
                "str" | "dynamic_array" | "sockaddr" => array,
                "dynamic_array_len" => Value::Number(Typed(Number::Size(array.span()?), Integer::INT)),
                "bitmask" => Value::Text(Text::Bitmask(array.span()?)),
                "cpumask" => Value::Text(Text::BitList(array.span()?)),
                _ => return None,
            });
        }
        let first = if function == "__print_dynamic_array" { self.field()? } else { self.expression()? };
        let second = Typed::int(1_000_000_000);
        Some(Value::Text(match function {
            "__print_flags" | "__print_flags_u64" => {
                let delimiter = self.expect(",").and_then(|()| self.string())?;
                Text::Flags { value: first.number()?, delimiter, names: self.table()? }
            }
            "__print_symbolic" | "__print_symbolic_u64" => {
                Text::Symbol { value: first.number()?, names: self.table()? }
            }
            "__print_hex" | "__print_hex_str" => {
                Text::Hex { span: first.span()?, count: self.next_number()?.0, spaced: function == "__print_hex" }
            }
            "__print_array" | "__print_dynamic_array" => {
                let count =
                    if function == "__print_array" { self.next_number()?.0 } else { Number::Constant(u64::MAX) };
                let Number::Constant(size @ (1 | 2 | 4 | 8)) = self.next_number()?.0 else { return None };
                Text::Array { span: first.span()?, count, element: Integer::unsigned(size as u8) }
            }
            "__builtin_expect" => return self.next_number().map(|_| first),
            "__print_ns_to_secs" => return Some(Value::Number(first.number()?.combine(Operator::Divide, second))),
            "__print_ns_without_secs" => {
                return Some(Value::Number(first.number()?.combine(Operator::Remainder, second)));
            }
            _ => return None,
        }))
    }

    /// `, {value, "name"}` any number of times. Entries whose value or name is not known are left out.
    fn table(&mut self) -> Option<Vec<(u64, Vec<u8>)>> {
        let (mut entries, operations) = (Vec::new(), self.operations);
        while self.accept(",") && self.accept("{") {
            if self.accept("}") {
                continue;
            }
            let (value, name) = (self.expression()?.number()?.0, self.expect(",").and_then(|()| self.expression())?);
            if let (Number::Constant(value), Value::Text(Text::Literal(name))) = (value, name) {
                entries.push((value, name));
            }
            self.expect("}")?;
            self.operations = operations;
        }
        Some(entries)
    }
}
