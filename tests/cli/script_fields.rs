//! The rarer fields and options of `script`, and the stacks that are not simply in their sample.

use perfx_data::attr::BranchSampleType;
use perfx_data::features::{self, ClockData};
use perfx_data::sample::{Branches, Registers, Tail, context};
use perfx_data::sideband::Sideband;
use perfx_data::{Attr, AttrFlags, CpuMode, EventId, SampleType, attr};
use perfx_testkit::{Scratch, Story, need, stdout_of};

use crate::{assert_contains, perfx, perfx_command, perfx_stderr, rows};

/// A story about a program with `main`, `work` and `leaf`, from 0x400000 on.
fn story_of(scratch: &Scratch, attr: Attr) -> Story<'_> {
    let mut story = Story::new(scratch, SampleType::empty());
    story.header.set_attr(EventId(0), attr);
    story.name("prog", true).program("prog", 0x40_0000, &["main", "work", "leaf"]).head.ip = 0x40_0088;
    story
}

fn branches(entries: &[u64]) -> Branches<'_> {
    Branches { entries: entries.into(), ..Branches::default() }
}

#[test]
fn branches_are_listed_by_address_function_or_offset() {
    let scratch = Scratch::default();
    let entries = [0x40_0044, 0x40_0080, 2 | 7 << 4 | 4 << 20, 0x5, 0x40_0000, 1];
    let tail = Tail { branches: branches(&entries), ..Tail::default() };
    story_of(&scratch, Story::attr(SampleType::BRANCH_STACK)).sample(&tail).save("perf.data");
    assert_eq!(perfx(&scratch, "script -F brstack"), " 0x400044/0x400080/P/-/-/7/CALL/-  0x5/0x400000/M/-/-/0//- \n");
    assert_eq!(perfx(&scratch, "script -F brstackoff"), " 0x1044/0x1080/P/-/-/7/CALL/-  0x5/0x1000/M/-/-/0//- \n");
    let by_function = "400088 work+0x4/leaf+0x0/P/-/-/7/CALL/- [unknown]/main+0x0/M/-/-/0//-";
    assert_eq!(rows(&perfx(&scratch, "script -F ip,brstacksym")), [by_function]);
    assert_contains(&perfx(&scratch, "script -F brstack,dso"), " 0x5 ([unknown])/0x400000 (/");
}

#[test]
fn a_raw_event_shows_its_memory_access() {
    let scratch = Scratch::default();
    let fields = SampleType::ADDR | SampleType::DATA_SRC | SampleType::WEIGHT_STRUCT | SampleType::DATA_PAGE_SIZE;
    let mut story = story_of(&scratch, Attr { kind: attr::kind::RAW, ..Story::attr(fields) });
    story.head.addr = 0xabc;
    let tail =
        Tail { data_src: 0x2_6810_0142, weight: 5 << 48 | 4 << 32 | 3, data_page_size: 2 << 20, ..Tail::default() };
    story.sample(&tail).save("perf.data");
    let expected =
        "abc 268100142 |OP LOAD|LVL L1 hit|SNP None|TLB L1 or L2 hit|LCK No|BLK N/A 3 4 5 400088 leaf+0x8 2M";
    assert_eq!(rows(&perfx(&scratch, "script -F -comm,-tid,-time,-period,-event,-dso")), [expected]);
    assert_contains(&perfx_stderr(&scratch, "script -F uregs", 1), "do not have UREGS attribute set");
}

