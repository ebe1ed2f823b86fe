//! Small programs, and short ways to ask about them.

use std::path::Path;

use perfx_binary::{BuildId, ElfAddress, ElfFile, Image, Locator, Settings, Wanted};
use perfx_testkit::Scratch;

/// A folder with `main.c`, whose one local function is named by `-DNAME=`.
pub fn project() -> Scratch {
    let scratch = Scratch::default();
    scratch
        .write("main.c", "static int NAME(int n) { return n * 3; }\nint main(int n, char **v) { return NAME(n); }\n");
    scratch
}

/// Builds `prog` with a function `heavy`, debug information and a build id.
pub fn build(scratch: &Scratch) -> BuildId {
    scratch.sh("gcc -g -DNAME=heavy -Wl,--build-id main.c -o prog");
    id_of(&scratch.path("prog"))
}

pub fn id_of(path: &Path) -> BuildId {
    ElfFile::open(path).unwrap().build_id().unwrap().clone()
}

pub fn open(path: &Path) -> Image {
    Locator::new(Settings::default()).open(&Wanted::new(path)).unwrap()
}

pub fn with_id<'a>(path: &'a Path, id: &'a BuildId) -> Wanted<'a> {
    Wanted { build_id: Some(id), ..Wanted::new(path) }
}

pub fn has(image: &Image, function: &str) -> bool {
    !image.functions_named(function).is_empty()
}

pub fn name_at(image: &Image, address: u64) -> Option<String> {
    image.symbol_at(ElfAddress(address)).map(|symbol| symbol.name.into_owned())
}

/// Where nm says that a symbol is.
#[track_caller]
pub fn nm(scratch: &Scratch, file: &str, name: &str) -> u64 {
    let listing = scratch.sh(&format!("nm {file}"));
    let line = listing.lines().find(|line| line.ends_with(&format!(" {name}"))).expect(name);
    u64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap()
}
