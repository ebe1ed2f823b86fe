//! The value of `-g`: words in any order that describe call trees.

use anyhow::{Result, bail};
use perfx_profile::query::{ChainKey, ChainOrder};
use perfx_view::report::{GraphKind, GraphStyle, GraphValue};

use crate::cli::{Config, Options, did_you_mean};

/// What the user chose about call trees.
#[derive(Clone, Copy, Default)]
pub struct CallGraph {
    /// Whether the user asked for them, or for none.
    pub wanted: Option<bool>,
    pub order: Option<ChainOrder>,
    pub key: Option<ChainKey>,
    /// Whether stacks start with the last branches.
    pub history: bool,
    least_percent: Option<f64>,
    kind: Option<GraphKind>,
    limit: Option<usize>,
    value: Option<GraphValue>,
}

/// Each word, and what it sets.
type Word = (&'static str, fn(&mut CallGraph));
const WORDS: [Word; 14] = [
    ("graph", |graph| graph.set_kind(GraphKind::Graph)),
    ("flat", |graph| graph.set_kind(GraphKind::Flat)),
    ("fractal", |graph| graph.set_kind(GraphKind::Fractal)),
    ("folded", |graph| graph.set_kind(GraphKind::Folded)),
    ("none", |graph| graph.wanted = Some(false)),
    ("caller", |graph| graph.order = Some(ChainOrder::Caller)),
    ("callee", |graph| graph.order = Some(ChainOrder::Callee)),
    ("function", |graph| graph.key = Some(ChainKey::Function)),
    ("address", |graph| graph.key = Some(ChainKey::Address)),
    ("srcline", |graph| graph.key = Some(ChainKey::SourceLine)),
    ("branch", |graph| graph.history = true),
    ("percent", |graph| graph.value = Some(GraphValue::Percent)),
    ("period", |graph| graph.value = Some(GraphValue::Period)),
    ("count", |graph| graph.value = Some(GraphValue::Count)),
];

impl CallGraph {
    pub fn options() -> Options<Self> {
        const HELP: &str = "call trees: graph|fractal|flat|folded|none, least percent, most branches, caller|callee, \
                            function|address|srcline, branch, percent|period|count";
        Options::<Self>::new()
            .checked("-g, --call-graph [LAYOUT]", HELP, |s, words: Option<String>| {
                s.wanted = Some(true);
                s.apply(&words.unwrap_or_default())
            })
            .negated(|s| s.wanted = Some(false))
            .switch("-G, --inverted", "start call trees from the outermost caller", |s, on| {
                s.order = on.then_some(ChainOrder::Caller)
            })
    }

    /// Applies the `[call-graph]` section of the user's settings.
    pub fn configured(config: &Config) -> Result<Self> {
        let mut graph = Self::default();
        let setting = |name| config.get(&format!("call-graph.{name}"));
        for word in ["print-type", "order", "sort-key"].into_iter().filter_map(setting) {
            graph.apply(word)?;
        }
        graph.least_percent = config.parsed("call-graph.threshold")?;
        graph.limit = config.parsed("call-graph.print-limit")?;
        Ok(Self { wanted: graph.wanted.filter(|wanted| !wanted), ..graph })
    }

    /// These choices, with those of `defaults` for what they leave open.
    pub fn over(self, defaults: Self) -> Self {
        Self {
            wanted: self.wanted.or(defaults.wanted),
            order: self.order.or(defaults.order),
            key: self.key.or(defaults.key),
            history: self.history || defaults.history,
            least_percent: self.least_percent.or(defaults.least_percent),
            kind: self.kind.or(defaults.kind),
            limit: self.limit.or(defaults.limit),
            value: self.value.or(defaults.value),
        }
    }

    /// How the trees look. `least_percent` holds unless these choices have a threshold of their own.
    pub fn style(&self, least_percent: Option<f64>) -> GraphStyle {
        GraphStyle {
            kind: self.kind.unwrap_or_default(),
            least_percent: self.least_percent.or(least_percent).unwrap_or(GraphStyle::default().least_percent),
            limit: self.limit.filter(|&limit| limit > 0),
            value: self.value.unwrap_or_default(),
        }
    }

    fn set_kind(&mut self, kind: GraphKind) {
        (self.wanted, self.kind) = (Some(true), Some(kind));
    }

    /// Takes in the words of a value of `-g`.
    pub fn apply(&mut self, words: &str) -> Result<()> {
        let mut has_threshold = false;
        for word in words.split(',').map(|word| word.trim().to_ascii_lowercase()).filter(|word| !word.is_empty()) {
            if let Some((_, set)) = WORDS.iter().find(|(known, _)| known.starts_with(&word)) {
                set(self);
            } else if let (true, Ok(limit)) = (has_threshold, word.parse::<usize>()) {
                self.limit = Some(limit);
            } else if let (false, Ok(percent @ 0.0..=100.0)) = (has_threshold, word.parse()) {
                (self.least_percent, has_threshold) = (Some(percent), true);
            } else {
                let hint = did_you_mean(&word, WORDS.map(|(known, _)| known));
                bail!("`{word}` does not describe a call tree{}", hint.as_deref().unwrap_or("; see --help"));
            }
        }
        Ok(())
    }
}
