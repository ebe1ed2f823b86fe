//! `report --stdio` on recordings whose every number is known.

use perfx_data::sideband::Sideband;
use perfx_data::{Group, SampleType};
use perfx_testkit::{Scratch, Story, stdout_of};

use crate::{assert_contains, perfx, perfx_command, perfx_stderr, rows};

/// Ten samples: five in `leaf`, three in `parse` and two in `walk`, which calls itself.
pub fn tree(scratch: &Scratch) {
    let mut story = Story::new(scratch, SampleType::CALLCHAIN | SampleType::CPU);
    story.name("prog", true).program("prog", 0x40_0000, &["main", "parse", "walk"]);
    story.program("libleaf.so", 0x7000_0000, &["leaf"]);
    story.samples(4, "main;parse;leaf").samples(3, "main;parse").fork(100, 101).name("worker", false);
    story.head.cpu = 1;
    story.samples(2, "main;walk;walk").samples(1, "main;walk;leaf").save("perf.data");
}

pub fn report(scratch: &Scratch, options: &str) -> Vec<String> {
    rows(&perfx(scratch, &format!("report --stdio -q {options}")))
}

#[test]
fn the_table_has_perfs_layout() {
    let scratch = Scratch::default();
    tree(&scratch);
    let expected = "\
# Total Lost Samples: 0
#
# Samples: 10  of event 'cpu-clock'
# Event count (approx.): 10000
#
# Children      Self       Samples  Shared Object  Symbol   \n\
# ........  ........  ............  .............  .........
#
   100.00%     0.00%             0  prog           [.] main
    70.00%    30.00%             3  prog           [.] parse
    50.00%    50.00%             5  libleaf.so     [.] leaf
    30.00%    20.00%             2  prog           [.] walk
";
    assert_contains(&perfx(&scratch, "report --stdio -n -g none -s dso,sym"), expected);
}

#[test]
fn a_graph_runs_from_callers_with_children_and_from_callees_without() {
    let scratch = Scratch::default();
    tree(&scratch);
    let callers = "   100.00%     0.00%  prog           [.] main
            |
            ---main
               |          \n               |--70.00%--parse
               |          |          \n               |           --40.00%--leaf
               |          \n                --30.00%--walk
                          |          \n                          |--20.00%--walk
                          |          \n                           --10.00%--leaf
";
    assert_contains(&perfx(&scratch, "report --stdio -s dso,sym"), callers);
    let callees = report(&scratch, "--no-children -s dso -d libleaf.so");
    assert_eq!(
        callees,
        ["50.00% libleaf.so", "|", "---leaf", "|", "|--40.00%--parse", "| main", "|", "--10.00%--walk", "main"]
    );
}

#[test]
fn each_layout_of_call_trees_has_the_same_stacks() {
    let scratch = Scratch::default();
    tree(&scratch);
    let leaf = |layout| report(&scratch, &format!("--no-children -s dso -d libleaf.so -g {layout}"))[1..].join("/");
    assert_eq!(leaf("folded,caller,count"), "4 main;parse;leaf/1 main;walk;leaf");
    assert_eq!(leaf("flat,period"), "4000/leaf/parse/main/1000/leaf/walk/main");
    assert_eq!(leaf("fractal"), "|/---leaf/|/|--80.00%--parse/| main/|/--20.00%--walk/main");
    assert_eq!(leaf("fractal,50"), "|/---leaf/|/|--80.00%--parse/| main/--20.00%--[...]");
    assert_eq!(leaf("graph,20"), "|/---leaf/|/--40.00%--parse/main");
    assert_eq!(leaf("folded,0,1"), "40.00% leaf;parse;main");
    assert_eq!(leaf("folded --max-stack 2"), "40.00% leaf;parse/10.00% leaf;walk");
    assert_eq!(leaf("folded,address"), "40.00% leaf +8;parse +8;main +8/10.00% leaf +8;walk +8;main +8");
    assert_contains(&perfx_stderr(&scratch, "report -g fraktal", 1), "did you mean `fractal`");
}

#[test]
fn keys_and_fields_choose_the_rows() {
    let scratch = Scratch::default();
    tree(&scratch);
    let flat = |options| report(&scratch, &format!("--no-children -g none {options}"));
    assert_eq!(flat("-s pid,cpu"), ["70.00% 100:prog 000", "30.00% 101:worker 001"]);
    assert_eq!(flat("-s addr"), ["50.00% 0x70000008", "30.00% 0x400048", "20.00% 0x400088"]);
    assert_eq!(flat("-F sym,period"), ["[.] leaf 5000", "[.] parse 3000", "[.] walk 2000"]);
    assert_eq!(flat("-s symoff --percent-limit 40"), ["50.00% [.] leaf+0x8"]);
    assert_eq!(flat("-s comm -t , -n"), ["70.00% , 7 ,prog", "30.00% , 3 ,worker"]);
    assert_eq!(flat("-s comm -w 0,3"), ["70.00% pro", "30.00% wor"]);
    assert_contains(&perfx_stderr(&scratch, "report -s simbol", 1), "did you mean `symbol`");
}

