//! `perfx help`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::{COMMANDS, find, global_options};
use crate::cli::{Command, Context, Operands, Options, help};

#[derive(Default)]
pub struct Help {
    manual_page: bool,
    markdown: bool,
    shell: Option<String>,
}

impl Command for Help {
    const NAME: &str = "help";
    const SUMMARY: &str = "Describe the commands and their options";
    const OPERANDS: Operands = Operands::Mixed("[COMMAND]");

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .switch("--roff", "print the command's manual page", |s, on| s.manual_page = on)
            .switch("--markdown", "print a table of all options, the refused ones too", |s, on| s.markdown = on)
            .value("--completion=SHELL", "print the completions for bash, zsh or fish", |s, shell| s.shell = shell)
            .ignored(&["-a, --all"], "the overview lists all commands")
    }

    fn run(self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        context.terminal.print(&match self.shell.as_deref() {
            Some("bash") => help::bash_completion(COMMANDS),
            Some("zsh") => format!("autoload -U +X bashcompinit && bashcompinit\n{}", help::bash_completion(COMMANDS)),
            Some("fish") => help::fish_completion(COMMANDS),
            Some(other) => bail!("there are completions for `bash`, `zsh` and `fish`, but not for `{other}`"),
            None if self.markdown => help::markdown(COMMANDS),
            None if operands.is_empty() && self.manual_page => bail!("`--roff` needs the name of a command"),
            None if operands.is_empty() => help::overview(context.program, &global_options().rows(), COMMANDS),
            None if self.manual_page => help::manual_page(find(&operands)?.0),
            None => help::command(context.program, find(&operands)?.0),
        })
    }
}
