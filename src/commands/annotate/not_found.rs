//! Says why no function was chosen, and what the user may have meant.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use perfx_profile::query::{Filter, Scope};
use perfx_profile::{CodeFile, Function, FunctionKind};

use crate::cli::did_you_mean;

/// Why a filter, and the name of a function if one was given, leave no samples.
pub fn why_nothing(scope: &Scope, name: Option<&str>, filter: &Filter) -> String {
    let wanted_files = filter.files.join(", ");
    match name {
        _ if scope.profile.rows().len() == 0 => "the recording has no samples to show".into(),
        None => {
            let names = sampled_files(scope, |_| true).into_iter().map(CodeFile::name);
            format!("no sample is in {wanted_files}{}", did_you_mean(&wanted_files, names).unwrap_or_default())
        }
        Some(name) if wanted_files.is_empty() => why_not_found(scope, name, filter),
        Some(name) => format!("in {wanted_files}, {}", why_not_found(scope, name, filter)),
    }
}

/// The files that have samples in a function that `counts`, those with the most first.
fn sampled_files<'a>(scope: &Scope<'a>, counts: impl Fn(&Function) -> bool) -> Vec<&'a CodeFile> {
    let mut samples = BTreeMap::new();
    for row in scope.profile.rows() {
        let function = scope.names.function(scope.names.physical(row.location));
        if counts(function) {
            *samples.entry(function.file).or_insert(0) += row.cost.samples;
        }
    }
    let mut files = Vec::from_iter(samples);
    files.sort_by_key(|&(_, samples)| Reverse(samples));
    files.into_iter().map(|(file, _)| &*scope.profile.files[file]).collect()
}

fn why_not_found(scope: &Scope, name: &str, filter: &Filter) -> String {
    let is_admitted = |function: &Function| filter.admits_function(function, &scope.profile.files);
    let names = scope.names.functions().iter().filter(|function| is_admitted(function)).map(|function| &*function.name);
    // The C library runs `__memcpy_evex` for `memcpy`.
    let variant =
        names.clone().filter(|other| other.contains(name)).min_by_key(|other| (other.ends_with("@plt"), other.len()));
    let similar = variant.map(|other| format!("; did you mean `{other}`?")).or_else(|| did_you_mean(name, names));
    let has_it = |file: &&CodeFile| file.image().is_some_and(|image| !image.functions_named(name).is_empty());
    if let Some(file) = sampled_files(scope, is_admitted).into_iter().find(has_it) {
        let hint = similar.as_deref().unwrap_or("; `report` lists the functions that have some");
        return format!("`{name}` of {} has no samples{hint}", file.name());
    }
    let hint = similar.unwrap_or_else(|| {
        let nameless = sampled_files(scope, |function| function.kind != FunctionKind::Symbol && is_admitted(function));
        let gap = nameless.first().map(|file| format!(", and some code has no names here: {}", file.why_unnamed()));
        format!("; inlined code counts for its caller{}", gap.unwrap_or_default())
    });
    format!("no sampled function is called `{name}`{hint}")
}
