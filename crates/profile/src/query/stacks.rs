//! Whole stacks by their captions, so that those of several recordings, and of folded text, add up.
//!
//! A stack is a run of *sites*: captions with the source lines that they were at. Sorting the stacks by their captions
//! brings together those that start alike, which is all that folded text and a flame graph need. No tree is stored.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use perfx_binary::stable_name;
use rayon::prelude::*;

use super::flame_layout::{Costs, Sorted};
use super::{Caption, Category, ChainOrder, Pairing, Picker, Sieve};
use crate::intern::Texts;
use crate::{Cost, LocationId, Names, Profile, Row};

/// Fewer rows are not worth a task.
const LEAST_SHARE: usize = 256;

/// Which of two profiles that are compared a stack belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The one that is shown.
    Shown,
    /// The one that it is compared with.
    Base,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Site {
    pub caption: u32,
    /// The number of a source file's path, and a line.
    pub line: Option<(u32, u32)>,
}

/// Stacks and their costs. Each starts, or from the callee's end ends, with its thread's name.
pub struct Stacks {
    pub(super) order: ChainOrder,
    pub(super) captions: Vec<Caption>,
    caption_ids: HashMap<Caption, u32>,
    /// What the base calls the frames of a program that has another name there.
    renamed: HashMap<Caption, Caption>,
    /// Whether some stacks are those of a base.
    is_compared: bool,
    /// Whether some frames are known by their names alone.
    has_bare_names: bool,
    pub(super) source_files: Texts,
    pub(super) sites: Vec<Site>,
    site_ids: HashMap<Site, u32>,
    /// The sites of all stacks, one stack after another.
    steps: Vec<u32>,
    /// Each with its range of `steps`.
    stacks: Vec<(Range<usize>, Costs)>,
}

/// The sites of one recording's locations.
struct Translation<'a> {
    profile: &'a Profile,
    names: &'a Names,
    captions: Vec<Option<u32>>,
    source_files: HashMap<u32, u32>,
    /// By location, a range of `sites`; outermost first.
    shapes: Vec<Range<u32>>,
    sites: Vec<u32>,
}

impl Translation<'_> {
    /// How many steps a row has.
    fn length(&self, row: &Row) -> usize {
        1 + row.stack.iter().chain([&row.location]).map(|location| self.shapes[location.index()].len()).sum::<usize>()
    }

    /// Writes them.
    fn write(&self, thread: u32, row: &Row, order: ChainOrder, steps: &mut [u32]) {
        let mut next = 1;
        steps[0] = thread;
        for location in row.stack.iter().rev().chain([&row.location]) {
            for site in self.shapes[location.index()].clone() {
                steps[next] = self.sites[site as usize];
                next += 1;
            }
        }
        if order == ChainOrder::Callee {
            steps.reverse();
        }
    }

    fn translate(&mut self, location: LocationId, stacks: &mut Stacks) {
        let (names, start) = (self.names, self.sites.len() as u32);
        for frame in names.frames(location).iter().rev() {
            let caption = || stacks.caption(Caption::of(names.function(frame.function), &self.profile.files));
            let caption = *self.captions[frame.function.0 as usize].get_or_insert_with(caption);
            let line = frame.line.map(|at| {
                let path = || stacks.source_files.intern(&names.source_file(at.file).path.to_string_lossy());
                (*self.source_files.entry(at.file.0).or_insert_with(path), at.line)
            });
            self.sites.push(stacks.site(Site { caption, line }));
        }
        self.shapes.push(start..self.sites.len() as u32);
    }
}

impl Stacks {
    /// No stacks yet. They will run from this end.
    pub fn new(order: ChainOrder) -> Self {
        let (captions, caption_ids, renamed, source_files, sites, site_ids, steps, stacks) = Default::default();
        Self {
            order,
            captions,
            caption_ids,
            renamed,
            is_compared: false,
            has_bare_names: false,
            source_files,
            sites,
            site_ids,
            steps,
            stacks,
        }
    }

    /// Adds the rows that `picker` keeps. A profile that is compared comes with a pairing, and its index in that.
    pub fn add_profile(
        &mut self,
        side: Side,
        profile: &Profile,
        names: &Names,
        picker: &Picker,
        pairing: Option<(&Pairing, usize)>,
    ) {
        let first_caption = self.captions.len();
        let mut translation = Translation {
            profile,
            names,
            captions: vec![None; names.functions().len()],
            source_files: HashMap::default(),
            shapes: Vec::new(),
            sites: Vec::new(),
        };
        (0..names.place_count() as u32).for_each(|location| translation.translate(LocationId(location), self));
        let rows = Vec::from_iter(picker.rows(profile, names));
        let lengths: Vec<_> = rows.par_iter().with_min_len(LEAST_SHARE).map(|row| translation.length(row)).collect();
        let (mut threads, start) = (HashMap::default(), self.steps.len());
        let end = rows.iter().zip(&lengths).fold(start, |next, (row, length)| {
            let name = || self.bare_site(Caption::bare(&profile.thread_names.shown(row.thread), Category::Other));
            threads.entry(row.thread).or_insert_with(name);
            self.push_stack(next..next + length, row.cost, side);
            next + length
        });
        self.steps.par_extend(rayon::iter::repeat_n(0, end - start).with_min_len(1 << 16));
        let mut rest = &mut self.steps[start..];
        let places = Vec::from_iter(lengths.iter().map(|&length| rest.split_off_mut(..length).unwrap_or_default()));
        let write = |(row, steps): (&Row, _)| translation.write(threads[&row.thread], row, self.order, steps);
        rows.par_iter().zip(places).with_min_len(LEAST_SHARE).for_each(write);
        let Some((pairing, index)) = pairing else { return };
        for caption in &self.captions[first_caption..] {
            let mut in_base = Caption { file: pairing.file_name(index, &caption.file).into(), ..caption.clone() };
            if caption.category == Category::Other {
                in_base.name = pairing.comm(index, &caption.name).into();
            }
            self.renamed.extend((in_base != *caption).then(|| (caption.clone(), in_base)));
        }
    }

