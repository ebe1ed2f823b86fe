//! pprof's `profile.proto`, gzipped.
//!
//! A folded profile has forgotten where each process loaded a file. So a file has one mapping, at the addresses that
//! its ELF headers state, and pprof can disassemble it.

mod proto;
mod samples;

use std::io::{self, Write};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use libdeflater::{CompressionLvl, Compressor};
use perfx_data::features;
use perfx_profile::query::{Caption, Category, Picker};
use perfx_profile::{Cost, FileId, FunctionId, FunctionKind, LocationId, Names, Profile, Row, SourceFileId, Thread};
use prost::Message;
use rayon::prelude::*;

use super::{Numbering, Quantity, build_id, signed};

const PAGE: u64 = 4096;
/// Higher levels take twice the time for a tenth of the size.
const GZIP_LEVEL: i32 = 2;

/// A profile in the making.
pub struct Pprof {
    message: proto::Profile,
    /// Encoded, as profiles with nothing else. Protocol buffers that follow each other are one message.
    samples: Vec<u8>,
    total: Cost,
    strings: Numbering<Arc<str>>,
    /// By mapping: whether it is a main program's, and the period that was sampled in it.
    prominence: Vec<(bool, u64)>,
}

impl Default for Pprof {
    fn default() -> Self {
        let (message, samples, total, strings, prominence) = Default::default();
        let mut pprof = Self { message, samples, total, strings, prominence };
        pprof.string("");
        pprof
    }
}

/// The ids that one recording's things have been given.
struct Ids<'a> {
    profile: &'a Profile,
    names: &'a Names,
    /// By a file and how far its addresses are from its offsets.
    mappings: HashMap<(FileId, u64), u64>,
    functions: HashMap<(FunctionId, Option<SourceFileId>), u64>,
}

impl Pprof {
    /// Adds the rows that `picker` keeps.
    pub fn add(&mut self, profile: &Profile, names: &Names, picker: &Picker) {
        let rows = Vec::from_iter(picker.rows(profile, names));
        let id_of =
            self.add_locations(&rows, Ids { profile, names, mappings: <_>::default(), functions: <_>::default() });
        let mut threads = Vec::from_iter(HashSet::from_iter(rows.iter().map(|row| row.thread)));
        threads.sort_unstable_by_key(|thread| (thread.pid, thread.tid, thread.birth, thread.comm.map(|comm| comm.0)));
        let labels = HashMap::from_iter(threads.into_iter().map(|thread| (thread, self.labels(profile, thread))));
        for &Row { location, cost, .. } in &rows {
            let mapping = self.message.location[id_of[location.index()] as usize - 1].mapping_id.checked_sub(1);
            if let Some((_, period)) = mapping.map(|index| &mut self.prominence[index as usize]) {
                *period = period.saturating_add(cost.period);
            }
            self.total += cost;
        }
        samples::write(&rows, &id_of, &labels, &mut self.samples);
        self.add_times(profile);
    }

    fn labels(&mut self, profile: &Profile, thread: Thread) -> Vec<proto::Label> {
        let (name, host) = (profile.thread_names.shown(thread), profile.header.features.get(features::HOSTNAME));
        let texts = [("thread", name.into_owned()), ("pid", thread.pid.to_string()), ("tid", thread.tid.to_string())];
        let texts = texts.into_iter().chain(host.map(|host| ("host", host)));
        texts.map(|(key, text)| proto::Label { key: self.string(key), text: self.string(&text) }).collect()
    }

    fn add_times(&mut self, profile: &Profile) {
        let Some(times) = profile.header.features.get(features::SAMPLE_TIME) else { return };
        let message = &mut self.message;
        message.duration_nanos = message.duration_nanos.saturating_add(signed(times.last.saturating_sub(times.first)));
        if let (0, Some(clock)) = (message.time_nanos, profile.header.features.get(features::CLOCK_DATA)) {
            message.time_nanos = signed(clock.wall_ns.wrapping_add(times.first.wrapping_sub(clock.clock_ns)));
        }
    }

    /// Adds the locations of some rows. Returns their ids, by location.
    fn add_locations(&mut self, rows: &[Row], mut ids: Ids) -> Vec<u32> {
        let mut id_of = vec![0; ids.names.place_count()];
        rows.iter().flat_map(|row| row.stack.iter().chain([&row.location])).for_each(|at| id_of[at.index()] = 1);
        let mut used = Vec::from_iter((0..id_of.len() as u32).map(LocationId).filter(|at| id_of[at.index()] != 0));
        used.par_sort_unstable_by_key(|&at| ids.names.place(at).location);
        for location in used {
            id_of[location.index()] = self.add_location(location, &mut ids) as u32;
        }
        id_of
    }

