//! Which event's samples are taken, where a format has room for one only.

use std::path::Path;

use anyhow::{Context as _, Result};
use perfx_data::attr::kind;
use perfx_data::{Event, EventId, Header, Summary};
use perfx_profile::query::same_event;
use perfx_view::export::Quantity;

use crate::cli::Options;

/// The kinds of core in a hybrid CPU. Each counts an event under its own name.
const CORE_KINDS: [&str; 3] = ["cpu_core/", "cpu_atom/", "cpu_lowpower/"];

#[derive(Clone, Default)]
pub struct EventChoice {
    named: Option<String>,
    /// What was chosen in the first recording, which the others must have too.
    first: Option<(Header, EventId)>,
}

impl EventChoice {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .value("-e, --event=NAME", "only the samples of this event", |s, name| s.named = Some(name))
    }

    /// Whether the user made the choice.
    pub fn is_set(&self) -> bool {
        self.named.is_some()
    }

    /// What the chosen samples measure.
    pub fn quantity(&self) -> Option<Quantity> {
        let event = self.first.as_ref().map(|(header, event)| header.event(*event))?;
        let name = if on_any_core(event) == event.name { &event.name } else { bare_name(event) };
        Some(Quantity { event: name.into(), is_time: event.attr().is_clock() || event.is_waits() })
    }

    /// The events to take from a recording: one, and the same on other kinds of core. A summary says which have samples.
    pub fn choose(&mut self, name: &Path, header: &Header, summary: Option<&Summary>) -> Result<Vec<EventId>> {
        let named = |wanted: &str| {
            let by = |text: fn(&Event) -> &str| {
                counted(header).find(|&id| text(header.event(id)).eq_ignore_ascii_case(wanted))
            };
            by(|event| &event.name).or_else(|| by(bare_name))
        };
        let lacks = |wanted: &str| {
            let all = list(header, counted(header));
            format!("{} has no event `{wanted}`; choose among {all} with -e", name.display())
        };
        let event = match (&self.named, &self.first) {
            (Some(wanted), _) => named(wanted).with_context(|| lacks(wanted))?,
            (None, Some((first, id))) => {
                let wanted = first.event(*id);
                same_event(first, *id, header)
                    .or_else(|| named(bare_name(wanted)))
                    .with_context(|| lacks(&wanted.name))?
            }
            (None, None) => {
                let sampled = summary.and_then(|summary| sampled(header, summary).next());
                let any = sampled.or_else(|| counted(header).next()).or_else(|| header.event_ids().next());
                any.with_context(|| format!("{} has no events", name.display()))?
            }
        };
        self.first.get_or_insert_with(|| (header.clone(), event));
        let (chosen, is_whole_name) = (header.event(event), self.named.as_ref() == Some(&header.event(event).name));
        let is_twin =
            |other: &Event| !is_whole_name && other.name != chosen.name && on_any_core(other) == on_any_core(chosen);
        Ok(header.event_ids().filter(|&id| id == event || is_twin(header.event(id))).collect())
    }

    /// A note on the events that have samples, and were left out though the user named none.
    pub fn passed_over(&self, header: &Header, summary: &Summary, chosen: &[EventId]) -> Option<String> {
        let others = list(header, sampled(header, summary).filter(|id| !chosen.contains(id)));
        let chosen = list(header, chosen.iter().copied());
        (!self.is_set() && !others.is_empty()).then(|| format!("only {chosen} is taken; -e chooses {others} instead"))
    }
}

fn counted(header: &Header) -> impl Iterator<Item = EventId> {
    header.event_ids().filter(|&id| !header.event(id).attr().is_dummy())
}

fn sampled(header: &Header, summary: &Summary) -> impl Iterator<Item = EventId> {
    counted(header).filter(|id| summary.samples.get(id.index()).is_some_and(|&count| count > 0))
}

fn list(header: &Header, events: impl Iterator<Item = EventId>) -> String {
    Vec::from_iter(events.map(|id| &*header.event(id).name)).join(", ")
}

fn on_any_core(event: &Event) -> &str {
    CORE_KINDS.iter().find_map(|kind| event.name.strip_prefix(kind)).unwrap_or(&event.name)
}

/// An event's name without its kind of core, terms and modifiers.
fn bare_name(event: &Event) -> &str {
    let ends: &[char] = if event.attr().kind == kind::TRACEPOINT { &['/'] } else { &['/', ':', ','] };
    on_any_core(event).split(ends).next().unwrap_or_default()
}
