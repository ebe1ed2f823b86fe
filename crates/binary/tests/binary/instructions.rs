//! The decoders in this process, held against objdump.

use std::path::Path;

use perfx_binary::instructions::{Code, Disassembler, Flow, Listing, TokenKind, tokens};
use perfx_binary::{Arch, ElfAddress, ElfFile};
use perfx_testkit::{Scratch, need_programs};
use proptest::prelude::*;

fn raw(arch: Arch, bytes: &[u8]) -> Code<'_> {
    Code { arch, start: ElfAddress(0x1000), bytes, known_starts: &[], file: None }
}

fn texts(code: &Code) -> Vec<String> {
    let listing = Disassembler::default().disassemble(code).unwrap();
    listing.instructions().iter().map(|found| listing.text(found).into()).collect()
}

/// Checks the boundaries, flow and addresses of all of a file's `.text`, and that most of the wording is the same.
fn compare(path: &Path, objdump: &str, style: Option<&str>, least_same_text: f64) {
    let file = ElfFile::open(path).unwrap();
    let (start, bytes) = (file.section_address(".text").unwrap(), file.section(".text").unwrap());
    let code = Code { start, file: Some(&file), ..raw(file.arch(), bytes) };
    let decode = |objdump: Option<&str>| {
        Disassembler { style: style.map(String::from), objdump: objdump.map(Into::into) }.disassemble(&code).unwrap()
    };
    let (ours, theirs) = (decode(None), decode(Some(objdump)));
    let mut same_text = 0;
    for (a, b) in ours.instructions().iter().zip(theirs.instructions()) {
        let (our_text, their_text) = (ours.text(a), theirs.text(b));
        assert_eq!((a.address, a.flow, a.reference), (b.address, b.flow, b.reference), "{our_text} / {their_text}");
        same_text += usize::from(our_text.split_whitespace().eq(their_text.split_whitespace()));
    }
    assert_eq!(ours.instructions().len(), theirs.instructions().len());
    assert!(ours.instructions().iter().any(|found| found.flow == Flow::Call && found.target().is_some()));
    let share = same_text as f64 / ours.instructions().len() as f64;
    assert!(share >= least_same_text, "only {share} of the text is objdump's");
}

fn libc_of(compiler: &str) -> std::path::PathBuf {
    Scratch::default().sh(&format!("{compiler} -print-file-name=libc.so.6")).trim().into()
}

#[test]
fn all_of_libc_is_as_objdump_has_it_on_x86_64() {
    need_programs!("x86_64-linux-gnu-gcc", "x86_64-linux-gnu-objdump");
    for style in [None, Some("intel")] {
        compare(&libc_of("x86_64-linux-gnu-gcc"), "x86_64-linux-gnu-objdump", style, 0.98);
    }
}

#[test]
fn all_of_libc_is_as_objdump_has_it_on_arm64() {
    need_programs!("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-objdump");
    compare(&libc_of("aarch64-linux-gnu-gcc"), "aarch64-linux-gnu-objdump", None, 0.97);
}

#[test]
fn i386_is_as_objdump_has_it() {
    need_programs!("x86_64-linux-gnu-gcc", "x86_64-linux-gnu-objdump");
    let scratch = Scratch::default();
    scratch.write("a.c", "int t[9]; int g(int); int f(int n) { int s = 0; while (n--) s += g(t[n % 9]); return s; }");
    scratch.sh("x86_64-linux-gnu-gcc -m32 -O1 -fPIC -shared -nostdlib a.c -o a.so");
    compare(&scratch.path("a.so"), "x86_64-linux-gnu-objdump", None, 0.9);
}

#[test]
fn objdump_takes_code_that_is_in_no_file() {
    need_programs!("x86_64-linux-gnu-objdump");
    let code = raw(Arch::X86_64, b"\x48\x8b\x05\x10\0\0\0\x75\xf7\xc3");
    let facts = |listing: Listing| Vec::from_iter(listing.instructions().iter().map(|i| (i.flow, i.reference)));
    let through = |objdump: &str| Disassembler { objdump: Some(objdump.into()), style: None }.disassemble(&code);
    let expected = facts(Disassembler::default().disassemble(&code).unwrap());
    assert_eq!(facts(through("x86_64-linux-gnu-objdump").unwrap()), expected);
    assert!(through("false").unwrap_err().to_string().contains("--objdump"));
}

#[test]
fn a_known_start_puts_the_decoder_back_in_step() {
    // A byte of data that looks like the start of a call, then `dec %eax` and `ret`.
    let code = Code { known_starts: &[ElfAddress(0x1001)], ..raw(Arch::X86_64, b"\xe8\xff\xc8\xc3\x90") };
    assert_eq!(texts(&code), ["(bad)", "dec    %eax", "ret", "nop"]);
}

#[test]
fn tokens_have_kinds() {
    use TokenKind::*;
    let listing = Disassembler::default().disassemble(&raw(Arch::X86_64, b"\xf0\x83\x07\x01")).unwrap();
    let tokens = Vec::from_iter(tokens(listing.text(&listing.instructions()[0])).filter(|&(kind, _)| kind != Plain));
    assert_eq!(tokens, [(Mnemonic, "lock addl"), (Number, "$0x1"), (Register, "%rdi")]);
}

proptest! {
    #![proptest_config(perfx_testkit::seeded(300))]

    #[test]
    fn any_bytes_are_covered_exactly(
        arch in prop::sample::select(&[Arch::X86_64, Arch::X86, Arch::Arm64]),
        bytes in prop::collection::vec(any::<u8>(), 1..120),
        known: prop::sample::Index,
    ) {
        let known = [ElfAddress(0x1000 + known.index(bytes.len()) as u64)];
        let code = Code { known_starts: &known, ..raw(arch, &bytes) }.in_step();
        let listing = Disassembler::default().disassemble(&code).unwrap();
        let all = listing.instructions();
        prop_assert_eq!(Vec::from_iter(all.iter().flat_map(|found| listing.bytes(found)).copied()), code.bytes);
        prop_assert_eq!(all[listing.index_at(known[0]).unwrap()].address, known[0]);
        for found in all {
            prop_assert_eq!(String::from_iter(tokens(listing.text(found)).map(|(_, text)| text)), listing.text(found));
        }
    }
}
