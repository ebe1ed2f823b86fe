//! Sorts items by one criterion, then those that tie by the next.
//!
//! Each item has its number under the criterion beside it meanwhile. That is much quicker than fetching it, from
//! anywhere in memory, for every comparison.

use rayon::prelude::*;

/// Fewer items are not worth a task.
const LEAST_SHARE: usize = 4096;
/// Texts that agree this far are compared as a whole: templates share thousands of bytes.
const LONGEST_PREFIX: usize = 48;

/// What orders items, the lowest first.
pub(super) enum Criterion<'a> {
    Number(Box<dyn Fn(u32) -> u64 + Sync + 'a>),
    /// By item.
    Text(&'a [String]),
}

impl<'a> Criterion<'a> {
    pub fn number(of: impl Fn(u32) -> u64 + Sync + 'a) -> Self {
        Self::Number(Box::new(of))
    }
}

/// Sorts items, each of which has room for a number before it.
pub(super) fn sort_in_turn(items: &mut [(u64, u32)], order: &[Criterion]) {
    match order {
        [] => {}
        [Criterion::Number(number), later @ ..] => sort_by_number(items, number, |ties| sort_in_turn(ties, later)),
        [Criterion::Text(texts), later @ ..] => sort_by_text(items, texts, 0, later),
    }
}

/// The items' texts agree in their first `start` bytes, as far as they have those.
fn sort_by_text(items: &mut [(u64, u32)], texts: &[String], start: usize, later: &[Criterion]) {
    let text = |item: &(u64, u32)| &texts[item.1 as usize];
    if start >= LONGEST_PREFIX {
        items.par_sort_unstable_by_key(text);
        return items.chunk_by_mut(|a, b| text(a) == text(b)).for_each(|ties| sort_in_turn(ties, later));
    }
    let word = |item: u32| {
        let rest = texts[item as usize].as_bytes().get(start..).unwrap_or_default();
        u64::from_be_bytes(std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)))
    };
    sort_by_number(items, word, |ties| sort_by_text(ties, texts, start + size_of::<u64>(), later));
}

fn sort_by_number(
    items: &mut [(u64, u32)],
    number: impl Fn(u32) -> u64 + Sync,
    sort_ties: impl Fn(&mut [(u64, u32)]) + Sync,
) {
    let sort_ties = |ties: &mut [_]| {
        if ties.len() > 1 {
            sort_ties(ties);
        }
    };
    if items.len() < LEAST_SHARE {
        items.iter_mut().for_each(|item| item.0 = number(item.1));
        items.sort_unstable_by_key(|item| item.0);
        items.chunk_by_mut(|a, b| a.0 == b.0).for_each(sort_ties);
    } else {
        items.par_iter_mut().with_min_len(LEAST_SHARE).for_each(|item| item.0 = number(item.1));
        items.par_sort_unstable_by_key(|item| item.0);
        items.par_chunk_by_mut(|a, b| a.0 == b.0).for_each(sort_ties);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(perfx_testkit::seeded(10))]

        #[test]
        fn the_order_is_that_of_the_tuples(
            rows in prop::collection::vec((0..2u64, 0..60usize, prop::collection::vec(0..3u8, 0..3)), 0..3 * LEAST_SHARE),
        ) {
            let text = |(_, length, end): &(_, usize, Vec<u8>)| "a".repeat(*length) + str::from_utf8(end).unwrap();
            let texts = Vec::from_iter(rows.iter().map(text));
            let mut items = Vec::from_iter((0..rows.len() as u32).map(|item| (0, item)));
            let mut expected = items.clone();
            expected.sort_by_key(|&(_, item)| (rows[item as usize].0, &texts[item as usize], !item));
            let (first, last) = (|item| rows[item as usize].0, |item: u32| (!item).into());
            sort_in_turn(&mut items, &[Criterion::number(first), Criterion::Text(&texts), Criterion::number(last)]);
            prop_assert!(items.iter().map(|item| item.1).eq(expected.iter().map(|item| item.1)));
        }
    }
}
