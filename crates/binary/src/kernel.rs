//! The kernel and its modules.
//!
//! Their images take the sampled address itself as the file offset. A kernel loads at a new address at each boot,
//! so the recording states where one symbol was, and the distance from where a source has it shifts all others.

mod kallsyms;
mod running;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use crate::elf::MODULE_BASE;
use crate::file::under;
use crate::{BuildId, CacheFile, ElfFile, Image, Locator, Missing, Reason};
use kallsyms::Kallsyms;
pub(crate) use kallsyms::Tables;
pub(crate) use running::RunningCode;

/// The kernel's name in recordings.
pub(crate) const KERNEL: &str = "[kernel.kallsyms]";
/// A module's code starts on a page, and so at a multiple of this.
const PAGE: u64 = 4096;

/// What a recording says of its kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct WantedKernel<'a> {
    /// Its build id.
    pub build_id: Option<&'a BuildId>,
    /// A symbol and the address it had: the name after `[kernel.kallsyms]`, and the offset of that mapping.
    pub reference: Option<(&'a str, u64)>,
    /// Its release, by which distributions name their files.
    pub release: Option<&'a str>,
    /// Whether the recording was made on this host, under a kernel of this release.
    pub recorded_here: bool,
    /// Whether lines, types or code will be asked for, which are worth downloading a vmlinux.
    pub needs_vmlinux: bool,
    /// Whether names are of no use without the code, so that a mere list of them is not worth reading.
    pub needs_code: bool,
}

/// What a recording says of a module.
#[derive(Clone, Copy, Debug)]
pub struct WantedModule<'a> {
    /// The path of its file, or its name in brackets.
    pub path: &'a Path,
    /// Its build id.
    pub build_id: Option<&'a BuildId>,
    /// Where its mapping starts.
    pub start: u64,
}

impl WantedModule<'_> {
    /// As the kernel spells it: `snd_hda` for `/lib/modules/6.1/snd-hda.ko.xz`.
    fn name(&self) -> String {
        let file = self.path.file_name().unwrap_or_default().to_string_lossy();
        file.split(".ko").next().unwrap_or_default().trim_matches(['[', ']']).replace('-', "_")
    }
}

/// What a [`Locator`] has read about kernels, each at most once.
#[derive(Default)]
pub(crate) struct KernelSources {
    running_id: OnceLock<Option<BuildId>>,
    running: OnceLock<Result<Kallsyms, Missing>>,
    kcore: OnceLock<Option<running::Kcore>>,
    named: OnceLock<Result<Kallsyms, Missing>>,
    cached: Mutex<BTreeMap<BuildId, Option<Arc<Kallsyms>>>>,
}

impl Locator {
    /// Reads the list of symbols that [`Locator::kernel`] will most likely need, and blocks until it has.
    /// The running kernel takes about 30 ms to produce its own, so call this early, on a thread of its own.
    pub fn preload_kernel(&self, build_id: Option<&BuildId>) {
        if self.named_kallsyms().is_none()
            && self.settings.vmlinux.is_none()
            && build_id.is_none_or(|id| self.cached_kallsyms(id).is_none() && self.is_running(id))
        {
            // A failure is kept, and reported to whoever needs the list.
            let _ = self.running_kallsyms();
        }
    }

