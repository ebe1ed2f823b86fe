//! Call chains in place of stack copies.

use perfx_data::record::set_misc;
use perfx_data::sample::{Tail, context, write_sample};
use perfx_data::{Attr, AttrFlags, Header, Malformed, Sample, SampleType, features};

use super::Error;
use crate::stack;

const LARGEST_RECORD: usize = 0xfff8;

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
        let old = *header.event(event).attr();
        let attr = Attr {
            sample_type: (old.sample_type - SampleType::REGS_USER - SampleType::STACK_USER) | SampleType::CALLCHAIN,
            flags: old.flags - AttrFlags::EXCLUDE_CALLCHAIN_USER,
            sample_regs_user: 0,
            sample_stack_user: 0,
            // A chain that happens to fill the kernel's limit is no longer cut by it.
            sample_max_stack: u16::MAX,
            ..old
        };
        header.set_attr(event, attr);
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
        let tail = sample.tail()?;
        // The chain's length and the mark of a cut one take no more room than the copy's sizes and registers did.
        let others = sample.record.bytes.len() - tail.user_stack.len() - 8 * tail.callchain.len();
        let room = (LARGEST_RECORD.saturating_sub(others) / 8).saturating_sub(3);
        let is_cut = words.pop_if(|last| *last == stack::CUT).is_some() || words.len() > room;
        words.truncate(room);
        if is_cut {
            // See `stack::is_cut`.
            words.extend((!words.contains(&context::USER)).then_some(context::USER));
            words.push(context::USER);
        }
        if others + 8 * (words.len() + 1) > LARGEST_RECORD {
            return Err(Malformed("a sample leaves no room for a call chain"));
        }
        let start = self.records.len();
        write_sample(event.attr(), &sample.head(), &Tail { callchain: words[..].into(), ..tail }, &mut self.records);
        set_misc(&mut self.records[start..], sample.record.misc);
        self.samples += 1;
        self.cut += u64::from(is_cut);
        Ok(())
    }
}
