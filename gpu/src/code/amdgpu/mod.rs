//! AMDGPU code objects, gfx8 to gfx12: their kernels, and each one's control-flow graph.
//!
//! [`code_objects`] finds the objects in a file's bytes. [`CodeObject::function_at`] finds the
//! function for an address, [`CodeObject::cfg`] builds its graph, and [`Cfg::block_at`] finds the
//! block. [`super::Structured::new`] then gives the graph's tree of loops and branches.

mod container;
mod object;

pub use container::{code_objects, is_container};
pub use object::{CodeObject, Function, Kernel};
pub use rbolt_amdgpu::Cfg;