    /// The kernel proper: from the files that the user named, a vmlinux of its build, the cache, or the running one.
    pub fn kernel(&self, wanted: &WantedKernel<'_>) -> Result<Image, Missing> {
        if let Some(path) = &self.settings.vmlinux {
            let file = ElfFile::open(path).map_err(|error| Reason::Unreadable(error.to_string()).at(path))?;
            let file = self.adopt(file, path);
            let is_right = wanted.build_id.is_none_or(|id| file.is_build(id));
            let image = is_right.then(|| self.vmlinux_image(file, wanted)).flatten();
            return image.ok_or_else(|| Reason::WrongKernelFile.at(path));
        }
        let is_placed = wanted.reference.is_some_and(|(_, address)| address != 0);
        if wanted.needs_code && self.kcore().is_none() {
            let file = wanted.build_id.filter(|_| is_placed).and_then(|id| {
                self.local_vmlinux(id, wanted.release).or_else(|| self.fetch_debug_file(id, Path::new(KERNEL)))
            });
            return file
                .and_then(|file| self.vmlinux_image(file, wanted))
                .ok_or_else(|| Reason::NoKernelCode.at(KERNEL));
        }
        if let Some((list, path)) = self.named_kallsyms().zip(self.settings.kallsyms.as_ref()) {
            let image = self.kallsyms_image(list?, wanted);
            return image.ok_or_else(|| Reason::WrongKernelFile.at(path));
        }
        if !is_placed {
            let is_known = wanted.build_id.map_or(wanted.recorded_here, |id| self.is_running(id));
            return Err(if is_known { Reason::UnknownKernelAddress } else { Reason::OtherKernel }.at(KERNEL));
        }
        let Some(id) = wanted.build_id else {
            let list = self.same_boot(wanted)?;
            return self.kallsyms_image(list, wanted).ok_or_else(|| Reason::OtherKernel.at(KERNEL));
        };
        let fetched = || self.vmlinux_image(self.fetch_debug_file(id, Path::new(KERNEL))?, wanted);
        let image = (self.local_vmlinux(id, wanted.release).and_then(|file| self.vmlinux_image(file, wanted)))
            .or_else(|| wanted.needs_vmlinux.then(fetched).flatten())
            .or_else(|| self.kallsyms_image(&*self.cached_kallsyms(id)?, wanted));
        image.map(Ok).unwrap_or_else(|| {
            let list = if self.is_running(id) { self.running_kallsyms() } else { Err(Reason::OtherKernel.at(KERNEL)) };
            let image = list.and_then(|list| self.kallsyms_image(list, wanted).ok_or(Reason::OtherKernel.at(KERNEL)));
            image.or_else(|missing| fetched().ok_or(missing))
        })
    }

    /// A module: from its file, from the running kernel if that has the same build loaded, or from a saved list.
    pub fn module(&self, kernel: &WantedKernel<'_>, module: &WantedModule<'_>) -> Result<Image, Missing> {
        let name = module.name();
        let of_file = |file| Image::of_file(self, module.path.into(), file).shifted(MODULE_BASE.0, module.start);
        let fetched = || self.fetch_debug_file(module.build_id?, module.path).map(of_file);
        let from_file = || self.module_file(module).map(of_file);
        let first = kernel.needs_vmlinux.then(|| from_file().or_else(fetched)).flatten();
        let image = first.or_else(|| self.listed_module(kernel, module, &name)).or_else(from_file).or_else(fetched);
        image.ok_or_else(|| match self.kernel.running.get() {
            Some(Err(hidden)) if hidden.reason == Reason::HiddenAddresses => hidden.clone(),
            _ => Reason::OtherModule.at(module.path),
        })
    }

    fn listed_module(&self, kernel: &WantedKernel<'_>, module: &WantedModule<'_>, name: &str) -> Option<Image> {
        let image = |list: &Kallsyms, is_proven: bool, is_live: bool| {
            let tables = list.tables(Some(name))?;
            let first_function = tables.functions.lowest_address()?;
            let start = first_function / PAGE * PAGE;
            let live = is_live.then(|| RunningCode { module: Some(name.into()), first_function });
            let image = Image::of_kallsyms(self, module.path.into(), module.build_id, tables, live);
            // A list from another boot may describe another build of the module.
            (is_proven || start == module.start).then(|| image.shifted(start, module.start))
        };
        if kernel.needs_code && self.kcore().is_none() {
            return None;
        }
        if let Some(list) = self.named_kallsyms() {
            return image(list.ok()?, false, false);
        }
        match (module.build_id, self.running_module_id(name)) {
            (Some(id), Some(loaded)) if id.matches(&loaded) => image(self.running_kallsyms().ok()?, true, true),
            // The cached list may be of this boot and still describe the build that is loaded now.
            (Some(_), Some(_)) if self.same_boot(kernel).is_ok() => None,
            (None, _) if let Ok(list) = self.same_boot(kernel) => image(list, false, true),
            _ => {
                let list = self.cached_kallsyms(kernel.build_id?)?;
                is_at_recorded_address(&list, kernel).then(|| image(&list, false, false))?
            }
        }
    }

