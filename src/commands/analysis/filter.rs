//! Which samples count, and which rows are shown.

use std::ffi::OsStr;
use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use perfx_data::{Header, SampleType};
use perfx_profile::query::Filter;
use perfx_profile::{Selection, Wall};

use super::times::Times;
use crate::cli::{FromValue, List, Options};

/// Names with commas between them. `file://PATH` stands for the lines of that file.
pub struct NameList(pub Vec<String>);

impl FromValue for NameList {
    fn from_value(value: &OsStr) -> Result<Self> {
        let (text, mut names) = (value.to_string_lossy(), Vec::new());
        // The commas in `pair<int, int>::swap(a, b)` part no names.
        let mut depth = 0;
        let parts = |character| {
            depth =
                (depth + i32::from(matches!(character, '(' | '<')) - i32::from(matches!(character, ')' | '>'))).max(0);
            character == ',' && depth == 0
        };
        for name in text.split(parts) {
            let Some(path) = name.strip_prefix("file://") else {
                names.push(name.to_owned());
                continue;
            };
            names.extend(String::from_utf8_lossy(&crate::cli::read_text(path.as_ref())?).lines().map(String::from));
        }
        names = names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).map(String::from).collect();
        if names.is_empty() {
            bail!("`{text}` holds no name");
        }
        Ok(Self(names))
    }
}

/// A number, or the first and last with `-` between them.
pub(super) struct Span(pub RangeInclusive<u32>);

impl FromValue for Span {
    fn from_value(value: &OsStr) -> Result<Self> {
        let text = value.to_string_lossy();
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        let span = u32::from_value(first.as_ref())?..=u32::from_value(last.as_ref())?;
        if span.is_empty() {
            bail!("`{text}` ends before it starts");
        }
        Ok(Self(span))
    }
}

/// The options that choose samples and rows.
#[derive(Clone, Default)]
pub struct FilterOptions {
    selection: Selection,
    /// For each recording, or one for all.
    times: Vec<Times>,
    /// Those as the user wrote them.
    pub time_text: Option<String>,
    pub filter: Filter,
    /// Whether running and waiting time are added up.
    pub wall: bool,
}

impl FilterOptions {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .value("-c, --comms=NAMES", "only threads with these names", |s, NameList(names)| s.filter.comms = names)
            .value("--pid=PIDS", "only these processes", |s, List(ids)| s.filter.pids = ids)
            .value("--tid=TIDS", "only these threads", |s, List(ids)| s.filter.tids = ids)
            .value("-d, --dsos=NAMES", "only these programs and libraries", |s, NameList(names)| s.filter.files = names)
            .value("-S, --symbols=NAMES", "only these functions", |s, NameList(names)| s.filter.symbols = names)
            .value("-C, --cpu=CPUS", "only samples from these CPUs, such as 0,2-3", |s, List(spans)| {
                s.selection.cpus = spans.into_iter().map(|Span(span)| span).collect()
            })
            .checked(
                "--time=SPANS",
                "only samples from START,STOP in seconds, or from slices such as 0%-10%,10%/5",
                Self::set_times,
            )
    }

    /// The further options of those that choose among functions.
    pub fn symbol_options() -> Options<Self> {
        Options::<Self>::new()
            .value("--symbol-filter=TEXT", "only functions whose name holds this", |s, text| {
                s.filter.symbol_part = Some(text)
            })
            .switch("-U, --hide-unresolved", "only code that has a symbol", |s, on| s.filter.named_only = on)
    }

    /// The option that puts a profile on the wall's clock.
    pub fn wall_option() -> Options<Self> {
        Options::<Self>::new()
            .switch("--wall", "add up running and waiting time; needs `record --off-cpu`", |s, on| s.wall = on)
    }

    /// Whether any sample may be left out.
    pub fn is_set(&self) -> bool {
        let Filter { comms, pids, tids, .. } = &self.filter;
        let lengths = [comms.len(), pids.len(), tids.len(), self.times.len(), self.selection.cpus.len()];
        self.wall || self.filter.needs_frames() || lengths.iter().any(|&length| length > 0)
    }

    fn set_times(&mut self, text: String) -> Result<()> {
        self.times = text.split(':').map(Times::parse).collect::<Result<_>>()?;
        self.time_text = Some(text);
        Ok(())
    }

    /// Which of a recording's samples count.
    pub fn selection(&self, header: &Header) -> Result<Selection> {
        self.selection_among(header, 0, 1)
    }

    /// The same for one of `count` recordings, each of which may have times of its own.
    pub fn selection_among(&self, header: &Header, index: usize, count: usize) -> Result<Selection> {
        let times = match &self.times[..] {
            [] => None,
            [common] => Some(common),
            each if each.len() == count => each.get(index),
            each => bail!("--time has {} parts with `:` between them, for {count} recording(s)", each.len()),
        };
        if times.is_some() && !header.events().iter().any(|event| event.attr().sample_type.contains(SampleType::TIME)) {
            bail!("--time needs the time of each sample, which this recording lacks; record with -T");
        }
        let has_cpus = header.events().iter().any(|event| event.attr().sample_type.contains(SampleType::CPU));
        if !self.selection.cpus.is_empty() && !has_cpus {
            bail!("-C needs the CPU of each sample, which this recording lacks; record with --sample-cpu");
        }
        let times = times.map_or(Ok(Vec::new()), |times| times.ranges(header))?;
        let wall = self.wall.then(|| Wall::of(header)).transpose().map_err(anyhow::Error::msg)?;
        Ok(Selection { times, wall, ..self.selection.clone() })
    }
}
