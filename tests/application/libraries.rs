//! `--with-libraries`.

use crate::common::Folder;
use crate::{WORK, with_tree};

fn assert_loads_copy(folder: &Folder, program: &str) {
    let loaded = folder.shell(&format!(
        "[ \"$({program})\" = \"$(tree/bin/app)\" ]; ldd {program}"
    ));
    assert!(loaded.contains(".libs/libwork.so"), "{loaded}");
}

#[test]
fn the_output_loads_private_copies_wherever_both_are_moved() {
    for flags in [
        "",
        "-Wl,--disable-new-dtags",
        "-fuse-ld=lld",
        "-fuse-ld=mold",
    ] {
        let folder = with_tree(flags);
        let listing = folder.shell(&format!(
            "rbolt -q tree/bin/app -o out --with-libraries --train '{{}} {WORK}' --check '{{}}' > /dev/null
            mkdir moved; mv out out.libs moved; strip moved/out moved/out.libs/*; ls moved/out.libs"
        ));
        // The middle one does no work, but its search path would lead to the original.
        assert_eq!(listing, "libmiddle.so\nlibwork.so\n", "{flags}");
        assert_loads_copy(&folder, "moved/out");
        let verified = folder.shell("rbolt verify tree/bin/app moved/out; rbolt verify tree/lib/libwork.so moved/out.libs/libwork.so");
        assert!(
            verified.contains("looks for libraries in $ORIGIN/out.libs:/"),
            "{verified}"
        );
    }
}

#[test]
fn a_program_without_a_search_path_gets_one() {
    for flags in ["", "-no-pie", "-fuse-ld=lld", "-fuse-ld=gold"] {
        let folder = with_tree("");
        folder.shell(&format!(
            "export LD_LIBRARY_PATH=$PWD/tree/lib; gcc -O2 {flags} app.c middle.c -Ltree/lib -lwork -o plain
            ./unsampled rbolt plain -o out --with-libraries --train '{{}}'"
        ));
        assert_loads_copy(&folder, "./out");
    }
}

#[test]
fn a_recording_serves_and_only_earlier_copies_are_replaced() {
    let folder = with_tree("");
    let optimize = "rbolt -q tree/bin/app -o out --with-libraries --data sampled";
    folder.shell(&format!("rbolt record -o sampled -- tree/bin/app {WORK}; {optimize}; {optimize}; cp out out.libs/mine"));
    assert_loads_copy(&folder, "./out");
    folder.assert_refuses(optimize, "files that rbolt did not make");
    folder.assert_refuses(
        "rbolt tree/lib/libwork.so -o lib --with-libraries --shuffle 1",
        "a library itself",
    );
    folder.shell("rm tree/lib/libwork.so");
    folder.assert_refuses(
        "rbolt tree/bin/app -o other --with-libraries --shuffle 1",
        "libwork.so",
    );
}

#[test]
fn a_search_path_is_all_that_may_change_with_it() {
    let folder = with_tree("");
    folder.shell("rbolt -q tree/bin/app -o out --with-libraries --shuffle 1; sed 's/libmiddle.so/libmuddle.so/' out > wrong");
    folder.assert_refuses("rbolt verify tree/bin/app wrong", "verification failed");
}

#[test]
fn a_library_is_loaded_once_under_any_name() {
    for name in ["libwork.so.0", "$PWD/tree/lib/libwork.so"] {
        let folder = with_tree("");
        folder.write(
            "twice.c",
            r#"#include <dlfcn.h>
            unsigned long work(long);
            int main(void) { return work(9) == 0 || dlsym(dlopen(NAME, RTLD_NOW), "work") != (void *)work; }"#,
        );
        folder.shell(&format!(
            "ln -s libwork.so tree/lib/libwork.so.0
            gcc -O2 -DNAME=\\\"{name}\\\" twice.c -Ltree/lib -lwork -Wl,-rpath,$PWD/tree/lib -o twice; ./twice
            rbolt twice -o out --with-libraries --shuffle 1; ./out"
        ));
    }
}

#[test]
fn a_search_path_keeps_its_kind() {
    for (flag, kind) in [
        ("-Wl,--disable-new-dtags", "(RPATH)"),
        ("-Wl,--enable-new-dtags", "(RUNPATH)"),
    ] {
        let entries = with_tree(flag).shell(
            "rbolt -q tree/bin/app -o out --with-libraries --shuffle 1; readelf -d out | grep PATH",
        );
        assert!(
            entries.contains(kind) && entries.lines().count() == 1,
            "{entries}"
        );
    }
}
