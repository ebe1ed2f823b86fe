//! Help, manual pages and the table of options in the manual, all drawn from the option tables.

use super::{Entry, Operands, Row, Support};

/// Where the description of an option starts.
const HELP_COLUMN: usize = 30;
const OVERALL_USAGE: &str = "[OPTIONS] COMMAND [ARGUMENTS]";

fn usage(program: &str, entry: &Entry) -> String {
    let operands = match entry.operands {
        Operands::None => "",
        Operands::Mixed(text) | Operands::Workload(text) => text,
    };
    format!("{program} {} [OPTIONS] {operands}", entry.name).trim_end().to_owned()
}

pub(super) fn with_support(rows: &[Row], support: Support) -> impl Iterator<Item = &Row> {
    rows.iter().filter(move |row| row.support == support)
}

fn description(row: &Row) -> String {
    row.config.map_or_else(|| row.help.to_owned(), |key| format!("{} (setting: {key})", row.help))
}

fn two_columns(left: &str, right: &str) -> String {
    match left.len() + 4 > HELP_COLUMN {
        true => format!("  {left}\n{:HELP_COLUMN$}{right}\n", ""),
        false => format!("  {left:width$}{right}\n", width = HELP_COLUMN - 2),
    }
}

fn option_list(rows: &[Row]) -> String {
    let line = |row: &Row| {
        let indent = if row.short.is_some() { "" } else { "    " };
        two_columns(&format!("{indent}{}", row.spelling()), &description(row))
    };
    with_support(rows, Support::Supported).map(line).collect()
}

/// The help of the program as a whole.
pub fn overview(program: &str, rows: &[Row], entries: &[Entry]) -> String {
    let commands: String = entries.iter().map(|entry| two_columns(entry.name, entry.summary)).collect();
    format!(
        "Usage: {program} {OVERALL_USAGE}\n\nCommands:\n{commands}\nOptions:\n{}\n\
         `{program} help COMMAND` describes a command.\n",
        option_list(rows)
    )
}

/// The help of one command.
pub fn command(program: &str, entry: &Entry) -> String {
    let rows = (entry.rows)();
    let mut text = format!("{}\n\nUsage: {}\n\n{}", entry.summary, usage(program, entry), option_list(&rows));
    text += &two_columns("-h, --help", "show this help");
    let ignored: Vec<_> = with_support(&rows, Support::Ignored).filter_map(|row| row.names().last()).collect();
    if !ignored.is_empty() {
        text += &format!("\nAccepted without effect: {}\n", ignored.join(" "));
    }
    text + "\nA long option may be shortened, and `--no-NAME` turns a switch off.\n"
}

/// The name of a command's manual page.
pub fn page_name(entry: &Entry) -> String {
    format!("perfx-{}", entry.name.replace(' ', "-"))
}

fn roff(text: &str) -> String {
    format!("\\&{}", text.replace('\\', "\\e").replace('-', "\\-"))
}

fn roff_item(term: &str, text: &str) -> String {
    format!(".TP\n\\fB{}\\fR\n{}\n", roff(term), roff(text))
}

/// A manual page as far as its options.
fn page(name: &str, summary: &str, usage: &str, rows: &[Row]) -> String {
    let mut page = format!(".TH {} 1 \"\" \"perfx {}\"\n", name.to_uppercase(), env!("CARGO_PKG_VERSION"));
    page += &format!(".SH NAME\n{name} \\- {summary}\n.SH SYNOPSIS\n{}\n", roff(usage));
    for (support, title) in [
        (Support::Supported, "OPTIONS"),
        (Support::Ignored, "OPTIONS WITHOUT EFFECT"),
        (Support::Refused, "REFUSED OPTIONS"),
    ] {
        let items: String =
            with_support(rows, support).map(|row| roff_item(&row.spelling(), &description(row))).collect();
        if !items.is_empty() {
            page += &format!(".SH {title}\n{items}");
        }
    }
    page
}

/// The manual page of the program as a whole, in roff.
pub fn overview_page(rows: &[Row], entries: &[Entry]) -> String {
    let item = |entry: &Entry| roff_item(entry.name, &format!("{}; see {}(1)", entry.summary, page_name(entry)));
    let start = page("perfx", env!("CARGO_PKG_DESCRIPTION"), &format!("perfx {OVERALL_USAGE}"), rows);
    format!("{start}.SH COMMANDS\n{}", String::from_iter(entries.iter().map(item)))
}

/// The manual page of one command, in roff.
pub fn manual_page(entry: &Entry) -> String {
    page(&page_name(entry), entry.summary, &usage("perfx", entry), &(entry.rows)()) + ".SH SEE ALSO\nperfx(1)\n"
}

/// Every option of every command, with what perfx does with it, in Markdown.
pub fn markdown(entries: &[Entry]) -> String {
    let cell = |text: String| text.replace('|', "\\|");
    let mut text = "# Options\n\nThis page is the output of `perfx help --markdown`.\n".to_owned();
    for entry in entries {
        text += &format!("\n## {}\n\n{}: `{}`\n\n", entry.name, entry.summary, usage("perfx", entry));
        text += "| Option | Status | Meaning or reason |\n|---|---|---|\n";
        for row in (entry.rows)() {
            let status = match row.support {
                Support::Supported => "supported",
                Support::Ignored => "no effect",
                Support::Refused => "refused",
            };
            text += &format!("| `{}` | {status} | {} |\n", cell(row.spelling()), cell(description(&row)));
        }
    }
    text
}

/// The words that can follow the program's name.
pub fn first_words(entries: &[Entry]) -> Vec<&'static str> {
    let mut words: Vec<_> = entries.iter().filter_map(|entry| entry.name.split(' ').next()).collect();
    words.sort_unstable();
    words.dedup();
    words
}
