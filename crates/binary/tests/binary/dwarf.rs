//! Lines and inline frames, from several compilers, DWARF versions and linkers.

use std::collections::BTreeSet;
use std::sync::Arc;

use perfx_binary::dwarf::{DebugInfo, Detail, Sources};
use perfx_binary::{ElfAddress, ElfFile};
use perfx_testkit::{Scratch, need_programs, seeded};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::symbolizer::{SourceFrame, code_addresses, differences, frames};

const MAIN: &str = "#include \"sub/steps.h\"
int other(int);
static inline __attribute__((always_inline)) void middle(int n) {
    for (int i = 0; i < n; i++) inner(other(i));
}
int main(int argc, char **argv) { middle(argc); if (argc > 9) __builtin_abort(); return 0; }
";
const STEPS: &str = "extern volatile int sink;
static inline __attribute__((always_inline)) void inner(int n) { sink = n; sink = n * 3; }
";
const OTHER: &str = "#include \"sub/steps.h\"\nvolatile int sink;\nint other(int n) { inner(n); return sink; }\n";

fn sources() -> Scratch {
    let scratch = Scratch::default();
    scratch.write("main.c", MAIN);
    scratch.write("other.c", OTHER);
    scratch.write("sub/steps.h", STEPS);
    scratch.write("inlined.cc", include_str!("programs/inlined.cc"));
    scratch
}

fn open(scratch: &Scratch, name: &str) -> Arc<ElfFile> {
    Arc::new(ElfFile::open(&scratch.path(name)).unwrap())
}

fn locate(scratch: &Scratch, name: &str, detail: Detail) -> (Vec<ElfAddress>, Sources) {
    let file = open(scratch, name);
    let addresses = code_addresses(&file, 10_000);
    let sources = DebugInfo::new(file, None, None).locate(&addresses, detail);
    (addresses, sources)
}

fn all_frames((addresses, sources): (Vec<ElfAddress>, Sources)) -> Vec<Vec<SourceFrame>> {
    (0..addresses.len()).map(|index| frames(&sources, index)).collect()
}

fn answers(scratch: &Scratch, name: &str) -> Vec<Vec<SourceFrame>> {
    all_frames(locate(scratch, name, Detail::Both))
}

/// The distinct chains, each as `name:line` from the innermost frame outwards.
fn chains(answers: &[Vec<SourceFrame>]) -> BTreeSet<String> {
    let chain =
        |frames: &Vec<SourceFrame>| frames.iter().map(|frame| format!("{}:{}", frame.name, frame.line)).collect();
    answers.iter().map(chain).map(|chain: Vec<String>| chain.join(" ")).collect()
}

/// Builds `prog`, compares it with LLVM, and checks that neither compression nor asking for less changes an answer.
#[track_caller]
fn check(scratch: &Scratch, build: &str) -> Sources {
    scratch.sh(&format!("{build}; objcopy --compress-debug-sections prog packed"));
    let (addresses, sources) = locate(scratch, "prog", Detail::Both);
    let found = differences(&scratch.path("prog"), &addresses, &sources);
    assert!(found.is_empty(), "{build}: {} differ, such as {}", found.len(), found[0]);
    assert!(!sources.names().is_empty(), "{build}");
    let lines = all_frames(locate(scratch, "packed", Detail::Lines));
    let inlines = all_frames(locate(scratch, "packed", Detail::Inlines));
    for (index, (lines, inlines)) in lines.iter().zip(&inlines).enumerate() {
        let both = frames(&sources, index);
        assert_eq!(lines, &[SourceFrame { name: String::new(), ..both[0].clone() }], "{build}");
        assert!(inlines.iter().map(|frame| &frame.name).eq(both.iter().map(|frame| &frame.name)), "{build}");
    }
    sources
}

#[test]
fn c_agrees_with_llvm_for_every_version_and_linker() {
    need_programs!("gcc", "clang", "ld.gold", "ld.lld", "mold", "llvm-symbolizer", "objcopy");
    let scratch = sources();
    for compiler in ["gcc", "clang"] {
        for flags in [
            "-gdwarf-2",
            "-gdwarf-3 -fuse-ld=gold",
            "-gdwarf-4 -fuse-ld=lld -ffunction-sections -no-pie",
            "-gdwarf-5 -fuse-ld=mold -ffunction-sections",
            "-gdwarf-5 -gdwarf64",
            "-gdwarf-5 -fdebug-prefix-map=$PWD=build/dir",
            "-g -m32 -shared -fPIC -nostdlib",
            "-g -nostdlib -no-pie -fno-pic -mcmodel=kernel -Wl,-Ttext=0xffffffff81000000,-e,main -D__builtin_abort=__builtin_trap",
        ] {
            if cfg!(target_arch = "x86_64") || !flags.contains("-nostdlib") {
                check(&scratch, &format!("{compiler} -O2 {flags} main.c other.c -o prog"));
                assert!(chains(&answers(&scratch, "prog")).contains("inner:2 middle:4 :6"), "{compiler} {flags}");
            }
        }
    }
}

