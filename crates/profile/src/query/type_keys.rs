//! The keys of data types: the type, the field and the cache line that a sample touched.

use perfx_types::{Reason, Target};

use super::Scope;
use super::keys::{SortKey, Value};
use crate::intern::{halves, pair};
use crate::{Attribute, DataTypeId, Detail, Needs, Row, TargetId};

/// As the high half of a value, says that the low half is a target without a type.
const NO_TYPE: u32 = u32::MAX;
/// The low half for every reason why there is no answer.
const UNKNOWN: u32 = u32::MAX;

pub(super) static KEYS: &[SortKey] = &[
    SortKey::new("type", "Data Type", Value::Sample(data_type), data_type_text).demanding(demand),
    SortKey::new("typeoff", "Data Type Offset", Value::Sample(field), field_text).demanding(demand),
    SortKey::new("typecln", "Data Type Cacheline", Value::Sample(cache_line), cache_line_text).demanding(demand),
];

pub(super) fn demand(needs: &mut Needs, detail: &mut Detail) {
    needs.add(Attribute::IsExact);
    needs.add(Attribute::Global);
    detail.types = true;
}

impl SortKey {
    /// The type that a cell's value names, if this is a key of types and the value is one.
    pub fn data_type(&self, value: u64) -> Option<DataTypeId> {
        Some(DataTypeId(halves(value).0)).filter(|id| KEYS.contains(self) && id.0 != NO_TYPE)
    }
}

/// A row's type, with a number for the part of it.
fn with_part(scope: &Scope, row: &Row, part: impl Fn(TargetId, u64) -> u32) -> u64 {
    let types = scope.names.types();
    let id = types.touch(scope.profile, row).target;
    match (types.type_of(id), types.target(id)) {
        (Some(data_type), Target::Field(field)) => pair(data_type.0, part(id, field.offset)),
        (_, Target::Unknown(_)) => pair(NO_TYPE, UNKNOWN),
        _ => pair(NO_TYPE, id.0),
    }
}

fn data_type(scope: &Scope, row: &Row) -> u64 {
    with_part(scope, row, |_, _| 0)
}

fn field(scope: &Scope, row: &Row) -> u64 {
    with_part(scope, row, |id, _| id.0)
}

fn cache_line(scope: &Scope, row: &Row) -> u64 {
    with_part(scope, row, |_, offset| (offset / scope.profile.line_size()) as u32)
}

fn data_type_text(scope: &Scope, value: u64) -> String {
    match halves(value) {
        (NO_TYPE, _) => field_text(scope, value),
        (id, _) => scope.names.types().known(DataTypeId(id)).name().into(),
    }
}

fn field_text(scope: &Scope, value: u64) -> String {
    let types = scope.names.types();
    match halves(value) {
        (_, UNKNOWN) => types.text(&Target::Unknown(Reason::NoType)),
        (_, id) => types.text(types.target(TargetId(id))),
    }
}

fn cache_line_text(scope: &Scope, value: u64) -> String {
    match halves(value) {
        (NO_TYPE, _) => field_text(scope, value),
        (_, line) => format!("{}: cache-line {line}", data_type_text(scope, value)),
    }
}
