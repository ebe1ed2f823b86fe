//! Every event that a machine offers.

use perfx_data::attr::kind;
use perfx_data::{Attr, AttrFlags};
use rustix::io::Errno;

use super::generic;
use crate::Machine;
use crate::counter::{Counter, Site};

/// A kind of event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Generic events of the CPU.
    Hardware,
    /// Generic events of its caches.
    Cache,
    /// What the kernel counts.
    Software,
    /// What the tool measures.
    Tool,
    /// A PMU's named events.
    Pmu,
    /// The kernel's tracepoints.
    Tracepoint,
}

/// One entry of the catalog.
#[derive(Debug)]
pub struct Listed {
    /// What `-e` takes.
    pub name: String,
    /// What it counts, where that is known.
    pub description: Option<String>,
    /// The PMU that counts it.
    pub pmu: String,
    /// The same event in terms.
    pub encoding: String,
}

/// The events of one class. Where tracefs cannot be read, the error says why.
pub fn catalog(machine: &Machine, class: Class) -> anyhow::Result<Vec<Listed>> {
    let listed = |name: String, pmu: &str, terms: String| Listed {
        description: generic::describe(&name),
        name,
        pmu: pmu.into(),
        encoding: format!("{pmu}/{terms}/"),
    };
    let numbered = |of_kind, pmu: &str, term: &str| {
        let mut events = Vec::new();
        for (usual, attr) in generic::all(of_kind).filter(|(_, attr)| of_kind == kind::SOFTWARE || is_counted(attr)) {
            let aliases = generic::ALIASES.iter().filter(|(_, of)| *of == usual).map(|(alias, _)| alias.to_string());
            events.extend(
                aliases.chain([usual.clone()]).map(|name| listed(name, pmu, format!("{term}={:#x}", attr.config))),
            );
        }
        events.sort_by(|a, b| a.name.cmp(&b.name));
        events
    };
    Ok(match class {
        Class::Hardware => numbered(kind::HARDWARE, "cpu", "legacy-hardware-config"),
        Class::Cache => numbered(kind::HW_CACHE, "cpu", "legacy-cache-config"),
        Class::Software => numbered(kind::SOFTWARE, "software", "config"),
        Class::Tool => generic::TOOLS
            .iter()
            .map(|&(name, _)| Listed { encoding: name.into(), ..listed(name.into(), "tool", String::new()) })
            .collect(),
        Class::Pmu => {
            let named =
                machine.pmus().iter().flat_map(|pmu| pmu.alias_names().into_iter().map(move |name| (pmu, name)));
            named
                .filter_map(|(pmu, name)| {
                    Some(listed(format!("{}/{name}/", pmu.name), &pmu.name, pmu.alias(&name)?.terms))
                })
                .collect()
        }
        Class::Tracepoint => {
            let found = machine.tracefs().find("*", "*")?.into_iter();
            found.map(|(name, id)| listed(name, "tracepoint", format!("config={id:#x}"))).collect()
        }
    })
}

/// Only the kernel knows which generic events the CPU has. Where it will not say, they may exist.
fn is_counted(attr: &Attr) -> bool {
    let attr = Attr { flags: AttrFlags::DISABLED | AttrFlags::EXCLUDE_KERNEL, ..*attr };
    matches!(
        Counter::open(&attr, Site { thread: Some(0), cpu: None }, None, None),
        Ok(_) | Err(Errno::ACCESS | Errno::PERM)
    )
}
