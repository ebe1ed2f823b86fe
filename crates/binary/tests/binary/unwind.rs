//! Unwinding of real stacks, which a program takes of itself.

use std::path::Path;
use std::sync::Arc;

use perfx_binary::unwind::{
    Cfa, Frame, Mended, Place, ProcessCode, Registers, RuleCache, Stack, UnwindTables, mend, unwind,
};
use perfx_binary::{Arch, ElfAddress, ElfFile};
use perfx_testkit::{Scratch, need_programs, seeded};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

const APART: &str = "void apart(void (*callee)(void)) { volatile char pad[99]; pad[0] = 0; callee(); pad[1] = 0; }";
const NO_RULES: &str = "-g0 -fno-asynchronous-unwind-tables -fno-unwind-tables";
const ARM64_GCC: &str = "aarch64-linux-gnu-gcc";

/// The sampled program, built in a folder of its own.
struct Program {
    scratch: Scratch,
    arch: Arch,
}

struct Object {
    bias: u64,
    file: Arc<ElfFile>,
    tables: UnwindTables,
}

struct Process {
    objects: Vec<Object>,
    debug: Option<Arc<ElfFile>>,
    cache: RuleCache,
    /// The start, size and name of the program's own functions.
    functions: Vec<(u64, u64, String)>,
    arch: Arch,
}

struct Sample {
    registers: Vec<u64>,
    stack: Vec<u8>,
}

impl Program {
    fn build(compiler: &str, flags: &str, apart_flags: &str) -> Self {
        let scratch = Scratch::default();
        scratch.write("stacks.c", include_str!("programs/stacks.c"));
        scratch.write("apart.c", APART);
        scratch.sh(&format!(
            "{compiler} -O2 {apart_flags} -c apart.c; {compiler} -O2 -pthread {flags} stacks.c apart.o -o prog; nm -S prog > nm"
        ));
        let arch = ElfFile::open(&scratch.path("prog")).unwrap().arch();
        Self { scratch, arch }
    }

    fn run(&self, what: &str) -> (Process, Vec<Sample>) {
        let emulated = self.arch == Arch::Arm64 && !cfg!(target_arch = "aarch64");
        let listed = self.scratch.sh(&format!("{} ./prog {what}", if emulated { "qemu-aarch64" } else { "" }));
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        let open = |name: &str| ElfFile::open(&self.scratch.root().join(Path::new(name))).map(Arc::new);
        let objects = listed.lines().map(|line| {
            let (bias, name) = line.split_once(' ').unwrap();
            let file = open(name).unwrap();
            Object { bias: hex(bias), tables: UnwindTables::new(file.clone()), file }
        });
        let symbols = std::fs::read_to_string(self.scratch.path("nm")).unwrap();
        let functions = symbols.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [start, size, "T" | "t", name] => Some((hex(start), hex(size), name.to_owned())),
            _ => None,
        });
        let process = Process {
            objects: objects.collect(),
            debug: open("prog.debug").ok(),
            cache: RuleCache::default(),
            functions: functions.collect(),
            arch: self.arch,
        };
        (process, read_samples(&std::fs::read(self.scratch.path("samples")).unwrap()))
    }

    /// The one stack of a run, without the frames of libraries and of libc's start-up.
    fn stack(&self, what: &str) -> (String, Stack) {
        let (mut process, samples) = self.run(what);
        assert_eq!(samples.len(), 1);
        let (frames, end) = process.unwind(&samples[0].registers, &samples[0].stack);
        (process.names(&frames), end)
    }
}

fn read_samples(mut bytes: &[u8]) -> Vec<Sample> {
    let mut samples = Vec::new();
    while let Some((head, rest)) = bytes.split_first_chunk::<{ 34 * 8 }>() {
        let mut registers: Vec<u64> = head.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let (stack, rest) = rest.split_at(registers.pop().unwrap() as usize);
        samples.push(Sample { registers, stack: stack.to_vec() });
        bytes = rest;
    }
    samples
}

