//! `perfx annotate --data-type`: types in place of functions.

use std::io::Write;

use anyhow::{Result, bail};
use perfx_profile::query::{HotType, Outcome, Scope, TypeProfile};
use perfx_view::annotate::Style;
use perfx_view::data_types::{self, LOOKS_BACK};
use perfx_view::report::event_groups;
use perfx_view::text::percent;

use super::Annotate;
use crate::cli::{Context, Options, did_you_mean};

#[derive(Default)]
pub struct TypeOptions {
    pub layouts: bool,
    /// The one type to show.
    pub name: Option<String>,
    pub statistics: bool,
    pub in_code: bool,
}

impl TypeOptions {
    pub fn options() -> Options<Self> {
        Options::<Self>::new()
            .value("--data-type[=TYPE]", "show the fields of hot types, or of this one", |s, name: Option<String>| {
                (s.layouts, s.name) = (true, name)
            })
            .negated(|s| (s.layouts, s.name) = (false, None))
            .switch("--code-with-type", "name the field beside each instruction", |s, on| s.in_code = on)
            .switch("--type-stat", "say how many samples have no type, and why", |s, on| s.statistics = on)
            .refused(&["--insn-stat"], "--type-stat says why types are missing")
    }

    /// Whether types are shown in place of functions.
    pub fn replace_code(&self) -> bool {
        self.layouts || self.statistics
    }
}

impl Annotate {
    pub(super) fn print_types(&self, scope: &Scope, style: &Style, context: &Context) -> Result<()> {
        let mut filter = self.filter.filter.clone();
        filter.symbols.extend(self.name.clone());
        let groups = event_groups(&scope.profile.header, self.grouped).into_iter().map(|mut events| {
            events.retain(|&event| !self.skips_empty || scope.profile.has_samples_of(&[event]));
            TypeProfile::new(scope, &filter, &events)
        });
        let profiles = Vec::from_iter(groups.filter(|profile| !profile.outcomes.is_empty()));
        if profiles.is_empty() {
            bail!(self.why_nothing(scope));
        }
        let has_any = profiles.iter().any(|profile| self.chosen_types(profile).next().is_some());
        match &self.types.name {
            Some(name) if !has_any => bail!(self.why_not_shown(name, &profiles)),
            None if !has_any && !self.types.statistics => context.terminal.note(why_no_types(&profiles)),
            _ => {}
        }
        let mut out = context.terminal.output()?;
        for profile in &profiles {
            if profiles.len() > 1 && !self.quiet {
                writeln!(
                    out,
                    "# Samples of {}",
                    perfx_view::report::events_title(&scope.profile.header, &profile.events)
                )?;
            }
            if !self.quiet && TypeProfile::looks_back(scope, &profile.events) {
                writeln!(out, "{LOOKS_BACK}")?;
            }
            if self.types.statistics {
                out.write_all(&data_types::statistics(profile))?;
            }
            for hot in self.chosen_types(profile).filter(|_| self.types.layouts) {
                out.write_all(&data_types::layout(scope, profile, hot, style))?;
                if self.types.in_code {
                    out.write_all(&data_types::uses(scope, profile, hot, style))?;
                }
            }
        }
        out.finish()
    }

    fn chosen_types<'a>(&self, profile: &'a TypeProfile) -> impl Iterator<Item = &'a HotType> {
        profile.types.iter().filter(|hot| {
            let mut costs = hot.traffic.iter().zip(&profile.totals);
            self.types.name.as_ref().is_none_or(|name| hot.is_called(name))
                && costs.any(|(traffic, total)| percent(traffic.total().period, total.period) >= self.percent_limit)
        })
    }

    fn why_not_shown(&self, name: &str, profiles: &[TypeProfile]) -> String {
        let all = || profiles.iter().flat_map(|profile| &profile.types);
        if all().any(|hot| hot.is_called(name)) {
            return format!("`{name}` does not reach --percent-limit={}", self.percent_limit);
        }
        let names = all().filter_map(|hot| hot.known.name().split('<').next()?.rsplit([' ', ':']).next());
        let hint = match all().next() {
            Some(_) => did_you_mean(name, names).unwrap_or_else(|| "; `report -s type` lists those that have".into()),
            None => format!("; {}", why_no_types(profiles)),
        };
        format!("no type called `{name}` has samples{hint}")
    }
}

fn why_no_types(profiles: &[TypeProfile]) -> String {
    let outcomes = profiles.iter().flat_map(|profile| &profile.outcomes);
    match outcomes.max_by_key(|&(outcome, samples)| (matches!(outcome, Outcome::Typed | Outcome::Unknown(_)), samples))
    {
        Some((Outcome::Typed, _)) | None => "no type reaches --percent-limit".into(),
        Some((&outcome, samples)) => format!("no sample has a type: {samples} {}", data_types::explanation(outcome)),
    }
}
