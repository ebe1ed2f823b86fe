//! What a C++ name is made of. A mangled name refers back to its own parts, so these are shared.

use std::ops::Index;

/// An index in a [`Tree`]. A node's parts come before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Id(u32);

/// Some nodes in a row.
#[derive(Clone, Copy, Default)]
pub struct List {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy)]
pub enum Node<'a> {
    Name(&'a str),
    Builtin(&'static str),
    Number(u32),
    /// Text in which each `@` stands for the next part. A `$` does too, in parentheses unless it is a mere name.
    Form(&'static str, List),
    /// With commas between.
    Several(List),
    /// A scope, and a name in it.
    Nested(Id, Id),
    /// A function, and what is declared in its body.
    Local(Id, Id),
    /// A template, and its arguments.
    Instance(Id, List),
    /// A constructor or a destructor.
    Structor(Id),
    /// An operator that converts to a type.
    Conversion(Id),
    /// The types of its parameters, and its number.
    Lambda(List, u32),
    /// A function's name, and its [`Node::Function`].
    Declared(Id, Id),
    Function {
        result: Option<Id>,
        parameters: List,
        /// Qualifiers, and what it may throw.
        after: List,
    },
    Qualified(Id, &'static str),
    /// What it points to, and `*`, `&` or `&&`.
    Pointer(Id, &'static str),
    /// The member's type, and its class.
    Member(Id, Id),
    /// The element's type, and the length.
    Array(Id, Id),
    /// Stands for an argument of the function's template.
    Parameter(u32),
    /// Arguments that count as one.
    Pack(List),
    /// A pattern, once for each element of the pack in it.
    Expansion(Id),
    /// How many elements the pack in it has.
    PackSize(Id),
}

#[derive(Default)]
pub struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    lists: Vec<Id>,
}

impl<'a> Tree<'a> {
    pub fn with_capacity(count: usize) -> Self {
        Self { nodes: Vec::with_capacity(count), lists: Vec::with_capacity(count) }
    }

    pub fn add(&mut self, node: Node<'a>) -> Id {
        self.nodes.push(node);
        Id(self.nodes.len() as u32 - 1)
    }

    pub fn list(&mut self, items: &[Id]) -> List {
        let start = self.lists.len() as u32;
        self.lists.extend(items);
        List { start, end: self.lists.len() as u32 }
    }

    /// The name that ends a path, with the arguments of its template.
    pub fn last_name(&self, mut id: Id) -> (Id, Option<List>) {
        let mut arguments = None;
        loop {
            match self[id] {
                Node::Local(_, inner) | Node::Nested(_, inner) => id = inner,
                Node::Instance(template, given) if arguments.is_none() => (id, arguments) = (template, Some(given)),
                _ => return (id, arguments),
            }
        }
    }
}

impl<'a> Index<Id> for Tree<'a> {
    type Output = Node<'a>;

    fn index(&self, id: Id) -> &Node<'a> {
        &self.nodes[id.0 as usize]
    }
}

impl Index<List> for Tree<'_> {
    type Output = [Id];

    fn index(&self, list: List) -> &[Id] {
        &self.lists[list.start as usize..list.end as usize]
    }
}
