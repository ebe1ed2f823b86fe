//! `annotate` on recordings whose every number is known. Their x86-64 code is never run.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::time::{Duration, SystemTime};

use perfx_binary::{ElfAddress, ElfFile, Locator, Settings};
use perfx_data::sideband::{FileIdentity, Mmap, PROT_EXEC, Sideband};
use perfx_data::{CpuMode, EventId, Group, Reader, SampleType};
use perfx_profile::query::{Annotator, Filter, Scope, Subjects, Wording};
use perfx_profile::{Detail, Lookup, Needs, Profile, Session};
use perfx_testkit::{Scratch, Story, need_programs, stdout_of};

use crate::{assert_contains, perfx, perfx_command, perfx_stderr, rows};

const GCC: &str = "x86_64-linux-gnu-gcc";

/// Where programs are loaded. Their code is at 0x1000 in the file.
const BASE: u64 = 0x5500_0000_0000;

const SOURCE: &str = "long total;

// Spins. \u{e9}
void spin(long n) {
\tdo total += n;
\twhile (--n);
\thelper();
}
";

/// `spin` is at 0x1000, its loop at 0x1003, `helper` at 0x1015 and `idle` at 0x1017.
const CODE: &str = r#"
    .file 1 "prog.c"
    .file 2 "inline.h"
    .type spin, @function; .type helper, @function; .type idle, @function; .type total, @object
spin:
    .loc 1 4; mov %rdi, %rax
1:  .loc 1 5; add %rax, total(%rip)
    .loc 2 2; dec %rax
    .loc 1 6; jne 1b
    .loc 1 7; call helper
    ret
    .size spin, . - spin
helper: nop; ret
    .size helper, 2
idle: ret
    .size idle, 1
    .data
total: .quad 0
    .size total, 8
"#;

fn link(scratch: &Scratch, code: &str, options: &str) {
    scratch.write("prog.s", code);
    scratch.sh(&format!("{GCC} -shared -nostdlib -Wl,--build-id,-Ttext=0x1000,-Tdata=0x4000 prog.s -o prog {options}"));
}

fn story_of(scratch: &Scratch) -> Story<'_> {
    let mut story = Story::new(scratch, SampleType::CPU);
    story.name("prog", true).map(scratch.path("prog").to_str().unwrap(), BASE + 0x1000, 0x1000, 0x1000);
    story
}

fn hit(story: &mut Story, count: usize, address: u64, period: u64) {
    story.head.period = period;
    story.samples(count, &format!("{:#x}", BASE.wrapping_add(address)));
}

/// `spin` has 4 of 5 samples and 1000 of 2000 events.
fn spinning(scratch: &Scratch) -> Story<'_> {
    scratch.write("prog.c", SOURCE);
    scratch.write("inline.h", "// Counts down.\nn -= 1;\n");
    link(scratch, CODE, "");
    let mut story = story_of(scratch);
    hit(&mut story, 3, 0x1003, 200);
    story.head.cpu = 1;
    hit(&mut story, 1, 0x100d, 400);
    hit(&mut story, 1, 0x1015, 1000);
    story.save("perf.data");
    story
}

fn annotate(scratch: &Scratch, options: &str) -> Vec<String> {
    rows(&perfx(scratch, &format!("annotate {options}")))
}

#[track_caller]
fn assert_rows(rows: &[String], expected: &[&str]) {
    assert_contains(&format!("\n{}\n", rows.join("\n")), &format!("\n{}\n", expected.join("\n")));
}

