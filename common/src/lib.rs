//! What rbolt's commands share, whether they work on programs or on GPU code.
//!
//! This crate is a part of `rbolt` and changes with it; the stable interface is the `rbolt` crate's.

pub mod cleanup;
pub mod files;
pub mod messages;
pub mod output_file;
pub mod page;
pub mod text;
