//! Counts stay right however a program ends, and however many threads and processes share a folder.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::common::Folder;
use crate::{calls_to, converted, ticks, warnings};

/// Each way of running `ticks.c`, its exit status, and its rounds.
const RUNS: &[(&str, i32, u64)] = &[
    ("_exit", 0, 1),
    ("abort", 134, 1),
    ("kill", 137, 1),
    ("exec", 0, 2),
    ("vfork", 0, 2),
    ("signal", 0, 2),
    ("threads", 0, 2001),
    ("waves", 0, 201),
    ("fork", 0, 2001),
    ("daemon", 0, 5),
    ("sandboxed-threads", 0, 2001),
    ("sandboxed-children", 0, 201),
];

fn rounds(folder: &Folder, profile: &str, program: &str) -> f64 {
    calls_to(&converted(folder, profile, program), "tick") as f64 / 1000.0
}

fn file_count(folder: &Folder) -> usize {
    folder.path("profile").read_dir().unwrap().count()
}

fn assert_every_run_counts(folder: &Folder, command: &str, program: &str) {
    for &(how, status, expected) in RUNS {
        let script = format!("rm -rf profile; ulimit -c 0; {command} {how} || exit $?");
        assert_eq!(
            folder.try_shell(&script).status.code(),
            Some(status),
            "{how}"
        );
        assert_eq!(rounds(folder, "profile", program), expected as f64, "{how}");
        // The plan, and a file for each program that was started.
        assert!(file_count(folder) <= 3, "{how}");
    }
}

#[test]
fn in_a_program() {
    assert_every_run_counts(&ticks(""), "./counting", "app");
}

#[test]
fn in_a_static_program() {
    assert_every_run_counts(&ticks("-static"), "./counting", "app");
}

#[test]
fn in_a_library() {
    let folder = ticks("-DLIBRARY -fPIC -shared");
    folder.shell(
        "cp counting libticks.so; gcc -O2 -pthread -DUSES_LIBRARY ticks.c -L. -lticks -o main",
    );
    assert_every_run_counts(&folder, "LD_LIBRARY_PATH=$PWD ./main", "app");
}

/// Its first call comes after the filter, so it must have started as it was loaded.
#[test]
fn a_stripped_library_starts_before_a_sandbox() {
    let folder = ticks("-DLIBRARY -fPIC -shared -s");
    folder.shell(
        "cp counting libticks.so; gcc -O2 -pthread -DUSES_LIBRARY ticks.c -L. -lticks -o main
         LD_LIBRARY_PATH=. ./main sandboxed-children; rbolt app -o out --data profile",
    );
}

#[test]
fn a_warning_says_when_counters_had_to_be_shared() {
    let folder = ticks("");
    let optimize = "rbolt app -o out --data profile";
    assert_eq!(
        warnings(&folder, &format!("./counting waves; {optimize}")),
        ""
    );
    let said = warnings(
        &folder,
        &format!("./counting sandboxed-children; {optimize}"),
    );
    assert!(
        said.contains("137 threads or child processes shared counters"),
        "{said}"
    );
}

#[test]
fn a_server_can_be_read_while_it_runs() {
    let folder = ticks("");
    let mut command = folder.command(folder.path("counting"), &["serve"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = command.spawn().unwrap();
    let mut answers = BufReader::new(server.stdout.take().unwrap()).lines();
    for expected in [1.0, 2.0, 3.0] {
        answers.next().unwrap().unwrap();
        assert_eq!(rounds(&folder, "profile", "app"), expected);
        server.stdin.as_ref().unwrap().write_all(b"x").unwrap();
    }
    answers.next().unwrap().unwrap();
    server.kill().unwrap();
    server.wait().unwrap();
    assert_eq!(rounds(&folder, "profile", "app"), 4.0);
}

#[test]
fn a_thousand_runs_make_no_more_files_than_ran_at_once() {
    let folder = ticks("");
    folder.shell("for _ in {1..8}; do (for _ in {1..125}; do ./counting; done) & done; wait");
    assert_eq!(rounds(&folder, "profile", "app"), 1000.0);
    assert!(file_count(&folder) <= 16);
}

#[test]
fn the_environment_overrides_the_folder_and_missing_ones_are_made() {
    let folder = ticks("");
    folder.shell(
        "RBOLT_PROFILE_DIR='a/b c/d/' ./counting fork; test ! -e profile
         cd a; RBOLT_PROFILE_DIR= X_RBOLT_PROFILE_DIR=x ../counting",
    );
    assert_eq!(rounds(&folder, "'a/b c/d'", "app"), 2001.0);
    assert_eq!(rounds(&folder, "profile", "app"), 1.0);
}

#[test]
fn a_folder_that_cannot_be_written_is_said_once() {
    let folder = ticks("");
    // Permissions would not stop root. Going over the limit on a file's size raises a signal.
    for obstacle in ["export RBOLT_PROFILE_DIR=app/below", "ulimit -f 16"] {
        for how in ["threads", "fork"] {
            let said = warnings(&folder, &format!("{obstacle}; ./counting {how}"));
            assert_eq!(said.lines().count(), 1, "{said}");
            assert!(said.contains("can't write a profile of app"), "{said}");
        }
    }
}

#[test]
fn programs_and_builds_may_share_a_folder() {
    let folder = ticks("");
    folder.shell(
        "./counting
         gcc -O2 -pthread -no-pie ticks.c -o twin; rbolt instrument twin -o counting --profile-dir profile
         ./counting exec",
    );
    // However alike two programs are, each has its own counts.
    assert_eq!(rounds(&folder, "profile", "app"), 1.0);
    assert_eq!(rounds(&folder, "profile", "twin"), 2.0);
    assert_eq!(warnings(&folder, "rbolt app -o out --data profile"), "");

    folder.shell(
        "gcc -O2 -pthread -Wl,--build-id=0x1234 ticks.c -o app
         rbolt instrument app -o counting --profile-dir profile",
    );
    assert_eq!(rounds(&folder, "profile", "app"), 1.0);
    folder.shell("./counting signal");
    assert_eq!(rounds(&folder, "profile", "app"), 3.0);
}
