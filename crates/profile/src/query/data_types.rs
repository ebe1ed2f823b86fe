//! The profile by type: each type's layout with the cost of every field, and from a field the code that touches it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{AddAssign, Range};

use perfx_binary::ElfAddress;
use perfx_data::EventId;
use perfx_types::{Landing, Member, Reason, Target};

use super::filter::Verdicts;
use super::pins::Pinned;
use super::{Filter, Scope, type_keys};
use crate::{Cost, DataTypeId, Detail, FunctionId, KnownType, LocationId, Needs, Touch};

/// A cost, by what the instructions did. One that reads and writes counts as a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Of those that only read.
    pub reads: Cost,
    /// Of the others.
    pub writes: Cost,
}

impl Traffic {
    /// Both together.
    pub fn total(self) -> Cost {
        let mut total = self.reads;
        total += self.writes;
        total
    }
}

impl AddAssign<&Hit> for Traffic {
    fn add_assign(&mut self, hit: &Hit) {
        *(if hit.touch.writes { &mut self.writes } else { &mut self.reads }) += hit.cost;
    }
}

#[derive(Clone, Debug)]
struct Hit {
    touch: Touch,
    location: LocationId,
    /// An index in the profile's events.
    event: usize,
    cost: Cost,
}

/// How a sample came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// With a type.
    Typed,
    /// As `(stack operation)` or `(stack canary)`.
    Stack,
    /// As `(no memory access)`.
    NoMemory,
    /// As `(unknown)`.
    Unknown(Reason),
}

/// The samples of some events, by type. Costs are listed by event, in the order of [`Self::events`].
pub struct TypeProfile {
    /// The events.
    pub events: Vec<EventId>,
    /// Of all samples of the events, whatever the filter.
    pub totals: Vec<Cost>,
    /// The hottest first.
    pub types: Vec<HotType>,
    /// How many of the samples that the filter admits came out each way.
    pub outcomes: BTreeMap<Outcome, u64>,
}

/// A type that has samples.
#[derive(Clone, Debug)]
pub struct HotType {
    /// Its names and members.
    pub known: KnownType,
    /// By event.
    pub traffic: Vec<Traffic>,
    hits: Vec<Hit>,
}

/// One line of a layout.
#[derive(Clone, Debug)]
pub struct LayoutLine {
    /// 0 for the type itself, 1 for its members.
    pub depth: usize,
    /// From the start of the type.
    pub offset: u64,
    /// In bytes.
    pub size: u64,
    /// What it is.
    pub part: Part,
    /// By event; empty for a line that is no member.
    pub traffic: Vec<Traffic>,
    /// The indexes of the members that lead to it.
    path: Vec<u32>,
}

/// What a line of a layout shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// The type, or a member at any depth.
    Member {
        /// The name of its type.
        type_name: String,
        /// Its own name, if it has one.
        name: String,
        /// For a bit-field, its bits from the line's offset.
        bits: Option<Range<u32>>,
        /// Whether its own members follow, up to an [`Part::End`]. They do if any has samples.
        is_open: bool,
    },
    /// The end of an open member.
    End,
    /// Unused bytes between members.
    Hole,
    /// Unused bytes after the last.
    Padding,
    /// The start of the cache line with this number, if the object starts one.
    CacheLine(u64),
}

/// An instruction that touches a member.
#[derive(Clone, Debug)]
pub struct Use {
    /// The function that it is in.
    pub function: FunctionId,
    /// Its address.
    pub instruction: ElfAddress,
    /// By event.
    pub traffic: Vec<Traffic>,
}

impl TypeProfile {
    /// Adds what a profile must keep, and what must be looked up, for this query.
    pub fn demand(needs: &mut Needs, detail: &mut Detail) {
        type_keys::demand(needs, detail);
        (detail.symbols, detail.layouts) = (true, true);
    }

