//! The Firefox Profiler's processed format, version 55, which later profilers upgrade as they load it.
//!
//! Each thread is a track with tables of its own. They are written here because the crate for this format has no
//! place for source lines or inline frames.

mod columns;
mod tables;
mod tree;

use std::convert::Infallible;
use std::io::{self, Write};

use foldhash::HashMap;
use perfx_data::{Header, features};
use perfx_profile::parallel::{Workers, drop_later, in_order};
use perfx_profile::query::{Category, Picked, Picker};
use perfx_profile::stream::Slice;
use perfx_profile::{CodeFile, FileId, Thread};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};
use tables::{Tables, Written};

use super::{Numbering, Quantity, build_id};

/// In nanoseconds. It also stands for the time between samples that have none.
const MILLISECOND: u64 = 1_000_000;

/// By [`Category`]. The format insists on one that is grey.
const COLORS: [&str; 7] = ["yellow", "blue", "orange", "green", "brown", "lightblue", "grey"];

/// A binary, as symbol servers know it.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
struct Library {
    name: String,
    path: String,
    debug_name: String,
    debug_path: String,
    breakpad_id: String,
    code_id: Option<String>,
    arch: Option<String>,
}

impl Library {
    fn new(file: &CodeFile, header: &Header) -> Self {
        let (name, path, id) = (file.name().to_owned(), file.path().to_owned(), build_id(file));
        let breakpad_id = breakpad_id(id.as_ref().map_or(&[], |id| id.as_bytes()));
        let (code_id, arch) = (id.map(|id| id.to_string()), header.features.get(features::ARCH));
        Self { debug_name: name.clone(), debug_path: path.clone(), name, path, breakpad_id, code_id, arch }
    }
}

/// Breakpad reads a build id's first 16 bytes as a little-endian GUID, and appends an age of 0.
fn breakpad_id(build_id: &[u8]) -> String {
    let order = [3, 2, 1, 0, 5, 4, 7, 6].into_iter().chain(8..16);
    String::from_iter(order.map(|index| format!("{:02X}", build_id.get(index).unwrap_or(&0)))) + "0"
}

/// One thread's samples.
#[derive(Default)]
struct Track {
    /// The index of its recording.
    recording: usize,
    /// As it was at the last sample.
    thread: Thread,
    name: String,
    /// In nanoseconds from the recording's first sample.
    times: Vec<u64>,
    periods: Vec<u64>,
    /// Whether each period was spent on a CPU.
    ran: Vec<bool>,
    stacks: Vec<u32>,
    tables: Tables,
}

/// A profile in the making. It holds all its samples, as the format does.
#[derive(Default)]
pub struct Firefox {
    tracks: Vec<Track>,
    /// By the index of a recording, and its file.
    libraries: HashMap<(usize, FileId), Library>,
    recording: usize,
    /// Of the recording at hand: the index of each track by id and birth, and the time of the first sample.
    indexes: HashMap<(i32, u32), usize>,
    origin: Option<u64>,
    /// What the first recording says of itself.
    about: Option<Value>,
}

impl Firefox {
    /// Adds the samples that `picker` keeps.
    pub fn add(&mut self, slice: &Slice, picker: &Picker) {
        let Ok(()) = picker.take_samples::<Infallible>(slice, |samples| {
            let mut by_track = Vec::from_iter(samples.iter().map(|picked| (self.add_time(picked, slice), picked)));
            by_track.sort_by_key(|&(track, _)| track);
            self.add_stacks(&by_track, slice);
            Ok(())
        });
    }

    /// `samples` are sorted by the indexes of their tracks, each of which is a task.
    fn add_stacks(&mut self, samples: &[(usize, &Picked)], slice: &Slice) {
        let (mut tracks, mut next) = (self.tracks.iter_mut(), 0);
        let mut tasks = Vec::from_iter(samples.chunk_by(|a, b| a.0 == b.0).filter_map(|own| {
            let skipped = own[0].0 - std::mem::replace(&mut next, own[0].0 + 1);
            let track = tracks.nth(skipped)?;
            let known_files = track.tables.files().len();
            Some((known_files, track, own))
        }));
        tasks.par_iter_mut().for_each(|(_, Track { stacks, tables, .. }, own)| {
            stacks.extend(own.iter().map(|(_, picked)| tables.stack(picked, slice)));
        });
        for file in tasks.iter().flat_map(|(known, track, _)| track.tables.files().skip(*known)) {
            let describe = || Library::new(&slice.timeline.files[file], slice.header);
            self.libraries.entry((self.recording, file)).or_insert_with(describe);
        }
    }

