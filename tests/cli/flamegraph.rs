//! `flamegraph`: the plain picture, and what its script does in a browser.

use perfx_data::SampleType;
use perfx_testkit::{Scratch, Story, need_programs, stdout_of};

use crate::export::tree;
use crate::{PERFX, assert_contains, perfx, perfx_stderr};

const ODD_NAME: &str = "</script><b>&\"";

/// The plain picture's boxes after the first, each as its row, its paint and its tooltip.
fn boxes(svg: &str) -> Vec<String> {
    let describe = |text: &str| {
        let between = |start, end| text.split_once(start).and_then(|(_, rest)| rest.split_once(end)).unwrap().0;
        let row = (between(" y=\"", "\"").parse::<usize>().unwrap() - 80) / 17;
        format!("{row} {} {}", between("class=\"", "\""), text.split_once("</title>").unwrap().0.replace('\n', " | "))
    };
    svg.split("<g><title>").skip(2).map(describe).collect()
}

fn drawn(scratch: &Scratch, options: &str) -> Vec<String> {
    boxes(&perfx(scratch, &format!("flamegraph -o- {options}")))
}

/// The samples of [`tree`] are too short to show in milliseconds, so only the shares are kept.
fn shares(boxes: Vec<String>) -> Vec<String> {
    boxes.iter().map(|text| text.replace("0.00 ms ", "").replace("0.01 ms ", "")).collect()
}

#[test]
fn boxes_are_as_wide_as_their_stacks_and_coloured_by_what_they_are() {
    let scratch = Scratch::default();
    tree(&scratch);
    assert_contains(&perfx_stderr(&scratch, "flamegraph -c prog", 0), "Wrote flamegraph.svg");
    let svg = scratch.sh("cat flamegraph.svg");
    let expected = [
        "1 c6 prog | total (100.00%) | self (0.00%)",
        "2 c0 main | prog | total (100.00%) | self (0.00%)",
        "3 c0 parse | prog | total (100.00%) | self (42.86%)",
        "4 c1 leaf | libleaf.so | total (57.14%) | self (57.14%)",
    ];
    assert_eq!(shares(boxes(&svg)), expected);
    assert_contains(&svg, "<rect class=\"c1\" x=\"10.0\" y=\"148\" width=\"673.3\"");
    assert!(svg.contains(">library</text>") && !svg.contains(">kernel</text>"));

    let inverted = shares(drawn(&scratch, "--inverted -S leaf"));
    assert_eq!(inverted[0], "1 c1 leaf | libleaf.so | total (100.00%) | self (100.00%)");
    assert_eq!(inverted[4], "2 c0 walk | prog | total (20.00%) | self (0.00%)");
    assert_contains(&perfx_stderr(&scratch, "flamegraph --ignore main", 1), "nothing to draw");
    assert_eq!(scratch.sh("cat flamegraph.svg"), svg);
}

#[test]
fn a_diff_pairs_a_renamed_program_and_the_clones_of_its_functions() {
    let scratch = Scratch::default();
    let mut old = Story::new(&scratch, SampleType::CALLCHAIN);
    old.name("old", true).program("old", 0x40_0000, &["main", "parse.part.0", "walk", "gone"]);
    old.samples(2, "main;parse.part.0").samples(7, "main;walk").samples(1, "main;gone").save("old.data");
    let mut new = Story::new(&scratch, SampleType::CALLCHAIN);
    new.name("new", true).program("new", 0x50_0000, &["walk", "parse", "main"]);
    new.samples(10, "main;parse").samples(10, "main;walk").save("perf.data");

    let svg = perfx(&scratch, "flamegraph -o- --diff old.data -c new");
    let colours = |svg| Vec::from_iter(boxes(svg).iter().map(|text| text.split(" |").next().unwrap().to_owned()));
    assert_eq!(colours(&svg), ["1 c10 new", "2 c10 main", "3 c13 parse", "3 c8 walk"]);
    assert_contains(&boxes(&svg)[2], "(50.00%, was 20.00%)");
    assert_contains(&svg, "10.0% of that is in stacks that are gone");

    scratch.write("old.folded", "new;main;walk 1\n");
    let against_text = perfx(&scratch, "flamegraph -o- --diff old.folded");
    assert_eq!(colours(&against_text), ["1 c10 new", "2 c10 main", "3 c13 parse", "3 c7 walk"]);
}

