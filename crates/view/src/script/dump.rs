//! `-D`: each record's bytes, and then its fields.

use perfx_data::attr::BranchSampleType;
use perfx_data::memory::{PageSize, Weight};
use perfx_data::sample::{Tail, context};
use perfx_data::sideband::Sideband;
use perfx_data::wire::Words;
use perfx_data::{AttrFlags, Malformed, Record, Sample, SampleType, digits};
use perfx_profile::stream::{Item, Slice};

use super::details::named_registers;
use super::records::{self, write_hex};
use crate::text::{Text, escape};

pub fn write(
    slice: &Slice,
    item: &Item,
    record: Record,
    sample: Option<&Sample>,
    registers: &[String],
    out: &mut Vec<u8>,
) {
    let (block, offset) = slice.origin(item);
    let (path, offset) = block.place(offset);
    let (size, kind) = (record.stated_size(), record.kind.0);
    write_hex(offset, out.text("\n")).text("@").text(&escape(&path.to_string_lossy())).text(" [").hex(size as u64);
    out.text("]: event: ").number(kind, 0, b' ').text("\n.\n. ... raw event: size ").number(size as u64, 0, b' ');
    write_bytes(&record.bytes[..size], out.text(" bytes\n"));

    let attr = slice.header.event(item.event).attr();
    let trailer = || slice.header.trailer(record).ok().filter(|_| record.kind.is_kernel()).map(|(_, head)| head);
    let head = sample.map(Sample::head).or_else(trailer).unwrap_or_default();
    let is_stamped = sample.is_some() || attr.flags.contains(AttrFlags::SAMPLE_ID_ALL);
    for (field, value) in [(SampleType::CPU, head.cpu.into()), (SampleType::TIME, head.time)] {
        if is_stamped && attr.sample_type.contains(field) {
            out.number(value, 0, b' ').text(" ");
        }
    }
    write_hex(offset, out).text(" [").hex(size as u64).text("]: ");
    let what = |out: &mut Vec<u8>, address| {
        out.text("PERF_RECORD_").text(record.kind.name().unwrap_or_default()).text("(IP, ").hex(record.misc.into());
        write_hex(address, out.text("): ").number(head.pid, 0, b' ').text("/").number(head.tid, 0, b' ').text(": "));
    };
    if let Some(sample) = sample {
        what(out, head.ip);
        write_hex(head.addr, out.text(" period: ").number(head.period, 0, b' ').text(" addr: ")).text("\n");
        if let Err(cause) = write_tail(sample, registers, out) {
            out.format(format_args!("... {cause}\n"));
        }
        let comm = slice.timeline.thread_names.text_or_id(item.thread.comm, head.tid);
        let file = item
            .location
            .map(|at| slice.names.place(at).location.file)
            .filter(|&file| file != perfx_profile::FileId::UNKNOWN);
        let path = file.map_or("<not found>", |file| slice.timeline.files[file].path());
        out.text(" ... thread: ").text(&escape(&comm)).text(":").number(head.tid, 0, b' ');
        out.text("\n ...... dso: ").text(&escape(path)).text("\n");
    } else if let Ok(Some(Sideband::DeferredChain { cookie, chain })) = Sideband::parse(record) {
        what(out, cookie);
        write_chain(chain, out.text("\n"));
    } else {
        records::describe(record, out);
        out.text("\n");
    }
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    const TEXT_COLUMN: usize = 3 * 16 + 2;
    for (index, row) in bytes.chunks(16).enumerate() {
        let (mut line, mut whole) = ([b' '; TEXT_COLUMN + 16], [0; 16]);
        whole[..row.len()].copy_from_slice(row);
        let pairs = [0, 1].map(|half| digits::hex_digits((u128::from_be_bytes(whole) >> (64 - 64 * half)) as u64));
        for (column, pair) in pairs.as_flattened().as_chunks::<2>().0.iter().enumerate() {
            line[3 * column + 1..][..2].copy_from_slice(pair);
        }
        line[TEXT_COLUMN..].copy_from_slice(&whole.map(|byte| if matches!(byte, b' '..=b'~') { byte } else { b'.' }));
        if row.len() < 16 {
            line[3 * row.len()..TEXT_COLUMN].fill(b' ');
            line[TEXT_COLUMN + row.len()..].fill(b' ');
        }
        out.text(".  ").padded_hex::<4>(16 * index as u64).text(": ").extend_from_slice(&line);
        out.push(b'\n');
    }
    out.text("\n");
}

