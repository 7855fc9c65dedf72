//! A post-link optimizer for x86-64 ELF programs.
//!
//! [`optimize`] reads a linked program and a profile of it, orders its blocks and functions, splits its functions
//! into hot, warm and cold parts, and writes a faster program that behaves the same.

mod address_map;
mod bytes;
mod cfg;
mod chunks;
mod cleanup;
#[doc(hidden)]
pub mod cli;
mod dwarf;
mod elf;
mod emit;
mod error;
#[doc(hidden)]
pub mod fuzzing;
mod gpu;
mod improve;
mod input;
mod instrument;
mod layout;
mod lift;
mod measure;
mod optimize;
mod options;
mod output_file;
mod page;
mod profile;
mod report;
mod select;
mod text;
mod train;
mod unwind;
mod verify;
mod x86;

pub use error::{Error, ErrorKind};
pub use gpu::code::api as structurize;
pub use optimize::optimize;
pub use options::{Options, SplitStrategy};
pub use report::Report;
pub use verify::{Verified, verify};
