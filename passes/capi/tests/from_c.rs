//! Builds C programs against the header and the static library, and runs them.

use std::process::Command;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tempfile::TempDir;

/// A folder that holds `source` as `program`.
fn build(source: &str) -> TempDir {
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
    folder
}

/// The script finds the examples in `$EXAMPLES`, and the tools that `tests/run` installs.
fn shell(folder: &TempDir, script: &str) -> String {
    let tools = concat!(
        env!("CARGO_TARGET_TMPDIR"),
        "/glslang/bin:/usr/lib/llvm-22/bin"
    );
    let output = Command::new("bash")
        .args(["-eo", "pipefail", "-c", script])
        .current_dir(folder)
        .env(
            "PATH",
            format!("{tools}:{}", std::env::var("PATH").unwrap()),
        )
        .env("EXAMPLES", concat!(env!("CARGO_MANIFEST_DIR"), "/examples"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn run(source: &str) -> String {
    shell(&build(source), "./program")
}

/// Writes `SEED.bin`: gfx10 code that branches at random, for each seed.
fn write_shaders(folder: &TempDir, count: u64) {
    const MOVE: u32 = 0x7e00_0280;
    const END: u32 = 0xbf81_0000;
    for seed in 0..count {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let length: i32 = random.random_range(2..60);
        let word = |index: i32| {
            let reach = [4, 12, 60][seed as usize % 3];
            let target = (index + random.random_range(-reach / 2..=reach)).clamp(0, length);
            let offset = u32::from((target - index - 1) as u16);
            match random.random_range(0..20) {
                0 => END,
                opcode @ (2 | 4..=9) => 0xbf80_0000 | opcode << 16 | offset,
                _ => MOVE,
            }
        };
        let code: Vec<_> = (0..length)
            .map(word)
            .chain([END])
            .flat_map(u32::to_le_bytes)
            .collect();
        std::fs::write(folder.path().join(format!("{seed}.bin")), code).unwrap();
    }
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

#[test]
fn the_recompiler_example_writes_valid_spirv() {
    let folder = build("examples/recompile.c");
    write_shaders(&folder, 60);
    let text = shell(
        &folder,
        "llvm-mc -triple amdgcn -mcpu gfx900 -filetype obj $EXAMPLES/two_entries.s |
           llvm-objcopy -O binary -j .text - shader.bin
         for code in *.bin; do
           ./program gfx1030 $code | spirv-as --target-env vulkan1.3 -o out.spv -
           spirv-val --target-env vulkan1.3 out.spv
         done
         ./program gfx900 shader.bin",
    );
    assert!(
        text.contains("OpLoopMerge") && text.contains("bytes 12 to 20"),
        "{text}"
    );
}

#[test]
fn the_tree_takes_the_path_of_the_machine_code() {
    let folder = build("tests/walk_tree.c");
    write_shaders(&folder, 500);
    assert_eq!(shell(&folder, "./program *.bin"), "14 kinds of statement\n");
}
