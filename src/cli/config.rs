//! The user's settings, in perf's own files: `[section]` lines, and `key = value` lines below them.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use perfx_binary::Draft;

/// The value of each `section.key`. Letter case does not matter in a key.
#[derive(Default)]
pub struct Config {
    values: Vec<(String, String)>,
}

/// One line of a file of settings.
#[derive(Debug, PartialEq)]
enum Line<'a> {
    Blank,
    Section(&'a str),
    Setting { name: &'a str, value: String, comment: &'a str },
}

impl Config {
    /// The file for all users.
    pub const SYSTEM_FILE: &str = "/etc/perfconfig";

    /// The user's file.
    pub fn user_file() -> Option<PathBuf> {
        std::env::var_os("PERF_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".perfconfig")))
    }

    /// The files that count, weakest first.
    pub fn files() -> Vec<PathBuf> {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0");
        let exclusive = std::env::var_os("PERF_CONFIG").is_some();
        let system = (!exclusive && !is_set("PERF_CONFIG_NOSYSTEM")).then(|| Self::SYSTEM_FILE.into());
        let user = Self::user_file().filter(|_| exclusive || !is_set("PERF_CONFIG_NOGLOBAL"));
        system.into_iter().chain(user).collect()
    }

    /// Reads files, of which later ones win. Missing files are empty; `skipped` hears of each line that makes no sense.
    pub fn load(files: &[PathBuf], mut skipped: impl FnMut(String)) -> Self {
        let mut config = Self::default();
        for file in files {
            match read_file(file) {
                Ok(bytes) => config.add(&String::from_utf8_lossy(&bytes), |number, why| {
                    skipped(format!("{}:{number}: {why}", file.display()))
                }),
                Err(error) => skipped(format!("{error:#}")),
            }
        }
        config
    }

    /// The value of a key such as `report.children`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(known, _)| known.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    /// The same, read as a `T`.
    pub fn parsed<T: super::FromValue>(&self, key: &str) -> Result<Option<T>> {
        self.get(key)
            .map(|value| T::from_value(value.as_ref()))
            .transpose()
            .with_context(|| format!("the setting `{key}`"))
    }

    /// Each key and its value, in the order of their first mention.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    fn add(&mut self, text: &str, mut skipped: impl FnMut(usize, String)) {
        let mut section = None;
        for (line, number) in text.lines().zip(1..) {
            match (parse_line(line), section) {
                (Ok(Line::Blank), _) => {}
                (Ok(Line::Section(name)), _) => section = Some(name),
                (Ok(Line::Setting { name, value, .. }), Some(section)) => {
                    let key = format!("{section}.{name}").to_ascii_lowercase();
                    match self.values.iter_mut().find(|(known, _)| *known == key) {
                        Some(entry) => entry.1 = value,
                        None => self.values.push((key, value)),
                    }
                }
                (Ok(Line::Setting { .. }), None) => {
                    skipped(number, "a setting needs a `[section]` line above it".into())
                }
                (Err(error), _) => skipped(number, error.to_string()),
            }
        }
    }

    /// Sets a key in a file, and leaves its other lines and its comments as they are.
    pub fn set(file: &Path, key: &str, value: &str) -> Result<()> {
        let text = with_setting(&read_file(file)?, key, value)?;
        // Through a symbolic link, which is how many keep their settings under version control.
        let target = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        ensure!(target.is_file() || !target.exists(), "{} is not a file, so nothing can be set in it", file.display());
        let write = |mut draft: Draft| draft.write_all(&text).and_then(|()| draft.replace(&target));
        Draft::shared(&target).and_then(write).with_context(|| format!("cannot write {}", file.display()))
    }
}