    fn module_file(&self, module: &WantedModule<'_>) -> Option<ElfFile> {
        let file = self.candidates([self.on_recording_machine(module.path)]).next();
        let Some(id) = module.build_id else { return file.filter(|_| self.settings.symfs.is_some()) };
        file.filter(|file| file.is_build(id)).or_else(|| self.debug_file_by_id(id))
    }

    fn is_running(&self, id: &BuildId) -> bool {
        self.running_kernel_id().is_some_and(|running| running.matches(id))
    }

    /// The running kernel's symbols, if it is the recorded one and has not moved since.
    fn same_boot(&self, wanted: &WantedKernel<'_>) -> Result<&Kallsyms, Missing> {
        let is_same =
            wanted.build_id.map_or(wanted.recorded_here && self.settings.symfs.is_none(), |id| self.is_running(id));
        let list = is_same.then(|| self.running_kallsyms()).transpose()?;
        list.filter(|list| is_at_recorded_address(list, wanted)).ok_or_else(|| Reason::OtherKernel.at(KERNEL))
    }

    fn named_kallsyms(&self) -> Option<Result<&Kallsyms, Missing>> {
        let path = self.settings.kallsyms.as_ref()?;
        Some(self.kernel.named.get_or_init(|| Kallsyms::read(path)).as_ref().map_err(Missing::clone))
    }

    fn cached_kallsyms(&self, id: &BuildId) -> Option<Arc<Kallsyms>> {
        let list = |path: &Path| Kallsyms::read(path).map_err(|missing| missing.reason);
        let read = || self.read_cached(id, CacheFile::Kallsyms, list).map(Arc::new);
        self.kernel.cached.lock().ok()?.entry(id.clone()).or_insert_with(read).clone()
    }

    /// Where distributions and kernel builds leave it.
    pub(crate) fn local_vmlinux(&self, id: &BuildId, release: Option<&str>) -> Option<ElfFile> {
        let release = release.unwrap_or_default();
        let (boot, modules) = (format!("/boot/vmlinux-{release}"), format!("/lib/modules/{release}"));
        let installed = ["/boot/vmlinux", &boot, &format!("{modules}/build/vmlinux"), &format!("{modules}/vmlinux")]
            .map(|path| self.on_recording_machine(path.as_ref()));
        let debug = self.debug_folders().flat_map(|folder| {
            [&boot, &format!("{boot}.debug"), &format!("{modules}/vmlinux")].map(|path| under(&folder, path.as_ref()))
        });
        let paths = debug.chain(installed).chain([PathBuf::from("vmlinux")]);
        self.debug_file_by_id(id).or_else(|| self.first_of_build(paths, id))
    }

    /// `None` if the file lacks the reference symbol.
    fn vmlinux_image(&self, file: ElfFile, wanted: &WantedKernel<'_>) -> Option<Image> {
        placed(Image::of_file(self, KERNEL.into(), file), wanted)
    }

    fn kallsyms_image(&self, list: &Kallsyms, wanted: &WantedKernel<'_>) -> Option<Image> {
        let is_live = wanted.build_id.map_or_else(|| self.same_boot(wanted).is_ok(), |id| self.is_running(id));
        let first_function = list.core.functions.lowest_address()?;
        let live = is_live.then_some(RunningCode { module: None, first_function });
        placed(Image::of_kallsyms(self, KERNEL.into(), wanted.build_id, &list.core, live), wanted)
    }
}

/// Moves the kernel to where it was recorded. If that is unknown, the user has named a file and vouches for it.
fn placed(image: Image, wanted: &WantedKernel<'_>) -> Option<Image> {
    let Some((name, recorded @ 1..)) = wanted.reference else { return Some(image.shifted(0, 0)) };
    let stated = image.function_table().address_of(name)?;
    Some(image.shifted(stated, recorded))
}

fn is_at_recorded_address(list: &Kallsyms, wanted: &WantedKernel<'_>) -> bool {
    wanted.reference.is_some_and(|(name, address)| list.core.functions.address_of(name) == Some(address))
}
