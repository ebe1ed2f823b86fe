//! A profile with its names, which threads can share and a screen can keep.

use std::sync::Arc;

use crate::query::{Scope, Wording};
use crate::{Names, Profile};

/// A profile, looked up.
#[derive(Clone)]
pub struct Snapshot {
    /// The profile.
    pub profile: Arc<Profile>,
    /// Its locations.
    pub names: Arc<Names>,
}

impl Snapshot {
    /// What queries take.
    pub fn scope(&self, wording: Wording) -> Scope<'_> {
        Scope { profile: &self.profile, names: &self.names, wording }
    }

    /// Which names and stacks are missing and why, a sentence each.
    pub fn notes(&self) -> Vec<String> {
        let Profile { files, header, .. } = &*self.profile;
        let gaps = self.names.detail().symbols.then(|| self.profile.gaps(&self.names).notes(files, header));
        gaps.into_iter().flatten().chain(files.lookup().locator.warnings()).collect()
    }
}
