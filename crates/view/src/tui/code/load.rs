//! From what the user points at to an annotated function. All of this runs as a task.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use perfx_binary::ElfAddress;
use perfx_data::EventId;
use perfx_profile::query::{Annotator, Filter, Pin, Subject, Subjects, Wording, hottest_location};
use perfx_profile::{Detail, Function, FunctionId, FunctionKind, Needs, Snapshot};

use super::listing::Listing;
use crate::tui::browser::Choose;
use crate::tui::{CodeSettings, Source};

/// A line of a table, or a box of a flame graph.
#[derive(Clone)]
pub struct Row {
    pub snapshot: Snapshot,
    /// The function that it names, if any.
    pub function: Option<FunctionId>,
    /// What only its samples pass.
    pub pins: Vec<Pin>,
}

/// A function, and the events to show it for.
pub type Choice = (Vec<EventId>, Subject);

#[derive(Clone)]
pub enum Wanted {
    Row(Row),
    /// The first that has code of those that a command line names.
    Chosen(Arc<Choose>),
    /// With the address to select.
    Function(Function, Option<ElfAddress>),
}

pub struct Request {
    pub wanted: Wanted,
    pub source: Arc<dyn Source>,
    pub settings: Arc<CodeSettings>,
    pub annotator: Annotator,
    pub needs: Needs,
    pub detail: Detail,
    pub filter: Filter,
    pub events: Vec<EventId>,
}

pub struct Loaded {
    pub listing: Listing,
    /// The address to select.
    pub start: Option<ElfAddress>,
    /// All that [`Wanted::Chosen`] chose.
    pub choices: Option<Vec<Choice>>,
}

impl Request {
    pub fn run(self) -> Result<Loaded> {
        let snapshot = self.source.snapshot(self.needs.clone(), self.detail)?;
        let (function, start) = match &self.wanted {
            Wanted::Row(row) => self.locate(row)?,
            Wanted::Function(function, start) => (function.clone(), *start),
            Wanted::Chosen(choose) => return self.first_with_code(&**choose, &snapshot),
        };
        Ok(Loaded { listing: self.annotate(&snapshot, &self.events, &function)?, start, choices: None })
    }

    /// The physical function that a row leads to, and its hottest address there.
    fn locate(&self, Row { snapshot, function, pins }: &Row) -> Result<(Function, Option<ElfAddress>)> {
        let (scope, names) = (snapshot.scope(Wording::default()), &snapshot.names);
        let named = function.filter(|&id| names.function(id).kind != FunctionKind::Inlined);
        let location = hottest_location(&scope, &[&self.filter.pins[..], pins].concat(), named, &self.events);
        let holder = location.map(|location| names.physical(location));
        let function = names.function(named.or(holder).context("this row has no samples of its own to annotate")?);
        ensure!(function.kind != FunctionKind::Mark, "this line marks waits or cut stacks, and is no code");
        let place = location.map(|location| names.place(location));
        Ok((function.clone(), place.map(|place| place.elf_address.unwrap_or(ElfAddress(place.address)))))
    }

    fn first_with_code(&self, choose: &Choose, snapshot: &Snapshot) -> Result<Loaded> {
        let scope = snapshot.scope(Wording::default());
        let each =
            |(events, subjects): (Vec<_>, Vec<_>)| subjects.into_iter().map(move |subject| (events.clone(), subject));
        let choices = Vec::from_iter(choose(&scope)?.into_iter().flat_map(each));
        let has_code = |(_, subject): &&Choice| {
            self.annotator.annotate(&scope, std::slice::from_ref(subject)).iter().all(Result::is_ok)
        };
        let (events, subject) = choices.iter().find(has_code).or(choices.first()).context("no function has samples")?;
        Ok(Loaded { listing: self.annotate(snapshot, events, &subject.function)?, start: None, choices: Some(choices) })
    }

    fn annotate(&self, snapshot: &Snapshot, events: &[EventId], function: &Function) -> Result<Listing> {
        let scope = snapshot.scope(Wording::default());
        let subjects = Subjects::new(&scope, &self.filter, events);
        let annotation = self.annotator.annotate(&scope, &[subjects.of(function)]).remove(0);
        let annotation = annotation.map_err(|why| anyhow!("cannot annotate `{}`: {why}", function.name))?;
        Ok(Listing::new(snapshot.clone(), subjects, annotation, &self.settings.sources))
    }
}
