//! The interface in a real terminal, and `top`.

use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use perfx_binary::{Locator, Settings};
use perfx_data::{Reader, SampleType};
use perfx_profile::{Detail, Lookup, Needs, Past, Session};
use perfx_testkit::{Scratch, Story, need_programs, stdout_of};

use crate::{PERFX, assert_contains, need_profiling, perfx, perfx_command, perfx_stderr, rows};

const PATIENCE: Duration = Duration::from_secs(60);

const BUSY: &str = "volatile long turns;
__attribute__((noinline)) void forever(void) {
    for (;;) turns++;
}
int main(void) { forever(); }
";

/// A shell in a tmux server of its own, in which `perfx` is the program under test. It counts its commands.
struct Tmux<'a>(&'a Scratch, Cell<u32>, Child);

impl<'a> Tmux<'a> {
    fn new(scratch: &'a Scratch) -> Self {
        std::os::unix::fs::symlink(PERFX, scratch.path("perfx")).unwrap();
        // The server is a daemon. This ends it when its input closes, even if the test is killed or interrupted.
        let mut guard = scratch.command("sh");
        guard.args(["-c", "read _; tmux -S socket kill-server"]).stdin(Stdio::piped()).process_group(0);
        let tmux = Self(scratch, Cell::new(0), guard.spawn().unwrap());
        let shell = "env -u NO_COLOR -u PERF_CONFIG PERF_CONFIG_NOSYSTEM=1 PS1='ready> ' PATH=\"$PWD:$PATH\" sh -i";
        tmux.run(&["-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "24", shell]);
        tmux.wait_for("ready>");
        tmux
    }

    fn run(&self, arguments: &[&str]) -> String {
        stdout_of(self.0.command("tmux").env("LC_ALL", "C.UTF-8").args(["-u", "-S", "socket"]).args(arguments))
    }

    /// Sends keys, and returns the screen once it holds a text.
    #[track_caller]
    fn press(&self, keys: &[&str], text: &str) -> String {
        self.run(&[&["send-keys"], keys].concat());
        self.wait_for(text)
    }

    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        let start = Instant::now();
        loop {
            let screen = self.run(&["capture-pane", "-p"]);
            if screen.contains(text) {
                return screen;
            }
            assert!(start.elapsed() < PATIENCE, "`{text}` never came to:\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Starts a command, after which the shell says its status and whether the terminal's modes are as before.
    fn start(&self, command: &str, text: &str) -> String {
        self.0.write(
            "start.sh",
            format!("m=$(stty -g); {command}; echo status $? $([ $m = $(stty -g) ] && echo intact)"),
        );
        let mark = self.1.replace(self.1.get() + 1);
        self.press(&[&format!("clear; printf 'run %s\\n' {mark}"), "Enter"], &format!("run {mark}"));
        self.press(&["sh start.sh", "Enter"], text)
    }

    /// The terminal's modes, as `stty` words those that are unusual.
    fn modes(&self) -> String {
        self.0.sh(&format!("stty <{}", self.run(&["display", "-p", "#{pane_tty}"])))
    }

    #[track_caller]
    fn assert_left_with(&self, status: i32) {
        self.wait_for(&format!("status {status} intact"));
        assert_eq!(self.run(&["display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}"]), "0 0 1\n");
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.2.wait();
    }
}

/// A process that spins in `forever`, until this is dropped.
struct Busy(Child);

impl Busy {
    fn new(scratch: &Scratch) -> Self {
        scratch.write("busy.c", BUSY);
        scratch.sh("cc -O1 -g -fno-omit-frame-pointer busy.c -o busy");
        Self(scratch.command("./busy").stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn the_terminal_is_given_back_on_every_way_out() {
    need_programs!("tmux");
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    story.name("prog", true).program("prog", 0x10000, &["main", "heavy", "light"]);
    story.samples(3, "main;heavy").save("other.data");
    story.samples(1, "main;light").save("perf.data");
    let tmux = Tmux::new(&scratch);

    tmux.start("perfx report", "75.00%");
    tmux.run(&["resize-window", "-x", "130", "-y", "30"]);
    tmux.wait_for("███████▌");
    tmux.press(&["P"], "Wrote perf.hist.0");
    assert_eq!(rows(&scratch.sh("cat perf.hist.0")), rows(&perfx(&scratch, "report -g none")));
    tmux.press(&["s", "oth", "Enter"], "3 samples");
    tmux.press(&["q"], "status");
    tmux.assert_left_with(0);

    // A key that needs a second pass finds what came through the pipe.
    tmux.start("cat perf.data | perfx report -i-", "standard input");
    tmux.press(&["o", "addr", "Enter"], "0x10048");
    tmux.press(&["C-c"], "status");
    tmux.assert_left_with(0);

    tmux.start("sh -c 'echo $$ >pid; exec perfx annotate'", "annotate  heavy");
    tmux.press(&[">", "P"], "Wrote light.annotation");
    scratch.sh("kill $(cat pid)");
    tmux.assert_left_with(143);

    assert_contains(&tmux.start("perfx annotate haevy", "status"), "did you mean `heavy`");
    tmux.assert_left_with(1);

    scratch.sh("cp prog whole");
    tmux.start("perfx report", "75.00%");
    scratch.write("prog", "");
    tmux.press(&["a"], "shrank");
    tmux.assert_left_with(1);
    scratch.sh("cp whole prog");

    tmux.press(&["clear; perfx report", "Enter"], "75.00%");
    tmux.press(&["C-z"], "Stopped");
    tmux.press(&["fg", "Enter"], "75.00%");
    tmux.press(&["q"], "ready>");

    assert_contains(&perfx_stderr(&scratch, "report --tui", 1), "--tui needs a terminal");
}

#[test]
fn run_opens_on_the_hottest_function() {
    need_programs!("tmux");
    need_profiling!();
    let scratch = Scratch::default();
    drop(Busy::new(&scratch));
    scratch.write("work.sh", "ulimit -c 0; ulimit -t 1; exec ./busy");
    let tmux = Tmux::new(&scratch);
    tmux.start("perfx run -e cpu-clock:u sh work.sh", "[.] forever");
    tmux.press(&["a"], "for (;;) turns++");
    tmux.press(&["q", "q"], "intact");
}

#[test]
fn top_follows_a_process_until_it_ends() {
    need_programs!("tmux");
    need_profiling!();
    let scratch = Scratch::default();
    let (busy, tmux) = (Busy::new(&scratch), Tmux::new(&scratch));
    let top = format!("perfx top -e cpu-clock:u -d 0.1 -p {}", busy.0.id());

    tmux.start(&format!("{top} --stdio"), "[.] forever");
    tmux.press(&["s", "forever", "Enter"], "% of all");
    tmux.press(&["q"], "status");
    tmux.assert_left_with(0);

    tmux.start(&format!("sh -c 'echo $$ >pid; exec {top}'"), "[.] forever");
    scratch.sh("kill $(cat pid)");
    tmux.assert_left_with(143);

    assert_contains(&tmux.start(&format!("{top} -g --no-children"), "[.] forever"), "lost 0");
    tmux.press(&["a"], "for (;;) turns++");
    tmux.press(&["q", "f"], "paused");
    tmux.press(&["f", "v"], "▏forever");
    drop(busy);
    assert_contains(&tmux.wait_for("ended"), "forever");
    tmux.press(&["q", "q"], "status");
    tmux.assert_left_with(0);
}

#[test]
fn plain_top_gives_the_terminal_back() {
    need_programs!("tmux");
    need_profiling!();
    let scratch = Scratch::default();
    let (busy, tmux) = (Busy::new(&scratch), Tmux::new(&scratch));
    let top = format!("perfx top --stdio -e cpu-clock:u -d 0.1 -p {}", busy.0.id());
    let start = || {
        // With a trap, the shell outlives Ctrl-C.
        tmux.start(&format!("trap : INT; sh -c 'echo $$ >pid; exec {top}'"), "[.] forever");
        assert_contains(&tmux.modes(), "-icanon");
    };

    for keys in [&["q"][..], &["C-c"], &["d", "1", "C-c"], &["C-\\", "q"]] {
        start();
        tmux.press(keys, "status");
        tmux.assert_left_with(0);
    }
    for signal in ["INT", "TERM", "HUP"] {
        start();
        scratch.sh(&format!("kill -{signal} $(cat pid)"));
        tmux.assert_left_with(0);
    }
    start();
    drop(busy);
    tmux.assert_left_with(0);
}

#[test]
fn top_prints_until_its_process_ends() {
    need_profiling!();
    let scratch = Scratch::default();
    let busy = Busy::new(&scratch);
    let mut top = perfx_command(&scratch, &format!("top -e cpu-clock:u -F 999 -d 0.1 -n -E 1 -p {}", busy.0.id()));
    let mut top = top.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(top.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.by_ref().take(2000).any(|line| line.ends_with("forever")));
    drop(busy);
    let text = Vec::from_iter(lines).join("\n");
    assert!(top.wait().unwrap().success());
    let last = rows(text.rsplit("PerfTop:").next().unwrap());
    assert_contains(&last[0], "[999Hz cpu-clock:u], (process ");
    assert!(last.len() == 3 && last[2].ends_with("busy [.] forever"), "{text}");
    assert_contains(&perfx_stderr(&scratch, "top -p 2147483647", 1), "there is no process 2147483647");
    assert_contains(&perfx_stderr(&scratch, "top -d 0", 1), "it must be from 0.1");
    assert_contains(&perfx_stderr(&scratch, "top --call-graph=fp,sideways", 1), "`sideways`");
}

#[test]
fn a_live_profile_keeps_only_the_recent_past() {
    const ROUNDS: u64 = 300;
    const EACH: u64 = 200;
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    story.name("prog", true).program("prog", 0x10000, &["main", "steady"]);
    for round in 0..ROUNDS {
        // Each round has a thread and addresses that no other has.
        story.switch_to(100, 100).samples(EACH as usize, "main;steady").fork(100, 1000 + round as i32);
        (0..EACH).for_each(|index| _ = story.samples(1, &format!("main;{:#x}", 0x100000 + round * EACH + index)));
        story.exit().end_round().head.time += 1_000_000_000;
    }
    let file = std::fs::File::create(scratch.path("stream")).unwrap();
    let mut writer = perfx_data::Writer::pipe(file, &story.header, None).unwrap();
    writer.write_records(&story.records).and_then(|()| writer.finish(&story.header)).unwrap();
    let stream = std::fs::read(scratch.path("stream")).unwrap();
    // Like a recorder, this gives a round at a time.
    let pieces =
        Vec::from_iter(stream.chunks(stream.len() / ROUNDS as usize).map(|piece| std::io::Cursor::new(piece.to_vec())));
    let nothing: Box<dyn std::io::Read + Send> = Box::new(std::io::empty());
    let slow = pieces.into_iter().rfold(nothing, |rest, piece| Box::new(std::io::Read::chain(piece, rest)));
    let (detail, needs) =
        (Detail { symbols: true, ..Detail::default() }, Needs { stacks: true, ..Needs::for_browsing() });
    let lookup = Lookup { locator: Locator::new(Settings::default()), written: None, detail };
    let (mut live, reader) =
        Session::new(Reader::from_stream(slow, "rounds".as_ref()).unwrap(), lookup).into_live(needs.clone());
    let mut most_places = 0;
    let counted = reader.for_each_batch(|batch| {
        live.take(batch).map(|()| {
            live.refresh(Past::Fades);
            most_places = most_places.max(live.snapshot(&needs, detail).names.place_count());
        })
    });
    assert_eq!((counted.unwrap().samples[0], live.counts()), (2 * EACH * ROUNDS, (2 * EACH * ROUNDS, 0)));
    assert!(most_places < (EACH * ROUNDS / 4) as usize, "{most_places} locations were kept");

    let snapshot = live.snapshot(&needs, detail);
    let name = |location| &*snapshot.names.function(snapshot.names.own_frame(location).function).name;
    assert!(snapshot.profile.rows().all(|row| name(row.stack[1]) == "main"));
    let steady: u64 =
        snapshot.profile.rows().filter(|row| name(row.location) == "steady").map(|row| row.cost.samples).sum();
    assert!((7 * EACH..=10 * EACH).contains(&steady), "{steady} samples are left");
    let is_known = |tid| (0..2000).any(|birth| snapshot.profile.thread_names.last(tid, birth).is_some());
    assert_eq!([1000, 1000 + ROUNDS as i32 - 1].map(is_known), [false, true]);
    live.refresh(Past::Ends);
    assert_eq!(live.snapshot(&needs, detail).profile.rows().len(), 0);
}
