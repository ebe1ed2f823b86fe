//! The types of one image, read from DWARF as they are needed, by any thread.
//!
//! Every entry has its own [`TypeId`], so what is known of one never depends on which thread came first. The numbers
//! themselves do, and are never ordered or shown. [`Types::same`] tells whether the copies in two units are one type.

mod describe;
mod idioms;
mod parse;
mod parts;
mod view;

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use foldhash::HashMap;
use foldhash::fast::FixedState;
pub use parts::{Fit, Probe};
use perfx_binary::dwarf::{Entry, Units};
pub use view::{Extent, View, Views};

use crate::DataType;
use crate::catalog::Catalog;

/// How deep types may nest. Only damaged ones, which contain themselves, go deeper.
const DEEPEST: usize = 64;
const ID_TABLES: usize = 128;
/// Larger sizes and offsets are damage. Sums of smaller ones cannot overflow.
pub const LARGEST: i64 = 1 << 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeId(u32);

impl TypeId {
    /// Also stands for what cannot be read.
    pub const VOID: Self = Self(0);
}

/// Which type an entry stands for. DWARF has no entries for the last two.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Itself,
    /// The table of a class's virtual functions.
    Vtable,
    /// A slot of such a table, which points to this function.
    Slot,
}

pub enum Shape<'a> {
    Void,
    Scalar {
        is_float: bool,
    },
    Pointer {
        target: TypeId,
        extent: Extent,
    },
    /// A typedef, or a qualifier such as `const`.
    Alias(TypeId),
    /// With the length of each dimension, where it has one.
    Array {
        element: TypeId,
        counts: Vec<Option<i64>>,
    },
    /// A struct, class, union or Rust enum.
    Record(Record<'a>),
    /// A record that this unit only names.
    Declared,
    Function {
        result: TypeId,
    },
}

#[derive(Default)]
pub struct Record<'a> {
    pub members: Vec<Member<'a>>,
    /// Whether its members are alternatives.
    overlaps: bool,
    /// The first type that a template was given.
    parameter: Option<TypeId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MemberKind {
    Field,
    Base,
    /// What tells the variants of a Rust enum apart.
    Tag,
    Variant,
}

pub struct Member<'a> {
    name: &'a str,
    kind: MemberKind,
    ty: TypeId,
    offset: i64,
    /// For a bit-field, its first bit in the byte at `offset`, and how many it has.
    bits: Option<(u32, u32)>,
}

struct Parsed<'a> {
    tag: gimli::DwTag,
    name: &'a str,
    size: Option<i64>,
    shape: Shape<'a>,
}

#[derive(Default)]
struct Node<'u, 'a> {
    source: Option<(Entry<'u, 'a>, Role)>,
    parsed: OnceLock<Parsed<'a>>,
    /// What is under its aliases, and the size of that.
    resolved: OnceLock<(TypeId, i64)>,
    identity: OnceLock<u64>,
    qualified_name: OnceLock<String>,
    described: OnceLock<Arc<DataType>>,
}

pub struct Types<'u, 'a> {
    pub units: &'u Units<'a>,
    pub catalog: Catalog<'u, 'a>,
    with_layouts: bool,
    nodes: boxcar::Vec<Node<'u, 'a>>,
    /// Threads mostly work in different units, and so do not meet at these locks.
    ids: [Ids<'u, 'a>; ID_TABLES],
}

/// Some units' types, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
struct Ids<'u, 'a>(RwLock<HashMap<(Entry<'u, 'a>, Role), TypeId>>);

impl<'u, 'a> Types<'u, 'a> {
    pub fn new(units: &'u Units<'a>, with_layouts: bool) -> Self {
        let nodes = boxcar::vec![Node::default()];
        Self { units, catalog: Catalog::new(units), with_layouts, nodes, ids: std::array::from_fn(|_| Ids::default()) }
    }

    /// The type that an entry describes. Nothing is read yet.
    pub fn id(&self, entry: Entry<'u, 'a>) -> TypeId {
        self.id_as(entry, Role::Itself)
    }

