//! The names of sampled registers, as each architecture's `asm/perf_regs.h` numbers them.

/// The registers of the architecture that uname(2) calls `machine`, by their bit in an event's mask.
pub fn names(machine: &str) -> Vec<String> {
    let listed = |names: &'static str| names.split(' ').map(String::from);
    let numbered = |prefix: &'static str, numbers: std::ops::Range<u8>| numbers.map(move |n| format!("{prefix}{n}"));
    let x86 = listed("AX BX CX DX SI DI BP SP IP FLAGS CS SS DS ES FS GS");
    match machine {
        "x86_64" => x86.chain(numbered("R", 8..16)).collect(),
        "x86" | "i386" | "i486" | "i586" | "i686" => x86.collect(),
        "aarch64" | "arm64" => numbered("x", 0..30).chain(listed("lr sp pc")).collect(),
        _ if machine.starts_with("arm") => numbered("r", 0..11).chain(listed("fp ip sp lr pc")).collect(),
        _ if machine.starts_with("riscv") => {
            let first = listed("pc ra sp gp tp t0 t1 t2 s0 s1").chain(numbered("a", 0..8));
            first.chain(numbered("s", 2..12)).chain(numbered("t", 3..7)).collect()
        }
        _ if machine.starts_with("ppc") => numbered("r", 0..32)
            .chain(listed("nip msr orig_r3 ctr link xer ccr softe trap dar dsisr sier mmcra"))
            .collect(),
        _ => Vec::new(),
    }
}
