//! Names for the kernel's addresses that tracepoints hold in their fields.

use std::borrow::Cow;

use perfx_binary::FileOffset;

use crate::{CodeFile, FileKind, Files};

/// The kernel and its modules. Each is opened when an address first falls into it.
#[derive(Default)]
pub struct KernelFunctions<'a> {
    kernel: Option<&'a CodeFile>,
    /// By address.
    modules: Vec<&'a CodeFile>,
}

impl<'a> KernelFunctions<'a> {
    /// Those that have been mapped so far.
    pub fn new(files: &'a Files) -> Self {
        let of_kind = |kind| files.iter().map(|(_, file)| file).filter(move |file| file.kind() == kind);
        let mut modules = Vec::from_iter(of_kind(FileKind::Module));
        modules.sort_by_key(|module| module.load_address());
        Self { kernel: of_kind(FileKind::Kernel).next(), modules }
    }

    /// The function at an address, and how far into it that is.
    pub fn at(&self, address: u64) -> Option<(Cow<'a, str>, u64)> {
        let look_in = |file: &'a CodeFile| {
            let image = file.image()?;
            let address = image.elf_address(FileOffset(address))?;
            image.symbol_at(address).map(|symbol| (symbol.name, address.0.wrapping_sub(symbol.start.0)))
        };
        let below = &self.modules[..self.modules.partition_point(|module| module.load_address() <= address)];
        below.last().and_then(|module| look_in(module)).or_else(|| look_in(self.kernel?))
    }
}
