//! There is room for program headers in any file, and the result survives each kind of `strip`.

use goblin::elf::Elf;
use goblin::elf::program_header::{PF_W, PT_LOAD};

use crate::common::{Folder, new_binutils, project_path, require};
use crate::with_app;

const MODES: [&str; 3] = [
    "rbolt -q FILE -o out --shuffle 1",
    "rbolt -q FILE -o out --hugify --huge-heap --data counts 2> /dev/null",
    "rbolt instrument -q FILE -o out --profile-dir counts",
];

/// `run` is a script that uses `file`. It must print the same with each rewritten form in its place, stripped or not.
#[track_caller]
fn assert_survives(folder: &Folder, file: &str, run: &str) {
    require(&["strip", "llvm-strip", "eu-strip"]);
    let expected = folder.shell(&format!("cp {file} original; {run}"));
    let newer = format!("{}/strip", new_binutils());
    // The instrumented form comes first, for its counts.
    for mode in MODES.iter().rev() {
        folder.shell(&mode.replace("FILE", "original"));
        for strip in ["true", "strip", &newer, "llvm-strip", "eu-strip"] {
            let printed = folder.shell(&format!(
                "cp out {file}; {strip} {file} 2>&1; rbolt verify original {file} > /dev/null; {run}"
            ));
            assert_eq!(printed, expected, "{mode}; {strip}");
        }
    }
}

fn header_offset(folder: &Folder) -> u64 {
    Elf::parse(&folder.read("out")).unwrap().header.e_phoff
}

fn rosegment() -> String {
    format!("-B{} -Wl,--rosegment", new_binutils())
}

#[test]
fn headers_go_where_the_loaders_tables_were() {
    let folder = Folder::new();
    let flags = format!("-O2 {}", rosegment());
    folder.compile("g++", "tests/programs/cases/exceptions.cpp", &flags, "app");
    assert_survives(&folder, "app", "./app");
    assert!(header_offset(&folder) > 64);
}

#[test]
fn headers_go_in_padding_where_the_tables_are_small() {
    for flags in ["", "-static-pie", "-Wl,-z,max-page-size=0x200000"] {
        let folder = Folder::new();
        let flags = format!("-O2 {} {flags}", rosegment());
        folder.compile("gcc", "tests/programs/cases/own_headers.c", &flags, "app");
        assert_survives(&folder, "app", "./app");
        assert!(header_offset(&folder) > 64);
    }
}

#[test]
fn headers_go_where_the_unwind_tables_were_if_nothing_else_can_move() {
    let folder = Folder::new();
    // The numbers look like addresses in all of the loader's tables.
    folder.shell(
        r#"for n in $(seq 3000); do echo "long f$n(void) { return $((0x400200 + n % 64 * 8)); }"; done > app.c
        echo "int main(void) { return !f1(); }" >> app.c
        gcc -no-pie -fno-pie -Wl,-z,noseparate-code app.c -o app"#,
    );
    assert_survives(&folder, "app", "./app");
    assert!(header_offset(&folder) > 64);
    let text_offset = |name| {
        let bytes = folder.read(name);
        let sections = Elf::parse(&bytes).unwrap().section_headers;
        sections
            .iter()
            .find(|it| it.is_executable())
            .unwrap()
            .sh_offset
    };
    assert_eq!(text_offset("out"), text_offset("original"));
}

#[test]
fn headers_get_a_page_below_an_image_that_starts_at_its_alignment() {
    for linker in ["lld", "mold"] {
        let folder = Folder::new();
        let flags = format!("-O2 -static -fuse-ld={linker} -Wl,-z,max-page-size=0x200000");
        folder.compile("gcc", "tests/programs/cases/own_headers.c", &flags, "app");
        assert_survives(&folder, "app", "./app");
        assert_eq!(header_offset(&folder), 64);
    }
}

#[test]
fn the_smallest_libraries_have_room() {
    for flags in [
        "-fuse-ld=lld",
        "-fuse-ld=mold",
        "-fuse-ld=gold",
        "-Wl,-z,noseparate-code",
        &rosegment(),
    ] {
        let folder = Folder::new();
        folder.write(
            "f.c",
            "static const int k[] = {3, 9}; int f(int x) { return x > 9 ? k[x & 1] : x / 7; }",
        );
        folder.write(
            "main.c",
            r#"int f(int), printf(const char *, ...); int main(void) { printf("%d", f(11)); }"#,
        );
        folder.shell(&format!(
            "gcc -O2 -fPIC -shared -nostdlib -fno-asynchronous-unwind-tables -Wl,--build-id=none,--hash-style=gnu \
                {flags} f.c -o libf.so
            gcc main.c -L. -lf -Wl,-rpath,$PWD -o app"
        ));
        assert_survives(&folder, "libf.so", "./app");
    }
}

