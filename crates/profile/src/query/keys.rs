//! The sort keys. Every command that has `--sort` uses this one table.
//!
//! A key reduces a sample or a frame to one number. Rows are grouped by those numbers, and only then is each distinct
//! number given its text.

use perfx_data::CpuMode;

use super::Scope;
use crate::{Attribute, CommId, Detail, FileKind, Frame, FunctionId, FunctionKind, LocationId, Names, Needs, Row};
use crate::{SourceFileId, SourceLine};

/// What a key depends on.
#[derive(Clone, Copy)]
pub(super) enum Value {
    /// The sample, so it is the same for all the sample's frames.
    Sample(fn(&Scope, &Row) -> u64),
    /// The frame.
    Frame(fn(&Scope, Frame) -> u64),
}

/// Where a text stands in its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    /// At the left.
    Left,
    /// At the right.
    Right,
}

/// Something that rows can be grouped and sorted by.
pub struct SortKey {
    /// What `--sort` calls it. A prefix stands for the first key in the table that has it.
    pub name: &'static str,
    /// The title of its column.
    pub header: &'static str,
    /// Where its texts stand.
    pub align: Align,
    /// Whether rows sort by the number; otherwise they sort by the text.
    pub(super) numeric: bool,
    pub(super) demand: fn(&mut Needs, &mut Detail),
    pub(super) value: Value,
    pub(super) text: fn(&Scope, u64) -> String,
}

impl PartialEq for SortKey {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl SortKey {
    const fn new(name: &'static str, header: &'static str, value: Value, text: fn(&Scope, u64) -> String) -> Self {
        Self { name, header, align: Align::Left, numeric: false, demand: |_, _| (), value, text }
    }

    const fn numeric(self) -> Self {
        Self { numeric: true, ..self }
    }

