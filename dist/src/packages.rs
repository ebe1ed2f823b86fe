//! Other people's packages: the rules that they must keep, which a test enforces, and their notices.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use spdx::{Expression, LicenseReq, ParseMode};

/// The licences that ask no more of a user than to keep a notice.
const PERMITTED: [&str; 9] =
    ["Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "ISC", "MIT", "NCSA", "Unicode-3.0", "Zlib", "bzip2-1.0.6"];
/// The packages whose types pass between the crates. A second version would be a second parser in the program.
const ONE_VERSION: [&str; 2] = ["gimli", "object"];
/// How the names of the files with a package's terms start, in capitals.
const NOTICE_NAMES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

/// A package, as `cargo metadata` describes it.
#[derive(Default, Deserialize)]
pub struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    /// `None` for the workspace's own.
    pub(crate) source: Option<String>,
    license: Option<String>,
    authors: Vec<String>,
    manifest_path: PathBuf,
}

impl fmt::Display for Package {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {} ({})", self.name, self.version, self.license.as_deref().unwrap_or("no licence"))
    }
}

impl Package {
    fn is_permitted(&self) -> bool {
        let is_listed = |term: &LicenseReq| term.license.id().is_some_and(|id| PERMITTED.contains(&id.name));
        // Older packages write `MIT/Apache-2.0`.
        let terms = self.license.as_ref().and_then(|text| Expression::parse_mode(text, ParseMode::LAX).ok());
        terms.is_some_and(|terms| terms.evaluate(is_listed))
    }

    /// The texts of its licence files, and of those of the C libraries that it carries. Without any, the comment that
    /// its source starts with.
    fn notices(&self) -> Result<Vec<String>> {
        let folder = self.manifest_path.with_file_name("");
        let is_notice = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            NOTICE_NAMES.iter().any(|start| name.starts_with(start)) && path.is_file()
        };
        let paths = glob::glob(&format!("{}**/*", glob::Pattern::escape(&folder.to_string_lossy())))?;
        let read = |path: PathBuf| {
            let bytes = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok(String::from_utf8_lossy(&bytes).trim_end().into())
        };
        let mut notices = paths.flatten().filter(|path| is_notice(path)).map(read).collect::<Result<Vec<String>>>()?;
        if notices.is_empty() {
            let source = read(folder.join("src/lib.rs"))?;
            let comment = String::from_iter(source.split_inclusive('\n').map_while(|line| line.strip_prefix("// ")));
            notices.push(comment + "The standard text of its licence applies, as it is given for other packages here.");
        }
        Ok(notices)
    }
}

/// A sentence for each rule that some packages break.
pub fn faults(packages: &[&Package]) -> Vec<String> {
    let forbidden = packages.iter().filter(|package| !package.is_permitted());
    let mut faults = Vec::from_iter(forbidden.map(|package| format!("{package} is under no permitted licence")));
    for name in ONE_VERSION {
        let versions = Vec::from_iter(packages.iter().filter(|it| it.name == name).map(|it| &*it.version));
        faults.extend((versions.len() > 1).then(|| format!("{name} is there as {}", versions.join(" and "))));
    }
    faults
}

/// The file that must go with a program which holds these packages. A text that several share stands once.
pub fn notices(packages: &[&Package]) -> Result<String> {
    let mut text = "perfx holds code of these packages. Where one offers a choice of licences, a permissive one is \
                    taken.\n\n"
        .to_owned();
    let mut users = BTreeMap::<String, Vec<String>>::new();
    for package in packages {
        let authors = if package.authors.is_empty() { "its contributors".into() } else { package.authors.join(", ") };
        text += &format!("{package}, by {authors}\n");
        for notice in package.notices()? {
            users.entry(notice).or_default().push(format!("{} {}", package.name, package.version));
        }
    }
    let mut sections = Vec::from_iter(users.into_iter().map(|(notice, users)| (users, notice)));
    sections.sort();
    for (mut users, notice) in sections {
        users.dedup();
        text += &format!("\n{0}\n{1}\n{0}\n\n{notice}\n", "=".repeat(80), users.join("\n"));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cargo::Workspace;

    fn package(name: &str, version: &str, license: Option<&str>) -> Package {
        Package { name: name.into(), version: version.into(), license: license.map(String::from), ..Package::default() }
    }

    #[test]
    fn the_dependencies_keep_the_rules() {
        let workspace = Workspace::load().unwrap();
        let packages = workspace.dependencies().unwrap();
        assert!(packages.iter().any(|package| package.name == "gimli"));
        assert_eq!(faults(&packages), [""; 0]);
    }

    #[test]
    fn some_choice_of_a_packages_licences_must_be_permitted() {
        for (license, count) in [
            (Some("MIT/Apache-2.0"), 0),
            (Some("GPL-2.0-only OR BSD-3-Clause"), 0),
            (Some("(MIT OR Unlicense) AND Unicode-3.0"), 0),
            (Some("MIT AND GPL-2.0-only"), 1),
            (Some("MPL-2.0"), 1),
            (Some("ask me"), 1),
            (None, 1),
        ] {
            assert_eq!(faults(&[&package("a", "1.0.0", license)]).len(), count, "{license:?}");
        }
    }

    #[test]
    fn a_second_dwarf_parser_is_a_fault() {
        let packages = ["0.33.0", "0.34.0"].map(|version| package("gimli", version, Some("MIT")));
        assert_eq!(faults(&packages.each_ref()), ["gimli is there as 0.33.0 and 0.34.0"]);
    }

    #[test]
    fn the_notices_cover_the_program_and_its_c_libraries() {
        let workspace = Workspace::load().unwrap();
        let text = notices(&workspace.linked().unwrap()).unwrap();
        for part in ["\ngimli 0.", "Zstandard software", "Capstone", "libbzip2", "iced project"] {
            assert!(text.contains(part), "{part}");
        }
        assert!(!text.contains("\nproptest "));
    }
}
