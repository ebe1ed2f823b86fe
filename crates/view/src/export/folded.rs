//! Folded text, which every flame-graph tool reads: a line `root;...;leaf COUNT` for each stack.

use std::io::{self, Write};

use perfx_profile::parallel::{Workers, in_order};
use perfx_profile::query::{Category, Stacks};

use crate::text::{Text, escape};

/// The text of this many stacks stays in a core's own cache.
const STACKS_PER_PIECE: usize = 64;

/// The endings by which other tools mark a frame.
const MARKS: [(&str, Category); 4] =
    [("_[k]", Category::Kernel), ("_[j]", Category::Jit), ("_[i]", Category::Inlined), ("_[w]", Category::Waiting)];

/// A name as one frame.
pub fn frame_text(name: &str) -> String {
    // Some readers end a line at Unicode's own separators too.
    escape(name).replace(';', ":").replace(['\u{2028}', '\u{2029}'], " ")
}

/// Writes the distinct stacks, in the order of their frames' names.
pub fn write(stacks: &Stacks, out: &mut (dyn Write + Send)) -> io::Result<()> {
    let folded = stacks.folded(frame_text);
    let make = |piece: usize, text: &mut Vec<u8>| {
        text.clear();
        for index in (piece * STACKS_PER_PIECE..folded.count()).take(STACKS_PER_PIECE) {
            let (frames, period) = folded.stack(index);
            frames.for_each(|frame| _ = text.text(frame).text(";"));
            text.pop();
            text.text(" ").number(period, 0, b' ').text("\n");
        }
    };
    in_order(folded.count().div_ceil(STACKS_PER_PIECE), &Workers::default(), make, |text| out.write_all(text))
}

/// A line that is no stack.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} {fault}")]
pub struct BadLine {
    line: usize,
    fault: &'static str,
}

/// The frames, outermost first, and the count of each line. Empty lines and comments are passed over.
pub fn read(text: &str) -> impl Iterator<Item = Result<(impl Iterator<Item = (&str, Category)>, u64), BadLine>> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim_end));
    let is_comment = |text: &str| text.starts_with("# ") || text.starts_with('#') && split(text).is_err();
    lines.filter(move |(_, text)| !text.is_empty() && !is_comment(text)).map(|(line, text)| {
        let (stack, count) = split(text).map_err(|fault| BadLine { line, fault })?;
        Ok((stack.split(';').map(unmark), count))
    })
}

fn split(line: &str) -> Result<(&str, u64), &'static str> {
    const NO_COUNT: &str = "does not end with a space and a count, as `main;work 12` does";
    let (stack, count) = line.rsplit_once([' ', '\t']).ok_or(NO_COUNT)?;
    // SQL engines print some sums as `12.0` or `1.2E7`.
    let count = count.parse().or_else(|_| match count.parse::<f64>() {
        Ok(number) if (0.0..u64::MAX as f64).contains(&number) && number.fract() == 0.0 => Ok(number as u64),
        Ok(number) if number > 0.0 && number.fract() > 0.0 => Err("has a count with a fraction; use a smaller unit"),
        Ok(_) => Err("has a count that is negative or too large"),
        Err(_) => Err(NO_COUNT),
    })?;
    Ok((stack.trim_end_matches([' ', '\t']), count))
}

fn unmark(frame: &str) -> (&str, Category) {
    let marked = MARKS.iter().find_map(|&(mark, category)| Some((frame.strip_suffix(mark)?, category)));
    marked.unwrap_or((frame, Category::Program))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use perfx_profile::query::{ChainOrder, Side, Sieve};
    use proptest::prelude::*;

    use super::*;

    fn parsed(text: &str) -> Result<Vec<(Vec<&str>, u64)>, BadLine> {
        read(text).map(|line| line.map(|(frames, count)| (frames.map(|(name, _)| name).collect(), count))).collect()
    }

    #[test]
    fn text_is_read_as_people_and_engines_save_it() {
        let text = "\u{feff}# made on day 3\r\nmain;do work(int, int) 12\r\n\r\nmain;read_[k]\t1.2E3 \r\nmain   4.0";
        let stacks = [(vec!["main", "do work(int, int)"], 12), (vec!["main", "read"], 1200), (vec!["main"], 4)];
        assert_eq!(parsed(text), Ok(stacks.to_vec()));
        assert_eq!(unmark("read_[k]"), ("read", Category::Kernel));
    }

    #[test]
    fn a_line_without_a_whole_count_is_named() {
        for (count, fault) in [("", "a space"), ("x", "a space"), ("0.5", "fraction"), ("-1", "negative")] {
            let error = parsed(&format!("a 1\na;b {count}\n")).unwrap_err().to_string();
            assert!(error.starts_with("line 2 ") && error.contains(fault), "{error}");
        }
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(200))]

        #[test]
        fn no_name_splits_a_frame_or_a_line(
            lines in prop::collection::vec((prop::collection::vec("[a;:\n\r 1]{0,2}[b;]", 1..4), 0..99u64), 0..100),
        ) {
            let mut stacks = Stacks::new(ChainOrder::Caller);
            let named = lines.iter().map(|(names, count)| Ok((names.iter().map(|n| (&**n, Category::Other)), *count)));
            stacks.add_named::<_, ()>(Side::Shown, named, &Sieve::default()).unwrap();
            let mut text = Vec::new();
            write(&stacks, &mut text).unwrap();

            let mut expected = BTreeMap::<Vec<String>, u64>::new();
            for (names, count) in &lines {
                *expected.entry(names.iter().map(|name| frame_text(name)).collect()).or_default() += count;
            }
            let expected = expected.iter().map(|(names, &count)| (names.iter().map(|n| &**n).collect(), count));
            prop_assert_eq!(parsed(str::from_utf8(&text).unwrap()), Ok(expected.collect()));
        }
    }
}
