//! Where the running kernel and its modules are, without reading all of `/proc/kallsyms`, which takes 30 ms.

use std::fs::File;
use std::io::{BufRead, BufReader};

use foldhash::HashMap;
use perfx_binary::{BuildId, Locator};

use crate::machine::read_line;

/// The kernel's name in a recording. In its mapping, the name of a symbol follows.
pub const KERNEL_NAME: &str = "[kernel.kallsyms]";

/// The start of the code comes after no more than the per-CPU variables.
const LINES_BEFORE_TEXT: usize = 5000;

/// A part of the kernel's code.
pub struct KernelCode {
    pub name: String,
    pub start: u64,
    pub length: u64,
    /// For the kernel itself, the address of the symbol that ends its name.
    pub offset: u64,
    pub build_id: Option<BuildId>,
}

/// The kernel and its modules. There are none where their addresses are hidden from this user.
pub fn kernel_code(locator: &Locator) -> Vec<KernelCode> {
    let Some((symbol, start)) = text_start() else { return Vec::new() };
    let modules = modules(&read_line("/proc/modules").unwrap_or_default(), &module_paths(), |name| {
        locator.running_module_id(name)
    });
    let next_module = modules.iter().map(|module| module.start).filter(|&module| module > start).min();
    let length = text_size().unwrap_or(next_module.unwrap_or(u64::MAX) - start);
    let build_id = locator.running_kernel_id().cloned();
    let kernel = KernelCode { name: format!("{KERNEL_NAME}{symbol}"), start, length, offset: start, build_id };
    [kernel].into_iter().chain(modules).collect()
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}

/// `_text`, or where that is missing `_stext`, and its address.
fn text_start() -> Option<(&'static str, u64)> {
    let mut stext = None;
    for line in BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok).take(LINES_BEFORE_TEXT)
    {
        let address = hex(line.split(' ').next()?)?;
        match line.rsplit(' ').next()? {
            "_text" => return Some(("_text", address)).filter(|_| address != 0),
            "_stext" => stext = Some(("_stext", address)),
            _ if stext.is_some_and(|(_, start)| address > start) => break,
            _ => {}
        }
    }
    stext.filter(|&(_, address)| address != 0)
}

/// On x86, `/proc/iomem` tells root the extent of the code from `_text`. Elsewhere it counts from other symbols.
fn text_size() -> Option<u64> {
    let memory = read_line("/proc/iomem").filter(|_| cfg!(target_arch = "x86_64"))?;
    let (first, last) = memory.lines().find_map(|line| line.strip_suffix(" : Kernel code"))?.split_once('-')?;
    Some(hex(last)?.checked_sub(hex(first)?).filter(|&size| size != 0)? + 1)
}

/// The file of each module, by the name that the kernel has for it.
fn module_paths() -> HashMap<String, String> {
    let folder = format!("/lib/modules/{}", rustix::system::uname().release().to_string_lossy());
    let list = read_line(format!("{folder}/modules.dep")).unwrap_or_default();
    let entry = |line: &str| {
        let path = line.split_once(':')?.0;
        Some((path.rsplit('/').next()?.split_once(".ko")?.0.replace('-', "_"), format!("{folder}/{path}")))
    };
    list.lines().filter_map(entry).collect()
}

/// Reads `/proc/modules`: name, size, users, dependents, state and address.
fn modules(list: &str, paths: &HashMap<String, String>, id_of: impl Fn(&str) -> Option<BuildId>) -> Vec<KernelCode> {
    let module = |line: &str| {
        let [name, size, _, _, _, address, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let (start, length) = (hex(address).filter(|&start| start != 0)?, size.parse().ok()?);
        let path = paths.get(name).cloned().unwrap_or_else(|| format!("[{name}]"));
        Some(KernelCode { name: path, start, length, offset: 0, build_id: id_of(name) })
    };
    let mut modules: Vec<_> = list.lines().filter_map(module).collect();
    // Since Linux 6.4 the size includes data that lies elsewhere, so it reaches into the next module's code.
    modules.sort_by_key(|module| module.start);
    for index in 1..modules.len() {
        modules[index - 1].length = modules[index - 1].length.min(modules[index].start - modules[index - 1].start);
    }
    modules
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_are_named_by_their_files_and_do_not_overlap() {
        let list = "b 4096 0 - Live 0xffffffffc0002000 (OE)\n\
                    nf_nat 65536 2 x,y, Live 0xffffffffc0000000\n\
                    hidden 1 0 - Live 0x0000000000000000";
        let paths = [("nf_nat".into(), "/lib/nf_nat.ko.xz".into())].into_iter().collect();
        let found: Vec<_> = modules(list, &paths, |_| None).into_iter().map(|m| (m.name, m.start, m.length)).collect();
        assert_eq!(
            found,
            [("/lib/nf_nat.ko.xz".into(), 0xffffffffc0000000, 0x2000), ("[b]".into(), 0xffffffffc0002000, 4096)]
        );
    }
}
