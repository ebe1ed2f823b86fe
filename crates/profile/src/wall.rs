//! Running and waiting time as one event, in nanoseconds.
//!
//! A wait is a sample at the moment that it ends, whose period is its length. Here it counts for a mark that says why
//! the thread did not run. The mark takes the place of the kernel's frames, so the program's own call is right below it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use perfx_data::attr::{kind, software};
use perfx_data::record::misc;
use perfx_data::sample::context;
use perfx_data::{Attr, EventId, Header, Sample};

use crate::Selection;
use crate::observer::sampled_frame;
use crate::stack::{self, Mark, RawFrame};

/// The two events of a recording that add up to the time on the wall's clock.
#[derive(Clone, Copy, Debug)]
pub struct Wall {
    /// The sum is counted as this one.
    running: EventId,
    waiting: EventId,
}

impl Wall {
    /// What the sum is called.
    pub const NAME: &str = "wall-clock";

    /// The events of a recording, or what it lacks.
    pub fn of(header: &Header) -> Result<Self, &'static str> {
        let waiting = header.event_ids().find(|&event| header.event(event).is_waits());
        let running = header.event_ids().find(|&event| header.event(event).attr().is_clock());
        Ok(Self {
            waiting: waiting.ok_or("this recording has no waits; record with --off-cpu")?,
            running: running
                .ok_or("this recording has no running time to add to its waits; record -e cpu-clock too")?,
        })
    }

    /// Whether a header is the [`Selection::view`] of a wall's clock.
    pub fn is_shown_by(header: &Header) -> bool {
        header.events().iter().any(Self::is_sum)
    }

    /// Whether an event of such a view is the sum.
    pub fn is_sum(event: &perfx_data::Event) -> bool {
        event.name == Self::NAME && event.attr().is_clock()
    }

    fn mark(self, sample: &Sample) -> Option<Mark> {
        let was_preempted = sample.record.misc & misc::WAIT_PREEMPTED != 0;
        (sample.event == self.waiting).then_some(if was_preempted { Mark::Runnable } else { Mark::Sleeping })
    }

    /// The frame that a sample counts for.
    pub(crate) fn sampled(self, sample: &Sample) -> RawFrame {
        self.mark(sample).map_or_else(|| sampled_frame(sample), Mark::frame)
    }

    /// Marks a wait's stack, which is the words from `start` on.
    pub(crate) fn mark_stack(self, sample: &Sample, words: &mut Vec<u64>, start: usize) {
        let Some(mark) = self.mark(sample) else { return };
        let is_user = |words: &[u64]| words[0] == context::USER && !stack::is_marker(words[1]);
        let kernel_words = words[start..].windows(2).position(is_user).unwrap_or(0);
        words.splice(start..start + kernel_words, [mark.word()]);
    }

    /// What one of a sample's periods adds to the sum within `times`, if anything.
    pub(crate) fn share(
        self,
        sample: &Sample,
        (event, period): (EventId, u64),
        times: &[RangeInclusive<u64>],
    ) -> Option<(EventId, u64)> {
        let period = if event == self.waiting && !times.is_empty() {
            sample.time().map(|end| overlap(end.saturating_sub(period), end, times)).filter(|&part| part > 0)?
        } else {
            // An idle CPU is sampled as thread 0.
            let counts = [self.running, self.waiting].contains(&event) && sample.pid_tid().1 != 0;
            (counts && crate::selection::is_among(times, sample.time())).then_some(period)?
        };
        Some((self.running, period))
    }
}

/// How much of the time from `start` to `end` is in any of `times`.
fn overlap(mut start: u64, end: u64, times: &[RangeInclusive<u64>]) -> u64 {
    let mut sum = 0;
    while let Some(next) =
        times.iter().filter(|span| *span.end() > start && start < end).min_by_key(|span| span.start())
    {
        let until = end.min(*next.end());
        sum += until.saturating_sub(start.max(*next.start()));
        start = until;
    }
    sum
}

impl Selection {
    /// A header as its selected samples have it: on the wall's clock, the sum is the only event that takes samples.
    pub fn view(&self, header: &Arc<Header>) -> Arc<Header> {
        let Some(wall) = self.wall else { return header.clone() };
        let mut view = Header::clone(header);
        view.groups.clear();
        view.rename(wall.running, Wall::NAME);
        for event in header.event_ids().filter(|&event| event != wall.running) {
            view.set_attr(event, Attr { kind: kind::SOFTWARE, config: software::DUMMY, ..*header.event(event).attr() });
        }
        view.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_in_several_spans_counts_once() {
        assert_eq!(overlap(10, 50, &[40..=90, 0..=15, 12..=20, 13..=14]), 20);
        assert_eq!(overlap(10, 50, &[0..=10, 60..=70]), 0);
    }
}
