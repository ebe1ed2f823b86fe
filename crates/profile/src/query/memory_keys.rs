//! The keys of memory samples: what data was touched, where it came from, and what that cost.

use perfx_data::memory::{DataSource, PageSize, Part};

use super::Scope;
use super::keys::{self, Naming, SortKey, Value, frame_of, word};
use crate::intern::{halves, pair};
use crate::{Attribute, FileKind, FunctionId, FunctionKind, Row};

/// A key that is an attribute as it stands.
macro_rules! plain {
    ($name:literal, $header:literal, $attribute:ident, $text:expr) => {
        SortKey::new($name, $header, Value::Sample(|scope, row| word(scope, row, Attribute::$attribute)), $text)
            .numeric()
            .demanding(|needs, _| needs.add(Attribute::$attribute))
    };
}

/// A key that is one part of the data source. Its value is the source with the other parts cleared.
macro_rules! part {
    ($name:literal, $header:literal, $part:ident) => {
        SortKey::new(
            $name,
            $header,
            Value::Sample(|scope, row| DataSource(word(scope, row, Attribute::DataSource)).only(Part::$part).0),
            |_, source| DataSource(source).text(Part::$part).to_string(),
        )
        .demanding(|needs, _| needs.add(Attribute::DataSource))
    };
}

pub(super) static KEYS: &[SortKey] = &[
    plain!("local_weight", "Local Weight", AccessWeight, number),
    plain!("weight", "Weight", AccessWeight, number).times_samples(),
    plain!("local_ins_lat", "Local INSTR Latency", InstructionWeight, number),
    plain!("ins_lat", "INSTR Latency", InstructionWeight, number).times_samples(),
    plain!("local_p_stage_cyc", "Local Pipeline Stage Cycle", StageWeight, number),
    plain!("p_stage_cyc", "Pipeline Stage Cycle", StageWeight, number).times_samples(),
    plain!("local_retire_lat", "Local Retire Latency", StageWeight, number),
    plain!("retire_lat", "Retire Latency", StageWeight, number).times_samples(),
    SortKey::new("symbol_daddr", "Data Symbol", Value::Sample(data), keys::offset_text).demanding(|needs, detail| {
        needs.add(Attribute::Data);
        detail.symbols = true;
    }),
    SortKey::new("dso_daddr", "Data Object", Value::Sample(data_file), keys::file_text)
        .of(Naming::File)
        .demanding(|needs, _| needs.add(Attribute::Data)),
    SortKey::new("symbol_iaddr", "Code Symbol", Value::Frame(keys::offset), keys::offset_text).demanding(keys::symbols),
    SortKey::new("dcacheline", "Data Cacheline", Value::Sample(cache_line), keys::offset_text).demanding(
        |needs, detail| {
            needs.add(Attribute::CacheLine);
            (needs.threads, detail.symbols) = (true, true);
        },
    ),
    part!("locked", "Locked", Lock),
    part!("tlb", "TLB access", Tlb),
    part!("mem", "Memory access", Level),
    part!("snoop", "Snoop", Snoop),
    part!("blocked", "Blocked", Blocked),
    part!("cache", "Cache", Level),
    part!("memory", "Memory", Level),
    part!("dtlb", "D-TLB", Tlb),
    part!("op", "Mem Op", Operation),
    plain!("phys_daddr", "Data Physical Address", PhysicalAddress, |_, address| format!("{address:#018x}")),
    plain!("data_page_size", "Data Page Size", DataPageSize, page_size),
    plain!("code_page_size", "Code Page Size", CodePageSize, page_size),
];

fn number(_: &Scope, value: u64) -> String {
    value.to_string()
}

fn data(scope: &Scope, row: &Row) -> u64 {
    keys::offset(scope, frame_of(scope, row, Attribute::Data))
}

fn data_file(scope: &Scope, row: &Row) -> u64 {
    keys::file(scope, frame_of(scope, row, Attribute::Data))
}

/// Memory without a file is its process's own. It has no symbol to be an offset in, so the process takes that place.
fn cache_line(scope: &Scope, row: &Row) -> u64 {
    let value = keys::offset(scope, frame_of(scope, row, Attribute::CacheLine));
    let id = halves(value).0;
    let line = scope.names.function(FunctionId(id));
    let is_private = matches!(scope.profile.files[line.file].kind(), FileKind::Anonymous | FileKind::Unknown)
        && line.kind == FunctionKind::Address
        && line.mode == perfx_data::CpuMode::User;
    if is_private { pair(id, row.thread.pid as u32) } else { value }
}

fn page_size(_: &Scope, size: u64) -> String {
    PageSize(size).to_string()
}
