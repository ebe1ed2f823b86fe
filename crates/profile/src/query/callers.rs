//! What a query asks of each stack's callers: which of them is the parent, and below which nothing counts.

use rayon::prelude::*;
use regex::Regex;

use super::{Query, Scope};
use crate::{Frame, Row};

/// The value of the key `parent` where no frame matches.
pub(super) const NO_PARENT: u64 = u64::MAX;

/// How the key `parent` finds its frame.
#[derive(Clone, Debug)]
pub struct Parent {
    /// What the function's name must match.
    pub pattern: Regex,
    /// Of several frames that match, take the outermost rather than the innermost.
    pub outermost: bool,
    /// Leave out the samples in which none does.
    pub required: bool,
}

/// The verdicts of a query's patterns, by function.
pub(super) struct Callers<'a> {
    scope: &'a Scope<'a>,
    query: &'a Query,
    is_parent: Vec<bool>,
    is_leaf: Vec<bool>,
}

impl<'a> Callers<'a> {
    pub fn new(scope: &'a Scope<'a>, query: &'a Query) -> Self {
        let verdicts = |pattern: Option<&Regex>| match pattern {
            Some(pattern) => scope.names.functions().par_iter().map(|f| pattern.is_match(&f.name)).collect(),
            None => Vec::new(),
        };
        let is_parent = verdicts(query.parent.as_ref().map(|parent| &parent.pattern));
        Self { scope, query, is_parent, is_leaf: verdicts(query.ignore_callees.as_ref()) }
    }

    /// The row as if it had been sampled in the outermost function whose callees are ignored.
    #[inline]
    pub fn trim<'r>(&self, row: Row<'r>) -> Row<'r> {
        if self.is_leaf.is_empty() {
            return row;
        }
        let is_leaf = |&location| self.is_leaf[self.scope.names.physical(location).0 as usize];
        match row.stack.iter().rposition(is_leaf) {
            None | Some(0) => row,
            Some(leaf) => Row { location: row.stack[leaf], stack: &row.stack[leaf..], ..row },
        }
    }

    /// The id of a row's parent function, or [`NO_PARENT`]; `None` if the query leaves the row out for that.
    #[inline]
    pub fn parent(&self, row: &Row) -> Option<u64> {
        let Some(parent) = &self.query.parent else { return Some(NO_PARENT) };
        let names = self.scope.names;
        let is_shown = |frame: &Frame| self.query.inline || frame.function == names.physical(frame.location);
        let frames = row.stack.iter().flat_map(|&location| names.frames(location));
        let mut matches = frames.filter(|frame| self.is_parent[frame.function.0 as usize] && is_shown(frame));
        let found = if parent.outermost { matches.next_back() } else { matches.next() };
        found.map(|frame| frame.function.0.into()).or((!parent.required).then_some(NO_PARENT))
    }
}