    fn id_as(&self, entry: Entry<'u, 'a>, role: Role) -> TypeId {
        let Ids(ids) = &self.ids[FixedState::default().hash_one(std::ptr::from_ref(entry.unit)) as usize % ID_TABLES];
        let known = ids.read().unwrap_or_else(PoisonError::into_inner).get(&(entry, role)).copied();
        known.unwrap_or_else(|| {
            let add = || TypeId(self.nodes.push(Node { source: Some((entry, role)), ..Node::default() }) as u32);
            *ids.write().unwrap_or_else(PoisonError::into_inner).entry((entry, role)).or_insert_with(add)
        })
    }

    fn node(&self, id: TypeId) -> &Node<'u, 'a> {
        &self.nodes[id.0 as usize]
    }

    /// Parsing one type never parses another, so a cycle cannot come back to the lock.
    fn parsed(&self, id: TypeId) -> &Parsed<'a> {
        let node = self.node(id);
        let void = || Parsed { tag: gimli::DW_TAG_null, name: "void", size: None, shape: Shape::Void };
        node.parsed.get_or_init(|| node.source.and_then(|(entry, role)| self.parse(entry, role)).unwrap_or_else(void))
    }

    /// The type under any aliases; for one that is only declared, its definition in another unit.
    #[inline]
    pub fn peel(&self, id: TypeId) -> TypeId {
        self.resolve(id, DEEPEST).0
    }

    /// A type, and each that it is an alias of in turn. Unlike [`Self::peel`], this looks into no other unit.
    fn through_aliases(&self, id: TypeId) -> impl Iterator<Item = TypeId> {
        let inner = |&ty: &TypeId| if let Shape::Alias(target) = self.parsed(ty).shape { Some(target) } else { None };
        std::iter::successors(Some(id), inner).take(DEEPEST)
    }

    /// In bytes; 0 if it is not known.
    #[inline]
    pub fn size(&self, id: TypeId) -> i64 {
        self.resolve(id, DEEPEST).1
    }

    /// The shape of the peeled type.
    #[inline]
    pub fn shape(&self, id: TypeId) -> &Shape<'a> {
        &self.parsed(self.peel(id)).shape
    }

    pub fn record(&self, id: TypeId) -> Option<&Record<'a>> {
        if let Shape::Record(record) = self.shape(id) { Some(record) } else { None }
    }

    #[inline]
    fn resolve(&self, id: TypeId, depth: usize) -> (TypeId, i64) {
        let cell = &self.node(id).resolved;
        cell.get().copied().unwrap_or_else(|| {
            let found = depth.checked_sub(1).map_or((TypeId::VOID, 0), |depth| self.work_out(id, depth));
            *cell.get_or_init(|| found)
        })
    }

    #[cold]
    fn work_out(&self, id: TypeId, depth: usize) -> (TypeId, i64) {
        let parsed = self.parsed(id);
        let size = match (&parsed.shape, parsed.size) {
            (&Shape::Alias(target), _) => return self.resolve(target, depth),
            (Shape::Declared, _) => {
                let definition = self.catalog.definition(self.qualified_name(id));
                return definition.map_or((id, 0), |entry| self.resolve(self.id(entry), depth));
            }
            (_, Some(size)) => size,
            (Shape::Array { element, counts }, None) => {
                let element = self.resolve(*element, depth).1;
                counts.iter().fold(element, |size, count| size.saturating_mul(count.unwrap_or(0)))
            }
            (Shape::Record(record), None) => {
                record.members.iter().map(|member| member.offset + self.resolve(member.ty, depth).1).max().unwrap_or(0)
            }
            _ => 0,
        };
        (id, if (0..LARGEST).contains(&size) { size } else { 0 })
    }

    /// Whether two types are one, though different units may describe them.
    pub fn same(&self, one: TypeId, other: TypeId) -> bool {
        one == other || self.peel(one) == self.peel(other) || self.identity(one) == self.identity(other)
    }
}
