//! How llvm-bolt's command line is read.

use crate::Build;
use crate::common::{project_path, require, stderr};

fn option_names(help: &str) -> impl Iterator<Item = &str> {
    let words = help
        .lines()
        .filter_map(|line| line.trim().strip_prefix('-'));
    words.filter_map(|word| word.trim_start_matches('-').split(['=', ' ', '[']).next())
}

#[test]
fn every_spelling_gives_the_same_file() {
    let build = Build::profiled();
    build.0.write("list", "\u{feff}work/1\r\n\r\nma{1,2}in\r\n");
    build.0.write("words", "-data 'app.fdata'\r\n@more\n");
    build.0.write(
        "more",
        "\"-skip-funcs=work/1,main\" -split-strategy profile2",
    );
    build.shell(
        "rbolt app -o wanted --data app.fdata --skip-funcs 'work|main' --split-strategy profile2",
    );
    let spellings = [
        "-data=app.fdata -skip-funcs=work/1,main -split-strategy=profile2",
        "--data app.fdata --skip-funcs 'work/.*,ma{1,2}in' '' --split-strategy profile2 -lite=false -relocs=0",
        "-b app.fdata -skip-funcs-file list -split-strategy=cdsplit -split-strategy=profile2 -icf -v=1",
        "-data app.fdata -skip-funcs work -skip-funcs '' -skip-funcs=main -split-strategy=profile2 -thread-count=1",
    ];
    build.shell("llvm-bolt @words -o=first app");
    assert!(!build.has_moved("first", "work") && !build.has_moved("first", "main"));
    for spelling in spellings {
        build.shell(&format!(
            "llvm-bolt app {spelling} -o out; cmp out first
            rbolt app {spelling} -o pasted --time; cmp pasted wanted"
        ));
    }
}

#[test]
fn cdsplit_constants_reach_the_splitter() {
    let build = Build::profiled();
    let sizes = |line: &str| {
        build.shell(&format!(
            "{line} app -data app.fdata -o out | grep 'new code'"
        ))
    };
    let constants = "-jump-power=0 -call-power 1 -call-scale=1000000";
    assert_ne!(
        sizes(&format!("llvm-bolt {constants}")),
        sizes("llvm-bolt -call-scale=0")
    );
    assert_eq!(
        sizes(&format!("rbolt {constants}")),
        sizes(&format!("llvm-bolt {constants}"))
    );
}

#[test]
fn hugify_adds_its_start_up_code() {
    let build = Build::profiled();
    for (line, is_added) in [
        ("llvm-bolt -hugify", true),
        ("rbolt -hugify", true),
        ("llvm-bolt --hugify=0", false),
    ] {
        let sections = build.shell(&format!(
            "{line} app -data app.fdata -o out; readelf -WS out"
        ));
        assert_eq!(sections.contains(".text.rbolt.huge"), is_added, "{line}");
        build.assert_optimized("out");
    }
}

#[test]
fn switches_turn_things_off() {
    let build = Build::profiled();
    let output = build.shell(
        "llvm-bolt app -data app.fdata -o out -split-functions=0 -bolt-info=false -update-debug-sections=0
        readelf -WS out
        for file in app out; do objcopy --dump-section .debug_info=$file.info $file copy; done; cmp app.info out.info",
    );
    assert!(output.contains(" 0 warm, 0 cold") && !output.contains(".note.bolt_info"));
}

#[test]
fn one_line_lists_what_was_ignored() {
    let build = Build::profiled();
    let line =
        "app -data app.fdata -o out -reorder-blocks=ext-tsp -split-eh -frame-opt=hot -inline-all";
    for tool in ["llvm-bolt", "rbolt"] {
        let messages = stderr(&build.try_shell(&format!("{tool} {line}")));
        let notes: Vec<_> = messages
            .lines()
            .filter(|line| line.contains("ignored"))
            .collect();
        assert_eq!(notes, ["rbolt: note: ignored -frame-opt=hot -inline-all"]);
    }
}

#[test]
fn a_wrong_command_line_gets_a_suggestion() {
    let build = Build::profiled();
    for (line, hint) in [
        (
            "llvm-bolt app -o out -reorder-block=ext-tsp",
            "'--reorder-blocks'",
        ),
        ("llvm-bolt app -o out -reorder-blocks=exttsp", "'ext-tsp'"),
        ("llvm-bolt app -o out -lite=maybe", "--lite"),
        ("llvm-bolt app -o out -thread-count=many", "--thread-count"),
        ("llvm-bolt app -data app.fdata", "-o OUT is needed"),
        (
            "llvm-bolt app -o out -data app.fdata -call-power=2",
            "from 0 to 1",
        ),
        ("perf2bolt app -o out", "-p FILE"),
        ("merge-fdata -prin=exec app.fdata", "'--print'"),
        (
            "rbolt app -o out -data=app.fdata -split-function",
            "'--split-functions'",
        ),
    ] {
        let output = build.try_shell(line);
        assert_eq!(output.status.code(), Some(2), "{line}");
        assert!(
            stderr(&output).contains(hint),
            "{line}: {}",
            stderr(&output)
        );
    }
    build.shell("echo @loop > loop; test ! -e out");
    let start = "llvm-bolt app -o out -data app.fdata";
    build.assert_refuses(&format!("{start} -insert-retpolines"), "no retpolines");
    build.assert_refuses(&format!("{start} '-skip-funcs=a,b('"), "`b(`");
    build.assert_refuses(&format!("{start} @loop"), "includes itself");
    build.assert_refuses("llvm-bolt app.c -o out", "app.c: ");
}

#[test]
fn dyno_stats_are_the_reports() {
    let build = Build::profiled();
    let output = build.shell(
        "llvm-bolt app -data app.fdata -o out -dyno-stats
        rbolt app --data app.fdata --dry-run --report=report.json",
    );
    let taken = &build.0.json("report.json")["summary"]["taken_branches"];
    assert!(output.contains(&format!(" {} : taken branches\n", taken["before"])));
    assert!(output.contains(&format!(" {} : taken branches (", taken["after"])));
}

#[test]
fn every_real_option_is_known_and_documented() {
    require(&["llvm-bolt"]);
    let build = Build::new();
    let help = build.shell("ln -s llvm-bolt bin/llvm-bolt-22; llvm-bolt-22 --help-list");
    assert!(help.starts_with("rbolt "));
    assert!(
        ["=cdsort", "=cdsplit", "=safe"]
            .iter()
            .all(|value| help.contains(value))
    );
    let known: Vec<_> = option_names(&help).collect();
    let real = build.0.shell("llvm-bolt --help-hidden; perf2bolt --help");
    let is_unknown = |name: &&str| {
        !known.contains(name)
            && !name.is_empty()
            && !name.starts_with("help")
            && !["h", "version"].contains(name)
    };
    assert_eq!(
        option_names(&real).filter(is_unknown).collect::<Vec<_>>(),
        [""; 0]
    );
    let page = std::fs::read_to_string(project_path("docs/llvm-bolt.md")).unwrap();
    let is_missing = |name: &&str| {
        !["`", "=", " ", "["]
            .iter()
            .any(|end| page.contains(&format!("`-{name}{end}")))
    };
    assert_eq!(
        known.into_iter().filter(is_missing).collect::<Vec<_>>(),
        [""; 0]
    );
}