#[test]
fn folded_text_and_recordings_come_from_files_and_pipes() {
    let scratch = Scratch::default();
    tree(&scratch);
    scratch.write("stacks.txt", b"\xef\xbb\xbfmain;caf\xe9 3\r\nmain;read_[k] 1\r\nmain;idle 9\r\n");
    let expected = [
        "1 c0 main | total 4 (100.00%) | self 0 (0.00%)",
        "2 c0 caf\u{fffd} | total 3 (75.00%) | self 3 (75.00%)",
        "2 c2 read | total 1 (25.00%) | self 1 (25.00%)",
    ];
    assert_eq!(drawn(&scratch, "stacks.txt --ignore idle"), expected);
    let piped = |file| boxes(&scratch.sh(&format!("cat {file} | '{PERFX}' flamegraph -o- --ignore idle")));
    assert_eq!((piped("stacks.txt"), piped("perf.data")), (expected.map(String::from).to_vec(), drawn(&scratch, "")));

    scratch.write("notes.txt", "main 1\nnot a stack\n");
    scratch.write("wide.txt", b"\xff\xfem\0 \x001\0");
    scratch.write("empty.txt", "");
    for (options, error) in [
        ("notes.txt", "notes.txt is neither a recording nor folded text: line 2"),
        ("wide.txt", "is UTF-16"),
        ("empty.txt", "empty.txt is empty"),
        ("stacks.txt --pid 1", "only --focus and --ignore"),
        ("stacks.txt -o ./stacks.txt", "is an input too"),
        ("--focus (", "--focus"),
    ] {
        assert_contains(&perfx_stderr(&scratch, &format!("flamegraph {options}"), 1), error);
    }
}

#[test]
fn a_browser_zooms_and_searches_and_shows_any_name_as_text() {
    need_programs!("chromium", "objcopy");
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    story.head.period = 1_000_000;
    story.name("]]>\x01\u{ffff}", true).program("prog", 0x40_0000, &["main", "odd", "walk", "step", "rare"]);
    scratch.sh(&format!("objcopy --redefine-sym 'odd={ODD_NAME}' prog"));
    story.samples(5000, "main;odd").samples(1000, "main;odd;step").samples(3990, "main;walk;walk");
    story.samples(9, "main;walk;step").samples(1, "main;walk;step;rare").save("perf.data");
    let svg = perfx(&scratch, "flamegraph -o-");
    let before =
        "<script>const plain = Array.from(document.querySelectorAll('#boxes text'), it => it.textContent);</script>";
    let after = format!("<script><![CDATA[{}]]></script></svg>", include_str!("programs/visitor.js"));
    let page =
        scratch.write("page.svg", svg.replacen("<script>", &format!("{before}<script>"), 1).replace("</svg>", &after));

    let mut chromium = scratch.command("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--window-size=1300,800"]);
    // It refuses to start as root with its sandbox.
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", scratch.path("profile").display())).arg("--dump-dom").arg(page);
    let document = stdout_of(&mut chromium);
    let log = document.rsplit_once("<desc id=\"log\">").and_then(|(_, rest)| rest.split_once("</desc>"));
    let log = log.unwrap_or_else(|| panic!("no log in {document}")).0;
    let log = log.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");

    let above = "all ]]>\\x01\u{fffd} main";
    let expected = [
        format!("plain: {above} {ODD_NAME} step walk walk"),
        format!("drawn: {above} {ODD_NAME} step walk walk"),
        format!("tip: {ODD_NAME} | program, prog | total 6.00 s (60.00%) | self  5.00 s (50.00%) | 6,000 samples"),
        "markup in the tip: 0".into(),
        format!("zoomed: {above} {ODD_NAME} step"),
        "step fills 17%".into(),
        "search STEP: Matched: 0.00% (0.00 ms), 0.00% of the zoomed box".into(),
        "search ^(walk|ste.)$: Matched: 50.00% (5.00 s), 16.67% of the zoomed box".into(),
        "marked: step".into(),
        "search <b>&\": Matched: 60.00% (6.00 s), 100.00% of the zoomed box".into(),
        "search rare(: Matched: 0.00% (0.00 ms), 0.00% of the zoomed box".into(),
        "search rare: Matched: 0.01% (1.00 ms), 0.00% of the zoomed box".into(),
        format!("next match: {above} walk step rare"),
        format!("escaped: {above} {ODD_NAME} step walk walk"),
        format!("by keys: {above} walk walk"),
        "themes: 2".into(),
    ];
    assert_eq!(Vec::from_iter(log.lines()), expected);
}
