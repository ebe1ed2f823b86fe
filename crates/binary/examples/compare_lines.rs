//! Times the lookup of lines and inline frames in a file with DWARF, and compares them with `llvm-symbolizer`'s.
//!
//! `cargo run --release -p perfx-binary --example compare_lines FILE [ADDRESSES [--time-only]]`

#[path = "../tests/binary/symbolizer.rs"]
mod symbolizer;

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use perfx_binary::ElfFile;
use perfx_binary::dwarf::{DebugInfo, Detail};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = PathBuf::from(arguments.next().ok_or("usage: compare_lines FILE [ADDRESSES [--time-only]]")?);
    let count = arguments.next().map_or(Ok(100_000), |count| count.parse())?;
    let addresses = symbolizer::code_addresses(&ElfFile::open(&path)?, count);
    let only_time = arguments.next().is_some_and(|option| option == "--time-only");
    for detail in [Detail::Lines, Detail::Inlines, Detail::Both] {
        let info = DebugInfo::new(Arc::new(ElfFile::open(&path)?), None, None);
        let start = Instant::now();
        let sources = info.locate(&addresses, detail);
        let first = start.elapsed();
        info.locate(&addresses, detail);
        println!("{detail:?}: {first:.1?}, and {:.1?} a second time", start.elapsed() - first);
        if detail == Detail::Both && !only_time {
            let differences = symbolizer::differences(&path, &addresses, &sources);
            differences.iter().for_each(|difference| println!("{difference}"));
            println!("{} of {} addresses differ", differences.len(), addresses.len());
        }
    }
    Ok(())
}
