//! Builds the release archive, and prints its path.
//!
//! Below its one folder the archive is laid out as `/usr/local` is, so unpacking it there installs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use libdeflater::{CompressionLvl, Compressor};
use perfx_dist::cargo::{self, Workspace};
use perfx_dist::{output_of, packages};

/// The files of the checkout that go with the program.
const DOCUMENTS: [&str; 4] = ["README.md", "CHANGELOG.md", "LICENSE-*", "docs/*"];
/// The notices of Rust's standard library, below the toolchain's folder.
const RUST_NOTICES: &str = "share/doc/rust/COPYRIGHT-library.html";

fn main() -> Result<()> {
    ensure!(std::env::args_os().len() == 1, "this builds the release archive, and takes no arguments");
    let workspace = Workspace::load()?;
    let faults = packages::faults(&workspace.dependencies()?);
    ensure!(faults.is_empty(), faults.join("\n"));

    let prefix = tempfile::tempdir()?;
    install_program(prefix.path())?;
    install_documents(&workspace, &prefix.path().join("share/doc/perfx"))?;

    let name = format!("perfx-{}-{}", env!("CARGO_PKG_VERSION"), cargo::rustc_prints("host-tuple")?);
    let archive = workspace.target_directory.join(format!("{name}.tar.gz"));
    fs::write(&archive, gzip(&tar(prefix.path(), &name)?)?)
        .with_context(|| format!("cannot write {}", archive.display()))?;
    println!("{}", archive.display());
    Ok(())
}

/// The program, with the manual pages and completions that it writes.
fn install_program(prefix: &Path) -> Result<()> {
    let program = cargo::build_release()?;
    copy(&program, &prefix.join("bin/perfx"))?;
    output_of(Command::new(program).args(["help", "--install"]).arg(prefix)).map(drop)
}

fn install_documents(workspace: &Workspace, folder: &Path) -> Result<()> {
    for pattern in DOCUMENTS {
        for path in matching(cargo::checkout(), pattern)? {
            copy(&cargo::checkout().join(&path), &folder.join(path))?;
        }
    }
    copy(&Path::new(&cargo::rustc_prints("sysroot")?).join(RUST_NOTICES), &folder.join("NOTICES-RUST.html"))?;
    Ok(fs::write(folder.join("NOTICES.txt"), packages::notices(&workspace.linked()?)?)?)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.with_file_name(""))?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}

/// The paths below a folder that match, relative to it and in the order of their names.
fn matching(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let paths = glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy())))?;
    paths.map(|path| Ok(path?.strip_prefix(folder)?.into())).collect()
}

/// The files below a folder, without their owners and times. Folders get no entries, which would change the
/// permissions of those that the archive is unpacked into.
fn tar(folder: &Path, name: &str) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    for path in matching(folder, "**/*")?.iter().filter(|path| folder.join(path).is_file()) {
        archive.append_path_with_name(folder.join(path), Path::new(name).join(path))?;
    }
    Ok(archive.into_inner()?)
}

fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut compressor = Compressor::new(CompressionLvl::default());
    let mut packed = vec![0; compressor.gzip_compress_bound(bytes.len())];
    let length = compressor.gzip_compress(bytes, &mut packed)?;
    packed.truncate(length);
    Ok(packed)
}
