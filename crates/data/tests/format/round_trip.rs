use std::fs::File;

use perfx_data::sample::{Branches, Head, Registers, Tail, write_sample};
use perfx_data::sideband::{Comm, FileIdentity, Inode, Ksymbol, Mmap, PROT_EXEC, Sideband, Switch, Task};
use perfx_data::{
    Attr, AttrFlags, BuildIdEntry, CpuMode, Ending, EventId, Group, Header, Moment, ReadFormat, Reader, RecordType,
    SampleType, features,
};
use perfx_testkit::{Scratch, seeded};
use proptest::prelude::*;

use crate::{Whole, header_of, samples_at, start, timed_attr};

/// A sample with exactly the fields of `attr`, made from `words`.
fn sample_of<'a>(attr: &Attr, id: u64, words: &'a [u64]) -> (Head, Tail<'a>) {
    let word = |field, at: usize| if attr.sample_type.intersects(field) { words[at] } else { 0 };
    let list = |field, count: usize| if attr.sample_type.contains(field) { &words[..count] } else { &[][..] };
    let bytes = |field, count| bytemuck::cast_slice::<u64, u8>(list(field, count));
    let registers = |field, count| Registers { abi: word(field, 0).min(2), values: list(field, count).into() };
    let some = words.len() - 12;
    let tid = |at| if attr.sample_type.contains(SampleType::TID) { words[at] as i32 } else { -1 };
    let head = Head {
        mode: CpuMode::User,
        id,
        ip: word(SampleType::IP, 1),
        pid: tid(2),
        tid: tid(3),
        time: word(SampleType::TIME, 4),
        addr: word(SampleType::ADDR, 5),
        stream_id: word(SampleType::STREAM_ID, 6),
        cpu: word(SampleType::CPU, 7) as u32,
        period: word(SampleType::PERIOD, 8),
    };
    let tail = Tail {
        read: list(SampleType::READ, 1).into(),
        callchain: list(SampleType::CALLCHAIN, some).into(),
        raw: bytes(SampleType::RAW, some + 1).get(4..).unwrap_or_default(),
        branches: Branches { entries: list(SampleType::BRANCH_STACK, some / 3 * 3).into(), ..Branches::default() },
        user_regs: registers(SampleType::REGS_USER, 3),
        user_stack: bytes(SampleType::STACK_USER, some),
        weight: word(SampleType::WEIGHT | SampleType::WEIGHT_STRUCT, 9),
        data_src: word(SampleType::DATA_SRC, 10),
        transaction: word(SampleType::TRANSACTION, 11),
        intr_regs: registers(SampleType::REGS_INTR, 2),
        phys_addr: word(SampleType::PHYS_ADDR, 1),
        cgroup: word(SampleType::CGROUP, 2),
        data_page_size: word(SampleType::DATA_PAGE_SIZE, 3),
        code_page_size: word(SampleType::CODE_PAGE_SIZE, 4),
        aux: bytes(SampleType::AUX, some),
    };
    (head, tail)
}

