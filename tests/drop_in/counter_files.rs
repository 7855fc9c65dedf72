//! The files that a program writes when it was instrumented under llvm-bolt's name.

use crate::Build;
use crate::common::{stderr, stdout};

const PER_PROCESS: &str = "llvm-bolt app -instrument -instrumentation-file=$PWD/p -instrumentation-file-append-pid -o counting";

#[test]
fn each_process_has_a_file_that_stands_alone() {
    let build = Build::new();
    build.shell(&format!(
        "{PER_PROCESS}
        ./counting 1000 & pid=$!; wait $pid
        mkdir away; mv p.$pid.fdata away/renamed
        ./counting 200000 family; rm counting"
    ));
    assert_eq!(build.shell("ls p.*.fdata").lines().count(), 2);
    assert_eq!(build.steps("p.*.fdata"), 600_000);
    assert_eq!(build.steps("away/renamed"), 1000);
    build.shell("llvm-bolt app -data away/renamed -o out");
    build.assert_optimized("out");
}

#[test]
fn merging_gives_what_a_conversion_with_the_program_gives() {
    let build = Build::new();
    let merged = build.shell(&format!(
        "{PER_PROCESS} > /dev/null; ./counting 1000 > /dev/null; ./counting 10 > /dev/null
        merge-fdata p.*.fdata"
    ));
    assert!(merged.contains(" step.cold/1 ") && merged.contains(" printf@PLT "));
    build.shell("rbolt profile convert p.*.fdata --binary app -o converted.fdata");
    assert_eq!(merged.as_bytes(), build.0.read("converted.fdata"));
}

#[test]
fn runs_add_to_one_file_and_replace_a_foreign_one() {
    let build = Build::profiled();
    build.shell("./counting 100000 family & ./counting 100000; wait $!");
    assert_eq!(build.steps("counts"), 401_000);
    for foreign in [
        "cp app.fdata counts",
        "truncate -s 5000 counts",
        "printf x 1<> counts",
    ] {
        build.shell(&format!("{foreign}; ./counting 7"));
        assert_eq!(build.steps("counts"), 7, "{foreign}");
    }
}

#[test]
fn libraries_and_static_programs_count_too() {
    let build = Build::new();
    build.shell(
        "gcc -O2 -pthread -shared -fPIC app.c -o libapp.so; gcc -L. -lapp -Wl,-rpath,$PWD -o user
        llvm-bolt libapp.so -instrument -instrumentation-file=library -o libapp.so; ./user 50
        gcc -O2 -pthread -static app.c -o whole
        llvm-bolt whole -instrument -instrumentation-file=static -o whole; ./whole 60 family",
    );
    assert_eq!((build.steps("library"), build.steps("static")), (50, 180));
}

#[test]
fn a_program_runs_on_without_its_file() {
    let build = Build::new();
    build.shell("mkfifo pipe");
    for place in ["missing/counts", "pipe"] {
        build.shell(&format!(
            "llvm-bolt app -instrument -instrumentation-file={place} -o counting"
        ));
        let output = build.try_shell("./counting 100");
        assert_eq!(stdout(&output), build.shell("./app 100"));
        assert!(stderr(&output).contains(&format!("can't write a profile to {place}")));
    }
    build.shell("test -p pipe; llvm-bolt app -instrument -instrumentation-file=big -o counting");
    assert_eq!(
        build.shell("ulimit -f 1; ./counting 100"),
        build.shell("./app 100")
    );
}

#[test]
fn merging_passes_over_empty_files_and_refuses_bad_ones() {
    let build = Build::profiled();
    build.shell(
        "touch empty; head -c 4096 /dev/zero > unfinished; head -c -100 counts > cut; echo no_lbr > header
        printf 'no_lbr\\n1 step 0 5\\n' > samples",
    );
    assert_eq!(build.steps("empty unfinished header counts"), 1000);
    build.assert_refuses("merge-fdata -o out cut", "cut: ");
    build.assert_refuses("merge-fdata -o out missing", "missing: ");
    build.assert_refuses("merge-fdata -o out app", "not a profile");
    build.assert_refuses(
        "merge-fdata -o out app.fdata samples",
        "timer samples beside",
    );
}
