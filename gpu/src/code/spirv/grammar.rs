//! What the specification says about instructions, from rspirv's tables.

use std::sync::LazyLock;

use rspirv::grammar::{
    INSTRUCTION_TABLE, Instruction as Syntax, LogicalOperand, OPENCL_STD_100_INSTRUCTION_TABLE,
    OperandKind, OperandQuantifier,
};
use rspirv::spirv::Op;

use super::module::{Instruction, Module};

/// How an instruction depends on other lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lanes {
    #[default]
    Independent,
    /// A barrier or a derivative: undefined unless all of a group's lanes run it together.
    Uniform,
    /// A subgroup operation: its result depends on which lanes run it together.
    Subgroup,
}

#[derive(Clone, Copy)]
pub struct Grammar {
    pub syntax: &'static Syntax<'static>,
    pub lanes: Lanes,
    /// Which word holds the result's id, or 0. If it is word 2, word 1 is the result's type.
    pub result_index: usize,
    pub required_operands: usize,
}

/// Each opcode's place among the grammars, or one past them all. rspirv's own look-up is a linear search.
static BY_OPCODE: LazyLock<(Vec<u16>, Vec<Grammar>)> = LazyLock::new(|| {
    let last = INSTRUCTION_TABLE.iter().map(|it| it.opcode as usize).max();
    let (mut places, mut grammars) = (vec![u16::MAX; last.map_or(0, |last| last + 1)], Vec::new());
    for syntax in INSTRUCTION_TABLE.iter() {
        let operands = || syntax.operands.iter();
        let result = operands().position(|it| it.kind == OperandKind::IdResult);
        let required = operands().filter(|it| it.quantifier == OperandQuantifier::One);
        places[syntax.opcode as usize] = grammars.len() as u16;
        grammars.push(Grammar {
            syntax,
            lanes: lanes_of(syntax.opname),
            result_index: result.map_or(0, |index| index + 1),
            required_operands: required.count(),
        });
    }
    (places, grammars)
});

pub fn look_up(opcode: u16) -> Option<&'static Grammar> {
    let (places, grammars) = &*BY_OPCODE;
    grammars.get(usize::from(*places.get(usize::from(opcode))?))
}

/// Goes by name, so that extensions in a later rspirv are covered too.
fn lanes_of(name: &str) -> Lanes {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    if starts(&["Group", "Subgroup", "UntypedGroup"]) {
        Lanes::Subgroup
    } else if starts(&["ControlBarrier", "MemoryNamedBarrier", "CooperativeMatrix"])
        || starts(&["DPd", "Fwidth", "ImageQueryLod", "ImageSampleFootprint"])
        || name.ends_with("ImplicitLod")
        || name.ends_with("InvocationInterlockEXT")
    {
        Lanes::Uniform
    } else {
        Lanes::Independent
    }
}

impl Module<'_> {
    pub fn lanes(&self, instruction: Instruction) -> Lanes {
        /// `InterpolateAtCentroid`, `InterpolateAtSample` and `InterpolateAtOffset`.
        const INTERPOLATIONS: std::ops::RangeInclusive<u32> = 76..=78;
        match (instruction.grammar(), self.extended_set(instruction)) {
            (None, _) | (_, Some("SPV_AMD_shader_ballot")) => Lanes::Subgroup,
            (_, Some("GLSL.std.450")) if INTERPOLATIONS.contains(&instruction.word(4)) => {
                Lanes::Uniform
            }
            (Some(grammar), _) => grammar.lanes,
        }
    }

    fn extended_set(&self, instruction: Instruction) -> Option<&str> {
        let set = instruction.is(Op::ExtInst).then(|| instruction.word(3))?;
        self.extended_sets.get(&set).map(String::as_str)
    }

    /// Lists which words of an instruction may name a value, leaving out its result and type.
    pub fn id_operands(&self, instruction: Instruction, indices: &mut Vec<usize>) {
        indices.clear();
        let is_opencl = self.extended_set(instruction) == Some("OpenCL.std");
        let extended =
            is_opencl.then(|| OPENCL_STD_100_INSTRUCTION_TABLE.lookup_opcode(instruction.word(4)));
        match (extended.flatten(), instruction.grammar()) {
            (Some(syntax), _) => list_ids(instruction.words, 5, syntax.operands, indices),
            (None, Some(grammar)) => {
                list_ids(instruction.words, 1, grammar.syntax.operands, indices)
            }
            (None, None) => {}
        }
    }
}

fn list_ids(words: &[u32], mut index: usize, operands: &[LogicalOperand], ids: &mut Vec<usize>) {
    /// The memory operands that take a word. Those that are ids name only constants.
    const MEMORY_PARAMETERS: u32 = 0x3_001a;
    for operand in operands {
        while index < words.len() {
            match operand.kind {
                OperandKind::IdRef | OperandKind::IdScope | OperandKind::IdMemorySemantics => {
                    ids.push(index)
                }
                OperandKind::ImageOperands
                | OperandKind::TensorOperands
                | OperandKind::TensorAddressingOperands => {
                    return ids.extend(index + 1..words.len());
                }
                OperandKind::MemoryAccess => {
                    index += (words[index] & MEMORY_PARAMETERS).count_ones() as usize;
                }
                OperandKind::LiteralString => {
                    index += words[index..]
                        .iter()
                        .take_while(|&&word| word >> 24 != 0)
                        .count();
                }
                _ => {}
            }
            index += 1;
            if operand.quantifier != OperandQuantifier::ZeroOrMore {
                break;
            }
        }
    }
}
