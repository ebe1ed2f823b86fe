//! What goes into a release: the program as [`cargo`] builds it, and the other people's [`packages`] in it.

pub mod cargo;
pub mod packages;

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a command that must succeed, and returns what it printed. Its messages go to the user.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} has failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
