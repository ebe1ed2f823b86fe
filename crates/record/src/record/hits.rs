//! Finds, while recording, the files that samples land in, so that the samples need no second pass.
//!
//! This only chooses what is worth keeping, so it may err towards too much: a mapping is never taken back, and a
//! process is taken to have all the mappings that its ancestors ever had. Per sample it notes pages and nothing more.
//! Those are matched against the mappings that have no hit yet at the end of their round, and again at the end of the
//! next, since a mapping may come from another CPU's ring one round late.

use std::ops::Range;

use foldhash::HashMap;
use perfx_data::sample::context;
use perfx_data::sideband::{FileIdentity, Inode, Mmap, PROT_EXEC};
use perfx_data::{CpuMode, Sample};

use super::BuildIds;

const PAGE_SHIFT: u32 = 12;
const RECENT_PAGES: usize = 1 << 10;
/// Process ids are used again, so ancestry may run in a circle.
const MOST_ANCESTORS: usize = 32;
/// The process that the kernel's own mappings name.
const KERNEL: i32 = -1;
/// Stands for all the pages of a process. No address is so high.
const ANY_PAGE: u64 = u64::MAX;

/// A mapped file, as the recording names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub mode: CpuMode,
    pub path: Vec<u8>,
    pub build_id: Option<Vec<u8>>,
    pub inode: Option<Inode>,
}

/// A file that is to be kept, and the threads through which it may be found.
pub struct Hit {
    pub file: MappedFile,
    pub threads: [i32; 2],
}

struct Mapping {
    pages: Range<u64>,
    file: usize,
    tid: i32,
}

#[derive(Default)]
struct Process {
    parent: Option<i32>,
    /// Those whose file had no hit when they were last looked at.
    mappings: Vec<Mapping>,
}

#[derive(Default)]
pub struct Hits {
    policy: BuildIds,
    indexes: HashMap<MappedFile, usize>,
    /// `None` once a file has been hit.
    waiting: Vec<Option<MappedFile>>,
    found: Vec<Hit>,
    processes: HashMap<i32, Process>,
    /// The process and page of each address in this round, less most repeats.
    pages: Vec<(i32, u64)>,
    last_round: Vec<(i32, u64)>,
    recent: Vec<Option<(i32, u64)>>,
}

impl Hits {
    pub fn new(policy: BuildIds) -> Self {
        Self { policy, recent: vec![None; RECENT_PAGES], ..Self::default() }
    }

    pub fn add_mapping(&mut self, mapping: &Mmap) {
        let is_file = mapping.path.starts_with(b"/") && mapping.path != b"//anon";
        let has_code = mapping.mode == CpuMode::Kernel || is_file && mapping.protection & PROT_EXEC != 0;
        if self.policy == BuildIds::None || !has_code && mapping.path != b"[vdso]" {
            return;
        }
        let (build_id, inode) = match mapping.identity {
            FileIdentity::BuildId(id) => (Some(id.to_vec()), None),
            FileIdentity::Inode(inode) => (None, Some(inode)),
            FileIdentity::None => (None, None),
        };
        let file = MappedFile { mode: mapping.mode, path: mapping.path.to_vec(), build_id, inode };
        let index = *self.indexes.entry(file).or_insert_with_key(|file| {
            self.waiting.push(Some(file.clone()));
            self.waiting.len() - 1
        });
        // Every header lists the vdso, and nothing but the cache can have it once the kernel has changed.
        if self.policy == BuildIds::All || mapping.path == b"[vdso]" {
            self.found.extend(self.waiting[index].take().map(|file| Hit { file, threads: [mapping.tid, mapping.pid] }));
        } else if self.waiting[index].is_some() {
            let pages =
                mapping.start >> PAGE_SHIFT..mapping.start.saturating_add(mapping.length).div_ceil(1 << PAGE_SHIFT);
            self.processes.entry(mapping.pid).or_default().mappings.push(Mapping {
                pages,
                file: index,
                tid: mapping.tid,
            });
        }
    }

    pub fn add_fork(&mut self, pid: i32, parent: i32) {
        if pid != parent && self.policy == BuildIds::Hit {
            self.processes.entry(pid).or_default().parent = Some(parent);
        }
    }

