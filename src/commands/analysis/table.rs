//! The columns, order and call trees of a table.

use anyhow::{Context as _, Result, bail};
use perfx_data::{Attr, CpuMode, Header};
use perfx_profile::query::{ChainKey, ChainOrder, Column, Filter, Measure, Parent, Query, Regex, Table, TraceKeys};
use perfx_profile::{Unit, Wall};
use perfx_view::report::Style;

use super::call_graph::CallGraph;
use super::columns::Columns;
use super::modes::{Hints, Modes, any_event, check_recorded};
use crate::cli::{Config, List, Options};

const DEFAULT_KEYS: &str = "comm,dso,symbol";
const BRANCH_KEYS: &str = "comm,dso_from,symbol_from,symbol_to,cycles";
const HISTORY_KEYS: &str =
    "srcline,symbol,dso,callchain_branch_predicted,callchain_branch_abort,callchain_branch_cycles";
pub const MEMORY_KEYS: &str =
    "local_weight,mem,symbol,dso,symbol_daddr,dso_daddr,snoop,tlb,locked,blocked,local_ins_lat,local_p_stage_cyc";
/// System calls and page faults, as kernels have named their entry points over the years.
const DEFAULT_PARENT: &str = "^(__(x64|ia32|arm64|riscv)_)?sys_|^(do|exc)_page_fault";

