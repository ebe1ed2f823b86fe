//! The JSON of `perf data convert --to-json`: the header, and each sample with its physical frames.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::SystemTime;

use jiff::Timestamp;
use perfx_data::tracepoint::{FieldText, KernelSymbols, Tracepoints};
use perfx_data::{FileLayout, Header, features};
use perfx_profile::parallel::{Workers, in_order};
use perfx_profile::query::{Picked, Picker};
use perfx_profile::stream::{Chunk, Slice};
use perfx_profile::{FunctionKind, KernelFunctions, LocationId};
use serde_json::{Value, json};

use crate::text::{Text, hex16};

/// A sample's own members, which a tracepoint's field must not replace.
const MEMBERS: [&str; 6] = ["timestamp", "pid", "tid", "cpu", "comm", "callchain"];

/// Writes the samples of one recording.
pub struct Json {
    /// By event: how each of a tracepoint's fields starts, and its value.
    fields: Vec<Vec<(String, FieldText)>>,
    names_kernel_functions: bool,
    /// By location: what follows a frame's address.
    places: Vec<OnceLock<Box<str>>>,
    pieces: Workers<(Chunk, Vec<u8>, u64)>,
    /// How many samples have been written.
    pub samples: u64,
}

impl Json {
    /// Writes all that comes before the first sample.
    pub fn start(
        header: &Header,
        layout: Option<FileLayout>,
        written: SystemTime,
        out: &mut dyn Write,
    ) -> io::Result<Self> {
        let member = |(name, value): (&str, Value)| match value {
            Value::Array(items) => {
                let items = Vec::from_iter(items.iter().map(|item| format!("\n\t\t\t{item}")));
                format!("\t\t\"{name}\": [{}\n\t\t]", items.join(","))
            }
            _ => format!("\t\t\"{name}\": {value}"),
        };
        let known = headers(header, layout, written).into_iter().filter(|(_, value)| !value.is_null());
        let members = Vec::from_iter(known.map(member)).join(",\n");
        write!(out, "{{\n\t\"linux-perf-json-version\": 1,\n\t\"headers\": {{\n{members}\n\t}},\n\t\"samples\": [")?;

        let tracepoints = Tracepoints::new(header);
        let fields_of = |event| {
            let Some(format) = tracepoints.get(event) else { return Vec::new() };
            Vec::from_iter(format.own_fields().map(|(index, field)| {
                let prefix = if MEMBERS.contains(&&*field.name) { "field_" } else { "" };
                (format!(",\n\t\t\t{}: ", json!(format!("{prefix}{}", field.name))), format.field_text(index, true))
            }))
        };
        Ok(Self {
            fields: header.event_ids().map(fields_of).collect(),
            names_kernel_functions: tracepoints.need_symbols(),
            places: Vec::new(),
            pieces: Workers::default(),
            samples: 0,
        })
    }

    /// Writes the samples that `picker` keeps.
    pub fn add(&mut self, slice: &Slice, picker: &Picker, out: &mut (dyn Write + Send)) -> io::Result<()> {
        self.places.resize_with(slice.names.place_count(), OnceLock::new);
        let kernel = self.names_kernel_functions.then(|| KernelFunctions::new(&slice.timeline.files));
        let make = |index: usize, (chunk, text, count): &mut (Chunk, Vec<u8>, u64)| {
            slice.gather(index, chunk);
            text.clear();
            let write = |picked| self.sample(&picked, slice, &|address| kernel.as_ref()?.at(address), text);
            *count = picker.samples(slice, chunk).map(write).count() as u64;
        };
        let mut samples = self.samples;
        in_order(slice.chunk_count(), &self.pieces, make, |(_, text, count)| {
            // Each sample starts with a comma, which the very first must lose.
            let first = usize::from(samples == 0 && *count > 0);
            samples += count;
            out.write_all(&text[first..])
        })?;
        self.samples = samples;
        Ok(())
    }

    /// Writes all that comes after the last sample.
    pub fn finish(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(b"\n\t]\n}\n")
    }