fn write_chain(chain: Words, out: &mut Vec<u8>) {
    out.text("... FP chain: nr:").number(chain.len() as u64, 0, b' ').text("\n");
    for (index, word) in chain.iter().enumerate() {
        let meaning = match word {
            context::KERNEL => " (PERF_CONTEXT_KERNEL)",
            context::USER => " (PERF_CONTEXT_USER)",
            context::USER_DEFERRED => " (PERF_CONTEXT_USER_DEFERRED)",
            _ => "",
        };
        out.text("..... ").number(index as u64, 2, b' ').text(": ").padded_hex::<16>(word).text(meaning).text("\n");
    }
}

fn write_branches(tail: &Tail, kind: BranchSampleType, out: &mut Vec<u8>) {
    let title = if kind.contains(BranchSampleType::CALL_STACK) { "callstack" } else { "stack" };
    out.format(format_args!("... branch {title}: nr:{}\n", tail.branches.iter().len()));
    for (index, branch) in tail.branches.iter().enumerate() {
        let flags = branch.flags;
        out.format(format_args!(
            "..... {index:2}: {:016x} -> {:016x} {} cycles ",
            branch.from,
            branch.to,
            flags.cycles()
        ));
        let marks = [
            (flags.mispredicted(), b'M'),
            (flags.predicted(), b'P'),
            (flags.aborted(), b'A'),
            (flags.in_transaction(), b'T'),
        ];
        out.extend(marks.map(|(is_set, letter)| if is_set { letter } else { b' ' }));
        out.text(" 0 ").text(flags.kind()).text(" ").text(flags.speculation()).text("\n");
    }
}

fn write_tail(sample: &Sample, register_names: &[String], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let (tail, attr) = (sample.tail()?, sample.attr);
    let has = |field| attr.sample_type.contains(field);
    if has(SampleType::CALLCHAIN) {
        write_chain(tail.callchain, out);
    }
    if has(SampleType::BRANCH_STACK) {
        write_branches(&tail, attr.branch_sample_type, out);
    }
    let sets = [("user", tail.user_regs, attr.sample_regs_user), ("intr", tail.intr_regs, attr.sample_regs_intr)];
    for (title, registers, mask) in sets.into_iter().filter(|(_, registers, _)| registers.abi != 0) {
        out.format(format_args!(
            "... {title} regs: mask {mask:#x} ABI {}-bit\n",
            if registers.abi == 1 { 32 } else { 64 }
        ));
        for (name, value) in named_registers(registers, mask, register_names) {
            out.format(format_args!(".... {name:<5} {value:#018x}\n"));
        }
    }
    let weight = Weight::new(tail.weight, attr);
    let stack_offset = (tail.user_stack.as_ptr().addr()).saturating_sub(sample.record.bytes.as_ptr().addr() + 8);
    let lines = [
        (
            SampleType::STACK_USER,
            format_args!(
                "... ustack: size {}, offset {:#x}\n",
                tail.user_stack.len(),
                if tail.user_stack.is_empty() { 0 } else { stack_offset }
            ),
        ),
        (SampleType::WEIGHT, format_args!("... weight: {}\n", weight.access)),
        (
            SampleType::WEIGHT_STRUCT,
            format_args!("... weight: {},{:#x},{:#x}\n", weight.access, weight.instruction, weight.stage),
        ),
        (SampleType::DATA_SRC, format_args!(" . data_src: {:#x}\n", tail.data_src)),
        (SampleType::PHYS_ADDR, format_args!(" .. phys_addr: {:#x}\n", tail.phys_addr)),
        (SampleType::DATA_PAGE_SIZE, format_args!(" .. data page size: {}\n", PageSize(tail.data_page_size))),
        (SampleType::CODE_PAGE_SIZE, format_args!(" .. code page size: {}\n", PageSize(tail.code_page_size))),
        (SampleType::TRANSACTION, format_args!("... transaction: {:x}\n", tail.transaction)),
        (SampleType::READ, format_args!("... sample_read:\n")),
    ];
    lines.into_iter().filter(|&(field, _)| has(field)).for_each(|(_, line)| _ = out.format(line));
    for reading in sample.readings()? {
        out.format(format_args!("..... id {:016x}, value {:016x}\n", reading.id.unwrap_or(0), reading.value));
    }
    Ok(())
}
