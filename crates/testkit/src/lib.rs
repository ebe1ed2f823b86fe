//! What the tests of perfx share: a scratch folder that builds programs, a way to skip a test that the
//! machine cannot run, and the settings of property tests.

mod story;

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use proptest::test_runner::{Config, RngSeed};
pub use story::Story;

/// Leaves the test unless every named program is installed; see [`skip`].
#[macro_export]
macro_rules! need_programs {
    ($($program:expr),+) => {
        $($crate::need!($crate::find_program($program).is_some(), "`{}` is not installed", $program);)+
    };
}

/// Leaves the test, with the given reason, unless the condition holds; see [`skip`].
#[macro_export]
macro_rules! need {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return $crate::skip(&format!($($reason)+));
        }
    };
}

/// Says why a test does not run. Under CI, where everything is installed, it fails instead.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test must run in CI, but {reason}");
    let thread = std::thread::current();
    // The harness captures `eprintln!`, and shows it only for failures.
    let _ = writeln!(std::io::stderr(), "skipped {}: {reason}", thread.name().unwrap_or("a test"));
}

/// Where a program is: at its own absolute path, or on `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// Settings for a quick property test that tries the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A folder that is removed with this value. Commands run inside it, and have it as their home.
pub struct Scratch(tempfile::TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self(tempfile::tempdir().expect("a temporary folder"))
    }
}

impl Scratch {
    /// The folder itself.
    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// The full path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Writes a file, and the folders that lead to it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().expect("a folder")).expect("a writable folder");
        std::fs::write(&path, content).expect("a writable file");
        path
    }

    /// A command that sees none of the user's settings, caches or debuginfod servers.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        if let (None, Some(home)) = (std::env::var_os("RUSTUP_HOME"), std::env::home_dir()) {
            command.env("RUSTUP_HOME", home.join(".rustup"));
        }
        command.current_dir(self.root()).stdin(Stdio::null());
        command.env("HOME", self.root()).env("DEBUGINFOD_URLS", "").env("LC_ALL", "C").env_remove("XDG_CACHE_HOME");
        command
    }

    /// Runs a shell script that must succeed, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        stdout_of(self.command("sh").args(["-ec", script]))
    }
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().expect("a command that starts");
    assert!(status.success(), "{command:?}: {status}\n{}", String::from_utf8_lossy(&stderr));
    String::from_utf8_lossy(&stdout).into_owned()
}
