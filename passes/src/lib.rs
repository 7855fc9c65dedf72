//! Algorithms on weighted graphs. They know no file format and no instruction set.
//!
//! This crate is a part of `rbolt` and changes with it; the stable interface is the `rbolt` crate's.

pub mod flow;
pub mod graph;
pub mod layout;
#[cfg(feature = "structurize")]
pub mod structurize;