#[test]
fn both_layouts_are_perfs_with_true_lines() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    spinning(&scratch);
    let full = perfx(&scratch, "annotate --stdio spin");
    assert_contains(
        &full,
        " Percent |\tSource code & Disassembly of prog for cpu-clock (4 samples, percent: local period)\n-",
    );
    let body = "/prog.c:
         : 3    // Spins. \u{e9}
         : 4    void spin(long n) {
    0.00 :   1000:   mov    %rdi,%rax
         : 5    do total += n;
   60.00 :   1003:   add    %rax,0x2ff6(%rip)        # 4000 <total>
         : inline.h:2 n -= 1;
    0.00 :   100a:   dec    %rax
         : 6    while (--n);
   40.00 :   100d:   jne    1003 <spin+0x3>
         : 7    helper();
    0.00 :   100f:   call   1015 <helper>
    0.00 :   1014:   ret
";
    assert!(full.ends_with(body), "{full}");
    assert_eq!(perfx(&scratch, "annotate --stdio --objdump x86_64-linux-gnu-objdump -s 0x100a"), full);

    let short = perfx(&scratch, "annotate --stdio2 --no-source spin");
    assert_contains(
        &short,
        "Samples: 4  of event 'cpu-clock', Event count (approx.): 1000, [percent: local period]\nspin() /",
    );
    let body = "
               mov    %rdi,%rax
  60.00   3:   add    %rax,total
               dec    %rax
  40.00      ↑ jne    3
             → call   helper
             ← ret
";
    assert!(short.ends_with(body), "{short}");
}

#[test]
fn every_kind_of_figure_is_right() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    spinning(&scratch);
    for (options, figure, summary) in [
        ("--percent-type local-period", "40.00", ["60.00 prog.c:5", "40.00 prog.c:6"]),
        ("--percent-type local-hits", "25.00", ["75.00 prog.c:5", "25.00 prog.c:6"]),
        ("--percent-type global-period", "20.00", ["30.00 prog.c:5", "20.00 prog.c:6"]),
        ("--percent-type global-hits", "20.00", ["60.00 prog.c:5", "20.00 prog.c:6"]),
        ("-n", "1", ["60.00 prog.c:5", "40.00 prog.c:6"]),
        ("--show-total-period", "400", ["60.00 prog.c:5", "40.00 prog.c:6"]),
    ] {
        let shown = annotate(&scratch, &format!("--stdio -l --no-source {options} spin"));
        assert_rows(&shown, &summary);
        assert_rows(&shown, &[&format!("{figure} : 100d: jne 1003 <spin+0x3> // prog.c:6")]);
    }
    assert_rows(&annotate(&scratch, "--stdio -C 1 spin"), &["100.00 : 100d: jne 1003 <spin+0x3>"]);
    assert!(!perfx(&scratch, "annotate --stdio -C 1 --percent-limit 50").contains("<spin>"));
}

#[test]
fn a_group_has_a_column_for_each_event() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    let mut story = spinning(&scratch);
    story.head.id = story.add_event("faults", Story::attr(SampleType::CPU));
    story.add_event("never", Story::attr(SampleType::CPU));
    hit(&mut story, 2, 0x1017, 1);
    story.save("apart.data");
    story.header.groups.push(Group { name: Group::UNNAMED.into(), leader: 0, members: 3 });
    story.save("perf.data");
    for options in ["", "--group -i apart.data"] {
        let shown = annotate(&scratch, &format!("--stdio {options}"));
        assert_rows(&shown, &["100.00 0.00 0.00 : 1015: nop"]);
        assert_rows(&shown, &["0.00 100.00 0.00 : 1017: ret"]);
    }
    assert_rows(&annotate(&scratch, "--stdio -n --skip-empty idle"), &["0 2 : 1017: ret"]);
    assert_rows(&annotate(&scratch, "--stdio -i apart.data idle"), &["100.00 : 1017: ret"]);
}

#[test]
fn options_and_settings_change_the_wording() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    spinning(&scratch);
    assert_rows(&annotate(&scratch, "--stdio --asm-raw -M intel spin"), &["0.00 : 1000: 48 89 f8 mov rax,rdi"]);
    let colored = perfx(&scratch, "annotate --stdio2 --stdio-color always spin");
    assert_contains(&colored, "\x1b[1madd\x1b[m    \x1b[36m%rax\x1b[m,\x1b[33mtotal\x1b[m\n");
    let settings =
        "hide_src_code=true\nshow_nr_samples=true\ndisassembler_style=intel\nuse_offset=false\nshow_nr_jumps=true";
    scratch.write(".perfconfig", format!("[annotate]\n{settings}\n"));
    assert_rows(&annotate(&scratch, "--stdio2 spin"), &["mov rax,rdi", "3 1 1003: add QWORD PTR [total],rax"]);
    assert_rows(&annotate(&scratch, "--stdio2 --source spin"), &["5 do total += n;"]);
}

