//! Tests on programs that are compiled here. None is run, so every architecture can be tested.

mod damage;
mod landing;
mod patterns;

use std::path::Path;

use perfx_binary::instructions::{Code, Disassembler};
use perfx_binary::{ElfAddress, Image, Locator, Settings, Symbol, Wanted};
use perfx_types::{Answer, Landing, Questions, Target};

fn open(path: &Path) -> Image {
    Locator::new(Settings::default()).open(&Wanted::new(path)).expect("a program")
}

/// The instructions of a function, as addresses and text.
fn instructions(image: &Image, function: &Symbol) -> Vec<(ElfAddress, String)> {
    let bytes = image.code(function.start, function.size).expect("code");
    let code =
        Code { arch: image.arch().unwrap(), start: function.start, bytes: &bytes, known_starts: &[], file: None };
    let listing = Disassembler::default().disassemble(&code).expect("a listing");
    listing.instructions().iter().map(|found| (found.address, listing.text(found).into())).collect()
}

fn ask(image: &Image, addresses: impl IntoIterator<Item = ElfAddress>, landing: Landing) -> Vec<Answer> {
    let code = addresses.into_iter().map(|address| (address, landing)).collect();
    perfx_types::analyze(image, &Questions { code, layouts: true, ..Questions::default() }).code
}

/// A field as `type path`, the type without its keyword, scopes and template arguments; any other target by its kind.
fn short(target: &Target) -> String {
    let Target::Field(field) = target else { return format!("{target:?}") };
    let mut depth = 0;
    let is_outside = |c: &char| {
        depth += i32::from(*c == '<') - i32::from(*c == '>');
        depth == 0 && *c != '>'
    };
    let name =
        String::from_iter(field.data_type.alias.as_ref().unwrap_or(&field.data_type.name).chars().filter(is_outside));
    let words = name.split(' ').filter(|word| !["struct", "class", "union", "vtable", "for"].contains(word));
    let name = Vec::from_iter(words.filter_map(|word| word.rsplit("::").next())).join(" ").replace("long int", "long");
    format!("{name} {}", field.name).trim().into()
}
