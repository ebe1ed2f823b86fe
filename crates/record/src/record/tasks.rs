//! Makes up the records that the kernel would have written for what is already there: its own code, threads, their
//! mappings, and cgroups. They carry the time zero, so they come before all others.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use perfx_binary::Locator;
use perfx_data::sample::Head;
use perfx_data::sideband::{Comm, FileIdentity, Inode, Mmap, PROT_EXEC, Sideband, Task};
use perfx_data::{AttrFlags, CpuMode, Header};

use super::Recording;
use super::hits::MappedFile;
use super::keeper::build_id_of;
use super::kernel::kernel_code;
use crate::cgroup::cgroup_root;
use crate::target::parent_of;
use crate::{Scope, Thread};

/// The kernel cuts paths at `PATH_MAX`, but `/proc` need not.
const LONGEST_PATH: usize = 4096;

pub struct Tasks<'a> {
    recording: &'a Recording,
    scope: Scope,
    /// The flags of all events, which say what the kernel reports from now on.
    tracking: AttrFlags,
    locator: &'a Locator,
}

/// The records so far.
struct Records<'a> {
    header: &'a Header,
    bytes: Vec<u8>,
    build_ids: HashMap<MappedFile, Option<Vec<u8>>>,
}

impl Records<'_> {
    /// Readers take a record with the id zero for one of the first event's.
    fn add(&mut self, record: &Sideband) {
        record.write(self.header.events()[0].attr(), &Head::default(), &mut self.bytes);
    }
}

impl<'a> Tasks<'a> {
    pub fn new(recording: &'a Recording, scope: Scope, header: &Header, locator: &'a Locator) -> Self {
        Self { recording, scope, tracking: header.events().iter().map(|event| event.attr().flags).collect(), locator }
    }

    /// The records that a file must start with. `is_first` is false for the later files of one recording.
    pub fn describe(&self, header: &Header, is_first: bool) -> Vec<u8> {
        let mut records = Records { header, bytes: Vec::new(), build_ids: HashMap::default() };
        self.add_kernel(&mut records);
        let synthesis = self.recording.synthesis;
        match self.scope {
            // Sampling starts a moment before the kernel gives the process its new name.
            Scope::Workload(pid) if is_first => {
                records.add(&Sideband::Comm(Comm { pid, tid: pid, name: b"perf-exec", exec: false }))
            }
            _ if synthesis.tasks || synthesis.mappings => {
                let threads = self.recording.target.threads_with_children(self.scope, !is_first);
                threads.chunk_by(|a, b| a.pid == b.pid).for_each(|threads| self.add_process(threads, &mut records));
            }
            _ => {}
        }
        if let Some(root) = (synthesis.cgroups && self.tracking.contains(AttrFlags::CGROUP)).then(cgroup_root).flatten()
        {
            add_cgroups(Path::new(&root), &mut records);
        }
        records.bytes
    }

    fn add_kernel(&self, records: &mut Records) {
        for code in kernel_code(self.locator) {
            let build_id = code.build_id.as_ref().filter(|_| self.tracking.contains(AttrFlags::BUILD_ID));
            records.add(&Sideband::Mmap(Mmap {
                mode: CpuMode::Kernel,
                pid: -1,
                start: code.start,
                length: code.length,
                offset: code.offset,
                identity: build_id.map_or(FileIdentity::None, |id| FileIdentity::BuildId(id.as_bytes())),
                protection: PROT_EXEC,
                path: code.name.as_bytes(),
                ..Mmap::default()
            }));
        }
    }

    fn add_process(&self, threads: &[Thread], records: &mut Records) {
        let pid = threads[0].pid;
        // Readers look for a process's mappings at its first thread, even if that is not the one that is sampled.
        let first = Some(Thread { pid, tid: pid }).filter(|first| *first != threads[0]);
        for thread in first.iter().chain(threads) {
            let Some(name) = thread.name() else { continue };
            let parent = if thread.tid == pid { parent_of(pid).unwrap_or(0) } else { pid };
            let task = Task { pid, parent_pid: parent, tid: thread.tid, parent_tid: parent, time: 0 };
            records.add(&Sideband::Fork { task, already_ran: true });
            records.add(&Sideband::Comm(Comm { pid, tid: thread.tid, name: &name, exec: false }));
        }
        // A thread that has ended, as the first may have, shows no mappings.
        let maps_of = |thread: &Thread| {
            Some((thread.tid, std::fs::read(thread.file("maps")).ok().filter(|maps| !maps.is_empty())?))
        };
        let Some((tid, maps)) = threads.iter().filter(|_| self.recording.synthesis.mappings).find_map(maps_of) else {
            return;
        };
        for mapping in maps.split(|&byte| byte == b'\n').filter_map(parse_mapping) {
            if mapping.protection & PROT_EXEC != 0 || self.tracking.contains(AttrFlags::MMAP_DATA) {
                self.add_mapping(Mmap { pid, tid, ..mapping }, records);
            }
        }
    }

