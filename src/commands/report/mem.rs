//! `perfx mem report`: `report --mem-mode`, or a list of the samples.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use perfx_profile::Detail;
use perfx_profile::stream::Wants;
use perfx_view::report::AccessList;

use super::Report;
use crate::cli::{Command, Context, Operands, Options};
use crate::commands::analysis::{MEMORY_KEYS, Recording};

const TYPE_KEYS: &str = "mem,snoop,tlb,type";

pub struct MemReport {
    report: Report,
    by_type: bool,
    lists: bool,
    list: AccessList,
}

impl Default for MemReport {
    fn default() -> Self {
        let mut report = Report::default();
        (report.table.modes.memory, report.table.shows_samples) = (true, true);
        Self { report, by_type: false, lists: false, list: AccessList::default() }
    }
}

impl Command for MemReport {
    const NAME: &str = "mem report";
    const SUMMARY: &str = "Show which data was touched, where it came from and what that cost";
    const OPERANDS: Operands = Report::OPERANDS;

    fn options() -> Options<Self> {
        let taken = ["-T", "-p", "-t", "-x", "--field-separator", "--dump-raw-trace", "--mem-mode", "--branch-stack"];
        Options::<Self>::new()
            .switch("-T, --type-profile", "group by the type of the data", |s, on| s.by_type = on)
            .switch("-p, --phys-data", "add the physical address", |s, on| s.list.physical = on)
            .switch("--data-page-size", "add the size of the data's page", |s, on| s.list.page_size = on)
            .switch("-D, --dump-raw-samples", "print a line for each sample", |s, on| s.lists = on)
            .value("-x, --field-separator=TEXT", "part the columns with this", |s, text| s.list.separator = Some(text))
            .ignored(&["-t, --type=KINDS"], "each recorded kind of access has a table of its own")
            .include(taken.into_iter().fold(Report::options(), Options::without), |s| &mut s.report)
    }

    fn run(mut self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        if self.lists {
            self.report.take_operands(&operands, context)?;
            return self.print_list(context);
        }
        let keys = [
            Some(if self.by_type { TYPE_KEYS } else { MEMORY_KEYS }),
            self.list.physical.then_some("phys_daddr"),
            self.list.page_size.then_some("data_page_size"),
        ];
        self.report.table.default_keys = Some(Vec::from_iter(keys.into_iter().flatten()).join(","));
        self.report.table.separator = self.list.separator;
        self.report.run(operands, context)
    }
}

impl MemReport {
    fn print_list(self, context: &Context) -> Result<ExitCode> {
        let Report { input, symbols, filter, .. } = self.report;
        let detail = Detail { symbols: true, mangled: !symbols.demangle, ..Detail::default() };
        let mut session = input.open()?.into_session(symbols.locator(context, input.force), detail);
        session.selection = filter.selection(session.header())?;
        let list = AccessList { filter: filter.filter, ..self.list };
        let mut out = context.terminal.output()?;
        out.write_all(list.header().as_bytes())?;
        let streamed = session.stream(&Wants { locations: true, ..Wants::default() }, |slice| {
            out.write_all(&list.lines(slice)?).context("cannot write the output")
        })?;
        out.finish()?;
        Recording::warn(context, &streamed.summary);
        Recording::warn_of_files(context, &streamed.files);
        Ok(ExitCode::SUCCESS)
    }
}
