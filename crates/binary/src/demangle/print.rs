//! A C++ name as perf, gdb and c++filt spell it.
//!
//! C's declarators wrap around what they declare, as in `void (*name)(int)`, so a type has a left and a right part.

use std::fmt::Write;

use super::tree::{Id, List, Node, Tree};
use super::{MAX_DEPTH, MAX_LEN};

/// A node, and the scope that gives its template parameters their meaning.
#[derive(Clone, Copy)]
struct Part {
    id: Id,
    scope: Option<usize>,
}

impl Part {
    fn at(self, id: Id) -> Self {
        Self { id, ..self }
    }
}

pub struct Printer<'t, 'a> {
    tree: &'t Tree<'a>,
    text: String,
    /// The arguments of a function's template, and the scope that those are in themselves.
    scopes: Vec<(List, Option<usize>)>,
    /// Which element of each pack is being printed, inside an expansion.
    element: Option<usize>,
    /// Among a lambda's parameters, those of a template are its `auto`s.
    in_lambda: bool,
    /// The length that the text had when a comma before an empty pack was taken back.
    after_empty: usize,
    /// The length that it had after the last dimension of an array.
    after_dimension: usize,
    depth: u32,
    steps_left: usize,
}

impl<'t, 'a> Printer<'t, 'a> {
    /// `is_short` leaves out a function's parameters and result. `None` for a name past the limits.
    pub fn print(tree: &'t Tree<'a>, root: Id, is_short: bool) -> Option<String> {
        let (text, scopes) = (String::with_capacity(128), Vec::new());
        let (element, in_lambda, steps_left) = (None, false, 4 * MAX_LEN);
        let (after_empty, after_dimension, depth) = Default::default();
        let mut printer =
            Self { tree, text, scopes, element, in_lambda, after_empty, after_dimension, depth, steps_left };
        let root = Part { id: root, scope: None };
        match tree[root.id] {
            Node::Declared(name, _) if is_short => printer.whole(root.at(name)),
            _ => printer.whole(root),
        }?;
        Some(printer.text)
    }