#[test]
fn any_path_and_text_of_a_source_works() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    spinning(&scratch);
    let latin_1 = Vec::from_iter(SOURCE.replace('\n', "\r\n").chars().map(|character| character as u8));
    scratch.write("a b/it's: \"$x\".c", latin_1);
    link(&scratch, &CODE.replace("prog.c", r#"a b/it's: \"$x\".c"#), "");
    story_of(&scratch).samples(1, &format!("{:#x}", BASE + 0x1003)).save("perf.data");
    let shown = perfx(&scratch, "annotate --stdio -l");
    assert_contains(&shown, "  100.00 it's: \"$x\".c:5\n");
    assert_contains(&shown, ": 3    // Spins. \u{e9}\n");
}

#[test]
fn a_source_that_moved_or_changed_is_reported() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    spinning(&scratch);
    assert_eq!(perfx_stderr(&scratch, "annotate --stdio", 0), "");
    let source = File::options().write(true).open(scratch.path("prog.c")).unwrap();
    source.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    assert_contains(&perfx_stderr(&scratch, "annotate --stdio", 0), "prog.c is newer than the program");

    scratch.sh("mkdir moved; mv prog.c moved");
    assert_contains(&perfx_stderr(&scratch, "annotate --stdio", 0), "prog.c was not found");
    assert_rows(&annotate(&scratch, "--stdio spin"), &[": prog.c:4", "0.00 : 1000: mov %rdi,%rax"]);
    let found = format!("--stdio --prefix moved --prefix-strip {}", scratch.root().components().count() - 1);
    assert_rows(&annotate(&scratch, &found), &[": 5 do total += n;"]);
    assert_eq!(perfx_stderr(&scratch, &format!("annotate {found}"), 0), "");
    assert_contains(&perfx_stderr(&scratch, "annotate --prefix-strip 1", 1), "needs --prefix");
}

#[test]
fn a_digest_tells_for_sure_whether_a_source_changed() {
    need_programs!("clang");
    let scratch = Scratch::default();
    scratch.write("prog.c", "void f(void) {}\n");
    scratch.sh("clang -gdwarf-5 -shared -nostdlib -Wl,-Ttext=0x1000,-z,max-page-size=0x1000 prog.c -o prog");
    story_of(&scratch).samples(1, &format!("{:#x}", BASE + 0x1000)).save("perf.data");
    scratch.sh("touch -d tomorrow prog.c");
    assert_eq!(perfx_stderr(&scratch, "annotate --stdio f", 0), "");
    scratch.sh("echo 'int other;' > prog.c; touch -d yesterday prog.c");
    assert_contains(&perfx(&scratch, "annotate --stdio f"), "prog.c has changed since the build");
}

#[test]
fn code_without_symbols_is_shown_by_function_or_around_its_samples() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    let code = ".cfi_startproc; nop; ret; .cfi_endproc; .rept 200; mov $0xe8e8e8e8, %eax; .endr";
    link(&scratch, code, "-s");
    let mut story = story_of(&scratch);
    [0x1001, 0x1007, 0x1011, 0x1011, 0x1011, 0x11f6].into_iter().for_each(|at| hit(&mut story, 1, at, 1));
    story.save("perf.data");
    assert_rows(&annotate(&scratch, "--stdio sub_1000"), &["0.00 : 1000: nop", "100.00 : 1001: ret"]);
    let near = annotate(&scratch, "--stdio 0x1011");
    assert_rows(&near, &[": 0000000000001007 <0x0000000000001007>:", "0.00 : 1002: mov $0xe8e8e8e8,%eax"]);
    assert_rows(&near, &["25.00 : 1007: mov $0xe8e8e8e8,%eax", "0.00 : 100c: mov $0xe8e8e8e8,%eax"]);
    let far = annotate(&scratch, "--stdio 0x11f6");
    assert!(far.len() > 20 && far[4..].iter().all(|row| row.ends_with("mov $0xe8e8e8e8,%eax")), "{far:#?}");
}

