//! Readable names.

use perfx_binary::{demangle, is_named, short_name};
use perfx_testkit::{Scratch, need_programs, seeded};
use proptest::prelude::*;

#[test]
fn names_are_demangled_in_full_and_in_short() {
    for (raw, full, short) in [
        ("main", "main", "main"),
        ("work.isra.0.cold", "work.isra.0.cold", "work"),
        ("runtime.mallocgc", "runtime.mallocgc", "runtime.mallocgc"),
        ("_Zebra", "_Zebra", "_Zebra"),
        ("_Z4worki", "work(int)", "work"),
        ("_Z4worki.part.0.cold", "work(int) [clone .part.0] [clone .cold]", "work"),
        ("_ZL4worki.llvm.123", "work(int) [clone .llvm.123]", "work"),
        ("_ZN1n3maxIdEET_S1_", "double n::max<double>(double)", "n::max<double>"),
        ("_ZNK1A3getEv", "A::get() const", "A::get"),
        ("_ZN12_GLOBAL__N_15countE", "(anonymous namespace)::count", "(anonymous namespace)::count"),
        ("_ZN1AILm128ELin1ELj3EE1fEv", "A<128ul, -1, 3u>::f()", "A<128ul, -1, 3u>::f"),
        ("_Z1fIiJEEvT_DpOT0_", "void f<int>(int)", "f<int>"),
        (
            "_Z1fIJPvjEEvDpRKT_",
            "void f<void*, unsigned int>(void* const&, unsigned int const&)",
            "f<void*, unsigned int>",
        ),
        ("_Z1fIJRicEEvDpOT_", "void f<int&, char>(int&, char&&)", "f<int&, char>"),
        ("_Z1fIJEEviDpT_l", "void f<>(int, long)", "f<>"),
        ("_Z1fIiEPFvlET_", "void (*f<int>(int))(long)", "f<int>"),
        ("_Z1fRA2_A3_KcM1AKFivE", "f(char const (&) [2][3], int (A::*)() const)", "f"),
        (
            "_ZZ4mainENKUlT_E_clIiEEDaS_",
            "auto main::{lambda(auto:1)#1}::operator()<int>(int) const",
            "main::{lambda(auto:1)#1}::operator()<int>",
        ),
        ("_Z1fITkSt8integraliEvT_Q1CIS0_E", "void f<int>(int)", "f<int>"),
        ("_ZNSi4swapERSi", "std::istream::swap(std::istream&)", "std::istream::swap"),
        ("_Znwm@plt", "operator new(unsigned long)@plt", "operator new@plt"),
        ("_ZN4demo3run17h0123456789abcdefE.llvm.42", "demo::run", "demo::run"),
        ("_ZN4demo10f$LT$T$GT$17h0123456789abcdefE", "demo::f<T>", "demo::f<T>"),
        ("_RNvNtCs1234_4demo6parser4step", "demo::parser::step", "demo::parser::step"),
    ] {
        assert_eq!((&*demangle(raw), &*short_name(raw)), (full, short));
        assert!([raw, full, short].iter().all(|name| is_named(raw, name)) && !is_named(raw, "wor"), "{raw}");
    }
}

#[test]
fn what_compilers_write_is_spelt_as_by_binutils() {
    need_programs!("g++", "clang++", "nm", "c++filt");
    let scratch = Scratch::default();
    scratch.write("templates.cc", include_str!("programs/templates.cc"));
    scratch.sh("for compiler in g++ clang++; do $compiler -std=c++17 -c templates.cc -o $compiler.o; done");
    scratch.sh("{ nm -j *.o; nm -jD $(g++ -print-file-name=libstdc++.so); } | grep -o '^_Z[^@]*' >names");
    let (names, wanted) = (scratch.sh("cat names"), scratch.sh("c++filt --no-verbose <names"));
    let pairs = Vec::from_iter(names.lines().zip(wanted.lines()).filter(|(raw, readable)| raw != readable));
    assert!(pairs.len() > 5000);
    pairs.into_iter().for_each(|(raw, readable)| assert_eq!(demangle(raw), readable, "{raw}"));
}

#[test]
fn long_and_deep_names_are_demangled_and_absurd_ones_left() {
    let word = "x".repeat(100_000);
    assert_eq!(demangle(&format!("_Z100000{word}v")), format!("{word}()"));
    let nested = |depth| format!("_Z1f{}i{}", "1AI".repeat(depth), "E".repeat(depth));
    assert_eq!(demangle(&nested(60)).matches("A<").count(), 60);
    assert_eq!(demangle(&nested(100_000)), nested(100_000));
    // Each parameter is twice the one before.
    let doubling = ('0'..='9').chain('A'..='Z').map(|before| format!("S_IS{before}_S{before}_E"));
    let bomb = format!("_Z1f1AIiE{}", doubling.collect::<String>());
    assert_eq!(demangle(&bomb), bomb);
    let ambiguous = format!("_Z1fIX{}", "sr1AIX".repeat(100));
    assert_eq!(demangle(&ambiguous), ambiguous);
}

proptest! {
    #![proptest_config(seeded(2000))]
    #[test]
    fn any_name_is_found_by_its_readable_forms(raw in "(_Z|_ZN|_R|_RNv)(1a|2bc|[A-Za-z0-9_.$@é]|17h|S_|S0_|T_|Dp|IJ|Ul|sr|Ev){0,12}") {
        prop_assert!(!demangle(&raw).is_empty() && is_named(&raw, &short_name(&raw)));
    }
}