#[test]
fn references_cross_units_after_link_time_optimisation() {
    need_programs!("gcc", "clang", "ld.lld", "llvm-symbolizer", "objcopy");
    let scratch = sources();
    for compiler in ["gcc", "clang -fuse-ld=lld"] {
        check(&scratch, &format!("{compiler} -O2 -g -flto main.c other.c -o prog"));
        assert!(chains(&answers(&scratch, "prog")).contains("inner:2 other:3 middle:4 :6"), "{compiler}");
    }
}

#[test]
fn units_without_aranges_are_found_among_those_with() {
    need_programs!("gcc", "clang", "llvm-symbolizer", "objcopy");
    let scratch = sources();
    check(&scratch, "gcc -O2 -g -c main.c; clang -O2 -g -c other.c; gcc main.o other.o -o prog");
    assert!(chains(&answers(&scratch, "prog")).contains("inner:2 :3"));
}

#[test]
fn arm64_agrees_with_llvm_in_both_byte_orders() {
    need_programs!("aarch64-linux-gnu-gcc", "llvm-symbolizer");
    let scratch = sources();
    for order in ["-mlittle-endian", "-mbig-endian"] {
        let build = format!("aarch64-linux-gnu-gcc {order} -O2 -g -shared -fPIC -nostdlib main.c other.c -o prog");
        check(&scratch, &format!("objcopy() {{ aarch64-linux-gnu-objcopy \"$@\"; }}; {build}"));
    }
}

#[test]
fn cxx_names_are_qualified_without_linkage_names() {
    need_programs!("g++", "clang++", "llvm-symbolizer", "objcopy");
    let scratch = sources();
    let build = |compiler| format!("{compiler} -g inlined.cc -x c++ other.c -o prog");
    let names = |sources: Sources| -> Vec<_> {
        sources.names().iter().map(|name| (name.text.to_string(), name.mangled)).collect()
    };
    let mangled = ("_ZN4demo6parser4stepEi".to_owned(), true);
    assert!(names(check(&scratch, &build("clang++ -O2"))).contains(&mangled));
    for compiler in ["g++ -O2", "g++ -O0 -gdwarf-4"] {
        let names = names(check(&scratch, &build(compiler)));
        assert!(names.contains(&mangled), "{names:?}");
        for built in
            ["demo::lexer::step", "demo::(anonymous namespace)::Local::poke", "demo::run::{lambda}::operator()"]
        {
            assert!(names.contains(&(built.to_owned(), false)), "{compiler}: {built} in {names:?}");
        }
    }
}

#[test]
fn rust_agrees_with_llvm() {
    need_programs!("rustc", "llvm-symbolizer", "objcopy");
    let scratch = Scratch::default();
    scratch.write(
        "main.rs",
        "mod parser { #[inline(always)] pub fn step(n: usize) { println!(\"{n}\") } }
        fn main() { parser::step(std::env::args().count()) }",
    );
    let sources = check(&scratch, "rustc -O -g --crate-name demo main.rs -o prog");
    assert!(sources.names().iter().any(|name| name.mangled && name.text.contains("4demo6parser4step")));
}

/// LLVM 14 finds no inline frames here, so the same code without split DWARF is the reference.
#[test]
fn rust_split_dwarf_after_link_time_optimisation_changes_no_answer() {
    need_programs!("rustc");
    let scratch = Scratch::default();
    scratch.write("main.rs", "fn main() { println!(\"{}\", std::env::args().count()) }");
    let build = |split| {
        scratch.sh(&format!("rustc -O -g -C lto=thin -C split-debuginfo={split} main.rs -o prog"));
        answers(&scratch, "prog")
    };
    let (whole, split) = (build("off"), build("unpacked"));
    assert!(whole.iter().any(|frames| frames.len() > 3));
    assert_eq!(whole.iter().zip(&split).find(|(whole, split)| whole != split), None);
}

