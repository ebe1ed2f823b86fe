//! The sort keys. Every command that has `--sort` uses this one table.
//!
//! A key reduces a sample or a frame to one number. Rows are grouped by those numbers, and only then is each distinct
//! number given its text.

use std::fmt::{self, Write};

use perfx_data::CpuMode;

use super::Scope;
use super::callers::NO_PARENT;
use crate::intern::{halves, pair};
use crate::{Attribute, CommId, Detail, FileKind, Frame, FunctionId, FunctionKind, LocationId, Names, Needs, Row};
use crate::{SourceFileId, SourceLine};

/// What a key depends on.
#[derive(Clone, Copy)]
pub(super) enum Value {
    /// The sample, so it is the same for all the sample's frames.
    Sample(fn(&Scope, &Row) -> u64),
    /// The frame.
    Frame(fn(&Scope, Frame) -> u64),
    /// The function on the sample's stack that [`Query::parent`](super::Query::parent) finds.
    Parent,
    /// The text of a tracepoint, or a part of it.
    Trace(&'static crate::TracePart),
}

/// What a key's values name, for those who follow them to other views or other recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Naming {
    Function,
    File,
    Comm,
    Other,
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
    /// Whether a cell shows the value times the number of its row's samples.
    pub(super) is_total: bool,
    pub(super) naming: Naming,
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
    pub(super) const fn new(
        name: &'static str,
        header: &'static str,
        value: Value,
        text: fn(&Scope, u64) -> String,
    ) -> Self {
        let (align, naming) = (Align::Left, Naming::Other);
        Self { name, header, align, numeric: false, is_total: false, naming, demand: |_, _| (), value, text }
    }

    pub(super) const fn numeric(self) -> Self {
        Self { numeric: true, ..self }
    }

    /// For numbers that stand at the right.
    const fn right(self) -> Self {
        Self { align: Align::Right, ..self.numeric() }
    }

    pub(super) const fn times_samples(self) -> Self {
        Self { is_total: true, ..self }
    }

    pub(super) const fn of(self, naming: Naming) -> Self {
        Self { naming, ..self }
    }

    pub(super) const fn demanding(self, demand: fn(&mut Needs, &mut Detail)) -> Self {
        Self { demand, ..self }
    }

    pub(super) fn add_demands(&self, needs: &mut Needs, detail: &mut Detail) {
        (self.demand)(needs, detail);
        if let Value::Trace(part) = self.value {
            needs.add(Attribute::Trace(part));
        }
    }

    /// Whether it is a tracepoint's field, which other events leave empty.
    pub fn is_trace_field(&self) -> bool {
        matches!(self.value, Value::Trace(part) if part.field.is_some())
    }

    /// What a profile must keep for this key alone.
    pub fn needs(&self) -> Needs {
        let mut needs = Needs::default();
        self.add_demands(&mut needs, &mut Detail::default());
        needs
    }

    /// Whether its values name functions.
    pub fn names_functions(&self) -> bool {
        self.naming == Naming::Function
    }

    /// The function that a cell's value names, if this key names functions.
    pub fn function(&self, value: u64) -> Option<FunctionId> {
        (self.names_functions() && value != NO_PARENT).then_some(FunctionId(value as u32))
    }
}