fn read_file(file: &Path) -> Result<Vec<u8>> {
    match std::fs::read(file) {
        // The mark stays, so that setting a key keeps it.
        Ok(bytes) => super::plain_text(&bytes, file).map(drop).map(|()| bytes),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(Vec::new()),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn parse_line(line: &str) -> Result<Line<'_>> {
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.is_empty() || line.starts_with(['#', ';']) {
        return Ok(Line::Blank);
    }
    if let Some(rest) = line.strip_prefix('[') {
        let name = rest.split_once(']').map(|(name, _)| name.trim()).filter(|name| is_name(name));
        return name.map(Line::Section).context("expected `[section]`");
    }
    let (name, rest) = line.split_at(line.find(['=', '#', ';']).unwrap_or(line.len()));
    if !is_name(name.trim()) {
        bail!("expected `key = value`");
    }
    let (value, comment) = rest.strip_prefix('=').map_or(Ok(("true".into(), rest)), parse_value)?;
    Ok(Line::Setting { name: name.trim(), value, comment })
}

/// Splits what follows `=` into the value, without its quotes and escapes, and the comment.
fn parse_value(text: &str) -> Result<(String, &str)> {
    let text = text.trim_start();
    let (mut value, mut kept, mut quoted) = (String::new(), 0, false);
    let mut characters = text.char_indices();
    let mut comment = "";
    while let Some((at, character)) = characters.next() {
        match character {
            '#' | ';' if !quoted => {
                comment = &text[at..];
                break;
            }
            '"' => quoted = !quoted,
            '\\' => value.push(match characters.next().context("the line ends in a backslash")?.1 {
                'n' => '\n',
                't' => '\t',
                other => other,
            }),
            other => value.push(other),
        }
        if quoted || !character.is_whitespace() {
            kept = value.len();
        }
    }
    if quoted {
        bail!("a quotation mark is not closed");
    }
    value.truncate(kept);
    Ok((value, comment))
}

fn quote(value: &str) -> String {
    let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\t', "\\t");
    if value.contains(['#', ';']) || value.trim() != value { format!("\"{escaped}\"") } else { escaped }
}

/// A file with the last line that sets `key` replaced, or a line added at the end of the key's section.
fn with_setting(file: &[u8], key: &str, value: &str) -> Result<Vec<u8>> {
    let (section, name) = key
        .split_once('.')
        .filter(|(section, name)| is_name(section) && is_name(name))
        .with_context(|| format!("`{key}` is not of the form `section.name`"))?;
    let setting = format!("\t{name} = {}", quote(value)).into_bytes();
    // Lines stay bytes, so that comments in any encoding survive.
    let mut lines: Vec<_> =
        file.split_inclusive(|&byte| byte == b'\n').map(|line| line.trim_ascii_end().to_vec()).collect();
    let (mut inside, mut section_end, mut existing) = (false, None, None);
    for (index, line) in lines.iter().enumerate() {
        match parse_line(&String::from_utf8_lossy(line)) {
            Ok(Line::Section(found)) => inside = found.eq_ignore_ascii_case(section),
            Ok(Line::Setting { name: found, comment, .. }) if inside && found.eq_ignore_ascii_case(name) => {
                let marks = (0..line.len()).rev().filter(|&at| b"#;".contains(&line[at]));
                let start = marks.take(comment.matches(['#', ';']).count()).last().unwrap_or(line.len());
                existing = Some((index, [&setting, &b" "[..], &line[start..]].concat().trim_ascii_end().to_vec()));
            }
            Ok(Line::Setting { .. }) => {}
            Ok(Line::Blank) | Err(_) => continue,
        }
        if inside {
            section_end = Some(index + 1);
        }
    }
    match (existing, section_end) {
        (Some((index, line)), _) => lines[index] = line,
        (None, Some(end)) => lines.insert(end, setting),
        (None, None) => lines.extend([format!("[{section}]").into_bytes(), setting]),
    }
    let line_end: &[u8] = if file.windows(2).any(|pair| pair == b"\r\n") { b"\r\n" } else { b"\n" };
    Ok([&lines.join(line_end), line_end].concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> (Config, Vec<usize>) {
        let (mut config, mut skipped) = (Config::default(), Vec::new());
        config.add(text, |number, _| skipped.push(number));
        (config, skipped)
    }

    #[test]
    fn reads_files_as_users_save_them() {
        let (config, skipped) = parse(
            "\u{feff}[Report] # top\r\n\r\n Children\r\n sort = \"a; b\" c ; why\r\n what?\r\n[ui]\r\nx=1\r\nx=2",
        );
        assert_eq!(
            config.iter().collect::<Vec<_>>(),
            [("report.children", "true"), ("report.sort", "a; b c"), ("ui.x", "2")]
        );
        assert_eq!(skipped, [5]);
    }

    fn set(text: &str, key: &str, value: &str) -> String {
        String::from_utf8(with_setting(text.as_bytes(), key, value).unwrap()).unwrap()
    }

    #[test]
    fn setting_a_key_keeps_the_comments() {
        let text = "# mine\n[a]\n  x = \"#\" # why; not\n\n# next\n[b]\ny = 2\n";
        assert_eq!(set(text, "a.x", "3"), text.replace("  x = \"#\"", "\tx = 3"));
        assert_eq!(set(text, "a.z", "3"), text.replace("not\n", "not\n\tz = 3\n"));
        assert_eq!(set(text, "c.x", "3"), format!("{text}[c]\n\tx = 3\n"));
        assert_eq!(with_setting(b"[a] #\xe9\r\nx=1 #\xe9", "a.x", "2").unwrap(), b"[a] #\xe9\r\n\tx = 2 #\xe9\r\n");
    }

    proptest! {
        #![proptest_config(perfx_testkit::seeded(256))]
        #[test]
        fn what_is_set_is_read_back(text in "([ab#=\\[\\]\" ]{0,5}\n){0,5}", value in "[a-c #;\"\\\\\n\t=é]{0,8}") {
            let (config, _) = parse(&set(&text, "a.b", &value));
            prop_assert_eq!(config.get("a.b"), Some(value.as_str()));
        }
    }
}
