//! The kernel and its modules, on a made-up running system.

use std::path::Path;

use perfx_binary::dwarf::Detail;
use perfx_binary::{BuildId, BuildIdCache, FileOffset, Image, Locator, Reason, Settings, WantedKernel, WantedModule};
use perfx_testkit::{Scratch, seeded};
use proptest::prelude::*;

use crate::fixtures::{id_of, name_at, nm};

const TEXT: u64 = 0xffff_ffff_8100_0000;
const MODULE: u64 = 0xffff_ffff_c000_0000;
const LIST: &str = "0000000000000000 A fixed_percpu_data
ffffffff81000000 T _text
ffffffff81000000 t startup
ffffffff81000100 T __sched_text_start
ffffffff81000100 t __schedule
ffffffff81000200 T _etext
ffffffff82000000 D jiffies
ffffffffc0000080 t send\t[my_net]
ffffffffc0000010 t receive\t[my_net]
";

fn id(byte: u8) -> BuildId {
    BuildId::new(&[byte; 20]).unwrap()
}

/// Runs kernel `id(1)` with module `id(2)`.
fn system() -> Scratch {
    let note = |byte| [&[4u32, 20, 3].map(u32::to_ne_bytes).concat()[..], b"GNU\0", &[byte; 20]].concat();
    let scratch = Scratch::default();
    scratch.write("proc/kallsyms", LIST);
    scratch.write("sys/kernel/notes", note(1));
    scratch.write("sys/module/my_net/notes/.note.gnu.build-id", note(2));
    scratch
}

fn on(system: &Scratch) -> Settings {
    let build_id_cache = Some(BuildIdCache::new(system.path("cache")));
    Settings { system_root: system.root().into(), build_id_cache, ..Settings::default() }
}

fn at(build_id: Option<&BuildId>, text: u64) -> WantedKernel<'_> {
    WantedKernel { build_id, reference: Some(("_text", text)), ..WantedKernel::default() }
}

fn sampled(image: &Image, address: u64) -> String {
    name_at(image, image.elf_address(FileOffset(address)).unwrap().0).unwrap_or_default()
}

#[test]
fn the_running_kernel_serves_only_its_own_recordings_wherever_it_was_loaded() {
    let system = system();
    let (locator, moved) = (Locator::new(on(&system)), TEXT + 0x1e00_0000);
    let image = locator.kernel(&at(Some(&id(1)), moved)).unwrap();
    assert_eq!([0, 0x1ff, 0x200].map(|offset| sampled(&image, moved + offset)), ["startup", "__schedule", ""]);
    assert_eq!(
        image.data_symbol_at(image.elf_address(FileOffset(moved + (1 << 24))).unwrap()).unwrap().name,
        "jiffies"
    );
    let refusal = |wanted| locator.kernel(&wanted).err().map(|missing| missing.reason);
    let (ours, other) = (id(1), id(9));
    assert_eq!(refusal(WantedKernel { recorded_here: true, ..at(Some(&other), TEXT) }), Some(Reason::OtherKernel));
    assert_eq!(refusal(WantedKernel { recorded_here: true, ..at(None, moved) }), Some(Reason::OtherKernel));
    assert_eq!(refusal(WantedKernel { recorded_here: true, ..at(None, TEXT) }), None);
    assert_eq!(refusal(at(None, TEXT)), Some(Reason::OtherKernel));
    assert_eq!(refusal(at(Some(&ours), 0)), Some(Reason::UnknownKernelAddress));
}

#[test]
fn hidden_addresses_are_explained_and_not_cached() {
    let system = system();
    system.write("proc/kallsyms", "0000000000000000 T _text\n0000000000000000 t startup\n");
    let locator = Locator::new(on(&system));
    assert_eq!(locator.kernel(&at(Some(&id(1)), TEXT)).err().unwrap().reason, Reason::HiddenAddresses);
    assert!(locator.store_kallsyms().is_err() && !system.path("cache").exists());
}

#[test]
fn a_useless_list_in_the_cache_is_passed_over_with_a_warning() {
    let system = system();
    Locator::new(on(&system)).store_kallsyms().unwrap();
    system.sh("for list in cache/*kallsyms*/*/kallsyms; do echo '0000000000000000 T _text' >$list; done");
    let locator = Locator::new(on(&system));
    assert_eq!(sampled(&locator.kernel(&at(Some(&id(1)), TEXT)).unwrap(), TEXT), "startup");
    assert!(locator.warnings()[0].contains("kallsyms is passed over: kernel addresses are hidden; delete it"));
}

#[test]
fn a_cached_or_named_list_serves_after_the_kernel_is_gone() {
    let system = system();
    assert_eq!(Locator::new(on(&system)).store_kallsyms().unwrap(), id(1));
    system.sh("cmp proc/kallsyms cache/*kallsyms*/*/kallsyms; rm -r proc sys");
    let saved =
        system.write("saved", format!("\u{feff}{}", LIST.split_once('\n').unwrap().1.trim().replace('\n', "\r\n")));
    let module = WantedModule { path: Path::new("[my_net]"), build_id: None, start: MODULE };
    for (kallsyms, id) in [(None, id(1)), (Some(saved), id(9))] {
        let (locator, wanted) = (Locator::new(Settings { kallsyms, ..on(&system) }), at(Some(&id), TEXT));
        assert_eq!(sampled(&locator.kernel(&wanted).unwrap(), TEXT + 0x100), "__schedule");
        assert_eq!(sampled(&locator.module(&wanted, &module).unwrap(), MODULE + 0x10), "receive");
        assert!(locator.module(&wanted, &WantedModule { start: MODULE + 0x1000, ..module }).is_err());
    }
}

