//! The records other than samples, as `--show-mmap-events` and its like print them.

use perfx_data::sideband::{FileIdentity, Mmap, PROT_EXEC, Sideband, Switch};
use perfx_data::{Malformed, Record, RecordType};

use crate::text::{Text, escape};

fn name(bytes: &[u8]) -> String {
    escape(&String::from_utf8_lossy(bytes)).into_owned()
}

/// As `%#x` has it, which gives zero no prefix.
pub fn write_hex(value: u64, out: &mut Vec<u8>) -> &mut Vec<u8> {
    if value == 0 { out.text("0") } else { out.hex(value) }
}

fn hex(value: u64) -> String {
    String::from_utf8_lossy(write_hex(value, &mut Vec::new())).into()
}

/// Appends a record's type and fields.
pub fn describe(record: Record, out: &mut Vec<u8>) {
    out.text("PERF_RECORD_").text(record.kind.name().unwrap_or("UNKNOWN"));
    match Sideband::parse(record).ok().flatten() {
        Some(Sideband::Mmap(mmap)) => describe_mapping(&mmap, out),
        Some(Sideband::Comm(comm)) => {
            let exec = if comm.exec { " exec" } else { "" };
            out.format(format_args!("{exec}: {}:{}/{}", name(comm.name), comm.pid, comm.tid))
        }
        Some(Sideband::Fork { task, .. } | Sideband::Exit(task)) => {
            out.format(format_args!("({}:{}):({}:{})", task.pid, task.tid, task.parent_pid, task.parent_tid))
        }
        Some(Sideband::Switch(switch)) => describe_switch(switch, out),
        Some(Sideband::Lost { records, .. }) => out.format(format_args!(" lost {records}")),
        Some(Sideband::LostSamples(count)) => out.format(format_args!(": lost samples :{count}")),
        Some(Sideband::Cgroup { id, path }) => out.format(format_args!(" cgroup: {id} {}", name(path))),
        Some(Sideband::Ksymbol(symbol)) => {
            out.format(format_args!(" addr {:x} len {} type {}", symbol.start, symbol.length, symbol.kind));
            out.format(format_args!(" flags {:#x} name {}", u8::from(symbol.removed), name(symbol.name)))
        }
        _ => match describe_rare(record, out) {
            Ok(()) => out,
            Err(cause) => out.format(format_args!(" ({cause})")),
        },
    };
}

/// The records that nothing else decodes, as perf_event_open(2) lays them out.
fn describe_rare(record: Record, out: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut fields = record.fields();
    match record.kind {
        RecordType::NAMESPACES => {
            const NAMES: [&str; 7] = ["net", "uts", "ipc", "pid", "user", "mnt", "cgroup"];
            let (pid, tid, count) = (fields.i32()?, fields.i32()?, fields.u64()?);
            out.format(format_args!(" {pid}/{tid} - nr_namespaces: {count}\n\t\t["));
            for index in 0..count as usize {
                out.text(if index == 0 {
                    ""
                } else if index % 4 == 0 {
                    ", \n\t\t "
                } else {
                    ", "
                });
                let name = NAMES.get(index).unwrap_or(&"UNKNOWN");
                out.format(format_args!("{index}/{name}: {}/{}", fields.u64()?, hex(fields.u64()?)));
            }
            out.text("]")
        }
        RecordType::BPF_EVENT => {
            out.format(format_args!(" type {}, flags {}, id {}", fields.u16()?, fields.u16()?, fields.u32()?))
        }
        RecordType::TEXT_POKE => {
            let (address, old, new) = (fields.u64()?, fields.u16()?, fields.u16()?);
            out.format(format_args!(" {address:x}  old len {old} new len {new}"));
            for (title, length) in [("Old", old), ("New", new)] {
                for row in fields.bytes(length.into())?.chunks(16) {
                    out.format(format_args!("\n            {title} bytes:"));
                    row.iter().for_each(|byte| _ = out.format(format_args!(" {byte:02x}")));
                }
            }
            out
        }
        RecordType::AUX => out.format(format_args!(
            " offset: {} size: {} flags: {}",
            hex(fields.u64()?),
            hex(fields.u64()?),
            hex(fields.u64()?)
        )),
        RecordType::ITRACE_START => out.format(format_args!(" pid: {} tid: {}", fields.i32()?, fields.i32()?)),
        RecordType::ID_INDEX => {
            let count = fields.u64()?;
            out.format(format_args!(" nr: {count}"));
            for _ in 0..count {
                let [id, index, cpu, tid] =
                    [fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?].map(|word| word as i64);
                out.format(format_args!("\n ... id: {id}  idx: {index}  cpu: {cpu}  tid: {tid}"));
            }
            out
        }
        _ => out,
    };
    Ok(())
}

fn describe_mapping<'o>(mmap: &Mmap, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
    const MAP_SHARED: u32 = 1;
    let Mmap { pid, tid, start, length, offset, protection, .. } = *mmap;
    out.format(format_args!(" {pid}/{tid}: [{}({}) @ {}", hex(start), hex(length), hex(offset)));
    match mmap.identity {
        FileIdentity::None => {
            return out.text(if protection & PROT_EXEC == 0 { "]: r " } else { "]: x " }).text(&name(mmap.path));
        }
        FileIdentity::Inode(at) => {
            out.format(format_args!(" {:02x}:{:02x} {} {}]: ", at.major, at.minor, at.number, at.generation))
        }
        FileIdentity::BuildId(id) => {
            out.text(" <").text(&String::from_iter(id.iter().map(|b| format!("{b:02x}")))).text(">]: ")
        }
    };
    out.extend(
        [(1, b'r'), (2, b'w'), (PROT_EXEC, b'x')]
            .map(|(bit, letter)| if protection & bit == 0 { b'-' } else { letter }),
    );
    out.text(if mmap.flags & MAP_SHARED == 0 { "p " } else { "s " }).text(&name(mmap.path))
}

fn describe_switch(switch: Switch, out: &mut Vec<u8>) -> &mut Vec<u8> {
    let (direction, other) = match (switch.out, switch.preempted) {
        (false, _) => ("IN", "prev"),
        (true, false) => ("OUT", "next"),
        (true, true) => ("OUT preempt", "next"),
    };
    out.text(" ").left(direction, 11);
    match switch.other {
        Some((pid, tid)) => out.format(format_args!("  {other} pid/tid: {pid:5}/{tid:<5}")),
        None => out,
    }
}
