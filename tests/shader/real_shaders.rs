//! Compiled shaders with their structure removed.
//! `RBOLT_SHADERS` may name a folder of more `.spv` files; `bench-binaries/structurize-corpus` fills one.

use std::collections::HashMap;

use rayon::prelude::*;
use rspirv::spirv::Op;

use crate::common::{Folder, require};
use crate::{bytes, folder_with, instructions, statistic, words};

/// Removes the merge instructions, and sends branches past the empty blocks that they needed.
fn unstructured(module: &[u8]) -> Vec<u8> {
    let module = words(module);
    let is = |instruction: &[u32], op: Op| instruction[0] & 0xffff == op as u32;
    let mut code: Vec<_> = instructions(&module).map(<[u32]>::to_vec).collect();
    code.retain(|it| !is(it, Op::SelectionMerge) && !is(it, Op::LoopMerge));
    let (mut label, mut with_phis) = (0, Vec::new());
    for instruction in &code {
        if is(instruction, Op::Label) {
            label = instruction[1];
        }
        with_phis.extend(is(instruction, Op::Phi).then_some(label));
    }
    let forwards: HashMap<u32, u32> = (code.array_windows())
        .filter(|[first, second]| is(first, Op::Label) && is(second, Op::Branch))
        .map(|[label, branch]| (label[1], branch[1]))
        .filter(|(_, target)| !with_phis.contains(target))
        .collect();
    for branch in &mut code {
        let places = match Op::from_u32(branch[0] & 0xffff) {
            Some(Op::Branch) => vec![1],
            Some(Op::BranchConditional) => vec![2, 3],
            Some(Op::Switch) => (2..branch.len()).step_by(2).collect(),
            _ => continue,
        };
        for place in places {
            let path = std::iter::successors(Some(branch[place]), |it| forwards.get(it).copied());
            branch[place] = path.take(forwards.len() + 1).last().unwrap();
        }
    }
    bytes(&[&module[..5], &code.concat()].concat())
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
           glslangValidator --target-env vulkan1.3 -gVS $source -o $source.debug.spv
           spirv-opt -O $source.debug.spv -o $source.debug.optimized.spv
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
        let results: Vec<_> = (paths.par_bridge())
            .map(|it| check(&it.to_string_lossy(), &std::fs::read(&it).unwrap()))
            .collect();
        let [rewritten, selectors] =
            [0, 1].map(|index| results.iter().filter(|it| it[index]).count());
        println!(
            "{} shaders, {rewritten} rewritten, {selectors} with a selector",
            results.len()
        );
        assert!(rewritten >= 12);
    }
}
