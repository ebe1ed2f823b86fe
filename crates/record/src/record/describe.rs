//! The header's features: what the machine is, and how the recording was made.

use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::Result;
use perfx_data::Header;
use perfx_data::attr::kind;
use perfx_data::features::{self, Cache, Caches, Capability, ClockData, CoreKind, CpuCount, CpuPlace, CpuTopology};
use perfx_data::features::{Features, NumaNode, PmuCapabilities, PmuMapping};
use perfx_data::wire::ByteOrder;

use super::Recording;
use crate::clock::read_clock;
use crate::event::Pmu;
use crate::machine::{field, numbered_entries, read_line, read_value};
use crate::{CpuSet, Machine};

pub fn add_features(header: &mut Header, recording: &Recording, machine: &Machine) -> Result<()> {
    let tracepoints = header.events().iter().filter(|event| event.attr().kind == kind::TRACEPOINT);
    let (ids, names): (Vec<_>, Vec<_>) = tracepoints.map(|event| (event.attr().config, event.name.as_str())).unzip();
    if !ids.is_empty() {
        let formats = machine.tracefs().tracing_data(&ids, &names)?;
        header.features.set_bytes(features::TRACING_DATA, formats, ByteOrder::default());
    }
    let features = &mut header.features;
    if !recording.sampling.branches.is_empty() {
        features.set_bytes(features::BRANCH_STACK, Vec::new(), ByteOrder::default());
    }
    features.set(features::VERSION, &recording.version);
    features.set(features::CMDLINE, &recording.command_line);
    if let Some(clock) = recording.sampling.clock {
        let ((clock_ns, resolution), (wall_ns, _)) = (read_clock(clock), read_clock(libc::CLOCK_REALTIME));
        features.set(features::CLOCKID, &resolution);
        features.set(features::CLOCK_DATA, &ClockData { version: 1, clockid: clock as u32, wall_ns, clock_ns });
    }
    add_system(features);
    add_cpus(features, machine)?;
    add_nodes(features, machine);
    add_pmus(features, machine);
    Ok(())
}

/// The number that a line of a `meminfo` file gives, in kB.
fn kilobytes(text: &str, key: &str) -> u64 {
    field(text, key).and_then(|value| value.split(' ').next()?.parse().ok()).unwrap_or(0)
}

fn add_system(features: &mut Features) {
    let system = rustix::system::uname();
    for (feature, text) in [
        (features::HOSTNAME, system.nodename()),
        (features::OSRELEASE, system.release()),
        (features::ARCH, system.machine()),
    ] {
        features.set(feature, &text.to_string_lossy().into_owned());
    }
    features.set(features::TOTAL_MEM, &kilobytes(&read_line("/proc/meminfo").unwrap_or_default(), "MemTotal"));
    let cpu = first_cpu_info().unwrap_or_default();
    if let Some(model) = field(&cpu, "model name") {
        features.set(features::CPUDESC, &model.to_owned());
    }
    let id: Option<Vec<_>> =
        ["vendor_id", "cpu family", "model", "stepping"].iter().map(|key| field(&cpu, key)).collect();
    if let Some(id) = id {
        features.set(features::CPUID, &id.join(","));
    }
}

/// The first paragraph of `/proc/cpuinfo`. The whole takes long on a large machine.
fn first_cpu_info() -> Option<String> {
    let lines = BufReader::with_capacity(1024, File::open("/proc/cpuinfo").ok()?).lines();
    Some(lines.map_while(Result::ok).take_while(|line| !line.is_empty()).map(|line| line + "\n").collect())
}

