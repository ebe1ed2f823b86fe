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
use perfx_profile::{FunctionId, FunctionKind, KernelFunctions, Thread};
use serde_json::{Value, json};

use crate::text::Text;

/// A sample's own members, which a tracepoint's field must not replace.
const MEMBERS: [&str; 6] = ["timestamp", "pid", "tid", "cpu", "comm", "callchain"];

/// Writes the samples of one recording.
pub struct Json {
    /// By event: how each of a tracepoint's fields starts, and its value.
    fields: Vec<Vec<(String, FieldText)>>,
    names_kernel_functions: bool,
    /// By function: what follows a frame's address.
    functions: Vec<OnceLock<Box<str>>>,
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
            functions: Vec::new(),
            pieces: Workers::default(),
            samples: 0,
        })
    }

    /// Writes the samples that `picker` keeps.
    pub fn add(&mut self, slice: &Slice, picker: &Picker, out: &mut (dyn Write + Send)) -> io::Result<()> {
        self.functions.resize_with(slice.names.functions().len(), OnceLock::new);
        let kernel = self.names_kernel_functions.then(|| KernelFunctions::new(&slice.timeline.files));
        let make = |index: usize, (chunk, text, count): &mut (Chunk, Vec<u8>, u64)| {
            slice.gather(index, chunk);
            text.clear();
            chunk.items.iter().flat_map(|item| item.location).for_each(|location| slice.names.prefetch(location));
            let (symbols, mut owner) = (|address| kernel.as_ref()?.at(address), Owner::default());
            let write = |picked| self.sample(&picked, slice, &symbols, &mut owner, text);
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

    fn sample(&self, picked: &Picked, slice: &Slice, symbols: &KernelSymbols, owner: &mut Owner, out: &mut Vec<u8>) {
        out.text(",\n\t\t{\n\t\t\t\"timestamp\": ").number(picked.time.unwrap_or(0), 0, b' ');
        out.extend_from_slice(owner.text(picked, slice));
        for frame in picked.frames() {
            let function = slice.names.physical(frame.location);
            out.text("\n\t\t\t\t{\n\t\t\t\t\t\"ip\": \"").hex(frame.address);
            out.text(self.functions[function.0 as usize].get_or_init(|| describe(function, slice)));
        }
        out.pop();
        out.text("\n\t\t\t]");
        let fields = self.fields.get(picked.item.event.index()).filter(|fields| !fields.is_empty());
        if let Some((fields, tail)) =
            fields.and_then(|fields| Some((fields, slice.record(picked.item)?.1?.tail().ok()?)))
        {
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

/// The members that say whose a sample is, which the next one mostly shares.
#[derive(Default)]
struct Owner {
    key: Option<(Thread, Option<u32>)>,
    text: Vec<u8>,
}

impl Owner {
    /// From behind the time, up to the first frame.
    #[inline]
    fn text(&mut self, picked: &Picked, slice: &Slice) -> &[u8] {
        let (key @ (thread, cpu), out) = ((picked.item.thread, picked.cpu), &mut self.text);
        if self.key.replace(key) != Some(key) {
            out.clear();
            out.text(",\n\t\t\t\"pid\": ").number(thread.pid, 0, b' ');
            out.text(",\n\t\t\t\"tid\": ").number(thread.tid, 0, b' ');
            cpu.into_iter().for_each(|cpu| _ = out.text(",\n\t\t\t\"cpu\": ").number(cpu, 0, b' '));
            quote(&slice.timeline.thread_names.shown(thread), out.text(",\n\t\t\t\"comm\": "));
            out.text(",\n\t\t\t\"callchain\": [");
        }
        out
    }
}

#[inline]
fn quote(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a vector takes everything");
}

fn describe(function: FunctionId, slice: &Slice) -> Box<str> {
    let function = slice.names.function(function);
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
