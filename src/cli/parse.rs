//! perf's grammar of options: bundled letters, unique prefixes, negation both ways, and optional values.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use lexopt::{Arg, Parser};

use super::Operands;
use super::options::{Options, Rule, Support, Takes};

/// How a command line ended.
#[derive(Debug, PartialEq)]
pub enum Parsed {
    /// It asks for help.
    Help,
    /// The options were applied, and these arguments are left.
    Operands(Vec<OsString>),
}

/// A row that an argument names.
struct Match<'a, S> {
    rule: &'a Rule<S>,
    /// The name in full, with its dashes.
    name: String,
    negated: bool,
}

impl<S> Options<S> {
    /// Applies the options among `arguments` to `settings`, in order.
    pub fn parse(&self, settings: &mut S, arguments: &[OsString], kind: Operands) -> Result<Parsed> {
        let mut parser = Parser::from_args(arguments);
        parser.set_short_equals(false);
        let mut operands = Vec::new();
        while let Some(argument) = parser.next()? {
            let found = match argument {
                Arg::Short('h') | Arg::Long("help") => return Ok(Parsed::Help),
                Arg::Short(letter) => self.find_short(letter)?,
                Arg::Long(name) => self.find_long(name)?,
                Arg::Value(operand) => {
                    operands.push(operand);
                    if let Operands::Workload(_) = kind {
                        operands.extend(parser.raw_args()?);
                    }
                    continue;
                }
            };
            found.apply(settings, &mut parser)?;
        }
        Ok(Parsed::Operands(operands))
    }

    fn find_short(&self, letter: char) -> Result<Match<'_, S>> {
        let rule = self.rules.iter().find(|rule| rule.row.short == Some(letter));
        let rule = rule.with_context(|| format!("unknown option `-{letter}`; `--help` lists the options"))?;
        Ok(Match { rule, name: format!("-{letter}"), negated: false })
    }

    fn find_long(&self, typed: &str) -> Result<Match<'_, S>> {
        let typed = format!("--{typed}");
        let mut candidates: Vec<_> = self.long_forms().filter(|form| form.name.starts_with(&typed)).collect();
        // A row's own name wins over the negation of another's.
        candidates.sort_by_key(|form| (form.name != typed, form.negated));
        match candidates.as_slice() {
            [] => {
                let names: Vec<_> = self.long_forms().filter(Match::is_usable).map(|form| form.name).collect();
                bail!(
                    "unknown option `{typed}`{}",
                    did_you_mean(&typed, &names).unwrap_or("; `--help` lists the options".into())
                )
            }
            [first, _, ..] if first.name != typed => {
                // Negations that are rarely meant do not spoil a prefix: `--n` is still `--ns`.
                if !typed.starts_with("--no-") && candidates.iter().filter(|form| !form.negated).count() == 1 {
                    return Ok(candidates.swap_remove(0));
                }
                let names: Vec<_> = candidates.iter().map(|form| form.name.as_str()).collect();
                bail!("option `{typed}` is ambiguous: it could be {}", alternatives(&names))
            }
            _ => Ok(candidates.swap_remove(0)),
        }
    }

    /// Every long name and its negation.
    fn long_forms(&self) -> impl Iterator<Item = Match<'_, S>> {
        self.rules.iter().filter_map(|rule| Some((rule, rule.row.long?))).flat_map(|(rule, long)| {
            let opposite = long.strip_prefix("no-").map_or_else(|| format!("--no-{long}"), |rest| format!("--{rest}"));
            [Match { rule, name: format!("--{long}"), negated: false }, Match { rule, name: opposite, negated: true }]
        })
    }
}

impl<S> Match<'_, S> {
    fn is_usable(&self) -> bool {
        !self.negated || self.rule.negate.is_some()
    }

    fn apply(&self, settings: &mut S, parser: &mut Parser) -> Result<()> {
        let Self { rule, name, negated } = self;
        if let (true, Some(negate)) = (negated, &rule.negate) {
            self.value(Takes::Nothing, parser)?;
            negate(settings);
            return Ok(());
        }
        if rule.row.support == Support::Refused {
            bail!("option `{name}` is not supported: {}", rule.row.help);
        }
        if *negated {
            bail!("there is no option `{name}`: `{}` cannot be negated", rule.row.spelling());
        }
        let value = self.value(rule.row.takes, parser)?;
        (rule.apply)(settings, value.as_deref()).with_context(|| format!("option `{name}`"))
    }

    fn value(&self, takes: Takes, parser: &mut Parser) -> Result<Option<OsString>> {
        let name = &self.name;
        Ok(match takes {
            Takes::Nothing if name.starts_with("--") && parser.optional_value().is_some() => {
                bail!("option `{name}` takes no value")
            }
            Takes::Nothing => None,
            Takes::Required(what) => {
                Some(parser.value().ok().with_context(|| format!("option `{name}` needs a value: {what}"))?)
            }
            // cargo flamegraph writes `-z=3`.
            Takes::Attached(_) => parser.optional_value().map(|value| {
                value.to_str().and_then(|text| text.strip_prefix('=')).map_or(value.clone(), OsString::from)
            }),
            Takes::Optional(_) => parser
                .optional_value()
                .or_else(|| parser.try_raw_args()?.next_if(|word| !word.as_encoded_bytes().starts_with(b"-"))),
        })
    }
}

