//! The C interface to the structurizer. `include/rbolt_structurize.h` documents it.

mod machine_code;

use std::ffi::{c_char, c_int};
use std::{ptr, slice};

use rbolt_passes::graph::{Adjacency, BlockId, Graph};
use rbolt_passes::structurize::{Construct, Hints, NodeKind, Structure, check, structurize};

const NONE: u32 = u32::MAX;
const SWITCH_FLAG: u8 = 1;
const CONVERGENT_FLAG: u8 = 2;

#[derive(Clone, Copy)]
enum Failure {
    NullArgument = 1,
    BadEdgeRange,
    BadTarget,
    Internal,
    UnknownTarget,
    BadInstruction,
    BadJump,
    RunsOffEnd,
}

#[repr(C)]
pub struct Edge {
    target: u32,
    selector: u32,
}

#[repr(C)]
pub struct Node {
    kind: u32,
    value: u32,
    heads: u32,
    merge: u32,
    continuing: u32,
    edge_count: u32,
    edges: *const Edge,
}

/// C sees the first two fields. The vectors own what the pointers point to.
#[repr(C)]
pub struct Exported {
    node_count: u32,
    first_node: *const Node,
    nodes: Vec<Node>,
    edges: Vec<Edge>,
}

/// # Safety
/// Each pointer is null or points to as many values as the header says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rbolt_structurize(
    block_count: u32,
    edge_starts: *const u32,
    targets: *const u32,
    flags: *const u8,
    max_depth: u32,
    result: *mut *mut Exported,
) -> c_int {
    if result.is_null() {
        return Failure::NullArgument as c_int;
    }
    // SAFETY: the caller vouches for the arrays' lengths.
    let arrays = || unsafe {
        let count = block_count as usize;
        let starts = array(edge_starts, count + 1)?;
        let flags = array(flags, count).unwrap_or_default();
        Ok((starts, array(targets, starts[count] as usize)?, flags))
    };
    let outcome = arrays().and_then(|(starts, targets, flags)| {
        let run = || run(starts, targets, flags, max_depth);
        std::panic::catch_unwind(run).unwrap_or(Err(Failure::Internal))
    });
    let (status, exported) = match outcome {
        Ok(structure) => (0, Box::into_raw(Box::new(export(&structure)))),
        Err(failure) => (failure as c_int, ptr::null_mut()),
    };
    // SAFETY: it is not null, so the caller vouches for it.
    unsafe { result.write(exported) };
    status
}

/// # Safety
/// `structure` is null, or came from [`rbolt_structurize`] and is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rbolt_structure_free(structure: *mut Exported) {
    if !structure.is_null() {
        // SAFETY: `rbolt_structurize` made it from a box.
        drop(unsafe { Box::from_raw(structure) });
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn rbolt_status_message(status: c_int) -> *const c_char {
    let message = match status {
        0 => c"success",
        1 => c"a pointer that is needed is null",
        2 => c"edge_starts is not in ascending order",
        3 => c"an edge leads to a block that does not exist",
        4 => c"the result failed its check, which is a bug in rbolt",
        5 => c"the target is not one from gfx8 to gfx12",
        6 => c"an instruction is unknown or incomplete",
        7 => c"a jump leads where no instruction starts, or can't be followed",
        8 => c"control runs past the end of the code",
        _ => c"unknown status",
    };
    message.as_ptr()
}

/// # Safety
/// `start` is null or points to `length` values.
unsafe fn array<'a, T>(start: *const T, length: usize) -> Result<&'a [T], Failure> {
    match length {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Failure::NullArgument),
        // SAFETY: the caller vouches for it.
        _ => Ok(unsafe { slice::from_raw_parts(start, length) }),
    }
}

fn run(
    starts: &[u32],
    targets: &[u32],
    flags: &[u8],
    max_depth: u32,
) -> Result<Structure, Failure> {
    let mut graph = Adjacency::default();
    for &[start, end] in starts.array_windows() {
        let own = targets.get(start as usize..end as usize);
        let own = own.ok_or(Failure::BadEdgeRange)?;
        if own
            .iter()
            .any(|&target| target as usize + 1 >= starts.len())
        {
            return Err(Failure::BadTarget);
        }
        graph.push(own.iter().copied().map(BlockId));
    }
    let with = |flag: u8| {
        let blocks = graph.blocks().zip(flags);
        blocks
            .filter(|it| it.1 & flag != 0)
            .map(|it| it.0)
            .collect()
    };
    let hints = Hints {
        switches: with(SWITCH_FLAG),
        convergent: with(CONVERGENT_FLAG),
        ..Hints::default()
    };
    checked_structure(&graph, &hints, max_depth)
}

fn checked_structure(
    graph: &Adjacency,
    hints: &Hints,
    max_depth: u32,
) -> Result<Structure, Failure> {
    let structure = structurize(graph, hints, max_depth);
    check(graph, &structure).map_err(|_| Failure::Internal)?;
    Ok(structure)
}

fn export(structure: &Structure) -> Exported {
    let edges = structure.nodes.iter().flat_map(|node| &node.edges);
    let edges: Vec<Edge> = edges
        .map(|edge| Edge {
            target: edge.target.0,
            selector: edge.selector.unwrap_or(NONE),
        })
        .collect();
    let mut nodes = Vec::with_capacity(structure.nodes.len());
    let mut first_edge = 0;
    for node in &structure.nodes {
        let (kind, value) = match node.kind {
            NodeKind::Block(block) => (0, block.0),
            NodeKind::Jump => (1, NONE),
            NodeKind::Guard(bound) => (2, bound),
            NodeKind::Unreachable => (3, NONE),
        };
        let (heads, merge, continuing) = match node.construct {
            None => (0, NONE, NONE),
            Some(Construct::Selection { merge }) => (1, merge.0, NONE),
            Some(Construct::Switch { merge }) => (2, merge.0, NONE),
            Some(Construct::Loop { merge, continuing }) => (3, merge.0, continuing.0),
        };
        nodes.push(Node {
            kind,
            value,
            heads,
            merge,
            continuing,
            edge_count: node.edges.len() as u32,
            edges: edges[first_edge..].as_ptr(),
        });
        first_edge += node.edges.len();
    }
    Exported {
        node_count: nodes.len() as u32,
        first_node: nodes.as_ptr(),
        nodes,
        edges,
    }
}