#[test]
fn registers_cgroups_and_the_time_of_day_are_the_recording_hosts() {
    let scratch = Scratch::default();
    let attr = Attr { sample_regs_user: 1 << 32 | 1, ..Story::attr(SampleType::REGS_USER | SampleType::CGROUP) };
    let mut story = story_of(&scratch, attr);
    let tail = Tail { user_regs: Registers { abi: 2, values: [7, 0x10][..].into() }, cgroup: 9, ..Tail::default() };
    story.header.features.set(features::ARCH, &"aarch64".into());
    story.sideband(Sideband::Cgroup { id: 9, path: b"/jobs" }).sample(&tail).save("perf.data");
    assert_eq!(perfx(&scratch, "script -F misc,cgroup,uregs"), "U      /jobs ABI:2    x0:0x7    pc:0x10 \n");
    assert_eq!(
        rows(&perfx(&scratch, "script -F tid --show-cgroup-events"))[0],
        "100 PERF_RECORD_CGROUP cgroup: 9 /jobs"
    );
    assert_contains(&perfx_stderr(&scratch, "script -F tod", 1), "record with -k");

    let clock = ClockData { version: 1, clockid: 1, wall_ns: 86_400_000_000_000, clock_ns: 0 };
    story.header.features.set(features::CLOCK_DATA, &clock);
    story.save("perf.data");
    assert_eq!(stdout_of(perfx_command(&scratch, "script -F tod").env("TZ", "UTC0")), "1970-01-02 00:00:01.000003 \n");
}

#[test]
fn the_instruction_comes_from_the_program() {
    need!(cfg!(target_arch = "x86_64"), "an assembler for x86-64");
    let scratch = Scratch::default();
    scratch.write("loop.s", ".globl f\n.type f,@function\nf: nop\n1: jne 1b\n.size f,3\n");
    scratch.sh("cc -shared -nostdlib -Wl,-Ttext=0x1000 loop.s -o loop");
    let mut story = Story::new(&scratch, SampleType::empty());
    story
        .map(scratch.path("loop").to_str().unwrap(), 0x7000, 3, 0x1000)
        .samples(1, "0x7001")
        .samples(1, "0x5")
        .save("perf.data");
    assert_eq!(perfx(&scratch, "script -F insnlen,insn,disasm"), " ilen: 2 insn: 75 fe\t\tjne    1001 <f+0x1>\n\n");
}

#[test]
fn the_kernel_can_be_named_by_its_image() {
    const START: u64 = 0xffff_ffff_8100_0000;
    let scratch = Scratch::default();
    scratch.write("kernel.s", ".globl _text\n.type _text,%function\n_text: .skip 64\n.size _text,64\n");
    scratch.sh(&format!("cc -nostdlib -static -no-pie -Wl,-Ttext={START:#x},-e,_text kernel.s -o image"));
    let mut story = Story::new(&scratch, SampleType::empty());
    story.head.mode = CpuMode::Kernel;
    story.map("[kernel.kallsyms]_text", START, 64, START).samples(1, &format!("{START:#x}")).save("perf.data");
    assert_contains(&perfx(&scratch, "script -k image"), " _text+0x0 ([kernel.kallsyms])\n");
    assert_contains(&perfx(&scratch, "script -k image --show-kernel-path"), " _text+0x0 (image)\n");
}

#[test]
fn times_count_from_the_first_or_the_previous_line() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    story.samples(5, "0x1");
    // Enough for several chunks, with lines between that are left out.
    (0..3000).for_each(|_| _ = story.switch_to(1, 1).samples(1, "0x1").switch_to(100, 100).samples(1, "0x1"));
    story.save("perf.data");
    let since_first = Vec::from_iter((0..3000).map(|line| format!("0.{:06}:", 2 * line)));
    assert_eq!(rows(&perfx(&scratch, "script -F time --tid 1 --reltime")), since_first);
    let steps = [vec!["0.000000:"], vec!["0.000002:"; 2999]].concat();
    assert_eq!(rows(&perfx(&scratch, "script -F time --tid 1 --deltatime")), steps);
}

#[test]
fn each_event_can_have_a_file() {
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::empty());
    let other = story.add_event("cpu/loads/", Story::attr(SampleType::empty()));
    story.add_event("idle", Story::attr(SampleType::empty()));
    story.samples(2, "0x1").head.id = other;
    story.samples(1, "0x2").save("perf.data");
    assert_contains(&perfx(&scratch, "script -F ip --per-event-dump"), "perf.data.cpu-clock.dump (2 samples)");
    let lines = |event: &str| rows(&std::fs::read_to_string(scratch.path(&format!("perf.data.{event}.dump"))).unwrap());
    assert_eq!([lines("cpu-clock"), lines("cpu_loads_"), lines("idle")], [&["1", "1"][..], &["2"], &[]]);
}