    /// Says that the next slice is another recording's, whose time starts at 0 again.
    pub fn end_recording(&mut self) {
        (self.recording, self.origin) = (self.recording + 1, None);
        self.indexes.clear();
    }

    /// Adds all of a sample but its stack. Returns the index of its track.
    fn add_time(&mut self, picked: &Picked, slice: &Slice) -> usize {
        let thread = picked.item.thread;
        let index = *self.indexes.entry((thread.tid, thread.birth)).or_insert_with(|| {
            self.tracks.push(Track { recording: self.recording, ..Track::default() });
            self.tracks.len() - 1
        });
        let track = &mut self.tracks[index];
        if track.times.is_empty() || track.thread != thread {
            (track.thread, track.name) = (thread, slice.timeline.thread_names.shown(thread).into_owned());
        }
        let time = picked.time.unwrap_or(track.times.len() as u64 * MILLISECOND);
        self.about.get_or_insert_with(|| about(slice.header, time));
        // A record that came too late for its round must not turn time back.
        let time = time.saturating_sub(*self.origin.get_or_insert(time));
        track.times.push(time.max(track.times.last().copied().unwrap_or(0)));
        track.periods.push(picked.item.period);
        // On the wall's clock, a wait has the event of running time, and a mark for its location.
        let is_wait = slice.header.event(picked.item.event).attr().counts_switches() || picked.leaf.location.is_mark();
        track.ran.push(!is_wait);
        index
    }

    /// Writes the profile.
    pub fn write(self, quantity: &Quantity, out: &mut (dyn Write + Send)) -> io::Result<()> {
        let mut libraries = Numbering::default();
        let libraries_of = |track: &Track| {
            Vec::from_iter(track.tables.files().map(|file| libraries.number(&self.libraries[&(track.recording, file)])))
        };
        let libraries_by_track = Vec::from_iter(self.tracks.iter().map(libraries_of));
        let start = json!({ "meta": self.meta(quantity), "libs": libraries.values, "pages": [], "counters": [] });
        write!(out, "{},\"threads\":[", start.to_string().strip_suffix('}').unwrap_or_default())?;
        let owners = self.owners();
        let make = |index: usize, text: &mut Vec<u8>| {
            text.clear();
            text.extend((index > 0).then_some(b','));
            let thread = ThreadJson::new(&self.tracks[index], &owners[index], &libraries_by_track[index], quantity);
            serde_json::to_writer(text, &thread).expect("a vector takes everything");
        };
        in_order(self.tracks.len(), &Workers::default(), make, |text| out.write_all(text))?;
        drop_later(self.tracks);
        out.write_all(b"]}\n")
    }

    fn meta(&self, quantity: &Quantity) -> Value {
        let category = |category: Category| json!({ "name": category.name(), "color": COLORS[category as usize], "subcategories": ["Other"] });
        let mut meta = json!({
            "preprocessedProfileVersion": 55,
            "version": 24,
            "product": format!("perfx: {}", quantity.event),
            "startTime": 0,
            "interval": milliseconds(self.interval()),
            "categories": Category::ALL.map(category),
            "sampleUnits": { "time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs" },
            "processType": 0,
            "symbolicated": true,
            "usesOnlyOneStackType": true,
            "sourceCodeIsNotOnSearchfox": true,
            "markerSchema": [],
            "pausedRanges": [],
        });
        let known = self.about.iter().filter_map(Value::as_object).flatten().filter(|(_, value)| !value.is_null());
        known.for_each(|(key, value)| meta[key] = value.clone());
        meta
    }

    /// The usual time between the samples of the busiest thread.
    fn interval(&self) -> u64 {
        let times = self.tracks.iter().map(|track| &track.times[..]).max_by_key(|times| times.len());
        let mut gaps = Vec::from_iter(times.unwrap_or_default().windows(2).map(|pair| pair[1] - pair[0]));
        let middle = gaps.len() / 2;
        if gaps.is_empty() { MILLISECOND } else { (*gaps.select_nth_unstable(middle).1).max(1) }
    }

