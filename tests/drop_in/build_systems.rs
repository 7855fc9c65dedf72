//! The examples in `integrations/`.

use crate::common::{Folder, project_path, require};

/// The space in the copy's path tests the quoting.
fn examples(tools: &[&str]) -> Folder {
    require(&[tools, &["gcc", "readelf"]].concat());
    let folder = Folder::new();
    let source = project_path("integrations");
    let copy = folder
        .command("cp", &["-r", source.to_str().unwrap(), "a b"])
        .status();
    assert!(copy.unwrap().success());
    folder
}

#[track_caller]
fn is_optimized(folder: &Folder, program: &str) -> bool {
    assert_eq!(folder.shell(&format!("'{program}' 1000")), "168\n");
    folder
        .shell(&format!("readelf -WS '{program}'"))
        .contains(".text.hot")
}

#[test]
fn cmake() {
    let folder = examples(&["cmake", "make"]);
    folder.shell(
        "cmake -S 'a b/cmake' -B build -DCMAKE_BUILD_TYPE=RelWithDebInfo; cmake --build build
        cmake --install build --prefix $PWD/installed --strip",
    );
    assert!(is_optimized(&folder, "build/primes"));
    assert!(is_optimized(&folder, "installed/bin/primes"));

    folder.shell("cmake -B build -S 'a b/cmake' -DRBOLT_ENABLED=OFF; cmake --build build");
    assert!(!is_optimized(&folder, "build/primes"));

    folder.shell(
        "rbolt instrument build/primes -o counting; ./counting 5000
        rbolt profile convert counting.profile --binary build/primes -o 'a b/cmake/saved'
        sed -i 's/TRAIN .*/PROFILES saved OPTIONS --split-strategy none)/' 'a b/cmake/CMakeLists.txt'
        cmake -B build -S 'a b/cmake' -DRBOLT_ENABLED=ON; cmake --build build",
    );
    assert!(is_optimized(&folder, "build/primes"));
    assert!(!folder.shell("cmake --build build").contains("Optimizing"));
    let rebuilt = folder.shell("touch 'a b/cmake/saved'; cmake --build build");
    assert!(rebuilt.contains(" 0 warm, 0 cold"), "{rebuilt}");
}

#[test]
fn make() {
    let folder = examples(&["make"]);
    folder.shell("cd 'a b/make'; make; make --question");
    assert!(is_optimized(&folder, "a b/make/primes"));
}

#[test]
fn cargo() {
    let folder = examples(&["cargo"]);
    folder
        .shell("export CARGO_TARGET_DIR=$PWD/target; cd 'a b/cargo/src'; cargo optimize --offline");
    assert!(is_optimized(&folder, "target/release/primes.optimized"));
    assert!(!is_optimized(&folder, "target/release/primes"));
}
