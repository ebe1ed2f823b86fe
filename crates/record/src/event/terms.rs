//! What terms and modifiers do to an event.

use anyhow::{Context, Result, bail, ensure};
use perfx_data::AttrFlags;
use perfx_data::attr::kind;

use super::pmu::{Pmu, config_word};
use super::syntax::{Term, parse_number, parse_terms};
use super::{Event, generic};
use crate::sample::{Rate, parse_branch_filter};
use crate::{CpuSet, Machine};

const COMMON_TERMS: &str = "name, period, freq, time, call-graph, stack-size, max-stack, branch_type, inherit, \
                            no-inherit, overwrite, no-overwrite, cpu, config, config1, config2, config3";

const MODIFIERS: &str = "ukhIGHpPSDWeX";

pub fn are_modifiers(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| MODIFIERS.contains(letter))
}

/// Applies the letters of an event and of its group together, so that `{a:k}:u` counts `a` in both.
pub fn apply_modifiers(letters: &str, event: &mut Event) -> Result<()> {
    if let Some(letter) = letters.chars().find(|&letter| !MODIFIERS.contains(letter)) {
        bail!("`{letter}` is not a supported modifier; those are the letters {MODIFIERS}");
    }
    let has = |letter: char| letters.contains(letter);
    let levels = [('u', AttrFlags::EXCLUDE_USER), ('k', AttrFlags::EXCLUDE_KERNEL), ('h', AttrFlags::EXCLUDE_HV)];
    let machines = [('G', AttrFlags::EXCLUDE_GUEST), ('H', AttrFlags::EXCLUDE_HOST)];
    for choices in [&levels[..], &machines] {
        if choices.iter().any(|&(letter, _)| has(letter)) {
            choices.iter().for_each(|&(letter, flag)| event.attr.flags.set(flag, !has(letter)));
        }
    }
    event.attr.flags.set(AttrFlags::EXCLUDE_IDLE, has('I'));
    // The kernel takes these two from a leader only.
    event.attr.flags.set(AttrFlags::PINNED, has('D') && !event.is_member);
    event.attr.flags.set(AttrFlags::EXCLUSIVE, has('e') && !event.is_member);
    let precision = letters.matches('p').count();
    ensure!(precision <= 3, "the highest precision is `ppp`");
    event.attr.set_precise_ip(if has('P') { 3 } else { precision as u8 });
    let wishes = &mut event.wishes;
    wishes.own_levels = letters.contains(['u', 'k', 'h']);
    (wishes.most_precise, wishes.sample_read, wishes.weak) = (has('P'), has('S'), has('W'));
    Ok(())
}

/// Applies terms. A PMU's named event is applied first, so that the user's terms override its.
pub fn apply_terms(terms: &[Term], pmu: Option<&Pmu>, machine: &Machine, event: &mut Event) -> Result<()> {
    let mut rest = Vec::new();
    for &term in terms {
        let name = if term.key == "event" { term.value } else { term.value.is_none().then_some(term.key) };
        let is_named = match (pmu, name) {
            (Some(pmu), Some(name)) => apply_named(name, terms, pmu, machine, event)?,
            _ => false,
        };
        if !is_named {
            rest.push(term);
        }
    }
    let mut chosen_cpus = Vec::new();
    for term in rest {
        match (term.key, term.value) {
            ("cpu", Some(cpus)) => chosen_cpus.extend(cpus_by_name(cpus, machine)?.iter()),
            _ => apply_term(term, pmu, event)?,
        }
    }
    if !chosen_cpus.is_empty() {
        event.cpus = Some(chosen_cpus.into_iter().collect());
        event.wishes.own_cpus = true;
    }
    Ok(())
}

/// Makes `event` the one that `pmu` calls `name`, if there is one.
fn apply_named(name: &str, given: &[Term], pmu: &Pmu, machine: &Machine, event: &mut Event) -> Result<bool> {
    if let Some(alias) = pmu.alias(name) {
        for term in parse_terms(&alias.terms)? {
            match term.value {
                Some("?") if given.iter().any(|given| given.key == term.key) => {}
                Some("?") => bail!("`{name}` needs a value for `{}`", term.key),
                _ => apply_term(term, Some(pmu), event)?,
            }
        }
        event.unit = alias.unit;
        return Ok(true);
    }
    let belongs = |kind| if kind == kind::SOFTWARE { pmu.kind == kind } else { pmu.is_core };
    if let Some(attr) = generic::find(name).filter(|attr| belongs(attr.kind)) {
        let is_hybrid = pmu.is_core && machine.core_pmus().len() > 1;
        // On a hybrid CPU, the upper half says which kind of core is meant.
        (event.attr.kind, event.attr.config) =
            (attr.kind, attr.config | if is_hybrid { u64::from(pmu.kind) << 32 } else { 0 });
        return Ok(true);
    }
    let raw = generic::raw_config(name).filter(|_| !pmu.term_names().iter().any(|term| term == name));
    Ok(raw.map(|config| event.attr.config = config).is_some())
}

fn cpus_by_name(text: &str, machine: &Machine) -> Result<CpuSet> {
    match machine.pmus().iter().find(|pmu| pmu.name == text) {
        Some(pmu) => pmu.core_cpus().or_else(|| pmu.uncore_cpus()).map_or_else(|| machine.online_cpus(), Ok),
        None => text.parse(),
    }
}

fn apply_term(Term { key, value }: Term, pmu: Option<&Pmu>, event: &mut Event) -> Result<()> {
    let text = || value.with_context(|| format!("the term `{key}` needs a value"));
    let number =
        || value.map_or(Ok(1), |v| parse_number(v).with_context(|| format!("`{key}` needs a number, not `{v}`")));
    let too_large = || format!("the value of `{key}` is too large");
    let wishes = &mut event.wishes;
    match key {
        "legacy-hardware-config" => (event.attr.kind, event.attr.config) = (kind::HARDWARE, number()?),
        "legacy-cache-config" => (event.attr.kind, event.attr.config) = (kind::HW_CACHE, number()?),
        "name" => event.name = text()?.into(),
        "period" => wishes.rate = Some(Rate::Period(number()?)),
        "freq" => wishes.rate = Some(Rate::Frequency(number()?)),
        "time" => wishes.time = Some(number()? != 0),
        "call-graph" => wishes.call_graph = Some(text()?.parse()?),
        "stack-size" => wishes.stack_size = Some(number()?.try_into().with_context(too_large)?),
        "max-stack" => wishes.max_stack = Some(number()?.try_into().with_context(too_large)?),
        "branch_type" => wishes.branches = Some(parse_branch_filter(text()?)?),
        "inherit" | "no-inherit" => wishes.inherit = Some((number()? != 0) == (key == "inherit")),
        "overwrite" | "no-overwrite" => wishes.overwrite = Some((number()? != 0) == (key == "overwrite")),
        _ => {
            if let Some(word) = config_word(key, &mut event.attr) {
                *word = number()?;
                return Ok(());
            }
            let Some(pmu) = pmu else { bail!("unknown term `{key}`; there are {COMMON_TERMS}") };
            return match pmu.encode(key, number()?, &mut event.attr) {
                Some(encoded) => encoded,
                None if value.is_none() => Err(super::UnknownEvent(format!("{}/{key}/", pmu.name)).into()),
                None => {
                    let own: String = pmu.term_names().iter().map(|name| format!("{name}, ")).collect();
                    bail!("`{}` has no term `{key}`; it has {own}{COMMON_TERMS}", pmu.name)
                }
            };
        }
    }
    Ok(())
}
