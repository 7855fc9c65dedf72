//! An output replaces only an older version of the same thing, and keeps all that goes with that file.

use crate::common::{Folder, require};
use crate::with_app;

/// Also has `profile`, `app.fdata` and the folder `counts`.
fn profiled(flags: &str) -> Folder {
    let folder = with_app(flags);
    folder.shell(
        "rbolt instrument app -o counting --profile-dir counts; ./counting
        rbolt profile convert counts --binary app -o profile; rbolt profile convert counts --binary app -o app.fdata",
    );
    folder
}

#[test]
fn no_command_writes_over_an_input_of_another_kind() {
    let folder = profiled("-g");
    folder.shell(
        "rbolt install-links bin; ln app hard; ln -s app soft; ln -s . here; ln profile report.json
        objcopy --only-keep-debug app app.debug; printf '0 1\\n1\\n' > graph.cfg; echo text > input",
    );
    for command in [
        "rbolt profile convert profile --binary app -o app",
        "rbolt profile convert profile --binary app -o hard",
        "rbolt profile convert profile --binary soft -o here/app",
        "rbolt profile convert profile --binary app -o profile --format fdata",
        "rbolt profile convert counts --binary app -o counts/*.plan",
        "rbolt record -o soft -- ./app",
        "PATH=$PWD:$PATH rbolt record -o app -- app",
        "rbolt record -o input -- cat input",
        "rbolt app --data profile -o profile",
        "rbolt app --data profile -o out --report=report.json",
        "rbolt app --data profile -o out.json --report=out.json",
        "rbolt app --data profile -o app.debug --debug-file app.debug",
        "rbolt app --data profile -o out --debug-file app.debug --debug-output app.debug",
        "rbolt app --data profile -o out --debug-file app.debug --debug-output profile",
        "rbolt instrument app -o out --profile-dir app",
        "bin/llvm-bolt app -data app.fdata -o app.fdata",
        "bin/llvm-bolt app -data app.fdata -o out -w app",
        "bin/llvm-bolt app -instrument -instrumentation-file=app -o out",
        "bin/perf2bolt app -p profile -o profile",
        "rbolt structurize graph.cfg -o graph.cfg",
    ] {
        folder.assert_refuses(command, "would replace");
    }
}

#[test]
fn a_profile_may_grow_in_place() {
    profiled("").shell(
        "rbolt profile convert profile counts --binary app -o twice; rbolt profile convert profile counts --binary app -o profile
        cmp profile twice; rbolt install-links bin
        bin/merge-fdata app.fdata app.fdata > twice; bin/merge-fdata app.fdata app.fdata -o app.fdata; cmp app.fdata twice",
    );
}

/// Only root can give a file away, or give it capabilities.
#[test]
fn a_replaced_file_keeps_its_owner_mode_and_attributes() {
    require(&["setfattr"]);
    let folder = with_app("");
    folder.shell(
        "if [ $(id -u) = 0 ]; then
            chown nobody:nogroup app; setfattr -n security.capability -v 0x0100000200040000000000000000000000000000 app
        fi
        setfattr -n user.origin -v build-7 app; chmod 2750 app; cp app original",
    );
    let about = || folder.shell("stat -c '%U %G %a' app; getfattr -dm - app");
    let before = about();
    folder.shell("rbolt app -o app --shuffle 1; rbolt verify original app");
    assert_eq!(about(), before);
    assert!(
        before.contains("2750") && before.contains("build-7"),
        "{before}"
    );
}

#[test]
fn a_symbolic_link_is_followed() {
    with_app("").shell(
        "mkdir real; cp app real/target; ln -s real/target link; ln -s real/new dangling
        rbolt link -o link --shuffle 1 --check '{}'; test -L link; rbolt verify app real/target
        rbolt app -o dangling --shuffle 1; test -L dangling; rbolt verify app real/new",
    );
}

#[test]
fn hard_links_are_reached_only_under_llvm_bolts_name() {
    profiled("").shell(
        "rbolt install-links bin; cp app first; ln first second
        rbolt app --data profile -o first; cmp app second
        ln second third; bin/llvm-bolt app -data profile -o second; rbolt verify app third; test second -ef third
        ln app backup; cp app original; bin/llvm-bolt backup -data profile -o app; cmp backup original",
    );
}

#[test]
fn files_of_arguments_are_inputs_too() {
    let folder = with_app("");
    folder.shell("rbolt -q install-links links; echo main > skipped; echo '-data p' > words; echo '0 [unknown] 0 1 main 0 0 1' > p");
    folder.assert_refuses(
        "links/llvm-bolt app -o skipped -data p -skip-funcs-file=skipped",
        "would replace the list",
    );
    folder.assert_refuses(
        "links/llvm-bolt app -o words @words",
        "would replace the file of arguments",
    );
}

#[test]
fn a_private_debug_file_gives_a_private_one() {
    let mode = with_app("-g").shell(
        "objcopy --only-keep-debug app app.debug; strip app; chmod 600 app.debug
        rbolt -q app -o out --shuffle 1 --debug-file app.debug; stat -c %a out.debug",
    );
    assert_eq!(mode, "600\n");
}