#[test]
fn a_dump_has_the_bytes_and_fields_of_every_record() {
    let scratch = Scratch::default();
    story_of(&scratch, Story::attr(SampleType::CALLCHAIN)).samples(1, "main;work").end_round().save("perf.data");
    for command in ["script -D", "report -D"] {
        let text = perfx(&scratch, command);
        assert_eq!(text.matches(". ... raw event: size ").count(), 4);
        assert_contains(&text, "]: PERF_RECORD_COMM exec: prog:100/100\n");
        assert_contains(
            &text,
            "]: PERF_RECORD_SAMPLE(IP, 0x2): 100/100: 0x400048 period: 1000 addr: 0\n... FP chain: nr:3\n",
        );
        assert_contains(&text, "  prog....");
        assert_eq!(text.contains(" work+0x8 "), command == "script -D");
        assert_eq!(text.contains("Aggregated stats"), command == "report -D");
    }
}

#[test]
fn branch_records_that_list_calls_are_the_stack() {
    let scratch = Scratch::default();
    let attr = Attr {
        branch_sample_type: BranchSampleType::CALL_STACK,
        ..Story::attr(SampleType::CALLCHAIN | SampleType::BRANCH_STACK)
    };
    // The second call is at the first byte of its function, and the frame pointer leads nowhere.
    let (calls, chain) = ([0x40_0050, 0x40_0080, 0, 0x40_0000, 0x40_0040, 0], [context::USER, 0x40_0088, 0x666]);
    story_of(&scratch, attr)
        .sample(&Tail { callchain: chain[..].into(), branches: branches(&calls), ..Tail::default() })
        .save("perf.data");
    assert_eq!(rows(&perfx(&scratch, "script -F ip,sym")), ["400088 leaf", "400050 work", "400000 main"]);
    assert_contains(&perfx(&scratch, "report --stdio --no-children -g folded,caller"), "main;work;leaf");
}

#[test]
fn deferred_frames_join_their_samples_however_late_they_come() {
    let scratch = Scratch::default();
    let usual = Story::attr(SampleType::CALLCHAIN);
    let mut story = story_of(&scratch, Attr { flags: usual.flags | AttrFlags::DEFER_CALLCHAIN, ..usual });
    let in_kernel = |story: &mut Story, cookie| {
        story.head.mode = CpuMode::Kernel;
        story.sample(&Tail {
            callchain: [context::KERNEL, 0xf0, context::USER_DEFERRED, cookie][..].into(),
            ..Tail::default()
        });
        story.head.mode = CpuMode::User;
    };
    in_kernel(&mut story, 0xc1);
    story.switch_to(7, 7);
    (0..12).for_each(|_| _ = story.samples(10_000, "0x1").end_round());
    story
        .switch_to(100, 100)
        .sideband(Sideband::DeferredChain { cookie: 0xc1, chain: [0x40_0048, 0x40_0008][..].into() });
    in_kernel(&mut story, 0xc2);
    story.save("perf.data");
    let script = |options: &str| rows(&perfx(&scratch, &format!("script -F ip,sym --tid 100 {options}")));
    assert_eq!(script(""), ["f0 [unknown]", "400048 work", "400008 main", "f0 [unknown]", "0 [truncated]"]);
    assert_eq!(
        script("--no-merge-callchains")[..4],
        ["f0 [unknown]", "c1 (cookie)", "DEFERRED CALLCHAIN [cookie: c1]", "400048 work"]
    );
    assert_contains(&perfx(&scratch, "report --stdio --tid 100 -g none"), "[.] main");
}

#[test]
fn interpreters_are_refused_with_a_pointer_to_export() {
    let scratch = Scratch::default();
    for option in ["-s a.py", "-g python", "-l"] {
        assert_contains(&perfx_stderr(&scratch, &format!("script {option}"), 1), "use `export`");
    }
}