    /// Sorts the samples that `filter` admits.
    pub fn new(scope: &Scope, filter: &Filter, events: &[EventId]) -> Self {
        let (Scope { profile, names, .. }, verdicts) = (*scope, Verdicts::new(scope, filter));
        let (mut totals, mut outcomes) = (vec![Cost::default(); events.len()], BTreeMap::new());
        let mut hits = BTreeMap::<DataTypeId, Vec<Hit>>::new();
        let mut pinned = Pinned::new(scope, &filter.pins);
        for (event, row) in profile.rows_of_members(events) {
            totals[event] += row.cost;
            let frame = names.own_frame(row.location);
            let is_pinned = pinned.admits_row(&row, None) && pinned.admits_frame(frame);
            if filter.admits_row(profile, &row) && verdicts.admits(frame) && is_pinned {
                let touch = names.types().touch(profile, &row);
                *outcomes.entry(outcome(names.types().target(touch.target))).or_default() += row.cost.samples;
                if let Some(id) = names.types().type_of(touch.target) {
                    hits.entry(id).or_default().push(Hit { touch, location: row.location, event, cost: row.cost });
                }
            }
        }
        let hot = |(id, hits): (DataTypeId, Vec<Hit>)| HotType {
            known: names.types().known(id).clone(),
            traffic: sum(events.len(), &hits),
            hits,
        };
        let mut types = Vec::from_iter(hits.into_iter().map(hot));
        types.sort_by_cached_key(|hot| (heat(&hot.traffic), hot.known.name().to_owned()));
        Self { events: events.into(), totals, types, outcomes }
    }

    /// Whether any sample of some events is counted for the instruction before its own.
    pub fn looks_back(scope: &Scope, events: &[EventId]) -> bool {
        let is_late = |row| scope.names.types().landing(scope.profile, &row) == Landing::After;
        scope.names.detail().types && scope.profile.rows_of_members(events).map(|(_, row)| row).any(is_late)
    }
}

fn outcome(target: &Target) -> Outcome {
    match *target {
        Target::Field(_) => Outcome::Typed,
        Target::Stack | Target::Canary => Outcome::Stack,
        Target::Nothing => Outcome::NoMemory,
        Target::Unknown(reason) => Outcome::Unknown(reason),
    }
}

fn sum<'a>(events: usize, hits: impl IntoIterator<Item = &'a Hit>) -> Vec<Traffic> {
    let mut traffic = vec![Traffic::default(); events];
    hits.into_iter().for_each(|hit| traffic[hit.event] += hit);
    traffic
}

/// A key that sorts the costliest first, by each event in turn.
fn heat(traffic: &[Traffic]) -> Reverse<Vec<u64>> {
    Reverse(traffic.iter().map(|traffic| traffic.total().period).collect())
}

/// The paths of the members that a hit is in.
fn members_of<'a>(scope: &Scope<'a>, hit: &Hit) -> &'a [Vec<u32>] {
    if let Target::Field(field) = scope.names.types().target(hit.touch.target) { &field.members } else { &[] }
}

impl HotType {
    /// Whether a user means this type: by any of its names, with or without keyword, scopes and template arguments.
    pub fn is_called(&self, wanted: &str) -> bool {
        let squeezed = |name: &str| name.replace(' ', "");
        let is_it = |name: &String| {
            let bare = ["struct ", "class ", "union ", "enum "].iter().find_map(|keyword| name.strip_prefix(keyword));
            let bare = bare.unwrap_or(name);
            let generic = bare.split('<').next().filter(|_| bare.ends_with('>')).unwrap_or(bare);
            let scopes = generic.match_indices("::").map(|(at, _)| at + 2).chain([0]);
            let mut spellings = scopes.flat_map(|start| [&bare[start..], &generic[start..]]).chain([name.as_str()]);
            spellings.any(|spelling| squeezed(spelling) == squeezed(wanted))
        };
        self.known.aliases.iter().chain([&self.known.data_type.name]).any(is_it)
    }