    fn deeper<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.steps_left = self.steps_left.checked_sub(1).filter(|_| self.text.len() <= MAX_LEN)?;
        self.depth += 1;
        let result = if self.depth > MAX_DEPTH { None } else { step(self) };
        self.depth -= 1;
        result
    }

    fn say(&mut self, text: &str) -> Option<()> {
        self.text.push_str(text);
        Some(())
    }

    fn whole(&mut self, part: Part) -> Option<()> {
        if let Node::Name(name) = self.tree[part.id] {
            return self.say(name).filter(|()| self.text.len() <= MAX_LEN);
        }
        self.left(part)?;
        self.right(part)
    }

    /// What a template parameter stands for, with a pack left whole. Each step leads to an earlier scope.
    fn argument(&self, part: Part) -> Option<Part> {
        let Node::Parameter(index) = self.tree[part.id] else { return Some(part) };
        let (arguments, outer) = self.scopes[part.scope?];
        Some(Part { id: *self.tree[arguments].get(index as usize)?, scope: outer })
    }

    /// What a part is, once parameters have been followed.
    fn meaning(&self, mut part: Part) -> Option<Part> {
        while matches!(self.tree[part.id], Node::Parameter(_)) && !self.in_lambda {
            part = self.argument(part)?;
            if let (Node::Pack(elements), Some(index)) = (self.tree[part.id], self.element) {
                part.id = *self.tree[elements].get(index)?;
            }
        }
        Some(part)
    }

    /// What a pointer or a reference leads to, and its symbol. A reference to a reference is one.
    fn collapsed(&self, target: Part, symbol: &'static str) -> Option<(Part, &'static str)> {
        let (mut target, mut symbol) = (self.meaning(target)?, symbol);
        for _ in 0..MAX_DEPTH {
            let (Node::Pointer(inner, other @ ("&" | "&&")), "&" | "&&") = (self.tree[target.id], symbol) else {
                break;
            };
            (target, symbol) = (self.meaning(target.at(inner))?, symbol.min(other));
        }
        Some((target, symbol))
    }

    /// The type under any qualifiers, and whether `qualifier` is among those.
    fn unqualified(&self, part: Part, qualifier: &str) -> Option<(Node<'a>, bool)> {
        let (mut part, mut has_it) = (self.meaning(part)?, false);
        while let Node::Qualified(inner, text) = self.tree[part.id] {
            (part, has_it) = (self.meaning(part.at(inner))?, has_it || text == qualifier);
        }
        Some((self.tree[part.id], has_it))
    }

    /// What opens the parentheses that a pointer to `target` needs, if it does.
    fn opening(&self, target: Part) -> Option<&'static str> {
        match self.unqualified(target, "")?.0 {
            Node::Array(..) => Some(" ("),
            Node::Function { .. } => Some("("),
            _ => None,
        }
    }

    fn has_right(&self, mut part: Part) -> Option<bool> {
        loop {
            part = self.meaning(part)?;
            match self.tree[part.id] {
                Node::Pointer(inner, _) | Node::Member(inner, _) | Node::Qualified(inner, _) => part.id = inner,
                node => return Some(matches!(node, Node::Array(..) | Node::Function { .. })),
            }
        }
    }

    fn left(&mut self, part: Part) -> Option<()> {
        let part = self.meaning(part)?;
        self.deeper(|this| match this.tree[part.id] {
            Node::Function { result: None, .. } => Some(()),
            Node::Function { result: Some(result), .. } => {
                this.left(part.at(result))?;
                this.say(if this.has_right(part.at(result))? { "" } else { " " })
            }
            Node::Qualified(inner, text) => {
                this.left(part.at(inner))?;
                this.say(if this.unqualified(part.at(inner), text)?.1 { "" } else { text })
            }
            Node::Pointer(target, symbol) => {
                let (target, symbol) = this.collapsed(part.at(target), symbol)?;
                this.left(target)?;
                this.say(this.opening(target).unwrap_or_default())?;
                this.say(symbol)
            }
            Node::Member(target, class) => {
                this.left(part.at(target))?;
                this.say(this.opening(part.at(target)).unwrap_or(" "))?;
                this.whole(part.at(class))?;
                this.say("::*")
            }
            Node::Array(element, _) => this.left(part.at(element)),
            _ => this.name(part),
        })
    }

    fn right(&mut self, part: Part) -> Option<()> {
        let part = self.meaning(part)?;
        let inner = match self.tree[part.id] {
            Node::Function { result, parameters, after } => {
                self.enclosed("(", part, parameters, ")")?;
                self.tree[after].iter().try_for_each(|&id| self.whole(part.at(id)))?;
                let Some(result) = result else { return Some(()) };
                part.at(result)
            }
            Node::Qualified(inner, _) => part.at(inner),
            Node::Pointer(target, symbol) => self.closed(self.collapsed(part.at(target), symbol)?.0),
            Node::Member(target, _) => self.closed(part.at(target)),
            Node::Array(element, length) => {
                self.say(if self.text.len() == self.after_dimension { "[" } else { " [" })?;
                self.whole(part.at(length)).and_then(|()| self.say("]"))?;
                self.after_dimension = self.text.len();
                part.at(element)
            }
            _ => return Some(()),
        };
        self.deeper(|this| this.right(inner))
    }

    fn closed(&mut self, target: Part) -> Part {
        self.text.extend(self.opening(target).map(|_| ')'));
        target
    }

    /// All that has no right part.
    fn name(&mut self, part: Part) -> Option<()> {
        match self.tree[part.id] {
            Node::Name(text) | Node::Builtin(text) => self.say(text),
            Node::Number(number) => write!(self.text, "{number}").ok(),
            Node::Parameter(index) => write!(self.text, "auto:{}", index + 1).ok(),
            Node::Form(text, parts) => self.form(text, part, parts),
            Node::Several(items) | Node::Pack(items) => self.several(part, items),
            Node::Structor(name) => self.whole(part.at(name)),
            Node::Conversion(target) => self.say("operator ").and_then(|()| self.whole(part.at(target))),
            Node::Declared(name, function) => self.declaration(part.at(name), function, true),
            Node::Nested(scope, name) | Node::Local(scope, name) => {
                match self.tree[scope] {
                    Node::Declared(function, of_type) => self.declaration(part.at(function), of_type, false),
                    _ => self.whole(part.at(scope)),
                }?;
                self.say("::").and_then(|()| self.whole(part.at(name)))
            }
            Node::Instance(template, arguments) => self.instance(part, template, arguments),
            Node::Lambda(parameters, number) => {
                let outer = std::mem::replace(&mut self.in_lambda, true);
                self.enclosed("{lambda(", part, parameters, ")#")?;
                self.in_lambda = outer;
                write!(self.text, "{number}}}").ok()
            }
            Node::Expansion(pattern) => self.expansion(part.at(pattern)),
            Node::PackSize(pack) => {
                self.pack_size(part.at(pack)).and_then(|size| write!(self.text, "{}", size.unwrap_or(0)).ok())
            }
            Node::Function { .. } | Node::Qualified(..) | Node::Pointer(..) | Node::Member(..) | Node::Array(..) => {
                None
            }
        }
    }

    fn inside(&mut self, part: Part, arguments: List) -> Part {
        self.scopes.push((arguments, part.scope));
        Part { scope: Some(self.scopes.len() - 1), ..part }
    }

    fn declaration(&mut self, name: Part, function: Id, with_result: bool) -> Option<()> {
        let function = self.tree.last_name(name.id).1.map_or(name, |given| self.inside(name, given)).at(function);
        let Node::Function { parameters, after, .. } = self.tree[function.id] else { return None };
        let outer = (self.element.take(), std::mem::take(&mut self.in_lambda));
        if with_result {
            self.left(function).and_then(|()| self.whole(name)).and_then(|()| self.right(function))?;
        } else {
            self.whole(name).and_then(|()| self.enclosed("(", function, parameters, ")"))?;
            self.tree[after].iter().try_for_each(|&id| self.whole(function.at(id)))?;
        }
        (self.element, self.in_lambda) = outer;
        Some(())
    }

    fn instance(&mut self, part: Part, template: Id, arguments: List) -> Option<()> {
        // The type that a template converts to is in terms of its own arguments.
        let converts = matches!(self.tree[self.tree.last_name(template).0], Node::Conversion(_));
        let name = if converts { self.inside(part, arguments) } else { part };
        self.whole(name.at(template))?;
        self.enclosed(if self.text.ends_with('<') { " <" } else { "<" }, part, arguments, "")?;
        self.say(if self.text.ends_with('>') && self.text.len() != self.after_empty { " >" } else { ">" })
    }

    fn enclosed(&mut self, open: &str, part: Part, items: List, close: &str) -> Option<()> {
        self.say(open).and_then(|()| self.several(part, items)).and_then(|()| self.say(close))
    }

    fn several(&mut self, part: Part, items: List) -> Option<()> {
        let start = self.text.len();
        for &item in &self.tree[items] {
            let before = self.text.len();
            self.say(if before > start { ", " } else { "" })?;
            let after_comma = self.text.len();
            self.whole(part.at(item))?;
            if self.text.len() == after_comma {
                self.text.truncate(before);
                self.after_empty = before;
            }
        }
        Some(())
    }

    fn form(&mut self, text: &str, part: Part, parts: List) -> Option<()> {
        let mut parts = self.tree[parts].iter().map(|&id| part.at(id));
        text.chars().try_for_each(|letter| match letter {
            '@' => self.whole(parts.next()?),
            '$' => self.operand(parts.next()?),
            _ => self.text.write_char(letter).ok(),
        })
    }

    fn operand(&mut self, part: Part) -> Option<()> {
        match self.tree[part.id] {
            Node::Name(_) | Node::Nested(..) | Node::Form("{parm#@}" | "{@}" | "@{@}", _) => self.whole(part),
            _ => self.say("(").and_then(|()| self.whole(part)).and_then(|()| self.say(")")),
        }
    }

    fn expansion(&mut self, pattern: Part) -> Option<()> {
        let Some(size) = self.pack_size(pattern)? else { return self.operand(pattern).and_then(|()| self.say("...")) };
        let outer = self.element;
        for index in 0..size {
            self.element = Some(index);
            self.say(if index > 0 { ", " } else { "" }).and_then(|()| self.whole(pattern))?;
        }
        self.element = outer;
        Some(())
    }

    /// The size of the first pack that a pattern's parameters stand for.
    fn pack_size(&mut self, part: Part) -> Option<Option<usize>> {
        let none = List::default();
        let (singles, list) = match self.tree[part.id] {
            Node::Parameter(_) if !self.in_lambda => {
                let argument = self.argument(part).map(|argument| self.tree[argument.id]);
                return Some(if let Some(Node::Pack(all)) = argument { Some(self.tree[all].len()) } else { None });
            }
            Node::Form(_, items) | Node::Several(items) | Node::Pack(items) => ([None, None], items),
            Node::Instance(template, arguments) => ([Some(template), None], arguments),
            Node::Function { result, parameters, .. } => ([result, None], parameters),
            Node::Nested(a, b) | Node::Member(a, b) | Node::Array(a, b) => ([Some(a), Some(b)], none),
            Node::Qualified(inner, _) | Node::Pointer(inner, _) | Node::Conversion(inner) => {
                ([Some(inner), None], none)
            }
            _ => return Some(None),
        };
        for id in singles.into_iter().flatten().chain(self.tree[list].iter().copied()) {
            if let Some(size) = self.deeper(|this| this.pack_size(part.at(id)))? {
                return Some(Some(size));
            }
        }
        Some(None)
    }
}
