//! Completions for the shells, drawn from the option tables.

use super::help::{first_words, with_support};
use super::{Entry, Operands, Row, Support, Takes};

/// A shell that has completions.
pub struct Shell {
    /// Its name.
    pub name: &'static str,
    /// Where it looks for them, below a prefix such as `/usr/local`.
    pub path: &'static str,
    /// Writes them.
    pub script: fn(&[Entry]) -> String,
}

/// All of them.
pub const SHELLS: [Shell; 3] = [
    Shell { name: "bash", path: "share/bash-completion/completions/perfx", script: bash },
    Shell { name: "zsh", path: "share/zsh/site-functions/_perfx", script: zsh },
    Shell { name: "fish", path: "share/fish/vendor_completions.d/perfx.fish", script: fish },
];

fn bash(entries: &[Entry]) -> String {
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

/// The script works both when it is sourced and as a file in `$fpath`.
fn zsh(entries: &[Entry]) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let (mut cases, mut commands) = (String::new(), Vec::new());
    for entry in entries {
        let rows = (entry.rows)();
        let mut specs = Vec::from_iter(with_support(&rows, Support::Supported).flat_map(zsh_specs));
        specs.push(
            if let Operands::Workload(_) = entry.operands { "*:::command:_normal" } else { "*:file:_files" }.into(),
        );
        let (skipped, specs) = (entry.name.split(' ').count(), Vec::from_iter(specs.iter().map(|spec| quote(spec))));
        cases += &format!(
            "    '{} '*) shift {skipped} words; ((CURRENT -= {skipped})); _arguments -s -S : {} ;;\n",
            entry.name,
            specs.join(" ")
        );
        commands.push(quote(&format!("{}:{}", entry.name, entry.summary)));
    }
    let commands = commands.join(" ");
    format!(
        r#"#compdef perfx
_perfx() {{
  local -a commands=({commands})
  case "${{words[2,CURRENT-1]}} " in
{cases}    ' ') _describe command commands -Q ;;
    *) commands=(${{${{(M)commands:#$words[2] *}}#* }}); _describe command commands ;;
  esac
}}
if [ "$funcstack[1]" = _perfx ]; then _perfx "$@"; else compdef _perfx perfx; fi
"#
    )
}

/// What `_arguments` is told of an option, for each of its names.
fn zsh_specs(row: &Row) -> impl Iterator<Item = String> {
    let help = row.help.replace('\\', r"\\").replace(']', r"\]");
    row.names().map(move |name| {
        let (joint, value) = match (row.takes, name.starts_with("--")) {
            (Takes::Nothing, _) => ("", ""),
            (Takes::Required(_), true) => ("=", ":value:_files"),
            (Takes::Required(_), false) => ("+", ":value:_files"),
            (_, true) => ("=-", "::value: "),
            (_, false) => ("-", "::value: "),
        };
        format!("*{name}{joint}[{help}]{value}")
    })
}

fn fish(entries: &[Entry]) -> String {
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
