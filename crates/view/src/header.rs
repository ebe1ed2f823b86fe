//! What a recording says about itself, as `--header` and `evlist` print it.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use perfx_data::attr::kind;
use perfx_data::features::{self, Capability, ClockData, Features};
use perfx_data::tracepoint::Tracepoints;
use perfx_data::{AttrFlags, Event, EventId, FileLayout, Group, Header, Malformed};

use crate::text::escape;

/// What `evlist` says beside the events' names.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventDetail {
    /// Every attribute that is set.
    pub attributes: bool,
    /// The frequency or period.
    pub rate: bool,
    /// A line for each group, in place of one for each event.
    pub groups: bool,
    /// The names of a tracepoint's fields.
    pub trace_fields: bool,
}

/// The text of `evlist`.
pub fn list_events(header: &Header, detail: EventDetail) -> String {
    let tracepoints = if detail.trace_fields { Tracepoints::new(header) } else { Tracepoints::default() };
    let describe = |id: EventId| {
        let event = header.event(id);
        let rate = if event.attr().flags.contains(AttrFlags::FREQ) { "freq" } else { "period" };
        let mut parts = Vec::from_iter(match detail {
            EventDetail { attributes: true, .. } => Some(attributes(event, ": ")),
            EventDetail { rate: true, .. } => Some(format!("sample_{rate}={}", event.attr().sample_period)),
            _ => None,
        });
        parts.extend(detail.trace_fields.then(|| match tracepoints.get(id) {
            Some(format) => format!(
                "trace_fields: {}",
                Vec::from_iter(format.own_fields().map(|(_, field)| &*field.name)).join(",")
            ),
            None if event.attr().kind == kind::TRACEPOINT => "(its fields were not recorded)".into(),
            None => "(not a tracepoint)".into(),
        }));
        if parts.is_empty() { event.name.clone() } else { format!("{}: {}", event.name, parts.join(", ")) }
    };
    let lines: Vec<_> = match detail.groups {
        true => group_texts(header),
        false => header.event_ids().map(describe).collect(),
    };
    lines.iter().map(|line| format!("{}\n", escape(line))).collect()
}

fn attributes(event: &Event, between: &str) -> String {
    let describe = |(name, value): (String, String)| {
        let is_id = name == "config" && event.attr().kind == kind::TRACEPOINT;
        name + between + &if is_id { format!("{value} ({})", event.name) } else { value }
    };
    Vec::from_iter(event.attr().describe().into_iter().map(describe)).join(", ")
}

/// Each group as `name{a,b}`, and the name of each event that is in none.
fn group_texts(header: &Header) -> Vec<String> {
    let (mut texts, mut next) = (Vec::new(), 0);
    while next < header.events().len() {
        let names = Vec::from_iter(header.group_led_by(EventId(next as u16)).map(|event| &*header.event(event).name));
        texts.push(match header.groups.iter().find(|group| group.leader as usize == next) {
            Some(group) if group.name == Group::UNNAMED => format!("{{{}}}", names.join(",")),
            Some(group) => format!("{}{{{}}}", group.name, names.join(",")),
            None => names.join(","),
        });
        next += names.len();
    }
    texts
}

/// The text of `--header`. `whole` adds the long lists.
pub fn describe(header: &Header, layout: Option<FileLayout>, written: SystemTime, whole: bool) -> String {
    let FileLayout { data_offset, data_size } = layout.unwrap_or(FileLayout { data_offset: 0, data_size: 0 });
    let written = Timestamp::try_from(written).unwrap_or_default().to_zoned(TimeZone::system());
    let mut lines = vec![
        "========".into(),
        format!("captured on    : {}", written.strftime("%a %b %e %H:%M:%S %Y")),
        "header version : 1".into(),
        format!("data offset    : {data_offset}"),
        format!("data size      : {data_size}"),
        format!("feat offset    : {}", data_offset.saturating_add(data_size)),
    ];
    let mut missing = String::new();
    for &(number, name) in features::NAMES {
        let is_long =
            [features::CPU_TOPOLOGY.0, features::NUMA_TOPOLOGY.0, features::CACHE.0, features::MEM_TOPOLOGY.0];
        if header.features.fields(features::Feature::number(number)).is_none() {
            missing += &format!("{name} ");
        } else if is_long.contains(&number) && !whole {
            lines.push(format!("{name} info available, use -I to display"));
        } else {
            lines.extend(feature_lines(header, name).unwrap_or_else(|| vec![format!("{name} cannot be read")]));
        }
    }
    lines.extend(layout.map(|_| format!("missing features: {missing}")));
    lines.push("========".into());
    String::from_iter(lines.iter().map(|line| format!("# {}\n", escape(line)))) + "#\n"
}

