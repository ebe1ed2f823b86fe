//! Finds the last of some overlapping ranges that covers an address.
//!
//! Ranges are classed by size. Each class has a grid whose cells are at least as large as its ranges, so a range
//! touches at most two cells, and a lookup searches one cell of each class from the newest range back.

use super::Load;

/// The cells of each class are `2^CLASS_BITS` times as large as those of the one before.
const CLASS_BITS: u32 = 2;
const CLASSES: usize = (u64::BITS / CLASS_BITS) as usize + 1;

pub(super) struct Index {
    /// For each class, sorted pairs of a cell and the index of a load that touches it.
    classes: [Vec<(u64, usize)>; CLASSES],
}

fn cell(address: u64, class: usize) -> u64 {
    address.unbounded_shr(class as u32 * CLASS_BITS)
}

impl Index {
    pub(super) fn new(loads: &[Load]) -> Self {
        let mut classes = [const { Vec::new() }; CLASSES];
        for (index, load) in loads.iter().enumerate() {
            let Some(span) = load.size.checked_sub(1) else { continue };
            let class = (u64::BITS - span.leading_zeros()).div_ceil(CLASS_BITS) as usize;
            let cells = cell(load.start, class)..=cell(load.start.saturating_add(span), class);
            classes[class].extend(cells.map(|cell| (cell, index)));
        }
        classes.iter_mut().for_each(|pairs| pairs.sort_unstable());
        Self { classes }
    }

    /// `loads` are the first so many of those that the index was made from.
    pub(super) fn last_covering(&self, loads: &[Load], address: u64) -> Option<usize> {
        let covers = |load: &Load| address.checked_sub(load.start).is_some_and(|within| within < load.size);
        let last_of_class = |(class, pairs): (usize, &Vec<(u64, usize)>)| {
            let cell = cell(address, class);
            let earlier = pairs[..pairs.partition_point(|&pair| pair < (cell, loads.len()))].iter().rev();
            earlier.take_while(|pair| pair.0 == cell).map(|pair| pair.1).find(|&index| covers(&loads[index]))
        };
        self.classes.iter().enumerate().filter_map(last_of_class).max()
    }
}