#[test]
fn patchelf_may_come_before_or_after() {
    require(&["patchelf"]);
    let edit = "patchelf --set-rpath /a/rather/long/path";
    for flags in ["", "-no-pie", "-rdynamic", "-rdynamic -fuse-ld=lld"] {
        with_app(flags).shell(&format!(
            "./app > expected
            rbolt -q app -o after --shuffle 1; {edit} after; ./after | cmp - expected
            {edit} app; rbolt -q app -o out --train '{{}}' > /dev/null; ./out | cmp - expected
            patchelf --add-needed libdl.so.2 out; ./out | cmp - expected"
        ));
    }
}

#[test]
fn patchelf_finds_no_room_where_the_tables_were() {
    require(&["patchelf"]);
    for flags in ["-rdynamic", "-rdynamic -fuse-ld=lld", &rosegment()] {
        let folder = Folder::new();
        folder.shell(&format!(
            "for n in $(seq 60); do echo \"int f$n(int x) {{ return x * $n; }}\"; done > app.c
            echo 'int main(void) {{ return f7(0); }}' >> app.c; gcc -O2 -no-pie {flags} app.c -o app
            rbolt -q app -o out --shuffle 1; patchelf --set-rpath /a/path out; ./out"
        ));
    }
}

#[test]
fn segments_that_are_not_aligned_to_pages_survive() {
    let folder = with_app("-static -fuse-ld=lld -Wl,-N");
    folder.shell(
        "./app > expected
        for strip in strip llvm-strip objcopy; do rbolt -q app -o out --shuffle 1; $strip out; ./out | cmp - expected; done",
    );
}

#[test]
fn exported_variables_keep_their_places_and_sections() {
    for linker in ["bfd", "gold", "lld", "mold"] {
        let folder = Folder::new();
        folder.write(
            "l.c",
            r#"int counter = 1, zeroed, rand(void); int f(int x) { return x > 9 ? rand() : x / 7; }
            const char loader[] __attribute__((section(".interp"))) = "/lib64/ld-linux-x86-64.so.2";
            __attribute__((section(".note.own"), aligned(4))) const int note[] = {4, 4, 1, 'x', 42};"#,
        );
        folder.write(
            "main.c",
            "extern int counter, zeroed, note[]; int main(void) { return counter++ + zeroed++ + note[4] != 43; }",
        );
        folder.shell(&format!(
            "gcc -w -O2 -fPIC -shared -fuse-ld={linker} l.c -o libl.so"
        ));
        assert_survives(
            &folder,
            "libl.so",
            "gcc main.c -L. -ll -Wl,-rpath,$PWD -o app; ./app; nm -D libl.so | cut -c18-",
        );
    }
}

#[test]
fn any_base_works_in_every_mode() {
    for flags in [
        "-fno-pic -no-pie -Wl,-Ttext-segment=0x10000",
        "-fno-pic -no-pie -Wl,-Ttext-segment=0x70000000 -Wl,-q",
        "-fno-pic -static -Wl,-Ttext-segment=0x10000",
        "-pie -Wl,-Ttext-segment=0x123450000",
        "-pie -fuse-ld=lld -Wl,--image-base=0x7654320000",
        // At a fixed address that no 32-bit field holds. Only the start-up file for PIEs can lie there.
        "-fPIE -no-pie -nostartfiles -l:Scrt1.o -fuse-ld=lld -Wl,--image-base=0x123450000",
        "-fPIE -no-pie -nostartfiles -l:Scrt1.o -fuse-ld=lld -Wl,--image-base=0x7ffff000,-q",
    ] {
        for case in ["switches.c", "computed_goto.c", "pointer_identity.c"] {
            let folder = Folder::new();
            std::fs::copy(
                project_path("tests/programs/cases").join(case),
                folder.path("app.c"),
            )
            .unwrap();
            folder.shell(&format!(
                "gcc -O2 -w app.c {flags} -o app; ./app > expected
                for mode in '--shuffle 1' '--train {{}}' '--train {{}} --hugify'; do
                    rbolt -q app -o out $mode > /dev/null; ./out | cmp - expected
                done"
            ));
        }
    }
}

