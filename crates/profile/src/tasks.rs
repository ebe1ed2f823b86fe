//! Every thread of a recording, with its parent and what its process had mapped in the end.
//!
//! The [`Timeline`](crate::Timeline) forgets what no sample can need, so this reads the same records for itself.

use std::sync::Arc;

use foldhash::HashMap;
use perfx_binary::BuildId;
use perfx_data::sideband::{Comm, FileIdentity, Mmap, Sideband};
use perfx_data::{Block, CpuMode, Error, Header, Moment, Reader, Record, RecordType, Summary};

use crate::FileId;
use crate::timeline::{Mapping, Mappings};

/// One thread.
pub struct Task {
    /// Its process.
    pub pid: i32,
    /// Its id.
    pub tid: i32,
    /// The thread that started it, or -1 if that was not recorded.
    pub parent_tid: i32,
    /// Its last name, if it had one.
    pub name: Option<String>,
    /// The index of that parent, which is always a lower one.
    parent: Option<usize>,
    /// An index in [`Tasks::spaces`].
    space: usize,
    life: Life,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Running,
    Ended,
    /// It started while the recorder was listing threads, and so was announced a second time.
    Duplicate,
}

/// What is left of one mapping.
#[derive(Clone)]
pub struct Region {
    /// Its addresses.
    pub addresses: std::ops::Range<u64>,
    /// The file offset at its start.
    pub offset: u64,
    /// As mmap(2) takes it.
    pub protection: u32,
    /// As mmap(2) takes them.
    pub flags: u32,
    /// The build of its file, if that is known.
    pub build_id: Option<BuildId>,
    /// Its file, or a name such as `//anon`.
    pub path: Arc<[u8]>,
}

/// The threads of a recording.
#[derive(Default)]
pub struct Tasks {
    tasks: Vec<Task>,
    /// By thread id, the last task that had it.
    current: HashMap<i32, usize>,
    /// A mapping's file is an index in `regions`.
    spaces: Vec<Mappings>,
    regions: Vec<Region>,
}

impl Tasks {
    /// Reads a whole recording. Mappings are left out unless `with_mappings` asks for them.
    pub fn read(reader: Reader, with_mappings: bool) -> Result<(Self, Summary), Error> {
        use RecordType as Type;
        let is_wanted = |record: &Record| match record.kind {
            Type::MMAP | Type::MMAP2 => with_mappings,
            kind => matches!(kind, Type::COMM | Type::FORK | Type::EXIT),
        };
        let (mut tasks, mut header) = (Self::default(), reader.header().clone());
        tasks.apply(Sideband::Comm(Comm { pid: 0, tid: 0, name: b"swapper", exec: false }));
        let mut pending = Vec::<(Moment, Arc<Block>, u32)>::new();
        let summary = reader.for_each_batch(|batch| {
            for block in &batch.blocks {
                for (offset, record) in block.other_records().filter(|(_, record)| is_wanted(record)) {
                    pending.push((block.trailer(offset, record)?.0, block.clone(), offset));
                }
            }
            pending.sort_by_key(|&(moment, ..)| moment);
            for (_, block, offset) in pending.extract_if(.., |(moment, ..)| *moment <= batch.settled) {
                let sideband = block.record_at(offset).map_or(Ok(None), Sideband::parse);
                sideband.map_err(|cause| block.damaged(offset, cause))?.into_iter().for_each(|it| tasks.apply(it));
            }
            header = batch.header;
            Ok::<(), Error>(())
        })?;
        tasks.learn_build_ids(&header);
        Ok((tasks, summary))
    }

    /// Each thread with its depth, followed by those that it started. Only the idle task has depth 0.
    pub fn tree(&self) -> Vec<(usize, &Task)> {
        let mut children = vec![Vec::new(); self.tasks.len()];
        for (index, task) in self.tasks.iter().enumerate().skip(1) {
            children[task.parent.unwrap_or(0)].push((task.tid, index));
        }
        let (mut tree, mut to_visit) = (Vec::new(), vec![(0, 0)]);
        while let Some((depth, index)) = to_visit.pop() {
            let task = &self.tasks[index];
            tree.extend((task.life != Life::Duplicate || !children[index].is_empty()).then_some((depth, task)));
            children[index].sort_unstable();
            to_visit.extend(children[index].iter().rev().map(|&(_, child)| (depth + 1, child)));
        }
        tree
    }

