//! Inline frames: one walk through each function that was hit, which enters only the inlined calls that were.

use gimli::{Attribute, AttributeValue, constants};
use rayon::prelude::*;

use super::cursor::Cursor;
use super::lines::Files;
use super::range_map::{Query, group_by};
use super::sources::{InlinePart, Interner};
use super::unit::CodeAttributes;
use super::{Entry, InlineFrame, Location, NameId, Reader, Units, names};
use crate::ElfAddress;

/// One unit can be a whole program after link-time optimisation, so its functions are shared out in this number.
const FUNCTIONS_PER_JOB: usize = 64;

pub(super) fn find<'a>(units: &Units<'a>, addresses: &[ElfAddress], with_sites: bool) -> Vec<InlinePart<'a>> {
    let in_unit = |(index, queries): (usize, Vec<Query>)| -> Vec<InlinePart<'a>> {
        let functions = group_by(queries.into_iter(), |address| units.function_in(index, address));
        let jobs = functions.par_chunks(FUNCTIONS_PER_JOB);
        jobs.filter_map(|functions| in_functions(units, index, functions, with_sites)).collect()
    };
    units.group(addresses).into_par_iter().with_max_len(1).flat_map_iter(in_unit).collect()
}

fn in_functions<'a>(
    units: &Units<'a>,
    index: usize,
    functions: &[(gimli::UnitOffset, Vec<Query>)],
    with_sites: bool,
) -> Option<InlinePart<'a>> {
    let unit = units.full(index)?;
    let (mut calls, mut innermost) = (Vec::new(), Vec::new());
    for &(offset, ref queries) in functions {
        let mut found = vec![None; queries.len()];
        walk(Entry { unit, offset }, queries, &mut found, &mut calls);
        innermost.extend(queries.iter().zip(found).filter_map(|(query, call)| Some((query.index, call?))));
    }
    let mut files = units
        .skeleton(index)
        .filter(|_| with_sites && !calls.is_empty())
        .and_then(|unit| Files::of_unit(units.info, unit));
    let mut origins = Interner::default();
    let frames = calls.into_iter().map(|call| {
        let origin = call.origin.and_then(|origin| units.follow(unit, origin));
        let name = NameId(origins.id(origin.unwrap_or(Entry { unit, offset: gimli::UnitOffset(call.offset) })));
        InlineFrame { name, call_site: call.site(files.as_mut()), outer: call.outer }
    });
    let frames = frames.collect();
    let names = origins.into_values().map(|origin| names::of(units, origin)).collect();
    Some(InlinePart { innermost, frames, names, files: files.map(|files| files.used).unwrap_or_default() })
}

/// An inlined call, as its entry has it.
#[derive(Default)]
struct Call<'a> {
    offset: usize,
    origin: Option<AttributeValue<Reader<'a>>>,
    file: Option<u32>,
    line: u32,
    column: u32,
    discriminator: u32,
    outer: Option<u32>,
}

/// GCC's and LLVM's extension, which gimli has no name for.
const DW_AT_GNU_DISCRIMINATOR: gimli::DwAt = gimli::DwAt(0x2136);

impl<'a> Call<'a> {
    #[inline]
    fn note(&mut self, attribute: &Attribute<Reader<'a>>) {
        let number = || attribute.udata_value().and_then(|number| u32::try_from(number).ok());
        match attribute.name() {
            constants::DW_AT_abstract_origin => self.origin = Some(attribute.raw_value()),
            constants::DW_AT_call_file => self.file = number(),
            constants::DW_AT_call_line => self.line = number().unwrap_or(0),
            constants::DW_AT_call_column => self.column = number().unwrap_or(0),
            DW_AT_GNU_DISCRIMINATOR => self.discriminator = number().unwrap_or(0),
            _ => {}
        }
    }

    fn site(&self, files: Option<&mut Files<'_>>) -> Option<Location> {
        let file = files?.id(self.file?)?;
        Some(Location { file, line: self.line, column: self.column, discriminator: self.discriminator })
    }
}

/// Appends the calls in a function that hold any of the addresses, and notes the innermost for each address.
fn walk<'a>(
    function: Entry<'_, 'a>,
    queries: &[Query],
    innermost: &mut [Option<u32>],
    calls: &mut Vec<Call<'a>>,
) -> Option<()> {
    let mut cursor = Cursor::below(function)?;
    let mut open: Vec<(usize, u32)> = Vec::new();
    while let Some(head) = cursor.advance() {
        while open.pop_if(|&mut (depth, _)| depth >= head.depth).is_some() {}
        match head.abbreviation.tag() {
            constants::DW_TAG_inlined_subroutine => {}
            constants::DW_TAG_lexical_block | constants::DW_TAG_try_block | constants::DW_TAG_catch_block => {
                cursor.enter(head)?;
                continue;
            }
            _ => {
                cursor.skip(head)?;
                continue;
            }
        }
        let mut call = Call { offset: head.offset.0, outer: open.last().map(|&(_, call)| call), ..Call::default() };
        let mut code = CodeAttributes::default();
        let sibling = cursor.read(head, |attribute| {
            code.note(attribute);
            call.note(attribute);
        })?;
        let (position, mut is_hit) = (calls.len() as u32, false);
        code.each_range(function.unit, |range| {
            let first = queries.partition_point(|query| query.address < range.start);
            let count = queries[first..].iter().take_while(|query| query.address < range.end).count();
            innermost[first..first + count].fill(Some(position));
            is_hit |= count > 0;
        });
        if is_hit {
            calls.push(call);
            open.push((head.depth, position));
        } else {
            cursor.leave(head, sibling)?;
        }
    }
    Some(())
}