fn sidebands_of<'a>(words: &[u64], name: &'a [u8]) -> Vec<Sideband<'a>> {
    let (pid, tid) = (words[0] as i32, words[1] as i32);
    let task = Task { pid, parent_pid: tid, tid, parent_tid: pid, time: words[2] };
    let inode = Inode { major: 1, minor: 2, number: words[3], generation: words[4] };
    let (start, length, offset) = (words[5], words[6], words[7]);
    let mmap = Mmap { pid, tid, start, length, offset, protection: PROT_EXEC, path: name, ..Mmap::default() };
    vec![
        Sideband::Mmap(mmap),
        Sideband::Mmap(Mmap { identity: FileIdentity::Inode(inode), protection: 3, flags: 2, ..mmap }),
        Sideband::Mmap(Mmap { identity: FileIdentity::BuildId(&name[..name.len().min(20)]), ..mmap }),
        Sideband::Comm(Comm { pid, tid, name, exec: pid > 0 }),
        Sideband::Fork { task: task.clone(), already_ran: tid > 0 },
        Sideband::Exit(task),
        Sideband::Ksymbol(Ksymbol { start, length: 7, kind: 1, removed: pid > 0, name }),
        Sideband::Switch(Switch { out: true, preempted: pid > 0, other: (tid > 0).then_some((pid, tid)) }),
        Sideband::Cgroup { id: start, path: name },
        Sideband::Lost { id: 1, records: length },
        Sideband::LostSamples(offset),
    ]
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn what_is_written_is_read_back(
        sample_types in prop::collection::vec(0..1u64 << 25, 1..4),
        rows in prop::collection::vec(prop::collection::vec(1..u64::MAX, 12..60), 1..40),
        name in "[ -~é]{1,40}",
        as_pipe: bool,
        streamed: bool,
        zstd_level in prop::option::of(1..4),
    ) {
        let mut header = Header::default();
        for (index, &bits) in sample_types.iter().enumerate() {
            let sample_type = SampleType::from_bits_retain(bits) | SampleType::IDENTIFIER;
            let flags = AttrFlags::SAMPLE_ID_ALL;
            let attr = Attr { sample_type, flags, sample_regs_user: 0b1101, sample_regs_intr: 0b11, ..Attr::default() };
            header.add_event(attr, vec![10 + index as u64, 20 + index as u64], Some(format!("{name}{index}"))).unwrap();
        }
        header.groups.push(Group { name: name.clone(), leader: 0, members: sample_types.len() as u32 });
        header.build_ids.push(BuildIdEntry { mode: CpuMode::User, id: vec![7; 16], path: name.clone().into() });
        header.features.set(features::CMDLINE, &vec![name.clone(), String::new()]);

        let (mut records, mut samples, mut sidebands) = (Vec::new(), Vec::new(), Vec::new());
        for (index, words) in rows.iter().enumerate() {
            let event = EventId((index % sample_types.len()) as u16);
            let attr = header.event(event).attr();
            let (head, tail) = sample_of(attr, 20 + u64::from(event.0), words);
            write_sample(attr, &head, &tail, &mut records);
            samples.push((event, head, tail));
            for sideband in sidebands_of(words, name.as_bytes()) {
                sideband.write(attr, &head, &mut records);
                sidebands.push((event, head.time, sideband));
            }
        }
        let scratch = Scratch::default();
        let path = scratch.path("perf.data");
        let mut writer = start(&path, &header, as_pipe, zstd_level);
        records.chunks(1000).for_each(|piece| writer.write_records(piece).unwrap());
        writer.finish(&header).unwrap();

        let reader = if streamed { Reader::from_stream(File::open(&path).unwrap(), &path) } else { Reader::open(&path) };
        let read = Whole::read(reader).unwrap();
        prop_assert_eq!(read.summary.ending, Ending::Whole);
        for (ours, theirs) in header.events().iter().zip(read.header.events()) {
            prop_assert_eq!((&ours.name, ours.ids()), (&theirs.name, theirs.ids()));
            prop_assert_eq!(Attr { size: if as_pipe { 128 } else { 104 }, ..*ours.attr() }, *theirs.attr());
        }
        prop_assert_eq!((&header.groups, &header.build_ids), (&read.header.groups, &read.header.build_ids));
        prop_assert_eq!(header.features.get(features::CMDLINE), read.header.features.get(features::CMDLINE));
        prop_assert_eq!(samples, Vec::from_iter(read.samples().map(|s| (s.event, s.head(), s.tail().unwrap()))));
        let decoded = read.blocks().flat_map(|block| block.other_records()).filter_map(|(_, record)| {
            let sideband = Sideband::parse(record).unwrap()?;
            let (event, trailer) = read.header.trailer(record).unwrap();
            Some((event, trailer.time, sideband))
        });
        prop_assert_eq!(sidebands, Vec::from_iter(decoded));
    }
}