impl Process {
    fn registers(&self, values: &[u64]) -> Registers {
        let mask = if self.arch == Arch::Arm64 { (1 << 33) - 1 } else { 0xff_01ff };
        Registers::from_sample(self.arch, mask, values.iter().copied()).unwrap()
    }

    fn unwind(&mut self, registers: &[u64], stack: &[u8]) -> (Vec<Frame>, Stack) {
        let registers = self.registers(registers);
        let mut frames = Vec::new();
        let end = unwind(registers, stack, self, &mut frames);
        (frames, end)
    }

    fn names(&self, frames: &[Frame]) -> String {
        let names = frames.iter().filter_map(|frame| {
            let address = (frame.address - u64::from(!frame.exact)).checked_sub(self.objects[0].bias)?;
            let (.., name) =
                self.functions.iter().find(|(start, size, _)| (*start..start + size).contains(&address))?;
            let is_own = include_str!("programs/stacks.c").contains(&format!("{name}(")) || name == "_start";
            is_own.then(|| name.clone() + if frame.exact { "!" } else { "" })
        });
        names.collect::<Vec<_>>().join(" ")
    }

    fn object_at(&self, address: u64) -> Option<(usize, ElfAddress)> {
        self.objects.iter().enumerate().find_map(|(index, object)| {
            let address = address.checked_sub(object.bias)?;
            let mut code = object.file.segments().iter().filter(|segment| segment.executable);
            code.any(|segment| address.wrapping_sub(segment.address.0) < segment.size)
                .then_some((index, ElfAddress(address)))
        })
    }
}

impl ProcessCode for Process {
    fn at(&mut self, address: u64) -> Place<'_> {
        let Some((index, address)) = self.object_at(address) else { return Place::NotCode };
        let Object { file, tables, .. } = &self.objects[index];
        let find = || tables.rule_at(address, || self.debug.clone().filter(|_| index == 0));
        Place::Code(self.cache.get(index as u32, file.file_offset(address).unwrap(), find))
    }
}

fn whole(names: &str) -> (String, Stack) {
    (names.to_owned(), Stack::Whole)
}

fn check_usual_stacks(program: &Program) {
    assert_eq!(program.stack("calls"), whole("leaf! recurse recurse recurse realigned main _start"));
    assert_eq!(program.stack("apart"), whole("leaf! apart main _start"));
    assert_eq!(program.stack("thread"), whole("leaf! thread"));
    assert_eq!(program.stack("trampoline"), whole("leaf! handler trampoline! interrupted! main _start"));
}

#[test]
fn stacks_are_whole_through_signals_threads_and_the_loader() {
    need_programs!("gcc", "clang", "ld.lld");
    for (compiler, flags) in [("gcc", ""), ("gcc", "-no-pie -Wl,--no-eh-frame-hdr"), ("clang", "-fuse-ld=lld")] {
        let program = Program::build(compiler, flags, "");
        check_usual_stacks(&program);
        assert_eq!(program.stack("signal"), whole("leaf! handler interrupted! main _start"));
        assert_eq!(program.stack("loader"), whole("leaf! early"));
    }
}

