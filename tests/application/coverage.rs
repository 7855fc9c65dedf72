//! A run says so when its file did little of the work.

use crate::common::{stderr, stdout};
use crate::{WORK, with_tree};

#[test]
fn a_launcher_names_its_library_and_a_command_that_works() {
    let folder = with_tree("");
    let train = format!("--train '{{}} {WORK} > /dev/null'");
    folder.shell("rbolt instrument tree/bin/app -o tree/bin/counting --profile-dir counts; tree/bin/counting");
    for (command, library) in [
        (
            format!("rbolt tree/bin/app -o out {train}"),
            "libwork.so did",
        ),
        (
            format!("./unsampled rbolt tree/bin/app -o out {train}"),
            "perhaps in libmiddle.so",
        ),
        (
            "rbolt tree/bin/app -o out --data counts".to_owned(),
            "perhaps in libmiddle.so",
        ),
    ] {
        let message = stderr(&folder.try_shell(&command));
        let first = message.lines().next().unwrap();
        assert!(first.contains(library), "{message}");
        folder.shell(&format!(
            "rm -rf out.libs; {}; ls out.libs",
            first.split_once("run: ").unwrap().1
        ));
    }
}

#[test]
fn a_driver_names_the_program_that_it_starts() {
    let folder = with_tree("");
    let output = folder.try_shell(&format!(
        "gcc -O2 app.c middle.c work.c -o tree/lib/whole; cp unsampled tree/bin/driver
        rbolt tree/bin/driver -o out --train '{{}} tree/lib/whole {WORK} > /dev/null'"
    ));
    let tree = folder.path("tree");
    let message = stderr(&output);
    assert!(
        message.contains("lib/whole did")
            && message.contains(&format!("rbolt {} -o", tree.display())),
        "{message}"
    );
    assert!(
        stdout(&output)
            .lines()
            .next()
            .unwrap()
            .ends_with("of the workload")
    );
}

#[test]
fn a_program_that_does_its_own_work_gets_no_warning() {
    with_tree("").shell(&format!(
        "gcc -O2 app.c middle.c work.c -o whole; rbolt whole -o out --fatal-warnings --train '{{}} {WORK}'"
    ));
}

#[test]
fn a_folder_names_the_outsider() {
    let folder = with_tree("");
    let output = folder.try_shell(&format!(
        "patchelf --set-rpath $PWD/tree/lib tree/bin/app; rbolt tree/bin -o fast --train '{{}}/app {WORK}'"
    ));
    assert!(
        output.status.success()
            && stderr(&output)
                .lines()
                .next()
                .unwrap()
                .contains("libwork.so did"),
        "{}",
        stderr(&output)
    );
}
