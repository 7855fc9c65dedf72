//! The command lines of real builds, with the steps that those builds take between them.

use crate::Build;
use crate::common::require;

const REAL: &str = "/usr/lib/llvm-22/bin";
const CPYTHON_COMMON: &str = "-update-debug-sections \
    -skip-funcs=_PyEval_EvalFrameDefault,sre_ucs1_match/1,sre_ucs2_match/1,sre_ucs4_match/1";
const CPYTHON_APPLY: &str = "-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -icf=1 -inline-all \
    -split-eh -reorder-functions-use-hot-size -peepholes=none -jump-tables=aggressive -inline-ap \
    -indirect-call-promotion=all -dyno-stats -use-gnu-stack -frame-opt=hot";
const CLANG_APPLY: &str = "-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -split-all-cold \
    -split-eh -dyno-stats -use-gnu-stack -update-debug-sections";

/// Has `perf.data`.
fn recorded() -> Build {
    let build = Build::new();
    build.shell("rbolt record -o perf.data -- ./app 30000000");
    build
}

#[test]
fn cpython() {
    let build = Build::new();
    build.shell(&format!(
        "llvm-bolt app -instrument -instrumentation-file-append-pid -instrumentation-file=$PWD/app.bolt \
            -o app.bolt_inst {CPYTHON_COMMON}
        ./app.bolt_inst 1000; ./app.bolt_inst 500
        merge-fdata app.bolt.*.fdata > app.fdata
        llvm-bolt app -o app.bolt -data=app.fdata {CPYTHON_COMMON} {CPYTHON_APPLY}"
    ));
    assert_eq!(build.steps("app.fdata"), 1500);
    build.assert_optimized("app.bolt");
    for skipped in ["_PyEval_EvalFrameDefault", "sre_ucs1_match"] {
        assert!(!build.has_moved("app.bolt", skipped));
        assert!(!build.has_moved("app.bolt_inst", skipped));
    }
}

#[test]
fn python_build_standalone() {
    let build = Build::profiled();
    let apply = CPYTHON_APPLY
        .replace("-icf=1", "-icf=safe")
        .replace("-use-gnu-stack", "");
    build.shell(&format!(
        "llvm-bolt app -o out -data=app.fdata -update-debug-sections {apply} -split-strategy=cdsplit \
            '-skip-funcs=RC4_options/1,sha256_update/.*,sha512_update/.*,PyBlake2_blake2b_compress/.*,\
PyBlake2_blake2s_compress/.*,update_block.*,sre_ucs1_match/.*'"
    ));
    build.assert_optimized("out");
    assert!(build.has_moved("out", "_PyEval_EvalFrameDefault"));
    assert!(!build.has_moved("out", "sre_ucs1_match"));
}

/// Makes `driver`, which has all its work in `libwork.so` but for a few steps.
const WITH_LIBRARY: &str = r#"
    gcc -O2 -g -fPIC -shared -Dmain=library_main app.c -Wl,-q,-soname,libwork.so -o libwork.so
    echo 'int library_main(int, char **);
        __attribute__((noipa)) int own(int count) { return count > 5 ? count / 7 : count; }
        int main(int count, char **words) { return library_main(own(count), words); }' > driver.c
    gcc -O2 driver.c -L. -lwork -Wl,-q,-rpath,$PWD -o driver"#;

/// Its opt-dist works on copies in temporary files, and ships another hard link of the library than it names.
#[test]
fn rustc() {
    for strategy in ["cdsplit", "profile2"] {
        let build = Build::new();
        build.shell(&format!(
            "{WITH_LIBRARY}
            mkdir dist tmp; export TMPDIR=$PWD/tmp; ln libwork.so dist/libwork.so; cp libwork.so original
            backup=$(mktemp); cp libwork.so $backup; counting=$(mktemp); profiles=$(mktemp -d)
            llvm-bolt -instrument libwork.so --instrumentation-file=$profiles/prof.fdata \
                --instrumentation-file-append-pid -o $counting
            cp --preserve=mode $counting libwork.so; ./driver 600; ./driver 400; cp --preserve=mode $backup libwork.so
            merge-fdata $profiles/prof.fdata* > merged.profdata; rm -r $profiles
            chmod 755 libwork.so; input=$(mktemp); cp --preserve=mode libwork.so $input
            llvm-bolt $input -data merged.profdata -o libwork.so -reorder-blocks=ext-tsp -reorder-functions=cdsort \
                -split-functions -split-strategy={strategy} -split-all-cold -jump-tables=move -icf=all \
                -update-debug-sections -dyno-stats
            llvm-strip --strip-debug dist/libwork.so -o ships.so; rbolt verify original ships.so
            cmp <(./app 5000) <(LD_PRELOAD=$PWD/ships.so ./driver 5000)"
        ));
        assert_eq!(build.steps("merged.profdata"), 1000);
        assert!(build.has_moved("ships.so", "step"));
    }
}

