//! Which commands are timed, on which recordings.

use anyhow::{Result, ensure};

/// A row's name, its recording if it has one, and its arguments, in which `FILE` is that recording.
pub struct Row(pub &'static str, pub Option<&'static str>, pub &'static str);

/// Each table's name and rows.
pub const TABLES: [(&str, &[Row]); 3] = [("commands", COMMANDS), ("programs", PROGRAMS), ("scale", SCALE)];

const COMMANDS: &[Row] = &[
    Row("report-tiny", Some("tiny"), "report -i FILE --stdio"),
    Row("report-flat", Some("flat"), "report -i FILE --stdio"),
    Row("report-build", Some("build"), "report -i FILE --stdio"),
    Row("report-srcline", Some("flat"), "report -i FILE --stdio -s srcline"),
    Row("report-graph", Some("rust"), "report -i FILE --stdio --no-inline"),
    Row("report-inline", Some("rust"), "report -i FILE --stdio"),
    Row("report-jvm", Some("jvm"), "report -i FILE --stdio"),
    Row("report-dwarf", Some("dwarf"), "report -i FILE --stdio"),
    Row("report-rustc", Some("rustc"), "report -i FILE --stdio"),
    Row("types", Some("flat"), "report -i FILE --stdio -s type,typeoff"),
    Row("script-flat", Some("flat"), "script -i FILE"),
    Row("script-inline", Some("rust"), "script -i FILE"),
    Row("script-dwarf", Some("dwarf"), "script -i FILE"),
    Row("script-zstd", Some("zstd"), "script -i FILE"),
    Row("script-trace", Some("trace"), "script -i FILE"),
    Row("annotate-one", Some("flat"), "annotate -i FILE --stdio _PyEval_EvalFrameDefault"),
    Row("annotate-all", Some("tiny"), "annotate -i FILE --stdio"),
    Row("annotate-lines", Some("group"), "annotate -i FILE --stdio -l"),
    Row("inject", Some("rust"), "inject -i FILE -b -o out.data"),
    Row("diff", Some("flat"), "diff FILE FILE"),
    Row("flamegraph", Some("rust"), "flamegraph -i FILE"),
    Row("record-start", None, "record -q -o out.data true"),
    Row("stat-start", None, "stat -e task-clock,page-faults -o out.txt true"),
];

const PROGRAMS: &[Row] = &[
    Row("go-report", Some("go"), "report -i FILE --stdio"),
    Row("go-script", Some("go"), "script -i FILE"),
    Row("go-pprof", Some("go"), "export -i FILE --format pprof"),
    Row("node-report", Some("node"), "report -i FILE --stdio"),
    Row("node-script", Some("node"), "script -i FILE"),
    Row("node-firefox", Some("node"), "export -i FILE --format firefox"),
    Row("clang-report", Some("clang"), "report -i FILE --stdio"),
    Row("clang-pid", Some("clang"), "report -i FILE --stdio -s pid,sym"),
    Row("clang-time", Some("clang"), "report -i FILE --stdio -s time,sym"),
    Row("clang-symoff", Some("clang"), "report -i FILE --stdio -s symoff"),
    Row("clang-srcline", Some("clang"), "report -i FILE --stdio -s srcline"),
    Row("clang-type", Some("clang"), "report -i FILE --stdio -s type"),
    Row("clang-script", Some("clang"), "script -i FILE"),
    Row("clang-insn", Some("clang"), "script -i FILE -F +insn"),
    Row("clang-lines", Some("clang"), "script -i FILE -F +srcline"),
    Row("clang-json", Some("clang"), "data convert -i FILE --to-json out.json"),
    Row("clang-inject", Some("clang"), "inject -i FILE -b -o out.data"),
    Row("clang-diff", Some("clang"), "diff FILE FILE"),
    Row("clang-fp-report", Some("clang-fp"), "report -i FILE --stdio"),
    Row("clang-fp-self", Some("clang-fp"), "report -i FILE --stdio --no-children"),
    Row("clang-fp-script", Some("clang-fp"), "script -i FILE"),
    Row("clang-fp-parquet", Some("clang-fp"), "export -i FILE --format parquet"),
    Row("clang-dwarf-report", Some("clang-dwarf"), "report -i FILE --stdio"),
    Row("clang-dwarf-self", Some("clang-dwarf"), "report -i FILE --stdio --no-children"),
    Row("clang-dwarf-script", Some("clang-dwarf"), "script -i FILE"),
    Row("clang-dwarf-firefox", Some("clang-dwarf"), "export -i FILE --format firefox"),
];

const SCALE: &[Row] = &[
    Row("exits-report", Some("exits"), "report -i FILE --stdio"),
    Row("exits-script", Some("exits"), "script -i FILE"),
    Row("living-report", Some("living"), "report -i FILE --stdio"),
    Row("living-script", Some("living"), "script -i FILE"),
    Row("maps-report", Some("maps"), "report -i FILE --stdio"),
    Row("maps-script", Some("maps"), "script -i FILE"),
    Row("jit-report", Some("jit"), "report -i FILE --stdio"),
    Row("jit-script", Some("jit"), "script -i FILE"),
    Row("deep-report", Some("deep"), "report -i FILE --stdio --max-stack 10000"),
    Row("deep-script", Some("deep"), "script -i FILE --max-stack 10000"),
];

impl Row {
    /// perf has no flame graphs and exports, so it is timed on the first step towards one.
    pub fn perf_arguments(&self) -> &'static str {
        if self.2.starts_with("flamegraph") || self.2.starts_with("export") { "script -i FILE" } else { self.2 }
    }

    /// The cells before the figures.
    pub fn label(&self) -> String {
        let Self(name, recording, arguments) = self;
        let beside = if self.perf_arguments() == *arguments { "" } else { ", beside `perf script` alone" };
        format!("| {name} | `{}`{beside} | {} |", arguments.replace(" -i FILE", ""), recording.unwrap_or_default())
    }
}

/// The rows of all tables.
pub fn all() -> impl Iterator<Item = &'static Row> {
    TABLES.into_iter().flat_map(|(_, rows)| rows)
}

/// The names of all rows.
pub fn names() -> String {
    Vec::from_iter(all().map(|row| row.0)).join(", ")
}

/// The rows of each table that is named, and of the others those whose names start with one of these.
pub fn pick(tables: &[String], starts: &[String]) -> Result<Vec<Vec<&'static Row>>> {
    for start in starts {
        ensure!(all().any(|row| row.0.starts_with(start)), "no row is called `{start}`; there are {}", names());
    }
    let picked = TABLES.map(|(table, rows)| {
        let is_whole = tables.iter().any(|name| name == table);
        Vec::from_iter(rows.iter().filter(|row| is_whole || starts.iter().any(|start| row.0.starts_with(start))))
    });
    Ok(picked.into_iter().filter(|rows| !rows.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_picked_whole_and_rows_by_their_start() {
        let picked = pick(&["scale".into()], &["script-f".into(), "jit".into()]).unwrap();
        assert_eq!(
            Vec::from_iter(picked.iter().map(|rows| (rows[0].0, rows.len()))),
            [("script-flat", 1), ("exits-report", SCALE.len())]
        );
        assert!(pick(&[], &["nothing".into()]).is_err());
    }
}
