//! Every kind of input still works when it is instrumented, and its profile fits it.

use crate::common::{Folder, require};
use crate::{calls_to, converted, ticks, warnings};

/// Instruments `app`, and optimizes it with the counts. All three must print the same.
fn assert_round_trip(folder: &Folder) {
    folder.shell(
        "./app >expected; rbolt instrument app -o counting; ./counting >found; cmp expected found",
    );
    let script =
        "rbolt app -o out --data counting.profile; ./out >found 2>/dev/null; cmp expected found";
    assert_eq!(warnings(folder, script), "");
}

macro_rules! cases {
    ($($name:ident: $compiler:literal, $file:literal, $flags:literal;)*) => {$(
        #[test]
        fn $name() {
            require(&[$compiler]);
            let folder = Folder::new();
            folder.compile($compiler, concat!("tests/programs/cases/", $file), $flags, "app");
            assert_round_trip(&folder);
        }
    )*};
}

cases! {
    assembly: "gcc", "assembly.c", "-O2";
    backtrace: "gcc", "backtrace.c", "-O2 -fno-optimize-sibling-calls";
    cancellation: "g++", "cancellation.cpp", "-O2 -pthread";
    code_ranges: "gcc", "code_ranges.c", "-O2";
    large_code_model: "gcc", "code_models.c", "-O2 -mcmodel=large";
    cold_fragments: "gcc", "cold_fragment_switch.c", "-O2 -no-pie -fno-pie -s";
    computed_goto: "gcc", "computed_goto.c", "-O2 -fcf-protection -Wl,-z,ibt";
    data_in_code: "gcc", "data_in_code.c", "-O2";
    exceptions: "g++", "exceptions.cpp", "-O2 -s -Wl,--build-id=none";
    exceptions_from_faults: "g++", "faults.cpp", "-O2 -fnon-call-exceptions";
    indirect_functions: "gcc", "indirect_functions.c", "-O2 -Wl,-znow";
    indirect_functions_when_static: "gcc", "indirect_functions.c", "-O2 -static-pie";
    labels: "gcc", "labels.c", "-O2";
    pointer_identity: "gcc", "pointer_identity.c", "-O2 -Wl,-q";
    retpolines: "gcc", "retpolines.c", "-O2 -mindirect-branch=thunk -mfunction-return=thunk -fcf-protection=none";
    returns_twice: "gcc", "returns_twice.c", "-O2";
    rust: "rustc", "panics.rs", "--edition 2021 -O -Cstrip=debuginfo";
    switches: "gcc", "switches.c", "-O0 -fno-plt";
}

#[test]
fn copies_of_the_system_libraries_count_beside_the_program() {
    require(&["g++"]);
    let folder = Folder::new();
    folder.compile("g++", "tests/programs/cases/exceptions.cpp", "-O2", "app");
    folder.shell(
        r#"mkdir old new
           for name in libc.so.6 libstdc++.so.6; do
             cp "$(g++ -print-file-name=$name)" old/$name
             rbolt instrument old/$name -o new/$name --profile-dir profile
           done
           rbolt instrument app -o counting --profile-dir profile
           ./app >expected; LD_LIBRARY_PATH=new ./counting >found; cmp expected found"#,
    );
    for (file, function) in [
        ("app", "main"),
        ("old/libc.so.6", "exit"),
        ("old/libstdc++.so.6", "__cxa_rethrow"),
    ] {
        let script = format!("rbolt profile convert profile --binary {file} -o converted.fdata");
        assert_eq!(warnings(&folder, &script), "", "{file}");
        let records = crate::records(&folder, "converted.fdata");
        assert_ne!(calls_to(&records, function), 0, "{file}");
    }
}

#[test]
fn the_instrumented_file_survives_strip() {
    require(&["llvm-strip"]);
    for flags in ["", "-no-pie"] {
        let folder = ticks(flags);
        folder.shell("strip counting -o one; llvm-strip counting -o two; ./one; ./two");
        assert_eq!(
            calls_to(&converted(&folder, "profile", "app"), "tick"),
            2000
        );
    }
}

#[test]
fn what_cannot_be_instrumented_is_refused() {
    let folder = ticks("");
    folder.assert_refuses("rbolt instrument ticks.c -o out", "ticks.c");
    folder.assert_refuses("rbolt instrument counting -o out", "rbolt");
    folder.assert_refuses("rbolt instrument app -o missing/out", "missing/out");
    folder.assert_refuses("rbolt app -o out --data profile", "profile");
}
