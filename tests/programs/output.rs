//! The output is an ordinary, small, reproducible ELF file.

use object::{Object, ObjectSegment};

use crate::common::Folder;
use crate::inspect;

crate::tests!(
    same_bytes_at_any_thread_count,
    tiny_programs_grow_by_a_few_pages,
    rewrites_in_place,
    checked_jump_stubs_keep_their_addresses,
    empty_sections_make_way_for_headers,
    a_short_first_segment_grows_for_headers,
    has_a_build_id_of_its_own,
    adds_no_complaint_of_elflint_or_readelf,
    gdb_unwinds_and_breaks_in_new_code,
    names_come_from_a_debug_file,
    skipped_functions_keep_their_bytes,
);

fn with_app(case: &str, flags: &str) -> Folder {
    let folder = Folder::new();
    let compiler = if case.ends_with(".cpp") { "g++" } else { "gcc" };
    folder.compile(
        compiler,
        &format!("tests/programs/cases/{case}"),
        flags,
        "app",
    );
    folder
}

fn same_bytes_at_any_thread_count() {
    with_app("exceptions.cpp", "-O2 -static -Wl,-q").shell(
        "for threads in 1 2 7; do
           rbolt app -o out --shuffle 5 --threads $threads --report=$threads.json; mv out $threads
           cmp 1 $threads; cmp 1.json $threads.json
         done
         rbolt app -o other --shuffle 6; if cmp -s 1 other; then exit 1; fi",
    );
}

fn tiny_programs_grow_by_a_few_pages() {
    for flags in [
        "",
        "-no-pie",
        "-fuse-ld=gold",
        "-fuse-ld=lld",
        "-fuse-ld=mold",
        "-Wl,-z,max-page-size=0x200000",
    ] {
        let folder = with_app("sudden_exit.c", &format!("-O2 {flags}"));
        folder.shell("rbolt app -o out --shuffle 1; ./out");
        let growth = folder.read("out").len() - folder.read("app").len();
        assert!(growth <= 3 * 4096, "{flags}: {growth} bytes");
    }
}

/// Here `.rela.dyn` is empty, and lies where the notes slide to.
fn empty_sections_make_way_for_headers() {
    let folder = with_app(
        "sudden_exit.c",
        "-O2 -static-pie -Wl,-z,pack-relative-relocs",
    );
    assert_eq!(
        folder.shell("rbolt app -o out --shuffle 1 >log; strip out 2>&1; ./out"),
        ""
    );
}

fn a_short_first_segment_grows_for_headers() {
    let folder = Folder::new();
    folder.write(
        "app.c",
        r#"void _start(void) { __asm__("mov $60, %eax; xor %edi, %edi; syscall"); }"#,
    );
    folder.shell("gcc -O2 -static-pie -nostdlib -Wl,--build-id=none app.c -o app");
    assert_eq!(
        folder.shell("rbolt app -o out --shuffle 1 >log; ./out; strip out 2>&1; ./out"),
        ""
    );
    let first_size = |name| {
        inspect::parse(&folder.read(name))
            .segments()
            .next()
            .unwrap()
            .size()
    };
    assert!(first_size("out") > first_size("app"));
}

fn checked_jump_stubs_keep_their_addresses() {
    for link in ["-pie", "-fno-pic -no-pie"] {
        let folder = Folder::new();
        let checks = "-flto -fvisibility=hidden -fsanitize=cfi-icall -fno-sanitize-ignorelist";
        let flags = format!("-O2 -fuse-ld=lld -Wl,-q {link} {checks}");
        folder.compile("clang", "tests/programs/cases/prefix_data.c", &flags, "app");
        assert_eq!(
            folder.shell("rbolt app -o out --shuffle 1 >log; ./out"),
            "10 25\n"
        );
    }
}

fn rewrites_in_place() {
    let modes = with_app("switches.c", "-O2").shell(
        "chmod 4750 app; rbolt app -o copy --shuffle 1 >log; ln app link; rbolt app -o app --shuffle 1 >log
         cmp app copy; cmp <(./app) <(./link); stat -c %a app link",
    );
    assert_eq!(modes, "4750\n4750\n");
}

