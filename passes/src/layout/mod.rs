//! Block order, function order and splitting.
//!
//! Blocks and functions are indexes into the slices that the caller passes. Every result depends on
//! the input alone: not on the machine, nor on the number of threads.

mod cdsort;
pub mod cdsplit;
mod ext_tsp;
mod greedy;
mod lines;

pub use cdsort::order_functions;
pub use ext_tsp::order_blocks;
pub use lines::pack_lines;

/// A block or a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub size: u32,
    /// How often a block ran; a function's samples.
    pub count: u64,
}

/// An edge between two blocks of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jump {
    pub from: u32,
    pub to: u32,
    pub count: u64,
}

/// A call from `offset` bytes into `caller` to the entry of `callee`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub caller: u32,
    pub callee: u32,
    pub offset: u32,
    pub count: u64,
}
