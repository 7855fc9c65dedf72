//! GPU code: SPIR-V modules, AMDGPU code objects and bare graphs, and their structure.

pub mod amdgpu;
// Only the crate's root can make this reachable from outside.
#[allow(dead_code)]
pub mod api;
pub mod edge_list;
pub mod listing;
pub mod spirv;
mod structured;

pub use structured::Structured;
