//! A function's instructions, each with its cost, its source line and what it refers to.
//!
//! [`Subjects`] sorts the samples of some events by function, which is cheap. [`Annotator::annotate`] then decodes any
//! number of those [`Subject`]s, and asks each file for their lines at once. An [`Annotation`] borrows nothing, so that
//! a screen can keep it.

mod code;
mod labels;
mod subjects;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use code::NoCode;
pub use labels::Label;
use labels::Labeller;
use perfx_binary::ElfAddress;
use perfx_binary::dwarf::{Detail, SourceFile};
use perfx_binary::instructions::{Disassembler, Flow, Instruction, Listing};
use perfx_types::{Answer, Landing, Questions, Target};
use rayon::prelude::*;
pub use subjects::{Subject, Subjects};

use super::Scope;
use crate::intern::Texts;
use crate::{CodeFile, Cost};

/// What a percentage is a share of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PercentType {
    /// Of the whole recording, in place of the function.
    pub global: bool,
    /// Of the samples, in place of the events that they stand for.
    pub hits: bool,
}

impl PercentType {
    /// A cost as a percentage of a total; 0 if there is no total.
    pub fn share(self, cost: Cost, total: Cost) -> f64 {
        let (part, whole) = if self.hits { (cost.samples, total.samples) } else { (cost.period, total.period) };
        if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
    }
}

/// A line of source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line {
    /// Its file, as an index in [`Annotation::source_files`].
    pub file: u32,
    /// Its number, from 1.
    pub number: u32,
}

/// What is known of an instruction beyond its text.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Where it was written; for inlined code, in the innermost function.
    pub line: Option<Line>,
    /// The name of the address that it refers to.
    pub label: Option<Label>,
    /// The index of the instruction that it jumps to, if that is in this function.
    pub jump: Option<usize>,
    /// How many of this function's instructions jump to it.
    pub jumps_here: u32,
    /// With [`Annotator::types`], the data that it touches as the key `typeoff` shows that, if it is known.
    pub data: Option<Box<str>>,
}

/// What a line of a summary stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spot {
    /// All the instructions of a line.
    Line(Line),
    /// One instruction that has no line.
    Address(ElfAddress),
}

/// One function. Instructions are known by their index in the listing, and events by theirs in [`Subjects::events`].
#[derive(Clone, Debug)]
pub struct Annotation {
    /// What it is of.
    pub subject: Subject,
    /// The instructions.
    pub listing: Listing,
    /// By instruction.
    pub facts: Vec<Facts>,
    /// The files that its lines refer to, among others.
    pub source_files: Arc<[SourceFile]>,
    /// By instruction, then event.
    costs: Vec<Cost>,
}

impl Annotation {
    /// The instructions, by address.
    pub fn instructions(&self) -> &[Instruction] {
        self.listing.instructions()
    }

    /// What an instruction cost, by event.
    pub fn costs(&self, instruction: usize) -> &[Cost] {
        let events = self.subject.costs.len();
        &self.costs[instruction * events..][..events]
    }

    /// A cost in one of the events as a percentage; 0 if that event has no samples.
    pub fn percent(&self, cost: Cost, event: usize, kind: PercentType) -> f64 {
        kind.share(cost, if kind.global { self.subject.totals[event] } else { self.subject.costs[event] })
    }

    /// The instructions that have samples, hottest first.
    pub fn hottest(&self) -> Vec<usize> {
        let is_hit = |&index: &usize| self.costs(index).iter().any(|cost| cost.samples > 0);
        let mut hit = Vec::from_iter((0..self.facts.len()).filter(is_hit));
        hit.sort_by_cached_key(|&index| heat(self.costs(index), false));
        hit
    }

    /// Where an instruction counts in [`Self::summary`].
    pub fn spot(&self, instruction: usize) -> Spot {
        self.facts[instruction].line.map_or(Spot::Address(self.instructions()[instruction].address), Spot::Line)
    }

