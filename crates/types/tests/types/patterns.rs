//! Ways in which compilers reach a field, each with the right answers in a comment.

use perfx_binary::short_name;
use perfx_testkit::{Scratch, need, need_programs};
use perfx_types::{Landing, Target};

use crate::{ask, instructions, open, short};

const C: &str = include_str!("programs/patterns.c");
const OTHER: &str = include_str!("programs/other.c");
const CXX: &str = include_str!("programs/patterns.cc");
const RUST: &str = include_str!("programs/patterns.rs");
const ARM_CLANG: &str = "clang --target=aarch64-linux-gnu -fuse-ld=lld";
/// Other versions of the compilers may leave a variable without a location.
const MOST_MISSED: usize = 1;

struct Pattern<'a> {
    function: &'a str,
    required: Vec<&'a str>,
    allowed: Vec<&'a str>,
}

fn patterns(source: &str) -> impl Iterator<Item = Pattern<'_>> {
    source.lines().filter_map(|line| line.trim().strip_prefix("// ").filter(|line| line.starts_with("p_"))).map(
        |line| {
            let mut parts = line.split(" ~ ");
            let mut required = parts.next().unwrap().split(" = ");
            Pattern { function: required.next().unwrap(), required: required.collect(), allowed: parts.collect() }
        },
    )
}

/// Whether an answer is the expected one. It may name a type around that one, or go on into a library's member.
fn is_it(target: &Target, expected: &str) -> bool {
    let Target::Field(field) = target else { return false };
    let found = short(target);
    // One instruction may move several neighbours.
    let is_among = expected
        .split_once(' ')
        .is_some_and(|(name, member)| found.starts_with(name) && field.name.split(", ").any(|one| one == member));
    let member = expected.rsplit(' ').next().unwrap();
    let is_wrapped =
        field.data_type.name.contains(expected.split(' ').next().unwrap()) && found.ends_with(&format!(".{member}"));
    let is_held = is_wrapped || is_library(target) && expected.contains(' ') && found.ends_with(&format!(" {member}"));
    found
        .strip_prefix(expected)
        .is_some_and(|rest| rest.is_empty() || expected.contains(' ') && rest.starts_with(['.', '$']))
        || is_held
        || is_among
}

/// The insides of containers, whose members are not the patterns' business.
fn is_library(target: &Target) -> bool {
    let names = ["std::", "__gnu_cxx::", "core::", "alloc::", "hashbrown::"];
    matches!(target, Target::Field(field) if names.iter().any(|name| field.data_type.name.contains(name)))
}

/// Builds `program` with a command. No answer may be wrong, and hardly any may be missing.
#[track_caller]
fn check(command: &str) {
    let scratch = Scratch::default();
    let files = [("patterns.c", C), ("other.c", OTHER), ("patterns.cc", CXX), ("patterns.rs", RUST)];
    files.iter().for_each(|(name, text)| _ = scratch.write(name, text));
    scratch.sh(command);
    let image = open(&scratch.path("program"));
    let sources = files.iter().filter(|(name, _)| command.split([' ', ';']).any(|word| word == *name));
    let (mut missed, mut wrong, mut count) = (Vec::new(), Vec::new(), 0);
    for Pattern { function, required, allowed } in sources.flat_map(|(_, text)| patterns(text)) {
        let is_named = |name: &str| !name.contains(".cold") && short_name(name).rsplit("::").next() == Some(function);
        let symbol = image.functions().find(|symbol| image.aliases(symbol).iter().any(|name| is_named(name)));
        let code = instructions(&image, &symbol.expect(function));
        let answers = ask(&image, code.iter().map(|&(address, _)| address), Landing::On);
        let missing = required.iter().filter(|expected| !answers.iter().any(|answer| is_it(&answer.target, expected)));
        missed.extend(missing.take(1).map(|expected| format!("{function}: {expected}")));
        for ((_, text), answer) in code.iter().zip(&answers) {
            let Target::Field(field) = &answer.target else { continue };
            // Variables in the frame are the compiler's choice.
            let is_local = ["%rsp", "(%rbp)", "[sp", "[x29"].iter().any(|base| text.contains(base));
            let is_listed = required.iter().chain(&allowed).any(|expected| is_it(&answer.target, expected));
            if !is_listed
                && !is_library(&answer.target)
                && !(is_local && (field.name.is_empty() || command.contains("0 ")))
            {
                wrong.push(format!("{function}: {text}: {}", short(&answer.target)));
            }
        }
        count += 1;
    }
    println!("{command}: {count} patterns, missed {missed:?}, wrong {wrong:?}");
    assert!(wrong.is_empty(), "{command}: wrong: {wrong:#?}");
    assert!(missed.len() <= MOST_MISSED, "{command}: missed: {missed:#?}");
}