#[test]
fn what_cannot_be_shown_says_why() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    let mut story = spinning(&scratch);
    story.map("/gone/lib.so", 0x7000, 0x1000, 0).samples(4, "0x7010").samples(1, "0x7800").save("perf.data");
    let notes = perfx_stderr(&scratch, "annotate --stdio", 0);
    assert_contains(&notes, "note: skipped 50.0% of the samples: /gone/lib.so: not found");
    assert_eq!(notes.lines().count(), 1);
    for (options, why) in [
        ("-d lib.so", "nothing can be annotated: /gone/lib.so: not found"),
        ("0x10", "cannot annotate `0x10`: /gone/lib.so: not found"),
        ("-d porg", "no sample is in porg"),
        ("spim", "did you mean `spin`?"),
        ("lp", "did you mean `helper`?"),
        ("idle", "`idle` of prog has no samples"),
        ("whatever", "has no names here: /gone/lib.so"),
        ("spin --objdump /gone/objdump", "/gone/objdump failed"),
        ("--percent-limit 99", "reaches --percent-limit"),
    ] {
        assert_contains(&perfx_stderr(&scratch, &format!("annotate --stdio {options}"), 1), why);
    }
}

#[test]
fn arm64_is_read_on_any_host() {
    need_programs!("aarch64-linux-gnu-gcc");
    let scratch = Scratch::default();
    scratch.write("a.s", ".type f, %function\nf: ldr x1, [x0, #16]\ncbnz x1, f\nret\n.size f, 12\n");
    scratch.sh("aarch64-linux-gnu-gcc -shared -nostdlib -Wl,-Ttext=0x1000,-z,max-page-size=0x1000 a.s -o prog");
    story_of(&scratch).samples(1, &format!("{:#x}", BASE + 0x1004)).save("perf.data");
    let shown = rows(&stdout_of(perfx_command(&scratch, "annotate --stdio f").env("PATH", "")));
    assert_rows(&shown, &["0.00 : 1000: ldr x1, [x0, #16]", "100.00 : 1004: cbnz x1, 1000 <f>"]);
}

#[test]
fn other_architectures_go_through_objdump() {
    need_programs!("clang", "ld.lld", "llvm-objdump");
    let scratch = Scratch::default();
    scratch.write("a.s", ".type f, @function\nf: addi a0, a0, -1\nbnez a0, f\nret\n.size f, . - f\n");
    scratch.sh("clang --target=riscv64 -march=rv64g -mno-relax -c a.s; ld.lld -shared -Ttext=0x1000 a.o -o prog");
    story_of(&scratch).samples(1, &format!("{:#x}", BASE + 0x1004)).save("perf.data");
    let shown = annotate(&scratch, "--stdio2 --objdump llvm-objdump f");
    assert_rows(&shown, &["0: addi a0, a0, -1", "100.00 ↑ bnez a0, 0", "← ret"]);
}

#[test]
fn a_module_comes_from_its_file() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    scratch.write("m.c", "int first(void) { return 1; }\nint second(void) { return 2; }\n");
    scratch.sh(&format!("{GCC} -g -O1 -fcf-protection=none -c m.c -o m.ko"));
    let mut story = Story::new(&scratch, SampleType::empty());
    story.switch_to(-1, 0).head.mode = CpuMode::Kernel;
    story.map("/m.ko", 0xffff_ffff_c000_0000, 0x1000, 0).switch_to(100, 100);
    story.samples(1, "0xffffffffc0000006").save("perf.data");
    let shown = perfx(&scratch, "annotate --stdio --symfs . second");
    assert_contains(&shown, ": 2    int second(void) { return 2; }\n  100.00 :");
    assert_contains(&shown, "mov    $0x2,%eax");
}

