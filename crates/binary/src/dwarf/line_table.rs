//! Running one line program.
//!
//! Its rows are never stored. One pass notes the state at every few dozen rows, and a lookup resumes from the
//! nearest note. gimli reads the header; its own machine cannot be resumed from the middle of a sequence.

use std::ops::Range;

use gimli::{Endianity, Reader as _, constants};

use super::Reader;
use super::range_map::{Query, RangeMap};
use crate::live_code::LiveCode;

const ROWS_PER_CHECKPOINT: u32 = 32;

pub(super) type Header<'a> = gimli::LineProgramHeader<Reader<'a>>;

/// The registers of the machine that matter here.
#[derive(Clone, Copy)]
pub(super) struct Row {
    address: u64,
    pub(super) file: u32,
    pub(super) line: u32,
    pub(super) column: u32,
    pub(super) discriminator: u32,
}

impl Row {
    const INITIAL: Self = Self { address: 0, file: 1, line: 1, column: 0, discriminator: 0 };
}

/// A row, and where the instructions after it start.
struct Checkpoint {
    row: Row,
    resume: usize,
}

/// The live sequences of one line program.
pub(super) struct LineTable {
    /// The first checkpoint of each sequence, and the one after its last.
    sequences: RangeMap<(usize, usize)>,
    checkpoints: Vec<Checkpoint>,
}

impl LineTable {
    pub(super) fn new(program: &Program<'_>, live: &LiveCode) -> Self {
        let (mut sequences, mut checkpoints) = (Vec::new(), Vec::<Checkpoint>::new());
        let (mut first, mut last_address, mut until_checkpoint, mut rising) = (0, 0, 0, true);
        program.run(Row::INITIAL, 0, |row, resume, ends| {
            // An address falls where it wraps from a tombstone of -1, or is set to that of discarded code.
            rising &= row.address >= last_address;
            if rising {
                last_address = row.address;
                if until_checkpoint == 0 {
                    checkpoints.push(Checkpoint { row: *row, resume });
                    until_checkpoint = ROWS_PER_CHECKPOINT;
                }
                until_checkpoint -= 1;
            }
            if ends {
                let range = checkpoints[first].row.address..last_address;
                if live.holds(&range) {
                    sequences.push((range, (first, checkpoints.len())));
                } else {
                    checkpoints.truncate(first);
                }
                (first, last_address, until_checkpoint, rising) = (checkpoints.len(), 0, 0, true);
            }
            true
        });
        Self { sequences: RangeMap::new(sequences), checkpoints }
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.sequences.iter().map(|(range, _)| range.clone())
    }

    /// The last row at or before each address that has one, with its query's index. Addresses are ascending.
    pub(super) fn rows_at(&self, program: &Program<'_>, mut queries: &[Query]) -> Vec<(usize, Row)> {
        let mut rows = Vec::with_capacity(queries.len());
        while !queries.is_empty() {
            let Some((start, count)) = self.checkpoint_for(queries) else {
                queries = &queries[1..];
                continue;
            };
            let (mut waiting, mut found) = (queries[..count].iter().peekable(), start.row);
            program.run(Row { discriminator: 0, ..found }, start.resume, |row, _, _| {
                while let Some(query) = waiting.next_if(|query| query.address < row.address) {
                    rows.push((query.index, found));
                }
                found = *row;
                waiting.peek().is_some()
            });
            rows.extend(waiting.map(|query| (query.index, found)));
            queries = &queries[count..];
        }
        rows
    }

    /// Where to resume for the first query, and how many of the queries one run from there answers.
    fn checkpoint_for(&self, queries: &[Query]) -> Option<(&Checkpoint, usize)> {
        let address = queries.first()?.address;
        let (first, end) = self.sequences.get(address)?;
        let sequence = &self.checkpoints[first..end];
        let (before, after) = sequence.split_at(sequence.partition_point(|point| point.row.address <= address));
        let is_near = |query: &&Query| match after.first() {
            Some(next) if query.address >= next.row.address => false,
            _ => self.sequences.get(query.address) == Some((first, end)),
        };
        Some((before.last()?, 1 + queries[1..].iter().take_while(is_near).count()))
    }
}

/// The instructions of a line program, and what it takes to decode them.
pub(super) struct Program<'a> {
    code: Reader<'a>,
    operand_counts: &'a [u8],
    first_special: u8,
    instruction_size: u64,
    /// What each special opcode adds to the address and the line.
    specials: [(u16, i16); 256],
}

