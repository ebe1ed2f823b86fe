//! Names for types and fields, and layouts: everything that leaves the crate.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use gimli::constants as dw;

use super::parts::{Fit, Leaf, Overlap};
use super::{DEEPEST, MemberKind, Role, Shape, TypeId, Types};
use crate::{DataType, Field, Member};

/// How many members a field's name lists.
const MOST_LISTED: usize = 4;
/// How many members a layout has at all depths. The largest known, CPython's runtime state, has a tenth of it.
const MOST_MEMBERS: usize = 200_000;

/// Whether typedefs keep their names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Typedefs {
    /// All of them, as in a declaration.
    All,
    /// Those outside any class or function. `value_type` would mean nothing by itself.
    Global,
    None,
}

impl Types<'_, '_> {
    pub(super) fn qualified_name(&self, id: TypeId) -> &str {
        let node = self.node(id);
        node.qualified_name
            .get_or_init(|| node.source.map(|(entry, _)| self.units.qualified_name(entry)).unwrap_or_default())
    }

    /// A hash of a type's name, and of its members if it is a record.
    pub(super) fn identity(&self, id: TypeId) -> u64 {
        let id = self.peel(id);
        *self.node(id).identity.get_or_init(|| {
            let members = self.record(id).map(|record| &record.members[..]).unwrap_or_default();
            let members = Vec::from_iter(members.iter().map(|member| (member.name, member.offset, member.bits)));
            FixedState::default().hash_one((self.name(id, Typedefs::None, DEEPEST), self.size(id), members))
        })
    }

    fn name(&self, id: TypeId, typedefs: Typedefs, depth: usize) -> String {
        let (parsed, Some(depth)) = (self.parsed(id), depth.checked_sub(1)) else { return "...".into() };
        let inner = |id| self.name(id, typedefs, depth);
        match &parsed.shape {
            &Shape::Alias(target) => match typedefs {
                _ if parsed.tag != dw::DW_TAG_typedef => inner(target),
                Typedefs::All => parsed.name.into(),
                Typedefs::Global
                    if self.is_global(id) || self.parsed(target).name.is_empty() && self.record(id).is_some() =>
                {
                    self.qualified_name(id).into()
                }
                _ => inner(target),
            },
            // Rust names its pointers.
            Shape::Pointer { .. } if parsed.tag == dw::DW_TAG_pointer_type && !parsed.name.is_empty() => {
                parsed.name.into()
            }
            &Shape::Pointer { target, .. } => match parsed.tag {
                dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => inner(target) + "&",
                _ => inner(target) + "*",
            },
            Shape::Array { element, counts } => counts.iter().fold(inner(*element), |name, count| {
                format!("{name}[{}]", count.map(|count| count.to_string()).unwrap_or_default())
            }),
            &Shape::Function { result } => inner(result) + "()",
            Shape::Scalar { .. } if parsed.tag == dw::DW_TAG_ptr_to_member_type => "pointer to member".into(),
            Shape::Scalar { .. } if parsed.tag == dw::DW_TAG_base_type => parsed.name.into(),
            Shape::Scalar { .. } | Shape::Record(_) | Shape::Declared => self.tagged_name(id),
            Shape::Void => "void".into(),
        }
    }

    fn is_global(&self, typedef: TypeId) -> bool {
        self.qualified_name(typedef) == self.parsed(typedef).name
    }

    /// The name of a record or an enumeration, after its keyword.
    fn tagged_name(&self, id: TypeId) -> String {
        let (parsed, source) = (self.parsed(id), self.node(id).source);
        let is_rust = source.is_some_and(|(entry, _)| entry.unit.language() == Some(dw::DW_LANG_Rust));
        let keyword = match parsed.tag {
            _ if matches!(source, Some((_, Role::Vtable))) => "vtable for ",
            // Without a keyword, a tuple would look like one of the rows that name no type.
            _ if is_rust && !parsed.name.starts_with('(') => "",
            dw::DW_TAG_class_type => "class ",
            dw::DW_TAG_union_type => "union ",
            dw::DW_TAG_enumeration_type => "enum ",
            _ => "struct ",
        };
        if !parsed.name.is_empty() {
            return format!("{keyword}{}", self.qualified_name(id).replace("(anonymous namespace)::", ""));
        }
        let members = if let Shape::Record(record) = &parsed.shape { &record.members[..] } else { &[] };
        match members.iter().find(|member| !member.name.is_empty()) {
            Some(first) => format!("{keyword}{{{}, ...}}", first.name),
            None => format!("{keyword}{{...}}"),
        }
    }

    /// The typedef that names a record itself, on the way from a type to that record.
    fn nearest_typedef(&self, id: TypeId) -> Option<TypeId> {
        self.through_aliases(id).filter(|&ty| self.parsed(ty).tag == dw::DW_TAG_typedef).last()
    }