/// The keys that every recording has.
pub(super) static KEYS: &[SortKey] = &[
    SortKey::new("pid", "    Pid:Command", Value::Sample(thread), thread_text).numeric().demanding(threads),
    SortKey::new("comm", "Command", Value::Sample(comm), comm_text).of(Naming::Comm),
    SortKey::new("dso", "Shared Object", Value::Frame(file), file_text).of(Naming::File),
    SortKey::new("symbol", "Symbol", Value::Frame(function), function_text).of(Naming::Function).demanding(symbols),
    SortKey::new("parent", "Parent symbol", Value::Parent, parent_text).of(Naming::Function),
    SortKey::new("cpu", "CPU", Value::Sample(cpu), cpu_text).numeric().demanding(|needs, _| needs.add(Attribute::Cpu)),
    SortKey::new("srcline", "Source:Line", Value::Frame(line), line_text).demanding(lines),
    SortKey::new("srcfile", "Source File", Value::Frame(source_file), source_file_text).demanding(lines),
    SortKey::new("symoff", "Symbol Offset", Value::Frame(offset), offset_text).demanding(symbols),
    SortKey::new("addr", "Address", Value::Frame(address), |_, address| format!("{:<18}", format!("{address:#x}")))
        .numeric()
        .demanding(|needs, _| needs.addresses = true),
    SortKey::new("tgid", "   Tgid:Command", Value::Sample(process), thread_text).numeric().demanding(threads),
    SortKey::new("comm_nodigit", "CommandNoDigit", Value::Sample(comm_family), comm_family_text),
    SortKey::new("symbol_size", "Symbol size", Value::Frame(function_size), size_text).right().demanding(symbols),
    SortKey::new("dso_size", "DSO size", Value::Frame(file_size), size_text).right(),
    SortKey::new("time", "Time", Value::Sample(|scope, row| word(scope, row, Attribute::Time)), time_text)
        .numeric()
        .demanding(|needs, _| needs.add(Attribute::Time)),
    SortKey::new("cgroup", "Cgroup", Value::Sample(|scope, row| word(scope, row, Attribute::Cgroup)), cgroup_text)
        .demanding(|needs, _| needs.add(Attribute::Cgroup)),
    SortKey::new("parallelism", "Parallelism", Value::Sample(parallelism), |_, count| count.to_string())
        .right()
        .demanding(|needs, _| needs.add(Attribute::Parallelism)),
];

/// A row's value of an attribute, or 0 if the profile did not keep it.
pub(super) fn word(scope: &Scope, row: &Row, attribute: Attribute) -> u64 {
    scope.profile.attribute(row, attribute).unwrap_or(0)
}

/// The frame of an attribute that is a location.
pub(super) fn frame_of(scope: &Scope, row: &Row, attribute: Attribute) -> Frame {
    scope.names.own_frame(LocationId(word(scope, row, attribute) as u32))
}

fn threads(needs: &mut Needs, _: &mut Detail) {
    needs.threads = true;
}

pub(super) fn symbols(_: &mut Needs, detail: &mut Detail) {
    detail.symbols = true;
}