#[test]
fn arm64_stacks_are_whole_with_signed_return_addresses_and_without_rules() {
    need_programs!(ARM64_GCC, "qemu-aarch64");
    let signed = "-static -mbranch-protection=pac-ret+leaf";
    let no_rules = format!("{NO_RULES} -mbranch-protection=pac-ret");
    for (flags, apart_flags) in [("-static -fomit-frame-pointer", ""), (signed, &no_rules)] {
        check_usual_stacks(&Program::build(ARM64_GCC, flags, apart_flags));
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn every_instruction_unwinds_through_lazy_binding_and_the_vdso() {
    need_programs!("gcc", "ld.gold", "ld.lld", "mold");
    for linker in ["bfd", "gold", "lld", "mold", "lld -fcf-protection -Wl,-z,force-ibt"] {
        let (mut process, samples) = Program::build("gcc", &format!("-Wl,-z,lazy -fuse-ld={linker}"), "").run("steps");
        let mut visited = vec![false; process.objects.len()];
        // The last steps clear the trap flag, through a push that has no rule.
        for sample in &samples[..samples.len() - 3] {
            let (frames, end) = process.unwind(&sample.registers, &sample.stack);
            let names = process.names(&frames).replace('!', "");
            assert!(end == Stack::Whole && names.ends_with("main _start"), "{linker}: {names} {frames:x?}");
            visited[process.object_at(frames[0].address).unwrap().0] = true;
        }
        assert!(visited.len() >= 4 && !visited.contains(&false), "{linker}: {visited:?}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn just_after_clone_only_the_parent_has_callers() {
    need_programs!("gcc", ARM64_GCC, "qemu-aarch64");
    // glibc's system call with its number, and which register is the program counter.
    let (x86, arm64): (&[u8], &[u8]) = (b"\xb8\x38\0\0\0\x0f\x05", b"\x88\x1b\x80\xd2\x01\0\0\xd4");
    for (compiler, call, pc) in [("gcc", x86, 8), (ARM64_GCC, arm64, 32)] {
        // `leaf` has no frame, like `clone`.
        let (mut process, mut samples) = Program::build(compiler, "-static", "").run("calls");
        let (Sample { registers, stack }, file) = (&mut samples[0], process.objects[0].file.clone());
        let &(start, size, _) = process.functions.iter().find(|(.., name)| name == "__clone").unwrap();
        let at = (start..start + size).find(|&at| file.bytes_at(ElfAddress(at), call.len() as u64) == Some(call));
        registers[pc] = at.unwrap() + call.len() as u64;
        for (result, callers) in [(7, "recurse recurse recurse realigned main _start"), (0, "")] {
            registers[0] = result;
            let (frames, end) = process.unwind(registers, stack);
            assert_eq!((process.names(&frames), end), whole(callers), "{compiler}");
        }
    }
}

#[test]
fn debug_frame_serves_from_the_program_or_its_debug_file() {
    need_programs!("gcc", "objcopy");
    let flags = "-g -fno-asynchronous-unwind-tables -fno-unwind-tables -fomit-frame-pointer";
    let program = Program::build("gcc", flags, flags);
    check_usual_stacks(&program);
    program.scratch.sh("objcopy --only-keep-debug --compress-debug-sections prog kept; objcopy --strip-all prog");
    assert_eq!(program.stack("thread"), ("leaf!".to_owned(), Stack::Cut));
    program.scratch.sh("mv kept prog.debug");
    check_usual_stacks(&program);
}

#[test]
fn frame_pointers_bridge_code_without_rules() {
    need_programs!("gcc");
    let program = Program::build("gcc", "", &format!("{NO_RULES} -fno-omit-frame-pointer"));
    assert_eq!(program.stack("apart"), whole("leaf! apart main _start"));
}

#[test]
fn a_frame_pointer_is_believed_only_if_the_chain_goes_on() {
    struct Jit;
    impl ProcessCode for Jit {
        fn at(&mut self, address: u64) -> Place<'_> {
            if (0x100..0x200).contains(&address) { Place::Code(None) } else { Place::NotCode }
        }
    }
    let walk = |fp: u64, stack: [u64; 4]| {
        let registers = Registers::from_sample(Arch::X86_64, 0b111 << 6, [fp, 0x7000, 0x100]).unwrap();
        let mut frames = Vec::new();
        assert_eq!(unwind(registers, stack.map(u64::to_le_bytes).as_flattened(), &mut Jit, &mut frames), Stack::Cut);
        frames.iter().map(|frame| frame.address).collect::<Vec<_>>()
    };
    assert_eq!(walk(0x7000, [0x7010, 0x110, 0x7040, 0x120]), [0x100, 0x110, 0x120]);
    assert_eq!(walk(0x7000, [0x7010, 0x110, 0x7000, 0x120]), [0x100, 0x110]);
    assert_eq!(walk(0x7000, [0x7010, 0x110, 0x7040, 0x999]), [0x100, 0x110]);
    assert_eq!(walk(0x7000, [0, 0x110, 0, 0]), [0x100]);
    assert_eq!(walk(0x6ff0, [0x7010, 0x110, 0x7040, 0x120]), [0x100]);
}

#[test]
fn a_shorter_copy_gives_the_first_frames_and_is_marked() {
    need_programs!("gcc");
    let (mut process, samples) = Program::build("gcc", "", "").run("signal");
    let Sample { registers, stack } = &samples[0];
    let (all, _) = process.unwind(registers, stack);
    for size in 0..stack.len() {
        let (frames, end) = process.unwind(registers, &stack[..size]);
        assert!(!frames.is_empty() && all.starts_with(&frames), "{size}");
        assert_eq!(end == Stack::Whole, frames == all, "{size}");
    }
}

#[test]
fn spoilt_stacks_end_and_yield_only_code() {
    need_programs!("gcc");
    let (process, samples) = Program::build("gcc", "", "").run("signal");
    let Sample { registers, stack } = &samples[0];
    let words = stack.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    let words: Vec<u64> = registers.iter().copied().chain(words).collect();
    let value = prop_oneof![proptest::sample::select(words.clone()), any::<u64>(), Just(u64::MAX)];
    let process = std::cell::RefCell::new(process);
    let outcome =
        TestRunner::new(seeded(500)).run(&proptest::collection::vec((0..words.len(), value), 1..99), |changes| {
            let (mut words, mut process) = (words.clone(), process.borrow_mut());
            changes.into_iter().for_each(|(index, value)| words[index] = value);
            let (registers, stack) = words.split_at(registers.len());
            let (frames, _) =
                process.unwind(registers, &stack.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
            prop_assert!((1..=stack.len() + 2).contains(&frames.len()));
            prop_assert!(frames.iter().all(|frame| frame.exact || process.object_at(frame.address - 1).is_some()));
            Ok(())
        });
    outcome.unwrap();
}

#[test]
fn tables_give_function_bounds_and_the_frame_address() {
    need_programs!("gcc");
    let (process, _) = Program::build("gcc", "", "").run("calls");
    let &(start, size, _) = process.functions.iter().find(|(.., name)| name == "recurse").unwrap();
    let tables = &process.objects[0].tables;
    let unasked = || panic!("the debug file is not needed");
    assert_eq!(
        tables.function_bounds(ElfAddress(start + 4), unasked),
        Some(ElfAddress(start)..ElfAddress(start + size))
    );
    let at_entry =
        if process.arch == Arch::Arm64 { Cfa { register: 31, offset: 0 } } else { Cfa { register: 7, offset: 8 } };
    assert_eq!(tables.rule_at(ElfAddress(start), unasked).unwrap().cfa(), Some(at_entry));
    assert_eq!(tables.function_bounds(ElfAddress(8), || None), None);
}

#[test]
fn go_stacks_start_at_goexit_and_stop_where_the_runtime_switches_them() {
    need_programs!("go");
    let scratch = Scratch::default();
    scratch.write("main.go", "package main\nfunc main() { println(1) }\n");
    let symbols = scratch.sh("GOARCH=amd64 go build -o prog main.go; go tool nm prog");
    let address_of = |name: &str| {
        let line = symbols.lines().find(|line| line.trim_end_matches(".abi0").ends_with(name)).unwrap();
        u64::from_str_radix(line.split_whitespace().next().unwrap(), 16).unwrap()
    };
    let file = ElfFile::open(&scratch.path("prog")).unwrap();
    let mut without_text_start = file.data().to_vec();
    let table = file.file_offset(file.section_address(".gopclntab").unwrap()).unwrap().0 as usize;
    without_text_start[table + 24..][..8].fill(0);
    for file in [file, ElfFile::from_bytes(without_text_start).unwrap()].map(Arc::new) {
        let objects = vec![Object { bias: 0, tables: UnwindTables::new(file.clone()), file }];
        let mut process =
            Process { objects, debug: None, cache: RuleCache::default(), functions: Vec::new(), arch: Arch::X86_64 };
        let (main, stale) = (address_of(" main.main"), address_of(" runtime.main") + 1);
        for (caller, expected) in [(" runtime.goexit", Stack::Whole), (" runtime.mcall", Stack::Cut)] {
            let stack = [address_of(caller) + 1, stale, stale, stale].map(u64::to_le_bytes);
            let (frames, end) = process.unwind(&[0, 0, 0, 0, 0, 0, 0, 0x7000, main], stack.as_flattened());
            assert_eq!((frames.len(), end), (2, expected), "{caller}");
        }
    }
}

impl Process {
    /// The chain that the kernel finds by frame pointers, mended from the top of the stack.
    fn mended(&mut self, sample: &Sample) -> Vec<u64> {
        let (fp, sp) = if self.arch == Arch::Arm64 { (29, 31) } else { (6, 7) };
        let word = |address: u64| {
            let bytes = sample.stack.get(address.checked_sub(sample.registers[sp])? as usize..)?;
            Some(u64::from_le_bytes(*bytes.first_chunk()?))
        };
        let records = std::iter::successors(Some(sample.registers[fp]), |&record| word(record)).take(127);
        let callers = Vec::from_iter(records.map_while(|record| word(record.checked_add(8)?)));
        let (registers, top) = (self.registers(&sample.registers), &sample.stack[..sample.stack.len().min(512)]);
        let mut frames = Vec::new();
        let mended = mend(registers, top, callers.first().copied(), self, &mut frames);
        frames.iter().map(|frame| frame.address).chain(callers.into_iter().filter(|_| mended == Mended::Leaf)).collect()
    }

    /// Checks that the mended chain of each sample in the program's own code is its true stack, as far as `main`.
    fn check_mending(&mut self, samples: &[Sample]) {
        let mut checked = 0;
        for sample in samples {
            let (frames, end) = self.unwind(&sample.registers, &sample.stack);
            assert_eq!(end, Stack::Whole, "{}: {frames:x?}", self.names(&frames));
            if self.object_at(frames[0].address).unwrap().0 == 0 {
                let main = frames.iter().position(|&frame| self.names(&[frame]).starts_with("main")).unwrap();
                let truth = Vec::from_iter(frames[..main + 2].iter().map(|frame| frame.address));
                let mended = self.mended(sample);
                assert!(mended.starts_with(&truth), "{}: {mended:x?} is not {truth:x?}", self.names(&frames));
                checked += 1;
            }
        }
        assert!(checked > 0);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn frame_pointers_are_mended_at_every_instruction() {
    need_programs!("gcc", "clang");
    for compiler in ["gcc", "clang"] {
        let (mut process, samples) = Program::build(compiler, "-fno-omit-frame-pointer", "").run("steps");
        process.check_mending(&samples[..samples.len() - 3]);
    }
}

#[test]
fn arm64_frame_pointers_are_mended_with_or_without_a_record_in_the_leaf() {
    need_programs!(ARM64_GCC, "qemu-aarch64");
    for leaves in ["-momit-leaf-frame-pointer", "-mno-omit-leaf-frame-pointer"] {
        let flags = format!("-static -fno-omit-frame-pointer {leaves}");
        let (mut process, samples) = Program::build(ARM64_GCC, &flags, "").run("calls");
        process.check_mending(&samples);
    }
}
