//! Asks cargo and rustc about this workspace, and has them build it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::output_of;
use crate::packages::Package;

/// The top folder of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("a member's folder is inside the workspace")
}

fn cargo(arguments: &[&str]) -> Result<String> {
    let mut cargo = Command::new(env!("CARGO"));
    // `cargo run` describes this package in some variables. ring's build script watches them, and would start afresh.
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
        cargo.env_remove(name);
    }
    output_of(cargo.args(arguments).arg("--locked").current_dir(checkout()))
}

/// One of the facts of `rustc --print`.
pub fn rustc_prints(fact: &str) -> Result<String> {
    Ok(output_of(Command::new("rustc").args(["--print", fact]).current_dir(checkout()))?.trim().into())
}

/// Builds the program as it is released, and returns its path.
pub fn build_release() -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Message {
        executable: Option<PathBuf>,
    }
    let messages = cargo(&["build", "--release", "--package=perfx", "--message-format=json-render-diagnostics"])?;
    let mut messages = serde_json::Deserializer::from_str(&messages).into_iter::<Message>();
    messages.find_map(|message| message.ok()?.executable).context("cargo has built no program")
}

/// What cargo knows of the workspace.
#[derive(Deserialize)]
pub struct Workspace {
    /// Where builds go.
    pub target_directory: PathBuf,
    packages: Vec<Package>,
}

impl Workspace {
    /// The workspace as it is built on this machine.
    pub fn load() -> Result<Self> {
        let host = rustc_prints("host-tuple")?;
        let text = cargo(&["metadata", "--format-version=1", "--filter-platform", &host])?;
        serde_json::from_str(&text).context("cannot read cargo's metadata")
    }

    /// The packages from elsewhere that any member is built or tested with.
    pub fn dependencies(&self) -> Result<Vec<&Package>> {
        self.tree("--workspace", "--edges=normal,build,dev")
    }

    /// Those of them whose code is in the program.
    pub fn linked(&self) -> Result<Vec<&Package>> {
        self.tree("--package=perfx", "--edges=normal,no-proc-macro")
    }

    /// The metadata also lists optional packages that nothing turns on; the tree does not.
    fn tree(&self, roots: &str, edges: &str) -> Result<Vec<&Package>> {
        let tree = cargo(&["tree", roots, edges, "--prefix=none"])?;
        let is_used = |package: &&Package| {
            tree.lines().any(|line| line.split(' ').take(2).eq([&*package.name, &format!("v{}", package.version)]))
        };
        Ok(self.packages.iter().filter(|package| package.source.is_some()).filter(is_used).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cargo_install_finds_one_program_in_the_repository() {
        let metadata = cargo(&["metadata", "--format-version=1", "--no-deps"]).unwrap();
        let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
        let targets = metadata["packages"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap());
        // Its search passes over hidden folders.
        let is_found = |path: &str| !Path::new(path).strip_prefix(checkout()).unwrap().to_string_lossy().contains("/.");
        let programs = targets.filter(|it| it["kind"][0] == "bin" && is_found(it["src_path"].as_str().unwrap()));
        assert_eq!(Vec::from_iter(programs.map(|it| &it["name"])), ["perfx"]);
    }
}
