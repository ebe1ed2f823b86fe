//! Finding the right file, and refusing every other.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use perfx_binary::dwarf::Detail;
use perfx_binary::{BuildId, ElfAddress, ElfFile, Host, Inode, Locator, Reason, Settings, Wanted, own_vdso};
use perfx_testkit::{need, need_programs};

use crate::fixtures::{build, has, id_of, nm, open, project, with_id};

fn refusal(wanted: &Wanted<'_>) -> Option<Reason> {
    Locator::new(Settings::default()).open(wanted).err().map(|missing| missing.reason)
}

#[test]
fn another_build_and_other_kinds_of_file_are_refused_with_their_reasons() {
    let scratch = project();
    let id = build(&scratch);
    scratch.sh("gcc -DNAME=other main.c -o prog; gcc -DNAME=other -Wl,--build-id=none main.c -o plain; mkfifo fifo");
    let reason = |name| refusal(&with_id(&scratch.path(name), &id)).unwrap();
    assert_eq!(
        [reason("prog"), reason("plain"), reason("gone")],
        [Reason::OtherBuild, Reason::OtherBuild, Reason::NotFound]
    );
    assert_eq!(reason("main.c"), Reason::Malformed("not an ELF file".into()));
    assert_eq!(reason("fifo"), Reason::Unreadable("not a regular file".into()));
}

#[test]
fn ids_match_as_recordings_pad_and_cut_them() {
    let id = |hex: &str| BuildId::from_hex(hex).unwrap();
    assert!(id(&"ab".repeat(8)).matches(&id(&("ab".repeat(8) + &"00".repeat(12)))));
    assert!(id(&"ab".repeat(32)).matches(&id(&"AB".repeat(20))));
    assert!(!id(&"ab".repeat(8)).matches(&id(&"ab".repeat(20))));
    assert_eq!(id(&("ab".repeat(16) + "00000000")).unpadded().to_string(), "ab".repeat(16));
    assert_eq!([BuildId::from_hex("0000"), BuildId::from_hex("abc"), BuildId::from_hex("+1")], [None, None, None]);
}

#[test]
fn inodes_count_only_on_the_host_and_device_that_recorded() {
    const INODE: Inode = Inode { major: 8, minor: 1, number: 77, generation: 5 };
    let scratch = project();
    build(&scratch);
    let path = scratch.path("prog");
    let settings = || Settings { host: Host { inode_of: |_| Some(INODE), ..Host::default() }, ..Settings::default() };
    let refusal = |wanted: Wanted| Locator::new(settings()).open(&wanted).err().map(|missing| missing.reason);
    let at = |inode| Wanted { inode: Some(inode), recorded_here: true, ..Wanted::new(&path) };
    let (same, other) = (at(INODE), at(Inode { number: 78, ..INODE }));
    assert_eq!((refusal(same), refusal(other)), (None, Some(Reason::Replaced)));
    assert_eq!(refusal(at(Inode { generation: 4, ..INODE })), Some(Reason::Replaced));
    assert_eq!(refusal(at(Inode { generation: 0, ..INODE })), None);
    assert_eq!(refusal(Wanted { recorded_here: false, ..other }), None);
    assert_eq!(refusal(at(Inode { minor: 2, number: 1, ..INODE })), None);
    assert!(Locator::new(Settings { symfs: Some("/".into()), ..settings() }).open(&other).is_ok());
    let long_ago = SystemTime::now() - Duration::from_secs(3600);
    assert_eq!(refusal(Wanted { recorded_before: Some(long_ago), ..same }), Some(Reason::Replaced));
    assert_eq!(refusal(Wanted::new(&scratch.path("prog (deleted)"))), Some(Reason::Replaced));
}

