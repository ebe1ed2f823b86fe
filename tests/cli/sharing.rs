//! `buildid-list`, `buildid-cache` and `archive`.

use perfx_data::{SampleType, features};
use perfx_testkit::{Scratch, Story, need_programs};

use crate::bad_input::recording_of_work;
use crate::inject::three_files;
use crate::{PERFX, assert_contains, perfx, perfx_stderr, rows};

fn line_of(scratch: &Scratch, name: &str) -> String {
    format!("{} {}\n", perfx(scratch, &format!("buildid-list -i {name}")).trim(), scratch.path(name).display())
}

#[test]
fn a_list_has_the_headers_files_or_those_that_were_hit() {
    let scratch = Scratch::default();
    three_files(&scratch);
    perfx(&scratch, "inject --buildid-all -i perf.data -o all");
    let [app, caller, idle] = ["app", "libcaller", "libidle"].map(|name| line_of(&scratch, name));
    assert_eq!(perfx(&scratch, "buildid-list -f -i all"), format!("{app}{caller}{idle}"));
    assert_eq!(perfx(&scratch, "buildid-list -H -i all"), format!("{app}{caller}"));
    // Another host's files may be other builds than those here.
    assert!(perfx(&scratch, "buildid-list").starts_with(&format!("{:41}/", "")));
}

#[test]
fn perf_and_perfx_share_the_cache() {
    need_programs!("perf");
    let scratch = Scratch::default();
    three_files(&scratch);
    let [app, caller] = ["app", "libcaller"].map(|name| line_of(&scratch, name));
    perfx(&scratch, "inject -b -i perf.data -o ids");
    perfx(&scratch, "buildid-cache -a app");
    assert_eq!(scratch.sh("perf buildid-cache -l"), app);
    assert_eq!(perfx(&scratch, "buildid-cache -M ids"), caller);
    scratch.sh("perf buildid-cache -a libcaller; mv app libcaller.s; rm libcaller");
    assert_contains(&scratch.sh("perf script -i ids"), " work+");
    assert_contains(&perfx(&scratch, "script -i ids"), " call+");
    perfx(&scratch, "buildid-cache -p libcaller");
    assert_eq!(perfx(&scratch, "buildid-cache -l"), app);
    perfx(&scratch, "buildid-cache -r libcaller.s");
    assert_eq!(perfx(&scratch, "buildid-cache -l"), "");
}

#[test]
fn only_an_update_replaces_a_copy_and_one_bad_file_stops_no_other() {
    let scratch = Scratch::default();
    three_files(&scratch);
    scratch.sh("strip app -o stripped");
    assert_contains(&perfx_stderr(&scratch, "buildid-cache -a absent,stripped,app", 1), "cannot read absent");
    scratch.sh(&format!(
        "cmp stripped .debug/.build-id/*/*/elf; {PERFX} buildid-cache -u app; cmp app .debug/.build-id/*/*/elf"
    ));
    assert_eq!(perfx(&scratch, "buildid-cache -P -l"), "");
}