#[test]
fn go_agrees_with_llvm() {
    need_programs!("go", "llvm-symbolizer", "objcopy");
    let scratch = Scratch::default();
    scratch.write("main.go", "package main\nfunc step(n int) { println(n) }\nfunc main() { step(1) }\n");
    let sources = check(&scratch, "go build -o prog main.go");
    assert!(sources.names().iter().any(|name| &*name.text == "main.step"));
}

#[test]
fn discarded_code_never_answers() {
    need_programs!("gcc", "clang", "ld.gold", "ld.lld", "mold", "objcopy");
    let scratch = sources();
    // Enough dead code to overlap all that is live, in the very unit that has `main`.
    let dead = (0..400).map(|n| format!("void dead{n}(int n) {{ doomed(n + {n}); doomed(n); }}\n"));
    let doomed = "#line 1000\nstatic inline __attribute__((always_inline)) void doomed(int n) { sink = n; }\n";
    let main = MAIN.replace("int main", "__attribute__((section(\".text.live\"))) int main");
    scratch.write("both.c", main + doomed + &dead.collect::<String>());
    for (object, compiler) in
        ["gcc -gdwarf-4", "gcc -gdwarf-5", "clang -gdwarf-4", "clang -gdwarf-5"].iter().enumerate()
    {
        scratch.sh(&format!("{compiler} -O1 -fPIE -c both.c -o {object}.o"));
        for linker in ["bfd", "gold", "lld", "mold", "lld -Wl,-z,dead-reloc-in-nonalloc=.debug_*=0xfffffffffffffffe"] {
            scratch.sh(&format!(
                "gcc -g -pie -fuse-ld={linker} -Wl,--gc-sections {object}.o other.c -o prog; objcopy --compress-debug-sections prog packed"
            ));
            for name in ["prog", "packed"] {
                let chains = chains(&answers(&scratch, name));
                assert!(chains.contains("inner:2 middle:4 :6"), "{compiler} {linker}: {chains:?}");
                let is_live = |frame: &str| frame.split_once(':').unwrap().1.parse::<u32>().unwrap() < 1000;
                assert!(
                    chains.iter().flat_map(|chain| chain.split(' ')).all(is_live),
                    "{compiler} {linker}: {chains:?}"
                );
            }
        }
    }
}

#[test]
fn split_dwarf_gives_the_same_answers_loose_moved_and_packaged() {
    need_programs!("gcc", "clang", "llvm-dwp");
    for compiler in ["gcc -gdwarf-4", "gcc -gdwarf-5", "clang -gdwarf-4", "clang -gdwarf-5"] {
        let scratch = sources();
        let build =
            |flags| scratch.sh(&format!("{compiler} -O2 {flags} -c main.c other.c; gcc main.o other.o -o prog"));
        build("");
        let expected = answers(&scratch, "prog");
        build("-gsplit-dwarf");
        assert_eq!(answers(&scratch, "prog"), expected, "{compiler}");
        scratch.sh("mkdir moved; mv prog *.dwo moved");
        assert_eq!(answers(&scratch, "moved/prog"), expected, "{compiler}");
        // Files of another build have other ids, and leave only the lines.
        scratch
            .sh("mkdir kept; mv moved/*.dwo kept; cp kept/main.dwo moved/other.dwo; cp kept/other.dwo moved/main.dwo");
        assert!(chains(&answers(&scratch, "moved/prog")).iter().all(|chain| chain.starts_with(':')), "{compiler}");
        scratch.sh("llvm-dwp kept/*.dwo -o moved/prog.dwp");
        assert_eq!(answers(&scratch, "moved/prog"), expected, "{compiler}");
    }
}

#[test]
fn dwz_changes_no_answer() {
    need_programs!("g++", "dwz");
    let scratch = sources();
    for (version, form) in [("4", ""), ("5", ""), ("5", "--dwarf-5")] {
        scratch.sh(&format!("g++ -O2 -gdwarf-{version} inlined.cc -x c++ other.c -o prog; cp prog twin"));
        let expected = answers(&scratch, "prog");
        scratch.sh(&format!("dwz {form} -m shared prog twin"));
        assert_ne!(answers(&scratch, "prog"), expected);
        let (file, shared) = (open(&scratch, "prog"), open(&scratch, "shared"));
        let addresses = code_addresses(&file, 10_000);
        let sources = DebugInfo::new(file, Some(shared), None).locate(&addresses, Detail::Both);
        assert!(all_frames((addresses, sources)) == expected, "{version} {form}");
    }
}