/// The end of a message about a mistyped name: `; did you mean ...?`, if any of `names` is near it.
pub fn did_you_mean(typed: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let typed = typed.to_lowercase();
    let limit = (typed.trim_start_matches('-').len() / 3).clamp(1, 4);
    let distance = |name: &str| strsim::osa_distance(&typed, &name.to_lowercase());
    let mut near: Vec<_> =
        names.into_iter().map(|name| (distance(name.as_ref()), name)).filter(|n| n.0 <= limit).collect();
    near.sort_by_key(|(distance, _)| *distance);
    let best = near.first()?.0;
    let nearest: Vec<_> = near.iter().filter(|n| n.0 <= best + 1).take(3).map(|(_, name)| name.as_ref()).collect();
    Some(format!("; did you mean {}?", alternatives(&nearest)))
}

fn alternatives(names: &[&str]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => format!("`{}` or `{last}`", others.join("`, `")),
        _ => format!("`{}`", names.concat()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cli::List;

    /// Settings that tell which rows ran, with what.
    type Log = Vec<String>;

    fn table() -> Options<(Log, Log)> {
        let shared = Options::<Log>::new()
            .value("-p, --pid=LIST", "", |log, pids: List<u32>| log.push(format!("pid {:?}", pids.0)))
            .switch("-d, --dsos", "", |log, on| log.push(format!("dsos {on}")));
        let own = Options::<Log>::new()
            .switch("-q, --quiet", "", |log, on| log.push(format!("quiet {on}")))
            .switch("--header", "", |log, on| log.push(format!("header {on}")))
            .switch("--header-only", "", |log, on| log.push(format!("header-only {on}")))
            .switch("-i, --no-inherit", "", |log, on| log.push(format!("no-inherit {on}")))
            .value("-d, --delay=MS", "", |log, ms: i32| log.push(format!("delay {ms}")))
            .value("-z, --level[=N]", "", |log, level: Option<u8>| log.push(format!("level {level:?}")))
            .value("-g, --graph [HOW]", "", |log, how: Option<String>| log.push(format!("graph {how:?}")))
            .negated(|log| log.push("no graph".into()))
            .ignored(&["--aio[=N]"], "")
            .refused(&["--gtk"], "there is no window");
        Options::<(Log, Log)>::new().include(shared, |s| &mut s.0).without("-d").include(own, |s| &mut s.1)
    }

    fn parse(line: &str, kind: Operands) -> String {
        let arguments: Vec<_> = line.split(' ').map(OsString::from).collect();
        let mut logs = Default::default();
        match table().parse(&mut logs, &arguments, kind) {
            Ok(Parsed::Operands(rest)) => {
                let rest = rest.iter().map(|word| format!("<{}>", word.display()));
                logs.0.into_iter().chain(logs.1).chain(rest).collect::<Vec<_>>().join("; ")
            }
            Ok(Parsed::Help) => "help".into(),
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn follows_the_grammar_of_perf() {
        for (line, expected) in [
            ("-qid5", "quiet true; no-inherit true; delay 5"),
            ("-d -1 --delay=-1 --dsos", "dsos true; delay -1; delay -1"),
            ("--no-quiet --inherit --no-inh", "quiet false; no-inherit false; no-inherit true"),
            ("--header --header-o --qu", "header true; header-only true; quiet true"),
            ("-z -z=3 --level=4 --level 5", "level None; level Some(3); level Some(4); level None; <5>"),
            ("-g flat -g -q --no-graph -g", "graph Some(\"flat\"); graph None; quiet true; no graph; graph None"),
            ("-p 1,2 --aio=2 a -q -- -z", "pid [1, 2]; quiet true; <a>; <-z>"),
            ("-q -h --wrong", "help"),
            ("--head", "option `--head` is ambiguous: it could be `--header` or `--header-only`"),
            ("--qiuet", "unknown option `--qiuet`; did you mean `--quiet`?"),
            ("--gtk", "option `--gtk` is not supported: there is no window"),
            ("--quiet=1", "option `--quiet` takes no value"),
            ("--delay", "option `--delay` needs a value: MS"),
            ("--no-delay", "there is no option `--no-delay`: `-d, --delay MS` cannot be negated"),
            ("-z300", "option `-z`: `300` is not a whole number from 0 to 255"),
        ] {
            assert_eq!(parse(line, Operands::Mixed("")), expected, "{line}");
        }
    }

    #[test]
    fn a_workload_keeps_its_own_options() {
        assert_eq!(parse("-q ls -q -- -h", Operands::Workload("")), "quiet true; <ls>; <-q>; <-->; <-h>");
        assert_eq!(parse("-q -- ls -q", Operands::Workload("")), "quiet true; <ls>; <-q>");
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(256))]
        #[test]
        fn a_workload_passes_through_unchanged(words in proptest::collection::vec("[-=qzé]{0,4}", 0..5)) {
            let line = words.iter().fold("cmd".to_owned(), |line, word| format!("{line} {word}"));
            let expected = words.iter().fold("<cmd>".to_owned(), |text, word| format!("{text}; <{word}>"));
            prop_assert_eq!(parse(&line, Operands::Workload("")), expected);
        }
    }
}
