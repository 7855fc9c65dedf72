use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rbolt_profile::cpu::perf;

use crate::{Folder, RBOLT, stderr};

#[test]
fn threads_and_children_are_sampled_into_a_file_that_perf_reads() {
    let folder = Folder::new();
    let work = folder.compile("tests/measure/work.c", "work", "");
    let output = folder.rbolt(&["record", "-o", "out", "--", "./work", "9000000", "family"]);
    assert!(output.status.success(), "{}", stderr(&output));
    assert_eq!(output.stdout, b"done\n");
    let recording = perf::read(&folder.path("out")).unwrap();
    let (summary, said) = (
        format!("wrote {} ", recording.sample_count),
        stderr(&output),
    );
    assert!(said.replace(',', "").contains(&summary), "{said}");
    for function in ["in_main", "in_thread", "in_fork"] {
        assert!(work.samples_in(&recording, function) > 0, "{function}");
    }
    assert!(!recording.objects.iter().any(|o| o.path.ends_with("rbolt")));
    work.assert_same_as_perf(&folder, "out", &recording);
    let expected = folder.shell("perf buildid-list -i work");
    let line = format!("{} {}", expected.trim(), work.path.display());
    assert!(folder.shell("perf buildid-list -i out").contains(&line));
}

#[test]
fn a_failing_command_keeps_its_status_and_its_profile() {
    let folder = Folder::new();
    let output = folder.rbolt(&["record", "-F", "999999999", "sh", "-c", "exit 7"]);
    assert_eq!(output.status.code(), Some(7));
    assert!(stderr(&output).contains("perf_event_max_sample_rate"));
    assert!(perf::read(&folder.path("perf.data")).is_ok());
}

#[test]
fn a_signal_ends_the_command_and_the_profile_is_written() {
    let folder = Folder::new();
    let mut command = folder.command(RBOLT, &["record", "sh", "-c", "echo up; exec sleep 60"]);
    let mut recorder = (command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()).unwrap();
    let mut lines = BufReader::new(recorder.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "up");
    folder.shell(&format!("kill -TERM {}", recorder.id()));
    assert_eq!(recorder.wait().unwrap().code(), Some(128 + libc::SIGTERM));
    let recording = perf::read(&folder.path("perf.data")).unwrap();
    assert!(recording.warnings.is_empty());
}

#[test]
fn a_command_that_cannot_start_leaves_no_file() {
    let folder = Folder::new();
    for (arguments, expected) in [
        (["record", "-o", "out", "./absent"], "cannot run ./absent"),
        (
            ["record", "-o", "no/out", "true"],
            "cannot write no/out: its folder does not exist",
        ),
    ] {
        let output = folder.rbolt(&arguments);
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).contains(expected), "{}", stderr(&output));
        assert_eq!(folder.shell("ls -A"), "");
    }
}
