//! Programs, their debug information, and the lists that name code without a program.

use std::hint::black_box;

use perfx_binary::dwarf::Detail;
use perfx_binary::instructions::{Code, Disassembler, tokens};
use perfx_binary::unwind::{Place, ProcessCode, Registers, Rule, mend, unwind};
use perfx_binary::{Arch, ElfAddress, FileOffset, Got, Image, JitCode, Locator, Settings};
use perfx_binary::{Wanted, WantedKernel, WantedModule};
use perfx_testkit::Scratch;
use perfx_types::{Landing, Questions};

/// So many functions of one input are looked at, and so many bytes of each.
const FUNCTIONS: usize = 24;
const BYTES: u64 = 96;

fn locator(scratch: &Scratch, settings: Settings) -> Locator {
    let root = scratch.root().to_owned();
    Locator::new(Settings { symfs: Some(root.clone()), system_root: root, debug_folders: Vec::new(), ..settings })
}

/// The first part is a program or a module, and the second each of the files that it may lead to.
fn open(scratch: &Scratch, input: &[u8]) -> Option<Image> {
    let (program, second) = crate::parts(input);
    scratch.write("program", program);
    for name in ["program.dwo", "program.dwp", "program.debug"].into_iter().filter(|_| !second.is_empty()) {
        scratch.write(name, second);
    }
    let (locator, path) = (locator(scratch, Settings::default()), "/program".as_ref());
    let module = WantedModule { path, build_id: None, start: 0xffff_ffff_c000_0000 };
    locator.open(&Wanted::new(path)).or_else(|_| locator.module(&WantedKernel::default(), &module)).ok()
}

/// Ascending addresses in its first functions, and at the edges.
fn addresses(image: &Image, step: usize) -> Vec<ElfAddress> {
    let named = image.functions().take(FUNCTIONS).map(|function| (function.start, function.size));
    let sections = image.program().into_iter().flat_map(|file| file.sections()).filter(|section| section.is_code());
    let ranges = named.chain(sections.take(FUNCTIONS).map(|section| (section.address, section.size)));
    let inside = ranges.flat_map(|(start, size)| (start.0..start.0.saturating_add(size.min(BYTES))).step_by(step));
    let mut addresses = Vec::from_iter(inside.chain([0, u64::MAX]).map(ElfAddress));
    addresses.sort();
    addresses.dedup();
    addresses
}

/// Symbols, stubs, notes, unwind rules and instructions.
pub fn elf(input: &[u8]) {
    let scratch = Scratch::default();
    let Some(image) = open(&scratch, input) else { return };
    let addresses = addresses(&image, 7);
    for &address in &addresses {
        black_box(image.symbol_at(address).map(|symbol| image.aliases(&symbol)));
        black_box((image.file_offset(address), image.elf_address(FileOffset(address.0))));
        black_box(image.zeroed_address(FileOffset(address.0)));
        walk_from(&image, address, input);
    }
    black_box(image.functions_named("main"));
    let Some(file) = image.program() else { return };
    let got = Got::read(file);
    black_box((got.thread_block(), file.thread_variables().count()));
    for section in file.sections().iter().take(64) {
        let slot = ElfAddress(section.address.0.wrapping_add(24));
        black_box((got.slot(slot), image.import_at(slot), image.own_address_at(slot), image.data_symbol_at(slot)));
    }
    for function in image.functions().take(4) {
        let Some(bytes) = image.code(function.start, function.size.min(BYTES)) else { continue };
        disassemble(Code {
            arch: file.arch(),
            start: function.start,
            bytes: &bytes,
            known_starts: &addresses,
            file: None,
        });
    }
}

/// A process in which every address has the same rule.
struct Everywhere(Option<Rule>);

impl ProcessCode for Everywhere {
    fn at(&mut self, _: u64) -> Place<'_> {
        Place::Code(self.0.as_ref())
    }
}

fn walk_from(image: &Image, address: ElfAddress, input: &[u8]) {
    let stack = &input[input.len().saturating_sub(128)..];
    let base = stack.last_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
    let values = (0..).map(|register| base.wrapping_add(register % 3 * 8));
    let Some(registers) = image.arch().and_then(|arch| Registers::from_sample(arch, (1 << 33) - 1, values)) else {
        return;
    };
    let (mut code, mut frames) = (Everywhere(image.rule_at(address)), Vec::new());
    black_box(unwind(registers.clone(), stack, &mut code, &mut frames));
    black_box(mend(registers, stack, Some(base), &mut code, &mut frames));
}

fn disassemble(code: Code) {
    // Other code would go to objdump.
    if matches!(code.arch, Arch::X86_64 | Arch::X86 | Arch::Arm64)
        && let Ok(listing) = Disassembler::default().disassemble(&code.in_step())
    {
        for instruction in listing.instructions() {
            black_box((listing.bytes(instruction), tokens(listing.text(instruction)).count()));
        }
    }
}

/// Lines, inline frames, split units and data types.
pub fn dwarf(input: &[u8]) {
    let scratch = Scratch::default();
    let Some(image) = open(&scratch, input) else { return };
    let addresses = addresses(&image, 1);
    if let Some(debug) = image.debug_info() {
        black_box([Detail::Lines, Detail::Both].map(|detail| debug.locate(&addresses, detail)));
    }
    let landing = if input.len().is_multiple_of(2) { Landing::After } else { Landing::On };
    let sections = image.program().into_iter().flat_map(|file| file.sections()).take(64);
    let questions = Questions {
        code: addresses.iter().map(|&address| (address, landing)).collect(),
        data: sections.map(|section| ElfAddress(section.address.0.wrapping_add(8))).collect(),
        layouts: true,
    };
    black_box(perfx_types::analyze(&image, &questions));
}

/// A jitdump, or else text that is both a JIT map and the kernel's list of symbols.
pub fn lists(input: &[u8]) {
    let scratch = Scratch::default();
    let code = JitCode::from_dump(input.into()).unwrap_or_else(|_| JitCode::from_map(input.into()));
    black_box(code.created());
    for function in code.functions().take(FUNCTIONS) {
        for address in [function.start, function.start.wrapping_add(function.size / 2), u64::MAX] {
            black_box((code.function_at(address, function.time), code.line_at(&function, address)));
        }
        if let Some((arch, bytes)) = code.arch().zip(code.code(&function)).filter(|_| function.index < 3) {
            disassemble(Code { arch, start: ElfAddress(function.start), bytes, known_starts: &[], file: None });
            black_box(code.write_elf(&function, &scratch.path("jitted.so")).ok());
        }
    }
    if code.arch().is_none() {
        kernel_list(&scratch, input);
    }
}

fn kernel_list(scratch: &Scratch, input: &[u8]) {
    let kallsyms = Some(scratch.write("kallsyms", input));
    let locator = locator(scratch, Settings { kallsyms, ..Settings::default() });
    let kernel = WantedKernel { reference: Some(("_text", 0xffff_ffff_8100_0000)), ..WantedKernel::default() };
    let module = WantedModule { path: "[extra]".as_ref(), build_id: None, start: 0xffff_ffff_c000_0000 };
    for image in [locator.kernel(&kernel), locator.module(&kernel, &module)].iter().flatten() {
        for address in addresses(image, 31) {
            black_box((image.symbol_at(address), image.data_symbol_at(address), image.file_offset(address)));
        }
    }
}