fn check_c(compiler: &str, flags: &[&str]) {
    flags.iter().for_each(|flags| check(&format!("{compiler} -g {flags} patterns.c other.c -o program")));
}

fn check_cxx(compiler: &str, flags: &[&str]) {
    flags.iter().for_each(|flags| check(&format!("{compiler} -g -std=c++17 {flags} patterns.cc -o program")));
}

fn check_rust(flags: &str) {
    let rustc = "rustc --edition 2024 --crate-type cdylib -g -Zmerge-functions=disabled";
    check(&format!("RUSTC_BOOTSTRAP=1 {rustc} {flags} patterns.rs -o program"));
}

#[test]
fn c_from_gcc() {
    check_c("gcc", &["-O0", "-O1", "-O2", "-O3", "-Os"]);
}

#[test]
fn c_from_clang() {
    need_programs!("clang");
    check_c("clang", &["-O0", "-O1", "-O2", "-Os"]);
}

#[test]
fn c_in_libraries_and_at_fixed_addresses() {
    let shared = ["-O2 -shared -fPIC", "-O2 -shared -fPIC -fvisibility=protected -mtls-dialect=gnu2"];
    check_c("gcc", &shared[..if cfg!(target_arch = "x86_64") { 2 } else { 1 }]);
    check_c("gcc", &["-O2 -no-pie -fno-pie", "-O2 -fstack-protector-all -fno-omit-frame-pointer"]);
}

#[test]
fn c_in_every_form_of_dwarf() {
    need_programs!("clang", "dwz", "llvm-dwp");
    let flags = ["-O2 -gdwarf-4", "-O2 -gdwarf-3", "-O2 -gsplit-dwarf", "-O2 -gz -flto -rdynamic"];
    check_c("gcc", &flags);
    check_c("clang", &["-O2 -gdwarf-4"]);
    check("gcc -g -O2 patterns.c other.c -o program; cp program twin; dwz -m shared -M $PWD/shared program twin");
}

#[test]
fn c_on_arm64() {
    need_programs!("aarch64-linux-gnu-gcc", "clang", "ld.lld");
    check_c("aarch64-linux-gnu-gcc -mno-outline-atomics", &["-O0", "-O2", "-Os", "-O2 -shared -fPIC -march=armv8.2-a"]);
    check_c(ARM_CLANG, &["-O0 -mno-outline-atomics", "-O2 -mno-outline-atomics"]);
}

#[test]
fn cxx_from_gcc() {
    check_cxx("g++", &["-O1", "-O2", "-O3"]);
}

#[test]
fn cxx_from_clang() {
    need_programs!("clang++");
    // By default Clang describes a class only where it is constructed, which no pattern does.
    check_cxx("clang++ -fstandalone-debug", &["-O1", "-O2"]);
}

#[test]
fn cxx_with_type_units() {
    need_programs!("clang++", "llvm-dwp");
    check_cxx("g++ -O2 -fdebug-types-section", &["-gdwarf-4", "-gsplit-dwarf"]);
    let build = "clang++ -g -std=c++17 -O2 -fstandalone-debug -fdebug-types-section -gsplit-dwarf -c patterns.cc; clang++ patterns.o -o program";
    check(&format!("{build}; llvm-dwp patterns.dwo -o program.dwp; rm patterns.dwo"));
}

#[test]
fn cxx_on_arm64() {
    need_programs!("aarch64-linux-gnu-g++");
    check_cxx("aarch64-linux-gnu-g++", &["-O2"]);
}

#[test]
fn rust() {
    need_programs!("rustc");
    ["1", "3", "s"].iter().for_each(|level| check_rust(&format!("-Copt-level={level}")));
}

#[test]
fn rust_on_arm64() {
    need_programs!("rustc", "aarch64-linux-gnu-gcc");
    let target = "--target aarch64-unknown-linux-gnu";
    let library = Scratch::default().sh(&format!("rustc {target} --print target-libdir"));
    need!(std::path::Path::new(library.trim()).exists(), "Rust's library for arm64 is not installed");
    check_rust(&format!("-Copt-level=3 {target} -Clinker=aarch64-linux-gnu-gcc"));
}
