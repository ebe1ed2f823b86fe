//! The terminal interface without a terminal, on a recording whose every number is known.
//!
//! `screens/` has a picture of each screen. `UPDATE_SCREENS=1 cargo test interface` writes them anew.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use perfx_binary::{Locator, Settings};
use perfx_data::{CpuMode, Reader, SampleType};
use perfx_profile::query::{Annotator, ChainOrder, Column, Query, Table, key_named};
use perfx_profile::{Detail, Lookup, Session};
use perfx_testkit::{Scratch, Story, need_programs, seeded};
use perfx_view::source::Sources;
use perfx_view::tui::{Browser, Buffer, CodeSettings, Document, Input, Recorded, Rect, Start};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::assert_contains;

const GCC: &str = "x86_64-linux-gnu-gcc";
const BASE: u64 = 0x5500_0000_0000;

const SOURCE: &str = "void spin(long n) {\n\tdo count(0);\n\twhile (--n);\n}\n";

/// `main` is at 0x1000, `spin` at 0x1006 and `count` at 0x1020. They are never run.
const CODE: &str = r#"
    .file 1 "spin.c"
    .type main, @function; .type spin, @function
main: call spin; ret
    .size main, . - main
spin:
    .loc 1 1; mov %rdi, %rax
1:  .loc 1 2; call count
    .loc 1 3; dec %rax; jne 1b
    .loc 1 4; ret
    .size spin, . - spin
    .balign 32
"#;

