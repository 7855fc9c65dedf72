//! GPU code and GPU profiles.
//!
//! This crate is a part of `rbolt` and changes with it; the stable interface is the `rbolt` crate's.

pub mod cli;
mod code;
mod profile;

pub use code::api as structurize;
