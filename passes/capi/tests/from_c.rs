//! Builds C programs against the header and the static library, and runs them.

use std::process::Command;

fn run(source: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    let library = std::env::current_exe()
        .unwrap()
        .with_file_name("librbolt_structurize.a");
    let compiler = Command::new("cc")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args([
            "-std=c99",
            "-Wall",
            "-Wextra",
            "-pedantic",
            "-Werror",
            "-Iinclude",
            source,
        ])
        .arg(library)
        .args(["-lpthread", "-ldl", "-lm", "-o"])
        .arg(&program)
        .status();
    assert!(compiler.unwrap().success());
    let output = Command::new(program).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_example_walks_the_original_path() {
    let output = run("examples/two_entries.c");
    assert!(output.contains(", loop merging at "), "{output}");
    assert!(output.ends_with("path: 0 2 1 2 3\n"), "{output}");
}

#[test]
fn bad_arguments_get_their_status() {
    assert_eq!(run("tests/bad_arguments.c"), "");
}
