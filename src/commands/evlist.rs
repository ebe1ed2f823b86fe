//! `perfx evlist`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use perfx_view::header::{EventDetail, list_events};

use super::analysis::Input;
use crate::cli::{Command, Context, Options};

#[derive(Default)]
pub struct Evlist {
    input: Input,
    detail: EventDetail,
}

impl Command for Evlist {
    const NAME: &str = "evlist";
    const SUMMARY: &str = "List the events of a recording";

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .include(Input::options(), |s| &mut s.input)
            .switch("-v, --verbose", "show all that each event asked of the kernel", |s, on| s.detail.attributes = on)
            .switch("-F, --freq", "show each event's frequency or period", |s, on| s.detail.rate = on)
            .switch("-g, --group", "show a line for each group", |s, on| s.detail.groups = on)
            .switch("--trace-fields", "show the names of each tracepoint's fields", |s, on| s.detail.trace_fields = on)
    }

    fn run(self, _: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        context.terminal.print(&list_events(self.input.open()?.header(), self.detail))
    }
}
