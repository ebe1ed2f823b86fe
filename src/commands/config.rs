//! `perfx config`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};

use crate::cli::{Command, Config, Context, Operands, Options};

#[derive(Default)]
pub struct ConfigCommand {
    list: bool,
    system: bool,
    user: bool,
}

impl ConfigCommand {
    /// The file that is written.
    fn file(&self) -> Result<PathBuf> {
        match self.system {
            true => Ok(Config::SYSTEM_FILE.into()),
            false => Config::user_file().context("there is no home folder for .perfconfig; set HOME or PERF_CONFIG"),
        }
    }

    /// The settings as they are now. Faulty lines were reported at the start.
    fn load(&self) -> Result<Config> {
        Ok(Config::load(&if self.system || self.user { vec![self.file()?] } else { Config::files() }, drop))
    }
}

impl Command for ConfigCommand {
    const NAME: &str = "config";
    const SUMMARY: &str = "Show and change the settings in ~/.perfconfig";
    const OPERANDS: Operands = Operands::Mixed("[SECTION.NAME[=VALUE]...]");

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .switch("-l, --list", "show all settings", |s, on| s.list = on)
            .switch("--system", "use only /etc/perfconfig", |s, on| s.system = on)
            .switch("--user", "use only ~/.perfconfig", |s, on| s.user = on)
    }

    fn run(self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        if self.system && self.user {
            bail!("`--system` and `--user` each name one file; give one of them");
        }
        if self.list && !operands.is_empty() {
            bail!("`--list` shows all settings, and takes no names");
        }
        let mut text = String::new();
        if operands.is_empty() {
            text.extend(self.load()?.iter().map(|(key, value)| format!("{key}={value}\n")));
        }
        for operand in &operands {
            let key = operand.to_string_lossy();
            match key.split_once('=') {
                Some((key, value)) => Config::set(&self.file()?, key.trim(), value.trim())?,
                None if !key.contains('.') => bail!("`{key}` is not of the form `section.name`"),
                None => text.extend(self.load()?.get(&key).map(|value| format!("{key}={value}\n"))),
            }
        }
        context.terminal.print(&text)
    }
}
