//! A bare graph as a compute shader, so that SPIR-V tools can judge its structure.
//!
//! Block `n` reads word `n` of the buffer at set 0, binding 0, and takes the edge of that number,
//! or its last edge if there is no such edge.

use rbolt_passes::graph::{Adjacency, BlockId, Graph};
use rspirv::spirv::{
    AddressingModel, Capability, Decoration, ExecutionMode, ExecutionModel, MAGIC_NUMBER,
    MemoryModel, Op, StorageClass,
};

use super::module::put;

/// An instruction has at most 65,535 words.
const MOST_CASES: usize = 32_766;

/// An unstructured SPIR-V 1.0 module with the control flow of `graph`.
pub fn skeleton(graph: &Adjacency) -> anyhow::Result<Vec<u32>> {
    let [
        main,
        void,
        signature,
        boolean,
        unsigned,
        array,
        layout,
        buffer_pointer,
        pointer,
        buffer,
        entry,
        first,
    ] = std::array::from_fn(|index| index as u32 + 1);
    let per_block =
        |block: BlockId| std::array::from_fn::<_, 5, _>(|it| first + 5 * block.0 + it as u32);
    let (label, zero) = (|block| per_block(block)[0], per_block(BlockId::ENTRY)[1]);
    let uniform = StorageClass::Uniform as u32;
    let mut words = vec![
        MAGIC_NUMBER,
        0x1_0000,
        0,
        label(BlockId::new(graph.block_count())),
        0,
    ];
    let code = &mut words;
    put(code, Op::Capability, &[Capability::Shader as u32]);
    put(
        code,
        Op::MemoryModel,
        &[AddressingModel::Logical as u32, MemoryModel::GLSL450 as u32],
    );
    put(
        code,
        Op::EntryPoint,
        &[
            ExecutionModel::GLCompute as u32,
            main,
            u32::from_le_bytes(*b"main"),
            0,
        ],
    );
    put(
        code,
        Op::ExecutionMode,
        &[main, ExecutionMode::LocalSize as u32, 1, 1, 1],
    );
    put(
        code,
        Op::Decorate,
        &[array, Decoration::ArrayStride as u32, 4],
    );
    put(
        code,
        Op::MemberDecorate,
        &[layout, 0, Decoration::Offset as u32, 0],
    );
    put(
        code,
        Op::Decorate,
        &[layout, Decoration::BufferBlock as u32],
    );
    put(
        code,
        Op::Decorate,
        &[buffer, Decoration::DescriptorSet as u32, 0],
    );
    put(code, Op::Decorate, &[buffer, Decoration::Binding as u32, 0]);
    put(code, Op::TypeVoid, &[void]);
    put(code, Op::TypeFunction, &[signature, void]);
    put(code, Op::TypeBool, &[boolean]);
    put(code, Op::TypeInt, &[unsigned, 32, 0]);
    put(code, Op::TypeRuntimeArray, &[array, unsigned]);
    put(code, Op::TypeStruct, &[layout, array]);
    put(code, Op::TypePointer, &[buffer_pointer, uniform, layout]);
    put(code, Op::TypePointer, &[pointer, uniform, unsigned]);
    put(code, Op::Variable, &[buffer_pointer, buffer, uniform]);
    for block in graph.blocks() {
        put(
            code,
            Op::Constant,
            &[unsigned, per_block(block)[1], block.0],
        );
    }
    put(code, Op::Function, &[void, main, 0, signature]);
    put(code, Op::Label, &[entry]);
    put(code, Op::Branch, &[label(BlockId::ENTRY)]);
    for block in graph.blocks() {
        let [own, number, address, choice, is_first] = per_block(block);
        put(code, Op::Label, &[own]);
        if graph[block].len() > 1 {
            put(
                code,
                Op::AccessChain,
                &[pointer, address, buffer, zero, number],
            );
            put(code, Op::Load, &[unsigned, choice, address]);
        }
        match graph[block] {
            [] => put(code, Op::Return, &[]),
            [only] => put(code, Op::Branch, &[label(only)]),
            [yes, no] => {
                put(code, Op::IEqual, &[boolean, is_first, choice, zero]);
                put(
                    code,
                    Op::BranchConditional,
                    &[is_first, label(yes), label(no)],
                );
            }
            [ref cases @ .., default] => {
                anyhow::ensure!(
                    cases.len() <= MOST_CASES,
                    "a block has more edges than OpSwitch can hold"
                );
                let mut operands = vec![choice, label(default)];
                operands.extend(
                    (0..)
                        .zip(cases)
                        .flat_map(|(literal, &it)| [literal, label(it)]),
                );
                put(code, Op::Switch, &operands);
            }
        }
    }
    put(code, Op::FunctionEnd, &[]);
    Ok(words)
}