    pub fn add_sample(&mut self, sample: &Sample) {
        if self.policy != BuildIds::Hit {
            return;
        }
        let (pid, _) = sample.pid_tid();
        let owner = |mode| if mode == CpuMode::Kernel { KERNEL } else { pid };
        let mut process = owner(sample.record.mode());
        self.add_page(process, sample.ip().unwrap_or(0) >> PAGE_SHIFT);
        for address in sample.callchain().unwrap_or_default().iter() {
            match address {
                context::LOWEST.. => process = owner(context::mode(address)),
                _ => self.add_page(process, address >> PAGE_SHIFT),
            }
        }
        // Unwinding, branches and data addresses may lead into any of the process's files.
        let attr = sample.attr;
        if attr.has_stack_copies() || !attr.branch_sample_type.is_empty() || sample.addr().is_some() {
            self.add_page(pid, ANY_PAGE);
        }
    }

    #[inline]
    fn add_page(&mut self, pid: i32, page: u64) {
        if self.recent[(page as usize ^ pid as usize) % RECENT_PAGES].replace((pid, page)) != Some((pid, page)) {
            self.pages.push((pid, page));
        }
    }

    /// Hands over each file that has now been hit for the first time.
    pub fn end_round(&mut self, keep: impl FnMut(Hit)) {
        let mut both = [&self.pages[..], &self.last_round].concat();
        both.sort_unstable();
        for pages in both.chunk_by(|a, b| a.0 == b.0) {
            self.match_pages(pages);
        }
        self.last_round = std::mem::take(&mut self.pages);
        self.recent.fill(None);
        self.found.drain(..).for_each(keep);
    }

    /// `pages` are those of one process, sorted.
    fn match_pages(&mut self, pages: &[(i32, u64)]) {
        let (pid, highest) = pages[pages.len() - 1];
        let is_hit = |range: &Range<u64>| {
            let first = pages.get(pages.partition_point(|&(_, page)| page < range.start));
            highest == ANY_PAGE || first.is_some_and(|(_, page)| range.contains(page))
        };
        let mut next = Some(pid);
        for _ in 0..MOST_ANCESTORS {
            let Some(process) = next.and_then(|pid| self.processes.get_mut(&pid)) else { break };
            process.mappings.retain(|mapping| {
                let hit = self.waiting[mapping.file].take_if(|_| is_hit(&mapping.pages));
                self.found.extend(hit.map(|file| Hit { file, threads: [pid, mapping.tid] }));
                self.waiting[mapping.file].is_some()
            });
            next = process.parent;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping(pid: i32, start: u64, path: &str) -> Mmap<'_> {
        Mmap { pid, start, length: 0x2000, protection: PROT_EXEC, path: path.as_bytes(), ..Mmap::default() }
    }

    fn round(hits: &mut Hits) -> Vec<String> {
        let mut paths = Vec::new();
        hits.end_round(|hit| paths.push(String::from_utf8(hit.file.path).unwrap()));
        paths
    }

    #[test]
    fn the_vdso_is_kept_without_a_sample() {
        let mut hits = Hits::new(BuildIds::Hit);
        hits.add_mapping(&mapping(1, 0x10000, "[vdso]"));
        assert_eq!(round(&mut hits), ["[vdso]"]);
    }

    #[test]
    fn a_file_is_hit_once_through_a_fork_or_a_late_mapping() {
        let mut hits = Hits::new(BuildIds::Hit);
        hits.add_mapping(&mapping(1, 0x10000, "/parent"));
        hits.add_mapping(&mapping(1, 0x20000, "/unused"));
        hits.add_mapping(&mapping(3, 0x10000, "/stranger"));
        hits.add_fork(2, 1);
        hits.add_page(2, 0x11);
        hits.add_page(2, 0x30);
        assert_eq!(round(&mut hits), ["/parent"]);
        hits.add_mapping(&mapping(2, 0x30000, "/late"));
        hits.add_page(1, 0x10);
        assert_eq!(round(&mut hits), ["/late"]);
    }
}
