//! Writes a sample anew, with a call chain in place of its stack copy.

use perfx_data::record::set_misc;
use perfx_data::sample::{Registers, Tail, context, write_sample};
use perfx_data::{Attr, Malformed, Sample};

use crate::stack;

const LARGEST_RECORD: usize = 0xfff8;
/// More than a sample's fixed fields, lengths and two sets of registers take, with the mark of a cut chain.
const SMALL_FIELDS: usize = 1536;

/// Appends a sample in the layout of `attr`, with the stack in `words` as its chain. Returns whether that is cut.
pub(crate) fn write_with_chain(
    sample: &Sample,
    words: &mut Vec<u64>,
    attr: &Attr,
    out: &mut Vec<u8>,
) -> Result<bool, Malformed> {
    let tail = sample.tail()?;
    let word_fields = tail.read.len() + tail.branches.entries.len() + tail.branches.counters.len();
    let others = SMALL_FIELDS + 8 * word_fields + tail.raw.len() + tail.aux.len();
    let room = LARGEST_RECORD.checked_sub(others).ok_or(Malformed("a sample leaves no room for a call chain"))? / 8;
    let is_marked = words.pop_if(|last| *last == stack::CUT).is_some();
    let length = room.min(words_within_limit(words, attr));
    let is_cut = is_marked || words.len() > length;
    words.truncate(length);
    if is_cut {
        // See `stack::is_cut`.
        words.extend((!words.contains(&context::USER)).then_some(context::USER));
        words.push(context::USER);
    }

    let mut values = [0; u64::BITS as usize];
    let count = keep_registers(tail.user_regs, sample.attr.sample_regs_user, attr.sample_regs_user, &mut values);
    let user_regs = Registers { values: values[..count].into(), ..tail.user_regs };
    let start = out.len();
    write_sample(attr, &sample.head(), &Tail { callchain: words[..].into(), user_regs, ..tail }, out);
    set_misc(&mut out[start..], sample.record.misc);
    Ok(is_cut)
}

/// How many of a chain's words hold no more addresses than an event allows.
fn words_within_limit(words: &[u64], attr: &Attr) -> usize {
    let limit = stack::depth_limit(attr);
    if words.len() <= limit {
        return words.len();
    }
    let mut addresses = words.iter().enumerate().filter(|&(_, &word)| !stack::is_marker(word));
    addresses.nth(limit - 1).map_or(words.len(), |(last, _)| last + 1)
}

/// Fills `values` with those of the `sampled` registers that are `kept`, and returns how many they are.
fn keep_registers(registers: Registers, sampled: u64, kept: u64, values: &mut [u64]) -> usize {
    let bits = (0..u64::BITS - kept.leading_zeros()).filter(|bit| sampled >> bit & 1 != 0);
    let wanted = bits.zip(registers.values.iter()).filter(|(bit, _)| kept >> bit & 1 != 0);
    wanted.zip(values).fold(0, |count, ((_, value), slot)| {
        *slot = value;
        count + 1
    })
}
