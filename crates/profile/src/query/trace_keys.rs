//! The sort keys of tracepoints: their whole text, and each of their fields.
//!
//! A field's key is made when the user names it, and lasts as long as the program, like those in the tables.

use perfx_data::tracepoint::{Tracepoint, Tracepoints};
use perfx_data::{EventId, Header};

use super::keys::Value;
use super::{Align, Column, Scope, SortKey};
use crate::TracePart;

const fn key(name: &'static str, header: &'static str, part: &'static TracePart) -> SortKey {
    SortKey::new(name, header, Value::Trace(part), text)
}

fn text(scope: &Scope, number: u64) -> String {
    scope.profile.trace_text(number).into()
}

pub(super) static KEYS: &[SortKey] =
    &[key("trace", "Trace output", &TracePart { field: None, tracepoint: None, raw: false })];
static RAW_TEXT: SortKey = key("trace/raw", "Trace output", &TracePart { field: None, tracepoint: None, raw: true });

/// The keys that one recording's tracepoints offer.
pub struct TraceKeys<'a> {
    header: &'a Header,
    tracepoints: Tracepoints,
    raw: bool,
}

impl<'a> TraceKeys<'a> {
    /// With `raw`, each key shows plain values.
    pub fn new(header: &'a Header, raw: bool) -> Self {
        Self { header, tracepoints: Tracepoints::new(header), raw }
    }

    /// The key to sort by if all events are tracepoints.
    pub fn default_key(&self) -> Option<&'static str> {
        let mut counted =
            self.header.event_ids().filter(|&event| !self.header.event(event).attr().is_dummy()).peekable();
        let are_all = counted.peek().is_some() && counted.all(|event| self.tracepoints.get(event).is_some());
        are_all.then_some(if self.raw && self.field_names().next().is_some() { "trace_fields" } else { "trace" })
    }

    /// The names of the tracepoints' own fields.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.tracepoints.iter().flat_map(|(_, format)| format.own_fields()).map(|(_, field)| &*field.name)
    }

    /// The columns that `[EVENT.]FIELD[/raw]` stands for, where the field may be `*`. `EVENT` is a part of one event's
    /// name, or `%` and its number from 1.
    pub fn named(&self, name: &str) -> Vec<Column> {
        let (name, raw) = name.strip_suffix("/raw").map_or((name, self.raw), |name| (name, true));
        let (event, wanted) = match name {
            "trace" => return vec![Column::Key(if raw { &RAW_TEXT } else { &KEYS[0] })],
            "trace_fields" => (None, "*"),
            _ => name.split_once('.').map_or((None, name), |(event, field)| (Some(event), field)),
        };
        let only = event.map(|event| self.only_match(event));
        let formats = self.tracepoints.iter().map(|(_, format)| format);
        let mut fields = Vec::new();
        for format in formats.filter(|format| only.is_none_or(|only| only.is_some_and(|only| only.name == format.name)))
        {
            let all = format.own_fields().map(|(_, field)| field).filter(|_| wanted == "*");
            for field in all.chain(format.fields.iter().filter(|field| field.name == wanted)) {
                if !fields.contains(&&field.name) {
                    fields.push(&field.name);
                }
            }
        }
        fields.into_iter().map(|field| field_column(only.flatten(), field, raw)).collect()
    }

    fn only_match(&self, event: &str) -> Option<&Tracepoint> {
        if let Some(number) = event.strip_prefix('%') {
            return self.tracepoints.get(EventId(number.parse::<u16>().ok()?.checked_sub(1)?));
        }
        let formats = || self.tracepoints.iter().map(|(_, format)| format);
        let is_exact = |format: &&Tracepoint| {
            format.name == event || format.name.split_once(':').is_some_and(|(_, own)| own == event)
        };
        let mut partial = formats().filter(|format| format.name.contains(event));
        formats()
            .find(is_exact)
            .or_else(|| partial.next().filter(|first| partial.all(|other| other.name == first.name)))
    }
}

fn field_column(only: Option<&Tracepoint>, field: &str, raw: bool) -> Column {
    let lasting = |text: String| &*text.leak();
    // A title is printed as it is.
    let title = lasting(field.escape_debug().collect());
    let part = TracePart {
        field: Some(lasting(field.into())),
        tracepoint: only.map(|format| lasting(format.name.clone())),
        raw,
    };
    // With the dot, the name differs from that of any other key.
    let name =
        lasting(format!("{}.{title}{}", part.tracepoint.unwrap_or("*").escape_debug(), if raw { "/raw" } else { "" }));
    Column::Key(Box::leak(Box::new(SortKey { align: Align::Right, ..key(name, title, Box::leak(Box::new(part))) })))
}
