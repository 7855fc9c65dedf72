//! A post-link optimizer for x86-64 ELF programs.
//!
//! [`optimize`] reads a linked program and a profile of it, orders its blocks and functions, splits its functions
//! into hot, warm and cold parts, and writes a faster program that behaves the same.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # std::fs::write("app.c", "int main(void) { return 0; }")?;
//! # assert!(std::process::Command::new("cc").args(["app.c", "-o", "app"]).status()?.success());
//! # std::fs::write("app.fdata", "0 [unknown] 0 1 main 0 0 1\n")?;
//! use std::path::Path;
//!
//! let mut options = rbolt::Options::default();
//! options.profiles.push("app.fdata".into());
//! let report = rbolt::optimize(Path::new("app"), Path::new("app.fast"), &options)?;
//!
//! for warning in report.warnings() {
//!     eprintln!("warning: {warning}");
//! }
//! assert!(report.to_string().starts_with("optimized 1 of"));
//! assert!(std::process::Command::new("./app.fast").status()?.success());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | item | job |
//! |---|---|
//! | [`optimize`], [`Options`], [`Report`] | rewrite a program, and tell what was done |
//! | [`verify`] | check a rewritten program against its original |
//! | [`Error`], [`ErrorKind`] | why either failed |
//! | [`structurize`] | structured control flow for GPU shaders |
//!
//! These are the whole interface that later releases keep. They never print, exit or handle signals. Profiles come from
//! the `rbolt` command, from perf or from llvm-bolt.

mod address_map;
mod bytes;
mod cfg;
mod check;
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
mod rules;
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
