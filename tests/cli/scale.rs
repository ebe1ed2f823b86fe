//! Recordings with very many of one thing. They are large enough that quadratic work would not end in a test's time.

use perfx_data::SampleType;
use perfx_testkit::{Scratch, Story, need_programs, stdout_of};

use crate::{assert_contains, perfx, perfx_command, rows};

const MANY: u64 = 20_000;
/// Nearly all that a record has room for.
const DEPTH: usize = 8000;
const CODE: u64 = 0x4000_0000;

/// The rows of a report's sample counts under some keys.
fn counts(scratch: &Scratch, keys: &str) -> Vec<String> {
    rows(&perfx(scratch, &format!("report --stdio --symfs . --no-children -g none -F sample,{keys} -s sample")))
}

fn story_of_app(scratch: &Scratch) -> Story<'_> {
    let mut story = Story::new(scratch, SampleType::CALLCHAIN);
    story.name("app", true).program("app", 0x10000, &["main", "even", "odd", "leaf"]);
    story
}

#[test]
fn each_generation_of_forks_has_the_first_ones_generated_code() {
    let scratch = Scratch::default();
    scratch.write("tmp/perf-100.map", format!("{CODE:x} 100 compiled\n"));
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    story.name("app", true).map("//anon", CODE, 0x1000, 0);
    for pid in 101..101 + MANY as i32 {
        story.fork(pid, pid).samples(1, &format!("{CODE:#x}"));
    }
    story.save("perf.data");
    assert_eq!(counts(&scratch, "comm,sym"), [format!("{MANY} app [.] compiled")]);
    assert_eq!(counts(&scratch, "pid").len() as u64, MANY);
}

#[test]
fn each_child_has_the_mappings_that_its_parent_had_by_then() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    let page = |index: u64| CODE + index * 7919 % (MANY + 1) * 0x1000;
    for index in 0..MANY {
        story.switch_to(100, 100).map(["/even", "/odd"][index as usize % 2], page(index), 0x1000, 0);
        story.fork(1000 + index as i32, 1000 + index as i32).map("/own", page(0), 0x1000, 0);
        [0, index, index + 1].into_iter().for_each(|at| _ = story.samples(1, &format!("{:#x}", page(at))));
        story.exit().end_round();
    }
    story.save("perf.data");
    assert_eq!(counts(&scratch, "dso"), ["20001 own", "20000 [unknown]", "10000 odd", "9999 even"]);
}

#[test]
fn code_that_is_made_executable_again_keeps_its_name() {
    let scratch = Scratch::default();
    scratch.write("tmp/perf-100.map", format!("{CODE:x} 2000 compiled\n"));
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    let second_page = format!("{:#x}", CODE + 0x1000);
    story.map("//anon", CODE, 0x1000, 0).samples(1, &second_page);
    story.map("//anon", CODE, 0x2000, 0).map("//anon", CODE + 0x1000, 0x1000, 0).samples(2, &second_page);
    story.map("/file", CODE, 0x2000, 0).samples(4, &second_page);
    story.map("//anon", CODE + 0x1000, 0x1000, 0).samples(8, &second_page).save("perf.data");
    assert_eq!(counts(&scratch, "dso"), ["10 [JIT] tid 100", "4 file", "1 [unknown]"]);
}

#[test]
fn the_last_of_many_functions_at_an_address_has_it() {
    let scratch = Scratch::default();
    let line = |index: u64| format!("{:x} 20 at{}_{index}\n", CODE + index.min(1) * 0x20, index.min(1));
    scratch.write("tmp/perf-100.map", String::from_iter((0..10 * MANY).map(line)));
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    for index in 0..MANY {
        story.map("/file", 0x1000, 0x1000, index).map("//anon", CODE, 0x1000, 0);
        story.samples(2, &format!("{CODE:#x}")).samples(1, &format!("{:#x}", CODE + 0x20));
    }
    story.save("perf.data");
    assert_eq!(counts(&scratch, "sym"), ["40000 [.] at0_0", "20000 [.] at1_199999"]);
}

