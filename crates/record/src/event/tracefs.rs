//! The kernel's tracepoints, and their formats as a recording stores them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use perfx_data::wire::Wire;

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

    /// The `TRACING_DATA` feature for some tracepoints, in the layout of trace-cmd.dat.v6(5).
    pub fn tracing_data(&self, ids: &[u64], names: &[&str]) -> Result<Vec<u8>> {
        let mut systems: BTreeMap<String, Vec<Vec<u8>>> = BTreeMap::new();
        for name in self.names_of(ids, names)? {
            let (system, event) = name.split_once(':').unwrap_or_default();
            systems.entry(system.into()).or_default().push(self.read(&format!("events/{system}/{event}/format"))?);
        }
        let mut out = b"\x17\x08\x44tracing0.6\0".to_vec();
        out.extend([u8::from(cfg!(target_endian = "big")), size_of::<libc::c_long>() as u8]);
        (rustix::param::page_size() as u32).write(&mut out);
        for name in ["header_page", "header_event"] {
            out.extend(name.bytes().chain([0]));
            write_file(&self.read(&format!("events/{name}"))?, &mut out);
        }
        write_files(&systems.remove("ftrace").unwrap_or_default(), &mut out);
        (systems.len() as u32).write(&mut out);
        for (system, formats) in &systems {
            out.extend(system.bytes().chain([0]));
            write_files(formats, &mut out);
        }
        // The kernel's symbols are left to the build-id cache, and the names of threads to their own records.
        let strings = self.read("printk_formats").unwrap_or_default();
        [0, strings.len() as u32].iter().for_each(|size| size.write(&mut out));
        out.extend(strings);
        write_file(&[], &mut out);
        Ok(out)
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
        std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}

fn write_file(content: &[u8], out: &mut Vec<u8>) {
    (content.len() as u64).write(out);
    out.extend(content);
}

fn write_files(contents: &[Vec<u8>], out: &mut Vec<u8>) {
    (contents.len() as u32).write(out);
    contents.iter().for_each(|content| write_file(content, out));
}
