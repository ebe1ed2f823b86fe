//! Writes the first inputs of each fuzz target. It needs the compilers that the tests need, and takes perfx's path.

use std::fs;
use std::io::Read;

use perfx_data::sample::{Branches, Tail};
use perfx_data::{CpuMode, SampleType};
use perfx_fuzz::{COMMANDS, SEPARATOR, corpus, symfs};
use perfx_testkit::{Scratch, Story};

const KALLSYMS: &str = "ffffffff81000000 T _text\nffffffff81000040 t work\nffffffff81000040 W alias\n\
    ffffffff81000100 T _etext\nffffffff82000000 D table\nffffffffc0000000 t start\t[extra]\nffffffffc0000080 b count\t[extra]\n";

/// A table of Go's with one function: its header, a name, two rows and a description.
const GO_TABLE: &str = ".section .gopclntab,\"a\"\n.quad 0x08010000fffffff1, 1, 0, 0x800, 72, 0, 0, 0, 80\n\
    .asciz \"main.go\"\n.long 0, 16, 0x400, 0, 0, 0\n.fill 40, 1, 1\n";

/// Builds `program`, and perhaps a `second` file that it leads to.
const BUILDS: [&str; 15] = [
    "g++ $SMALL -g",
    "g++ $SMALL -gdwarf-4 -fdebug-types-section -fcf-protection -Wl,-z,now",
    "g++ $SMALL -g -O0 -fno-asynchronous-unwind-tables",
    "g++ $SMALL -g -gz",
    "g++ $SMALL -g -m32",
    "g++ $SMALL -g -c",
    "g++ $SMALL -g -c && xz -C none program && mv program.xz program",
    "g++ $SMALL -s",
    "g++ $SMALL -s go.s",
    "clang++ $SMALL -g -flto -fuse-ld=lld",
    "aarch64-linux-gnu-g++ $SMALL -g -mbranch-protection=standard",
    "g++ $SMALL -g -gsplit-dwarf && mv *.dwo second && g++ $SMALL -g -gsplit-dwarf -dumpbase program",
    "clang++ $SMALL -g -gsplit-dwarf -fdebug-types-section && llvm-dwp -e program -o second",
    "g++ $SMALL -g && cp program other && dwz -m program.debug program other && mv program.debug second",
    "g++ $SMALL && objcopy --only-keep-debug program mini && xz -fC none mini && strip program &&
     objcopy --add-section .gnu_debugdata=mini.xz program",
];

const RECORDINGS: [&str; 8] = [
    "-F 300 -g -k monotonic --sample-cpu",
    "-F 300 --call-graph dwarf,512 --no-buildid-mmap",
    "-F 300 -e {cpu-clock,task-clock}:S -s --switch-events --latency",
    "-e page-faults -c 40 -d -W --namespaces --all-cgroups -I --data-page-size",
    "-e sched:sched_switch -e sched:sched_process_exec -c 1 -g",
    "-e sched:sched_switch -e sched:sched_stat_runtime -g",
    "-F 300 --off-cpu -g",
    "-F 300 -g -z",
];

struct Seeds {
    scratch: Scratch,
    perfx: String,
    count: usize,
}

fn main() {
    let perfx = fs::canonicalize(std::env::args().nth(1).expect("the path of perfx")).expect("an existing perfx");
    let mut seeds = Seeds { scratch: Scratch::default(), perfx: perfx.display().to_string(), count: 0 };
    seeds.scratch.write("program.cc", include_str!("seeds/program.cc"));
    seeds.scratch.write("go.s", GO_TABLE);
    seeds.programs();
    seeds.recordings();
    seeds.archives();
    seeds.lists();
    let (fields, formats) = include_str!("seeds/tracepoints.txt").split_once("\n\n").expect("fields and formats");
    let sample = Vec::from_iter([0, 4, 0, 32].into_iter().rev().cycle().take(32).chain(*b"0x1015 : \"text\"\n"));
    for format in formats.lines() {
        seeds.add("tracepoints", [format!("{fields}\nprint fmt: {format}\n").as_bytes(), SEPARATOR, &sample].concat());
    }
    include_str!("seeds/names.txt").lines().for_each(|name| seeds.add("names", name));
    include_str!("seeds/text.txt").lines().for_each(|line| seeds.add("text", line.replace("\\n", "\n")));
}

impl Seeds {
    fn add(&mut self, target: &str, bytes: impl AsRef<[u8]>) {
        let folder = corpus().join(format!("fuzz_{target}"));
        self.count += 1;
        fs::create_dir_all(&folder).expect("a writable folder");
        fs::write(folder.join(format!("seed-{}", self.count)), bytes).expect("a writable file");
    }

    /// What a script leaves in a file. One that fails, for want of a tool or a right, only costs its seed.
    fn made(&self, script: &str, file: &str) -> Option<Vec<u8>> {
        let mut command = self.scratch.command("sh");
        let small = "-O2 -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16,--build-id";
        command.env("SMALL", format!("{small} program.cc -o program")).env("PERFX", &self.perfx);
        let output = command.args(["-ec", script]).output().expect("a shell");
        if !output.status.success() {
            eprintln!("no seed from `{script}`: {}", String::from_utf8_lossy(&output.stderr));
        }
        fs::read(self.scratch.path(file)).ok().filter(|_| output.status.success())
    }

