//! What `rbolt` itself offers a build: links, quiet, colour, completions and man pages.

use crate::Build;
use crate::common::{Folder, require, stderr, stdout};

#[test]
fn links_replace_only_their_like() {
    let folder = Folder::new();
    folder.shell(
        "rbolt install-links a/b; rbolt install-links a/b; mkdir c; echo real > c/perf2bolt",
    );
    assert_eq!(
        folder.shell("ls a/b"),
        "llvm-bolt\nmerge-fdata\nperf2bolt\n"
    );
    folder.assert_refuses("rbolt install-links c", "--force");
    assert_eq!(folder.shell("ls c"), "perf2bolt\n");
    folder.shell("rbolt install-links c --force; c/perf2bolt --version | grep '^rbolt'");
}

#[test]
fn progress_is_for_terminals_and_the_verbose() {
    let build = Build::new();
    build.shell("strip --strip-debug app");
    let train = "app -o out --train '{} 100 > /dev/null'";
    let run = |line: &str| {
        let output = build.try_shell(line);
        assert!(output.status.success(), "{line}");
        (stdout(&output), stderr(&output))
    };
    let (summary, messages) = run(&format!("rbolt {train}"));
    assert!(summary.starts_with("optimized") && !messages.contains("step:"));
    let (_, messages) = run(&format!("rbolt -v {train}"));
    assert!(messages.contains("rbolt: step: running") && messages.contains("total"));
    for line in [
        &format!("rbolt {train} --quiet -inline-all"),
        "rbolt -q instrument app -o counting",
        "rbolt instrument app -o counting -q",
    ] {
        assert_eq!(run(line), Default::default(), "{line}");
    }
    require(&["script"]);
    let on_terminal = |setting: &str| {
        build.shell(&format!(
            "env -u NO_COLOR TERM=xterm {setting} script -qec \"rbolt {train}\" /dev/null"
        ))
    };
    assert!(on_terminal("").contains('\x1b'));
    let plain = on_terminal("NO_COLOR=1");
    assert!(plain.contains("rbolt: step: running") && !plain.contains('\x1b'));
}

#[test]
fn the_mode_is_kept() {
    let build = Build::profiled();
    let modes = build.shell(
        "chmod 550 app; umask 077
        { rbolt app -o a --data app.fdata; llvm-bolt app -o b -data app.fdata; llvm-bolt app -o c; } > /dev/null
        stat -c %a a b c",
    );
    assert_eq!(modes, "550\n550\n550\n");
}

#[test]
fn completions_complete() {
    let folder = Folder::new();
    let offered = folder.shell(
        "source <(rbolt completions bash); COMP_WORDS=(rbolt --split-strategy p); COMP_CWORD=2
        _rbolt rbolt p --split-strategy; echo \"${COMPREPLY[@]}\"",
    );
    assert_eq!(offered, "profile2\n");
    for shell in ["zsh", "fish"] {
        assert!(
            folder
                .shell(&format!("rbolt completions {shell}"))
                .contains("install-links")
        );
    }
}

#[test]
fn man_pages_render() {
    require(&["groff"]);
    let folder = Folder::new();
    let page = folder.shell("rbolt man | groff -man -Tascii -P-cbou");
    assert!(page.contains("SYNOPSIS") && page.contains("--split-strategy"));
    folder.shell("rbolt man man1; test -s man1/rbolt.1; test -s man1/rbolt-profile-convert.1");
}
