//! `compare --run`, the options that fail a CI job, and `rbolt info`.

use crate::common::{Folder, stderr};
use crate::with_tree;

/// Folders `a` and `b`, whose scripts print rates of about 1,000 and 1,500 and take their times from `pause`.
fn with_benchmarks() -> Folder {
    let folder = Folder::new();
    folder.shell(
        r#"mkdir a b
        echo 'echo "warm-up: 7 ops/s"; echo "total: 1,00$(( $$ % 10 )).5 ops/s"' > a/bench; echo 'sleep 0.1; echo $0' > a/slow
        echo 'echo "total: 1,50$(( $$ % 10 )).5 ops/s" >&2' > b/bench; echo 'echo $0' > b/slow"#,
    );
    folder
}

#[test]
fn folders_are_compared_by_a_figure_or_by_time() {
    let folder = with_benchmarks();
    let compare = "rbolt compare a b --pairs 6 --run 'sh {}/bench' --metric '([0-9,.]+) ops'";
    folder.shell(&format!("{compare} --json --min-speedup 1.4 > rate.json; {compare} --lower-is-better --json > latency.json"));
    let (rate, latency) = (folder.json("rate.json"), folder.json("latency.json"));
    assert!(
        (1.48..1.52).contains(&rate["speedup"].as_f64().unwrap()),
        "{rate}"
    );
    assert_eq!(
        (&rate["verdict"], &latency["verdict"]),
        (&"faster".into(), &"slower".into())
    );
    folder.assert_refuses(
        &format!("{compare} --min-speedup 1.6"),
        "below --min-speedup",
    );
    let text = folder.shell("rbolt compare a b --pairs 6 --run 'cd /; sh {}/slow'");
    assert!(text.contains("The outputs are the same"), "{text}");
    for (arguments, cause) in [
        ("a b", "--run"),
        ("a no/b --run 'sh {}/bench'", "no such file"),
        (
            "a b --run 'sh {}/bench'  --metric nothing",
            "matches nothing",
        ),
        ("a b --run 'sh {}/bench'  --metric total", "not one number"),
        ("a b --run 'ls {} | wc -l; cat {}/slow'", "differ"),
    ] {
        folder.assert_refuses(&format!("rbolt compare --pairs 6 {arguments}"), cause);
    }
}

#[test]
fn a_server_that_one_run_leaves_is_gone_before_the_next() {
    with_benchmarks().shell(
        "rbolt compare a b --pairs 6 --min-speedup 0.01 --run 'exec 9> lock; flock -n 9 || exit 1; : {}; setsid sleep 100 > /dev/null 2>&1 &'",
    );
}

#[test]
fn a_poor_match_or_a_warning_fails_and_writes_nothing() {
    let folder = with_tree("");
    folder.shell(
        "gcc -O2 app.c middle.c work.c -o whole; mkdir folder; cp whole folder
        printf '0 [unknown] 0 1 main 0 0 60\\n0 [unknown] 0 1 gone 0 0 40\\n' > whole.fdata",
    );
    for input in ["whole", "folder"] {
        let optimize = format!("rbolt {input} -o out --data whole.fdata");
        for (gate, cause) in [
            ("--min-match 61", "only 60.0% of the profile"),
            ("--fatal-warnings", "makes a warning an error"),
        ] {
            let output = folder.try_shell(&format!("{optimize} {gate}"));
            let message = stderr(&output);
            assert!(
                message.contains("is stale") && message.contains(cause),
                "{message}"
            );
            assert_eq!(
                (output.status.code(), folder.path("out").exists()),
                (Some(1), false)
            );
        }
        folder.shell(&format!("{optimize} --min-match 60%; rm -r out"));
    }
}

#[test]
fn info_names_the_input_and_the_profile() {
    let folder = with_tree("");
    let facts = folder.shell(
        "gcc -O2 app.c middle.c work.c -o info; rbolt -q instrument info -o counting --profile-dir counts; ./counting > /dev/null
        rbolt -q info -o first --data counts; ./counting > /dev/null; rbolt -q info -o second --data counts; strip second
        for file in first second counting; do rbolt info $file --json > $file.json; done
        readelf -n info | awk '/Build ID/ { print $3 }'; rbolt profile show counts --binary info | awk '/fingerprint/ { print $2 }'",
    );
    let [first, second, counting] =
        ["first", "second", "counting"].map(|it| folder.json(&format!("{it}.json")));
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    assert_eq!(
        facts,
        format!(
            "{}\n{}\n",
            text(&second["input_build_id"]),
            text(&second["profile"]["fingerprint"])
        )
    );
    assert_ne!(
        first["profile"]["fingerprint"],
        second["profile"]["fingerprint"]
    );
    assert_eq!(
        (text(&first["kind"]), text(&counting["kind"])),
        ("optimized".into(), "instrumented".into())
    );
    assert!(
        folder
            .shell("rbolt info first")
            .starts_with("first: optimized by rbolt 0.")
    );
    folder.assert_refuses("rbolt info ./info", "rbolt did not make it");
}

#[test]
fn a_copy_that_runs_the_originals_files_is_noticed() {
    let folder = with_tree("");
    let compare = "rbolt compare tree copy --pairs 6 --run {}/bin/app";
    assert_eq!(
        stderr(&folder.try_shell(&format!("cp -r tree copy; {compare}"))),
        ""
    );
    let output = folder.try_shell(&format!(
        "patchelf --set-rpath $PWD/tree/lib copy/bin/app; {compare}"
    ));
    assert!(
        stderr(&output).contains("the run of copy used"),
        "{}",
        stderr(&output)
    );
}

#[test]
fn a_program_of_another_architecture_is_said_to_need_qemu() {
    let folder = Folder::new();
    // A machine that no kernel or emulator takes.
    folder.shell("echo 'int main(void) {}' | gcc -xc - -o app; cp app foreign; printf '\\377' | dd of=foreign bs=1 seek=18 conv=notrunc status=none");
    folder.assert_refuses(
        "rbolt -q app -o out --train './foreign {} 2>/dev/null'",
        "put QEMU before it",
    );
}
