//! What a recording says about itself: its events, their groups, the build ids of its files, and the other features.
//!
//! A file keeps these in sections around the records; a pipe sends them as records. Both end up here.

use foldhash::HashMap;

use crate::attr::{Attr, AttrFlags, SampleType, kind};
use crate::features::{self, Feature, Features};
use crate::record::{LARGEST_BODY, misc, write_record};
use crate::sample::{Head, Layout, Sample};
use crate::sideband::{self, BUILD_ID_BYTES};
use crate::tracepoint::TracingData;
use crate::wire::{ByteOrder, Cursor, Wire, Words, until_nul, wire_struct, write_padded};
use crate::{CpuMode, Malformed, Record, RecordType};

/// An event's index in [`Header::events`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId(pub u16);

impl EventId {
    /// The index itself.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// One of the things that were counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Its name, as the user gave it where that was stored.
    pub name: String,
    attr: Attr,
    ids: Vec<u64>,
    layout: Layout,
}

impl Event {
    /// The name of the event whose samples are the times that threads were off their CPUs.
    pub const WAITS: &str = "offcpu-time";

    /// Whether its periods are the nanoseconds of waits. perf's event of that name is made by BPF, in other layouts.
    pub fn is_waits(&self) -> bool {
        self.name == Self::WAITS && self.attr.counts_switches()
    }

    /// What it counts and what its samples hold.
    pub fn attr(&self) -> &Attr {
        &self.attr
    }

    /// The kernel's ids of its counters: one for each CPU or thread.
    pub fn ids(&self) -> &[u64] {
        &self.ids
    }
}

wire_struct! {
    /// Events that were counted together. They follow each other in [`Header::events`].
    Group {
        /// The user's name for it, or [`Group::UNNAMED`].
        name: String,
        /// The index of the first.
        leader: u32,
        /// How many there are, with the leader.
        members: u32,
    }
}

impl Group {
    /// The stored name of a group that has none.
    pub const UNNAMED: &str = "{anon_group}";
}

/// The build id of one of the recording's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildIdEntry {
    /// Whether it is kernel or user code.
    pub mode: CpuMode,
    /// The id. Old recorders pad a short one with zeros to 20 bytes.
    pub id: Vec<u8>,
    /// The file as mappings name it, or `[kernel.kallsyms]`.
    pub path: Vec<u8>,
}

impl BuildIdEntry {
    fn parse(record: Record) -> Result<Self, Malformed> {
        let mut fields = record.fields();
        let _machine = fields.i32()?;
        let id = fields.bytes(24)?;
        let stated = (record.misc & misc::BUILD_ID_SIZE != 0).then_some(usize::from(id[BUILD_ID_BYTES]));
        let id = id[..stated.unwrap_or(BUILD_ID_BYTES).min(BUILD_ID_BYTES)].to_vec();
        Ok(Self { mode: record.mode(), id, path: until_nul(fields.rest()).to_vec() })
    }

    /// Appends the entry as a `PERF_RECORD_HEADER_BUILD_ID`, which is also its form in the header.
    pub fn write(&self, out: &mut Vec<u8>) {
        const THE_HOST: i32 = -1;
        // What the other fields and a NUL leave. Only a damaged recording has such a path.
        const LONGEST_PATH: usize = LARGEST_BODY - 29;
        write_record(RecordType::BUILD_ID, self.mode as u16 | misc::BUILD_ID_SIZE, out, |out| {
            THE_HOST.write(out);
            out.extend(self.id.iter().chain(&[0; BUILD_ID_BYTES]).take(BUILD_ID_BYTES));
            out.extend([self.id.len().min(BUILD_ID_BYTES) as u8, 0, 0, 0]);
            write_padded(&self.path[..self.path.len().min(LONGEST_PATH)], 4, out);
        });
    }
}

/// How many counters can be looked up without a hash.
const DIRECT_COUNTERS: usize = 1024;

/// The `type` of a `PERF_RECORD_EVENT_UPDATE` that names an event.
pub(crate) const UPDATE_NAME: u64 = 2;

