//! `--train`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::common::{Folder, stderr};

/// Temporary files go in `tmp`, where they can be seen.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.compile("gcc", "tests/profiles/ticks.c", "-O2 -pthread", "app");
    folder.shell("mkdir tmp");
    folder
}

fn assert_holds(folder: &Folder, names: &str) {
    let listing = folder.shell("find * .[!.]* -maxdepth 1 2>/dev/null | sort | xargs || true");
    assert_eq!(listing.trim(), names);
}

#[test]
fn it_gives_what_the_three_steps_give_and_leaves_nothing_else() {
    let folder = folder();
    // Progress is shown on a terminal.
    let said = folder.shell(
        r#"export TMPDIR=$PWD/tmp RBOLT_PROFILE_DIR=elsewhere WORK='{} && cd / && "$RBOLT_APP" exec'
           SHELL=sh script -qec 'rbolt app -o out --train "$WORK"' /dev/null"#,
    );
    for step in ["instrumenting app", "running the workload", "optimizing"] {
        assert!(said.contains(step), "{said}");
    }
    assert_holds(&folder, "app out ticks.c tmp");
    folder.shell(
        "rbolt instrument app -o counting; ./counting; ./counting exec
         rbolt app -o other --data counting.profile; cmp out other; ./out",
    );
}

#[test]
fn a_library_is_trained_under_the_name_that_the_program_asks_for() {
    let folder = folder();
    folder.shell(
        "gcc -O2 -DLIBRARY -fPIC -shared ticks.c -o libticks.so
         gcc -O2 -pthread -DUSES_LIBRARY ticks.c -L. -lticks -o app; mkdir new
         rbolt libticks.so -o new/libticks.so --train-as tmp/libticks.so --train 'LD_LIBRARY_PATH=tmp ./app'
         LD_LIBRARY_PATH=new ./app; rmdir tmp",
    );
    folder.assert_refuses(
        "rbolt libticks.so -o out --train-as app --train true",
        "app: can't put",
    );
}

#[test]
fn a_workload_that_fails_or_never_runs_the_program_says_which() {
    let folder = folder();
    for (workload, cause) in [
        ("{}; exit 3", "the workload failed (exit status: 3)"),
        ("./app", "the workload never ran the instrumented program"),
        (
            "test -x {}",
            "the workload never ran the instrumented program",
        ),
    ] {
        let output = folder.try_shell(&format!(
            "TMPDIR=$PWD/tmp rbolt app -o out --train '{workload}'"
        ));
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).contains(cause), "{}", stderr(&output));
        assert_holds(&folder, "app ticks.c tmp");
    }
    folder.assert_refuses(
        "rbolt app -o missing/out --train 'touch ran'",
        "missing/out",
    );
}

#[test]
fn a_signal_stops_the_workload_and_cleans_up() {
    let folder = folder();
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // A test that runs in the background would hand down an ignored SIGINT.
        let arguments = [
            "--default-signal=INT",
            "rbolt",
            "app",
            "-o",
            "out",
            "--train",
            "sleep 100 | {} serve",
        ];
        let mut command = folder.command("env", &arguments);
        command
            .env("TMPDIR", folder.path("tmp"))
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut rbolt = command.spawn().unwrap();
        let mut lines = BufReader::new(rbolt.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        assert!(lines.any(|line| line == "ready"));
        folder.shell(&format!("kill -{signal} {}", rbolt.id()));
        assert_eq!(rbolt.wait().unwrap().signal(), Some(signal));
        // The pipe ends only when the workload has.
        assert_eq!(lines.count(), 0);
        assert_holds(&folder, "app ticks.c tmp");
    }
}
