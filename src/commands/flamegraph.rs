//! `perfx flamegraph`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use perfx_profile::parallel::drop_later;
use perfx_profile::query::{ChainOrder, FlameGraph, Pairing, Scope, Side, Sieve, Stacks, Wording};
use perfx_view::export::folded;
use perfx_view::flamegraph::{MOST_BOXES, Page, svg};

use super::analysis::{Folded, NO_SAMPLES, Opened, SourceOptions, Sources};
use crate::cli::{Command, Content, Context, Operands, Options, leave_to_exit};

#[derive(Default)]
pub struct Flamegraph {
    output: Option<PathBuf>,
    title: Option<String>,
    is_inverted: bool,
    base: Option<PathBuf>,
    sources: SourceOptions,
}

impl Command for Flamegraph {
    const NAME: &str = "flamegraph";
    const SUMMARY: &str = "Draw recordings or folded stacks as an interactive flame graph";
    const OPERANDS: Operands = Operands::Mixed("[RECORDING-OR-FOLDED-TEXT...]");

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .value(
                "-o, --output=FILE",
                "the picture, or - for standard output; by default flamegraph.svg",
                |s, path| s.output = Some(path),
            )
            .value("--title=TEXT", "its heading", |s, title| s.title = Some(title))
            .switch("--inverted", "start from the sampled functions, with their callers below", |s, on| {
                s.is_inverted = on
            })
            .value("--diff=BASE", "colour what grew and shrank since this profile", |s, path| s.base = Some(path))
            .include(SourceOptions::options(), |s| &mut s.sources)
    }

    fn run(self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        let (output, has_base) = (self.output.unwrap_or("flamegraph.svg".into()), self.base.is_some());
        let mut sources = Sources::new(self.sources, self.base, operands, context)?;
        let out = sources.destination(&output, Content { is_text: true, is_private: false })?;
        let mut stacks = Stacks::new(if self.is_inverted { ChainOrder::Callee } else { ChainOrder::Caller });
        let mut names = read_all(&mut sources, has_base, &mut stacks)?;

        let graph = FlameGraph::new(&stacks, MOST_BOXES);
        let base = has_base.then(|| names.remove(0));
        ensure!(graph.total.period > 0, "nothing to draw: {NO_SAMPLES}");
        ensure!(!has_base || graph.total.base > 0, "nothing to compare with: in the base, {NO_SAMPLES}");
        let title = self.title.unwrap_or_else(|| match &names[..] {
            [first, _, _, ..] => format!("{first} and {} more", names.len() - 1),
            _ => names.join(" and "),
        });
        let picture = svg(&graph, &Page { title, quantity: sources.quantity(), base, is_inverted: self.is_inverted });
        out.finish(|out| out.write_all(&picture))?;
        if output != *"-" {
            context.terminal.say(format_args!("Wrote {}; open it in a browser.", output.display()));
        }
        leave_to_exit((graph, picture));
        leave_to_exit((stacks, sources));
        Ok(ExitCode::SUCCESS)
    }
}

/// Adds the stacks of every input, of which the first may be a base. Returns their names, without the folders, since
/// pictures get shared.
fn read_all(sources: &mut Sources, has_base: bool, stacks: &mut Stacks) -> Result<Vec<String>> {
    let (mut names, mut compared) = (Vec::new(), Vec::new());
    for index in 0..sources.inputs.len() {
        let side = if has_base && index == 0 { Side::Base } else { Side::Shown };
        let name = match sources.inputs[index].open_or_read()? {
            Opened::Text { name, text } => {
                let shown = name.display();
                ensure!(
                    !sources.needs_recordings(),
                    "{shown} is folded text, which only --focus and --ignore can filter"
                );
                let added = stacks.add_named(side, folded::read(&text), &sources.sieve);
                added.with_context(|| format!("{shown} is neither a recording nor folded text"))?;
                name
            }
            Opened::Recording(recording) => {
                let (name, folded) = (recording.name.clone(), sources.fold(index, *recording, false, true)?);
                // Pairing needs both profiles at once. Otherwise only one is held at a time.
                if has_base && (side == Side::Base || compared.first().is_some_and(|&(side, _)| side == Side::Base)) {
                    compared.push((side, folded));
                } else {
                    stacks.add_profile(side, &folded.profile, &folded.names, &folded.picker(&sources.sieve), None);
                    drop_later(folded);
                }
                name
            }
        };
        names.push(name.file_name().unwrap_or(name.as_os_str()).to_string_lossy().into_owned());
    }
    add_paired(&compared, &sources.sieve, stacks);
    Ok(names)
}

fn add_paired(compared: &[(Side, Folded)], sieve: &Sieve, stacks: &mut Stacks) {
    let scopes =
        compared.iter().map(|(_, Folded { profile, names, .. })| Scope { profile, names, wording: Wording::default() });
    let pairing = Pairing::new(&Vec::from_iter(scopes));
    let sieve = Sieve { filter: pairing.widen(&sieve.filter), ..sieve.clone() };
    for (index, (side, folded)) in compared.iter().enumerate() {
        stacks.add_profile(*side, &folded.profile, &folded.names, &folded.picker(&sieve), Some((&pairing, index)));
    }
}