    /// Its members in the order of their offsets. An access that covers several, or may be any of several, counts for
    /// each, and once for what holds them.
    pub fn layout(&self, scope: &Scope) -> Vec<LayoutLine> {
        let mut traffic = BTreeMap::<&[u32], Vec<Traffic>>::new();
        for hit in &self.hits {
            let prefixes = members_of(scope, hit).iter().flat_map(|path| (1..=path.len()).map(|depth| &path[..depth]));
            for prefix in std::collections::BTreeSet::from_iter(prefixes) {
                traffic.entry(prefix).or_insert_with(|| vec![Traffic::default(); self.traffic.len()])[hit.event] += hit;
            }
        }
        let data_type = &self.known.data_type;
        let (line_size, events) = (scope.profile.line_size(), self.traffic.len());
        let mut layout = Layout { traffic, events, line_size, cache_line: 0, path: Vec::new(), lines: Vec::new() };
        let is_open = !data_type.members.is_empty();
        let whole = Part::Member { type_name: self.known.name().into(), name: String::new(), bits: None, is_open };
        layout.push(0..data_type.size, whole).traffic = self.traffic.clone();
        if is_open {
            layout.add_members(&data_type.members, Some(0..data_type.size));
        }
        layout.lines
    }

    /// The instructions that touch the member on a line of the layout, the hottest first.
    pub fn uses(&self, scope: &Scope, line: &LayoutLine) -> Vec<Use> {
        let is_in_it =
            |hit: &&Hit| line.depth == 0 || members_of(scope, hit).iter().any(|path| path.starts_with(&line.path));
        let mut by_instruction = BTreeMap::<(FunctionId, ElfAddress), Vec<&Hit>>::new();
        for hit in self.hits.iter().filter(|_| !line.traffic.is_empty()).filter(is_in_it) {
            let function = scope.names.physical(hit.location);
            by_instruction.entry((function, hit.touch.instruction)).or_default().push(hit);
        }
        let of =
            |((function, instruction), hits)| Use { function, instruction, traffic: sum(self.traffic.len(), hits) };
        let mut uses = Vec::from_iter(by_instruction.into_iter().map(of));
        uses.sort_by_cached_key(|found| heat(&found.traffic));
        uses
    }
}

struct Layout<'a> {
    /// For each path that has samples.
    traffic: BTreeMap<&'a [u32], Vec<Traffic>>,
    events: usize,
    line_size: u64,
    /// The last that was marked.
    cache_line: u64,
    path: Vec<u32>,
    lines: Vec<LayoutLine>,
}

impl Layout<'_> {
    fn push(&mut self, bytes: Range<u64>, part: Part) -> &mut LayoutLine {
        let (depth, offset, size) = (self.path.len(), bytes.start, bytes.end - bytes.start);
        self.lines.push_mut(LayoutLine { depth, offset, size, part, traffic: Vec::new(), path: self.path.clone() })
    }

    /// `bytes` are those of what holds the members, if the gaps between them are wasted.
    fn add_members(&mut self, members: &[Member], bytes: Option<Range<u64>>) {
        let mut sorted = Vec::from_iter((0..).zip(members));
        sorted.sort_by_key(|(_, member)| member.offset);
        let mut end = bytes.as_ref().map_or(u64::MAX, |bytes| bytes.start);
        self.path.push(0);
        for (index, member) in sorted {
            *self.path.last_mut().expect("just pushed") = index;
            if member.offset > end {
                self.push(end..member.offset, Part::Hole);
            }
            end = end.max(member.offset + member.size);
            self.add_member(member);
        }
        if let Some(bytes) = bytes.filter(|bytes| bytes.end > end) {
            self.push(end..bytes.end, Part::Padding);
        }
        self.path.pop();
        self.push(0..0, Part::End);
    }

    fn add_member(&mut self, member: &Member) {
        if member.offset / self.line_size > self.cache_line {
            self.cache_line = member.offset / self.line_size;
            let start = self.cache_line * self.line_size;
            self.push(start..start + self.line_size, Part::CacheLine(self.cache_line));
        }
        let path = self.path.as_slice();
        let later = (std::ops::Bound::Excluded(path), std::ops::Bound::Unbounded);
        let is_open = self.traffic.range::<[u32], _>(later).next().is_some_and(|(next, _)| next.starts_with(path));
        let traffic = self.traffic.get(path).cloned().unwrap_or_else(|| vec![Traffic::default(); self.events]);
        let Member { name, type_name, offset, size, bits, members, own_size } = member;
        let part = Part::Member { type_name: type_name.clone(), name: name.clone(), bits: bits.clone(), is_open };
        self.push(*offset..offset + size, part).traffic = traffic;
        if is_open {
            self.add_members(members, own_size.map(|size| *offset..offset + size));
        }
    }
}
