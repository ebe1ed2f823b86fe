//! From the records that the kernel writes to those that are stored: chains for stack copies, waits for switches.

use anyhow::Result;
use perfx_binary::Locator;
use perfx_data::Header;
use perfx_profile::Unwinder;

use super::shrinking::ShrinkingFiles;
use super::waits::Waits;

pub struct Rewriter {
    unwinder: Unwinder,
    waits: Option<Waits>,
    _guard: ShrinkingFiles,
}

impl Rewriter {
    /// `None` if the events are stored as they are taken.
    pub fn new(taken: &Header, stored: &Header, locator: &Locator) -> Option<Self> {
        let unwinder = || Unwinder::new(taken.clone(), stored.clone(), locator.clone());
        (taken.events() != stored.events()).then(|| Self {
            unwinder: unwinder(),
            waits: Waits::of(stored),
            _guard: ShrinkingFiles::tolerate(),
        })
    }

    /// Takes a round, and returns the records that are ready to be stored. After an empty round, all are.
    pub fn rewrite(&mut self, round: Vec<u8>, stored: &Header) -> Result<Vec<u8>> {
        let mut out = self.unwinder.spare().unwrap_or_default();
        out.clear();
        self.unwinder.push(round, |record| match &mut self.waits {
            Some(waits) => waits.pass(stored, record, &mut out),
            None => out.extend(record.bytes),
        })?;
        Ok(out)
    }
}
