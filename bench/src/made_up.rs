//! Made-up recordings, each extreme in one way.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use perfx_data::SampleType;
use perfx_testkit::{Scratch, Story, find_program};

/// Tells a story at some percentage of its full size.
pub type Plot = fn(&mut Story, u64) -> Result<()>;

/// Each recording's name and plot.
pub const PLOTS: [(&str, Plot); 5] =
    [("exits", exits), ("living", living), ("maps", maps), ("jit", jit), ("deep", deep)];

const PROGRAM_START: u64 = 0x40_0000;
const FUNCTIONS: u64 = 20;
const ELSEWHERE: u64 = 0x7f00_0000_0000;
/// Above the kernel's largest process id, so that the JIT map is no real process's.
const JIT_PID: i32 = 5_000_000;

/// Writes a recording. Its program stays in `work`.
pub fn write(plot: Plot, length: u32, work: &Path, path: &Path) -> Result<()> {
    ensure!(find_program("cc").is_some(), "`cc` is not installed");
    let scratch = Scratch::default();
    let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
    let names = Vec::from_iter((0..FUNCTIONS).map(function));
    let program = work.join("made-up");
    story.name("made-up", true);
    story.program(&program.to_string_lossy(), PROGRAM_START, &Vec::from_iter(names.iter().map(String::as_str)));
    plot(&mut story, length.into())?;
    story.save(&path.to_string_lossy());
    Ok(())
}

fn function(number: u64) -> String {
    format!("f{}", number % FUNCTIONS)
}

/// Repeats a step so many times for each percent, in rounds of a thousand.
fn repeat(story: &mut Story, per_percent: u64, percent: u64, mut step: impl FnMut(&mut Story, u64)) {
    for number in 0..per_percent * percent {
        step(story, number);
        if number % 1000 == 999 {
            story.end_round();
        }
    }
}

/// Forks the first process, and takes ten samples of the child under a name.
fn run_child(story: &mut Story, number: u64, name: &str) {
    let pid = 1000 + number as i32;
    story.switch_to(100, 100).fork(pid, pid).name(name, false);
    (0..5).for_each(|step| _ = story.samples(2, &format!("f0;{}", function(number + step))));
}

fn exits(story: &mut Story, percent: u64) -> Result<()> {
    repeat(story, 1000, percent, |story, number| {
        run_child(story, number, "child");
        story.exit();
    });
    Ok(())
}

fn living(story: &mut Story, percent: u64) -> Result<()> {
    repeat(story, 1000, percent, |story, number| run_child(story, number, &format!("child{number}")));
    Ok(())
}

fn maps(story: &mut Story, percent: u64) -> Result<()> {
    let start = |number: u64| ELSEWHERE + number * 0x2000;
    repeat(story, 1000, percent, |story, number| {
        story.map(&format!("/made-up/library{}.so", number % 1000), start(number), 0x1000, 0);
        (1..=10).for_each(|share| _ = story.samples(1, &format!("f0;{:#x}", start(number / share) + 8)));
    });
    Ok(())
}

fn jit(story: &mut Story, percent: u64) -> Result<()> {
    let mut symbols = String::new();
    story.fork(JIT_PID, JIT_PID).map("//anon", ELSEWHERE, 1 << 32, 0);
    repeat(story, 10_000, percent, |story, number| {
        let start = ELSEWHERE + number * 64;
        let _ = writeln!(symbols, "{start:x} 40 method{number}");
        story.samples(1, &format!("f0;{:#x}", start + 8));
    });
    Ok(fs::write(format!("/tmp/perf-{JIT_PID}.map"), symbols)?)
}

/// A record of 64 kB holds little more than 8,000 frames.
fn deep(story: &mut Story, percent: u64) -> Result<()> {
    repeat(story, 20, percent, |story, number| {
        let depth = 8000 - number % 1000 * 8;
        story.samples(1, &Vec::from_iter((0..depth).map(function)).join(";"));
    });
    Ok(())
}
