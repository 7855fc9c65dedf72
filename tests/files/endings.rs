//! However a command ends, it leaves no file behind and no workload running.

use crate::common::{Folder, stderr};
use crate::with_app;

/// It starts a child, writes both ids, and waits.
const WORKLOAD: &str = "sleep 60 & echo $$ $! > ids.new; mv ids.new ids; wait";

#[test]
fn a_signal_leaves_nothing() {
    let folder = with_app("");
    folder.write("workload", WORKLOAD);
    folder.shell("mkdir tmp");
    let listing = || folder.shell("find . | sort");
    let before = listing();
    for command in [
        "app -o out --report=report.html --train '{}; exec sh workload'",
        "app -o out --shuffle 1 --check 'exec sh workload {}'",
        "record -o recording -- sh workload",
        "compare sh sh -- workload",
    ] {
        // `record` takes the others for the end of its recording.
        let all = ["KILL", "QUIT", "TERM"];
        for signal in if command.starts_with("record") {
            &all[..1]
        } else {
            &all[..]
        } {
            // With job control, a command in the background heeds SIGQUIT.
            folder.shell(&format!(
                "set -m; ulimit -c 0; TMPDIR=$PWD/tmp rbolt {command} > /dev/null 2>&1 & rbolt=$!
                until [ -s ids ]; do kill -0 $rbolt; sleep 0.02; done
                kill -{signal} $rbolt; wait $rbolt || true
                for id in $(cat ids); do
                    timeout 20 sh -c \"while grep -qs '^State:.[^Z]' /proc/$id/status; do sleep 0.02; done\"
                done
                rm ids"
            ));
            // The cleaning may go on for a moment after the command has ended.
            let is_clean = |_| {
                std::thread::sleep(std::time::Duration::from_millis(20));
                listing() == before
            };
            assert!(
                (0..500).any(is_clean),
                "{signal} to {command} left {}",
                listing()
            );
        }
    }
}

#[test]
fn a_lack_of_memory_is_an_error_like_any_other() {
    let folder = Folder::new();
    let function = |n| {
        format!(
            ".type f{n},@function\nf{n}: test %edi,%edi\njz 1f\nlea {n}(%rdi),%eax\n1: ret\n.size f{n},.-f{n}\n"
        )
    };
    let functions: String = (0..60_000).map(function).collect();
    folder.write(
        "app.s",
        functions + ".globl main\nmain: ret\n.section .note.GNU-stack\n",
    );
    folder.shell("gcc app.s -o app");
    let mut failures = 0;
    for kilobytes in [80_000, 150_000, 250_000] {
        let output = folder.try_shell(&format!(
            "ulimit -c 0 -v {kilobytes}; rbolt -q app -o out --shuffle 1 && rm out"
        ));
        if !output.status.success() {
            let message = stderr(&output);
            assert_eq!(
                (output.status.code(), message.lines().count()),
                (Some(1), 1),
                "{message}"
            );
            failures += 1;
        }
        assert_eq!(folder.shell("ls -A"), "app\napp.s\n");
    }
    assert!(failures > 0);
}
