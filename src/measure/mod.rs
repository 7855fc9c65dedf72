//! Sampling and timing running programs.