fn add_cpus(features: &mut Features, machine: &Machine) -> Result<()> {
    let online = machine.online_cpus()?;
    let present = read_value::<CpuSet>(machine.sysfs("devices/system/cpu/present")).unwrap_or_default();
    let available = present.iter().chain(online.iter()).max().map_or(0, |last| last + 1);
    features.set(features::NRCPUS, &CpuCount { available, online: online.iter().count() as u32 });
    // Each set is read at its first CPU only.
    let sets = |file: &str| {
        let mut found: Vec<CpuSet> = Vec::new();
        for cpu in online.iter() {
            if !found.iter().any(|set| set.contains(cpu)) {
                found.extend(read_value(machine.cpu_folder(cpu).join(file)));
            }
        }
        found
    };
    let lists = |name: &str| sets(&format!("topology/{name}_list")).iter().map(CpuSet::to_string).collect();
    let places: Vec<_> = (0..available).map(|cpu| machine.place(cpu)).collect();
    features.set_cpu_topology(&CpuTopology {
        sockets: lists("core_siblings"),
        cores: lists("thread_siblings"),
        places: places.iter().map(|place| CpuPlace { core: place.core, socket: place.socket }).collect(),
        dies: lists("die_cpus"),
        die_ids: places.iter().map(|place| place.die).collect(),
    });
    let mut caches = Vec::new();
    for index in 0..machine.cache_folders(online.iter().next().unwrap_or(0)).count() {
        let shared = sets(&format!("cache/index{index}/shared_cpu_list"));
        caches.extend(shared.iter().filter_map(|cpus| cache(machine, cpus, index)));
    }
    features.set(features::CACHE, &Caches { version: 1, caches });
    Ok(())
}

fn cache(machine: &Machine, cpus: &CpuSet, index: usize) -> Option<Cache> {
    let folder = machine.cpu_folder(cpus.iter().next()?).join(format!("cache/index{index}"));
    Some(Cache {
        level: read_value(folder.join("level"))?,
        line_size: read_value(folder.join("coherency_line_size"))?,
        sets: read_value(folder.join("number_of_sets"))?,
        ways: read_value(folder.join("ways_of_associativity"))?,
        kind: read_line(folder.join("type"))?,
        size: read_line(folder.join("size"))?,
        cpus: cpus.to_string(),
    })
}

fn add_nodes(features: &mut Features, machine: &Machine) {
    let folder = machine.sysfs("devices/system/node");
    let describe = |node: u32| {
        let memory = read_line(folder.join(format!("node{node}/meminfo")))?;
        let [total_kb, free_kb] = ["MemTotal", "MemFree"].map(|key| kilobytes(&memory, &format!("Node {node} {key}")));
        Some(NumaNode { node, total_kb, free_kb, cpus: read_line(folder.join(format!("node{node}/cpulist")))? })
    };
    let nodes: Vec<_> = numbered_entries(&folder, "node").into_iter().filter_map(describe).collect();
    if !nodes.is_empty() {
        features.set(features::NUMA_TOPOLOGY, &nodes);
    }
}

fn add_pmus(features: &mut Features, machine: &Machine) {
    let pmus = machine.pmus();
    features.set(
        features::PMU_MAPPINGS,
        &pmus.iter().map(|pmu| PmuMapping { kind: pmu.kind, name: pmu.name.clone() }).collect(),
    );
    let capabilities = |pmu: &Pmu| PmuCapabilities {
        capabilities: pmu.capabilities().into_iter().map(|(name, value)| Capability { name, value }).collect(),
        pmu: pmu.name.clone(),
    };
    let capable = pmus.iter().map(capabilities).filter(|pmu| !pmu.capabilities.is_empty());
    let (core, others): (Vec<_>, Vec<_>) = capable.partition(|capable| capable.pmu == "cpu");
    if let Some(core) = core.first() {
        features.set(features::CPU_PMU_CAPS, &core.capabilities);
    }
    if !others.is_empty() {
        features.set(features::PMU_CAPS, &others);
    }
    let kind = |pmu: &Pmu| Some(CoreKind { pmu: pmu.name.clone(), cpus: pmu.core_cpus()?.to_string() });
    let kinds: Vec<_> = machine.core_pmus().into_iter().filter_map(kind).collect();
    if kinds.len() > 1 {
        features.set(features::HYBRID_TOPOLOGY, &kinds);
    }
}
