//! Compiled shaders with their structure removed.
//! `RBOLT_SHADERS` may name a folder of more `.spv` files; `bench-binaries/structurize-corpus` fills one.

use std::collections::HashMap;

use rspirv::binary::Assemble;
use rspirv::dr::{self, Operand};
use rspirv::spirv::Op;

use crate::common::{Folder, require};
use crate::{bytes, folder_with, statistic};

/// Removes the merge instructions, and sends branches past the empty blocks that they needed.
fn unstructured(module: &[u8]) -> Vec<u8> {
    let mut module = dr::load_bytes(module).unwrap();
    for function in &mut module.functions {
        let is_merge =
            |it: &dr::Instruction| matches!(it.class.opcode, Op::SelectionMerge | Op::LoopMerge);
        (function.blocks.iter_mut())
            .for_each(|block| block.instructions.retain(|it| !is_merge(it)));
        let has_phi = |block: &dr::Block| {
            block
                .instructions
                .iter()
                .any(|it| it.class.opcode == Op::Phi)
        };
        let blocks = function.blocks.iter();
        let with_phis: Vec<_> = blocks
            .clone()
            .filter(|it| has_phi(it))
            .filter_map(dr::Block::label_id)
            .collect();
        let forwards: HashMap<u32, u32> = blocks
            .filter(|block| {
                block.instructions.len() == 1 && block.instructions[0].class.opcode == Op::Branch
            })
            .map(|block| {
                (
                    block.label_id().unwrap(),
                    block.instructions[0].operands[0].unwrap_id_ref(),
                )
            })
            .filter(|(_, target)| !with_phis.contains(target))
            .collect();
        let branches = function
            .blocks
            .iter_mut()
            .filter_map(|it| it.instructions.last_mut());
        for operand in branches.flat_map(|branch| &mut branch.operands) {
            if let Operand::IdRef(id) = operand {
                let path = std::iter::successors(Some(*id), |label| forwards.get(label).copied());
                *id = path.take(forwards.len() + 1).last().unwrap();
            }
        }
    }
    bytes(&module.assemble())
}

/// Returns whether the shader had to be rewritten, and whether that took a selector.
fn check(name: &str, module: &[u8]) -> [bool; 2] {
    let folder = Folder::new();
    folder.write("valid.spv", module);
    folder.write("in.spv", unstructured(module));
    let counts = folder.shell(&format!(
        "rbolt structurize valid.spv -o same.spv && cmp valid.spv same.spv # {name}
         rbolt structurize in.spv -o flat.spv --flat
         rbolt structurize in.spv -o out.spv --stats
         spirv-val flat.spv
         spirv-val out.spv"
    ));
    let is_rewritten = folder.read("in.spv") != folder.read("out.spv");
    [is_rewritten, statistic(&counts, "with a selector") > 0]
}

#[test]
fn valid_shaders_pass_through_and_stripped_ones_become_valid() {
    require(&["glslangValidator", "spirv-opt", "spirv-val"]);
    let folder = folder_with(&["march.frag", "scan.comp"]);
    folder.shell(
        "for source in march.frag scan.comp; do
           glslangValidator --target-env vulkan1.1 $source -o $source.spv
           glslangValidator --target-env vulkan1.2 -g $source -o $source.lines.spv
           spirv-opt --ssa-rewrite $source.spv -o $source.ssa.spv
           spirv-opt -O $source.lines.spv -o $source.optimized.spv
         done",
    );
    let more = std::env::var_os("RBOLT_SHADERS").map(Into::into);
    for shaders in [folder.path("")].into_iter().chain(more) {
        let paths = std::fs::read_dir(&shaders)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "spv"));
        let results: Vec<_> = paths
            .map(|it| check(&it.to_string_lossy(), &std::fs::read(&it).unwrap()))
            .collect();
        let [rewritten, selectors] =
            [0, 1].map(|index| results.iter().filter(|it| it[index]).count());
        println!(
            "{} shaders, {rewritten} rewritten, {selectors} with a selector",
            results.len()
        );
        assert!(rewritten >= 8);
    }
}
