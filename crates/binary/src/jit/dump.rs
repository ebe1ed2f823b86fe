//! The jitdump format: a header, then records that each start with their type, size and time.

use std::ops::Range;
use std::sync::OnceLock;

use foldhash::HashMap;
use gimli::{EndianSlice, Reader, RunTimeEndian};

use super::{JitLine, Load};
use crate::Arch;

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const CODE_DEBUG_INFO: u32 = 2;
const HEADER_SIZE: usize = 40;
const RECORD_HEADER_SIZE: usize = 16;
const FLAG_ARCH_TIMESTAMP: u64 = 1;
/// The process id and thread id that start a load or a move.
const IDS_SIZE: usize = 8;
/// What V8 puts in the header's padding.
const V8_MARK: u32 = 0xdead_beef;
/// V8 adds the size of an ELF header to the address of each line, for the files that `perf inject` once made.
const V8_LINE_SHIFT: u64 = 64;

type Input<'a> = EndianSlice<'a, RunTimeEndian>;

/// What a jitdump has and a map lacks.
pub(super) struct Details {
    pub arch: Arch,
    pub counts_cycles: bool,
    pub created: u64,
    pub machine: u16,
    endian: RunTimeEndian,
    /// How far the addresses of lines are beyond their instructions.
    line_shift: u64,
    bodies: Vec<Body>,
}

/// What stays the same when a function moves.
struct Body {
    /// Where it was first loaded, which is what its lines refer to.
    address: u64,
    code: Range<usize>,
    /// The entries of its debug record, and how many there are.
    entries: Option<(Range<usize>, u64)>,
    lines: OnceLock<Vec<Line>>,
}

pub(super) struct Line {
    pub offset: u64,
    pub number: u32,
    pub file: Range<usize>,
}

/// `None` if the header is not that of a jitdump.
pub(super) fn parse(bytes: &[u8]) -> Option<(Vec<Load>, Details)> {
    let endian = match bytes.get(..4)? {
        b"DTiJ" => RunTimeEndian::Little,
        b"JiTD" => RunTimeEndian::Big,
        _ => return None,
    };
    let file = Input::new(bytes, endian);
    let field = |offset: usize| Some(Input::new(bytes.get(offset..HEADER_SIZE)?, endian));
    let header_size = field(8)?.read_u32().ok()? as usize;
    let machine = field(12)?.read_u32().ok()? as u16;
    let arch = Arch::from_machine(machine);
    let line_shift = if field(16)?.read_u32().ok()? == V8_MARK { V8_LINE_SHIFT } else { 0 };
    let created = field(24)?.read_u64().ok()?;
    let counts_cycles = field(32)?.read_u64().ok()? & FLAG_ARCH_TIMESTAMP != 0;
    let mut records = Input::new(bytes.get(header_size.max(HEADER_SIZE)..)?, endian);
    let mut parser = Parser { file, loads: vec![], bodies: vec![], by_id: <_>::default(), announced: <_>::default() };
    while let Ok((kind, time, record)) = next_record(&mut records) {
        // A record that is too short for its own fields is passed over; its size still leads to the next.
        let _ = match kind {
            CODE_LOAD => parser.load(record, time),
            CODE_MOVE => parser.moved(record, time),
            CODE_DEBUG_INFO => parser.debug_info(record),
            _ => Ok(()),
        };
    }
    Some((parser.loads, Details { arch, counts_cycles, created, machine, endian, line_shift, bodies: parser.bodies }))
}

fn next_record<'a>(records: &mut Input<'a>) -> gimli::Result<(u32, u64, Input<'a>)> {
    let (kind, size, time) = (records.read_u32()?, records.read_u32()?, records.read_u64()?);
    // A size too small for the header wraps to one that no file has.
    Ok((kind, time, records.split((size as usize).wrapping_sub(RECORD_HEADER_SIZE))?))
}

fn range_in(file: Input<'_>, part: Input<'_>) -> Range<usize> {
    let start = part.offset_from(file);
    start..start + part.len()
}

struct Parser<'a> {
    file: Input<'a>,
    loads: Vec<Load>,
    bodies: Vec<Body>,
    /// The first load of each function, by the id that the runtime gave it.
    by_id: HashMap<u64, usize>,
    /// Lines come before their function, and name it by its address.
    announced: HashMap<u64, (Range<usize>, u64)>,
}

impl Parser<'_> {
    fn load(&mut self, mut record: Input<'_>, time: u64) -> gimli::Result<()> {
        record.skip(IDS_SIZE + size_of::<u64>())?;
        let (start, size, id) = (record.read_u64()?, record.read_u64()?, record.read_u64()?);
        let name = range_in(self.file, record.read_null_terminated_slice()?);
        let code = usize::try_from(size).ok().and_then(|size| record.split(size).ok());
        let code = code.map_or(0..0, |code| range_in(self.file, code));
        self.by_id.insert(id, self.loads.len());
        self.loads.push(Load { start, size, time, name, body: self.bodies.len() });
        self.bodies.push(Body { address: start, code, entries: self.announced.remove(&start), lines: OnceLock::new() });
        Ok(())
    }

    fn moved(&mut self, mut record: Input<'_>, time: u64) -> gimli::Result<()> {
        record.skip(IDS_SIZE + 2 * size_of::<u64>())?;
        let (start, size, id) = (record.read_u64()?, record.read_u64()?, record.read_u64()?);
        if let Some(&first) = self.by_id.get(&id) {
            self.loads.push(Load { start, size, time, ..self.loads[first].clone() });
        }
        Ok(())
    }

    fn debug_info(&mut self, mut record: Input<'_>) -> gimli::Result<()> {
        let (address, count) = (record.read_u64()?, record.read_u64()?);
        self.announced.insert(address, (range_in(self.file, record), count));
        Ok(())
    }
}

impl Details {
    pub(super) fn code<'a>(&self, bytes: &'a [u8], body: usize) -> Option<&'a [u8]> {
        bytes.get(self.bodies.get(body)?.code.clone()).filter(|code| !code.is_empty())
    }

    pub(super) fn line_at<'a>(&self, bytes: &'a [u8], body: usize, offset: u64) -> Option<JitLine<'a>> {
        let lines = self.lines(bytes, body);
        let line =
            lines[..lines.partition_point(|line| line.offset <= offset)].last().filter(|line| line.number > 0)?;
        Some(JitLine { file: String::from_utf8_lossy(&bytes[line.file.clone()]), line: line.number })
    }

    /// A function's lines, by offset.
    pub(super) fn lines(&self, bytes: &[u8], body: usize) -> &[Line] {
        self.bodies.get(body).map_or(&[], |body| {
            body.lines.get_or_init(|| body.read_lines(Input::new(bytes, self.endian), self.line_shift))
        })
    }
}

impl Body {
    fn read_lines(&self, file: Input<'_>, shift: u64) -> Vec<Line> {
        let Some((range, count)) = self.entries.clone() else { return Vec::new() };
        let (mut entries, mut source) = (file.range(range), 0..0);
        let mut next = || -> gimli::Result<Line> {
            let (address, number, _column) = (entries.read_u64()?, entries.read_u32()?, entries.read_u32()?);
            let name = entries.read_null_terminated_slice()?;
            // This one byte stands for the file of the entry before.
            if *name != [0xff] {
                source = range_in(file, name);
            }
            Ok(Line { offset: address.wrapping_sub(self.address).wrapping_sub(shift), number, file: source.clone() })
        };
        let mut lines: Vec<Line> = (0..count).map_while(|_| next().ok()).collect();
        lines.sort_by_key(|line| line.offset);
        lines
    }
}
