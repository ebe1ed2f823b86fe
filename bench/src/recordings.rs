//! The recordings of real programs that the benchmarks read.
//!
//! perf makes them, so that neither tool reads a file of perfx's choosing. Each is made when it is first needed, and
//! gets its name only when it is whole. The programs that were built for it stay in the folder `work`, since their
//! symbols are read later.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use perfx_dist::cargo::rustc_prints;
use perfx_dist::output_of;

use crate::made_up;
use crate::measure::{complaint, isolated};

const RIPGREP: &str = "ripgrep@15.2.0";

/// What is recorded. Each has its amount of work at full length.
#[derive(Clone, Copy)]
pub enum Workload {
    /// So many Python processes parse their standard library for so many seconds.
    Python(u32, u32),
    /// ripgrep, with frame pointers and full debug information, searches the system's headers for so many seconds.
    Ripgrep(u32),
    /// rustc optimises generic code for so many seconds at most.
    Rustc(u32),
    /// javac compiles so many classes, three times.
    Javac(u32),
    /// gcc builds so many small programs.
    Gcc(u32),
    /// The system's files are listed so many times.
    Listing(u32),
    /// Two clangs optimise a C++ file over and over, for so many seconds.
    Clang(u32),
    /// A Go program checks the types of its standard library for so many seconds.
    Go(u32),
    /// Node parses, sorts and prints for so many seconds.
    Node(u32),
}

/// Each recording's name, the options of `record`, and its workload.
const RECORDINGS: [(&str, &str, Workload); 15] = [
    ("tiny", "-e cpu-clock", Workload::Python(1, 1)),
    ("flat", "-e cpu-clock -F 25000", Workload::Python(2, 40)),
    ("group", "-e {cpu-clock,page-faults} -F 10000", Workload::Ripgrep(8)),
    ("rust", "-e cpu-clock -F 10000 -g", Workload::Ripgrep(25)),
    ("dwarf", "-e cpu-clock -F 2000 --call-graph dwarf", Workload::Ripgrep(10)),
    ("zstd", "-e cpu-clock -F 2000 --call-graph dwarf -z", Workload::Ripgrep(10)),
    ("rustc", "-e cpu-clock -F 500 --call-graph dwarf,32768", Workload::Rustc(10)),
    ("jvm", "-e cpu-clock -F 5000 -g", Workload::Javac(400)),
    ("build", "-e cpu-clock -F 5000 -g", Workload::Gcc(800)),
    (
        "trace",
        "-e sched:sched_switch,sched:sched_wakeup,raw_syscalls:sys_enter,raw_syscalls:sys_exit",
        Workload::Listing(3),
    ),
    ("go", "-e cpu-clock -F 10000 -g", Workload::Go(20)),
    ("node", "-e cpu-clock -F 10000 -g", Workload::Node(30)),
    ("clang", "-e cpu-clock -F 25000", Workload::Clang(35)),
    ("clang-fp", "-e cpu-clock -F 10000 -g", Workload::Clang(35)),
    ("clang-dwarf", "-e cpu-clock -F 2000 --call-graph dwarf", Workload::Clang(20)),
];

const PARSE: &str = r#"
import ast, glob, json, os, re, sys, time
end = time.process_time() + float(sys.argv[1])
while True:
    for path in sorted(glob.glob(os.path.dirname(ast.__file__) + "/*.py")):
        text = open(path, errors="replace").read()
        json.loads(json.dumps(re.findall(r"\w+", ast.dump(ast.parse(text)))))
        if time.process_time() > end:
            sys.exit()
