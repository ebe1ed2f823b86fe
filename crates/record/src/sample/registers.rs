//! The registers that a sample can hold on this architecture, as `asm/perf_regs.h` numbers them.

use anyhow::{Context, Result, ensure};

/// By bit. The kernel refuses those shown as `-`.
const NAMES: &str = cfg_select! {
    target_arch = "x86_64" => "ax bx cx dx si di bp sp ip flags cs ss - - - - r8 r9 r10 r11 r12 r13 r14 r15",
    target_arch = "x86" => "ax bx cx dx si di bp sp ip flags cs ss ds es fs gs",
    target_arch = "aarch64" => "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 x21 x22 x23 \
                                x24 x25 x26 x27 x28 x29 lr sp pc",
    target_arch = "riscv64" => "pc ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 \
                                t3 t4 t5 t6",
    _ => "-",
};

fn registers() -> impl Iterator<Item = (&'static str, u64)> {
    NAMES.split(' ').zip(0..).filter(|&(name, _)| name != "-").map(|(name, bit)| (name, 1 << bit))
}

/// The mask of a list such as `ax,bx`, or without one of all registers.
pub fn parse_registers(list: Option<&str>) -> Result<u64> {
    ensure!(registers().next().is_some(), "registers cannot be sampled on this architecture");
    let Some(list) = list else { return Ok(registers().map(|(_, bit)| bit).sum()) };
    list.split(',').try_fold(0, |mask, name| {
        let found = registers().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        let all = || registers().map(|(name, _)| name).collect::<Vec<_>>().join(" ");
        Ok(mask | found.with_context(|| format!("`{name}` is not among the available registers: {}", all()))?.1)
    })
}