    /// By track. The profiler tells processes and threads apart by their ids, so those that recur get a suffix.
    fn owners(&self) -> Vec<Owner<'_>> {
        let (mut pid_uses, mut tid_uses) = (HashMap::default(), HashMap::default());
        let unique =
            |uses: &mut HashMap<i32, usize>, id: i32| match *uses.entry(id).and_modify(|n| *n += 1).or_default() {
                0 => id.to_string(),
                earlier => format!("{id}.{earlier}"),
            };
        let mut processes = HashMap::default();
        for (index, Track { recording, thread, name, .. }) in self.tracks.iter().enumerate() {
            let first = || (unique(&mut pid_uses, thread.pid), &**name, None);
            let (_, process_name, main) = processes.entry((*recording, thread.pid)).or_insert_with(first);
            if thread.tid == thread.pid && main.is_none() {
                (*process_name, *main) = (name, Some(index));
            }
        }
        let owner = |(index, track): (usize, &Track)| {
            let (pid, process_name, main) = processes[&(track.recording, track.thread.pid)].clone();
            Owner {
                pid,
                tid: unique(&mut tid_uses, track.thread.tid),
                process_name,
                is_main_thread: main == Some(index),
            }
        };
        self.tracks.iter().enumerate().map(owner).collect()
    }
}

fn about(header: &Header, first_time: u64) -> Value {
    let all = &header.features;
    let wall = all.get(features::CLOCK_DATA).map(|at| at.wall_ns.wrapping_add(first_time.wrapping_sub(at.clock_ns)));
    json!({
        "startTime": wall.map(milliseconds),
        "oscpu": all.get(features::OSRELEASE).map(|release| format!("Linux {release}")),
        "CPUName": all.get(features::CPUDESC),
        "logicalCPUs": all.get(features::NRCPUS).map(|count| count.online),
    })
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / MILLISECOND as f64
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Owner<'a> {
    pid: String,
    tid: String,
    process_name: &'a str,
    is_main_thread: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Samples<'a> {
    length: usize,
    stack: &'a [u32],
    time: Vec<f64>,
    weight_type: &'static str,
    weight: Vec<f64>,
    /// The profiler draws a thread's activity from this.
    #[serde(rename = "threadCPUDelta", skip_serializing_if = "Option::is_none")]
    cpu_microseconds: Option<Vec<u64>>,
}

#[derive(Serialize)]
struct ThreadJson<'a> {
    name: &'a str,
    #[serde(flatten)]
    owner: &'a Owner<'a>,
    samples: Samples<'a>,
    #[serde(flatten)]
    tables: Written<'a>,
    #[serde(flatten)]
    rest: Value,
}

impl<'a> ThreadJson<'a> {
    fn new(track: &'a Track, owner: &'a Owner, libraries: &'a [u32], quantity: &Quantity) -> Self {
        let periods = || track.periods.iter().copied();
        let samples = Samples {
            length: track.stacks.len(),
            stack: &track.stacks,
            time: track.times.iter().copied().map(milliseconds).collect(),
            weight_type: if quantity.is_time { "tracing-ms" } else { "samples" },
            weight: periods()
                .map(|period| if quantity.is_time { milliseconds(period) } else { period as f64 })
                .collect(),
            cpu_microseconds: quantity
                .is_time
                .then(|| periods().zip(&track.ran).map(|(period, &ran)| if ran { period / 1000 } else { 0 }).collect()),
        };
        let rest = json!({
            "processType": "default",
            "processStartupTime": 0,
            "processShutdownTime": null,
            "registerTime": samples.time.first(),
            "unregisterTime": null,
            "pausedRanges": [],
            "markers": { "length": 0, "category": [], "data": [], "endTime": [], "name": [], "phase": [], "startTime": [] },
        });
        Self { name: &track.name, owner, samples, tables: track.tables.written(libraries), rest }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_breakpad_id_swaps_the_first_three_fields() {
        assert_eq!(super::breakpad_id(&Vec::from_iter(1..=20)), "0403020106050807090A0B0C0D0E0F100");
        assert_eq!(super::breakpad_id(&[0xab]), "000000AB0000000000000000000000000");
    }
}
