//! The expressions in template arguments, array lengths and `decltype`.

use super::parse::Parser;
use super::tree::{Id, Node};

/// An operator's symbol, and how many operands it has.
pub fn operator(code: &str) -> Option<(&'static str, u8)> {
    const UNARY: &str = "ps + ng - ad & de * co ~ nt ! pp ++ mm -- aw co_await nw new na new[] dl delete da delete[]";
    const BINARY: &str = "pl + mi - ml * dv / rm % an & or | eo ^ aS = pL += mI -= mL *= dV /= rM %= aN &= oR |= \
        eO ^= ls << rs >> lS <<= rS >>= eq == ne != lt < gt > le <= ge >= ss <=> aa && oo || cm , pm ->* pt -> \
        cl () ix [] ds .* dt .";
    [(BINARY, 2), (UNARY, 1)].into_iter().find_map(|(table, operands)| {
        let mut words = table.split(' ');
        std::iter::from_fn(|| words.next().zip(words.next())).find(|it| it.0 == code).map(|it| (it.1, operands))
    })
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Option<Id> {
        self.deeper(|this| match this.peek() {
            [b'L', _] => this.literal(),
            [b'T', _] => this.template_parameter(),
            [b'0'..=b'9', _] | [b'o' | b'd', b'n'] => this.base_name(None),
            [b'u', b'0'..=b'9'] => this.take(1).and_then(|_| {
                this.form_of("@(@)", &[Self::source_name, |this| this.several("E", Self::template_argument)])
            }),
            _ => this.operation(),
        })
    }

    fn operation(&mut self) -> Option<Id> {
        type Rule<'a> = fn(&mut Parser<'a>) -> Option<Id>;
        let (value, of_type, values): (Rule, Rule, Rule) =
            (Self::expression, Self::any_type, |this| this.several("E", Self::expression));
        let code = self.take(2)?;
        let (text, rules): (_, &[Rule]) = match code {
            "sr" => return self.unresolved_name(),
            "sp" => return self.expression().map(|pattern| self.tree.add(Node::Expansion(pattern))),
            "sZ" => return self.expression().map(|pack| self.tree.add(Node::PackSize(pack))),
            "fp" if self.accept("T") => return Some(self.tree.add(Node::Name("this"))),
            "fL" if self.peek()[0].is_ascii_digit() => return self.function_parameter(),
            "fp" => return self.function_parameter(),
            "fl" => ("(...@$)", &[Self::symbol, value]),
            "fr" => return self.symbol().zip(self.expression()).map(|(op, pack)| self.form("($@...)", &[pack, op])),
            "fL" | "fR" => {
                let (symbol, left, right) = (self.symbol()?, self.expression()?, self.expression()?);
                return Some(self.form("($@...@$)", &[left, symbol, symbol, right]));
            }
            "cv" => return self.cast(),
            "nw" | "na" => return self.new_expression(),
            "cl" => ("$(@)", &[Self::callee, values]),
            "ad" => ("&$", &[Self::addressed]),
            "sP" => ("sizeof...(@)", &[|this| this.several("E", Self::template_argument)]),
            "gs" => ("::@", &[value]),
            "il" => ("{@}", &[values]),
            "tl" => ("@{@}", &[of_type, values]),
            "di" => (".@=$", &[Self::source_name, value]),
            "dx" => ("[@]=$", &[value, value]),
            "ix" => ("$[@]", &[value, value]),
            "qu" => ("$?$ : $", &[value, value, value]),
            "gt" => ("($>$)", &[value, value]),
            "dc" => ("dynamic_cast<@>(@)", &[of_type, value]),
            "sc" => ("static_cast<@>(@)", &[of_type, value]),
            "cc" => ("const_cast<@>(@)", &[of_type, value]),
            "rc" => ("reinterpret_cast<@>(@)", &[of_type, value]),
            "st" => ("sizeof (@)", &[of_type]),
            "sz" => ("sizeof $", &[value]),
            "at" => ("alignof (@)", &[of_type]),
            "az" => ("alignof $", &[value]),
            "ti" => ("typeid (@)", &[of_type]),
            "te" => ("typeid (@)", &[value]),
            "nx" => ("noexcept(@)", &[value]),
            "tw" => ("throw $", &[value]),
            "tr" => ("throw", &[]),
            "dl" => ("delete $", &[value]),
            "da" => ("delete[] $", &[value]),
            "aw" => ("co_await $", &[value]),
            "pp" if !self.accept("_") => ("$++", &[value]),
            "mm" if !self.accept("_") => ("$--", &[value]),
            _ => {
                let (symbol, operands) = operator(code)?;
                let (symbol, first) = (self.tree.add(Node::Name(symbol)), self.expression()?);
                return match operands {
                    1 => Some(self.form("@$", &[symbol, first])),
                    _ => self.expression().map(|second| self.form("$@$", &[first, symbol, second])),
                };
            }
        };
        self.form_of(text, rules)
    }

    fn symbol(&mut self) -> Option<Id> {
        let (symbol, _) = operator(self.take(2)?)?;
        Some(self.tree.add(Node::Name(symbol)))
    }

    /// A function that is called is shown without its parameters.
    fn callee(&mut self) -> Option<Id> {
        self.expression().map(|callee| if let Node::Declared(name, _) = self.tree[callee] { name } else { callee })
    }

    /// So is a member whose address is taken.
    fn addressed(&mut self) -> Option<Id> {
        let operand = self.expression()?;
        let Node::Declared(name, function) = self.tree[operand] else { return Some(operand) };
        let is_plain = matches!(self.tree[function], Node::Function { after, .. } if self.tree[after].is_empty());
        Some(if is_plain && matches!(self.tree[name], Node::Nested(..)) { name } else { operand })
    }

    fn function_parameter(&mut self) -> Option<Id> {
        // The level of its scope, and its qualifiers.
        if let (true, Some(rest)) =
            (self.peek()[0].is_ascii_digit(), self.rest.trim_start_matches(char::is_numeric).strip_prefix('p'))
        {
            self.rest = rest;
        }
        self.rest = self.rest.trim_start_matches(['r', 'V', 'K']);
        let number = self.ordinal(10)? + 1;
        let number = self.tree.add(Node::Number(number));
        Some(self.form("{parm#@}", &[number]))
    }

    fn cast(&mut self) -> Option<Id> {
        let target = self.any_type()?;
        let operand = if self.accept("_") { self.several("E", Self::expression)? } else { self.expression()? };
        Some(self.form("(@)$", &[target, operand]))
    }

    fn new_expression(&mut self) -> Option<Id> {
        let (place, made) = (self.until("_", Self::expression)?, self.any_type()?);
        let (is_placed, place) = (!self.tree[place].is_empty(), self.tree.add(Node::Several(place)));
        let new = if is_placed { self.form("new (@) @", &[place, made]) } else { self.form("new @", &[made]) };
        if self.accept("E") {
            return Some(new);
        }
        let arguments = if self.accept("pi") { self.several("E", Self::expression)? } else { self.expression()? };
        Some(self.form("@$", &[new, arguments]))
    }

    /// What follows `sr`: a name in a scope that depends on the template's arguments.
    fn unresolved_name(&mut self) -> Option<Id> {
        if self.peek()[0].is_ascii_digit() {
            // Clang lists the scopes up to an `E`. GCC writes one type, and only what follows tells the two apart.
            let before = (self.rest, self.substitutions.len());
            if let Some(name) = self.listed_scopes().and_then(|scope| self.base_name(Some(scope))) {
                return Some(name);
            }
            self.rest = before.0;
            self.substitutions.truncate(before.1);
        }
        let scope = self.any_type()?;
        self.base_name(Some(scope))
    }

    fn listed_scopes(&mut self) -> Option<Id> {
        let mut path = None;
        while !self.accept("E") {
            path = Some(self.base_name(path)?);
        }
        path
    }

    fn base_name(&mut self, scope: Option<Id>) -> Option<Id> {
        if self.accept("dn") {
            let rule =
                if self.peek()[0].is_ascii_digit() { |this: &mut Self| this.base_name(None) } else { Self::any_type };
            let name = self.deeper(|this| this.form_of("~@", &[rule]))?;
            return Some(scope.map_or(name, |scope| self.tree.add(Node::Nested(scope, name))));
        }
        if !self.accept("on") && !self.peek()[0].is_ascii_digit() {
            return None;
        }
        self.name_in(scope).and_then(|name| self.with_arguments(name))
    }

    fn literal(&mut self) -> Option<Id> {
        if self.accept("L_Z") || self.accept("LZ") {
            return self.encoding().filter(|_| self.accept("E"));
        }
        let of_type = self.take(1).and_then(|_| self.any_type())?;
        let sign = if self.accept("n") { "-" } else { "" };
        let (digits, ()) = (self.take(self.rest.find('E')?)?, self.expect("E")?);
        let [sign, value] = [sign, digits].map(|text| self.tree.add(Node::Name(text)));
        let text = match (self.tree[of_type], digits) {
            (_, "") => return Some(of_type),
            (Node::Builtin("bool"), "0") => "false",
            (Node::Builtin("bool"), "1") => "true",
            (Node::Builtin("int"), _) => "@@",
            (Node::Builtin("unsigned int"), _) => "@@u",
            (Node::Builtin("long"), _) => "@@l",
            (Node::Builtin("unsigned long"), _) => "@@ul",
            (Node::Builtin("long long"), _) => "@@ll",
            (Node::Builtin("unsigned long long"), _) => "@@ull",
            // These are the bytes of the number.
            (Node::Builtin("float" | "double" | "long double"), _) => {
                return Some(self.form("(@)[@]", &[of_type, value]));
            }
            _ => return Some(self.form("(@)@@", &[of_type, sign, value])),
        };
        Some(self.form(text, &[sign, value]))
    }
}