    /// What a thread's process had mapped, by address.
    pub fn regions(&self, task: &Task) -> impl Iterator<Item = Region> {
        self.spaces[task.space].iter().map(|&Mapping { start, end, offset, file, .. }| Region {
            addresses: start..end,
            offset,
            ..self.regions[file.0 as usize].clone()
        })
    }

    fn apply(&mut self, sideband: Sideband) {
        match sideband {
            Sideband::Comm(Comm { pid, tid, name, exec }) => {
                let index = self.find(pid, tid);
                self.tasks[index].name = Some(String::from_utf8_lossy(name).into());
                if exec {
                    self.spaces[self.tasks[index].space] = Mappings::default();
                }
            }
            Sideband::Fork { task, already_ran } if task.tid != task.parent_tid => {
                let parent = (task.parent_tid >= 0).then(|| self.find(task.parent_pid, task.parent_tid));
                let name = parent.and_then(|parent| self.tasks[parent].name.clone());
                let inherited = parent.filter(|_| !already_ran).map(|parent| self.tasks[parent].space);
                let space = self.space_for(task.pid, task.tid, inherited);
                self.end(task.tid, Life::Duplicate);
                let (pid, tid, parent_tid, life) = (task.pid, task.tid, task.parent_tid, Life::Running);
                self.add(Task { pid, tid, parent_tid, name, parent, space, life });
            }
            Sideband::Exit(task) => self.end(task.tid, Life::Ended),
            Sideband::Mmap(mmap) if !matches!(mmap.mode, CpuMode::Kernel | CpuMode::GuestKernel) => self.map(&mmap),
            _ => {}
        }
    }

    fn map(&mut self, &Mmap { pid, tid, start, length, offset, identity, protection, flags, path, .. }: &Mmap) {
        let (end, file) = (start.saturating_add(length), FileId(self.regions.len() as u32));
        let build_id = if let FileIdentity::BuildId(id) = identity { BuildId::new(id) } else { None };
        self.regions.push(Region { addresses: start..end, offset, protection, flags, build_id, path: path.into() });
        let task = self.find(pid, tid);
        self.spaces[self.tasks[task].space].insert(Mapping { start, end, offset, file, ..Mapping::default() });
    }

    /// The index of the thread with these ids, which may be the first that is heard of it.
    fn find(&mut self, pid: i32, tid: i32) -> usize {
        self.current.get(&tid).copied().unwrap_or_else(|| {
            let space = self.space_for(pid, tid, None);
            self.add(Task { pid, tid, parent_tid: -1, name: None, parent: None, space, life: Life::Running })
        })
    }

    /// A thread shares its process's space. A process starts with a copy of `inherited`.
    fn space_for(&mut self, pid: i32, tid: i32, inherited: Option<usize>) -> usize {
        if pid != tid {
            let first_thread = self.find(pid, pid);
            return self.tasks[first_thread].space;
        }
        self.spaces.push(inherited.map(|space| self.spaces[space].clone()).unwrap_or_default());
        self.spaces.len() - 1
    }

    fn end(&mut self, tid: i32, how: Life) {
        if let Some(&index) = self.current.get(&tid).filter(|&&index| self.tasks[index].life == Life::Running) {
            self.tasks[index].life = how;
        }
    }

    fn add(&mut self, task: Task) -> usize {
        self.current.insert(task.tid, self.tasks.len());
        self.tasks.push(task);
        self.tasks.len() - 1
    }

    fn learn_build_ids(&mut self, header: &Header) {
        let listed = HashMap::from_iter(header.build_ids.iter().map(|entry| (&entry.path[..], &entry.id)));
        for region in self.regions.iter_mut().filter(|region| region.build_id.is_none()) {
            region.build_id = listed.get(&*region.path).and_then(|id| BuildId::new(id));
        }
    }
}