#[test]
fn plain_tar_unpacks_what_names_the_samples() {
    need_programs!("bzip2");
    let (scratch, elsewhere) = (Scratch::default(), Scratch::default());
    three_files(&scratch);
    scratch.sh("objcopy --only-keep-debug app app.debug; objcopy --strip-all --add-gnu-debuglink=app.debug app
                head -c 2000000 /dev/zero >>libcaller");
    assert_contains(&perfx_stderr(&scratch, "archive", 0), "add them with `inject -b`");
    perfx(&scratch, "inject -b -i perf.data -o perf.data");
    perfx(&scratch, "archive");
    let (expected, there) = (perfx(&scratch, "script"), elsewhere.root().display());
    let names = scratch.sh("tar tf perf.data.tar.bz2");
    assert!(names.contains("/debug\n") && !names.contains("libidle"), "{names}");
    scratch.sh(&format!(
        "rm app* lib*; mkdir {there}/.debug; tar xf perf.data.tar.bz2 -C {there}/.debug; mv perf.data {there}"
    ));
    assert_eq!(perfx(&elsewhere, "script"), expected);
}

#[test]
fn a_bundle_brings_its_recording_and_a_jit_map_for_that_alone() {
    let (scratch, elsewhere) = (Scratch::default(), Scratch::default());
    let name = format!("perf-{}.map", std::process::id());
    let map = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in("/tmp").unwrap();
    std::fs::write(&map, "5000 40 generated\n").unwrap();
    let (mut story, pid) = (Story::new(&scratch, SampleType::empty()), std::process::id() as i32);
    story.switch_to(pid, pid).map("//anon", 0x5000, 4096, 0).samples(1, "0x5008").save("perf.data");
    story.header.features.set(features::HOSTNAME, &"another".into());
    story.save("another.data");
    perfx(&scratch, "archive --all");
    drop(map);
    scratch.sh(&format!("mv perf.all-*.tar.bz2 another.data {}", elsewhere.root().display()));
    perfx(&elsewhere, "archive --unpack");
    assert_eq!(rows(&perfx(&elsewhere, "report --stdio -s sym")), ["100.00% [.] generated"]);
    assert!(!perfx(&elsewhere, "report --stdio -s sym -i another.data").contains("generated"));
    assert_contains(&perfx_stderr(&elsewhere, "archive --unpack", 1), "would replace a file here");
}

#[test]
fn an_archive_that_perf_lays_out_is_unpacked() {
    need_programs!("perf", "bzip2");
    let scratch = Scratch::default();
    three_files(&scratch);
    scratch.sh("perf buildid-cache -a app; tar cjf perf.data.tar.bz2 -C .debug .; rm -r .debug");
    assert_eq!(perfx_stderr(&scratch, "archive --unpack", 0), "");
    assert_eq!(perfx(&scratch, "buildid-cache -l"), line_of(&scratch, "app"));
}

#[test]
fn a_refused_archive_leaves_nothing_anywhere() {
    need_programs!("bzip2");
    let scratch = Scratch::default();
    scratch.sh("mkdir -p in/x/abcd outside; cd in; echo data >x/abcd/elf; echo data >.profile; ln x/abcd/elf hard
                ln -s ../outside link; truncate -s 9G x/huge");
    let outside = scratch.path("outside");
    for (make, why) in [
        ("tar cP x/abcd/elf .profile --transform 's,^.profile,../outside/f,'".into(), "leads outside"),
        (format!("tar cP x/abcd/elf .profile --transform 's,^.profile,{}/f,'", outside.display()), "leads outside"),
        ("tar c x/abcd/elf link .profile --transform 's,^.profile,link/abcd/elf,'".into(), "is a link"),
        ("tar c x/abcd/elf hard".into(), "is a link"),
        ("tar c x/abcd/elf .profile".into(), "is hidden or no recording"),
        ("tar c x/abcd/elf x/huge | head -c 4096".into(), "which is the limit"),
        ("(tar c x/abcd/elf; head -c 3000000 /dev/zero)".into(), "which is the limit"),
        ("tar c x/abcd/elf | head -c 514".into(), "ends inside a file"),
    ] {
        scratch.sh(&format!("cd in; {make} | bzip2 >../bad.tar.bz2"));
        assert_contains(&perfx_stderr(&scratch, "archive --unpack bad.tar.bz2", 1), why);
        assert_eq!(scratch.sh("find . -path ./in -prune -o ! -type d -print"), "./bad.tar.bz2\n", "{make}");
    }
}

#[test]
fn split_dwarf_is_found_under_symfs_and_travels_in_an_archive() {
    need_programs!("clang", "llvm-dwp");
    for is_packaged in [false, true] {
        let (scratch, elsewhere) = (Scratch::default(), Scratch::default());
        recording_of_work(&scratch, "mkdir o; clang -g -gsplit-dwarf -O2 -c prog.c -o o/a.o; mv o/a.o .; clang a.o");
        scratch.sh(if is_packaged { "llvm-dwp -e prog -o prog.dwp; rm -r o" } else { "mkdir bin; mv prog bin" });
        let mut story = Story::new(&scratch, SampleType::CALLCHAIN);
        let program = scratch.path(if is_packaged { "prog" } else { "bin/prog" });
        story.map(program.to_str().unwrap(), 0x1000, 0x1000, 0x1000).samples(1, "0x1000").save("perf.data");
        perfx(&scratch, "inject -b -i perf.data -o perf.data");
        perfx(&scratch, "archive");
        let expected = perfx(&scratch, "script");
        assert_contains(&expected, "peek");
        let there = elsewhere.root().display();
        scratch.sh(&format!("mv perf.data* {there}; mkdir -p {there}/root$PWD; mv * {there}/root$PWD"));
        assert_eq!(perfx(&elsewhere, "script --symfs root"), expected);
        perfx(&elsewhere, "archive --unpack");
        assert_eq!(perfx(&elsewhere, "script"), expected);
    }
}
