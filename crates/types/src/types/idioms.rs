//! What the standard libraries of Rust and C++ mean, where their types do not say it.

use super::parts::Turn;
use super::{Extent, TypeId, Types, View};

/// Members that point into an array.
const ARRAY_MEMBERS: [&str; 9] =
    ["data_ptr", "_M_start", "_M_finish", "_M_current", "_M_cur", "_M_p", "_M_str", "__begin_", "__end_"];
/// Types whose pointers do.
const ARRAY_HOLDERS: [&str; 4] = ["Iter<", "IterMut<", "IntoIter<", "Bucket<"];
/// Rust's collections keep a pointer to bytes in an inner type. Only the outer one knows the elements.
const ERASING: [(&str, &str, Extent); 2] =
    [("RawVecInner", "RawVec<", Extent::Many), ("RawTableInner", "RawTable<", Extent::Below)];
const LIBRARIES: [&str; 5] = ["std::", "core::", "alloc::", "hashbrown::", "__gnu_cxx::"];

/// Rust names its pointer types, and only raw ones can be moved.
pub fn extent_of(pointer_name: &str) -> Extent {
    if pointer_name.is_empty() || pointer_name.starts_with('*') { Extent::Unsure } else { Extent::One }
}

/// Whether a template is bytes that hold its parameter, as in the nodes of `std::map`.
pub fn is_storage(name: &str) -> bool {
    name.starts_with("__aligned_membuf<") || name.starts_with("__aligned_buffer<")
}

impl Types<'_, '_> {
    /// Whether a type is one whose insides users do not think of.
    pub(super) fn is_from_library(&self, ty: TypeId) -> bool {
        self.record(ty).is_some() && LIBRARIES.iter().any(|name| self.qualified_name(self.peel(ty)).starts_with(name))
    }

    /// What the pointer at the end of a path points to, given what it is declared to.
    pub(super) fn meant(&self, path: &[Turn], declared: View) -> [Option<View>; 2] {
        let named = |prefix: &str| path.iter().rposition(|turn| self.parsed(turn.record).name.starts_with(prefix));
        let member = path.last().map_or("", |turn| self.member_at(turn).name);
        if member.starts_with("_vptr") {
            // The table is that of the outermost class that has this one as its first base.
            let is_first_base = |turn: &&Turn| self.member_at(turn).is_first_base();
            let class = path.len() - 1 - path.iter().rev().skip(1).take_while(is_first_base).count();
            return [Some(View::new(self.vtable_of(path[class].record), Extent::One)), None];
        }
        if let Some(&(_, outer, extent)) = ERASING.iter().find(|(inner, ..)| named(inner).is_some()) {
            let element = named(outer).and_then(|turn| self.record(path[turn].record)?.parameter);
            // A hash table's control bytes are above the pointer, and its elements below.
            return [element.map(|element| View::new(element, extent)), (extent == Extent::Below).then_some(declared)];
        }
        // The holder must be a library's own: `Iter<'_, T>` has a `NonNull<T>`, and that the pointer.
        let is_near = |turn: usize| turn + 2 >= path.len() && self.is_from_library(path[turn].record);
        let is_array =
            ARRAY_MEMBERS.contains(&member) || ARRAY_HOLDERS.iter().any(|name| named(name).is_some_and(is_near));
        [Some(if is_array { View { extent: Extent::Many, ..declared } } else { declared }), None]
    }
}
