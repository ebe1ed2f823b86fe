//! From a written event to the events that it means on one machine.
//!
//! One name can mean several: a pattern of tracepoints, a family of PMUs, or a generic event on a hybrid CPU.

use anyhow::{Context, Result, bail, ensure};
use perfx_data::Attr;
use perfx_data::attr::kind;

use super::pmu::Pmu;
use super::syntax::{Item, Term, Written, parse_list, parse_number};
use super::terms::{apply_modifiers, apply_terms, are_modifiers};
use super::{Event, UnknownEvent, generic};
use crate::Machine;

/// The events of a list such as `{cycles,instructions}:u,sched:sched_*`.
pub fn parse(text: &str, machine: &Machine) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for item in parse_list(text).with_context(|| format!("in `{text}`"))? {
        events.extend(resolve_item(&item, machine)?);
    }
    Ok(events)
}

/// An event with the modifiers that are still to be applied.
type Pending<'a> = (Event, &'a str);

fn resolve_item(item: &Item, machine: &Machine) -> Result<Vec<Event>> {
    let mut pending = Vec::new();
    let mut spans_pmus = false;
    for written in &item.events {
        let (events, modifiers) = resolve(written, machine)?;
        spans_pmus |= events.iter().any(|event| event.pmu != events[0].pmu);
        pending.extend(events.into_iter().map(|event| (event, modifiers)));
    }
    let mut groups: Vec<Vec<Pending>> = Vec::new();
    for (event, modifiers) in pending {
        // The kernel cannot count two PMUs as one group, so each gets its own.
        let fits = |group: &&mut Vec<Pending>| item.is_group && (!spans_pmus || group[0].0.pmu == event.pmu);
        match groups.iter_mut().find(fits) {
            Some(group) => group.push((Event { is_member: true, ..event }, modifiers)),
            None => {
                let group_name = Some(item.group_name.to_owned()).filter(|name| !name.is_empty());
                groups.push(vec![(Event { group_name, ..event }, modifiers)]);
            }
        }
    }
    let finish = |(mut event, modifiers): Pending| {
        apply_modifiers(&format!("{modifiers}{}", item.group_modifiers), &mut event)
            .with_context(|| format!("in `{}`", event.name))?;
        Ok(event)
    };
    groups.into_iter().flatten().map(finish).collect()
}

fn resolve<'a>(written: &Written<'a>, machine: &Machine) -> Result<(Vec<Event>, &'a str)> {
    let (name, suffix) = written.head.split_once(':').unwrap_or((written.head, ""));
    let or_trailing = |modifiers: &'a str| if modifiers.is_empty() { written.modifiers } else { modifiers };
    let terms = written.terms.as_deref().unwrap_or_default();
    let with_terms = |mut event: Event| {
        apply_terms(terms, None, machine, &mut event).with_context(|| format!("in `{}`", written.text))?;
        anyhow::Ok(event)
    };
    if name == "mem" {
        let (attr, modifiers) = breakpoint(suffix).with_context(|| format!("in `{}`", written.text))?;
        return Ok((
            vec![with_terms(Event { name: written.text.into(), attr, ..Event::default() })?],
            or_trailing(modifiers),
        ));
    }
    if suffix.is_empty() || are_modifiers(suffix) || generic::find(name).is_some() {
        let modifiers = or_trailing(suffix);
        if let Some(event) = plain_event(name, written.text, machine) {
            return Ok((vec![with_terms(event)?], modifiers));
        }
        let events = pmu_events(name, modifiers, written, machine)?;
        if !events.is_empty() {
            return Ok((events, modifiers));
        }
    }
    let (event, modifiers) = suffix.split_once(':').unwrap_or((suffix, ""));
    let found = match machine.tracefs().find(name, event) {
        Err(_) if suffix.is_empty() || are_modifiers(suffix) => Vec::new(),
        found => found?,
    };
    if found.is_empty() {
        let is_tracepoint = !suffix.is_empty() && !are_modifiers(suffix);
        bail!(UnknownEvent(if is_tracepoint { format!("{name}:{event}") } else { name.into() }));
    }
    let tracepoint = |(name, config)| Event {
        name,
        attr: Attr { kind: kind::TRACEPOINT, config, ..Attr::default() },
        ..Event::default()
    };
    Ok((found.into_iter().map(tracepoint).map(with_terms).collect::<Result<_>>()?, or_trailing(modifiers)))
}