#[test]
fn a_round_settles_the_one_before_it() {
    let (scratch, header) = (Scratch::default(), header_of(timed_attr()));
    let path = scratch.path("perf.data");
    let mut writer = start(&path, &header, false, None);
    // Each round reaches back into the one before, and is large enough for a batch.
    for round in 0..4 {
        writer.write_records(&samples_at(round * 50_000..round * 50_000 + 60_000)).unwrap();
        writer.write_marker(RecordType::FINISHED_ROUND).unwrap();
    }
    writer.finish(&header).unwrap();

    let read = Whole::read(Reader::open(&path)).unwrap();
    let settled = Vec::from_iter(read.batches.iter().map(|batch| batch.settled));
    assert_eq!(settled, [Moment(59_999), Moment(109_999), Moment(159_999), Moment::END]);
}

#[test]
fn records_do_not_pile_up_when_time_jumps_back() {
    let (scratch, header) = (Scratch::default(), header_of(timed_attr()));
    let (path, round) = (scratch.path("perf.data"), samples_at(0..60_000));
    let mut writer = start(&path, &header, true, None);
    let rounds = (40 << 20) / round.len();
    for _ in 0..rounds {
        writer.write_records(&round).unwrap();
        writer.write_marker(RecordType::FINISHED_ROUND).unwrap();
    }
    writer.finish(&header).unwrap();

    let read = Whole::read(Reader::from_stream(File::open(&path).unwrap(), &path)).unwrap();
    let sizes = read.batches.iter().map(|batch| batch.blocks.iter().map(|block| block.bytes().len()).sum::<usize>());
    assert!(sizes.max().unwrap() < 20 << 20);
    assert_eq!(read.samples().count(), rounds * 60_000);
}

#[test]
fn group_readings_become_periods() {
    let sample_type = timed_attr().sample_type | SampleType::READ | SampleType::ID;
    let attr = Attr { sample_type, read_format: ReadFormat::GROUP | ReadFormat::ID, ..timed_attr() };
    let mut header = header_of(attr);
    header.add_event(attr, vec![2], None).unwrap();
    let mut records = Vec::new();
    for (leader, member) in [(100, 7), (200, 7), (350, 9)] {
        let readings = [2, leader, 1, member, 2];
        let tail = Tail { read: readings[..].into(), ..Tail::default() };
        write_sample(&attr, &Head { id: 1, ..Head::default() }, &tail, &mut records);
    }
    let scratch = Scratch::default();
    let mut writer = start(&scratch.path("perf.data"), &header, false, None);
    writer.write_records(&records).unwrap();
    writer.finish(&header).unwrap();

    let read = Whole::read(Reader::open(&scratch.path("perf.data"))).unwrap();
    let block = read.blocks().next().unwrap();
    let periods = block.records().map(|(offset, record)| {
        Vec::from_iter(block.periods(offset, &block.sample(record).unwrap()).map(|(event, period)| (event.0, period)))
    });
    assert_eq!(Vec::from_iter(periods), [vec![(0, 100), (1, 7)], vec![(0, 100)], vec![(0, 150), (1, 2)]]);
}

#[test]
fn a_directory_gives_the_records_of_all_its_files() {
    let (scratch, header) = (Scratch::default(), header_of(timed_attr()));
    for (name, time) in [("data.10", 3), ("data.2", 2), ("data.old", 9)] {
        scratch.write(&format!("folder/{name}"), samples_at([time]));
    }
    let mut writer = start(&scratch.path("folder/data"), &header, false, None);
    writer.write_records(&samples_at([1])).unwrap();
    writer.finish(&header).unwrap();
    assert_eq!(Whole::read(Reader::open(&scratch.path("folder"))).unwrap().times(), [1, 2, 3]);
}
