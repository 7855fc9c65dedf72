//! A post-link optimizer for x86-64 and AArch64 ELF programs.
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
//! | [`structurize`] | structured control flow for GPU shaders, with the default feature `gpu` |
//!
//! These are the whole interface that later releases keep. They never print, exit or handle signals. Profiles come from
//! the `rbolt` command, from perf or from llvm-bolt.

// From the lowest layer to the highest. `docs/architecture.md` explains them.
mod base;

mod elf;

mod unwind;

mod ir;

mod arch;

mod lift;
mod write;

mod counts;

mod improve;
mod order;

mod dwarf;
mod emit;

mod instrument;

mod measure;
mod report;
mod verify;

mod driver;

#[doc(hidden)]
pub mod cli;

pub use base::error::{Error, ErrorKind};
pub use driver::optimize::optimize;
pub use driver::options::Options;
pub use order::SplitStrategy;
/// # Example
///
/// ```
/// use rbolt::structurize::{self, Construct, NodeKind, Options};
///
/// // A loop that can be entered at block 1 or at block 2.
/// let successors = [vec![1, 2], vec![2], vec![1, 3], vec![]];
/// let nodes = structurize::graph(&successors, &Options::default())?;
///
/// let originals = nodes.iter().filter(|node| matches!(node.kind, NodeKind::Block(_)));
/// assert_eq!(originals.count(), 4);
/// assert!(nodes.iter().any(|node| matches!(node.construct, Some(Construct::Loop { .. }))));
/// # Ok::<(), structurize::Error>(())
/// ```
#[cfg(feature = "gpu")]
#[doc(inline)]
pub use rbolt_gpu::structurize;
pub use report::Report;
pub use verify::{Verified, verify};

/// What the fuzz targets reach into.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::arch::ALL as ARCHITECTURES;
    pub use crate::base::bytes::Cursor;
    pub use crate::ir::address_map::AddressMap;
    pub use crate::unwind::{Frames, Lsda, NewCallSite, NewLsda, RowWriter, write_frames};
}