#[test]
fn the_deepest_stacks_are_shown_whole() {
    need_programs!("cc");
    let scratch = Scratch::default();
    let mut story = story_of_app(&scratch);
    let stack = |depth: usize| format!("main;{}leaf", "even;odd;".repeat(depth / 2 - 1));
    story.samples(3, &stack(DEPTH)).samples(1, &stack(DEPTH / 2)).save("perf.data");

    let folded = [format!("75.00% {}", stack(DEPTH)), format!("25.00% {}", stack(DEPTH / 2))];
    assert_eq!(rows(&perfx(&scratch, "report --stdio --no-children -s sym -g folded,0,caller"))[1..], folded);
    for (layout, mains) in [("graph,0,caller", 1), ("fractal,0,caller", 1), ("graph,0,callee", 2), ("flat,0,callee", 2)]
    {
        let text = perfx(&scratch, &format!("report --stdio --no-children -s sym -g {layout}"));
        assert_eq!(text.matches("main\n").count(), mains, "{layout}");
        let shared = if layout.starts_with("flat") { 0 } else { DEPTH / 4 - 1 };
        assert_eq!(text.matches("odd\n").count(), DEPTH / 2 + DEPTH / 4 - 2 - shared, "{layout}");
    }
    assert_eq!(perfx(&scratch, "script").matches(" odd+").count(), 3 * (DEPTH / 2 - 1) + DEPTH / 4 - 1);
    assert_contains(&perfx(&scratch, "export --format folded"), &format!("{} 3000\n", stack(DEPTH)));
    assert_contains(&perfx(&scratch, "flamegraph -o -"), "leaf");
    let firefox: serde_json::Value = serde_json::from_str(&perfx(&scratch, "export --format firefox")).unwrap();
    assert_eq!(firefox["threads"][0]["samples"]["length"], 4);
}

#[test]
fn a_table_that_threads_share_out_has_the_same_sums() {
    need_programs!("cc");
    let scratch = Scratch::default();
    let mut story = story_of_app(&scratch);
    for index in 0..MANY {
        let caller = ["even", "odd", "odd", "odd"][index as usize % 4];
        story.samples(1, &format!("main;{caller};{:#x};leaf", CODE + index % (MANY / 2))).end_round();
    }
    story.save("perf.data");
    let report = |threads| {
        let mut command = perfx_command(&scratch, "report --stdio -s sym --show-cpu-utilization -g graph,1,caller");
        stdout_of(command.env("RAYON_NUM_THREADS", threads))
    };
    let text = report("5");
    assert!(text == report("1"));
    let top = rows(&text).into_iter().filter(|row| row.contains("[.]")).take(4);
    assert_eq!(
        Vec::from_iter(top),
        [
            "100.00% 0.00% 0.00% 0.00% [.] main",
            "100.00% 100.00% 0.00% 100.00% [.] leaf",
            "75.00% 0.00% 0.00% 0.00% [.] odd",
            "25.00% 0.00% 0.00% 0.00% [.] even"
        ]
    );
    assert_contains(&text, "|--75.00%--odd\n");
}

#[test]
fn a_run_of_addresses_changes_its_function_where_another_starts_or_ends() {
    need_programs!("cc");
    let scratch = Scratch::default();
    let symbols = ".type outer,%function\n.type inner,%function\n.size outer,48\n.size inner,8\n";
    scratch.write("app.s", format!("{symbols}outer: .skip 16\ninner: .skip 64\n"));
    scratch.sh("cc -shared -nostdlib -Wl,-Ttext=0x1000,-z,max-page-size=0x1000 app.s -o app");
    let mut story = Story::new(&scratch, SampleType::empty());
    story.map("/app", CODE, 0x1000, 0x1000);
    (0..49).for_each(|offset| _ = story.samples(1, &format!("{:#x}", CODE + offset)));
    story.save("perf.data");
    assert_eq!(counts(&scratch, "sym"), ["40 [.] outer", "8 [.] inner", "1 [.] 0x0000000000001030"]);
}