const TYPES: &str = "struct node { char tag; struct { long hits, misses; } stats; char name[64]; long last; };
static inline long hits_of(struct node *node) { long n; __asm__(\"mov %1, %0\" : \"=r\"(n) : \"m\"(node->stats.hits)); return n; }
__attribute__((visibility(\"hidden\"))) long count(struct node *node) { return hits_of(node); }
";

/// `std::vector<int, std::allocator<int> >::_M_realloc_insert<int const&>(iterator, int const&)`
const LONG_NAME: &str = "_ZNSt6vectorIiSaIiEE17_M_realloc_insertIJRKiEEEvN9__gnu_cxx17__normal_iteratorIPiS1_EEDpOT_";

/// Of 100 samples, `count` has 50, `spin` 20, two functions of a library 15 and 10, and the kernel 5.
fn record(scratch: &Scratch) {
    scratch.write("spin.c", SOURCE);
    scratch.write("spin.s", CODE);
    scratch.write("node.c", TYPES);
    let options = "-g -O2 -fcf-protection=none -fdebug-prefix-map=$PWD=/src -shared -nostdlib";
    scratch.sh(&format!("{GCC} {options} -Wl,--build-id,-Ttext=0x1000 spin.s node.c -o prog"));
    let mut story = Story::new(scratch, SampleType::CALLCHAIN);
    let faults = story.add_event("page-faults", Story::attr(SampleType::CALLCHAIN));
    story.name("prog", true).map(scratch.path("prog").to_str().unwrap(), BASE + 0x1000, 0x1000, 0x1000);
    story.program("libwide.so", 0x7f00_0000_0000, &["計算する", LONG_NAME]);
    let at = |offsets: &[u64]| Vec::from_iter(offsets.iter().map(|offset| format!("{:#x}", BASE + offset))).join(";");
    story.samples(45, &at(&[0x1005, 0x100e, 0x1024])).samples(5, &at(&[0x1005, 0x100e, 0x1020]));
    story.samples(15, &at(&[0x1005, 0x100e])).samples(5, &at(&[0x1005, 0x1011]));
    story.fork(100, 101).name("work\x1b[2J", false);
    story.samples(15, &format!("{};計算する", at(&[0x1005]))).samples(10, &format!("{};{LONG_NAME}", at(&[0x1005])));
    story.head.mode = CpuMode::Kernel;
    story.samples(5, "0xffffffff81000000");
    (story.head.mode, story.head.id) = (CpuMode::User, faults);
    story.samples(3, &at(&[0x1005, 0x1006])).save("perf.data");
}

/// A browser, with a terminal's size.
struct User {
    browser: Browser<'static>,
    area: Rect,
    /// How often the recording has been read.
    readings: Arc<AtomicUsize>,
}

impl User {
    fn new(scratch: &Scratch, has_color: bool) -> Self {
        let (path, readings) = (scratch.path("perf.data"), Arc::<AtomicUsize>::default());
        let locator = Locator::new(Settings::default());
        let (header, counter) = (Reader::open(&path).unwrap().header().clone(), readings.clone());
        let source = Recorded::new(None, Detail { symbols: true, ..Detail::default() }, move |needs, detail, _| {
            counter.fetch_add(1, SeqCst);
            Ok(Session::new(Reader::open(&path)?, Lookup { locator: locator.clone(), written: None, detail })
                .fold(needs)?)
        });
        let columns =
            ["overhead_children", "overhead", "comm", "dso", "symbol"].map(|name| Column::named(name).unwrap());
        let (table, chains) = (Table::new(&columns, &[]), Some(ChainOrder::Caller));
        let code = CodeSettings {
            annotator: Annotator { lines: true, ..Annotator::default() },
            sources: Sources::new(Some(scratch.root().into()), 1),
            style: perfx_view::annotate::Style { source: true, ..Default::default() },
        };
        let document = Document {
            title: "perf.data".into(),
            header: "# hostname : example".into(),
            source: Arc::new(source),
            groups: perfx_view::report::event_groups(&header, None),
            query: Query { table, chains, children: true, inline: true, ..Query::default() },
            style: Default::default(),
            wording: Default::default(),
            code: code.into(),
            keys: ["pid", "srcline", "symoff", "addr", "type", "typeoff"].map(key_named).into(),
            has_stacks: true,
        };
        let mut browser = Browser::new(document, Start::Report, None, has_color);
        browser.settle();
        Self { browser, area: Rect::new(0, 0, 80, 24), readings }
    }

    /// Presses keys without waiting between them, as in `Down a "text`, and returns the screen that they lead to.
    fn press(&mut self, keys: &str) -> String {
        for word in keys.split_whitespace() {
            let keys =
                word.strip_prefix('"').map_or(vec![word.into()], |text| text.chars().map(String::from).collect());
            keys.into_iter().for_each(|key| self.browser.input(Input::Key(key)));
        }
        self.browser.settle();
        self.screen()
    }

    /// Clicks on where a text first is.
    fn click(&mut self, text: &str) -> String {
        let screen = self.screen();
        let found = (0..).zip(screen.lines()).find_map(|(y, line)| Some((line[..line.find(text)?].chars().count(), y)));
        let (x, y) = found.unwrap_or_else(|| panic!("`{text}` is not in:\n{screen}"));
        self.browser.input(Input::Click(x as u16, y));
        self.press("")
    }

    fn buffer(&mut self) -> Buffer {
        let mut buffer = Buffer::empty(self.area);
        self.browser.draw(&mut buffer);
        buffer
    }

    fn screen(&mut self) -> String {
        let buffer = self.buffer();
        let line = |cells: &[_]| -> String { cells.iter().map(perfx_view::tui::Cell::symbol).collect() };
        let text = String::from_iter(
            buffer.content.chunks(self.area.width.max(1).into()).map(|cells| line(cells).trim_end().to_owned() + "\n"),
        );
        // A wide character has a second cell, which is blank.
        "計算する".chars().fold(text, |text, wide| text.replace(&format!("{wide} "), &wide.to_string()))
    }
}

/// Runs a test with a user who has read the note on the unnamed kernel.
fn with_user(test: impl FnOnce(&mut User)) {
    need_programs!(GCC);
    let scratch = Scratch::default();
    record(&scratch);
    let mut user = User::new(&scratch, true);
    assert_contains(&user.screen(), "! 5% of samples have no name");
    user.press("Home");
    test(&mut user);
}

#[track_caller]
fn assert_screen(name: &str, screen: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/cli/screens/{name}.txt"));
    if std::env::var_os("UPDATE_SCREENS").is_some() {
        std::fs::write(&path, screen).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == screen, "{name} has become:\n{screen}");
}

/// The lines between the titles of the columns and the rule, with one space between their words.
fn body(screen: &str) -> Vec<String> {
    crate::rows(&Vec::from_iter(screen.lines().skip(3).take_while(|line| !line.starts_with('─'))).join("\n"))
}

#[test]
fn the_table_and_its_windows() {
    with_user(|user| {
        assert_screen("table", &user.screen());
        assert_screen("menu", &user.press("Down Enter"));
        assert_screen("help", &user.press("Esc h"));
        assert_screen("keys", &user.press("Esc o"));
        assert_screen("filter", &user.press("Esc / \"realloc"));
        assert_contains(&user.press("Enter w"), "__normal_iterator");
        assert_contains(&user.press("Esc i"), "# hostname : example");
        user.area = Rect::new(0, 0, 140, 16);
        assert_screen("wide", &user.press("Esc Esc Home n"));
    });
}

#[test]
fn call_trees_fold() {
    with_user(|user| {
        let closed = user.screen();
        assert_ne!(user.press("Right"), closed);
        assert_eq!(user.press("Down Left Left Left"), closed);
        assert_screen("trees", &user.press("E"));
        assert_eq!(body(&user.press("C")).len(), body(&closed).len());
        assert_screen("callers", &user.press("c e"));
        assert_screen("levels", &user.press("C l Home e"));
    });
}

#[test]
fn zooms_and_filters_narrow_the_table_until_they_are_undone() {
    with_user(|user| {
        let whole = body(&user.press("c"));
        assert_eq!(whole.len(), 5);
        assert_eq!(body(&user.press("d")), whole[..2]);
        assert_eq!(body(&user.press("F")), ["▸ 71.43% prog prog [.] count", "▸ 28.57% prog prog [.] spin"]);
        assert_eq!(body(&user.press("F Esc End t")), whole[2..]);
        assert_eq!(body(&user.press("k")), whole[4..]);
        assert_eq!(body(&user.press("u")), whole[2..4]);
        assert_eq!(body(&user.press("Esc Esc L \"15 Enter")), whole[..3]);
        assert_eq!(body(&user.press("L Enter / \"Count Enter")), ["No row matches; Esc goes back"]);
        assert_eq!(
            body(&user.press("Esc Home Down x \"symoff Enter")),
            ["▸ 15.00% [.] spin+0x8", "▸ 5.00% [.] spin+0xb"]
        );
        assert_eq!(body(&user.press("Esc")), whole);
        assert_eq!(body(&user.press("Tab")), ["▸ 100.00% work\\x1b[2J prog [.] spin"]);
    });
}

#[test]
fn only_a_rare_key_reads_the_recording_again() {
    with_user(|user| {
        assert_contains(&user.screen(), "hits_of (inlined)");
        assert!(!user.press("I").contains("hits_of"));
        assert_eq!(body(&user.press("c o \"pid Enter")), ["▸ 70.00% 100:prog", "▸ 30.00% 101:work\\x1b[2J"]);
        assert_contains(&user.press("o \"srcl Enter"), "20.00%  spin.c:3");
        assert_eq!(user.readings.load(SeqCst), 1);
        assert_contains(&user.press("o \"addr Enter"), "45.00%  0x550000001024");
        assert_eq!(user.readings.load(SeqCst), 2);
    });
}

#[test]
fn the_flame_graph_is_walked_and_searched() {
    with_user(|user| {
        assert_screen("flame", &user.press("v Down Down"));
        assert_contains(&user.press("Right"), "15.00% · ends here 15.00% · 15 samples");
        assert_screen("flame-zoomed", &user.press("Left Enter / \"hits Enter n"));
        assert_contains(&user.press("a"), "annotate  count");
        assert_contains(&user.press("q Esc Esc g Home Down"), "45.00% · ends here 0.00%");
    });
}

#[test]
fn code_is_annotated_from_any_row() {
    with_user(|user| {
        // An inlined function leads to its instructions in the function that holds it.
        assert_contains(&user.press("End a"), "0x1020 · node.c:2");
        assert_screen("code", &user.press("q Home c Down a"));
        assert_screen("code-raw", &user.press("o f t l J s"));
        assert_contains(&user.press("o f t t p"), "15.00");
        assert_contains(&user.press("Tab"), "Hottest instruction 2 of 2");
        assert_contains(&user.press("Enter"), "0x1009 · spin.c:2");
        assert_contains(&user.press("Enter T"), "# struct node +0x8 (stats.hits)");
        assert_contains(&user.press("Esc Esc"), "0x1011 · spin.c:3");
        assert_contains(&user.press("? \"mov Enter"), "0x1006 · spin.c:1");
        assert_contains(&user.press("<"), "annotate  count");
        // A row without a symbol leads to its hottest instruction, and a caller to its call.
        assert_contains(&user.press("q o \"srcl Enter / \"spin.c:3 Enter a"), "0x100e · spin.c:3");
        assert_contains(&user.press("q o \"symoff Enter c / \"main Enter a"), "0x1000");
    });
}

#[test]
fn a_row_without_code_says_why_and_stays() {
    with_user(|user| {
        let table = user.press("k");
        assert_contains(&user.press("a"), "cannot annotate `0xffffffff81000000`");
        assert_eq!(user.press("Esc"), table);
    });
}

#[test]
fn a_type_leads_to_its_fields_and_those_to_code() {
    with_user(|user| {
        assert_screen("type", &user.press("c o \"type Enter / \"node Enter a Enter"));
        assert_contains(&user.press("Down Enter"), "0x1020 · node.c:2");
        assert!(!user.press("q E").contains("misses"));
        assert_contains(&user.press("q Esc o \"pid Enter End y"), "no sample here has a type");
    });
}

#[test]
fn the_mouse_does_what_keys_do() {
    with_user(|user| {
        assert_contains(&user.click("count"), "─ count ─");
        assert_contains(&user.click("count"), "Actions");
        assert_contains(&user.click("Annotate"), "annotate  count");
        user.click("q back");
        assert_contains(&body(&user.click("Self"))[0], "count");
        assert_contains(&user.click("▸"), "▾");
        assert_contains(&user.click("page-faults"), "3 samples");
    });
}

#[test]
fn without_colour_the_selection_still_shows() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    record(&scratch);
    let mut user = User::new(&scratch, false);
    let blank = perfx_view::tui::Cell::default();
    for keys in ["", "E", "v Down", "q c a", "h"] {
        user.press(keys);
        assert!(user.buffer().content.iter().all(|cell| (cell.fg, cell.bg) == (blank.fg, blank.bg)));
    }
    user.press("Esc q C Home");
    let buffer = user.buffer();
    assert_eq!([3, 4].map(|row| buffer[(70, row)].modifier.is_empty()), [false, true]);
}

#[test]
fn no_keys_clicks_and_sizes_break_it() {
    // `P` would write files, and Ctrl-C leave.
    const KEYS: &str = "Up Down Down Down Left Right PgUp PgDn Home End Space Enter Enter Esc Tab Shift-Tab Backspace Wheel-Down \
        Ctrl-W a a a A b c C d e E f F g h H i I j J k l L m n N o O p q R s t T u v v V w x y y z 0 1 5 + / ? < > ! 計";
    need_programs!(GCC);
    let scratch = Scratch::default();
    record(&scratch);
    let input = prop_oneof![
        8 => prop::sample::select(Vec::from_iter(KEYS.split_whitespace())).prop_map(|key| Input::Key(key.into())),
        2 => (0..90u16, 0..26u16).prop_map(|(x, y)| Input::Click(x, y)),
        1 => (0..90u16, 0..12u16).prop_map(|(x, y)| Input::MenuClick(x, y)),
    ];
    let size = prop_oneof![Just((80, 24)), (0..12u16, 0..8u16), (0..200u16, 0..60u16)];
    let steps = prop::collection::vec((input, size, prop::bool::weighted(0.8)), 120);
    let result = TestRunner::new(seeded(40)).run(&steps, |steps| {
        let mut user = User::new(&scratch, true);
        for (input, (width, height), waits) in steps {
            user.browser.input(input);
            if waits {
                user.browser.settle();
            }
            if let Some(outcome) = user.browser.outcome() {
                prop_assert!(outcome.is_ok());
                user = User::new(&scratch, false);
            }
            user.area = Rect::new(0, 0, width, height);
            prop_assert!(!user.screen().contains(|c: char| c.is_control() && c != '\n'));
        }
        Ok(())
    });
    result.unwrap();
}