    fn sample(&self, picked: &Picked, slice: &Slice, symbols: &KernelSymbols, out: &mut Vec<u8>) {
        let (Picked { item, sample, .. }, thread) = (picked, picked.item.thread);
        out.text(",\n\t\t{\n\t\t\t\"timestamp\": ").number(sample.time().unwrap_or(0), 0, b' ');
        out.text(",\n\t\t\t\"pid\": ")
            .number(thread.pid, 0, b' ')
            .text(",\n\t\t\t\"tid\": ")
            .number(thread.tid, 0, b' ');
        if let Some(cpu) = sample.cpu() {
            out.text(",\n\t\t\t\"cpu\": ").number(cpu, 0, b' ');
        }
        quote(&slice.timeline.thread_names.shown(thread), out.text(",\n\t\t\t\"comm\": "));
        out.text(",\n\t\t\t\"callchain\": [");
        for frame in picked.frames() {
            out.text("\n\t\t\t\t{\n\t\t\t\t\t\"ip\": \"0x").extend(hex16(frame.address).trim_ascii_start());
            out.text(self.places[frame.location.index()].get_or_init(|| place(frame.location, slice)));
        }
        out.pop();
        out.text("\n\t\t\t]");
        let fields = self.fields.get(item.event.index()).filter(|fields| !fields.is_empty());
        if let Some((fields, tail)) = fields.and_then(|fields| Some((fields, sample.tail().ok()?))) {
            let mut value = Vec::new();
            for (start, field) in fields {
                value.clear();
                field.write(tail.raw, symbols, &mut value);
                quote(&String::from_utf8_lossy(&value), out.text(start));
            }
        }
        out.text("\n\t\t}");
    }
}

#[inline]
fn quote(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a vector takes everything");
}

fn place(location: LocationId, slice: &Slice) -> Box<str> {
    let function = slice.names.function(slice.names.own_frame(location).function);
    let (symbol, dso) = (json!(*function.name), json!(slice.timeline.files[function.file].name()));
    match function.kind {
        FunctionKind::Address => "\"\n\t\t\t\t},".into(),
        _ => format!("\",\n\t\t\t\t\t\"symbol\": {symbol},\n\t\t\t\t\t\"dso\": {dso}\n\t\t\t\t}},").into(),
    }
}

/// Null stands for what the recording does not say.
fn headers(header: &Header, layout: Option<FileLayout>, written: SystemTime) -> Vec<(&'static str, Value)> {
    let FileLayout { data_offset, data_size } = layout.unwrap_or(FileLayout { data_offset: 0, data_size: 0 });
    let all = &header.features;
    let (cpus, clock) = (all.get(features::NRCPUS), all.get(features::CLOCK_DATA));
    vec![
        ("header-version", json!(1)),
        ("captured-on", json!(Timestamp::try_from(written).unwrap_or_default().strftime("%FT%TZ").to_string())),
        ("data-offset", json!(data_offset)),
        ("data-size", json!(data_size)),
        ("feat-offset", json!(data_offset.saturating_add(data_size))),
        ("hostname", json!(all.get(features::HOSTNAME))),
        ("os-release", json!(all.get(features::OSRELEASE))),
        ("arch", json!(all.get(features::ARCH))),
        ("cpu-desc", json!(all.get(features::CPUDESC))),
        ("cpuid", json!(all.get(features::CPUID))),
        ("nrcpus-online", json!(cpus.as_ref().map_or(0, |cpus| cpus.online))),
        ("nrcpus-avail", json!(cpus.as_ref().map_or(0, |cpus| cpus.available))),
        ("clockid", json!(clock.as_ref().map(|clock| clock.clockid))),
        ("clock-time", json!(clock.as_ref().map(|clock| clock.clock_ns))),
        ("real-time", json!(clock.as_ref().map(|clock| clock.wall_ns))),
        ("perf-version", json!(all.get(features::VERSION))),
        ("cmdline", json!(all.get(features::CMDLINE).unwrap_or_default())),
    ]
}
