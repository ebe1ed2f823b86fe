//! What all commands share: help, names, settings, the pager and closed pipes.

use perfx_testkit::{Scratch, need_programs, stdout_of};

use crate::{PERFX, assert_contains, perfx, perfx_command, perfx_stderr};

#[test]
fn help_is_the_same_however_it_is_asked_for() {
    let scratch = Scratch::default();
    let help = perfx(&scratch, "help config");
    assert_contains(&help, "-l, --list");
    assert_eq!(perfx(&scratch, "config -h"), help);
    assert_contains(&perfx(&scratch, "--help"), "Show the version");
    assert_contains(&perfx(&scratch, "help --roff config"), r"\-l, \-\-list");
    assert_contains(&perfx(&scratch, "help --markdown"), "| `-l, --list` | supported |");
}

#[test]
fn mistakes_get_the_nearest_name() {
    let scratch = Scratch::default();
    assert_contains(&perfx_stderr(&scratch, "confg", 1), "did you mean `config`?");
    assert_contains(&perfx_stderr(&scratch, "config --lsit", 1), "did you mean `--list`?");
    assert_contains(&perfx_stderr(&scratch, "probe", 1), "not supported");
}

#[test]
fn under_the_name_perf_the_version_is_one_that_clients_parse() {
    let scratch = Scratch::default();
    std::os::unix::fs::symlink(PERFX, scratch.path("perf")).unwrap();
    assert!(scratch.sh("./perf --version").starts_with("perf version 7.3."));
    assert_contains(&scratch.sh("./perf version --build-options"), " zstd: [ on  ]");
    assert_eq!(perfx(&scratch, "version"), format!("perfx version {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = perfx_command(&Scratch::default(), "help").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn settings_are_written_and_read_back() {
    let scratch = Scratch::default();
    scratch.write(".perfconfig", "# mine\n[report]\n\tchildren = true # slow\n");
    perfx(&scratch, "config report.children=false ui.show-headers=no");
    assert_eq!(perfx(&scratch, "config --list"), "report.children=false\nui.show-headers=no\n");
    assert_eq!(perfx(&scratch, "config ui.show-headers"), "ui.show-headers=no\n");
    assert!(scratch.sh("cat .perfconfig").starts_with("# mine\n[report]\n\tchildren = false # slow\n"));
}

#[test]
fn a_terminal_gets_the_pager() {
    need_programs!("script");
    let scratch = Scratch::default();
    let on_terminal = |pager: &str, arguments: &str| {
        let mut command = scratch.command("script");
        stdout_of(command.env("PERF_PAGER", pager).args(["-qec", &format!("'{PERFX}' {arguments}"), "/dev/null"]))
    };
    assert_contains(&on_terminal("sed s/^/paged:/", "version"), "paged:perfx version");
    assert!(!on_terminal("sed s/^/paged:/", "--no-pager version").contains("paged:"));
    assert_contains(&on_terminal("no-such-pager", "version"), "perfx version");
}

#[test]
fn bash_completes_commands_and_options() {
    need_programs!("bash");
    let scratch = Scratch::default();
    scratch.write("completion", perfx(&scratch, "help --completion bash"));
    let complete = |words: &str, index: usize| {
        scratch.sh(&format!(
            "bash -c '. ./completion; COMP_WORDS=({words}); COMP_CWORD={index}; _perfx; echo ${{COMPREPLY[*]}}'"
        ))
    };
    assert_eq!(complete("perfx vers", 1), "version\n");
    assert_eq!(complete("perfx config --l", 2), "--list\n");
}

#[test]
fn zsh_and_fish_complete_from_the_installed_files() {
    need_programs!("zsh", "fish");
    let scratch = Scratch::default();
    perfx(&scratch, "help --install .");
    let fish = "source share/fish/vendor_completions.d/perfx.fish; complete -C 'perfx config --l'";
    assert_eq!(stdout_of(scratch.command("fish").args(["-Nc", fish])), "--list\tshow all settings\n");

    // zsh completes only on a terminal. Each line is typed with a Tab at its end, and then run.
    let typist = r#"
        zmodload zsh/zpty; zpty shell zsh -fi
        zpty -w shell 'fpath+=share/zsh/site-functions; autoload compinit; compinit -uD; perfx() print -r "<$*>"; print RE""ADY'
        zpty -r shell seen '*READY*'
        for line; do zpty -w shell $line$'\t'; zpty -r shell seen $'*>\r\n*'; print -r $seen; done"#;
    let lines = ["perfx vers", "perfx mem rec", "perfx report --no-children --hiera", "perfx mem report --type-p"];
    let typed = stdout_of(scratch.command("zsh").env("TERM", "vt100").args(["-fc", typist, "zsh"]).args(lines));
    for whole in ["<version>", "<mem record>", "<report --no-children --hierarchy>", "<mem report --type-profile>"] {
        assert_contains(&typed, whole);
    }
}

#[test]
fn each_command_has_a_manual_page_that_the_overview_names() {
    let scratch = Scratch::default();
    perfx(&scratch, "help --install .");
    assert_eq!(scratch.sh("cat share/man/man1/perfx-mem-record.1"), perfx(&scratch, "help --roff mem record"));
    assert_contains(&scratch.sh("cat share/man/man1/perfx.1"), r"perfx\-mem\-record(1)");
}

#[test]
fn the_manual_lists_the_options_that_there_are() {
    let listed = perfx(&Scratch::default(), "help --markdown");
    assert!(listed == include_str!("../../docs/options.md"), "run `perfx help --markdown >docs/options.md`");
}
