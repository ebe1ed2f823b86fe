//! Damaged code and debug information give poorer answers, but no panic and no hang.

use perfx_binary::{ElfAddress, ElfFile};
use perfx_testkit::{Scratch, seeded};
use perfx_types::{Landing, Target};
use proptest::collection::vec;
use proptest::prelude::any;
use proptest::test_runner::TestRunner;

use crate::{ask, open};

#[test]
fn changed_bytes_never_stop_the_analysis() {
    let scratch = Scratch::default();
    scratch.write("patterns.c", include_str!("programs/patterns.c"));
    scratch.sh("gcc -g -O2 patterns.c -o program");
    let file = ElfFile::open(&scratch.path("program")).unwrap();
    let code = file.find_section(".text").unwrap().range();
    let addresses = || (code.start.0..code.end.0).map(ElfAddress);
    let typed = |name, landing| {
        let answers = ask(&open(&scratch.path(name)), addresses(), landing);
        answers.iter().filter(|answer| matches!(answer.target, Target::Field(_))).count()
    };
    assert!(typed("program", Landing::On) > 50);

    let sections = [".text", ".debug_info", ".debug_abbrev", ".debug_loclists"].map(|name| file.section(name).unwrap());
    let changes = (0..sections.len(), vec(any::<(usize, u8)>(), 1..60), any::<bool>());
    let survives = |(section, changes, is_late): (usize, Vec<(usize, u8)>, bool)| {
        let (mut bytes, section) = (file.data().to_vec(), sections[section]);
        let start = section.as_ptr().addr() - file.data().as_ptr().addr();
        changes.into_iter().for_each(|(at, byte)| bytes[start + at % section.len()] = byte);
        scratch.write("damaged", bytes);
        typed("damaged", if is_late { Landing::After } else { Landing::On });
        Ok(())
    };
    TestRunner::new(seeded(200)).run(&changes, survives).unwrap();
}
