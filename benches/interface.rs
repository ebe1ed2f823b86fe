//! Times the terminal interface from outside, through a pseudo-terminal.
//!
//! ```text
//! cargo bench --bench interface -- keys RECORDING...   how soon keys are answered and tables are made
//! cargo bench --bench interface -- top SECONDS PERF    the CPU time and memory of `top`, beside that of a perf
//! ```

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::pty::{OpenptFlags, grantpt, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

const PERFX: &str = env!("CARGO_BIN_EXE_perfx");
const SIZE: Winsize = Winsize { ws_col: 200, ws_row: 50, ws_xpixel: 0, ws_ypixel: 0 };
const END_OF_FRAME: &str = "\x1b[?2026l";
/// The last corner of a window.
const WINDOW: &str = "╯";
const SORT_KEYS: [&str; 8] = ["dso", "symbol", "pid", "srcline", "srcfile", "symoff", "comm", "tgid"];
/// A walk through the table, its trees, the code and the flame graph. Some capitals stand for the keys in `encode`.
const WALK: &str = "DDDNNUU+DDD+DDeDDNN e dDDX tDX Z g+DD g c+DD DaDDNNUUTTjJjJDX c vDDDDRRDLDMDDXX EDNNNUC";

struct Terminal {
    program: Child,
    master: File,
}

impl Terminal {
    fn start(command: &[&str]) -> Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        grantpt(&master).and_then(|()| unlockpt(&master)).and_then(|()| tcsetwinsize(&master, SIZE))?;
        let slave = File::from(ioctl_tiocgptpeer(&master, flags)?);
        let mut setsid = Command::new("setsid");
        setsid.arg("--ctty").args(command).env("TERM", "xterm-256color").env("DEBUGINFOD_URLS", "");
        let program = setsid.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave).spawn()?;
        Ok(Self { program, master: master.into() })
    }

    /// Sends keys, and returns the time until a frame has ended that holds `mark`.
    fn time(&mut self, keys: &str, mark: &str) -> Result<Duration> {
        let (start, mut seen, mut piece) = (Instant::now(), Vec::new(), [0; 1 << 16]);
        self.master.write_all(keys.as_bytes())?;
        while !(seen.ends_with(END_OF_FRAME.as_bytes()) && String::from_utf8_lossy(&seen).contains(mark)) {
            let count = self.master.read(&mut piece).with_context(|| String::from_utf8_lossy(&seen).into_owned())?;
            seen.extend(&piece[..count]);
        }
        Ok(start.elapsed())
    }

    /// Returns the time until the result of some keys is on the screen. The header's window waits for that.
    fn settle(&mut self, keys: &str) -> Result<Duration> {
        // `~` closes a window that is open already, and does nothing else.
        let time = self.time(&format!("{keys}~i"), WINDOW)?;
        self.time("~", "")?;
        std::thread::sleep(Duration::from_millis(10));
        let unread = rustix::io::ioctl_fionread(&self.master)?;
        self.master.read_exact(&mut vec![0; unread as usize])?;
        Ok(time)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.program.kill().and_then(|()| self.program.wait());
    }
}

fn encode(key: char) -> String {
    let named =
        [('D', "\x1b[B"), ('R', "\x1b[C"), ('L', "\x1b[D"), ('U', "\x1b[5~"), ('N', "\x1b[6~"), (' ', "\x1b[H")];
    let more = [('Z', "\x1b[F"), ('T', "\t"), ('M', "\r"), ('X', "\x1b")];
    named.iter().chain(&more).find(|(name, _)| *name == key).map_or(key.into(), |&(_, code)| code.into())
}

fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    format!("median {:6.1} ms, 99th percentile {:6.1} ms, worst {:6.1} ms of {}", at(50), at(99), at(100), times.len())
}

fn keys(recording: &str) -> Result<()> {
    let start = Instant::now();
    let mut terminal = Terminal::start(&[PERFX, "report", "-i", recording])?;
    terminal.time("", "")?;
    let first_frame = start.elapsed();
    let first_table = first_frame + terminal.settle("")?;
    println!("{recording}: first frame after {first_frame:.0?}, first table after {first_table:.0?}");
    let mut answers = Vec::new();
    for key in WALK.repeat(4).chars().map(encode) {
        answers.push(terminal.time(&key, "")?);
        terminal.settle("")?;
    }
    println!("  a key is answered  {}", summary(answers));
    let mut tables = Vec::new();
    for key in SORT_KEYS.repeat(3) {
        terminal.time(&format!("o{key}"), WINDOW)?;
        tables.push(terminal.settle("\r")?);
    }
    println!("  new sort keys      {}", summary(tables));
    terminal.time("osymbol", WINDOW).and_then(|_| terminal.settle("\r"))?;
    for (name, keys) in
        [("children on or off", ["c", "c"]), ("inlining on or off", ["I", "I"]), ("a filter", ["/a\r", "/\x15\r"])]
    {
        let times = keys.repeat(3).into_iter().map(|keys| terminal.settle(keys)).collect::<Result<_>>()?;
        println!("  {name:18} {}", summary(times));
    }
    Ok(())
}

/// The CPU time of a process's threads, living or not, and its resident kilobytes.
fn usage(pid: u32) -> Result<(Duration, String)> {
    let (stat, status) = (
        std::fs::read_to_string(format!("/proc/{pid}/stat"))?,
        std::fs::read_to_string(format!("/proc/{pid}/status"))?,
    );
    // utime, stime, cutime and cstime, in hundredths of a second.
    let ticks: u64 = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .skip(11)
        .take(4)
        .flat_map(str::parse::<u64>)
        .sum();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("it has ended")?;
    Ok((Duration::from_millis(10 * ticks), resident.trim().into()))
}

fn top(seconds: u64, perf: &str) -> Result<()> {
    let busy = Terminal::start(&["sh", "-c", "while :; do x=$((x + 1)); done"])?;
    let pid = busy.program.id().to_string();
    for options in [&[][..], &["--call-graph", "fp"], &["-g"]] {
        let start =
            |tool| Terminal::start(&[&[tool, "top", "-e", "cpu-clock", "-F", "4000", "-p", &pid], options].concat());
        let tools = [(PERFX, start(PERFX)?), (perf, start(perf)?)];
        for (_, terminal) in &tools {
            let mut master = terminal.master.try_clone()?;
            std::thread::spawn(move || std::io::copy(&mut master, &mut std::io::sink()));
        }
        for half in 1..=2 {
            std::thread::sleep(Duration::from_secs(seconds) / 2);
            for (tool, terminal) in &tools {
                let (time, resident) = usage(terminal.program.id())?;
                println!("{tool} top {options:?} after {} s: {time:.0?} of CPU, {resident}", seconds * half / 2);
            }
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["keys", recordings @ ..] => {
            ensure!(!recordings.is_empty(), "name some recordings with call stacks");
            recordings.iter().try_for_each(|recording| keys(recording))
        }
        ["top", seconds, perf] => top(seconds.parse()?, perf),
        _ => bail!("give `keys RECORDING...` or `top SECONDS PERF`"),
    }
}
