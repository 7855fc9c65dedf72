//! SPIR-V with any control flow in, structured SPIR-V out.

mod function;
mod globals;
mod grammar;
mod lanes;
mod module;
mod rewrite;
mod skeleton;
mod values;

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use rbolt_passes::graph::{Adjacency, BlockId, Graph};
use rbolt_passes::structurize::Hints;
use rspirv::spirv::{MAGIC_NUMBER, Op};

use super::Structured;
use function::{Block, Function};
use globals::Globals;
use lanes::{Callees, Convergence};
use module::Module;

pub use skeleton::skeleton;

pub struct Outcome {
    /// The new module; none if a function failed.
    pub words: Option<Vec<u32>>,
    /// Those that have a body. An error names its function.
    pub functions: Vec<Result<StructuredFunction>>,
}

pub struct StructuredFunction {
    pub name: String,
    pub graph: Adjacency,
    pub branches: Vec<Branch>,
    pub structured: Structured,
    /// It was valid already, so the module keeps it as it was, whatever `structured` says.
    pub is_unchanged: bool,
    pub warnings: Vec<String>,
}

/// A block and how it ends.
pub struct Branch {
    pub label: u32,
    /// The id that a conditional branch or a switch tests.
    pub tested: Option<u32>,
    /// The value for each of a switch's edges after the first, which is its default.
    pub cases: Option<Vec<u64>>,
}

/// The words of a file that is SPIR-V in either byte order, and whether that is big-endian.
pub fn words(bytes: &[u8]) -> Option<Result<(Cow<'_, [u32]>, bool)>> {
    let is_big = bytes.starts_with(&MAGIC_NUMBER.to_be_bytes());
    (is_big || bytes.starts_with(&MAGIC_NUMBER.to_le_bytes())).then(|| {
        let (words, rest) = bytes.as_chunks();
        ensure!(
            rest.is_empty(),
            "the module is cut off: its size is not a multiple of 4"
        );
        if let Ok(words @ [MAGIC_NUMBER, ..]) = object::pod::slice_from_all_bytes(bytes) {
            return Ok((words.into(), is_big));
        }
        let words = words.iter().map(|&word| u32::from_le_bytes(word));
        let words = words.map(|word| if is_big { word.swap_bytes() } else { word });
        Ok((words.collect(), is_big))
    })
}

pub fn structurize(words: &[u32], max_depth: u32) -> Result<Outcome> {
    let module = Module::parse(words)?;
    let callees = Callees::new(&module);
    let mut globals = Globals::new(&module);
    let mut functions = Vec::new();
    let mut bodies = Vec::new();
    let mut copied = module.preamble_end();
    for range in &module.functions {
        let name = module.name(module.at(range.start).word(2));
        let result = Function::parse(&module, range.clone()).and_then(|function| {
            let result = plan(&module, &function, &callees, max_depth)?;
            if !result.is_unchanged {
                let structure = &result.structured.structure;
                bodies.extend(&words[copied..range.start]);
                rewrite::rewrite(&module, &function, structure, &mut globals, &mut bodies)?;
                copied = range.end;
            }

            Ok(result)
        });
        if !result.as_ref().is_ok_and(|it| it.branches.is_empty()) {
            functions.push(result.with_context(|| format!("function {name}")));
        }
    }
    let is_whole = functions.iter().all(Result::is_ok);
    let words = is_whole.then(|| {
        let preamble = globals.preamble();
        bodies.reserve_exact(preamble.len() + words.len() - copied);
        bodies.splice(..0, preamble);
        bodies.extend(&words[copied..]);
        bodies
    });
    Ok(Outcome { words, functions })
}

fn plan(
    module: &Module,
    function: &Function,
    callees: &Callees,
    max_depth: u32,
) -> Result<StructuredFunction> {
    let convergence = Convergence::new(module, function, callees);
    let is_switch = |&block: &BlockId| function.blocks[block].terminator.is(Op::Switch);
    let hints = Hints {
        switches: function.graph.blocks().filter(is_switch).collect(),
        convergent: convergence.blocks(),
        kept_in_loop: convergence.kept_in_loop.clone(),
    };
    let structured = Structured::with(&function.graph, &hints, max_depth)?;
    let is_unchanged = function.is_structured();
    let warnings = match is_unchanged {
        true => Vec::new(),
        false => convergence.warnings(function, &structured.structure.flattened),
    };
    let name = module.name(function.id);
    let warnings = warnings
        .iter()
        .map(|it| format!("function {name}: {it}"))
        .collect();
    Ok(StructuredFunction {
        name,
        graph: function.graph.clone(),
        branches: (function.blocks.iter().map(|block| branch(module, block))).collect(),
        structured,
        is_unchanged,
        warnings,
    })
}

fn branch(module: &Module, block: &Block) -> Branch {
    let terminator = block.terminator;
    let is_switch = terminator.is(Op::Switch);
    let value = |case: &[u32]| {
        let literal = case[..case.len() - 1].iter().rev();
        literal.fold(0, |value, &word| value << 32 | u64::from(word))
    };
    Branch {
        label: block.label,
        tested: (is_switch || terminator.is(Op::BranchConditional)).then(|| terminator.word(1)),
        cases: is_switch.then(|| module.cases(terminator).map(value).collect()),
    }
}