/// Its build gives a program and its libraries one name for their counts, and then one merged profile.
#[test]
fn clang_with_libraries() {
    let build = Build::new();
    build.shell(&format!(
        "{WITH_LIBRARY}
        for file in driver libwork.so; do
            llvm-bolt $file -o $file.counting -instrument --instrumentation-file-append-pid \
                --instrumentation-file=$PWD/prof.fdata
        done
        LD_PRELOAD=$PWD/libwork.so.counting ./driver.counting 100000
        LD_PRELOAD=$PWD/libwork.so.counting ./driver.counting 1000 family
        merge-fdata -o merged prof.fdata.*.fdata
        for file in driver libwork.so; do
            mv $file $file-prebolt; llvm-bolt $file-prebolt -o $file -data merged {CLANG_APPLY} ''
            strip -g $file; rbolt verify $file-prebolt $file
        done
        cmp <(./app 5000) <(./driver 5000)"
    ));
    assert_eq!(build.steps("merged"), 103_000);
    assert!(build.has_moved("libwork.so", "step") && build.has_moved("driver", "own"));
}

#[test]
fn cargo_pgo() {
    let build = Build::new();
    let flags = "-reorder-blocks=ext-tsp -reorder-functions=hfsort -split-functions=2 -split-all-cold \
        -jump-tables=move -use-gnu-stack -split-eh -lite=1 -icf=1 -relocs -update-debug-sections -dyno-stats";
    build.shell(&format!(
        "llvm-bolt -instrument app --instrumentation-file-append-pid --instrumentation-file $PWD/profile \
            -o counting -update-debug-sections
        ./counting 1000; merge-fdata *.fdata > merged.profdata
        llvm-bolt app -data merged.profdata -o out {flags}
        llvm-bolt app -data merged.profdata -o older {flags} -tail-duplication=cache
        llvm-bolt app -o never-ran {flags} 2> warning
        grep 'unchanged copy' warning; cmp app never-ran; test -x never-ran"
    ));
    build.assert_optimized("out");
    build.assert_optimized("older");
}

#[test]
fn clang_with_instrumentation() {
    let build = Build::new();
    build.shell(&format!(
        "llvm-bolt app -o counting -instrument --instrumentation-file-append-pid --instrumentation-file=$PWD/prof.fdata
        ./counting 1000; merge-fdata -o merged prof.fdata.*.fdata
        cp app out; llvm-bolt out -o out -data merged {CLANG_APPLY} ''
        rbolt verify app out; strip out -o stripped"
    ));
    build.assert_optimized("out");
    for program in ["counting", "out", "stripped"] {
        let sections = build.shell(&format!("readelf -WS {program} 2>&1"));
        assert!(sections.contains(" .bolt.org.text ") && sections.contains(" .note.bolt_info "));
        assert!(!sections.contains("Warning"), "{sections}");
    }
    build.assert_refuses("llvm-bolt out -o again -data merged", "rbolt has already");
}

#[test]
fn clang_with_sampling() {
    let build = recorded();
    build.shell(&format!(
        "llvm-bolt app --aggregate-only --profile-format=yaml -ba -p perf.data -o perf.data.fdata
        merge-fdata -o merged perf.data.fdata perf.data.fdata
        llvm-bolt app -o out -data merged {CLANG_APPLY} -ba"
    ));
    build.assert_optimized("out");
}

