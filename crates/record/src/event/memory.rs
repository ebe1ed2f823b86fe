//! The events that sample loads and stores with their addresses and costs, which each vendor spells differently.

use anyhow::{Result, ensure};

use crate::Machine;

/// Loads that take fewer cycles are not worth a sample on Intel's CPUs.
const USUAL_LATENCY: u32 = 30;

/// The event list that samples loads, stores or both on a machine. `latency` is the fewest cycles of a sampled load.
pub fn memory_events(machine: &Machine, loads: bool, stores: bool, latency: Option<u32>) -> Result<String> {
    let mut events = Vec::new();
    for pmu in machine.core_pmus() {
        let name = &pmu.name;
        if loads && pmu.alias("mem-loads").is_some() {
            let has_latency = pmu.term_names().iter().any(|term| term == "ldlat");
            let threshold =
                if has_latency { format!(",ldlat={}", latency.unwrap_or(USUAL_LATENCY)) } else { String::new() };
            events.push(match pmu.alias("mem-loads-aux") {
                // These cores tell where data came from only in a group that the helper event leads.
                Some(_) => format!("{{{name}/mem-loads-aux/,{name}/mem-loads{threshold}/}}:P"),
                None => format!("{name}/mem-loads{threshold}/P"),
            });
        }
        if stores && pmu.alias("mem-stores").is_some() {
            events.push(format!("{name}/mem-stores/P"));
        }
    }
    if events.is_empty() && machine.pmus().iter().any(|pmu| pmu.name == "ibs_op") {
        ensure!(loads && stores, "this CPU samples loads and stores together; leave out `--type`");
        events.push(latency.map_or("ibs_op//".into(), |latency| format!("ibs_op/ldlat={latency}/")));
    }
    ensure!(
        !events.is_empty(),
        "no PMU of this machine samples memory accesses; `perfx record -d -e page-faults` gives the first access to each page"
    );
    Ok(events.join(","))
}