impl<'a> Program<'a> {
    pub(super) fn new(header: &Header<'a>) -> Self {
        let mut specials = [(0, 0); 256];
        let steps = (0..).flat_map(|advance| (0..header.line_range().max(1)).map(move |line| (advance, line)));
        for (special, (advance, line)) in specials[header.opcode_base().into()..].iter_mut().zip(steps) {
            let address: u16 = advance * u16::from(header.minimum_instruction_length());
            *special = (address, i16::from(header.line_base()) + i16::from(line));
        }
        Self {
            code: header.raw_program_buf(),
            operand_counts: header.standard_opcode_lengths().slice(),
            first_special: header.opcode_base(),
            instruction_size: header.minimum_instruction_length().into(),
            specials,
        }
    }

    /// Runs from an offset for as long as `visit` returns true. It gets each row, the offset after it, and whether
    /// it ends a sequence.
    #[inline]
    fn run(&self, mut row: Row, offset: usize, mut visit: impl FnMut(&Row, usize, bool) -> bool) -> Option<()> {
        let mut code = self.code.slice().get(offset..)?;
        loop {
            let opcode = *code.split_off_first()?;
            let mut ends = false;
            if opcode >= self.first_special {
                let (address, line) = self.specials[usize::from(opcode)];
                row.address = row.address.wrapping_add(address.into());
                row.line = row.line.wrapping_add_signed(line.into());
            } else if opcode == 0 {
                ends = self.extended(&mut code, &mut row)?;
                if !ends {
                    continue;
                }
            } else if gimli::DwLns(opcode) != constants::DW_LNS_copy {
                self.standard(opcode, &mut code, &mut row)?;
                continue;
            }
            if !visit(&row, self.code.len() - code.len(), ends) {
                return Some(());
            }
            row = if ends { Row::INITIAL } else { Row { discriminator: 0, ..row } };
        }
    }

    #[inline(always)]
    fn standard(&self, opcode: u8, code: &mut &[u8], row: &mut Row) -> Option<()> {
        let mut advance = |bytes: u64| row.address = row.address.wrapping_add(bytes);
        match gimli::DwLns(opcode) {
            constants::DW_LNS_set_column => row.column = unsigned(code)? as u32,
            constants::DW_LNS_negate_stmt => {}
            constants::DW_LNS_advance_line => row.line = row.line.wrapping_add(signed(code)? as u32),
            constants::DW_LNS_set_file => row.file = unsigned(code)? as u32,
            constants::DW_LNS_advance_pc => advance(unsigned(code)?.wrapping_mul(self.instruction_size)),
            constants::DW_LNS_const_add_pc => advance(self.specials[255].0.into()),
            constants::DW_LNS_fixed_advance_pc => advance(self.code.endian().read_u16(code.split_off(..2)?).into()),
            _ => {
                for _ in 0..*self.operand_counts.get(usize::from(opcode) - 1)? {
                    unsigned(code)?;
                }
            }
        }
        Some(())
    }

    /// Returns whether the instruction ends the sequence.
    #[inline(always)]
    fn extended(&self, code: &mut &[u8], row: &mut Row) -> Option<bool> {
        let size = usize::try_from(unsigned(code)?).ok()?;
        let Some((&opcode, mut operand)) = code.split_off(..size)?.split_first() else { return Some(false) };
        match gimli::DwLne(opcode) {
            constants::DW_LNE_set_discriminator => row.discriminator = unsigned(&mut operand)? as u32,
            constants::DW_LNE_set_address => {
                let size = operand.len().try_into().ok()?;
                row.address = Reader::new(operand, self.code.endian()).read_address(size).ok()?;
            }
            _ => {}
        }
        Some(gimli::DwLne(opcode) == constants::DW_LNE_end_sequence)
    }
}

#[inline(always)]
fn unsigned(code: &mut &[u8]) -> Option<u64> {
    number(code, |byte| byte.into(), |reader| reader.read_uleb128())
}

#[inline(always)]
fn signed(code: &mut &[u8]) -> Option<i64> {
    number(code, |byte| ((byte << 1) as i8 >> 1).into(), |reader| reader.read_sleb128())
}

/// A LEB128 number, which nearly always has one byte.
#[inline(always)]
fn number<T>(code: &mut &[u8], short: fn(u8) -> T, long: fn(&mut Reader<'_>) -> gimli::Result<T>) -> Option<T> {
    if *code.first()? < 0x80 {
        return code.split_off_first().copied().map(short);
    }
    let mut reader = Reader::new(code, gimli::RunTimeEndian::Little);
    let value = long(&mut reader).ok();
    *code = reader.slice();
    value
}