#[test]
fn a_deleted_program_is_read_through_its_process() {
    let scratch = project();
    scratch.write("wait.c", "#include <stdio.h>\nint main(void) { puts(\"\"); fflush(stdout); return getchar(); }");
    scratch.sh("gcc -Wl,--build-id wait.c -o prog");
    let id = id_of(&scratch.path("prog"));
    let mut child = scratch.command(scratch.path("prog")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    scratch.sh("rm prog");
    let path = scratch.path("prog (deleted)");
    let wanted = Wanted { pid: Some(child.id()), recorded_here: true, ..with_id(&path, &id) };
    let outcomes = (refusal(&wanted), refusal(&Wanted { build_id: None, ..wanted }));
    child.wait().unwrap();
    assert_eq!(outcomes, (None, Some(Reason::NotFound)));
}

#[test]
fn debug_files_are_found_in_every_place_and_under_symfs() {
    let scratch = project();
    let id = build(&scratch);
    scratch.sh("objcopy --only-keep-debug prog linked; mkdir -p root/bin; objcopy -S --add-gnu-debuglink=linked prog root/bin/prog");
    let locator = Locator::new(Settings { symfs: Some(scratch.path("root")), ..Settings::default() });
    let finds = || has(&locator.open(&with_id(Path::new("/bin/prog"), &id)).unwrap(), "heavy");
    assert!(!finds());
    let by_id = format!("usr/lib/debug/{}.debug", id.index_path().display());
    for place in ["bin/linked", "bin/.debug/linked", "usr/lib/debug/bin/linked", "usr/lib/debug/bin/prog.debug", &by_id]
    {
        scratch.sh(&format!("install -D linked root/{place}"));
        assert!(finds(), "{place}");
        scratch.sh(&format!("rm root/{place}"));
    }
    scratch.sh(&format!("rm root/bin/prog; cp linked root/{by_id}"));
    assert!(finds());
}

#[test]
fn a_linked_debug_file_of_another_build_lends_no_names() {
    let scratch = project();
    for id in ["sha1", "none"] {
        let make = |name| scratch.sh(&format!("gcc -g -DNAME={name} -Wl,--build-id={id} main.c -o debug"));
        make("heavy");
        scratch.sh("objcopy -S --add-gnu-debuglink=debug debug prog");
        assert!(has(&open(&scratch.path("prog")), "heavy"));
        make("other");
        assert!(!has(&open(&scratch.path("prog")), "other"));
    }
}

#[test]
fn entries_that_dwz_moved_out_are_found() {
    need_programs!("dwz");
    let scratch = project();
    let source = "static inline int shared_helper(volatile int *n) { while (*n) --*n; return *n; }
        int main(int n, char **v) { return shared_helper(&n); }";
    scratch.write("shared.c", source);
    for flags in ["", "--dwarf-5"] {
        scratch.sh(&format!("gcc -O2 -g shared.c -o one; cp one two; rm -f common; dwz {flags} -m common one two"));
        let main = nm(&scratch, "one", "main");
        let addresses: Vec<ElfAddress> = (main..main + 40).map(ElfAddress).collect();
        let sources = open(&scratch.path("one")).debug_info().unwrap().locate(&addresses, Detail::Inlines);
        assert_eq!(sources.names().iter().map(|name| &*name.text).collect::<Vec<_>>(), ["shared_helper"], "{flags}");
    }
}

#[test]
fn our_own_vdso_serves_only_when_it_is_the_same() {
    let own = own_vdso().and_then(|bytes| ElfFile::from_bytes(bytes).ok());
    need!(own.as_ref().is_some_and(|own| own.build_id().is_some()), "there is no vdso with a build id");
    let (path, own) = (Path::new("[vdso]"), own.unwrap());
    let image = Locator::new(Settings::default()).open(&with_id(path, own.build_id().unwrap())).unwrap();
    assert!(image.functions().any(|function| function.name.ends_with("clock_gettime")));
    let here = Wanted { recorded_here: true, ..Wanted::new(path) };
    assert_eq!((refusal(&here), refusal(&Wanted::new(path))), (None, Some(Reason::OtherVdso)));
    assert_eq!(refusal(&Wanted { build_id: BuildId::new(&[1; 20]).as_ref(), ..here }), Some(Reason::OtherVdso));
}
