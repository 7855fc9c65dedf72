//! AMDGPU machine code, gfx8 to gfx12, as a control-flow graph.
//!
//! It reads no file format, so that the C interface can use it and stay small.

mod addresses;
mod cfg;
mod decode;
mod header;
mod target;

pub use cfg::{Block, Call, Cfg, Code, CodeError, Role};
pub use decode::Condition;
pub use header::KernelHeader;
pub use target::Target;
