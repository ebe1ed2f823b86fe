//! The table of a command's options.
//!
//! A row starts with the option as help shows it:
//!
//! | Spelling | Value |
//! |---|---|
//! | `-n, --show-nr-samples`, `--header`, `-g` | none; `--no-header` turns it off, and `--inherit` negates `--no-inherit` |
//! | `-i, --input=FILE` | required: attached, or the next word |
//! | `-z, --compression-level[=N]` | optional, and only ever attached |
//! | `-g, --call-graph [LAYOUT]` | optional: attached, or the next word unless that starts with `-` |

use std::ffi::OsStr;

use anyhow::{Context, Result};

use super::config::Config;
use super::value::FromValue;

/// Whether an option has a value, and the value's name in help.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Takes {
    /// No value.
    Nothing,
    /// A value that must be there.
    Required(&'static str),
    /// A value that may be attached.
    Attached(&'static str),
    /// A value that may be attached, or be the next word.
    Optional(&'static str),
}

/// What perfx does with an option.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    /// It does what the help says.
    Supported,
    /// It is accepted, because it cannot change the result.
    Ignored,
    /// It is an error.
    Refused,
}

/// The description of one option.
#[derive(Clone, Debug)]
pub struct Row {
    /// The letter, without its dash.
    pub short: Option<char>,
    /// The name, without its dashes.
    pub long: Option<&'static str>,
    /// Its value.
    pub takes: Takes,
    /// One line: what it does, or why it is ignored or refused.
    pub help: &'static str,
    /// What perfx does with it.
    pub support: Support,
    /// The key in the user's settings that gives its default.
    pub config: Option<&'static str>,
}

impl Row {
    fn new(spelling: &'static str, help: &'static str, support: Support) -> Self {
        let (names, takes) = if let Some((names, value)) = spelling.split_once("[=") {
            (names, Takes::Attached(value.strip_suffix(']').unwrap_or(value)))
        } else if let Some((names, value)) = spelling.split_once(" [") {
            (names, Takes::Optional(value.strip_suffix(']').unwrap_or(value)))
        } else if let Some((names, value)) = spelling.split_once('=') {
            (names, Takes::Required(value))
        } else {
            (spelling, Takes::Nothing)
        };
        let short = names.chars().nth(1).filter(|&letter| letter != '-');
        let long = names.split_once("--").map(|(_, long)| long);
        Self { short, long, takes, help, support, config: None }
    }

    /// Each way to name the option, with dashes.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.short.map(|letter| format!("-{letter}")).into_iter().chain(self.long.map(|long| format!("--{long}")))
    }

    /// The option as help shows it.
    pub fn spelling(&self) -> String {
        let names = self.names().collect::<Vec<_>>().join(", ");
        match self.takes {
            Takes::Nothing => names,
            Takes::Required(value) => format!("{names} {value}"),
            Takes::Attached(value) => format!("{names}[={value}]"),
            Takes::Optional(value) => format!("{names} [{value}]"),
        }
    }
}

type Apply<S> = Box<dyn Fn(&mut S, Option<&OsStr>) -> Result<()>>;
type Negate<S> = Box<dyn Fn(&mut S)>;

/// A row with what it does to the settings.
pub(super) struct Rule<S> {
    pub row: Row,
    pub apply: Apply<S>,
    pub negate: Option<Negate<S>>,
}

/// The options that fill settings of type `S`.
pub struct Options<S> {
    pub(super) rules: Vec<Rule<S>>,
}

