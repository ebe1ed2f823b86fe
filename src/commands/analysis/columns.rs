//! The values of `--sort` and `--fields`.

use std::ffi::OsStr;

use anyhow::{Context, Result, bail};
use perfx_profile::query::{Column, SortKey, Table, TraceKeys};

use crate::cli::{FromValue, did_you_mean};

/// The value of `--sort` or `--fields`. With a `+` in front, it adds to the default.
#[derive(Clone)]
pub struct Columns {
    text: String,
    pub columns: Vec<Column>,
    /// The keys that follow another within braces.
    pub joined: Vec<&'static SortKey>,
    pub adds: bool,
}

impl Default for Columns {
    fn default() -> Self {
        Self { text: "+".into(), columns: Vec::new(), joined: Vec::new(), adds: true }
    }
}

impl FromValue for Columns {
    fn from_value(value: &OsStr) -> Result<Self> {
        let text = value.to_string_lossy();
        if text.trim_matches(['+', '{', '}', ',', ' ']).is_empty() {
            bail!("`{text}` names no key");
        }
        // An unknown name may be a tracepoint's field, which only the recording can tell.
        Self::parse(&text, |name| Ok(Vec::from_iter(Column::named(name))))
    }
}

/// The columns that a name stands for. A field goes before a key whose name merely starts so.
fn columns_named(name: &str, traces: &TraceKeys) -> Result<Vec<Column>> {
    let is_key = name != "trace" && Column::all().any(|(known, _)| known == name);
    let fields = if is_key { Vec::new() } else { traces.named(name) };
    if !fields.is_empty() {
        return Ok(fields);
    }
    if name.contains(['.', '*']) || name == "trace_fields" {
        bail!("`{name}` matches no field of exactly one tracepoint; `evlist --trace-fields` lists them");
    }
    Column::named(name).map(|column| vec![column]).with_context(|| {
        let names = || Column::all().map(|(name, _)| -> &str { name });
        let all = || format!("; there are {}", Vec::from_iter(names()).join(", "));
        format!(
            "`{name}` is not a supported key{}",
            did_you_mean(name, names().chain(traces.field_names())).unwrap_or_else(all)
        )
    })
}

impl Columns {
    fn parse(text: &str, named: impl Fn(&str) -> Result<Vec<Column>>) -> Result<Self> {
        let (mut columns, mut joined) = (Vec::new(), Vec::new());
        // Every other part is within braces.
        for (index, part) in text.trim_start_matches('+').split(['{', '}']).enumerate() {
            let names = part.split([',', ' ']).filter(|name| !name.is_empty());
            let part = names.map(&named).collect::<Result<Vec<_>>>()?.concat();
            joined.extend(Table::new(&part, &[]).keys().skip(1).filter(|_| index % 2 == 1));
            columns.extend(part);
        }
        Ok(Self { text: text.into(), columns, joined, adds: text.starts_with('+') })
    }

    /// The columns that a text names in one recording. Only here is an unknown name refused.
    pub fn named(text: &str, traces: &TraceKeys) -> Result<Self> {
        Self::parse(text, |name| columns_named(name, traces))
    }

    /// These columns as one recording has them.
    pub fn with_tracepoints(&self, traces: &TraceKeys) -> Result<Self> {
        Self::named(&self.text, traces)
    }

    pub fn or(&self, default: impl IntoIterator<Item = Column>) -> Vec<Column> {
        default.into_iter().filter(|_| self.adds).chain(self.columns.iter().copied()).collect()
    }
}
