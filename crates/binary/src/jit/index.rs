//! Finds the last of some overlapping ranges that covers an address at a time.
//!
//! The ranges' ends cut the addresses into segments. Level N of the index has a cell for every `2^N` segments, and a
//! range is listed in the few cells that make it up. So all that a cell lists covers all of it, and a lookup takes one
//! search in each level however often an address was reused. Ranges that overlap no other need only the first level.

use std::ops::Range;

use super::Load;

pub(super) struct Index {
    /// Where each segment starts. The last one has no end.
    starts: Vec<u64>,
    levels: Vec<Level>,
}

struct Level {
    /// Where each cell's loads start, and then where the last one's end.
    cells: Vec<usize>,
    /// In order within each cell.
    loads: Vec<usize>,
}

impl Level {
    /// `listed` are pairs of a cell and a load, in the order of the loads.
    fn new(cell_count: usize, listed: &[(usize, usize)]) -> Self {
        let (mut cells, mut loads) = (vec![0; cell_count + 1], vec![0; listed.len()]);
        listed.iter().for_each(|&(cell, _)| cells[cell] += 1);
        (1..cells.len()).for_each(|cell| cells[cell] += cells[cell - 1]);
        for &(cell, load) in listed.iter().rev() {
            cells[cell] -= 1;
            loads[cells[cell]] = load;
        }
        Self { cells, loads }
    }
}

/// Where each segment starts, and for each load the segments that it covers.
fn segments(loads: &[Load]) -> (Vec<u64>, Vec<Range<usize>>) {
    let ends_of = |(index, load): (usize, &Load)| {
        [(load.start, 2 * index)].into_iter().chain(load.start.checked_add(load.size).map(|end| (end, 2 * index + 1)))
    };
    let mut ends = Vec::from_iter(loads.iter().enumerate().flat_map(ends_of));
    ends.sort_by_key(|&(address, _)| address);
    let (mut starts, mut segment_of_end) = (Vec::new(), vec![usize::MAX; 2 * loads.len()]);
    for same in ends.chunk_by(|a, b| a.0 == b.0) {
        same.iter().for_each(|&(_, end)| segment_of_end[end] = starts.len());
        starts.push(same[0].0);
    }
    let covered = segment_of_end.as_chunks().0.iter().map(|&[first, end]| first..end.min(starts.len())).collect();
    (starts, covered)
}

impl Index {
    pub(super) fn new(loads: &[Load]) -> Self {
        let (starts, covered) = segments(loads);
        let mut left = Vec::from_iter(covered.into_iter().enumerate().filter(|(_, cells)| !cells.is_empty()));
        let (mut levels, mut listed) = (Vec::new(), Vec::new());
        while !left.is_empty() {
            listed.clear();
            left.retain_mut(|(load, cells)| {
                // The next level takes all pairs of cells that it has one cell for.
                listed.extend((cells.start % 2 == 1).then_some((cells.start, *load)));
                listed.extend((cells.end % 2 == 1).then(|| (cells.end - 1, *load)));
                *cells = cells.start.div_ceil(2)..cells.end / 2;
                cells.start < cells.end
            });
            levels.push(Level::new((starts.len() >> levels.len()) + 1, &listed));
        }
        Self { starts, levels }
    }

    /// `loads` are those that the index was made from, in the order of their times.
    pub(super) fn last_covering(&self, loads: &[Load], address: u64, time: u64) -> Option<usize> {
        let segment = self.starts.partition_point(|&start| start <= address).checked_sub(1)?;
        let last_of_level = |(height, level): (usize, &Level)| {
            let cell = segment >> height;
            let listed = &level.loads[level.cells[cell]..level.cells[cell + 1]];
            listed[..listed.partition_point(|&load| loads[load].time <= time)].last().copied()
        };
        self.levels.iter().enumerate().filter_map(last_of_level).max()
    }
}