"#;
const CPLUSPLUS: &str = "#include <iostream>\n#include <map>\n#include <random>\n#include <regex>
    int main() { std::map<std::string, std::vector<double>> seen; std::mt19937 random; std::regex word(\"[a-z]+\");
    for (std::string s; std::cin >> s;) if (std::regex_match(s, word)) seen[s].push_back(random());
    for (auto &[s, v] : seen) { std::stable_sort(v.begin(), v.end()); std::cout << s << v[0]; } }\n";
const GO: &str = r#"package main
import ("go/importer"; "go/token")
func main() { for { if _, e := importer.ForCompiler(token.NewFileSet(), "source", nil).Import("go/types"); e != nil { panic(e) } } }
"#;
const JAVASCRIPT: &str = r"const { inspect } = require('util');
for (let round = 0; ; round++) {
    const rows = Array.from({ length: 2000 }, (_, n) => ({ name: `row${(n * round) % 997}`, url: new URL(`a:/${n}`).href }));
    inspect(JSON.parse(JSON.stringify(rows)).sort((a, b) => a.name.localeCompare(b.name)), { maxArrayLength: null }).match(/\w+/g);
}
";
const PATTERNS: &str = r"'\w+\s*\(\w{3,}[^)]*\)' '(?i)\b[a-z]+_t\b' '\p{Lu}{4}\w*\d'";
/// A function and a class, of which `#` makes many.
const RUST_FUNCTION: &str = "pub fn f#(v: Vec<[u32; #]>) -> String { let mut m = std::collections::BTreeMap::new();
    for x in v { *m.entry(x).or_insert(0u64) += 1; } format!(\"{m:?}\") }\n";
const JAVA_CLASS: &str = "class C# { static String f(java.util.List<Integer> v) { return v.stream().map(x -> x + #)
    .filter(x -> x > 3).map(String::valueOf).collect(java.util.stream.Collectors.joining()); } }\n";

/// The absolute path of a program in some folders.
pub fn find_program(name: &OsStr, folders: &OsStr) -> Result<PathBuf> {
    let found = std::env::split_paths(folders).map(|folder| folder.join(name)).find(|path| path.is_file());
    Ok(std::path::absolute(found.with_context(|| format!("`{}` is not installed", name.display()))?)?)
}

/// A folder of recordings.
pub struct Recordings {
    folder: PathBuf,
    work: PathBuf,
    perf: PathBuf,
    /// The workloads' share of their full length, in percent.
    length: u32,
    /// Where the workloads' programs are looked for. The distribution's come first, as they have debug packages.
    path: OsString,
}

impl Recordings {
    pub fn new(folder: &Path, perf: &Path, length: u32) -> Result<Self> {
        let folder = std::path::absolute(folder)?;
        let work = folder.join("work");
        fs::create_dir_all(&work).with_context(|| format!("cannot make {}", work.display()))?;
        let path = OsString::from_iter(["/usr/bin:/bin:".into(), std::env::var_os("PATH").unwrap_or_default()]);
        Ok(Self { folder, work, perf: perf.into(), length, path })
    }

    /// The path of a recording, or why this machine cannot make it.
    pub fn get(&self, name: &str) -> Result<PathBuf> {
        let path = self.folder.join(format!("{name}.data"));
        // These are quickly made, and one needs a JIT map that may have gone.
        if let Some((_, plot)) = made_up::PLOTS.iter().find(|(known, _)| *known == name) {
            made_up::write(*plot, self.length, &self.work, &path)?;
        } else if !path.exists() {
            let (_, options, workload) =
                RECORDINGS.iter().find(|(known, ..)| *known == name).context("no such name")?;
            self.record(options, *workload, &path).with_context(|| format!("cannot record `{name}`"))?;
        }
        Ok(path)
    }

    fn record(&self, options: &str, workload: Workload, path: &Path) -> Result<()> {
        let script = self.prepare(workload)?;
        eprintln!("Recording {}", path.display());
        let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        // Large buffers lose no samples, but only root may lock so much memory.
        let buffers = if rustix::process::geteuid().is_root() { "-m4096" } else { "" };
        let output = self.recorder(&self.perf, &format!("-N {options} {buffers}"), draft.path(), &script).output()?;
        if !output.status.success() {
            bail!("{}", complaint(output.status, &output.stderr));
        }
        Ok(draft.persist(path).map(drop)?)
    }

