//! The columns, order and call trees of a table.

use std::ffi::OsStr;

use anyhow::{Context as _, Result, bail};
use perfx_data::{CpuMode, Header};
use perfx_profile::query::{ChainOrder, Column, Filter, Measure, Query, Table};
use perfx_view::report::Style;

use super::call_graph::CallGraph;
use crate::cli::{Config, FromValue, List, Options, did_you_mean};

const DEFAULT_KEYS: [&str; 3] = ["comm", "dso", "symbol"];

/// The value of `--sort` or `--fields`. With a `+` in front, it adds to the default.
#[derive(Clone)]
struct Columns {
    columns: Vec<Column>,
    adds: bool,
}

impl Default for Columns {
    fn default() -> Self {
        Self { columns: Vec::new(), adds: true }
    }
}

impl FromValue for Columns {
    fn from_value(value: &OsStr) -> Result<Self> {
        let text = value.to_string_lossy();
        let column = |name: &str| {
            Column::named(name).with_context(|| {
                let names = || Column::all().map(|(name, _)| name);
                let all = || format!("; there are {}", Vec::from_iter(names()).join(", "));
                format!("`{name}` is not a supported key{}", did_you_mean(name, names()).unwrap_or_else(all))
            })
        };
        let names = text.trim_start_matches('+').split([',', ' ']).filter(|name| !name.is_empty());
        let columns = names.map(column).collect::<Result<Vec<_>>>()?;
        if columns.is_empty() {
            bail!("`{text}` names no key");
        }
        Ok(Self { columns, adds: text.starts_with('+') })
    }
}

impl Columns {
    fn or(&self, default: impl IntoIterator<Item = Column>) -> Vec<Column> {
        default.into_iter().filter(|_| self.adds).chain(self.columns.iter().copied()).collect()
    }
}

/// The options that shape a table.
#[derive(Clone, Default)]
pub struct TableOptions {
    sort: Columns,
    fields: Columns,
    children: Option<bool>,
    shows_samples: bool,
    shows_period: bool,
    shows_modes: bool,
    relative: bool,
    percent_limit: Option<f64>,
    separator: Option<String>,
    widths: Vec<usize>,
    /// The values of `-g` and `-G`, which go on top of the user's settings.
    graph: CallGraph,
}

impl TableOptions {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .value("-s, --sort=KEYS", "what rows are grouped and sorted by; by default comm,dso,symbol", |s, keys| {
                s.sort = keys
            })
            .config("report.sort_order")
            .value("-F, --fields=KEYS", "the columns to show", |s, keys| s.fields = keys)
            .switch("--children", "add each row's share with all that it calls (the default)", |s, on| {
                s.children = Some(on)
            })
            .config("report.children")
            .include(CallGraph::options(), |s| &mut s.graph)
            .switch("-n, --show-nr-samples", "add the number of samples", |s, on| s.shows_samples = on)
            .switch("--show-total-period", "add the number of events", |s, on| s.shows_period = on)
            .switch("--show-cpu-utilization", "add the shares of kernel and user space", |s, on| s.shows_modes = on)
            .value("--percent-limit=PERCENT", "leave out lighter rows and branches", |s, limit| {
                s.percent_limit = Some(limit)
            })
            .config("report.percent-limit")
            .checked(
                "--percentage=BASE",
                "shares of everything (absolute) or of what filters keep (relative)",
                Self::set_base,
            )
            .config("hist.percentage")
            .value("-t, --field-separator=TEXT", "part the columns with this", |s, text| s.separator = Some(text))
            .value("-w, --column-widths=WIDTHS", "the widths of the first columns", |s, List(widths)| s.widths = widths)
    }

    fn set_base(&mut self, base: String) -> Result<()> {
        self.relative = match &*base.to_ascii_lowercase() {
            "relative" => true,
            "absolute" => false,
            _ => bail!("`{base}` is neither `relative` nor `absolute`"),
        };
        Ok(())
    }

    /// The query for a recording, and how to print its result.
    pub fn query(&self, header: &Header, filter: &Filter, inline: bool, config: &Config) -> Result<(Query, Style)> {
        let graph = self.graph.over(CallGraph::configured(config).context("the settings in [call-graph]")?);
        let has_stacks = header.events().iter().any(|event| event.attr().has_stacks());
        if graph.wanted == Some(true) && !has_stacks {
            bail!("-g needs call stacks, which this recording lacks; record with -g or --call-graph");
        }
        let children = has_stacks && self.children != Some(false);
        let default_order = if children { ChainOrder::Caller } else { ChainOrder::Callee };
        let chains = (has_stacks && graph.wanted != Some(false)).then(|| graph.order.unwrap_or(default_order));
        let filter = Filter { relative: self.relative, ..filter.clone() };
        let query = Query {
            table: self.table(children),
            filter,
            children,
            inline,
            chains,
            chain_key: graph.key.unwrap_or_default(),
        };
        let style = Style {
            separator: self.separator.clone(),
            widths: self.widths.clone(),
            percent_limit: self.percent_limit.unwrap_or(0.0),
            graph: graph.style(self.percent_limit),
            ..Style::default()
        };
        Ok((query, style))
    }

    fn table(&self, children: bool) -> Table {
        let measures = [
            (children, Measure::Children),
            (true, Measure::Overhead),
            (self.shows_modes, Measure::Mode(CpuMode::Kernel)),
            (self.shows_modes, Measure::Mode(CpuMode::User)),
            (self.shows_samples, Measure::Samples),
            (self.shows_period, Measure::Period),
        ];
        let chosen = |measures: &[(bool, Measure)]| {
            Vec::from_iter(measures.iter().filter(|(shown, _)| *shown).map(|&(_, measure)| Column::Measure(measure)))
        };
        let default_keys = DEFAULT_KEYS.into_iter().filter_map(Column::named).filter(|_| self.fields.adds);
        let mut sort = self.sort.or(default_keys);
        if self.fields.adds && !sort.contains(&Column::Measure(Measure::Overhead)) {
            sort.splice(..0, chosen(&measures[..2]));
        }
        let mut fields = self.fields.or(chosen(&measures));
        for list in [&mut sort, &mut fields] {
            list.retain(|&column| children || column != Column::Measure(Measure::Children));
        }
        Table::new(&fields, &sort)
    }
}
