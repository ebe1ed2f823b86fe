//! The build-id cache.

use std::io::{self, Write};
use std::path::Path;

use perfx_binary::{BuildId, BuildIdCache, CacheFile, Locator, Settings, Wanted};
use perfx_testkit::{Scratch, need_programs};

use crate::fixtures::{build, has, project, with_id};

fn caching(scratch: &Scratch) -> (BuildIdCache, Locator) {
    let cache = BuildIdCache::new(scratch.path(".debug"));
    (cache.clone(), Locator::new(Settings { build_id_cache: Some(cache), ..Settings::default() }))
}

#[test]
fn a_stored_build_and_its_debug_file_outlive_a_rebuild_in_place() {
    let scratch = project();
    let (id, path, (cache, locator)) = (build(&scratch), scratch.path("prog"), caching(&scratch));
    scratch.sh("objcopy --only-keep-debug prog debug; objcopy -S --add-gnu-debuglink=debug prog");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(locator.store(&Wanted::new(&path)).unwrap(), id));
        }
    });
    assert_eq!(scratch.sh(&format!("ls -A .debug/{}/", id.index_path().display())), "debug\nelf\n");
    scratch.sh("gcc -DNAME=other main.c -o new; cat new >prog; cat new >debug");
    let image = locator.open(&with_id(&path, &id)).unwrap();
    assert!(has(&image, "heavy") && image.program().is_some());

    let new_id = locator.store(&Wanted::new(&path)).unwrap();
    assert!(cache.remove(&new_id).unwrap() && !cache.remove(&new_id).unwrap());
    assert_eq!(cache.purge(Some(Path::new("/other"))).unwrap(), []);
    assert_eq!(cache.purge(Some(&path)).unwrap()[0].build_id, id);
    assert_eq!(scratch.sh("ls -A .debug"), "");
}

#[test]
fn perf_and_perfx_read_what_the_other_stored() {
    need_programs!("perf");
    let scratch = project();
    let (ours, path, (cache, locator)) = (build(&scratch), scratch.path("prog"), caching(&scratch));
    locator.store(&Wanted::new(&path)).unwrap();
    assert_eq!(scratch.sh("perf buildid-cache -l"), format!("{ours} {}\n", path.display()));
    scratch.sh("gcc -DNAME=other -Wl,--build-id=0x0011223344556677889900112233445566778899 main.c -o prog");
    scratch.sh("perf buildid-cache -a prog; rm prog");
    let theirs = &cache.list().unwrap()[0];
    assert_eq!(theirs.origin, path);
    assert!(has(&locator.open(&with_id(&path, &theirs.build_id)).unwrap(), "other"));
}

#[test]
fn a_failed_copy_leaves_no_entry_and_no_path_leads_outside() {
    let scratch = Scratch::default();
    let ((cache, _), id) = (caching(&scratch), BuildId::from_hex("abcd").unwrap());
    let origin = Path::new("/../../escape");
    let half = |file: &mut std::fs::File| file.write_all(b"half").and(Err(io::Error::other("full")));
    assert!(cache.add(&id, origin, CacheFile::Elf, half).is_err());
    assert_eq!(scratch.sh("find . ! -type d"), "");
    cache.add(&id, origin, CacheFile::Elf, |file| file.write_all(b"whole")).unwrap();
    assert_eq!(scratch.sh("find . -type f"), "./.debug/escape/abcd/elf\n");
}
