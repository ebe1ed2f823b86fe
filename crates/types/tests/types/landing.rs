//! Samples that land after their instruction, and answers that name no field.

use perfx_binary::{ElfAddress, Image};
use perfx_testkit::{Scratch, need};
use perfx_types::{Landing, Questions, Target};

use crate::{ask, instructions, open, short};

/// Labels mark the instructions to ask about. The compiler puts `a` in `%rdi`, and `b` in `%rsi`.
const WALK: &str = r#"
struct node { long key; struct node *next; };
struct tally { long id, scale; };
struct tally tallies[4];
long walk(struct node *a, struct tally *b) {
    __asm__ volatile(
        "load:           mov 8(%0), %%rax\n"
        "after_load:     mov 8(%1), %%rcx\n"
        "after_other:    add $1, %%rcx\n"
        "after_add:      jz only_jumped_to\n"
        "                cmp %%rcx, (%0)\n"
        "                je after_fused\n"
        "                mov (%1), %%rdx\n"
        "paths_meet:     push %%rdx\n"
        "after_push:     pop %%rdx\n"
        "                jmp end\n"
        "                mov (%1), %%rdx\n"
        "                ud2\n"
        "only_jumped_to: jmp paths_meet\n"
        "after_fused:    nop\n"
        "end:\n" :: "D"(a), "S"(b) : "rax", "rcx", "rdx", "memory");
    return 0;
}
long guarded(long i) { volatile char bytes[64]; return bytes[i]; }
int main(void) { return 0; }
"#;

fn build(scratch: &Scratch, flags: &str) -> (Image, impl Fn(&str) -> ElfAddress + use<>) {
    scratch.write("walk.c", WALK);
    let symbols = scratch.sh(&format!("gcc -O2 {flags} walk.c -o walk; nm walk"));
    let address = move |label: &str| {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {label}"))).expect(label);
        ElfAddress(u64::from_str_radix(&line[..16], 16).unwrap())
    };
    (open(&scratch.path("walk")), address)
}

#[test]
fn a_late_sample_counts_for_the_instruction_that_ran_before_it() {
    need!(cfg!(target_arch = "x86_64"), "the program is written for x86-64");
    let scratch = Scratch::default();
    let (image, address) = build(&scratch, "-g");
    let expected = [
        ("load", "node next", "Stack"),
        ("after_load", "tally scale", "node next"),
        ("after_other", "Nothing", "tally scale"),
        ("after_add", "Nothing", "Nothing"),
        ("after_push", "Stack", "Stack"),
        ("only_jumped_to", "Nothing", "Nothing"),
        ("after_fused", "Nothing", "node key"),
        ("paths_meet", "Stack", "Unknown(JumpTarget)"),
    ];
    for (label, on, after) in expected {
        let found =
            [Landing::On, Landing::After].map(|landing| short(&ask(&image, [address(label)], landing)[0].target));
        assert_eq!(found, [on, after], "{label}");
    }
    assert_eq!(ask(&image, [address("after_load")], Landing::After)[0].instruction, address("load"));
}

#[test]
fn without_dwarf_only_the_types_are_missing() {
    need!(cfg!(target_arch = "x86_64"), "the program is written for x86-64");
    let scratch = Scratch::default();
    let (image, address) = build(&scratch, "");
    let found = ask(&image, [address("load"), address("after_add"), address("after_push"), ElfAddress(3)], Landing::On);
    let found = Vec::from_iter(found.iter().map(|answer| short(&answer.target)));
    assert_eq!(found, ["Unknown(NoDebugInfo)", "Nothing", "Stack", "Unknown(NoFunction)"]);
}

#[test]
fn the_canary_is_no_variable() {
    need!(cfg!(target_arch = "x86_64"), "the program is written for x86-64");
    let scratch = Scratch::default();
    let (image, _) = build(&scratch, "-g -fstack-protector-all");
    let code = instructions(&image, &image.functions_named("guarded")[0]);
    let answers = ask(&image, code.iter().map(|&(address, _)| address), Landing::On);
    // It is read and copied, and then both are read again.
    assert_eq!(answers.iter().filter(|answer| answer.target == Target::Canary).count(), 4, "{code:#?}");
}

#[test]
fn a_data_address_names_its_global() {
    need!(cfg!(target_arch = "x86_64"), "the program is written for x86-64");
    let scratch = Scratch::default();
    let (image, address) = build(&scratch, "-g");
    let data = [40, 64, 1 << 40].map(|offset| ElfAddress(address("tallies").0 + offset)).to_vec();
    let found = perfx_types::analyze(&image, &Questions { data, ..Questions::default() }).data;
    let found = Vec::from_iter(found.into_iter().map(|field| field.map(|field| short(&Target::Field(field)))));
    assert_eq!(found, [Some("tally scale".into()), None, None]);
}
