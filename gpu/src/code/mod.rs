//! GPU code: SPIR-V modules, AMDGPU code objects and bare graphs, and their structure.

pub mod amdgpu;
pub mod api;
pub mod edge_list;
pub mod listing;
pub mod spirv;
mod structured;

pub use structured::Structured;