    fn programs(&mut self) {
        for build in BUILDS {
            let Some(program) = self.made(&format!("rm -f second *.dwo; {build}"), "program") else { continue };
            let second = fs::read(self.scratch.path("second")).map(|second| [SEPARATOR, &second].concat());
            let input = [program, second.unwrap_or_default()].concat();
            ["elf", "dwarf"].into_iter().for_each(|target| self.add(target, &input));
        }
    }

    fn recordings(&mut self) {
        let (root, home) = (symfs(), self.scratch.root().display().to_string());
        let copy = format!("{}{home}", root.display());
        self.scratch
            .sh(&format!("g++ -g -O2 -DMAIN program.cc -o work; mkdir -p '{copy}'; cp work program.cc '{copy}'"));
        let pmu = root.join("sys/bus/event_source/devices/cpu");
        let described = [("type", "4"), ("format/event", "config:0-7,32-35"), ("events/loads", "event=0x1,period=3")];
        let files = described.map(|(name, text)| (pmu.join(name), text));
        for (path, text) in files.into_iter().chain([(root.join("kallsyms"), KALLSYMS)]) {
            fs::create_dir_all(path.parent().expect("a folder")).and_then(|()| fs::write(path, text)).expect("a file");
        }
        let mut all = vec![self.story()];
        for options in RECORDINGS {
            for output in ["-o perf.data", "-o - >perf.data"] {
                all.extend(self.made(&format!("$PERFX record {options} {output} ./work"), "perf.data"));
            }
        }
        fs::write(root.join("perf.data"), all.get(1).unwrap_or(&all[0])).expect("a writable file");
        for recording in all {
            self.add("reader", &recording);
            (0..COMMANDS.len() as u8).for_each(|command| self.add("commands", [&recording[..], &[command]].concat()));
        }
    }

    /// What a machine without counters cannot record.
    fn story(&self) -> Vec<u8> {
        let more = SampleType::CALLCHAIN | SampleType::BRANCH_STACK | SampleType::ADDR | SampleType::DATA_SRC;
        let mut story = Story::new(&self.scratch, more | SampleType::WEIGHT | SampleType::CPU);
        story.name("story", true).map(&self.scratch.path("work").to_string_lossy(), 0x1000, 0x2000, 0x1000);
        story.samples(2, "0x1100;0x1180").fork(101, 101).samples(1, "0x1100;0x11c0").end_round();
        story
            .sample(&Tail {
                branches: Branches {
                    entries: [0x1180, 0x1100, 2, 0x11c0, 0x1170, 0x31][..].into(),
                    ..Branches::default()
                },
                ..Tail::default()
            })
            .exit();
        story.head.mode = CpuMode::Kernel;
        story.switch_to(-1, 0).map("[kernel.kallsyms]_text", 0xffff_ffff_8100_0000, 0x1000, 0xffff_ffff_8100_0000);
        story.switch_to(100, 100).samples(1, "0xffffffff81000048").save("story");
        fs::read(self.scratch.path("story")).expect("the story")
    }

    fn archives(&mut self) {
        let script =
            "$PERFX record -F 300 --all-user ./work; $PERFX archive; mkdir cache; tar xf perf.data.tar.bz2 -C cache
            find cache -type f -exec truncate -s 600 {} +; tar cjf small -b1 -C cache .";
        let Some(packed) = self.made(script, "small") else { return };
        let mut inner = Vec::new();
        bzip2::bufread::BzDecoder::new(&packed[..]).read_to_end(&mut inner).expect("what tar wrote");
        let outer = self.made("truncate -s 100 perf.data; tar cf outer -b1 --format=pax perf.data", "outer");
        self.add("archive", [&outer.unwrap_or_default(), SEPARATOR, &inner].concat());
        self.add("archive", inner);
        self.add("archive", packed);
    }

    fn lists(&mut self) {
        let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        let record =
            |kind: u64, body: Vec<u8>| [words(&[kind | (16 + body.len() as u64) << 32, 5 + kind]), body].concat();
        let lines =
            record(2, [&words(&[0x1000, 2, 0x1000, 3]), &b"a.js\0"[..], &words(&[0x1002, 4]), b"\xff\0"].concat());
        let load = record(0, [&words(&[1, 0x1000, 0x1000, 4, 9]), &b"work\0\x55\x90\x5d\xc3"[..]].concat());
        let moved = record(1, words(&[1, 0x2000, 0x1000, 0x2000, 4, 9]));
        for machine in [62, 183] {
            let header = words(&[0x1_4a69_5444, 40 | machine << 32, 0, 1, 0]);
            self.add("lists", [&header[..], &lines, &load, &moved].concat());
        }
        self.add("lists", KALLSYMS);
        self.add("lists", "1000 40 first\r\n0x1020 0x100 LazyCompile:*second a.js:1\n");
    }
}
