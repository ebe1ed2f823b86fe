//! `diff` on recordings whose every number is known.

use perfx_data::{Attr, SampleType};
use perfx_testkit::{Scratch, Story};

use crate::{assert_contains, perfx, perfx_stderr, rows};

/// Saves a recording of one program, with so many samples in each of its functions.
fn record(scratch: &Scratch, file: &str, program: &str, counts: &[(&str, usize)]) {
    let mut story = Story::new(scratch, SampleType::empty());
    let functions = Vec::from_iter(counts.iter().map(|&(function, _)| function));
    story.name(program, true).program(program, 0x40_0000, &functions);
    counts.iter().for_each(|&(function, count)| _ = story.samples(count, function));
    story.save(file);
}

/// `grew` triples, `gone` and `new` come and go, and `steady` stays.
fn two_runs(scratch: &Scratch) {
    let run = |file, [grew, steady, gone, new]: [usize; 4]| {
        record(scratch, file, "prog", &[("grew", grew), ("steady", steady), ("gone", gone), ("new", new)]);
    };
    run("perf.data.old", [200, 700, 100, 0]);
    run("perf.data", [549, 700, 0, 1]);
}

fn diff(scratch: &Scratch, options: &str) -> Vec<String> {
    rows(&perfx(scratch, &format!("diff {options}")))
}

#[test]
fn the_table_has_perfs_layout_and_marks_noise() {
    let scratch = Scratch::default();
    two_runs(&scratch);
    let expected = "\
# Event 'cpu-clock'
#
# ~ marks what is too small to tell from sampling noise.
#
# Baseline  Delta Abs   Shared Object  Symbol    \n\
# ........  .........   .............  ..........
#
    20.00%    +23.92%   prog           [.] grew
    70.00%    -14.00%   prog           [.] steady
    10.00%    -10.00%   prog           [.] gone
               +0.08% ~ prog           [.] new
";
    assert_eq!(perfx(&scratch, "diff"), expected);
    assert_eq!(perfx(&scratch, "diff perf.data"), expected);
}

#[test]
fn each_computation_has_its_values_and_order() {
    let scratch = Scratch::default();
    two_runs(&scratch);
    let by = |options| diff(&scratch, &format!("-s sym {options}")).join("/").replace("[.] ", "");
    assert_eq!(by("-c delta -b"), "20.00% +23.92% grew/10.00% -10.00% gone/70.00% -14.00% steady");
    assert_eq!(by("-c ratio"), "20.00% 2.745000 grew/70.00% 1.000000 ~ steady/10.00% 0.000000 gone/N/A ~ new");
    assert_eq!(by("-c wdiff:1,2 -S grew -F"), "20.00% 898000 (549000 * 2) - (200000 * 1) grew");
    assert_eq!(by("-o 0 -p -S grew,steady"), "70.00% 700000 -14.00% 700000 steady/20.00% 200000 +23.92% 549000 grew");
    assert_eq!(by("-S grew,gone --percentage relative -t , -o 0"), "66.67 ,+33.33% ,grew/33.33 ,-33.33% ,gone");
    assert_contains(&perfx_stderr(&scratch, "diff -c wdiff:1", 1), "two whole weights");
    assert_contains(&perfx_stderr(&scratch, "diff -o 2", 1), "from 0 to 1");
}

#[test]
fn each_further_recording_has_a_column() {
    let scratch = Scratch::default();
    two_runs(&scratch);
    let text = perfx(&scratch, "diff -s sym -o 2 perf.data.old perf.data.old perf.data");
    assert_contains(&text, "#  [0] perf.data.old (Baseline)\n");
    assert_contains(&text, "# Baseline/0  Delta Abs/1   Delta Abs/2   Symbol");
    assert_eq!(rows(&text)[0], "20.00% +0.00% ~ +23.92% [.] grew");
}

#[test]
fn each_recording_can_have_its_own_span() {
    let scratch = Scratch::default();
    two_runs(&scratch);
    // Two records come before the samples, and each takes a microsecond.
    let spans = diff(&scratch, "-s sym -c ratio -p --time ,1.000011:,1.000031");
    assert_eq!(spans, ["100.00% 10000 3.000000 30000 [.] grew"]);
    assert_contains(&perfx_stderr(&scratch, "diff --time 1,:1,:1,", 1), "3 parts");
}

#[test]
fn rows_pair_up_across_names_hashes_and_clones() {
    let scratch = Scratch::default();
    let (old_hash, new_hash) = ("_ZN3app3run17h0123456789abcdefE", "_ZN3app3run17hfedcba9876543210E");
    record(&scratch, "a", "before", &[("work.isra.0", 50), (old_hash, 30), ("same.part.0", 20)]);
    record(&scratch, "b", "after", &[(new_hash, 30), ("work.constprop.1", 40), ("work.cold", 10), ("same.part.0", 20)]);
    let expected = [
        "50.00% +0.00% ~ before before [.] work",
        "30.00% +0.00% ~ before before [.] app::run",
        "20.00% +0.00% ~ before before [.] same.part.0",
    ];
    for options in ["", "--no-demangle", "-d after,other -C before,other"] {
        assert_eq!(diff(&scratch, &format!("a b -s comm,dso,sym {options}")), expected);
    }
    assert_contains(&perfx(&scratch, "diff a b -s dso"), "# after in b is taken to be before, renamed.\n");
}

#[test]
fn programs_that_share_only_main_stay_apart() {
    let scratch = Scratch::default();
    record(&scratch, "a", "gzip", &[("main", 1), ("deflate", 99)]);
    record(&scratch, "b", "sort", &[("main", 1), ("merge", 99)]);
    assert_eq!(diff(&scratch, "a b -s dso"), ["100.00% -100.00% gzip", "+100.00% sort"]);
}

#[test]
fn only_a_real_regression_fails() {
    let scratch = Scratch::default();
    two_runs(&scratch);
    assert_contains(&perfx_stderr(&scratch, "diff --fail-above 20", 2), "[.] grew: its share grew by 23.92 points");
    perfx_stderr(&scratch, "diff --fail-above 25%", 0);
    assert_contains(&perfx_stderr(&scratch, "diff -c ratio --fail-above 150", 2), "it grew by 174.50%");
    perfx_stderr(&scratch, "diff -c ratio --fail-above 200", 0);
    // `steady` gains 14 points, but only because `grew` got cheaper.
    perfx_stderr(&scratch, "diff --fail-above 12 perf.data perf.data.old", 0);
    record(&scratch, "few.old", "prog", &[("grew", 2), ("steady", 7)]);
    record(&scratch, "few", "prog", &[("grew", 6), ("steady", 7)]);
    perfx_stderr(&scratch, "diff --fail-above 0 few.old few", 0);
}

#[test]
fn what_cannot_be_compared_is_an_error() {
    let scratch = Scratch::default();
    assert_contains(&perfx_stderr(&scratch, "diff", 1), "no perf.data.old");
    two_runs(&scratch);
    let mut story = Story::new(&scratch, SampleType::empty());
    story.save("empty");
    assert_contains(&perfx_stderr(&scratch, "diff --fail-above 1 empty", 1), "empty has no samples");
    story.header = Default::default();
    story.add_event("page-faults", Attr { config: 2, ..Story::attr(SampleType::empty()) });
    story.samples(1, "0x10").save("faults");
    assert_contains(&perfx_stderr(&scratch, "diff faults", 1), "faults has none of the events of perf.data.old");
}
