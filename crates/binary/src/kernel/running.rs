//! What the running kernel tells of itself, through `/sys` and `/proc`.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use object::read::elf::NoteIterator;
use object::{Endianness, elf};

use super::Kallsyms;
use crate::elf::build_id_in;
use crate::file::{open_regular, under};
use crate::{Arch, BuildId, ElfAddress, ElfFile, Locator, Missing};

/// More than the headers of `/proc/kcore` take.
const KCORE_HEADERS: u64 = 64 << 10;
/// More than any function takes.
const MAX_CODE: u64 = 16 << 20;

impl Locator {
    /// The build id of the running kernel.
    pub fn running_kernel_id(&self) -> Option<&BuildId> {
        self.kernel.running_id.get_or_init(|| self.id_in_notes("sys/kernel/notes")).as_ref()
    }

    /// The build id of a loaded module, by its name in `/proc/modules`.
    pub fn running_module_id(&self, name: &str) -> Option<BuildId> {
        self.id_in_notes(&format!("sys/module/{name}/notes/.note.gnu.build-id"))
    }

    fn id_in_notes(&self, path: &str) -> Option<BuildId> {
        let mut notes = Vec::new();
        open_regular(&under(&self.settings.system_root, path.as_ref())).ok()?.read_to_end(&mut notes).ok()?;
        let endian = Endianness::default();
        build_id_in(NoteIterator::<elf::FileHeader32<Endianness>>::new(endian, 4, &notes).ok()?, endian)
    }

    pub(crate) fn running_kallsyms_path(&self) -> PathBuf {
        self.settings.system_root.join("proc/kallsyms")
    }

    pub(super) fn running_kallsyms(&self) -> Result<&Kallsyms, Missing> {
        self.kernel
            .running
            .get_or_init(|| Kallsyms::read(&self.running_kallsyms_path()))
            .as_ref()
            .map_err(Missing::clone)
    }

    pub(super) fn kcore(&self) -> Option<&Kcore> {
        self.kernel.kcore.get_or_init(|| Kcore::open(&self.settings.system_root.join("proc/kcore"))).as_ref()
    }
}

/// `/proc/kcore` cannot be mapped, so its headers are read apart from its content.
pub(super) struct Kcore {
    file: Mutex<File>,
    headers: ElfFile,
}

impl Kcore {
    fn open(path: &Path) -> Option<Self> {
        let (file, mut headers) = (open_regular(path).ok()?, Vec::new());
        (&file).take(KCORE_HEADERS).read_to_end(&mut headers).ok()?;
        Some(Self { file: file.into(), headers: ElfFile::from_bytes(headers).ok()? })
    }

    fn read(&self, address: ElfAddress, len: u64) -> Option<Vec<u8>> {
        let offset = self.headers.file_offset(address)?;
        let mut code = vec![0; Some(len).filter(|&len| len <= MAX_CODE)? as usize];
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset.0)).and_then(|_| file.read_exact(&mut code)).ok()?;
        Some(code)
    }
}

/// The way to the code of an image that is the same build as the running kernel, or as one of its modules.
pub(crate) struct RunningCode {
    pub(super) module: Option<String>,
    /// The address of the image's first function. The running one may be elsewhere, after a reboot.
    pub(super) first_function: u64,
}

impl RunningCode {
    pub(crate) fn read(&self, locator: &Locator, address: ElfAddress, len: u64) -> Option<Vec<u8>> {
        let kcore = locator.kcore()?;
        let now = locator.running_kallsyms().ok()?.tables(self.module.as_deref())?.functions.lowest_address()?;
        kcore.read(ElfAddress(address.0.wrapping_sub(self.first_function).wrapping_add(now)), len)
    }

    pub(crate) fn arch(locator: &Locator) -> Option<Arch> {
        locator.kcore().map(|kcore| kcore.headers.arch())
    }
}