fn feature_lines(header: &Header, name: &str) -> Option<Vec<String>> {
    let all = &header.features;
    let text = |label: &str, feature| Some(vec![format!("{label} : {}", all.get::<String>(feature)?)]);
    let listed = |label: &str, count: u32| {
        if count == 0 { format!("{label} empty") } else { format!("{label} of {count} programs") }
    };
    Some(match name {
        "HOSTNAME" => text("hostname", features::HOSTNAME)?,
        "OSRELEASE" => text("os release", features::OSRELEASE)?,
        "VERSION" => text("perf version", features::VERSION)?,
        "ARCH" => text("arch", features::ARCH)?,
        "CPUDESC" => text("cpudesc", features::CPUDESC).unwrap_or_default(),
        "CPUID" => text("cpuid", features::CPUID)?,
        "NRCPUS" => {
            let cpus = all.get(features::NRCPUS)?;
            vec![format!("nrcpus online : {}", cpus.online), format!("nrcpus avail : {}", cpus.available)]
        }
        "TOTAL_MEM" => vec![format!("total memory : {} kB", all.get(features::TOTAL_MEM)?)],
        "CMDLINE" => vec![format!("cmdline : {} ", all.get(features::CMDLINE)?.join(" "))],
        "EVENT_DESC" => header.events().iter().map(event_line).collect(),
        "GROUP_DESC" => {
            group_texts(header).iter().filter(|text| text.ends_with('}')).map(|t| format!("group: {t}")).collect()
        }
        "BRANCH_STACK" => vec!["contains samples with branch stack".into()],
        "AUXTRACE" => vec!["contains AUX area data (e.g. instruction trace)".into()],
        "STAT" => vec!["contains stat data".into()],
        "DIR_FORMAT" => vec![format!("directory data version : {}", all.get(features::DIR_FORMAT)?)],
        "BPF_PROG_INFO" => vec![listed("bpf_prog_info", all.get(features::BPF_PROG_INFO)?)],
        "BPF_BTF" => vec![listed("btf info", all.get(features::BPF_BTF)?)],
        "COMPRESSED" => {
            let zstd = all.get(features::COMPRESSED)?;
            vec![format!("compressed : Zstd, level = {}, ratio = {}", zstd.level, zstd.ratio)]
        }
        "SAMPLE_TIME" | "CLOCKID" | "CLOCK_DATA" => time_lines(all, name)?,
        _ => machine_lines(all, name)?,
    })
}

fn event_line(event: &Event) -> String {
    let ids = Vec::from_iter(event.ids().iter().map(u64::to_string)).join(", ");
    let ids = if ids.is_empty() { ids } else { format!(", id = {{ {ids} }}") };
    format!("event : name = {}, {ids}, {}", event.name, attributes(event, " = "))
}

fn time_lines(all: &Features, name: &str) -> Option<Vec<String>> {
    const SECOND: u64 = 1_000_000_000;
    let micros = |time: u64| format!("{}.{:06}", time / SECOND, time % SECOND / 1000);
    Some(match name {
        "SAMPLE_TIME" => {
            let times = all.get(features::SAMPLE_TIME)?;
            vec![
                format!("time of first sample : {}", micros(times.first)),
                format!("time of last sample : {}", micros(times.last)),
                format!("sample duration : {:10.3} ms", times.last.saturating_sub(times.first) as f64 / 1e6),
            ]
        }
        "CLOCKID" => vec![format!("clockid frequency: {} MHz", all.get(features::CLOCKID)?.saturating_mul(1000))],
        _ => {
            let ClockData { clockid, wall_ns, clock_ns, .. } = all.get(features::CLOCK_DATA)?;
            let clocks = [(0, "realtime"), (1, "monotonic"), (4, "monotonic_raw"), (7, "boottime"), (11, "tai")];
            let clock = clocks.into_iter().find(|&(id, _)| id == clockid).map_or("unknown", |(_, clock)| clock);
            let date = Timestamp::from_nanosecond(wall_ns.into()).ok()?.to_zoned(TimeZone::system());
            let (date, wall, seconds, nanos) =
                (date.strftime("%F %T%.6f"), micros(wall_ns), clock_ns / SECOND, clock_ns % SECOND);
            vec![
                format!("clockid: {clock} ({clockid})"),
                format!("reference time: {date} = {wall} (TOD) = {seconds}.{nanos:09} ({clock})"),
            ]
        }
    })
}

