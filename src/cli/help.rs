//! Help, manual pages, shell completions and the table of options in the manual, all drawn from the option tables.

use super::{Entry, Operands, Row, Support, Takes};

/// Where the description of an option starts.
const HELP_COLUMN: usize = 30;

fn usage(program: &str, entry: &Entry) -> String {
    let operands = match entry.operands {
        Operands::None => "",
        Operands::Mixed(text) | Operands::Workload(text) => text,
    };
    format!("{program} {} [OPTIONS] {operands}", entry.name).trim_end().to_owned()
}

fn with_support(rows: &[Row], support: Support) -> impl Iterator<Item = &Row> {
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
        "Usage: {program} [OPTIONS] COMMAND [ARGUMENTS]\n\nCommands:\n{commands}\nOptions:\n{}\n\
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

/// The manual page of one command, in roff.
pub fn manual_page(entry: &Entry) -> String {
    let roff = |text: &str| format!("\\&{}", text.replace('\\', "\\e").replace('-', "\\-"));
    let name = format!("perfx-{}", entry.name.replace(' ', "-"));
    let mut page = format!(".TH {} 1 \"\" \"perfx {}\"\n", name.to_uppercase(), env!("CARGO_PKG_VERSION"));
    page += &format!(".SH NAME\n{name} \\- {}\n.SH SYNOPSIS\n{}\n", entry.summary, roff(&usage("perfx", entry)));
    let rows = (entry.rows)();
    for (support, title) in [
        (Support::Supported, "OPTIONS"),
        (Support::Ignored, "OPTIONS WITHOUT EFFECT"),
        (Support::Refused, "REFUSED OPTIONS"),
    ] {
        let item = |row: &Row| format!(".TP\n\\fB{}\\fR\n{}\n", roff(&row.spelling()), roff(&description(row)));
        let items: String = with_support(&rows, support).map(item).collect();
        if !items.is_empty() {
            page += &format!(".SH {title}\n{items}");
        }
    }
    page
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

/// The completion script for bash, which zsh reads too.
pub fn bash_completion(entries: &[Entry]) -> String {
    let mut cases = String::new();
    for entry in entries {
        let names: Vec<_> = with_support(&(entry.rows)(), Support::Supported).flat_map(Row::names).collect();
        cases += &format!("    '{} '*) words='{}' ;;\n", entry.name, names.join(" "));
    }
    let commands = first_words(entries).join(" ");
    format!(
        r#"_perfx() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} words=
  if [ "$COMP_CWORD" -eq 1 ]; then
    words='{commands}'
  elif [[ $current == -* ]]; then
    case "${{COMP_WORDS[1]}} ${{COMP_WORDS[2]}} " in
{cases}    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}}
complete -o default -F _perfx perfx
"#
    )
}

/// The completion script for fish.
pub fn fish_completion(entries: &[Entry]) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"));
    let mut script = format!("complete -c perfx -f -n __fish_use_subcommand -a '{}'\n", first_words(entries).join(" "));
    for entry in entries {
        let seen: Vec<_> = entry.name.split(' ').map(|word| format!("__fish_seen_subcommand_from {word}")).collect();
        for row in with_support(&(entry.rows)(), Support::Supported) {
            script += &format!("complete -c perfx -n {}", quote(&seen.join("; and ")));
            script.extend(row.short.map(|letter| format!(" -s {letter}")));
            script.extend(row.long.map(|long| format!(" -l {long}")));
            script += if matches!(row.takes, Takes::Required(_)) { " -r" } else { "" };
            script += &format!(" -d {}\n", quote(row.help));
        }
    }
    script
}

/// The words that can follow the program's name.
pub fn first_words(entries: &[Entry]) -> Vec<&'static str> {
    let mut words: Vec<_> = entries.iter().filter_map(|entry| entry.name.split(' ').next()).collect();
    words.sort_unstable();
    words.dedup();
    words
}