#[test]
fn generated_code_comes_from_a_jitdump() {
    let scratch = Scratch::default();
    let longs = |values: &[u64]| Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    let record = |kind: u64, body: Vec<u8>| [longs(&[kind | (16 + body.len() as u64) << 32, 1]), body].concat();
    let source = scratch.write("app.js", "function hot() {\n  while (--n);\n}\n");
    // V8 marks its dumps, and puts each line 64 bytes late.
    for (mark, line_address) in [(0, 0x7000), (0xdead_beef, 0x7040)] {
        let dump = [
            longs(&[0x1_4a69_5444, 62 << 32 | 40, 100 << 32 | mark, 1, 0]),
            record(2, [&longs(&[0x7000, 1, line_address, 2]), source.to_str().unwrap().as_bytes(), b"\0"].concat()),
            record(0, [&longs(&[100 << 32 | 100, 0x7000, 0x7000, 5, 1])[..], b"JS:hot\0\xff\xc8\x75\xfc\xc3"].concat()),
        ];
        let path = scratch.write("jit-100.dump", dump.concat());
        let mut story = Story::new(&scratch, SampleType::empty());
        story.map(path.to_str().unwrap(), 0x1000, 0x1000, 0).map("//anon", 0x7000, 0x1000, 0);
        story.samples(1, "0x7002").save("perf.data");
        let expected = [": 2 while (--n);", "0.00 : 7000: dec %eax", "100.00 : 7002: jne 7000 <JS:hot>"];
        assert_rows(&annotate(&scratch, "--stdio JS:hot"), &expected);
    }
}

const KERNEL: u64 = 0xffff_ffff_8100_0000;
const KERNEL_ID: [u8; 20] = [0x11; 20];

/// A kernel that was linked at [`KERNEL`], and a recording of it at `loaded`.
fn kernel(scratch: &Scratch, loaded: u64) {
    scratch.write(
        "k.s",
        "_text: ret\n.type schedule, @function\nschedule: pause\njmp schedule\n.size schedule, 4\n.skip 64",
    );
    let options = format!("--build-id=0x{},-e,0,-Ttext={KERNEL:#x}", "11".repeat(20));
    scratch.sh(&format!("{GCC} -nostdlib -static -Wl,{options} k.s -o kernel"));
    let (mode, path, identity) = (CpuMode::Kernel, b"[kernel.kallsyms]_text", FileIdentity::BuildId(&KERNEL_ID));
    let (start, offset, protection) = (loaded, loaded, PROT_EXEC);
    let mut story = Story::new(scratch, SampleType::empty());
    story.head.mode = mode;
    story.sideband(Sideband::Mmap(Mmap {
        mode,
        pid: -1,
        tid: 0,
        start,
        length: 0x1000,
        offset,
        protection,
        path,
        identity,
        ..Mmap::default()
    }));
    story.samples(1, &format!("{:#x}", loaded + 3)).save("perf.data");
}

#[test]
fn the_kernel_comes_from_vmlinux() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    kernel(&scratch, KERNEL + 0x20_0000);
    let expected = "100.00 : ffffffff81000003: jmp ffffffff81000001 <schedule>";
    assert_rows(&annotate(&scratch, "--stdio -k kernel schedule"), &[expected]);
    for options in ["", "schedule"] {
        assert_contains(&perfx_stderr(&scratch, &format!("annotate --stdio {options}"), 1), "--vmlinux");
    }
    scratch.sh("mv kernel vmlinux");
    assert_rows(&annotate(&scratch, "--stdio"), &[expected]);
}

/// Folds the scratch folder's recording as a screen would, with that folder as the system's root.
fn with_scope(scratch: &Scratch, test: impl FnOnce(&Scope, &Subjects)) {
    let locator = Locator::new(Settings { system_root: scratch.root().into(), ..Settings::default() });
    let detail = Detail { symbols: true, code_only: true, ..Detail::default() };
    let session =
        Session::new(Reader::open(&scratch.path("perf.data")).unwrap(), Lookup { locator, written: None, detail });
    let profile: Profile = session.fold(Needs { addresses: true, ..Needs::default() }).unwrap();
    let scope = Scope { profile: &profile, names: &profile.resolve(detail), wording: Wording::default() };
    test(&scope, &Subjects::new(&scope, &Filter::default(), &[EventId(0)]));
}

#[test]
fn the_running_kernel_comes_from_kcore() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    kernel(&scratch, KERNEL);
    scratch.write(
        "sys/kernel/notes",
        ElfFile::open(&scratch.path("kernel")).unwrap().section(".note.gnu.build-id").unwrap(),
    );
    scratch.write(
        "proc/kallsyms",
        format!("{KERNEL:x} T _text\n{:x} T schedule\n{:x} T _etext\n", KERNEL + 1, KERNEL + 5),
    );
    scratch.sh("mv kernel proc/kcore");
    with_scope(&scratch, |scope, subjects| {
        let annotation = Annotator::default().annotate(scope, subjects.sorted()).remove(0).unwrap();
        assert_eq!(annotation.listing.text(&annotation.instructions()[0]), "pause");
        assert_eq!((&*annotation.subject.function.name, annotation.hottest()), ("schedule", vec![1]));
    });
}

