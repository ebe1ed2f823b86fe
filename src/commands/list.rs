//! `perfx list`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use perfx_record::Machine;
use perfx_record::event::{Class, Listed, catalog, matches_glob};
use serde_json::json;

use crate::cli::{Command, Content, Context, Destination, Operands, Options};

/// Each class, the words that choose it, its heading if it has one, and the kind of its events.
const CLASSES: [(Class, &[&str], Option<&str>, &str); 6] = [
    (Class::Pmu, &["pmu"], None, "Kernel PMU event"),
    (Class::Tracepoint, &["tracepoint"], None, "Tracepoint event"),
    (Class::Cache, &["cache", "hwcache"], Some("legacy cache"), "Hardware cache event"),
    (Class::Hardware, &["hw", "hardware"], Some("legacy hardware"), "Hardware event"),
    (Class::Software, &["sw", "software"], Some("software"), "Software event"),
    (Class::Tool, &["sw", "software", "tool"], Some("tool"), "Tool event"),
];

/// The events that are numbers, not names.
const FORMS: &str = "
  rNNN                                               [Raw event descriptor]
  PMU/term=value,.../modifier                        [Raw event descriptor]
  mem:<addr>[/len][:access]                          [Hardware breakpoint]
";

#[derive(Default)]
pub struct ListCommand {
    json: bool,
    names_only: bool,
    no_descriptions: bool,
    details: bool,
    pmu: Option<String>,
    output: Option<PathBuf>,
}

/// An event with its row of [`CLASSES`].
type Found = (usize, Listed);

impl Command for ListCommand {
    const NAME: &str = "list";
    const SUMMARY: &str = "List the events that this machine has";
    const OPERANDS: Operands = Operands::Mixed("[hw|sw|cache|tracepoint|pmu|PATTERN...]");

    fn options() -> Options<Self> {
        Options::<Self>::new()
            .switch("-d, --desc", "describe the events, as is the default", |s, on| s.no_descriptions = !on)
            .switch("-v, --long-desc", "as -d", |s, on| s.no_descriptions &= !on)
            .switch("--details", "show the terms that each event stands for", |s, on| s.details = on)
            .switch("-j, --json", "print JSON", |s, on| s.json = on)
            .switch("--raw-dump", "print only the names, on one line", |s, on| s.names_only = on)
            .value("--unit=PMU", "only the events of this PMU", |s, pmu| s.pmu = pmu)
            .value("-o, --output=FILE", "write the list here", |s, path| s.output = path)
            .ignored(&["--deprecated"], "no event is hidden")
            .ignored(&["--debug"], "perfx has no debugging output")
    }

    fn run(self, operands: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        let words: Vec<_> = operands.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let found = self.find(&words, context)?;
        if found.is_empty() {
            context.terminal.note("this machine has no such event");
        }
        let text = if self.json {
            format!("{:#}\n", found.iter().map(as_json).collect::<serde_json::Value>())
        } else if self.names_only {
            found.iter().map(|(_, event)| format!("{} ", event.name)).collect::<String>() + "\n"
        } else {
            self.as_text(&found) + if words.is_empty() && self.pmu.is_none() { FORMS } else { "" }
        };
        let Some(path) = &self.output else { return context.terminal.print(&text) };
        let destination = Destination::open(path, Content { is_text: true, is_private: false }, &[], context)?;
        destination.finish(|out| out.write_all(text.as_bytes()))?;
        Ok(ExitCode::SUCCESS)
    }
}

impl ListCommand {
    fn find(&self, words: &[String], context: &Context) -> Result<Vec<Found>> {
        if let Some(word) = words
            .iter()
            .find(|word| ["sdt", "metric", "metrics", "metricgroup", "metricgroups", "pfm"].contains(&word.as_str()))
        {
            bail!("`list {word}` is not supported: perfx has no tables of vendors' metrics or of user-space probes");
        }
        let is_class = |word: &str| CLASSES.iter().any(|(_, names, ..)| names.contains(&word));
        let patterns: Vec<_> = words.iter().filter(|word| !is_class(word)).map(|word| pattern(word)).collect();
        let (machine, mut found) = (Machine::host(), Vec::new());
        for (row, (class, names, ..)) in CLASSES.iter().enumerate() {
            let is_named = words.iter().any(|word| names.contains(&word.as_str()));
            let takes_all = is_named || words.is_empty();
            if !takes_all && patterns.is_empty() {
                continue;
            }
            let events = match catalog(&machine, *class) {
                Err(error) if !is_named => {
                    context.terminal.note(error);
                    continue;
                }
                events => events?,
            };
            let is_wanted =
                |event: &Listed| takes_all || patterns.iter().any(|pattern| matches_glob(pattern, &event.name));
            let is_of_pmu = |event: &Listed| self.pmu.as_ref().is_none_or(|pmu| matches_glob(pmu, &event.pmu));
            found.extend(events.into_iter().filter(is_wanted).filter(is_of_pmu).map(|event| (row, event)));
        }
        Ok(found)
    }

    fn as_text(&self, found: &[Found]) -> String {
        let mut text = String::new();
        for class in found.chunk_by(|a, b| a.0 == b.0) {
            let (_, _, heading, kind) = CLASSES[class[0].0];
            text.extend(heading.map(|heading| format!("\n{heading}:\n")));
            for (_, event) in class {
                text += &match event.description.as_ref().filter(|_| !self.no_descriptions) {
                    Some(description) => format!("  {}\n       [{description}. Unit: {}]\n", event.name, event.pmu),
                    None => format!("  {:50} [{kind}]\n", event.name),
                };
                text.extend(self.details.then(|| format!("        {}\n", event.encoding)));
            }
        }
        text
    }
}

/// A word without a wildcard matches anywhere in a name, unless it is a tracepoint's whole name.
fn pattern(word: &str) -> String {
    match word {
        _ if word.ends_with(':') => format!("{word}*"),
        _ if word.contains([':', '*', '?', '[']) => word.into(),
        _ => format!("*{word}*"),
    }
}

fn as_json((row, event): &Found) -> serde_json::Value {
    let (_, _, heading, kind) = CLASSES[*row];
    let mut object =
        json!({ "Unit": event.pmu, "EventName": event.name, "EventType": kind, "Encoding": event.encoding });
    for (key, text) in [("Topic", heading), ("BriefDescription", event.description.as_deref())] {
        if let Some(text) = text {
            object[key] = text.into();
        }
    }
    object
}
