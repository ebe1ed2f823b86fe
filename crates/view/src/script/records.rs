//! The records other than samples, as `--show-mmap-events` and its like print them.

use perfx_data::Record;
use perfx_data::sideband::{FileIdentity, Mmap, PROT_EXEC, Sideband, Switch};

use crate::text::{Text, escape};

fn name(bytes: &[u8]) -> String {
    escape(&String::from_utf8_lossy(bytes)).into_owned()
}

/// As `%#x` has it, which gives zero no prefix.
fn hex(value: u64) -> String {
    if value == 0 { "0".into() } else { format!("{value:#x}") }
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
        _ => out,
    };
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