#[test]
fn tc_build() {
    let build = recorded();
    build.shell(
        "llvm-bolt --instrument --conservative-instrumentation --instrumentation-file=$PWD/counts -o counting app
        ./counting 100
        perf2bolt -p perf.data -o app.fdata app
        llvm-bolt --data=app.fdata --dyno-stats --icf=all -o out --reorder-blocks=ext-tsp --reorder-functions=cdsort \
            --split-all-cold --split-functions --use-gnu-stack app",
    );
    assert_eq!(build.steps("counts"), 100);
    build.assert_optimized("out");
}

#[test]
fn bolt_documentation() {
    let build = recorded();
    build.shell(
        "perf2bolt app -p perf.data -o app.fdata -w app.yaml
        perf2bolt app -p perf.data -o /dev/null -w alone.yaml; cmp app.yaml alone.yaml
        flags='-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -split-all-cold -split-eh -dyno-stats'
        llvm-bolt app -o out -data=app.fdata $flags
        llvm-bolt app -o same -b app.yaml $flags; cmp out same",
    );
    build.assert_optimized("out");
}

#[test]
fn profiles_pass_to_and_from_the_real_tools() {
    require(&["llvm-bolt"]);
    let build = Build::profiled();
    let log = build.shell(&format!(
        "{REAL}/llvm-bolt app -o real -data app.fdata -reorder-blocks=ext-tsp -w real.yaml --profile-format=yaml 2>&1
        {REAL}/llvm-bolt app -instrument -instrumentation-file=$PWD/real.fdata -o real-counting > /dev/null
        ./real-counting 300
        {REAL}/merge-fdata real.fdata app.fdata | sort > theirs
        merge-fdata real.fdata app.fdata | sort > ours
        llvm-bolt app -o out -b real.yaml > /dev/null"
    ));
    assert!(
        log.contains("have non-empty execution profile")
            && !log.contains("invalid (possibly stale)"),
        "{log}"
    );
    // llvm-bolt also gives each jump back from `step.cold` as one to `step`'s start.
    let calls = build.shell(r#"awk '$2 == "work/1" && $5 == "step" { print $8 }' ours"#);
    assert_eq!(calls, "1300\n");
    assert_eq!(
        build.shell("merge-fdata ours"),
        build.shell("merge-fdata theirs")
    );
    assert_eq!(build.steps("real.yaml app.fdata"), 2000);
    build.assert_optimized("out");
    let again = build.try_shell(&format!("{REAL}/llvm-bolt out -o again"));
    assert!(crate::common::stderr(&again).contains("processed by BOLT"));
}

#[test]
fn a_recording_of_the_same_code_with_another_build_id() {
    let build = recorded();
    build.shell(
        "mkdir other; gcc -O2 -g -pthread -Wl,-q,--build-id=0x1234567890abcdef app.c -o other/app",
    );
    build.assert_refuses(
        "perf2bolt other/app -p perf.data -o theirs",
        "has no samples of",
    );
    build.shell(
        "perf2bolt other/app -p perf.data -o theirs -ignore-build-id; perf2bolt app -p perf.data -o ours; cmp ours theirs
        rbolt other/app -o out --data perf.data -ignore-build-id -icf=",
    );
    build.assert_optimized("out");
}

#[test]
fn only_the_first_samples_of_a_recording() {
    let build = recorded();
    let samples = |flags: &str| -> u64 {
        let script = format!(
            "perf2bolt app -p perf.data -o few {flags}; awk '$1 == 1 {{ n += $4 }} END {{ print n }}' few"
        );
        build.shell(&script).trim().parse().unwrap()
    };
    assert!((50..=100).contains(&samples("--max-samples=100")));
    assert!(samples("") > 100);
}

#[test]
fn a_profile_whose_last_line_was_cut() {
    let build = Build::profiled();
    build.shell("sed '$d' app.fdata > whole; merge-fdata whole > expected");
    let last = build.shell("tail -n 1 app.fdata");
    for length in 1..last.rfind(' ').unwrap() {
        let printed = build.shell(&format!(
            "{{ cat whole; printf %s '{}'; }} > cut; merge-fdata cut 2>&1 > merged; cmp merged expected",
            &last[..length]
        ));
        assert!(printed.contains("cut short"), "{printed}");
    }
    build.shell("llvm-bolt app -data cut -o out; echo >> cut");
    build.assert_optimized("out");
    build.assert_refuses("llvm-bolt app -data cut -o out", "the line ends where");
}
