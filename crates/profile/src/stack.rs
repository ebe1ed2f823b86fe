//! A sample's stack as plain words, before any address is looked up.
//!
//! The words are those of a recorded call chain: addresses, leaf first, among markers that say whose they are. The
//! address after a marker is an instruction that was interrupted; the others are return addresses. A stack that was
//! unwound here is written in the same way, so that both kinds can be counted and translated by the same code.

use perfx_data::sample::context;
use perfx_data::{Attr, CpuMode};

use crate::Role;

/// A marker of our own, which ends a stack that was cut short. No kernel writes it.
pub const CUT: u64 = Mark::Truncated.word();
const LAST_MARK: u64 = Mark::Runnable.word();

/// A frame that is no code. Its number is that of its location, and its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Ends a stack that was cut short.
    Truncated,
    /// Starts the stack of a thread that gave its CPU up.
    Sleeping,
    /// Starts the stack of a thread that had its CPU taken away.
    Runnable,
}

impl Mark {
    pub const ALL: [Self; 3] = [Self::Truncated, Self::Sleeping, Self::Runnable];

    /// The name of the mark with a number.
    pub fn name(number: u64) -> &'static str {
        ["[truncated]", "[sleeping]", "[waiting for a CPU]"].get(number as usize).unwrap_or(&"")
    }

    /// Its marker among the words of a stack.
    pub const fn word(self) -> u64 {
        context::LOWEST + self as u64
    }

    pub fn frame(self) -> RawFrame {
        RawFrame::new(self as u64, CpuMode::User, Role::Mark)
    }
}

/// How many addresses the kernel records where an event states no limit.
const KERNEL_LIMIT: usize = 127;

#[inline]
pub fn is_marker(word: u64) -> bool {
    word >= context::LOWEST
}

/// The most addresses that an event's chains have; never zero.
#[inline]
pub fn depth_limit(attr: &Attr) -> usize {
    if attr.sample_max_stack == 0 { KERNEL_LIMIT } else { attr.sample_max_stack.into() }
}

/// Whether a recorded chain lacks its outer frames.
///
/// The kernel does not say so, but then the chain fills its limit exactly. A recorder that unwinds stacks itself ends
/// a cut one with a second marker for user space, which other readers skip.
#[inline]
pub fn is_cut(chain: &[u64], attr: &Attr) -> bool {
    let limit = depth_limit(attr);
    match chain {
        [before @ .., context::USER] => before.contains(&context::USER),
        _ => chain.len() >= limit && chain.iter().filter(|&&word| !is_marker(word)).count() == limit,
    }
}

/// One frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawFrame {
    pub address: u64,
    pub mode: CpuMode,
    pub role: Role,
    /// Whether it is where the thread left user space, with the kernel's frames below it.
    pub entered_kernel: bool,
}

impl RawFrame {
    /// A frame that stands alone.
    #[inline]
    pub fn new(address: u64, mode: CpuMode, role: Role) -> Self {
        Self { address, mode, role, entered_kernel: false }
    }

    /// The frame of a return address that follows this one.
    #[inline]
    pub fn caller(self, address: u64) -> Self {
        Self::new(address, self.mode, Role::Caller)
    }
}

/// The frames that some words stand for, leaf first, in runs: a frame, and the return addresses that follow it.
#[inline]
pub fn runs(mut words: &[u64]) -> impl Iterator<Item = (RawFrame, &[u64])> {
    let mut next = RawFrame::new(0, CpuMode::User, Role::Instruction);
    std::iter::from_fn(move || {
        loop {
            match *words.split_off_first()? {
                mark @ CUT..=LAST_MARK => return Some((RawFrame::new(mark - CUT, CpuMode::User, Role::Mark), &[][..])),
                // What follows names another record, and is no address.
                context::USER_DEFERRED => drop(words.split_off_first()),
                marker if is_marker(marker) => {
                    let entered_kernel = next.mode == CpuMode::Kernel && marker == context::USER;
                    next = RawFrame { entered_kernel, ..RawFrame::new(0, context::mode(marker), Role::Instruction) };
                }
                address => {
                    let callers = words.split_off(..words.iter().take_while(|&&word| !is_marker(word)).count())?;
                    let caller = next.caller(0);
                    return Some((RawFrame { address, ..std::mem::replace(&mut next, caller) }, callers));
                }
            }
        }
    })
}

/// The same one by one.
#[inline]
pub fn frames(words: &[u64]) -> impl Iterator<Item = RawFrame> {
    runs(words).flat_map(|(first, callers)| [first].into_iter().chain(callers.iter().map(move |&at| first.caller(at))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_return_addresses_are_callers() {
        let words = [context::KERNEL, 1, 2, context::USER, 3, 4, context::USER, 5, CUT];
        let found = Vec::from_iter(runs(&words).map(|(frame, callers)| (frame.address, frame.role, callers)));
        use Role::{Instruction, Mark};
        assert_eq!(found, [(1, Instruction, &[2][..]), (3, Instruction, &[4]), (5, Instruction, &[]), (0, Mark, &[])]);
    }

    #[test]
    fn a_chain_is_cut_when_it_fills_the_limit_or_is_marked() {
        let attr = Attr { sample_max_stack: 3, ..Attr::default() };
        assert!(is_cut(&[context::KERNEL, 1, context::USER, 2, 3], &attr));
        assert!(is_cut(&[context::USER, 1, context::USER], &attr));
        assert!(!is_cut(&[context::KERNEL, 1, context::USER], &attr));
        assert!(!is_cut(&[context::USER, 1, 2], &attr));
        assert!(!is_cut(&[context::USER, 1, 2, 3, 4], &attr));
    }
}