pub(super) fn lines(_: &mut Needs, detail: &mut Detail) {
    detail.lines = true;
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

fn process(scope: &Scope, row: &Row) -> u64 {
    pair(row.thread.pid as u32, scope.profile.thread_names.birth_of_process(row.thread))
}

fn comm(scope: &Scope, row: &Row) -> u64 {
    scope.profile.thread_names.best(row.thread).map_or(pair(UNKNOWN, row.thread.tid as u32), |comm| comm.0.into())
}

fn comm_text(scope: &Scope, value: u64) -> String {
    let (high, low) = halves(value);
    scope.profile.thread_names.text_or_id((high != UNKNOWN).then_some(CommId(low)), low as i32).into()
}

fn comm_family(scope: &Scope, row: &Row) -> u64 {
    let names = &scope.profile.thread_names;
    names.best(row.thread).map_or(UNKNOWN, |comm| names.family(comm)).into()
}

fn comm_family_text(scope: &Scope, family: u64) -> String {
    if family as u32 == UNKNOWN { ":<N>" } else { scope.profile.thread_names.family_text(family as u32) }.into()
}

pub(super) fn file(scope: &Scope, frame: Frame) -> u64 {
    let file = scope.names.place(frame.location).location.file;
    if scope.wording.verbose { file.0 } else { scope.profile.files[file].name_id() }.into()
}

pub(super) fn file_text(scope: &Scope, value: u64) -> String {
    let files = &scope.profile.files;
    if scope.wording.verbose { files[crate::FileId(value as u32)].path() } else { files.name(value as u32) }.into()
}

pub(super) fn function(_: &Scope, frame: Frame) -> u64 {
    frame.function.0.into()
}

pub(super) fn function_text(scope: &Scope, value: u64) -> String {
    function_text_with(scope, value, format_args!(""))
}

fn function_text_with(scope: &Scope, value: u64, end: fmt::Arguments) -> String {
    let function = scope.names.function(FunctionId(value as u32));
    let level = match function.mode {
        CpuMode::Kernel => "[k] ",
        CpuMode::Hypervisor => "[H] ",
        CpuMode::GuestKernel => "[g] ",
        CpuMode::GuestUser => "[u] ",
        CpuMode::User | CpuMode::Unknown => "[.] ",
    };
    let text =
        joined(&[level, &function.name, if function.kind == FunctionKind::Inlined { " (inlined)" } else { "" }], end);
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

/// Some texts and a short end, in one allocation: a table may have a million of these.
fn joined(texts: &[&str], end: fmt::Arguments) -> String {
    let mut all = String::with_capacity(texts.iter().map(|text| text.len()).sum::<usize>() + 8);
    all.extend(texts.iter().copied());
    all.write_fmt(end).expect("a string takes everything");
    all
}

fn cpu(scope: &Scope, row: &Row) -> u64 {
    scope.profile.attribute(row, Attribute::Cpu).unwrap_or(u64::MAX)
}

fn cpu_text(_: &Scope, cpu: u64) -> String {
    if cpu == u64::MAX { "-001".into() } else { format!("{cpu:03}") }
}

pub(super) fn line(_: &Scope, frame: Frame) -> u64 {
    frame.line.map_or(pair(UNKNOWN, frame.location.0), |line| pair(line.file.0, line.line))
}

pub(super) fn line_text(scope: &Scope, value: u64) -> String {
    let (high, low) = halves(value);
    if high != UNKNOWN {
        let line = SourceLine { file: SourceFileId(high), line: low };
        return source_line_text(scope.names, line, scope.wording.full_source_paths);
    }
    let (location, names) = (LocationId(low), scope.names);
    let function = names.function(names.physical(location));
    match function.kind {
        FunctionKind::Mark => function.name.to_string(),
        FunctionKind::Address => format!("{}[{:x}]", scope.profile.files[function.file].name(), function.start),
        _ => joined(&[&function.name], format_args!("+{}", names.symbol_offset(location))),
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
pub(super) fn offset(scope: &Scope, frame: Frame) -> u64 {
    pair(scope.names.physical(frame.location).0, scope.names.symbol_offset(frame.location) as u32)
}

pub(super) fn offset_text(scope: &Scope, value: u64) -> String {
    let (function, offset) = halves(value);
    match scope.names.function(FunctionId(function)).kind {
        FunctionKind::Address | FunctionKind::Mark => function_text(scope, function.into()),
        _ => function_text_with(scope, function.into(), format_args!("+{offset:#x}")),
    }
}

fn address(scope: &Scope, frame: Frame) -> u64 {
    scope.names.place(frame.location).location.address
}

fn parent_text(scope: &Scope, value: u64) -> String {
    if value == NO_PARENT { "[other]" } else { &scope.names.function(FunctionId(value as u32)).name }.into()
}

fn function_size(scope: &Scope, frame: Frame) -> u64 {
    scope.names.function(frame.function).size
}

fn file_size(scope: &Scope, frame: Frame) -> u64 {
    scope.profile.files.code_size(scope.names.place(frame.location).location.file)
}

fn size_text(_: &Scope, size: u64) -> String {
    if size == 0 { "unknown".into() } else { size.to_string() }
}

fn time_text(scope: &Scope, time: u64) -> String {
    let (seconds, rest) = (time / 1_000_000_000, time % 1_000_000_000);
    // A quantum that microseconds cannot tell apart must not give rows that look alike.
    let is_fine = scope.wording.nanoseconds || !scope.profile.needs.time_quantum.is_multiple_of(1000);
    if is_fine { format!("{seconds}.{rest:09}") } else { format!("{seconds}.{:06}", rest / 1000) }
}

fn cgroup_text(scope: &Scope, id: u64) -> String {
    scope.profile.cgroups.get(&id).map_or(if id == 0 { "N/A" } else { "unknown" }, |path| path).into()
}

fn parallelism(scope: &Scope, row: &Row) -> u64 {
    word(scope, row, Attribute::Parallelism)
}