    /// A command with which either tool records what [`Self::prepare`] returned.
    pub fn recorder(&self, tool: &Path, options: &str, file: &Path, script: &str) -> Command {
        let mut command = isolated(tool, &self.work);
        command.env("PATH", &self.path).args(["record", "-o"]).arg(file).args(options.split_whitespace());
        command.args(["--", "bash", "-ec", script]).stdout(Stdio::null());
        command
    }

    /// Writes and builds what a workload needs, and returns its command line.
    pub fn prepare(&self, workload: Workload) -> Result<String> {
        let scaled = |amount: u32| (amount * self.length).div_ceil(100);
        let need = |program: &str| find_program(program.as_ref(), &self.path);
        let at_most = |seconds, command: &str| format!("timeout {} {command} || [ $? = 124 ]", scaled(seconds));
        let many = |text: &str, count| String::from_iter((1..=count).map(|n: u32| text.replace('#', &n.to_string())));
        Ok(match workload {
            Workload::Python(processes, seconds) => {
                need("python3")?;
                fs::write(self.work.join("parse.py"), PARSE)?;
                format!("seq {processes} | xargs -P0 -I@ python3 parse.py {}", scaled(seconds))
            }
            Workload::Ripgrep(seconds) => {
                self.build_ripgrep()?;
                let search = format!("for pattern in {PATTERNS}; do bin/rg -j2 --json \"$pattern\" /usr/include; done");
                format!("while ((SECONDS < {})); do {search}; done", scaled(seconds))
            }
            Workload::Rustc(seconds) => {
                let rustc = rustc_prints("sysroot")? + "/bin/rustc";
                fs::write(self.work.join("maps.rs"), many(RUST_FUNCTION, 150))?;
                let compile = format!("'{}' -O --crate-type lib --edition 2021 maps.rs", rustc.replace('\'', r"'\''"));
                at_most(seconds, &compile)
            }
            Workload::Javac(classes) => {
                need("javac")?;
                fs::write(self.work.join("Streams.java"), many(JAVA_CLASS, scaled(classes)))?;
                "for run in 1 2 3; do javac -d classes Streams.java; done".into()
            }
            Workload::Gcc(programs) => {
                need("gcc")?;
                fs::write(
                    self.work.join("hello.c"),
                    "#include <stdio.h>\nint main(void) { return puts(\"hello\"); }\n",
                )?;
                format!("seq {} | xargs -P2 -I@ gcc -O2 hello.c -o hello@.out; rm hello*.out", scaled(programs))
            }
            Workload::Listing(times) => {
                let list = "find /usr/include /usr/lib -type f | sort | xargs -d '\\n' stat";
                format!("for run in $(seq {}); do {list}; done", scaled(times))
            }
            Workload::Clang(seconds) => {
                need("clang++")?;
                fs::write(self.work.join("words.cc"), CPLUSPLUS)?;
                let compile = "xargs -P2 -I@ clang++ -std=c++17 -O2 -g -c words.cc -o /dev/null";
                format!("yes | {}", at_most(seconds, compile))
            }
            Workload::Go(seconds) => {
                fs::write(self.work.join("check.go"), GO)?;
                output_of(isolated(&need("go")?, &self.work).args(["build", "check.go"]))?;
                at_most(seconds, "./check")
            }
            Workload::Node(seconds) => {
                need("node")?;
                fs::write(self.work.join("rows.js"), JAVASCRIPT)?;
                at_most(seconds, "node --perf-basic-prof rows.js")
            }
        })
    }

    fn build_ripgrep(&self) -> Result<()> {
        if self.work.join("bin/rg").exists() {
            return Ok(());
        }
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["install", "--locked", RIPGREP, "--root"]).arg(&self.work);
        cargo.env("CARGO_PROFILE_RELEASE_DEBUG", "full").env("CARGO_PROFILE_RELEASE_STRIP", "none");
        output_of(cargo.env("RUSTFLAGS", "-C force-frame-pointers=yes")).map(drop).context("cannot build ripgrep")
    }
}
