//! A PMU as sysfs describes it: see `sysfs-bus-event_source-devices-*` in the kernel's ABI documents.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use perfx_data::Attr;

use super::matches_glob;
use crate::CpuSet;
use crate::machine::{entries, read_line, read_value};

#[derive(Debug)]
pub struct Pmu {
    pub name: String,
    /// The value of [`Attr::kind`] for its events.
    pub kind: u32,
    /// Whether it counts the generic hardware events.
    pub is_core: bool,
    folder: PathBuf,
}

/// One of a PMU's named events.
pub struct Alias {
    /// The terms that it stands for.
    pub terms: String,
    pub unit: Option<(f64, String)>,
}

impl Pmu {
    pub fn read(folder: PathBuf, name: String) -> Option<Self> {
        let is_core = name == "cpu" || name == "cpum_cf" || folder.join("cpus").exists();
        Some(Self { kind: read_value(folder.join("type"))?, name, is_core, folder })
    }

    /// The CPUs of a core PMU.
    pub fn core_cpus(&self) -> Option<CpuSet> {
        read_value(self.folder.join("cpus"))
    }

    /// The CPUs that read a PMU which belongs to no core.
    pub fn uncore_cpus(&self) -> Option<CpuSet> {
        read_value(self.folder.join("cpumask"))
    }

    /// Whether `pattern` names it: `imc` stands for `uncore_imc_0` and its siblings.
    pub fn answers_to(&self, pattern: &str) -> bool {
        let is_number =
            |text: &str| text.bytes().all(|b| b.is_ascii_hexdigit()) && text.contains(|c: char| c.is_ascii_digit());
        let family = self.name.rsplit_once('_').filter(|(_, suffix)| is_number(suffix)).map(|(family, _)| family);
        let names = [Some(self.name.as_str()), family].into_iter().flatten();
        names.flat_map(|name| [name, name.trim_start_matches("uncore_")]).any(|name| matches_glob(pattern, name))
    }

    pub fn alias_names(&self) -> Vec<String> {
        let is_property =
            |name: &String| [".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|end| name.ends_with(end));
        entries(self.folder.join("events")).into_iter().filter(|name| !is_property(name)).collect()
    }

    pub fn alias(&self, name: &str) -> Option<Alias> {
        let name = self.alias_names().into_iter().find(|known| known.eq_ignore_ascii_case(name))?;
        let file = |end: &str| self.folder.join(format!("events/{name}{end}"));
        let unit = match (read_value(file(".scale")), read_line(file(".unit"))) {
            (None, None) => None,
            (scale, unit) => Some((scale.unwrap_or(1.0), unit.unwrap_or_default())),
        };
        Some(Alias { terms: read_line(file(""))?, unit })
    }

    pub fn term_names(&self) -> Vec<String> {
        entries(self.folder.join("format"))
    }

    /// What it says that it can do.
    pub fn capabilities(&self) -> Vec<(String, String)> {
        let folder = self.folder.join("caps");
        entries(&folder)
            .into_iter()
            .filter_map(|name| read_line(folder.join(&name)).map(|value| (name, value)))
            .collect()
    }

    /// Stores a term's value in the bits that its format names, such as `config:0-7,32-35`, if the PMU has the term.
    pub fn encode(&self, term: &str, value: u64, attr: &mut Attr) -> Option<Result<()>> {
        let format = read_line(self.folder.join("format").join(term))?;
        Some(scatter(&format, value, attr).with_context(|| format!("the term `{term}` of `{}`", self.name)))
    }
}

/// The word of the attributes that a format or a term names.
pub fn config_word<'a>(name: &str, attr: &'a mut Attr) -> Option<&'a mut u64> {
    Some(match name {
        "config" => &mut attr.config,
        "config1" => &mut attr.config1,
        "config2" => &mut attr.config2,
        "config3" => &mut attr.config3,
        "config4" => &mut attr.config4,
        _ => return None,
    })
}

fn scatter(format: &str, value: u64, attr: &mut Attr) -> Result<()> {
    let unknown = || format!("it has the unknown format `{format}`");
    let (word, bits) = format.split_once(':').with_context(unknown)?;
    let word = config_word(word, attr).with_context(unknown)?;
    // Bits are listed as CPUs are.
    let bits: Vec<u32> = bits.parse::<CpuSet>().ok().with_context(unknown)?.iter().filter(|&bit| bit < 64).collect();
    let largest = u64::MAX.unbounded_shr(64 - bits.len() as u32);
    ensure!(value <= largest, "{value:#x} is more than its largest value, {largest:#x}");
    for (index, bit) in bits.into_iter().enumerate() {
        *word = *word & !(1 << bit) | (value >> index & 1) << bit;
    }
    Ok(())
}
