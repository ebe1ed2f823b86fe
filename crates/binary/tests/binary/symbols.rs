//! Names from ELF files.

use perfx_binary::{ElfAddress, FileOffset, Locator, Settings, Wanted};
use perfx_testkit::{Scratch, need_programs, seeded};
use proptest::prelude::*;

use crate::fixtures::{build, has, name_at, nm, open, project};

const ASSEMBLY: &str = r"
.macro function name, size
  .type \name, %function
  .size \name, \size
  \name:
.endm
.text
.globl __lib_seek, seek64, seek, fold_b, fold_a
function __lib_seek, 16
function seek64, 16
function seek, 16
.skip 16
function fold_b, 16
function fold_a, 16
.skip 32
function outer, 48
.skip 8
label:
.skip 8
function inner, 8
.skip 32
sizeless:
.skip 16
function last, 4
.skip 4
.data
.type table, %object
.size table, 24
table: .skip 32
";

#[test]
fn symbols_are_chosen_and_bounded_in_every_class_and_byte_order() {
    need_programs!("clang", "ld.lld");
    let scratch = Scratch::default();
    scratch.write("a.s", ASSEMBLY);
    for target in ["x86_64", "i386", "aarch64", "aarch64_be", "thumbv7", "powerpc", "riscv64"] {
        let thumb = if target == "thumbv7" { "-mthumb" } else { "" };
        scratch.sh(&format!("clang --target={target}-linux-gnu {thumb} -c a.s; ld.lld -shared a.o -o a.so"));
        let image = open(&scratch.path("a.so"));
        let start = nm(&scratch, "a.so", "seek64") & !1;
        let names = [0, 15, 16, 32, 48, 60, 64, 72, 96, 111, 112, 116]
            .map(|at| name_at(&image, start + at).unwrap_or_default());
        let expected =
            ["seek", "seek", "fold_a", "", "outer", "outer", "inner", "outer", "sizeless", "sizeless", "last", ""];
        assert_eq!(names, expected, "{target}");
        let seek = image.symbol_at(ElfAddress(start)).unwrap();
        assert_eq!(image.aliases(&seek), ["seek", "seek64", "__lib_seek"], "{target}");
        assert_eq!(image.functions_named("__lib_seek"), [seek]);
        let table = nm(&scratch, "a.so", "table");
        assert_eq!(image.data_symbol_at(ElfAddress(table + 23)).unwrap().name, "table");
        assert_eq!(image.data_symbol_at(ElfAddress(table + 24)), None);
        scratch.sh("ld.lld -s -shared a.o -o stripped.so");
        assert_eq!(name_at(&open(&scratch.path("stripped.so")), start).unwrap(), "seek", "{target}");
    }
}

#[test]
fn an_old_version_never_names_a_function_that_has_a_current_name() {
    let scratch = Scratch::default();
    let source = "void __seek(void) {}\nasm(\".symver __seek, sk@V1; .symver __seek, seek@@V2\");";
    scratch.write("a.c", source);
    scratch.write("versions", "V1 { sk; }; V2 { global: seek; local: *; };");
    scratch.sh("gcc -shared -fPIC -Wl,--version-script=versions a.c -o a.so; strip a.so -o stripped.so");
    for file in ["a.so", "stripped.so"] {
        let image = open(&scratch.path(file));
        assert_eq!(image.functions_named("sk")[0].name, "seek", "{file}");
    }
}