#[test]
fn a_loaded_module_must_be_the_recorded_build() {
    let system = system();
    let (locator, kernel, start) = (Locator::new(on(&system)), id(1), MODULE + 0x7000);
    locator.store_kallsyms().unwrap();
    let open = |id, start| {
        let module = WantedModule { path: Path::new("/lib/modules/1/my-net.ko.xz"), build_id: Some(&id), start };
        locator.module(&at(Some(&kernel), TEXT), &module)
    };
    assert_eq!(sampled(&open(id(2), start).unwrap(), start + 0x90), "send");
    assert_eq!(open(id(3), MODULE).err().unwrap().reason, Reason::OtherModule);
}

#[test]
fn code_comes_from_kcore() {
    let system = system();
    system.write("core.s", ".text\n.globl _start\n_start: .skip 0x100\n.ascii \"code\"\n");
    system.sh(&format!("gcc -nostdlib -static -Wl,--build-id=none -Wl,-Ttext={TEXT:#x} core.s -o proc/kcore"));
    let image = Locator::new(on(&system)).kernel(&at(Some(&id(1)), TEXT + 0x20_0000)).unwrap();
    let start = image.functions_named("__schedule")[0].start;
    assert_eq!(*image.code(start, 4).unwrap(), *b"code");
    // `script -F insn` asks once for each address, so the file stays open.
    system.sh("rm proc/kcore");
    assert_eq!(*image.code(start, 2).unwrap(), *b"co");
}

const SOURCE: &str = "void _text(void) {}
__attribute__((section(\".init.text\"))) void setup(void) {}
__attribute__((section(\".text.unlikely\"), aligned(256))) void rare(void) {}
";

fn line_of(image: &Image, address: u64) -> u32 {
    let address = image.elf_address(FileOffset(address)).unwrap();
    image.debug_info().unwrap().locate(&[address], Detail::Lines).location(0).unwrap().line
}

#[test]
fn vmlinux_gives_names_and_lines_if_it_is_the_recorded_build() {
    let system = system();
    system.write("k.c", SOURCE);
    system.sh("mkdir boot; gcc -g -nostdlib -static -Wl,--build-id,-e,_text k.c -o boot/vmlinux-1.0");
    let (path, address) = (system.path("boot/vmlinux-1.0"), |name| nm(&system, "boot/vmlinux-1.0", name));
    let (own, rare) = (id_of(&path), TEXT.wrapping_add(address("rare")).wrapping_sub(address("_text")));
    let named = Locator::new(Settings { vmlinux: Some(path), ..on(&system) });
    assert_eq!(named.kernel(&at(Some(&id(1)), TEXT)).err().unwrap().reason, Reason::WrongKernelFile);
    for locator in [named, Locator::new(Settings { symfs: Some(system.root().into()), ..on(&system) })] {
        let image = locator.kernel(&WantedKernel { release: Some("1.0"), ..at(Some(&own), TEXT) }).unwrap();
        assert_eq!((&*sampled(&image, rare), line_of(&image, rare)), ("rare", 3));
    }
}

#[test]
fn a_module_file_is_laid_out_as_the_kernel_does_even_when_compressed() {
    perfx_testkit::need_programs!("xz", "gzip");
    let system = system();
    system.write("m.c", SOURCE);
    system.sh("gcc -g -c m.c; ld -r --build-id m.o -o m.ko; xz -k m.ko; gzip -k m.ko");
    let (locator, own) = (Locator::new(on(&system)), id_of(&system.path("m.ko")));
    for name in ["m.ko", "m.ko.xz", "m.ko.gz"] {
        let module = WantedModule { path: &system.path(name), build_id: Some(&own), start: MODULE };
        let image = locator.module(&WantedKernel::default(), &module).unwrap();
        assert_eq!([0, 256].map(|offset| sampled(&image, MODULE + offset)), ["_text", "rare"]);
        assert_eq!([0, 256].map(|offset| line_of(&image, MODULE + offset)), [1, 3]);
    }
    assert_eq!(locator.warnings(), [""; 0]);

    system.sh("truncate -s 100 m.ko.xz; printf '\\377\\377\\377\\177' >>m.ko.gz");
    for (name, cause) in [("m.ko.xz", "it cannot be unpacked"), ("m.ko.gz", "it unpacks to over")] {
        let module = WantedModule { path: &system.path(name), build_id: Some(&own), start: MODULE };
        assert!(locator.module(&WantedKernel::default(), &module).is_err());
        let warnings = locator.warnings().concat();
        assert!(warnings.contains(&format!("{name} is passed over: {cause}")), "{warnings}");
    }
}

#[test]
fn every_line_of_a_long_list_is_read() {
    let system = system();
    proptest!(seeded(8), |(lengths in prop::collection::vec(1..200usize, 1500))| {
        let names: Vec<String> = lengths.iter().enumerate().map(|(index, &len)| format!("f{index:_<len$}")).collect();
        let lines = names.iter().zip(TEXT..).map(|(name, address)| format!("{address:x} t {name}\n"));
        let kallsyms = Some(system.write("list", lines.collect::<String>()));
        let image = Locator::new(Settings { kallsyms, ..on(&system) }).kernel(&WantedKernel::default()).unwrap();
        prop_assert_eq!(image.functions().map(|function| function.name).collect::<Vec<_>>(), names);
    });
}
