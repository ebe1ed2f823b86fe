//! Times perfx beside perf, and prints the tables of `docs/benchmarks.md`.
//!
//! [`recordings`] makes the inputs, some of them [`made_up`]. [`commands`] times the whole processes of [`rows`] with
//! [`measure`], [`interface`] times the terminal interface through a [`terminal`], and [`recorders`] the recording
//! itself. Tables go to standard output, and all else to standard error.

mod commands;
mod interface;
mod made_up;
mod measure;
mod recorders;
mod recordings;
mod rows;
mod terminal;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use lexopt::{Arg, Parser, ValueExt};
use perfx_dist::cargo::{self, Workspace};
use perfx_dist::output_of;
use recordings::Recordings;

const USAGE: &str = "\
Usage: cargo benchmarks [OPTIONS] [NAME...]

Times perfx beside perf. A NAME picks one of the tables `commands`, `programs`, `scale`, `keys`, `top` and `recording`,
or the rows of the first three whose names start so. Without one, all is timed.

  --perf PROGRAM      the perf to record with and compare with; by default the one on PATH
  --perfx PROGRAM     the perfx to time; by default a release build of this checkout
  --recordings DIR    where recordings are kept, and made if missing; by default below target/
  --length PERCENT    run the workloads for this share of their usual time, to try the benchmarks out
";

/// The tables beside those of [`rows`].
const OTHER_TABLES: [&str; 3] = ["keys", "top", "recording"];

#[derive(Default)]
struct Arguments {
    perf: Option<OsString>,
    perfx: Option<OsString>,
    recordings: Option<PathBuf>,
    length: Option<u32>,
    names: Vec<String>,
}

impl Arguments {
    /// `None` where they ask for help.
    fn parse() -> Result<Option<Self>> {
        let (mut arguments, mut parser) = (Self::default(), Parser::from_env());
        while let Some(argument) = parser.next()? {
            match argument {
                Arg::Long("perf") => arguments.perf = Some(parser.value()?),
                Arg::Long("perfx") => arguments.perfx = Some(parser.value()?),
                Arg::Long("recordings") => arguments.recordings = Some(parser.value()?.into()),
                Arg::Long("length") => arguments.length = Some(parser.value()?.parse()?),
                Arg::Short('h') | Arg::Long("help") => return Ok(None),
                Arg::Value(name) => arguments.names.push(name.string()?),
                _ => bail!("{}; --help lists the options", argument.unexpected()),
            }
        }
        Ok(Some(arguments))
    }
}

/// The two programs that are compared, by their absolute paths.
struct Tools {
    perf: PathBuf,
    perfx: PathBuf,
}

impl Tools {
    fn find(perf: Option<OsString>, perfx: Option<OsString>) -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let find = |name: OsString| match Path::new(&name).components().count() {
            1 => recordings::find_program(&name, &path),
            _ => std::path::absolute(name).context("cannot tell the current folder"),
        };
        let perf = find(perf.unwrap_or("perf".into())).context("install perf, or name one with --perf")?;
        let version = output_of(Command::new(&perf).arg("--version"))?;
        ensure!(!version.contains("perfx"), "{} is perfx; name the real perf with --perf", perf.display());
        let perfx = perfx.map_or_else(cargo::build_release, find)?;
        let cores = std::thread::available_parallelism()?;
        eprintln!("{} beside {}, on {cores} cores", perfx.display(), version.trim());
        Ok(Self { perf, perfx })
    }
}

/// Whether perfx answered every row that could be tried.
fn run(Arguments { perf, perfx, recordings, length, mut names }: Arguments) -> Result<bool> {
    let length = length.unwrap_or(100);
    ensure!((1..=1000).contains(&length), "--length takes a percentage from 1 to 1000");
    let known = Vec::from_iter(rows::TABLES.map(|(name, _)| name).into_iter().chain(OTHER_TABLES).map(String::from));
    let tables = if names.is_empty() { known } else { names.extract_if(.., |name| known.contains(name)).collect() };
    let [keys, top, recording] = OTHER_TABLES.map(|table| tables.iter().any(|name| name == table));
    let picked = rows::pick(&tables, &names)?;
    let tools = Tools::find(perf, perfx)?;
    let usual = || anyhow::Ok(Workspace::load()?.target_directory.join(format!("recordings-{length}")));
    let recordings = Recordings::new(&recordings.map_or_else(usual, Ok)?, &tools.perf, length)?;

    let mut is_whole = true;
    for rows in picked {
        is_whole &= commands::print_table(&rows, &tools, &recordings)?;
    }
    if keys {
        interface::print_keys(&tools.perfx, &recordings)?;
    }
    if top {
        interface::print_top(&tools, length)?;
    }
    if recording {
        recorders::print_table(&tools, &recordings)?;
    }
    Ok(is_whole)
}

fn main() -> ExitCode {
    match Arguments::parse().and_then(|arguments| arguments.map(run).transpose()) {
        Ok(None) => println!("{USAGE}\nThe rows are {}.", rows::names()),
        Ok(Some(true)) => {}
        Ok(Some(false)) => return ExitCode::FAILURE,
        Err(error) => {
            eprintln!("benchmarks: {error:#}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