/// Each `call_X` only calls `X`. `taken` has its address taken, which moves its stub to `.plt.got`.
const CALLS: &str = "
void first(void), second(void), taken(void);
static void chosen(void) {}
static void *picker(void) { return chosen; }
static void picked(void) __attribute__((ifunc(\"picker\")));
void *address(void) { return taken; }
void call_first(void) { first(); }
void call_second(void) { second(); }
void call_taken(void) { taken(); }
void call_picked(void) { picked(); }
";

#[test]
fn stubs_are_named_in_every_layout() {
    need_programs!("clang", "ld.gold", "ld.lld", "mold", "llvm-objdump", "aarch64-linux-gnu-gcc");
    let scratch = Scratch::default();
    scratch.write("calls.c", CALLS);
    let x86 = ["bfd", "gold", "lld", "mold"]
        .into_iter()
        .flat_map(|linker| ["", "-Wl,-z,now", "-m32"].map(|flags| format!("gcc -fuse-ld={linker} {flags}")));
    let others = [
        "gcc -fcf-protection -Wl,-z,ibtplt",
        "gcc -fcf-protection -Wl,-z,ibtplt -m32",
        "gcc -fcf-protection -fuse-ld=lld",
        "aarch64-linux-gnu-gcc",
        "aarch64-linux-gnu-gcc -mbranch-protection=standard -Wl,-z,pac-plt",
        "clang --target=aarch64-linux-gnu -fuse-ld=lld -mbranch-protection=bti",
        "clang --target=armv7-linux-gnueabihf -fuse-ld=lld",
    ];
    for compiler in x86.filter(|_| cfg!(target_arch = "x86_64")).chain(others.map(String::from)) {
        scratch.sh(&format!("{compiler} -shared -fPIC -nostdlib calls.c -o calls.so"));
        let image = open(&scratch.path("calls.so"));
        // Clang calls a local indirect function without a stub.
        let callees = ["first", "second", "taken", "picked"].into_iter();
        for callee in callees.filter(|&callee| callee != "picked" || !compiler.starts_with("clang")) {
            let code =
                scratch.sh(&format!("llvm-objdump --no-show-raw-insn --disassemble-symbols=call_{callee} calls.so"));
            let call = code.lines().rfind(|line| line.contains("\tcall") || line.contains("\tbl\t")).unwrap();
            let stub = u64::from_str_radix(call.split("0x").nth(1).unwrap().split(' ').next().unwrap(), 16).unwrap();
            let symbol = image.symbol_at(ElfAddress(stub + 5)).unwrap();
            assert_eq!((symbol.start.0, &*symbol.name), (stub, &*format!("{callee}@plt")), "{compiler}");
        }
    }
    scratch.sh("clang --target=riscv64-linux-gnu -fuse-ld=lld -mno-relax -shared -fPIC -nostdlib calls.c -o calls.so");
    assert!(["first@plt", "picked@plt"].iter().all(|stub| has(&open(&scratch.path("calls.so")), stub)));
}

#[test]
fn a_static_program_names_the_stubs_of_its_indirect_functions() {
    let scratch = project();
    scratch.sh("gcc -static -DNAME=heavy main.c -o prog");
    assert!(has(&open(&scratch.path("prog")), "memcpy@plt"));
}

#[test]
fn stripped_functions_are_named_by_address_or_by_mini_debug_info() {
    need_programs!("xz");
    let scratch = project();
    build(&scratch);
    scratch.sh("strip prog -o bare; objcopy --only-keep-debug prog mini; strip -g mini; xz mini");
    scratch.sh("objcopy --add-section .gnu_debugdata=mini.xz bare small");
    let (heavy, bare) = (nm(&scratch, "prog", "heavy"), open(&scratch.path("bare")));
    assert_eq!(name_at(&bare, heavy + 4), Some(format!("sub_{heavy:x}")));
    assert_eq!(bare.functions_named(&format!("sub_{heavy:x}"))[0].start.0, heavy);
    assert!(bare.stripped().is_some() && open(&scratch.path("prog")).stripped().is_none());
    assert_eq!(name_at(&open(&scratch.path("small")), heavy + 4).unwrap(), "heavy");
}

#[test]
fn a_debug_file_alone_converts_offsets_as_its_program_does() {
    need_programs!("ld.gold", "ld.lld", "mold");
    let scratch = project();
    for flags in ["bfd", "bfd -no-pie", "gold", "lld", "lld -no-pie", "mold"] {
        scratch
            .sh(&format!("gcc -g -DNAME=heavy -fuse-ld={flags} main.c -o prog; objcopy --only-keep-debug prog debug"));
        let heavy = ElfAddress(nm(&scratch, "prog", "heavy"));
        let (program, debug) = (open(&scratch.path("prog")), open(&scratch.path("debug")));
        assert_eq!(debug.elf_address(program.file_offset(heavy).unwrap()), Some(heavy), "{flags}");
        assert!(program.code(heavy, 4).is_some() && debug.code(heavy, 4).is_none());
    }
}

#[test]
fn damaged_files_cause_no_panic() {
    let scratch = project();
    scratch.sh("gcc -g -gz -DNAME=heavy main.c -o prog; gcc -g -c -DNAME=heavy main.c -o module");
    let files = ["prog", "module"].map(|name| std::fs::read(scratch.path(name)).unwrap());
    let locator = Locator::new(Settings::default());
    let changes =
        prop::collection::vec((0..4096usize, any::<bool>(), prop_oneof![any::<u8>(), Just(0xff)], 1..9usize), 1..30);
    proptest!(seeded(400), |(which in 0..2usize, changes in changes)| {
        let mut bytes = files[which].clone();
        for (at, from_end, byte, len) in changes {
            let at = if from_end { bytes.len() - 1 - at % bytes.len() } else { at % bytes.len() };
            bytes[at..].iter_mut().take(len).for_each(|old| *old = byte);
        }
        if let Ok(image) = locator.open(&Wanted::new(&scratch.write("damaged", bytes))) {
            let _ = (image.functions().count(), image.debug_file().map(|file| file.section(".debug_info")));
            for address in (0..0x1200).step_by(64).filter_map(|offset| image.elf_address(FileOffset(offset))) {
                let _ = (image.data_symbol_at(address), image.code(address, 16));
                prop_assert!(image.symbol_at(address).is_none_or(|symbol| symbol.start <= address));
            }
        }
    });
}

#[test]
fn a_stripped_go_program_names_its_functions() {
    need_programs!("go");
    let scratch = Scratch::default();
    scratch.write("main.go", "package main\nfunc main() { println(1) }\n");
    for mode in ["exe", "pie"] {
        scratch.sh(&format!("go build -buildmode={mode} -o prog main.go; strip prog -o stripped"));
        let image = open(&scratch.path("stripped"));
        for name in ["main.main", "runtime.mallocgc"] {
            assert_eq!(name_at(&image, nm(&scratch, "prog", name) + 5).as_deref(), Some(name), "{mode}");
        }
    }
}

#[test]
fn mini_debug_info_that_unpacks_too_far_is_passed_over_with_a_warning() {
    need_programs!("gcc", "xz");
    let scratch = project();
    build(&scratch);
    for (size, is_read) in [("1M", true), ("65M", false)] {
        scratch.sh(&format!(
            "cp prog mini; truncate -s {size} mini; xz -0f mini; objcopy -S --add-section .gnu_debugdata=mini.xz prog small"
        ));
        let locator = perfx_binary::Locator::new(Default::default());
        let image = locator.open(&perfx_binary::Wanted::new(&scratch.path("small"))).unwrap();
        assert_eq!((has(&image, "heavy"), locator.warnings().is_empty()), (is_read, is_read));
    }
}

#[test]
fn a_compressed_symbol_table_is_read() {
    need_programs!("gcc", "eu-elfcompress");
    let scratch = project();
    build(&scratch);
    scratch.sh("eu-elfcompress --force -t zlib -n .symtab -n .strtab prog");
    let image = open(&scratch.path("prog"));
    assert!(image.program().unwrap().find_section(".symtab").unwrap().is_compressed() && has(&image, "heavy"));
}
