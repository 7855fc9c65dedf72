//! GPU code: SPIR-V modules and AMDGPU code objects.
