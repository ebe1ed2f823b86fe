//! Names for the addresses that instructions refer to.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use perfx_binary::{Binding, ElfAddress, Image, demangle};

use super::code::jit_function;
use crate::{CodeFile, Function, FunctionKind};

/// An address as a name and a distance from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// A function, variable or section, before any escaping.
    pub name: Arc<str>,
    /// How far into it the address is.
    pub offset: u64,
}

/// Names what one function refers to.
pub struct Labeller<'a> {
    file: &'a CodeFile,
    function: &'a Function,
    mangled: bool,
    known: HashMap<ElfAddress, Option<Label>>,
}

impl<'a> Labeller<'a> {
    pub fn new(file: &'a CodeFile, function: &'a Function, mangled: bool) -> Self {
        Self { file, function, mangled, known: HashMap::default() }
    }

    pub fn label(&mut self, address: ElfAddress, is_branch: bool) -> Option<Label> {
        let Self { file, function, mangled, .. } = *self;
        if let Some(offset) = address.0.checked_sub(function.start).filter(|&offset| offset < function.size) {
            return Some(Label { name: function.name.clone(), offset });
        }
        let find = || {
            let as_data = || data_at(file.image()?, address);
            let as_code = || code_at(file, function, address).map(|found| (found.raw_name, found.start));
            let found = if is_branch { as_code().or_else(as_data) } else { as_data().or_else(as_code) };
            let (name, start) = found.or_else(|| section_at(file.image()?, address))?;
            Some(Label { name: shown(&name, mangled), offset: address.0.wrapping_sub(start) })
        };
        self.known.entry(address).or_insert_with(find).clone()
    }
}

fn shown(name: &str, mangled: bool) -> Arc<str> {
    if mangled { name.into() } else { demangle(name).into() }
}

struct Callee<'a> {
    kind: FunctionKind,
    raw_name: Cow<'a, str>,
    start: u64,
    size: u64,
    jit_function: Option<u32>,
}

fn code_at<'a>(file: &'a CodeFile, from: &Function, address: ElfAddress) -> Option<Callee<'a>> {
    if let Some((code, caller)) = jit_function(file, from) {
        let found = code.function_at(address.0, caller.time)?;
        let (kind, jit_function) = (FunctionKind::Symbol, Some(found.index as u32));
        return Some(Callee { kind, raw_name: found.name, start: found.start, size: found.size, jit_function });
    }
    let found = file.image()?.symbol_at(address)?;
    let kind = if found.binding == Binding::Nameless { FunctionKind::Nameless } else { FunctionKind::Symbol };
    Some(Callee { kind, raw_name: found.name, start: found.start.0, size: found.size, jit_function: None })
}

/// A variable, or what a slot of the GOT points to.
fn data_at(image: &Image, address: ElfAddress) -> Option<(Cow<'_, str>, u64)> {
    let variable = image.data_symbol_at(address).map(|found| (found.name, found.start.0));
    let own = || {
        let target = image.own_address_at(address)?;
        let found = image.data_symbol_at(target).or_else(|| image.symbol_at(target))?;
        (found.start == target).then_some(found.name)
    };
    variable.or_else(|| Some((image.import_at(address).or_else(own)?, address.0)))
}

fn section_at(image: &Image, address: ElfAddress) -> Option<(Cow<'_, str>, u64)> {
    let program = image.program()?;
    // `.tbss` has addresses that later sections use again.
    let section =
        program.sections().iter().rfind(|section| section.address.0 != 0 && section.range().contains(&address))?;
    Some((String::from_utf8_lossy(program.section_name(section)), section.address.0))
}

/// The function around an address that `from` branches to, or else the address alone.
pub fn function_at(file: &CodeFile, from: &Function, address: ElfAddress, mangled: bool) -> Function {
    let Callee { kind, raw_name, start, size, jit_function } = code_at(file, from, address).unwrap_or_else(|| {
        let raw_name = format!("{:#018x}", address.0).into();
        Callee { kind: FunctionKind::Address, raw_name, start: address.0, size: 0, jit_function: None }
    });
    Function { kind, name: shown(&raw_name, mangled), raw_name: raw_name.into(), start, size, jit_function, ..*from }
}