/// The options that shape a table.
#[derive(Clone, Default)]
pub struct TableOptions {
    pub sort: Columns,
    fields: Columns,
    pub children: Option<bool>,
    pub shows_samples: bool,
    shows_period: bool,
    shows_modes: bool,
    pub relative: bool,
    percent_limit: Option<f64>,
    pub separator: Option<String>,
    widths: Vec<usize>,
    /// The values of `-g` and `-G`, which go on top of the user's settings.
    pub graph: CallGraph,
    hierarchy: bool,
    raw_trace: bool,
    ignore_callees: Option<Regex>,
    /// Filled by [`Self::mode_options`].
    pub modes: Modes,
    /// The keys without `--sort`, in place of those that suit the recording.
    pub default_keys: Option<String>,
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
            .value("--ignore-callees=REGEX", "count what matching functions call as their own", |s, pattern| {
                s.ignore_callees = Some(pattern)
            })
            .switch("-H, --hierarchy", "nest the rows, with a level for each key or {KEY,KEY}", |s, on| {
                s.hierarchy = on
            })
            .switch("--raw-trace", "show the plain values of tracepoints' fields", |s, on| s.raw_trace = on)
            .switch("-n, --show-nr-samples", "add the number of samples", |s, on| s.shows_samples = on)
            .switch("--show-total-period", "add the number of events", |s, on| s.shows_period = on)
            .switch("--show-cpu-utilization", "add the shares of kernel and user space", |s, on| s.shows_modes = on)
            .value("--percent-limit=PERCENT", "leave out lighter rows and branches", |s, limit| {
                s.percent_limit = Some(limit)
            })
            .config("report.percent-limit")
            .include(Self::base_and_separator_options(), |s| s)
            .value("-w, --column-widths=WIDTHS", "the widths of the first columns", |s, List(widths)| s.widths = widths)
    }

    /// Those of them that `diff` has too.
    pub fn base_and_separator_options() -> Options<Self> {
        Options::<Self>::new()
            .checked(
                "--percentage=BASE",
                "shares of everything (absolute) or of what filters keep (relative)",
                Self::set_base,
            )
            .config("hist.percentage")
            .value("-t, --field-separator=TEXT", "part the columns with this", |s, text| s.separator = Some(text))
    }

    /// The settings for a table of samples, with these default keys and without callers.
    pub fn flat(default_keys: &str) -> Self {
        let mut flat = Self { children: Some(false), default_keys: Some(default_keys.into()), ..Self::default() };
        (flat.graph.wanted, flat.modes.branches) = (Some(false), Some(false));
        flat
    }

    /// The further options of `report`, which choose what is counted.
    pub fn mode_options() -> Options<Self> {
        Options::<Self>::new().include(Modes::options(), |s| &mut s.modes)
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
        let traces = TraceKeys::new(header, self.raw_trace);
        let (sort, fields) = (self.sort.with_tracepoints(&traces)?, self.fields.with_tracepoints(&traces)?);
        Self { sort, fields, ..self.clone() }.resolved_query(header, &traces, filter, inline, config)
    }

    fn resolved_query(
        &self,
        header: &Header,
        traces: &TraceKeys,
        filter: &Filter,
        inline: bool,
        config: &Config,
    ) -> Result<(Query, Style)> {
        let graph = self.graph.over(CallGraph::configured(config).context("the settings in [call-graph]")?);
        let hints = self.hints(&graph);
        let (unit, history) = (self.modes.unit(header, hints)?, hints.history);
        let has_stacks = any_event(header, Attr::has_stacks) && unit != Unit::Branches;
        if self.graph.wanted == Some(true) && !has_stacks && !history {
            bail!("-g needs call stacks, which this recording lacks; record with -g or --call-graph");
        }
        // A caller has no data, weight or level of its own to show.
        let children = has_stacks && self.children.unwrap_or(unit == Unit::Samples);
        let default_order = if children && !self.modes.history { ChainOrder::Caller } else { ChainOrder::Callee };
        let order = graph.order.unwrap_or(default_order);
        let table = self.table(
            (children, Wall::is_shown_by(header)),
            Columns::named(self.default_keys(unit, traces), traces)?.columns,
        );
        let query = Query {
            parent: self.parent(&table, order)?,
            table,
            filter: Filter { relative: self.relative, parallelism: self.modes.parallelism.clone(), ..filter.clone() },
            children,
            inline,
            chains: ((has_stacks || history) && graph.wanted != Some(false)).then_some(order),
            chain_key: graph.key.unwrap_or(if self.modes.history { ChainKey::Address } else { ChainKey::Function }),
            unit,
            branch_history: history,
            hierarchy: self.hierarchy,
            sort_member: self.modes.sort_member,
            time_quantum: self.modes.time_quantum,
            ignore_callees: self.ignore_callees.clone(),
        };
        check_recorded(&query, header)?;
        let style = Style {
            separator: self.separator.clone(),
            widths: self.widths.clone(),
            percent_limit: self.percent_limit.unwrap_or(0.0),
            graph: graph.style(self.percent_limit),
            ..Style::default()
        };
        Ok((query, style))
    }

    fn hints(&self, graph: &CallGraph) -> Hints {
        let named = Table::new(&self.fields.columns, &self.sort.columns);
        let is_of_history = |measure| matches!(measure, Measure::Predicted | Measure::Aborts | Measure::Cycles);
        let has_parent = self.modes.parent.is_some() || named.keys().any(|key| key.name == "parent");
        let searches_stacks = has_parent || self.modes.parent_required || self.ignore_callees.is_some();
        Hints {
            has_branch_keys: named.keys().any(|key| key.needs().unit == Unit::Branches),
            history: self.modes.history || graph.history || named.measures().any(is_of_history),
            uses_stacks: searches_stacks || self.graph.wanted == Some(true),
        }
    }

    fn default_keys(&self, unit: Unit, traces: &TraceKeys) -> &str {
        self.default_keys.as_deref().unwrap_or(match unit {
            Unit::Branches => BRANCH_KEYS,
            Unit::Weights => MEMORY_KEYS,
            Unit::Samples if self.modes.history => HISTORY_KEYS,
            Unit::Samples => traces.default_key().unwrap_or(DEFAULT_KEYS),
        })
    }

    fn parent(&self, table: &Table, order: ChainOrder) -> Result<Option<Parent>> {
        let required = self.modes.parent_required;
        if !required && table.keys().all(|key| key.name != "parent") {
            return Ok(None);
        }
        let pattern = self.modes.parent.clone().map_or_else(|| Regex::new(DEFAULT_PARENT), Ok)?;
        Ok(Some(Parent { pattern, outermost: order == ChainOrder::Caller, required }))
    }

    fn table(&self, (children, seconds): (bool, bool), default_keys: Vec<Column>) -> Table {
        let latency = self.modes.latency;
        let measures = [
            (latency, Measure::LatencyChildren),
            (true, Measure::Children),
            (latency, Measure::Latency),
            (true, Measure::Overhead),
            (seconds, Measure::ChildrenSeconds),
            (seconds, Measure::Seconds),
            (self.shows_modes, Measure::Mode(CpuMode::Kernel)),
            (self.shows_modes, Measure::Mode(CpuMode::User)),
            (self.shows_samples, Measure::Samples),
            (self.shows_period, Measure::Period),
        ];
        let chosen = |measures: &[(bool, Measure)]| {
            Vec::from_iter(measures.iter().filter(|(shown, _)| *shown).map(|&(_, measure)| Column::Measure(measure)))
        };
        let mut sort = self.sort.or(default_keys.into_iter().filter(|_| self.fields.adds));
        sort.extend(self.modes.parent.as_ref().and_then(|_| Column::named("parent")));
        let is_share = |column: &Column| matches!(column, Column::Measure(Measure::Overhead | Measure::Latency));
        if self.fields.adds && !sort.iter().any(is_share) {
            sort.splice(..0, chosen(&measures[..4]));
        }
        let mut fields = self.fields.or(chosen(&measures));
        for list in [&mut sort, &mut fields] {
            list.retain(|column| children || !matches!(column, Column::Measure(measure) if measure.is_inclusive()));
        }
        Table { joined: [&self.sort.joined[..], &self.fields.joined].concat(), ..Table::new(&fields, &sort) }
    }
}