impl<S: 'static> Options<S> {
    /// An empty table.
    pub fn new() -> Self {
        Self { rules: Vec::new() }
    }

    /// Adds an option without a value. `set` gets `false` for its negation.
    pub fn switch(self, spelling: &'static str, help: &'static str, set: fn(&mut S, bool)) -> Self {
        let apply = move |settings: &mut S, _: Option<&OsStr>| {
            set(settings, true);
            Ok(())
        };
        self.push(Row::new(spelling, help, Support::Supported), Box::new(apply))
            .negated(move |settings| set(settings, false))
    }

    /// Adds an option with a value. Where the value is optional, `T` is an `Option`.
    pub fn value<T: FromValue + 'static>(self, spelling: &'static str, help: &'static str, set: fn(&mut S, T)) -> Self {
        let apply = move |settings: &mut S, value: Option<&OsStr>| T::from_optional(value).map(|v| set(settings, v));
        self.push(Row::new(spelling, help, Support::Supported), Box::new(apply))
    }

    /// As [`Self::value`], where `set` can find fault with the value. The option's name is added to its error.
    pub fn checked<T: FromValue + 'static>(
        self,
        spelling: &'static str,
        help: &'static str,
        set: fn(&mut S, T) -> Result<()>,
    ) -> Self {
        let apply = move |settings: &mut S, value: Option<&OsStr>| set(settings, T::from_optional(value)?);
        self.push(Row::new(spelling, help, Support::Supported), Box::new(apply))
    }

    /// Adds options of perf's that cannot change the result, for the given reason.
    pub fn ignored(self, spellings: &[&'static str], reason: &'static str) -> Self {
        spellings.iter().fold(self, |table, spelling| {
            table.push(Row::new(spelling, reason, Support::Ignored), Box::new(|_, _| Ok(()))).negated(|_| ())
        })
    }

    /// Adds options of perf's that perfx lacks, for the given reason.
    pub fn refused(self, spellings: &[&'static str], reason: &'static str) -> Self {
        spellings.iter().fold(self, |table, spelling| {
            table.push(Row::new(spelling, reason, Support::Refused), Box::new(|_, _| Ok(())))
        })
    }

    /// Says what `--no-X` does for the latest row, which may be one with a value or a refused one.
    pub fn negated(mut self, negate: impl Fn(&mut S) + 'static) -> Self {
        self.latest().negate = Some(Box::new(negate));
        self
    }

    /// Takes the default of the latest row from a key of the user's settings, such as `report.children`.
    pub fn config(mut self, key: &'static str) -> Self {
        self.latest().row.config = Some(key);
        self
    }

    /// Obeys a key of the user's settings that no option stands for.
    pub fn setting<T: FromValue + 'static>(self, key: &'static str, set: fn(&mut S, T) -> Result<()>) -> Self {
        self.checked("=VALUE", "", set).config(key)
    }

    /// Adds a table that fills one part of the settings, such as a group that several commands share.
    pub fn include<P: 'static>(mut self, table: Options<P>, part: fn(&mut S) -> &mut P) -> Self {
        self.rules.extend(table.rules.into_iter().map(|Rule { row, apply, negate }| Rule {
            row,
            apply: Box::new(move |settings, value| apply(part(settings), value)),
            negate: negate.map(|negate| Box::new(move |settings: &mut S| negate(part(settings))) as Negate<S>),
        }));
        self
    }

    /// Frees a name for another use: `-d` takes the letter from its row, and `--dsos` removes the row.
    pub fn without(mut self, name: &str) -> Self {
        let unwanted = name.chars().nth(1);
        self.rules.retain_mut(|Rule { row, .. }| match name.strip_prefix("--") {
            Some(long) => row.long != Some(long),
            None => row.short.take_if(|letter| Some(*letter) == unwanted).is_none() || row.long.is_some(),
        });
        self
    }

    /// The same rows without their keys of the user's settings, which are another command's.
    pub fn unconfigured(mut self) -> Self {
        self.rules.iter_mut().for_each(|rule| rule.row.config = None);
        self
    }

    /// The description of each option, in the table's order.
    pub fn rows(self) -> Vec<Row> {
        self.rules.into_iter().map(|rule| rule.row).filter(|row| row.names().next().is_some()).collect()
    }

    /// Applies the user's settings, which the command line may then override.
    pub fn configure(&self, settings: &mut S, config: &Config) -> Result<()> {
        for rule in &self.rules {
            let Some((key, value)) = rule.row.config.and_then(|key| Some((key, config.get(key)?))) else { continue };
            rule.configure(settings, OsStr::new(value))
                .with_context(|| format!("the setting `{key}` (see `perfx config`)"))?;
        }
        Ok(())
    }

    fn push(mut self, row: Row, apply: Apply<S>) -> Self {
        self.rules.push(Rule { row, apply, negate: None });
        self
    }

    fn latest(&mut self) -> &mut Rule<S> {
        self.rules.last_mut().expect("a row comes before what modifies it")
    }
}

impl<S> Rule<S> {
    fn configure(&self, settings: &mut S, value: &OsStr) -> Result<()> {
        if self.row.takes != Takes::Nothing {
            return (self.apply)(settings, Some(value));
        }
        if bool::from_value(value)? {
            return (self.apply)(settings, None);
        }
        if let Some(negate) = &self.negate {
            negate(settings);
        }
        Ok(())
    }
}