#[test]
fn files_have_their_digest_and_their_path_as_it_is() {
    need_programs!("clang", "md5sum");
    let scratch = sources();
    let digest = scratch.sh("d=$(printf 'caf\\351 x'); mkdir \"$d\"; cp -r other.c sub \"$d\"
        clang -O2 -gdwarf-5 main.c \"$d/other.c\" -o prog; md5sum other.c");
    let (_, sources) = locate(&scratch, "prog", Detail::Lines);
    let file = sources.files().iter().find(|file| file.path.ends_with("other.c")).unwrap();
    assert_eq!(format!("{:032x}", u128::from_be_bytes(file.md5.unwrap())), digest[..32]);
    assert_eq!(std::fs::read_to_string(&file.path).unwrap(), OTHER);
}

#[test]
fn the_function_at_an_address_is_the_entry_in_the_split_file() {
    need_programs!("gcc");
    let scratch = sources();
    let symbol = scratch.sh("gcc -O1 -g -gsplit-dwarf main.c other.c -o prog; nm prog | grep ' other$'");
    let info = DebugInfo::new(open(&scratch, "prog"), None, None);
    let units = info.units();
    let function = units.function_at(ElfAddress(u64::from_str_radix(&symbol[..16], 16).unwrap())).unwrap();
    let name_of = |entry: perfx_binary::dwarf::Entry<'_, '_>| {
        let name = entry.unit.as_gimli().entry(entry.offset).unwrap().attr_value(gimli::DW_AT_name);
        entry.unit.text(name.unwrap()).unwrap().to_vec()
    };
    let result = function.unit.as_gimli().entry(function.offset).unwrap().attr_value(gimli::DW_AT_type).unwrap();
    assert_eq!(name_of(function), b"other");
    assert_eq!(name_of(units.follow(function.unit, result).unwrap()), b"int");
}

#[test]
fn the_answer_is_the_same_at_any_thread_count_and_a_second_time() {
    need_programs!("g++");
    let scratch = sources();
    scratch.sh("g++ -O2 -g -gz inlined.cc -x c++ other.c -o prog");
    let answer = |threads| {
        let file = open(&scratch, "prog");
        let (addresses, info) = (code_addresses(&file, 10_000), DebugInfo::new(file, None, None));
        let locate = || format!("{:?}", info.locate(&addresses, Detail::Both));
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| rayon::join(locate, locate))
    };
    let (one, many) = (answer(1), answer(8));
    assert!(one == many && one.0 == one.1 && one.0.contains("lexer::step"));
}

#[test]
fn damaged_sections_cause_no_panic_or_hang() {
    need_programs!("g++", "clang");
    let scratch = sources();
    for build in
        ["g++ -gdwarf-4 -fno-asynchronous-unwind-tables -fno-exceptions inlined.cc -x c++", "clang -gdwarf-5 main.c"]
    {
        scratch.sh(&format!("{build} -O2 other.c -o prog"));
        let file = open(&scratch, "prog");
        let addresses = code_addresses(&file, 200);
        let is_read = |name: &[u8]| name.starts_with(b".debug_") || name.starts_with(b".eh_frame");
        let sections = file.sections().iter().filter(|section| is_read(file.section_name(section)));
        let places: Vec<_> = sections
            .map(|section| file.section_data(section).unwrap())
            .map(|data| (data.as_ptr().addr() - file.data().as_ptr().addr(), data.len()))
            .collect();
        let change =
            (prop::sample::select(places), any::<prop::sample::Index>(), prop_oneof![any::<u8>(), Just(0), Just(255)]);
        let outcome = TestRunner::new(seeded(400)).run(&prop::collection::vec(change, 1..12), |changes| {
            let mut bytes = file.data().to_vec();
            changes.into_iter().for_each(|((start, size), at, byte)| bytes[start + at.index(size)] = byte);
            let damaged = Arc::new(ElfFile::from_bytes(bytes).unwrap());
            let sources = DebugInfo::new(damaged.clone(), None, None).locate(&addresses, Detail::Both);
            let tables = perfx_binary::unwind::UnwindTables::new(damaged);
            for (index, &address) in addresses.iter().enumerate() {
                prop_assert!(frames(&sources, index).len() < 1000);
                prop_assert!(tables.function_bounds(address, || None).is_none_or(|bounds| bounds.contains(&address)));
                tables.rule_at(address, || None);
            }
            Ok(())
        });
        outcome.unwrap();
    }
}