    /// The lines that have samples with their costs by event, hottest first.
    pub fn summary(&self, kind: PercentType) -> Vec<(Spot, Vec<Cost>)> {
        let mut sums = BTreeMap::<Spot, Vec<Cost>>::new();
        for index in self.hottest() {
            let sum = sums.entry(self.spot(index)).or_insert_with(|| vec![Cost::default(); self.subject.costs.len()]);
            sum.iter_mut().zip(self.costs(index)).for_each(|(sum, &cost)| *sum += cost);
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_cached_key(|(_, costs)| heat(costs, kind.hits));
        sums
    }
}

/// A key that sorts the costliest first, by each event in turn.
fn heat(costs: &[Cost], by_hits: bool) -> Reverse<Vec<u64>> {
    Reverse(costs.iter().map(|cost| if by_hits { cost.samples } else { cost.period }).collect())
}

/// How functions are annotated.
#[derive(Clone, Debug, Default)]
pub struct Annotator {
    /// How code becomes text.
    pub disassembler: Disassembler,
    /// Look up source lines.
    pub lines: bool,
    /// Find out what data each instruction touches.
    pub types: bool,
}

impl Annotator {
    /// The annotation of each subject, or why there is none. This uses the thread pool.
    pub fn annotate(&self, scope: &Scope, subjects: &[Subject]) -> Vec<Result<Annotation, NoCode>> {
        let mut order = Vec::from_iter(0..subjects.len());
        order.sort_by_key(|&index| subjects[index].function.file);
        let by_file = Vec::from_iter(order.chunk_by(|&a, &b| subjects[a].function.file == subjects[b].function.file));
        let of_file = |indexes: &&[usize]| {
            let file = &scope.profile.files[subjects[indexes[0]].function.file];
            let decode = |&index: &usize| self.decode(file, &subjects[index], scope.names.detail().mangled);
            let mut results: Vec<_> = indexes.par_iter().map(decode).collect();
            if self.lines {
                add_lines(file, &mut Vec::from_iter(results.iter_mut().flatten()));
            }
            if self.types {
                add_data(scope, file, &mut Vec::from_iter(results.iter_mut().flatten()));
            }
            Vec::from_iter(indexes.iter().copied().zip(results))
        };
        let mut results: Vec<_> = by_file.par_iter().with_max_len(1).flat_map_iter(of_file).collect();
        results.sort_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    fn decode(&self, file: &CodeFile, subject: &Subject, mangled: bool) -> Result<Annotation, NoCode> {
        let listing = code::decode(file, subject, &self.disassembler)?;
        let (count, events) = (listing.instructions().len(), subject.costs.len());
        let mut costs = vec![Cost::default(); count * events];
        for hit in &subject.hits {
            if let Some(index) = listing.index_at(hit.address) {
                costs[index * events + hit.event] += hit.cost;
            }
        }
        let mut facts = vec![Facts::default(); count];
        let mut labeller = Labeller::new(file, &subject.function, mangled);
        for (index, instruction) in listing.instructions().iter().enumerate() {
            let Some(reference) = instruction.reference else { continue };
            facts[index].label = labeller.label(reference.address(), instruction.target().is_some());
            let inside = instruction.target().filter(|_| instruction.flow == Flow::Jump);
            if let Some(target) = inside.and_then(|target| listing.index_at(target)) {
                facts[index].jump = Some(target);
                facts[target].jumps_here += 1;
            }
        }
        Ok(Annotation { subject: subject.clone(), listing, facts, source_files: Arc::default(), costs })
    }
}

/// `annotations` are all in `file`.
fn add_lines(file: &CodeFile, annotations: &mut [&mut Annotation]) {
    if file.jit_code().is_some() {
        return annotations.iter_mut().for_each(|annotation| add_jit_lines(file, annotation));
    }
    let image = file.image().filter(|_| !annotations.is_empty());
    let Some(debug_info) = image.and_then(|image| image.debug_info()) else { return };
    annotations.sort_by_key(|annotation| annotation.subject.function.start);
    let all = annotations.iter().flat_map(|annotation| annotation.instructions());
    let mut addresses = Vec::from_iter(all.map(|instruction| instruction.address));
    addresses.sort_unstable();
    addresses.dedup();
    let sources = debug_info.locate(&addresses, Detail::Lines);
    let files = Arc::<[SourceFile]>::from(sources.files());
    for Annotation { listing, facts, source_files, .. } in annotations.iter_mut().map(|annotation| &mut **annotation) {
        *source_files = files.clone();
        let mut position = 0;
        for (instruction, facts) in listing.instructions().iter().zip(facts) {
            if addresses.get(position) != Some(&instruction.address) {
                position = addresses.partition_point(|&address| address < instruction.address);
            }
            let found = sources.location(position).filter(|found| found.line != 0);
            facts.line = found.map(|found| Line { file: found.file.index() as u32, number: found.line });
            position += 1;
        }
    }
}

/// `annotations` are all in `file`.
fn add_data(scope: &Scope, file: &CodeFile, annotations: &mut [&mut Annotation]) {
    let Some(image) = file.image().filter(|_| !annotations.is_empty()) else { return };
    let all = annotations.iter().flat_map(|annotation| annotation.instructions());
    let questions = Questions { code: all.map(|found| (found.address, Landing::On)).collect(), ..Questions::default() };
    let facts = annotations.iter_mut().flat_map(|annotation| &mut annotation.facts);
    for (facts, Answer { target, .. }) in facts.zip(perfx_types::analyze(image, &questions).code) {
        let is_known = !matches!(target, Target::Nothing | Target::Unknown(_));
        facts.data = is_known.then(|| scope.names.types().text(&target).into());
    }
}

fn add_jit_lines(file: &CodeFile, annotation: &mut Annotation) {
    let Some((code, function)) = code::jit_function(file, &annotation.subject.function) else { return };
    let (mut paths, mut files) = (Texts::default(), Vec::new());
    for (instruction, facts) in annotation.listing.instructions().iter().zip(&mut annotation.facts) {
        let Some(found) = code.line_at(&function, instruction.address.0).filter(|found| found.line != 0) else {
            continue;
        };
        let file = paths.intern(&found.file);
        if file as usize == files.len() {
            files.push(SourceFile { path: found.file.as_ref().into(), md5: None });
        }
        facts.line = Some(Line { file, number: found.line });
    }
    annotation.source_files = files.into();
}
