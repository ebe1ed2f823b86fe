//! Tables and call trees of a [`Profile`]. Each is a pure function of the profile, its names and a [`Query`].

mod annotation;
mod columns;
mod filter;
mod histogram;
mod keys;
mod paths;
mod tree;

pub use annotation::{Annotation, Annotator, Facts, Label, Line, NoCode, PercentType, Spot, Subject, Subjects};
pub use columns::{Column, Measure, Stat, Table};
pub use filter::Filter;
pub use histogram::{EntryId, Histogram};
pub use keys::{Align, SORT_KEYS, SortKey, source_line_text};
pub use tree::{Branch, CallTree, Threshold};

use crate::{Detail, Names, Needs, Profile};

/// A profile with its names, and how they are worded.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The profile.
    pub profile: &'a Profile,
    /// Its locations, looked up.
    pub names: &'a Names,
    /// The wording.
    pub wording: Wording,
}

/// Choices that change the text of a cell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wording {
    /// Show the paths of files and the addresses of symbols.
    pub verbose: bool,
    /// Show the paths of source files.
    pub full_source_paths: bool,
}

/// Which end of a stack a call tree starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainOrder {
    /// The outermost caller.
    Caller,
    /// The sampled function.
    Callee,
}

/// What makes two frames the same in a call tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChainKey {
    /// Their function.
    #[default]
    Function,
    /// Their instruction.
    Address,
    /// Their source line.
    SourceLine,
}

/// What to make of a profile.
#[derive(Clone, Default)]
pub struct Query {
    /// The columns, and the order of the rows.
    pub table: Table,
    /// Which rows to keep.
    pub filter: Filter,
    /// Give each row what was spent below it too.
    pub children: bool,
    /// Count inlined functions as frames.
    pub inline: bool,
    /// Prepare call trees, from this end.
    pub chains: Option<ChainOrder>,
    /// How frames are told apart in those.
    pub chain_key: ChainKey,
}

impl Query {
    /// What a profile must keep, and what must be looked up, for this query.
    pub fn demands(&self) -> (Needs, Detail) {
        let stacks = self.children || self.chains.is_some();
        let mut needs = Needs { stacks, threads: self.filter.needs_threads(), ..Needs::default() };
        let mut detail = Detail {
            symbols: self.chains.is_some() || self.filter.needs_symbols(),
            lines: self.chains.is_some() && self.chain_key != ChainKey::Function,
            ..Detail::default()
        };
        self.table.keys().for_each(|key| (key.demand)(&mut needs, &mut detail));
        detail.symbols |= detail.lines;
        detail.inlines = self.inline && stacks && detail.symbols;
        (needs, detail)
    }
}
