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
    /// Another name for it.
    pub alias: Option<&'static str>,
    /// The PMU that counts it.
    pub pmu: String,
    /// The same event in terms.
    pub encoding: String,
}

/// The events of one class. Where tracefs cannot be read, the error says why.
pub fn catalog(machine: &Machine, class: Class) -> anyhow::Result<Vec<Listed>> {
    let listed = |name: String, pmu: &str, terms: String| {
        let alias = generic::ALIASES.iter().find(|(_, usual)| *usual == name).map(|(alias, _)| *alias);
        Listed { name, alias, pmu: pmu.into(), encoding: format!("{pmu}/{terms}/") }
    };
    let numbered = |of_kind, pmu: &str, term: &str| {
        let events = generic::all(of_kind).filter(|(_, attr)| of_kind == kind::SOFTWARE || is_counted(attr));
        events.map(|(name, attr)| listed(name, pmu, format!("{term}={:#x}", attr.config))).collect()
    };
    Ok(match class {
        Class::Hardware => numbered(kind::HARDWARE, "cpu", "legacy-hardware-config"),
        Class::Cache => numbered(kind::HW_CACHE, "cpu", "legacy-cache-config"),
        Class::Software => numbered(kind::SOFTWARE, "software", "config"),
        Class::Tool => generic::TOOLS.iter().map(|&(name, _)| listed(name.into(), "tool", name.into())).collect(),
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