    fn add_mapping(&self, mapping: Mmap, records: &mut Records) {
        // Only code is opened: a data mapping may be of a device, or on a server that is down.
        let wants_id = mapping.protection & PROT_EXEC != 0 && self.tracking.contains(AttrFlags::BUILD_ID);
        let build_id = match mapping.identity {
            FileIdentity::Inode(inode) if inode.number != 0 && wants_id => {
                let file =
                    MappedFile { mode: mapping.mode, path: mapping.path.into(), build_id: None, inode: Some(inode) };
                records
                    .build_ids
                    .entry(file)
                    .or_insert_with_key(|file| build_id_of(self.locator, file, mapping.tid))
                    .clone()
            }
            _ => None,
        };
        let identity = build_id.as_deref().map_or(mapping.identity, FileIdentity::BuildId);
        records.add(&Sideband::Mmap(Mmap { identity, ..mapping }));
    }
}

/// Reads a line of `/proc/PID/maps`: `start-end permissions offset major:minor inode   path`.
fn parse_mapping(line: &[u8]) -> Option<Mmap<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || std::str::from_utf8(fields.next()?).ok();
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let ((start, end), permissions, offset) = (text()?.split_once('-')?, text()?, hex(text()?)?);
    let ((major, minor), number) = (text()?.split_once(':')?, text()?.parse().ok()?);
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    let protections = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)];
    let start = hex(start)?;
    // The kernel reports memory that has a name from prctl(2) as it does any other without a file.
    let is_anonymous = path.is_empty() || path.starts_with(b"[anon:");
    Some(Mmap {
        mode: CpuMode::User,
        start,
        length: hex(end)?.checked_sub(start)?,
        offset: if is_anonymous { start } else { offset },
        identity: FileIdentity::Inode(Inode {
            major: hex(major)? as u32,
            minor: hex(minor)? as u32,
            number,
            generation: 0,
        }),
        protection: protections
            .iter()
            .filter(|(letter, _)| permissions.contains(*letter))
            .map(|&(_, bit)| bit as u32)
            .sum(),
        flags: if permissions.ends_with('s') { libc::MAP_SHARED } else { libc::MAP_PRIVATE } as u32,
        path: if is_anonymous { b"//anon" } else { &path[..path.len().min(LONGEST_PATH)] },
        ..Mmap::default()
    })
}

/// A cgroup's id is the inode of its folder.
fn add_cgroups(root: &Path, records: &mut Records) {
    let mut pending = vec![PathBuf::new()];
    while let Some(name) = pending.pop() {
        let Ok(folder) = root.join(&name).metadata() else { continue };
        records.add(&Sideband::Cgroup { id: folder.ino(), path: Path::new("/").join(&name).as_os_str().as_bytes() });
        let children = std::fs::read_dir(root.join(&name)).into_iter().flatten().flatten();
        let folders = children.filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(folders.map(|child| name.join(child.file_name())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let mapping = parse_mapping(b"1000-3000 r-xp 00002000 fe:01 77          /a b/\xe9 (deleted)").unwrap();
        assert_eq!((mapping.start, mapping.length, mapping.offset, mapping.protection), (0x1000, 0x2000, 0x2000, 5));
        assert_eq!(mapping.identity, FileIdentity::Inode(Inode { major: 254, minor: 1, number: 77, generation: 0 }));
        assert_eq!(mapping.path, b"/a b/\xe9 (deleted)");
        assert_eq!(parse_mapping(b"1000-3000 rwxp 00000000 00:00 0 ").unwrap().path, b"//anon");
    }
}