    fn describe(&self, id: TypeId) -> Arc<DataType> {
        let describe = || {
            let (peeled, size) = (self.peel(id), self.size(id).cast_unsigned());
            if self.record(id).is_none() {
                let name = self.name(id, Typedefs::Global, DEEPEST);
                return DataType {
                    key: FixedState::default().hash_one(&name),
                    name,
                    alias: None,
                    size,
                    members: Vec::new(),
                };
            }
            let name = self.name(peeled, Typedefs::None, DEEPEST);
            let is_anonymous = self.parsed(peeled).name.is_empty();
            let is_like_c = name.starts_with(['s', 'u']) && !name.contains([':', '<']);
            let typedef =
                self.nearest_typedef(id).filter(|&typedef| is_anonymous || is_like_c && self.is_global(typedef));
            let alias = typedef.map(|typedef| self.qualified_name(typedef).to_owned());
            // Anonymous structs with the same members differ in nothing but their typedefs.
            let key = FixedState::default().hash_one((self.identity(id), alias.as_ref().filter(|_| is_anonymous)));
            let members =
                if self.with_layouts { self.layout(id, 0, DEEPEST, &mut { MOST_MEMBERS }) } else { Vec::new() };
            DataType { key, name, alias, size, members }
        };
        self.node(id).described.get_or_init(|| Arc::new(describe())).clone()
    }

    fn layout(&self, id: TypeId, start: i64, depth: usize, budget: &mut usize) -> Vec<Member> {
        let record = self.record(self.element(id)).filter(|record| depth > 0 && record.members.len() <= *budget);
        let members = record.map(|record| &record.members[..]).unwrap_or_default();
        *budget -= members.len();
        let describe = |member: &super::Member<'_>| Member {
            name: member.name.into(),
            type_name: self.name(member.ty, Typedefs::All, DEEPEST),
            offset: (start + member.offset).cast_unsigned(),
            size: self.size_of(member).cast_unsigned(),
            bits: member.bits.map(|(first, width)| first..first + width),
            members: self.layout(member.ty, start + member.offset, depth - 1, budget),
            own_size: (member.kind != MemberKind::Variant).then(|| self.size(self.element(member.ty)).cast_unsigned()),
        };
        members.iter().map(describe).collect()
    }

    /// The answer that a fit gives.
    pub fn field(&self, fit: &Fit) -> Field {
        let mut paths = Vec::<(Vec<u32>, Vec<String>)>::new();
        for leaf in &fit.leaves {
            let path = &leaf.path[..self.named_depth(leaf, fit.size)];
            let named = path.iter().enumerate().filter_map(|(depth, turn)| {
                let member = self.member_at(turn);
                let brackets = if turn.in_array && depth + 1 < path.len() { "[]" } else { "" };
                (member.kind != MemberKind::Base && !member.name.is_empty()).then(|| [member.name, brackets].concat())
            });
            let names = Vec::from_iter(named);
            if paths.iter().all(|(_, known)| *known != names) {
                paths.push((path.iter().map(|turn| turn.member).collect(), names));
            }
        }
        let is_choice = |leaf: &Leaf| leaf.overlap != Overlap::Covers && leaf.path.iter().any(|turn| turn.overlaps);
        let (members, names): (Vec<_>, Vec<_>) = paths.into_iter().unzip();
        let name = list(&names, if fit.leaves.iter().all(is_choice) { " or " } else { ", " }).into();
        Field {
            data_type: self.describe(fit.spot.ty),
            offset: fit.spot.offset.cast_unsigned(),
            name,
            members: members.into(),
        }
    }

    /// How much of a path is worth naming: it ends at a member that is copied whole, or is a library's wrapper.
    fn named_depth(&self, leaf: &Leaf, size: i64) -> usize {
        let ends = |turn: &super::parts::Turn| {
            let member = self.member_at(turn);
            let is_whole = turn.offset <= 0 && turn.offset + size >= self.size(member.ty) && self.size(member.ty) > 0;
            let is_named = member.kind == MemberKind::Field && !member.name.is_empty() && !turn.overlaps;
            is_whole && is_named && (leaf.overlap == Overlap::Covers || self.is_from_library(member.ty))
        };
        leaf.path.iter().position(ends).map_or(leaf.path.len(), |depth| depth + 1)
    }
}

/// Paths as one text, with what they share said once: `size.{width, height}`.
fn list(paths: &[Vec<String>], separator: &str) -> String {
    let [first, others @ ..] = paths else { return String::new() };
    let is_shared = |&depth: &usize| others.iter().all(|other| other.get(depth) == Some(&first[depth]));
    let shared = (0..first.len()).take_while(is_shared).count();
    let prefix = first[..shared].join(".");
    if others.is_empty() || paths.iter().any(|path| path.len() == shared) {
        return prefix;
    }
    let rests = paths.iter().take(MOST_LISTED).map(|path| path[shared..].join("."));
    let rests = Vec::from_iter(rests.chain((paths.len() > MOST_LISTED).then(|| "...".into()))).join(separator);
    if prefix.is_empty() { rests } else { format!("{prefix}.{{{rests}}}") }
}