fn has_a_build_id_of_its_own() {
    let folder = with_app("switches.c", "-O2 -Wl,--build-id");
    folder.shell("rbolt app -o one --shuffle 1; rbolt app -o two --shuffle 2");
    let id = |name| {
        inspect::parse(&folder.read(name))
            .build_id()
            .unwrap()
            .unwrap()
            .to_vec()
    };
    assert!(id("app") != id("one") && id("one") != id("two"));

    // Without an id of their own, these differ only in data, and only in line numbers.
    for (name, source) in [
        ("a", r#"char tag[] = "a";"#),
        ("b", r#"char tag[] = "b";"#),
        ("c", "\nchar tag[] = \"b\";"),
    ] {
        folder.write(
            "tag.c",
            format!("{source} int main(void) {{ return !tag[0]; }}"),
        );
        folder.shell(&format!(
            "gcc -g -O2 -Wl,--build-id=none tag.c; rbolt a.out -o {name} --shuffle 1"
        ));
    }
    assert!(id("a") != id("b") && id("b") != id("c"));
}

/// elflint knows only a few owners of notes, and names any other.
fn adds_no_complaint_of_elflint_or_readelf() {
    for flags in [
        "",
        "-no-pie -Wl,-q",
        "-static",
        "-fuse-ld=gold",
        "-fuse-ld=lld",
        "-fuse-ld=mold",
    ] {
        let folder = with_app("switches.c", &format!("-O2 {flags}"));
        folder.shell("rbolt app -o out --shuffle 1");
        let complaints = |file| {
            let script = format!(
                "cp {file} x; {{ eu-elflint --gnu-ld -q x; readelf -aW -wf x >/dev/null; llvm-readelf -a x >/dev/null; }} 2>&1 |
                 grep -v -e \"note type .* owner name 'rbolt'\" | tr -d '0-9 ' | sort -u"
            );
            folder.shell(&format!("set +eo pipefail; {script}"))
        };
        let (before, after) = (complaints("app"), complaints("out"));
        let added: Vec<_> = after
            .lines()
            .filter(|line| !before.contains(line))
            .collect();
        assert!(added.is_empty(), "{flags}: {added:#?}");
    }
}

fn gdb_unwinds_and_breaks_in_new_code() {
    let folder = with_app("exceptions.cpp", "-O2");
    let trace = folder.shell("rbolt app -o out --shuffle 3 >log; gdb -nx -batch -ex 'break thrower' -ex run -ex bt out 2>&1");
    let frames = trace.lines().filter(|line| line.starts_with('#'));
    let names: Vec<_> = frames
        .map(|frame| {
            frame
                .split(" in ")
                .nth(1)
                .unwrap()
                .split([' ', '.', '['])
                .next()
                .unwrap()
        })
        .collect();
    assert_eq!(
        names,
        ["thrower", "cleans_up", "catcher", "rethrower", "main"],
        "{trace}"
    );
    assert!(!trace.contains(".old"), "{trace}");
}

fn names_come_from_a_debug_file() {
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let folder = with_app("switches.c", &format!("-O2 {flags}"));
        let knows_names = |script: &str| {
            folder.shell(&format!(
                "{script}; rbolt app -o out --shuffle 1 --report=report.json; ./out"
            ));
            let report = folder.json("report.json");
            report["functions"]
                .as_array()
                .unwrap()
                .iter()
                .any(|function| function["name"] == "in_loop")
        };
        assert!(knows_names(
            "objcopy --only-keep-debug app app.debug; objcopy -S --add-gnu-debuglink=app.debug app"
        ));
        assert!(knows_names("mkdir .debug; mv app.debug .debug"));
        assert!(!knows_names(&format!(
            "gcc -O1 {flags} switches.c -o .debug/app.debug"
        )));
    }
}

fn skipped_functions_keep_their_bytes() {
    let folder = with_app("switches.c", "-O2 -Wl,-q");
    let printed = folder.shell("rbolt app -o out --shuffle 1 --skip-funcs mian 2>&1");
    assert!(printed.contains("matches no function"), "{printed}");
    folder.shell("rbolt app -o out --shuffle 1 --skip-funcs 'de.*' --skip-funcs 'nested|loop' --report=report.json; cmp <(./app) <(./out)");
    let (app, out, report) = (
        folder.read("app"),
        folder.read("out"),
        folder.json("report.json"),
    );
    let (app, out) = (inspect::parse(&app), inspect::parse(&out));
    for (name, is_skipped) in [("dense", true), ("nested", true), ("in_loop", false)] {
        let old = inspect::symbol(&app, name).unwrap();
        assert_eq!(
            inspect::entry(&report, "left_alone", old.start).is_some(),
            is_skipped
        );
        assert_eq!(
            inspect::bytes_at(&app, old.clone()) == inspect::bytes_at(&out, old),
            is_skipped
        );
    }
}
