//! `--compact` packs relative relocations, where every loader that takes the input can read them.

use object::{Object, ObjectSection};

use crate::common::Folder;
use crate::inspect;

crate::tests![
    relocations_are_packed_and_survive_other_tools,
    relocations_stay_for_an_older_loader,
    wrong_packing_fails_verification,
];

/// `arc4random` came with glibc 2.36.
fn program() -> Folder {
    let folder = Folder::new();
    folder.write(
        "app.c",
        r#"#include <stdio.h>
           #include <stdlib.h>
           static int one(void) { return 1; }
           static int two(void) { return 2; }
           int (*table[9000])(void) = { [0 ... 5999] = one, [6100 ... 8999] = two };
           struct __attribute__((packed)) { char odd; int (*function)(void); } unaligned = { 0, two };
           int total(void) {
             int sum = unaligned.function() + (table[0] == one);
           #ifdef NEW
             sum += arc4random_uniform(1);
           #endif
             for (int i = 0; i < 9000; i++) sum += table[i] ? table[i]() : 0;
             return sum;
           }
           int main(void) { printf("%d\n", total()); }"#,
    );
    folder
}

const TOTAL: &str = "11803\n";
const REWRITE: &str = "rbolt app -o out --shuffle 1 --compact >log";

fn is_packed(folder: &Folder) -> bool {
    let bytes = folder.read("out");
    (inspect::parse(&bytes).section_by_name(".relr.dyn")).is_some()
}

fn relocations_are_packed_and_survive_other_tools() {
    let folder = program();
    for flags in [
        "",
        "-Wl,--emit-relocs",
        "-Wl,-z,noseparate-code -rdynamic",
        "-fuse-ld=gold -Wl,--emit-relocs",
        "-fuse-ld=mold",
    ] {
        let runs = folder.shell(&format!(
            "gcc -O1 -DNEW app.c {flags} -o app; {REWRITE}; ./out; readelf -aW out 2>&1 >/dev/null
             for tool in strip llvm-strip eu-strip objcopy; do
               cp out copy; $tool copy 2>&1; ./copy; rbolt verify app copy >verdict
             done
             cp out copy; patchelf --set-rpath /nowhere copy; ./copy"
        ));
        assert_eq!(runs, TOTAL.repeat(6), "{flags}");
        assert!(is_packed(&folder), "{flags}");
        folder.shell("grep -q 'bytes, packed$' log");
        folder.shell("strip app out");
        assert!(
            folder.read("out").len() + (180 << 10) < folder.read("app").len(),
            "{flags}"
        );
    }

    // A library with versions of its own, which a linker must still take.
    folder.write("versions", "FIRST { total; }; SECOND { table; } FIRST;");
    folder.write(
        "user.c",
        "int total(void); int main(void) { return total() != 11803; }",
    );
    folder.shell(&format!(
        "gcc -O1 -DNEW -shared -fPIC app.c -Wl,--version-script=versions -o app; {REWRITE}
         gcc user.c ./out -o user; ./user"
    ));
    assert!(is_packed(&folder));
}

fn relocations_stay_for_an_older_loader() {
    let folder = program();
    for (flags, options) in [
        ("", "--compact"),
        ("-DNEW -static-pie", "--compact"),
        // It leaves no room for more dynamic entries.
        ("-DNEW -fuse-ld=lld", "--compact"),
        ("-DNEW", ""),
    ] {
        let runs = folder.shell(&format!(
            "gcc -O1 app.c {flags} -o app; rbolt app -o out --shuffle 1 {options} >log; ./out"
        ));
        assert_eq!((&runs[..], is_packed(&folder)), (TOTAL, false), "{flags}");
        let says_so = folder.shell("cat log").contains("not packed");
        assert_eq!(says_so, !options.is_empty(), "{flags}");
    }
}

fn wrong_packing_fails_verification() {
    let folder = program();
    folder.shell(&format!("gcc -O1 -DNEW app.c -o app; {REWRITE}"));
    let (old, sound) = (folder.read("app"), folder.read("out"));
    let range = |name| {
        let elf = inspect::parse(&sound);
        let (start, size) = elf.section_by_name(name).unwrap().file_range().unwrap();
        start as usize..(start + size) as usize
    };
    for (place, cause) in [
        // A place is lost, an addend changes, a relocation that stays changes, and so does the marker's hash.
        (range(".relr.dyn").end - 50, "not the input's"),
        (range(".data").start + 800, "changed for no reason"),
        (range(".rela.dyn").end - 24, "changed for no reason"),
        (range(".gnu.version_r").end - 14, "versions changed"),
    ] {
        let mut bytes = sound.clone();
        bytes[place] ^= 4;
        folder.write("out", bytes);
        folder.assert_refuses("rbolt verify app out", cause);
    }

    // Both files now ask for no more than glibc 2.35.
    for (name, mut bytes) in [("app", old), ("out", sound)] {
        while let Some(place) = bytes.windows(10).position(|it| it == b"GLIBC_2.36") {
            bytes[place + 9] = b'5';
        }
        folder.write(name, bytes);
    }
    folder.assert_refuses("rbolt verify app out", "can't read them");
}
