//! What is the same thing in several recordings, though it has another name.
//!
//! Functions pair up by [`stable_name`](perfx_binary::stable_name). Files pair up by their short names. A sampled file
//! whose name the baseline never mapped is taken for a renamed one, if the baseline sampled a file that it lacks in
//! turn, and the two are the same build or spend most of their time in functions of the same names.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use perfx_binary::{BuildId, stable_name};

use super::{Filter, Scope};
use crate::{FileKind, FunctionKind};

/// The kernel keeps this many bytes of a program's name as that of its thread.
const COMM_LENGTH: usize = 15;

/// By recording, the baseline's names for what it calls otherwise.
pub struct Pairing {
    files: Vec<BTreeMap<String, String>>,
}

/// The sampled files of one name.
#[derive(Default)]
struct Portrait<'a> {
    build_id: Option<&'a BuildId>,
    /// One more than the samples of each function, so that callers count too.
    functions: HashMap<Cow<'a, str>, u64>,
}

impl Portrait<'_> {
    /// 2 for the same build. Otherwise, the larger share that either spends in the functions that both have.
    fn likeness(&self, other: &Self) -> f64 {
        if self.build_id.zip(other.build_id).is_some_and(|(ours, theirs)| ours.matches(theirs)) {
            return 2.0;
        }
        let share = |of: &Self, with: &Self| {
            let common = of.functions.iter().filter(|(name, _)| with.functions.contains_key(*name));
            common.map(|(_, weight)| weight).sum::<u64>() as f64 / of.functions.values().sum::<u64>().max(1) as f64
        };
        share(self, other).max(share(other, self))
    }
}

impl Pairing {
    /// Pairs each recording with the first.
    pub fn new(scopes: &[Scope]) -> Self {
        Self { files: scopes.iter().map(|scope| renamed_files(&scopes[0], scope)).collect() }
    }

    /// Each file that was paired with one of another name: its recording's index, its name, and the baseline's.
    pub fn renamed(&self) -> impl Iterator<Item = (usize, &str, &str)> {
        let sides = self.files.iter().enumerate();
        sides.flat_map(|(side, files)| files.iter().map(move |(new, old)| (side, new.as_str(), old.as_str())))
    }

    /// The baseline's short name for a file of the recording with this index.
    pub fn file_name<'a>(&'a self, side: usize, name: &'a str) -> &'a str {
        self.files[side].get(name).map_or(name, String::as_str)
    }

    /// The baseline's name for a thread, which may be named after its program.
    pub fn comm<'a>(&'a self, side: usize, name: &'a str) -> &'a str {
        self.files[side].iter().find(|(new, _)| as_comm(new) == name).map_or(name, |(_, old)| as_comm(old))
    }

    /// A filter that admits a program or thread under any of its names, if `filter` does under one.
    pub fn widen(&self, filter: &Filter) -> Filter {
        let widened = |names: &[String], spelling: fn(&str) -> &str| {
            let pairs = || self.renamed().map(|(_, new, old)| (spelling(new), spelling(old)));
            let mut all = BTreeSet::from_iter(names.iter().map(String::as_str));
            all.extend(pairs().filter(|(new, _)| names.iter().any(|name| name == new)).map(|(_, old)| old));
            let newer = Vec::from_iter(pairs().filter(|(_, old)| all.contains(old)).map(|(new, _)| new));
            all.into_iter().chain(newer).map(String::from).collect()
        };
        Filter { files: widened(&filter.files, |name| name), comms: widened(&filter.comms, as_comm), ..filter.clone() }
    }
}

fn as_comm(file_name: &str) -> &str {
    &file_name[..file_name.floor_char_boundary(COMM_LENGTH)]
}

fn renamed_files(baseline: &Scope, other: &Scope) -> BTreeMap<String, String> {
    let (old, new) = (portraits(baseline, other), portraits(other, baseline));
    let mut candidates = Vec::new();
    for (new_name, portrait) in &new {
        let scored = old.iter().map(|(old_name, old)| (portrait.likeness(old), *new_name, *old_name));
        candidates.extend(scored.filter(|&(likeness, ..)| likeness > 0.5));
    }
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (mut pairs, mut taken) = (BTreeMap::new(), HashSet::default());
    for (_, new_name, old_name) in candidates {
        if !pairs.contains_key(new_name) && taken.insert(old_name) {
            pairs.insert(new_name.to_owned(), old_name.to_owned());
        }
    }
    pairs
}

/// The files that `scope` has addresses in, and whose names `other` never mapped.
fn portraits<'a>(scope: &Scope<'a>, other: &Scope) -> BTreeMap<&'a str, Portrait<'a>> {
    let (files, names) = (&scope.profile.files, scope.names);
    let mapped = HashSet::from_iter(other.profile.files.iter().map(|(_, file)| file.name()));
    let can_be_renamed = |kind| matches!(kind, FileKind::Elf | FileKind::JitMap | FileKind::JitDump);
    let is_alone = Vec::from_iter(files.iter().map(|(_, f)| can_be_renamed(f.kind()) && !mapped.contains(f.name())));
    let mut portraits = BTreeMap::<_, Portrait>::new();
    if !is_alone.contains(&true) {
        return portraits;
    }
    let mut samples = vec![0; names.functions().len()];
    for row in scope.profile.rows() {
        samples[names.physical(row.location).0 as usize] += row.cost.samples;
    }
    for (function, samples) in names.functions().iter().zip(samples).filter(|(f, _)| is_alone[f.file.0 as usize]) {
        let file = &files[function.file];
        let portrait = portraits.entry(file.name()).or_default();
        portrait.build_id = portrait.build_id.or(file.build_id());
        if function.kind == FunctionKind::Symbol {
            *portrait.functions.entry(stable_name(&function.name)).or_default() += samples + 1;
        }
    }
    portraits
}
