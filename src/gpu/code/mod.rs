//! GPU code: SPIR-V modules and AMDGPU code objects.

#![allow(dead_code, unused_imports)]

pub mod amdgpu;
mod structured;

pub use structured::Structured;
