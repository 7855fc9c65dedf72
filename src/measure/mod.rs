//! Sampling and timing running programs.

pub mod compare;
pub mod record;
