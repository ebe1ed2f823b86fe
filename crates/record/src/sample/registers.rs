//! The registers that a sample can hold on this architecture.

use anyhow::{Context, Result, ensure};

fn registers() -> impl Iterator<Item = (String, u64)> {
    let is_refused = |name: &str| cfg!(target_arch = "x86_64") && ["DS", "ES", "FS", "GS"].contains(&name);
    let all = perfx_data::registers::names(std::env::consts::ARCH).into_iter().zip(0..);
    all.filter(move |(name, _)| !is_refused(name)).map(|(name, bit)| (name.to_lowercase(), 1 << bit))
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