/// The event that `name` means without any PMU's help.
fn plain_event(name: &str, text: &str, machine: &Machine) -> Option<Event> {
    let event = Event { name: text.into(), ..Event::default() };
    if let Some(&(_, tool)) = generic::TOOLS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        return Some(Event { tool: Some(tool), unit: Some((1.0, "ns".into())), ..event });
    }
    let attr = numbered_event(name)?;
    (attr.kind == kind::SOFTWARE || machine.core_pmus().len() <= 1).then_some(Event { attr, ..event })
}

fn numbered_event(name: &str) -> Option<Attr> {
    generic::find(name)
        .or_else(|| Some(Attr { kind: kind::RAW, config: generic::raw_config(name)?, ..Attr::default() }))
}

/// The events of the PMUs that are called `name`, or else that have an event called so.
fn pmu_events(name: &str, modifiers: &str, written: &Written, machine: &Machine) -> Result<Vec<Event>> {
    let pmus = |wanted: &dyn Fn(&Pmu) -> bool| machine.pmus().iter().filter(|pmu| wanted(pmu)).collect::<Vec<_>>();
    let mut terms = written.terms.clone().unwrap_or_default();
    let mut found = pmus(&|pmu| written.terms.is_some() && pmu.name == name);
    if found.is_empty() {
        // `cpu` also stands for each kind of core.
        found = pmus(&|pmu| written.terms.is_some() && (pmu.answers_to(name) || name == "cpu" && pmu.is_core));
    }
    if found.is_empty() {
        let is_numbered = numbered_event(name).is_some();
        found = pmus(&|pmu| if is_numbered { pmu.is_core } else { pmu.alias(name).is_some() });
        terms.insert(0, Term { key: name, value: None });
    }
    let event_of = |pmu: &&Pmu| {
        let mut event = Event {
            name: written.text.into(),
            attr: Attr { kind: pmu.kind, ..Attr::default() },
            pmu: Some(pmu.name.clone()),
            cpus: pmu.core_cpus().or_else(|| pmu.uncore_cpus()),
            is_uncore: !pmu.is_core && pmu.uncore_cpus().is_some(),
            ..Event::default()
        };
        if pmu.is_core && found.len() > 1 {
            let term = |term: &Term| term.value.map_or(term.key.into(), |value| format!("{}={value}", term.key));
            event.name = format!("{}/{}/{modifiers}", pmu.name, terms.iter().map(term).collect::<Vec<_>>().join(","));
        }
        apply_terms(&terms, Some(pmu), machine, &mut event).map(|()| event)
    };
    // Of several PMUs, those that lack the event drop out.
    let (events, faults): (Vec<_>, Vec<_>) = found.iter().map(event_of).partition(Result::is_ok);
    if events.is_empty() { faults } else { events }.into_iter().collect()
}

/// Reads `ADDRESS[/LENGTH][:ACCESS][:MODIFIERS]`.
fn breakpoint(text: &str) -> Result<(Attr, &str)> {
    const ACCESSES: [(char, u32); 3] = [('r', 1), ('w', 2), ('x', 4)];
    let (place, rest) = text.split_once(':').unwrap_or((text, ""));
    let (access, modifiers) = if are_modifiers(rest) { ("", rest) } else { rest.split_once(':').unwrap_or((rest, "")) };
    let access = if access.is_empty() { "rw" } else { access };
    ensure!(["r", "w", "x", "rw", "wr"].contains(&access), "the access must be `r`, `w`, `rw` or `x`, not `{access}`");
    let (address, length) = place.split_once('/').map_or((place, None), |(address, length)| (address, Some(length)));
    // On x86, the kernel wants an instruction to be as long as a word.
    let usual_length = if access == "x" && !cfg!(target_arch = "aarch64") { size_of::<usize>() as u64 } else { 4 };
    let attr = Attr {
        kind: kind::BREAKPOINT,
        bp_type: ACCESSES.iter().filter(|(letter, _)| access.contains(*letter)).map(|(_, bit)| bit).sum(),
        config1: parse_number(address).with_context(|| format!("`{address}` is not an address"))?,
        config2: length.map_or(Some(usual_length), parse_number).context("the length is not a number")?,
        ..Attr::default()
    };
    Ok((attr, modifiers))
}
