//! Whatever rbolt can't take gets one line and status 1, and no file changes.

use crate::common::Folder;

crate::tests!(
    files_that_are_not_programs,
    truncated_files,
    other_architectures,
    programs_that_would_break,
    files_that_were_already_rewritten,
    bad_profiles,
    bad_destinations,
    full_destination,
    wrong_command_lines,
);

fn with_app() -> Folder {
    let folder = Folder::new();
    folder.compile(
        "gcc",
        "tests/programs/cases/switches.c",
        "-O2 -Wl,-q",
        "app",
    );
    folder
}

/// Each file is made by its script, and then refused with its name and the cause.
fn assert_inputs_refused(folder: &Folder, inputs: &[(&str, &str)]) {
    for (script, cause) in inputs {
        folder.shell(&format!("rm -rf bad; {script}"));
        folder.assert_refuses("rbolt bad -o out --shuffle 1 --report=report.json", cause);
        folder.assert_refuses("rbolt bad -o app --shuffle 1", "bad: ");
    }
}

fn files_that_are_not_programs() {
    assert_inputs_refused(
        &with_app(),
        &[
            ("true", "No such file"),
            ("mkfifo bad", "not a regular file"),
            ("touch bad", "empty"),
            ("cp switches.c bad", "not an ELF file"),
            ("echo '#!/bin/sh' >bad", "script"),
            ("gcc -c switches.c -o bad", "object file"),
            ("gcc -c switches.c; ar rc bad switches.o", "static library"),
            ("objcopy --only-keep-debug app bad", "debug file"),
            (
                "llvm-objcopy --strip-sections app bad",
                "no section headers",
            ),
            (
                "strip -R .eh_frame -R .eh_frame_hdr app -o bad",
                "neither unwind tables nor symbols",
            ),
        ],
    );
}

fn truncated_files() {
    let folder = with_app();
    let app = folder.read("app");
    for size in [4, 63, 64, 500, 5000, app.len() / 2, app.len() - 1] {
        folder.write("bad", &app[..size]);
        folder.assert_refuses("rbolt bad -o out --shuffle 1", "truncated");
    }
}

fn other_architectures() {
    let build = |target| {
        format!(
            "echo 'void f(void) {{}}' | clang -target {target} -xc - -nostdlib -shared -fuse-ld=lld -o bad"
        )
    };
    assert_inputs_refused(
        &Folder::new(),
        &[
            (&build("i386-linux"), "32-bit x86"),
            (&build("x86_64-linux-gnux32"), "x32"),
            (&build("riscv64-linux"), "RISC-V"),
            (&build("powerpc64-linux"), "big-endian"),
        ],
    );
}

fn programs_that_would_break() {
    let with = |code| format!("echo '{code}' | gcc -O2 switches.c -xc - -o bad");
    assert_inputs_refused(
        &with_app(),
        &[
            (
                &with(r#"__attribute__((section(".gopclntab"))) const int table = 1;"#),
                "Go program",
            ),
            (&with("int caml_frametable;"), "OCaml"),
            (
                &with("void BORINGSSL_integrity_test(void) {}"),
                "checksum of its own code",
            ),
            ("cat app switches.c >bad", "payload"),
        ],
    );
}

fn files_that_were_already_rewritten() {
    assert_inputs_refused(
        &with_app(),
        &[
            (
                "rbolt app -o bad --shuffle 1",
                "rbolt has already rewritten it",
            ),
            (
                "rbolt app -o bad --shuffle 1; llvm-strip --strip-all-gnu bad",
                "rbolt has already rewritten it",
            ),
            ("llvm-bolt app -o bad", "llvm-bolt has already rewritten it"),
        ],
    );
}

fn bad_profiles() {
    let folder = with_app();
    folder.write("good", "0 [unknown] 0 1 dense 0 0 7\n");
    for (script, cause) in [
        ("true", "No such file"),
        ("touch bad", "empty"),
        ("echo >bad", "empty"),
        (
            "(cat good good; echo '1 dense 0 1 dense zz 0 7') >bad",
            "line 3",
        ),
        ("(cat good; echo '1 dense 0 1') >bad", "line 2"),
        ("gzip <good | head -c 20 >bad", "bad: "),
        ("cp app bad", "bad: "),
    ] {
        folder.shell(&format!("rm -f bad; {script}"));
        folder.assert_refuses("rbolt app -o out --data bad", cause);
        folder.assert_refuses("rbolt app -o out --data good --data bad", "bad: ");
    }
    folder.write("bad", "1 stranger 5 1 other 0 0 900\n");
    folder.assert_refuses("rbolt app -o out --data bad", "matches nothing in app");
}

fn bad_destinations() {
    let folder = with_app();
    folder.shell("mkdir folder; mkfifo pipe");
    for destination in ["missing/out", "app/out", "folder", "pipe"] {
        folder.assert_refuses(
            &format!("rbolt app -o {destination} --shuffle 1"),
            &format!("{destination}: can't write"),
        );
    }
    folder.assert_refuses(
        "rbolt app -o out --shuffle 1 --report=missing/r.json",
        "missing/r.json",
    );
}

/// A limit on the size of files fails writes as a full disk does, and needs no privilege.
fn full_destination() {
    let folder = with_app();
    for destination in ["out", "app"] {
        let script = format!("trap '' XFSZ; ulimit -f 8; rbolt app -o {destination} --shuffle 1");
        folder.assert_refuses(&script, &format!("{destination}: can't write"));
    }
}

fn wrong_command_lines() {
    let folder = with_app();
    for arguments in [
        "app",
        "app -o out",
        "app -o out --shuffle x",
        "app -o out --shuffle 1 --skip-funcs '('",
    ] {
        assert_eq!(
            folder
                .try_shell(&format!("rbolt {arguments}"))
                .status
                .code(),
            Some(2),
            "{arguments}"
        );
        assert!(!folder.path("out").exists());
    }
}
