//! `report --tasks` and `--mmaps`: the threads as a tree, each with its mappings as in `/proc/PID/maps`.

use std::io::{self, Write};

use perfx_profile::{Region, Tasks};

use crate::text::escape;

/// Prints the threads, and whatever mappings were read with them.
pub fn tasks(tasks: &Tasks, out: &mut impl Write) -> io::Result<()> {
    let mut out = io::BufWriter::new(out);
    writeln!(out, "# {:>8} {:>8} {:>8}  comm", "pid", "tid", "ppid")?;
    for (depth, task) in tasks.tree() {
        let name = task.name.as_deref().map_or_else(|| format!(":{}", task.tid).into(), escape);
        let indent = " ".repeat(depth);
        writeln!(out, "  {:8} {:8} {:8} |{indent}{name}", task.pid, task.tid, task.parent_tid)?;
        for region in tasks.regions(task) {
            writeln!(out, "{:32}{indent}{}", "", describe(&region))?;
        }
    }
    out.flush()
}

fn describe(Region { addresses, offset, protection, flags, build_id, path }: &Region) -> String {
    const MAP_SHARED: u32 = 1;
    let access = [(1, 'r'), (2, 'w'), (4, 'x')].map(|(bit, letter)| if protection & bit != 0 { letter } else { '-' });
    let (access, sharing) = (String::from_iter(access), if flags & MAP_SHARED != 0 { 's' } else { 'p' });
    let (build_id, path) = (build_id.as_ref().map(ToString::to_string), String::from_utf8_lossy(path));
    let (start, end, build_id) = (addresses.start, addresses.end, build_id.unwrap_or_default());
    format!("{start:x}-{end:x} {access}{sharing} {offset:08x} {build_id} {}", escape(&path))
}
