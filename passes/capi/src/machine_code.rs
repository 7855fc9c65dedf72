//! The interface for recompilers: AMDGPU machine code in; its blocks, nodes and tree out.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use rbolt_amdgpu::{Cfg, Code, CodeError, Condition, Target};
use rbolt_passes::graph::{BlockId, Graph};
use rbolt_passes::structurize::{self as passes, Hints, StatementKind, Test, outline};

use super::{Exported, Failure, NONE, array, checked_structure, export};

#[repr(C)]
pub struct Block {
    offset: usize,
    size: usize,
    condition: u32,
    successor_count: u32,
    successors: [u32; 2],
}

#[repr(C)]
pub struct Statement {
    kind: u32,
    value: u32,
    parent: u32,
}

/// C sees the fields up to `structure`. The rest own what the pointers point to.
#[repr(C)]
pub struct Shader {
    block_count: u32,
    statement_count: u32,
    first_block: *const Block,
    first_statement: *const Statement,
    structure: *const Exported,
    owned: (Vec<Block>, Vec<Statement>, Vec<Exported>),
}

/// # Safety
/// Each pointer is null or points to what the header says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rbolt_structurize_amdgpu(
    code: *const c_void,
    size: usize,
    target: *const c_char,
    max_depth: u32,
    result: *mut *mut Shader,
    fault_offset: *mut usize,
) -> c_int {
    // SAFETY: the caller vouches for the code's size, the target's terminator and both places.
    let (code, target, result, fault_offset) = unsafe {
        let target = (!target.is_null()).then(|| CStr::from_ptr(target).to_string_lossy());
        let code = array(code.cast::<u8>(), size);
        (code, target, result.as_mut(), fault_offset.as_mut())
    };
    let Some(result) = result else {
        return Failure::NullArgument as c_int;
    };
    let outcome = match (code, target) {
        (Ok(code), Some(target)) => std::panic::catch_unwind(|| run(code, &target, max_depth))
            .unwrap_or(Err((Failure::Internal, 0))),
        _ => Err((Failure::NullArgument, 0)),
    };
    let (status, shader, offset) = match outcome {
        Ok(shader) => (0, Box::into_raw(Box::new(shader)), 0),
        Err((failure, offset)) => (failure as c_int, ptr::null_mut(), offset),
    };
    *result = shader;
    if let Some(fault_offset) = fault_offset {
        *fault_offset = offset;
    }
    status
}

/// # Safety
/// `shader` is null, or came from [`rbolt_structurize_amdgpu`] and is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rbolt_shader_free(shader: *mut Shader) {
    if !shader.is_null() {
        // SAFETY: `rbolt_structurize_amdgpu` made it from a box.
        drop(unsafe { Box::from_raw(shader) });
    }
}

/// A failure comes with the offset of the instruction at fault.
fn run(code: &[u8], target: &str, max_depth: u32) -> Result<Shader, (Failure, usize)> {
    let target = Target::named(target).map_err(|error| (failure(&error), 0))?;
    let code = Code::raw(code, target);
    let cfg = code.cfg().map_err(|error| {
        let offset = code.address + error.offset().unwrap_or(0);
        (failure(&error), offset as usize)
    })?;
    let structure = checked_structure(&cfg.graph, &Hints::default(), max_depth);
    let structure = structure.map_err(|failure| (failure, 0))?;
    let blocks: Vec<_> = cfg.graph.blocks().map(|id| block(&cfg, id)).collect();
    let statements: Vec<_> = outline(&structure).iter().map(statement).collect();
    // In a vector, since moving a box would invalidate the pointer into it.
    let exported = vec![export(&structure)];
    Ok(Shader {
        block_count: blocks.len() as u32,
        statement_count: statements.len() as u32,
        first_block: blocks.as_ptr(),
        first_statement: statements.as_ptr(),
        structure: exported.as_ptr(),
        owned: (blocks, statements, exported),
    })
}

fn failure(error: &CodeError) -> Failure {
    match error {
        CodeError::UnknownTarget(_) => Failure::UnknownTarget,
        CodeError::BadInstruction(_) => Failure::BadInstruction,
        CodeError::UnresolvedJump(_) | CodeError::StrayJump(..) => Failure::BadJump,
        CodeError::NoCode | CodeError::RunsOffEnd(_) => Failure::RunsOffEnd,
    }
}

fn block(cfg: &Cfg, id: BlockId) -> Block {
    let (addresses, successors) = (&cfg.blocks[id].addresses, &cfg.graph[id]);
    Block {
        offset: addresses.start as usize,
        size: (addresses.end - addresses.start) as usize,
        condition: match cfg.blocks[id].condition {
            None => 0,
            Some(Condition::SccClear) => 1,
            Some(Condition::SccSet) => 2,
            Some(Condition::VccZero) => 3,
            Some(Condition::VccNonzero) => 4,
            Some(Condition::ExecZero) => 5,
            Some(Condition::ExecNonzero) => 6,
            Some(Condition::Debugger | Condition::Subvector) => 7,
        },
        successor_count: successors.len() as u32,
        successors: [0, 1].map(|edge| successors.get(edge).map_or(NONE, |it| it.0)),
    }
}

fn statement(statement: &passes::Statement) -> Statement {
    let (kind, value) = match statement.kind {
        StatementKind::Block(block) => (0, block.0),
        StatementKind::If(Test::Branch { block, edge: 0 }) => (1, block.0),
        StatementKind::If(Test::Branch { block, .. }) => (2, block.0),
        StatementKind::If(Test::SelectorBelow(bound)) => (3, bound),
        StatementKind::If(Test::SelectorAtLeast(bound)) => (4, bound),
        StatementKind::Else => (5, NONE),
        StatementKind::Loop { .. } => (6, NONE),
        StatementKind::Continuing => (7, NONE),
        StatementKind::Break => (8, NONE),
        StatementKind::Continue => (9, NONE),
        StatementKind::Scope => (10, NONE),
        StatementKind::Leave => (11, NONE),
        StatementKind::Select(value) => (12, value),
        StatementKind::Return => (13, NONE),
        StatementKind::Switch(_) | StatementKind::Case(_) | StatementKind::Fallthrough => {
            unreachable!("no block has more than two edges")
        }
    };
    Statement {
        kind,
        value,
        parent: statement.parent.map_or(NONE, |parent| parent as u32),
    }
}
