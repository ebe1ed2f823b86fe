//! Reads one type from its entry and that entry's children.

use gimli::{AttributeValue, DwAt, constants as dw};
use perfx_binary::dwarf::{Entry, Reader};

use super::{Extent, LARGEST, Member, MemberKind, Parsed, Record, Role, Shape, TypeId, Types, idioms};
use crate::code::WORD;
use crate::entries::{Die, children};

impl<'u, 'a> Types<'u, 'a> {
    /// The type that an entry has, or that the entry has of which it is an instance.
    pub fn type_of(&self, die: &Die<'u, 'a>) -> TypeId {
        let follow = |(unit, reference)| self.units.follow(unit, reference);
        die.inherited(self.units, dw::DW_AT_type).and_then(follow).map_or(TypeId::VOID, |entry| self.id(entry))
    }

    pub(super) fn parse(&self, entry: Entry<'u, 'a>, role: Role) -> Option<Parsed<'a>> {
        let die = Die::read(entry)?;
        let (tag, name, word) = (die.tag(), die.name(self.units), Some(WORD.into()));
        let stated = die.number(dw::DW_AT_byte_size);
        let pointer = |target, extent| Shape::Pointer { target, extent };
        let (size, shape) = match (role, tag) {
            (Role::Vtable, _) => (None, Shape::Record(self.parse_vtable(entry))),
            (Role::Slot, _) => (word, pointer(self.id(entry), Extent::One)),
            _ if let Some(defined) = die.follow(self.units, dw::DW_AT_signature) => {
                (None, Shape::Alias(self.id(defined)))
            }
            (_, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type) => match stated {
                None => (None, Shape::Declared),
                size => (size, Shape::Record(self.parse_record(&die, name))),
            },
            (_, dw::DW_TAG_pointer_type) => (stated.or(word), pointer(self.type_of(&die), idioms::extent_of(name))),
            (_, dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type) => {
                (word, pointer(self.type_of(&die), Extent::One))
            }
            (_, dw::DW_TAG_base_type | dw::DW_TAG_enumeration_type | dw::DW_TAG_ptr_to_member_type) => {
                let encoding = die.value(dw::DW_AT_encoding);
                let is_float =
                    matches!(encoding, Some(AttributeValue::Encoding(dw::DW_ATE_float | dw::DW_ATE_complex_float)));
                (stated.or(word), Shape::Scalar { is_float })
            }
            (_, dw::DW_TAG_array_type) => (None, Shape::Array { element: self.type_of(&die), counts: counts(entry) }),
            (_, dw::DW_TAG_subroutine_type | dw::DW_TAG_subprogram) => {
                (None, Shape::Function { result: self.type_of(&die) })
            }
            (_, dw::DW_TAG_typedef | dw::DW_TAG_template_alias | dw::DW_TAG_const_type | dw::DW_TAG_volatile_type)
            | (_, dw::DW_TAG_restrict_type | dw::DW_TAG_atomic_type) => (None, Shape::Alias(self.type_of(&die))),
            _ => return None,
        };
        Some(Parsed { tag, name, size, shape })
    }

    fn parse_record(&self, die: &Die<'u, 'a>, name: &str) -> Record<'a> {
        let mut record = Record { overlaps: die.tag() == dw::DW_TAG_union_type, ..Record::default() };
        let wanted =
            [dw::DW_TAG_member, dw::DW_TAG_inheritance, dw::DW_TAG_variant_part, dw::DW_TAG_template_type_parameter];
        for child in children(die.entry, &wanted) {
            match child.tag() {
                dw::DW_TAG_member => record.members.extend(self.member(&child, MemberKind::Field)),
                dw::DW_TAG_inheritance => record.members.extend(self.member(&child, MemberKind::Base)),
                dw::DW_TAG_variant_part => self.add_variants(child.entry, &mut record),
                _ => record.parameter = record.parameter.or_else(|| Some(self.type_of(&child))),
            }
        }
        if let (Some(ty), true) = (record.parameter, idioms::is_storage(name)) {
            record.members = vec![Member { name: "", kind: MemberKind::Field, ty, offset: 0, bits: None }];
        }
        record
    }

    /// A variant is a member as large as the enum, whose own members leave gaps.
    fn add_variants(&self, part: Entry<'u, 'a>, record: &mut Record<'a>) {
        record.overlaps = true;
        for child in children(part, &[dw::DW_TAG_member, dw::DW_TAG_variant]) {
            if child.tag() == dw::DW_TAG_member {
                record.members.extend(self.member(&child, MemberKind::Tag).map(|tag| Member { name: "<tag>", ..tag }));
            } else {
                let payloads = children(child.entry, &[dw::DW_TAG_member]);
                record.members.extend(payloads.filter_map(|payload| self.member(&payload, MemberKind::Variant)));
            }
        }
    }

    /// `None` for a static member, and for a virtual base, whose place is known only at run time.
    fn member(&self, die: &Die<'u, 'a>, kind: MemberKind) -> Option<Member<'a>> {
        if die.value(dw::DW_AT_declaration).is_some() {
            return None;
        }
        let offset = match die.value(dw::DW_AT_data_member_location) {
            None => 0,
            Some(_) => number_or_expression(die, dw::DW_AT_data_member_location)?,
        };
        let member = Member { name: die.name(self.units), kind, ty: self.type_of(die), offset, bits: None };
        let Some(width) = die.number(dw::DW_AT_bit_size).filter(|width| (1..=128).contains(width)) else {
            return Some(member);
        };
        // Before DWARF 5, bits are counted from the top of a unit of storage.
        let from_top = || {
            let skipped = die.value(dw::DW_AT_bit_offset)?;
            let skipped = skipped.udata_value().map(u64::cast_signed).or(skipped.sdata_value())?;
            ((offset + die.number(dw::DW_AT_byte_size)?) * 8 - width).checked_sub(skipped)
        };
        let first = die.number(dw::DW_AT_data_bit_offset).or_else(from_top).filter(|bit| (0..LARGEST).contains(bit))?;
        Some(Member { offset: first / 8, bits: Some(((first % 8) as u32, width as u32)), ..member })
    }

    /// A class's own virtual functions come first, so that they hide those of its primary base.
    fn parse_vtable(&self, class: Entry<'u, 'a>) -> Record<'a> {
        let (mut members, mut bases) = (Vec::new(), Vec::new());
        for child in children(class, &[dw::DW_TAG_subprogram, dw::DW_TAG_inheritance]) {
            if child.tag() == dw::DW_TAG_inheritance {
                bases.extend(self.member(&child, MemberKind::Base).filter(|base| base.offset == 0));
            } else if let Some(slot) = number_or_expression(&child, dw::DW_AT_vtable_elem_location) {
                let (name, ty) = (child.name(self.units), self.id_as(child.entry, Role::Slot));
                members.push(Member { name, kind: MemberKind::Field, ty, offset: slot * i64::from(WORD), bits: None });
            }
        }
        // Nothing that is parsed on the way is a vtable, so this cannot come back to its own lock.
        members.extend(bases.into_iter().map(|base| Member { ty: self.vtable_of(base.ty), ..base }));
        Record { members, ..Record::default() }
    }

    pub(super) fn vtable_of(&self, class: TypeId) -> TypeId {
        let source = self.node(self.peel(class)).source.filter(|_| self.record(class).is_some());
        source.map_or(TypeId::VOID, |(entry, _)| self.id_as(entry, Role::Vtable))
    }
}

fn counts(array: Entry<'_, '_>) -> Vec<Option<i64>> {
    let count = |die: Die| die.number(dw::DW_AT_count).or_else(|| Some(die.number(dw::DW_AT_upper_bound)? + 1));
    children(array, &[dw::DW_TAG_subrange_type]).map(count).collect()
}

/// A number, which some producers wrap in an expression of one operation.
fn number_or_expression(die: &Die<'_, '_>, name: DwAt) -> Option<i64> {
    let Some(AttributeValue::<Reader>::Exprloc(mut expression)) = die.value(name) else { return die.number(name) };
    match gimli::Operation::parse(&mut expression.0, die.entry.unit.as_gimli().encoding()).ok()? {
        gimli::Operation::PlusConstant { value } | gimli::Operation::UnsignedConstant { value } => {
            i64::try_from(value).ok().filter(|&value| value < LARGEST && expression.0.is_empty())
        }
        _ => None,
    }
}
