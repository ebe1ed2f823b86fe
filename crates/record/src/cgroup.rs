//! The folders that stand for cgroups.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::machine::read_line;

/// Where the hierarchy with the `perf_event` controller is mounted: one of version 1 has it, or else version 2.
pub fn cgroup_root() -> Option<String> {
    let mounts = read_line("/proc/mounts")?;
    let mounts: Vec<Vec<_>> =
        mounts.lines().map(|line| line.split(' ').collect()).filter(|fields: &Vec<_>| fields.len() > 3).collect();
    let old =
        mounts.iter().find(|fields| fields[2] == "cgroup" && fields[3].split(',').any(|option| option == "perf_event"));
    old.or_else(|| mounts.iter().find(|fields| fields[2] == "cgroup2")).map(|fields| fields[1].replace("\\040", " "))
}

pub fn open_cgroup(name: &str) -> Result<File> {
    let root = cgroup_root().context("no cgroup file system with the perf_event controller is mounted")?;
    let path = Path::new(&root).join(name.strip_prefix(&root).unwrap_or(name).trim_start_matches('/'));
    ensure!(path.is_dir(), "there is no cgroup `{name}` in {root}");
    File::open(&path).with_context(|| format!("cannot open the cgroup {}", path.display()))
}
