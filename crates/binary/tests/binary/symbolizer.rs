//! Compares lines and inline frames with those of `llvm-symbolizer`. The `compare_lines` example shares this.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use perfx_binary::dwarf::{Location, Sources};
use perfx_binary::{ElfAddress, ElfFile};

/// One frame of an answer. The last is the physical function's, and has no name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceFrame {
    pub name: String,
    pub path: PathBuf,
    pub line: u32,
    pub column: u32,
    pub discriminator: u32,
}

/// At most `count` addresses, evenly spread over the code.
pub fn code_addresses(file: &ElfFile, count: u64) -> Vec<ElfAddress> {
    let sections = || file.sections().iter().filter(|section| section.is_code());
    let size: u64 = sections().map(|section| section.size).sum();
    let all = sections().flat_map(|section| section.address.0..section.range().end.0);
    let mut addresses: Vec<_> =
        (0..).zip(all).filter(|(n, _)| n * count % size < count).map(|(_, at)| ElfAddress(at)).collect();
    addresses.sort_unstable();
    addresses
}

/// Our answer for the address at a position of the query, innermost frame first.
pub fn frames(sources: &Sources, index: usize) -> Vec<SourceFrame> {
    let names = sources.inlined(index).map(|frame| &*sources.name(frame.name).text).chain([""]);
    let places = [sources.location(index)].into_iter().chain(sources.inlined(index).map(|frame| frame.call_site));
    let frame = |(name, place): (&str, Option<Location>)| match place {
        Some(Location { file, line, column, discriminator }) => {
            SourceFrame { name: name.into(), path: sources.file(file).path.clone(), line, column, discriminator }
        }
        None => SourceFrame { name: name.into(), ..SourceFrame::default() },
    };
    names.zip(places).map(frame).collect()
}

/// A line for each address at which the two differ.
pub fn differences(path: &Path, addresses: &[ElfAddress], sources: &Sources) -> Vec<String> {
    let theirs = ask_llvm(path, addresses);
    assert_eq!(theirs.len(), addresses.len());
    let differences = theirs.iter().enumerate().filter_map(|(index, theirs)| {
        let ours = frames(sources, index);
        let agree = ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| same(ours, theirs));
        (!agree).then(|| format!("{:#x}: ours {ours:?}, LLVM's {theirs:?}", addresses[index].0))
    });
    differences.collect()
}

/// Without a mangled name, LLVM gives the unqualified one, or an assembler label such as `__GI_name`. It doubles a
/// relative compilation directory.
fn same(ours: &SourceFrame, theirs: &SourceFrame) -> bool {
    let is_label = !theirs.name.starts_with("_Z") && theirs.name.ends_with(ours.name.trim_start_matches('_'));
    let relative = Some(ours.path.strip_prefix(".").unwrap_or(&ours.path)).filter(|path| path.file_name().is_some());
    (ours.name == theirs.name || ours.name.ends_with(&format!("::{}", theirs.name)) || is_label)
        && (ours.path == theirs.path || relative.is_some_and(|path| theirs.path.ends_with(path)))
        && (ours.line, ours.column, ours.discriminator) == (theirs.line, theirs.column, theirs.discriminator)
}

fn ask_llvm(path: &Path, addresses: &[ElfAddress]) -> Vec<Vec<SourceFrame>> {
    let mut command = Command::new("llvm-symbolizer");
    command.args(["--verbose", "--no-demangle", "--obj"]).arg(path).env_remove("DEBUGINFOD_URLS");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("llvm-symbolizer is installed");
    let mut input = child.stdin.take().unwrap();
    let asked: String = addresses.iter().map(|address| format!("{:#x}\n", address.0)).collect();
    std::thread::spawn(move || input.write_all(asked.as_bytes()));
    String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout).split_terminator("\n\n").map(parse).collect()
}

fn parse(answer: &str) -> Vec<SourceFrame> {
    let mut frames: Vec<SourceFrame> = Vec::new();
    for line in answer.lines() {
        match (line.strip_prefix("  ").and_then(|line| line.split_once(": ")), frames.last_mut()) {
            (Some(("Filename", path)), Some(frame)) if path != "??" => frame.path = path.into(),
            (Some(("Line", number)), Some(frame)) => frame.line = number.parse().unwrap(),
            (Some(("Column", number)), Some(frame)) => frame.column = number.parse().unwrap(),
            (Some(("Discriminator", number)), Some(frame)) => frame.discriminator = number.parse().unwrap(),
            (Some(_), _) => {}
            (None, _) => frames.push(SourceFrame { name: line.into(), ..SourceFrame::default() }),
        }
    }
    let physical = frames.last_mut().unwrap();
    physical.name.clear();
    // With no line, the name of the file comes from the symbol table.
    if (physical.line, physical.column) == (0, 0) && physical.path.components().count() == 1 {
        physical.path.clear();
    }
    frames
}
