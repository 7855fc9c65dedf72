use std::process::Output;

use crate::{Folder, RBOLT, stderr};

/// Races two shell scripts, named `app` and `app.bolt`, with the argument `x`.
fn race(first: &str, second: &str) -> Output {
    let folder = Folder::new();
    // A shell writes them: a file that this process has open could still be so at `exec`.
    for (name, body) in [("app", first), ("app.bolt", second)] {
        folder.shell(&format!(
            "cat >{name} <<'END'\n#!/bin/sh\n{body}\nEND\nchmod +x {name}"
        ));
    }
    let script = "echo input | \"$0\" compare app app.bolt --pairs 6 --stdin /dev/stdin -- x";
    let mut command = folder.command("sh", &["-c", script, RBOLT]);
    command.output().unwrap()
}

fn assert_reports(output: &Output, expected: &str) {
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}", stderr(output));
    assert!(report.contains(expected), "{report}");
}

#[test]
fn every_run_gets_the_arguments_and_the_whole_input() {
    let output = race("cat; echo $1", "echo input; echo x");
    assert_reports(&output, "The outputs are the same (8 bytes).");
    assert_reports(&output, "6 runs");
}

#[test]
fn the_speed_up_is_that_of_the_second_program() {
    let output = race("sleep 0.2", "");
    let report = String::from_utf8_lossy(&output.stdout);
    let (_, figures) = report.split_once("speed-up ").unwrap();
    let speed_up: f64 = figures.split_once('x').unwrap().0.parse().unwrap();
    assert!(speed_up > 1.0, "{report}");
}

#[test]
fn a_program_may_print_its_own_name() {
    let script = "echo usage: $0 or $(basename $0), not app.bolt";
    assert_reports(&race(script, script), "The outputs are the same");
}

#[test]
fn what_cannot_be_checked_is_said() {
    assert_reports(&race("echo $$", "echo $$"), "not compared");
    assert_reports(&race("", ""), "Neither prints anything");
    let failing = "echo bad flag >&2; exit 2";
    assert!(stderr(&race(failing, failing)).contains("status 2 (\"bad flag\")"));
    assert!(stderr(&race("", "echo note >&2")).contains("on standard error"));
}

#[test]
fn a_difference_in_any_run_is_an_error() {
    let wrong_in_run_four = "echo >>runs; [ $(wc -l <runs) = 4 ] || echo 1";
    for (first, second, expected) in [
        ("echo 1; echo 2", "echo 1; echo 3", "first in line 2"),
        ("echo 1", "echo 1; echo 2", "first in line 2"),
        ("echo 1", wrong_in_run_four, "first in line 1"),
        ("", "exit 3", "app.bolt exited with status 3"),
        ("", "kill -KILL $$", "app.bolt was killed by signal 9"),
        ("kill -KILL $$", "kill -KILL $$", "app was killed"),
        ("rm app.bolt", "", "cannot run app.bolt"),
    ] {
        let output = race(first, second);
        assert_eq!(output.status.code(), Some(1));
        assert!(output.stdout.is_empty());
        assert!(stderr(&output).contains(expected), "{}", stderr(&output));
    }
}
