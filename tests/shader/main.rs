//! `rbolt structurize` and `rbolt gpu inspect`, judged by spirv-val, lavapipe and llvm-objdump.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../passes/tests/structurize/generate.rs"]
mod generate;

mod amdgpu;
mod disassembly;
mod edge_lists;
mod execution;
mod lavapipe;
mod machine_code;
mod modules;
mod outputs;
mod program;
mod real_shaders;

use common::{Folder, project_path};

/// A folder that holds these files of `sources/`.
fn folder_with(sources: &[&str]) -> Folder {
    let folder = Folder::new();
    for name in sources {
        let source = project_path(&format!("tests/shader/sources/{name}"));
        std::fs::copy(source, folder.path(name)).unwrap();
    }
    folder
}

/// The number that `--stats` prints after `name`.
fn statistic(text: &str, name: &str) -> u64 {
    let rest = text.lines().find_map(|line| line.trim().strip_prefix(name));
    let number = rest.and_then(|rest| rest.split_whitespace().next());
    number.unwrap().parse().unwrap()
}

fn list(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().unwrap()
}

fn words(bytes: &[u8]) -> Vec<u32> {
    let chunks = bytes.as_chunks().0.iter();
    chunks.map(|&word| u32::from_le_bytes(word)).collect()
}

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Each instruction of a SPIR-V module.
fn instructions(module: &[u32]) -> impl Iterator<Item = &[u32]> {
    let mut rest = &module[5..];
    std::iter::from_fn(move || rest.split_off(..*rest.first()? as usize >> 16))
}
