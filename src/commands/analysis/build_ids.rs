//! The build ids of programs and of a recording's files, for the commands that keep and move those.

use std::path::Path;

use anyhow::{Context as _, Result};
use perfx_binary::{BuildId, BuildIdCache, ElfFile};
use perfx_profile::{Detail, Hits, ListedFile};
use perfx_view::text::escape;

use super::{Input, Recording, SymbolOptions};
use crate::cli::Context;

/// The user's build-id cache.
pub fn cache_of(context: &Context) -> Result<BuildIdCache> {
    let folder = context.buildid_dir.as_ref();
    folder.map(BuildIdCache::new).context("there is no build-id cache; set HOME, or name one with --buildid-dir")
}

/// The id of the program at `path`.
pub fn id_of(program: &ElfFile, path: &Path) -> Result<BuildId> {
    program
        .build_id()
        .cloned()
        .with_context(|| format!("{} has no build id; link it with -Wl,--build-id", path.display()))
}

/// The files that a recording's header lists. If it lists none, or is a pipe's, the files that were hit.
pub fn listed_files(input: &Input, only_hit: bool, context: &Context) -> Result<Vec<ListedFile>> {
    let recording = input.open()?;
    if !only_hit && !recording.header().build_ids.is_empty() && recording.reader.file_layout().is_some() {
        return Ok(ListedFile::in_header(recording.header()));
    }
    let hits = find_hits(recording, input.force, context)?;
    let mut files = hits.list();
    if !only_hit {
        files.extend(ListedFile::in_header(&hits.header));
        files.sort();
        files.dedup();
    }
    Ok(files)
}

/// Reads a whole recording for the files that its samples hit.
pub fn find_hits(recording: Recording, force: bool, context: &Context) -> Result<Hits> {
    let locator = SymbolOptions::default().locator(context, force);
    let hits = recording.read(context, locator, Detail::default(), |session| Ok(session.hits()?))?;
    Recording::warn(context, &hits.summary);
    Ok(hits)
}

/// A line for each file. Readers such as BOLT take one that starts with a space as a file without an id.
pub fn lines(files: &[ListedFile]) -> String {
    let id = |file: &ListedFile| file.build_id.as_ref().map(BuildId::to_string).unwrap_or_default();
    files.iter().map(|file| format!("{:<40} {}\n", id(file), escape(&file.path))).collect()
}
