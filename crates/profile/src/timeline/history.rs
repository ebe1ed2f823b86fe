//! A value as it was at each moment.

use std::ops::Range;

use perfx_data::Moment;

/// The values that something had, oldest first.
pub struct History<T>(Vec<(Moment, T)>);

impl<T: Default + Clone> Default for History<T> {
    fn default() -> Self {
        Self(vec![(Moment(0), T::default())])
    }
}

impl<T: Default + Clone> History<T> {
    pub fn latest(&self) -> &T {
        &self.0[self.0.len() - 1].1
    }

    /// The value from `now` on, to be changed. Values that ended by `horizon` are forgotten.
    pub fn change(&mut self, now: Moment, horizon: Moment) -> &mut T {
        // A record that comes later than its recorder promised takes effect with the latest change.
        if self.0[self.0.len() - 1].0 < now {
            let forgotten = self.0[1..].partition_point(|&(start, _)| start <= horizon);
            self.0.drain(..forgotten);
            self.0.push((now, self.latest().clone()));
        }
        let last = self.0.len() - 1;
        &mut self.0[last].1
    }

    /// The value at a moment. `span` is narrowed to the moments that have the same.
    pub fn at(&self, moment: Moment, span: &mut Range<Moment>) -> &T {
        let index = self.0[1..].partition_point(|&(start, _)| start <= moment);
        if index > 0 {
            span.start = span.start.max(self.0[index].0);
        }
        span.end = span.end.min(self.0.get(index + 1).map_or(Moment::END, |next| next.0));
        &self.0[index].1
    }
}