    fn add_location(&mut self, location: LocationId, ids: &mut Ids) -> u64 {
        let (names, place) = (ids.names, ids.names.place(location));
        let address = place.elf_address.map_or(place.location.offset.0, |address| address.0);
        let is_mapped = place.location.file != FileId::UNKNOWN;
        let mapping_id = if is_mapped { self.mapping(location, address, ids) } else { 0 };
        // pprof names an address without a function after its file, and can look it up later.
        let is_named = |function| !is_mapped || names.function(function).kind != FunctionKind::Address;
        let frames = Some(names.frames(location)).filter(|_| is_named(names.physical(location)));
        let line = Vec::from_iter(frames.unwrap_or_default().iter().map(|frame| proto::Line {
            function_id: self.function(frame.function, frame.line.map(|at| at.file), ids),
            line: frame.line.map_or(0, |at| at.line.into()),
        }));
        if let Some(mapping) = mapping_id.checked_sub(1).map(|index| &mut self.message.mapping[index as usize]) {
            mapping.has_functions |= !line.is_empty();
            mapping.has_line_numbers |= line.iter().any(|line| line.line != 0);
            mapping.has_filenames = mapping.has_line_numbers;
            mapping.has_inline_frames = mapping.has_line_numbers && names.detail().inlines;
        }
        let id = self.message.location.len() as u64 + 1;
        self.message.location.push(proto::Location { id, mapping_id, address, line });
        id
    }

    /// Locations come sorted, so a mapping's first is its lowest.
    fn mapping(&mut self, location: LocationId, address: u64, ids: &mut Ids) -> u64 {
        let location = ids.names.place(location).location;
        let (file, distance) = (&ids.profile.files[location.file], address.wrapping_sub(location.offset.0));
        let id = *ids.mappings.entry((location.file, distance)).or_insert_with(|| {
            let (id, memory_start) = (self.message.mapping.len() as u64 + 1, address / PAGE * PAGE);
            let mapping = proto::Mapping {
                id,
                memory_start,
                file_offset: memory_start.wrapping_sub(distance),
                filename: self.string(file.path()),
                build_id: build_id(file).map_or(0, |id| self.string(&id.to_string())),
                ..Default::default()
            };
            self.message.mapping.push(mapping);
            self.prominence.push((Category::of_file(file) == Category::Program, 0));
            id
        });
        self.message.mapping[id as usize - 1].memory_limit = (address | (PAGE - 1)).saturating_add(1);
        id
    }

    fn function(&mut self, id: FunctionId, source: Option<SourceFileId>, ids: &mut Ids) -> u64 {
        *ids.functions.entry((id, source)).or_insert_with(|| {
            let function = ids.names.function(id);
            let name = self.string(&Caption::name_of(function, &ids.profile.files));
            // pprof demangles a function again, in its own way, if its two names are equal and look like C++.
            let system_name = if function.name == function.raw_name { 0 } else { self.string(&function.raw_name) };
            let filename = source.map_or(0, |file| self.string(&ids.names.source_file(file).path.to_string_lossy()));
            let id = self.message.function.len() as u64 + 1;
            self.message.function.push(proto::Function { id, name, system_name, filename });
            id
        })
    }

    fn string(&mut self, text: &str) -> i64 {
        self.strings.number(text.into()).into()
    }

    /// Writes the profile.
    pub fn write(mut self, quantity: &Quantity, out: &mut dyn Write) -> io::Result<()> {
        let unit = if quantity.is_time { "nanoseconds" } else { "count" };
        let types = [("samples", "count"), (&quantity.event, unit)];
        let types = types.map(|(kind, unit)| proto::ValueType { kind: self.string(kind), unit: self.string(unit) });
        let Self { mut message, samples: mut plain, total, strings, prominence } = self;
        message.period = signed(total.period) / signed(total.samples).max(1);
        (message.sample_type, message.period_type) = (types.into(), Some(types[1]));
        // pprof takes the first mapping for the main program.
        message.mapping.sort_by_key(|mapping| std::cmp::Reverse(prominence[mapping.id as usize - 1]));
        message.string_table = strings.values.iter().map(|text| text.to_string()).collect();

        plain.extend(message.encode_to_vec());
        let mut compressor = Compressor::new(CompressionLvl::new(GZIP_LEVEL).unwrap_or_default());
        let mut packed = vec![0; compressor.gzip_compress_bound(plain.len())];
        let length = compressor.gzip_compress(&plain, &mut packed).map_err(io::Error::other)?;
        out.write_all(&packed[..length])
    }
}