    /// Adds stacks that are known only by the names and categories of their frames, outermost first. The sieve's
    /// patterns apply to them, and its filter does not.
    pub fn add_named<'a, F, E>(
        &mut self,
        side: Side,
        stacks: impl Iterator<Item = Result<(F, u64), E>>,
        sieve: &Sieve,
    ) -> Result<(), E>
    where
        F: Iterator<Item = (&'a str, Category)>,
    {
        self.has_bare_names = true;
        let (mut known, mut marks) = (HashMap::default(), Vec::new());
        for stack in stacks {
            let ((frames, period), start) = (stack?, self.steps.len());
            marks.clear();
            for (name, category) in frames {
                let learn = || (self.bare_site(Caption::bare(name, category)), sieve.marks_of_text(name));
                let (site, mark) = *known.entry((name, category)).or_insert_with(learn);
                self.steps.push(site);
                marks.push(mark);
            }
            match sieve.admits_stack(marks.iter().copied()) {
                true => self.end_stack(start, Cost { samples: 0, period }, side),
                false => self.steps.truncate(start),
            }
        }
        Ok(())
    }

    fn end_stack(&mut self, start: usize, cost: Cost, side: Side) {
        if self.order == ChainOrder::Callee {
            self.steps[start..].reverse();
        }
        self.push_stack(start..self.steps.len(), cost, side);
    }

    fn push_stack(&mut self, steps: Range<usize>, cost: Cost, side: Side) {
        self.is_compared |= side == Side::Base;
        let costs = if side == Side::Base { Costs { base: cost.period, ..Costs::default() } } else { cost.into() };
        self.stacks.push((steps, costs));
    }

    fn caption(&mut self, caption: Caption) -> u32 {
        *self.caption_ids.entry(caption).or_insert_with_key(|caption| {
            self.captions.push(caption.clone());
            self.captions.len() as u32 - 1
        })
    }

    fn site(&mut self, site: Site) -> u32 {
        *self.site_ids.entry(site).or_insert_with(|| {
            self.sites.push(site);
            self.sites.len() as u32 - 1
        })
    }

    fn bare_site(&mut self, caption: Caption) -> u32 {
        let caption = self.caption(caption);
        self.site(Site { caption, line: None })
    }

    /// Sorts the stacks so that the frames of one box come together.
    pub(super) fn sorted_as_boxes(&self) -> Sorted<'_> {
        self.sorted(|caption| {
            let Caption { name, file, category } = self.renamed.get(caption).unwrap_or(caption);
            let name = if self.is_compared { stable_name(name) } else { Cow::from(&**name) };
            match self.has_bare_names {
                true => (name.replace(';', ":").into(), "", None),
                // Another build may inline other functions.
                false => (name, &**file, (!self.is_compared).then_some(*category)),
            }
        })
    }

    /// Sorts the stacks. Frames whose captions have equal keys count as the same.
    fn sorted<'a, K: Ord + Send>(&'a self, key: impl Fn(&'a Caption) -> K + Sync) -> Sorted<'a> {
        let mut keys: Vec<_> = self.captions.par_iter().enumerate().map(|(id, caption)| (key(caption), id)).collect();
        keys.par_sort_unstable();
        let mut rank_of_caption = vec![0; keys.len()];
        for (rank, equals) in (0..).zip(keys.chunk_by(|a, b| a.0 == b.0)) {
            equals.iter().for_each(|&(_, id)| rank_of_caption[id] = rank);
        }
        let ranks = Vec::from_iter(self.sites.iter().map(|site| rank_of_caption[site.caption as usize]));
        Sorted::new(ranks, self.stacks.iter().map(|(steps, costs)| (&self.steps[steps.clone()], costs)).collect())
    }

    /// The distinct stacks. `wording` gives the text of a name, and frames with the same text are the same.
    pub fn folded(&self, wording: impl Fn(&str) -> String + Sync) -> Folded<'_> {
        let texts: Vec<String> = self.captions.par_iter().map(|caption| wording(&caption.name)).collect();
        let sorted = self.sorted(|caption| &texts[self.caption_ids[caption] as usize]);
        let lines = sorted.distinct().map(|(steps, costs)| (steps, costs.period)).collect();
        Folded { lines, sites: &self.sites, texts }
    }
}

/// Distinct stacks, in the order of their texts.
pub struct Folded<'a> {
    lines: Vec<(&'a [u32], u64)>,
    sites: &'a [Site],
    /// By caption.
    texts: Vec<String>,
}

impl Folded<'_> {
    /// How many stacks there are.
    pub fn count(&self) -> usize {
        self.lines.len()
    }

    /// The texts of one stack's frames, and its period.
    pub fn stack(&self, index: usize) -> (impl Iterator<Item = &str>, u64) {
        let (steps, period) = self.lines[index];
        (steps.iter().map(|&site| &*self.texts[self.sites[site as usize].caption as usize]), period)
    }
}