#[test]
fn a_screen_can_follow_jumps_and_calls() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    spinning(&scratch);
    with_scope(&scratch, |scope, subjects| {
        let subject = subjects.of(scope.names.functions().iter().find(|function| &*function.name == "spin").unwrap());
        let spin = Annotator::default().annotate(scope, &[subject]).remove(0).unwrap();
        assert_eq!((spin.hottest(), spin.facts[3].jump, spin.facts[1].jumps_here), (vec![1, 3], Some(1), 1));
        assert_eq!(spin.subject.virtual_address(ElfAddress(0x1003)), Some(BASE + 0x1003));
        let (callee, entry) = subjects.target_of(scope, &spin, 4).unwrap();
        assert_eq!((&*callee.function.name, callee.costs[0].period, entry), ("helper", 1000, ElfAddress(0x1015)));
        assert!(subjects.target_of(scope, &spin, 0).is_none());
    });
}

#[test]
fn a_call_through_the_got_is_named_and_followed() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    let code = "f: call *g@GOTPCREL(%rip); jmp *puts@GOTPCREL(%rip); .size f, 12; g: ret; .size g, 1";
    for packing in ["", "-Wl,-z,pack-relative-relocs"] {
        let options = format!("-Wa,-mrelax-relocations=no {packing}");
        link(&scratch, &format!(".type f, @function; .type g, @function; {code}"), &options);
        story_of(&scratch).samples(1, &format!("{:#x}", BASE + 0x1000)).save("perf.data");
        assert_rows(&annotate(&scratch, "--stdio2 f"), &["100.00 → call *g", "→ jmp *puts"]);
        with_scope(&scratch, |scope, subjects| {
            let f = Annotator::default().annotate(scope, subjects.sorted()).remove(0).unwrap();
            let followed = [0, 1].map(|index| subjects.target_of(scope, &f, index).map(|(_, entry)| entry));
            assert_eq!(followed, [Some(ElfAddress(0x100c)), None]);
        });
    }
}

#[test]
fn a_missing_source_is_fetched_from_debuginfod() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    spinning(&scratch);
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in server.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let is_known = String::from_iter(head).contains("prog.c HTTP");
            let (status, body) = if is_known { ("200 OK", SOURCE) } else { ("404 Not Found", "") };
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    scratch.sh("rm prog.c");
    let shown =
        stdout_of(perfx_command(&scratch, "annotate --stdio spin").env("DEBUGINFOD_URLS", url).env("NO_PROXY", "*"));
    assert_contains(&shown, ": 5    do total += n;");
}

#[test]
fn a_named_function_is_found_in_every_file_and_keeps_its_share_of_all_samples() {
    need_programs!(GCC);
    let scratch = Scratch::default();
    link(
        &scratch,
        &CODE.replace(
            "    .data",
            "    .skip 0x2000\n    .type far, @function\nfar: nop; ret\n    .size far, 2\n    .data",
        ),
        "",
    );
    std::fs::copy(scratch.path("prog"), scratch.path("twin")).unwrap();
    let mut story = Story::new(&scratch, SampleType::empty());
    for (name, start) in [("prog", 0x1000), ("twin", 0x11000)] {
        story.map(scratch.path(name).to_str().unwrap(), BASE + start, 0x3000, 0x1000);
    }
    for (count, address) in [(1, 0x3018), (1, 0x1003), (2, 0x3019), (3, 0x13018), (2, 0x11003), (1, 0x1003)] {
        hit(&mut story, count, address, 1);
    }
    story.save("perf.data");
    let lines = rows(&perfx(&scratch, "annotate --stdio --no-source --percent-type global-hits spin"));
    assert_eq!(lines.iter().filter(|line| line.starts_with("20.00 : 1003:")).count(), 2, "{lines:#?}");
}
