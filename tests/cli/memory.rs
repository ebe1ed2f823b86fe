//! `report --mem-mode` and `mem report`.

use perfx_data::SampleType;
use perfx_data::sample::Tail;
use perfx_data::sideband::{Mmap, Sideband};
use perfx_testkit::{Scratch, Story};

use crate::report::{report, tree};
use crate::{assert_contains, perfx, perfx_stderr, rows};

/// Loads, with a hit in the TLB: from the first cache; and locked, from another core's modified line in the third.
const NEAR: u64 = 0x2_6810_0142;
const FAR: u64 = 0x6_6a80_0842;

/// Where the program's variables are: `table` in its file, then `small` and `large` in `.bss`.
const DATA: u64 = 0x50_0000;

fn map_data(story: &mut Story, path: &str, start: u64, length: u64, offset: u64) {
    let (head, path) = (story.head, path.as_bytes());
    let mmap = Mmap { mode: head.mode, pid: head.pid, tid: head.tid, start, length, offset, path, ..Mmap::default() };
    story.sideband(Sideband::Mmap(mmap));
}

fn accesses(scratch: &Scratch) {
    let variable =
        |name, size| format!(".globl {name}\n.type {name},%object\n{name}: .skip {size}\n.size {name},{size}\n");
    let (table, small, large) = (variable("table", 256), variable("small", 64), variable("large", 0x3000));
    scratch.write("vars.s", format!(".data\n{table}.bss\n{small}{large}"));
    scratch.sh("cc -shared -nostdlib -Wl,-Tdata=0x8000,-z,max-page-size=0x1000 vars.s -o vars");
    let file = perfx_binary::ElfFile::open(&scratch.path("vars")).unwrap();
    let offset = file.file_offset(perfx_binary::ElfAddress(0x8000)).unwrap().0;

    let fields = SampleType::ADDR | SampleType::DATA_SRC | SampleType::WEIGHT_STRUCT | SampleType::PHYS_ADDR;
    let mut story = Story::new(scratch, fields | SampleType::DATA_PAGE_SIZE);
    story.name("prog", true).program("prog", 0x40_0000, &["scan", "lock"]);
    map_data(&mut story, scratch.path("vars").to_str().unwrap(), DATA, 0x1000, offset);
    map_data(&mut story, "//anon", DATA + 0x1000, 0x9000, 0);
    let samples = [
        ("scan", 8, NEAR, 5),
        ("scan", 16, NEAR, 5),
        ("scan", 0x2000, NEAR, 10),
        ("scan", 0x8008, NEAR, 20),
        ("lock", 256 + 4, FAR, 60 | 70 << 32 | 3 << 48),
    ];
    for (function, place, data_src, weight) in samples {
        (story.head.ip, story.head.addr) = (story.address(function), DATA + place);
        story.sample(&Tail { data_src, weight, phys_addr: place, data_page_size: 4096, ..Tail::default() });
    }
    story.save("perf.data");
}

#[test]
fn samples_count_by_their_weight() {
    let scratch = Scratch::default();
    accesses(&scratch);
    assert_eq!(report(&scratch, "-s sym"), ["80.00% [.] scan", "20.00% [.] lock"]);
    assert_eq!(report(&scratch, "--mem-mode -s sym"), ["60.00% [.] lock", "40.00% [.] scan"]);
    let text = perfx(&scratch, "mem report --stdio");
    assert_contains(&text, "# Total weight : 100\n");
    let hottest = "60.00% 1 60 L3 hit [.] lock prog [.] small+0x4 vars HitM L1 or L2 hit Yes N/A 70 3";
    assert_eq!(rows(&text)[0], hottest);
    let extended = rows(&perfx(&scratch, "mem report -p --data-page-size"));
    assert_eq!(extended[0], format!("{hottest} 0x0000000000000104 4K"));
}

#[test]
fn data_has_the_name_of_its_variable_even_in_bss() {
    let scratch = Scratch::default();
    accesses(&scratch);
    let expected = [
        "60.00% [.] small+0x4 vars",
        "20.00% [.] 0x0000000000508008 anon",
        "10.00% [.] large+0x1ec0 vars",
        "5.00% [.] table+0x10 vars",
        "5.00% [.] table+0x8 vars",
    ];
    assert_eq!(report(&scratch, "--mem-mode -s symbol_daddr,dso_daddr"), expected);
    let lines = report(&scratch, "-F sample,dcacheline");
    assert_eq!(lines[..2], ["2 [.] table+0x0", "1 [.] 0x0000000000508000"]);
}

#[test]
fn a_line_of_private_memory_belongs_to_one_process() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::ADDR);
    map_data(&mut story, "[heap]", 0x1000, 0x1000, 0);
    story.head.addr = 0x1010;
    story.samples(1, "0x10").fork(100, 101).samples(1, "0x10").fork(200, 200).samples(1, "0x10").save("perf.data");
    assert_eq!(report(&scratch, "-F sample,dcacheline"), ["2 [.] 0x0000000000001000", "1 [.] 0x0000000000001000"]);
}

#[test]
fn weights_are_keys_totals_and_means() {
    let scratch = Scratch::default();
    accesses(&scratch);
    assert_eq!(report(&scratch, "-F sample,local_weight,weight")[0], "2 5 10");
    let means = report(&scratch, "-F sym,weight1,weight2,weight3");
    assert_eq!(means, ["[.] lock 60.0 70.0 3.0", "[.] scan 10.0 0.0 0.0"]);
    assert_eq!(report(&scratch, "--mem-mode -s op,mem,snoop"), ["60.00% LOAD L3 hit HitM", "40.00% LOAD L1 hit None"]);
}

#[test]
fn each_sample_can_be_listed() {
    let scratch = Scratch::default();
    accesses(&scratch);
    let (text, program) = (perfx(&scratch, "mem report -D -x , -S lock"), scratch.path("prog"));
    let line = format!("100,100,0x400048,0x500104,60,{FAR:#x},{}:lock", program.display());
    assert_eq!(text, format!("# PID, TID, IP, ADDR, LOCAL WEIGHT, DSRC, SYMBOL\n{line}\n"));
}

#[test]
fn what_needs_data_addresses_says_so() {
    let scratch = Scratch::default();
    tree(&scratch);
    assert_contains(&perfx_stderr(&scratch, "mem report", 1), "no memory samples");
    assert_contains(&perfx_stderr(&scratch, "report -s tlb", 1), "record with -d");
}

#[test]
fn the_kernels_variables_lie_behind_its_mapping() {
    let scratch = Scratch::default();
    let symbols = [(0, "T _text"), (0x1000, "T _etext"), (0x2000, "D jiffies"), (0x2008, "B last"), (0x2010, "B _end")];
    let base = 0xffff_ffff_8100_0000u64;
    scratch.write("kallsyms", symbols.map(|(offset, symbol)| format!("{:x} {symbol}\n", base + offset)).concat());
    let mut story = Story::new(&scratch, SampleType::ADDR);
    story.head.mode = perfx_data::CpuMode::Kernel;
    story.map("[kernel.kallsyms]_text", base, 0x1000, base);
    for (count, offset) in [(2, 0x2004), (1, 0x100_0000)] {
        story.head.addr = base + offset;
        story.samples(count, "0xffffffff81000010");
    }
    story.save("perf.data");
    let expected = ["2 [k] jiffies+0x4 [kernel.kallsyms]", "1 [k] 0xffffffff82000000 [unknown]"];
    assert_eq!(report(&scratch, "--kallsyms kallsyms -F sample,symbol_daddr,dso_daddr"), expected);
}
