//! What sysfs says about the machine: its CPUs, PMUs and tracepoints.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::CpuSet;
use crate::event::{Pmu, Tracefs};

/// The machine, read on demand.
pub struct Machine {
    sysfs: PathBuf,
    pmus: OnceLock<Vec<Pmu>>,
    own_tracefs: OnceLock<Option<OwnedFd>>,
}

/// Where a CPU sits. What the machine does not tell is zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuPlace {
    /// Its NUMA node.
    pub node: u32,
    /// Its socket.
    pub socket: i32,
    /// Its die in the socket.
    pub die: i32,
    /// Its cluster of cores.
    pub cluster: i32,
    /// Its core.
    pub core: i32,
}

impl Machine {
    /// This machine. As in perf, `SYSFS_PATH` can name another tree than `/sys`.
    pub fn host() -> Self {
        Self::at(std::env::var_os("SYSFS_PATH").map_or("/sys".into(), PathBuf::from))
    }

    /// The machine that a sysfs tree describes.
    pub fn at(sysfs: PathBuf) -> Self {
        Self { sysfs, pmus: OnceLock::new(), own_tracefs: OnceLock::new() }
    }

    pub(crate) fn sysfs(&self, path: impl AsRef<Path>) -> PathBuf {
        self.sysfs.join(path)
    }

    pub(crate) fn cpu_folder(&self, cpu: u32) -> PathBuf {
        self.sysfs(format!("devices/system/cpu/cpu{cpu}"))
    }

    /// The CPUs that are running.
    pub fn online_cpus(&self) -> Result<CpuSet> {
        let path = self.sysfs("devices/system/cpu/online");
        read_line(&path).with_context(|| format!("cannot read {}; is sysfs mounted?", path.display()))?.parse()
    }

    /// Where a CPU sits.
    pub fn place(&self, cpu: u32) -> CpuPlace {
        let folder = self.cpu_folder(cpu);
        let id = |name: &str| read_value(folder.join("topology").join(name)).unwrap_or(0);
        CpuPlace {
            node: numbered_entries(&folder, "node").first().copied().unwrap_or(0),
            socket: id("physical_package_id"),
            die: id("die_id").max(0),
            cluster: id("cluster_id"),
            core: id("core_id"),
        }
    }

    /// The level and the lowest sharing CPU of a CPU's data cache at `level`, or else of its last.
    pub fn cache(&self, cpu: u32, level: Option<u32>) -> Option<(u32, u32)> {
        let caches =
            self.cache_folders(cpu).filter(|cache| read_line(cache.join("type")).as_deref() != Some("Instruction"));
        let caches = caches.filter_map(|cache| {
            Some((
                read_value(cache.join("level"))?,
                read_value::<CpuSet>(cache.join("shared_cpu_list"))?.iter().next()?,
            ))
        });
        caches.filter(|(found, _)| level.is_none_or(|level| level == *found)).max()
    }

    pub(crate) fn cache_folders(&self, cpu: u32) -> impl Iterator<Item = PathBuf> + use<> {
        let folder = self.cpu_folder(cpu).join("cache");
        numbered_entries::<u32>(&folder, "index").into_iter().map(move |index| folder.join(format!("index{index}")))
    }

    /// The PMUs, by name.
    pub(crate) fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| {
            let folder = self.sysfs("bus/event_source/devices");
            entries(&folder).into_iter().filter_map(|name| Pmu::read(folder.join(&name), name)).collect()
        })
    }

    /// The PMUs of the CPU's cores. A hybrid CPU has several.
    pub(crate) fn core_pmus(&self) -> Vec<&Pmu> {
        self.pmus().iter().filter(|pmu| pmu.is_core).collect()
    }

    pub(crate) fn tracefs(&self) -> Tracefs {
        let chosen = std::env::var_os("PERF_DEBUGFS_DIR").map(|debugfs| Path::new(&debugfs).join("tracing"));
        let usual = [self.sysfs("kernel/tracing"), self.sysfs("kernel/debug/tracing")];
        let mounted = || usual.iter().find(|folder| folder.join("events").exists()).cloned();
        Tracefs::at(chosen.or_else(mounted).or_else(|| self.own_tracefs()).unwrap_or_else(|| usual[0].clone()))
    }

    /// Where nobody has mounted tracefs, root gets a mount that is attached nowhere, and ends with this process.
    fn own_tracefs(&self) -> Option<PathBuf> {
        let mount = || {
            let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
            fsconfig_create(&context).ok()?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY).ok()
        };
        let root = self.own_tracefs.get_or_init(|| (self.sysfs == Path::new("/sys")).then(mount).flatten()).as_ref()?;
        Some(format!("/proc/self/fd/{}", root.as_raw_fd()).into())
    }
}

/// A small file's text, without the white space around it.
pub(crate) fn read_line(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).trim().to_owned())
}

pub(crate) fn read_value<T: std::str::FromStr>(path: impl AsRef<Path>) -> Option<T> {
    read_line(path)?.parse().ok()
}

/// One of the kernel's settings, such as `perf_event_paranoid`.
pub(crate) fn kernel_setting(name: &str) -> Option<i64> {
    read_value(Path::new("/proc/sys/kernel").join(name))
}

/// The names in a folder, sorted; none if it cannot be read.
pub(crate) fn entries(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_unstable();
    names
}

/// The numbers of the entries that are named `prefix` and a number, sorted.
pub(crate) fn numbered_entries<T: std::str::FromStr + Ord>(folder: impl AsRef<Path>, prefix: &str) -> Vec<T> {
    let mut numbers: Vec<T> =
        entries(folder).iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

/// What follows `key` and a colon, in a file such as `/proc/cpuinfo`.
pub(crate) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.trim_end() == key)
        .map(|(_, value)| value.trim())
}
