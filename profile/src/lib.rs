//! Profile files to plain records, and back. Knows no control-flow graph.
//!
//! This crate is a part of `rbolt` and changes with it; the stable interface is the `rbolt` crate's.

pub mod cpu;
pub mod input;
#[cfg(feature = "rocm")]
pub mod rocm;