fn machine_lines(all: &Features, name: &str) -> Option<Vec<String>> {
    let capabilities = |pmu: &str, list: &[Capability]| {
        let list = Vec::from_iter(list.iter().map(|each| format!("{}={}", each.name, each.value))).join(", ");
        format!("{pmu} pmu capabilities: {}", if list.is_empty() { "not available" } else { &list })
    };
    Some(match name {
        "CPU_TOPOLOGY" => topology_lines(all)?,
        "NUMA_TOPOLOGY" => Vec::from_iter(all.get(features::NUMA_TOPOLOGY)?.into_iter().flat_map(|numa| {
            let memory =
                format!("node{} meminfo  : total = {} kB, free = {} kB", numa.node, numa.total_kb, numa.free_kb);
            [memory, format!("node{} cpu list : {}", numa.node, numa.cpus)]
        })),
        "PMU_MAPPINGS" => {
            let pmus = all.get(features::PMU_MAPPINGS)?.into_iter().filter(|pmu| pmu.kind != 0);
            vec![format!(
                "pmu mappings: {}",
                Vec::from_iter(pmus.map(|pmu| format!("{} = {}", pmu.name, pmu.kind))).join(", ")
            )]
        }
        "CACHE" => {
            let caches = all.get(features::CACHE)?.caches.into_iter();
            let lines =
                caches.map(|cache| format!(" L{} {:<15} {:>8} [{}]", cache.level, cache.kind, cache.size, cache.cpus));
            std::iter::once("CPU cache info:".into()).chain(lines).collect()
        }
        "MEM_TOPOLOGY" => memory_lines(all.fields(features::MEM_TOPOLOGY)?).ok()?,
        "CPU_PMU_CAPS" => vec![capabilities("cpu", &all.get(features::CPU_PMU_CAPS)?)],
        "PMU_CAPS" => {
            all.get(features::PMU_CAPS)?.iter().map(|pmu| capabilities(&pmu.pmu, &pmu.capabilities)).collect()
        }
        "HYBRID_TOPOLOGY" => {
            let kinds =
                all.get(features::HYBRID_TOPOLOGY)?.into_iter().map(|k| format!("{} cpu list : {}", k.pmu, k.cpus));
            std::iter::once("hybrid cpu system:".into()).chain(kinds).collect()
        }
        "E_MACHINE" => {
            let mut fields = all.fields(features::E_MACHINE)?;
            vec![format!("e_machine : {}", fields.u32().ok()?), format!("  e_flags : {}", fields.u32().ok()?)]
        }
        "CLN_SIZE" => vec![format!("cacheline size: {}", all.get(features::CLN_SIZE)?)],
        _ => Vec::new(),
    })
}

fn topology_lines(all: &Features) -> Option<Vec<String>> {
    let topology = all.cpu_topology()?;
    let lists = [("sockets", &topology.sockets), ("dies   ", &topology.dies), ("threads", &topology.cores)];
    let mut lines = Vec::from_iter(
        lists.iter().flat_map(|(what, list)| list.iter().map(move |cpus| format!("sibling {what} : {cpus}"))),
    );
    for (cpu, place) in topology.places.iter().enumerate() {
        let die = topology.die_ids.get(cpu).map(|die| format!(" Die ID {die},")).unwrap_or_default();
        lines.push(format!("CPU {cpu}: Core ID {},{die} Socket ID {}", place.core, place.socket));
    }
    lines.extend(topology.places.is_empty().then(|| "Core ID and Socket ID information is not available".into()));
    Some(lines)
}

/// A version, a block size, and for each node its number and a bitmap of its blocks.
fn memory_lines(mut fields: perfx_data::wire::Cursor) -> Result<Vec<String>, Malformed> {
    let (_version, block_size, nodes) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let mut lines = vec![format!("memory nodes (nr {nodes}, block size {block_size:#x}):")];
    for _ in 0..nodes {
        let (node, _, bits) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let bitmap = fields.words(bits.div_ceil(64))?;
        let blocks =
            Vec::from_iter((0..bits).filter(|bit| bitmap.get(*bit as usize / 64).unwrap_or(0) >> (bit % 64) & 1 != 0));
        let runs = blocks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        let (mut size, mut unit) = (block_size.saturating_mul(blocks.len() as u64), 0);
        while size >= 1024 && unit < 3 {
            (size, unit) = (size / 1024, unit + 1);
        }
        lines.push(format!(" {node:3} [{size}{}]: {}", ['B', 'K', 'M', 'G'][unit], Vec::from_iter(runs).join(",")));
    }
    Ok(lines)
}
