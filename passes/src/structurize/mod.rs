//! Structured control flow for shaders.
