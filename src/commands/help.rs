//! `perfx help`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};

use super::{COMMANDS, find, global_options};
use crate::cli::completion::SHELLS;
use crate::cli::{Command, Context, Operands, Options, help};

#[derive(Default)]
pub struct Help {
    manual_page: bool,
    markdown: bool,
    shell: Option<String>,
    prefix: Option<PathBuf>,
}

impl Command for Help {
    const NAME: &str = "help";
    const SUMMARY: &str = "Describe the commands and their options";
    const OPERANDS: Operands = Operands::Mixed("[COMMAND]");

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .switch("--roff", "print the manual page", |s, on| s.manual_page = on)
            .switch("--markdown", "print a table of all options, the refused ones too", |s, on| s.markdown = on)
            .value("--completion=SHELL", "print the completions for bash, zsh or fish", |s, shell| s.shell = shell)
            .value("--install=PREFIX", "write all manual pages and completions below PREFIX/share", |s, folder| {
                s.prefix = folder
            })
            .ignored(&["-a, --all"], "the overview lists all commands")
    }

    fn run(self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        if let Some(prefix) = &self.prefix {
            return install(prefix).map(|()| ExitCode::SUCCESS);
        }
        context.terminal.print(&match self.shell {
            Some(name) => completions(&name)?,
            None if self.markdown => help::markdown(COMMANDS),
            None if operands.is_empty() && self.manual_page => help::overview_page(&global_options().rows(), COMMANDS),
            None if operands.is_empty() => help::overview(context.program, &global_options().rows(), COMMANDS),
            None if self.manual_page => help::manual_page(find(&operands)?.0),
            None => help::command(context.program, find(&operands)?.0),
        })
    }
}

fn completions(name: &str) -> Result<String> {
    let shell = SHELLS.iter().find(|shell| shell.name == name);
    let lacking = || format!("there are completions for `bash`, `zsh` and `fish`, but not for `{name}`");
    Ok((shell.with_context(lacking)?.script)(COMMANDS))
}

fn install(prefix: &Path) -> Result<()> {
    let pages = COMMANDS.iter().map(|entry| (help::page_name(entry), help::manual_page(entry)));
    let pages = pages.chain([("perfx".into(), help::overview_page(&global_options().rows(), COMMANDS))]);
    let pages = pages.map(|(name, page)| (prefix.join(format!("share/man/man1/{name}.1")), page));
    for (path, text) in pages.chain(SHELLS.map(|shell| (prefix.join(shell.path), (shell.script)(COMMANDS)))) {
        let written = std::fs::create_dir_all(path.with_file_name("")).and_then(|()| std::fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