#[test]
fn alignment_for_huge_pages_is_kept() {
    const ALIGNMENT: u64 = 2 << 20;
    for flags in [
        "",
        "-no-pie",
        "-static",
        "-s -Wl,-z,noseparate-code",
        "-fuse-ld=lld",
    ] {
        let folder = with_app(&format!("-Wl,-z,max-page-size={ALIGNMENT} {flags}"));
        folder.shell("rbolt app -o out --shuffle 1; cmp <(./app) <(./out)");
        let bytes = folder.read("out");
        let segments = Elf::parse(&bytes).unwrap().program_headers;
        for load in segments.iter().filter(|it| it.p_type == PT_LOAD) {
            let distance = load.p_vaddr.wrapping_sub(load.p_offset);
            assert_eq!(
                (load.p_align, distance % ALIGNMENT),
                (ALIGNMENT, 0),
                "{flags}"
            );
        }
    }
}

/// Linux 6.1 would leave it unmapped. `./tests/real-programs kernel` shows that.
#[test]
fn an_interpreters_zeroed_data_is_in_the_file() {
    require(&["musl-gcc"]);
    for (compiler, loader) in [
        ("gcc", "/lib64/ld-linux-x86-64.so.2"),
        ("musl-gcc", "/lib/ld-musl-x86_64.so.1"),
    ] {
        let folder = Folder::new();
        folder.compile(
            compiler,
            "tests/programs/cases/musl.c",
            "-O2 -Wl,--dynamic-linker=$PWD/loader",
            "app",
        );
        folder.shell(&format!(
            "cp {loader} loader; cp loader original; ./app > expected"
        ));
        for strip in ["true", "strip", "llvm-strip", "eu-strip"] {
            folder.shell(&format!(
                "rbolt original -o loader --shuffle 1; {strip} loader; rbolt verify original loader; ./app | cmp - expected"
            ));
            let bytes = folder.read("loader");
            let segments = Elf::parse(&bytes).unwrap().program_headers;
            let data = segments
                .iter()
                .find(|it| it.p_type == PT_LOAD && it.p_flags & PF_W != 0)
                .unwrap();
            assert_eq!(data.p_filesz, data.p_memsz, "{loader}, {strip}");
            let last = segments.iter().rfind(|it| it.p_type == PT_LOAD).unwrap();
            assert_eq!((last.p_vaddr + last.p_memsz) % 4096, 0, "{loader}, {strip}");
        }
    }
}

#[test]
fn distributed_programs_verify_once_stripped() {
    let folder = Folder::new();
    for program in ["perl", "tar"] {
        folder.shell(&format!(
            "rbolt /usr/bin/{program} -o out --shuffle 1
            for strip in strip llvm-strip eu-strip; do
                cp out ships; $strip ships; rbolt verify /usr/bin/{program} ships; ./ships --version
            done"
        ));
    }
}

#[test]
fn patchelf_keeps_version_definitions_after_us() {
    require(&["patchelf"]);
    Folder::new().shell(
        "echo 'int f(int x) { return x > 9 ? x : x / 7; }' > f.c; echo 'V1 { global: f; local: *; };' > versions
        echo 'int f(int); int main(void) { return f(1); }' > main.c
        gcc -O2 -fPIC -shared -fuse-ld=lld -Wl,--version-script=versions f.c -o libf.so; gcc main.c -L. -lf -o app
        rbolt -q libf.so -o libf.so --shuffle 1; patchelf --set-rpath /a/path libf.so; LD_LIBRARY_PATH=. ./app",
    );
}

/// rustc's libraries have one. After `strip`, its index names the link to the debug file, which rbolt drops.
#[test]
fn an_exported_variable_may_lie_in_a_section_that_is_not_loaded() {
    Folder::new().shell(
        r#"echo 'int f(int x) { return x / 7; }' > f.c
        echo '.section .gnu_debuglink; .globl m; .type m, @object; m: .asciz "f.debug"; .long 0' > m.s
        gcc -O2 -fPIC -shared -Wl,-z,noexecstack f.c m.s -o libf.so; nm -D libf.so | grep ' m$'
        rbolt libf.so -o out --shuffle 1"#,
    );
}
