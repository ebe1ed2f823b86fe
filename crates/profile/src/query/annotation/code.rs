//! Finds a subject's bytes, or the reason that there are none.

use std::borrow::Cow;
use std::ops::Range;

use perfx_binary::instructions::{Code, Disassembler, Listing};
use perfx_binary::{ElfAddress, Image, JitCode, JitFunction, Reason};

use super::Subject;
use crate::{CodeFile, FileKind, Function, FunctionKind};

/// How many bytes are shown on each side of addresses that are in no function.
pub const CONTEXT: u64 = 64;

/// The length of the longest instruction of any architecture.
const LONGEST_INSTRUCTION: u64 = 15;

/// The size of the largest function that is decoded. Generated parsers and interpreters reach a few megabytes.
const LARGEST_FUNCTION: u64 = 32 << 20;

/// Why something cannot be annotated, as `FILE: why; what to do`. Escape it before it reaches a terminal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoCode(String);

impl NoCode {
    fn new(file: &CodeFile, why: impl std::fmt::Display) -> Self {
        Self(format!("{}: {why}", file.path()))
    }

    fn of(file: &CodeFile) -> Self {
        let why = match (file.kind(), file.image()) {
            (FileKind::Kernel, Some(_)) => return Self::new(file, Reason::NoKernelCode),
            (FileKind::Module, _) => "the kernel module's code is not at hand; name the root of its files with --symfs",
            (FileKind::KernelSymbol(..), _) => "the kernel generated this code, and a recording holds no copy of it",
            (FileKind::JitMap, _) => "a map of generated code has no instructions; have the runtime write a jitdump",
            (FileKind::JitDump, _) if file.jit_code().is_some() => "it does not hold that code",
            (FileKind::Anonymous, _) => "no file was behind this memory",
            (_, Some(image)) if image.program().is_none() => {
                "only its debug file was found; add the program with `perfx buildid-cache -a`"
            }
            (_, Some(_)) => "it has no code at that address",
            (_, None) => return Self(file.why_unnamed()),
        };
        Self::new(file, why)
    }
}

/// A function of generated code, as its runtime announced it.
pub fn jit_function<'a>(file: &'a CodeFile, function: &Function) -> Option<(&'a JitCode, JitFunction<'a>)> {
    let code = file.jit_code()?;
    Some((code, code.function(function.jit_function? as usize)?))
}

pub fn decode(file: &CodeFile, subject: &Subject, disassembler: &Disassembler) -> Result<Listing, NoCode> {
    let (function, extent) = (&subject.function, subject.extent());
    if extent.end - extent.start > LARGEST_FUNCTION {
        return Err(NoCode::new(
            file,
            format_args!("{} claims over {} MB of code", function.name, LARGEST_FUNCTION >> 20),
        ));
    }
    let from_jit = || {
        let (code, function) = jit_function(file, function)?;
        Some((code.arch()?, extent.clone(), Cow::Borrowed(code.code(&function)?)))
    };
    let from_image = || {
        let image = file.image()?;
        let shown = if function.kind == FunctionKind::Address { surroundings(image, &extent)? } else { extent.clone() };
        // Only a function's own end is sure to be that of an instruction.
        let slack = if shown.end - shown.start == function.size { 0 } else { LONGEST_INSTRUCTION };
        let read = |more| image.code(ElfAddress(shown.start), (shown.end - shown.start).saturating_add(more));
        Some((image.arch()?, shown.clone(), (0..=slack).rev().find_map(read)?))
    };
    let (arch, shown, bytes) = from_jit().or_else(from_image).ok_or_else(|| NoCode::of(file))?;

    let mut known_starts = Vec::from_iter(subject.hits.iter().map(|hit| hit.address));
    known_starts.insert(0, ElfAddress(extent.start));
    known_starts.dedup();
    let holder = file.image().and_then(Image::program).map(|program| &**program);
    let code = Code { arch, start: ElfAddress(shown.start), bytes: &bytes, known_starts: &known_starts, file: holder };
    let mut listing = disassembler.disassemble(&code.in_step()).map_err(|error| NoCode::new(file, error))?;
    listing.truncate(ElfAddress(shown.end));
    Ok(listing)
}

/// Some addresses with the code around them, as far as that is in their section and in no known function.
fn surroundings(image: &Image, addresses: &Range<u64>) -> Option<Range<u64>> {
    let section = image.program().and_then(|program| {
        let mut code = program.sections().iter().filter(|section| section.is_code()).map(|section| section.range());
        code.find(|section| section.contains(&ElfAddress(addresses.start)))
    });
    let is_free = |&address: &u64| {
        let address = ElfAddress(address);
        let is_code =
            || section.as_ref().map_or_else(|| image.code(address, 1).is_some(), |all| all.contains(&address));
        is_code() && image.symbol_at(address).is_none()
    };
    image.code(ElfAddress(addresses.start), 1)?;
    let before = (addresses.start.saturating_sub(CONTEXT)..addresses.start).rev().take_while(is_free).count();
    let after = (addresses.end..addresses.end.saturating_add(CONTEXT)).take_while(is_free).count();
    Some(addresses.start - before as u64..addresses.end + after as u64)
}
