//! Conditions on the text of a row under any sort key, which is how a screen zooms and searches.
//!
//! They hold texts and not values, since those stay true when a recording is folded or looked up again.

use std::ops::Range;

use foldhash::HashMap;
use perfx_data::EventId;

use super::keys::Value;
use super::{Column, Scope, SortKey, Wording};
use crate::{Attribute, Frame, FunctionId, LocationId, Row};

/// A text that rows must have under a key, whether or not the table has that key.
#[derive(Clone)]
pub struct Pin {
    pub(super) key: &'static SortKey,
    text: String,
    is_part: bool,
    wording: Wording,
}

impl std::fmt::Debug for Pin {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}={:?}", self.key.name, self.text)
    }
}

impl Pin {
    /// Keeps the rows that show a key's value as `scope` does.
    pub fn equal(scope: &Scope, key: &'static SortKey, value: u64) -> Self {
        Self { key, text: (key.text)(scope, value), is_part: false, wording: scope.wording }
    }

    /// Keeps the rows whose text holds a part; see [`find_part`].
    pub fn holding(key: &'static SortKey, part: &str, wording: Wording) -> Self {
        Self { key, text: part.into(), is_part: true, wording }
    }

    /// Keeps the rows of a function's file.
    pub fn of_file(scope: &Scope, function: FunctionId) -> Self {
        let text = scope.profile.files[scope.names.function(function).file].name().into();
        Self { key: key_named("dso"), text, is_part: false, wording: Wording::default() }
    }

    /// Keeps the rows of a function, and of those in its file that share its name.
    pub fn of_function(scope: &Scope, function: FunctionId) -> Vec<Self> {
        vec![Self::of_file(scope, function), Self::equal(scope, key_named("symbol"), function.0.into())]
    }

    /// The text, for a label.
    pub fn text(&self) -> &str {
        self.text.trim()
    }

    fn admits(&self, scope: &Scope, value: u64) -> bool {
        let text = (self.key.text)(&Scope { wording: self.wording, ..*scope }, value);
        if self.is_part { find_part(&text, &self.text).is_some() } else { text == self.text }
    }
}

/// One of the keys that every recording has.
pub fn key_named(name: &str) -> &'static SortKey {
    let Some(Column::Key(key)) = Column::named(name) else { panic!("`{name}` is in no table of keys") };
    key
}

/// Where a text first holds a part. A part without capitals matches in either case.
pub fn find_part(text: &str, part: &str) -> Option<Range<usize>> {
    let start = if part.contains(char::is_uppercase) { text.find(part) } else { text.to_ascii_lowercase().find(part) };
    start.map(|start| start..start + part.len())
}

/// Some pins' verdicts, each worked out once for a value.
pub(super) struct Pinned<'a> {
    scope: Scope<'a>,
    pins: Vec<(&'a Pin, HashMap<u64, bool>)>,
}

impl<'a> Pinned<'a> {
    pub fn new(scope: &Scope<'a>, pins: &'a [Pin]) -> Self {
        Self { scope: *scope, pins: pins.iter().map(|pin| (pin, HashMap::default())).collect() }
    }

    /// Judges by the keys of samples. `parent` is the value of the key of that name.
    #[inline]
    pub fn admits_row(&mut self, row: &Row, parent: Option<u64>) -> bool {
        self.admits(|scope, value| match value {
            Value::Sample(value) => Some(value(scope, row)),
            Value::Parent => parent,
            Value::Trace(part) => scope.profile.attribute(row, Attribute::Trace(part)),
            Value::Frame(_) => None,
        })
    }

    /// Judges by the keys of frames.
    #[inline]
    pub fn admits_frame(&mut self, frame: Frame) -> bool {
        self.admits(|scope, value| if let Value::Frame(value) = value { Some(value(scope, frame)) } else { None })
    }

    #[inline]
    fn admits(&mut self, value_of: impl Fn(&Scope, Value) -> Option<u64>) -> bool {
        let scope = &self.scope;
        self.pins.iter_mut().all(|(pin, verdicts)| {
            let value = value_of(&Scope { wording: pin.wording, ..*scope }, pin.key.value);
            value.is_none_or(|value| *verdicts.entry(value).or_insert_with(|| pin.admits(scope, value)))
        })
    }
}

/// The costliest instruction that passes some pins, in the physical function `within` if one is given. Where no
/// sampled one does, it is the costliest call.
pub fn hottest_location(
    scope: &Scope,
    pins: &[Pin],
    within: Option<FunctionId>,
    events: &[EventId],
) -> Option<LocationId> {
    let (Scope { profile, names, .. }, mut pinned) = (*scope, Pinned::new(scope, pins));
    let rows =
        Vec::from_iter(profile.rows_of_members(events).map(|(_, row)| row).filter(|row| pinned.admits_row(row, None)));
    let mut verdicts = vec![None; names.place_count()];
    let mut passes = |location: &LocationId| {
        let own = names.own_frame(*location);
        let mut frames = names.frames(*location).iter().chain([&own]);
        let judge = || {
            within.is_none_or(|function| function == own.function) && frames.any(|&frame| pinned.admits_frame(frame))
        };
        *verdicts[location.index()].get_or_insert_with(judge)
    };
    [false, true].into_iter().find_map(|in_stacks| {
        let mut sums = HashMap::<_, (u64, LocationId)>::default();
        for row in &rows {
            let found = if in_stacks {
                row.stack.iter().copied().find(&mut passes)
            } else {
                profile.hits(row).find(&mut passes)
            };
            if let Some((location, place)) = found.map(|location| (location, names.place(location))) {
                let sum = &mut sums.entry((place.location.file, place.address)).or_insert((0, location)).0;
                *sum = sum.saturating_add(row.cost.period);
            }
        }
        sums.into_iter()
            .max_by_key(|&(place, (period, _))| (period, std::cmp::Reverse(place)))
            .map(|(_, (_, location))| location)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_capital_makes_case_matter() {
        assert_eq!(find_part("関数::HashMap", "hashm"), Some(8..13));
        assert_eq!([find_part("hashmap", "Hash"), find_part("HashMap", "Map")], [None, Some(4..7)]);
    }
}
