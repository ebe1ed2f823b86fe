//! The kernel's tracepoints, and their formats as a recording stores them.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use perfx_data::tracepoint::TracingData;

use super::matches_glob;
use crate::machine::{entries, read_value};

pub struct Tracefs {
    root: PathBuf,
}

impl Tracefs {
    pub fn at(root: PathBuf) -> Self {
        Self { root }
    }

    /// The name and id of each tracepoint that matches two patterns.
    pub fn find(&self, system: &str, name: &str) -> Result<Vec<(String, u64)>> {
        let (events, root) = (self.root.join("events"), self.root.display());
        match std::fs::read_dir(&events).err().map(|error| error.kind()) {
            None => {}
            Some(ErrorKind::PermissionDenied) => bail!(
                "tracepoints need permission to read {root}; run as root, or have it mounted for a group of yours \
                 (`mount -o remount,mode=750,gid=GROUP {root}`)"
            ),
            Some(_) => bail!("tracepoints need tracefs; mount it with `mount -t tracefs nodev {root}`"),
        }
        let mut found = Vec::new();
        for system in entries(&events).into_iter().filter(|known| matches_glob(system, known)) {
            for name in entries(events.join(&system)).into_iter().filter(|known| matches_glob(name, known)) {
                let id = events.join(&system).join(&name).join("id");
                match read_value(&id) {
                    Some(id) => found.push((format!("{system}:{name}"), id)),
                    None if id.exists() => bail!("tracepoints need permission to read {}; run as root", id.display()),
                    None => {}
                }
            }
        }
        Ok(found)
    }

    /// The `TRACING_DATA` feature for some tracepoints.
    pub fn tracing_data(&self, ids: &[u64], names: &[&str]) -> Result<Vec<u8>> {
        let mut systems: BTreeMap<String, Vec<Vec<u8>>> = BTreeMap::new();
        for name in self.names_of(ids, names)? {
            let (system, event) = name.split_once(':').unwrap_or_default();
            systems.entry(system.into()).or_default().push(self.read(&format!("events/{system}/{event}/format"))?);
        }
        let data = TracingData {
            order: Default::default(),
            long_size: size_of::<libc::c_long>() as u8,
            page_size: rustix::param::page_size() as u32,
            ring_files: [self.read("events/header_page")?, self.read("events/header_event")?],
            formats: systems,
            strings: self.read("printk_formats").unwrap_or_default(),
        };
        Ok(data.to_bytes())
    }

    /// The true names of tracepoints. The names that the user sees are tried first, as reading every id is slow.
    fn names_of(&self, ids: &[u64], shown: &[&str]) -> Result<Vec<String>> {
        let id_of = |name: &str| read_value(self.root.join("events").join(name.replacen(':', "/", 1)).join("id"));
        let mut known: BTreeMap<u64, String> =
            shown.iter().filter_map(|&name| Some((id_of(name)?, name.into()))).collect();
        if !ids.iter().all(|id| known.contains_key(id)) {
            known = self.find("*", "*")?.into_iter().map(|(name, id)| (id, name)).collect();
        }
        Ok(ids.iter().filter_map(|id| known.remove(id)).collect())
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.root.join(name);
        // Some of these files end after the first read, however short, and `fs::read` starts with 32 bytes.
        let mut content = Vec::with_capacity(64 << 10);
        let read = std::fs::File::open(&path).and_then(|mut file| file.read_to_end(&mut content));
        read.map(|_| content).with_context(|| format!("cannot read {}", path.display()))
    }
}