/// What a recording says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The byte order of the records.
    pub order: ByteOrder,
    /// The groups of more than one event.
    pub groups: Vec<Group>,
    /// Build ids for the files whose mappings carry none.
    pub build_ids: Vec<BuildIdEntry>,
    /// The features as stored. A writer takes the events' names, groups and build ids from the fields above.
    pub features: Features,
    events: Vec<Event>,
    by_id: HashMap<u64, EventId>,
    /// Some of those again, by the low bits of the id. The kernel counts its ids up, so this usually has them all.
    by_low_bits: Vec<Option<(u64, EventId)>>,
    has_untimed_event: bool,
    has_readings: bool,
}

impl Header {
    /// The events, in their stored order.
    #[inline]
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// One of the events.
    #[inline]
    pub fn event(&self, event: EventId) -> &Event {
        &self.events[event.index()]
    }

    /// The ids of [`Self::events`].
    pub fn event_ids(&self) -> impl Iterator<Item = EventId> + use<> {
        (0..self.events.len()).map(|index| EventId(index as u16))
    }

    /// Adds an event. Without a name it gets [`Attr::default_name`].
    pub fn add_event(&mut self, attr: Attr, ids: Vec<u64>, name: Option<String>) -> Result<EventId, Malformed> {
        let event = EventId(self.events.len().try_into().map_err(|_| Malformed("it has over 65,536 events"))?);
        self.has_untimed_event |= !attr.sample_type.contains(SampleType::TIME);
        self.has_untimed_event |= !attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) && event.0 == 0;
        self.has_readings |= attr.sample_type.contains(SampleType::READ);
        let name = name.unwrap_or_else(|| attr.default_name());
        self.events.push(Event { name, attr, ids: Vec::new(), layout: Layout::new(attr.sample_type) });
        self.add_ids(event, ids);
        Ok(event)
    }

    /// Adds counters to an event.
    pub fn add_ids(&mut self, event: EventId, ids: impl IntoIterator<Item = u64>) {
        self.by_low_bits.resize(DIRECT_COUNTERS, None);
        for id in ids {
            self.by_id.insert(id, event);
            self.by_low_bits[id as usize % DIRECT_COUNTERS] = Some((id, event));
            self.events[event.index()].ids.push(id);
        }
    }

    /// Changes what an event's samples hold, for a writer that rewrites them.
    pub fn set_attr(&mut self, event: EventId, attr: Attr) {
        let event = &mut self.events[event.index()];
        (event.attr, event.layout) = (attr, Layout::new(attr.sample_type));
    }

    /// Changes an event's name.
    pub fn rename(&mut self, event: EventId, name: &str) {
        self.events[event.index()].name = name.into();
    }

    /// Whether every record of the kernel carries a time. If not, they can only be taken in the file's order.
    pub fn is_timed(&self) -> bool {
        !self.has_untimed_event
    }

    /// The event that one of the kernel's counters belongs to.
    #[inline]
    pub fn event_of_counter(&self, id: u64) -> Option<EventId> {
        match self.by_low_bits.get(id as usize % DIRECT_COUNTERS) {
            Some(&Some((known, event))) if known == id => Some(event),
            _ => self.look_up_counter(id),
        }
    }

    #[inline(never)]
    fn look_up_counter(&self, id: u64) -> Option<EventId> {
        self.by_id.get(&id).copied()
    }

    /// A sample record with its event, or `None` if the header does not list that event.
    #[inline(always)]
    pub fn sample<'a>(&'a self, record: Record<'a>) -> Result<Option<Sample<'a>>, Malformed> {
        let event = match &self.events[..] {
            [] => return Err(Malformed("a sample comes before any event is described")),
            [_] => Some(EventId(0)),
            [first, ..] => match record.order.u64(record.bytes, first.layout.id) {
                // Recorders write id 0 in the samples that they make up.
                None | Some(0) => Some(EventId(0)),
                Some(id) => self.event_of_counter(id),
            },
        };
        event.map(|id| Sample::new(record, id, &self.event(id).attr, &self.event(id).layout)).transpose()
    }

    /// [`Sample::raw`] of the sample that `bytes` start with and that counts for `event`, unless another event took it.
    #[inline(always)]
    pub fn raw_fields<'a>(&'a self, event: EventId, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (record, own) = (Record::first_without_trailer(bytes, self.order).ok()?, self.events.get(event.index())?);
        // Only a sample with readings counts for other events than its own.
        if self.has_readings && !self.is_taken_by(event, record.bytes) {
            return None;
        }
        Some(Sample::new(record, event, &own.attr, &own.layout).ok()?.raw())
    }

    #[cold]
    fn is_taken_by(&self, event: EventId, bytes: &[u8]) -> bool {
        let sample = Record::first(bytes, self.order).ok().and_then(|record| self.sample(record).ok()?);
        sample.is_some_and(|sample| sample.event == event)
    }

    /// The event behind a kernel record other than a sample, and the thread, time and CPU that end the record.
    pub fn trailer(&self, record: Record) -> Result<(EventId, Head), Malformed> {
        let first = self.events.first().ok_or(Malformed("a record comes before any event is described"))?;
        let id = sideband::trailer_id(record, &first.attr).filter(|_| self.events.len() > 1);
        let event = id.and_then(|id| self.event_of_counter(id)).unwrap_or_default();
        Ok((event, sideband::trailer(record, &self.event(event).attr)?))
    }

    /// The members of the group that `leader` leads, itself first; or itself alone.
    pub fn group_led_by(&self, leader: EventId) -> impl Iterator<Item = EventId> + use<> {
        let group = self.groups.iter().find(|group| group.leader == u32::from(leader.0));
        self.event_ids().skip(leader.index()).take(group.map_or(1, |group| group.members.max(1) as usize))
    }

    /// Takes in one stored feature. One that is damaged is kept as it is, and names and groups nothing.
    pub(crate) fn add_feature(&mut self, number: u32, bytes: &[u8]) {
        self.features.set_bytes(Feature::number(number), bytes.to_vec(), self.order);
        if number == features::BUILD_ID.0 {
            let mut rest = bytes;
            // The type in these headers is arbitrary.
            while let Ok(record) = Record::first_without_trailer(rest, self.order) {
                self.build_ids.extend(BuildIdEntry::parse(record));
                rest = &rest[record.bytes.len()..];
            }
        } else if number == features::GROUP_DESC.0 {
            self.groups = self.features.get(features::GROUP_DESC).unwrap_or_default();
        } else if [features::EVENT_DESC.0, features::SIMPLEPERF_META_INFO.0, features::TRACING_DATA.0].contains(&number)
        {
            self.name_events();
        }
    }

    fn name_events(&mut self) {
        self.name_tracepoints();
        let descriptions = self.features.fields(features::EVENT_DESC).and_then(|f| described_events(f).ok());
        for (index, (name, first_id)) in descriptions.into_iter().flatten().enumerate() {
            let index = first_id.and_then(|id| self.event_of_counter(id)).map_or(index, EventId::index);
            if let Some(event) = self.events.get_mut(index).filter(|_| !name.is_empty()) {
                event.name = name;
            }
        }
        let Some(settings) = self.features.fields(features::SIMPLEPERF_META_INFO) else { return };
        // Among simpleperf's settings are lines of `name,type,config`.
        let settings = String::from_utf8_lossy(settings.rest());
        for event in self.events.iter_mut().filter(|event| event.attr.kind == kind::TRACEPOINT) {
            let numbers = format!(",{},{}", event.attr.kind, event.attr.config);
            if let Some(name) = settings.split(['\0', '\n']).find_map(|line| line.strip_suffix(&numbers)) {
                event.name = name.into();
            }
        }
    }

    pub(crate) fn lacks_tracepoint_formats(&self) -> bool {
        self.features.fields(features::TRACING_DATA).is_none()
            && self.events.iter().any(|event| event.attr.kind == kind::TRACEPOINT)
    }

    /// Gives the tracepoints that have no name yet that of their format.
    fn name_tracepoints(&mut self) {
        let Some(data) = TracingData::of(self) else { return };
        let formats = data.by_id();
        let is_unnamed =
            |event: &&mut Event| event.attr.kind == kind::TRACEPOINT && event.name == event.attr.default_name();
        for event in self.events.iter_mut().filter(is_unnamed) {
            if let Some((name, _)) = formats.get(&event.attr.config) {
                event.name.clone_from(name);
            }
        }
    }

    /// Whether records of this type add to the header.
    pub fn is_described_by(kind: RecordType) -> bool {
        use RecordType as Type;
        matches!(kind, Type::ATTR | Type::FEATURE | Type::BUILD_ID | Type::TRACING_DATA | Type::EVENT_UPDATE)
    }

    /// Takes in a record for which [`Self::is_described_by`] holds.
    pub(crate) fn add_record(&mut self, record: Record) -> Result<(), Malformed> {
        let mut fields = record.fields();
        match record.kind {
            RecordType::ATTR => {
                let size = record.order.u32(record.body(), 4).filter(|&size| size != 0).unwrap_or(64);
                let attr = Attr::parse(fields.bytes(size.into())?, record.order)?;
                let ids = fields.words(fields.rest().len() as u64 / 8)?;
                self.add_event(attr, ids.iter().collect(), None)?;
            }
            RecordType::FEATURE => {
                // The last is an empty one with the next free number, which only ends the list.
                let number = u32::try_from(fields.u64()?).ok().filter(|&number| number < 256);
                let is_flag = |number: &u32| [features::BRANCH_STACK.0, features::STAT.0].contains(number);
                if let Some(number) = number.filter(|number| !fields.rest().is_empty() || is_flag(number)) {
                    self.add_feature(number, fields.rest());
                }
            }
            RecordType::BUILD_ID => self.build_ids.push(BuildIdEntry::parse(record)?),
            RecordType::TRACING_DATA => {
                let size = fields.u32()? as usize;
                // perf has written this record in two sizes, and the formats end both.
                let start = if fields.rest().len() == size + 4 { 4 } else { 0 };
                let formats = fields.rest().get(start..start + size).ok_or(Malformed("tracepoint formats are cut"))?;
                self.add_feature(features::TRACING_DATA.0, formats);
            }
            _ => {
                let (update, id) = (fields.u64()?, fields.u64()?);
                if let (UPDATE_NAME, Some(event)) = (update, self.event_of_counter(id)) {
                    self.events[event.index()].name = String::from_utf8_lossy(until_nul(fields.rest())).into_owned();
                }
            }
        }
        Ok(())
    }

    /// About how many bytes a copy takes.
    pub(crate) fn memory_size(&self) -> usize {
        let events = self.events.iter().map(|event| size_of::<Event>() + event.name.len() + 32 * event.ids.len());
        let files = self.build_ids.iter().map(|entry| size_of::<BuildIdEntry>() + entry.path.len());
        let groups = self.groups.iter().map(|group| size_of::<Group>() + group.name.len());
        let features = self.features.iter().map(|(_, bytes)| bytes.len());
        events.chain(files).chain(groups).chain(features).sum::<usize>() + size_of_val(&self.by_low_bits[..])
    }

    /// The one size at which every attribute of the recording is written.
    pub(crate) fn attr_size(&self) -> usize {
        self.events.iter().map(|event| event.attr.smallest_size()).max().unwrap_or(0)
    }

    /// The features to write: those stored, with the ones that have fields of their own made afresh.
    pub(crate) fn features_to_write(&self) -> Features {
        let mut all = self.features.clone();
        let mut descriptions = Vec::new();
        let attr_size = self.attr_size();
        [self.events.len() as u32, attr_size as u32].iter().for_each(|count| count.write(&mut descriptions));
        for event in &self.events {
            event.attr.write(attr_size, &mut descriptions);
            (event.ids.len() as u32).write(&mut descriptions);
            event.name.write(&mut descriptions);
            Words::from(&event.ids[..]).write(&mut descriptions);
        }
        all.set_bytes(features::EVENT_DESC, descriptions, ByteOrder::default());
        all.remove(features::GROUP_DESC);
        if !self.groups.is_empty() {
            all.set(features::GROUP_DESC, &self.groups);
        }
        all.remove(features::BUILD_ID);
        if !self.build_ids.is_empty() {
            let mut entries = Vec::new();
            self.build_ids.iter().for_each(|entry| entry.write(&mut entries));
            all.set_bytes(features::BUILD_ID, entries, ByteOrder::default());
        }
        all
    }
}

/// The name and first counter of each event in [`features::EVENT_DESC`].
fn described_events(mut fields: Cursor) -> Result<Vec<(String, Option<u64>)>, Malformed> {
    let (count, attr_size) = (fields.u32()?, fields.u32()?);
    let describe = |_| {
        fields.bytes(attr_size.into())?;
        let counters = fields.u32()?;
        Ok((fields.take()?, fields.words(counters.into())?.get(0)))
    };
    (0..count).map(describe).collect()
}