#[test]
fn filters_choose_rows_and_keep_their_totals() {
    let scratch = Scratch::default();
    tree(&scratch);
    scratch.write("names", "\u{feff}parse\r\n\r\nwalk");
    let filtered = |options| report(&scratch, &format!("-g none -s sym {options}"));
    assert_eq!(filtered("-S file://names"), ["70.00% 30.00% [.] parse", "30.00% 20.00% [.] walk"]);
    assert_eq!(filtered("-S parse,walk --percentage relative"), ["60.00% 60.00% [.] parse", "40.00% 40.00% [.] walk"]);
    for options in ["--no-children -c worker", "--no-children --tid 101"] {
        assert_eq!(filtered(options), ["20.00% [.] walk", "10.00% [.] leaf"]);
    }
    assert_eq!(filtered("--no-children -C 1"), ["66.67% [.] walk", "33.33% [.] leaf"]);
}

/// A clock, mostly in `compute`, and page faults, all in `touch`.
pub fn group(scratch: &Scratch) {
    let mut story = Story::new(scratch, SampleType::empty());
    let faults = story.add_event("page-faults", Story::attr(SampleType::empty()));
    story.header.groups.push(Group { name: Group::UNNAMED.into(), leader: 0, members: 2 });
    story.program("prog", 0x40_0000, &["compute", "touch"]).samples(3, "compute").samples(1, "touch");
    story.head.id = faults;
    story.samples(2, "touch").sideband(Sideband::LostSamples(2)).save("perf.data");
}

#[test]
fn a_group_stands_side_by_side() {
    let scratch = Scratch::default();
    group(&scratch);

    assert_eq!(report(&scratch, "-s sym"), ["75.00% 0.00% [.] compute", "25.00% 100.00% [.] touch"]);
    assert_eq!(report(&scratch, "-s sym --no-group").len(), 3);
    let text = perfx(&scratch, "report --stdio");
    assert_contains(&text, "# Samples: 6  of events 'anon group { cpu-clock, page-faults }'");
    assert_contains(&text, "# Total Lost Samples: 2");
    assert_contains(&perfx_stderr(&scratch, "report --stdio", 0), "2 samples (25.0%) were lost");
    let stats = rows(&perfx(&scratch, "report --stats")).join("/");
    assert_contains(&stats, "SAMPLE events: 6 (75.0%)");
    assert_contains(&stats, "page-faults stats:/SAMPLE events: 2/LOST_SAMPLES events: 2");
    assert_eq!(perfx(&scratch, "evlist -g"), "{cpu-clock,page-faults}\n");
    assert_contains(&perfx(&scratch, "evlist -v"), "sample_type: IP|TID|TIME|PERIOD|IDENTIFIER, sample_id_all: 1");
    assert_contains(&perfx(&scratch, "report --header-only"), "# group: {cpu-clock,page-faults}\n");
}

#[test]
fn a_missing_program_gives_addresses_and_one_note() {
    let scratch = Scratch::default();
    tree(&scratch);
    std::fs::remove_file(scratch.path("libleaf.so")).unwrap();
    assert_eq!(report(&scratch, "--no-children -g none -s sym")[0], "50.00% [.] 0x0000000000001008");
    let notes = perfx_stderr(&scratch, "report --stdio", 0);
    assert_eq!(notes.lines().count(), 1, "{notes}");
    assert_contains(&notes, "50% of samples have no name");
    assert_contains(&notes, "libleaf.so");
}

#[test]
fn names_can_neither_split_a_row_nor_drive_the_terminal() {
    let scratch = Scratch::default();
    Story::new(&scratch, SampleType::empty()).name("a\nb\x1b[2J,c", false).samples(1, "0x10").save("perf.data");
    assert_eq!(report(&scratch, "-s comm -t ,"), [r"100.00%,a\nb\x1b[2J.c"]);
    assert_eq!(rows(&perfx(&scratch, "script -F comm")), [r"a\nb\x1b[2J,c"]);
}

#[test]
fn the_same_bytes_come_from_any_number_of_threads_and_from_a_pipe() {
    let scratch = Scratch::default();
    let names = Vec::from_iter((0..40).map(|index| format!("f{index}")));
    let functions = Vec::from_iter(names.iter().map(String::as_str));
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    story.program("prog", 0x40_0000, &functions);
    // Many rows of equal weight, over many blocks and several batches.
    for round in 0..12 {
        story.fork(200 + round, 200 + round).name(&format!("p{}", round % 3), false);
        for index in 0..8000 {
            story.samples(1, &[index % 5, index % 8, index % 40].map(|function| functions[function]).join(";"));
        }
        story.end_round();
    }
    story.save("perf.data");
    for command in ["report --stdio", "report --stdio -s pid,symoff -g folded,0,address", "script"] {
        let output = |threads, input| {
            let mut perfx = perfx_command(&scratch, &format!("{command} -i {input}"));
            stdout_of(
                perfx.env("RAYON_NUM_THREADS", threads).stdin(std::fs::File::open(scratch.path("perf.data")).unwrap()),
            )
        };
        let expected = output("1", "perf.data");
        assert!(expected.len() > 10_000);
        assert!(
            [output("2", "perf.data"), output("8", "perf.data"), output("8", "-")].iter().all(|text| *text == expected)
        );
    }
}