    const fn demanding(self, demand: fn(&mut Needs, &mut Detail)) -> Self {
        Self { demand, ..self }
    }
}

/// Every sort key.
pub static SORT_KEYS: &[SortKey] = &[
    SortKey::new("pid", "    Pid:Command", Value::Sample(thread), thread_text).numeric().demanding(threads),
    SortKey::new("comm", "Command", Value::Sample(comm), comm_text),
    SortKey::new("dso", "Shared Object", Value::Frame(file), file_text),
    SortKey::new("symbol", "Symbol", Value::Frame(function), function_text).demanding(symbols),
    SortKey::new("cpu", "CPU", Value::Sample(cpu), cpu_text).numeric().demanding(|needs, _| needs.add(Attribute::Cpu)),
    SortKey::new("srcline", "Source:Line", Value::Frame(line), line_text).demanding(lines),
    SortKey::new("srcfile", "Source File", Value::Frame(source_file), source_file_text).demanding(lines),
    SortKey::new("symoff", "Symbol Offset", Value::Frame(offset), offset_text).demanding(symbols),
    SortKey::new("addr", "Address", Value::Frame(address), |_, address| format!("{:<18}", format!("{address:#x}")))
        .numeric()
        .demanding(|needs, _| needs.addresses = true),
];

fn threads(needs: &mut Needs, _: &mut Detail) {
    needs.threads = true;
}

fn symbols(_: &mut Needs, detail: &mut Detail) {
    detail.symbols = true;
}

fn lines(_: &mut Needs, detail: &mut Detail) {
    detail.lines = true;
}

fn pair(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn halves(value: u64) -> (u32, u32) {
    ((value >> 32) as u32, value as u32)
}

/// In the high half of a value, says that the low half is a stand-in.
const UNKNOWN: u32 = u32::MAX;

fn thread(_: &Scope, row: &Row) -> u64 {
    pair(row.thread.tid as u32, row.thread.birth)
}

fn thread_text(scope: &Scope, value: u64) -> String {
    let ((tid, birth), names) = (halves(value), &scope.profile.thread_names);
    format!("{:7}:{}", tid as i32, names.text_or_id(names.last(tid as i32, birth), tid as i32))
}

fn comm(scope: &Scope, row: &Row) -> u64 {
    scope.profile.thread_names.best(row.thread).map_or(pair(UNKNOWN, row.thread.tid as u32), |comm| comm.0.into())
}

fn comm_text(scope: &Scope, value: u64) -> String {
    let (high, low) = halves(value);
    scope.profile.thread_names.text_or_id((high != UNKNOWN).then_some(CommId(low)), low as i32).into()
}

fn file(scope: &Scope, frame: Frame) -> u64 {
    let file = scope.names.place(frame.location).location.file;
    if scope.wording.verbose { file.0 } else { scope.profile.files[file].name_id() }.into()
}

fn file_text(scope: &Scope, value: u64) -> String {
    let files = &scope.profile.files;
    if scope.wording.verbose { files[crate::FileId(value as u32)].path() } else { files.name(value as u32) }.into()
}

fn function(_: &Scope, frame: Frame) -> u64 {
    frame.function.0.into()
}

fn function_text(scope: &Scope, value: u64) -> String {
    let function = scope.names.function(FunctionId(value as u32));
    let level = match function.mode {
        CpuMode::Kernel => "[k] ",
        CpuMode::Hypervisor => "[H] ",
        CpuMode::GuestKernel => "[g] ",
        CpuMode::GuestUser => "[u] ",
        CpuMode::User | CpuMode::Unknown => "[.] ",
    };
    let text = [level, &function.name, if function.kind == FunctionKind::Inlined { " (inlined)" } else { "" }].concat();
    if !scope.wording.verbose {
        return text;
    }
    let origin = match scope.profile.files[function.file].kind() {
        _ if function.kind == FunctionKind::Address => '!',
        FileKind::Kernel | FileKind::Module | FileKind::KernelSymbol(..) => 'k',
        FileKind::JitMap | FileKind::JitDump => 'j',
        _ => 'd',
    };
    format!("{:<#18x} {origin} {text}", function.start)
}

fn cpu(scope: &Scope, row: &Row) -> u64 {
    scope.profile.attribute(row, Attribute::Cpu).unwrap_or(u64::MAX)
}

fn cpu_text(_: &Scope, cpu: u64) -> String {
    if cpu == u64::MAX { "-001".into() } else { format!("{cpu:03}") }
}

fn line(_: &Scope, frame: Frame) -> u64 {
    frame.line.map_or(pair(UNKNOWN, frame.location.0), |line| pair(line.file.0, line.line))
}

fn line_text(scope: &Scope, value: u64) -> String {
    let (high, low) = halves(value);
    if high != UNKNOWN {
        let line = SourceLine { file: SourceFileId(high), line: low };
        return source_line_text(scope.names, line, scope.wording.full_source_paths);
    }
    let (location, names) = (LocationId(low), scope.names);
    let function = names.function(names.own_frame(location).function);
    match function.kind {
        FunctionKind::Truncated => function.name.to_string(),
        FunctionKind::Address => format!("{}[{:x}]", scope.profile.files[function.file].name(), function.start),
        _ => format!("{}+{}", function.name, names.symbol_offset(location)),
    }
}

/// A line as `file:number`.
pub fn source_line_text(names: &Names, line: SourceLine, full_path: bool) -> String {
    format!("{}:{}", source_path_text(names, line.file, full_path), line.line)
}

fn source_path_text(names: &Names, file: SourceFileId, full_path: bool) -> std::borrow::Cow<'_, str> {
    let path = &names.source_file(file).path;
    path.file_name().filter(|_| !full_path).unwrap_or(path.as_os_str()).to_string_lossy()
}

fn source_file(_: &Scope, frame: Frame) -> u64 {
    frame.line.map_or(UNKNOWN, |line| line.file.0).into()
}

fn source_file_text(scope: &Scope, value: u64) -> String {
    match value as u32 {
        UNKNOWN => String::new(),
        file => source_path_text(scope.names, SourceFileId(file), scope.wording.full_source_paths).into(),
    }
}

/// An offset counts from the start of the physical function, so inline frames have none of their own.
fn offset(scope: &Scope, frame: Frame) -> u64 {
    pair(scope.names.own_frame(frame.location).function.0, scope.names.symbol_offset(frame.location) as u32)
}

fn offset_text(scope: &Scope, value: u64) -> String {
    let (function, offset) = halves(value);
    match scope.names.function(FunctionId(function)).kind {
        FunctionKind::Address | FunctionKind::Truncated => function_text(scope, function.into()),
        _ => format!("{}+{offset:#x}", function_text(scope, function.into())),
    }
}

fn address(scope: &Scope, frame: Frame) -> u64 {
    scope.names.place(frame.location).location.address
}
