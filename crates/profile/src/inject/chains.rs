//! Call chains in place of stack copies.

use perfx_data::{Header, Malformed, Sample, features};

use super::Error;
use crate::chains::write_with_chain;

/// Makes the events that had stack copies have call chains.
pub(super) fn convert_events(header: &mut Header) -> Result<(), Error> {
    let events = Vec::from_iter(header.event_ids().filter(|&event| header.event(event).attr().has_stack_copies()));
    if events.is_empty() {
        return Err(Error::Unfit("the recording has no stack copies to convert; they come from --call-graph dwarf"));
    }
    let arch = header.features.get(features::ARCH);
    if arch.is_some_and(|arch| !["x86_64", "aarch64", "arm64"].contains(&arch.as_str())) {
        return Err(Error::Unfit("only stacks of x86-64 and arm64 can be unwound, so converting would lose these"));
    }
    for event in events {
        header.set_attr(event, header.event(event).attr().with_unwound_stacks(0));
    }
    Ok(())
}

/// The new form of the samples with stack copies in one block.
#[derive(Default)]
pub(super) struct Converted {
    pub records: Vec<u8>,
    pub samples: u64,
    pub cut: u64,
}

impl Converted {
    /// `words` is the sample's stack, and `header` that of the new recording.
    pub fn add(&mut self, sample: &Sample, words: &mut Vec<u64>, header: &Header) -> Result<(), Malformed> {
        let event = header.events().get(sample.event.index()).ok_or(Malformed("a sample's event is described late"))?;
        let is_cut = write_with_chain(sample, words, event.attr(), &mut self.records)?;
        self.samples += 1;
        self.cut += u64::from(is_cut);
        Ok(())
    }
}
