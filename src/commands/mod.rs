//! The table of commands, and the options that come before a command's name.

mod analysis;
mod annotate;
mod archive;
mod buildid_cache;
mod buildid_list;
mod config;
mod data;
mod diff;
mod evlist;
mod export;
mod flamegraph;
mod help;
mod inject;
mod list;
mod measuring;
mod record;
mod report;
mod run;
mod script;
mod stat;
mod top;
mod version;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::cli::{self, Config, Context, Entry, Operands, Options, Parsed, Terminal, did_you_mean};

/// The commands, in the order of the overview.
const COMMANDS: &[Entry] = &[
    // Recording
    Entry::of::<run::Run>(),
    Entry::of::<record::Record>(),
    Entry::of::<record::MemRecord>(),
    Entry::of::<top::Top>(),
    Entry::of::<stat::Stat>(),
    Entry::of::<list::ListCommand>(),
    // Reading a recording
    Entry::of::<report::Report>(),
    Entry::of::<annotate::Annotate>(),
    Entry::of::<report::MemReport>(),
    Entry::of::<diff::Diff>(),
    Entry::of::<flamegraph::Flamegraph>(),
    Entry::of::<export::Export>(),
    Entry::of::<script::Script>(),
    Entry::of::<data::Convert>(),
    Entry::of::<evlist::Evlist>(),
    // Keeping and moving a recording
    Entry::of::<archive::Archive>(),
    Entry::of::<buildid_cache::BuildIdCacheCommand>(),
    Entry::of::<buildid_list::BuildIdList>(),
    Entry::of::<inject::Inject>(),
    // The rest
    Entry::of::<config::ConfigCommand>(),
    Entry::of::<version::Version>(),
    Entry::of::<help::Help>(),
];

/// Commands of perf's that are no part of perfx.
const FOREIGN_COMMANDS: &str =
    "bench c2c check daemon ftrace iostat kallsyms kmem kvm kwork lock probe sched test timechart trace";

#[derive(Default)]
struct Global {
    paginate: Option<bool>,
    buildid_dir: Option<PathBuf>,
    /// How often `--version` was given.
    version: usize,
    list_commands: bool,
}

fn global_options() -> Options<Global> {
    Options::<Global>::new()
        .switch("-p, --paginate", "page the output on a terminal, whatever the settings say", |s, on| {
            s.paginate = Some(on)
        })
        .switch("--no-pager", "do not page the output", |s, on| s.paginate = Some(!on))
        .value("--buildid-dir=DIR", "the build-id cache, by default ~/.debug", |s, dir| s.buildid_dir = Some(dir))
        .config("buildid.dir")
        .switch("-v, --version", "show the version; twice, with the build options", |s, on| {
            s.version += usize::from(on)
        })
        .switch("--list-cmds", "list the commands", |s, on| s.list_commands = on)
        .ignored(&["--debug=WHAT", "--debug-file=FILE"], "perfx has no debugging output")
        .refused(&["--debugfs-dir=DIR"], "set PERF_DEBUGFS_DIR instead")
}

/// Runs the command that a command line names.
pub fn dispatch(argv: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    let argv: Vec<_> = argv.collect();
    let called_perf = argv.first().is_some_and(|name| Path::new(name).file_name().is_some_and(|name| name == "perf"));
    let program = if called_perf { "perf" } else { "perfx" };
    let config = Config::load(&Config::files(), |fault| Terminal::new(None).warn(fault));
    let (options, mut global) = (global_options(), Global::default());
    options.configure(&mut global, &config)?;
    let words = match options.parse(&mut global, argv.get(1..).unwrap_or_default(), Operands::Workload(""))? {
        Parsed::Help => vec!["help".into()],
        Parsed::Operands(_) if global.version == 1 => vec!["version".into()],
        Parsed::Operands(_) if global.version > 1 => vec!["version".into(), "--build-options".into()],
        Parsed::Operands(_) if global.list_commands => {
            return Terminal::new(None).print(&format!("{}\n", cli::help::first_words(COMMANDS).join(" ")));
        }
        Parsed::Operands(words) if words.is_empty() => vec!["help".into()],
        Parsed::Operands(words) => words,
    };
    let (entry, arguments) = find(&words)?;
    let terminal = Terminal::new(pager(entry, global.paginate, &config));
    let buildid_dir = global.buildid_dir.or_else(|| std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from));
    let buildid_dir = buildid_dir.or_else(|| Some(std::env::home_dir()?.join(".debug")));
    let buildid_dir = buildid_dir.filter(|dir| dir != Path::new("/dev/null"));
    (entry.run)(&arguments, &Context { argv, program, terminal, config, buildid_dir })
}

/// The command that `words` start with, and its arguments. Options may come between the two words of a name.
fn find(words: &[OsString]) -> Result<(&'static Entry, Vec<OsString>)> {
    let candidates =
        || COMMANDS.iter().filter(|entry| entry.name.split(' ').next() == words.first().and_then(|word| word.to_str()));
    let arguments = words.get(1..).unwrap_or_default();
    if let Some(entry) = candidates().find(|entry| !entry.name.contains(' ')) {
        return Ok((entry, arguments.to_vec()));
    }
    for (index, word) in arguments.iter().enumerate().take_while(|(_, word)| *word != "--") {
        if let Some(entry) = candidates().find(|entry| entry.name.split(' ').nth(1) == word.to_str()) {
            return Ok((entry, [&arguments[..index], &arguments[index + 1..]].concat()));
        }
    }
    let typed = words.first().map(|word| word.to_string_lossy()).unwrap_or_default();
    let seconds: Vec<_> =
        COMMANDS.iter().filter_map(|entry| entry.name.strip_prefix(&*typed)?.strip_prefix(' ')).collect();
    if !seconds.is_empty() {
        bail!("`{typed}` must be followed by `{}`", seconds.join("` or `"));
    }
    if FOREIGN_COMMANDS.split(' ').any(|name| name == typed) {
        bail!("perf's command `{typed}` is not supported; `perfx help` lists the commands");
    }
    let hint = did_you_mean(&typed, cli::help::first_words(COMMANDS));
    bail!("unknown command `{typed}`{}", hint.as_deref().unwrap_or("; `perfx help` lists the commands"))
}

fn pager(entry: &Entry, asked: Option<bool>, config: &Config) -> Option<OsString> {
    let configured = || config.parsed(&format!("pager.{}", entry.name)).ok()?;
    let command = || {
        let chosen = std::env::var_os("PERF_PAGER").or_else(|| config.get("core.pager").map(OsString::from));
        chosen.or_else(|| std::env::var_os("PAGER")).unwrap_or("less 2>/dev/null".into())
    };
    asked.or_else(configured).unwrap_or(true).then(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_is_well_spelled_and_has_one_meaning() {
        for entry in COMMANDS {
            let mut seen = vec!["-h".to_owned(), "--help".to_owned()];
            for row in (entry.rows)() {
                assert!(!row.help.is_empty() && row.names().count() > 0, "{}: {row:?}", entry.name);
                for name in row.names() {
                    assert!(!name.contains([' ', ',', '[']), "{}: `{name}` is misspelled", entry.name);
                    assert!(!seen.contains(&name), "{}: `{name}` has two rows", entry.name);
                    seen.push(name);
                }
            }
        }
    }
}
